// SPDX-License-Identifier: GPL-2.0

//! The kernel memory of a listener's idle connections. Both ends are in this guest, so the
//! diallers' share is measured once, on connections whose two ends are alike, and taken off.

use std::fs;
use std::sync::OnceLock;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{anyhow, ensure, Context, Result};
use ferry::{Config, Connection, DialOptions, ListenOptions, Listener};

use crate::link::ADDRESS;

const MESSAGE: u32 = 4096;
const PAGE: i64 = 4096;
/// The guest is at rest when its kernel's memory changes by less than this in a second.
const AT_REST: i64 = 128 * 1024;

/// What a listener gives its connections.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sizes {
    /// Small messages, at the default depths of a shared pool.
    Shared,
    Unshared,
    Default,
    DefaultRaw,
}

impl Sizes {
    /// The default quota holds no more raw ones.
    pub fn connections(self) -> u32 {
        if self == Self::DefaultRaw {
            100
        } else {
            1000
        }
    }
}

/// Bytes for each connection of a listener.
pub fn bytes_each(sizes: Sizes, connections: u32) -> Result<f64> {
    let config = match sizes {
        Sizes::Shared | Sizes::Unshared => config(8, 32),
        Sizes::Default | Sizes::DefaultRaw => Config {
            max_message: 0,
            ..config(0, 0)
        },
    };
    let mut listener = ListenOptions::new();
    listener
        .shared(sizes == Sizes::Shared)
        .raw(sizes == Sizes::DefaultRaw);
    accepting_side(listener.config(config), connections)
}

fn config(send_depth: u32, recv_depth: u32) -> Config {
    Config {
        max_message: MESSAGE,
        send_depth,
        recv_depth,
        // Keep-alives for so many would take most of an emulated processor.
        peer_timeout_ms: 600_000,
        ..Default::default()
    }
}

/// As small as can be, so that an error in its figure matters little.
fn dialler() -> Config {
    config(1, 1)
}

fn accepting_side(listener: &ListenOptions, connections: u32) -> Result<f64> {
    static DIALLING_SIDE: OnceLock<f64> = OnceLock::new();
    let dialling_side = match DIALLING_SIDE.get() {
        Some(&bytes) => bytes,
        None => {
            let alike = both_sides(ListenOptions::new().config(dialler()), connections)?;
            *DIALLING_SIDE.get_or_init(|| alike / 2.0)
        }
    };
    Ok(both_sides(listener, connections)? - dialling_side)
}

fn both_sides(options: &ListenOptions, connections: u32) -> Result<f64> {
    let before = kernel_bytes_at_rest()?;
    let listener = options.bind((ADDRESS, 0))?;
    let pairs = (0..connections).map(|_| used_pair(&listener));
    let pairs = pairs.collect::<Result<Vec<_>>>()?;
    let after = kernel_bytes_at_rest()?;
    for connection in pairs.iter().flatten() {
        connection.check_alive()?;
    }
    Ok((after - before) as f64 / f64::from(connections))
}

/// A connection that has carried messages both ways, and so holds what is allocated on first use.
fn used_pair(listener: &Listener) -> Result<[Connection; 2]> {
    let mut options = DialOptions::new();
    let options = options.config(dialler()).nonblocking(true);
    let dialled = options.connect(listener.local_addr()?)?;
    let (accepted, _) = listener.accept()?;
    dialled.set_nonblocking(false)?;
    let mut message = vec![0; MESSAGE as usize];
    for (from, to) in [(&dialled, &accepted), (&accepted, &dialled)] {
        from.send(&message)?;
        ensure!(to.recv(&mut message)? == message.len(), "a short message");
    }
    Ok([dialled, accepted])
}

/// Waits for the teardown of an earlier run, and for what RCU frees late.
fn kernel_bytes_at_rest() -> Result<i64> {
    let mut earlier = kernel_bytes()?;
    for _ in 0..120 {
        sleep(Duration::from_secs(1));
        let now = kernel_bytes()?;
        if (now - earlier).abs() < AT_REST {
            return Ok(now);
        }
        earlier = now;
    }
    Err(anyhow!("the kernel's memory does not come to rest"))
}

/// All that is neither free, nor a program's, nor the page cache. No counter has all of a
/// driver's memory, which comes from the slab, from vmalloc and in whole pages.
fn kernel_bytes() -> Result<i64> {
    fs::write("/proc/sys/vm/stat_refresh", "1")?;
    let zones = fs::read_to_string("/proc/zoneinfo")?;
    let counters = fs::read_to_string("/proc/vmstat")?;
    // Each processor keeps a `count` of free pages that the other figure leaves out.
    let mut pages = sum(&zones, "managed")? - sum(&zones, "count:")?;
    for name in ["nr_free_pages", "nr_anon_pages", "nr_file_pages"] {
        pages -= sum(&counters, name)?;
    }
    Ok(pages * PAGE)
}

/// Adds up the lines `name number`, of which there must be one.
fn sum(text: &str, name: &str) -> Result<i64> {
    let numbers = text.lines().filter_map(|line| {
        let (first, rest) = line.trim().split_once(' ')?;
        (first == name).then(|| rest.trim().parse::<i64>().ok())?
    });
    let total = numbers.reduce(|total, number| total + number);
    total.with_context(|| format!("the kernel does not count {name}"))
}

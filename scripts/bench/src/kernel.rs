// SPDX-License-Identifier: GPL-2.0

//! The rows that run in the kernel: the modules in `../modules`, and the page store sample.

use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::net::Ipv4Addr;
use std::os::unix::fs::OpenOptionsExt;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{bail, Context, Result};
use ferry::GidEntry;

use crate::contender::{Reading, Run};
use crate::link::{self, ADDRESS, SIMULATOR_ADDRESS};
use crate::process;

/// The page store writes this many pages, and then reads them back.
const PAGES_IN_A_ROUND: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Device {
    Rxe,
    /// The mlx5 profile of `ferry_sim`.
    Simulator,
}

/// Unloads its module when it is dropped.
pub struct Loaded(&'static str);

impl Loaded {
    pub fn new(module: &'static str, parameters: &str) -> Result<Self> {
        insert(module, parameters).map(|()| Self(module))
    }
}

pub fn insert(module: &str, parameters: &str) -> Result<()> {
    process::run(&format!("insmod /run/modules/{module}.ko {parameters}")).map(drop)
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Err(error) = process::run(&format!("rmmod {}", self.0)) {
            eprintln!("{error}");
        }
    }
}

impl Device {
    fn address(self) -> Ipv4Addr {
        match self {
            Self::Rxe => ADDRESS,
            Self::Simulator => SIMULATOR_ADDRESS,
        }
    }

    fn bring_up(self) -> Result<GidEntry> {
        let address = self.address();
        if self == Self::Simulator && link::gid_of(address)?.is_none() {
            process::run("modprobe ferry_sim")?;
            process::run(&format!("ip address add {address}/24 dev sim_mlx5"))?;
            process::run("ip link set sim_mlx5 up")?;
            process::wait_until("it has a GID", || Ok(link::gid_of(address)?.is_some()))?;
        }
        link::gid_of(address)?.context("the device has gone")
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rxe => "rxe",
            Self::Simulator => "ferry_sim",
        })
    }
}

/// What a pair of modules does, one on Ferry and one on plain verbs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Work {
    Messages,
    /// I/Os of one page, each with its own grant.
    Grants,
}

impl Work {
    pub fn ferry_module(self) -> &'static str {
        match self {
            Self::Messages => "ferry_rate",
            Self::Grants => "ferry_grant_rate",
        }
    }

    fn verbs_module(self) -> &'static str {
        match self {
            Self::Messages => "verbs_rate",
            Self::Grants => "verbs_grant_rate",
        }
    }
}

pub fn ferry_rate(work: Work, device: Device, run: Run) -> Result<Reading> {
    device.bring_up()?;
    let address = device.address().to_bits();
    stream(work.ferry_module(), &format!("address={address}"), run)
}

pub fn verbs_rate(work: Work, device: Device, workqueue: bool, run: Run) -> Result<Reading> {
    let GidEntry { device, index, .. } = device.bring_up()?;
    let workqueue = u8::from(workqueue);
    let parameters = format!("device={device} gid_index={index} workqueue={workqueue}");
    stream(work.verbs_module(), &parameters, run)
}

/// Such a module runs as it loads, and logs `N messages in N ns, of N`, or the same of I/Os.
fn stream(module: &'static str, parameters: &str, run: Run) -> Result<Reading> {
    let mut options = File::options();
    let mut log = options
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/kmsg")?;
    log.seek(SeekFrom::End(0))?;
    let (ms, verify) = ((run.seconds * 1e3) as u32, u8::from(run.verify));
    let loaded = Loaded::new(module, &format!("{parameters} ms={ms} verify={verify}"))?;

    let mut record = [0; 8192];
    loop {
        let length = log.read(&mut record).context("the module logged no rate")?;
        let record = String::from_utf8_lossy(&record[..length]);
        let text = record
            .split_once(&format!(";{module}: "))
            .unwrap_or_default()
            .1;
        let numbers = text.split_whitespace().filter_map(|word| word.parse().ok());
        if let [count, ns, total] = numbers.collect::<Vec<u64>>()[..] {
            return Ok(Reading {
                modules: vec![loaded],
                ..Reading::new(count as f64 * 1e9 / ns as f64, total)
            });
        }
    }
}

/// READs of one page, from one CPU. The sample always checks what it reads.
pub fn page_store(run: Run) -> Result<Reading> {
    let address = format!("address={}", ADDRESS.to_bits());
    let pages = run.count(PAGES_IN_A_ROUND, PAGES_IN_A_ROUND);
    let server = Loaded::new("ferry_memory_server", &address)?;
    let store = Loaded::new(
        "ferry_page_store",
        &format!("{address} cpus=1 pages={pages}"),
    )?;
    let mut report = String::new();
    process::wait_until("the page store has finished", || {
        // Each look takes time from the store.
        sleep(Duration::from_millis(200));
        report = fs::read_to_string("/sys/kernel/debug/ferry_page_store/report")?;
        Ok(!report.contains("state=running"))
    })?;
    let field = |name| {
        report
            .split_whitespace()
            .find_map(|word| word.strip_prefix(name))
    };
    match (field("state="), field("reads_per_s=")) {
        (Some("done"), Some(rate)) => Ok(Reading {
            modules: vec![store, server],
            ..Reading::new(rate.parse()?, 2 * pages)
        }),
        _ => bail!("the page store reports {report}"),
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The programs that rows compare, and what one run of each yields.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{ensure, Result};

use crate::capture::{self, Recorder};
use crate::clock::Clock;
use crate::disk::Driver;
use crate::file_copy::{self, Copier};
use crate::fio::{self, Load};
use crate::idle::{self, Sizes};
use crate::kernel::{self, Device, Loaded};
use crate::link::Link;
use crate::pair::Pair;
use crate::{counters, peers, process, share, stall, tool, uring};

/// Rows that name equal contenders share their runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Contender {
    /// `ferry bench` on the driver's default settings, with a test and its options.
    Ferry(&'static str),
    /// The same, with settings among the options.
    Tuned(&'static str),
    FerryBesideFlood(&'static str),
    /// As `Ferry`, on the simulator, whose own instructions are left out.
    FerryShare(&'static str),
    /// A stream over this many connections.
    FerryOver(u32),
    FerryConnect {
        tuned: bool,
    },
    FerryModule(kernel::Work, Device),
    PageStore,
    /// The sample `uring_stream`, with these words.
    Uring(&'static str),
    /// The system calls of the same.
    UringCalls(&'static str),
    /// The memory of Ferry's idle connections.
    Idle(Sizes),
    FileCopy(Copier),
    /// A detector's frames, saved to a file.
    Capture(Recorder),
    /// The memory of `ferry capture` in a run of this many times a short one.
    CaptureMemory(u64),
    Fio(Driver, Load),
    /// The longest I/O while one of two paths is cut.
    Stall(Driver, Load),
    /// `ibv_rc_pingpong`, with these flags.
    Pingpong(&'static str),
    /// `ib_send_lat`, with these flags.
    SendLatency(&'static str),
    SendLatencyBesideFlood(&'static str),
    /// One of perftest's bandwidth programs with its flags, and the size of a message.
    Perftest(&'static str, u32),
    /// `rstream`'s flags, and the size of a message.
    Rstream(&'static str, u32),
    Ucmatose,
    VerbsModule {
        work: kernel::Work,
        device: Device,
        workqueue: bool,
    },
}

/// How to make one run.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub link: &'a Link,
    /// Where `ferry bench` runs.
    pub address: Ipv4Addr,
    /// The emulator's table of instructions.
    pub counts: &'a Path,
    pub clock: Clock,
    pub seconds: f64,
    /// What this contender last reached, from which a program that needs a count gets one.
    pub last_rate: Option<f64>,
    /// Check the contents of every message, where the program can.
    pub verify: bool,
    /// Use at most 100 connections.
    pub quick: bool,
    /// More options for `ferry bench`.
    pub ferry_options: &'a str,
}

#[derive(Default)]
pub struct Reading {
    /// Round trips, messages or connections in a second.
    pub rate: f64,
    pub p99_us: f64,
    pub bytes: f64,
    pub stall_ms: f64,
    /// System calls for each message.
    pub calls: f64,
    /// How many of them the run made, timed or not.
    pub total: u64,
    /// Events of the whole run, by name.
    pub counters: Vec<(String, u64)>,
    /// What the run has loaded. A profile needs the modules' symbols.
    pub modules: Vec<Loaded>,
}

/// Connections that the `connect` row makes at once.
const CONNECTS: u32 = 100;
/// A flood has begun when the device has sent this many packets.
const FLOOD_PACKETS: u64 = 1000;

impl Contender {
    pub fn measure(self, run: Run) -> Result<Reading> {
        match self {
            Self::Ferry(options) => tool::with_defaults(options, run),
            Self::Tuned(options) => tool::measure(options, run),
            Self::FerryBesideFlood(options) => {
                beside(&tool::flood(run), run, || tool::with_defaults(options, run))
            }
            Self::FerryShare(options) => share::on_simulator(options, run),
            Self::FerryOver(connections) => tool::spread(run.connections(connections), run),
            Self::FerryConnect { tuned } => {
                time_connections(run, |count| tool::connect(count, tuned, run))
            }
            Self::FerryModule(work, device) => kernel::ferry_rate(work, device, run),
            Self::PageStore => kernel::page_store(run),
            Self::Uring(words) => uring::rate(words, run),
            Self::UringCalls(words) => uring::calls(words),
            Self::Idle(sizes) => Ok(Reading {
                bytes: idle::bytes_each(sizes, run.connections(sizes.connections()))?,
                ..Default::default()
            }),
            Self::FileCopy(copier) => file_copy::rate(copier, run),
            Self::Capture(recorder) => capture::rate(recorder, run),
            Self::CaptureMemory(times) => Ok(Reading {
                bytes: capture::peak_bytes(times, run)?,
                ..Default::default()
            }),
            Self::Fio(driver, load) => fio::rate(driver, load, run),
            Self::Stall(driver, load) => Ok(Reading {
                stall_ms: stall::longest_ms(driver, load)?,
                ..Default::default()
            }),
            Self::Pingpong(flags) => peers::pingpong(flags, run),
            Self::SendLatency(flags) => peers::send_latency(flags, run),
            Self::SendLatencyBesideFlood(flags) => {
                beside(&peers::flood(run), run, || peers::send_latency(flags, run))
            }
            Self::Perftest(program, size) => peers::perftest(program, size, run),
            Self::Rstream(flags, size) => peers::rstream(flags, size, run),
            Self::Ucmatose => time_connections(run, peers::ucmatose),
            Self::VerbsModule {
                work,
                device,
                workqueue,
            } => kernel::verbs_rate(work, device, workqueue, run),
        }
    }

    /// Whether it waits by spinning.
    pub fn polls(self) -> bool {
        match self {
            Self::Tuned(options) => options.contains("--busy-poll"),
            Self::Pingpong(flags) | Self::SendLatency(flags) | Self::Perftest(flags, _) => {
                !flags.split(' ').any(|flag| flag == "-e")
            }
            Self::Rstream(flags, _) => flags.contains("-T n"),
            _ => false,
        }
    }

    /// Whether Ferry has other settings than its defaults.
    pub fn is_tuned(self) -> bool {
        match self {
            Self::FerryConnect { tuned } => tuned,
            Self::Idle(sizes) => matches!(sizes, Sizes::Shared | Sizes::Unshared),
            Self::Tuned(_) | Self::FerryOver(_) | Self::PageStore => true,
            _ => false,
        }
    }

    /// Whether a longer run does more.
    pub fn has_length(self) -> bool {
        !matches!(
            self,
            Self::FerryConnect { .. } | Self::Ucmatose | Self::Idle(_) | Self::CaptureMemory(_)
        )
    }

    /// Whether it yields a rate.
    pub fn is_timed(self) -> bool {
        !matches!(
            self,
            Self::Idle(_) | Self::CaptureMemory(_) | Self::UringCalls(_) | Self::Stall(..)
        )
    }

    /// Few for what takes long to measure. Memory and system calls hardly vary.
    pub fn most_runs(self) -> usize {
        match self {
            // It waits half a minute for its heartbeats.
            Self::Stall(Driver::Rnbd, Load { depth: 1, .. }) => 1,
            Self::Stall(..) | Self::Fio(..) => 3,
            _ if self.is_timed() => usize::MAX,
            _ => 1,
        }
    }
}

impl Reading {
    pub fn new(rate: f64, total: u64) -> Self {
        Self {
            rate,
            total,
            ..Default::default()
        }
    }
}

impl Run<'_> {
    /// A count that fills the run's time, and is a multiple of `step`.
    pub fn count(self, first_guess: u64, step: u64) -> u64 {
        let count = self.last_rate.map(|rate| (rate * self.seconds) as u64);
        count.unwrap_or(first_guess).max(1).next_multiple_of(step)
    }

    pub fn connections(self, count: u32) -> u32 {
        count.min(if self.quick { 100 } else { u32::MAX })
    }
}

fn beside(flood: &Pair, run: Run, measure: impl FnOnce() -> Result<Reading>) -> Result<Reading> {
    let before = run.link.packets()?;
    let mut flood = flood.start()?;
    process::wait_until("the flood begins", || {
        Ok(flood.client.has_ended() || run.link.packets()? > before + FLOOD_PACKETS)
    })?;
    let reading = measure()?;
    let has_ended = flood.client.has_ended();
    ensure!(!has_ended, "the flood ended: {:?}", flood.finish().err());
    Ok(reading)
}

/// Times many connections until they are torn down, less what a run with one takes.
fn time_connections(run: Run, pair: impl Fn(u32) -> Pair) -> Result<Reading> {
    let time = |count| -> Result<f64> {
        let started = pair(count).start()?;
        let (start, busy) = (Instant::now(), counters::busy_time()?);
        started.finish()?;
        if run.clock == Clock::Wall {
            run.link.wait_for_teardown()?;
            return Ok(start.elapsed().as_secs_f64());
        }
        // Looking for the end of the teardown would count, and sleeping past it does not.
        thread::sleep(Duration::from_secs(2));
        let busy = counters::busy_time()? - busy;
        ensure!(run.link.is_idle()?, "the teardown is not over");
        Ok(busy.as_secs_f64())
    };
    let seconds = time(CONNECTS + 1)? - time(1)?;
    ensure!(seconds > 0.0, "one connection took longer than many");
    Ok(Reading::new(f64::from(CONNECTS) / seconds, CONNECTS.into()))
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Ferry(options) | Self::Tuned(options) => format!("ferry bench {options}"),
            Self::FerryBesideFlood(options) => format!("ferry bench {options}, flooded"),
            Self::FerryShare(options) => format!("Ferry's share of {options}"),
            Self::FerryOver(connections) => format!("Ferry over {connections}"),
            Self::FerryConnect { tuned: false } => "ferry bench connect".into(),
            Self::FerryConnect { tuned: true } => "ferry bench connect, tuned".into(),
            Self::FerryModule(work, device) => format!("{}.ko on {device}", work.ferry_module()),
            Self::PageStore => "ferry_page_store.ko".into(),
            Self::Uring(words) | Self::UringCalls(words) => format!("uring_stream {words}"),
            Self::Idle(Sizes::Shared) => "Ferry, shared buffers".into(),
            Self::Idle(Sizes::Unshared) => "Ferry, no shared buffers".into(),
            Self::Idle(Sizes::Default) => "Ferry, paced wire".into(),
            Self::Idle(Sizes::DefaultRaw) => "Ferry, raw wire".into(),
            Self::FileCopy(Copier::Ferry) => "ferry --exec cat".into(),
            Self::FileCopy(Copier::Rcopy) => "rcopy".into(),
            Self::Capture(Recorder::Ferry) => "ferry capture".into(),
            Self::Capture(Recorder::Bare) => "receiver.c".into(),
            Self::CaptureMemory(times) => format!("ferry capture, {times} x 1,000 frames"),
            // The alternate form is for where no row says what the load is.
            Self::Fio(driver, load) if f.alternate() => format!("{driver}, {load}"),
            Self::Stall(driver, load) if f.alternate() => format!("{driver}, {load}, cut"),
            Self::Fio(driver, _) | Self::Stall(driver, _) => driver.to_string(),
            Self::Pingpong(flags) => format!("ibv_rc_pingpong {flags}"),
            Self::SendLatency(flags) => format!("ib_send_lat {flags}"),
            Self::SendLatencyBesideFlood(flags) => format!("ib_send_lat {flags}, flooded"),
            Self::Perftest(program, _) => (*program).into(),
            Self::Rstream(flags, _) => format!("rstream {flags}"),
            Self::Ucmatose => "ucmatose -C 0".into(),
            Self::VerbsModule {
                work,
                device,
                workqueue,
            } => {
                let context = if *workqueue { "workqueue" } else { "softirq" };
                let pool = if *work == kernel::Work::Grants {
                    " with ib_mr_pool"
                } else {
                    ""
                };
                format!("C{pool} on {device}, {context}")
            }
        };
        f.pad(name.trim_end())
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Direct I/O on a disk, by fio.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{ensure, Context, Result};
use serde::Deserialize;

use crate::contender::{Reading, Run};
use crate::disk::{Disk, Driver, STORE};
use crate::link::ADDRESS;
use crate::process::Running;

/// A check writes and reads so many blocks.
const CHECKED_BLOCKS: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Load {
    /// As fio's `--rw`.
    pub pattern: &'static str,
    pub size: u32,
    pub depth: u32,
}

#[derive(Deserialize)]
struct Output {
    jobs: Vec<Job>,
}

#[derive(Deserialize)]
pub struct Job {
    error: i32,
    read: Direction,
    write: Direction,
}

#[derive(Deserialize)]
struct Direction {
    total_ios: u64,
    iops: f64,
    lat_ns: Latency,
}

#[derive(Deserialize)]
struct Latency {
    max: u64,
}

impl Job {
    fn ios(&self) -> u64 {
        self.read.total_ios + self.write.total_ios
    }

    pub fn longest_ms(&self) -> f64 {
        self.read.lat_ns.max.max(self.write.lat_ns.max) as f64 / 1e6
    }
}

impl Load {
    /// The jobs run one after the other.
    pub fn start(self, jobs: &[String]) -> Result<Running> {
        let (pattern, size, depth) = (self.pattern, self.size, self.depth);
        let mut line = format!(
            "fio --output-format=json --thread --clocksource=clock_gettime --disk_util=0 \
             --allow_file_create=0 --direct=1 --ioengine=libaio \
             --rw={pattern} --bs={size} --iodepth={depth}"
        );
        for (index, job) in jobs.iter().enumerate() {
            line += &format!(" --name={index} --stonewall {job}");
        }
        Running::start(&line)
    }

    /// What is written to the disk must be in the store, and the other way round.
    pub fn check(self, disk: &Disk) -> Result<()> {
        static NEXT_MARK: AtomicU32 = AtomicU32::new(0x1000_0000);
        let mut jobs = Vec::new();
        for (from, to) in [(&*disk.device, STORE), (STORE, &disk.device)] {
            // Each block has its offset, and a mark that no earlier check has left.
            let mark = NEXT_MARK.fetch_add(1, Ordering::Relaxed);
            let contents = format!(
                "--size={} --verify=pattern --verify_pattern={mark:#x}%o --verify_state_save=0",
                self.size * CHECKED_BLOCKS
            );
            jobs.push(format!(
                "--filename={from} --rw=write --do_verify=0 {contents}"
            ));
            jobs.push(format!("--filename={to} --rw=read {contents}"));
        }
        let done = finish(self.start(&jobs)?)?;
        let is_whole = |job: &Job| job.ios() == u64::from(CHECKED_BLOCKS);
        ensure!(done.iter().all(is_whole), "the check left blocks out");
        Ok(())
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} of {} at depth {}",
            self.pattern, self.size, self.depth
        )
    }
}

/// A job that goes on for that long, and then waits for what it has in flight.
pub fn timed_job(disk: &Disk, seconds: f64) -> String {
    let (device, ms) = (&disk.device, (seconds * 1e3).ceil());
    format!("--filename={device} --norandommap --time_based --runtime={ms}ms")
}

pub fn finish(fio: Running) -> Result<Vec<Job>> {
    let printed = fio.finish()?;
    let Output { jobs } = serde_json::from_str(&printed).context(printed)?;
    let has_worked = |job: &Job| job.error == 0 && job.ios() > 0;
    ensure!(
        !jobs.is_empty() && jobs.iter().all(has_worked),
        "a job of fio's failed"
    );
    Ok(jobs)
}

pub fn rate(driver: Driver, load: Load, run: Run) -> Result<Reading> {
    let disk = Disk::attach(driver, &[ADDRESS])?;
    if run.verify {
        load.check(&disk)?;
    }
    // The first job is the warm-up.
    let jobs = [0.1, 1.0].map(|share| timed_job(&disk, share * run.seconds) + " --gtod_reduce=1");
    let before = run.link.bytes()?;
    let jobs = finish(load.start(&jobs)?)?;
    let (sent, total) = (run.link.bytes()? - before, jobs.iter().map(Job::ios).sum());
    ensure!(
        sent >= total * u64::from(load.size),
        "{total} I/Os sent only {sent} bytes"
    );
    let timed = jobs.last().context("no job")?;
    Ok(Reading {
        modules: disk.into_modules(),
        ..Reading::new(timed.read.iops + timed.write.iops, total)
    })
}

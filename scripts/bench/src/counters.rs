// SPDX-License-Identifier: GPL-2.0

//! What the guest counts during a run, whoever's program it is.

use std::time::Duration;
use std::{fs, io, mem};

use anyhow::{ensure, Context, Result};

use crate::contender::Reading;
use crate::link::Link;

/// Adds the guest's counters to those of the reading.
pub fn around(link: &Link, measure: impl FnOnce() -> Result<Reading>) -> Result<Reading> {
    let before = snapshot(link)?;
    let mut reading = measure()?;
    let growth = snapshot(link)?.into_iter().zip(before);
    let growth = growth.map(|((name, after), (_, before))| (name.into(), after - before));
    reading.counters.splice(..0, growth);
    Ok(reading)
}

/// Prints each counter over all the runs, divided by their messages.
pub fn print(readings: &[Reading]) {
    let messages: u64 = readings.iter().map(|reading| reading.total).sum();
    for (index, (name, _)) in readings[0].counters.iter().enumerate() {
        let count: u64 = readings.iter().map(|each| each.counters[index].1).sum();
        if count > 0 {
            println!("{:10.4}  {name}", count as f64 / messages as f64);
        }
    }
}

/// How long the first CPU has run tasks.
pub fn busy_time() -> Result<Duration> {
    let figures = fs::read_to_string("/proc/schedstat")?;
    let line = figures.lines().find(|line| line.starts_with("cpu0 "));
    let nanoseconds = line.and_then(|line| line.split(' ').nth(7)?.parse().ok());
    Ok(Duration::from_nanos(
        nanoseconds.context("/proc/schedstat has no time")?,
    ))
}

fn snapshot(link: &Link) -> Result<[(&'static str, u64); 6]> {
    let stat = fs::read_to_string("/proc/stat")?;
    let total = |name| {
        let rest = stat.lines().find_map(|line| line.strip_prefix(name));
        let number = rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
        number.with_context(|| format!("/proc/stat has no {name}"))
    };
    let usage = usage_of_children()?;
    Ok([
        ("context switches in the guest", total("ctxt")?),
        ("sleeps of the programs", usage.ru_nvcsw as u64),
        ("preemptions of the programs", usage.ru_nivcsw as u64),
        ("interrupts", total("intr")?),
        ("softirqs", total("softirq")?),
        ("packets", link.packets()?),
    ])
}

#[expect(unsafe_code)]
fn usage_of_children() -> Result<libc::rusage> {
    // SAFETY: The structure holds only integers.
    let mut usage = unsafe { mem::zeroed() };
    // SAFETY: The pointer is to a whole `rusage`.
    let status = unsafe { libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage) };
    ensure!(status == 0, io::Error::last_os_error());
    Ok(usage)
}

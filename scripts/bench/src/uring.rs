// SPDX-License-Identifier: GPL-2.0

//! The io_uring rows, which run the sample `uring_stream` at both ends.

use std::fs;
use std::path::Path;

use anyhow::{ensure, Context, Result};

use crate::contender::{Reading, Run};
use crate::link::ADDRESS;
use crate::pair::{Pair, Space};
use crate::process;

const BATCH: u64 = 32;
/// The messages whose system calls are counted.
const COUNTED: u64 = 20_000;
const TRACING: &str = "/sys/kernel/tracing";

/// Returns the receiver's rate. It checks every message of every run.
fn stream(words: &str, count: u64) -> Result<f64> {
    let arguments = format!("{ADDRESS} PORT {count} {words}");
    let pair = Pair {
        space: Space::RdmaCm,
        // The sender chooses the wire.
        server: format!("uring_stream receive {}", arguments.replace("raw", "")),
        client: format!("uring_stream send {arguments}"),
    };
    let printed = pair.run()?.server;
    printed.trim().parse().context(printed)
}

pub fn rate(words: &str, run: Run) -> Result<Reading> {
    let count = run.count(4000, BATCH);
    Ok(Reading::new(stream(words, count)?, count))
}

/// A run of one batch is taken off, for the programs' start and end.
pub fn calls(words: &str) -> Result<Reading> {
    let [short, long] = [BATCH, BATCH + COUNTED].map(|count| count_calls(|| stream(words, count)));
    let (short, long) = (short?, long?);
    ensure!(short > 0, "the tracepoint has seen no call");
    Ok(Reading {
        calls: long.saturating_sub(short) as f64 / COUNTED as f64,
        ..Default::default()
    })
}

/// Every system call of either end, as the kernel's tracepoint sees them.
fn count_calls(run: impl FnOnce() -> Result<f64>) -> Result<u64> {
    let instances = Path::new(TRACING).join("instances");
    if !instances.exists() {
        process::run(&format!("busybox mount -t tracefs tracefs {TRACING}"))?;
    }
    let instance = instances.join("calls");
    fs::create_dir(&instance)?;
    let event = instance.join("events/raw_syscalls/sys_enter");
    fs::write(event.join("filter"), r#"comm == "uring_stream""#)?;
    fs::write(event.join("enable"), "1")?;
    run()?;
    let trace = fs::read_to_string(instance.join("trace"))?;
    fs::remove_dir(instance)?;
    // The second figure includes what the buffer has had no room for.
    let written = trace.lines().find_map(|line| {
        let figures = line.strip_prefix("# entries-in-buffer/entries-written: ")?;
        figures.split(['/', ' ']).nth(1)?.parse().ok()
    });
    written.context("the trace has no count")
}

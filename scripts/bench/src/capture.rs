// SPDX-License-Identifier: GPL-2.0

//! `ferry capture` and a bare libibverbs receiver, which save one detector's frames to one file.

use std::fs::{self, File};
use std::io::BufReader;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use ferry::capture::Reader;

use crate::contender::{Reading, Run};
use crate::link::{ADDRESS, MTU};
use crate::process::Running;

pub const FRAME: u32 = 65536;
const FILE: &str = "/run/frames.cap";
const PEAK: &str = "/run/peak";
/// The frames of the shorter run whose memory is measured.
const SHORT_RUN: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Recorder {
    Ferry,
    Bare,
}

/// From the first frame's start until the last is in the file.
pub fn rate(recorder: Recorder, run: Run) -> Result<Reading> {
    // Long enough for the buffers' first use to matter little.
    let count = 5 * run.count(40, 20);
    let seconds = record(recorder, count, &[], run)?;
    Ok(Reading::new(count as f64 / seconds, count))
}

/// The most memory that `ferry capture` has had in a run of this many times the short one.
pub fn peak_bytes(times: u64, run: Run) -> Result<f64> {
    let count = times * if run.quick { 20 } else { SHORT_RUN };
    let stop = format!("--stop=grep VmHWM /proc/$PPID/status >{PEAK}");
    record(Recorder::Ferry, count, &[&stop], run)?;
    let line = fs::read_to_string(PEAK)?;
    let kib = line
        .split_whitespace()
        .nth(1)
        .and_then(|word| word.parse::<f64>().ok());
    Ok(1024.0 * kib.context(line)?)
}

fn record(recorder: Recorder, count: u64, options: &[&str], run: Run) -> Result<f64> {
    let (device, gid) = (&run.link.device, run.link.gid_index);
    // Making each frame anew would add to both sides, and so flatter the ratio.
    let alike = if run.verify { "" } else { "--alike" };
    let mut detector =
        Running::start(&format!("detector {alike} {device} {gid} rc {MTU} {FRAME}"))?;
    let qpn = detector.next_line()?;
    let line = match recorder {
        Recorder::Ferry => format!(
            "ferry capture --local {ADDRESS} --peer-gid {ADDRESS} --peer-qpn {qpn} \
             --peer-send-psn 0 --sequence-bits 31:0 --count {count} -o {FILE}"
        ),
        Recorder::Bare => {
            format!("receiver {device} {gid} {MTU} {FRAME} {ADDRESS} {qpn} {count} {FILE}")
        }
    };
    let mut receiver = Running::start_with(&line, options)?;
    let ours: serde_json::Value = serde_json::from_str(&receiver.next_complaint()?)?;
    ensure!(
        receiver.next_complaint()? == "capturing",
        "the receiver did not start"
    );
    detector.tell(&format!("{ADDRESS} {} 0 0\n0 0", ours["qpn"]))?;
    detector.next_line()?;

    let start = Instant::now();
    detector.tell(&format!("0 {count}"))?;
    detector.next_line()?;
    while fs::metadata(FILE)?.len() < count * u64::from(FRAME) && !receiver.has_ended() {
        thread::sleep(Duration::from_micros(200));
    }
    let seconds = start.elapsed().as_secs_f64();
    receiver.finish().and(detector.finish())?;

    if run.verify && recorder == Recorder::Ferry {
        let mut reader = Reader::new(BufReader::new(File::open(FILE)?))?;
        for (number, frame) in (0u32..).zip(&mut reader) {
            ensure!(
                frame?.payload.starts_with(&number.to_ne_bytes()),
                "frame {number} is wrong"
            );
        }
        ensure!(reader.is_complete(), "the capture is not complete");
    }
    fs::remove_file(FILE)?;
    Ok(seconds)
}

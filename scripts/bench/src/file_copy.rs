// SPDX-License-Identifier: GPL-2.0

//! A file from one process to another: `cat` at both ends of a byte stream, or rsockets' `rcopy`.

use std::fs;
use std::time::Instant;

use anyhow::{ensure, Result};

use crate::clock::Clock;
use crate::contender::{Reading, Run};
use crate::counters;
use crate::link::ADDRESS;
use crate::pair::{Pair, Space};

/// A row counts the file in blocks of this size.
pub const BLOCK: u32 = 65536;

const SOURCE: &str = "/tmp/file-source";
const COPY: &str = "/tmp/file-copy";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Copier {
    Ferry,
    Rcopy,
}

/// Times the client, less what it takes for a file of one block.
pub fn rate(copier: Copier, run: Run) -> Result<Reading> {
    let blocks = run.count(64, 16);
    let seconds = time(copier, blocks + 1, run)? - time(copier, 1, run)?;
    ensure!(seconds > 0.0, "one block took longer than many");
    Ok(Reading::new(blocks as f64 / seconds, blocks))
}

fn time(copier: Copier, blocks: u64, run: Run) -> Result<f64> {
    let size = blocks as usize * BLOCK as usize;
    // Of a prime length, so that a block in the wrong place shows.
    let mut contents = Vec::from_iter(0..251).repeat(size.div_ceil(251));
    contents.truncate(size);
    fs::write(SOURCE, &contents)?;
    let started = pair(copier).start()?;
    let (start, busy) = (Instant::now(), counters::busy_time()?);
    // Either client ends only when the server has written the file. `rcopy`'s server never does.
    started.client.finish()?;
    let time = match run.clock {
        Clock::Wall => start.elapsed(),
        // Connecting and closing sleep for tens of milliseconds at random, which is no instruction.
        Clock::Counted => counters::busy_time()? - busy,
    };
    ensure!(fs::metadata(COPY)?.len() == size as u64, "the copy is cut");
    ensure!(
        !run.verify || fs::read(COPY)? == contents,
        "the copy differs"
    );
    [SOURCE, COPY].into_iter().try_for_each(fs::remove_file)?;
    Ok(time.as_secs_f64())
}

fn pair(copier: Copier) -> Pair {
    let (server, client) = match copier {
        Copier::Ferry => {
            // Command lines are split at white space, and these have none.
            let (store, load) = (format!("cat>{COPY}"), format!("cat<{SOURCE}"));
            (
                format!("ferry listen {ADDRESS}:PORT --exec {store}"),
                format!("ferry connect {ADDRESS}:PORT --exec {load}"),
            )
        }
        Copier::Rcopy => (
            "rcopy -p PORT".into(),
            format!("rcopy {SOURCE} {ADDRESS}:{COPY} -p PORT"),
        ),
    };
    Pair {
        space: Space::RdmaCm,
        server,
        client,
    }
}

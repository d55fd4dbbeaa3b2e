// SPDX-License-Identifier: GPL-2.0

//! `ferry stat`.

mod json;
mod sample;
mod text;

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::output;
use crate::values::{positive, positive_seconds_as_ms};
use sample::Sample;

/// Takes a terminal's cursor to the top, and empties the screen.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON object; with --watch, one on each line
    #[arg(long)]
    json: bool,
    /// Report again and again, with the rates since the report before
    #[arg(long)]
    watch: bool,
    /// Time between reports [default: 1]
    #[arg(long, value_name = "SECONDS", requires = "watch", value_parser = positive_seconds_as_ms)]
    interval: Option<u32>,
    /// Stop after this many reports
    #[arg(long, value_name = "N", requires = "watch", value_parser = positive)]
    count: Option<u32>,
}

pub fn run(args: &Args) -> Result<()> {
    let sample = Sample::take(None)?;
    match (args.watch, args.json) {
        (true, _) => watch(args, sample),
        (false, true) => output::print(&output::json(&json::report(&sample), true)?),
        (false, false) => output::print(&text::report(&sample)?),
    }
}

fn watch(args: &Args, mut sample: Sample) -> Result<()> {
    let interval = Duration::from_millis(args.interval.unwrap_or(1000).into());
    let mut left = args.count;
    loop {
        let report = if args.json {
            output::json(&json::report(&sample), false)?
        } else if io::stdout().is_terminal() {
            CLEAR_SCREEN.to_owned() + &text::report(&sample)?
        } else {
            text::report(&sample)? + "\n"
        };
        left = left.map(|count| count - 1);
        if !output::print_while_read(&report)? || left == Some(0) {
            return Ok(());
        }
        thread::sleep(interval);
        sample = Sample::take(Some(&sample))?;
    }
}

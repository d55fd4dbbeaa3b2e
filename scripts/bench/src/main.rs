// SPDX-License-Identifier: GPL-2.0

//! Measures Ferry beside its peers. `scripts/bench/run` starts it in the guest.

mod chart;
mod contender;
mod counters;
mod idle;
mod kernel;
mod link;
mod pair;
mod peers;
mod process;
mod profile;
mod report;
mod rounds;
mod rows;
mod tool;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::Parser;

use crate::contender::Run;
use crate::link::Link;
use crate::report::Report;
use crate::rounds::Contest;
use crate::rows::ROWS;

/// A profile also covers the start of the programs, which a long run makes a small part.
const PROFILE_SECONDS: f64 = 4.0;

#[derive(Parser)]
struct Args {
    /// What to measure [default: everything]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// Runs of each program, of which the median counts
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Length of one run
    #[arg(long, default_value_t = 0.6)]
    seconds: f64,
    /// Make only the short runs that check contents, to see that each row works
    #[arg(long, conflicts_with_all = ["rounds", "seconds"])]
    quick: bool,
    /// Leave the peers out, and print only Ferry's figures
    #[arg(long)]
    alone: bool,
    /// Print context switches, packets and the driver's counters for each message
    #[arg(long)]
    counters: bool,
    /// Make one more run of Ferry and of its best peer under perf, and print where time went
    #[arg(long)]
    profile: bool,
    /// Reload the module with this parameter
    #[arg(long = "param", value_name = "NAME=VALUE")]
    parameters: Vec<String>,
    /// More options for `ferry bench`, which override a row's own
    #[arg(long = "ferry", value_name = "OPTIONS", allow_hyphen_values = true)]
    ferry_options: Option<String>,
    /// Write bench.json, bench.rst and bench.svg to this directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if !args.parameters.is_empty() {
        process::run("rmmod ferry")?;
        process::run(&format!("modprobe ferry {}", args.parameters.join(" ")))?;
    }
    let link = Link::find()?;
    let run = Run {
        link: &link,
        seconds: args.seconds,
        last_rate: None,
        verify: false,
        quick: args.quick,
        ferry_options: args.ferry_options.as_deref().unwrap_or_default(),
    };
    let is_chosen = |name| args.rows.is_empty() || args.rows.iter().any(|row| row == name);
    let rows = ROWS.iter().filter(|row| is_chosen(row.name));
    let mut contest = Contest::new(rows.collect(), !args.alone);
    let rounds = if args.quick { 0 } else { args.rounds };
    contest.run(rounds, run)?;

    if args.counters {
        contest.print_counters();
    }
    if args.profile {
        let seconds = PROFILE_SECONDS;
        contest.print_profiles(Run { seconds, ..run })?;
    }
    if args.alone {
        contest.print_ferry();
        return Ok(());
    }
    let report = Report {
        outcomes: contest.outcomes(),
        rounds,
    };
    print!("{report}");
    if let Some(directory) = args.out {
        for (name, text) in [
            ("bench.json", report.to_json()?),
            ("bench.rst", report.to_rst()),
            ("bench.svg", chart::draw(&report)),
        ] {
            let path = directory.join(name);
            fs::write(&path, text).with_context(|| format!("cannot write {path:?}"))?;
        }
    }
    Ok(())
}

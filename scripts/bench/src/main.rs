// SPDX-License-Identifier: GPL-2.0

//! Measures Ferry beside its peers. `scripts/bench/run` starts it in the guest.

mod capture;
mod chart;
mod clock;
mod contender;
mod counters;
mod file_copy;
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
mod share;
mod tool;
mod uring;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::Parser;

use crate::clock::Clock;
use crate::contender::Run;
use crate::link::Link;
use crate::report::Report;
use crate::rounds::Contest;
use crate::rows::ROWS;

#[derive(Parser)]
struct Args {
    /// What to measure [default: everything]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// Runs of each program, of which the median counts. Counted runs stop once they agree
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Length of one run on the guest's clock [default: 0.2 counted, 0.6 by the wall clock]
    #[arg(long)]
    seconds: Option<f64>,
    /// Make only the short runs that check contents, to see that each row works
    #[arg(long, conflicts_with_all = ["rounds", "seconds"])]
    quick: bool,
    /// Leave the peers out, and print only Ferry's figures
    #[arg(long)]
    alone: bool,
    /// Print context switches, packets and the driver's counters for each message
    #[arg(long)]
    counters: bool,
    /// Print the instructions for each message by function, for Ferry and its best peer
    #[arg(long)]
    profile: bool,
    /// Reload the module with this parameter
    #[arg(long = "param", value_name = "NAME=VALUE")]
    parameters: Vec<String>,
    /// More options for `ferry bench`, which override a row's own
    #[arg(long = "ferry", value_name = "OPTIONS", allow_hyphen_values = true)]
    ferry_options: Option<String>,
    #[arg(long, hide = true)]
    clock: Clock,
    /// Has the profile's counts, and gets bench.json, bench.rst and bench.svg
    #[arg(long, hide = true)]
    work: PathBuf,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if !args.parameters.is_empty() {
        process::run("rmmod ferry")?;
        process::run(&format!("modprobe ferry {}", args.parameters.join(" ")))?;
    }
    let (link, clock) = (Link::find()?, args.clock);
    clock.prepare().context("cannot set up the scheduler")?;
    let run = Run {
        link: &link,
        address: link::ADDRESS,
        counts: &args.work.join("counts"),
        clock,
        seconds: args.seconds.unwrap_or(clock.seconds()),
        last_rate: None,
        verify: false,
        quick: args.quick,
        ferry_options: args.ferry_options.as_deref().unwrap_or_default(),
    };
    let rows = rows::chosen(&args.rows, clock)?;
    let mut contest = Contest::new(rows, clock, !args.alone);
    let rounds = if args.quick { 0 } else { args.rounds };
    contest.run(rounds, run)?;

    if args.counters {
        contest.print_counters();
    }
    if args.profile {
        contest.print_profiles(run.counts, run)?;
    }
    if args.alone {
        contest.print_ferry();
        return Ok(());
    }
    let report = Report {
        outcomes: contest.outcomes(),
        rounds,
        clock,
    };
    print!("{}", report.to_text()?);
    for (name, text) in [
        ("bench.json", report.to_json()?),
        ("bench.rst", report.to_rst()),
        ("bench.svg", chart::draw(&report)?),
    ] {
        let path = args.work.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}

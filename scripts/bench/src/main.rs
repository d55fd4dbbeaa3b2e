// SPDX-License-Identifier: GPL-2.0

//! Measures Ferry beside its peers. `scripts/bench/run` starts it.

mod capture;
mod chart;
mod clock;
mod contender;
mod counters;
mod disk;
mod file_copy;
mod fio;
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
mod stall;
mod tool;
mod uring;

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};

use crate::clock::Clock;
use crate::contender::Run;
use crate::link::Link;
use crate::report::{Figures, Outcome, Report};
use crate::rounds::Contest;
use crate::rows::{Row, ROWS};

const FIGURES: &str = "figures.json";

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
    #[arg(long, hide = true)]
    step: Step,
    /// Has the profile's counts, and gets bench.json, bench.rst and bench.svg
    #[arg(long, hide = true)]
    work: PathBuf,
}

/// `scripts/bench/run` takes the first and the last on the host, and the others in a guest each.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Step {
    /// Prints which of the next two the chosen rows need.
    Plan,
    /// Their guest has the wall clock, and its routes are changed.
    Stalls,
    OtherRows,
    Report,
}

impl Args {
    fn rounds(&self) -> u32 {
        if self.quick {
            0
        } else {
            self.rounds
        }
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    let rows = rows::chosen(&args.rows, args.clock)?;
    let (stalls, others): (Vec<_>, _) = rows.iter().partition(|row| row.is_stall());
    match args.step {
        Step::Plan => {
            for (step, rows) in [("other-rows", others), ("stalls", stalls)] {
                if !rows.is_empty() {
                    println!("{step}");
                }
            }
            Ok(())
        }
        Step::Stalls => measure(&args, stalls, Clock::Wall),
        Step::OtherRows => measure(&args, others, args.clock),
        Step::Report => report(&args, &rows),
    }
}

/// What the guests have measured so far.
fn saved_figures(args: &Args) -> Result<Figures> {
    match fs::read(args.work.join(FIGURES)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Figures::new()),
        text => Ok(serde_json::from_slice(&text?)?),
    }
}

fn save(args: &Args, name: &str, text: &str) -> Result<()> {
    let path = args.work.join(name);
    fs::write(&path, text).with_context(|| format!("cannot write {path:?}"))
}

fn measure(args: &Args, rows: Vec<&'static Row>, clock: Clock) -> Result<()> {
    if !args.parameters.is_empty() {
        process::run("rmmod ferry")?;
        process::run(&format!("modprobe ferry {}", args.parameters.join(" ")))?;
    }
    let link = Link::find()?;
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
    let mut contest = Contest::new(rows, clock, !args.alone);
    contest.run(args.rounds(), run)?;

    if args.counters {
        contest.print_counters();
    }
    if args.profile {
        contest.print_profiles(run.counts, run)?;
    }
    if args.alone {
        contest.print_ferry();
    }
    let mut figures = saved_figures(args)?;
    figures.extend(contest.figures());
    save(args, FIGURES, &serde_json::to_string(&figures)?)
}

fn report(args: &Args, rows: &[&'static Row]) -> Result<()> {
    if args.alone {
        return Ok(());
    }
    let figures = saved_figures(args)?;
    let outcome = |row: &&'static Row| {
        Outcome::new(row, args.clock, &figures)
            .with_context(|| format!("{} has no figures", row.name))
    };
    let report = Report {
        outcomes: rows.iter().map(outcome).collect::<Result<_>>()?,
        rounds: args.rounds(),
        clock: args.clock,
    };
    print!("{}", report.to_text()?);
    save(args, "bench.json", &report.to_json()?)?;
    save(args, "bench.rst", &report.to_rst())?;
    save(args, "bench.svg", &chart::draw(&report)?)
}

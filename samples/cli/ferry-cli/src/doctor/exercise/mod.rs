// SPDX-License-Identifier: GPL-2.0

//! `ferry doctor --exercise`: runs every operation on a port against itself, and checks every byte.

mod area;
mod checks;
#[expect(unsafe_code)]
mod huge;
mod job;
mod outcome;
mod pair;
mod route;
mod table;
mod traffic;
mod trial;

use anyhow::{bail, Result};

use self::checks::{Check, CHECKS};
use self::job::Job;
use self::outcome::{Outcome, Verdict};
use self::route::{Route, Way};
use self::table::Table;
use super::ports::{self, Link};
use crate::iproute::{self, Interface};
use crate::values::{self, positive_seconds_as_ms, Device};

#[derive(clap::Args)]
#[command(next_help_heading = "Exercise")]
#[group(skip)]
pub struct Args {
    /// Run every operation on each port of DEVICE against itself, and check every byte [default: all
    /// devices]
    #[arg(long, value_name = "DEVICE", value_parser = values::device)]
    #[arg(conflicts_with_all = ["peer", "local", "device", "mtu", "memory", "packets"])]
    exercise: Option<Option<Device>>,
    /// Give up a check after this long
    #[arg(long = "timeout", value_name = "SECONDS", default_value = "20")]
    #[arg(requires = "exercise", value_parser = positive_seconds_as_ms)]
    timeout_ms: u32,
    /// What the process of one check is started with
    #[arg(long = job::OPTION, hide = true, exclusive = true)]
    job: Option<String>,
}

impl Args {
    pub fn is_asked_for(&self) -> bool {
        self.exercise.is_some() || self.job.is_some()
    }
}

pub fn run(args: &Args, as_json: bool) -> Result<()> {
    if let Some(job) = &args.job {
        return job::serve(job);
    }
    let device = args.exercise.as_ref().and_then(Option::as_ref);
    let interfaces = iproute::interfaces()?;
    let links = ports::list(device, &interfaces)?;
    match (links.is_empty(), device) {
        (false, _) => {}
        (true, Some(device)) => bail!("there is no RDMA device {device}; see `ferry devices`"),
        (true, None) => bail!("this network namespace has no RDMA device; see `ferry doctor`"),
    }
    let mut table = Table::begin(as_json)?;
    for link in &links {
        exercise(link, &interfaces, args.timeout_ms, &mut table)?;
    }
    table.finish()
}

fn exercise(
    link: &Link,
    interfaces: &[Interface],
    timeout_ms: u32,
    table: &mut Table,
) -> Result<()> {
    table.begin_port(&link.port)?;
    let run = |check: &Check, way: Way| {
        if !way.is_offered(&link.port) || !(check.is_offered)(&link.port, way) {
            return Ok(Outcome::NOT_OFFERED);
        }
        let route = match Route::find(link, way, interfaces) {
            Ok(route) => route,
            Err(why) => return Ok(Outcome::skipped(why)),
        };
        let job = Job {
            device: link.port.device.clone(),
            port: link.port.port,
            way,
            route,
            check: check.name.into(),
            timeout_ms,
        };
        job.run()
    };

    // Where the first check cannot connect, each of the others would only wait for its deadline.
    let mut obstacles = Way::ALL.map(|_| None);
    for (index, check) in CHECKS.iter().enumerate() {
        let mut row = Vec::new();
        for (way, obstacle) in Way::ALL.into_iter().zip(&mut obstacles) {
            let outcome = match obstacle {
                Some(outcome) if (check.is_offered)(&link.port, way) => Outcome::clone(outcome),
                _ => run(check, way)?,
            };
            if index == 0 {
                *obstacle = match outcome.result {
                    Verdict::Failed => Some(Outcome::skipped("it cannot connect")),
                    Verdict::Skipped => Some(outcome.clone()),
                    Verdict::Passed | Verdict::NotOffered => None,
                };
            }
            row.push((way, outcome));
        }
        table.add(check.name, row)?;
    }
    Ok(())
}

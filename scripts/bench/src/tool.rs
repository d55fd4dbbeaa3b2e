// SPDX-License-Identifier: GPL-2.0

//! Ferry's side of the user-space rows, which is `ferry bench` as users have it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::contender::{Reading, Run};
use crate::pair::{Pair, Space};

/// The driver's default, which `ferry bench` would lower to suit its messages.
const DEFAULTS: &str = "--max-message 65536";

#[derive(Deserialize)]
struct Report {
    per_second: f64,
    total: u64,
    round_trip_us: Option<Percentiles>,
    client: BTreeMap<String, u64>,
    server: BTreeMap<String, u64>,
}

#[derive(Deserialize)]
struct Percentiles {
    p99: f64,
}

/// Like its peers, it runs without a timeout. Of an option that is repeated, the last counts.
fn pair(options: &str, run: Run) -> Pair {
    let address = run.address;
    Pair {
        space: Space::RdmaCm,
        server: format!("ferry bench --listen {address}:PORT"),
        client: format!(
            "ferry bench --connect {address}:PORT --json --timeout 0 --seconds {} {options} {}",
            run.seconds, run.ferry_options
        ),
    }
}

pub fn with_defaults(options: &str, run: Run) -> Result<Reading> {
    measure(&format!("{options} {DEFAULTS}"), run)
}

pub fn measure(options: &str, run: Run) -> Result<Reading> {
    let check = if run.verify { "--verify" } else { "" };
    let printed = pair(&format!("{options} {check}"), run).run()?.client;
    let report: Report = serde_json::from_str(&printed).context(printed)?;
    let ends = [("client", report.client), ("server", report.server)];
    let counters = ends.into_iter().flat_map(|(end, counters)| {
        let named = move |(name, count)| (format!("{end} {name}"), count);
        counters.into_iter().map(named)
    });
    Ok(Reading {
        rate: report.per_second,
        p99_us: report.round_trip_us.map_or(0.0, |times| times.p99),
        total: report.total,
        counters: counters.collect(),
        ..Default::default()
    })
}

/// With the small queues that a server of many would choose.
pub fn spread(connections: u32, run: Run) -> Result<Reading> {
    let sizes = "--batch 16 --backlog 16 --send-depth 4 --recv-depth 8 --max-message 2028";
    measure(&format!("rate --connections {connections} {sizes}"), run)
}

pub fn flood(run: Run) -> Pair {
    pair(&format!("rate --raw --seconds 100 {DEFAULTS}"), run)
}

/// Tuned, it has the queues of `ucmatose -C 0`, which also sends nothing.
pub fn connect(count: u32, tuned: bool, run: Run) -> Pair {
    let sizes = match tuned {
        true => "--send-depth 1 --recv-depth 1 --backlog 1",
        false => DEFAULTS,
    };
    pair(&format!("connect --raw {sizes} --connections {count}"), run)
}

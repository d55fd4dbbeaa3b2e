// SPDX-License-Identifier: GPL-2.0

//! Round trips, with one `write` and one `read` at each end.

use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use ferry::Connection;

use super::pattern::{self, END};
use super::plan::Plan;
use super::report::{Percentiles, Tally};

pub fn measure(connection: &Connection, plan: &Plan) -> Result<(Tally, Percentiles)> {
    let warm_up = time_each(connection, plan, plan.warm_up())?.len() as u64;
    let start = Instant::now();
    let times = time_each(connection, plan, plan.duration())?;
    let tally = Tally::since(start, times.len() as u64).besides(warm_up);
    connection.send(END)?;
    Ok((tally, Percentiles::of(times)))
}

/// The microseconds of each round trip, of which there is at least one.
fn time_each(connection: &Connection, plan: &Plan, duration: Duration) -> Result<Vec<f32>> {
    let mut message = vec![0; plan.size as usize];
    let mut answer = message.clone();
    let mut times = Vec::new();
    let mut sent_at = Instant::now();
    let deadline = sent_at + duration;
    loop {
        let number = times.len() as u64;
        if plan.verify {
            pattern::fill(&mut message, number);
        }
        connection.send(&message)?;
        let length = connection.recv(&mut answer)?;
        ensure!(length == message.len(), "the answer has {length} bytes");
        if plan.verify {
            pattern::check(&answer, number)?;
        }
        let now = Instant::now();
        times.push((now - sent_at).as_secs_f32() * 1e6);
        if now >= deadline {
            return Ok(times);
        }
        sent_at = now;
    }
}

pub fn echo(connection: &Connection, plan: &Plan) -> Result<()> {
    let mut message = vec![0; plan.size as usize];
    loop {
        let length = connection.recv(&mut message)?;
        if length == END.len() {
            return Ok(());
        }
        ensure!(length == message.len(), "the client left in mid-test");
        connection.send(&message)?;
    }
}

// SPDX-License-Identifier: GPL-2.0

//! What a test found, for people and as JSON.

use std::fmt;
use std::time::Instant;

use anyhow::Result;
use ferry::Connection;
use serde::{Deserialize, Serialize};

use super::plan::{Plan, Test};

/// Counts round trips, messages, operations or connections.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Tally {
    count: u64,
    seconds: f64,
    /// With those outside the timed span.
    pub total: u64,
}

impl Tally {
    pub fn since(start: Instant, count: u64) -> Self {
        Self {
            count,
            seconds: start.elapsed().as_secs_f64(),
            total: count,
        }
    }

    pub fn at_rate(per_second: f64, count: u64) -> Self {
        Self {
            count,
            seconds: count as f64 / per_second,
            total: count,
        }
    }

    pub fn per_second(&self) -> f64 {
        self.count as f64 / self.seconds
    }

    pub fn besides(self, untimed: u64) -> Self {
        Self {
            total: self.total + untimed,
            ..self
        }
    }
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Percentiles {
    min: f32,
    p50: f32,
    p90: f32,
    p99: f32,
    p999: f32,
    max: f32,
}

impl Percentiles {
    /// By nearest rank. There must be a value.
    pub fn of(mut values: Vec<f32>) -> Self {
        values.sort_unstable_by(f32::total_cmp);
        let at = |per_mille: usize| values[(values.len() * per_mille).div_ceil(1000).max(1) - 1];
        Self {
            min: at(0),
            p50: at(500),
            p90: at(900),
            p99: at(990),
            p999: at(999),
            max: at(1000),
        }
    }
}

/// The driver's counters at one end, over all of a test's connections.
#[derive(Default, Deserialize, Serialize)]
pub struct Counters {
    doorbells: u64,
    poll_runs: u64,
    data_frames: u64,
    control_frames: u64,
}

impl Counters {
    pub fn of(connections: &[Connection]) -> Result<Self> {
        let mut sum = Self::default();
        for connection in connections {
            let status = connection.status()?;
            sum.doorbells += status.doorbells;
            sum.poll_runs += status.poll_runs;
            sum.data_frames += status.data_frames;
            sum.control_frames += status.control_frames;
        }
        Ok(sum)
    }
}

/// What a figure rests on, where the peer is perftest.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// We saw each arrive, or be acknowledged.
    Seen,
    /// We saw each leave, on UC.
    Sent,
    /// The client says so.
    Reported,
}

#[derive(Serialize)]
pub struct Report {
    pub test: Test,
    pub wire: &'static str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub zero_copy: bool,
    pub size: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<u32>,
    pub connections: u32,
    #[serde(flatten)]
    pub tally: Tally,
    pub per_second: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round_trip_us: Option<Percentiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<Counters>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<Counters>,
}

impl Report {
    pub fn new(
        plan: &Plan,
        tally: Tally,
        round_trip_us: Option<Percentiles>,
        client: Counters,
        server: Counters,
    ) -> Self {
        Self {
            test: plan.test,
            wire: match (plan.raw, plan.session) {
                (true, _) => "raw",
                (_, true) => "session",
                _ => "paced",
            },
            zero_copy: plan.zero_copy,
            size: plan.size,
            batch: Some(plan.batch),
            connections: plan.connections,
            tally,
            per_second: tally.per_second(),
            basis: None,
            round_trip_us,
            client: Some(client),
            server: Some(server),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (test, size, rate) = (self.test, self.size, self.per_second);
        let mean_us = 1e6 / rate;
        if test == Test::Connect {
            let count = self.connections;
            return write!(f, "{test:9} {count} at once: {mean_us:.1} us each");
        }
        let way = if self.zero_copy { ", zero-copy" } else { "" };
        write!(f, "{test:9} {size} bytes, {} wire{way}: ", self.wire)?;
        if let Some(times) = &self.round_trip_us {
            return write!(
                f,
                "{mean_us:.1} us a round trip (min {:.1}, 50% {:.1}, 90% {:.1}, 99% {:.1}, \
                 99.9% {:.1}, max {:.1})",
                times.min, times.p50, times.p90, times.p99, times.p999, times.max
            );
        }
        let mib = rate * f64::from(size) / f64::from(1 << 20);
        write!(f, "{rate:.0} a second, {mib:.1} MiB/s")?;
        let frames = self.client.as_ref().map_or(0, |client| client.data_frames);
        let packing = self.tally.total as f64 / frames as f64;
        if matches!(test, Test::Rate | Test::Bandwidth) && packing.is_finite() && packing > 1.05 {
            write!(f, ", {packing:.1} in each SEND")?;
        }
        f.write_str(match self.basis {
            Some(Basis::Sent) => ", as sent: UC does not tell what arrived",
            Some(Basis::Reported) => ", as the client reports",
            Some(Basis::Seen) | None => "",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_least_value_that_covers_its_share() {
        let times = Percentiles::of((1..=200u8).rev().map(f32::from).collect());
        let found = [times.min, times.p50, times.p90, times.p99, times.p999];
        assert_eq!(found, [1.0, 100.0, 180.0, 198.0, 200.0]);
        assert_eq!(Percentiles::of(vec![3.0]).p50, 3.0);
    }
}

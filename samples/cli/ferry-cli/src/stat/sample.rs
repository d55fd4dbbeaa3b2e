// SPDX-License-Identifier: GPL-2.0

//! One look at everything, and the rates between two looks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::Result;
use ferry::{Detail, Entry, Kind};
use serde::Serialize;

use crate::counters;

pub struct Sample {
    taken: Instant,
    /// By rising id.
    pub rows: Vec<Row>,
    /// The ports that the rows use.
    pub ports: Vec<PortDrops>,
}

pub struct Row {
    pub entry: Entry,
    pub rates: Option<Rates>,
}

/// Each per second.
#[derive(Debug, PartialEq, Serialize)]
pub struct Rates {
    pub sent_messages: f64,
    pub sent_bytes: f64,
    pub received_messages: f64,
    pub received_bytes: f64,
    pub remote_operations: f64,
    pub remote_bytes: f64,
}

#[derive(Serialize)]
pub struct PortDrops {
    pub device: String,
    pub port: u32,
    /// Under the provider's own names.
    pub drops: BTreeMap<&'static str, u64>,
}

impl PortDrops {
    fn read((device, port): (String, u32)) -> Self {
        let counters = counters::read(&device, port).into_iter();
        Self {
            drops: counters
                .map(|(counter, count)| (counter.name, count))
                .collect(),
            device,
            port,
        }
    }
}

impl Sample {
    pub fn take(before: Option<&Self>) -> Result<Self> {
        let taken = Instant::now();
        let row = |entry: Entry| Row {
            rates: before.and_then(|before| before.rates_until(&entry, taken)),
            entry,
        };
        let entries = ferry::survey(Detail::FromDevice)?;
        let ports: BTreeSet<_> = entries
            .iter()
            .filter_map(|entry| entry.device.clone().zip(entry.port))
            .collect();
        Ok(Self {
            taken,
            rows: entries.into_iter().map(row).collect(),
            ports: ports.into_iter().map(PortDrops::read).collect(),
        })
    }

    /// Returns `None` for a listener, and for a connection that is new since this sample.
    fn rates_until(&self, now: &Entry, taken: Instant) -> Option<Rates> {
        let place = self.rows.binary_search_by_key(&now.id, |row| row.entry.id);
        let then = &self.rows[place.ok()?].entry;
        let seconds = (taken - self.taken).as_secs_f64();
        (now.kind != Kind::Listener).then(|| Rates::between(then, now, seconds))
    }
}

impl Rates {
    fn between(then: &Entry, now: &Entry, seconds: f64) -> Self {
        let rate =
            |count: fn(&Entry) -> u64| count(now).saturating_sub(count(then)) as f64 / seconds;
        Self {
            sent_messages: rate(|entry| entry.sent_messages),
            sent_bytes: rate(|entry| entry.sent_bytes),
            received_messages: rate(|entry| entry.received_messages),
            received_bytes: rate(|entry| entry.received_bytes),
            remote_operations: rate(|entry| entry.remote_operations),
            remote_bytes: rate(|entry| entry.remote_bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ferry::sys::ferry_survey_entry;
    use std::time::Duration;

    fn entry(id: u64, step: u64) -> Entry {
        Entry::from(&ferry_survey_entry {
            id,
            sent_messages: step,
            sent_bytes: 2 * step,
            received_messages: 3 * step,
            received_bytes: 4 * step,
            remote_operations: 5 * step,
            remote_bytes: 6 * step,
            ..Default::default()
        })
    }

    #[test]
    fn a_rate_is_the_growth_of_the_same_connection_per_second() {
        let row = |entry| Row { entry, rates: None };
        let before = Sample {
            taken: Instant::now(),
            rows: vec![row(entry(3, 0)), row(entry(7, 100))],
            ports: vec![],
        };
        let later = before.taken + Duration::from_millis(500);
        let expected = Rates {
            sent_messages: 20.0,
            sent_bytes: 40.0,
            received_messages: 60.0,
            received_bytes: 80.0,
            remote_operations: 100.0,
            remote_bytes: 120.0,
        };
        assert_eq!(before.rates_until(&entry(7, 110), later), Some(expected));
        assert_eq!(before.rates_until(&entry(8, 110), later), None);
    }
}

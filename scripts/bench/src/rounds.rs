// SPDX-License-Identifier: GPL-2.0

//! The order of the runs, and what they have yielded so far.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::clock::Clock;
use crate::contender::{Contender, Reading, Run};
use crate::report::{Figures, Samples};
use crate::rows::Row;
use crate::{counters, profile};

/// The round that checks contents is this part of a run.
const CHECK_SHARE: f64 = 0.2;
/// After this many rounds, only the best peers of each row go on.
const HEATS: u32 = 3;
const FINALISTS: usize = 2;
/// Counted runs whose rates are within this factor need no more.
const AGREEMENT: f64 = 1.01;

pub struct Contest {
    rows: Vec<&'static Row>,
    clock: Clock,
    with_peers: bool,
    readings: HashMap<Contender, Vec<Reading>>,
    last_rates: HashMap<Contender, f64>,
}

impl Contest {
    pub fn new(rows: Vec<&'static Row>, clock: Clock, with_peers: bool) -> Self {
        Self {
            rows,
            clock,
            with_peers,
            readings: HashMap::new(),
            last_rates: HashMap::new(),
        }
    }

    /// A first round checks contents and finds each program's pace. Its figures count only if no
    /// round follows. Every other round runs backwards, so that neither a drift in the machine's
    /// speed nor a place in the order favours a contender.
    pub fn run(&mut self, rounds: u32, run: Run) -> Result<()> {
        let mut contenders = self.contenders(usize::MAX);
        let check = Run {
            seconds: run.seconds * CHECK_SHARE,
            verify: true,
            ..run
        };
        for &contender in &contenders {
            if contender.is_timed() || rounds == 0 {
                self.record("check", contender, check)?;
            }
        }
        if rounds > 0 {
            self.readings.clear();
        }
        for round in 1..=rounds {
            if round == HEATS + 1 {
                contenders = self.contenders(FINALISTS);
                self.readings.retain(|each, _| contenders.contains(each));
            }
            for &contender in &contenders {
                if !self.is_settled(contender) {
                    self.record(&format!("{round}/{rounds}"), contender, run)?;
                }
            }
            contenders.reverse();
        }
        Ok(())
    }

    fn is_settled(&self, contender: Contender) -> bool {
        let Some(readings) = self.readings.get(&contender) else {
            return false;
        };
        let rates = || readings.iter().map(|reading| reading.rate);
        let spread = rates().fold(0.0, f64::max) / rates().fold(f64::INFINITY, f64::min);
        let agree = self.clock == Clock::Counted && readings.len() > 1 && spread < AGREEMENT;
        agree || readings.len() >= contender.most_runs()
    }

    fn record(&mut self, round: &str, contender: Contender, run: Run) -> Result<()> {
        let start = Instant::now();
        let mut reading = counters::around(run.link, || self.measure(contender, run))?;
        reading.modules.clear();
        run.link.wait_for_teardown()?;
        let (rate, seconds) = (reading.rate, start.elapsed().as_secs_f64());
        eprintln!("{round:>5} {seconds:5.1} s {rate:9.0}/s  {contender:#}");
        self.last_rates.insert(contender, rate);
        self.readings.entry(contender).or_default().push(reading);
        Ok(())
    }

    fn measure(&self, contender: Contender, run: Run) -> Result<Reading> {
        let last_rate = self.last_rates.get(&contender).copied();
        let reading = contender.measure(Run { last_rate, ..run });
        reading.with_context(|| format!("measuring {contender:#}"))
    }

    /// Each row's Ferry and up to `most_peers` of its best peers, with none twice.
    fn contenders(&self, most_peers: usize) -> Vec<Contender> {
        let mut all = Vec::new();
        for row in &self.rows {
            all.push(row.ferry);
            if self.readings.is_empty() {
                all.extend(row.peers(self.clock).filter(|_| self.with_peers));
            } else {
                let best = self.ranked_peers(row).into_iter().take(most_peers);
                all.extend(best.map(|samples| samples.contender));
            }
        }
        let mut seen = HashSet::new();
        all.retain(|&contender| seen.insert(contender));
        all
    }

    fn figures_of(&self, row: &Row, contender: Contender) -> Vec<f64> {
        let readings = self.readings.get(&contender).into_iter().flatten();
        let figures = readings.map(|reading| row.unit(self.clock).of(reading));
        figures.collect()
    }

    fn samples(&self, row: &Row, contender: Contender) -> Option<Samples> {
        Samples::new(contender, self.figures_of(row, contender))
    }

    fn ranked_peers(&self, row: &Row) -> Vec<Samples> {
        let peers = row
            .peers(self.clock)
            .filter_map(|peer| self.samples(row, peer));
        Samples::best_first(peers.collect(), row.unit(self.clock))
    }

    pub fn figures(&self) -> Figures {
        let of_row = |row: &&Row| {
            let contenders = row.contenders(self.clock);
            let figures = contenders.map(|each| self.figures_of(row, each));
            (row.name.into(), figures.collect())
        };
        self.rows.iter().map(of_row).collect()
    }

    pub fn print_ferry(&self) {
        println!();
        for row in &self.rows {
            if let Some(samples) = self.samples(row, row.ferry) {
                println!("{}: {samples} {}", row.name, row.unit(self.clock).name());
            }
        }
    }

    /// Ferry and the best peer of each row.
    fn compared(&self) -> impl Iterator<Item = Contender> {
        self.contenders(1)
            .into_iter()
            .filter(|each| each.is_timed())
    }

    pub fn print_counters(&self) {
        for contender in self.compared() {
            println!("\nFor each message or round trip of {contender:#}:");
            counters::print(&self.readings[&contender]);
        }
    }

    /// A short run is taken off a long one, which leaves out all that happens once.
    pub fn print_profiles(&self, table: &Path, run: Run) -> Result<()> {
        for contender in self.compared().filter(|each| each.has_length()) {
            let [short, long] = [1.0, 5.0].map(|times| {
                let seconds = run.seconds * times;
                let counts =
                    profile::count(table, || self.measure(contender, Run { seconds, ..run }));
                run.link.wait_for_teardown().and(counts)
            });
            let profile = profile::describe(&short?, &long?)?;
            print!("\nInstructions for each message of {contender:#}:\n{profile}");
        }
        Ok(())
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Running a trial for each of many seeds, and counting what happened in them.

use std::collections::BTreeMap;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::time::Instant;
use std::{env, ptr};

use fastrand::Rng;

/// Names are found by their address, since comparing them would take most of the time.
#[derive(Default)]
pub struct Counts(Vec<(&'static str, u64)>);

impl Counts {
    pub fn add(&mut self, name: &'static str, count: impl Into<u64>) {
        let count = count.into();
        if count > 0 {
            match self.0.iter_mut().find(|(known, _)| ptr::eq(*known, name)) {
                Some((_, sum)) => *sum += count,
                None => self.0.push((name, count)),
            }
        }
    }
}

/// Runs `brief` trials from `SEED` on, or `long` with `LONG=1`. Returns what they have counted.
pub fn for_seeds(
    (brief, long): (u64, u64),
    trial: impl Fn(Rng, &mut Counts),
) -> BTreeMap<&'static str, u64> {
    let setting = |name| env::var(name).ok().filter(|text| !text.is_empty());
    let first: u64 = setting("SEED").map_or(1, |text| text.parse().expect("SEED"));
    let is_long = setting("LONG").is_some_and(|text| text == "1");
    let (trials, start) = (if is_long { long } else { brief }, Instant::now());
    let mut counts = Counts::default();
    for seed in first..first + trials {
        let run = AssertUnwindSafe(|| trial(Rng::with_seed(seed), &mut counts));
        assert!(catch_unwind(run).is_ok(), "To run it first: SEED={seed}");
    }
    let mut sums = BTreeMap::new();
    for (name, count) in counts.0 {
        *sums.entry(name).or_default() += count;
    }
    println!("{trials} seeds in {:.1?}: {sums:#?}", start.elapsed());
    sums
}

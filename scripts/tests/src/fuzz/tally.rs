// SPDX-License-Identifier: GPL-2.0

//! What a test really did, by kind and outcome.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, CStr};
use std::sync::Mutex;

use rustix::io::Result;

use crate::fixture::*;

type Counts = BTreeMap<&'static str, BTreeMap<&'static str, u64>>;

pub struct Tally(Mutex<Counts>);

/// System calls on `/dev/ferry` that a fuzzer chose, and not those that set up or look on.
pub static CALLS: Tally = Tally::new();
/// What became of connections, messages and operations.
pub static RESULTS: Tally = Tally::new();

impl Tally {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn add(&self, kind: &'static str, outcome: &'static str, count: u64) {
        let mut counts = self.0.lock().unwrap();
        *counts.entry(kind).or_default().entry(outcome).or_default() += count;
    }

    pub fn count(&self, kind: &str, outcome: &str) -> u64 {
        let counts = self.0.lock().unwrap();
        let count = counts.get(kind).and_then(|outcomes| outcomes.get(outcome));
        count.copied().unwrap_or(0)
    }

    pub fn count_all(&self, kind: &str) -> u64 {
        let counts = self.0.lock().unwrap();
        counts
            .get(kind)
            .map_or(0, |outcomes| outcomes.values().sum())
    }

    pub fn total(&self) -> u64 {
        let counts = self.0.lock().unwrap();
        counts.values().flat_map(BTreeMap::values).sum()
    }

    pub fn print(&self) {
        for (kind, outcomes) in &*self.0.lock().unwrap() {
            let counts = outcomes
                .iter()
                .map(|(name, count)| format!("{count} {name}"));
            println!("        {kind:<14} {}", Vec::from_iter(counts).join(", "));
        }
    }
}

/// The name of an errno, which must be one that the manual explains.
fn documented_name(errno: Errno) -> Option<&'static str> {
    const MANUAL: &str = include_str!("../../../../Documentation/abi.rst");
    static KNOWN: Mutex<BTreeMap<i32, Option<&str>>> = Mutex::new(BTreeMap::new());
    extern "C" {
        fn strerrorname_np(errno: c_int) -> *const c_char;
    }
    let look_up = |&number: &i32| {
        // SAFETY: glibc returns null or a static string, for any number.
        let name = unsafe { CStr::from_ptr(strerrorname_np(number).as_ref()?) };
        let name = name.to_str().ok()?;
        MANUAL.contains(&format!("\n``{name}``")).then_some(name)
    };
    let mut known = KNOWN.lock().unwrap();
    *known
        .entry(errno.raw_os_error())
        .or_insert_with_key(look_up)
}

/// Counts a call, and hands its result on.
pub fn called<T>(kind: &'static str, result: Result<T>) -> Result<T> {
    let outcome = result.as_ref().map_or_else(
        |&errno| documented_name(errno).unwrap_or_else(|| panic!("{kind} failed with {errno}")),
        |_| "ok",
    );
    CALLS.add(kind, outcome, 1);
    result
}

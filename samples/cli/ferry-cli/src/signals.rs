// SPDX-License-Identifier: GPL-2.0

//! The signals that end a command which has data to save.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

/// `timeout` and service managers send two at once, which mean no more than one.
const ECHO: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Signals {
    urgent: Arc<AtomicBool>,
    hung_up: Arc<AtomicBool>,
    first: Option<Instant>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let signals = Self::default();
        flag::register(SIGINT, Arc::clone(&signals.urgent))?;
        flag::register(SIGTERM, Arc::clone(&signals.urgent))?;
        if !is_under_nohup() {
            flag::register(SIGHUP, Arc::clone(&signals.hung_up))?;
        }
        // So that `ulimit -f` fails the write as a full disk does.
        flag::register(SIGXFSZ, Arc::default())?;
        Ok(signals)
    }

    /// Whether a signal has come.
    pub fn ask_to_end(&self) -> bool {
        self.first.is_some()
    }

    /// Takes note of new ones. Returns whether the user will wait no longer.
    pub fn insist(&mut self) -> bool {
        let is_urgent = self.urgent.swap(false, Ordering::Relaxed);
        if is_urgent || self.hung_up.load(Ordering::Relaxed) {
            self.first.get_or_insert_with(Instant::now);
        }
        is_urgent && self.first.is_some_and(|first| first.elapsed() > ECHO)
    }
}

fn is_under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}

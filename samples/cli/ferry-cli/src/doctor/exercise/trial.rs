// SPDX-License-Identifier: GPL-2.0

//! What one run of a check is given.

use std::time::Instant;

use anyhow::{ensure, Result};
use ferry::{Config, Errno, Port};
use rustix::event::{poll, PollFd};
use rustix::param::page_size;

use super::route::{Route, Way};

/// Providers take up to 32, 64, 96 or 128 bytes inline, and many count them in units of 16.
const AROUND_INLINE_LIMITS: [usize; 11] = [0, 1, 16, 32, 33, 64, 65, 96, 97, 128, 129];

/// The receives of [`Trial::config`]. UC loses what finds none, so no burst is longer.
pub const DEPTH: usize = 32;

pub struct Trial {
    pub port: Port,
    pub way: Way,
    pub route: Route,
    pub deadline: Instant,
}

impl Trial {
    /// The lengths at which an adapter or its driver changes its ways. The longest is last.
    pub fn sizes(&self) -> Vec<usize> {
        let (mtu, page) = (self.port.mtu.max(1) as usize, page_size());
        let mut sizes = Vec::from(AROUND_INLINE_LIMITS);
        sizes.extend([mtu - 1, mtu, mtu + 1, page - 1, page, page + 1, 3 * mtu + 5]);
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }

    pub fn longest(&self) -> usize {
        self.sizes().pop().unwrap_or(0)
    }

    /// Modest sizes, with room for each of [`Trial::sizes`].
    pub fn config(&self) -> Config {
        Config {
            max_message: self.longest() as u32,
            send_depth: DEPTH as u32 / 2,
            recv_depth: DEPTH as u32,
            backlog: DEPTH as u32,
            // So that nothing of a failed check stays for long.
            linger_ms: 1000,
            ..Config::default()
        }
    }

    /// Waits for one of `files`, and fails at the deadline.
    pub fn wait(&self, files: &mut [PollFd], for_what: &str) -> Result<()> {
        let is_ready = wait_until(self.deadline, files)?;
        ensure!(is_ready, "timed out waiting for {for_what}");
        Ok(())
    }
}

/// Returns whether one of `files` was ready before the deadline.
pub fn wait_until(deadline: Instant, files: &mut [PollFd]) -> Result<bool> {
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        match poll(files, Some(&left.try_into()?)) {
            Ok(0) | Err(Errno::INTR) => {}
            ready => return Ok(ready? > 0),
        }
    }
    Ok(false)
}

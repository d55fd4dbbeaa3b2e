// SPDX-License-Identifier: GPL-2.0

//! Notices the peer's READs, plain WRITEs and atomics. They give no event, but each packet that
//! the adapter accepts moves the PSN that it expects.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;
use ferry::Connection;

pub struct Pulse(Mutex<Seen>);

struct Seen {
    psn: u32,
    moved: Option<Instant>,
}

impl Pulse {
    pub fn new(first_psn: u32) -> Self {
        Self(Mutex::new(Seen {
            psn: first_psn,
            moved: None,
        }))
    }

    /// Asks the adapter, and returns when the PSN was last seen to have moved.
    pub fn take(&self, connection: &Connection) -> Result<Option<Instant>> {
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let psn = connection.position()?.map(|now| now.expected_psn);
        // If the adapter does not tell, the peer may be at work.
        if psn != Some(seen.psn) {
            seen.psn = psn.unwrap_or(seen.psn);
            seen.moved = Some(Instant::now());
        }
        Ok(seen.moved)
    }
}

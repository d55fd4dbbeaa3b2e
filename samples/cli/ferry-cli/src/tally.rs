// SPDX-License-Identifier: GPL-2.0

//! Counts of the messages and bytes that have moved.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

/// The sum over all of the process's connections.
pub static TOTAL: Tally = Tally::new();

pub struct Tally {
    pub sent: Count,
    pub received: Count,
}

pub struct Count {
    messages: AtomicU64,
    bytes: AtomicU64,
}

impl Tally {
    pub const fn new() -> Self {
        Self {
            sent: Count::new(),
            received: Count::new(),
        }
    }
}

impl Count {
    pub const fn new() -> Self {
        Self {
            messages: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
        }
    }

    pub fn add(&self, length: usize) {
        self.messages.fetch_add(1, Ordering::Release);
        self.bytes.fetch_add(length as u64, Ordering::Release);
    }

    pub fn set(&self, messages: u64, bytes: u64) {
        self.messages.store(messages, Ordering::Release);
        self.bytes.store(bytes, Ordering::Release);
    }

    pub fn messages(&self) -> u64 {
        self.messages.load(Ordering::Acquire)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Acquire)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sent {}, received {}", self.sent, self.received)
    }
}

impl fmt::Display for Count {
    /// Always in the plural, so that scripts have one form to match.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} messages ({} bytes)", self.messages(), self.bytes())
    }
}

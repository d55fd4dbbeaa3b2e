// SPDX-License-Identifier: GPL-2.0

//! What a connection keeps between calls of its plain methods.

use std::process;
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::{sys, Memory};

/// Set once a plain method has run. It holds the caller's events that were reaped along with the
/// failures of such methods.
pub(crate) type Unseen = OnceLock<Mutex<Vec<sys::ferry_event>>>;

/// Where a READ or an atomic lands, since a device writes only registered memory.
#[derive(Debug)]
pub(crate) struct Bounce {
    pub(crate) memory: Memory,
    pub(crate) handle: u32,
    /// A forked child shares the pages, and so must not use them.
    pub(crate) process: u32,
}

/// Those that no call is using.
#[derive(Debug, Default)]
pub(crate) struct Bounces(Mutex<Vec<Bounce>>);

impl Bounces {
    pub(crate) fn take(&self) -> Option<Bounce> {
        let mut idle = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        idle.pop().filter(|bounce| bounce.process == process::id())
    }

    pub(crate) fn put(&self, bounce: Bounce) {
        let mut idle = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        idle.push(bounce);
    }
}

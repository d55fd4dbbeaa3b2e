// SPDX-License-Identifier: GPL-2.0

//! Gives siw time to let go of a request before that is rejected.
//!
//! `siw_accept_newconn()` reports a request and then touches it once more, with no reference of its
//! own. If it is preempted in between, a prompt rejection frees the request under it. Nothing tells
//! us when it has finished, so this makes that rare and does not rule it out.

use super::Provider;
use crate::os::now_us;
use kernel::time::{
    delay::fsleep,
    Delta, //
};

/// More than a tick at the usual rates, so that the preempted worker gets its turn.
const SETTLE_US: u64 = 10_000;

/// The default is settled already.
#[derive(Clone, Copy, Default)]
pub(super) struct Settling {
    until_us: u64,
}

impl Settling {
    /// For a request that has just arrived through `provider`.
    pub(super) fn begin(provider: &Provider) -> Self {
        let until_us = provider.uses_sockets.then(|| now_us() + SETTLE_US);
        Self {
            until_us: until_us.unwrap_or(0),
        }
    }

    pub(super) fn is_over(self) -> bool {
        now_us() >= self.until_us
    }

    /// Sleeps for what is left of the time.
    pub(super) fn wait(self) {
        let left = self.until_us.saturating_sub(now_us());
        if left > 0 {
            fsleep(Delta::from_micros(left as i64));
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The failures that were ordered, and the record of what happened.

use super::fault::Terminate;
use kernel::prelude::*;

/// Counts down to one failure. At 0 it is off.
#[derive(Clone, Copy, Default)]
pub(crate) struct Countdown(pub(crate) u32);

impl Countdown {
    pub(super) fn strikes(&mut self) -> bool {
        let strikes = self.0 == 1;
        self.0 = self.0.saturating_sub(1);
        strikes
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Monitor {
    pub(crate) fail_verb: Countdown,
    pub(crate) fail_modify: Countdown,
    pub(crate) fail_completion: Countdown,
    pub(crate) failed_verb: Option<&'static str>,
    /// Requests of send queues that have succeeded.
    pub(crate) executed: u64,
    pub(crate) registrations: u64,
    /// Regions that let a peer in by the key of an earlier one of their domain.
    pub(crate) reused_keys: u64,
    pub(crate) terminate: Option<Terminate>,
    /// Breaches of the verbs' rules by a consumer.
    pub(crate) violations: u64,
    pub(crate) violation: Option<&'static str>,
}

impl Monitor {
    /// Every verb that may fail comes through here.
    pub(crate) fn verb(&mut self, name: &'static str) -> Result {
        if self.fail_verb.strikes() {
            self.failed_verb = Some(name);
            return Err(ENOMEM);
        }
        Ok(())
    }

    pub(crate) fn violated(&mut self, rule: &'static str) {
        self.violations += 1;
        self.violation = Some(rule);
    }

    /// Unless `kept`, records the violation and fails with `error`.
    pub(crate) fn require(&mut self, kept: bool, error: Error, otherwise: &'static str) -> Result {
        if !kept {
            self.violated(otherwise);
            return Err(error);
        }
        Ok(())
    }
}

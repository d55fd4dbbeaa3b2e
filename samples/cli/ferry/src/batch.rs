// SPDX-License-Identifier: GPL-2.0

//! Submitting many operations, and reaping many events, in one call.

use std::os::fd::AsFd;

use crate::operation::Operation;
use crate::{ioctl, sys, Connection, Events, Op, Result};

bitflags::bitflags! {
    /// The ways to vary [`Connection::reap_with`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Reap: u32 {
        /// Fail with [`Errno::AGAIN`](crate::Errno::AGAIN) if there is no event.
        const DONT_WAIT = sys::FERRY_DONT_WAIT;
        /// Return only [`Event::Done`](crate::Event::Done), and leave what has arrived.
        const NO_MESSAGES = sys::FERRY_NO_MESSAGES;
    }
}

impl Connection {
    /// Queues operations behind earlier sends, and returns how many it took, in order.
    ///
    /// It stops at the first that is refused or has no room, and fails only if that is the very
    /// first. An operation holds its room until it is reaped, so this waits only if there is
    /// nothing to reap, and else fails with [`Errno::AGAIN`](crate::Errno::AGAIN).
    pub fn submit(&self, ops: &[Op]) -> Result<usize> {
        self.submit_with(ops, 0)
    }

    /// As [`submit`](Self::submit), but never waits.
    pub fn try_submit(&self, ops: &[Op]) -> Result<usize> {
        self.submit_with(ops, sys::FERRY_DONT_WAIT)
    }

    /// Waits as [`recv`](Self::recv) does, fills `events` and returns how many there are.
    pub fn reap(&self, events: &mut Events) -> Result<usize> {
        self.reap_with(events, Reap::empty())
    }

    /// As [`reap`](Self::reap), with a choice of what to wait for.
    pub fn reap_with(&self, events: &mut Events, how: Reap) -> Result<usize> {
        events.count = 0;
        events.count = ioctl::reap(
            self.as_fd(),
            &mut events.slots,
            &mut events.data,
            how.bits(),
        )
        .map_err(|errno| self.error(Operation::Receive, errno))?;
        Ok(events.count)
    }

    fn submit_with(&self, ops: &[Op], flags: sys::ferry_batch_flags) -> Result<usize> {
        if ops.is_empty() {
            return Ok(0);
        }
        ioctl::submit(self.as_fd(), ops, flags)
            .map_err(|errno| self.error(Operation::Submit, errno))
    }
}

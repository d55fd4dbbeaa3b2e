// SPDX-License-Identifier: GPL-2.0

//! A task that waits for a connection, and does the tasklet's work itself.

use super::poller::Poller;
use crate::{
    os::{
        now_ms,
        now_us,
        preemption_point, //
    },
    verbs::Side, //
};
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};

/// While this exists, completions go to its holder and not to the tasklet.
#[must_use]
pub struct Watch<'a> {
    poller: &'a Poller,
    side: Side,
    /// [`Poller::batches`] when it began.
    batches: u64,
}

impl<'a> Watch<'a> {
    /// Returns `None` if another task watches that side.
    pub(super) fn begin(poller: &'a Poller, side: Side) -> Option<Self> {
        let batches = poller.batches.load(Relaxed);
        poller
            .channel
            .link
            .events
            .begin_watching(side)
            .then(|| Self {
                poller,
                side,
                batches,
            })
    }

    /// Returns when the handler may have been called since the watch began. Sleeps, after polling for
    /// [`crate::Config::busy_poll_us`].
    ///
    /// Fails with `ETIME` after `timeout_ms`, and with `ERESTARTSYS` on a signal.
    pub fn wait(self, timeout_ms: Option<u64>) -> Result {
        let deadline = timeout_ms.map(|timeout| now_ms().saturating_add(timeout));
        let counter = &self.poller.batches;
        let seen = self.batches;
        self.wait_for(deadline, || counter.load(Relaxed) != seen)
    }

    /// Sleeps until `done`, or until it has polled. It watches `side` if no other task does.
    pub(super) fn or_wait(
        poller: &'a Poller,
        side: Side,
        deadline: Option<u64>,
        done: impl FnMut() -> bool,
    ) -> Result {
        match Self::begin(poller, side) {
            Some(watch) => watch.wait_for(deadline, done),
            None => poller
                .channel
                .link
                .events
                .waiters(side)
                .wait(deadline, done),
        }
    }

    fn wait_for(self, deadline: Option<u64>, mut done: impl FnMut() -> bool) -> Result {
        let (channel, events) = (&self.poller.channel, &self.poller.channel.link.events);
        if self.side == Side::Receive && channel.config().busy_poll_us > 0 {
            let until = now_us() + u64::from(channel.config().busy_poll_us);
            while now_us() < until && !current!().signal_pending() {
                self.poller.poll();
                if done() {
                    return Ok(());
                }
                // A software adapter's own worker may be waiting for this CPU.
                preemption_point();
            }
        }
        events
            .waiters(self.side)
            .wait(deadline, || events.needs_polling() || done())
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let events = &self.poller.channel.link.events;
        events.end_watching(self.side);
        if events.needs_polling() {
            self.poller.poll();
        }
    }
}

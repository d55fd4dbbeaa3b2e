// SPDX-License-Identifier: GPL-2.0

//! Probing a quiet link, and failing a silent one.

use super::{
    link::Link,
    paced::Pacer,
    Failure, //
};
use crate::os;

/// siw sends its acceptance before it watches the socket, and overlooks what arrives in between
/// until more does. So on iWARP a connector that has heard nothing probes this early.
const FIRST_PROBE_MS: u64 = 50;

/// A probe collects the completions that nobody waited for. They are seen within this time.
const OLD_NEWS_MS: u64 = 20;

#[derive(Clone, Copy, Default)]
pub(super) struct KeepAlive {
    /// `None` until the first look.
    next_look_ms: Option<u64>,
    frames_at_last_look: u64,
    /// When the oldest probe that may be unanswered was asked for.
    probed_ms: u64,
}

impl Link {
    fn frames_sent(&self) -> u64 {
        self.counters.data_frames + self.counters.control_frames
    }

    /// Does what is due, and returns when to call again.
    pub(super) fn keep_alive(&mut self, timeout_ms: u32) -> Option<u64> {
        let timeout = (timeout_ms != 0).then_some(u64::from(timeout_ms))?;
        let (period, now) = (timeout / 4, os::now_ms());
        let overlooked = self.iwarp && self.pacer().is_some_and(Pacer::awaits_listener);
        let next_look = match self.keep_alive.next_look_ms {
            Some(due) if now < due => due,
            Some(_) => {
                // A paced peer listens for us too.
                let unspoken =
                    !self.is_raw() && self.frames_sent() == self.keep_alive.frames_at_last_look;
                if overlooked || unspoken || now >= self.last_heard_ms + period {
                    self.probe(now);
                }
                now + period
            }
            None if overlooked => now + period.min(FIRST_PROBE_MS),
            None => now + period,
        };
        if self.keep_alive.next_look_ms.replace(next_look) != Some(next_look) {
            self.keep_alive.frames_at_last_look = self.frames_sent();
        }
        let probed_ms = self.keep_alive.probed_ms;
        if probed_ms <= self.last_heard_ms || (self.is_raw() && !self.is_knock_answerable()) {
            return Some(next_look);
        }
        // Early enough that a late timer and the drain are still within the time-out. If we were
        // late to probe, that is not the peer's fault.
        let give_up = (self.last_heard_ms + timeout * 9 / 10).max(probed_ms + period);
        if now >= give_up {
            self.life.fail(Failure::Silence);
            return None;
        }
        Some(give_up.min(next_look))
    }

    fn probe(&mut self, now: u64) {
        let is_first = self.keep_alive.probed_ms <= self.last_heard_ms;
        // A raw peer may have had no knock to answer so far.
        if is_first || (self.is_raw() && !self.is_knock_answerable()) {
            self.keep_alive.probed_ms = now;
        }
        match self.pacer_mut() {
            Some(pacer) => pacer.probe(),
            None => self.want_knock(),
        }
        self.post_backlog();
    }

    /// An operation that a knock waits behind has ended, so the link is slow and not silent.
    pub(super) fn note_progress(&mut self) {
        let (probed_ms, now) = (self.keep_alive.probed_ms, os::now_ms());
        if probed_ms > self.last_heard_ms && now >= probed_ms + OLD_NEWS_MS {
            self.last_heard_ms = now;
        }
    }
}

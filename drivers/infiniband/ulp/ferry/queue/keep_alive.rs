// SPDX-License-Identifier: GPL-2.0

//! When to probe a quiet link, and when to give up on a silent one.

use super::LinkState;
use crate::{
    os::now_ms,
    wire::Pacer, //
};
use kernel::prelude::*;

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
    /// The start of the silence for which the peer has been given more time.
    excused_ms: Option<u64>,
}

impl KeepAlive {
    /// Returns when to look next, and whether to probe now. A paced peer listens for us too, so on
    /// that wire `frames` counts those that we have sent.
    pub(super) fn look(&mut self, link: &LinkState, timeout: u64, frames: u64) -> (u64, bool) {
        let (period, now) = (timeout / 4, now_ms());
        let overlooked = link.terms.iwarp && link.pacer().is_some_and(Pacer::awaits_listener);
        let unspoken = link.pacer().is_some() && frames == self.frames_at_last_look;
        let (next_look, probe) = match self.next_look_ms {
            Some(due) if now < due => return (due, false),
            Some(_) => (
                now + period,
                overlooked || unspoken || now >= link.last_heard_ms + period,
            ),
            None if overlooked => (now + period.min(FIRST_PROBE_MS), false),
            None => (now + period, false),
        };
        self.next_look_ms = Some(next_look);
        // The probe itself is no reason to leave out the next.
        self.frames_at_last_look = frames + u64::from(probe);
        (next_look, probe)
    }

    /// With `restart`, the peer has had no earlier probe to answer.
    pub(super) fn probed(&mut self, heard_ms: u64, restart: bool) {
        if restart || self.probed_ms <= heard_ms {
            self.probed_ms = now_ms();
        }
    }

    /// When to give up, if a probe is unanswered.
    pub(super) fn deadline(&mut self, heard_ms: u64, timeout: u64) -> Option<u64> {
        // Early enough that a late timer and the drain are still within the time-out. If we were
        // late to probe, that is not the peer's fault.
        let after = |probed_ms: u64| (heard_ms + timeout * 9 / 10).max(probed_ms + timeout / 4);
        (self.probed_ms > heard_ms).then_some(())?;
        // Nor is it if the host has paused, and the answer has yet to be taken in.
        let is_late = now_ms() > after(self.probed_ms) + timeout / 10;
        if is_late && self.excused_ms.replace(heard_ms) != Some(heard_ms) {
            self.probed_ms = now_ms();
        }
        Some(after(self.probed_ms))
    }

    /// An operation that a knock waits behind has ended, so the link is slow and not silent.
    pub(super) fn note_progress(&self, link: &mut LinkState) {
        if self.probed_ms > link.last_heard_ms && now_ms() >= self.probed_ms + OLD_NEWS_MS {
            link.last_heard_ms = now_ms();
        }
    }
}

#[kunit_tests(ferry_keep_alive)]
mod tests {
    use super::*;

    #[test]
    fn a_late_look_gives_the_peer_more_time_once() {
        let (heard_ms, timeout) = (now_ms() - 1000, 400);
        let mut keep_alive = KeepAlive {
            probed_ms: heard_ms + 1,
            ..KeepAlive::default()
        };
        assert!(keep_alive.deadline(heard_ms, timeout) >= Some(heard_ms + 1100));
        keep_alive.probed_ms = heard_ms + 1;
        assert_eq!(keep_alive.deadline(heard_ms, timeout), Some(heard_ms + 360));
    }
}

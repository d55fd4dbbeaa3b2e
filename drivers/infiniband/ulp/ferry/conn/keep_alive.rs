// SPDX-License-Identifier: GPL-2.0

//! Probing a quiet paced wire, and failing a silent one.

use super::{
    link::Link,
    Failure, //
};
use crate::os;

/// siw sends its acceptance before it watches the socket, and overlooks what arrives in between
/// until more does. So on iWARP a connector that has heard nothing probes this early.
const FIRST_PROBE_MS: u64 = 50;

#[derive(Default)]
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
}

impl KeepAlive {
    /// Does what is due, and returns when to call again.
    pub(super) fn tick(&mut self, link: &mut Link, timeout_ms: u32) -> Option<u64> {
        let timeout = u64::from(timeout_ms);
        let (period, now) = (timeout / 4, os::now_ms());
        let overlooked = link.pacer()?.awaits_listener() && link.iwarp;
        let next_look = match self.next_look_ms {
            Some(due) if now < due => due,
            Some(_) => {
                let unspoken = link.frames_sent() == self.frames_at_last_look;
                if overlooked || unspoken || now >= link.last_heard_ms + period {
                    self.probe(link, now);
                }
                now + period
            }
            None if overlooked => now + period.min(FIRST_PROBE_MS),
            None => now + period,
        };
        if self.next_look_ms.replace(next_look) != Some(next_look) {
            self.frames_at_last_look = link.frames_sent();
        }
        if self.probed_ms <= link.last_heard_ms {
            return Some(next_look);
        }
        // Early enough that a late timer and the drain are still within the time-out. If we were
        // late to probe, that is not the peer's fault.
        let give_up = (link.last_heard_ms + timeout * 9 / 10).max(self.probed_ms + period);
        if now >= give_up {
            link.life.fail(Failure::Silence);
            return None;
        }
        Some(give_up.min(next_look))
    }

    fn probe(&mut self, link: &mut Link, now: u64) {
        if let Some(pacer) = link.pacer_mut() {
            pacer.probe();
        }
        link.post_backlog();
        if self.probed_ms <= link.last_heard_ms {
            self.probed_ms = now;
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Whether news that a key was invalidated is about its present use.
//!
//! A region's keys come round after 256 uses. A peer whose messages wait for that long could end one
//! use, and have the news taken for the end of a later one, whose pages it would then keep.

use kernel::prelude::*;

/// A quarter of the round.
const LAP: u8 = 64;

/// Once it has gone on by `depth`, every message that had arrived has been heard.
pub(super) struct MessageClock {
    now: u64,
    /// The most messages that can be waiting.
    depth: u64,
}

impl MessageClock {
    pub(super) fn new(depth: u32) -> Self {
        let depth = depth.into();
        Self { now: depth, depth }
    }

    /// With `caught_up`, no more were waiting.
    pub(super) fn advance(&mut self, messages: usize, caught_up: bool) {
        self.now += messages as u64 + if caught_up { self.depth } else { 0 };
    }
}

/// Of one region.
#[derive(Default)]
pub(super) struct KeyAge {
    lap_began: u64,
    /// Whether news from the last round of this lap's keys may still be waiting.
    ambiguous: bool,
}

impl KeyAge {
    #[inline]
    pub(super) fn note_use(&mut self, key: u32, clock: &MessageClock) {
        if key as u8 % LAP == 0 {
            self.ambiguous = clock.now - self.lap_began < clock.depth;
            self.lap_began = clock.now;
        }
    }

    pub(super) fn is_ambiguous(&self) -> bool {
        self.ambiguous
    }
}

#[kunit_tests(ferry_key_age)]
mod tests {
    use super::*;

    /// Whether the last of 256 uses is ambiguous, if that many messages are heard in each.
    fn after_a_round(depth: u32, messages: usize, caught_up: bool) -> bool {
        let (mut clock, mut age) = (MessageClock::new(depth), KeyAge::default());
        for key in 1..=256 {
            age.note_use(key, &clock);
            clock.advance(messages, caught_up);
        }
        age.is_ambiguous()
    }

    #[test]
    fn news_counts_only_if_older_news_has_been_heard() {
        assert!(after_a_round(1024, 1, false));
        assert!(!after_a_round(1024, 1, true));
        assert!(!after_a_round(1024, 16, false));
    }
}

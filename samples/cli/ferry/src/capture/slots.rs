// SPDX-License-Identifier: GPL-2.0

//! Which slots of a ring the device may have written, going by its announcements.
//!
//! It announces a frame after writing it, so it may be writing the slot after the newest
//! announcement. The frames whose announcements were lost may have landed too.

use std::ops::Range;

pub(super) struct Slots {
    /// For each, the last announcement up to which the device may have written it. They count
    /// from 1.
    reached: Vec<u64>,
    next: u32,
}

/// The slots in which frames may have landed with no announcement.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Strays {
    /// Those that the device has left behind, modulo the number of slots.
    pub(super) passed: Range<u32>,
    /// Those that it may be about to write.
    pub(super) ahead: Vec<u32>,
}

impl Slots {
    pub(super) fn new(count: u32) -> Self {
        Self {
            reached: vec![0; count as usize],
            next: 0,
        }
    }

    /// The slot that the device should write next.
    pub(super) fn next(&self) -> u32 {
        self.next
    }

    /// Notes announcement `index`, whose sequence is `step` on from the last, if that is known.
    pub(super) fn announce(&mut self, index: u64, slot: u32, step: Option<i64>) -> Strays {
        let count = self.reached.len() as u32;
        let expected = std::mem::replace(&mut self.next, (slot + 1) % count);
        let (passed, ahead) = match step {
            // A frame that repeats, or two that have changed places.
            Some(-1..=0) => (0..0, vec![]),
            // It has started again, perhaps in the middle of a frame.
            Some(..-1) => (0..slot, vec![expected]),
            // A whole lap is lost.
            Some(step) if step > count.into() => (slot + 1..slot + count, vec![slot]),
            _ => (
                expected..expected + (slot + count - expected) % count,
                vec![],
            ),
        };
        for touched in passed.clone().chain([slot, slot + 1]) {
            self.reached[(touched % count) as usize] = index;
        }
        Strays { passed, ahead }
    }

    /// Whether the device may have written `slot` since announcement `index`.
    pub(super) fn is_reused(&self, slot: u32, index: u64) -> bool {
        self.reached[slot as usize] > index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The frames that are still in a ring of 4 after all of these have been announced.
    fn intact(frames: &[i64]) -> Vec<i64> {
        let mut slots = Slots::new(4);
        for (index, &frame) in frames.iter().enumerate() {
            let step = index.checked_sub(1).map(|last| frame - frames[last]);
            slots.announce(index as u64 + 1, frame as u32 % 4, step);
        }
        let is_intact = |&(index, &frame): &(u64, &i64)| !slots.is_reused(frame as u32 % 4, index);
        (1..)
            .zip(frames)
            .filter(is_intact)
            .map(|(_, &frame)| frame)
            .collect()
    }

    #[test]
    fn the_slot_after_the_newest_may_be_half_written() {
        assert_eq!(intact(&[0, 1, 2]), [0, 1, 2]);
        assert_eq!(intact(&[0, 1, 2, 3, 4]), [2, 3, 4]);
    }

    #[test]
    fn lost_frames_may_have_landed() {
        assert_eq!(intact(&[1, 2, 4]), [2, 4]);
        assert_eq!(intact(&[0, 1, 6]), [6]);
    }

    #[test]
    fn a_repeat_spoils_only_its_own_slot() {
        assert_eq!(intact(&[0, 1, 1]), [0, 1]);
    }
}

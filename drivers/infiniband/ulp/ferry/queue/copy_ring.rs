// SPDX-License-Identifier: GPL-2.0

//! Which of the send ring's bytes hold small messages.

use core::ops::Range;
use kernel::prelude::*;

/// Hands out contiguous ranges, and takes them back in the same order.
#[derive(Default)]
pub(super) struct CopyRing {
    /// A power of two, or 0.
    size: u32,
    /// Both count every byte that was ever handed out or skipped, and wrap.
    head: u32,
    tail: u32,
}

impl CopyRing {
    pub(super) fn new(size: usize) -> Self {
        Self {
            size: size as u32,
            ..Self::default()
        }
    }

    /// The most bytes that may be taken back as one range.
    pub(super) fn longest(&self) -> u32 {
        self.size / 2
    }

    /// Where `len` bytes would go. Nothing changes until [`CopyRing::take`].
    #[inline(always)]
    pub(super) fn place_for(&self, len: u32) -> Option<Range<u32>> {
        let offset = self.tail & self.size.wrapping_sub(1);
        let (skipped, start) = if offset + len > self.size {
            (self.size - offset, 0)
        } else {
            (0, offset)
        };
        let fits = self.tail.wrapping_sub(self.head) + skipped + len <= self.size;
        (fits && (1..=self.longest()).contains(&len)).then_some(start..start + len)
    }

    #[inline(always)]
    pub(super) fn take(&mut self, place: &Range<u32>) {
        self.tail = self.tail.wrapping_add(self.distance(self.tail, place.end));
    }

    /// Takes back the oldest range.
    #[inline(always)]
    pub(super) fn release(&mut self, place: &Range<u32>) {
        self.head = self.head.wrapping_add(self.distance(self.head, place.end));
    }

    /// How many bytes there are from the start of `place` to the end of the newest range.
    pub(super) fn used_since(&self, place: &Range<u32>) -> u32 {
        self.distance(place.start + 1, self.tail) + 1
    }

    #[inline(always)]
    fn distance(&self, from: u32, to: u32) -> u32 {
        to.wrapping_sub(from) & self.size.wrapping_sub(1)
    }
}

#[kunit_tests(ferry_copy_ring)]
mod tests {
    use super::*;
    use crate::os::property::{agree, Rng};

    fn never_overlaps(rng: &mut Rng) -> Result {
        let (mut ring, mut held) = (CopyRing::new(64), KVec::<Range<u32>>::new());
        (ring.head, ring.tail) = (u32::MAX - 100, u32::MAX - 100);
        for _ in 0..200 {
            match ring.place_for(1 + rng.below(32) as u32) {
                Some(place) if rng.below(3) > 0 => {
                    let overlaps =
                        |other: &Range<u32>| other.start < place.end && place.start < other.end;
                    agree(place.end > 64 || held.iter().any(overlaps), false)?;
                    ring.take(&place);
                    agree(ring.used_since(&place), place.end - place.start)?;
                    held.push(place, GFP_KERNEL)?;
                }
                Some(_) if held.is_empty() => {}
                // An empty ring has room for any.
                _ => ring.release(&held.remove(0).map_err(|_| ENOSPC)?),
            }
        }
        Ok(())
    }

    #[test]
    fn ranges_never_overlap_and_all_come_back() -> Result {
        Rng::check(100, never_overlaps)
    }
}

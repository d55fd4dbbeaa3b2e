// SPDX-License-Identifier: GPL-2.0

//! The order of sends, from being accepted to being handed back.

use core::ops::Range;
use kernel::prelude::*;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Progress {
    /// It waits, or was never posted, or has failed.
    #[default]
    Undone,
    Posted,
    Succeeded,
}

/// Every entry that was accepted and not yet retired. Entries stay in their slots, to be reused.
///
/// Each has a sequence number. Those below `issued` have gone to the device, and the rest wait. They
/// may finish in any order, and are retired in the order in which they were accepted.
#[derive(Default)]
pub(super) struct SendRing<T> {
    /// A power of two.
    slots: KVVec<(T, Progress)>,
    pub(super) retired: u64,
    pub(super) issued: u64,
    pub(super) accepted: u64,
}

impl<T: Default> SendRing<T> {
    /// Has room for at least `capacity`, and goes on counting from `start`.
    pub(super) fn new(capacity: usize, start: u64) -> Result<Self> {
        let mut slots = KVVec::with_capacity(capacity.next_power_of_two(), GFP_KERNEL_ACCOUNT)?;
        for _ in 0..capacity.next_power_of_two() {
            slots.push(Default::default(), GFP_KERNEL_ACCOUNT)?;
        }
        Ok(Self {
            slots,
            retired: start,
            issued: start,
            accepted: start,
        })
    }
}

impl<T> SendRing<T> {
    pub(super) fn capacity(&self) -> usize {
        self.slots.len()
    }

    #[inline(always)]
    pub(super) fn index(&self, sequence: u64) -> usize {
        sequence as usize & self.slots.len().wrapping_sub(1)
    }

    #[inline(always)]
    fn slot(&mut self, sequence: u64) -> Option<&mut (T, Progress)> {
        let index = self.index(sequence);
        self.slots.get_mut(index)
    }

    /// Adds an entry, which the caller fills in. Returns `None` if there is no room.
    #[inline(always)]
    pub(super) fn accept(&mut self) -> Option<&mut T> {
        (self.accepted.wrapping_sub(self.retired) < self.slots.len() as u64)
            .then(|| self.accepted = self.accepted.wrapping_add(1))?;
        let (entry, progress) = self.slot(self.accepted.wrapping_sub(1))?;
        *progress = Progress::Undone;
        Some(entry)
    }

    /// The entry that waits behind `ahead` others.
    #[inline(always)]
    pub(super) fn waiting(&mut self, ahead: u64) -> Option<&mut T> {
        (ahead < self.accepted.wrapping_sub(self.issued)).then_some(())?;
        self.slot(self.issued.wrapping_add(ahead))
            .map(|(entry, _)| entry)
    }

    /// Gives the oldest waiting entry to the device.
    #[inline(always)]
    pub(super) fn issue(&mut self) -> Option<&mut T> {
        (self.issued < self.accepted).then(|| self.issued += 1)?;
        let (entry, progress) = self.slot(self.issued - 1)?;
        *progress = Progress::Posted;
        Some(entry)
    }

    /// Gives up to `most` of the oldest waiting entries to the device, for as long as `take` takes them.
    #[inline(always)]
    pub(super) fn issue_while(&mut self, most: usize, mut take: impl FnMut(u64, &mut T) -> bool) {
        let mut next = self.issued;
        let end = self.accepted.min(self.issued.wrapping_add(most as u64));
        while let Some((entry, progress)) = (next < end).then(|| self.slot(next)).flatten() {
            if !take(next, entry) {
                break;
            }
            (*progress, next) = (Progress::Posted, next.wrapping_add(1));
        }
        self.issued = next;
    }

    /// Records that those of `entries` that are posted have succeeded, and counts them.
    #[inline(always)]
    pub(super) fn succeed(&mut self, entries: Range<u64>) -> usize {
        let mut count = 0_usize;
        for sequence in entries.start.max(self.retired)..entries.end.min(self.issued) {
            if let Some((_, progress @ Progress::Posted)) = self.slot(sequence) {
                (*progress, count) = (Progress::Succeeded, count.wrapping_add(1));
            }
        }
        count
    }

    /// The entry of that number, if the device has it.
    #[inline(always)]
    pub(super) fn posted(&mut self, sequence: u64) -> Option<&mut T> {
        (self.retired..self.issued)
            .contains(&sequence)
            .then_some(())?;
        self.slot(sequence)
            .and_then(|(entry, progress)| (*progress == Progress::Posted).then_some(entry))
    }

    /// Records how a posted entry ended. Returns `None` for any other sequence number.
    #[inline(always)]
    pub(super) fn finish(&mut self, sequence: u64, succeeded: bool) -> Option<&mut T> {
        self.posted(sequence)?;
        let (entry, progress) = self.slot(sequence)?;
        *progress = if succeeded {
            Progress::Succeeded
        } else {
            Progress::Undone
        };
        Some(entry)
    }

    /// Removes up to `most` of the oldest entries that have succeeded, or with `giving_up` that are
    /// not posted. `take` gets each, and whether it has succeeded. Returns how many.
    #[inline(always)]
    pub(super) fn retire(
        &mut self,
        giving_up: bool,
        most: usize,
        mut take: impl FnMut(&mut T, bool),
    ) -> usize {
        let (first, mut next) = (self.retired, self.retired);
        let end = self.accepted.min(first.wrapping_add(most as u64));
        while let Some((entry, progress)) = (next < end).then(|| self.slot(next)).flatten() {
            match progress {
                Progress::Succeeded => take(entry, true),
                Progress::Undone if giving_up => take(entry, false),
                _ => break,
            }
            next = next.wrapping_add(1);
        }
        (self.retired, self.issued) = (next, self.issued.max(next));
        (next - first) as usize
    }
}

#[kunit_tests(ferry_send_ring)]
mod tests {
    use super::*;
    use crate::os::property::{agree, Rng};

    /// The model is a list of these, by the order of acceptance.
    #[derive(Clone, Copy, PartialEq)]
    enum Stage {
        Future,
        Waiting,
        Issued,
        Finished(bool),
        Retired,
    }

    fn follows_the_model(rng: &mut Rng) -> Result {
        use Stage::*;
        let (capacity, mut model) = (1 << rng.below(3), [Future; 24]);
        let start = u64::from(u32::MAX) - rng.below(16);
        let mut ring = SendRing::<usize>::new(capacity, start)?;
        loop {
            let first = |stage| model.iter().position(|&other| other == stage);
            let (Some(newest), waiting) = (first(Future), first(Waiting)) else {
                return Ok(());
            };
            let oldest = model.iter().take_while(|&&stage| stage == Retired).count();
            let number = |index: usize| start + index as u64;
            agree(
                (ring.retired, ring.accepted),
                (number(oldest), number(newest)),
            )?;
            agree(ring.issued, number(waiting.unwrap_or(newest)))?;
            agree(ring.waiting(0).copied(), waiting)?;
            let (moved, stage) = match rng.below(16) {
                0..4 => {
                    let fits = newest - oldest < capacity;
                    agree(ring.accept().map(|entry| *entry = newest).is_some(), fits)?;
                    (fits.then_some(newest), Waiting)
                }
                4 => {
                    let mut issued = None;
                    ring.issue_while(1, |_, entry| issued.replace(*entry).is_none());
                    agree(issued, waiting)?;
                    (waiting, Issued)
                }
                5 => {
                    let open = (model[oldest] == Issued).then_some(oldest);
                    agree(ring.succeed(0..number(oldest + 1)), open.iter().count())?;
                    (open, Finished(true))
                }
                6 => {
                    agree(ring.issue().copied(), waiting)?;
                    (waiting, Issued)
                }
                7..12 => {
                    let index = oldest.saturating_sub(1) + rng.below(capacity as u64 + 2) as usize;
                    let open = (model.get(index) == Some(&Issued)).then_some(index);
                    let succeeded = rng.below(8) > 0;
                    agree(ring.finish(number(index), succeeded).copied(), open)?;
                    (open, Finished(succeeded))
                }
                choice => {
                    let (giving_up, succeeded) = (choice == 15, model[oldest] == Finished(true));
                    let undone = matches!(model[oldest], Waiting | Finished(false));
                    let ready = (succeeded || (giving_up && undone)).then_some(oldest);
                    let mut retired = None;
                    ring.retire(giving_up, 1, |entry, ok| retired = Some((*entry, ok)));
                    agree(retired, ready.map(|index| (index, succeeded)))?;
                    (ready, Retired)
                }
            };
            if let Some(index) = moved {
                model[index] = stage;
            }
        }
    }

    #[test]
    fn any_sequence_of_calls_follows_the_model() -> Result {
        Rng::check(400, follows_the_model)
    }
}

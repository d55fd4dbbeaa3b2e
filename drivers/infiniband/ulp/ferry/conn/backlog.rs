// SPDX-License-Identifier: GPL-2.0

//! The order of sends, from being accepted to being handed back.

use super::Ring;
use kernel::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Open,
    Succeeded,
    Failed,
}

/// Every request that was accepted and not yet handed back, oldest first.
///
/// Each has a sequence number, whose low half is its name. Those below `issued` have gone to the
/// device, and the rest wait. They may finish in any order, and are retired in the order in which
/// they were accepted.
pub(super) struct Backlog<T> {
    ring: Ring<(T, Outcome)>,
    retired: u64,
    issued: u64,
}

impl<T> Backlog<T> {
    pub(super) fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            ring: Ring::with_capacity(capacity)?,
            retired: 0,
            issued: 0,
        })
    }

    /// Gives up the storage of an empty backlog, which from then on is always full.
    pub(super) fn dismantle(&mut self) -> impl Sized + use<T> {
        core::mem::take(&mut self.ring)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.ring.is_full()
    }

    pub(super) fn is_half_full(&self) -> bool {
        self.ring.len() * 2 >= self.ring.capacity()
    }

    /// How many requests were ever accepted.
    pub(super) fn accepted(&self) -> u64 {
        self.retired + self.ring.len() as u64
    }

    /// How many requests were ever retired.
    pub(super) fn retired(&self) -> u64 {
        self.retired
    }

    /// How many requests ever went to the device.
    pub(super) fn issued(&self) -> u64 {
        self.issued
    }

    /// How many requests have not gone to the device.
    pub(super) fn waiting(&self) -> usize {
        (self.accepted() - self.issued) as usize
    }

    /// Gives the request back if there is no room.
    #[inline(always)]
    pub(super) fn accept(&mut self, request: T) -> Result<(), T> {
        let entry = (request, Outcome::Open);
        self.ring.push_back(entry).map_err(|(request, _)| request)
    }

    /// The oldest waiting request.
    pub(super) fn next_waiting(&mut self) -> Option<&mut T> {
        let (request, _) = self.ring.get_mut((self.issued - self.retired) as usize)?;
        Some(request)
    }

    /// The sequence number of the next request to be issued.
    pub(super) fn next_sequence(&self) -> u32 {
        self.issued as u32
    }

    /// Takes the oldest waiting request for the device.
    pub(super) fn issue(&mut self) -> Option<&mut T> {
        let (request, _) = self.ring.get_mut((self.issued - self.retired) as usize)?;
        self.issued += 1;
        Some(request)
    }

    /// Records how an issued request ended. Returns `None` for any other sequence number.
    pub(super) fn finish(&mut self, sequence: u32, succeeded: bool) -> Option<&mut T> {
        let index = sequence.wrapping_sub(self.retired as u32);
        if u64::from(index) >= self.issued - self.retired {
            return None;
        }
        let (request, outcome @ Outcome::Open) = self.ring.get_mut(index as usize)? else {
            return None;
        };
        *outcome = if succeeded {
            Outcome::Succeeded
        } else {
            Outcome::Failed
        };
        Some(request)
    }

    /// The oldest request, and whether it has succeeded.
    pub(super) fn oldest(&mut self) -> Option<(&T, bool)> {
        let (request, outcome) = self.ring.get_mut(0)?;
        Some((request, *outcome == Outcome::Succeeded))
    }

    /// Removes the oldest request, however far it has got.
    #[inline(always)]
    pub(super) fn retire(&mut self) -> Option<T> {
        let (request, _) = self.ring.pop_front()?;
        self.retired += 1;
        self.issued = self.issued.max(self.retired);
        Some(request)
    }
}

#[kunit_tests(ferry_backlog)]
mod tests {
    use super::*;
    use crate::conn::dice::{
        agree,
        Dice, //
    };

    impl<T> Backlog<T> {
        fn retire_succeeded(&mut self) -> Option<T> {
            self.oldest().filter(|&(_, succeeded)| succeeded)?;
            self.retire()
        }

        fn retire_any(&mut self) -> Option<(T, bool)> {
            let (_, succeeded) = self.oldest()?;
            Some((self.retire()?, succeeded))
        }
    }

    /// The model is a list of these, by the order of acceptance.
    #[derive(Clone, Copy, PartialEq)]
    enum Stage {
        Future,
        Waiting,
        Issued,
        Finished(bool),
        Retired,
    }

    fn follows_the_model(dice: &mut Dice) -> Result {
        use Stage::*;
        let (capacity, mut model) = (1 + dice.roll(5) as usize, [Future; 24]);
        let mut backlog = Backlog::new(capacity)?;
        let start = u64::from(u32::MAX) - dice.roll(16);
        (backlog.retired, backlog.issued) = (start, start);
        loop {
            let first = |stage| model.iter().position(|&other| other == stage);
            let (Some(newest), waiting) = (first(Future), first(Waiting)) else {
                return Ok(());
            };
            let oldest = model.iter().take_while(|&&stage| stage == Retired).count();
            agree(backlog.waiting(), newest - waiting.unwrap_or(newest))?;
            agree(backlog.retired(), start + oldest as u64)?;
            agree(backlog.accepted(), start + newest as u64)?;
            let name = |index: usize| (start + index as u64) as u32;
            agree(backlog.next_sequence(), name(waiting.unwrap_or(newest)))?;

            let (moved, stage) = match dice.roll(16) {
                0..4 => {
                    let fits = newest - oldest < capacity;
                    agree(backlog.accept(newest).is_ok(), fits)?;
                    (fits.then_some(newest), Waiting)
                }
                4..7 => {
                    agree(backlog.issue().copied(), waiting)?;
                    (waiting, Issued)
                }
                7..12 => {
                    let index = oldest.saturating_sub(1) + dice.roll(capacity as u64 + 2) as usize;
                    let open = (model.get(index) == Some(&Issued)).then_some(index);
                    let succeeded = dice.roll(8) > 0;
                    agree(backlog.finish(name(index), succeeded).copied(), open)?;
                    (open, Finished(succeeded))
                }
                12..15 => {
                    let ready = (model[oldest] == Finished(true)).then_some(oldest);
                    agree(backlog.retire_succeeded(), ready)?;
                    (ready, Retired)
                }
                _ => {
                    let any = (oldest < newest).then_some(oldest);
                    let succeeded = model[oldest] == Finished(true);
                    agree(backlog.retire_any(), any.map(|index| (index, succeeded)))?;
                    (any, Retired)
                }
            };
            if let Some(index) = moved {
                model[index] = stage;
            }
        }
    }

    fn filled(requests: &str) -> Result<Backlog<char>> {
        let mut backlog = Backlog::new(requests.len())?;
        for request in requests.chars() {
            backlog.accept(request).map_err(|_| ENOSPC)?;
        }
        Ok(backlog)
    }

    #[test]
    fn any_sequence_of_calls_follows_the_model() -> Result {
        Dice::check(200, follows_the_model)
    }

    #[test]
    fn pushes_back_until_a_request_is_retired() -> Result {
        let mut backlog = filled("ab")?;
        assert_eq!(backlog.accept('c'), Err('c'));
        assert_eq!(backlog.issue(), Some(&mut 'a'));
        assert!(backlog.finish(0, true).is_some());
        assert_eq!(backlog.accept('c'), Err('c'));
        assert_eq!(backlog.retire_succeeded(), Some('a'));
        assert_eq!(backlog.accept('c'), Ok(()));
        assert_eq!((backlog.waiting(), backlog.accepted()), (2, 3));
        Ok(())
    }

    #[test]
    fn retires_in_order_what_finishes_out_of_order() -> Result {
        let mut backlog = filled("ab")?;
        while backlog.issue().is_some() {}
        assert!(backlog.finish(1, true).is_some());
        assert_eq!(backlog.retire_succeeded(), None);
        assert!(backlog.finish(0, true).is_some());
        assert_eq!(backlog.retire_succeeded(), Some('a'));
        assert_eq!(backlog.retire_succeeded(), Some('b'));
        assert!(backlog.is_empty());
        Ok(())
    }

    #[test]
    fn a_request_finishes_once() -> Result {
        let mut backlog = filled("ab")?;
        assert!(backlog.issue().is_some());
        assert_eq!(backlog.finish(1, true), None);
        assert_eq!(backlog.finish(u32::MAX, true), None);
        assert_eq!(backlog.finish(0, true), Some(&mut 'a'));
        assert_eq!(backlog.finish(0, false), None);
        assert_eq!(backlog.retire_succeeded(), Some('a'));
        assert_eq!(backlog.finish(0, true), None);
        Ok(())
    }

    #[test]
    fn sequence_numbers_wrap() -> Result {
        let mut backlog = filled("ab")?;
        (backlog.retired, backlog.issued) = (u32::MAX.into(), u32::MAX.into());
        while backlog.issue().is_some() {}
        assert_eq!(backlog.finish(0, true), Some(&mut 'b'));
        assert_eq!(backlog.finish(u32::MAX, true), Some(&mut 'a'));
        Ok(())
    }

    #[test]
    fn a_failure_hands_back_everything_and_leaves_it_usable() -> Result {
        let mut backlog = filled("abc")?;
        assert!(backlog.issue().is_some());
        assert!(backlog.issue().is_some());
        assert!(backlog.finish(0, false).is_some());
        assert!(backlog.finish(1, true).is_some());
        assert_eq!(backlog.retire_succeeded(), None);
        assert_eq!(backlog.retire_any(), Some(('a', false)));
        assert_eq!(backlog.retire_any(), Some(('b', true)));
        assert_eq!(backlog.retire_any(), Some(('c', false)));
        assert_eq!(backlog.accept('d'), Ok(()));
        assert_eq!(backlog.next_sequence(), 3);
        assert_eq!(backlog.issue(), Some(&mut 'd'));
        Ok(())
    }
}

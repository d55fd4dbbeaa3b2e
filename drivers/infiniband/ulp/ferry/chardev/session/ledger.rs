// SPDX-License-Identifier: GPL-2.0

//! The operations that a program has submitted to a session, until it has reaped them.
//!
//! Messages are resent on any path, and one-sided operations die with theirs. So nothing but another
//! operation on the same path is accepted behind an open one, and nothing at all behind a failed one
//! that is not reaped. The open operations are therefore always the last entries.

use crate::{
    mem::Ring,
    queue::Outcome, //
};
use kernel::prelude::*;

#[derive(Clone, Copy)]
enum Stage {
    /// The session's message of that number.
    Message(u64),
    Open(OneSided),
    Ended(Result),
}

#[derive(Clone, Copy)]
pub(super) struct OneSided {
    /// Its success says only that TCP has it.
    pub(super) needs_proof: bool,
    /// The size of the buffer that holds a copy of its bytes.
    pub(super) copied: usize,
}

/// What its event will say.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub(super) tag: u64,
    pub(super) len: u32,
    pub(super) quiet: bool,
}

#[derive(Clone, Copy)]
struct Entry {
    label: Label,
    stage: Stage,
}

/// How far the session's messages have come.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub(super) confirmed: u64,
    /// Why no more will be confirmed.
    pub(super) failure: Option<Error>,
}

impl Entry {
    fn result(&self, progress: Progress) -> Option<Result> {
        match self.stage {
            Stage::Message(number) if number <= progress.confirmed => Some(Ok(())),
            Stage::Message(_) => progress.failure.map(Err),
            Stage::Open(_) => None,
            Stage::Ended(result) => Some(result),
        }
    }

    fn is_untold(&self, progress: Progress) -> bool {
        self.label.quiet && self.result(progress) == Some(Ok(()))
    }
}

/// Of the one-sided operations that have ended.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub(super) succeeded: u64,
    pub(super) bytes: u64,
    pub(super) failed: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) totals: Totals,
    entries: Ring<Entry>,
    progress: Progress,
    last_message: u64,
    /// The id of the path that has the open operations.
    path: u64,
    open: usize,
    /// The first of the open ones, which have come back and lack proof.
    unproven: usize,
    /// Whether an empty READ is out to get that.
    proving: bool,
    /// One-sided operations that have failed, and are not reaped.
    failures: usize,
    copied: usize,
}

impl Ledger {
    /// What an entry takes of memory.
    pub(super) const ENTRY_SIZE: usize = size_of::<Option<Entry>>();

    pub(super) fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            entries: Ring::with_capacity(capacity)?,
            ..Self::default()
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && !self.proving
    }

    pub(super) fn is_full(&self) -> bool {
        self.entries.is_full()
    }

    pub(super) fn is_half_full(&self) -> bool {
        self.entries.len() >= self.entries.capacity() / 2
    }

    pub(super) fn has_unconfirmed(&self) -> bool {
        self.last_message > self.progress.confirmed
    }

    /// Bytes of the buffers that open operations hold.
    pub(super) fn copied(&self) -> usize {
        self.copied
    }

    pub(super) fn has_open(&self) -> bool {
        self.open > 0
    }

    /// Fails with `ENOLINK` while the program cannot know that a one-sided operation has failed.
    pub(super) fn check_told(&self) -> Result {
        (self.failures == 0).then_some(()).ok_or(ENOLINK)
    }

    /// As [`Ledger::check_told`], and fails with `EAGAIN` while a message must wait for its turn.
    pub(super) fn check_order(&self) -> Result {
        self.check_told()?;
        (self.open == 0).then_some(()).ok_or(EAGAIN)
    }

    /// The same for a one-sided operation on the path with that id.
    pub(super) fn check_order_on(&self, path: u64) -> Result {
        self.check_told()?;
        let is_clear = path == self.path || (self.open == 0 && !self.proving);
        // The path's queue is as long as ours, and its heartbeats need places too.
        let has_place = self.open < self.entries.capacity().div_ceil(2);
        (is_clear && has_place).then_some(()).ok_or(EAGAIN)
    }

    /// It must not be full.
    pub(super) fn add_message(&mut self, label: Label, number: u64) {
        let stage = Stage::Message(number);
        self.entries.push_with(|| Entry { label, stage });
        self.last_message = number;
    }

    /// It must not be full.
    pub(super) fn add_one_sided(&mut self, label: Label, path: u64, operation: OneSided) {
        let stage = Stage::Open(operation);
        self.entries.push_with(|| Entry { label, stage });
        self.path = path;
        self.open += 1;
        self.copied += operation.copied;
    }

    fn open_entry(&mut self, index: usize) -> Option<&mut Entry> {
        self.entries.get_mut(self.entries.len() - self.open + index)
    }

    fn end_oldest_open(&mut self, result: Result) {
        if let Some(entry) = self.open_entry(0) {
            entry.stage = Stage::Ended(result);
            let len = entry.label.len;
            self.open -= 1;
            if result.is_ok() {
                self.totals.succeeded += 1;
                self.totals.bytes += u64::from(len);
            } else {
                self.totals.failed += 1;
                self.failures += 1;
            }
        }
    }

    /// What came back behind the unproven operations tells whether they have arrived.
    fn end_unproven(&mut self, behind: Result) {
        for _ in 0..core::mem::take(&mut self.unproven) {
            self.end_oldest_open(behind.map_err(|_| ENOLINK));
        }
    }

    /// The path has handed the next operation back. It does so in the order of acceptance.
    pub(super) fn came_back(&mut self, result: Result) {
        let stage = self.open_entry(self.unproven).map(|entry| entry.stage);
        let Some(Stage::Open(operation)) = stage else {
            return;
        };
        self.copied -= operation.copied;
        if operation.needs_proof && result.is_ok() {
            self.unproven += 1;
        } else {
            self.end_unproven(result);
            self.end_oldest_open(result);
        }
    }

    /// Has `ask` queue an empty READ on the path with the given id, if one is needed. `EAGAIN` leaves
    /// that for the next call.
    pub(super) fn seek_proof(&mut self, ask: impl FnOnce(u64) -> Result) {
        if self.unproven > 0 && !self.proving {
            match ask(self.path) {
                Ok(()) => self.proving = true,
                Err(EAGAIN) => {}
                refused => self.end_unproven(refused),
            }
        }
    }

    pub(super) fn proof_came_back(&mut self, result: Result) {
        self.proving = false;
        self.end_unproven(result);
    }

    /// Returns whether there is an outcome to reap.
    pub(super) fn advance(&mut self, progress: Progress) -> bool {
        self.progress = progress;
        self.consume(0);
        let oldest = self.entries.get_mut(0);
        oldest.is_some_and(|entry| entry.result(progress).is_some())
    }

    fn outcomes(&mut self) -> impl Iterator<Item = Outcome> + '_ {
        let progress = self.progress;
        let told = (self.entries.iter_mut()).filter(move |entry| !entry.is_untold(progress));
        told.map_while(move |entry| {
            let (Label { tag, len, .. }, result) = (entry.label, entry.result(progress)?);
            Some(Outcome { tag, len, result })
        })
    }

    pub(super) fn unreaped(&mut self) -> usize {
        self.outcomes().count()
    }

    /// Copies the oldest outcomes to `room`, and returns those.
    pub(super) fn oldest<'a>(&mut self, room: &'a mut [Outcome]) -> &'a [Outcome] {
        let pairs = room.iter_mut().zip(self.outcomes());
        let count = pairs.map(|(place, outcome)| *place = outcome).count();
        room.get(..count).unwrap_or_default()
    }

    /// Forgets the first `count` that [`Ledger::oldest`] gave, and the quiet successes around them.
    pub(super) fn consume(&mut self, mut count: usize) {
        while let Some(&mut entry) = self.entries.get_mut(0) {
            if !entry.is_untold(self.progress) {
                let Some(left) = count.checked_sub(1) else {
                    return;
                };
                count = left;
            }
            self.failures -= usize::from(matches!(entry.stage, Stage::Ended(Err(_))));
            self.entries.pop_front();
        }
    }
}

#[kunit_tests(ferry_ledger)]
mod tests {
    use super::*;

    const IWARP_WRITE: OneSided = OneSided {
        needs_proof: true,
        copied: 64,
    };
    const READ: OneSided = OneSided {
        needs_proof: false,
        copied: 0,
    };

    fn label(tag: u64, quiet: bool) -> Label {
        Label { tag, len: 0, quiet }
    }

    /// Reaps all, and tells whether that is `expected`.
    fn reaps(ledger: &mut Ledger, expected: &[(u64, Result)]) -> bool {
        let mut room = [Outcome {
            tag: 0,
            len: 0,
            result: Ok(()),
        }; 8];
        let found = ledger.oldest(&mut room);
        ledger.consume(found.len());
        let found = found.iter().map(|outcome| (outcome.tag, outcome.result));
        found.eq(expected.iter().copied())
    }

    #[test]
    fn a_quiet_message_is_told_of_only_if_it_is_not_confirmed() -> Result {
        let mut ledger = Ledger::new(4)?;
        for (number, quiet) in [(1, true), (2, false), (3, true), (4, true)] {
            ledger.add_message(label(number, quiet), number);
        }
        let at = |confirmed, failure| Progress { confirmed, failure };
        assert!(!ledger.advance(at(1, None)));
        assert!(!ledger.is_full());
        assert!(ledger.advance(at(3, Some(ESTALE))));
        assert!(reaps(&mut ledger, &[(2, Ok(())), (4, Err(ESTALE))]));
        assert!(ledger.is_empty());
        Ok(())
    }

    #[test]
    fn a_write_on_iwarp_succeeds_only_with_what_follows_it() -> Result {
        let mut ledger = Ledger::new(4)?;
        for (tag, operation) in [(1, IWARP_WRITE), (2, READ), (3, IWARP_WRITE)] {
            ledger.add_one_sided(label(tag, false), 7, operation);
        }
        ledger.came_back(Ok(()));
        assert!(reaps(&mut ledger, &[]));
        ledger.came_back(Ok(()));
        ledger.came_back(Ok(()));
        assert!(reaps(&mut ledger, &[(1, Ok(())), (2, Ok(()))]));
        ledger.seek_proof(|_| Err(EAGAIN));
        ledger.seek_proof(|_| Ok(()));
        assert_eq!((ledger.check_order(), ledger.copied()), (Err(EAGAIN), 0));
        ledger.proof_came_back(Ok(()));
        assert_eq!(ledger.check_order(), Ok(()));
        assert!(reaps(&mut ledger, &[(3, Ok(()))]));
        Ok(())
    }

    #[test]
    fn nothing_follows_a_cut_operation_until_that_is_reaped() -> Result {
        let mut ledger = Ledger::new(4)?;
        ledger.add_one_sided(label(1, true), 7, IWARP_WRITE);
        ledger.came_back(Ok(()));
        assert_eq!(ledger.check_order_on(7), Ok(()));
        assert_eq!(ledger.check_order_on(8), Err(EAGAIN));
        ledger.seek_proof(|_| Err(ENOTCONN));
        assert_eq!(ledger.check_order(), Err(ENOLINK));
        assert_eq!(ledger.check_order_on(8), Err(ENOLINK));
        assert!(reaps(&mut ledger, &[(1, Err(ENOLINK))]));
        assert_eq!(ledger.check_order().and(ledger.check_order_on(8)), Ok(()));
        Ok(())
    }
}

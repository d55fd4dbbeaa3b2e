// SPDX-License-Identifier: GPL-2.0

//! Asking a raw peer for a sign of life.
//!
//! A *knock* is a WRITE of no bytes, which needs no key and no receive. The peer's adapter answers
//! it, and its program sees nothing. On iWARP a WRITE completes once TCP has it, so there it is a
//! READ, whose answer also shows that all before it has arrived.
//!
//! If siw is sending when an empty READ comes, it answers with what it has just sent, and the
//! connection breaks. So we avoid such READs where we can tell that the peer may be sending. A *nudge*
//! is the empty WRITE that then goes out instead. It shows nothing, but siw may have overlooked our
//! first message until more comes, and TCP finds a dead link only while it has something to send.

use super::{
    Failure,
    Link,
    Phase,
    Summary, //
};
use crate::{
    os::now_ms,
    verbs::{
        Action,
        Status, //
    }, //
};
use kernel::prelude::*;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Nudge {
    #[default]
    None,
    Wanted,
    Posted,
}

/// The numbers count entries of the send ring.
#[derive(Default)]
pub(super) struct Knock {
    wanted: bool,
    /// How many went to the device before the knock that it holds.
    posted_after: Option<u64>,
    /// How many went before the last that was answered.
    confirmed: u64,
    /// It takes the knock's slot, so the device never holds both.
    nudge: Nudge,
}

fn may_speak(link: &Link, has_sent: bool) -> bool {
    // On iWARP the side that dialled must be the first to send.
    link.summary().is(Summary::RAW)
        && link.read(|link| {
            has_sent || link.has_received || !(link.terms.iwarp && link.terms.accepted)
        })
}

fn knocks_by_read(link: Summary) -> bool {
    link.is(Summary::RAW | Summary::IWARP | Summary::MAY_READ)
}

impl Knock {
    /// Knocks as soon as the device has a slot. `has_sent` says whether anything was ever accepted.
    pub(super) fn ask(&mut self, link: &Link, has_sent: bool) {
        self.wanted |= may_speak(link, has_sent) && self.posted_after.is_none();
    }

    /// Asks for a sign of life. With `in_flight` the knock has to wait, and with `may_be_busy` the
    /// peer may be sending all the time, unseen.
    pub(super) fn probe(
        &mut self,
        link: &Link,
        has_sent: bool,
        in_flight: bool,
        may_be_busy: bool,
    ) {
        let by_read = knocks_by_read(link.summary());
        let is_free = self.nudge == Nudge::None && self.posted_after.is_none();
        if by_read && (in_flight || may_be_busy) && is_free && may_speak(link, has_sent) {
            self.nudge = Nudge::Wanted;
        }
        if !(by_read && may_be_busy) {
            self.ask(link, has_sent);
        } else if !self.is_asked() {
            // Nobody has asked, so this silence must not count against a later knock.
            link.count(|link| link.last_heard_ms = now_ms());
        }
    }

    fn is_asked(&self) -> bool {
        self.wanted || self.posted_after.is_some()
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.is_asked() || self.nudge != Nudge::None
    }

    /// Whether a knock waits behind operations, whose ends are then signs of life. On iWARP, later
    /// ones end even when the link is dead.
    pub(super) fn is_queued(&self, retired: u64) -> bool {
        self.posted_after
            .map_or(self.wanted, |before| retired < before)
    }

    /// Whether a knock is due that must wait until nothing is in flight.
    pub(super) fn is_fenced(&self, link: Summary) -> bool {
        self.wanted && self.nudge != Nudge::Wanted && knocks_by_read(link)
    }

    /// Returns what to post, if a knock or a nudge is due. The caller has a slot for it.
    #[inline]
    pub(super) fn take(&mut self, link: Summary, issued: u64) -> Option<Action> {
        if self.nudge == Nudge::Wanted {
            self.nudge = Nudge::Posted;
            return Some(Action::EMPTY_WRITE);
        }
        self.wanted
            .then(|| (self.wanted, self.posted_after) = (false, Some(issued)))?;
        Some(if knocks_by_read(link) {
            Action::EMPTY_READ
        } else {
            Action::EMPTY_WRITE
        })
    }

    fn answered(&mut self, link: &Link, count: u64) {
        self.confirmed = self.confirmed.max(count);
        link.count(|link| {
            (link.answered, link.last_heard_ms) = (link.answered.max(count), now_ms())
        });
    }

    /// Lets a READ of the owner's, which showed that the peer has `count` entries, do for a knock.
    pub(super) fn note_read(&mut self, link: &Link, count: u64) {
        if count > self.confirmed && link.summary().is(Summary::RAW | Summary::IWARP) {
            self.wanted = false;
            self.answered(link, count);
        }
    }

    pub(super) fn ended(&mut self, link: &Link, status: Status) {
        let before = self.posted_after.take();
        self.nudge = Nudge::None;
        if status.is_success() {
            return before.map_or((), |before| self.answered(link, before));
        }
        let failure = match status.code {
            Status::RETRIES_EXCEEDED => Failure::Silence,
            _ => Failure::Send(status),
        };
        // It explains the receives that its failure has flushed, but must not spoil a clean end.
        link.update(|link| match link.life.phase() {
            // siw follows this with a fatal event, which alone would pass for a fault of the device.
            Phase::Flushing(_) if link.terms.iwarp && status.code == Status::LOCAL_OPERATION => {
                link.life.fail(failure)
            }
            Phase::Flushing(earlier) if link.terms.iwarp || earlier.errno() != ECONNABORTED => {}
            Phase::Flushing(_) | Phase::Connected => link.life.fail(failure),
            _ => {}
        });
    }

    /// Whether a live peer would answer now. Behind a send that waits for a receive it would not,
    /// and there the device's own resends watch the link.
    pub(super) fn is_answerable(&self, link: Summary, retired: u64) -> bool {
        match self.posted_after {
            _ if link.is(Summary::IWARP) => link.is(Summary::MAY_READ) && self.is_asked(),
            before => before.is_some_and(|before| retired >= before),
        }
    }

    /// Whether the peer is known to have the first `count` entries, as far as it can be asked.
    pub(super) fn has_confirmed(&self, link: Summary, count: u64) -> bool {
        !knocks_by_read(link) || self.confirmed >= count
    }
}

#[kunit_tests(ferry_knock)]
mod tests {
    use super::*;
    use crate::{
        queue::Wire,
        verbs::Event, //
    };

    /// Whether a raw link on siw ends as disconnected if `before` and `after` are reported around
    /// the end of a knock.
    fn ends_cleanly(before: &[Failure], code: u32, after: &[Failure]) -> Result<bool> {
        let link = Link::unattended()?;
        link.update(|link| {
            (link.wire, link.terms.iwarp) = (Wire::Raw, true);
            link.connected();
        });
        before.iter().for_each(|&failure| link.fail(failure));
        Knock::default().ended(&link, Status::new(code));
        after.iter().for_each(|&failure| link.fail(failure));
        link.read(|link| match link.life.phase() {
            Phase::Flushing(failure) => {
                Ok(link.cause(failure, true, false) == Failure::Disconnected)
            }
            _ => Err(EINVAL),
        })
    }

    #[test]
    fn one_that_meets_a_closed_socket_is_a_disconnect_in_any_order() -> Result {
        let (gone, fatal) = (Failure::Disconnected, Failure::Event(Event::FATAL));
        for reports in [[gone, fatal], [fatal, gone]] {
            for place in 0..=reports.len() {
                let (before, after) = reports.split_at(place);
                assert!(ends_cleanly(before, Status::LOCAL_OPERATION, after)?);
            }
        }
        Ok(())
    }

    #[test]
    fn another_failure_neither_spoils_a_clean_end_nor_hides_a_fault() -> Result {
        let (gone, fatal) = (Failure::Disconnected, Failure::Event(Event::FATAL));
        assert!(ends_cleanly(&[gone], Status::GENERAL, &[])?);
        assert!(!ends_cleanly(&[gone, fatal], Status::FLUSHED, &[])?);
        Ok(())
    }
}

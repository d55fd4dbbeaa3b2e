// SPDX-License-Identifier: GPL-2.0

//! Asking a raw peer for a sign of life.
//!
//! A *knock* is a WRITE of no bytes, which needs no key and no receive. The peer's adapter answers
//! it, and its program sees nothing. On iWARP a WRITE completes once TCP has it, so there it is a
//! READ, whose answer also shows that all before it has arrived.

use super::{
    lifecycle::Phase,
    link::Link,
    Action,
    Failure, //
};
use crate::{
    os,
    verbs::{
        Remote,
        Status, //
    }, //
};
use kernel::prelude::*;

/// The numbers count operations, as the backlog does.
#[derive(Default)]
pub(super) struct Knock {
    wanted: bool,
    /// How many went to the device before the knock that it holds.
    posted_after: Option<u64>,
    /// How many went before the last that was answered.
    confirmed: u64,
    /// How many were confirmed, or followed one at a time by a message of the peer's.
    answered: u64,
}

impl Link {
    /// Knocks as soon as the device has a slot.
    pub(super) fn want_knock(&mut self) {
        // On iWARP the side that dialled must be the first to send.
        let has_begun = self.counters.received_messages + self.backlog.accepted() > 0;
        let may_speak = has_begun || !(self.iwarp && self.accepted);
        self.knock.wanted |= self.is_raw() && may_speak && self.knock.posted_after.is_none();
    }

    pub(super) fn is_knocking(&self) -> bool {
        self.knock.wanted || self.knock.posted_after.is_some()
    }

    /// Whether a knock waits behind operations, whose ends are then signs of life. On iWARP, later
    /// ones end even when the link is dead.
    pub(super) fn is_knock_queued(&self) -> bool {
        self.knock
            .posted_after
            .map_or(self.knock.wanted, |before| self.backlog.retired() < before)
    }

    /// Returns what to post, if a knock is due. The caller has a slot for it.
    pub(super) fn take_knock(&mut self) -> Option<Action> {
        if !core::mem::take(&mut self.knock.wanted) {
            return None;
        }
        self.knock.posted_after = Some(self.backlog.issued());
        let nowhere = Remote {
            address: 0,
            rkey: 0,
        };
        Some(if self.iwarp && self.may_read {
            Action::Read(nowhere)
        } else {
            Action::Write(nowhere)
        })
    }

    pub(super) fn knock_ended(&mut self, status: Status) {
        let before = self.knock.posted_after.take().unwrap_or(0);
        if status.is_success() {
            self.knock.confirmed = before;
            self.knock.answered = self.knock.answered.max(before);
            self.last_heard_ms = os::now_ms();
            return;
        }
        let failure = match status.code {
            Status::RETRIES_EXCEEDED => Failure::Silence,
            _ => Failure::Send(status),
        };
        // It explains the receives that its failure has flushed, but must not spoil a clean end.
        let is_cause = match self.life.phase() {
            Phase::Flushing(earlier) => !self.iwarp && earlier.errno() == ECONNABORTED,
            phase => phase == Phase::Connected,
        };
        if is_cause {
            self.life.fail(failure);
        }
    }

    /// Whether a live peer would answer now. Behind a send that waits for a receive it would not,
    /// and there the device's own resends watch the link.
    pub(super) fn is_knock_answerable(&self) -> bool {
        match self.knock.posted_after {
            _ if self.iwarp => self.may_read && self.is_knocking(),
            Some(before) => self.backlog.retired() >= before,
            None => false,
        }
    }

    /// Whether the peer is known to have the first `count` operations, as far as it can be asked.
    pub(super) fn is_confirmed(&self, count: u64) -> bool {
        !(self.is_raw() && self.iwarp && self.may_read) || self.knock.confirmed >= count
    }

    pub(super) fn needs_knock(&self) -> bool {
        !self.is_confirmed(self.backlog.accepted())
    }

    /// Knocks behind the operations that have ended, if no answer covers them.
    pub(super) fn confirm_if_sent(&mut self) {
        if !self.is_confirmed(self.backlog.retired()) {
            self.want_knock();
        }
    }

    /// A message has arrived, which is taken for the reply if just one request has had none.
    pub(super) fn note_reply(&mut self) {
        self.knock.answered += u64::from(self.backlog.issued() == self.knock.answered + 1);
    }

    /// iWARP providers do not say why a peer has disconnected.
    pub(super) fn is_output_in_doubt(&self) -> bool {
        let disconnected = matches!(
            self.life.phase(),
            Phase::Settling(Failure::Disconnected) | Phase::Failed(Failure::Disconnected)
        );
        disconnected && self.is_raw() && self.iwarp && self.knock.answered < self.backlog.accepted()
    }
}

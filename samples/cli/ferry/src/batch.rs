// SPDX-License-Identifier: GPL-2.0

//! Submitting many operations, and reaping many events, in one call.

use std::os::fd::AsFd;
use std::sync::{MutexGuard, PoisonError};

use crate::operation::Operation;
use crate::{
    ioctl, sys, Connection, Errno, Event, Events, IoMode, Op, Result, State, Status, Wire,
};

/// Marks the operations of the plain methods, whose failures must not show among the caller's events.
const UNSEEN_TAG: u64 = u64::from_be_bytes(*b"\xffunseen\xff");

bitflags::bitflags! {
    /// The ways to vary [`Connection::reap_with`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Reap: u32 {
        /// Fail with [`Errno::AGAIN`] if there is no event.
        const DONT_WAIT = sys::FERRY_DONT_WAIT;
        /// Return only [`Event::Done`](crate::Event::Done), and leave what has arrived.
        const NO_MESSAGES = sys::FERRY_NO_MESSAGES;
    }
}

impl Connection {
    /// Queues operations behind earlier sends, and returns how many it took, in order.
    ///
    /// It stops at the first that is refused or has no room, and fails only if that is the very
    /// first. An operation holds its room until it is reaped, so this waits only if there is
    /// nothing to reap, and else fails with [`Errno::AGAIN`].
    pub fn submit(&self, ops: &[Op]) -> Result<usize> {
        self.submit_with(ops, 0)
    }

    /// As [`submit`](Self::submit), but never waits.
    pub fn try_submit(&self, ops: &[Op]) -> Result<usize> {
        self.submit_with(ops, sys::FERRY_DONT_WAIT)
    }

    /// Waits as [`recv`](Self::recv) does, fills `events` and returns how many there are.
    pub fn reap(&self, events: &mut Events) -> Result<usize> {
        self.reap_with(events, Reap::empty())
    }

    /// As [`reap`](Self::reap), with a choice of what to wait for.
    pub fn reap_with(&self, events: &mut Events, how: Reap) -> Result<usize> {
        events.count = 0;
        events.count = self.reap_into(&mut events.slots, &mut events.data, how)?;
        Ok(events.count)
    }

    /// As [`reap`](Self::reap), for one event: a message with its immediate value, a WRITE with one,
    /// or the end. It is [`Event::Done`] only for what was given to [`submit`](Self::submit).
    ///
    /// Like [`recv`](Self::recv), it fails with [`Errno::OPNOTSUPP`] on [`IoMode::ZeroCopy`].
    pub fn recv_event<'a>(&self, buffer: &'a mut [u8]) -> Result<Event<'a>> {
        if self.io_mode()? == IoMode::ZeroCopy {
            return Err(self.error(Operation::Receive, Errno::OPNOTSUPP));
        }
        let (mut slot, room) = ([Default::default()], buffer.len().min(u32::MAX as usize));
        self.reap_into(&mut slot, &mut buffer[..room], Reap::empty())?;
        Ok(Event::decode(&slot[0], buffer))
    }

    /// Submits an operation of which no reap tells.
    pub(crate) fn submit_unseen(&self, op: Op) -> Result<()> {
        self.unseen.get_or_init(Default::default);
        self.submit_any(&[op.quiet().tag(UNSEEN_TAG)], 0).map(drop)
    }

    /// Each of those that failed has left an event, which holds a place in the backlog.
    pub(crate) fn discard_unseen(&self) -> Result<()> {
        let Some(mut kept) = self.kept_events() else {
            return Ok(());
        };
        let (mut slots, how) = (
            [Default::default(); 64],
            Reap::DONT_WAIT | Reap::NO_MESSAGES,
        );
        let has_events = |status: Status| {
            (status.state == State::Idle || status.wire == Wire::Session) && status.unreaped > 0
        };
        while has_events(self.status()?) {
            // It fails if another thread is reading, or has taken them.
            let count = ioctl::reap(self.as_fd(), &mut slots, &mut [], how.bits()).unwrap_or(0);
            kept.extend(slots[..count].iter().filter(|event| !is_unseen(event)));
        }
        Ok(())
    }

    fn kept_events(&self) -> Option<MutexGuard<'_, Vec<sys::ferry_event>>> {
        let kept = self.unseen.get()?;
        Some(kept.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn reap_into(
        &self,
        slots: &mut [sys::ferry_event],
        data: &mut [u8],
        how: Reap,
    ) -> Result<usize> {
        if let Some(mut kept) = self.kept_events().filter(|kept| !kept.is_empty()) {
            let count = kept.len().min(slots.len());
            slots[..count].copy_from_slice(kept.drain(..count).as_slice());
            return Ok(count);
        }
        loop {
            let reaped = ioctl::reap(self.as_fd(), slots, data, how.bits())
                .map_err(|errno| self.error(Operation::Receive, errno))?;
            if self.unseen.get().is_none() {
                return Ok(reaped);
            }
            let mut count = 0;
            for index in 0..reaped {
                slots[count] = slots[index];
                count += usize::from(!is_unseen(&slots[count]));
            }
            if count > 0 {
                return Ok(count);
            }
        }
    }

    fn submit_with(&self, ops: &[Op], flags: sys::ferry_batch_flags) -> Result<usize> {
        if ops.is_empty() {
            return Ok(0);
        }
        let ops = match self.io_mode()? {
            IoMode::ZeroCopy => (self.landings.allowed(ops))
                .map_err(|errno| self.error(Operation::Submit, errno))?,
            _ => ops,
        };
        self.submit_any(ops, flags)
    }

    fn submit_any(&self, ops: &[Op], flags: sys::ferry_batch_flags) -> Result<usize> {
        ioctl::submit(self.as_fd(), ops, flags)
            .map_err(|errno| self.error(Operation::Submit, errno))
    }

    /// Asks the kernel only once.
    fn io_mode(&self) -> Result<IoMode> {
        if let Some(&known) = self.io_mode.get() {
            return Ok(known);
        }
        match self.status()? {
            status if status.state == State::Empty => {
                Err(self.error(Operation::Query, Errno::BADFD))
            }
            status => Ok(*self.io_mode.get_or_init(|| status.config.io_mode)),
        }
    }
}

fn is_unseen(event: &sys::ferry_event) -> bool {
    (event.kind, event.tag) == (sys::FERRY_EVENT_DONE, UNSEEN_TAG)
}

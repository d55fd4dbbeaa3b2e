// SPDX-License-Identifier: GPL-2.0

//! A program's task that takes messages and outcomes straight from the rings.
//!
//! A copy to userspace can block for ever, so it is made with the parcel taken out and no lock held.

use super::{
    Connection,
    Watch, //
};
use crate::{
    os::{
        deadline_in,
        PollQueue, //
    },
    queue::{
        Landed,
        Outcome,
        Parcel,
        State, //
    },
    verbs::Side, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::atomic::{
        Acquire,
        Relaxed, //
    }, //
};

/// What a reader waits for.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub(crate) messages: bool,
    pub(crate) outcomes: bool,
}

/// Fails unless the connection is, or may yet be, carrying messages.
pub(crate) fn check_alive(state: State) -> Result {
    match state {
        State::Idle => Err(ENOTCONN),
        State::Failed(failure) => Err(failure.errno()),
        State::Connecting | State::Connected | State::Draining => Ok(()),
    }
}

/// The sole right to take from a connection. What is not consumed goes back when this is dropped.
pub(crate) struct Reader<'a> {
    connection: &'a Connection,
    /// Where `poll` waits.
    readable: &'a PollQueue,
    parcel: Option<Parcel>,
    /// The parcel's last message has been consumed.
    spent: bool,
    /// The input had ended, with nothing left before its end, when reading began.
    pub(crate) at_end: bool,
}

impl<'a> Reader<'a> {
    /// Waits until there is something that is wanted, and no other reader. `timeout_ms` is `None` for a
    /// caller that must not wait, and 0 for no limit.
    #[inline(always)]
    pub(crate) fn begin(
        connection: &'a Connection,
        readable: &'a PollQueue,
        wanted: Wanted,
        timeout_ms: Option<u32>,
    ) -> Result<Self> {
        let mut receiver = connection.receiver.lock();
        let (parcel, at_end) =
            if wanted.messages && !receiver.reading && !receiver.arrivals.is_empty() {
                receiver.reading = true;
                (receiver.arrivals.pop(), false)
            } else {
                drop(receiver);
                Self::wait(connection, wanted, timeout_ms)?
            };
        Ok(Self {
            connection,
            readable,
            parcel,
            spent: false,
            at_end,
        })
    }

    /// Returns the first parcel, and whether the input is at its end.
    fn wait(
        connection: &Connection,
        wanted: Wanted,
        timeout_ms: Option<u32>,
    ) -> Result<(Option<Parcel>, bool)> {
        let deadline = deadline_in(timeout_ms.unwrap_or(0));
        loop {
            // The state comes first, since it changes only after the last message and outcome.
            let (batches, flow) = (connection.poller.batches.load(Acquire), connection.flow());
            let has_outcomes =
                wanted.outcomes && !connection.sender.lock().backlog.outcomes.is_empty();
            let mut receiver = connection.receiver.lock();
            let has_message = wanted.messages && !receiver.arrivals.is_empty();
            let at_end = wanted.messages && flow.input_ended && !has_message && !has_outcomes;
            let reading = receiver.reading;
            if !reading && (has_message || has_outcomes || at_end) {
                receiver.reading = true;
                return Ok((
                    has_message.then(|| receiver.arrivals.pop()).flatten(),
                    at_end,
                ));
            }
            receiver.contended |= reading;
            drop(receiver);
            if !reading {
                check_alive(flow.state)?;
            }
            timeout_ms.ok_or(EAGAIN)?;
            Watch::or_wait(&connection.poller, Side::Receive, deadline, || {
                connection.poller.batches.load(Relaxed) != batches
            })?;
        }
    }

    /// The oldest message that has not been consumed.
    #[inline(always)]
    pub(crate) fn message(&mut self) -> Option<&Parcel> {
        if mem::take(&mut self.spent) {
            let mut receiver = self.connection.receiver.lock();
            if let Some(spent) = self.parcel.take() {
                receiver.arrivals.recycle(spent);
            }
            self.parcel = receiver.arrivals.pop();
            // The device need not wait for the whole of a long batch.
            if receiver.has_a_chain() {
                self.connection.repost(receiver);
            }
        }
        self.parcel.as_ref()
    }

    #[inline(always)]
    pub(crate) fn consume_message(&mut self) {
        self.spent = self.parcel.as_mut().is_some_and(|parcel| !parcel.advance());
    }

    /// Leaves the rest of the message, which must not be empty, as a shorter one.
    pub(crate) fn consume_bytes(&mut self, count: usize) {
        if let Some(parcel) = &mut self.parcel {
            parcel.skip(count);
        }
    }

    /// Copies the oldest outcomes to `room`, and returns those.
    pub(crate) fn outcomes<'b>(&self, room: &'b mut [Outcome]) -> &'b [Outcome] {
        (self.connection.sender.lock().backlog.outcomes).copy_front(room)
    }

    /// The same for the program's receives.
    pub(crate) fn landed<'b>(&self, room: &'b mut [Landed]) -> &'b [Landed] {
        (self.connection.receiver.lock().arrivals.landed).copy_front(room)
    }

    pub(crate) fn consume_landed(&mut self, count: usize) {
        (self.connection.receiver.lock().arrivals).consume_landed(count);
    }

    pub(crate) fn consume_outcomes(&mut self, count: usize) {
        let mut sender = self.connection.sender.lock();
        let count = (0..count)
            .map_while(|_| sender.backlog.outcomes.pop_front())
            .count();
        sender.release(&self.connection.link, count);
    }
}

impl Drop for Reader<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let mut receiver = self.connection.receiver.lock();
        match self.parcel.take() {
            Some(parcel) if self.spent => receiver.arrivals.recycle(parcel),
            Some(parcel) => receiver.arrivals.put_back(parcel),
            None => {}
        }
        receiver.reading = false;
        let contended = mem::take(&mut receiver.contended);
        self.connection.repost(receiver);
        if contended {
            self.connection.poller.batches.add(1, Relaxed);
            self.connection.link.events.readers.wake_all();
            // Nothing may be left, so they must look for themselves.
            self.readable.wake_all();
        }
    }
}

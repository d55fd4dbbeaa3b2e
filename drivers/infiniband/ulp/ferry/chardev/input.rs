// SPDX-License-Identifier: GPL-2.0

//! `read` and `FERRY_REAP`.

use super::{
    file::Session,
    mailbox::{
        check_alive,
        Locked,
        Ticket, //
    },
    DOORBELL_EVERY, //
};
use crate::{
    os::{
        self,
        chardev::Wait,
        sleep, //
    },
    uapi::{
        self,
        check_flags,
        check_zero,
        Array, //
    },
    Extra,
    Parcel, //
};
use kernel::{
    iov::IovIterDest,
    prelude::*, //
};

/// Messages start at multiples of this in a batch's data buffer.
const MESSAGE_ALIGN: usize = 8;

#[derive(Clone, Copy)]
struct Wanted {
    messages: bool,
    tickets: bool,
}

/// The right to take from the mailbox. What is not consumed goes back when this is dropped.
struct Turn<'a> {
    session: &'a Session,
    parcel: Option<Parcel>,
    /// The input had ended, with nothing left before its end, when the turn began.
    at_end: bool,
    /// Receive buffers that wait for a doorbell.
    unposted: usize,
}

fn take_parcel(contents: &mut Locked<'_>) -> Option<Parcel> {
    let parcel = contents.inbox.pop_front()?;
    contents.unread -= parcel.remaining();
    Some(parcel)
}

impl Turn<'_> {
    fn message(&mut self) -> Option<&Parcel> {
        if self.parcel.is_none() {
            self.parcel = take_parcel(&mut self.session.mailbox.contents.lock());
        }
        self.parcel.as_ref()
    }

    fn consume_message(&mut self) {
        if let Some(spent) = self.parcel.take_if(|parcel| !parcel.advance()) {
            self.session.connection.recycle(spent);
        }
    }

    /// As [`Turn::consume_message`], with one doorbell for many buffers.
    fn consume_message_of_batch(&mut self) {
        if let Some(spent) = self.parcel.take_if(|parcel| !parcel.advance()) {
            self.session.connection.queue_recycle(spent);
            self.unposted = (self.unposted + 1) % DOORBELL_EVERY;
            if self.unposted == 0 {
                self.session.connection.post_queued();
            }
        }
    }

    fn ticket(&self) -> Option<Ticket> {
        let mut contents = self.session.mailbox.contents.lock();
        contents.batches.as_mut()?.done.get_mut(0).copied()
    }

    fn consume_ticket(&mut self) {
        let mut contents = self.session.mailbox.contents.lock();
        if contents
            .batches
            .as_mut()
            .and_then(|batches| batches.done.pop_front())
            .is_some()
        {
            self.session.mailbox.give_room(contents, 1);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.unposted > 0 {
            self.session.connection.post_queued();
        }
        let mut contents = self.session.mailbox.contents.lock();
        if let Some(parcel) = self.parcel.take() {
            contents.unread += parcel.remaining();
            // The inbox has room for every receive buffer.
            drop(contents.inbox.push_front(parcel));
        }
        contents.reading = false;
        let others_care = core::mem::take(&mut contents.reader_queued);
        drop(contents);
        if others_care {
            self.session.mailbox.bells.readable.notify_all();
        }
    }
}

impl Session {
    fn idle_deadline(&self) -> Option<u64> {
        let timeout = u64::from(self.mailbox.idle_timeout_ms);
        (timeout != 0).then(|| os::now_ms() + timeout)
    }

    /// Waits until there is something that is wanted, and no other reader.
    fn take_turn(&self, wanted: Wanted, wait: Wait, deadline: Option<u64>) -> Result<Turn<'_>> {
        let mut contents = self.mailbox.contents.lock();
        loop {
            if contents.reading {
                contents.reader_queued = true;
            } else {
                let parcel = wanted
                    .messages
                    .then(|| take_parcel(&mut contents))
                    .flatten();
                let ready = parcel.is_some() || (wanted.tickets && contents.unreaped() > 0);
                let flow = (!ready).then(|| self.connection.flow());
                let at_end = wanted.messages && flow.is_some_and(|flow| flow.input_ended);
                if ready || at_end {
                    contents.reading = true;
                    return Ok(Turn {
                        session: self,
                        parcel,
                        at_end,
                        unposted: 0,
                    });
                }
                flow.map_or(Ok(()), |flow| check_alive(flow.state))?;
            }
            if wait == Wait::Never {
                return Err(EAGAIN);
            }
            // Only the handler can bring news, unless another reader has its turn.
            let watch = (!contents.reading).then(|| self.connection.watch());
            if let Some(watch) = watch.flatten() {
                drop(contents);
                watch.wait(deadline.map(|deadline| deadline.saturating_sub(os::now_ms())))?;
                contents = self.mailbox.contents.lock();
            } else {
                sleep(&self.mailbox.bells.readable, &mut contents, deadline)?;
            }
        }
    }

    pub(super) fn read(&self, to: &mut IovIterDest<'_>, wait: Wait) -> Result<usize> {
        let wanted = Wanted {
            messages: true,
            tickets: false,
        };
        if to.is_empty() {
            return Ok(0);
        }
        let mut turn = self.take_turn(wanted, wait, self.idle_deadline())?;
        let Some(parcel) = &turn.parcel else {
            self.connection.acknowledge_end();
            return Ok(0);
        };
        let len = parcel.len();
        // To return 0 would mean the end.
        if len == 0 {
            return Err(ENOMSG);
        }
        if len > to.len() {
            return Err(EMSGSIZE);
        }
        if !parcel
            .slices()
            .all(|part| to.copy_to_iter(part) == part.len())
        {
            return Err(EFAULT);
        }
        turn.consume_message();
        Ok(len)
    }

    /// Returns the number of events.
    pub(super) fn reap(&self, request: &uapi::ferry_reap, wait: Wait) -> Result<usize> {
        check_flags(
            request.flags,
            uapi::FERRY_DONT_WAIT | uapi::FERRY_NO_MESSAGES,
        )?;
        check_zero(&request.reserved)?;
        let mut batch = Harvest {
            events: Array::batch(request.events, request.event_size, request.capacity)?,
            count: 0,
            data: request.data,
            data_size: request.data_size as usize,
            data_used: 0,
        };
        if batch.is_full() {
            return Err(EINVAL);
        }
        let wanted = Wanted {
            messages: request.flags & uapi::FERRY_NO_MESSAGES == 0,
            tickets: true,
        };
        let wait = wait.unless(request.flags & uapi::FERRY_DONT_WAIT != 0);
        let mut turn = self.take_turn(wanted, wait, self.idle_deadline())?;
        match batch.fill(&mut turn, wanted) {
            // What caused the error is still there, so the next call meets it first.
            Err(error) if batch.count == 0 => Err(error),
            _ => Ok(batch.count),
        }
    }
}

/// The caller's arrays, as they are filled.
struct Harvest {
    events: Array<uapi::ferry_event>,
    count: usize,
    data: u64,
    data_size: usize,
    data_used: usize,
}

impl Harvest {
    fn is_full(&self) -> bool {
        self.count == self.events.len()
    }

    fn push(&mut self, event: uapi::ferry_event) -> Result {
        self.events.write(self.count, &event)?;
        self.count += 1;
        Ok(())
    }

    /// Nothing is consumed before it has reached the caller.
    fn fill(&mut self, turn: &mut Turn<'_>, wanted: Wanted) -> Result {
        while let Some(ticket) = turn.ticket().filter(|_| !self.is_full()) {
            self.push(uapi::ferry_event {
                kind: uapi::FERRY_EVENT_DONE,
                tag: ticket.tag,
                error: ticket
                    .result
                    .err()
                    .map_or(0, |error| error.to_errno().unsigned_abs()),
                length: ticket.result.map_or(0, |()| ticket.len),
                ..Default::default()
            })?;
            turn.consume_ticket();
        }
        if turn.at_end && !self.is_full() {
            self.push(uapi::ferry_event {
                kind: uapi::FERRY_EVENT_END,
                ..Default::default()
            })?;
            turn.session.connection.acknowledge_end();
        }
        while wanted.messages && !self.is_full() {
            let Some(parcel) = turn.message() else { break };
            self.push_message(parcel)?;
            turn.consume_message_of_batch();
        }
        Ok(())
    }

    fn push_message(&mut self, parcel: &Parcel) -> Result {
        let mut event = uapi::ferry_event {
            kind: uapi::FERRY_EVENT_MESSAGE,
            length: parcel.len().try_into()?,
            ..Default::default()
        };
        (event.flags, event.value) = match parcel.extra() {
            Extra::None => (0, 0),
            Extra::Immediate(value) => (uapi::FERRY_WITH_IMMEDIATE, value),
            Extra::Invalidated(rkey) => (uapi::FERRY_WITH_INVALIDATE, rkey),
            Extra::Written { value, len } => {
                (event.kind, event.length) = (uapi::FERRY_EVENT_WRITTEN, len);
                (uapi::FERRY_WITH_IMMEDIATE, value)
            }
        };
        if !parcel.is_empty() {
            let start = self.data_used.next_multiple_of(MESSAGE_ALIGN);
            if start + parcel.len() > self.data_size {
                return Err(EMSGSIZE);
            }
            let mut writer = uapi::user_slice(self.data, start, parcel.len())?.writer();
            parcel
                .slices()
                .try_for_each(|part| writer.write_slice(part))?;
            (event.offset, self.data_used) = (start.try_into()?, start + parcel.len());
        }
        self.push(event)
    }
}

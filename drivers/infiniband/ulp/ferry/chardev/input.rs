// SPDX-License-Identifier: GPL-2.0

//! `read` and `FERRY_REAP`.

use super::{
    carrier::{
        Arrival,
        Carrier,
        Intake,
        Outcomes, //
    },
    connection::FileConnection, //
};
use crate::{
    conn::{
        Reader,
        Wanted, //
    },
    os::chardev::Wait,
    queue::{
        Channel,
        IoMode,
        Landed,
        Outcome, //
    },
    uapi::{
        self,
        check_flags,
        check_zero,
        Array, //
    },
    verbs::Extra, //
};
use kernel::{
    iov::IovIterDest,
    prelude::*, //
};

/// Messages start at multiples of this in a batch's data buffer.
const MESSAGE_ALIGN: usize = 8;

/// Outcomes that are taken under one lock.
const OUTCOMES_AT_ONCE: usize = 16;

#[inline(always)]
pub(super) fn begin(held: &FileConnection, wanted: Wanted, wait: Wait) -> Result<Reader<'_>> {
    let timeout_ms = (wait == Wait::Allowed).then_some(held.idle_timeout_ms);
    Reader::begin(&held.connection, &held.handler.pollers, wanted, timeout_ms)
}

#[inline]
pub(super) fn read(held: &impl Carrier, to: &mut IovIterDest<'_>, wait: Wait) -> Result<usize> {
    if held.io_mode() == IoMode::ZeroCopy {
        return Err(EOPNOTSUPP);
    } else if to.is_empty() {
        return Ok(0);
    }
    let mut reader = held.begin_reading(wait)?;
    let Some(message) = reader.message() else {
        held.acknowledge_end();
        return Ok(0);
    };
    let len = message.len();
    // To return 0 would mean the end.
    if len == 0 {
        return Err(ENOMSG);
    }
    if len > to.len() {
        return Err(EMSGSIZE);
    }
    message.copy_to(to)?;
    drop(message);
    reader.consume_message();
    Ok(len)
}

/// Returns the number of events.
pub(super) fn reap(held: &FileConnection, request: &uapi::ferry_reap, wait: Wait) -> Result<usize> {
    let mut batch = Reaped::new(request)?;
    let wanted = Wanted {
        messages: request.flags & uapi::FERRY_NO_MESSAGES == 0,
        outcomes: true,
    };
    let wait = wait.unless(request.flags & uapi::FERRY_DONT_WAIT != 0);
    // Another thread may have taken the outcomes that this one has waited for.
    while batch.count == 0 {
        let mut reader = begin(held, wanted, wait)?;
        let filled = batch.fill(&held.connection, &mut reader, wanted);
        // What caused an error is still there, so the next call meets it first.
        if batch.count == 0 {
            filled?;
        }
    }
    Ok(batch.count)
}

/// The event for a message of `length` bytes, or for the WRITE that came in its place.
#[inline(always)]
fn arrival(kind: u32, length: u32, extra: Extra) -> uapi::ferry_event {
    let (kind, length, flags, value) = match extra {
        Extra::None => (kind, length, 0, 0),
        Extra::Immediate(value) => (kind, length, uapi::FERRY_WITH_IMMEDIATE, value),
        Extra::Invalidated(rkey) => (kind, length, uapi::FERRY_WITH_INVALIDATE, rkey),
        Extra::Written { value, len } => (
            uapi::FERRY_EVENT_WRITTEN,
            len,
            uapi::FERRY_WITH_IMMEDIATE,
            value,
        ),
    };
    uapi::ferry_event {
        kind,
        length,
        flags,
        value,
        ..Default::default()
    }
}

/// The caller's arrays, as they are filled.
pub(super) struct Reaped {
    events: Array<uapi::ferry_event>,
    pub(super) count: usize,
    data: u64,
    data_size: usize,
    data_used: usize,
}

impl Reaped {
    #[inline(always)]
    pub(super) fn new(request: &uapi::ferry_reap) -> Result<Self> {
        check_flags(
            request.flags,
            uapi::FERRY_DONT_WAIT | uapi::FERRY_NO_MESSAGES,
        )?;
        check_zero(&request.reserved)?;
        let batch = Self {
            events: Array::batch(request.events, request.event_size, request.capacity)?,
            count: 0,
            data: request.data,
            data_size: request.data_size as usize,
            data_used: 0,
        };
        (!batch.is_full()).then_some(batch).ok_or(EINVAL)
    }

    pub(super) fn is_full(&self) -> bool {
        self.count == self.events.len()
    }

    #[inline(always)]
    fn push(&mut self, event: uapi::ferry_event) -> Result {
        self.events.write(self.count, &event)?;
        self.count += 1;
        Ok(())
    }

    /// Nothing is consumed before it has reached the caller.
    fn fill(&mut self, channel: &Channel, reader: &mut Reader<'_>, wanted: Wanted) -> Result {
        while !self.is_full() && self.take_outcomes(reader)? {}
        if reader.at_end && !self.is_full() {
            self.push_end()?;
            channel.acknowledge_end();
        }
        if !wanted.messages {
            return Ok(());
        } else if channel.config().io_mode == IoMode::ZeroCopy {
            while !self.is_full() && self.take_landed(reader)? {}
            return Ok(());
        }
        self.take_messages(reader)
    }

    pub(super) fn push_end(&mut self) -> Result {
        self.push(uapi::ferry_event {
            kind: uapi::FERRY_EVENT_END,
            ..Default::default()
        })
    }

    #[inline(always)]
    pub(super) fn take_messages(&mut self, intake: &mut impl Intake) -> Result {
        while !self.is_full() {
            let Some(message) = intake.message() else {
                break;
            };
            self.push_message(message)?;
            intake.consume_message();
        }
        Ok(())
    }

    /// Returns whether there were any.
    #[inline(always)]
    pub(super) fn take_outcomes(&mut self, from: &mut impl Outcomes) -> Result<bool> {
        let (mut room, before) = (
            [Outcome {
                tag: 0,
                len: 0,
                result: Ok(()),
            }; OUTCOMES_AT_ONCE],
            self.count,
        );
        let pushed = from
            .oldest(&mut room)
            .iter()
            .take(self.events.len() - before)
            .try_for_each(|outcome| {
                self.push(uapi::ferry_event {
                    kind: uapi::FERRY_EVENT_DONE,
                    tag: outcome.tag,
                    error: outcome
                        .result
                        .err()
                        .map_or(0, |error| error.to_errno().unsigned_abs()),
                    length: outcome.result.map_or(0, |()| outcome.len),
                    ..Default::default()
                })
            });
        if self.count > before {
            from.consume(self.count - before);
        }
        pushed.map(|()| self.count > before)
    }

    /// As [`Reaped::take_outcomes`], for the program's receives.
    fn take_landed(&mut self, reader: &mut Reader<'_>) -> Result<bool> {
        let (mut room, before) = ([Landed::default(); OUTCOMES_AT_ONCE], self.count);
        let pushed = (reader.landed(&mut room).iter())
            .take(self.events.len() - before)
            .try_for_each(|&Landed { tag, len, extra }| {
                self.push(uapi::ferry_event {
                    tag,
                    error: len.map_or(ECANCELED.to_errno().unsigned_abs(), |_| 0),
                    ..arrival(uapi::FERRY_EVENT_RECEIVED, len.unwrap_or(0), extra)
                })
            });
        if self.count > before {
            reader.consume_landed(self.count - before);
        }
        pushed.map(|()| self.count - before == OUTCOMES_AT_ONCE)
    }

    fn push_message(&mut self, message: impl Arrival) -> Result {
        let len = message.len();
        let mut event = arrival(uapi::FERRY_EVENT_MESSAGE, len.try_into()?, message.extra());
        if len > 0 {
            let start = self.data_used.next_multiple_of(MESSAGE_ALIGN);
            if start + len > self.data_size {
                return Err(EMSGSIZE);
            }
            let mut writer = uapi::user_slice(self.data, start, len)?.writer();
            message.try_for_each_part(|part| writer.write_slice(part))?;
            (event.offset, self.data_used) = (start.try_into()?, start + len);
        }
        self.push(event)
    }
}

// SPDX-License-Identifier: GPL-2.0

//! From the backlog to the device, and back. All of it runs under the connection's spinlock.

use super::{
    link::{
        Link,
        Outgoing,
        Wire, //
    },
    paced::{
        FrameKind,
        Pacer,
        HEADER_SIZE,
        LENGTH_SIZE,
        MAX_RECORDS, //
    },
    Action,
    Failure,
    Operation, //
};
use crate::{
    trace,
    verbs::{
        Buffer,
        Payload,
        QueuePair,
        Status, //
    }, //
};
use core::mem;
use kernel::prelude::*;

/// A larger message is worth a SEND of its own, and is not copied.
const MAX_PACKED_MESSAGE: usize = 1024;

/// On the paced wire and on iWARP, operations wait while this much is in flight. A probe and its
/// answer queue behind them, and must get through within the keep-alive's time-out.
const MAX_BYTES_BEFORE_PROBE: usize = 32 << 20;

/// The longest chain that is waited for.
const REFILL: usize = 32;

/// The run of operations that one request carries.
#[derive(Clone, Copy)]
struct Run {
    first: u32,
    count: u16,
}

impl Run {
    fn cookie(self) -> u64 {
        (u64::from(self.count) << u32::BITS) | u64::from(self.first)
    }

    fn from_cookie(cookie: u64) -> Self {
        Self {
            first: cookie as u32,
            count: (cookie >> u32::BITS) as u16,
        }
    }
}

impl Outgoing {
    /// A plain SEND whose bytes the CPU may read.
    fn can_be_packed(&self) -> bool {
        let Operation {
            action,
            fence,
            solicited,
            ..
        } = self.operation;
        action == Action::Send && !fence && !solicited && self.payload.ranges.is_empty()
    }

    /// How many records it makes in a frame.
    fn records(&self) -> u16 {
        self.bundled.max(1)
    }

    /// Adds what goes before its payload. A bundle has its own length fields.
    fn append_length(&self, frame: &mut Buffer) -> Result {
        if self.bundled > 0 {
            return Ok(());
        }
        frame.append(&u32::try_from(self.payload.len())?.to_le_bytes())
    }
}

impl Link {
    /// Posts as much as there are slots and credits for.
    pub(super) fn post_backlog(&mut self) {
        // A header must not report a buffer that is not posted.
        self.post_spare();
        if self.life.is_closed() && self.backlog.is_empty() {
            self.confirm_if_sent();
        }
        if let Some(mut pair) = self.pair.take() {
            while self.is_connected() && self.is_worth_a_doorbell(&pair) {
                match self.post_chain(&mut pair) {
                    Ok(false) => break,
                    Ok(true) => self.counters.doorbells += 1,
                    Err(error) => self.life.fail(Failure::Verb(error)),
                }
            }
            self.pair = Some(pair);
        }
        let waiting = self.backlog.waiting();
        self.counters.backlog_peak = self.counters.backlog_peak.max(waiting);
        let in_flight = || self.pair.as_ref().map_or(0, |pair| pair.sends_posted());
        trace::backlog(self.id, waiting, in_flight, || self.backlog.is_full());
    }

    /// A device that still has most of its queue to do is refilled with chains, and not one by one.
    /// The paced wire's control frames cannot wait.
    fn is_worth_a_doorbell(&self, pair: &QueuePair) -> bool {
        let chain = (self.send_depth / 4)
            .min(REFILL)
            .min(self.backlog.waiting());
        let control = |pacer: &Pacer| pacer.next(self.backlog.waiting() > 0, false).is_some();
        self.pacer().is_some_and(control) || pair.sends_posted() + chain <= self.send_depth
    }

    /// Returns whether there was anything to post.
    fn post_chain(&mut self, pair: &mut QueuePair) -> Result<bool> {
        let (mut any, mut staged) = (false, Ok(true));
        while staged == Ok(true) && pair.room_in_chain() > 0 {
            staged = match self.wire {
                Wire::Undecided => Ok(false),
                Wire::Raw => self.stage_raw(pair),
                Wire::Paced(_) => self.stage_paced(pair),
            };
            any |= staged == Ok(true);
        }
        pair.ring_doorbell().and(staged).map(|_| any)
    }

    /// The oldest waiting operation, if it may go to the device now.
    fn next_ready(&mut self, pair: &QueuePair) -> Option<Operation> {
        let mut operation = self.backlog.next_waiting()?.operation;
        if (self.pacer().is_some() || self.iwarp) && self.bare_bytes >= MAX_BYTES_BEFORE_PROBE {
            return None;
        }
        // siw invalidates with no regard for earlier requests.
        let must_be_first = (operation.fence && !pair.limits().fences)
            || (self.iwarp && operation.action == Action::Invalidate);
        if must_be_first && pair.sends_posted() > 0 {
            return None;
        }
        operation.fence &= !must_be_first;
        (pair.sends_posted() < self.send_depth).then_some(operation)
    }

    fn stage_raw(&mut self, pair: &mut QueuePair) -> Result<bool> {
        let has_slot = pair.sends_posted() < self.send_depth;
        let Some(knock) = has_slot.then(|| self.take_knock()).flatten() else {
            return self.stage_bare(pair);
        };
        let cookie = Run { first: 0, count: 0 }.cookie();
        pair.stage(cookie, knock.into(), None, &mut Payload::default())
            .map(|_| true)
    }

    /// Stages the oldest waiting operation as it is.
    fn stage_bare(&mut self, pair: &mut QueuePair) -> Result<bool> {
        let Some(operation) = self.next_ready(pair) else {
            return Ok(false);
        };
        let run = Run {
            first: self.backlog.next_sequence(),
            count: 1,
        };
        let payload = &mut self.backlog.next_waiting().ok_or(EINVAL)?.payload;
        let len = payload.len();
        let inline = match pair.stage(run.cookie(), operation, None, payload) {
            // The end of an earlier operation may make room for its mapping.
            Err(EAGAIN) if pair.sends_posted() > 0 => return Ok(false),
            Err(EAGAIN) => return Err(ENOMEM),
            staged => staged?,
        };
        trace::post(self.id, run.first, run.count, operation.action, || len);
        self.backlog.issue();
        self.bare_bytes += len;
        self.counters.inline_sends += u64::from(inline);
        self.counters.data_frames += u64::from(operation.action.is_send());
        Ok(true)
    }

    fn stage_paced(&mut self, pair: &mut QueuePair) -> Result<bool> {
        let ready = self.next_ready(pair);
        let waiting = self.backlog.waiting() > 0;
        let pacer = self.pacer_mut().ok_or(EINVAL)?;
        let needs_credit = ready.is_some_and(|operation| operation.action.needs_receive());
        match (pacer.next(waiting, needs_credit), ready) {
            (Some(FrameKind::Control), _) => self.stage_frame(pair, None),
            (Some(FrameKind::Data), Some(operation)) if operation.action.is_send() => {
                self.stage_frame(pair, Some(operation))
            }
            (kind, Some(operation)) if pacer.may_send() && kind.is_some() == needs_credit => {
                let staged = self.stage_bare(pair)?;
                if staged
                    && matches!(
                        operation.action,
                        Action::Write(_) | Action::WriteImmediate(..)
                    )
                {
                    self.pacer_mut().ok_or(EINVAL)?.send_write(needs_credit);
                }
                Ok(staged)
            }
            _ => Ok(false),
        }
    }

    /// Stages a data frame that starts with `send`, or else a control frame.
    fn stage_frame(&mut self, pair: &mut QueuePair, send: Option<Operation>) -> Result<bool> {
        // There is one for each slot.
        let mut frame = self.frames.pop_front().ok_or(ENOSPC)?;
        frame.set_len(HEADER_SIZE)?;

        let (first, waiting) = (self.backlog.next_sequence(), self.backlog.waiting());
        let (mut count, mut records) = match send {
            Some(_) => self.pack(&mut frame)?,
            None => (0, 0),
        };
        let alone = send.filter(|_| count == 0);
        if alone.is_some() {
            (count, records) = (1, self.backlog.next_waiting().ok_or(EINVAL)?.records());
        }
        let more_waits = waiting > count.into();
        let header = self.pacer_mut().ok_or(EINVAL)?.send(records, more_waits);
        frame.write_at(0, &header.encode())?;

        let payload = if alone.is_some() {
            let outgoing = self.backlog.issue().ok_or(EINVAL)?;
            outgoing.append_length(&mut frame)?;
            &mut outgoing.payload
        } else {
            &mut Payload::default()
        };
        let cookie = Run { first, count }.cookie();
        let operation = alone.unwrap_or_default();
        let len = || frame.len() + payload.len();
        trace::post(self.id, first, count, operation.action, len);
        let inline = pair.stage(cookie, operation, Some(frame), payload)?;
        if send.is_none() {
            self.counters.control_frames += 1;
            return Ok(true);
        }
        self.counters.inline_sends += u64::from(inline);
        self.counters.data_frames += 1;
        if let Some(seat) = self.seat.as_mut().filter(|_| !more_waits) {
            seat.answered();
        }
        Ok(true)
    }

    /// Copies the small messages that wait into `frame`, and waits for no more. Returns how many
    /// operations and how many records that made.
    fn pack(&mut self, frame: &mut Buffer) -> Result<(u16, u16)> {
        let size = frame.size().min(self.max_frame);
        let (mut count, mut records) = (0, 0);
        while let Some(next) = self.backlog.next_waiting() {
            let len = next.payload.len();
            let fits = len <= MAX_PACKED_MESSAGE
                && frame.len() + LENGTH_SIZE + len <= size
                && records + next.records() <= MAX_RECORDS;
            if !fits || !next.can_be_packed() {
                break;
            }
            next.append_length(frame)?;
            for buffer in next.payload.buffers() {
                for part in buffer.slices(0..usize::MAX) {
                    frame.append(part)?;
                }
            }
            count += 1;
            records += next.records();
            self.backlog.issue();
        }
        Ok((count, records))
    }

    /// Files an operation or a frame that the device has finished with.
    pub(super) fn record_send(
        &mut self,
        cookie: u64,
        frame: Option<Buffer>,
        payload: &mut Payload,
        status: Status,
    ) {
        let run = Run::from_cookie(cookie);
        if run.count == 0 && frame.is_none() {
            return self.knock_ended(status);
        }
        trace::send_done(self.id, run.first, run.count, status);
        if !status.is_success() {
            self.life.fail(Failure::Send(status));
        } else if self.is_knock_queued() {
            self.note_progress();
        }
        if let Some(frame) = frame {
            // It came from there.
            drop(self.frames.push_front(frame));
        } else {
            self.bare_bytes = self.bare_bytes.saturating_sub(payload.len());
        }
        for sequence in (0..run.count).map(|place| run.first.wrapping_add(place.into())) {
            let outgoing = self.backlog.finish(sequence, status.is_success());
            // A packed message never gave its buffers away.
            if let Some(outgoing) = outgoing.filter(|_| payload.holds_anything()) {
                mem::swap(&mut outgoing.payload, payload);
            }
        }
    }
}

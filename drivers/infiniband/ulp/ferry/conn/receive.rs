// SPDX-License-Identifier: GPL-2.0

//! Receive buffers and completions. All of it runs under the connection's spinlock.

use super::{
    handler::length_at,
    lifecycle::Phase,
    link::{
        Link,
        Wire, //
    },
    paced::{
        check_records,
        Header,
        HEADER_SIZE, //
    },
    Failure,
    Parcel,
    Violation, //
};
use crate::{
    os,
    trace,
    verbs::{
        Buffer,
        Extra,
        Finished,
        QueuePair,
        Status,
        POLL_BATCH, //
    }, //
};
use kernel::prelude::*;

impl Link {
    /// Keeps a receive buffer until it can be posted.
    pub(super) fn keep_spare(&mut self, buffer: Buffer) {
        // There is room for every receive buffer, until the connection is freed.
        drop(self.spare.push_front(buffer));
    }

    pub(super) fn post_spare(&mut self) {
        if self.spare.is_empty() || !self.is_connected() {
            return;
        }
        let Some(pair) = &mut self.pair else { return };
        let room_so_far = self.counters.received_messages + pair.receives_posted() as u64;
        let spare = core::iter::from_fn(|| self.spare.pop_front());
        if let Err(error) = pair.post_receives(spare) {
            self.life.fail(Failure::Verb(error));
        }
        if self.iwarp && self.is_raw() {
            // If the earlier receives are used up by now, these may have come too late.
            while self.collect(POLL_BATCH, false) > 0 {}
            if self.counters.received_messages >= room_so_far {
                self.dry_at = Some(room_so_far);
            }
        }
    }

    /// iWARP has no RNR: a message that finds no receive ends the connection, and no provider says
    /// so. There are a few more receives than the owner's depth, so a peer that has used the last
    /// one has gone too far.
    pub(super) fn was_overrun(&self) -> bool {
        let none_flushed = self.was_connected && !self.discarding;
        self.iwarp && (none_flushed || self.dry_at == Some(self.counters.received_messages))
    }

    /// Takes back a buffer that the owner had. [`Link::post_backlog`] must follow.
    pub(super) fn recycle(&mut self, buffer: Buffer) {
        let kept = match &mut self.seat {
            Some(seat) => seat.released(buffer),
            None => Some(buffer),
        };
        let Some(buffer) = kept else { return };
        self.keep_spare(buffer);
        let credit = self.is_connected();
        if let Some(pacer) = self.pacer_mut() {
            pacer.grant(credit.into());
        }
    }

    /// Takes up to `most` completions from the device, and returns their number. Only the poller
    /// may take those of `sends` too, since nothing else would have it hand them back.
    pub(super) fn collect(&mut self, most: usize, sends: bool) -> usize {
        let Some(mut pair) = self.pair.take_if(|_| self.wire.kind().is_some()) else {
            return 0;
        };
        let (mut heard, messages) = (false, self.counters.received_messages);
        let polled = pair.poll(most.min(POLL_BATCH), sends, |finished| {
            heard |= matches!(finished, Finished::Receive { .. });
            self.record(finished);
        });
        // The manager's own word of it can be lost, or seconds late. A flush has failed by now.
        if heard && self.life.phase() == Phase::Connecting && self.accepted {
            self.connected();
        }
        if heard {
            self.last_heard_ms = os::now_ms();
        }
        if self.counters.received_messages != messages {
            self.last_arrival_ms = self.last_heard_ms;
        }
        self.pair = Some(pair);
        polled.unwrap_or_else(|error| {
            self.life.fail(Failure::Verb(error));
            0
        })
    }

    /// Arms the completion queues. Returns whether they have to be polled again all the same.
    pub(super) fn arm(&mut self) -> bool {
        let receives = !self.receives_armed
            && self.arm_with(QueuePair::arm_receives, |link| &mut link.receives_armed);
        self.arm_for_sends() || receives
    }

    /// As [`Link::arm`], for the send queue alone, and only if somebody waits for it.
    pub(super) fn arm_for_sends(&mut self) -> bool {
        !self.sends_armed
            && self.awaits_sends()
            && self.arm_with(QueuePair::arm_sends, |link| &mut link.sends_armed)
    }

    fn awaits_sends(&self) -> bool {
        let Some(pair) = self.pair.as_ref().filter(|pair| pair.sends_posted() > 0) else {
            return false;
        };
        // Packing lets a few frames fill the backlog.
        let needs_room = self.backlog.waiting() > 0
            || pair.sends_posted() >= self.send_depth
            || self.backlog.is_half_full();
        let is_ending = self.life.is_closed() || !self.is_connected();
        let is_awaited =
            self.backlog.retired() < self.awaited || self.sleepers > 0 || self.is_knocking();
        // While receives are posted, a send's failure shows by flushing them.
        needs_room || is_ending || is_awaited || pair.receives_posted() == 0
    }

    fn arm_with(
        &mut self,
        arm: fn(&mut QueuePair) -> Result<bool>,
        armed: fn(&mut Self) -> &mut bool,
    ) -> bool {
        let Some(pair) = self.pair.as_mut().filter(|_| self.wire.kind().is_some()) else {
            return false;
        };
        let missed = arm(pair).unwrap_or_else(|error| {
            self.life.fail(Failure::Verb(error));
            false
        });
        *armed(self) = !missed;
        // siw counts a completion with no barrier before it looks whether the queue is armed, so both
        // sides can miss it. One more poll sees it.
        missed || self.iwarp
    }

    /// Files a request that the device has finished with.
    pub(super) fn record(&mut self, finished: Finished<'_>) {
        match finished {
            Finished::Send {
                cookie,
                prefix,
                payload,
                status,
            } => self.record_send(cookie, prefix, payload, status),
            Finished::Receive {
                buffer,
                status,
                extra,
            } => self.record_receive(buffer, status, extra),
            Finished::Aide(status) => self.life.fail(Failure::Send(status)),
        }
    }

    fn record_receive(&mut self, buffer: Buffer, status: Status, extra: Extra) {
        trace::receive_done(self.id, buffer.len(), status);
        let (count, bytes) = self
            .inspect(&buffer, status, extra)
            .unwrap_or_else(|failure| {
                self.life.fail(failure);
                self.discarding = true;
                (0, 0)
            });
        if count == 0 {
            return self.keep_spare(buffer);
        }
        self.counters.received_messages += u64::from(count);
        self.counters.received_bytes += bytes as u64;
        self.note_reply();
        if let (Some(seat), Wire::Paced(pacer)) = (&mut self.seat, &mut self.wire) {
            pacer.grant(seat.arrived(pacer.peer_is_blocked(), &mut self.spare));
        }
        let parcel = match (&self.wire, extra) {
            (Wire::Undecided | Wire::Raw, _) | (_, Extra::Written { .. }) => {
                Parcel::raw(buffer, self.id, extra)
            }
            (Wire::Paced(_), _) => Parcel::framed(buffer, self.id, extra, count),
        };
        // There is room for every receive buffer.
        drop(self.arrived.push_back(parcel));
    }

    /// How many messages a receive brought for the owner, and how many bytes they have.
    fn inspect(
        &mut self,
        buffer: &Buffer,
        status: Status,
        extra: Extra,
    ) -> Result<(u16, usize), Failure> {
        match (&mut self.wire, extra) {
            _ if !status.is_success() => Err(Failure::Receive(status)),
            _ if self.discarding => Ok((0, 0)),
            (Wire::Undecided, _) => Ok((0, 0)),
            // The buffer has room to spare if the paced wire was offered in vain.
            (Wire::Raw, _) if buffer.len() > self.max_message as usize => {
                Err(Failure::Receive(Status::new(Status::LOCAL_LENGTH)))
            }
            (Wire::Raw, _) => Ok((1, buffer.len())),
            (Wire::Paced(pacer), Extra::Written { .. }) => pacer
                .receive_write()
                .map(|()| (1, 0))
                .map_err(Failure::Protocol),
            (Wire::Paced(_), _) => self.inspect_frame(buffer, extra).map_err(Failure::Protocol),
        }
    }

    fn inspect_frame(&mut self, frame: &Buffer, extra: Extra) -> Result<(u16, usize), Violation> {
        let mut header = [0; HEADER_SIZE];
        frame
            .read_at(0, &mut header)
            .map_err(|_| Violation::Header)?;
        let header = Header::decode(header, self.pacer().is_some_and(|pacer| pacer.close_notice))?;
        if extra != Extra::None && header.count != 1 {
            return Err(Violation::Header);
        }
        let length_at = |offset| length_at(frame, offset);
        let bytes = check_records(header.count, frame.len(), self.max_message, length_at)?;
        if let Wire::Paced(pacer) = &mut self.wire {
            pacer.receive(&header)?;
            self.state_changed |= pacer.peer_has_ended() && !self.input_ended;
        }
        Ok((header.count, bytes))
    }
}

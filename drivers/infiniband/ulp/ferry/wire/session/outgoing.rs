// SPDX-License-Identifier: GPL-2.0

//! Our stream: what is accepted, sent and confirmed.

use super::format::{
    Frame,
    Record,
    ALIGN,
    WALK_BUDGET, //
};

/// `kept <= acked <= next <= sent <= end <= kept + size`, all positions in the stream.
#[derive(Default)]
pub(crate) struct Outgoing {
    size: u64,
    /// Where the oldest message starts that the peer does not have whole.
    pub(crate) kept: u64,
    pub(crate) acked: u64,
    next: u64,
    /// The furthest that `next` has been.
    pub(crate) sent: u64,
    pub(crate) end: u64,
    /// The peer has room up to here.
    limit: u64,
    /// Somebody waits for the confirmation of this much, and the peer was asked about that much.
    wanted: u64,
    asked: u64,
    pub(crate) ended: bool,
    end_sent: bool,
    pub(crate) end_seen: bool,
    pub(crate) accepted_messages: u64,
    pub(crate) accepted_bytes: u64,
    pub(crate) confirmed_messages: u64,
    pub(crate) confirmed_bytes: u64,
    /// Of the stream, and so with the records' headers.
    pub(crate) resent_bytes: u64,
}

impl Outgoing {
    pub(super) fn new(size: u64) -> Self {
        Self {
            size,
            ..Self::default()
        }
    }

    pub(crate) fn has_room(&self, record: Record) -> bool {
        self.end + record.size() <= self.kept + self.size
    }

    /// Takes in a record that has been written at `end`, and returns the number of its message.
    pub(crate) fn accept(&mut self, record: Record) -> u64 {
        self.end += record.size();
        self.accepted_bytes += u64::from(record.len);
        self.accepted_messages += 1;
        self.accepted_messages
    }

    /// Has the peer confirm at once all that was accepted so far.
    pub(crate) fn ask(&mut self) {
        self.wanted = self.end;
    }

    /// The bytes that could be sent now.
    pub(crate) fn waiting(&self) -> u64 {
        self.end.min(self.limit).saturating_sub(self.next)
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.acked == self.end && self.ended == self.end_seen
    }

    fn flags_at(&self, stop: u64) -> u8 {
        // A writer that is refused thus always has an answer coming.
        let is_much = stop >= self.asked + self.size / 4;
        let is_wanted = self.wanted > self.asked && stop >= self.wanted.min(self.limit);
        let asks = stop > self.asked && (is_much || is_wanted);
        let ends = self.ended && !self.end_sent && stop == self.end;
        (u8::from(asks) * Frame::ASK) | (u8::from(ends) * Frame::END)
    }

    pub(super) fn is_due(&self) -> bool {
        self.waiting() > 0 || self.flags_at(self.next) != 0
    }

    /// Our part of the next frame, with up to `room` bytes.
    pub(super) fn plan(&self, room: u64) -> Frame {
        let len = self.waiting().min(room / ALIGN * ALIGN);
        Frame {
            flags: self.flags_at(self.next + len),
            offset: self.next,
            len: len as u32,
            ..Frame::default()
        }
    }

    pub(super) fn note_sent(&mut self, frame: &Frame) {
        self.next = frame.bytes().end;
        self.resent_bytes += self.next.min(self.sent).saturating_sub(frame.offset);
        self.sent = self.sent.max(self.next);
        self.end_sent |= frame.has(Frame::END);
        if frame.has(Frame::ASK) {
            self.asked = self.next;
        }
    }

    /// Any frame that is not confirmed may have been lost.
    pub(super) fn rewind(&mut self) {
        (self.next, self.asked, self.end_sent) = (self.acked, self.acked, self.end_seen);
    }

    pub(super) fn allows(&self, frame: &Frame) -> bool {
        let may_see_end = self.ended && frame.ack == self.end;
        frame.ack <= self.sent && (may_see_end || !frame.has(Frame::END_SEEN))
    }

    /// Takes in what an allowed frame says of our stream. Frames of different paths come in any order.
    pub(super) fn hear(&mut self, frame: &Frame) {
        self.limit = self.limit.max(frame.ack + u64::from(frame.window));
        self.end_seen |= frame.has(Frame::END_SEEN);
        self.end_sent |= self.end_seen;
        self.acked = self.acked.max(frame.ack);
        (self.next, self.asked) = (self.next.max(self.acked), self.asked.max(self.acked));
    }

    /// Counts the messages that the peer has whole. Returns false if the budget has ended it.
    pub(super) fn retire(&mut self, record_at: impl Fn(u64) -> Record) -> bool {
        for _ in 0..WALK_BUDGET {
            let record = (self.kept < self.acked).then(|| record_at(self.kept));
            let Some(record) = record.filter(|record| self.kept + record.size() <= self.acked)
            else {
                return true;
            };
            self.kept += record.size();
            self.confirmed_bytes += u64::from(record.len);
            self.confirmed_messages += 1;
        }
        false
    }
}

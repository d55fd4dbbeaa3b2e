// SPDX-License-Identifier: GPL-2.0

//! The peer's stream: putting its frames in order, and finding its messages.

use super::format::{
    require,
    Frame,
    Malformed,
    Record,
    ALIGN,
    WALK_BUDGET, //
};
use core::ops::{
    DerefMut,
    Range, //
};

/// What one word of the map stands for.
const WORD_SPAN: u64 = ALIGN * u64::BITS as u64;

/// `consumed <= whole <= received <= furthest <= told_limit <= consumed + size`.
pub(crate) struct Incoming<M> {
    size: u64,
    pub(crate) consumed: u64,
    /// Where the last message ends that has arrived whole.
    pub(crate) whole: u64,
    /// All before this has arrived.
    received: u64,
    furthest: u64,
    /// A bit for each [`ALIGN`] bytes of the ring, set for those that have arrived behind a gap.
    early: M,
    told_limit: u64,
    end: Option<u64>,
    /// The nearest and the furthest position whose arrival the peer has asked to hear of.
    asked: Option<(u64, u64)>,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

impl<M: DerefMut<Target = [u64]>> Incoming<M> {
    /// How many words the map of a ring of `size` bytes has.
    pub(super) fn map_len(size: u64) -> usize {
        (size / WORD_SPAN) as usize
    }

    pub(super) fn new(size: u64, early: M) -> Self {
        Self {
            size,
            consumed: 0,
            whole: 0,
            received: 0,
            furthest: 0,
            early,
            told_limit: 0,
            end: None,
            asked: None,
            messages: 0,
            bytes: 0,
        }
    }

    /// Whether all has arrived, and the end.
    pub(crate) fn is_complete(&self) -> bool {
        self.end == Some(self.whole)
    }

    fn limit(&self) -> u64 {
        self.consumed + self.size
    }

    /// A quarter is little enough that the peer has room for a whole message meanwhile.
    pub(super) fn is_due(&self) -> bool {
        self.limit() - self.told_limit >= self.size / 4
            || self.asked.is_some_and(|(near, _)| near <= self.received)
    }

    /// A frame's `ack` and `window`.
    pub(super) fn report(&self) -> (u64, u32) {
        (self.received, (self.limit() - self.received) as u32)
    }

    pub(super) fn note_sent(&mut self, frame: &Frame) {
        self.told_limit = frame.ack + u64::from(frame.window);
        self.asked = match self.asked {
            Some((_, far)) if far <= frame.ack => None,
            Some((near, far)) if near <= frame.ack => Some((far, far)),
            asked => asked,
        };
    }

    pub(super) fn allows(&self, frame: &Frame) -> bool {
        let stop = frame.bytes().end;
        let may_end_here = stop >= self.furthest && self.end.is_none_or(|end| end == stop);
        stop <= self.end.unwrap_or(self.told_limit) && (may_end_here || !frame.has(Frame::END))
    }

    /// Takes in an allowed frame, and returns which of its bytes to store.
    pub(super) fn hear(&mut self, frame: &Frame) -> Range<u64> {
        let Range { start, end: stop } = frame.bytes();
        if frame.has(Frame::END) {
            self.end = Some(stop);
        }
        if frame.has(Frame::ASK) {
            let (near, far) = self.asked.unwrap_or((stop, stop));
            self.asked = Some((near.min(stop), far.max(stop)));
        }
        let new = start.max(self.received)..stop;
        if new.is_empty() {
            return new;
        }
        if new.start == self.furthest && new.start == self.received {
            self.received = stop;
        } else {
            self.mark(new.clone());
            self.close_gap();
        }
        self.furthest = self.furthest.max(stop);
        new
    }

    /// The word of the map for `position`, and the number of its bit.
    fn bit_of(&mut self, position: u64) -> Option<(&mut u64, u32)> {
        let word = (position & (self.size - 1)) / WORD_SPAN;
        let bit = position % WORD_SPAN / ALIGN;
        Some((self.early.get_mut(word as usize)?, bit as u32))
    }

    fn mark(&mut self, mut range: Range<u64>) {
        while let Some((word, bit)) = self.bit_of(range.start).filter(|_| !range.is_empty()) {
            let count = ((range.end - range.start) / ALIGN).min((u64::BITS - bit).into());
            *word |= (u64::MAX >> (u64::from(u64::BITS) - count)) << bit;
            range.start += count * ALIGN;
        }
    }

    fn close_gap(&mut self) {
        while let Some((word, bit)) = self.bit_of(self.received) {
            let count = (*word >> bit).trailing_ones();
            if count == 0 {
                break;
            }
            *word &= !((u64::MAX >> (u64::BITS - count)) << bit);
            self.received += u64::from(count) * ALIGN;
        }
    }

    /// Finds the messages that have become whole. Returns false if the budget has ended it.
    pub(super) fn scan(
        &mut self,
        max_message: u32,
        mut record_at: impl FnMut(u64) -> Record,
    ) -> Result<bool, Malformed> {
        for _ in 0..WALK_BUDGET {
            if self.whole == self.received {
                return Ok(true);
            }
            let record = record_at(self.whole);
            require(record.len <= max_message)?;
            if self.whole + record.size() > self.received {
                return require(self.end != Some(self.received)).map(|()| true);
            }
            self.whole += record.size();
            self.bytes += u64::from(record.len);
            self.messages += 1;
        }
        Ok(false)
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Messages that have arrived, in their places in the ring.

use super::{
    exchange::{
        header_at,
        record_in,
        Exchange,
        Unread, //
    },
    shared::Shared, //
};
use crate::wire::session::Record;
use core::mem;
use kernel::prelude::*;

/// The messages that had arrived when reading began, oldest first. There are none only at the peer's end.
///
/// It holds no lock, but nobody else can read meanwhile. What is not consumed stays for the next reader.
#[must_use]
pub struct Messages<'a> {
    shared: &'a Shared,
    /// `None` once it has gone back.
    unread: Option<Unread>,
    position: u64,
    end: u64,
    taken: (u64, u64),
    is_last: bool,
}

/// One message, less what [`Messages::consume_bytes`] has taken of it.
pub struct Message<'a> {
    parts: [&'a [u8]; 2],
    immediate: Option<u32>,
    number: u64,
}

impl<'a> Messages<'a> {
    #[inline]
    pub(super) fn begin(shared: &'a Shared, exchange: &mut Exchange) -> Result<Self> {
        if !exchange.has_input() {
            return Err(exchange.failure().map_or(EAGAIN, |failure| failure.errno()));
        } else if exchange.unread.is_none() {
            exchange.input_wanted = true;
            return Err(EAGAIN);
        }
        Ok(Self {
            shared,
            unread: exchange.unread.take(),
            position: exchange.wire.incoming.consumed,
            end: exchange.wire.incoming.whole,
            taken: exchange.taken,
            is_last: exchange.failure().is_some() || exchange.wire.incoming.is_complete(),
        })
    }

    /// Whether the peer's end or the session's failure is behind these. No more news may tell of that.
    #[inline]
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    #[inline]
    fn oldest(&self) -> Option<(&Unread, Record)> {
        let unread = self.unread.as_ref().filter(|_| self.position < self.end)?;
        let header = unread.ring.parts(header_at(self.position))[0];
        Some((unread, record_in(header)))
    }

    /// The oldest message that has not been consumed.
    #[inline]
    pub fn peek(&self) -> Option<Message<'_>> {
        let (unread, record) = self.oldest()?;
        let start = header_at(self.position).end;
        let place = start + u64::from(unread.skipped)..start + u64::from(record.len);
        Some(Message {
            parts: unread.ring.parts(place),
            immediate: record.immediate,
            number: self.taken.0 + 1,
        })
    }

    /// Takes that message.
    #[inline]
    pub fn consume(&mut self) {
        if let (Some(record), Some(unread)) = (self.oldest().map(|found| found.1), &mut self.unread)
        {
            self.position += record.size();
            self.taken.0 += 1;
            self.taken.1 += u64::from(record.len - mem::take(&mut unread.skipped));
        }
    }

    /// Takes up to `count` bytes off the front of that message, and leaves the rest as a shorter one.
    pub fn consume_bytes(&mut self, count: usize) {
        let count = self.peek().map_or(0, |message| message.len().min(count));
        if let Some(unread) = &mut self.unread {
            unread.skipped += count as u32;
            self.taken.1 += count as u64;
        }
    }
}

impl Drop for Messages<'_> {
    #[inline]
    fn drop(&mut self) {
        let mut unread = self.unread.take();
        if let Some(unread) = &mut unread {
            unread.ring.release_to(self.position);
        }
        let mut exchange = self.shared.lock();
        (exchange.unread, exchange.taken) = (unread, self.taken);
        exchange.wire.incoming.consumed = self.position;
        if mem::take(&mut exchange.input_wanted) {
            exchange.news.readable = true;
            self.shared.worker.wake();
            // The worker has stopped if the session has ended.
            self.shared.progress.wake_all();
        }
        self.shared.transmit(exchange);
    }
}

impl<'a> Message<'a> {
    /// Its bytes, end to end.
    #[inline]
    pub fn parts(&self) -> [&'a [u8]; 2] {
        self.parts
    }

    /// How many bytes it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.parts[0].len() + self.parts[1].len()
    }

    /// Whether it has none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The value that the sender gave with it.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        self.immediate
    }

    /// The number that the sender got for it.
    #[inline]
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Fills `out` from `offset` on. Fails with `EMSGSIZE` if the message is too short.
    #[inline]
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result {
        let whole = self.parts[0]
            .get(offset..)
            .and_then(|rest| rest.get(..out.len()));
        match whole {
            Some(bytes) => out.copy_from_slice(bytes),
            None => self.read_wrapped(offset, out)?,
        }
        Ok(())
    }

    #[cold]
    fn read_wrapped(&self, offset: usize, out: &mut [u8]) -> Result {
        let [first, second] = self.parts;
        let head = first.get(offset..).unwrap_or_default();
        let tail = second.get(offset.saturating_sub(first.len())..);
        let (front, back) = out.split_at_mut_checked(head.len()).ok_or(EMSGSIZE)?;
        back.copy_from_slice(
            tail.and_then(|tail| tail.get(..back.len()))
                .ok_or(EMSGSIZE)?,
        );
        front.copy_from_slice(head);
        Ok(())
    }
}

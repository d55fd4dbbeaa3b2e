// SPDX-License-Identifier: GPL-2.0

//! A message that is being written, in its place in the ring.

use super::{
    exchange::{
        header_at,
        Exchange, //
    },
    shared::{
        Locked,
        Shared, //
    }, //
};
use crate::{
    os::Producer,
    wire::session::Record, //
};
use core::mem;
use kernel::prelude::*;

/// Room for one message. Dropping it sends nothing.
///
/// It holds no lock, but no other message is accepted meanwhile. Bytes that are not written are zeros,
/// or those of the session's earlier messages and drafts.
#[must_use]
pub struct Draft<'a> {
    shared: &'a Shared,
    /// `None` once it has gone back.
    ring: Option<Producer>,
    start: u64,
    record: Record,
}

impl<'a> Draft<'a> {
    #[inline]
    pub(super) fn begin(shared: &'a Shared, len: usize, immediate: Option<u32>) -> Result<Self> {
        let mut exchange = shared.lock();
        exchange.check_open(len)?;
        let len = len as u32;
        let record = Record { len, immediate };
        if !exchange.has_room(record) {
            // The caller must not wait for what it has only queued.
            shared.transmit(exchange);
            return Err(EAGAIN);
        }
        Ok(Self {
            shared,
            ring: exchange.unwritten.take(),
            start: exchange.wire.outgoing.end,
            record,
        })
    }

    /// The bytes of the message, end to end.
    #[inline]
    pub fn parts_mut(&mut self) -> [&mut [u8]; 2] {
        let start = header_at(self.start).end;
        let place = start..start + u64::from(self.record.len);
        (self.ring.as_mut()).map_or([&mut [], &mut []], |ring| ring.parts_mut(place))
    }

    /// Overwrites from `offset` on. Fails with `EMSGSIZE` if the message is too short.
    pub fn write_at(&mut self, offset: usize, data: &[u8]) -> Result {
        if offset.saturating_add(data.len()) > self.record.len as usize {
            return Err(EMSGSIZE);
        } else if data.is_empty() {
            return Ok(());
        }
        let start = header_at(self.start).end + offset as u64;
        let ring = self.ring.as_mut().ok_or(EINVAL)?;
        let [first, second] = ring.parts_mut(start..start + data.len() as u64);
        if first.len() == data.len() {
            first.copy_from_slice(data);
            return Ok(());
        }
        let (head, tail) = data.split_at_checked(first.len()).ok_or(EINVAL)?;
        first.copy_from_slice(head);
        (second.len() == tail.len())
            .then(|| second.copy_from_slice(tail))
            .ok_or(EINVAL)
    }

    /// Accepts the message, and returns its number. Fails if the session has ended meanwhile.
    #[inline]
    pub fn send(self) -> Result<u64> {
        let shared = self.shared;
        self.accept().map(|(number, exchange)| {
            shared.transmit(exchange);
            number
        })
    }

    /// As [`Draft::send`], but it may wait until [`crate::Session::post_queued`], so that many share a frame.
    #[inline]
    pub fn queue(self) -> Result<u64> {
        self.accept().map(|(number, _)| number)
    }

    #[inline]
    fn accept(mut self) -> Result<(u64, Locked<'a>)> {
        let (mut ring, record) = (self.ring.take().ok_or(EINVAL)?, self.record);
        let (header, end) = (header_at(self.start), self.start + record.size());
        let padding = header.end + u64::from(record.len)..end;
        if !padding.is_empty() {
            ring.parts_mut(padding)[0].fill(0);
        }
        if let Some(place) = ring.parts_mut(header)[0].first_chunk_mut() {
            *place = record.encode();
        }
        let mut exchange = self.shared.lock();
        let number = exchange.check_open(0).map(|()| {
            ring.fill_to(end);
            self.shared.keep_ticking(&mut exchange);
            exchange.wire.outgoing.accept(record)
        });
        self.give_back(&mut exchange, ring);
        Ok((number?, exchange))
    }

    #[inline]
    fn give_back(&self, exchange: &mut Exchange, ring: Producer) {
        exchange.unwritten = Some(ring);
        if mem::take(&mut exchange.room_wanted) {
            exchange.news.room = true;
            self.shared.worker.wake();
        }
    }
}

impl Drop for Draft<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ring) = self.ring.take() {
            self.give_back(&mut self.shared.lock(), ring);
        }
    }
}

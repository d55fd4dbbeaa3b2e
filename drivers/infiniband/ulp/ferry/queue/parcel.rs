// SPDX-License-Identifier: GPL-2.0

//! Received messages, as the owner gets them.

use crate::{
    verbs::{
        Buffer,
        Extra, //
    },
    wire::{
        HEADER_SIZE,
        LENGTH_SIZE, //
    }, //
};
use kernel::prelude::*;

/// A receive buffer and the messages in it: one on the raw wire, and one or more on the paced.
///
/// The methods speak of the current message, which is at first the first.
#[must_use = "a parcel that is not recycled takes one buffer from its connection for good"]
pub struct Parcel {
    pub(super) buffer: Buffer,
    pub(crate) connection: u64,
    start: u32,
    len: u32,
    /// Records that follow the current message.
    behind: u16,
    extra: Extra,
}

impl Parcel {
    /// The whole buffer as one message.
    #[inline(always)]
    pub(super) fn raw(buffer: Buffer, connection: u64, extra: Extra) -> Self {
        Self {
            start: 0,
            len: buffer.len() as u32,
            behind: 0,
            extra,
            buffer,
            connection,
        }
    }

    /// A data frame of `count` records, which have been checked.
    pub(super) fn framed(buffer: Buffer, connection: u64, extra: Extra, count: u16) -> Self {
        let mut parcel = Self {
            start: HEADER_SIZE as u32,
            len: 0,
            behind: count,
            extra,
            buffer,
            connection,
        };
        parcel.advance();
        parcel
    }

    /// The length of the message.
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether the message has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What came with the message. For [`Extra::Written`] the message is empty.
    #[inline]
    pub fn extra(&self) -> Extra {
        self.extra
    }

    /// The bytes of the message, in contiguous parts.
    #[inline]
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.buffer
            .slices(self.start as usize..self.start as usize + self.len())
    }

    /// Gives `take` each contiguous part of the message, until that fails.
    #[inline(always)]
    pub(crate) fn try_for_each_part(&self, mut take: impl FnMut(&[u8]) -> Result) -> Result {
        match self
            .buffer
            .slice(self.start as usize..self.start as usize + self.len())
        {
            Some(whole) => take(whole),
            None => self.slices().try_for_each(take),
        }
    }

    /// Fills `out` from `offset` on. Fails with `EMSGSIZE` if the message is too short.
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result {
        if offset.saturating_add(out.len()) > self.len() {
            return Err(EMSGSIZE);
        }
        self.buffer.read_at(self.start as usize + offset, out)
    }

    /// Makes `buffer` a copy of the message. Fails with `EMSGSIZE` if it is too small.
    pub fn copy_to(&self, buffer: &mut Buffer) -> Result {
        buffer.clear();
        self.slices().try_for_each(|part| buffer.append(part))
    }

    /// How many messages are left, the current one included.
    #[inline]
    pub fn remaining(&self) -> usize {
        usize::from(self.behind) + 1
    }

    /// The bytes of all the messages that are left.
    pub(crate) fn bytes_left(&self) -> usize {
        self.buffer.len() - self.start as usize - usize::from(self.behind) * LENGTH_SIZE
    }

    /// Takes up to `count` bytes off the front of the message.
    pub(crate) fn skip(&mut self, count: usize) {
        let count = count.min(self.len()) as u32;
        (self.start, self.len) = (self.start + count, self.len - count);
    }

    /// Moves on to the next message. Returns false if there is none.
    #[inline(always)]
    pub fn advance(&mut self) -> bool {
        let field = self.start + self.len;
        let Some(len) = (self.behind > 0)
            .then(|| length_at(&self.buffer, field as usize))
            .flatten()
        else {
            return false;
        };
        (self.start, self.len) = (field + LENGTH_SIZE as u32, len);
        self.behind -= 1;
        true
    }
}

/// Reads a record's length field.
#[inline(always)]
pub(super) fn length_at(frame: &Buffer, offset: usize) -> Option<u32> {
    if let Some(field) = frame
        .slice(offset..offset.wrapping_add(LENGTH_SIZE))
        .and_then(<[u8]>::first_chunk)
    {
        return Some(u32::from_le_bytes(*field));
    }
    let mut field = [0; LENGTH_SIZE];
    frame.read_at(offset, &mut field).ok()?;
    Some(u32::from_le_bytes(field))
}

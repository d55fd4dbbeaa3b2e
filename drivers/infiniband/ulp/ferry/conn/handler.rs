// SPDX-License-Identifier: GPL-2.0

//! What a connection tells its owner.

use super::{
    paced::{
        HEADER_SIZE,
        LENGTH_SIZE, //
    },
    Connection, //
};
use crate::verbs::{
    Buffer,
    Extra,
    Payload, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The owner's side of a connection.
///
/// The calls come one at a time and with no lock of Ferry's held: from the connection's tasklet, or
/// from inside [`Connection::poll`]. They must not sleep. They may send, recycle and close.
///
/// The connection drops its handler when it is freed, so each may hold the other. That happens on a
/// workqueue that memory reclaim depends on: it may sleep, but not wait for other work or connections.
pub trait Handler: Send + Sync {
    /// Something has arrived. Its buffer takes no other message until it is given to
    /// [`Connection::recycle`], now or later; that is the back-pressure.
    fn received(&self, connection: &Arc<Connection>, parcel: Parcel);

    /// An operation has ended. Every accepted one comes back once, in the order of acceptance.
    fn sent(&self, _connection: &Arc<Connection>, _sent: Sent) {}

    /// The backlog has room again, after an operation was refused with `EAGAIN`.
    fn has_room(&self, _connection: &Arc<Connection>) {}

    /// [`Connection::flow`] may have changed, or the connection has been closed with sends left.
    /// Then recycle the parcels that you hold: a peer that waits for room may not read.
    fn state_changed(&self, _connection: &Arc<Connection>) {}

    /// Follows each batch of the calls above, so that a waiting task can be woken once for all.
    fn batch_ended(&self, _connection: &Arc<Connection>) {}
}

/// An operation that has ended.
pub struct Sent {
    /// What the sender gave to [`Connection::send`].
    pub tag: u64,
    /// The sender's memory.
    pub payload: Payload,
    /// On failure, the errno of what ended the connection.
    pub result: Result,
}

/// A receive buffer and the messages in it: one on the raw wire, and one or more on the paced.
///
/// The methods speak of the current message, which is at first the first.
#[must_use = "a parcel that is not recycled takes one buffer from its connection for good"]
pub struct Parcel {
    pub(super) buffer: Buffer,
    pub(super) connection: u64,
    start: usize,
    len: usize,
    /// Records that follow the current message.
    behind: u16,
    extra: Extra,
}

impl Parcel {
    /// The whole buffer as one message.
    pub(super) fn raw(buffer: Buffer, connection: u64, extra: Extra) -> Self {
        Self {
            start: 0,
            len: buffer.len(),
            behind: 0,
            extra,
            buffer,
            connection,
        }
    }

    /// A data frame of `count` records, which have been checked.
    pub(super) fn framed(buffer: Buffer, connection: u64, extra: Extra, count: u16) -> Self {
        let mut parcel = Self {
            start: HEADER_SIZE,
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
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the message has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What came with the message. For [`Extra::Written`] the message is empty.
    pub fn extra(&self) -> Extra {
        self.extra
    }

    /// The bytes of the message, in contiguous parts.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.buffer.slices(self.start..self.start + self.len)
    }

    /// Fills `out` from `offset` on. Fails with `EMSGSIZE` if the message is too short.
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result {
        if offset.saturating_add(out.len()) > self.len {
            return Err(EMSGSIZE);
        }
        self.buffer.read_at(self.start + offset, out)
    }

    /// Makes `buffer` a copy of the message. Fails with `EMSGSIZE` if it is too small.
    pub fn copy_to(&self, buffer: &mut Buffer) -> Result {
        buffer.clear();
        self.slices().try_for_each(|part| buffer.append(part))
    }

    /// How many messages are left, the current one included.
    pub fn remaining(&self) -> usize {
        usize::from(self.behind) + 1
    }

    /// Moves on to the next message. Returns false if there is none.
    pub fn advance(&mut self) -> bool {
        let field = self.start + self.len;
        let Some(len) = length_at(&self.buffer, field).filter(|_| self.behind > 0) else {
            return false;
        };
        (self.start, self.len) = (field + LENGTH_SIZE, len as usize);
        self.behind -= 1;
        true
    }
}

/// Reads a record's length field.
pub(super) fn length_at(frame: &Buffer, offset: usize) -> Option<u32> {
    let mut field = [0; LENGTH_SIZE];
    frame.read_at(offset, &mut field).ok()?;
    Some(u32::from_le_bytes(field))
}

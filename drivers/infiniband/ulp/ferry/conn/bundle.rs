// SPDX-License-Identifier: GPL-2.0

//! Small messages that their sender has packed itself.

use super::paced::{
    LENGTH_SIZE,
    MAX_RECORDS, //
};
use crate::verbs::Buffer;
use kernel::prelude::*;

/// Messages in one buffer, which [`super::Connection::queue_bundle`] sends on the paced wire.
///
/// The peer gets each alone. They take one place in the backlog, and cost the sender about as much
/// as one message.
pub struct Bundle {
    /// Holds a record of the paced wire for each message.
    pub(super) buffer: Buffer,
    pub(super) messages: u16,
    limit: usize,
}

impl Bundle {
    /// The most messages in one.
    pub const MAX_MESSAGES: usize = MAX_RECORDS as usize;

    /// What each message takes of the buffer, besides its own bytes.
    pub const OVERHEAD: usize = LENGTH_SIZE;

    /// Makes an empty one. `max_message` is that of [`super::Connection::flow`].
    pub fn new(mut buffer: Buffer, max_message: u32) -> Self {
        buffer.clear();
        Self {
            limit: buffer.size().min(max_message as usize),
            messages: 0,
            buffer,
        }
    }

    /// Adds a message of `len` bytes, whose contiguous parts `fill` supplies in order.
    ///
    /// Fails with `EMSGSIZE` if there is no room. A failure changes nothing.
    pub fn push(&mut self, len: usize, fill: impl FnMut(&mut [u8]) -> Result) -> Result {
        let field = self.buffer.len();
        let start = field + LENGTH_SIZE;
        let end = start.saturating_add(len);
        if end > self.limit || self.messages == MAX_RECORDS {
            return Err(EMSGSIZE);
        }
        self.buffer.set_len(end)?;
        self.buffer.write_at(field, &(len as u32).to_le_bytes())?;
        let filled = self.buffer.slices_mut(start..end).try_for_each(fill);
        match filled {
            Ok(()) => self.messages += 1,
            Err(_) => self.buffer.set_len(field)?,
        }
        filled
    }

    /// Keeps at most the first `count` messages.
    pub fn truncate(&mut self, count: usize) {
        if count < self.messages.into() {
            let next = |field| {
                let len = super::handler::length_at(&self.buffer, field).unwrap_or(0);
                field + LENGTH_SIZE + len as usize
            };
            let end = (0..count).fold(0, |field, _| next(field));
            // It only shrinks.
            let _ = self.buffer.set_len(end);
            self.messages = count as u16;
        }
    }

    /// Gives up the messages.
    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }
}

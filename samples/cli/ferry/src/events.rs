// SPDX-License-Identifier: GPL-2.0

//! What reaping returns.

use crate::{sys, Errno};

/// Something that has happened on a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// One of our operations has ended.
    Done {
        /// Its [`tag`](crate::Op::tag).
        tag: u64,
        /// The bytes that it moved, or why it failed. [`Connection::check_alive`] has the words.
        ///
        /// [`Connection::check_alive`]: crate::Connection::check_alive
        result: Result<u32, Errno>,
    },
    /// The peer sent a message.
    Message {
        /// Its bytes, perhaps none.
        data: &'a [u8],
        /// The value that came with it.
        immediate: Option<u32>,
        /// The key of ours that it invalidated.
        invalidated: Option<u32>,
    },
    /// An [`Op::receive`](crate::Op::receive) has ended, and its buffer is yours again.
    Received {
        /// Its [`tag`](crate::Op::tag).
        tag: u64,
        /// The length of the message, or [`Errno::CANCELED`] after a reset or the connection's end.
        result: Result<u32, Errno>,
        /// The value that came with it.
        immediate: Option<u32>,
        /// The key of ours that it invalidated.
        invalidated: Option<u32>,
    },
    /// The peer wrote one of our regions, with an immediate value.
    Written {
        /// The bytes of that one WRITE.
        length: u32,
        /// The value.
        immediate: u32,
    },
    /// The peer has ended, and nothing more will arrive.
    End,
    /// A kind from a newer kernel.
    Unknown(u32),
}

/// Room for events and the bytes of their messages. Each reap replaces what it holds.
#[derive(Debug)]
pub struct Events {
    pub(crate) slots: Box<[sys::ferry_event]>,
    pub(crate) data: Vec<u8>,
    pub(crate) count: usize,
}

impl Events {
    /// Makes room for `events`, from 1 to 4096, and `bytes` of messages, each of which starts at a
    /// multiple of 8.
    pub fn new(events: usize, bytes: usize) -> Self {
        let events = events.clamp(1, sys::FERRY_MAX_BATCH as usize);
        Self {
            slots: vec![Default::default(); events].into(),
            data: vec![0; bytes.min(u32::MAX as usize)],
            count: 0,
        }
    }

    /// How many the last reap returned.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether that is none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Our operations in the order of their submission, then arrivals in theirs.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Event<'_>> {
        self.slots[..self.count]
            .iter()
            .map(|raw| Event::decode(raw, &self.data))
    }

    /// As [`iter`](Self::iter), with each event's tag. That of an [`Event::Written`] names the
    /// [`Op::receive`](crate::Op::receive) that it has used up.
    pub fn tagged(&self) -> impl ExactSizeIterator<Item = (u64, Event<'_>)> {
        self.slots.iter().map(|raw| raw.tag).zip(self.iter())
    }

    /// Gives up the buffer for `other`, which saves copying a long message out of it. The first
    /// message is at its start. The events are gone afterwards.
    pub fn exchange_buffer(&mut self, mut other: Vec<u8>) -> Vec<u8> {
        other.resize(self.data.len(), 0);
        self.count = 0;
        std::mem::replace(&mut self.data, other)
    }
}

impl<'a> Event<'a> {
    pub(crate) fn decode(raw: &sys::ferry_event, data: &'a [u8]) -> Self {
        let value_if = |flag| (raw.flags & flag != 0).then_some(raw.value);
        let result = || match raw.error {
            0 => Ok(raw.length),
            errno => Err(Errno::from_raw_os_error(errno as i32)),
        };
        match raw.kind {
            sys::FERRY_EVENT_DONE => Event::Done {
                tag: raw.tag,
                result: result(),
            },
            sys::FERRY_EVENT_RECEIVED => Event::Received {
                tag: raw.tag,
                result: result(),
                immediate: value_if(sys::FERRY_WITH_IMMEDIATE),
                invalidated: value_if(sys::FERRY_WITH_INVALIDATE),
            },
            sys::FERRY_EVENT_MESSAGE => Event::Message {
                data: match raw.length {
                    0 => &[],
                    length => &data[raw.offset as usize..][..length as usize],
                },
                immediate: value_if(sys::FERRY_WITH_IMMEDIATE),
                invalidated: value_if(sys::FERRY_WITH_INVALIDATE),
            },
            sys::FERRY_EVENT_WRITTEN => Event::Written {
                length: raw.length,
                immediate: raw.value,
            },
            sys::FERRY_EVENT_END => Event::End,
            kind => Event::Unknown(kind),
        }
    }
}

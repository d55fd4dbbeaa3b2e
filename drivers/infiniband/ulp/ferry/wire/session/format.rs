// SPDX-License-Identifier: GPL-2.0

//! The bytes of frames, records and joins.

use core::ops::Range;

/// Every position in a stream is a multiple of this.
pub(super) const ALIGN: u64 = 8;
/// With its header. It is copied with interrupts off, and the allocator is sure of this size.
pub(crate) const MAX_FRAME: usize = 32 << 10;
/// The least `max_message` of a path.
pub(crate) const MIN_MESSAGE: u32 = 256;
pub(crate) const MAX_WINDOW: u32 = 64 << 20;
/// The most records that one call walks. One frame can close a gap before a whole window of them.
pub(super) const WALK_BUDGET: usize = MAX_FRAME / Record::HEADER;
pub(crate) const MAX_PATHS: usize = 8;
/// The first byte of a message that is no frame, but for the owner of its path.
pub(crate) const ASIDE: u8 = 0x80;
pub(crate) const MAX_ASIDE: usize = 128;

/// What a peer sent breaks a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

pub(super) fn require(rule: bool) -> Result<(), Malformed> {
    rule.then_some(()).ok_or(Malformed)
}

/// The header of one message on a path, and how many bytes of the stream follow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(super) flags: u8,
    pub(super) window: u32,
    pub(super) offset: u64,
    pub(super) ack: u64,
    pub(super) len: u32,
}

impl Frame {
    pub(crate) const HEADER: usize = 24;

    pub(super) const ASK: u8 = 1;
    pub(super) const END: u8 = 2;
    pub(super) const END_SEEN: u8 = 4;
    pub(super) const READ: u8 = 8;
    pub(super) const READ_SEEN: u8 = 16;
    pub(super) const CLOSED: u8 = 32;
    pub(super) const FINISHED: u8 = 64;

    pub(super) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Without the flags that are not repeated, for a path that may lose it unnoticed.
    pub(crate) fn expendable(self) -> Self {
        let flags = self.flags & !(Self::ASK | Self::END);
        Self { flags, ..self }
    }

    /// Which bytes of the stream it carries.
    pub(crate) fn bytes(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.len.into())
    }

    pub(crate) fn encode(&self) -> [u8; Self::HEADER] {
        let first = u64::from(self.flags) | (u64::from(self.window) << 32);
        let mut header = [0; Self::HEADER];
        for (bytes, word) in header
            .chunks_exact_mut(8)
            .zip([first, self.offset, self.ack])
        {
            bytes.copy_from_slice(&word.to_le_bytes());
        }
        header
    }

    /// `len` is that of the whole message.
    pub(crate) fn decode(header: &[u8; Self::HEADER], len: usize) -> Result<Self, Malformed> {
        let word = |at: usize| {
            let bytes = header.get(at..).and_then(<[u8]>::first_chunk);
            bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes))
        };
        require((Self::HEADER..=MAX_FRAME).contains(&len))?;
        let frame = Self {
            flags: word(0) as u8,
            window: (word(0) >> 32) as u32,
            offset: word(8),
            ack: word(16),
            len: (len - Self::HEADER) as u32,
        };
        let all = u64::from(frame.window | frame.len) | frame.offset | frame.ack;
        require((word(0) as u32) < ASIDE.into() && all % ALIGN == 0 && frame.window <= MAX_WINDOW)?;
        Ok(frame)
    }
}

/// What stands before each message in a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) len: u32,
    pub(crate) immediate: Option<u32>,
}

impl Record {
    pub(crate) const HEADER: usize = 8;
    const IMMEDIATE: u32 = 1 << 31;

    /// What it takes of the stream, with its message and the padding.
    pub(crate) fn size(self) -> u64 {
        (Self::HEADER as u64 + u64::from(self.len)).next_multiple_of(ALIGN)
    }

    pub(crate) fn encode(self) -> [u8; Self::HEADER] {
        let first = self.len | self.immediate.map_or(0, |_| Self::IMMEDIATE);
        (u64::from(first) | (u64::from(self.immediate.unwrap_or(0)) << 32)).to_le_bytes()
    }

    pub(crate) fn decode(header: [u8; Self::HEADER]) -> Self {
        let word = u64::from_le_bytes(header);
        Self {
            len: word as u32 & !Self::IMMEDIATE,
            immediate: (word as u32 & Self::IMMEDIATE != 0).then_some((word >> 32) as u32),
        }
    }
}

/// The secret that lets a path join a session.
#[derive(Clone, Copy, Default)]
pub(crate) struct Token(pub(crate) [u8; 16]);

impl PartialEq for Token {
    /// Takes the same time wherever they differ.
    fn eq(&self, other: &Self) -> bool {
        let pairs = self.0.iter().zip(other.0);
        pairs.fold(0, |all, (a, b)| core::hint::black_box(all | (a ^ b))) == 0
    }
}

/// The private data of a dial that joins a session.
#[derive(Clone, Copy)]
pub(crate) struct Join {
    pub(crate) token: Token,
    pub(crate) route: usize,
    /// Rises with each dial of the route, so that a late request cannot replace a newer path.
    pub(crate) attempt: u32,
}

impl Join {
    pub(crate) fn encode(&self) -> [u8; 24] {
        let tail = (self.route as u64 | (u64::from(self.attempt) << 32)).to_le_bytes();
        let mut bytes = Iterator::chain(self.token.0.into_iter(), tail);
        core::array::from_fn(|_| bytes.next().unwrap_or(0))
    }

    pub(crate) fn decode(data: &[u8]) -> Result<Self, Malformed> {
        let (token, tail) = data.split_first_chunk().ok_or(Malformed)?;
        let tail = u64::from_le_bytes(*tail.first_chunk().ok_or(Malformed)?);
        let join = Self {
            token: Token(*token),
            route: tail as u32 as usize,
            attempt: (tail >> 32) as u32,
        };
        require(join.route < MAX_PATHS).map(|()| join)
    }
}

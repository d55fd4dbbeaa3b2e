// SPDX-License-Identifier: GPL-2.0

//! The operations of a batch.

use std::marker::PhantomData;

use crate::sys;

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The region's base, plus an offset.
    pub address: u64,
    /// The region's key.
    pub rkey: u32,
}

const NOWHERE: Remote = Remote {
    address: 0,
    rkey: 0,
};

impl Remote {
    /// The place `offset` bytes further on.
    #[must_use]
    pub fn at(self, offset: u64) -> Self {
        Self {
            address: self.address.wrapping_add(offset),
            ..self
        }
    }
}

/// Local memory of an operation: from [`Region::segment`](crate::Region::segment), or plain bytes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Segment<'a>(sys::ferry_segment, PhantomData<&'a [u8]>);

impl<'a> Segment<'a> {
    /// Bytes that submitting copies: for SEND and WRITE, up to the connection's message size, and
    /// not mixed with regions.
    pub fn copied(bytes: &'a [u8]) -> Self {
        let raw = sys::ferry_segment {
            region: 0,
            // The kernel refuses this length, where a cut one could pass.
            length: bytes.len().try_into().unwrap_or(u32::MAX),
            offset: bytes.as_ptr().expose_provenance() as u64,
        };
        Self(raw, PhantomData)
    }

    pub(crate) fn in_region(region: u32, offset: u64, length: u32) -> Self {
        let raw = sys::ferry_segment {
            region,
            length,
            offset,
        };
        Self(raw, PhantomData)
    }
}

/// One operation for [`Connection::submit`](crate::Connection::submit). What it borrows is needed
/// only during that call.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
#[must_use]
pub struct Op<'a>(sys::ferry_op, PhantomData<&'a [Segment<'a>]>);

impl<'a> Op<'a> {
    /// Sends one message, which may be empty.
    pub fn send(source: Segment<'a>) -> Self {
        Self::new(sys::FERRY_OP_SEND, source, NOWHERE)
    }

    /// Writes the peer's memory. The peer learns of it only with an
    /// [`immediate`](Self::immediate) value.
    pub fn write(source: Segment<'a>, destination: Remote) -> Self {
        Self::new(sys::FERRY_OP_WRITE, source, destination)
    }

    /// Reads the peer's memory into a region with [`LOCAL_WRITE`](crate::Rights::LOCAL_WRITE).
    pub fn read(destination: Segment<'a>, source: Remote) -> Self {
        Self::new(sys::FERRY_OP_READ, destination, source)
    }

    /// Gives the adapter a buffer for one message, on an [`IoMode::ZeroCopy`](crate::IoMode)
    /// connection. It needs room for [`max_message`](crate::Config::max_message), in regions with
    /// [`LOCAL_WRITE`](crate::Rights::LOCAL_WRITE). Tags whose top 16 bits are `0xffb0` are refused:
    /// they are those of an [`Inbox`](crate::Inbox), which does all this for you.
    pub fn receive(buffer: Segment<'a>) -> Self {
        Self::new(sys::FERRY_OP_RECEIVE, buffer, NOWHERE)
    }

    /// Adds to the peer's `word`, and leaves its earlier value in `earlier`. Both are 8 bytes,
    /// aligned to 8.
    pub fn fetch_add(earlier: Segment<'a>, word: Remote, addend: u64) -> Self {
        let mut op = Self::new(sys::FERRY_OP_FETCH_ADD, earlier, word);
        op.0.operand = addend;
        op
    }

    /// Stores `new` in the peer's `word` if that holds `expected`. Otherwise as
    /// [`fetch_add`](Self::fetch_add).
    pub fn compare_swap(earlier: Segment<'a>, word: Remote, expected: u64, new: u64) -> Self {
        let mut op = Self::new(sys::FERRY_OP_COMPARE_SWAP, earlier, word);
        op.0.operand = expected;
        op.0.swap = new;
        op
    }

    /// Sets what comes back in the operation's event.
    pub fn tag(mut self, tag: u64) -> Self {
        self.0.tag = tag;
        self
    }

    /// Sets the segments that follow the first, within
    /// [`Config::max_segments`](crate::Config::max_segments).
    pub fn more(mut self, segments: &'a [Segment<'a>]) -> Self {
        self.0.more = match segments {
            [] => 0,
            _ => segments.as_ptr().expose_provenance() as u64,
        };
        self.0.more_count = segments.len().try_into().unwrap_or(u32::MAX);
        self
    }

    /// Adds a value to a SEND or a WRITE, for the peer's event.
    pub fn immediate(mut self, value: u32) -> Self {
        self.0.immediate = value;
        self.with(sys::FERRY_WITH_IMMEDIATE)
    }

    /// Makes a SEND end the use of one of the peer's keys.
    pub fn invalidate(mut self, rkey: u32) -> Self {
        self.0.rkey = rkey;
        self.with(sys::FERRY_WITH_INVALIDATE)
    }

    /// Starts only after earlier READs and atomics have ended.
    pub fn fence(self) -> Self {
        self.with(sys::FERRY_FENCE)
    }

    /// Wakes a peer that waits only for solicited completions.
    pub fn solicited(self) -> Self {
        self.with(sys::FERRY_SOLICITED)
    }

    /// Gives no event unless it fails.
    pub fn quiet(self) -> Self {
        self.with(sys::FERRY_QUIET)
    }

    pub(crate) fn raw(&self) -> &sys::ferry_op {
        &self.0
    }

    fn new(opcode: sys::ferry_opcode, local: Segment<'a>, remote: Remote) -> Self {
        let raw = sys::ferry_op {
            opcode,
            local: local.0,
            rkey: remote.rkey,
            remote_address: remote.address,
            ..Default::default()
        };
        Self(raw, PhantomData)
    }

    fn with(mut self, flag: sys::ferry_op_flags) -> Self {
        self.0.flags |= flag;
        self
    }
}

// SPDX-License-Identifier: GPL-2.0

//! What a request on the send queue does, and with which local memory.

use super::{
    Buffer,
    PageList,
    RegionRange,
    Remote, //
};
use crate::sys;
use core::slice;
use kernel::prelude::*;

const NOWHERE: Remote = Remote {
    address: 0,
    rkey: 0,
};

/// What an operation does. Immediate values are in host order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Sends the payload as a message.
    #[default]
    Send,
    /// Sends it with an immediate value.
    SendImmediate(u32),
    /// Sends it, and invalidates that key of the peer's.
    SendInvalidate(u32),
    /// Writes the payload there.
    Write(Remote),
    /// Writes it there, and tells the peer with an immediate value.
    WriteImmediate(Remote, u32),
    /// Fills the payload from there.
    Read(Remote),
    /// Adds to the word there. Its earlier value goes to the payload, which has 8 bytes.
    FetchAdd(Remote, u64),
    /// Stores the second value there if the word equals the first. The payload is as for `FetchAdd`.
    CompareSwap(Remote, u64, u64),
    /// Ends all access to the region of kernel pages that the payload's one range lies in, once every
    /// earlier operation has ended. It needs [`crate::Features::local_invalidate`].
    Invalidate,
    /// Makes a new region of kernel pages valid. Only registering posts it.
    Register,
}

impl Action {
    /// With no payload it needs no key, and its success shows that the peer has all before it.
    pub const EMPTY_READ: Self = Self::Read(NOWHERE);
    pub(crate) const EMPTY_WRITE: Self = Self::Write(NOWHERE);

    /// Whether it is a SEND of some kind.
    #[inline]
    pub fn is_send(self) -> bool {
        matches!(
            self,
            Self::Send | Self::SendImmediate(_) | Self::SendInvalidate(_)
        )
    }

    /// Whether it uses up one of the peer's receives.
    #[inline]
    pub fn needs_receive(self) -> bool {
        self.is_send() || matches!(self, Self::WriteImmediate(..))
    }

    /// Whether it is an atomic.
    #[inline]
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd(..) | Self::CompareSwap(..))
    }

    /// Whether the device writes to the payload.
    #[inline]
    pub fn fills_payload(self) -> bool {
        self.is_atomic() || matches!(self, Self::Read(_))
    }

    /// Whether it is a SEND or a WRITE of some kind.
    #[inline]
    pub(crate) fn takes_payload(self) -> bool {
        !self.fills_payload() && !self.is_local()
    }

    /// The place that it reaches for.
    #[inline]
    pub fn remote(self) -> Option<Remote> {
        match self {
            Self::Write(remote)
            | Self::WriteImmediate(remote, _)
            | Self::Read(remote)
            | Self::FetchAdd(remote, _)
            | Self::CompareSwap(remote, ..) => Some(remote),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn opcode(self) -> sys::ib_wr_opcode {
        match self {
            Self::Send => sys::IB_WR_SEND,
            Self::SendImmediate(_) => sys::IB_WR_SEND_WITH_IMM,
            Self::SendInvalidate(_) => sys::IB_WR_SEND_WITH_INV,
            Self::Write(_) => sys::IB_WR_RDMA_WRITE,
            Self::WriteImmediate(..) => sys::IB_WR_RDMA_WRITE_WITH_IMM,
            Self::Read(_) => sys::IB_WR_RDMA_READ,
            Self::FetchAdd(..) => sys::IB_WR_ATOMIC_FETCH_AND_ADD,
            Self::CompareSwap(..) => sys::IB_WR_ATOMIC_CMP_AND_SWP,
            Self::Invalidate => sys::IB_WR_LOCAL_INV,
            Self::Register => sys::IB_WR_REG_MR,
        }
    }

    /// Whether it acts on a region of ours, and moves no bytes.
    #[inline]
    pub(crate) fn is_local(self) -> bool {
        matches!(self, Self::Invalidate | Self::Register)
    }
}

/// An action and its flags.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Operation {
    /// What to do.
    pub action: Action,
    /// Start only after earlier READs and atomics have ended.
    pub fence: bool,
    /// Wake a peer that waits for solicited messages only.
    pub solicited: bool,
    /// Nobody waits for its success, so it may be handed back late: with a later operation, a
    /// message, a poll, a flush or the connection's end. That saves an interrupt.
    pub quiet: bool,
}

impl Operation {
    #[inline(always)]
    pub(crate) fn is_plain_send(&self) -> bool {
        matches!(self.action, Action::Send) && !self.fence && !self.solicited
    }
}

impl From<Action> for Operation {
    #[inline]
    fn from(action: Action) -> Self {
        Self {
            action,
            ..Self::default()
        }
    }
}

/// Parts of regions. One of them needs no allocation.
#[derive(Default)]
pub enum Ranges {
    /// No part.
    #[default]
    None,
    /// One part.
    One(RegionRange),
    /// Any number of parts.
    Many(KVec<RegionRange>),
}

impl core::ops::Deref for Ranges {
    type Target = [RegionRange];

    fn deref(&self) -> &[RegionRange] {
        match self {
            Self::None => &[],
            Self::One(range) => slice::from_ref(range),
            Self::Many(ranges) => ranges,
        }
    }
}

/// The local memory of one operation. The device takes the fields in order, with no copy.
#[derive(Default)]
pub struct Payload {
    /// Goes first.
    pub header: Option<Buffer>,
    /// Goes second.
    pub body: Option<Buffer>,
    /// Go last.
    pub ranges: Ranges,
    /// Go last, in place of `ranges`. A READ takes no buffer with them.
    pub pages: Option<PageList>,
}

impl From<Buffer> for Payload {
    #[inline]
    fn from(body: Buffer) -> Self {
        Self {
            body: Some(body),
            ..Self::default()
        }
    }
}

impl From<RegionRange> for Payload {
    #[inline]
    fn from(range: RegionRange) -> Self {
        Self {
            ranges: Ranges::One(range),
            ..Self::default()
        }
    }
}

impl From<PageList> for Payload {
    #[inline]
    fn from(pages: PageList) -> Self {
        Self {
            pages: Some(pages),
            ..Self::default()
        }
    }
}

impl Payload {
    /// The sum of the lengths.
    #[inline]
    pub fn len(&self) -> usize {
        let buffers: usize = self.buffers().map(Buffer::len).sum();
        let pages = self.pages.as_ref().map_or(0, PageList::len);
        self.ranges
            .iter()
            .map(RegionRange::len)
            .fold(buffers + pages, usize::saturating_add)
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many segments the device has to gather, besides those of the pages.
    #[inline]
    pub(crate) fn segment_count(&self) -> usize {
        let count = |buffer: &Buffer| buffer.segments(0..usize::MAX).count();
        let ranges = self.ranges.iter().filter(|range| !range.is_empty());
        self.buffers().map(count).sum::<usize>() + ranges.count()
    }

    /// Its one buffer, if it has nothing else and that is one segment.
    #[inline]
    pub(crate) fn plain(&self) -> Option<&Buffer> {
        let alone =
            self.header.is_none() && self.pages.is_none() && matches!(self.ranges, Ranges::None);
        self.body
            .as_ref()
            .filter(|body| alone && body.is_contiguous())
    }

    #[inline]
    pub(super) fn buffers_mut(&mut self) -> impl Iterator<Item = &mut Buffer> {
        [&mut self.header, &mut self.body].into_iter().flatten()
    }

    #[inline]
    pub(crate) fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        [&self.header, &self.body].into_iter().flatten()
    }
}

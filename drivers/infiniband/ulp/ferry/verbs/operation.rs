// SPDX-License-Identifier: GPL-2.0

//! What a request on the send queue does, and with which local memory.

use super::{
    Buffer,
    PageList,
    RegionRange, //
};
use core::slice;
use kernel::prelude::*;

/// A place in the peer's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Remote {
    /// The address, counted as the peer's region counts.
    pub address: u64,
    /// The region's key.
    pub rkey: u32,
}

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
    /// Ends all access to the region of kernel pages that the payload's one range lies in.
    Invalidate,
    /// Makes a new region of kernel pages valid. Only registering posts it.
    Register,
}

impl Action {
    /// Whether it is a SEND of some kind.
    pub fn is_send(self) -> bool {
        matches!(
            self,
            Self::Send | Self::SendImmediate(_) | Self::SendInvalidate(_)
        )
    }

    /// Whether it uses up one of the peer's receives.
    pub fn needs_receive(self) -> bool {
        self.is_send() || matches!(self, Self::WriteImmediate(..))
    }

    /// Whether it is an atomic.
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd(..) | Self::CompareSwap(..))
    }

    /// Whether the device writes to the payload.
    pub fn fills_payload(self) -> bool {
        self.is_atomic() || matches!(self, Self::Read(_))
    }

    /// The place that it reaches for.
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

    /// Whether it acts on a region of ours, and moves no bytes.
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

impl From<Action> for Operation {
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
    /// For a READ or a WRITE, in place of all the others.
    pub pages: Option<PageList>,
}

impl From<Buffer> for Payload {
    fn from(body: Buffer) -> Self {
        Self {
            body: Some(body),
            ..Self::default()
        }
    }
}

impl From<RegionRange> for Payload {
    fn from(range: RegionRange) -> Self {
        Self {
            ranges: Ranges::One(range),
            ..Self::default()
        }
    }
}

impl From<PageList> for Payload {
    fn from(pages: PageList) -> Self {
        Self {
            pages: Some(pages),
            ..Self::default()
        }
    }
}

impl Payload {
    /// The sum of the lengths.
    pub fn len(&self) -> usize {
        let buffers: usize = self.buffers().map(Buffer::len).sum();
        let pages = self.pages.as_ref().map_or(0, PageList::len);
        self.ranges
            .iter()
            .map(RegionRange::len)
            .fold(buffers + pages, usize::saturating_add)
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it holds any memory, even of no bytes.
    pub(crate) fn holds_anything(&self) -> bool {
        self.pages.is_some() || self.holds_more_than_pages()
    }

    pub(crate) fn holds_more_than_pages(&self) -> bool {
        self.buffers().next().is_some() || !matches!(self.ranges, Ranges::None)
    }

    /// How many segments the device has to gather.
    pub(crate) fn segment_count(&self) -> usize {
        let count = |buffer: &Buffer| buffer.segments(0..usize::MAX).count();
        let ranges = self.ranges.iter().filter(|range| !range.is_empty());
        self.buffers().map(count).sum::<usize>() + ranges.count()
    }

    pub(crate) fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        [&self.header, &self.body].into_iter().flatten()
    }
}

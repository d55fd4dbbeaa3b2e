// SPDX-License-Identifier: GPL-2.0

//! Memory that the CPU writes and the device only reads, for headers and small messages.

use super::{
    dma::Segment,
    Buffer,
    Claim, //
};
use core::{
    ops::Range,
    ptr, //
};
use kernel::{
    dma::DataDirection,
    prelude::*,
    sizes::SZ_64K, //
};

/// It is never lent out, so writing a part that is posted can garble a message and no more.
pub(super) struct Outbound(pub(super) Buffer);

impl Outbound {
    pub(super) fn new(claim: &Claim, size: usize) -> Result<Self> {
        Buffer::in_chunks(claim, size, SZ_64K, DataDirection::ToDevice).map(Self)
    }

    /// Returns `None` unless `range` lies in one chunk of 64 KiB.
    #[inline(always)]
    pub(super) fn segment(&self, range: Range<usize>) -> Option<Segment> {
        let (memory, len) = (&self.0 .0, range.len());
        memory
            .in_first_chunk(&range)
            .or_else(|| memory.segments(range).next().filter(|part| part.len == len))
    }

    /// Fails unless the bytes are one segment.
    #[inline(always)]
    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) -> Result {
        let place = self
            .segment(offset..offset.wrapping_add(bytes.len()))
            .ok_or(ENOSPC)?;
        // SAFETY: The segment lies in our chunks and has that length, and no reference to it exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), place.cpu, bytes.len()) };
        Ok(())
    }
}

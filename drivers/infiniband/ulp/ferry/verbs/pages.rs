// SPDX-License-Identifier: GPL-2.0

//! Kernel memory that a peer may write at any time.

use super::{
    dma::SyncFor,
    Buffer,
    Device, //
};
use crate::sys;
use core::ops::Range;
use kernel::{
    dma::DataDirection,
    page::page_align,
    prelude::*,
    sizes::{
        SZ_32M,
        SZ_64K, //
    },
    sync::Arc, //
};

/// Zeroed, page-aligned memory for [`super::Region`]s on one device.
///
/// It is never lent out as a slice, only copied in and out. A copy that overlaps a peer's WRITE
/// gets a mix of old and new bytes. Copying works in any context.
pub struct Pages(pub(super) Buffer);

impl Pages {
    /// Allocates `len` bytes, rounded up to whole pages. Sleeps.
    ///
    /// Where one region of it all needs that, it comes in contiguous chunks of up to 4 MiB. If the host
    /// has too few of those it takes smaller ones, and a refused registration tells how much then fits.
    pub fn new(device: &Arc<Device>, len: usize) -> Result<Arc<Self>> {
        let len = page_align(len).filter(|&len| len > 0).ok_or(EINVAL)?;
        let (claim, needed) = (device.claim()?, device.limits().table.chunk_for(len));
        let mut buffer = Buffer::with_chunk_of_up_to(needed.max(SZ_64K), |step| {
            // For smaller chunks the allocator would rather kill than fail.
            (step >= SZ_64K || len <= SZ_32M)
                .then_some(())
                .ok_or(ENOMEM)?;
            // kmalloc aligns a chunk to the largest power of two that divides its size.
            let size = len.checked_next_multiple_of(needed.min(step));
            Buffer::in_chunks(
                &claim,
                size.ok_or(ENOMEM)?,
                step,
                DataDirection::Bidirectional,
            )
        })?;
        buffer.set_len(len)?;
        let this = Self(buffer);
        // The device may read at any time from here on, so it must see the zeros.
        this.sync(0..len, SyncFor::Device);
        Ok(Arc::new(this, GFP_KERNEL_ACCOUNT)?)
    }

    fn sync(&self, range: Range<usize>, user: SyncFor) {
        // SAFETY: The bytes are never lent out as a slice.
        unsafe { self.0 .0.sync_if_mapped(range, user) };
    }

    /// How many bytes it has.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    fn range(&self, offset: usize, len: usize) -> Result<Range<usize>> {
        let end = offset.checked_add(len).filter(|&end| end <= self.size());
        Ok(offset..end.ok_or(ERANGE)?)
    }

    /// Fills `out` from `offset` on. Fails with `ERANGE` past the end.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result {
        let range = self.range(offset, out.len())?;
        self.sync(range.clone(), SyncFor::Cpu);
        let mut to = out.as_mut_ptr();
        for segment in self.0.segments(range) {
            // SAFETY: The segments lie in our chunks and add up to `out.len()`. No reference to
            // them exists, and C's `memcpy` tolerates their changing meanwhile.
            unsafe { sys::memcpy(to.cast(), segment.cpu.cast(), segment.len) };
            to = to.wrapping_add(segment.len);
        }
        Ok(())
    }

    /// Overwrites from `offset` on. Fails with `ERANGE` past the end.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result {
        let range = self.range(offset, data.len())?;
        let mut from = data.as_ptr();
        for segment in self.0.segments(range.clone()) {
            // SAFETY: As in `read`.
            unsafe { sys::memcpy(segment.cpu.cast(), from.cast(), segment.len) };
            from = from.wrapping_add(segment.len);
        }
        self.sync(range, SyncFor::Device);
        Ok(())
    }
}

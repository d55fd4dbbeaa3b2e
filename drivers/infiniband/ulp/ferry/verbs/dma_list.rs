// SPDX-License-Identifier: GPL-2.0

//! Mapped memory, in the form that a fast registration takes.

use super::page_list::walk;
use crate::sys;
use core::{
    ops::Range,
    ptr, //
};
use kernel::prelude::*;

/// The DMA address and the length of each part of `table`.
///
/// # Safety
///
/// `table` must be mapped, and stay as it is for as long as the result lives.
pub(super) unsafe fn mapped_parts(table: *mut sys::sg_table) -> impl Iterator<Item = (u64, usize)> {
    // SAFETY: The caller vouches for the table, and with it for each entry.
    unsafe {
        walk((*table).sgl, (*table).nents).map(|entry| {
            let len = sys::ferry_shim_sg_dma_len(entry);
            ((*entry).dma_address, len as usize)
        })
    }
}

/// A scatterlist that has only DMA addresses, and no offset to give: qedr and siw would ignore one.
///
/// # Invariants
///
/// `entries` is not empty, and its last is marked as the end.
pub(super) struct DmaList {
    entries: KVVec<sys::scatterlist>,
    len: usize,
}

impl DmaList {
    /// From the address and the length of each part. Those that adjoin become one. Fails with `EINVAL`
    /// if there is none.
    pub(super) fn new(parts: impl Iterator<Item = (u64, usize)>) -> Result<Self> {
        let (mut entries, mut total) = (KVVec::<sys::scatterlist>::new(), 0_usize);
        let mut parts = parts.peekable();
        while let Some((address, mut len)) = parts.next() {
            while let Some((_, more)) =
                parts.next_if(|&(next, _)| address.checked_add(len as u64) == Some(next))
            {
                len = len.checked_add(more).ok_or(EINVAL)?;
            }
            let mut entry = sys::scatterlist::default();
            // SAFETY: The entry is ours.
            unsafe { sys::ferry_shim_sg_set_dma(&mut entry, address, len.try_into()?) };
            entries.push(entry, GFP_KERNEL_ACCOUNT)?;
            total = total.checked_add(len).ok_or(EINVAL)?;
        }
        // SAFETY: The entry is ours. Walking the list looks at the entry after any unmarked one.
        unsafe { sys::ferry_shim_sg_mark_end(entries.last_mut().ok_or(EINVAL)?) };
        // INVARIANT: Marked just above.
        Ok(Self {
            entries,
            len: total,
        })
    }

    /// As [`DmaList::new`], of only those `bytes` of the parts. Fails with `EINVAL` if any is missing.
    pub(super) fn within(
        parts: impl Iterator<Item = (u64, usize)>,
        bytes: Range<usize>,
    ) -> Result<Self> {
        let mut end = 0_usize;
        let list = Self::new(parts.filter_map(|(address, len)| {
            let start = end;
            end = end.saturating_add(len);
            let part = bytes.start.max(start)..bytes.end.min(end);
            let skipped = (part.start - start) as u64;
            (!part.is_empty()).then(|| (address.wrapping_add(skipped), part.len()))
        }))?;
        (list.len == bytes.len()).then_some(list).ok_or(EINVAL)
    }

    pub(super) fn starts_at_multiple_of(&self, bytes: u32) -> bool {
        let first = self.entries.first();
        first.and_then(|first| first.dma_address.checked_rem(bytes.into())) == Some(0)
    }

    /// The address and the length of each part.
    pub(super) fn parts(&self) -> impl ExactSizeIterator<Item = (u64, usize)> + '_ {
        self.entries.iter().map(|entry| {
            // SAFETY: The entry is ours, and the call only reads it.
            let len = unsafe { sys::ferry_shim_sg_dma_len(ptr::from_ref(entry).cast_mut()) };
            (entry.dma_address, len as usize)
        })
    }

    /// Points `region` at all of it, in pages of `page` bytes. Sleeps.
    ///
    /// # Safety
    ///
    /// The caller must own `region`, which is for fast registration and not valid. The addresses must
    /// be of its device.
    pub(super) unsafe fn map_into(&self, region: *mut sys::ib_mr, page: u32) -> Result {
        let (first, count) = (self.entries.as_ptr(), self.entries.len().try_into()?);
        // SAFETY: The caller vouches for the region. The call only reads the `count` entries.
        let whole = unsafe {
            sys::ib_map_mr_sg(region, first.cast_mut(), count, ptr::null_mut(), page) == count
                && (*region).length == self.len as u64
        };
        whole.then_some(()).ok_or(EIO)
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Mapped memory, in the form that a fast registration takes.

use super::pages_spanned;
use crate::sys;
use core::ptr;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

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
    /// From the address and the length of each part. Fails with `EINVAL` if there is none.
    pub(super) fn new(parts: impl Iterator<Item = (u64, usize)>) -> Result<Self> {
        let (mut entries, mut total) = (KVVec::<sys::scatterlist>::new(), 0_usize);
        for (address, len) in parts {
            let mut entry = sys::scatterlist::default();
            // SAFETY: The entry is ours.
            unsafe { sys::ferry_shim_sg_set_dma(&mut entry, address, len.try_into()?) };
            entries.push(entry, GFP_KERNEL)?;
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

    pub(super) fn starts_at_multiple_of(&self, bytes: u32) -> bool {
        let first = self.entries.first();
        first.and_then(|first| first.dma_address.checked_rem(bytes.into())) == Some(0)
    }

    /// How many pages a region over it has.
    pub(super) fn pages(&self) -> Result<u32> {
        let start = self.entries.first().ok_or(EINVAL)?.dma_address;
        Ok(pages_spanned(start as usize, self.len).try_into()?)
    }

    /// Points `region` at all of it. Sleeps.
    ///
    /// # Safety
    ///
    /// The caller must own `region`, which is for fast registration and not valid. The addresses must
    /// be of its device.
    pub(super) unsafe fn map_into(&self, region: *mut sys::ib_mr) -> Result {
        let (first, count) = (self.entries.as_ptr(), self.entries.len().try_into()?);
        let page = PAGE_SIZE as c_uint;
        // SAFETY: The caller vouches for the region. The call only reads the `count` entries.
        let whole = unsafe {
            sys::ib_map_mr_sg(region, first.cast_mut(), count, ptr::null_mut(), page) == count
                && (*region).length == self.len as u64
        };
        whole.then_some(()).ok_or(EIO)
    }
}

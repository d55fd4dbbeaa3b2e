// SPDX-License-Identifier: GPL-2.0

//! A program's memory that we pin ourselves, for a fast registration.

use super::{
    dma_list::{
        mapped_parts,
        DmaList, //
    },
    Claim, //
};
use crate::sys;
use core::ops::Range;
use kernel::{
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*, //
};

/// Pages that are pinned, charged to `RLIMIT_MEMLOCK` and mapped. Dropping it sleeps.
///
/// # Invariants
///
/// We own `raw`, whose device stays usable for as long as this value lives.
pub(super) struct Pinned {
    raw: *mut sys::ib_umem,
    /// Counted from the start of the first page.
    bytes: Range<usize>,
}

// SAFETY: Any thread may release the pages: the `ib_umem` holds the `mm` that they are charged to.
unsafe impl Send for Pinned {}

impl Pinned {
    /// Pins the calling task's memory, for those `IB_ACCESS_` flags. Sleeps.
    ///
    /// # Safety
    ///
    /// The task must have an `mm`. The result must be dropped while the device is still claimed, and
    /// not while the device can reach the pages.
    pub(super) unsafe fn new(
        claim: &Claim,
        start: usize,
        len: usize,
        access: c_int,
    ) -> Result<Self> {
        let offset = start % PAGE_SIZE;
        let bytes = offset..offset.checked_add(len).ok_or(EINVAL)?;
        // SAFETY: The claim keeps the device usable. The call checks the range in the task's `mm`.
        let raw = unsafe { sys::ferry_shim_umem_get(claim.as_raw(), start, len, access) };
        // INVARIANT: It is new, and the caller vouches for the device.
        Ok(Self {
            raw: from_err_ptr(raw)?,
            bytes,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Where the device finds the asked bytes.
    pub(super) fn list(&self) -> Result<DmaList> {
        // SAFETY: We own the table, which is mapped and does not change.
        let parts = unsafe { mapped_parts(sys::ferry_shim_umem_table(self.raw)) };
        DmaList::within(parts, self.bytes.clone())
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: By the type invariant we own it, and its device is usable.
        unsafe { sys::ferry_shim_umem_release(self.raw) };
    }
}

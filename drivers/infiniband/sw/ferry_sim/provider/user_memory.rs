// SPDX-License-Identifier: GPL-2.0

//! The calling task's memory, pinned and mapped by the RDMA core.

use crate::sys;
use kernel::{
    error::from_err_ptr,
    prelude::*, //
};

/// # Invariants
///
/// The pointer is an `ib_umem` that we own.
pub(super) struct UserMemory(*mut c_void);

impl UserMemory {
    /// # Safety
    ///
    /// `device` must stay registered for as long as the result lives.
    pub(super) unsafe fn pin(
        device: *mut sys::ib_device,
        start: u64,
        len: u64,
        rights: c_int,
    ) -> Result<Self> {
        // SAFETY: The caller vouches for the device, and the call checks the range.
        // INVARIANT: What it returns is ours.
        from_err_ptr(unsafe { sys::ferry_sim_pin(device, start, len, rights) }).map(Self)
    }

    /// The DMA address of each page.
    pub(super) fn pages(&self) -> Result<KVVec<u64>> {
        // SAFETY: By the type invariant, the memory is valid.
        let count = unsafe { sys::ferry_sim_count_pages(self.0) };
        let mut pages = KVVec::from_elem(0, count, GFP_KERNEL)?;
        // SAFETY: As above, and the call writes no more than `count` addresses.
        unsafe { sys::ferry_sim_list_pages(self.0, pages.as_mut_ptr(), count) };
        Ok(pages)
    }
}

impl Drop for UserMemory {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the memory is ours.
        unsafe { sys::ferry_sim_unpin(self.0) };
    }
}

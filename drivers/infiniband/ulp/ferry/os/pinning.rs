// SPDX-License-Identifier: GPL-2.0

//! The calling task's pinned memory: its limit, its count, and bringing it in.

use crate::sys;
use kernel::{
    mm::Mm,
    page::PAGE_SIZE,
    prelude::*,
    sync::aref::ARef, //
};

/// Returns `RLIMIT_MEMLOCK` if pinning `bytes` more would take the calling task past it.
pub(crate) fn memlock_limit_exceeded(bytes: u64) -> Option<u64> {
    let pinned = current!().mm().map_or(0, |mm| {
        // SAFETY: The task holds its own `mm`.
        unsafe { sys::ferry_shim_pinned_pages(mm.as_raw()) }
    });
    // SAFETY: The call only reads the running task.
    let limit = unsafe { sys::ferry_shim_memlock_limit() } as u64;
    let wanted = pinned
        .saturating_mul(PAGE_SIZE as u64)
        .saturating_add(bytes);
    // SAFETY: As above. It comes last because it is audited.
    (wanted > limit && !unsafe { sys::ferry_shim_may_lock_memory() }).then_some(limit)
}

/// Takes pages off what the calling task has pinned, for as long as they are about to be pinned again.
pub(crate) struct Rebate {
    mm: ARef<Mm>,
    pages: i64,
}

impl Rebate {
    /// The task must have been charged for `pages`, and stay so until this is dropped.
    pub(crate) fn new(pages: usize) -> Result<Self> {
        let mm = current!().mm().map(|mm| ARef::<Mm>::from(&**mm));
        let (mm, pages) = (mm.ok_or(EFAULT)?, i64::try_from(pages)?);
        // SAFETY: We hold a reference to the `mm`.
        unsafe { sys::ferry_shim_add_pinned_pages(mm.as_raw(), -pages) };
        Ok(Self { mm, pages })
    }
}

impl Drop for Rebate {
    fn drop(&mut self) {
        // SAFETY: We hold a reference to the `mm`.
        unsafe { sys::ferry_shim_add_pinned_pages(self.mm.as_raw(), self.pages) };
    }
}

/// Brings the calling task's pages in, so that pinning them will not have to wait for long.
pub(crate) fn fault_in(start: UserPtr, len: usize, writable: bool) -> Result {
    let start = start.as_const_ptr().cast();
    // SAFETY: Both calls check the range, and change no byte of it.
    let missing = unsafe {
        if writable {
            sys::fault_in_safe_writeable(start, len)
        } else {
            sys::fault_in_readable(start, len)
        }
    };
    (missing == 0).then_some(()).ok_or(EFAULT)
}

// SPDX-License-Identifier: GPL-2.0

//! What comes before pinning the calling task's memory.

use crate::sys;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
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

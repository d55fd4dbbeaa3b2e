// SPDX-License-Identifier: GPL-2.0

//! Keeps a device registered until an rdma_cm ID is wholly gone.
//!
//! `cma_release_dev()` lets the device's removal go on first, and gives back the ID's GID entry
//! second. If it is delayed between the two, the entry outlives its table and the kernel crashes.
//! A claim cannot cover that, since rdma_cm tells of a removal only after all claims are gone.

use crate::sys;
use core::ptr::NonNull;

/// # Invariants
///
/// We own one of the device's registration counts.
pub(super) struct BoundDevice(NonNull<sys::ib_device>);

// SAFETY: Any thread may give the count back.
unsafe impl Send for BoundDevice {}
// SAFETY: A shared reference offers nothing.
unsafe impl Sync for BoundDevice {}

impl BoundDevice {
    /// Returns `None` if the ID has no device.
    ///
    /// # Safety
    ///
    /// `id` must be a live ID, whose IDr lock is held.
    pub(super) unsafe fn of(id: *mut sys::rdma_cm_id) -> Option<Self> {
        // SAFETY: The ID is live, and the lock keeps rdma_cm from binding it meanwhile.
        let device = NonNull::new(unsafe { (*id).device })?;
        // SAFETY: A device stays valid while an ID is bound to it.
        let counted = unsafe { sys::ferry_shim_device_try_get(device.as_ptr()) };
        // INVARIANT: Counted just above.
        counted.then(|| Self(device))
    }
}

impl Drop for BoundDevice {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this gives back a count that we own.
        unsafe { sys::ib_device_put(self.0.as_ptr()) };
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Charging a worker's allocations to the task that asked for the work.

use crate::sys;

/// A task's memory cgroup.
///
/// # Invariants
///
/// The pointer is null, where there are no memory cgroups, or a counted reference to one.
pub(crate) struct MemoryCgroup(*mut sys::mem_cgroup);

// SAFETY: Any thread may give the count back.
unsafe impl Send for MemoryCgroup {}
// SAFETY: Shared access only copies the pointer.
unsafe impl Sync for MemoryCgroup {}

impl MemoryCgroup {
    pub(crate) fn current() -> Self {
        // SAFETY: The running task's own `mm` is stable, and null is accepted.
        // INVARIANT: The call takes our count.
        Self(unsafe { sys::ferry_shim_get_current_memcg() })
    }

    /// Runs `work` with its accounted allocations charged to this cgroup.
    pub(crate) fn charge<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: Our count keeps the cgroup for as long as it is the active one.
        let outer = unsafe { sys::ferry_shim_set_active_memcg(self.0) };
        let result = work();
        // SAFETY: Whoever made `outer` active still keeps it.
        unsafe { sys::ferry_shim_set_active_memcg(outer) };
        result
    }
}

impl Clone for MemoryCgroup {
    fn clone(&self) -> Self {
        // SAFETY: Null is accepted, and else our count keeps the cgroup, so the call gets another.
        unsafe { sys::ferry_shim_get_memcg(self.0) };
        // INVARIANT: That count is the new one's.
        Self(self.0)
    }
}

impl Drop for MemoryCgroup {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this is null or gives back a count that we own.
        unsafe { sys::ferry_shim_put_memcg(self.0) };
    }
}

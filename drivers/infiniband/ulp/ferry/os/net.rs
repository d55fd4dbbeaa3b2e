// SPDX-License-Identifier: GPL-2.0

//! Network namespaces.

use crate::sys;
use kernel::prelude::*;

/// A counted reference to a network namespace.
///
/// # Invariants
///
/// The pointer is a valid `struct net`, of which one count is ours.
#[derive(PartialEq, Eq)]
pub struct NetNamespace(*mut sys::net);

// SAFETY: The count is atomic, and any thread may give it back.
unsafe impl Send for NetNamespace {}
// SAFETY: Shared access only copies the pointer or takes another count.
unsafe impl Sync for NetNamespace {}

impl NetNamespace {
    /// The namespace of the calling task. Fails with `ESRCH` in an interrupt, or late in an exit.
    pub fn current() -> Result<Self> {
        // SAFETY: The call only reads the running task.
        let raw = unsafe { sys::ferry_shim_current_net() };
        if raw.is_null() {
            return Err(ESRCH);
        }
        // SAFETY: Only a task itself changes its `nsproxy`, which holds a count of the namespace.
        // INVARIANT: `get_net` takes our count.
        Ok(Self(unsafe { sys::ferry_shim_get_net(raw) }))
    }

    /// The namespace in which the machine started.
    pub fn initial() -> Self {
        // SAFETY: The initial namespace is never freed.
        // INVARIANT: `get_net` takes our count.
        Self(unsafe { sys::ferry_shim_get_net(sys::ferry_shim_init_net()) })
    }

    /// # Safety
    ///
    /// `raw` must be a namespace whose count is not zero.
    pub(crate) unsafe fn from_raw(raw: *mut sys::net) -> Self {
        // SAFETY: The caller promises that.
        // INVARIANT: `get_net` takes our count.
        Self(unsafe { sys::ferry_shim_get_net(raw) })
    }

    /// Whether it is the initial namespace, in which kernel threads run.
    pub fn is_initial(&self) -> bool {
        // SAFETY: The call only takes the address of a global.
        self.0 == unsafe { sys::ferry_shim_init_net() }
    }

    /// A number that no other namespace has or will have.
    pub(crate) fn id(&self) -> u64 {
        // SAFETY: By the type invariant the namespace is valid.
        unsafe { sys::ferry_shim_net_cookie(self.0) }
    }

    /// Whether the calling task has `CAP_NET_ADMIN` over it. A refusal is not audited.
    pub(crate) fn is_administered_by_caller(&self) -> bool {
        // SAFETY: By the type invariant the namespace is valid, and it holds its user namespace.
        unsafe { sys::ferry_shim_may_administer_net(self.0) }
    }

    pub(crate) fn as_ptr(&self) -> *mut sys::net {
        self.0
    }
}

impl Clone for NetNamespace {
    fn clone(&self) -> Self {
        // SAFETY: By the type invariant the count is not zero.
        // INVARIANT: `get_net` takes the clone's count.
        Self(unsafe { sys::ferry_shim_get_net(self.0) })
    }
}

impl Drop for NetNamespace {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this gives back a count that we own.
        unsafe { sys::ferry_shim_put_net(self.0) };
    }
}

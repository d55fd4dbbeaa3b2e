// SPDX-License-Identifier: GPL-2.0

//! What a device has failed to destroy, and the memory that it may therefore still use.

use super::{
    Claim,
    Device, //
};
use crate::{
    os::ModuleRef,
    sys, //
};
use kernel::{
    module::this_module,
    prelude::*, //
};

/// What is never freed because a device did not give it back.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Leaks {
    /// Queue pairs, completion queues, regions and domains.
    pub objects: u64,
    /// The buffers and pages that those had.
    pub bytes: u64,
}

impl Device {
    /// Sleeps, as the two below do.
    pub(crate) fn leaks(&self) -> Leaks {
        *self.leaks.lock()
    }

    pub(super) fn count_leaked_bytes(&self, bytes: usize) {
        self.leaks.lock().bytes += bytes as u64;
    }

    pub(super) fn count_leak(&self, object: &str, error: Error) {
        let mut leaks = self.leaks.lock();
        if leaks.objects == 0 {
            pr_err!(
                "a device did not destroy a {object} ({error:?}), so its memory is never freed\n"
            );
        }
        leaks.objects += 1;
    }
}

impl Claim {
    /// A leaked queue or domain still points to our handlers or our name, so this keeps the module
    /// until the device is deleted. A client's `remove` comes too early: it is also called for a move
    /// to another namespace.
    pub(super) fn count_leak_and_stay(&self, object: &str, error: Error) {
        self.count_leak(object, error);
        let Some(module) = ModuleRef::try_new(this_module::<crate::LocalModule>()) else {
            return;
        };
        // SAFETY: The claim keeps the device registered, and the count keeps the action's code.
        // If this fails, the module stays for good.
        unsafe { sys::ferry_shim_on_deletion(self.as_raw(), Some(release_module)) };
        core::mem::forget(module);
    }
}

/// # Safety
///
/// It must be called once for each count that [`Claim::count_leak_and_stay`] forgot.
unsafe extern "C" fn release_module(_: *mut c_void) {
    // SAFETY: The caller promises that we own a count.
    unsafe { sys::ferry_shim_module_put(this_module::<crate::LocalModule>().as_ptr()) };
}

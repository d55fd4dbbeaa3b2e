// SPDX-License-Identifier: GPL-2.0

//! A completion whose wait has a time-out, which the kernel crate's lacks.

use crate::sys;
use kernel::{
    prelude::*,
    time::Jiffies,
    types::Opaque, //
};

#[pin_data]
pub(crate) struct Completion {
    #[pin]
    raw: Opaque<sys::completion>,
}

// SAFETY: A completion belongs to no thread.
unsafe impl Send for Completion {}
// SAFETY: A completion does its own locking.
unsafe impl Sync for Completion {}

impl Completion {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            raw <- Opaque::ffi_init(|slot| {
                // SAFETY: `slot` is valid for writing, and stays where it is.
                unsafe { sys::ferry_shim_init_completion(slot) }
            }),
        })
    }

    /// Ends every wait, now and later. Works in any context.
    pub(crate) fn complete(&self) {
        // SAFETY: `raw` is initialized.
        unsafe { sys::complete_all(self.raw.get()) };
    }

    /// Sleeps, whatever signals come. Returns false if the time ran out.
    pub(crate) fn wait(&self, timeout: Jiffies) -> bool {
        // SAFETY: `raw` is initialized.
        unsafe { sys::wait_for_completion_timeout(self.raw.get(), timeout) != 0 }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! From the core's objects, which a verb is given, to the adapter and its numbers.

use super::Adapter;
use crate::sys;
use kernel::sync::atomic::Atomic;

pub(super) const PORT: u32 = 1;

/// A device of the core, which comes first, with its adapter.
#[repr(C)]
pub(super) struct Registered {
    raw: sys::ib_device,
    pub(super) adapter: *const Adapter,
}

/// # Safety
///
/// `device` must be that of a [`Device`](super::Device) which outlives `'a`, as it does any verb.
pub(super) unsafe fn adapter_of<'a>(device: *mut sys::ib_device) -> &'a Adapter {
    // SAFETY: By the invariant of `Device`, this is a `Registered` whose adapter is alive.
    unsafe { &*(*device.cast::<Registered>()).adapter }
}

/// An object of the core, which comes first, with its number in the model.
#[repr(C)]
pub(super) struct Object<T> {
    pub(super) raw: T,
    pub(super) number: u32,
    /// The connection manager's references to a queue pair.
    pub(super) references: Atomic<u32>,
}

/// # Safety
///
/// `raw` must be the start of an [`Object`].
pub(super) unsafe fn number_of<T>(raw: *mut T) -> u32 {
    // SAFETY: The caller promises the type, and the number never changes once it is in use.
    unsafe { (*raw.cast::<Object<T>>()).number }
}

// SPDX-License-Identifier: GPL-2.0

//! The opaque pointers that C holds, and the Rust values behind them.

use core::mem::ManuallyDrop;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// An opaque type whose pointers each own a `KBox`.
pub(super) trait Boxed {
    type Value;
}

/// An opaque type whose pointers each stand for a count of an `Arc`.
pub(super) trait Counted {
    type Value;
}

pub(super) fn from_box<H: Boxed>(value: KBox<H::Value>) -> *mut H {
    KBox::into_raw(value).cast()
}

pub(super) fn new<H: Boxed>(value: H::Value) -> Result<*mut H> {
    Ok(from_box(KBox::new(value, GFP_KERNEL_ACCOUNT)?))
}

/// # Safety
///
/// `handle` must come from [`from_box`], and be neither taken nor used by [`get_mut`] during `'a`.
pub(super) unsafe fn get<'a, H: Boxed>(handle: *mut H) -> &'a H::Value {
    // SAFETY: The caller promises a live box with no writer.
    unsafe { &*handle.cast() }
}

/// # Safety
///
/// `handle` must come from [`from_box`], and have no other user during `'a`.
pub(super) unsafe fn get_mut<'a, H: Boxed>(handle: *mut H) -> &'a mut H::Value {
    // SAFETY: The caller promises a live box with no other user.
    unsafe { &mut *handle.cast() }
}

/// # Safety
///
/// `handle` must be null, or come from [`from_box`] and not be used again.
pub(super) unsafe fn take<H: Boxed>(handle: *mut H) -> Option<KBox<H::Value>> {
    // SAFETY: The caller hands over the box.
    (!handle.is_null()).then(|| unsafe { KBox::from_raw(handle.cast()) })
}

/// Gives the count to C.
pub(super) fn from_arc<H: Counted>(value: Arc<H::Value>) -> *mut H {
    value.into_raw().cast_mut().cast()
}

/// A handle with no count of its own, which is valid as long as `value` is.
pub(super) fn lend<H: Counted>(value: &Arc<H::Value>) -> *mut H {
    Arc::as_ptr(value).cast_mut().cast()
}

/// # Safety
///
/// `handle` must come from [`from_arc`] or [`lend`], and stay valid while the result is used.
pub(super) unsafe fn arc<H: Counted>(handle: *mut H) -> ManuallyDrop<Arc<H::Value>> {
    // SAFETY: The caller promises a count, which `ManuallyDrop` leaves where it is.
    ManuallyDrop::new(unsafe { Arc::from_raw(handle.cast()) })
}

/// # Safety
///
/// `handle` must be null, or own a count that is not used again.
pub(super) unsafe fn put<H: Counted>(handle: *mut H) {
    if !handle.is_null() {
        // SAFETY: The caller hands over the count.
        drop(unsafe { Arc::<H::Value>::from_raw(handle.cast()) });
    }
}

// SPDX-License-Identifier: GPL-2.0

//! A global that exists only between a module's start and its end.

use core::{
    marker::PhantomData,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        rcu, //
    }, //
};

/// A `static` slot that any context can read, filled for as long as a [`Publication`] lives.
///
/// # Invariants
///
/// `value` is null, or comes from a `KBox` that is freed only after `value` was cleared and an RCU
/// grace period has passed.
pub(crate) struct Published<T> {
    value: Atomic<*mut T>,
    _owns: PhantomData<T>,
}

impl<T: Send + Sync> Published<T> {
    pub(crate) const fn new() -> Self {
        Self {
            value: Atomic::new(ptr::null_mut()),
            _owns: PhantomData,
        }
    }

    /// Fills the slot. Fails with `EBUSY` if it is full.
    pub(crate) fn publish(&'static self, value: T) -> Result<Publication<T>> {
        let value = KBox::into_raw(KBox::new(value, GFP_KERNEL)?);
        // INVARIANT: Only the `Publication` frees the box.
        if self.value.cmpxchg(ptr::null_mut(), value, Release).is_err() {
            // SAFETY: `value` came from `into_raw` above, and nobody else has seen it.
            drop(unsafe { KBox::from_raw(value) });
            return Err(EBUSY);
        }
        Ok(Publication(self))
    }

    /// Calls `reader`, which must not sleep, if the slot is full.
    pub(crate) fn with<R>(&self, reader: impl FnOnce(&T) -> R) -> Option<R> {
        let _rcu = rcu::read_lock();
        // SAFETY: By the type invariant, the value outlives this RCU read-side section.
        unsafe { self.value.load(Acquire).as_ref() }.map(reader)
    }
}

impl<T: Send + Sync + Clone> Published<T> {
    /// Fails with `ENODEV` if the slot is empty.
    pub(crate) fn get(&self) -> Result<T> {
        self.with(T::clone).ok_or(ENODEV)
    }
}

/// Empties its slot and drops the value when it is dropped, which sleeps.
///
/// # Invariants
///
/// The slot is full, and this is its only `Publication`.
pub(crate) struct Publication<T: 'static>(&'static Published<T>);

impl<T> core::ops::Deref for Publication<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the type invariant, the slot stays full until `self` is dropped.
        unsafe { &*self.0.value.load(Relaxed) }
    }
}

impl<T> Drop for Publication<T> {
    fn drop(&mut self) {
        let value = self.0.value.xchg(ptr::null_mut(), Relaxed);
        rcu::synchronize_rcu();
        // SAFETY: The slot was full, so `value` came from a `KBox`, and its readers have left.
        drop(unsafe { KBox::from_raw(value) });
    }
}

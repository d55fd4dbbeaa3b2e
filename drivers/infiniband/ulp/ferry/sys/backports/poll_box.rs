// SPDX-License-Identifier: GPL-2.0

//! A `PollCondVar` that can be dropped without waiting for RCU.

use core::{
    mem::MaybeUninit,
    ops::Deref,
    ptr::NonNull, //
};
use kernel::{
    alloc::AllocError,
    bindings,
    prelude::*,
    sync::{
        poll::PollCondVar,
        LockClassKey, //
    }, //
};

// Its fields are private. At this size it is its wait queue and nothing else.
static_assert!(size_of::<PollCondVar>() == size_of::<bindings::wait_queue_head>());

/// Generic, since not all that `pin_data` makes is `#[inline]`.
#[pin_data]
#[repr(C)]
struct Inner<T> {
    #[pin]
    condvar: T,
    rcu: MaybeUninit<bindings::callback_head>,
}

/// A `PollCondVar` on the heap.
///
/// # Invariants
///
/// Owns the pinned `Inner`, which came from `kmalloc`.
pub struct PollCondVarBox(NonNull<Inner<PollCondVar>>);

// SAFETY: It owns a `PollCondVar`, which is `Send`, and only `drop` touches the rest.
unsafe impl Send for PollCondVarBox {}
// SAFETY: Shared access reaches only the `PollCondVar`, which is `Sync`.
unsafe impl Sync for PollCondVarBox {}

impl PollCondVarBox {
    /// As `PollCondVar::new`.
    #[inline]
    pub fn new(name: &'static CStr, key: Pin<&'static LockClassKey>) -> Result<Self, AllocError> {
        let inner = pin_init!(Inner {
            condvar <- PollCondVar::new(name, key),
            rcu: MaybeUninit::uninit(),
        });
        let inner = KBox::pin_init(inner, GFP_KERNEL).map_err(|_| AllocError)?;
        // SAFETY: Nothing moves out of the allocation.
        let inner = KBox::leak(unsafe { Pin::into_inner_unchecked(inner) });
        // INVARIANT: The box has given up its allocation.
        Ok(Self(inner.into()))
    }
}

impl Deref for PollCondVarBox {
    type Target = PollCondVar;

    #[inline]
    fn deref(&self) -> &PollCondVar {
        // SAFETY: By the type invariant it is valid while `self` is.
        unsafe { &self.0.as_ref().condvar }
    }
}

impl Drop for PollCondVarBox {
    #[inline]
    fn drop(&mut self) {
        let inner = self.0.as_ptr();
        // SAFETY: `Inner` starts with the wait queue. This detaches epoll from it.
        unsafe { bindings::__wake_up_pollfree(inner.cast()) };
        // SAFETY: We own the allocation, and `rcu` is inside it. epoll looks at a detached queue
        // only under RCU, so this stands in for the rest of `PollCondVar`'s destructor.
        unsafe { bindings::kvfree_call_rcu((&raw mut (*inner).rcu).cast(), inner.cast()) };
    }
}

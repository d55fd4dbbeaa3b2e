// SPDX-License-Identifier: GPL-2.0

//! Where `poll` waits, with what `PollCondVar` lacks: wake-ups that name their events, and an order.
//!
//! io_uring gives a request to a worker thread once it has been woken 127 times in vain. So a write
//! must not wake for an arrival, and a read must not lose every message to newer ones.

use crate::sys;
use core::ptr;
use kernel::{
    bindings,
    fs::File,
    prelude::*,
    static_lock_class,
    sync::poll::{
        PollCondVar,
        PollCondVarBox,
        PollTable, //
    }, //
};

// Its fields are private. At this size it is its wait queue and nothing else.
static_assert!(size_of::<PollCondVar>() == size_of::<bindings::wait_queue_head>());

pub(crate) struct PollQueue(PollCondVarBox);

impl PollQueue {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(PollCondVarBox::new(
            c"PollQueue",
            static_lock_class!(),
        )?))
    }

    fn head(&self) -> *mut bindings::wait_queue_head {
        ptr::from_ref::<PollCondVar>(&self.0).cast_mut().cast()
    }

    /// Has the caller of `poll` wait behind the earlier ones, and returns the events that it asks about.
    ///
    /// It waits whatever those are, since epoll can change them without coming here again.
    #[inline]
    pub(crate) fn register(&self, file: &File, table: &PollTable<'_>) -> u32 {
        // SAFETY: `PollTable` is transparent over a pointer that is null or valid.
        let raw = unsafe { (*ptr::from_ref(table).cast::<*const bindings::poll_table>()).as_ref() };
        let Some(&bindings::poll_table { _qproc, _key }) = raw else {
            return !0;
        };
        if _qproc.is_some() {
            table.register_wait(file, &self.0);
            // SAFETY: `head` is an initialized wait queue. Any order of its entries is valid, since
            // every wake-up goes through them all.
            unsafe { sys::ferry_shim_move_first_waiter_last(self.head()) };
        }
        _key
    }

    /// Wakes those who ask about any of `events`, which have come about. Works in any context.
    pub(crate) fn wake(&self, events: u32) {
        // SAFETY: `head` is an initialized wait queue.
        unsafe { sys::ferry_shim_wake_up_all_poll(self.head(), events) };
    }

    /// Has everybody look at the file again. Works in any context.
    pub(crate) fn wake_all(&self) {
        self.0.notify_all();
    }
}

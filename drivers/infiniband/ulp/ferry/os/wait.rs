// SPDX-License-Identifier: GPL-2.0

//! Wait queues, for conditions that no single lock guards.

use super::{
    now_ms,
    time::jiffies_until, //
};
use crate::sys;
use kernel::{
    prelude::*,
    task::{
        MAX_SCHEDULE_TIMEOUT,
        TASK_INTERRUPTIBLE,
        TASK_UNINTERRUPTIBLE, //
    },
    types::Opaque, //
};

const TASK_KILLABLE: c_int = TASK_UNINTERRUPTIBLE | kernel::bindings::TASK_WAKEKILL as c_int;

fn is_killed() -> bool {
    // SAFETY: The running task is valid.
    unsafe { sys::ferry_shim_fatal_signal_pending(current!().as_ptr()) }
}

#[pin_data]
pub(crate) struct WaitQueue {
    #[pin]
    head: Opaque<sys::wait_queue_head>,
}

// SAFETY: A wait queue belongs to no thread.
unsafe impl Send for WaitQueue {}
// SAFETY: A wait queue does its own locking.
unsafe impl Sync for WaitQueue {}

impl WaitQueue {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writing, and stays where it is.
            head <- Opaque::ffi_init(|slot| unsafe { sys::ferry_shim_init_waitqueue_head(slot) }),
        })
    }

    /// Has every waiter look at its condition again. Works in any context.
    pub(crate) fn wake_all(&self) {
        // SAFETY: `head` is initialized.
        unsafe {
            if sys::ferry_shim_wq_has_sleeper(self.head.get()) {
                sys::ferry_shim_wake_up_all(self.head.get());
            }
        }
    }

    /// Sleeps until `done`, which must not sleep. Fails with `ETIME` at `deadline`, a value of
    /// [`now_ms`], and with `ERESTARTSYS` on a signal.
    pub(crate) fn wait(&self, deadline: Option<u64>, mut done: impl FnMut() -> bool) -> Result {
        self.wait_in(TASK_INTERRUPTIBLE, deadline, &mut done)
    }

    /// As [`WaitQueue::wait`], but only a fatal signal ends it, with `EINTR`.
    pub(crate) fn wait_killable(
        &self,
        deadline: Option<u64>,
        mut done: impl FnMut() -> bool,
    ) -> Result {
        self.wait_in(TASK_KILLABLE, deadline, &mut done)
    }

    /// As [`WaitQueue::wait`], whatever signals come. Returns false if the time ran out.
    pub(crate) fn wait_uninterruptible(
        &self,
        deadline: Option<u64>,
        mut done: impl FnMut() -> bool,
    ) -> bool {
        self.wait_in(TASK_UNINTERRUPTIBLE, deadline, &mut done)
            .is_ok()
    }

    fn wait_in(
        &self,
        state: c_int,
        deadline: Option<u64>,
        done: &mut dyn FnMut() -> bool,
    ) -> Result {
        let entry = Opaque::<sys::wait_queue_entry>::uninit();
        // SAFETY: `entry` is valid for writing, and does not move.
        unsafe { sys::init_wait(entry.get()) };
        let result = loop {
            // SAFETY: Both are initialized, and `finish_wait` unlinks `entry` before it goes.
            unsafe { sys::prepare_to_wait(self.head.get(), entry.get(), state) };
            if done() {
                break Ok(());
            } else if state == TASK_INTERRUPTIBLE && current!().signal_pending() {
                break Err(ERESTARTSYS);
            } else if state == TASK_KILLABLE && is_killed() {
                break Err(EINTR);
            } else if deadline.is_some_and(|deadline| now_ms() >= deadline) {
                break Err(ETIME);
            }
            let timeout = deadline.map_or(MAX_SCHEDULE_TIMEOUT, |at| jiffies_until(at) as c_long);
            // SAFETY: The call takes any time-out that is not negative.
            unsafe { sys::schedule_timeout(timeout) };
        };
        // SAFETY: Both are initialized.
        unsafe { sys::finish_wait(self.head.get(), entry.get()) };
        result
    }
}

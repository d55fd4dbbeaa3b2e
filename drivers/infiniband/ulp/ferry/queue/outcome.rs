// SPDX-License-Identifier: GPL-2.0

//! How an operation comes back.

use crate::{
    os::WaitQueue,
    verbs::Payload, //
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};

/// An operation or a grant that has ended.
pub struct Sent {
    /// What the sender gave to [`crate::Channel::send`] or [`crate::Channel::grant`].
    pub tag: u64,
    /// The sender's memory.
    pub payload: Payload,
    /// On failure, the errno of what ended the connection.
    pub result: Result,
}

/// An operation or a grant that was not accepted.
pub struct Refused {
    /// `ERANGE` for a [`crate::PageList`] of more than [`crate::Config::max_pages`], or one with gaps and more entries
    /// than the device can gather, which for a grant is one. On UC any such list counts as having gaps, and with bounce buffers
    /// one with parts of pages does, and no entry may be longer than `dma_max_mapping_size()`. Else `EAGAIN` if the backlog is full, `ENOTCONN`, `EPIPE` after a
    /// shutdown or while a closed peer sends what it has left, `ECANCELED` after closing, the errno of
    /// the connection's failure, or one that `Documentation/abi.rst` gives for a bad operation. Memory
    /// of another device or domain is `EINVAL`, and a buffer of a device that has gone `ENODEV`.
    pub error: Error,
    /// The caller's memory.
    pub payload: Payload,
}

/// Drops the payload.
impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        refused.error
    }
}

/// The end of an operation whose owner reaps it.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    pub(crate) tag: u64,
    pub(crate) len: u32,
    pub(crate) result: Result,
}

/// Who gets an operation back.
#[derive(Default)]
pub(crate) enum Recipient {
    /// Only a flush tells of its failure.
    #[default]
    Nobody,
    Handler,
    /// It leaves an [`Outcome`], unless it is quiet and succeeds.
    Reaper,
    Task(Arc<Waiter>),
}

/// Where an operation goes back to a task that waits for it.
#[pin_data]
pub(crate) struct Waiter {
    #[pin]
    sent: SpinLockIrq<Option<Sent>>,
    #[pin]
    done: WaitQueue,
}

impl Waiter {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let waiter = pin_init!(Self {
            sent <- new_spinlock_irq!(None, "Waiter::sent"),
            done <- WaitQueue::new(),
        });
        Arc::pin_init(waiter, GFP_KERNEL)
    }

    pub(super) fn finish(&self, sent: Sent) {
        *self.sent.lock() = Some(sent);
        self.done.wake_all();
    }

    /// Sleeps, whatever signals come. Returns `None` if the time ran out.
    pub(crate) fn wait(&self, deadline: Option<u64>) -> Option<Sent> {
        self.done
            .wait_uninterruptible(deadline, || self.sent.lock().is_some());
        self.sent.lock().take()
    }
}

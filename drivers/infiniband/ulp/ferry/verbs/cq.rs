// SPDX-License-Identifier: GPL-2.0

//! Completion queues, and what the device reports through them.

use super::ProtectionDomain;
use crate::sys;
use core::ptr;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::Arc, //
};

/// How a request ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status {
    /// An `enum ib_wc_status`.
    pub code: u32,
    /// The device's own code for a failure.
    pub vendor: u32,
}

impl Status {
    pub(crate) const SUCCESS: u32 = sys::IB_WC_SUCCESS;
    pub(crate) const LOCAL_LENGTH: u32 = sys::IB_WC_LOC_LEN_ERR;
    pub(crate) const LOCAL_OPERATION: u32 = sys::IB_WC_LOC_QP_OP_ERR;
    pub(crate) const FLUSHED: u32 = sys::IB_WC_WR_FLUSH_ERR;
    pub(crate) const LOCAL_ACCESS: u32 = sys::IB_WC_LOC_ACCESS_ERR;
    pub(crate) const INVALID_REQUEST: u32 = sys::IB_WC_REM_INV_REQ_ERR;
    pub(crate) const REMOTE_ACCESS: u32 = sys::IB_WC_REM_ACCESS_ERR;
    pub(crate) const REMOTE_OPERATION: u32 = sys::IB_WC_REM_OP_ERR;
    pub(crate) const RETRIES_EXCEEDED: u32 = sys::IB_WC_RETRY_EXC_ERR;
    pub(crate) const RNR_RETRIES_EXCEEDED: u32 = sys::IB_WC_RNR_RETRY_EXC_ERR;
    pub(crate) const GENERAL: u32 = sys::IB_WC_GENERAL_ERR;

    pub(crate) const fn new(code: u32) -> Self {
        Self { code, vendor: 0 }
    }

    #[inline]
    pub(super) fn of(completion: &sys::ib_wc) -> Self {
        let (code, vendor) = (completion.status, completion.vendor_err);
        Self {
            code,
            vendor: if code == Self::SUCCESS { 0 } else { vendor },
        }
    }

    #[inline]
    pub(crate) fn is_success(self) -> bool {
        self.code == Self::SUCCESS
    }
}

/// An `enum ib_event_type`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Event(pub u32);

impl Event {
    pub(crate) const ACCESS_VIOLATION: Self = Self(sys::IB_EVENT_QP_ACCESS_ERR);
    pub(crate) const INVALID_REQUEST: Self = Self(sys::IB_EVENT_QP_REQ_ERR);
    pub(crate) const DEVICE_FATAL: Self = Self(sys::IB_EVENT_DEVICE_FATAL);
    pub(crate) const FATAL: Self = Self(sys::IB_EVENT_QP_FATAL);
    pub(crate) const FIRST_PACKET: Self = Self(sys::IB_EVENT_COMM_EST);
    pub(crate) const LID_CHANGE: Self = Self(sys::IB_EVENT_LID_CHANGE);
}

/// One of the two queues of a queue pair. Each completes on a CQ of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Send,
    Receive,
}

/// Hears from a queue pair and its completion queues.
///
/// The calls come in any context, hard interrupts included, with the provider's locks held, and
/// even from inside a post. They may take no lock that is held around a verb.
pub(crate) trait QueueEvents: Send + Sync {
    /// A completion arrived on that side's CQ, which is no longer armed.
    fn completion(&self, side: Side);
    /// The queue pair cannot go on.
    fn fatal(&self, event: Event);
    /// Something else has happened to it.
    fn notice(&self, _event: Event) {}
}

type Context = (Arc<dyn QueueEvents>, Side);

/// # Invariants
///
/// `raw` is a completion queue that we own, whose context is `events`.
pub(super) struct CompletionQueue {
    raw: *mut sys::ib_cq,
    events: Arc<Context>,
    pd: Arc<ProtectionDomain>,
}

impl CompletionQueue {
    /// The queue starts unarmed. `vector` is taken modulo the number that the device has.
    pub(super) fn new(
        pd: Arc<ProtectionDomain>,
        entries: u32,
        vector: u32,
        events: Context,
    ) -> Result<Self> {
        let events = Arc::new(events, GFP_KERNEL)?;
        let attr = sys::ib_cq_init_attr {
            cqe: entries.max(1),
            comp_vector: vector
                .checked_rem(pd.claim().completion_vectors())
                .unwrap_or(0),
            flags: 0,
        };
        // SAFETY: The claim keeps the device usable, and `events` outlives the queue.
        let raw = from_err_ptr(unsafe {
            sys::ferry_shim_create_cq(
                pd.claim().as_raw(),
                Some(on_completion),
                Some(on_event),
                Arc::as_ptr(&events).cast_mut().cast(),
                &attr,
            )
        })?;
        // INVARIANT: The queue is new.
        Ok(Self { raw, events, pd })
    }

    pub(super) fn as_raw(&self) -> *mut sys::ib_cq {
        self.raw
    }

    pub(super) fn pd(&self) -> &Arc<ProtectionDomain> {
        &self.pd
    }

    /// The context for [`on_event`], valid for as long as `self` lives.
    pub(super) fn context(&self) -> *mut c_void {
        ptr::from_ref::<Context>(&self.events).cast_mut().cast()
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: We own the queue. The call refuses one that a queue pair still uses, and no
        // handler runs once it has succeeded.
        let destroyed = unsafe { sys::ib_destroy_cq_user(self.raw, ptr::null_mut()) };
        if let Err(error) = to_result(destroyed) {
            self.pd
                .claim()
                .count_leak_and_stay("completion queue", error);
            // The handlers of the queue, and of its queue pair, can still be called.
            core::mem::forget(self.events.clone());
        }
    }
}

/// # Safety
///
/// `context` must come from a live [`CompletionQueue`].
unsafe extern "C" fn on_completion(_cq: *mut sys::ib_cq, context: *mut c_void) {
    // SAFETY: The context is the queue's `events`, which outlives the queue.
    let (events, side) = unsafe { &*context.cast::<Context>() };
    events.completion(*side);
}

/// # Safety
///
/// `event` must be valid, and `context` must come from a live [`CompletionQueue`].
pub(super) unsafe extern "C" fn on_event(event: *mut sys::ib_event, context: *mut c_void) {
    // SAFETY: The provider lends us the event. The context is the queue's `events`, which outlives
    // the queue and its queue pair.
    let (event, (events, _)) = unsafe { ((*event).event, &*context.cast::<Context>()) };
    if let sys::IB_EVENT_CQ_ERR
    | sys::IB_EVENT_QP_FATAL
    | sys::IB_EVENT_QP_REQ_ERR
    | sys::IB_EVENT_QP_ACCESS_ERR
    | sys::IB_EVENT_DEVICE_FATAL = event
    {
        events.fatal(Event(event));
    } else {
        events.notice(Event(event));
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The life of a queue pair. `send.rs`, `recv.rs` and `poll.rs` move the requests.

use super::{
    cq::{
        on_event,
        CompletionQueue, //
    },
    page_io::WINDOW_REQUESTS,
    recv::ReceiveQueue,
    send::SendQueue,
    CmId,
    Finished,
    Limits,
    Probe,
    ProtectionDomain,
    QueueEvents,
    POLL_BATCH, //
};
use crate::sys;
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::Arc, //
};

/// No device attribute tells the inline limit, so these are tried in turn.
const INLINE_SIZES: [u32; 3] = [128, 64, 0];

/// Inline room widens every slot, and mlx5 logs each queue that it finds too large.
const MAX_INLINE_QUEUE_BYTES: u64 = 256 << 10;

/// The sizes of a queue pair. They are kept exactly, even if the provider rounds them up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Capacity {
    /// UC, and not RC.
    pub(crate) unreliable: bool,
    pub(crate) sends: u32,
    pub(crate) receives: u32,
    pub(crate) send_segments: u32,
    pub(crate) recv_segments: u32,
    /// The most pages that a window covers, or 0 for no windows.
    pub(crate) window_pages: u32,
    /// `None` takes the device's vectors in turn.
    pub(crate) vector: Option<u32>,
}

impl Capacity {
    pub(super) fn requests_per_send(&self) -> u32 {
        1 + if self.window_pages > 0 {
            WINDOW_REQUESTS
        } else {
            0
        }
    }
}

/// A connected queue pair, its completion queues, and the buffers that are posted on it.
///
/// Methods that say so sleep, and so does dropping it. The others work in any context.
///
/// # Invariants
///
/// `raw` is a queue pair that we own and that completes on `cq` and `send_cq`. It is null only
/// within [`QueuePair::destroy`]. Each request that the device may be working on is in `sends` or
/// `receives`.
pub(crate) struct QueuePair {
    pub(super) raw: *mut sys::ib_qp,
    pub(super) sends: SendQueue,
    pub(super) receives: ReceiveQueue,
    /// Requests that keep their slot although the device refused them.
    pub(super) refused: usize,
    pub(super) unreliable: bool,
    /// For receives. It comes after `sends`, whose windows must go before its domain.
    pub(super) cq: CompletionQueue,
    /// Apart, so that it need not be armed while nobody waits for a send.
    pub(super) send_cq: CompletionQueue,
    pub(super) sends_first: bool,
    /// The connection manager's handle, if it is in charge of the states.
    manager: Option<CmId>,
    in_reset: bool,
    port: u32,
    probe: Arc<Probe>,
}

// SAFETY: The verbs may be called from any thread, and the pointers in the request chain refer only
// to memory that this value owns.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// Creates a queue pair in the RESET state. Sleeps.
    pub(crate) fn new(
        pd: Arc<ProtectionDomain>,
        port: u32,
        capacity: Capacity,
        events: Arc<dyn QueueEvents>,
    ) -> Result<KBox<Self>> {
        Self::create(pd, port, capacity, events, None)
    }

    /// Creates a queue pair, ready for receives, that `manager` connects. Sleeps.
    pub(crate) fn managed(
        pd: Arc<ProtectionDomain>,
        manager: CmId,
        capacity: Capacity,
        events: Arc<dyn QueueEvents>,
    ) -> Result<KBox<Self>> {
        Self::create(pd, manager.port(), capacity, events, Some(manager))
    }

    fn create(
        pd: Arc<ProtectionDomain>,
        port: u32,
        capacity: Capacity,
        events: Arc<dyn QueueEvents>,
        mut manager: Option<CmId>,
    ) -> Result<KBox<Self>> {
        pd.claim().transport(port)?;
        let mut sends = SendQueue::new(&capacity, !pd.claim().limits().iwarp)?;
        let receives = ReceiveQueue::new(&capacity)?;
        // Every request can complete at once, as happens in a flush.
        let requests = capacity
            .sends
            .checked_mul(capacity.requests_per_send())
            .ok_or(EINVAL)?;
        let vector = capacity
            .vector
            .unwrap_or_else(|| pd.claim().next_completion_vector());
        let send_cq = CompletionQueue::new(pd.clone(), requests, vector, events.clone())?;
        let cq = CompletionQueue::new(pd, capacity.receives, vector, events)?;

        let probe = Probe::new()?;
        let mut created = Err(EINVAL);
        let modest =
            |&inline: &u32| u64::from(inline) * u64::from(requests) <= MAX_INLINE_QUEUE_BYTES;
        for inline in INLINE_SIZES.into_iter().filter(modest) {
            let mut attr = sys::ib_qp_init_attr {
                event_handler: Some(on_event),
                qp_context: cq.context(),
                send_cq: send_cq.as_raw(),
                recv_cq: cq.as_raw(),
                cap: sys::ib_qp_cap {
                    max_send_wr: requests,
                    max_recv_wr: capacity.receives,
                    max_send_sge: capacity.send_segments,
                    max_recv_sge: capacity.recv_segments,
                    max_inline_data: inline,
                    max_rdma_ctxs: 0,
                },
                sq_sig_type: sys::IB_SIGNAL_REQ_WR,
                qp_type: if capacity.unreliable {
                    sys::IB_QPT_UC
                } else {
                    sys::IB_QPT_RC
                },
                port_num: port,
                ..Default::default()
            };
            // SAFETY: The completion queues hold the domain and the context. They outlive the
            // pair, which `destroy_in_place` ends as the manager demands.
            created = unsafe {
                match &mut manager {
                    Some(manager) => manager.create_qp(cq.pd(), &mut attr),
                    None => from_err_ptr(sys::ferry_shim_create_qp(cq.pd().as_raw(), &mut attr)),
                }
            };
            if created.is_ok() {
                sends.inline_limit = inline.min(attr.cap.max_inline_data) as usize;
                break;
            }
        }
        // INVARIANT: The queue pair is new, and nothing is posted.
        let mut pair = Self {
            raw: created?,
            sends,
            receives,
            refused: 0,
            unreliable: capacity.unreliable,
            cq,
            send_cq,
            sends_first: false,
            in_reset: manager.is_none(),
            manager,
            port,
            probe,
        };
        // SAFETY: `destroy_in_place` detaches it before the queue pair goes.
        unsafe { pair.probe.attach(pair.raw) };
        pair.renew_windows()?;
        Ok(KBox::new(pair, GFP_KERNEL_ACCOUNT)?)
    }

    pub(crate) fn pd(&self) -> &Arc<ProtectionDomain> {
        self.cq.pd()
    }

    pub(crate) fn limits(&self) -> &Limits {
        self.pd().claim().limits()
    }

    pub(crate) fn manager(&mut self) -> Option<&mut CmId> {
        self.manager.as_mut()
    }

    pub(crate) fn number(&self) -> u32 {
        // SAFETY: We own the queue pair, whose number never changes.
        unsafe { (*self.raw).qp_num }
    }

    pub(crate) fn port(&self) -> u32 {
        self.port
    }

    /// Whether the GID that it was connected from has left the table. It can then neither send nor
    /// acknowledge, even if the address comes back.
    pub(crate) fn has_lost_source(&self) -> bool {
        // SAFETY: We own the queue pair. Only connecting it changes this field.
        let source = unsafe { (*self.raw).av_sgid_attr };
        if source.is_null() {
            return false;
        }
        let mut now = sys::ib_gid::default();
        // SAFETY: The queue pair holds the entry, whose fields never change. The call checks the
        // port and the index, and does not sleep.
        unsafe {
            let (port, index) = ((*source).port_num, (*source).index.into());
            match sys::rdma_query_gid((*source).device, port, index, &mut now) {
                0 => now.raw != (*source).gid.raw,
                // On InfiniBand each refresh of the table takes every entry out for a moment.
                _ => (*source).gid_type != sys::IB_GID_TYPE_IB,
            }
        }
    }

    /// Returns `None` on iWARP, which has no packet sequence numbers to ask for.
    pub(crate) fn probe(&self) -> Option<Arc<Probe>> {
        (!self.pd().claim().limits().iwarp).then(|| self.probe.clone())
    }

    /// Moves to the state in `attr`. Sleeps.
    ///
    /// # Safety
    ///
    /// What `mask` selects of `attr` must be valid for this device.
    pub(super) unsafe fn modify(&mut self, attr: &mut sys::ib_qp_attr, mask: u32) -> Result {
        let mask = (mask | sys::IB_QP_STATE) as c_int;
        // SAFETY: We own the queue pair, and the caller vouches for the attributes.
        to_result(unsafe { sys::ib_modify_qp(self.raw, attr, mask) })?;
        self.in_reset = attr.qp_state == sys::IB_QPS_RESET;
        Ok(())
    }

    fn enter(&mut self, qp_state: sys::ib_qp_state) -> Result {
        if self.in_reset {
            return Ok(());
        }
        let mut attr = sys::ib_qp_attr {
            qp_state,
            ..Default::default()
        };
        // SAFETY: Nothing but the state is selected.
        unsafe { self.modify(&mut attr, 0) }
    }

    /// Moves to the error state, in which the device completes all requests as flushed. Sleeps.
    pub(crate) fn flush(&mut self) -> Result {
        if let Some(manager) = &mut self.manager {
            // On iWARP this only starts a graceful close.
            manager.disconnect();
        }
        self.enter(sys::IB_QPS_ERR)
    }

    /// As [`QueuePair::flush`], with no graceful close first. In one, siw keeps its READs until the
    /// peer answers. Sleeps.
    pub(crate) fn cut_off(&mut self) -> Result {
        self.enter(sys::IB_QPS_ERR)?;
        self.flush()
    }

    /// Moves to the RESET state, and gives back every request that is left as flushed. Sleeps.
    pub(crate) fn reset(&mut self, mut take: impl FnMut(Finished<'_>)) -> Result {
        self.empty_completion_queues(&mut take);
        let used = !self.in_reset;
        self.enter(sys::IB_QPS_RESET)?;
        if used {
            // rxe's requester can put it back into the error state while the first call waits for it.
            self.in_reset = false;
            self.enter(sys::IB_QPS_RESET)?;
        }
        self.empty_completion_queues(&mut take);
        // SAFETY: In the RESET state the device has forgotten all requests.
        unsafe { self.abandon(take) };
        self.renew_windows()
    }

    /// Frees the queue pair, and gives back every request that is left as flushed. Sleeps.
    ///
    /// Returns the manager's handle where that can outlive it, to finish disconnecting.
    pub(crate) fn destroy(mut self: KBox<Self>, take: impl FnMut(Finished<'_>)) -> Option<CmId> {
        self.destroy_in_place(take);
        self.manager.take()
    }

    fn destroy_in_place(&mut self, mut take: impl FnMut(Finished<'_>)) {
        if self.raw.is_null() {
            return;
        }
        self.probe.detach();
        // An iWARP handle holds a reference to its queue pair, which destroying that waits for.
        self.manager
            .take_if(|_| self.cq.pd().claim().limits().iwarp);
        // Some providers look at the queue pair when they poll, so this cannot come later.
        self.empty_completion_queues(&mut take);
        let raw = mem::replace(&mut self.raw, ptr::null_mut());
        if let Some(manager) = &mut self.manager {
            manager.forget_qp();
        }
        // SAFETY: We own the queue pair, and no manager uses it any more.
        let destroyed = to_result(unsafe { sys::ferry_shim_destroy_qp(raw) });
        if let Err(error) = destroyed {
            self.pd().claim().count_leak_and_stay("queue pair", error);
            self.strand();
        }
        // SAFETY: The queue pair is gone and the device has forgotten all requests, or else their
        // memory has just been leaked.
        unsafe { self.abandon(take) };
    }

    fn empty_completion_queues(&mut self, take: &mut impl FnMut(Finished<'_>)) {
        for sends in [true, false] {
            while self.poll_queue(sends, POLL_BATCH, take) == Ok(POLL_BATCH) {}
        }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.destroy_in_place(|_| {});
    }
}

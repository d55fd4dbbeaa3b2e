// SPDX-License-Identifier: GPL-2.0

//! The life of a queue pair. `send.rs` and `recv.rs` move the requests.

use super::{
    attachment::{
        Attachment,
        Attachments, //
    },
    cq::{
        on_event,
        CompletionQueue, //
    },
    path::address_handle,
    CmId,
    HeldGid,
    Mtu,
    Partition,
    Path,
    Ports,
    Probe,
    ProtectionDomain,
    QueueEvents,
    Rights,
    Side,
    MAX_GID_INDEX, //
};
use crate::sys;
use core::ptr;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic, //
        },
        Arc, //
    }, //
};

/// Inline room widens every slot, and mlx5 logs each queue that it finds too large.
const MAX_INLINE_QUEUE_BYTES: u64 = 256 << 10;

/// The most requests that a fast registration adds to its operation.
pub(crate) const FAST_REG_REQUESTS: u32 = 2;

/// The most requests that a grant has in the send queue, besides the one that counts as a send.
pub(crate) const GRANT_REQUESTS: u32 = 2;

/// The sizes of a queue pair. They are kept exactly, even if the provider rounds them up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Capacity {
    /// UC, and not RC.
    pub(crate) unreliable: bool,
    pub(crate) sends: u32,
    pub(crate) receives: u32,
    pub(crate) send_segments: u32,
    pub(crate) recv_segments: u32,
    /// Whether requests may have prefixes.
    pub(crate) prefixes: bool,
    /// Whether a READ of several packets is two requests. Each counts among the `sends`, but for one.
    pub(crate) splits_reads: bool,
    /// Whether requests may have page lists.
    pub(crate) page_lists: bool,
    /// The most pages in the fast registration of one request, or 0 for none.
    pub(crate) fast_reg_pages: u32,
    /// Grants for one I/O that can exist at once, and the most pages in each.
    pub(crate) grants: u32,
    pub(crate) grant_pages: u32,
    /// `None` takes the device's vectors in turn.
    pub(crate) vector: Option<u32>,
}

impl Capacity {
    pub(super) fn requests_per_send(&self) -> u32 {
        1 + if self.fast_reg_pages > 0 {
            FAST_REG_REQUESTS
        } else {
            0
        }
    }
}

/// What has become of the requests that were posted, once the device has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stopped {
    /// It has forgotten them.
    Cleanly,
    /// It did not destroy the queue pair, and may go on using their memory.
    Leaking,
}

/// A connected queue pair and its completion queues. Dropping it sleeps, as its verbs do.
///
/// # Invariants
///
/// `raw` is a queue pair that we own and that completes on `recv_cq` and `send_cq`, or is null
/// after [`QueuePair::destroy`]. None of the three is destroyed while `attachments` is above zero.
pub(crate) struct QueuePair {
    raw: *mut sys::ib_qp,
    recv_cq: CompletionQueue,
    /// Apart, so that it need not be armed while nobody waits for a send.
    send_cq: CompletionQueue,
    pub(super) attachments: Attachments,
    pub(super) capacity: Capacity,
    pub(super) inline_limit: usize,
    /// The path's, once that is known. Until then the smallest.
    pub(super) mtu: Mtu,
    /// Set in the RESET state, and once it is destroyed.
    pub(super) stopped: Option<Stopped>,
    /// The rdma_cm ID, if that is in charge of the states.
    cm_id: Option<CmId>,
    port: u32,
    /// From INIT on.
    partition: Option<Partition>,
    probe: Option<Arc<Probe>>,
}

// SAFETY: The verbs may be called from any thread.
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

    /// Creates a queue pair, ready for receives, that `cm_id` connects. Sleeps.
    pub(crate) fn with_cm_id(
        pd: Arc<ProtectionDomain>,
        cm_id: CmId,
        capacity: Capacity,
        events: Arc<dyn QueueEvents>,
    ) -> Result<KBox<Self>> {
        Self::create(pd, cm_id.port(), capacity, events, Some(cm_id))
    }

    fn create(
        pd: Arc<ProtectionDomain>,
        port: u32,
        capacity: Capacity,
        events: Arc<dyn QueueEvents>,
        mut cm_id: Option<CmId>,
    ) -> Result<KBox<Self>> {
        Ports(pd.claim()).transport(port)?;
        // Every request can complete at once, as happens in a flush.
        let requests = capacity
            .sends
            .checked_mul(capacity.requests_per_send())
            .and_then(|sends| sends.checked_add(capacity.grants.checked_mul(GRANT_REQUESTS)?))
            .ok_or(EINVAL)?;
        let slots = requests.saturating_add(capacity.splits_reads.into());
        let vector = capacity
            .vector
            .unwrap_or_else(|| pd.claim().next_completion_vector());
        let send_cq =
            CompletionQueue::new(pd.clone(), slots, vector, (events.clone(), Side::Send))?;
        let cq = CompletionQueue::new(pd, capacity.receives, vector, (events, Side::Receive))?;

        let attachments = Arc::new(Atomic::new(0), GFP_KERNEL_ACCOUNT)?;
        let (mut created, mut inline_limit) = (Err(EINVAL), 0);
        let modest =
            |&inline: &u32| u64::from(inline) * u64::from(requests) <= MAX_INLINE_QUEUE_BYTES;
        // No device attribute tells the inline limit, so sizes are tried in turn.
        let most = cq.pd().claim().limits().provider.inline;
        let sizes = [most, most / 2].into_iter().filter(|&size| size > 0);
        for inline in Iterator::chain(sizes.filter(modest), [0]) {
            let mut attr = sys::ib_qp_init_attr {
                event_handler: Some(on_event),
                qp_context: cq.context(),
                send_cq: send_cq.as_raw(),
                recv_cq: cq.as_raw(),
                cap: sys::ib_qp_cap {
                    max_send_wr: slots,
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
            // queue pair, which `destroy` ends as rdma_cm demands.
            created = unsafe {
                match &mut cm_id {
                    Some(cm_id) => cm_id.create_qp(cq.pd(), &mut attr),
                    None => from_err_ptr(sys::ferry_shim_create_qp(cq.pd().as_raw(), &mut attr)),
                }
            };
            if created.is_ok() {
                inline_limit = inline.min(attr.cap.max_inline_data) as usize;
                break;
            }
        }
        let pkey_index = cm_id.as_ref().and_then(CmId::pkey_index);
        let partition = pkey_index.map(|index| Partition::at(Ports(cq.pd().claim()), port, index));
        // INVARIANT: The queue pair is new, and nothing is posted.
        let qp = Self {
            raw: created?,
            recv_cq: cq,
            send_cq,
            attachments,
            capacity,
            inline_limit,
            mtu: cm_id.as_ref().and_then(CmId::path_mtu).unwrap_or_default(),
            stopped: cm_id.is_none().then_some(Stopped::Cleanly),
            cm_id,
            port,
            partition,
            probe: None,
        };
        Ok(KBox::new(qp, GFP_KERNEL_ACCOUNT)?)
    }

    /// Creates a queue pair in RTS that is good for local requests only. Sleeps.
    pub(crate) fn addressed_to_itself(
        pd: Arc<ProtectionDomain>,
        capacity: Capacity,
        events: Arc<dyn QueueEvents>,
    ) -> Result<KBox<Self>> {
        // No packet is ever sent, but firmware may refuse a port that has no LID yet.
        let is_up = |port| Ports(pd.claim()).get(port).is_ok_and(|port| port.active);
        let wanted = Ports(pd.claim()).numbers().find(|&port| is_up(port));
        let source = HeldGid::all(pd.claim())?
            .filter(|source| u32::from(source.port_and_index().1) <= MAX_GID_INDEX)
            .min_by_key(|source| Some(source.port_and_index().0) != wanted)
            .ok_or(EADDRNOTAVAIL)?;
        let (port, _) = source.port_and_index();
        let state = Ports(pd.claim()).get(port)?;
        let mut qp = Self::new(pd.clone(), port, capacity, events)?;
        let path = Path {
            peer_gid: Some(source.gid()),
            peer_mac: source.link_layer().unwrap_or_default().0,
            peer_lid: state.lid as u16,
            // ocrdma refuses the smallest.
            mtu: state.mtu,
            peer_qpn: qp.number(),
            hop_limit: 1,
            ..Path::default()
        };
        qp.enter_init(port, 0, Rights::default())?;
        qp.start_receiving(&source, &path)?;
        qp.start_sending(&path)?;
        Ok(qp)
    }

    /// For the queue that stands for it with `attachments`. Returns `None` once it is destroyed.
    pub(super) fn attach(&self, side: Side, attachments: &Attachments) -> Option<Attachment> {
        let cq = if side == Side::Send {
            &self.send_cq
        } else {
            &self.recv_cq
        };
        let valid = !self.raw.is_null() && Arc::ptr_eq(attachments, &self.attachments);
        // SAFETY: By the type invariant both are valid, and stay so while they are attached.
        valid.then(|| unsafe { Attachment::new(self.raw, cq.as_raw(), attachments) })
    }

    pub(crate) fn pd(&self) -> &Arc<ProtectionDomain> {
        self.recv_cq.pd()
    }

    pub(crate) fn cm_id(&mut self) -> Option<&mut CmId> {
        self.cm_id.as_mut()
    }

    fn raw(&self) -> Result<*mut sys::ib_qp> {
        (!self.raw.is_null()).then_some(self.raw).ok_or(ENODEV)
    }

    pub(crate) fn number(&self) -> u32 {
        // SAFETY: It is null or our queue pair, whose number never changes.
        self.raw().map_or(0, |raw| unsafe { (*raw).qp_num })
    }

    pub(crate) fn port(&self) -> u32 {
        self.port
    }

    /// Whether the port no longer has its partition key in the same place.
    pub(crate) fn has_lost_partition(&self) -> bool {
        let has_left = |partition: Partition| partition.has_left(Ports(self.pd().claim()));
        self.partition.is_some_and(has_left)
    }

    /// For one that is connected. It can then neither send nor acknowledge, even if the address
    /// comes back.
    pub(crate) fn has_lost_gid(&self) -> bool {
        let Ok(raw) = self.raw() else { return false };
        // SAFETY: We own the queue pair. Only connecting it changes this field.
        let source = unsafe { (*raw).av_sgid_attr };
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
    pub(crate) fn probe(&mut self) -> Result<Option<Arc<Probe>>> {
        if self.probe.is_none() && !self.pd().claim().limits().iwarp {
            let regions = self.pd().registry().clone();
            let tells = self.pd().claim().limits().provider.tells_position;
            // SAFETY: `destroy` detaches it before the queue pair goes.
            self.probe = Some(unsafe { Probe::new(self.raw()?, regions, tells) }?);
        }
        Ok(self.probe.clone())
    }

    /// RESET to INIT, from which on receives can be posted. Sleeps.
    pub(crate) fn initialize(&mut self, partition: Partition) -> Result {
        // All that it could serve, which leaves the decision to each region's rights.
        let rights = Rights {
            local_write: true,
            remote_write: true,
            remote_read: !self.capacity.unreliable,
            remote_atomic: !self.capacity.unreliable && self.pd().claim().features().serve_atomic,
        };
        self.partition = Some(partition);
        self.enter_init(partition.port, partition.index, rights)
    }

    fn enter_init(&mut self, port: u32, pkey_index: u16, rights: Rights) -> Result {
        Ports(self.pd().claim()).transport(port)?;
        let mut attr = sys::ib_qp_attr {
            qp_state: sys::IB_QPS_INIT,
            port_num: port,
            pkey_index,
            qp_access_flags: rights.as_raw(),
            ..Default::default()
        };
        let mask = sys::IB_QP_PKEY_INDEX | sys::IB_QP_PORT | sys::IB_QP_ACCESS_FLAGS;
        // SAFETY: The port was just checked, and the provider checks the index.
        unsafe { self.modify(&mut attr, mask) }
    }

    /// `mask`, unless the queue pair is one that has no such attributes.
    fn if_reliable(&self, mask: u32) -> u32 {
        if self.capacity.unreliable {
            0
        } else {
            mask
        }
    }

    /// INIT to RTR. Sleeps.
    pub(crate) fn start_receiving(&mut self, source: &HeldGid<'_>, path: &Path) -> Result {
        if !Arc::ptr_eq(source.claim().device(), self.pd().claim().device()) {
            return Err(EINVAL);
        }
        self.mtu = path.mtu;
        let mut attr = sys::ib_qp_attr {
            qp_state: sys::IB_QPS_RTR,
            ah_attr: address_handle(source, path)?,
            path_mtu: path.mtu.as_raw(),
            dest_qp_num: path.peer_qpn,
            rq_psn: path.recv_psn,
            max_dest_rd_atomic: path.reads_in,
            min_rnr_timer: path.rnr_timer,
            ..Default::default()
        };
        let mask = sys::IB_QP_AV
            | sys::IB_QP_PATH_MTU
            | sys::IB_QP_DEST_QPN
            | sys::IB_QP_RQ_PSN
            | self.if_reliable(sys::IB_QP_MAX_DEST_RD_ATOMIC | sys::IB_QP_MIN_RNR_TIMER);
        // SAFETY: The only pointer is the source GID, which is of this device and held for the call.
        unsafe { self.modify(&mut attr, mask) }
    }

    /// RTR to RTS. Sleeps.
    pub(crate) fn start_sending(&mut self, path: &Path) -> Result {
        let mut attr = sys::ib_qp_attr {
            qp_state: sys::IB_QPS_RTS,
            timeout: path.ack_timeout,
            retry_cnt: path.retry_count,
            rnr_retry: path.rnr_retry,
            sq_psn: path.send_psn,
            max_rd_atomic: path.reads_out,
            ..Default::default()
        };
        let resending = sys::IB_QP_TIMEOUT | sys::IB_QP_RETRY_CNT | sys::IB_QP_RNR_RETRY;
        let mask = sys::IB_QP_SQ_PSN | self.if_reliable(resending | sys::IB_QP_MAX_QP_RD_ATOMIC);
        // SAFETY: These attributes are plain numbers, which the provider checks.
        unsafe { self.modify(&mut attr, mask) }
    }

    /// Moves to the state in `attr`. Sleeps.
    ///
    /// # Safety
    ///
    /// What `mask` selects of `attr` must be valid for this device.
    unsafe fn modify(&mut self, attr: &mut sys::ib_qp_attr, mask: u32) -> Result {
        let mask = (mask | sys::IB_QP_STATE) as c_int;
        // SAFETY: We own the queue pair, and the caller vouches for the attributes.
        to_result(unsafe { sys::ib_modify_qp(self.raw()?, attr, mask) })?;
        self.stopped = (attr.qp_state == sys::IB_QPS_RESET).then_some(Stopped::Cleanly);
        Ok(())
    }

    fn enter(&mut self, qp_state: sys::ib_qp_state) -> Result {
        if self.stopped.is_some() {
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
        if let Some(cm_id) = &mut self.cm_id {
            // On iWARP this only starts a graceful close.
            cm_id.disconnect();
        }
        self.enter(sys::IB_QPS_ERR)
    }

    /// As [`QueuePair::flush`], with no graceful close first. In one, siw keeps its READs until the
    /// peer answers. Sleeps.
    pub(crate) fn cut_off(&mut self) -> Result {
        self.enter(sys::IB_QPS_ERR)?;
        self.flush()
    }

    /// Moves to the RESET state, after which its queues can reclaim their requests. Sleeps.
    pub(crate) fn reset(&mut self) -> Result {
        if self.stopped.is_none() {
            self.enter(sys::IB_QPS_RESET)?;
            // rxe's requester can put it back into the error state while the first call waits for it.
            self.stopped = None;
            self.enter(sys::IB_QPS_RESET)?;
        }
        Ok(())
    }

    /// Frees it, after which its queues can reclaim their requests. They must have been detached, or
    /// it is leaked. Sleeps.
    ///
    /// Returns the rdma_cm ID where that can outlive it, to finish disconnecting.
    pub(crate) fn destroy(&mut self) -> Option<CmId> {
        let raw = self.raw().ok()?;
        self.raw = ptr::null_mut();
        self.probe.take().inspect(|probe| probe.detach());
        // An iWARP ID holds a reference to its queue pair, which destroying that waits for.
        self.cm_id
            .take_if(|_| self.recv_cq.pd().claim().limits().iwarp);
        if let Some(cm_id) = &mut self.cm_id {
            cm_id.forget_qp();
        }
        let destroyed = match self.attachments.load(Acquire) {
            // SAFETY: We own the queue pair, and neither rdma_cm nor a queue uses it any more.
            0 => to_result(unsafe { sys::ferry_shim_destroy_qp(raw) }),
            _ => Err(EBUSY),
        };
        self.stopped = Some(destroyed.map_or(Stopped::Leaking, |()| Stopped::Cleanly));
        if let Err(error) = destroyed {
            self.pd().claim().count_leak_and_stay("queue pair", error);
        }
        self.cm_id.take()
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.destroy();
    }
}

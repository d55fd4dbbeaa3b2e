// SPDX-License-Identifier: GPL-2.0

//! rdma_cm IDs.

use super::{
    cm_device::BoundDevice,
    cm_settle::Settling,
    handshake::Handshake,
    read_address,
    CmEvent,
    CmFailure,
    Device,
    Mtu,
    Offer,
    ProtectionDomain,
    Provider,
    RawAddress, //
};
use crate::{
    os::NetNamespace,
    sys, //
};
use core::net::SocketAddr;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex,
        SetOnce, //
    }, //
};

/// Hears from a [`CmId`].
///
/// The calls may sleep. They must not drop or call any `CmId`, nor take a
/// lock that is held while one is dropped or called: rdma_cm would wait for itself.
pub(crate) trait CmEvents: Send + Sync {
    fn event(&self, event: CmEvent<'_>);

    /// A listener has a request. One that is not kept is rejected.
    fn request(&self, _incoming: Incoming<'_>, _offer: &Offer) {}
}

#[pin_data]
struct Context {
    #[pin]
    events: Mutex<Arc<dyn CmEvents>>,
    /// Set before the last event is delivered.
    ended: Atomic<bool>,
    /// Of a dial, which may get its device at the last moment before the ID is destroyed.
    resolved_to: SetOnce<BoundDevice>,
}

impl Context {
    fn new(events: Arc<dyn CmEvents>) -> Result<Arc<Self>> {
        let context = pin_init!(Self {
            events <- new_mutex!(events, "CmId::events"),
            ended: Atomic::new(false),
            resolved_to: SetOnce::new(),
        });
        Arc::pin_init(context, GFP_KERNEL)
    }

    fn deliver(&self, event: CmEvent<'_>) {
        if event.is_final() {
            self.ended.store(true, Relaxed);
        }
        self.events().event(event);
    }

    fn events(&self) -> Arc<dyn CmEvents> {
        self.events.lock().clone()
    }
}

/// What we ask for in a request or an acceptance.
#[derive(Clone, Copy)]
pub(crate) struct ConnParams {
    pub(crate) data: super::PrivateData,
    pub(crate) reads_out: u8,
    pub(crate) reads_in: u8,
    /// `None` leaves it to rdma_cm.
    pub(crate) ack_timeout: Option<u8>,
    pub(crate) retry_count: u8,
    pub(crate) rnr_retry: u8,
    pub(crate) rnr_timer: u8,
    /// For an acceptance on RoCE: the traffic class to send with, in place of the request's.
    pub(crate) reply_class: Option<u8>,
}

impl ConnParams {
    /// The result points into `self`.
    fn as_raw(&self) -> sys::rdma_conn_param {
        sys::rdma_conn_param {
            private_data: self.data.as_ptr().cast(),
            private_data_len: self.data.len() as u8,
            initiator_depth: self.reads_out,
            responder_resources: self.reads_in,
            retry_count: self.retry_count,
            rnr_retry_count: self.rnr_retry,
            ..Default::default()
        }
    }
}

#[derive(Clone, Copy)]
struct RawId(*mut sys::rdma_cm_id);

// SAFETY: rdma_cm's functions lock for themselves, and may be called from any thread.
unsafe impl Send for RawId {}

/// A listener, a request, or one end of a connection. Every method sleeps, and so does dropping it.
///
/// # Invariants
///
/// `raw` is an ID that we own, whose context is `context`. Its handler never has it destroyed.
/// `dialer` does not outlive it.
pub(crate) struct CmId {
    raw: RawId,
    context: Arc<Context>,
    dialer: Option<Handshake>,
    has_queue_pair: bool,
    settling: Settling,
}

impl CmId {
    pub(crate) fn new(net: &NetNamespace, events: Arc<dyn CmEvents>) -> Result<Self> {
        let context = Context::new(events)?;
        let data = Arc::as_ptr(&context).cast_mut().cast();
        // SAFETY: `net` is a counted reference, and `context` outlives the ID.
        let raw = unsafe { sys::ferry_shim_create_id(net.as_ptr(), Some(handle), data) };
        // INVARIANT: The ID is new.
        Ok(Self::own(from_err_ptr(raw)?, context, Settling::default()))
    }

    fn own(raw: *mut sys::rdma_cm_id, context: Arc<Context>, settling: Settling) -> Self {
        Self {
            raw: RawId(raw),
            context,
            dialer: None,
            has_queue_pair: false,
            settling,
        }
    }

    /// Sends later events elsewhere. One that came earlier shows in [`CmId::has_ended`].
    pub(crate) fn redirect(&mut self, mut events: Arc<dyn CmEvents>) {
        core::mem::swap(&mut *self.context.events.lock(), &mut events);
    }

    /// Whether it has failed, been disconnected or lost its device.
    pub(crate) fn has_ended(&self) -> bool {
        self.context.ended.load(Relaxed)
    }

    /// Runs `read` while no event is being prepared or handled.
    fn locked<R>(&self, read: impl FnOnce(*mut sys::rdma_cm_id) -> R) -> R {
        // SAFETY: We own the ID.
        unsafe { sys::rdma_lock_handler(self.raw.0) };
        let result = read(self.raw.0);
        // SAFETY: Locked just above.
        unsafe { sys::rdma_unlock_handler(self.raw.0) };
        result
    }

    pub(crate) fn is_on(&self, device: &Device) -> bool {
        // SAFETY: We own the ID, whose device changes only under this lock or in our own calls.
        device.is(self.locked(|id| unsafe { (*id).device }))
    }

    /// The port of its device, or 0 if it has none.
    pub(crate) fn port(&self) -> u32 {
        // SAFETY: As in `is_on`.
        self.locked(|id| unsafe { (*id).port_num })
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        // SAFETY: As in `is_on`. A device stays valid while an ID is bound to it.
        self.locked(|id| unsafe {
            let device = (*id).device;
            !device.is_null() && u32::from((*device).node_type) == sys::RDMA_NODE_RNIC
        })
    }

    pub(crate) fn is_siw(&self) -> bool {
        // SAFETY: As in `is_iwarp`.
        self.locked(|id| unsafe {
            let device = (*id).device;
            !device.is_null() && Provider::of(device).uses_sockets
        })
    }

    /// Whether it has a device that puts a traffic class of our choice in its packets.
    pub(crate) fn can_mark_packets(&self) -> bool {
        // SAFETY: We own the ID, and its lock is held.
        self.locked(|id| unsafe { can_mark_packets(id) })
    }

    /// It must come before [`CmId::resolve_route`] or [`CmId::listen`]. Of listeners, only those on
    /// iWARP heed it; see [`ConnParams::reply_class`].
    pub(crate) fn set_traffic_class(&mut self, class: u8) {
        // SAFETY: We own the ID.
        unsafe { sys::rdma_set_service_type(self.raw.0, class.into()) };
    }

    /// The place of its partition key in the port's table. iWARP has none.
    pub(super) fn pkey_index(&self) -> Option<u16> {
        self.has_queue_pair.then_some(())?;
        let mut attr = sys::ib_qp_attr {
            qp_state: sys::IB_QPS_INIT,
            ..Default::default()
        };
        let mut mask = 0;
        // SAFETY: We own the ID, which has its queue pair, and that one's claim keeps the device usable.
        let status = unsafe { sys::rdma_init_qp_attr(self.raw.0, &mut attr, &mut mask) };
        (status == 0 && mask.unsigned_abs() & sys::IB_QP_PKEY_INDEX != 0).then_some(attr.pkey_index)
    }

    /// What rdma_cm gives its queue pair, or on iWARP the smallest.
    pub(super) fn path_mtu(&self) -> Option<Mtu> {
        self.has_queue_pair.then_some(())?;
        // SAFETY: We own the ID. Its route came before its queue pair, and stays until it is destroyed.
        Some(Mtu::from_raw(unsafe {
            sys::ferry_shim_path_mtu(self.raw.0)
        }))
    }

    pub(crate) fn local_address(&self) -> Option<SocketAddr> {
        // SAFETY: As in `is_on`.
        self.locked(|id| unsafe { read_address(&raw const (*id).route.addr.src_addr) })
    }

    /// Keeps the ID off iWARP devices. It must come before [`CmId::bind`].
    pub(crate) fn avoid_iwarp(&mut self) -> Result {
        // SAFETY: We own the ID.
        to_result(unsafe { sys::rdma_restrict_node_type(self.raw.0, sys::RDMA_NODE_IB_CA as u8) })
    }

    /// A port below 1024 needs the calling task to have the capability. IPv6 leaves IPv4 alone.
    pub(crate) fn bind(&mut self, address: SocketAddr) -> Result {
        // SAFETY: We own the ID.
        to_result(unsafe { sys::rdma_set_afonly(self.raw.0, 1) })?;
        // SAFETY: We own the ID, and the address is copied.
        to_result(unsafe { sys::rdma_bind_addr(self.raw.0, RawAddress::new(address).as_ptr()) })
    }

    /// iWARP providers open their socket in the calling task's network namespace.
    pub(crate) fn listen(&mut self, backlog: u32) -> Result {
        // SAFETY: We own the ID.
        to_result(unsafe { sys::rdma_listen(self.raw.0, backlog.try_into()?) })
    }

    pub(crate) fn resolve_address(&mut self, peer: SocketAddr, timeout_ms: usize) -> Result {
        let (from, mut to) = (core::ptr::null_mut(), RawAddress::new(peer));
        // SAFETY: We own the ID, the source is optional, and the address is copied.
        to_result(unsafe { sys::rdma_resolve_addr(self.raw.0, from, to.as_ptr(), timeout_ms) })
    }

    pub(crate) fn resolve_route(&mut self, timeout_ms: usize) -> Result {
        // SAFETY: We own the ID, and the call checks its state.
        to_result(unsafe { sys::rdma_resolve_route(self.raw.0, timeout_ms) })
    }

    /// Fails with `ECONNRESET` for a request that its peer has withdrawn.
    ///
    /// # Safety
    ///
    /// `attr` must be valid for `ib_create_qp`, and the queue pair be destroyed only after
    /// [`CmId::forget_qp`] or after `self` is dropped.
    pub(super) unsafe fn create_qp(
        &mut self,
        pd: &ProtectionDomain,
        attr: &mut sys::ib_qp_init_attr,
    ) -> Result<*mut sys::ib_qp> {
        // SAFETY: We own the ID, the call checks that it is on the domain's device, and the
        // caller vouches for the rest.
        let created = to_result(unsafe { sys::rdma_create_qp(self.raw.0, pd.as_raw(), attr) });
        if created == Err(EINVAL) && self.is_on(pd.claim().device()) {
            // The provider may have said that, or rdma_cm as it gave up. Its event comes later.
            let mut init = sys::ib_qp_attr {
                qp_state: sys::IB_QPS_INIT,
                ..Default::default()
            };
            // SAFETY: We own the ID, and the domain's claim keeps its device usable.
            let asked = unsafe { sys::rdma_init_qp_attr(self.raw.0, &mut init, &mut 0) };
            to_result(asked).map_err(|error| if error == EINVAL { ECONNRESET } else { EINVAL })?;
        }
        created?;
        self.has_queue_pair = true;
        // SAFETY: We own the ID, and only the call above writes this field.
        let qp = unsafe { (*self.raw.0).qp };
        // `rdma resource` would list it as rdma_cm's.
        // SAFETY: The queue pair is ours, and is destroyed before this module's name goes.
        unsafe { sys::ferry_shim_name_qp(qp) };
        Ok(qp)
    }

    /// Leaves the queue pair to the caller. `rdma_destroy_qp` would not tell of a failure.
    pub(super) fn forget_qp(&mut self) {
        self.has_queue_pair = false;
        self.dialer = None;
        // SAFETY: We own the ID. rdma_cm uses this field only in our own calls, and in its
        // handlers, which the lock keeps out.
        self.locked(|id| unsafe { (*id).qp = core::ptr::null_mut() });
    }

    fn prepare(&mut self, params: &ConnParams) -> Result {
        if !self.has_queue_pair || self.dialer.is_some() {
            return Err(EINVAL);
        }
        if let Some(code) = params.ack_timeout {
            // SAFETY: We own the ID, which is for an RC queue pair.
            to_result(unsafe { sys::rdma_set_ack_timeout(self.raw.0, code) })?;
        }
        // SAFETY: We own the ID, which is for an RC queue pair.
        to_result(unsafe { sys::rdma_set_min_rnr_timer(self.raw.0, params.rnr_timer) })
    }

    /// Sends the request. On iWARP, the socket is opened in the initial network namespace.
    pub(crate) fn connect(&mut self, params: ConnParams) -> Result {
        self.prepare(&params)?;
        let (id, context) = (self.raw, self.context.clone());
        let connect = move || {
            let id = id;
            // SAFETY: This runs within `connect` or in `dialer`, so the ID is ours and has its
            // queue pair. The params are copied.
            let status = unsafe { sys::rdma_connect(id.0, &mut params.as_raw()) };
            if status != 0 {
                let failure = CmFailure::new(sys::RDMA_CM_EVENT_CONNECT_ERROR, status, false);
                context.deliver(CmEvent::Failed(failure, &[]));
            }
        };
        if self.is_iwarp() {
            // siw waits for the TCP handshake, which takes minutes if the peer is silent.
            self.dialer = Some(Handshake::start(connect)?);
        } else {
            connect();
        }
        Ok(())
    }

    /// Accepts the request that this ID came with.
    pub(crate) fn accept(&mut self, params: ConnParams) -> Result {
        self.prepare(&params)?;
        let iwarp = self.is_iwarp();
        // SAFETY: We own the ID, `prepare` has seen its queue pair, and its lock is held as both
        // calls demand. The params are copied.
        self.locked(|id| unsafe {
            if iwarp {
                to_result(sys::rdma_accept(id, &mut params.as_raw()))
            } else {
                accept_on_own_terms(id, &params)
            }
        })
    }

    /// Rejects the request that this ID came with.
    pub(crate) fn reject(self, reason: &[u8]) {
        self.settling.wait();
        // SAFETY: We own the ID.
        unsafe { reject(self.raw.0, reason) };
    }

    /// Has an acceptance do without its RTU. After a success, nothing may disconnect or drop the ID
    /// until [`CmEvent::Established`] or a final event has come, or dropping it takes a minute.
    pub(crate) fn establish(&mut self) -> Result {
        // SAFETY: We own the ID, and the call checks its state.
        to_result(unsafe { sys::rdma_notify(self.raw.0, sys::IB_EVENT_COMM_EST) })
    }

    /// Starts to disconnect. There is nothing to do about a failure: the peer is gone already.
    pub(super) fn disconnect(&mut self) {
        self.dialer = None;
        // SAFETY: We own the ID, and the call checks its state.
        unsafe { sys::rdma_disconnect(self.raw.0) };
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        self.dialer = None;
        self.settling.wait();
        // SAFETY: We own the ID, and its lock is held.
        let _device = self.locked(|id| unsafe { BoundDevice::of(id) });
        // SAFETY: We own the ID. No event is handled once this has returned, so `context` may go.
        unsafe { sys::rdma_destroy_id(self.raw.0) };
    }
}

/// # Safety
///
/// `id` must be a live ID, with its lock held.
unsafe fn can_mark_packets(id: *mut sys::rdma_cm_id) -> bool {
    // SAFETY: The lock keeps rdma_cm from binding the ID meanwhile.
    let (device, port) = unsafe { ((*id).device, (*id).port_num) };
    if device.is_null() {
        return false;
    }
    // SAFETY: A device stays valid while an ID is bound to it, and rdma_cm chose one of its ports.
    unsafe { sys::ferry_shim_protocol_roce(device, port) || Provider::of(device).marks_streams }
}

/// rdma_cm would give the queue pair the dialler's traffic class and retry count. Most ask for 7
/// retries, with which rxe resends to a dead peer for ever.
///
/// # Safety
///
/// `id` must be a request on InfiniBand or RoCE that has its queue pair, with its lock held.
unsafe fn accept_on_own_terms(id: *mut sys::rdma_cm_id, params: &ConnParams) -> Result {
    // SAFETY: The caller's lock keeps rdma_cm's handlers from this field.
    let qp = unsafe { (*id).qp };
    for qp_state in [sys::IB_QPS_INIT, sys::IB_QPS_RTR, sys::IB_QPS_RTS] {
        let mut attr = sys::ib_qp_attr {
            qp_state,
            ..Default::default()
        };
        let mut mask = 0;
        // SAFETY: The ID is live, and the queue pair's claim keeps its device usable.
        to_result(unsafe { sys::rdma_init_qp_attr(id, &mut attr, &mut mask) })?;
        attr.max_dest_rd_atomic = params.reads_in;
        attr.max_rd_atomic = params.reads_out;
        attr.retry_cnt = attr.retry_cnt.min(params.retry_count);
        if let Some(class) = params.reply_class {
            attr.ah_attr.grh.traffic_class = class;
        }
        // SAFETY: The queue pair is ours, and rdma_cm has filled in what `mask` selects.
        to_result(unsafe { sys::ib_modify_qp(qp, &mut attr, mask) })?;
    }
    let mut raw = params.as_raw();
    // SAFETY: As above. Given only a number, the call leaves the queue pair alone. It copies the params.
    unsafe {
        raw.qp_num = (*qp).qp_num;
        (*id).qp = core::ptr::null_mut();
        let accepted = sys::rdma_accept(id, &mut raw);
        (*id).qp = qp;
        to_result(accepted)
    }
}

/// # Safety
///
/// `id` must be a live ID.
unsafe fn reject(id: *mut sys::rdma_cm_id, reason: &[u8]) {
    let len = reason.len().try_into().unwrap_or(u8::MAX);
    let code = sys::IB_CM_REJ_CONSUMER_DEFINED as u8;
    // SAFETY: The ID is live, and `reason` has at least `len` bytes, which are copied.
    unsafe { sys::rdma_reject(id, reason.as_ptr().cast(), len, code) };
}

/// A request whose ID rdma_cm destroys, unless it is kept.
///
/// # Invariants
///
/// `raw` is the new ID of a request event that is being handled for `'a`.
pub(crate) struct Incoming<'a> {
    raw: *mut sys::rdma_cm_id,
    kept: &'a mut bool,
    settling: Settling,
}

impl Incoming<'_> {
    pub(crate) fn is_on(&self, device: &Device) -> bool {
        // SAFETY: By the type invariant, the ID is live and its lock is held.
        device.is(unsafe { (*self.raw).device })
    }

    /// As [`CmId::can_mark_packets`].
    pub(crate) fn can_mark_packets(&self) -> bool {
        // SAFETY: By the type invariant, the ID is live and its lock is held.
        unsafe { can_mark_packets(self.raw) }
    }

    /// Whether [`Incoming::reject`] would do without waiting.
    pub(crate) fn is_settled(&self) -> bool {
        self.settling.is_over()
    }

    pub(crate) fn reject(self, reason: &[u8]) {
        self.settling.wait();
        // SAFETY: By the type invariant, the ID is live.
        unsafe { reject(self.raw, reason) };
    }

    /// Takes the ID over. It must not be dropped before the event handler has returned.
    pub(crate) fn keep(self, events: Arc<dyn CmEvents>) -> Result<CmId> {
        let context = Context::new(events)?;
        // SAFETY: The ID's lock is held, so nobody reads the context that it inherited.
        unsafe { (*self.raw).context = Arc::as_ptr(&context).cast_mut().cast() };
        // INVARIANT: With this, the handler leaves the ID to us.
        *self.kept = true;
        Ok(CmId::own(self.raw, context, self.settling))
    }
}

/// # Safety
///
/// Only rdma_cm may call this, as the handler of a [`CmId`] or of a request to one.
unsafe extern "C" fn handle(id: *mut sys::rdma_cm_id, event: *mut sys::rdma_cm_event) -> c_int {
    // SAFETY: rdma_cm lends us both. The context is that of a `CmId`, for a request its
    // listener's, and destroying that waits for this call.
    let (context, event) = unsafe { (&*(*id).context.cast::<Context>(), &*event) };
    // SAFETY: These are the handler's arguments, and every `CmId` is in the TCP port space.
    let mut offer = unsafe { Offer::read(id, event) };
    if event.event == sys::RDMA_CM_EVENT_ESTABLISHED
        // SAFETY: A connected ID is bound, and a device stays valid while an ID is bound to it.
        && !unsafe { Provider::of((*id).device) }.tells_read_depth
    {
        // Then our own offer stands.
        offer.reads_out = u8::MAX;
    }

    if event.event == sys::RDMA_CM_EVENT_CONNECT_REQUEST {
        let mut kept = false;
        // SAFETY: A request's ID is bound, and a device stays valid while an ID is bound to it.
        let settling = Settling::begin(unsafe { Provider::of((*id).device) });
        // INVARIANT: This is that event.
        let incoming = Incoming {
            raw: id,
            kept: &mut kept,
            settling,
        };
        context.events().request(incoming, &offer);
        if kept {
            return 0;
        }
        settling.wait();
        return ECONNREFUSED.to_errno();
    }
    if event.event == sys::RDMA_CM_EVENT_ADDR_RESOLVED {
        // SAFETY: rdma_cm holds the ID's lock around its handler.
        if let Some(device) = unsafe { BoundDevice::of(id) } {
            context.resolved_to.populate(device);
        }
    }
    if let Some(event) = offer.event(event) {
        context.deliver(event);
    }
    0
}

// SPDX-License-Identifier: GPL-2.0

//! The `ib_device`: its table of verbs, and what it says of itself.

use super::{
    cm,
    data_path,
    object::{
        adapter_of,
        Object,
        Registered,
        PORT, //
    },
    queues,
    regions,
    Adapter, //
};
use crate::{
    model::{
        profile::{
            Atomics,
            MAX_COMPLETIONS,
            MAX_DEPTH,
            MAX_QUEUES,
            MAX_READ_DEPTH,
            PKEYS, //
        },
        Model, //
    },
    sys, //
};
use core::ptr::NonNull;
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::Arc,
    types::ScopeGuard, //
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Link {
    Down,
    Up,
    /// The port's interface has no carrier, but is in a bond whose other member has.
    Bonded,
}

/// An adapter as the RDMA core knows it. Dropping it unplugs it, and waits for all clients.
///
/// # Invariants
///
/// `raw` is a registered device that we own, and the start of a `Registered` for `adapter`.
pub(crate) struct Device {
    raw: NonNull<sys::ib_device>,
    adapter: Arc<Adapter>,
}

// SAFETY: Any thread may unregister a device.
unsafe impl Send for Device {}

impl Device {
    pub(crate) fn plug(adapter: Arc<Adapter>) -> Result<Self> {
        // SAFETY: The size covers an `ib_device`.
        let raw = NonNull::new(unsafe { sys::ferry_sim_alloc_device(size_of::<Registered>()) })
            .ok_or(ENOMEM)?;
        let (device, interface) = (raw.as_ptr(), adapter.interface.as_raw());
        // SAFETY: The device is ours, and not registered if this runs.
        let undo = ScopeGuard::new(move || unsafe { sys::ib_dealloc_device(device) });
        let iwarp = adapter.profile.iwarp;
        // SAFETY: Nobody else knows the device before the last call. The adapter, with its
        // interface and its bus, outlives it. The table and the name are copied.
        unsafe {
            (*device.cast::<Registered>()).adapter = Arc::as_ptr(&adapter);
            (*device).node_type = if iwarp {
                sys::RDMA_NODE_RNIC
            } else {
                sys::RDMA_NODE_IB_CA
            } as u8;
            (*device).phys_port_cnt = PORT;
            (*device).num_comp_vectors = 1;
            (*device).__bindgen_anon_1.dev.as_mut().parent = adapter.bus.device();
            sys::ferry_sim_netdev_guid(interface, &raw mut (*device).node_guid);
            sys::ib_set_device_ops(device, &*KBox::new(verbs(&adapter), GFP_KERNEL)?);
            to_result(sys::ib_device_set_netdev(device, interface, PORT))?;
            to_result(sys::ib_register_device(
                device,
                adapter.name.as_char_ptr(),
                adapter.bus.device(),
            ))?;
        }
        undo.dismiss();
        // INVARIANT: Registered just above.
        Ok(Self { raw, adapter })
    }

    /// Has the adapter fail as a whole.
    pub(crate) fn die(&self) {
        self.adapter.with(Model::die);
        self.dispatch(sys::IB_EVENT_DEVICE_FATAL);
    }

    /// Replaces an entry of the port's partition key table.
    pub(crate) fn set_pkey(&self, index: u16, key: u16) -> Result {
        self.adapter.with(|model| model.set_pkey(index, key))?;
        self.dispatch(sys::IB_EVENT_PKEY_CHANGE);
        Ok(())
    }

    /// The interface keeps its addresses.
    pub(crate) fn set_link(&self, link: Link) {
        self.adapter
            .with(|model| model.set_link(link != Link::Down));
        let (carrier, bonded) = (link == Link::Up, link == Link::Bonded);
        let interface = self.adapter.interface.as_raw();
        // SAFETY: The device is registered, and the adapter owns the interface.
        unsafe { sys::ferry_sim_set_link(self.raw.as_ptr(), interface, carrier, bonded) };
    }

    fn dispatch(&self, kind: sys::ib_event_type) {
        let mut event = sys::ib_event {
            device: self.raw.as_ptr(),
            event: kind,
            ..Default::default()
        };
        event.element.port_num = PORT;
        // SAFETY: The device is registered, and the call copies the event.
        unsafe { sys::ib_dispatch_event(&event) };
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the device is ours and registered.
        unsafe {
            sys::ib_unregister_device(self.raw.as_ptr());
            sys::ib_dealloc_device(self.raw.as_ptr());
        }
        self.adapter.with(Model::unplugged);
    }
}

fn verbs(adapter: &Adapter) -> sys::ib_device_ops {
    let mut verbs = sys::ib_device_ops {
        owner: kernel::module::this_module::<crate::LocalModule>().as_ptr(),
        driver_id: adapter.profile.driver,
        query_device: Some(query_device),
        query_port: Some(query_port),
        get_port_immutable: Some(get_port_immutable),
        alloc_pd: Some(alloc_pd),
        dealloc_pd: Some(dealloc_pd),
        create_cq: Some(queues::create_cq),
        destroy_cq: Some(queues::destroy_cq),
        create_qp: Some(queues::create_qp),
        modify_qp: Some(queues::modify_qp),
        query_qp: Some(queues::query_qp),
        destroy_qp: Some(queues::destroy_qp),
        create_srq: Some(queues::create_srq),
        destroy_srq: Some(queues::destroy_srq),
        get_dma_mr: Some(regions::get_dma_mr),
        reg_user_mr: Some(regions::reg_user_mr),
        alloc_mr: Some(regions::alloc_mr),
        map_mr_sg: Some(regions::map_mr_sg),
        dereg_mr: Some(regions::dereg_mr),
        post_send: Some(data_path::post_send),
        post_recv: Some(data_path::post_recv),
        post_srq_recv: Some(data_path::post_srq_recv),
        poll_cq: Some(data_path::poll_cq),
        req_notify_cq: Some(data_path::req_notify_cq),
        size_ib_pd: size_of::<sys::ib_pd>(),
        size_ib_cq: size_of::<Object<sys::ib_cq>>(),
        size_ib_qp: size_of::<Object<sys::ib_qp>>(),
        size_ib_srq: size_of::<Object<sys::ib_srq>>(),
        ..Default::default()
    };
    if adapter.profile.pages_per_region == 0 {
        (verbs.alloc_mr, verbs.map_mr_sg) = (None, None);
    }
    if adapter.profile.iwarp {
        verbs.query_gid = Some(query_gid);
        cm::add_verbs(&mut verbs);
    } else {
        verbs.query_pkey = Some(query_pkey);
        verbs.get_link_layer = Some(get_link_layer);
    }
    verbs
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn query_device(
    device: *mut sys::ib_device,
    attr: *mut sys::ib_device_attr,
    _: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The contract of a verb.
    let (profile, attr) = unsafe { (adapter_of(device).profile, &mut *attr) };
    *attr = sys::ib_device_attr {
        device_cap_flags: match profile.pages_per_region {
            0 => 0,
            _ => sys::IB_DEVICE_MEM_MGT_EXTENSIONS as u64,
        },
        atomic_cap: match profile.atomics {
            Atomics::Absent => sys::IB_ATOMIC_NONE,
            Atomics::Refused | Atomics::Working => sys::IB_ATOMIC_HCA,
        },
        max_qp: MAX_QUEUES,
        max_cq: MAX_QUEUES,
        max_srq: MAX_QUEUES,
        max_pd: 1 << 23,
        max_mr: 1 << 23,
        max_qp_wr: MAX_DEPTH,
        max_srq_wr: MAX_DEPTH,
        max_cqe: MAX_COMPLETIONS,
        max_send_sge: profile.send_segments,
        max_recv_sge: profile.recv_segments,
        max_srq_sge: profile.recv_segments,
        max_sge_rd: profile.read_segments,
        max_qp_rd_atom: MAX_READ_DEPTH.into(),
        max_qp_init_rd_atom: MAX_READ_DEPTH.into(),
        max_mr_size: u64::MAX,
        page_size_cap: profile.page_sizes,
        max_fast_reg_page_list_len: profile.pages_per_region,
        max_pkeys: if profile.iwarp { 0 } else { PKEYS },
        ..Default::default()
    };
    0
}

/// The lengths of the GID and the partition key tables.
fn table_lengths(adapter: &Adapter) -> (c_int, u16) {
    if adapter.profile.iwarp {
        (1, 0)
    } else {
        (adapter.profile.gids.into(), PKEYS)
    }
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn query_port(
    device: *mut sys::ib_device,
    _port: u32,
    attr: *mut sys::ib_port_attr,
) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, attr) = unsafe { (adapter_of(device), &mut *attr) };
    let interface = adapter.interface.as_raw();
    // SAFETY: The adapter owns the interface.
    unsafe {
        attr.state = sys::ferry_sim_netdev_state(interface);
        attr.active_mtu = sys::ferry_sim_netdev_mtu(interface);
    }
    attr.phys_state = match attr.state {
        sys::IB_PORT_ACTIVE => sys::IB_PORT_PHYS_STATE_LINK_UP,
        _ => sys::IB_PORT_PHYS_STATE_DISABLED,
    } as u8;
    (attr.gid_tbl_len, attr.pkey_tbl_len) = table_lengths(adapter);
    (attr.max_mtu, attr.max_msg_sz) = (sys::IB_MTU_4096, 1 << 31);
    (attr.active_width, attr.active_speed) = (sys::IB_WIDTH_1X as u8, sys::IB_SPEED_SDR as u16);
    0
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn get_port_immutable(
    device: *mut sys::ib_device,
    _port: u32,
    port: *mut sys::ib_port_immutable,
) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, port) = unsafe { (adapter_of(device), &mut *port) };
    let (gids, pkeys) = table_lengths(adapter);
    (port.gid_tbl_len, port.pkey_tbl_len) = (gids, pkeys.into());
    port.core_cap_flags = if adapter.profile.iwarp {
        sys::RDMA_CORE_PORT_IWARP
    } else {
        // With no management queue pairs, and so no connection manager.
        sys::RDMA_CORE_CAP_PROT_ROCE
            | sys::RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP
            | sys::RDMA_CORE_CAP_ETH_AH
    };
    0
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn query_gid(
    device: *mut sys::ib_device,
    _port: u32,
    _index: c_int,
    gid: *mut sys::ib_gid,
) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, gid) = unsafe { (adapter_of(device), &mut *gid) };
    let [a, b, c, d, e, f] = adapter.interface.mac();
    gid.raw = [a, b, c, d, e, f, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    0
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn query_pkey(
    device: *mut sys::ib_device,
    _port: u32,
    index: u16,
    pkey: *mut u16,
) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, pkey) = unsafe { (adapter_of(device), &mut *pkey) };
    from_result(|| {
        *pkey = adapter.with(|model| model.pkey(index)).ok_or(EINVAL)?;
        Ok(0)
    })
}

extern "C" fn get_link_layer(_: *mut sys::ib_device, _port: u32) -> sys::rdma_link_layer {
    sys::IB_LINK_LAYER_ETHERNET
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn alloc_pd(domain: *mut sys::ib_pd, _: *mut sys::ib_udata) -> c_int {
    // SAFETY: The contract of a verb.
    let adapter = unsafe { adapter_of((*domain).device) };
    from_result(|| adapter.with(Model::add_domain).map(|()| 0))
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn dealloc_pd(domain: *mut sys::ib_pd, _: *mut sys::ib_udata) -> c_int {
    // SAFETY: The contract of a verb.
    unsafe { adapter_of((*domain).device) }.with(|model| model.remove_domain(domain.addr()));
    0
}

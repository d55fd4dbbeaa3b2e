// SPDX-License-Identifier: GPL-2.0

//! The verbs that make, change and destroy queues.

use super::{
    adapter::Consumer,
    object::{
        adapter_of,
        number_of,
        Object,
        PORT, //
    },
    Adapter, //
};
use crate::{
    model::{
        Attachments,
        Change,
        CompletionQueue,
        Model,
        QueuePair,
        Quirk,
        SharedQueue, //
    },
    sys, //
};
use kernel::{
    error::{
        from_err_ptr,
        from_result, //
    },
    prelude::*,
    rbtree::{
        RBTreeNode,
        RBTreeNodeReservation, //
    },
    sync::atomic::Acquire,
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

/// Numbers `raw`, and adds `queue` to the model for it.
///
/// # Safety
///
/// `raw` must be the start of a new [`Object`]. A `consumer` must be valid until it is forgotten.
unsafe fn enter<R, Q>(
    adapter: &Adapter,
    verb: &'static str,
    (raw, consumer): (*mut R, Option<Consumer>),
    queue: Q,
    add: fn(&mut Model, RBTreeNode<u32, Q>),
) -> Result<u32> {
    let (place, listing) = (
        RBTreeNodeReservation::new(GFP_KERNEL)?,
        RBTreeNodeReservation::new(GFP_KERNEL)?,
    );
    // A queue that is turned away must not be freed under the lock.
    let mut queue = Some(queue);
    let number = adapter.with(|model| -> Result<u32> {
        let number = model.admit_queue(verb)?;
        add(model, place.into_node(number, queue.take().ok_or(EINVAL)?));
        Ok(number)
    })?;
    // SAFETY: The caller promises the type, and that nobody else uses the object yet.
    unsafe { (*raw.cast::<Object<R>>()).number = number };
    if let Some(consumer) = consumer {
        // SAFETY: The caller promises that it lasts.
        unsafe { adapter.remember(listing.into_node(number, consumer)) };
    }
    Ok(number)
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn create_cq(
    raw: *mut sys::ib_cq,
    attr: *const sys::ib_cq_init_attr,
    _: *mut sys::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, attr) = unsafe { (adapter_of((*raw).device), &*attr) };
    from_result(|| {
        if attr.flags != 0 || attr.comp_vector != 0 {
            return Err(EINVAL);
        }
        let (object, queue) = (
            (raw, Some(Consumer::Cq(raw))),
            CompletionQueue::new(attr.cqe)?,
        );
        // SAFETY: The queue is new, and the core frees it only after `destroy_cq`.
        unsafe {
            enter(
                adapter,
                "create_cq",
                object,
                queue,
                Model::add_completion_queue,
            )?;
            (*raw).cqe = attr.cqe as c_int;
        }
        Ok(0)
    })
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn destroy_cq(raw: *mut sys::ib_cq, _: *mut sys::ib_udata) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, number) = unsafe { (adapter_of((*raw).device), number_of(raw)) };
    adapter.forget(number);
    drop(adapter.with(|model| model.remove_completion_queue(number)));
    0
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn create_srq(
    raw: *mut sys::ib_srq,
    attr: *mut sys::ib_srq_init_attr,
    _: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, domain, attr) = unsafe { (adapter_of((*raw).device), (*raw).pd.addr(), &*attr) };
    from_result(|| {
        if attr.srq_type != sys::IB_SRQT_BASIC {
            return Err(EOPNOTSUPP);
        }
        let queue = SharedQueue::new(adapter.profile, domain, attr.attr.max_wr, attr.attr.max_sge)?;
        // SAFETY: The queue is new.
        unsafe {
            enter(
                adapter,
                "create_srq",
                (raw, None),
                queue,
                Model::add_shared_queue,
            )
        }?;
        Ok(0)
    })
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn destroy_srq(raw: *mut sys::ib_srq, _: *mut sys::ib_udata) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, number) = unsafe { (adapter_of((*raw).device), number_of(raw)) };
    drop(adapter.with(|model| model.remove_shared_queue(number)));
    0
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn create_qp(
    raw: *mut sys::ib_qp,
    attr: *mut sys::ib_qp_init_attr,
    _: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, attr) = unsafe { (adapter_of((*raw).device), &mut *attr) };
    if adapter.profile.has(Quirk::ReportsNoInline) {
        attr.cap.max_inline_data = 0;
    }
    from_result(|| {
        let unreliable = attr.qp_type == sys::IB_QPT_UC && adapter.profile.has(Quirk::HasUc);
        if attr.qp_type != sys::IB_QPT_RC && !unreliable || attr.create_flags != 0 {
            return Err(EOPNOTSUPP);
        }
        if attr.send_cq.is_null() || attr.recv_cq.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: The contract of a verb covers the queues that the attributes name.
        let attached = unsafe {
            Attachments {
                handle: raw as usize,
                domain: (*raw).pd.addr(),
                send_completions: number_of(attr.send_cq),
                recv_completions: number_of(attr.recv_cq),
                shared_queue: (!attr.srq.is_null()).then(|| number_of(attr.srq)),
                signals_all: attr.sq_sig_type == sys::IB_SIGNAL_ALL_WR,
                unreliable,
            }
        };
        let (object, qp) = (
            (raw, Some(Consumer::Qp(raw))),
            QueuePair::new(adapter.profile, attached, &attr.cap)?,
        );
        // SAFETY: The queue pair is new, and the core frees it only after `destroy_qp`.
        unsafe { (*raw).qp_num = enter(adapter, "create_qp", object, qp, Model::add_qp)? };
        Ok(0)
    })
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn destroy_qp(raw: *mut sys::ib_qp, _: *mut sys::ib_udata) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, number, references) = unsafe {
        (
            adapter_of((*raw).device),
            number_of(raw),
            &(*raw.cast::<Object<sys::ib_qp>>()).references,
        )
    };
    adapter.forget(number);
    drop(adapter.with(|model| model.remove_qp(number)));
    // The connection manager lets go when it has heard of the end of the connection.
    while references.load(Acquire) != 0 {
        fsleep(Delta::from_millis(1));
    }
    0
}

/// The destination MAC of a RoCE address, and whether the address leads back to the port.
///
/// # Safety
///
/// `device` must be usable, and `address` one that the core has checked for it.
unsafe fn route(device: *mut sys::ib_device, address: &sys::rdma_ah_attr) -> ([u8; 6], bool) {
    // SAFETY: On a RoCE port the core demands that type of address, and fills in its source GID.
    unsafe {
        let (interface, mac) = (
            &adapter_of(device).interface,
            address.__bindgen_anon_1.roce.dmac,
        );
        let kind = (*address.grh.sgid_attr).gid_type;
        let found =
            sys::rdma_find_gid_by_port(device, &address.grh.dgid, kind, PORT, interface.as_raw());
        let ours = from_err_ptr(found.cast_mut())
            .map(|gid| sys::rdma_put_gid_attr(gid))
            .is_ok();
        (mac, ours && mac == interface.mac())
    }
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn modify_qp(
    raw: *mut sys::ib_qp,
    attr: *mut sys::ib_qp_attr,
    mask: c_int,
    _: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The contract of a verb.
    let (device, number, attr) = unsafe { ((*raw).device, number_of(raw), &*attr) };
    let mut change = Change {
        attr,
        mask: mask as u32,
        peer_mac: [0; 6],
        routed: false,
    };
    if change.mask & sys::IB_QP_AV != 0 && attr.ah_attr.type_ == sys::RDMA_AH_ATTR_TYPE_ROCE {
        // SAFETY: The core checks an address that the mask selects.
        let route = unsafe { route(device, &attr.ah_attr) };
        (change.peer_mac, change.routed) = route;
    }
    let is_allowed = |now, next| {
        next <= sys::IB_QPS_ERR
            // SAFETY: The states and the type of our queue pair index a table, and are within it.
            && unsafe { sys::ib_modify_qp_is_ok(now, next, (*raw).qp_type, mask as u32) }
    };
    // SAFETY: The contract of a verb.
    let adapter = unsafe { adapter_of(device) };
    from_result(|| {
        adapter
            .with(|model| model.modify(number, &change, is_allowed))
            .map(|()| 0)
    })
}

/// Tells only the state.
///
/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn query_qp(
    raw: *mut sys::ib_qp,
    attr: *mut sys::ib_qp_attr,
    _mask: c_int,
    init: *mut sys::ib_qp_init_attr,
) -> c_int {
    from_result(|| {
        // SAFETY: The contract of a verb.
        unsafe {
            let number = number_of(raw);
            let qp_state = adapter_of((*raw).device).with(|model| model.state_of(number))?;
            attr.write(sys::ib_qp_attr {
                qp_state,
                cur_qp_state: qp_state,
                port_num: PORT,
                ..Default::default()
            });
            init.write(sys::ib_qp_init_attr {
                qp_type: (*raw).qp_type,
                ..Default::default()
            });
        }
        Ok(0)
    })
}

// SPDX-License-Identifier: GPL-2.0

//! The verbs of the iWARP connection manager.

use super::{
    adapter::Consumer,
    object::{
        adapter_of,
        Object, //
    }, //
};
use crate::{
    model::{
        CmEvent,
        CmId,
        ConnParam, //
        Model,
    },
    sys, //
};
use core::{
    net::{
        IpAddr,
        SocketAddr, //
    },
    ptr,
    slice, //
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    rbtree::RBTreeNodeReservation,
    sync::atomic::{
        Full,
        Relaxed, //
    }, //
};

pub(super) fn add_verbs(verbs: &mut sys::ib_device_ops) {
    verbs.iw_get_qp = Some(get_qp);
    verbs.iw_add_ref = Some(add_ref);
    verbs.iw_rem_ref = Some(rem_ref);
    verbs.iw_create_listen = Some(create_listen);
    verbs.iw_destroy_listen = Some(destroy_listen);
    verbs.iw_connect = Some(connect);
    verbs.iw_accept = Some(accept);
    verbs.iw_reject = Some(reject);
}

type Storage = sys::__kernel_sockaddr_storage;

fn read_address(storage: &Storage) -> Option<SocketAddr> {
    let raw = ptr::from_ref(storage);
    // SAFETY: The storage has the size and the alignment of either address, and all are integers.
    let (v4, v6) = unsafe {
        (
            &*raw.cast::<sys::sockaddr_in>(),
            &*raw.cast::<sys::sockaddr_in6>(),
        )
    };
    let ip = match v4.sin_family.into() {
        sys::AF_INET => IpAddr::from(v4.sin_addr.s_addr.to_ne_bytes()),
        // SAFETY: Every member of the union is the same 16 bytes.
        sys::AF_INET6 => IpAddr::from(unsafe { v6.sin6_addr.in6_u.u6_addr8 }),
        _ => return None,
    };
    // Both families have the port in the same place.
    Some(SocketAddr::new(ip, u16::from_be(v4.sin_port)))
}

fn write_address(address: Option<SocketAddr>, storage: &mut Storage) {
    let raw = ptr::from_mut(storage);
    match address {
        Some(SocketAddr::V4(address)) => {
            // SAFETY: The storage has the size and the alignment of the address.
            let out = unsafe { &mut *raw.cast::<sys::sockaddr_in>() };
            (out.sin_family, out.sin_port) = (sys::AF_INET as u16, address.port().to_be());
            out.sin_addr.s_addr = u32::from_ne_bytes(address.ip().octets());
        }
        Some(SocketAddr::V6(address)) => {
            // SAFETY: As above.
            let out = unsafe { &mut *raw.cast::<sys::sockaddr_in6>() };
            (out.sin6_family, out.sin6_port) = (sys::AF_INET6 as u16, address.port().to_be());
            out.sin6_addr.in6_u.u6_addr8 = address.ip().octets();
        }
        None => {}
    }
}

/// # Invariants
///
/// It owns a reference to `raw`.
struct Handle {
    raw: *mut sys::iw_cm_id,
    addresses: [Option<SocketAddr>; 2],
}

// SAFETY: Events may be raised and references dropped in any context.
unsafe impl Send for Handle {}

impl Handle {
    /// # Safety
    ///
    /// `raw` must be the argument of a running verb.
    unsafe fn hold(raw: *mut sys::iw_cm_id) -> Result<KBox<dyn CmId>> {
        // SAFETY: The handle is valid, and its addresses are settled before any verb sees it.
        let addresses = unsafe {
            (*raw).add_ref.ok_or(EINVAL)?(raw);
            [&(*raw).m_local_addr, &(*raw).m_remote_addr].map(read_address)
        };
        // INVARIANT: The reference was just taken.
        Ok(KBox::new(Self { raw, addresses }, GFP_KERNEL)?)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the handle is valid and the reference ours.
        unsafe { (*self.raw).rem_ref.map(|put| put(self.raw)) };
    }
}

impl CmId for Handle {
    fn addresses(&self) -> [Option<SocketAddr>; 2] {
        self.addresses
    }

    fn raise(&self, event: CmEvent<'_>) -> Result {
        let mut raw = sys::iw_cm_event::default();
        let [mut local, mut remote] = self.addresses;
        let (kind, result, param) = match event {
            CmEvent::Request(number, connector, param) => {
                [remote, local] = connector.addresses();
                raw.provider_data = ptr::without_provenance_mut(number as usize);
                (sys::IW_CM_EVENT_CONNECT_REQUEST, Ok(()), param)
            }
            CmEvent::Reply(result, param) => (sys::IW_CM_EVENT_CONNECT_REPLY, result, param),
            CmEvent::Established(param) => (sys::IW_CM_EVENT_ESTABLISHED, Ok(()), param),
            CmEvent::Disconnect => (sys::IW_CM_EVENT_DISCONNECT, Ok(()), ConnParam::default()),
            CmEvent::Close(result) => (sys::IW_CM_EVENT_CLOSE, result, ConnParam::default()),
        };
        (raw.event, raw.status) = (kind, result.err().map_or(0, Error::to_errno));
        (raw.ord, raw.ird) = (param.reads_out, param.reads_in);
        write_address(local, &mut raw.local_addr);
        write_address(remote, &mut raw.remote_addr);
        if !param.private_data.is_empty() {
            raw.private_data = param.private_data.as_ptr().cast_mut().cast();
            raw.private_data_len = param.private_data.len().try_into()?;
        }
        // SAFETY: By the type invariant, the handle is valid. The call copies the event and its data.
        to_result(unsafe { (*self.raw).event_handler.ok_or(EINVAL)?(self.raw, &mut raw) })
    }
}

/// # Safety
///
/// Unless it is null, `start` must have `len` bytes for all of `'a`.
unsafe fn bytes<'a>(start: *const c_void, len: usize) -> &'a [u8] {
    if start.is_null() {
        return &[];
    }
    // SAFETY: The caller promises that many.
    unsafe { slice::from_raw_parts(start.cast(), len) }
}

/// # Safety
///
/// `raw` must be the argument of a verb that runs for all of `'a`.
unsafe fn read_param<'a>(raw: *mut sys::iw_cm_conn_param) -> (u32, ConnParam<'a>) {
    // SAFETY: The contract of a verb covers the private data.
    let (raw, private_data) = unsafe {
        (
            &*raw,
            bytes((*raw).private_data, (*raw).private_data_len.into()),
        )
    };
    let [reads_out, reads_in] = [raw.ord, raw.ird].map(|depth| depth.try_into().unwrap_or(u8::MAX));
    (
        raw.qpn,
        ConnParam {
            private_data,
            reads_out,
            reads_in,
        },
    )
}

/// The number of a listener, or of the connector whose request the handle stands for.
///
/// # Safety
///
/// `id` must be valid.
unsafe fn number_in(id: *mut sys::iw_cm_id) -> u32 {
    // SAFETY: The caller vouches for the handle.
    unsafe { (*id).provider_data }.addr() as u32
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn get_qp(device: *mut sys::ib_device, number: c_int) -> *mut sys::ib_qp {
    // SAFETY: The contract of a verb.
    match unsafe { adapter_of(device) }.consumer(number as u32) {
        Some(Consumer::Qp(qp)) => qp,
        _ => ptr::null_mut(),
    }
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn add_ref(qp: *mut sys::ib_qp) {
    // SAFETY: The contract of a verb.
    unsafe { &(*qp.cast::<Object<sys::ib_qp>>()).references }.add(1, Relaxed);
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn rem_ref(qp: *mut sys::ib_qp) {
    // SAFETY: `destroy_qp` waits for the reference that this gives back.
    unsafe { &(*qp.cast::<Object<sys::ib_qp>>()).references }.fetch_sub(1, Full);
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn create_listen(id: *mut sys::iw_cm_id, _backlog: c_int) -> c_int {
    from_result(|| {
        let place = RBTreeNodeReservation::new(GFP_KERNEL)?;
        // SAFETY: The contract of a verb. `provider_data` is ours to set.
        unsafe {
            let handle = Handle::hold(id)?;
            let number = adapter_of((*id).device).with(|model| model.listen(handle, place))?;
            (*id).provider_data = ptr::without_provenance_mut(number as usize);
        }
        Ok(0)
    })
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn destroy_listen(id: *mut sys::iw_cm_id) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, number) = unsafe { (adapter_of((*id).device), number_in(id)) };
    adapter.with(|model| model.stop_listening(number));
    0
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn connect(id: *mut sys::iw_cm_id, param: *mut sys::iw_cm_conn_param) -> c_int {
    from_result(|| {
        // SAFETY: The contract of a verb.
        let (adapter, handle, (qp, param)) = unsafe {
            (
                adapter_of((*id).device),
                Handle::hold(id)?,
                read_param(param),
            )
        };
        adapter
            .with(|model| model.connect(qp, handle, param))
            .map(|()| 0)
    })
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn accept(id: *mut sys::iw_cm_id, param: *mut sys::iw_cm_conn_param) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, connector, handle, (qp, param)) = unsafe {
        (
            adapter_of((*id).device),
            number_in(id),
            Handle::hold(id),
            read_param(param),
        )
    };
    let accept = |model: &mut Model| {
        let accepted = handle.and_then(|handle| model.accept(connector, qp, handle, param));
        // No rejection follows a failure.
        accepted.inspect_err(|_| model.refuse(connector, ECONNRESET, &[]))
    };
    from_result(|| adapter.with(accept).map(|()| 0))
}

/// # Safety
///
/// The contract of a verb.
unsafe extern "C" fn reject(id: *mut sys::iw_cm_id, data: *const c_void, len: u8) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, connector, data) = unsafe {
        (
            adapter_of((*id).device),
            number_in(id),
            bytes(data, len.into()),
        )
    };
    adapter.with(|model| model.refuse(connector, ECONNREFUSED, data));
    0
}

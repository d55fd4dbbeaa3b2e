// SPDX-License-Identifier: GPL-2.0

//! IP addresses: finding their interface, and the Ethernet address of the next hop.

use super::{
    Gid,
    GidEntry, //
};
use crate::{
    os::NetNamespace,
    sys, //
};
use core::{
    net::{
        IpAddr,
        Ipv4Addr,
        SocketAddr,
        SocketAddrV6, //
    },
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        new_condvar,
        new_mutex,
        CondVar,
        Mutex, //
    },
    types::{
        Opaque,
        ScopeGuard, //
    }, //
};

/// A `struct sockaddr` of either IP family.
#[repr(C)]
pub(crate) union RawAddress {
    v4: sys::sockaddr_in,
    v6: sys::sockaddr_in6,
}

impl RawAddress {
    pub(crate) fn new(address: SocketAddr) -> Self {
        let mut raw = Self {
            v6: Default::default(),
        };
        match address {
            SocketAddr::V4(address) => {
                raw.v4.sin_family = sys::AF_INET as u16;
                raw.v4.sin_port = address.port().to_be();
                raw.v4.sin_addr.s_addr = address.ip().to_bits().to_be();
            }
            SocketAddr::V6(address) => {
                raw.v6.sin6_family = sys::AF_INET6 as u16;
                raw.v6.sin6_port = address.port().to_be();
                raw.v6.sin6_addr.in6_u.u6_addr8 = address.ip().octets();
                raw.v6.sin6_scope_id = address.scope_id();
            }
        }
        raw
    }

    fn of_gid(gid: Gid) -> Self {
        Self::new(SocketAddr::new(gid.to_canonical(), 0))
    }

    pub(super) fn as_ptr(&mut self) -> *mut sys::sockaddr {
        ptr::from_mut(self).cast()
    }
}

/// Returns `None` for any family but IPv4 and IPv6.
///
/// # Safety
///
/// `raw` must be valid for reading, with no write going on.
pub(crate) unsafe fn read_address(
    raw: *const sys::__kernel_sockaddr_storage,
) -> Option<SocketAddr> {
    // SAFETY: The storage has the size and alignment for any address, and both members of the union
    // are plain numbers.
    let (v4, v6) = unsafe {
        let raw = &*raw.cast::<RawAddress>();
        (raw.v4, raw.v6)
    };
    let port = u16::from_be(v4.sin_port);
    match v4.sin_family.into() {
        sys::AF_INET => Some((Ipv4Addr::from_bits(u32::from_be(v4.sin_addr.s_addr)), port).into()),
        sys::AF_INET6 => {
            // SAFETY: Every member of this union is the same 16 plain bytes.
            let ip = unsafe { v6.sin6_addr.in6_u.u6_addr8 };
            Some(SocketAddrV6::new(ip.into(), port, 0, v6.sin6_scope_id).into())
        }
        _ => None,
    }
}

/// The index of the interface in `net` that has the address `ip`.
pub(crate) fn interface_with_address(net: &NetNamespace, ip: IpAddr) -> Option<u32> {
    let mut found = sys::rdma_dev_addr {
        net: net.as_ptr(),
        ..Default::default()
    };
    let mut address = RawAddress::new(SocketAddr::new(ip, 0));
    // SAFETY: Both structures are valid for the call, and `net` is a counted reference.
    to_result(unsafe { sys::rdma_translate_ip(address.as_ptr(), &mut found) }).ok()?;
    Some(found.bound_dev_if.unsigned_abs())
}

#[pin_data]
struct Resolution {
    #[pin]
    status: Mutex<Option<c_int>>,
    #[pin]
    ended: CondVar,
}

/// The Ethernet address to which packets from `source` to `peer` go.
///
/// The core does this for queue pairs of userspace only. A signal ends the wait, and no device is
/// held during it.
pub(crate) fn resolve_mac(
    net: &NetNamespace,
    source: &GidEntry,
    peer: Gid,
    timeout_ms: usize,
) -> Result<[u8; 6]> {
    pin_init::stack_pin_init!(let resolution = pin_init!(Resolution {
        status <- new_mutex!(None, "Resolution::status"),
        ended <- new_condvar!(),
    }));
    let resolution: &Resolution = &resolution;
    let result = Opaque::new(sys::rdma_dev_addr {
        net: net.as_ptr(),
        bound_dev_if: source.ifindex.try_into()?,
        ..Default::default()
    });
    let (mut from, mut to) = (RawAddress::of_gid(source.gid), RawAddress::of_gid(peer));

    // SAFETY: The addresses are copied. `result`, `resolution` and `net` outlive `request`, whose
    // end cancels the request and waits for its callback.
    to_result(unsafe {
        sys::rdma_resolve_ip(
            from.as_ptr(),
            to.as_ptr(),
            result.get(),
            timeout_ms,
            Some(resolved),
            false,
            ptr::from_ref(resolution).cast_mut().cast(),
        )
    })?;
    // SAFETY: `result` only names the request, and one that has ended is not found.
    let request = ScopeGuard::new(|| unsafe { sys::rdma_addr_cancel(result.get()) });

    let mut status = resolution.status.lock();
    while status.is_none() && !resolution.ended.wait_interruptible(&mut status) {}
    let outcome = *status;
    drop(status);
    drop(request);
    to_result(outcome.ok_or(ERESTARTSYS)?)?;

    // SAFETY: The request has ended, so nothing else uses `result`.
    let [a, b, c, d, e, f, ..] = unsafe { (*result.get()).dst_dev_addr };
    Ok([a, b, c, d, e, f])
}

/// # Safety
///
/// `context` must be a live [`Resolution`].
unsafe extern "C" fn resolved(
    status: c_int,
    _source: *mut sys::sockaddr,
    _result: *mut sys::rdma_dev_addr,
    context: *mut c_void,
) {
    // SAFETY: `resolve_mac` passed a `Resolution`, and keeps it until this callback has returned.
    let resolution = unsafe { &*context.cast::<Resolution>() };
    *resolution.status.lock() = Some(status);
    resolution.ended.notify_all();
}

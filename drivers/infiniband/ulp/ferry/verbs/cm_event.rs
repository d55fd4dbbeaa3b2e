// SPDX-License-Identifier: GPL-2.0

//! What rdma_cm reports.

use super::read_address;
use crate::sys;
use core::{
    net::SocketAddr,
    ops::Deref,
    slice, //
};
use kernel::prelude::*;

/// The bytes that a connection message carries for its consumer.
#[derive(Clone, Copy)]
pub struct PrivateData {
    bytes: [u8; u8::MAX as usize],
    len: u8,
}

impl Default for PrivateData {
    fn default() -> Self {
        Self {
            bytes: [0; u8::MAX as usize],
            len: 0,
        }
    }
}

impl PrivateData {
    /// Joins `parts`. Fails with `EMSGSIZE` past 255 bytes.
    pub fn new(parts: &[&[u8]]) -> Result<Self> {
        let mut data = Self::default();
        for part in parts {
            let start = usize::from(data.len);
            let place = data.bytes.get_mut(start..start.saturating_add(part.len()));
            place.ok_or(EMSGSIZE)?.copy_from_slice(part);
            data.len = (start + part.len()).try_into()?;
        }
        Ok(data)
    }
}

impl Deref for PrivateData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes.get(..self.len.into()).unwrap_or_default()
    }
}

/// What the far side says in its request, its acceptance or its rejection.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub(crate) local: Option<SocketAddr>,
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) data: PrivateData,
    /// The most READs that it lets us have in flight.
    pub(crate) reads_out: u8,
    /// The most that it wants to have in flight.
    pub(crate) reads_in: u8,
}

/// An attempt to connect that came to nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CmFailure {
    /// An `enum rdma_cm_event_type`.
    pub event: u32,
    /// A reject reason on InfiniBand and RoCE, and else a negative errno.
    pub status: i32,
    /// The same for every transport: `ECONNREFUSED` if nobody listens, `EPERM` for a rejection,
    /// `ECONNRESET` if the peer gave up, `EADDRNOTAVAIL` if no RDMA device is on the route,
    /// `ENETUNREACH`, `EHOSTUNREACH`, `ETIMEDOUT`, `EADDRINUSE`, `ENOMEM` or `ECONNABORTED`.
    pub errno: Error,
}

impl CmFailure {
    pub(super) fn new(event: u32, status: i32, has_data: bool) -> Self {
        let error = (-4095..0)
            .contains(&status)
            .then(|| Error::from_errno(status));
        let errno = match (event, error) {
            (_, Some(ENOMEM | ENOBUFS | ENFILE)) => ENOMEM,
            (sys::RDMA_CM_EVENT_ADDR_ERROR, Some(ETIMEDOUT)) => EHOSTUNREACH,
            (sys::RDMA_CM_EVENT_ADDR_ERROR, Some(ENODEV | EADDRNOTAVAIL)) => EADDRNOTAVAIL,
            (sys::RDMA_CM_EVENT_ADDR_ERROR | sys::RDMA_CM_EVENT_ROUTE_ERROR, _) => ENETUNREACH,
            (sys::RDMA_CM_EVENT_REJECTED, None) => match status.unsigned_abs() {
                sys::IB_CM_REJ_INVALID_SERVICE_ID => ECONNREFUSED,
                sys::IB_CM_REJ_TIMEOUT | sys::IB_CM_REJ_STALE_CONN => ECONNRESET,
                _ => EPERM,
            },
            (_, Some(ECONNREFUSED)) if !has_data => ECONNREFUSED,
            (sys::RDMA_CM_EVENT_REJECTED, _) => EPERM,
            (sys::RDMA_CM_EVENT_UNREACHABLE, _) => ETIMEDOUT,
            (_, Some(error @ (ENETUNREACH | EHOSTUNREACH | ETIMEDOUT | ECONNRESET))) => error,
            (_, Some(EADDRINUSE)) => EADDRINUSE,
            _ => ECONNABORTED,
        };
        Self {
            event,
            status,
            errno,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum CmEvent<'a> {
    /// The ID now has a device.
    AddressResolved,
    RouteResolved,
    /// Only the side that connected gets private data with this.
    Established(&'a Offer),
    Disconnected,
    /// The ID must be dropped soon: the removal waits for that.
    DeviceRemoved,
    /// With what a rejection said.
    Failed(CmFailure, &'a [u8]),
}

impl CmEvent<'_> {
    pub(super) fn is_final(&self) -> bool {
        matches!(
            self,
            Self::Disconnected | Self::DeviceRemoved | Self::Failed(..)
        )
    }
}

/// A request on InfiniBand or RoCE carries its link-local addresses without their interface.
fn with_scope(mut address: SocketAddr, interface: u32) -> SocketAddr {
    if let SocketAddr::V6(v6) = &mut address {
        if v6.ip().is_unicast_link_local() && v6.scope_id() == 0 {
            v6.set_scope_id(interface);
        }
    }
    address
}

impl Offer {
    /// # Safety
    ///
    /// The arguments must be those of a running event handler of a connected port space.
    pub(super) unsafe fn read(id: *mut sys::rdma_cm_id, event: &sys::rdma_cm_event) -> Self {
        // SAFETY: Events of such a port space have `conn`, or zeros.
        let terms = unsafe { &event.param.conn };
        let mut data = PrivateData::default();
        if !terms.private_data.is_null() {
            let (start, len) = (terms.private_data.cast(), terms.private_data_len.into());
            // SAFETY: The event lends us that many bytes.
            let bytes = unsafe { slice::from_raw_parts(start, len) };
            data = PrivateData::new(&[bytes]).unwrap_or(data);
        }
        // SAFETY: The handler's lock keeps the ID and its addresses stable.
        let (local, peer) = unsafe {
            let addresses = &raw const (*id).route.addr;
            let interface = (*addresses).dev_addr.bound_dev_if.unsigned_abs();
            let read = |raw| read_address(raw).map(|address| with_scope(address, interface));
            let local = read(&raw const (*addresses).src_addr);
            (local, read(&raw const (*addresses).dst_addr))
        };
        Self {
            local,
            peer,
            data,
            reads_out: terms.initiator_depth,
            reads_in: terms.responder_resources,
        }
    }

    /// Returns `None` for events that are only advice.
    pub(super) fn event(&self, raw: &sys::rdma_cm_event) -> Option<CmEvent<'_>> {
        Some(match raw.event {
            sys::RDMA_CM_EVENT_ADDR_RESOLVED => CmEvent::AddressResolved,
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED => CmEvent::RouteResolved,
            sys::RDMA_CM_EVENT_ESTABLISHED => CmEvent::Established(self),
            sys::RDMA_CM_EVENT_DISCONNECTED => CmEvent::Disconnected,
            sys::RDMA_CM_EVENT_DEVICE_REMOVAL => CmEvent::DeviceRemoved,
            sys::RDMA_CM_EVENT_ADDR_ERROR
            | sys::RDMA_CM_EVENT_ROUTE_ERROR
            | sys::RDMA_CM_EVENT_CONNECT_ERROR
            | sys::RDMA_CM_EVENT_UNREACHABLE
            | sys::RDMA_CM_EVENT_REJECTED => {
                let failure = CmFailure::new(raw.event, raw.status, !self.data.is_empty());
                CmEvent::Failed(failure, &self.data)
            }
            _ => return None,
        })
    }
}

#[kunit_tests(ferry_cm_event)]
mod tests {
    use super::*;

    #[test]
    fn no_listener_and_a_rejection_differ_on_every_transport() {
        let errno = |status, data| CmFailure::new(sys::RDMA_CM_EVENT_REJECTED, status, data).errno;
        assert_eq!(errno(8, true), ECONNREFUSED);
        assert_eq!(errno(28, true), EPERM);
        assert_eq!(errno(ECONNREFUSED.to_errno(), false), ECONNREFUSED);
        assert_eq!(errno(ECONNREFUSED.to_errno(), true), EPERM);
        assert_eq!(errno(ECONNRESET.to_errno(), false), EPERM);
    }

    #[test]
    fn private_data_is_bounded() -> Result {
        assert_eq!(*PrivateData::new(&[b"ab", b"", b"c"])?, *b"abc");
        assert_eq!(PrivateData::new(&[&[1; 255]])?.len(), 255);
        assert_eq!(PrivateData::new(&[&[1; 255], b"x"]).err(), Some(EMSGSIZE));
        Ok(())
    }
}

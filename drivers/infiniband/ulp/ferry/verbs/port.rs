// SPDX-License-Identifier: GPL-2.0

//! The ports of a device.

use super::{
    mtu::query_port,
    Claim,
    Mtu, //
};
use crate::{
    os::NetNamespace,
    sys, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The protocol that a port speaks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// InfiniBand, addressed by LID.
    InfiniBand,
    /// RDMA over converged Ethernet, addressed by GID.
    Roce,
    /// RDMA over TCP.
    Iwarp,
}

/// The state of a port at one moment.
#[derive(Clone, Copy)]
pub struct Port {
    /// The port's number on its device.
    pub number: u32,
    /// What the port speaks.
    pub transport: Transport,
    /// Whether the link is up.
    pub active: bool,
    /// The largest path MTU that the link carries.
    pub mtu: Mtu,
    /// The InfiniBand local identifier, or 0.
    pub lid: u32,
}

/// The ports of a claimed device.
#[derive(Clone, Copy)]
pub(crate) struct Ports<'a>(pub(crate) &'a Claim);

impl<'a> Ports<'a> {
    pub(crate) fn numbers(self) -> impl Iterator<Item = u32> + 'a {
        // SAFETY: The claim keeps the device valid, and the count never changes.
        let count = unsafe { (*self.0.as_raw()).phys_port_cnt };
        (1..=count).filter(move |&number| self.transport(number).is_ok())
    }

    /// Fails with `ENXIO` if there is no such port, or it has no connected queue pairs.
    pub(crate) fn transport(self, port: u32) -> Result<Transport> {
        let device = self.0.as_raw();
        // SAFETY: The claim keeps the device valid, and the port is checked before it is used.
        unsafe {
            if !sys::ferry_shim_is_port_valid(device, port) {
                Err(ENXIO)
            } else if sys::ferry_shim_protocol_roce(device, port) {
                Ok(Transport::Roce)
            } else if sys::ferry_shim_protocol_iwarp(device, port) {
                Ok(Transport::Iwarp)
            } else if sys::ferry_shim_protocol_ib(device, port) {
                Ok(Transport::InfiniBand)
            } else {
                Err(ENXIO)
            }
        }
    }

    pub(crate) fn get(self, number: u32) -> Result<Port> {
        let transport = self.transport(number)?;
        let ask = || {
            // SAFETY: The claim keeps the device usable.
            unsafe { query_port(self.0.as_raw(), number) }
                .map(|attr| (attr.state, attr.active_mtu, attr.lid))
        };
        let (state, mtu, lid) = if transport == Transport::InfiniBand {
            ask()?
        } else {
            // `ib_query_port` would take the RTNL, and log a line each time for an interface with
            // no known speed. Providers take these two values from the interface as well.
            // SAFETY: `with_interface` holds a reference to the interface.
            let read = |interface| unsafe {
                let state = sys::ferry_shim_dev_port_state(interface);
                // A port may stand for a whole bond, and name just one member.
                (state == sys::IB_PORT_ACTIVE || !sys::ferry_shim_dev_is_bonded(interface))
                    .then(|| (state, sys::ferry_shim_dev_roce_mtu(interface), 0))
            };
            let detached = Some((sys::IB_PORT_DOWN, sys::IB_MTU_256, 0));
            let seen = self.with_interface(number, read).unwrap_or(detached);
            seen.map_or_else(ask, Ok)?
        };
        let mut mtu = Mtu::from_raw(mtu);
        // iWARP has no path MTU, and siw's own figure can be nonsense.
        if transport != Transport::Iwarp {
            mtu = mtu.min(self.0.limits().mtu);
        }
        Ok(Port {
            number,
            transport,
            active: state == sys::IB_PORT_ACTIVE,
            mtu,
            lid,
        })
    }

    /// Whether the port's own interface is in `net`, or it has none.
    pub(crate) fn is_in(self, number: u32, net: &NetNamespace) -> bool {
        // SAFETY: `with_interface` holds a reference to the interface.
        let home = self.with_interface(number, |dev| unsafe { sys::ferry_shim_dev_net(dev) });
        self.is_open_to(net) && home.is_none_or(|home| home == net.as_ptr())
    }

    pub(super) fn is_open_to(self, net: &NetNamespace) -> bool {
        // SAFETY: The claim keeps the device valid, and `net` is a counted reference.
        unsafe { sys::rdma_dev_access_netns(self.0.as_raw(), net.as_ptr()) }
    }

    /// The place of `pkey` in the port's table.
    pub(crate) fn pkey_index(self, port: u32, pkey: u16) -> Result<u16> {
        let mut index = 0;
        // SAFETY: The claim keeps the device valid, and the call checks the port number.
        to_result(unsafe { sys::ib_find_cached_pkey(self.0.as_raw(), port, pkey, &mut index) })?;
        Ok(index)
    }

    pub(crate) fn pkey_at(self, port: u32, index: u16) -> Result<u16> {
        let mut pkey = 0;
        // SAFETY: The claim keeps the device valid, and the call checks the port and the index.
        to_result(unsafe {
            sys::ib_get_cached_pkey(self.0.as_raw(), port, index.into(), &mut pkey)
        })?;
        Ok(pkey)
    }

    /// Whether an InfiniBand port needs a global route header even within its subnet.
    pub(crate) fn needs_global_route(self, port: u32) -> Result<bool> {
        self.transport(port)?;
        // SAFETY: The claim keeps the device valid, and the port was just checked.
        Ok(unsafe { sys::ferry_shim_is_grh_required(self.0.as_raw(), port) })
    }

    fn with_interface<R>(self, port: u32, f: impl FnOnce(*mut sys::net_device) -> R) -> Option<R> {
        // SAFETY: The claim keeps the device valid, and the call checks the port number.
        let interface = unsafe { sys::ib_device_get_netdev(self.0.as_raw(), port) };
        if interface.is_null() {
            return None;
        }
        let result = f(interface);
        // SAFETY: This gives back the reference that `ib_device_get_netdev` took.
        unsafe { sys::ferry_shim_dev_put(interface) };
        Some(result)
    }
}

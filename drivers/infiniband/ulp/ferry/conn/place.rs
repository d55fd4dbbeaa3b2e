// SPDX-License-Identifier: GPL-2.0

//! Where a connection or a listener is.

use crate::verbs::{
    Device,
    GidEntry,
    Mtu,
    Position,
    PrivateData,
    Probe, //
};
use core::net::SocketAddr;
use kernel::sync::Arc;

/// What the peer of a fixed connection must know.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Endpoint {
    /// The name of our device, padded with NULs.
    pub device: [u8; 64],
    /// Our port, GID and Ethernet address.
    pub source: GidEntry,
    /// Our queue pair number, which a reset does not change.
    pub qpn: u32,
    /// The first packet sequence number that we send, unless [`crate::Peer::send_psn`] says otherwise.
    pub send_psn: u32,
    /// The path MTU once connected; before that, the port's.
    pub mtu: Mtu,
    /// Our InfiniBand local identifier, or 0.
    pub lid: u32,
}

/// The two ends of a connection by address.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Addresses {
    /// Ours, once it is known.
    pub local: Option<SocketAddr>,
    /// The peer's.
    pub peer: Option<SocketAddr>,
    /// The peer's own bytes in its request, its acceptance or its rejection.
    pub private_data: PrivateData,
}

/// Where a connection or a listener is, as far as that is known yet.
#[derive(Clone, Default)]
pub(crate) struct Place {
    pub(crate) device: Option<Arc<Device>>,
    pub(crate) port: u32,
    /// For a fixed connection, the GIDs with port 0.
    pub(crate) local: Option<SocketAddr>,
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) qpn: u32,
    /// These two only for a fixed connection.
    pub(crate) peer_qpn: u32,
    pub(crate) peer_lid: u16,
    pub(crate) probe: Option<Arc<Probe>>,
}

impl Place {
    /// Asks the device. Sleeps.
    pub(crate) fn position(&self) -> Option<Position> {
        self.probe.as_ref()?.position()
    }
}

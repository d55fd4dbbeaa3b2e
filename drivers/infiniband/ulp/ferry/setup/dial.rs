// SPDX-License-Identifier: GPL-2.0

//! What the owner of a connection by address chooses.

use crate::error::{
    Field,
    SetupError, //
};
use core::net::SocketAddr;
use kernel::prelude::*;

/// Where and how to connect.
#[derive(Clone, Copy)]
pub struct Dial<'a> {
    /// Where to connect to.
    pub peer: SocketAddr,
    /// Where to connect from. `None` lets the routing table choose.
    pub local: Option<SocketAddr>,
    /// For the whole attempt; 0 means 10 s.
    pub timeout_ms: u32,
    /// For the listener: up to 32 bytes, or 56 with [`crate::Config::raw`].
    pub private_data: &'a [u8],
}

impl Dial<'_> {
    /// To `peer`, with the defaults.
    pub fn to(peer: SocketAddr) -> Self {
        Self {
            peer,
            local: None,
            timeout_ms: 0,
            private_data: &[],
        }
    }

    /// Checks the addresses, as a dial does first.
    pub fn check(&self) -> Result<(), SetupError> {
        let ip = self.peer.ip();
        if ip.is_unspecified() || ip.is_multicast() || self.peer.port() == 0 {
            return Err(Field::PeerAddress.error(EINVAL));
        }
        // rdma_cm would take the first device that it finds.
        if ip.is_loopback() {
            return Err(Field::PeerAddress.error(EADDRNOTAVAIL));
        }
        if self
            .local
            .is_some_and(|local| local.is_ipv4() != ip.is_ipv4())
        {
            return Err(Field::LocalAddress.error(EINVAL));
        }
        Ok(())
    }
}

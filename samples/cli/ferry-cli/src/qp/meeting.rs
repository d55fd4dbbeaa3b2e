// SPDX-License-Identifier: GPL-2.0

//! Connecting to a peer whose numbers are known.

use anyhow::{bail, Result};
use ferry::{ConnectOptions, Connection, Errno, Peer};

use crate::iproute;
use crate::output::quote;
use crate::values::interface_name;

/// What a connection is connected with.
#[derive(Clone, Copy)]
pub struct Meeting {
    pub peer: Peer,
    pub options: ConnectOptions,
}

impl Meeting {
    pub fn connect(&self, connection: &Connection) -> Result<()> {
        let Err(error) = connection.connect_fixed(&self.peer, &self.options) else {
            return Ok(());
        };
        let (Errno::HOSTUNREACH, Some(mac)) = (error.errno(), self.options.next_hop_mac) else {
            return Err(error.into());
        };
        let (source, peer) = (connection.endpoint()?.source, self.peer.gid.to_ip());
        let route = iproute::route(peer, source.ip()).ok().flatten();
        let hop = route.and_then(|route| route.gateway).unwrap_or(peer);
        let interface = quote(&interface_name(source.ifindex.unwrap_or(0)));
        bail!(
            "rxe takes the next hop's MAC from the neighbour table alone; as root, run \
             `ip neighbour replace {hop} lladdr {mac} dev {interface}`"
        )
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Two fixed connections of one device, for the modules on Ferry.

use core::net::Ipv4Addr;
use ferry::{
    Client,
    Config,
    Connection,
    Handler,
    NetNamespace,
    OwnedConnection,
    Peer,
    Selector,
    Source, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

fn connect_to(connection: &Connection, other: &Connection) -> Result {
    let endpoint = other.endpoint()?;
    let peer = Peer {
        gid: Some(endpoint.source.gid),
        qpn: endpoint.qpn,
        recv_psn: endpoint.send_psn,
        ..Default::default()
    };
    Ok(connection.connect(&peer)?)
}

pub(crate) fn connect(
    client: &Client,
    address: u32,
    configs: [Config; 2],
    [first, second]: [Arc<dyn Handler>; 2],
) -> Result<[OwnedConnection; 2]> {
    let selector = Selector::Ip(Ipv4Addr::from_bits(address).into());
    let source = Source::find(&NetNamespace::initial(), None, None, selector)?;
    let first = client.fixed(source.clone(), &configs[0], None, first)?;
    let second = client.fixed(source, &configs[1], None, second)?;
    connect_to(&second, &first)?;
    connect_to(&first, &second)?;
    Ok([first, second])
}

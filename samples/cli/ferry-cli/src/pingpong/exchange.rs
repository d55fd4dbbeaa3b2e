// SPDX-License-Identifier: GPL-2.0

//! The swap of endpoints, which is alike in ibv_rc_pingpong and ibv_uc_pingpong.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use anyhow::{ensure, Context, Result};
use ferry::{ConnectOptions, Connection};

use super::record;
use super::tcp::{show, Channel};
use crate::output;

const DONE: &[u8; 5] = b"done\0";

pub struct Exchange<'a> {
    pub connection: &'a Connection,
    pub options: ConnectOptions,
    pub port: u16,
    pub timeout_ms: u32,
}

impl Exchange<'_> {
    pub fn as_client(&self, server: &str) -> Result<()> {
        let port = self.port;
        let channel = Channel::connect((server, port), self.timeout_ms).with_context(|| {
            format!("cannot reach {server:?} on TCP port {port}, where the server must be running")
        })?;
        self.send_record(&channel)?;
        self.connect_to_record(&channel)?;
        channel.send(DONE)
    }

    pub fn as_server(&self) -> Result<()> {
        let port = self.port;
        // Every address, since the client may come by another network than the RDMA one.
        let any: [SocketAddr; 2] = [
            (Ipv6Addr::UNSPECIFIED, port).into(),
            (Ipv4Addr::UNSPECIFIED, port).into(),
        ];
        let listener = TcpListener::bind(&any[..])
            .with_context(|| format!("cannot listen on TCP port {port}"))?;
        output::note(format_args!(
            "waiting on TCP port {}",
            listener.local_addr()?.port()
        ));
        let channel = Channel::accept(&listener, self.timeout_ms)?;
        // The client may send as soon as it has our record, and UC would drop that. So connect
        // first, which posts the receives.
        self.connect_to_record(&channel)?;
        self.send_record(&channel)?;
        ensure!(
            &channel.receive()? == DONE,
            "the client did not confirm the exchange"
        );
        Ok(())
    }

    fn send_record(&self, channel: &Channel) -> Result<()> {
        let local = self.connection.endpoint()?.as_peer();
        show("local", &local);
        channel.send(record::encode(&local).as_bytes())
    }

    fn connect_to_record(&self, channel: &Channel) -> Result<()> {
        let bytes: [u8; record::SIZE] = channel.receive()?;
        let peer = record::decode(&bytes).with_context(|| {
            format!(
                "the peer is not a pingpong program: it sent \"{}\"",
                bytes.escape_ascii()
            )
        })?;
        show("peer", &peer);
        ensure!(
            peer.lid != 0 || peer.gid != Default::default(),
            "the peer has neither a LID nor a GID; on RoCE, give it -g GID_INDEX"
        );
        Ok(self.connection.connect_fixed(&peer, &self.options)?)
    }
}

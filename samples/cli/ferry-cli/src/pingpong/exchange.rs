// SPDX-License-Identifier: GPL-2.0

//! ibv_rc_pingpong's swap of endpoints over TCP.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use ferry::{ConnectOptions, Connection, Peer};

use super::record;
use crate::output;

const DONE: &[u8; 5] = b"done\0";

pub struct Exchange<'a> {
    pub connection: &'a Connection,
    pub options: ConnectOptions,
    pub port: u16,
    pub timeout: Option<Duration>,
}

impl Exchange<'_> {
    pub fn as_client(&self, server: &str) -> Result<()> {
        let port = self.port;
        let stream = TcpStream::connect((server, port)).with_context(|| {
            format!("cannot reach {server:?} on TCP port {port}, where the server must be running")
        })?;
        self.send_record(&stream)?;
        self.connect_to_record(&stream)?;
        send(&stream, DONE)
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
        let (stream, _) = listener.accept().context("cannot accept the client")?;
        // The client may send as soon as it has our record, so connect first.
        self.connect_to_record(&stream)?;
        self.send_record(&stream)?;
        ensure!(
            &self.receive(&stream)? == DONE,
            "the client did not confirm the exchange"
        );
        Ok(())
    }

    fn send_record(&self, stream: &TcpStream) -> Result<()> {
        let local = self.connection.endpoint()?.as_peer();
        show("local", &local);
        send(stream, record::encode(&local).as_bytes())
    }

    fn connect_to_record(&self, stream: &TcpStream) -> Result<()> {
        let bytes: [u8; record::SIZE] = self.receive(stream)?;
        let peer = record::decode(&bytes).with_context(|| {
            format!(
                "the peer is not a pingpong program: it sent \"{}\"",
                bytes.escape_ascii()
            )
        })?;
        show("peer", &peer);
        ensure!(
            peer.lid != 0 || peer.gid != Default::default(),
            "the peer has neither a LID nor a GID; on RoCE, give ibv_rc_pingpong -g GID_INDEX"
        );
        Ok(self.connection.connect_fixed(&peer, &self.options)?)
    }

    fn receive<const N: usize>(&self, mut stream: &TcpStream) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        stream.set_read_timeout(self.timeout)?;
        match stream.read_exact(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                bail!("the peer hung up while swapping endpoints; see its own messages")
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("the peer fell silent while swapping endpoints")
            }
            result => result
                .map(|()| bytes)
                .context("cannot read from the peer over TCP"),
        }
    }
}

/// In one write, because the peer reads only once.
fn send(mut stream: &TcpStream, bytes: &[u8]) -> Result<()> {
    stream
        .write_all(bytes)
        .context("cannot write to the peer over TCP")
}

fn show(whose: &str, end: &Peer) {
    let Peer {
        gid,
        lid,
        qpn,
        send_psn,
    } = end;
    output::note(format_args!(
        "{whose:>5}: LID {lid:#06x}, QPN {qpn:#08x}, send PSN {send_psn:#08x}, GID {gid}"
    ));
}

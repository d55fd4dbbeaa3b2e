// SPDX-License-Identifier: GPL-2.0

//! The TCP connection on which rdma-core's pingpong programs and perftest swap their endpoints.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{anyhow, Context, Result};
use ferry::Peer;
use rustix::net::{recv, RecvFlags};

use crate::output;

pub struct Channel(TcpStream);

impl Channel {
    /// `timeout_ms` bounds every wait for the peer, unless it is 0.
    pub fn connect(server: impl ToSocketAddrs, timeout_ms: u32) -> io::Result<Self> {
        let mut stream = Err(ErrorKind::AddrNotAvailable.into());
        for address in server.to_socket_addrs()? {
            stream = stream.or_else(|_| match limit(timeout_ms) {
                Some(limit) => TcpStream::connect_timeout(&address, limit),
                None => TcpStream::connect(address),
            });
        }
        Self::new(stream?, timeout_ms)
    }

    /// Waits for a client for as long as that takes.
    pub fn accept(listener: &TcpListener, timeout_ms: u32) -> Result<Self> {
        let accepted = listener.accept();
        let channel = accepted.and_then(|(stream, _)| Self::new(stream, timeout_ms));
        channel.context("cannot accept the client")
    }

    fn new(stream: TcpStream, timeout_ms: u32) -> io::Result<Self> {
        stream.set_read_timeout(limit(timeout_ms))?;
        Ok(Self(stream))
    }

    /// In one write, because the peer reads only once.
    pub fn send(&self, bytes: &[u8]) -> Result<()> {
        (&self.0).write_all(bytes).map_err(explain)
    }

    pub fn receive<const N: usize>(&self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        (&self.0).read_exact(&mut bytes).map_err(explain)?;
        Ok(bytes)
    }

    /// Whether there is something to receive. It fails if the peer has hung up.
    pub fn has_input(&self) -> Result<bool> {
        let peeked = recv(&self.0, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        match peeked.map_err(io::Error::from) {
            Ok((0, _)) => Err(explain(ErrorKind::UnexpectedEof.into())),
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(explain(error)),
        }
    }
}

fn limit(timeout_ms: u32) -> Option<Duration> {
    (timeout_ms != 0).then(|| Duration::from_millis(timeout_ms.into()))
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            anyhow!("the peer hung up on TCP; see its own messages")
        }
        ErrorKind::WouldBlock => anyhow!("the peer fell silent on TCP"),
        _ => anyhow!(error).context("the TCP connection to the peer failed"),
    }
}

/// Reads a record of hexadecimal fields with these widths, colons between them, and then `end`.
pub fn hex_fields(record: &[u8], widths: &[usize], end: &str) -> Option<Vec<u128>> {
    let text = std::str::from_utf8(record).ok()?.strip_suffix(end)?;
    let fields = text.split(':');
    let is_hex = |c: char| c == ':' || c.is_ascii_hexdigit();
    if !text.chars().all(is_hex) || !fields.clone().map(str::len).eq(widths.iter().copied()) {
        return None;
    }
    fields
        .map(|digits| u128::from_str_radix(digits, 16).ok())
        .collect()
}

pub fn show(whose: &str, end: &Peer) {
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

// SPDX-License-Identifier: GPL-2.0

//! Listening for connections by address.

use std::iter;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use crate::operation::Operation;
use crate::{
    ioctl, query, socket_address, sys, Config, Connection, Errno, Error, Result, Status, Wire,
};

/// A queue of requests to connect, like [`std::net::TcpListener`].
///
/// Threads may share it. A signal that has a handler ends any wait with [`Errno::INTR`].
///
/// ```no_run
/// let listener = ferry::Listener::bind("0.0.0.0:7471")?;
/// for connection in listener.incoming() {
///     let connection = connection?;
///     connection.send(b"hello")?;
///     connection.shutdown(ferry::Until::Arrived)?;
/// }
/// # Ok::<(), ferry::Error>(())
/// ```
#[derive(Debug)]
pub struct Listener {
    file: OwnedFd,
    accept_flags: sys::ferry_accept_flags,
}

/// The ways to vary [`Listener::bind`].
#[derive(Clone, Debug, Default)]
pub struct ListenOptions {
    request: sys::ferry_listen,
    nonblocking: bool,
}

/// A peer's wish to connect, not yet answered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// What to give to [`Listener::accept_request`] or [`Listener::reject_request`]. Never 0.
    pub number: u64,
    /// The address that the peer asked for.
    pub local_addr: SocketAddr,
    /// The peer's own.
    pub peer_addr: SocketAddr,
    /// The wire that the connection would use.
    pub wire: Wire,
    /// What the peer sent along. On the raw wire, InfiniBand and RoCE pad it with zeros.
    pub private_data: Vec<u8>,
}

impl ListenOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sizes and times of the accepted connections.
    pub fn config(&mut self, config: Config) -> &mut Self {
        self.request.config = config.into();
        self
    }

    /// Declines the paced wire.
    pub fn raw(&mut self, raw: bool) -> &mut Self {
        self.set_flag(sys::FERRY_RAW, raw)
    }

    /// Gives a [session](crate::DialOptions::session) to each peer that asks for one. The port stays
    /// in use until the last of those has ended.
    pub fn session(&mut self, session: bool) -> &mut Self {
        self.set_flag(sys::FERRY_SESSION, session)
    }

    /// The DSCP and ECN byte of what its connections send. `None` follows each dialler. A device
    /// that would ignore it is an error, or under a wildcard has its requests rejected.
    pub fn traffic_class(&mut self, class: Option<u8>) -> &mut Self {
        self.request.traffic_class = class.unwrap_or(0);
        self.set_flag(sys::FERRY_SET_TRAFFIC_CLASS, class.is_some())
    }

    /// Makes the paced connections borrow from one pool of receive buffers, so that idle ones cost
    /// little.
    pub fn shared(&mut self, shared: bool) -> &mut Self {
        self.set_flag(sys::FERRY_SHARED, shared)
    }

    /// The most connections on one device's shared pool. 0 asks for the default, 1024.
    pub fn shared_connections(&mut self, connections: u32) -> &mut Self {
        self.request.shared_connections = connections;
        self
    }

    /// The buffers that a shared pool lends to busy connections. 0 asks for the default, 256.
    pub fn shared_buffers(&mut self, buffers: u32) -> &mut Self {
        self.request.shared_buffers = buffers;
        self
    }

    /// Requests that may wait; more are rejected. 0 asks for the default, 128.
    pub fn queue_length(&mut self, length: u32) -> &mut Self {
        self.request.queue_length = length;
        self
    }

    /// Makes the listener non-blocking, and every connection that it accepts.
    pub fn nonblocking(&mut self, nonblocking: bool) -> &mut Self {
        self.nonblocking = nonblocking;
        self
    }

    /// Listens on the first of the addresses where that is possible.
    pub fn bind(&self, addresses: impl ToSocketAddrs) -> Result<Listener> {
        socket_address::try_each(addresses, |local| self.listen(local))
    }

    fn set_flag(&mut self, flag: sys::ferry_wire_flags, set: bool) -> &mut Self {
        self.request.flags = self.request.flags & !flag | if set { flag } else { 0 };
        self
    }

    fn listen(&self, local: SocketAddr) -> Result<Listener> {
        let mut listener = Listener {
            file: ioctl::open().map_err(|errno| Error::new(Operation::Open, errno))?,
            accept_flags: 0,
        };
        if self.nonblocking {
            listener.set_nonblocking(true)?;
            listener.accept_flags = sys::FERRY_ACCEPT_NONBLOCK;
        }
        let request = sys::ferry_listen {
            local: local.into(),
            ..self.request
        };
        ioctl::listen(listener.as_fd(), request)
            .map_err(|errno| listener.error(Operation::Listen(local), errno))?;
        Ok(listener)
    }
}

impl Listener {
    /// Listens on one address, or on `0.0.0.0` or `[::]` for all of that family. Port 0 takes any
    /// free port.
    pub fn bind(addresses: impl ToSocketAddrs) -> Result<Self> {
        ListenOptions::new().bind(addresses)
    }

    /// Where it listens.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        ioctl::get_addresses(self.as_fd(), Default::default())
            .map(|addresses| addresses.local.into())
            .map_err(|errno| self.error(Operation::Query, errno))
    }

    /// Listens on another address too, for the further paths of [sessions](ListenOptions::session).
    /// Port 0 is the listener's own.
    pub fn add_address(&self, local: SocketAddr) -> Result<()> {
        let request = sys::ferry_path {
            local: local.into(),
            ..Default::default()
        };
        rustix::io::retry_on_intr(|| ioctl::add_path(self.as_fd(), request))
            .map(drop)
            .map_err(|errno| self.error(Operation::Listen(local), errno))
    }

    /// Waits for the oldest request and accepts it. The connection may still be connecting, which
    /// sending and receiving wait for.
    pub fn accept(&self) -> Result<(Connection, SocketAddr)> {
        let connection = self.accept_request(0, &[])?;
        let peer = connection.peer_addr()?;
        Ok((connection, peer))
    }

    /// Accepts for ever.
    pub fn incoming(&self) -> impl Iterator<Item = Result<Connection>> + '_ {
        iter::repeat_with(|| self.accept_request(0, &[]))
    }

    /// Waits for the oldest request, and leaves it in the queue.
    pub fn peek_request(&self) -> Result<Request> {
        let raw = ioctl::get_request(self.as_fd(), Default::default())
            .map_err(|errno| self.error(Operation::AwaitRequest, errno))?;
        Ok(Request {
            number: raw.request,
            local_addr: raw.local.into(),
            peer_addr: raw.peer.into(),
            wire: raw.wire.into(),
            private_data: raw.private_data.bytes().into(),
        })
    }

    /// Accepts the request with this number, or with 0 waits for the oldest. `private_data` has up
    /// to 172 bytes, 156 for a session, or 196 on the raw wire.
    pub fn accept_request(&self, number: u64, private_data: &[u8]) -> Result<Connection> {
        let answer = sys::ferry_answer {
            flags: self.accept_flags,
            ..answer(number, private_data)
        };
        ioctl::accept(self.as_fd(), answer)
            .map(Connection::from)
            .map_err(|errno| self.error(Operation::Accept, errno))
    }

    /// Rejects the request with this number, or with 0 waits for the oldest. `reason` has up to
    /// 148 bytes.
    pub fn reject_request(&self, number: u64, reason: &[u8]) -> Result<()> {
        ioctl::reject(self.as_fd(), answer(number, reason))
            .map(drop)
            .map_err(|errno| self.error(Operation::Reject, errno))
    }

    /// The state, and how many requests wait or were turned away.
    pub fn status(&self) -> Result<Status> {
        query::status(self.as_fd())
    }

    /// Makes calls fail with [`Errno::AGAIN`] where they would wait for a request.
    pub fn set_nonblocking(&self, nonblocking: bool) -> Result<()> {
        rustix::io::ioctl_fionbio(self, nonblocking)
            .map_err(|errno| Error::new(Operation::SetNonblocking, errno))
    }

    fn error(&self, operation: Operation, errno: Errno) -> Error {
        query::error(self.as_fd(), operation, errno)
    }
}

fn answer(number: u64, private_data: &[u8]) -> sys::ferry_answer {
    sys::ferry_answer {
        request: number,
        private_data: sys::ferry_private::new(private_data),
        ..Default::default()
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

impl From<Listener> for OwnedFd {
    fn from(listener: Listener) -> Self {
        listener.file
    }
}

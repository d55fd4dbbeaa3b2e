// SPDX-License-Identifier: GPL-2.0

//! Connecting by address.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::Duration;

use crate::operation::Operation;
use crate::{ioctl, socket_address, sys, Config, Connection, Errno, Result, State};

impl Connection {
    /// Connects to the first of the addresses that accepts. [`DialOptions`] has more to choose.
    pub fn connect(addresses: impl ToSocketAddrs) -> Result<Self> {
        DialOptions::new().connect(addresses)
    }

    /// The outcome of a [non-blocking](DialOptions::nonblocking) connect, or [`Errno::AGAIN`]
    /// while it is under way.
    pub fn finish_connect(&self) -> Result<()> {
        let status = self.status()?;
        // A quick peer may have connected, had its say and gone.
        let was_connected = status.received_messages > 0 || status.input_ended;
        let errno = match status.error {
            Some(errno) if !was_connected => errno,
            None if matches!(status.state, State::Connecting | State::Draining) => Errno::AGAIN,
            _ => return Ok(()),
        };
        Err(self.error(Operation::Dial(self.peer_addr()?), errno))
    }
}

/// The ways to vary [`Connection::connect`].
///
/// ```no_run
/// # use std::time::Duration;
/// let connection = ferry::DialOptions::new()
///     .timeout(Duration::from_secs(2))
///     .private_data(b"camera 3")
///     .connect("192.0.2.1:7471")?;
/// # Ok::<(), ferry::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct DialOptions {
    request: sys::ferry_dial,
    nonblocking: bool,
}

impl DialOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sizes and times of the connection.
    pub fn config(&mut self, config: Config) -> &mut Self {
        self.request.config = config.into();
        self
    }

    /// Uses the raw wire, even if the peer is Ferry too.
    pub fn raw(&mut self, raw: bool) -> &mut Self {
        self.set_flag(sys::FERRY_RAW, raw)
    }

    /// Makes a session if the listener takes one, and else a plain connection. A session outlives
    /// the loss of its link, and delivers each message once. [`Status::wire`](crate::Status::wire)
    /// tells which it is.
    pub fn session(&mut self, session: bool) -> &mut Self {
        self.set_flag(sys::FERRY_SESSION, session)
    }

    /// The IP header's DSCP and ECN byte, or on InfiniBand the QoS class. The service level follows
    /// from it. `None` leaves the port's default, and a device that would ignore it is an error.
    pub fn traffic_class(&mut self, class: Option<u8>) -> &mut Self {
        self.request.traffic_class = class.unwrap_or(0);
        self.set_flag(sys::FERRY_SET_TRAFFIC_CLASS, class.is_some())
    }

    /// Where to connect from; port 0 takes any. By default the routing table chooses.
    pub fn local_addr(&mut self, address: SocketAddr) -> &mut Self {
        self.request.local = address.into();
        self
    }

    /// How long to try each address. Default 10 s.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        // 0 would ask for the default.
        self.request.timeout_ms = timeout.as_millis().clamp(1, u32::MAX.into()) as u32;
        self
    }

    /// For the listener's [`Request`](crate::Request): up to 32 bytes, or 56 with
    /// [`raw`](Self::raw).
    pub fn private_data(&mut self, data: &[u8]) -> &mut Self {
        self.request.private_data = sys::ferry_private::new(data);
        self
    }

    /// Makes [`connect`](Self::connect) return a non-blocking connection as soon as an attempt is
    /// under way. Wait until it is writable, then call [`Connection::finish_connect`].
    pub fn nonblocking(&mut self, nonblocking: bool) -> &mut Self {
        self.nonblocking = nonblocking;
        self
    }

    /// Connects to the first of the addresses that accepts. Signals do not end the wait.
    pub fn connect(&self, addresses: impl ToSocketAddrs) -> Result<Connection> {
        socket_address::try_each(addresses, |peer| self.dial(peer))
    }

    fn set_flag(&mut self, flag: sys::ferry_wire_flags, set: bool) -> &mut Self {
        self.request.flags = self.request.flags & !flag | if set { flag } else { 0 };
        self
    }

    fn dial(&self, peer: SocketAddr) -> Result<Connection> {
        let connection = Connection::open()?;
        if self.nonblocking {
            connection.set_nonblocking(true)?;
        }
        let request = sys::ferry_dial {
            peer: peer.into(),
            ..self.request
        };
        match rustix::io::retry_on_intr(|| ioctl::dial(connection.as_fd(), request)) {
            Ok(_) | Err(Errno::INPROGRESS) => Ok(connection),
            Err(errno) => Err(connection.error(Operation::Dial(peer), errno)),
        }
    }
}

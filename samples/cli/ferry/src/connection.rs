// SPDX-License-Identifier: GPL-2.0

//! A connection, however it was set up.

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::OnceLock;

use rustix::event::PollFlags;

use crate::landing::Landings;
use crate::operation::Operation;
use crate::plain_state::{Bounces, Unseen};
use crate::{
    ioctl, query, sys, Config, ConnectOptions, Endpoint, Errno, Error, IoMode, Mode, Peer, Result,
    Source, Status,
};

/// A connection that carries whole messages in order, reliably unless its [`Mode`] says otherwise.
///
/// With [`IoMode::Stream`](crate::IoMode::Stream) it carries bytes instead, and
/// [`Stream`](crate::Stream) gives it the traits of `std::io`.
///
/// Threads may share it. A signal that has a handler ends a wait with [`Errno::INTR`], unless
/// the method says otherwise.
///
/// Dropping it returns at once and sends what is left for as long as the peer lives; only
/// [`flush`](Self::flush) and [`shutdown`](Self::shutdown) tell whether that arrived. On the paced
/// wire, the peer takes a drop without a shutdown for a cut transfer.
#[derive(Debug)]
pub struct Connection {
    file: OwnedFd,
    /// Its [`Entry::id`](crate::Entry::id), once that has been looked up.
    pub(crate) id: OnceLock<u64>,
    pub(crate) bounces: Bounces,
    pub(crate) unseen: Unseen,
    pub(crate) io_mode: OnceLock<IoMode>,
    pub(crate) landings: Landings,
}

/// How long [`Connection::shutdown`] waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Until {
    /// Not at all.
    Queued = sys::FERRY_UNTIL_QUEUED,
    /// Until the peer's kernel has everything.
    Arrived = sys::FERRY_UNTIL_ARRIVED,
    /// Until the peer's program has read everything.
    Read = sys::FERRY_UNTIL_READ,
}

impl Connection {
    /// Fails as a send would, if the connection has ended. This tells why `poll` shows a hang-up.
    pub fn check_alive(&self) -> Result<()> {
        match self.status()?.error {
            Some(errno) => Err(self.error(Operation::Send, errno)),
            None => Ok(()),
        }
    }

    /// Our end of a connection by address; `[::]:0` until that is known.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        Ok(self.addresses()?.local.into())
    }

    /// The far end of a connection by address.
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        Ok(self.addresses()?.peer.into())
    }

    /// What the peer sent with its request, acceptance or rejection. InfiniBand and RoCE pad it
    /// with zeros, unless the wire is paced.
    pub fn peer_private_data(&self) -> Result<Vec<u8>> {
        Ok(self.addresses()?.private_data.bytes().into())
    }

    /// Makes the queue pair of a fixed connection. Give its [`endpoint`](Self::endpoint) to the
    /// peer, then call [`connect_fixed`](Self::connect_fixed).
    pub fn create_fixed(source: &Source, config: &Config) -> Result<Self> {
        Self::create_fixed_with(source, config, Mode::empty())
    }

    /// As [`create_fixed`](Self::create_fixed), for a UC or a receive-only connection.
    pub fn create_fixed_with(source: &Source, config: &Config, mode: Mode) -> Result<Self> {
        let flags = mode.bits();
        let connection = Self::open()?;
        source
            .to_request(config)
            .map(|request| sys::ferry_create { flags, ..request })
            .and_then(|request| ioctl::create(connection.as_fd(), request))
            .map_err(|errno| connection.error(Operation::Create(source.clone()), errno))?;
        Ok(connection)
    }

    /// What the peer must know about this end.
    pub fn endpoint(&self) -> Result<Endpoint> {
        ioctl::get_endpoint(self.as_fd(), Default::default())
            .map(Endpoint::from)
            .map_err(|errno| self.error(Operation::Query, errno))
    }

    /// Joins a new or reset fixed connection to `peer`. This sends nothing, so a wrong peer shows
    /// only after the first send.
    ///
    /// After a plain one-sided call or [`send_with_immediate`](Self::send_with_immediate), this takes
    /// over your unreaped [`Event::Done`](crate::Event::Done)s. The next reaps return them, but `poll`
    /// does not show them, so reap with [`Reap::DONT_WAIT`](crate::Reap::DONT_WAIT) until `EAGAIN`.
    pub fn connect_fixed(&self, peer: &Peer, options: &ConnectOptions) -> Result<()> {
        self.discard_unseen()?;
        ioctl::connect(self.as_fd(), options.to_request(peer))
            .map(drop)
            .map_err(|errno| self.error(Operation::Connect(peer.gid), errno))
    }

    /// Readies a fixed connection for another peer. It keeps its queue pair number and unread
    /// messages, gets a new send PSN, and cancels the sends that have not completed.
    pub fn reset(&self) -> Result<()> {
        ioctl::reset(self.as_fd(), Default::default())
            .map(drop)
            .map_err(|errno| self.error(Operation::Reset, errno))
    }

    /// The state and the counters.
    pub fn status(&self) -> Result<Status> {
        query::status(self.as_fd())
    }

    /// Queues one whole message, waiting while the backlog is full. An empty one sends nothing.
    ///
    /// A byte stream takes any length. Once it has taken a part, this waits to queue the rest, also
    /// in non-blocking mode and whatever signals come.
    pub fn send(&self, message: &[u8]) -> Result<()> {
        match rustix::io::write(self, message) {
            Ok(taken) if taken < message.len() => self.send_rest(&message[taken..]),
            result => result.map(drop),
        }
        .map_err(|errno| self.error(Operation::Send, errno))
    }

    #[cold]
    fn send_rest(&self, mut rest: &[u8]) -> rustix::io::Result<()> {
        while !rest.is_empty() {
            match rustix::io::retry_on_intr(|| {
                query::wait_for(self.as_fd(), PollFlags::OUT, None)?;
                rustix::io::write(self, rest)
            }) {
                Err(Errno::AGAIN) => {}
                taken => rest = &rest[taken?..],
            }
        }
        Ok(())
    }

    /// Waits for one whole message and returns its length, or 0 when the peer has ended. If
    /// `buffer` is too small, this fails with [`Errno::MSGSIZE`] and the message stays.
    ///
    /// So does one with no bytes, or a WRITE with an immediate value, with [`Errno::NOMSG`]. Take
    /// that with [`recv_event`](Self::recv_event) or [`reap`](Self::reap).
    ///
    /// A byte stream gives what has arrived and fits, and keeps the rest.
    pub fn recv(&self, buffer: &mut [u8]) -> Result<usize> {
        rustix::io::read(self, buffer).map_err(|errno| self.error(Operation::Receive, errno))
    }

    /// Waits until the peer has acknowledged every earlier message, also in non-blocking mode.
    pub fn flush(&self) -> Result<()> {
        rustix::fs::fsync(self).map_err(|errno| self.error(Operation::Flush, errno))
    }

    /// Ends our direction of the paced wire: the peer receives 0 after the last message. The other
    /// direction goes on. It waits also in non-blocking mode, and may be called again to wait for
    /// more.
    pub fn shutdown(&self, until: Until) -> Result<()> {
        let request = sys::ferry_shutdown {
            until: until as u32,
            ..Default::default()
        };
        ioctl::shutdown(self.as_fd(), request)
            .map(drop)
            .map_err(|errno| self.error(Operation::Shutdown, errno))
    }

    /// Makes [`send`](Self::send) and [`recv`](Self::recv) fail with [`Errno::AGAIN`] where they
    /// would wait.
    pub fn set_nonblocking(&self, nonblocking: bool) -> Result<()> {
        rustix::io::ioctl_fionbio(self, nonblocking)
            .map_err(|errno| Error::new(Operation::SetNonblocking, errno))
    }

    pub(crate) fn open() -> Result<Self> {
        ioctl::open()
            .map(Self::from)
            .map_err(|errno| Error::new(Operation::Open, errno))
    }

    fn addresses(&self) -> Result<sys::ferry_addresses> {
        ioctl::get_addresses(self.as_fd(), Default::default())
            .map_err(|errno| self.error(Operation::Query, errno))
    }

    pub(crate) fn error(&self, operation: Operation, errno: Errno) -> Error {
        query::error(self.as_fd(), operation, errno)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl AsRawFd for Connection {
    fn as_raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

/// Takes over an open `/dev/ferry`, such as one that another process has passed on.
impl From<OwnedFd> for Connection {
    fn from(file: OwnedFd) -> Self {
        Self {
            file,
            id: OnceLock::new(),
            bounces: Bounces::default(),
            unseen: Unseen::default(),
            io_mode: OnceLock::new(),
            landings: Landings::default(),
        }
    }
}

impl From<Connection> for OwnedFd {
    fn from(connection: Connection) -> Self {
        connection.file
    }
}

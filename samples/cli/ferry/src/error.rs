// SPDX-License-Identifier: GPL-2.0

//! The error type: an errno, the call that got it, and the status at that moment.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::{fmt, io};

use crate::explain::{self, Setup};
use crate::{ioctl, Errno, Gid, Source, Status, DEVICE_PATH};

/// The result of a call to Ferry.
pub type Result<T> = std::result::Result<T, Error>;

/// A failed call. It displays as what went wrong and what to do about it.
#[derive(Clone, Debug)]
pub struct Error {
    operation: Operation,
    errno: Errno,
    status: Option<Box<Status>>,
    /// Present exactly if the file was set up by address.
    peer_data: Option<Box<[u8]>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Operation {
    Open,
    List,
    Survey,
    Abort(u64),
    Create(Source),
    Query,
    Connect(Gid),
    /// Holds the resolver's complaint.
    Resolve(String),
    Dial(SocketAddr),
    Listen(SocketAddr),
    AwaitRequest,
    Accept,
    Reject,
    Shutdown,
    Reset,
    Send,
    Receive,
    Flush,
    SetNonblocking,
    Map(usize),
    Register,
    Revoke,
    Submit,
}

impl Error {
    pub(crate) fn new(operation: Operation, errno: Errno) -> Self {
        Self {
            operation,
            errno,
            status: None,
            peer_data: None,
        }
    }

    /// Adds what `file` can tell about the failure.
    pub(crate) fn on_file(file: BorrowedFd, operation: Operation, errno: Errno) -> Self {
        let error = Self::new(operation, errno);
        // Routine in an event loop, so they must cost no second system call.
        if matches!(errno, Errno::AGAIN | Errno::INTR | Errno::NOMSG) {
            return error;
        }
        let addresses = ioctl::get_addresses(file, Default::default()).ok();
        Self {
            status: Status::of(file).ok().map(Box::new),
            peer_data: addresses.map(|addresses| addresses.private_data.bytes().into()),
            ..error
        }
    }

    /// The kernel's answer. `Documentation/abi.rst` gives the meaning of each.
    pub fn errno(&self) -> Errno {
        self.errno
    }

    /// The connection's status just after the call, if there is more to say than the errno.
    pub fn status(&self) -> Option<&Status> {
        self.status.as_deref()
    }

    /// What the listener sent with its rejection, without the zeros that may pad it.
    pub fn rejection_reason(&self) -> Option<&[u8]> {
        let data = self
            .peer_data
            .as_deref()
            .filter(|_| self.errno == Errno::PERM)?;
        let length = data
            .iter()
            .rposition(|&byte| byte != 0)
            .map_or(0, |last| last + 1);
        Some(&data[..length])
    }

    /// The message, without the name of the call.
    pub fn explanation(&self) -> String {
        let setup = match (&self.operation, &self.peer_data) {
            (Operation::Dial(_) | Operation::Listen(_), _) | (_, Some(_)) => Setup::ByAddress {
                rejection: self.rejection_reason().unwrap_or_default(),
            },
            _ => Setup::Fixed,
        };
        explain::in_words(&self.operation, self.errno, self.status(), setup)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.operation, self.explanation())
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.errno.kind(), error)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open => write!(f, "open {DEVICE_PATH}"),
            Self::List => f.write_str("list the RDMA devices"),
            Self::Survey => f.write_str("list the connections"),
            Self::Abort(id) => write!(f, "abort connection {id}"),
            Self::Create(source) => write!(f, "create a connection from {source}"),
            Self::Query => f.write_str("query the connection"),
            Self::Connect(gid) => write!(f, "connect to {}", gid.to_ip()),
            Self::Resolve(_) => f.write_str("resolve the address"),
            Self::Dial(peer) => write!(f, "connect to {peer}"),
            Self::Listen(local) => write!(f, "listen on {local}"),
            Self::AwaitRequest => f.write_str("wait for a request"),
            Self::Accept => f.write_str("accept a request"),
            Self::Reject => f.write_str("reject a request"),
            Self::Shutdown => f.write_str("end the transfer"),
            Self::Reset => f.write_str("reset the connection"),
            Self::Send => f.write_str("send"),
            Self::Receive => f.write_str("receive"),
            Self::Flush => f.write_str("deliver what was sent"),
            Self::SetNonblocking => f.write_str("change the blocking mode"),
            Self::Map(length) => write!(f, "map {length} bytes of memory"),
            Self::Register => f.write_str("register memory"),
            Self::Revoke => f.write_str("revoke a region"),
            Self::Submit => f.write_str("submit an operation"),
        }
    }
}

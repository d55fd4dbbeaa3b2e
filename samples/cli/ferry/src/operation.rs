// SPDX-License-Identifier: GPL-2.0

//! The call that an error is about.

use std::fmt;
use std::net::SocketAddr;

use crate::{Gid, Source, DEVICE_PATH};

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
    AddPath(SocketAddr),
    ListPaths,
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
    /// Holds the names of the device and of its provider.
    RegisterDmaBuf(String),
    Revoke,
    Submit,
    Post,
    Read,
    Write,
    Atomic,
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
            Self::AddPath(peer) => write!(f, "add a path to {peer}"),
            Self::ListPaths => f.write_str("list the paths"),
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
            Self::RegisterDmaBuf(device) => write!(f, "register a dma-buf on {device}"),
            Self::Revoke => f.write_str("revoke a region"),
            Self::Submit => f.write_str("submit an operation"),
            Self::Post => f.write_str("post receives"),
            Self::Read => f.write_str("read the peer's memory"),
            Self::Write => f.write_str("write the peer's memory"),
            Self::Atomic => f.write_str("change the peer's word"),
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Ferry turns an RDMA queue pair into a [`Connection`].
//!
//! A kernel module holds a connection as a safe object, and a program holds one as an open
//! `/dev/ferry`. The device is a client of the API that this crate exports, and alone may also list
//! the connections of others. `Documentation/architecture.rst` has the layers, the contexts and the lock order.

mod abi;
mod capi;
mod chardev;
mod conn;
mod error;
mod mem;
mod os;
mod queue;
mod session;
mod setup;
mod sys;
#[cfg(CONFIG_KUNIT = "y")]
mod tests;
mod trace;
mod uapi;
mod verbs;
mod wire;

pub use conn::{
    Addresses,
    Completions,
    Connection,
    Endpoint,
    Handler,
    Inbox,
    OwnedConnection,
    Parcels,
    Peer,
    ProgramError,
    Step,
    Until,
    Watch, //
};
pub use error::{
    Field,
    Limit,
    SetupError, //
};
pub use mem::{
    Domain,
    Grant,
    Ring,
    Sharing, //
};
pub use os::{
    ModuleRef,
    NetNamespace, //
};
pub use queue::{
    Channel,
    Config,
    Counters,
    Failure,
    Flow,
    IoGrant,
    IoMode,
    Parcel,
    Refused,
    Sent,
    Snapshot,
    State,
    WireKind, //
};
pub use session::calls::{
    Call,
    CallConfig,
    CallHandler,
    CallId,
    CallServer,
    Caller,
    Direction,
    Ended,
    Incoming,
    OwnedCaller,
    Ran,
    Service, //
};
pub use session::{
    Acceptor,
    Draft,
    Message,
    Messages,
    News,
    OwnedSession,
    Path,
    RouteInfo,
    Session,
    SessionConfig,
    SessionFailure,
    SessionFlow,
    SessionHandler,
    SessionListener,
    SessionServer,
    SessionSnapshot,
    SessionState, //
};
pub use setup::{
    list_gids,
    list_ports,
    Attachment,
    Client,
    ClientHandler,
    Dependent,
    Dial,
    Listen,
    ListenHandler,
    Listener,
    ListenerSnapshot,
    PortInfo,
    Program,
    Registration,
    RemoteAddress,
    RemoteContext,
    RemoteKind,
    RemoteQp,
    Request,
    RequestInfo,
    Selector,
    Server,
    Source, //
};
pub use verbs::{
    Action,
    Buffer,
    CmFailure,
    Device,
    Event,
    Extra,
    Features,
    Gid,
    GidEntry,
    GidType,
    Leaks,
    Mtu,
    Operation,
    PageList,
    Pages,
    Payload,
    Port,
    PrivateData,
    Ranges,
    RawPages,
    Region,
    RegionRange,
    Remote,
    Rights,
    Status,
    Transport, //
};
pub use wire::{
    Purpose,
    Violation, //
};

use kernel::prelude::*;

module! {
    type: Ferry,
    name: "ferry",
    authors: ["The Ferry developers"],
    description: "RDMA connections for kernel modules and programs",
    license: "GPL",
    params: {
        max_user_connections: u32 {
            default: 4096,
            description: "Connections that one user may hold through /dev/ferry",
        },
        max_user_buffer_mib: u32 {
            default: 1024,
            description: "MiB of buffers that one user may hold through /dev/ferry",
        },
        max_user_regions: u32 {
            default: 65536,
            description: "Regions that one user may hold through /dev/ferry",
        },
        max_user_pinned_mib: u32 {
            default: 4096,
            description: "MiB that one user may pin through /dev/ferry",
        },
        listen_on_siw: u8 {
            default: 0,
            description: "1 allows listening on siw, where any TCP client can crash the kernel",
        },
    },
}

// Fields are dropped in this order.
struct Ferry {
    _chardev: chardev::Registration,
    _calls: session::calls::CallQueues,
    _sessions: session::Sessions,
    _engine: setup::Engine,
}

impl kernel::Module for Ferry {
    fn init(module: &'static ThisModule) -> Result<Self> {
        sys::stack::check()?;
        let engine = setup::Engine::start(module_parameters::listen_on_siw.value() != 0)?;
        let sessions = session::Sessions::start()?;
        let calls = session::calls::CallQueues::start()?;
        let quota = mem::Usage {
            connections: module_parameters::max_user_connections.value().into(),
            buffer_bytes: u64::from(module_parameters::max_user_buffer_mib.value()) << 20,
            regions: module_parameters::max_user_regions.value().into(),
            pinned_bytes: u64::from(module_parameters::max_user_pinned_mib.value()) << 20,
        };
        Ok(Self {
            _chardev: chardev::Registration::new(module, quota)?,
            _calls: calls,
            _sessions: sessions,
            _engine: engine,
        })
    }
}

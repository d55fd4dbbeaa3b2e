// SPDX-License-Identifier: GPL-2.0

//! The engine: connections, their data path, their set-up and their teardown.

#![forbid(unsafe_code)]

mod backlog;
mod blocking;
mod bundle;
mod client;
mod config;
mod connection;
#[cfg(CONFIG_KUNIT = "y")]
mod dice;
mod domain;
mod ending;
mod engine;
mod error;
mod failure;
mod fixed;
mod handler;
mod keep_alive;
mod knock;
mod lifecycle;
mod link;
mod listen;
mod listener;
#[cfg(CONFIG_KUNIT = "y")]
mod loopback_tests;
mod managed;
mod manager_events;
#[cfg(CONFIG_KUNIT = "y")]
mod memory_tests;
mod paced;
mod peer;
mod poller;
mod post;
mod programmed;
#[cfg(CONFIG_KUNIT = "y")]
mod programmed_tests;
mod receive;
mod refusals;
mod registrar;
mod request;
mod ring;
mod shared;
mod source;
mod survey;
mod teardown;
#[cfg(CONFIG_KUNIT = "y")]
mod testbed;
mod transmit;
mod watch;

use crate::verbs::{
    Action,
    Operation, //
};
pub use blocking::Inbox;
pub use bundle::Bundle;
pub use client::{
    Client,
    ClientHandler,
    Registration, //
};
pub use config::Config;
pub use connection::{
    Connection,
    Flow,
    OwnedConnection,
    Snapshot, //
};
pub use domain::{
    Domain,
    Grant, //
};
pub use ending::Until;
pub(crate) use engine::Engine;
pub use error::{
    Field,
    Limit,
    SetupError, //
};
pub use failure::Failure;
pub use fixed::Endpoint;
pub use handler::{
    Handler,
    Parcel,
    Sent, //
};
pub use lifecycle::State;
pub use link::{
    Counters,
    WireKind, //
};
pub use listen::Listen;
pub use listener::{
    ListenHandler,
    Listener,
    ListenerSnapshot,
    Server, //
};
pub use managed::{
    Addresses,
    Dial, //
};
pub use paced::Violation;
pub use peer::Peer;
pub use post::Refused;
pub use programmed::{
    Program,
    ProgramError,
    RemoteAddress,
    RemoteContext,
    RemoteKind,
    RemoteQp,
    Step, //
};
pub use request::{
    Request,
    RequestInfo, //
};
pub use ring::Ring;
pub use shared::Sharing;
pub use source::{
    list_gids,
    list_ports,
    PortInfo,
    Selector,
    Source, //
};
pub(crate) use survey::{
    ListenerView,
    Origin,
    Owner,
    Place,
    Subject, //
};
pub use watch::Watch;

/// For a neighbour or a path record. Long enough for three tries of ARP.
const RESOLVE_TIMEOUT_MS: usize = 3000;

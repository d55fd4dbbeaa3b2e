// SPDX-License-Identifier: GPL-2.0

//! The ways to get a connection: fixed, programmed and by address. Clients and listeners.

#![forbid(unsafe_code)]

mod attachment;
mod by_address;
mod client;
mod cm_events;
mod cm_params;
mod devices;
mod dial;
mod engine;
mod fixed;
mod listen;
mod listener;
mod programmed;
mod registration;
mod rejections;
mod request;
mod request_queue;
mod source;
mod survey;

pub(crate) use attachment::Attached;
pub use attachment::{
    Attachment,
    Dependent, //
};
pub use client::Client;
pub use dial::Dial;
pub(crate) use engine::Engine;
pub use listen::Listen;
pub use listener::Listener;
pub(crate) use listener::ListenerCore;
pub use programmed::{
    Program,
    RemoteAddress,
    RemoteContext,
    RemoteKind,
    RemoteQp, //
};
pub use registration::{
    ClientHandler,
    Registration, //
};
pub use request::{
    Request,
    RequestInfo, //
};
pub use request_queue::{
    ListenHandler,
    ListenerSnapshot,
    Server, //
};
pub use source::{
    list_gids,
    list_ports,
    PortInfo,
    Selector,
    Source, //
};
pub(crate) use survey::Subject;

// SPDX-License-Identifier: GPL-2.0

//! Sessions: ordered streams of messages that outlive their connections.
//!
//! This is a client of the crate's public API. `Documentation/sessions.rst` has the promises.

#![forbid(unsafe_code)]

pub(crate) mod calls;
mod config;
mod draft;
mod exchange;
mod handler;
mod heartbeat;
mod keeper;
mod listener;
mod messages;
mod owned;
mod path;
mod path_events;
mod paths;
mod route;
#[expect(clippy::module_inception, reason = "it has the type of that name")]
mod session;
mod shared;
mod start;
mod status;

pub use config::SessionConfig;
pub use draft::Draft;
pub use handler::SessionHandler;
pub use listener::{
    Acceptor,
    SessionListener,
    SessionServer, //
};
pub use messages::{
    Message,
    Messages, //
};
pub use owned::OwnedSession;
pub use path::Path;
pub use session::Session;
pub(crate) use start::Sessions;
pub use status::{
    News,
    RouteInfo,
    SessionFailure,
    SessionFlow,
    SessionSnapshot,
    SessionState, //
};

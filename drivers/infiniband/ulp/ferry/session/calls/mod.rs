// SPDX-License-Identifier: GPL-2.0

//! Requests and replies over a session. `Documentation/calls.rst` has the rules and the wire.
//!
//! Each end has one spinlock, which is taken before any of the session's.

mod call;
mod caller;
mod config;
mod desk;
mod incoming;
mod ledger;
mod outgoing;
mod server;
mod slot;
mod stream;
pub(crate) mod wire;

pub use call::{
    Call,
    CallId,
    Direction,
    Ended,
    Ran, //
};
pub use caller::{
    CallHandler,
    Caller,
    OwnedCaller, //
};
pub use config::CallConfig;
pub use incoming::{
    Incoming,
    Service, //
};
pub use server::CallServer;

use crate::os::WorkQueueOwner;
use kernel::prelude::*;

/// Keeps the workqueues of callers and of servers.
pub(crate) struct CallQueues {
    _queues: [WorkQueueOwner; 2],
}

impl CallQueues {
    pub(crate) fn start() -> Result<Self> {
        Ok(Self {
            _queues: [
                caller::WORKERS.start(c"ferry-callers", true)?,
                // A service may wait for any other work, which one that reclaims memory must not.
                server::WORKERS.start(c"ferry-services", false)?,
            ],
        })
    }
}

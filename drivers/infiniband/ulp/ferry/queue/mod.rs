// SPDX-License-Identifier: GPL-2.0

//! The data path: the send ring and its backlog, the receive ring, and what the two share.

#![forbid(unsafe_code)]

mod arrivals;
mod backlog;
mod channel;
mod config;
mod copy_ring;
mod events;
mod failure;
mod grants;
mod keep_alive;
mod knock;
mod landings;
mod lifecycle;
mod link;
mod outcome;
mod parcel;
mod polled;
mod receiver;
mod rules;
mod sender;
mod snapshot;
mod supply;
mod transmit;

pub(crate) use arrivals::Landed;
pub(crate) use backlog::{
    Backlog,
    BufferSource,
    MAX_COPY, //
};
pub use channel::Channel;
pub(crate) use config::{
    depth_limit,
    message_limit,
    segment_limit,
    SINKS, //
};
pub use config::{
    Config,
    IoMode, //
};
pub use failure::Failure;
pub use grants::IoGrant;
pub(crate) use lifecycle::Phase;
pub use lifecycle::State;
pub(crate) use link::{
    Link,
    LinkState,
    Summary,
    Wire, //
};
pub(crate) use outcome::{
    Outcome,
    Recipient,
    Waiter, //
};
pub use outcome::{
    Refused,
    Sent, //
};
pub use parcel::Parcel;
pub(crate) use receiver::Receiver;
pub(crate) use rules::Rules;
pub(crate) use sender::Sender;
pub use snapshot::{
    Counters,
    Flow,
    Snapshot,
    WireKind, //
};
pub(crate) use supply::Supply;

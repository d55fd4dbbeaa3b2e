// SPDX-License-Identifier: GPL-2.0

//! A connection: its handle, its tasklet, its worker, and its end.

#![forbid(unsafe_code)]

mod connection;
mod control;
mod creator;
mod drain;
mod handler;
mod inbox;
mod owner;
mod peer;
mod place;
mod poller;
mod reader;
mod registry;
mod resources;
mod rtu;
mod setup;
mod wait;
mod watch;
mod worker;
mod writer;

pub use connection::{
    Connection,
    OwnedConnection, //
};
pub(crate) use control::Control;
pub(crate) use creator::{
    ConnectionCell,
    Creator,
    Parent, //
};
pub use handler::{
    Completions,
    Handler,
    Parcels, //
};
pub use inbox::Inbox;
pub(crate) use owner::{
    ClientId,
    Owner, //
};
pub use peer::Peer;
pub(crate) use peer::{
    default_read_depth,
    mac_in_gid,
    Local,
    DEFAULT_RETRIES,
    DEFAULT_RNR_TIMER,
    MAX_24_BITS,
    MAX_RETRIES, //
};
pub(crate) use place::Place;
pub use place::{
    Addresses,
    Endpoint, //
};
pub(crate) use reader::{
    Reader,
    Wanted, //
};
pub(crate) use registry::Connections;
pub(crate) use resources::Resources;
pub(crate) use setup::Setup;
pub use setup::{
    ProgramError,
    Step, //
};
pub(crate) use wait::wait_for_link;
pub use wait::Until;
pub use watch::Watch;
pub(crate) use writer::{
    check_writable,
    Patience,
    Reservation,
    SmallSend,
    Writer, //
};

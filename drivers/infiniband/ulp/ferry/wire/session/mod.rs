// SPDX-License-Identifier: GPL-2.0

//! A session's wire. `Documentation/session-wire.rst` specifies it.
//!
//! This directory needs only `core`, so that the simulation can build it on the host.

mod format;
mod incoming;
mod outgoing;
mod protocol;

pub(crate) use format::{
    Frame,
    Join,
    Malformed,
    Record,
    Token,
    ASIDE,
    MAX_ASIDE,
    MAX_FRAME,
    MAX_PATHS,
    MAX_WINDOW,
    MIN_MESSAGE, //
};
pub(crate) use protocol::{
    Protocol,
    Rings, //
};

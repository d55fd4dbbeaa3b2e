// SPDX-License-Identifier: GPL-2.0

//! The paced wire, as plain types that need no device. `Documentation/paced-wire.rst` specifies it.

#![forbid(unsafe_code)]

mod frame;
mod hello;
mod pacer;
mod violation;

pub(crate) use frame::{
    check_records,
    Header,
    FRAME_OVERHEAD,
    HEADER_SIZE,
    LENGTH_SIZE,
    MAX_RECORDS, //
};
pub(crate) use hello::Hello;
pub(crate) use pacer::{
    FrameKind,
    Pacer,
    CONTROL_WINDOW, //
};
pub use violation::Violation;

// SPDX-License-Identifier: GPL-2.0

//! The wires, as plain types that need no device. `Documentation/paced-wire.rst` specifies the paced one.

#![forbid(unsafe_code)]

mod frame;
mod hello;
mod pacer;
pub(crate) mod session;
mod violation;

pub(crate) use frame::{
    check_records,
    Header,
    FRAME_OVERHEAD,
    HEADER_SIZE,
    LENGTH_SIZE,
    MAX_RECORDS, //
};
pub use hello::Purpose;
pub(crate) use hello::{
    Hello,
    UNKNOWN_SESSION, //
};
pub(crate) use pacer::{
    FrameKind,
    Pacer,
    CONTROL_WINDOW, //
};
pub use violation::Violation;

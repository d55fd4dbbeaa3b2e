// SPDX-License-Identifier: GPL-2.0

//! The paced wire, as plain types that need no device. `Documentation/paced-wire.rst` specifies it.

mod frame;
mod hello;
mod pacer;

pub(super) use frame::{
    check_records,
    Header,
    FRAME_OVERHEAD,
    HEADER_SIZE,
    LENGTH_SIZE,
    MAX_RECORDS, //
};
pub(super) use hello::Hello;
pub(super) use pacer::{
    FrameKind,
    Pacer,
    CONTROL_WINDOW, //
};

use crate::uapi;

/// The most data frames that a side may be allowed ahead of what has arrived.
const MAX_CREDITS: u32 = 65536;

/// The rule of the paced wire that a peer broke.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Violation {
    /// Its hello is malformed.
    Hello = uapi::FERRY_VIOLATION_HELLO,
    /// Its hello is of an unknown version.
    Version = uapi::FERRY_VIOLATION_VERSION,
    /// A frame's header is malformed.
    Header = uapi::FERRY_VIOLATION_HEADER,
    /// A frame's records do not fill it, or one is too large.
    Record = uapi::FERRY_VIOLATION_RECORD,
    /// A counter went back, or reports more than was sent.
    Credits = uapi::FERRY_VIOLATION_CREDITS,
    /// A frame had no credit.
    Overrun = uapi::FERRY_VIOLATION_OVERRUN,
    /// Data came after the end, or `READ` before ours.
    Order = uapi::FERRY_VIOLATION_ORDER,
}

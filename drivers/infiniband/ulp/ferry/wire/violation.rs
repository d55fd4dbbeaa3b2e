// SPDX-License-Identifier: GPL-2.0

//! The rules of the paced wire that a peer can break.

use crate::uapi;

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
    /// A session's frame is malformed, or contradicts what came before.
    Session = uapi::FERRY_VIOLATION_SESSION,
}

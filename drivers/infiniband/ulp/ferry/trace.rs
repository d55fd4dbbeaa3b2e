// SPDX-License-Identifier: GPL-2.0

//! The tracepoints, which `sys/events.h` defines. They work in any context.
//!
//! One that is off costs a static branch. What takes any work to find is passed as a closure.

use crate::{
    sys,
    verbs::{
        Action,
        Event,
        Status, //
    }, //
};
use kernel::prelude::*;

/// `declare_trace!` is no use here: it finds only the tracepoints of `kernel::bindings`.
#[cfg(CONFIG_TRACEPOINTS)]
macro_rules! is_on {
    ($name:ident) => {
        kernel::macros::paste! {
            // SAFETY: `sys/events.c` defines the tracepoint, and with it the key.
            unsafe {
                kernel::static_branch_unlikely!(sys::[<__tracepoint_ $name>], sys::tracepoint, key)
            }
        }
    };
}

#[cfg(not(CONFIG_TRACEPOINTS))]
macro_rules! is_on {
    ($name:ident) => {
        false
    };
}

macro_rules! fire {
    ($name:ident($($argument:expr),* $(,)?)) => {
        if is_on!($name) {
            #[cfg(CONFIG_TRACEPOINTS)]
            kernel::macros::paste! {
                // SAFETY: Its arguments are plain numbers, and its probes never sleep.
                unsafe { sys::[<rust_do_trace_ $name>]($($argument),*) }
            };
            #[cfg(not(CONFIG_TRACEPOINTS))]
            let _ = ($($argument),*);
        }
    };
}

/// Whether each send request has to be told of by itself.
#[inline(always)]
pub(crate) fn follows_sends() -> bool {
    is_on!(ferry_post) || is_on!(ferry_send_done)
}

/// A step in the life of a connection.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Phase {
    Idle = sys::FERRY_PHASE_IDLE,
    Connecting = sys::FERRY_PHASE_CONNECTING,
    Connected = sys::FERRY_PHASE_CONNECTED,
    Flushing = sys::FERRY_PHASE_FLUSHING,
    Settling = sys::FERRY_PHASE_SETTLING,
    Failed = sys::FERRY_PHASE_FAILED,
}

/// A request for `count` operations, numbered from `first`, goes to the device.
#[inline(always)]
pub(crate) fn post(id: u64, first: u32, count: u16, mut what: impl FnMut() -> (Action, usize)) {
    fire!(ferry_post(
        id,
        first,
        count,
        what().0.opcode(),
        what().1 as u64
    ));
}

/// The device has finished with such a request.
#[inline(always)]
pub(crate) fn send_done(id: u64, first: u32, count: u16, status: Status) {
    fire!(ferry_send_done(
        id,
        first,
        count,
        status.code,
        status.vendor
    ));
}

/// The device has finished with a receive buffer.
#[inline(always)]
pub(crate) fn receive_done(id: u64, len: usize, status: Status) {
    fire!(ferry_receive_done(
        id,
        len as u64,
        status.code,
        status.vendor
    ));
}

/// All that can be posted has been. The event shows only if that leaves a backlog.
#[inline(always)]
pub(crate) fn backlog(
    id: u64,
    waiting: usize,
    in_flight: impl FnOnce() -> usize,
    full: impl FnOnce() -> bool,
) {
    fire!(ferry_backlog(
        id,
        waiting as u32,
        in_flight() as u32,
        full()
    ));
}

/// The device has told of the connection's queue pair, of its port or of itself.
pub(crate) fn event(id: u64, event: Event) {
    fire!(ferry_event(id, event.0));
}

/// A connection has moved on, or has found a better cause for its end.
#[inline(always)]
pub(crate) fn state(id: u64, from: Phase, to: Phase, error: Option<Error>) {
    fire!(ferry_state(
        id,
        from as u32,
        to as u32,
        error.map_or(0, Error::to_errno)
    ));
}

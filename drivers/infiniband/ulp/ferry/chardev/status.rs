// SPDX-License-Identifier: GPL-2.0

//! The answer to `FERRY_GET_STATUS`.

use super::{
    connection::FileConnection,
    file::Role, //
};
use crate::{
    abi::status::{
        add_refusal,
        clamped,
        of_connection,
        of_listener, //
    },
    error::SetupError,
    uapi, //
};

#[inline(never)]
pub(super) fn of(role: Option<&Role>, refusal: Option<SetupError>) -> uapi::ferry_status {
    let mut status = match role {
        None => Default::default(),
        Some(Role::Connection(held)) => connection_status(held),
        Some(Role::Listener(held)) => {
            let mut status = of_listener(held.listener.config(), held.listener.snapshot());
            status.config.idle_timeout_ms = held.idle_timeout_ms;
            status
        }
    };
    if let Some(refusal) = refusal {
        add_refusal(&mut status, refusal);
    }
    status
}

fn connection_status(held: &FileConnection) -> uapi::ferry_status {
    let connection = &held.connection;
    // Quiet sends may have ended unnoticed, and the reader of a ring learns from the count of arrivals
    // how far the device has come.
    connection.count_completions();
    let unreaped = connection.sender.lock().backlog.outcomes.len();
    let mut receiver = connection.receiver.lock();
    let (unread, next_size) = (receiver.arrivals.unread, receiver.arrivals.next_len());
    drop(receiver);
    let (regions, pinned_bytes) = held.handler.regions.totals();
    let mut status = of_connection(connection);
    status.config.idle_timeout_ms = held.idle_timeout_ms;
    uapi::ferry_status {
        unread_messages: clamped(unread),
        next_message_size: clamped(next_size),
        pinned_bytes,
        regions: clamped(regions),
        unreaped: clamped(unreaped),
        ..status
    }
}

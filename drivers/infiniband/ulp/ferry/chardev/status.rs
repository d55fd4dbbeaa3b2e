// SPDX-License-Identifier: GPL-2.0

//! The answer to `FERRY_GET_STATUS`.

use super::{
    connection::FileConnection,
    file::{
        FerryFile,
        Role, //
    }, //
};
use crate::{
    abi::status::{
        add_refusal,
        clamped,
        of_connection,
        of_listener, //
    },
    uapi,
    Acceptor, //
};

#[inline(never)]
pub(super) fn of(file: &FerryFile) -> uapi::ferry_status {
    let refusal = file.refusals.lock().of_caller();
    let mut status = match file.look(|offer| offer.held.status().config) {
        Err(None) => Default::default(),
        Err(Some(config)) => uapi::ferry_status {
            state: uapi::FERRY_STATE_CONNECTING,
            config,
            ..Default::default()
        },
        Ok(Role::Connection(held)) => connection_status(held),
        Ok(Role::Session(held)) => held.status(),
        Ok(Role::Listener(held)) => {
            let mut status = of_listener(held.listener.config(), held.listener.snapshot());
            status.config.idle_timeout_ms = held.idle_timeout_ms;
            if let Some(config) = held.acceptor().map(Acceptor::config) {
                status.config.window = config.window;
                status.config.outage_ms = config.outage_ms;
            }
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

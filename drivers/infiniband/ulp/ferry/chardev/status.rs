// SPDX-License-Identifier: GPL-2.0

//! The answer to `FERRY_GET_STATUS`.

use super::file::{
    Role,
    Session, //
};
use crate::{
    abi::status::{
        add_refusal,
        clamped,
        of_connection,
        of_listener, //
    },
    uapi,
    Connection,
    SetupError, //
};
use kernel::sync::Arc;

pub(super) fn of(role: Option<&Role>, refusal: Option<SetupError>) -> uapi::ferry_status {
    let mut status = match role {
        None => Default::default(),
        Some(Role::Connection(session)) => session_status(session),
        Some(Role::Listener(door)) => {
            let mut status = of_listener(door.listener.config(), door.listener.snapshot());
            status.config.idle_timeout_ms = door.idle_timeout_ms;
            status
        }
    };
    if let Some(refusal) = refusal {
        add_refusal(&mut status, refusal);
    }
    status
}

/// They may have ended unnoticed.
pub(super) fn collect_quiet_sends(connection: &Arc<Connection>) {
    if connection.snapshot().sends_in_flight > 0 {
        connection.poll();
    }
}

fn session_status(session: &Session) -> uapi::ferry_status {
    collect_quiet_sends(&session.connection);
    // The reader of a ring learns from this count how far the device has come.
    session.connection.count_arrivals();
    let (unread, next_size, unreaped) = session.mailbox.waiting();
    let (regions, pinned_bytes) = session.mailbox.regions.totals();
    let mut status = of_connection(&session.connection);
    status.config.idle_timeout_ms = session.mailbox.idle_timeout_ms;
    uapi::ferry_status {
        unread_messages: clamped(unread),
        next_message_size: clamped(next_size),
        pinned_bytes,
        regions: clamped(regions),
        unreaped: clamped(unreaped),
        ..status
    }
}

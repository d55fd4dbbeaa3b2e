// SPDX-License-Identifier: GPL-2.0

//! The status of a connection, a session or a listener.

use super::encode::{
    self,
    flag, //
};
use crate::{
    conn::Connection,
    error::{
        Limit,
        SetupError, //
    },
    queue::{
        Config,
        Failure,
        State, //
    },
    session::{
        RouteInfo,
        Session,
        SessionFailure,
        SessionState, //
    },
    setup::ListenerSnapshot,
    uapi, //
};

pub(crate) fn clamped(count: impl TryInto<u32>) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

pub(crate) fn add_refusal(status: &mut uapi::ferry_status, refusal: SetupError) {
    let Some(field) = refusal.field else { return };
    status.refused_field = field as u32;
    status.limit = refusal.limit.map_or(0, Limit::value);
    status.limit_owner = encode::limit_owner(refusal.limit);
}

fn config(config: &Config) -> uapi::ferry_config {
    uapi::ferry_config {
        max_message: config.max_message,
        send_depth: config.send_depth,
        recv_depth: config.recv_depth,
        backlog: config.backlog,
        poll_budget: config.poll_budget,
        linger_ms: config.linger_ms,
        peer_timeout_ms: config.peer_timeout_ms,
        max_segments: config.max_segments,
        busy_poll_us: config.busy_poll_us,
        io_mode: config.io_mode as u32,
        ..Default::default()
    }
}

pub(crate) fn of_listener(sizes: &Config, now: ListenerSnapshot) -> uapi::ferry_status {
    let mut status = uapi::ferry_status {
        state: uapi::FERRY_STATE_LISTENING,
        config: config(sizes),
        wire: encode::offered_wire(sizes),
        queued_requests: clamped(now.queued),
        turned_away: now.turned_away,
        ..Default::default()
    };
    if now.device_removed {
        add_failure(&mut status, Failure::DeviceRemoved);
    }
    status
}

/// All of the status but what only a file has.
pub(crate) fn of_connection(connection: &Connection) -> uapi::ferry_status {
    let now = connection.snapshot();
    let mut status = uapi::ferry_status {
        state: encode::state(now.flow.state),
        config: uapi::ferry_config {
            max_message: now.flow.max_message,
            max_segments: connection.max_segments(),
            ..config(connection.config())
        },
        sends_in_flight: clamped(now.sends_in_flight),
        backlog: clamped(now.backlog),
        backlog_peak: clamped(now.counters.backlog_peak),
        receives_posted: clamped(now.receives_posted),
        idle_ms: now.idle_ms,
        sent_messages: now.counters.sent_messages,
        sent_bytes: now.counters.sent_bytes,
        failed_sends: now.counters.failed_sends,
        received_messages: now.counters.received_messages,
        received_bytes: now.counters.received_bytes,
        inline_sends: now.counters.inline_sends,
        doorbells: now.counters.doorbells,
        poll_runs: now.counters.poll_runs,
        budget_reached: now.counters.budget_reached,
        resets: now.counters.resets,
        wire: encode::wire(now.wire),
        ends: flag(now.flow.output_ended, uapi::FERRY_OUTPUT_ENDED)
            | flag(now.output_read, uapi::FERRY_OUTPUT_READ)
            | flag(now.output_in_doubt, uapi::FERRY_OUTPUT_IN_DOUBT)
            | flag(now.flow.input_ended, uapi::FERRY_INPUT_ENDED),
        credits: clamped(now.credits),
        data_frames: now.counters.data_frames,
        control_frames: now.counters.control_frames,
        remote_operations: now.counters.remote_operations,
        remote_bytes: now.counters.remote_bytes,
        ..Default::default()
    };
    if let State::Failed(failure) = now.flow.state {
        add_failure(&mut status, failure);
    }
    status
}

/// All of the status but what only a file has. Works in any context.
pub(crate) fn of_session(session: &Session) -> uapi::ferry_status {
    let (now, sizes) = (session.snapshot(), session.config());
    let unconfirmed_messages = now.accepted_messages - now.confirmed_messages;
    let mut status = uapi::ferry_status {
        config: uapi::ferry_config {
            max_message: now.flow.max_message,
            window: sizes.window,
            outage_ms: sizes.outage_ms,
            ..config(&sizes.path)
        },
        wire: uapi::FERRY_WIRE_SESSION,
        ends: flag(now.flow.output_ended, uapi::FERRY_OUTPUT_ENDED)
            | flag(now.flow.output_read, uapi::FERRY_OUTPUT_READ)
            | flag(now.flow.input_ended, uapi::FERRY_INPUT_ENDED),
        unread_messages: clamped(now.unread_messages),
        next_message_size: clamped(now.next_len),
        idle_ms: now.idle_ms,
        sent_messages: now.confirmed_messages,
        sent_bytes: now.confirmed_bytes,
        received_messages: now.received_messages,
        received_bytes: now.received_bytes,
        confirmed_messages: now.confirmed_messages,
        confirmed_bytes: now.confirmed_bytes,
        unconfirmed_messages,
        unconfirmed_bytes: now.unconfirmed_bytes,
        resent_bytes: now.resent_bytes,
        paths_lost: now.paths_lost,
        down_ms: now.outage_ms,
        paths: clamped(now.routes),
        paths_up: clamped(now.paths_up),
        ..Default::default()
    };
    match now.flow.state {
        SessionState::Connecting => status.state = uapi::FERRY_STATE_CONNECTING,
        SessionState::Connected => status.state = uapi::FERRY_STATE_CONNECTED,
        SessionState::Reconnecting => status.state = uapi::FERRY_STATE_RECONNECTING,
        SessionState::Failed(failure) => {
            status.failed_sends = unconfirmed_messages;
            add_session_failure(&mut status, failure);
            // A path may still be saying farewell, but with nothing of the owner's.
            return status;
        }
    }
    let paths = (0..uapi::FERRY_MAX_PATHS as usize).filter_map(|index| session.path(index));
    for path in paths {
        path.connection()
            .inspect(|connection| add_path(&mut status, connection));
    }
    status
}

#[inline(never)]
fn add_path(status: &mut uapi::ferry_status, connection: &Connection) {
    let now = connection.snapshot();
    if status.config.max_segments == 0 {
        status.config.max_segments = connection.max_segments();
    }
    status.sends_in_flight += clamped(now.sends_in_flight);
    status.backlog += clamped(now.backlog);
    status.backlog_peak += clamped(now.counters.backlog_peak);
    status.receives_posted += clamped(now.receives_posted);
    status.credits += clamped(now.credits);
    status.inline_sends += now.counters.inline_sends;
    status.doorbells += now.counters.doorbells;
    status.poll_runs += now.counters.poll_runs;
    status.budget_reached += now.counters.budget_reached;
    status.data_frames += now.counters.data_frames;
    status.control_frames += now.counters.control_frames;
}

pub(crate) fn add_session_failure(status: &mut uapi::ferry_status, failure: SessionFailure) {
    status.cause = match failure {
        SessionFailure::Path(failure) => return add_failure(status, failure),
        SessionFailure::Refused(refusal) => return add_failure(status, Failure::Refused(refusal)),
        SessionFailure::Protocol(rule) => return add_failure(status, Failure::Protocol(rule)),
        SessionFailure::Disconnected | SessionFailure::Abandoned => uapi::FERRY_CAUSE_DISCONNECTED,
        SessionFailure::Unsupported => uapi::FERRY_CAUSE_NO_SESSIONS,
        SessionFailure::Outage => uapi::FERRY_CAUSE_OUTAGE,
        SessionFailure::Forgotten => uapi::FERRY_CAUSE_FORGOTTEN,
        SessionFailure::Local => uapi::FERRY_CAUSE_LOCAL,
    };
    status.state = uapi::FERRY_STATE_FAILED;
    status.error = failure.errno().to_errno().unsigned_abs();
}

pub(crate) fn path_entry(route: &RouteInfo) -> uapi::ferry_path_entry {
    let mut status = uapi::ferry_status::default();
    if let Some(failure) = route.last_failure {
        add_failure(&mut status, failure);
    }
    uapi::ferry_path_entry {
        connection: route.connection.unwrap_or(0),
        joins: route.joins,
        index: clamped(route.index),
        state: match route.is_up {
            true => uapi::FERRY_STATE_CONNECTED,
            false => uapi::FERRY_STATE_RECONNECTING,
        },
        local: encode::address(route.local),
        peer: encode::address(route.peer),
        error: status.error,
        cause: status.cause,
        cause_code: status.cause_code,
        vendor_error: status.vendor_error,
    }
}

pub(crate) fn add_failure(status: &mut uapi::ferry_status, failure: Failure) {
    status.state = uapi::FERRY_STATE_FAILED;
    status.error = failure.errno().to_errno().unsigned_abs();
    (status.cause, status.cause_code, status.vendor_error) = match failure {
        Failure::Send(how) => (uapi::FERRY_CAUSE_SEND, how.code, how.vendor),
        Failure::Receive(how) => (uapi::FERRY_CAUSE_RECEIVE, how.code, how.vendor),
        Failure::Event(event) => (uapi::FERRY_CAUSE_EVENT, event.0, 0),
        Failure::Verb(error) => (uapi::FERRY_CAUSE_VERB, error.to_errno().unsigned_abs(), 0),
        Failure::DeviceRemoved => (uapi::FERRY_CAUSE_DEVICE_REMOVED, 0, 0),
        Failure::Local => (uapi::FERRY_CAUSE_LOCAL, 0, 0),
        Failure::Manager(how) => (uapi::FERRY_CAUSE_MANAGER, how.event, how.status as u32),
        Failure::Disconnected | Failure::Abandoned => (uapi::FERRY_CAUSE_DISCONNECTED, 0, 0),
        Failure::Timeout => (uapi::FERRY_CAUSE_TIMEOUT, 0, 0),
        Failure::Overrun => (uapi::FERRY_CAUSE_OVERRUN, 0, 0),
        Failure::SourceGone => (uapi::FERRY_CAUSE_SOURCE_GONE, 0, 0),
        Failure::Silence => (uapi::FERRY_CAUSE_SILENCE, 0, 0),
        Failure::Protocol(violation) => (uapi::FERRY_CAUSE_PROTOCOL, violation as u32, 0),
        Failure::Refused(refusal) => {
            add_refusal(status, refusal);
            (uapi::FERRY_CAUSE_REFUSED, 0, 0)
        }
    };
}

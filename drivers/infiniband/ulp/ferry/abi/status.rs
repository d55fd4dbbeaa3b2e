// SPDX-License-Identifier: GPL-2.0

//! The status of a connection or a listener.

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
        wire: encode::wire(encode::offered_wire(sizes)),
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

// SPDX-License-Identifier: GPL-2.0

//! The report for scripts. `Documentation/diagnostics.rst` lists its fields.

use std::net::{IpAddr, SocketAddr};

use ferry::{Kind, Owner, SessionEntry, State, Wire};
use serde::Serialize;

use super::sample::PortDrops;
use super::sample::{Rates, Row, Sample};

#[derive(Serialize)]
struct Report<'a> {
    connections: Vec<Connection<'a>>,
    ports: &'a [PortDrops],
}

#[derive(Serialize)]
struct Address {
    ip: IpAddr,
    port: Option<u16>,
}

#[derive(Serialize)]
struct LastError<'a> {
    errno: i32,
    message: &'a str,
}

#[derive(Serialize)]
struct Session<'a> {
    paths: Vec<Path<'a>>,
    paths_lost: u64,
    down_ms: u128,
    window: u32,
    unconfirmed_messages: u64,
    unconfirmed_bytes: u64,
    resent_bytes: u64,
}

#[derive(Serialize)]
struct Path<'a> {
    index: u32,
    up: bool,
    local: Option<Address>,
    peer: Option<Address>,
    connection: Option<u64>,
    joins: u64,
    last_error: Option<LastError<'a>>,
}

#[derive(Serialize)]
struct Connection<'a> {
    id: u64,
    kind: Kind,
    owner: &'a Owner,
    state: State,
    closed: bool,
    unreliable: bool,
    wire: Wire,
    device: Option<&'a str>,
    port: Option<u32>,
    local: Option<Address>,
    peer: Option<Address>,
    qpn: Option<u32>,
    peer_qpn: Option<u32>,
    peer_lid: Option<u32>,
    expected_psn: Option<u32>,
    send_psn: Option<u32>,
    path_mtu: Option<u32>,
    max_message: u32,
    send_depth: u32,
    sends_in_flight: u32,
    recv_depth: u32,
    receives_posted: u32,
    max_backlog: u32,
    backlog: u32,
    backlog_peak: u32,
    credits: u32,
    queue_length: u32,
    queued_requests: u32,
    turned_away: u64,
    idle_ms: u128,
    sent_messages: u64,
    sent_bytes: u64,
    failed_sends: u64,
    received_messages: u64,
    received_bytes: u64,
    remote_operations: u64,
    remote_bytes: u64,
    resets: u64,
    last_error: Option<LastError<'a>>,
    rates: Option<&'a Rates>,
    session: Option<Session<'a>>,
    path_of: Option<u64>,
}

pub fn report(sample: &Sample) -> impl Serialize + '_ {
    Report {
        connections: sample.rows.iter().map(connection).collect(),
        ports: &sample.ports,
    }
}

fn address(address: SocketAddr) -> Address {
    Address {
        ip: address.ip(),
        port: Some(address.port()).filter(|&port| port != 0),
    }
}

fn last_error(error: &ferry::LastError) -> LastError<'_> {
    LastError {
        errno: error.errno.raw_os_error(),
        message: &error.explanation,
    }
}

fn path(path: &ferry::Path) -> Path<'_> {
    Path {
        index: path.index,
        up: path.is_up,
        local: path.local.map(address),
        peer: path.peer.map(address),
        connection: path.connection,
        joins: path.joins,
        last_error: path.last_error.as_ref().map(last_error),
    }
}

fn session(session: &SessionEntry) -> Session<'_> {
    Session {
        paths: session.paths.iter().map(path).collect(),
        paths_lost: session.paths_lost,
        down_ms: session.down.as_millis(),
        window: session.window,
        unconfirmed_messages: session.unconfirmed_messages,
        unconfirmed_bytes: session.unconfirmed_bytes,
        resent_bytes: session.resent_bytes,
    }
}

fn connection(Row { entry, rates }: &Row) -> Connection<'_> {
    Connection {
        id: entry.id,
        kind: entry.kind,
        owner: &entry.owner,
        state: entry.state,
        closed: entry.closed,
        unreliable: entry.unreliable,
        wire: entry.wire,
        device: entry.device.as_deref(),
        port: entry.port,
        local: entry.local.map(address),
        peer: entry.peer.map(address),
        qpn: entry.qpn,
        peer_qpn: entry.peer_qpn,
        peer_lid: entry.peer_lid,
        expected_psn: entry.position.map(|at| at.expected_psn),
        send_psn: entry.position.map(|at| at.send_psn),
        path_mtu: entry.position.map(|at| at.path_mtu),
        max_message: entry.max_message,
        send_depth: entry.send_depth,
        sends_in_flight: entry.sends_in_flight,
        recv_depth: entry.recv_depth,
        receives_posted: entry.receives_posted,
        max_backlog: entry.max_backlog,
        backlog: entry.backlog,
        backlog_peak: entry.backlog_peak,
        credits: entry.credits,
        queue_length: entry.queue_length,
        queued_requests: entry.queued_requests,
        turned_away: entry.turned_away,
        idle_ms: entry.idle.as_millis(),
        sent_messages: entry.sent_messages,
        sent_bytes: entry.sent_bytes,
        failed_sends: entry.failed_sends,
        received_messages: entry.received_messages,
        received_bytes: entry.received_bytes,
        remote_operations: entry.remote_operations,
        remote_bytes: entry.remote_bytes,
        resets: entry.resets,
        last_error: entry.last_error.as_ref().map(last_error),
        rates: rates.as_ref(),
        session: entry.session.as_ref().map(session),
        path_of: entry.path_of,
    }
}

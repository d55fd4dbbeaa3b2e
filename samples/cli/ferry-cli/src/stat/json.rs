// SPDX-License-Identifier: GPL-2.0

//! The report for scripts. `Documentation/diagnostics.rst` lists its fields.

use std::net::{IpAddr, SocketAddr};

use ferry::{Kind, Owner, State, Wire};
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
        last_error: entry.last_error.as_ref().map(|error| LastError {
            errno: error.errno.raw_os_error(),
            message: &error.explanation,
        }),
        rates: rates.as_ref(),
    }
}

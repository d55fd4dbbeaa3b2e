// SPDX-License-Identifier: GPL-2.0

//! The report for people: a table with a row for each entry, and its details indented below it.

use std::iter;
use std::net::SocketAddr;

use anyhow::Result;
use bytesize::ByteSize;
use ferry::{Entry, Kind, Owner, Path, SessionEntry, State, Wire};

use super::sample::PortDrops;
use super::sample::{Rates, Row, Sample};
use crate::output::{quote, table};

const HEADINGS: &str = "ID\tSTATE\tWIRE\tDEVICE\tLOCAL\tPEER\tOWNER\n";

pub fn report(sample: &Sample) -> Result<String> {
    let rows = sample.rows.iter().map(|row| cells(&row.entry) + "\n");
    let table = table(&(HEADINGS.to_owned() + &rows.collect::<String>()))?;
    let details = iter::once(vec![]).chain(sample.rows.iter().map(details));

    let mut lines = Vec::new();
    for (row, details) in table.lines().zip(details) {
        lines.push(row.to_owned());
        lines.extend(details.iter().map(|detail| format!("    {detail}")));
    }
    lines.extend(sample.ports.iter().filter_map(drops));
    Ok(lines.join("\n") + "\n")
}

fn cells(entry: &Entry) -> String {
    let device = match (&entry.device, entry.port) {
        (Some(device), Some(port)) => format!("{}/{port}", quote(device)),
        (Some(device), None) => quote(device),
        (None, _) => "-".into(),
    };
    let peer = match (entry.peer, entry.peer_lid) {
        (None, Some(lid)) => format!("lid:{lid}"),
        (peer, _) => address(peer),
    };
    let closed = if entry.closed { ",closed" } else { "" };
    [
        entry.id.to_string(),
        format!("{}{closed}", entry.state),
        entry.wire.to_string(),
        device,
        address(entry.local),
        peer,
        owner(&entry.owner),
    ]
    .join("\t")
}

fn address(address: Option<SocketAddr>) -> String {
    match address {
        None => "-".into(),
        Some(address) if address.port() == 0 => address.ip().to_string(),
        Some(address) => address.to_string(),
    }
}

fn owner(owner: &Owner) -> String {
    let name = quote(&owner.name);
    match (owner.uid, owner.pid) {
        (None, _) => format!("[{name}]"),
        (Some(uid), None) => format!("{name} uid={uid}"),
        (Some(uid), Some(pid)) => format!("{name} pid={pid} uid={uid}"),
    }
}

fn details(Row { entry, rates }: &Row) -> Vec<String> {
    let mut lines = match (entry.kind, &entry.session) {
        (Kind::Listener, _) => vec![format!(
            "requests {}/{}, turned away {}",
            entry.queued_requests, entry.queue_length, entry.turned_away
        )],
        (_, Some(session)) => {
            let paths = session.paths.iter().map(path);
            let head = [outlook(entry, session), totals(entry)];
            head.into_iter().chain(paths).collect()
        }
        _ => vec![queue_pair(entry), queues(entry), totals(entry)],
    };
    let unsent = entry.backlog + entry.sends_in_flight;
    let (id, is_alive) = (
        entry.id,
        matches!(entry.state, State::Connected | State::Reconnecting),
    );
    if let (true, Some(session)) = (entry.closed && is_alive, &entry.session) {
        lines.push(format!(
            "draining: {} messages and the close wait for the peer; `ferry abort {id}` gives them up",
            session.unconfirmed_messages
        ));
    } else if entry.closed && is_alive && unsent > 0 {
        lines.push(format!(
            "draining: {unsent} sends wait for the peer; `ferry abort {id}` gives them up"
        ));
    }
    lines.extend(rates.as_ref().map(per_second));
    let error = entry.last_error.as_ref();
    lines.extend(error.map(|error| format!("last error: {}", error.explanation)));
    lines
}

fn joined<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn unless_zero(name: &str, count: u64) -> Option<String> {
    (count != 0).then(|| format!("{name} {count}"))
}

fn kind(entry: &Entry) -> &'static str {
    match entry.kind {
        Kind::Fixed if entry.unreliable => "fixed UC",
        Kind::Fixed => "fixed",
        Kind::Accepted => "accepted",
        _ => "dialled",
    }
}

fn outlook(entry: &Entry, session: &SessionEntry) -> String {
    let is_down = entry.state == State::Reconnecting;
    joined([
        Some(kind(entry).into()),
        is_down.then(|| format!("down for {:.1} s", session.down.as_secs_f64())),
        Some(format!(
            "window {}, unconfirmed {} ({})",
            ByteSize(session.window.into()),
            session.unconfirmed_messages,
            ByteSize(session.unconfirmed_bytes)
        )),
        unless_zero("paths lost", session.paths_lost),
        (session.resent_bytes != 0).then(|| format!("resent {}", ByteSize(session.resent_bytes))),
        Some(idle(entry)),
    ])
}

fn path(path: &Path) -> String {
    let state = if path.is_up { "up" } else { "down" };
    let error = path.last_error.as_ref();
    joined([
        Some(format!("path {} {state}", path.index)),
        Some(format!("{} to {}", address(path.local), address(path.peer))),
        path.connection.map(|id| format!("connection {id}")),
        Some(format!("joins {}", path.joins)),
        error.map(|error| format!("last error: {}", error.explanation)),
    ])
}

fn idle(entry: &Entry) -> String {
    format!("idle {:.1} s", entry.idle.as_secs_f64())
}

fn queue_pair(entry: &Entry) -> String {
    joined([
        Some(kind(entry).into()),
        entry.path_of.map(|id| format!("path of session {id}")),
        entry.qpn.map(|qpn| format!("QPN {qpn:#x}")),
        entry.peer_qpn.map(|qpn| format!("peer's QPN {qpn:#x}")),
        entry.position.map(|at| {
            format!(
                "expected PSN {:#08x}, send PSN {:#08x}, MTU {}",
                at.expected_psn, at.send_psn, at.path_mtu
            )
        }),
    ])
}

fn queues(entry: &Entry) -> String {
    joined([
        Some(format!(
            "sends {}/{}, backlog {}/{} (peak {}), receives {}/{}",
            entry.sends_in_flight,
            entry.send_depth,
            entry.backlog,
            entry.max_backlog,
            entry.backlog_peak,
            entry.receives_posted,
            entry.recv_depth
        )),
        (entry.wire == Wire::Paced).then(|| format!("credits {}", entry.credits)),
        Some(idle(entry)),
    ])
}

fn totals(entry: &Entry) -> String {
    let total =
        |name: &str, count: u64, bytes: u64| format!("{name} {count} ({})", ByteSize(bytes));
    joined([
        Some(total("sent", entry.sent_messages, entry.sent_bytes)),
        Some(total(
            "received",
            entry.received_messages,
            entry.received_bytes,
        )),
        (entry.remote_operations != 0)
            .then(|| total("remote", entry.remote_operations, entry.remote_bytes)),
        unless_zero("failed", entry.failed_sends),
        unless_zero("resets", entry.resets),
    ])
}

fn per_second(rates: &Rates) -> String {
    let rate = |name: &str, count: f64, bytes: f64| {
        format!("{name} {count:.0}/s ({}/s)", ByteSize(bytes as u64))
    };
    joined([
        Some(rate("sending", rates.sent_messages, rates.sent_bytes)),
        Some(rate(
            "receiving",
            rates.received_messages,
            rates.received_bytes,
        )),
        (rates.remote_operations > 0.0)
            .then(|| rate("remote", rates.remote_operations, rates.remote_bytes)),
    ])
}

/// Returns `None` if the provider has no such counters.
fn drops(port: &PortDrops) -> Option<String> {
    let counts = port.drops.iter();
    let counts: Vec<_> = counts
        .filter_map(|(name, &count)| unless_zero(name, count))
        .collect();
    let counts = if counts.is_empty() {
        "none".into()
    } else {
        counts.join(", ")
    };
    (!port.drops.is_empty())
        .then(|| format!("drops on {}/{}: {counts}", quote(&port.device), port.port))
}

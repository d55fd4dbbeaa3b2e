// SPDX-License-Identifier: GPL-2.0

//! A port's counts of the packets that it dropped, refused or had to send again, and what they say
//! about a silent link.

use std::time::Duration;
use std::{fs, thread};

use ferry::Endpoint;

use crate::output::quote;
use crate::values::interface_name;

pub struct Counter {
    /// Under the port's directory in sysfs.
    directory: &'static str,
    pub name: &'static str,
    pub meaning: &'static str,
    pub cure: &'static str,
}

pub const DUPLICATES: &[&str] = &["duplicate_request"];
pub const OUT_OF_SEQUENCE: &[&str] = &["out_of_seq_request", "out_of_sequence"];
pub const NO_RECEIVE: &[&str] = &["send_rnr_err", "out_of_buffer"];

/// The names that the providers have for one thing, what it means, and its cure.
const KINDS: [(&[&str], &str, &str); 13] = [
    (
        DUPLICATES,
        "the peer's PSN is behind, or it does not get our ACKs",
        "give both ends the same first PSN, and check our record of the peer's QPN",
    ),
    (
        OUT_OF_SEQUENCE,
        "the peer's PSN is ahead, or packets are lost",
        "give both ends the same first PSN and path MTU",
    ),
    (
        &["rcvd_seq_err", "packet_seq_err", "implied_nak_seq_err"],
        "our PSN is ahead of the peer's, or packets are lost",
        "give both ends the same first PSN and path MTU",
    ),
    (
        &[
            "completer_retry_err",
            "retry_exceeded_err",
            "local_ack_timeout_err",
        ],
        "the peer does not acknowledge our packets",
        "check each end's record of the other's address and QPN",
    ),
    (
        NO_RECEIVE,
        "a message found no receive posted here",
        "read sooner, or raise the receive depth",
    ),
    (
        &["rcvd_rnr_err", "rnr_nak_retry_err"],
        "the peer had no receive posted",
        "make the peer post receives",
    ),
    (
        &["resp_remote_access_errors", "req_remote_access_errors"],
        "a request named memory that was not granted",
        "check the rkey, the address, the length and the rights",
    ),
    (
        &["resp_local_length_error", "req_remote_invalid_request"],
        "a message or a packet had the wrong length or opcode",
        "check the message size and the path MTU",
    ),
    (
        &["rx_icrc_encapsulated"],
        "packets had a wrong ICRC",
        "correct the sender's ICRC",
    ),
    (
        &["send_err"],
        "the network stack refused our packets",
        "check the route, the MTU and the firewall",
    ),
    (
        &["port_rcv_constraint_errors"],
        "packets had a wrong P_Key",
        "give both ends the same partition key",
    ),
    (
        &["port_rcv_errors"],
        "packets were damaged",
        "check the cable, and the sender's lengths and CRCs",
    ),
    (
        &["port_xmit_discards"],
        "our packets were discarded",
        "check the link and its MTU",
    ),
];

/// Those that the port has, with their values.
pub fn read(device: &str, port: u32) -> Vec<(Counter, u64)> {
    let counters = KINDS.iter().flat_map(|&(names, meaning, cure)| {
        names.iter().map(move |&name| Counter {
            directory: if name.starts_with("port_") {
                "counters"
            } else {
                "hw_counters"
            },
            name,
            meaning,
            cure,
        })
    });
    let with_value = |counter: Counter| {
        let value = of_port(device, port, counter.directory, counter.name)?;
        Some((counter, value))
    };
    counters.filter_map(with_value).collect()
}

fn of_port(device: &str, port: u32, directory: &str, name: &str) -> Option<u64> {
    number_in(&format!(
        "/sys/class/infiniband/{device}/ports/{port}/{directory}/{name}"
    ))
}

fn number_in(path: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// A port's counters since a moment. They count for all of its users.
pub struct Counters {
    pub device: String,
    port: u32,
    interface: Option<String>,
    at_start: Vec<(Counter, u64)>,
    arrivals_at_start: Option<(u64, u64)>,
}

impl Counters {
    pub fn start((device, port): (String, u32), interface: Option<String>) -> Self {
        let mut counters = Self {
            at_start: read(&device, port),
            arrivals_at_start: None,
            device,
            port,
            interface,
        };
        counters.arrivals_at_start = counters.arrivals();
        counters
    }

    pub fn of(endpoint: &Endpoint) -> Self {
        let source = &endpoint.source;
        let name = source.ifindex.map(interface_name);
        Self::start((source.device.clone(), source.port), name)
    }

    /// The interface's frames, and the packets that reached a queue pair. Only rxe counts both.
    fn arrivals(&self) -> Option<(u64, u64)> {
        let interface = self.interface.as_ref()?;
        let frames = number_in(&format!("/sys/class/net/{interface}/statistics/rx_packets"))?;
        Some((
            frames,
            of_port(&self.device, self.port, "hw_counters", "rcvd_pkts")?,
        ))
    }

    pub fn moved(&self) -> Vec<(&Counter, u64)> {
        let rise = |(counter, before): &(Counter, u64)| {
            let now = of_port(&self.device, self.port, counter.directory, counter.name)?;
            now.checked_sub(*before).filter(|&rise| rise > 0)
        };
        let moved = self
            .at_start
            .iter()
            .filter_map(|entry| Some((&entry.0, rise(entry)?)));
        moved.collect()
    }

    /// The frames that have come, if none of them has reached a queue pair.
    fn dropped_frames(&self) -> Option<u64> {
        let (before, now) = (self.arrivals_at_start?, self.arrivals()?);
        (now.1 == before.1).then_some(now.0.saturating_sub(before.0))
    }

    /// Waits until sysfs has let go of the values that it keeps for 10 ms.
    pub fn settled(&self) -> &Self {
        thread::sleep(Duration::from_millis(25));
        self
    }

    /// What they say, and where to look next.
    pub fn explain(&self) -> String {
        let moved = self.moved().into_iter();
        let mut signs: Vec<_> = moved
            .map(|(counter, count)| {
                format!("{} rose by {count}, so {}", counter.name, counter.meaning)
            })
            .collect();
        let interface = self.interface.as_deref().map(quote);
        if let (Some(frames), Some(interface)) = (self.dropped_frames(), &interface) {
            signs.push(match frames {
                0 => format!("no frame has come to {interface}"),
                _ => format!("{frames} frames have come to {interface}, and none to a queue pair"),
            });
        }
        if signs.is_empty() {
            signs.push(format!("{} has counted no drop", quote(&self.device)));
        }
        // InfiniBand has no interface to watch.
        signs.extend(
            interface.map(|name| format!("`ferry doctor --packets {name}` names a wrong field")),
        );
        signs.join("; ")
    }
}

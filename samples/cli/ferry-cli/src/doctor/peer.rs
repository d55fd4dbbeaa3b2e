// SPDX-License-Identifier: GPL-2.0

//! The way to the peer: its route, its next hop, and the size of packet that gets there.

use std::io::ErrorKind;
use std::net::{IpAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ferry::Transport;
use rustix::net::sockopt;

use super::ports::Link;
use super::Report;
use crate::iproute;
use crate::output::quote;
use crate::values::is_link_local;

/// Whatever listens there throws its input away. Mostly nothing does, and the host says so.
const DISCARD_PORT: u16 = 9;

/// By default the kernel waits 5 s before it doubts an old entry, and asks for 3 s.
const NEIGHBOUR_TIMEOUT: Duration = Duration::from_secs(10);
const NEIGHBOUR_INTERVAL: Duration = Duration::from_millis(100);

/// Linux sends one host an ICMP error about once a second.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(1100);

/// What a WRITE with an immediate value adds to its data, inside UDP: BTH, RETH, value and ICRC.
const ROCE_HEADERS: u32 = 12 + 16 + 4 + 4;
const UDP_HEADER: u32 = 8;

pub struct Route {
    peer: IpAddr,
    pub source: Option<IpAddr>,
    next_hop: IpAddr,
    interface: String,
    is_to_this_host: bool,
}

/// Returns `None`, and reports why, if there is no way to check.
pub fn find_route(
    peer: IpAddr,
    local: Option<IpAddr>,
    report: &mut Report,
) -> Result<Option<Route>> {
    if is_link_local(peer) {
        let finding =
            "not tried: a link-local GID holds its MAC, so only on rxe must its device answer";
        report.note("neighbour", finding);
        return Ok(None);
    }
    // The kernel refuses a source that is not ours, which is for the check of the GID to report.
    let route = match iproute::route(peer, local)? {
        None if local.is_some() => iproute::route(peer, None)?,
        route => route,
    };
    let Some(route) = route else {
        report.problem(
            "route",
            format_args!("there is no route to {peer}"),
            format_args!(
                "check the address, give the interface one in the peer's subnet, or as root run \
                 `ip route add {peer} via GATEWAY`"
            ),
        );
        return Ok(None);
    };
    let is_to_this_host = match route.kind.as_deref() {
        None | Some("unicast") => false,
        Some("local") => true,
        Some(kind) => {
            let finding = format!("the route to {peer} is of the type {kind}");
            report.problem("route", finding, "give the address of one host");
            return Ok(None);
        }
    };
    Ok(Some(Route {
        peer,
        source: route.prefsrc,
        next_hop: route.gateway.unwrap_or(peer),
        interface: route.dev,
        is_to_this_host,
    }))
}

/// `link` is up, and serves `local`.
pub fn check(
    route: &Route,
    local: IpAddr,
    link: &Link,
    wanted_mtu: Option<u32>,
    report: &mut Report,
) -> Result<()> {
    let (peer, name) = (route.peer, link.interface_name());
    if route.is_to_this_host {
        report.ok("route", format_args!("{peer} is this host"));
        return Ok(());
    }
    if quote(&route.interface) != name {
        report.problem(
            "route",
            format_args!(
                "the route to {peer} leaves by {}, and {local} is on {name}",
                quote(&route.interface)
            ),
            format_args!("choose another --local, or as root run `ip route add {peer} dev {name}`"),
        );
        return Ok(());
    }
    report.ok("route", format_args!("{peer} is reached by {name}"));

    let socket = open(local, peer)?;
    // Only to make the kernel ask for the next hop.
    let _ = socket.send(&[]);
    if check_neighbour(route, report)? && link.port.transport == Transport::Roce {
        check_path(route, local, wanted_mtu.unwrap_or(link.port.mtu), report)?;
    }
    Ok(())
}

fn open(local: IpAddr, peer: IpAddr) -> Result<UdpSocket> {
    let open = || {
        let socket = UdpSocket::bind((local, 0))?;
        socket.connect((peer, DISCARD_PORT))?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        Ok::<_, std::io::Error>(socket)
    };
    open().with_context(|| format!("cannot open a UDP socket from {local} to {peer}"))
}

/// Returns whether the next hop's link-layer address is known.
fn check_neighbour(route: &Route, report: &mut Report) -> Result<bool> {
    let (hop, name) = (route.next_hop, quote(&route.interface));
    let deadline = Instant::now() + NEIGHBOUR_TIMEOUT;
    loop {
        match iproute::neighbour_state(hop, &route.interface)?.as_deref() {
            Some("REACHABLE") => report.ok("neighbour", format_args!("{hop} answers")),
            Some("PERMANENT" | "NOARP") => report.note(
                "neighbour",
                format_args!("{name} does not ask for the MAC of {hop}, so that is not verified"),
            ),
            state if state != Some("FAILED") && Instant::now() < deadline => {
                thread::sleep(NEIGHBOUR_INTERVAL);
                continue;
            }
            _ => {
                report.problem(
                    "neighbour",
                    format_args!("{hop} does not answer ARP or neighbour discovery on {name}"),
                    format_args!(
                        "check its address, its VLAN and the cable; for a device that never \
                         answers, as root run `ip neighbour replace {hop} lladdr MAC dev {name}`"
                    ),
                );
                return Ok(false);
            }
        }
        return Ok(true);
    }
}

/// A link that drops large packets tells nobody, so a small one is sent for comparison.
fn check_path(route: &Route, local: IpAddr, path_mtu: u32, report: &mut Report) -> Result<()> {
    let peer = route.peer;
    let payload = path_mtu + ROCE_HEADERS;
    let packet = payload + UDP_HEADER + if peer.is_ipv4() { 20 } else { 40 };
    let cure = format!(
        "raise the MTU of the route, the switches and the peer to {packet}, or lower the path MTU \
         at both ends"
    );
    let fits_route = || -> Result<bool> {
        let socket = open(local, peer)?;
        let mtu = match peer {
            IpAddr::V4(_) => sockopt::ip_mtu(socket),
            IpAddr::V6(_) => sockopt::ipv6_mtu(socket),
        };
        Ok(packet <= mtu.context("cannot read the route's MTU")?)
    };
    let large_arrives =
        || Ok::<_, anyhow::Error>(fits_route()? && is_answered(local, peer, payload)?);

    // The second try is for an answer that was lost, or held back by the peer's rate limit.
    if large_arrives()? || large_arrives()? {
        report.ok(
            "MTU",
            format_args!("packets of {packet} bytes reach {peer}"),
        );
    } else if !fits_route()? {
        let finding = format!("the route to {peer} does not take packets of {packet} bytes");
        report.problem("MTU", finding, cure);
    } else if is_answered(local, peer, 0)? {
        let finding = format!("small packets reach {peer}, and those of {packet} bytes do not");
        report.problem("MTU", finding, cure);
    } else {
        let finding = format!("{peer} does not answer UDP, so the path's MTU is not verified");
        report.note("MTU", finding);
    }
    Ok(())
}

/// Each datagram has a socket of its own, so that a late answer is not taken for the next one's.
fn is_answered(local: IpAddr, peer: IpAddr, size: u32) -> Result<bool> {
    let socket = open(local, peer)?;
    let sent = socket.send(&vec![0; size as usize]);
    Ok(match sent.and_then(|_| socket.recv(&mut [0])) {
        Ok(_) => true,
        Err(error) => error.kind() == ErrorKind::ConnectionRefused,
    })
}

// SPDX-License-Identifier: GPL-2.0

//! `ferry doctor`. It changes nothing, and sends only to the peer that it is given.

mod access;
mod memlock;
mod packets;
mod peer;
mod ports;
mod report;

use std::net::{IpAddr, SocketAddr};

use anyhow::{ensure, Result};

use crate::values::number;
use report::Report;

#[derive(clap::Args)]
pub struct Args {
    /// Check the way to this IP address too, with a few UDP datagrams to its port 9
    #[arg(value_parser = host_address)]
    peer: Option<IpAddr>,
    /// The local address that you mean to use [default: the one on the route to PEER]
    #[arg(long, value_name = "IP", value_parser = host_address)]
    local: Option<IpAddr>,
    /// Check only this RDMA device [default: the one with the local address, or else all]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// The path MTU that you mean to use [default: the port's]
    #[arg(long, value_name = "BYTES", value_parser = path_mtu)]
    mtu: Option<u32>,
    /// The memory that you mean to register as regions
    #[arg(long, value_name = "BYTES", default_value = "1048576", value_parser = number::<u64>)]
    memory: u64,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    packets: packets::Args,
}

/// One host's address, with or without a port. A name would have to be asked of a server.
fn host_address(text: &str) -> Result<IpAddr, String> {
    let ip = text.parse::<IpAddr>();
    let ip = ip.or_else(|_| text.parse().map(|address: SocketAddr| address.ip()));
    match ip.map(|ip| ip.to_canonical()) {
        Ok(IpAddr::V4(ip)) if ip.is_broadcast() => None,
        ip => ip
            .ok()
            .filter(|ip| !ip.is_unspecified() && !ip.is_multicast()),
    }
    .ok_or_else(|| "expected one host's IP address, such as 192.0.2.7 or 2001:db8::7".into())
}

fn path_mtu(text: &str) -> Result<u32, String> {
    match number(text)? {
        mtu @ (256 | 512 | 1024 | 2048 | 4096) => Ok(mtu),
        _ => Err("expected 256, 512, 1024, 2048 or 4096".into()),
    }
}

pub fn run(args: &Args) -> Result<()> {
    let families = args.local.zip(args.peer);
    ensure!(
        families.is_none_or(|(local, peer)| local.is_ipv4() == peer.is_ipv4()),
        "--local and the peer must both be IPv4, or both IPv6"
    );
    let mut report = Report::default();
    if let Some(source) = &args.packets.packets {
        let checked = packets::check(source, &args.packets, args.mtu, &mut report);
        return checked.and(report.finish(args.json));
    }
    let checked = if access::check(&mut report) {
        check_network(args, &mut report)
    } else {
        Ok(())
    };
    memlock::check(args.memory, &mut report);
    // What was found is printed even if a later check could not be made.
    checked.and(report.finish(args.json))
}

fn check_network(args: &Args, report: &mut Report) -> Result<()> {
    let Some(mut links) = ports::find(args.device.as_deref(), report)? else {
        return Ok(());
    };
    let route = match args.peer {
        Some(peer) => peer::find_route(peer, args.local, report)?,
        None => None,
    };
    let local = args.local.or(route.as_ref().and_then(|route| route.source));
    let chosen = match local {
        Some(local) => ports::choose(&mut links, local, report)?,
        None => false,
    };
    let mut sound = chosen;
    for link in &links {
        sound &= link.check(args.mtu, report);
    }
    match (route, local, links.first()) {
        (Some(route), Some(local), Some(link)) if sound => {
            peer::check(&route, local, link, args.mtu, report)?;
        }
        (Some(_), ..) => report.note("neighbour", "not tried, because of the above"),
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_one_host_given_by_number() {
        for good in ["192.0.2.7", "192.0.2.7:7000", "::ffff:192.0.2.7"] {
            assert_eq!(host_address(good), Ok([192, 0, 2, 7].into()));
        }
        for bad in [
            "node7",
            "0.0.0.0",
            "::",
            "255.255.255.255",
            "224.0.0.1",
            "ff02::1",
            "",
        ] {
            assert!(host_address(bad).is_err(), "{bad}");
        }
    }
}

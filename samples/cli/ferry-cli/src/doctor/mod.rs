// SPDX-License-Identifier: GPL-2.0

//! `ferry doctor`. It changes nothing, and sends only to the peer that it is given.

mod access;
mod exercise;
mod memlock;
mod packets;
mod peer;
mod ports;
mod report;
mod stack;

use anyhow::{ensure, Result};

use crate::values::{self, size, Device, Host, MTUS};
use report::Report;

#[derive(clap::Args)]
pub struct Args {
    /// Check the way to this host too, with a few UDP datagrams to its port 9
    #[arg(value_parser = values::host)]
    peer: Option<Host>,
    /// The local address or interface that you mean to use [default: the one on the route to PEER]
    #[arg(long, value_name = "ADDR", value_parser = values::local)]
    local: Option<Host>,
    /// Check only this RDMA device [default: the one with the local address, or else all]
    #[arg(long, short, value_name = "NAME", value_parser = values::device)]
    device: Option<Device>,
    /// The path MTU that you mean to use [default: the port's]
    #[arg(long, value_name = "BYTES", value_parser = path_mtu)]
    mtu: Option<u32>,
    /// The memory that you mean to register as regions
    #[arg(long, value_name = "BYTES", default_value = "1M", value_parser = size::<u64>)]
    memory: u64,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    packets: packets::Args,
    #[command(flatten)]
    exercise: exercise::Args,
}

fn path_mtu(text: &str) -> Result<u32, String> {
    match size(text)? {
        mtu if MTUS.contains(&mtu) => Ok(mtu),
        _ => Err("expected 256, 512, 1024, 2048 or 4096".into()),
    }
}

pub fn run(args: &Args) -> Result<()> {
    if args.exercise.is_asked_for() {
        return exercise::run(&args.exercise, args.json);
    }
    let families = args.local.zip(args.peer);
    ensure!(
        families.is_none_or(|(local, peer)| local.ip.is_ipv4() == peer.ip.is_ipv4()),
        "--local and the peer must both be IPv4, or both IPv6"
    );
    if let (Some(device), Some(local)) = (&args.device, &args.local) {
        device.check_has(local).map_err(anyhow::Error::msg)?;
    }
    let mut report = Report::default();
    if let Some(source) = &args.packets.packets {
        let checked = packets::check(source, &args.packets, args.mtu, &mut report);
        return checked.and(report.finish(args.json));
    }
    stack::check(&mut report);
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
    let Some(mut links) = ports::find(args.device.as_ref(), report)? else {
        return Ok(());
    };
    let given = args.local.map(|local| local.ip);
    let route = match args.peer {
        Some(peer) => peer::find_route(peer.ip, given, report)?,
        None => None,
    };
    let local = given.or(route.as_ref().and_then(|route| route.source));
    let chosen = match local {
        Some(local) => ports::choose(
            &mut links,
            local,
            args.local.and_then(|it| it.interface),
            report,
        )?,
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

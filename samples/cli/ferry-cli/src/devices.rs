// SPDX-License-Identifier: GPL-2.0

//! `ferry devices`.

use std::fmt;
use std::net::IpAddr;
use std::os::unix::net::UnixDatagram;

use anyhow::Result;
use ferry::{Features, Gid, GidEntry, GidType, Mac, Port, Transport};
use serde::Serialize;

use crate::output::{self, escape};

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON list with one object for each port
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct PortReport {
    #[serde(flatten)]
    port: Port,
    gids: Vec<GidReport>,
}

#[derive(Serialize)]
struct GidReport {
    index: u32,
    #[serde(rename = "type")]
    gid_type: GidType,
    gid: Gid,
    ip: Option<IpAddr>,
    interface: Option<String>,
    mac: Option<Mac>,
    vlan: Option<u16>,
}

pub fn run(args: &Args) -> Result<()> {
    let gids = ferry::gids()?;
    let report = |port: Port| PortReport {
        gids: gids
            .iter()
            .filter(|entry| entry.device == port.device && entry.port == port.port)
            .map(GidReport::from)
            .collect(),
        port,
    };
    let ports: Vec<_> = ferry::ports()?.into_iter().map(report).collect();
    if args.json {
        return output::print(&output::json(&ports, true)?);
    }
    if ports.is_empty() {
        output::note(
            "there is no RDMA device; load your adapter's driver, or add a software device with \
             `rdma link add rxe0 type rxe netdev INTERFACE`",
        );
    }
    output::print(&ports.iter().map(PortReport::to_string).collect::<String>())
}

impl From<&GidEntry> for GidReport {
    fn from(entry: &GidEntry) -> Self {
        Self {
            index: entry.index,
            gid_type: entry.gid_type,
            gid: entry.gid,
            ip: entry.ip(),
            interface: entry.ifindex.and_then(interface_name),
            mac: entry.mac,
            vlan: entry.vlan,
        }
    }
}

fn interface_name(ifindex: u32) -> Option<String> {
    rustix::net::netdevice::index_to_name(UnixDatagram::unbound().ok()?, ifindex).ok()
}

fn feature_names(features: Features, able: bool) -> Vec<&'static str> {
    [
        (features.register, "regions"),
        (features.dmabuf, "dma-buf"),
        (features.immediate, "immediate data"),
        (features.invalidate, "send with invalidate"),
        (features.local_invalidate, "local invalidate"),
        (features.atomic, "atomics"),
        (features.serve_atomic, "serve atomics"),
        (features.choose_base, "any region base"),
        (features.unreliable, "UC"),
        (features.share_receives, "shared receives"),
        (features.reset, "reset"),
    ]
    .into_iter()
    .filter_map(|(has, name)| (has == able).then_some(name))
    .collect()
}

impl fmt::Display for PortReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = &self.port;
        let link = if port.active { "up" } else { "down" };
        write!(f, "{} port {}: ", escape(&port.device), port.port)?;
        write!(f, "{}, {link}, MTU {}", port.transport, port.mtu)?;
        if port.transport == Transport::InfiniBand {
            write!(f, ", LID {}", port.lid)?;
        }
        let provider = port.provider.as_deref();
        let provider = provider.unwrap_or("unknown to Ferry, so used with the most care");
        writeln!(f, "\n  provider: {provider}")?;
        writeln!(
            f,
            "  limits: message {} bytes, depth {}, read depth {}, segments {} ({} in a READ)",
            port.max_message,
            port.max_depth,
            port.max_read_depth,
            port.max_segments,
            port.max_read_segments
        )?;
        writeln!(
            f,
            "          inline {} bytes, region {} bytes ({} pages for a kernel module)",
            port.max_inline, port.max_region, port.max_region_pages
        )?;
        if port.region_alignment > 1 {
            let bytes = port.region_alignment;
            writeln!(f, "          regions start at multiples of {bytes} bytes")?;
        }
        for (heading, able) in [("can", true), ("cannot", false)] {
            let names = feature_names(port.features, able);
            if !names.is_empty() {
                writeln!(f, "  {heading}: {}", names.join(", "))?;
            }
        }
        if port.leaked_objects > 0 {
            let (objects, bytes) = (port.leaked_objects, port.leaked_bytes);
            writeln!(
                f,
                "  leaked: {objects} objects that the device did not destroy, with {bytes} bytes"
            )?;
        }
        self.gids.iter().try_for_each(|gid| writeln!(f, "  {gid}"))
    }
}

impl fmt::Display for GidReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GID {}: {}, {}", self.index, self.gid, self.gid_type)?;
        if let Some(ip @ IpAddr::V4(_)) = self.ip {
            write!(f, ", IP {ip}")?;
        }
        if let Some(interface) = &self.interface {
            write!(f, ", on {}", escape(interface))?;
        }
        if let Some(mac) = self.mac {
            write!(f, ", MAC {mac}")?;
        }
        if let Some(vlan) = self.vlan {
            write!(f, ", VLAN {vlan}")?;
        }
        Ok(())
    }
}

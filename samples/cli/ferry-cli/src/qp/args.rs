// SPDX-License-Identifier: GPL-2.0

//! The options of `ferry qp`.

use anyhow::{bail, Result};
use clap::ArgGroup;
use ferry::{ConnectOptions, GidEntry, Mac, Peer};

use crate::relay::RelayArgs;
use crate::sizes::SizeArgs;
use crate::source::SourceArgs;
use crate::values::{fixed_peer, interface_name, mac, number, size, Host};

#[derive(clap::Args)]
pub struct Args {
    /// Use a UC queue pair, which neither acknowledges nor resends
    #[arg(long)]
    pub uc: bool,
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub peer: PeerArgs,
    #[command(flatten)]
    pub relay: RelayArgs,
    #[command(flatten)]
    pub sizes: SizeArgs,
    #[command(flatten)]
    pub attributes: AttributeArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Peer")]
#[command(group = ArgGroup::new("address").multiple(true).requires("peer_qpn"))]
pub struct PeerArgs {
    /// Shell command that reads our end as JSON, programs the peer and prints its end
    #[arg(long, value_name = "CMD", conflicts_with_all = ["address", "peer_qpn", "peer_send_psn"])]
    pub setup: Option<String>,
    /// The peer's IP address, host name or GID
    #[arg(
        long,
        visible_alias = "peer-ip",
        value_name = "ADDR",
        group = "address"
    )]
    #[arg(value_parser = fixed_peer)]
    peer_gid: Option<Host>,
    /// The peer's InfiniBand LID
    #[arg(long, value_name = "N", group = "address", value_parser = number::<u16>)]
    peer_lid: Option<u16>,
    /// The peer's queue pair number
    #[arg(long, value_name = "N", requires_all = ["address", "peer_send_psn"])]
    #[arg(value_parser = number::<u32>)]
    peer_qpn: Option<u32>,
    /// The first PSN that the peer sends, and we expect
    #[arg(long, value_name = "N", requires = "peer_qpn", value_parser = number::<u32>)]
    peer_send_psn: Option<u32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Queue pair attributes")]
pub struct AttributeArgs {
    /// The first PSN that we send, and the peer expects [default: random]
    #[arg(long, value_name = "N", value_parser = number::<u32>)]
    local_send_psn: Option<u32>,
    /// Path MTU, alike at both ends: 256, 512, 1024, 2048 or 4096 [default: the port's]
    #[arg(long, value_name = "BYTES", value_parser = size::<u32>)]
    mtu: Option<u32>,
    /// Ethernet address of the peer, or of the router to it [default: resolved]
    #[arg(long, visible_alias = "peer-mac", value_name = "MAC", value_parser = mac)]
    next_hop_mac: Option<Mac>,
    /// Partition key [default: the port's first]
    #[arg(long, value_name = "N", value_parser = number::<u16>)]
    pkey: Option<u16>,
    /// We resend after 4.096 us << CODE without an ACK; 0 never [default: 16]
    #[arg(long, value_name = "CODE", value_parser = number::<u8>)]
    ack_timeout: Option<u8>,
    /// Our resends to a silent peer, up to 7 [default: 6]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    retry_count: Option<u8>,
    /// Our resends to a peer with no receive posted; 7 is for ever [default: 7]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    rnr_retry: Option<u8>,
    /// How long the peer waits when we have no receive posted [default: 12, which is 0.64 ms]
    #[arg(long, value_name = "CODE", value_parser = number::<u8>)]
    rnr_timer: Option<u8>,
    /// READs that we may have in flight to the peer [default: 16, or the device's limit]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    reads_out: Option<u8>,
    /// READs that the peer may have in flight to us [default: 16, or the device's limit]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    reads_in: Option<u8>,
    /// Hop limit of the packets that we send [default: 64]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    hop_limit: Option<u8>,
    /// Their service level [default: 0]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    service_level: Option<u8>,
    /// Their DSCP and ECN byte [default: 0]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    pub traffic_class: Option<u8>,
}

impl PeerArgs {
    /// A fixed connection leaves by its source's interface, whatever the peer's zone says.
    pub fn check_zone(&self, source: &GidEntry) -> Result<()> {
        match (
            self.peer_gid.and_then(|host| host.interface),
            source.ifindex,
        ) {
            (Some(zone), Some(ours)) if zone != ours => {
                let (zone, ours) = (interface_name(zone), interface_name(ours));
                bail!(
                    "the peer's zone is {zone}, but we would send on {ours}; give --device {zone}"
                )
            }
            _ => Ok(()),
        }
    }

    pub fn to_peer(&self) -> Option<Peer> {
        Some(Peer {
            gid: self.peer_gid.map(|host| host.ip.into()).unwrap_or_default(),
            lid: self.peer_lid.unwrap_or(0),
            qpn: self.peer_qpn?,
            send_psn: self.peer_send_psn?,
        })
    }
}

impl AttributeArgs {
    pub fn to_options(&self) -> ConnectOptions {
        ConnectOptions {
            local_send_psn: self.local_send_psn,
            path_mtu: self.mtu,
            next_hop_mac: self.next_hop_mac,
            pkey: self.pkey,
            ack_timeout: self.ack_timeout,
            retry_count: self.retry_count,
            rnr_retry: self.rnr_retry,
            rnr_timer: self.rnr_timer,
            reads_out: self.reads_out,
            reads_in: self.reads_in,
            hop_limit: self.hop_limit,
            service_level: self.service_level,
            traffic_class: self.traffic_class,
        }
    }
}

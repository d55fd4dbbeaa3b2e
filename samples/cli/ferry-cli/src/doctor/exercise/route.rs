// SPDX-License-Identifier: GPL-2.0

//! The kinds of connection, and the address by which each leads from a port back to it.

use std::fmt;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use ferry::{GidType, Port, Transport};
use serde::{Deserialize, Serialize};

use crate::doctor::ports::Link;
use crate::iproute::Interface;
use crate::values::is_link_local;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Way {
    Fixed,
    Uc,
    Raw,
    Paced,
    /// Paced, with the listener's receive buffers shared.
    Shared,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Route {
    GidIndex(u32),
    Address(SocketAddr),
}

impl Way {
    pub const ALL: [Self; 5] = [Self::Fixed, Self::Uc, Self::Raw, Self::Paced, Self::Shared];

    pub fn is_offered(self, port: &Port) -> bool {
        match self {
            Self::Fixed => port.transport != Transport::Iwarp,
            Self::Uc => port.transport != Transport::Iwarp && port.features.unreliable,
            Self::Raw | Self::Paced => true,
            Self::Shared => port.features.share_receives,
        }
    }

    pub fn is_fixed(self) -> bool {
        matches!(self, Self::Fixed | Self::Uc)
    }

    pub fn is_paced(self) -> bool {
        matches!(self, Self::Paced | Self::Shared)
    }

    pub fn is_reliable(self) -> bool {
        self != Self::Uc
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["fixed", "uc", "raw", "paced", "shared"][*self as usize])
    }
}

impl Route {
    /// Fails with the reason why there is none.
    pub fn find(link: &Link, way: Way, interfaces: &[Interface]) -> Result<Self, &'static str> {
        if !link.port.active {
            return Err("the port is down; `ferry doctor` has the cure");
        }
        if way.is_fixed() {
            let best = (link.gids.iter())
                .min_by_key(|entry| (entry.gid_type == GidType::RoceV1, rank(entry.gid.to_ip())));
            return Ok(Self::GidIndex(best.ok_or("the port has no GID")?.index));
        }
        let has_gid = |ip| {
            link.port.transport != Transport::Roce
                || link.gids.iter().any(|entry| entry.gid.to_ip() == ip)
        };
        let own = interfaces.iter().filter(|interface| link.is_on(interface));
        let (ip, interface) = own
            .flat_map(|interface| interface.addr_info.iter().map(|it| (it, interface.ifindex)))
            .filter(|(address, _)| !address.tentative)
            .filter_map(|(address, interface)| Some((address.local?, interface)))
            .filter(|&(ip, _)| has_gid(ip))
            .min_by_key(|&(ip, _)| rank(ip))
            .ok_or("the port's interface has no IP address")?;
        Ok(Self::Address(match ip {
            IpAddr::V6(v6) if is_link_local(ip) => SocketAddrV6::new(v6, 0, 0, interface).into(),
            _ => (ip, 0).into(),
        }))
    }
}

/// The lowest is the kind of address that is most often used.
fn rank(ip: IpAddr) -> (bool, bool) {
    (is_link_local(ip), ip.is_ipv6())
}

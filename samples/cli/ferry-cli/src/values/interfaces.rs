// SPDX-License-Identifier: GPL-2.0

//! This host's network interfaces, and their addresses.

use std::net::IpAddr;

use ferry::Gid;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::{if_indextoname, if_nametoindex};
use nix::sys::socket::SockaddrStorage;

/// An address that an interface has.
pub struct Assigned {
    pub interface: u32,
    pub ip: IpAddr,
    mask: IpAddr,
}

impl Assigned {
    pub fn all() -> Result<Vec<Self>, String> {
        let ip = |address: Option<SockaddrStorage>| {
            let v4 = address?.as_sockaddr_in().map(|v4| v4.ip().into());
            v4.or(address?.as_sockaddr_in6().map(|v6| v6.ip().into()))
        };
        let all = getifaddrs().map_err(|error| format!("cannot list the interfaces: {error}"))?;
        let all = all.filter_map(|entry| {
            Some(Self {
                ip: ip(entry.address)?,
                mask: ip(entry.netmask)?,
                interface: if_nametoindex(&*entry.interface_name).ok()?,
            })
        });
        Ok(all.collect())
    }

    pub fn shares_subnet_with(&self, other: IpAddr) -> bool {
        let bits = |ip| u128::from_be_bytes(Gid::from(ip).0);
        self.ip.is_ipv4() == other.is_ipv4() && (bits(self.ip) ^ bits(other)) & bits(self.mask) == 0
    }
}

pub fn interface_index(name: &str) -> Option<u32> {
    // The kernel would take `eth0:7471` for an alias of eth0.
    if_nametoindex(name).ok().filter(|_| !name.contains(':'))
}

/// The interface's name, or its number if it has gone.
pub fn interface_name(index: u32) -> String {
    let name = if_indextoname(index).ok().filter(|name| !name.is_empty());
    name.map_or(index.to_string(), |name| name.to_string_lossy().into())
}

pub fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

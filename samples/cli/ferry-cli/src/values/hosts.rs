// SPDX-License-Identifier: GPL-2.0

//! Turns what was written into a host's address, with the help of the resolver and the interfaces.

use std::net::{IpAddr, SocketAddr, SocketAddrV6, ToSocketAddrs};

use ferry::Gid;

use super::addresses::Written;
use super::interfaces::{interface_index, interface_name, is_link_local, Assigned};

pub const ROCE_PORT: u16 = 4791;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Host {
    pub ip: IpAddr,
    /// The index of our interface, if the text named one.
    pub interface: Option<u32>,
    pub port: Option<u16>,
}

impl Host {
    pub fn to_socket_addr(self) -> SocketAddr {
        let port = self.port.unwrap_or(0);
        match (self.ip, self.interface) {
            (IpAddr::V6(ip), Some(scope)) if is_link_local(self.ip) => {
                SocketAddrV6::new(ip, port, 0, scope).into()
            }
            _ => (self.ip, port).into(),
        }
    }

    fn new(ip: IpAddr, written: &Written) -> Result<Self, String> {
        let index = |zone: &str| {
            let index = interface_index(zone).or(zone.parse().ok());
            index.ok_or(format!(
                "there is no interface {zone}; `ip link` lists them"
            ))
        };
        Ok(Self {
            ip,
            interface: written.zone.map(index).transpose()?,
            port: written.port,
        })
    }

    fn single(self) -> Result<Self, String> {
        let is_broadcast = self.ip == IpAddr::from([255; 4]);
        match self.ip.is_unspecified() || self.ip.is_multicast() || is_broadcast {
            true => Err("expected one host's IP address, such as 192.0.2.7 or 2001:db8::7".into()),
            false => Ok(self),
        }
    }
}

/// One host: an IP address, a GID or a name, perhaps with a zone, a prefix length and a port.
pub fn host(text: &str) -> Result<Host, String> {
    let written = Written::parse(text)?;
    Host::new(remote_ip(&written)?, &written)?.single()
}

/// A [`host`] for a fixed connection, which has no port, and on InfiniBand may have the GID 0.
pub fn fixed_peer(text: &str) -> Result<Host, String> {
    let written = without_port(text)?;
    Host::new(remote_ip(&written)?, &written)
}

/// As [`fixed_peer`], for a record. Its zone may name another host's interface, and is dropped.
pub fn gid(text: &str) -> Result<Gid, String> {
    remote_ip(&without_port(text)?).map(Gid::from)
}

/// A [`host`] that is this one. The name of an interface or an RDMA device gives its address.
pub fn local(text: &str) -> Result<Host, String> {
    local_or_any(text)?.single()
}

/// A [`local`] address for a fixed connection, which has no port.
pub fn fixed_local(text: &str) -> Result<Host, String> {
    let host = local(text)?;
    check_no_port(host.port).map(|()| host)
}

/// A [`local`] address, or a wildcard.
pub fn local_or_any(text: &str) -> Result<Host, String> {
    // The name of a VLAN's interface, such as eth0.7, could not be a host's.
    if let Some(host) = on_interface(text)? {
        return Ok(host);
    }
    let written = Written::parse(text)?;
    let assigned = Assigned::all()?;
    let holders = |ip| assigned.iter().filter(move |own| own.ip == ip);
    let ip = match written.ip {
        Some(ip) => ip,
        None => {
            let ips = resolve(written.host)
                .map_err(|problem| format!("there is no such interface, and we {problem}"))?;
            let ips = prefer(ips, |ip| holders(ip).next().is_some());
            only(written.host, on_fabric(ips)?)?
        }
    };
    let mut host = Host::new(ip, &written)?;
    let holders: Vec<_> = holders(ip).map(|own| own.interface).collect();
    match (host.interface, &holders[..]) {
        (Some(zone), [holder, ..]) if !holders.contains(&zone) => {
            let (holder, zone) = (interface_name(*holder), interface_name(zone));
            return Err(format!("{ip} is on {holder}, not on {zone}"));
        }
        (None, [holder]) if is_link_local(ip) => host.interface = Some(*holder),
        _ => {}
    }
    Ok(host)
}

/// A host as the resolver takes it, and its port. The caller tries a name's addresses in turn.
pub fn host_and_any_port(text: &str) -> Result<(String, Option<u16>), String> {
    let written = Written::parse(text)?;
    let host = written.ip.map(|ip| Host::new(ip, &written)).transpose()?;
    let host = match host.map(Host::to_socket_addr) {
        None => written.host.into(),
        Some(SocketAddr::V6(v6)) if v6.scope_id() != 0 => format!("{}%{}", v6.ip(), v6.scope_id()),
        Some(address) => address.ip().to_string(),
    };
    Ok((host, written.port))
}

/// [`host_and_any_port`] as `HOST:PORT`, where the port is needed.
pub fn host_and_port(text: &str) -> Result<String, String> {
    const EXPECTED: &str =
        "expected HOST:PORT, such as node7:7471, 0.0.0.0:7471 or [2001:db8::1]:7471";
    match host_and_any_port(text)? {
        (host, Some(port)) if host.contains(':') => Ok(format!("[{host}]:{port}")),
        (host, Some(port)) => Ok(format!("{host}:{port}")),
        (_, None) => Err(EXPECTED.into()),
    }
}

/// [`host_and_port`] for a listener, where the host may be an interface or an RDMA device.
pub fn local_and_port(text: &str) -> Result<String, String> {
    match on_interface(text)? {
        Some(host) if host.port.is_some() => Ok(host.to_socket_addr().to_string()),
        _ => host_and_port(text),
    }
}

fn without_port(text: &str) -> Result<Written<'_>, String> {
    let written = Written::parse(text)?;
    check_no_port(written.port).map(|()| written)
}

fn check_no_port(port: Option<u16>) -> Result<(), String> {
    match port {
        None | Some(ROCE_PORT) => Ok(()),
        Some(port) => Err(format!("a fixed connection has no port; leave out :{port}")),
    }
}

/// Takes `NAME[:PORT]`. Returns `None` if no interface or RDMA device has that name.
fn on_interface(text: &str) -> Result<Option<Host>, String> {
    let mut parts = text.trim().splitn(2, ':');
    let (name, port) = (parts.next().unwrap_or(""), parts.next());
    let Ok(port) = port.map(super::number).transpose() else {
        return Ok(None);
    };
    let interfaces = match interface_index(name) {
        Some(index) => vec![index],
        None => rdma_interfaces(Some(name)),
    };
    if interfaces.is_empty() {
        return Ok(None);
    }
    let mut assigned = Assigned::all()?;
    assigned.retain(|own| interfaces.contains(&own.interface));
    let ips = assigned.iter().map(|own| own.ip).collect();
    // Every interface gets a link-local address unasked.
    let ip = only(name, prefer(ips, |ip| !is_link_local(ip)))?;
    let interface = assigned.iter().find(|own| own.ip == ip);
    Ok(Some(Host {
        ip,
        interface: interface.map(|own| own.interface),
        port,
    }))
}

/// Those of one RDMA device, or of all. Without the driver there are none.
fn rdma_interfaces(device: Option<&str>) -> Vec<u32> {
    let mut gids = ferry::gids().unwrap_or_default();
    gids.retain(|entry| device.is_none_or(|name| name == entry.device));
    gids.iter().filter_map(|entry| entry.ifindex).collect()
}

fn remote_ip(written: &Written) -> Result<IpAddr, String> {
    match written.ip {
        Some(ip) => Ok(ip),
        None => only(written.host, on_fabric(resolve(written.host)?)?),
    }
}

fn resolve(name: &str) -> Result<Vec<IpAddr>, String> {
    let found = (name, 0).to_socket_addrs();
    let found = found.map_err(|error| format!("cannot resolve {name}: {error}"))?;
    Ok(found.map(|address| address.ip().to_canonical()).collect())
}

/// A name often has addresses off the RDMA fabric too.
fn on_fabric(ips: Vec<IpAddr>) -> Result<Vec<IpAddr>, String> {
    let (mut assigned, interfaces) = (Assigned::all()?, rdma_interfaces(None));
    assigned.retain(|own| interfaces.contains(&own.interface));
    let ips = prefer(ips, |ip| !ip.is_loopback());
    Ok(prefer(ips, |ip| {
        assigned.iter().any(|own| own.shares_subnet_with(ip))
    }))
}

/// Keeps the better ones, if there are any.
fn prefer(mut ips: Vec<IpAddr>, is_better: impl Fn(IpAddr) -> bool) -> Vec<IpAddr> {
    if ips.iter().any(|&ip| is_better(ip)) {
        ips.retain(|&ip| is_better(ip));
    }
    ips
}

fn only(name: &str, mut ips: Vec<IpAddr>) -> Result<IpAddr, String> {
    ips.sort();
    ips.dedup();
    match ips[..] {
        [ip] => Ok(ip),
        [] => Err(format!("{name} has no IP address")),
        _ => {
            let choices: Vec<_> = ips.iter().map(IpAddr::to_string).collect();
            let choices = choices.join(" and ");
            Err(format!("{name} has the addresses {choices}; write which"))
        }
    }
}

// Names are tested in the guest, where no name server is asked.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_one_host() {
        for text in ["192.0.2.7:7000", "::ffff:192.0.2.7", "192.0.2.7/24"] {
            assert_eq!(host(text).unwrap().ip, IpAddr::from([192, 0, 2, 7]));
        }
        for bad in ["0.0.0.0", "::", "255.255.255.255", "224.0.0.1", "ff02::1"] {
            assert!(host(bad).is_err(), "{bad}");
        }
        assert_eq!(gid("::"), Ok(Gid::default()));
    }

    #[test]
    fn only_a_record_may_have_a_foreign_zone() {
        assert_eq!(gid("fe80::1%elsewhere0"), gid("fe80::1"));
        let message = fixed_peer("fe80::1%elsewhere0").unwrap_err();
        assert!(message.contains("no interface elsewhere0"), "{message}");
    }

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        for good in ["node7:0", "192.0.2.1:65535", "[::]:1", "[fe80::1%2]:1"] {
            assert_eq!(host_and_port(good).as_deref(), Ok(good));
        }
        for (text, plain) in [
            ("[::]:0x1D2F", "[::]:7471"),
            ("192.0.2.1/24:1", "192.0.2.1:1"),
            ("fe80::1%lo:2", "[fe80::1%1]:2"),
        ] {
            assert_eq!(host_and_port(text).as_deref(), Ok(plain));
        }
        for bad in ["", "node7", ":1", "node7:65536", "2001:db8::1", "[::1]"] {
            assert!(host_and_port(bad).is_err(), "{bad}");
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The local ports: their state, their GIDs and their MTU.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use ferry::{GidEntry, GidType, Port, Transport};

use super::Report;
use crate::iproute::{self, Interface};
use crate::output::quote;
use crate::values::{is_link_local, Device};

/// What the kernel takes off an interface's MTU for RoCE's headers.
const ROCE_HEADROOM: u32 = 96;

/// A port, with its GIDs and its network interface.
pub struct Link {
    pub port: Port,
    pub gids: Vec<GidEntry>,
    pub interface: Option<Interface>,
}

/// The ports of `device`, or of all.
pub fn list(device: Option<&Device>, interfaces: &[Interface]) -> Result<Vec<Link>> {
    let gids = ferry::gids()?;
    let link = |port: Port| {
        let ours = |entry: &&GidEntry| entry.device == port.device && entry.port == port.port;
        let gids: Vec<_> = gids.iter().filter(ours).cloned().collect();
        let index = gids.iter().find_map(|entry| entry.ifindex);
        let interface = interfaces.iter().find(|other| Some(other.ifindex) == index);
        Link {
            interface: interface.cloned(),
            gids,
            port,
        }
    };
    let mut ports = ferry::ports()?;
    ports.retain(|port| {
        device.is_none_or(|it| it.name == port.device && it.port.is_none_or(|n| n == port.port))
    });
    Ok(ports.into_iter().map(link).collect())
}

/// As [`list`], and reports it if there are none.
pub fn find(device: Option<&Device>, report: &mut Report) -> Result<Option<Vec<Link>>> {
    let links = list(device, &iproute::interfaces()?)?;
    match (links.is_empty(), device) {
        (false, _) => return Ok(Some(links)),
        (true, Some(device)) => report.problem(
            "device",
            format_args!("there is no RDMA device {device}"),
            "choose one that `ferry devices` lists",
        ),
        (true, None) => report.problem(
            "device",
            "this network namespace has no RDMA device",
            "load your adapter's driver, or as root add a software device with \
             `rdma link add rxe0 type rxe netdev INTERFACE`",
        ),
    }
    Ok(None)
}

/// Keeps only the link that serves `local`, and returns whether it has a GID for that.
/// `zone` is the interface, if the user named it.
pub fn choose(
    links: &mut Vec<Link>,
    local: IpAddr,
    zone: Option<u32>,
    report: &mut Report,
) -> Result<bool> {
    let interfaces = iproute::interfaces()?;
    let holder = interfaces
        .into_iter()
        .find(|one| one.entry_for(local).is_some() && zone.is_none_or(|it| it == one.ifindex));
    let Some(holder) = holder else {
        report.problem(
            "GID",
            format_args!("no interface has the address {local}"),
            format_args!(
                "choose one that `ferry devices` lists, or as root run \
                 `ip address add {local}/PREFIX dev INTERFACE`"
            ),
        );
        links.clear();
        return Ok(false);
    };
    let name = quote(&holder.ifname);
    links.retain(|link| link.is_on(&holder));
    links.sort_by_key(|link| !link.serves(local));
    links.truncate(1);
    let Some(link) = links.first_mut() else {
        let cure = if holder.has_flag("LOOPBACK") {
            "use an address that `ferry devices` lists, also within one host".into()
        } else {
            format!(
                "use an address that `ferry devices` lists, load the adapter's driver, or as root \
                 run `rdma link add NAME type rxe netdev {name}`"
            )
        };
        let finding = format!("{local} is on {name}, which has no such RDMA device");
        report.problem("GID", finding, cure);
        return Ok(false);
    };

    let served = link.serves(local);
    let missing = format!("{} has no RoCE v2 GID for {local}", link.name());
    if served {
        report.ok("GID", format_args!("{} serves {local}", link.name()));
    } else if !holder.has_flag("UP") {
        report.problem(
            "GID",
            missing,
            format_args!("as root, run `ip link set dev {name} up`"),
        );
    } else if holder.entry_for(local).is_some_and(|entry| entry.tentative) {
        let cure = "wait for duplicate address detection, or choose an address that is free";
        report.problem("GID", missing, cure);
    } else {
        let cure = "the GID table may be full, so remove other addresses; or the adapter has only \
                    RoCE v1, so use --gid-index";
        report.problem("GID", missing, cure);
    }
    link.interface = Some(holder);
    Ok(served)
}

impl Link {
    pub fn name(&self) -> String {
        format!("{}/{}", quote(&self.port.device), self.port.port)
    }

    pub fn interface_name(&self) -> String {
        let interface = self.interface.as_ref();
        interface.map_or("INTERFACE".into(), |interface| quote(&interface.ifname))
    }

    pub fn is_on(&self, interface: &Interface) -> bool {
        // An IPoIB interface's hardware address ends in its port's GID.
        let hardware = interface.address.as_deref().unwrap_or_default();
        self.gids.iter().any(|entry| match entry.ifindex {
            Some(index) => index == interface.ifindex,
            None => hardware.ends_with(&entry.gid.0.map(|byte| format!("{byte:02x}")).join(":")),
        })
    }

    /// For an address of its interface. Only RoCE needs a GID for each.
    fn serves(&self, local: IpAddr) -> bool {
        self.port.transport != Transport::Roce
            || self.gids.iter().any(|entry| entry.ip() == Some(local))
    }

    /// Returns whether it found no problem.
    pub fn check(&self, wanted_mtu: Option<u32>, report: &mut Report) -> bool {
        if !self.port.active {
            let finding = format!("{} is down", self.name());
            let cure = self.cure_for_down() + "; if you do not use it, name your --device";
            report.problem("port", finding, cure);
            return false;
        }
        let transport = self.port.transport;
        report.ok("port", format_args!("{} is up ({transport})", self.name()));
        self.check_manager(report);
        self.check_routable(report);
        self.check_mtu(wanted_mtu, report)
    }

    fn cure_for_down(&self) -> String {
        let name = self.interface_name();
        match &self.interface {
            _ if self.port.transport == Transport::InfiniBand => {
                "check the cable, and that a subnet manager such as opensm runs".into()
            }
            Some(interface) if interface.has_flag("UP") => {
                format!("{name} has no carrier, so check the cable and the other end")
            }
            _ => format!("as root, run `ip link set dev {name} up`"),
        }
    }

    /// rxe fails every queue pair when its interface is taken down, and nobody restarts this one.
    fn check_manager(&self, report: &mut Report) {
        let pairs = match iproute::queue_pairs(&format!("{}/{}", self.port.device, self.port.port))
        {
            Ok(pairs) => pairs,
            Err(error) => return report.note("CM", format_args!("not checked: {error:#}")),
        };
        if !pairs
            .iter()
            .any(|pair| pair.kind == "GSI" && pair.state.as_deref() == Some("ERR"))
        {
            return;
        }
        let device = quote(&self.port.device);
        let cure = match is_rxe(&self.port.device) {
            true => format!(
                "end the device's connections, and as root run \
                 `rdma link delete {device} && rdma link add {device} type rxe netdev {}`",
                self.interface_name()
            ),
            false => "reload the adapter's driver".into(),
        };
        let finding = format!(
            "the GSI queue pair of {} is in ERR, so connecting by address times out",
            self.name()
        );
        report.problem("CM", finding, cure);
    }

    fn check_routable(&self, report: &mut Report) {
        let routable = |entry: &GidEntry| {
            entry.gid_type == GidType::RoceV2 && !is_link_local(entry.gid.to_ip())
        };
        if self.port.transport == Transport::Roce && !self.gids.iter().any(routable) {
            let finding = format!(
                "{} has only link-local GIDs; for others, run \
                 `ip address add ADDRESS/PREFIX dev {}` as root",
                self.name(),
                self.interface_name()
            );
            report.note("GID", finding);
        }
    }

    fn check_mtu(&self, wanted: Option<u32>, report: &mut Report) -> bool {
        let (name, wanted) = (self.name(), wanted.unwrap_or(self.port.mtu));
        let needed = wanted + ROCE_HEADROOM;
        let too_small = format!(
            "{name} carries a path MTU of {}, and not {wanted}",
            self.port.mtu
        );
        match (self.port.transport, &self.interface) {
            // TCP finds its own.
            (Transport::Iwarp, _) => return true,
            (Transport::Roce, Some(interface)) if interface.mtu < needed => report.problem(
                "MTU",
                format_args!(
                    "{} has MTU {}, and a path MTU of {wanted} needs {needed}",
                    self.interface_name(),
                    interface.mtu
                ),
                format_args!(
                    "as root, run `ip link set dev {} mtu {needed}`, and allow as much on the \
                     switches and the peer",
                    self.interface_name()
                ),
            ),
            _ if self.port.mtu < wanted => report.problem(
                "MTU",
                too_small,
                format_args!("set both ends to a path MTU of {}", self.port.mtu),
            ),
            _ => {
                report.ok("MTU", format_args!("{name} carries a path MTU of {wanted}"));
                return true;
            }
        }
        false
    }
}

/// Only rxe names its interface there.
pub fn is_rxe(device: &str) -> bool {
    Path::new(&format!("/sys/class/infiniband/{device}/parent")).exists()
}

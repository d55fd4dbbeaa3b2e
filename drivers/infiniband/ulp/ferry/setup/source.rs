// SPDX-License-Identifier: GPL-2.0

//! The local ports and addresses that a connection can start from.

use super::devices::Devices;
use crate::{
    error::{
        Field,
        Limit,
        SetupError, //
    },
    os::NetNamespace,
    queue::{
        depth_limit,
        message_limit,
        segment_limit, //
    },
    uapi,
    verbs::{
        interface_with_address,
        Claim,
        Device,
        Features,
        GidEntry,
        GidType,
        HeldGid,
        Leaks,
        Port,
        Ports,
        MAX_GID_INDEX, //
    }, //
};
use core::net::IpAddr;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

/// The name of a device, padded with NULs.
pub(super) type DeviceName = [u8; 64];

/// A port, and what Ferry can do on it.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct PortInfo {
    /// The name of its device, padded with NULs.
    pub device: DeviceName,
    /// Its state.
    pub port: Port,
    /// The largest [`crate::Config::max_message`].
    pub max_message: u32,
    /// The largest send or receive depth. On mlx5 a send queue with over 7 segments is shallower.
    pub max_depth: u32,
    /// The most READs that one connection can have in flight.
    pub max_read_depth: u32,
    /// The largest [`crate::Config::max_segments`].
    pub max_segments: u32,
    /// The most segments in a READ.
    pub max_read_segments: u32,
    /// Its device's driver. `None` if Ferry does not know that, and so treats it with the most care.
    pub provider: Option<&'static str>,
    /// The largest region of user memory that starts on a page, or 0.
    pub max_region: u64,
    /// The most kernel pages in a region.
    pub max_region_pages: u32,
    /// A region must start at a multiple of this many bytes.
    pub region_alignment: u32,
    /// The most bytes that go inline. The device may allow fewer.
    pub max_inline: u32,
    /// What its device can do.
    pub features: Features,
    /// What its device has failed to give back.
    pub leaks: Leaks,
}

/// Calls `visit` for each device that is present, until it returns something.
fn search<T>(mut visit: impl FnMut(&Claim) -> Result<Option<T>>) -> Result<Option<T>> {
    for device in &Devices::get()?.all()? {
        if let Ok(claim) = device.claim() {
            if let Some(found) = visit(&claim)? {
                return Ok(Some(found));
            }
        }
    }
    Ok(None)
}

/// A VLAN or macvlan interface makes a port usable in a namespace other than its own.
fn is_visible(claim: &Claim, port: u32, net: &NetNamespace) -> Result<bool> {
    Ok(Ports(claim).is_in(port, net)
        || HeldGid::usable(claim, net)?.any(|(entry, _)| entry.port == port))
}

/// The ports that `net` may use. Sleeps.
pub fn list_ports(net: &NetNamespace) -> Result<KVVec<PortInfo>> {
    let mut ports = KVVec::new();
    search(|claim| {
        for number in Ports(claim).numbers() {
            if is_visible(claim, number, net)? {
                let limits = claim.limits();
                let max_segments = segment_limit(limits).value().try_into()?;
                let info = PortInfo {
                    device: claim.name(),
                    port: Ports(claim).get(number)?,
                    max_message: message_limit(limits, !limits.iwarp).value().try_into()?,
                    max_depth: depth_limit(limits).value().try_into()?,
                    max_read_depth: limits.reads_out,
                    max_segments,
                    max_read_segments: limits.read_segments.min(max_segments),
                    provider: limits.provider.name,
                    max_region: limits.user_span.min(uapi::FERRY_MAX_REGION.into()),
                    max_region_pages: (limits.pages_per_region)
                        .min(uapi::FERRY_MAX_REGION / PAGE_SIZE as u32),
                    region_alignment: limits.provider.fast_alignment,
                    max_inline: limits.provider.inline,
                    features: limits.features,
                    leaks: claim.leaks.get(),
                };
                ports.push(info, GFP_KERNEL)?;
            }
        }
        Ok(None::<()>)
    })?;
    Ok(ports)
}

/// The GIDs that `net` may use, each with the name of its device. Sleeps.
pub fn list_gids(net: &NetNamespace) -> Result<KVVec<(DeviceName, GidEntry)>> {
    let mut gids = KVVec::new();
    search(|claim| {
        for (entry, _) in HeldGid::usable(claim, net)? {
            gids.push((claim.name(), entry), GFP_KERNEL)?;
        }
        Ok(None::<()>)
    })?;
    Ok(gids)
}

/// How to choose the local GID.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selector {
    /// The RoCE v2 GID of a local IP address.
    Ip(IpAddr),
    /// The port's own GID; on RoCE, the v2 one.
    LinkLocal,
    /// An entry of the GID table.
    Index(u32),
}

impl Selector {
    fn matches(self, entry: &GidEntry, net: &NetNamespace) -> bool {
        match (self, entry.gid_type) {
            (Self::Index(index), _) => entry.index == index,
            (Self::Ip(ip), GidType::RoceV2) => entry.gid.to_canonical() == ip.to_canonical(),
            (Self::Ip(ip), GidType::Iwarp) => {
                interface_with_address(net, ip) == Some(entry.ifindex)
            }
            (Self::LinkLocal, GidType::RoceV2) => entry.gid.is_unicast_link_local(),
            (Self::LinkLocal, GidType::InfiniBand | GidType::Iwarp) => entry.index == 0,
            (Self::Ip(_), GidType::InfiniBand) | (_, GidType::RoceV1) => false,
        }
    }
}

/// The local end of a fixed connection: a device, one of its ports and one of its GIDs.
#[derive(Clone)]
pub struct Source {
    pub(super) device: Arc<Device>,
    pub(super) entry: GidEntry,
    pub(super) net: NetNamespace,
}

impl Source {
    /// Finds the first GID in `net` that fits, on the named device and port or on any. Sleeps.
    ///
    /// Fails with `ENXIO` if there is no such device or port, with `EADDRNOTAVAIL` if there is no
    /// such GID, with `ERANGE` if its index is above 255, and with `EPROTONOSUPPORT` if only an iWARP
    /// device fits.
    pub fn find(
        net: &NetNamespace,
        device: Option<&[u8]>,
        port: Option<u32>,
        selector: Selector,
    ) -> Result<Self, SetupError> {
        let port_fits = |number| port.is_none_or(|port| port == number);
        let mut port_exists = device.is_none() && port.is_none();
        let mut refusal = Field::Source.error(EADDRNOTAVAIL);

        let found = search(|claim| {
            let name = claim.name();
            if device.is_some() && device != name.split(|&byte| byte == 0).next() {
                return Ok(None);
            }
            for number in Ports(claim).numbers().filter(|&number| port_fits(number)) {
                port_exists = port_exists || is_visible(claim, number, net)?;
            }
            for (entry, _) in HeldGid::usable(claim, net)? {
                if !port_fits(entry.port) || !selector.matches(&entry, net) {
                    continue;
                }
                if entry.gid_type == GidType::Iwarp {
                    refusal = Field::Device.error(EPROTONOSUPPORT);
                    continue;
                }
                if entry.index > MAX_GID_INDEX {
                    refusal = Limit::Protocol(MAX_GID_INDEX.into()).refusal(Field::Source);
                    continue;
                }
                return Ok(Some(Self {
                    device: claim.device().clone(),
                    entry,
                    net: net.clone(),
                }));
            }
            Ok(None)
        })?;

        found.ok_or(if port_exists {
            refusal
        } else {
            Field::Device.error(ENXIO)
        })
    }

    /// The device.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }
}

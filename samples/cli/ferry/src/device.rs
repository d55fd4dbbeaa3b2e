// SPDX-License-Identifier: GPL-2.0

//! The RDMA ports and source addresses of the caller's network namespace.

use std::net::IpAddr;
use std::os::fd::AsFd;

use serde::Serialize;

use crate::operation::Operation;
use crate::{ioctl, sys, Error, Gid, Mac, Result};

kernel_enum! {
    /// The kind of fabric that a port is on.
    Transport {
        InfiniBand = FERRY_TRANSPORT_INFINIBAND => "InfiniBand",
        Roce = FERRY_TRANSPORT_ROCE => "RoCE",
        Iwarp = FERRY_TRANSPORT_IWARP => "iWARP",
    }
}

kernel_enum! {
    /// How the packets sent from a GID are framed.
    GidType {
        InfiniBand = FERRY_GID_INFINIBAND => "InfiniBand",
        RoceV1 = FERRY_GID_ROCE_V1 => "RoCE v1",
        RoceV2 = FERRY_GID_ROCE_V2 => "RoCE v2",
        Iwarp = FERRY_GID_IWARP => "iWARP",
    }
}

/// One port of an RDMA device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Port {
    /// Name of the device.
    pub device: String,
    /// Number of the port.
    pub port: u32,
    /// Its fabric.
    pub transport: Transport,
    /// Whether the link is up.
    pub active: bool,
    /// The largest path MTU that the link carries now, in bytes.
    pub mtu: u32,
    /// InfiniBand local identifier, else 0.
    pub lid: u16,
    /// The largest [`Config::max_message`](crate::Config::max_message) on this device.
    pub max_message: u32,
    /// The largest send or receive depth.
    pub max_depth: u32,
    /// The most READs that one connection can have in flight.
    pub max_read_depth: u32,
    /// The largest [`Config::max_segments`](crate::Config::max_segments) on this device.
    pub max_segments: u32,
    /// The most segments in a READ.
    pub max_read_segments: u32,
    /// The device's driver. None if Ferry does not know that, and so treats it with the most care.
    pub provider: Option<String>,
    /// The largest region that starts on a page, in bytes, or 0.
    pub max_region: u64,
    /// The most pages in a kernel module's region.
    pub max_region_pages: u32,
    /// A region must start at a multiple of this many bytes.
    pub region_alignment: u32,
    /// The most bytes that go inline. The device may allow fewer.
    pub max_inline: u32,
    /// What it can do.
    pub features: Features,
    /// Queues, regions and domains that its device has failed to destroy.
    pub leaked_objects: u64,
    /// Memory that is never freed, since the device may still use it.
    pub leaked_bytes: u64,
}

/// What a port can do besides SEND, READ and WRITE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Features {
    /// SEND and WRITE with an immediate value.
    pub immediate: bool,
    /// SEND with invalidate.
    pub invalidate: bool,
    /// Invalidate a kernel module's region locally.
    pub local_invalidate: bool,
    /// Post atomics.
    pub atomic: bool,
    /// Grant [`Rights::REMOTE_ATOMIC`](crate::Rights::REMOTE_ATOMIC).
    pub serve_atomic: bool,
    /// Give a region any base.
    pub choose_base: bool,
    /// Make UC queue pairs.
    pub unreliable: bool,
    /// Share receive buffers among a listener's connections.
    pub share_receives: bool,
    /// Reset a fixed connection.
    pub reset: bool,
    /// Register a program's memory.
    pub register: bool,
    /// Register a dma-buf.
    pub dmabuf: bool,
}

/// One source address of a port.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GidEntry {
    /// Name of the device.
    pub device: String,
    /// Number of the port.
    pub port: u32,
    /// Place in the port's GID table.
    pub index: u32,
    /// How its packets are framed.
    pub gid_type: GidType,
    /// The GID itself.
    pub gid: Gid,
    /// Index of the network interface; none on InfiniBand.
    pub ifindex: Option<u32>,
    /// The interface's Ethernet address.
    pub mac: Option<Mac>,
    /// The interface's VLAN.
    pub vlan: Option<u16>,
}

impl GidEntry {
    /// The IP address that selects this entry, if it is a RoCE v2 one.
    pub fn ip(&self) -> Option<IpAddr> {
        (self.gid_type == GidType::RoceV2).then(|| self.gid.to_ip())
    }
}

impl From<sys::ferry_features> for Features {
    fn from(bits: sys::ferry_features) -> Self {
        Self {
            immediate: bits & sys::FERRY_CAN_IMMEDIATE != 0,
            invalidate: bits & sys::FERRY_CAN_INVALIDATE != 0,
            local_invalidate: bits & sys::FERRY_CAN_LOCAL_INVALIDATE != 0,
            atomic: bits & sys::FERRY_CAN_ATOMIC != 0,
            serve_atomic: bits & sys::FERRY_CAN_SERVE_ATOMIC != 0,
            choose_base: bits & sys::FERRY_CAN_CHOOSE_BASE != 0,
            unreliable: bits & sys::FERRY_CAN_UNRELIABLE != 0,
            share_receives: bits & sys::FERRY_CAN_SHARE_RECEIVES != 0,
            reset: bits & sys::FERRY_CAN_RESET != 0,
            register: bits & sys::FERRY_CAN_REGISTER != 0,
            dmabuf: bits & sys::FERRY_CAN_DMABUF != 0,
        }
    }
}

impl From<sys::ferry_port> for Port {
    fn from(raw: sys::ferry_port) -> Self {
        Self {
            device: unpadded(&raw.device),
            port: raw.port,
            transport: raw.transport.into(),
            active: raw.flags & sys::FERRY_PORT_ACTIVE != 0,
            mtu: raw.mtu,
            lid: raw.lid as u16,
            max_message: raw.max_message,
            max_depth: raw.max_depth,
            max_read_depth: raw.max_read_depth,
            max_segments: raw.max_segments,
            max_read_segments: raw.max_read_segments,
            provider: Some(unpadded(&raw.provider)).filter(|name| !name.is_empty()),
            max_region: raw.max_region,
            max_region_pages: raw.max_region_pages,
            region_alignment: raw.region_alignment.max(1),
            max_inline: raw.max_inline,
            leaked_objects: raw.leaked_objects,
            leaked_bytes: raw.leaked_bytes,
            features: raw.features.into(),
        }
    }
}

impl From<sys::ferry_gid> for GidEntry {
    fn from(raw: sys::ferry_gid) -> Self {
        Self {
            device: unpadded(&raw.device),
            port: raw.port,
            index: raw.index,
            gid_type: raw.gid_type.into(),
            gid: Gid(raw.gid),
            ifindex: (raw.ifindex != 0).then_some(raw.ifindex),
            mac: (raw.mac != [0; 6]).then_some(Mac(raw.mac)),
            vlan: (u32::from(raw.vlan) != sys::FERRY_NO_VLAN).then_some(raw.vlan),
        }
    }
}

/// Lists every port.
pub fn ports() -> Result<Vec<Port>> {
    list::<sys::ferry_port, _>()
}

/// Lists the source addresses of every port.
pub fn gids() -> Result<Vec<GidEntry>> {
    list::<sys::ferry_gid, _>()
}

fn list<Raw: ioctl::ListEntry, T: From<Raw>>() -> Result<Vec<T>> {
    let file = ioctl::open().map_err(|errno| Error::new(Operation::Open, errno))?;
    let entries = ioctl::list(file.as_fd()).map_err(|errno| Error::new(Operation::List, errno))?;
    Ok(entries.into_iter().map(T::from).collect())
}

pub(crate) fn unpadded(padded: &[u8]) -> String {
    let name = padded.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(name).into_owned()
}

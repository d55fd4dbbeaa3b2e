// SPDX-License-Identifier: GPL-2.0

//! From the API's types to the ABI's structures.

use crate::{
    uapi,
    verbs::Granted,
    Addresses,
    Config,
    Endpoint,
    Features,
    GidEntry,
    GidType,
    Limit,
    Listener,
    PortInfo,
    Purpose,
    RequestInfo,
    Session,
    State,
    Transport,
    WireKind, //
};
use core::net::SocketAddr;

pub(crate) fn grant(granted: &Granted) -> uapi::ferry_grant {
    let rights = granted.rights;
    uapi::ferry_grant {
        base: granted.start.address,
        length: granted.len as u64,
        rkey: granted.start.rkey,
        rights: flag(rights.remote_read, uapi::FERRY_REMOTE_READ)
            | flag(rights.remote_write, uapi::FERRY_REMOTE_WRITE)
            | flag(rights.remote_atomic, uapi::FERRY_REMOTE_ATOMIC),
    }
}

pub(crate) fn port(info: &PortInfo) -> uapi::ferry_port {
    let mut name = info.provider.unwrap_or_default().bytes();
    uapi::ferry_port {
        device: info.device,
        port: info.port.number,
        transport: match info.port.transport {
            Transport::InfiniBand => uapi::FERRY_TRANSPORT_INFINIBAND,
            Transport::Roce => uapi::FERRY_TRANSPORT_ROCE,
            Transport::Iwarp => uapi::FERRY_TRANSPORT_IWARP,
        },
        flags: if info.port.active {
            uapi::FERRY_PORT_ACTIVE
        } else {
            0
        },
        mtu: info.port.mtu.bytes(),
        lid: info.port.lid,
        max_message: info.max_message,
        max_depth: info.max_depth,
        max_read_depth: info.max_read_depth,
        features: features(&info.features),
        max_segments: info.max_segments,
        max_read_segments: info.max_read_segments,
        region_alignment: info.region_alignment,
        leaked_objects: info.leaks.objects,
        leaked_bytes: info.leaks.bytes,
        provider: core::array::from_fn(|_| name.next().unwrap_or(0)),
        max_region: info.max_region,
        max_region_pages: info.max_region_pages,
        max_inline: info.max_inline,
    }
}

pub(crate) fn flag(set: bool, flag: u32) -> u32 {
    if set {
        flag
    } else {
        0
    }
}

pub(crate) fn features(can: &Features) -> u32 {
    flag(can.immediate, uapi::FERRY_CAN_IMMEDIATE)
        | flag(can.invalidate, uapi::FERRY_CAN_INVALIDATE)
        | flag(can.local_invalidate, uapi::FERRY_CAN_LOCAL_INVALIDATE)
        | flag(can.atomic, uapi::FERRY_CAN_ATOMIC)
        | flag(can.serve_atomic, uapi::FERRY_CAN_SERVE_ATOMIC)
        | flag(can.choose_base, uapi::FERRY_CAN_CHOOSE_BASE)
        | flag(can.unreliable, uapi::FERRY_CAN_UNRELIABLE)
        | flag(can.share_receives, uapi::FERRY_CAN_SHARE_RECEIVES)
        | flag(can.user_memory, uapi::FERRY_CAN_REGISTER)
        | flag(can.dmabuf, uapi::FERRY_CAN_DMABUF)
        | flag(can.reset, uapi::FERRY_CAN_RESET)
}

pub(crate) fn gid(device: &[u8; 64], entry: &GidEntry) -> uapi::ferry_gid {
    uapi::ferry_gid {
        device: *device,
        port: entry.port,
        index: entry.index,
        gid_type: match entry.gid_type {
            GidType::InfiniBand => uapi::FERRY_GID_INFINIBAND,
            GidType::RoceV1 => uapi::FERRY_GID_ROCE_V1,
            GidType::RoceV2 => uapi::FERRY_GID_ROCE_V2,
            GidType::Iwarp => uapi::FERRY_GID_IWARP,
        },
        ifindex: entry.ifindex,
        gid: entry.gid.octets(),
        mac: entry.mac,
        vlan: entry.vlan.unwrap_or(uapi::FERRY_NO_VLAN as u16),
    }
}

pub(crate) fn endpoint(endpoint: &Endpoint) -> uapi::ferry_endpoint {
    uapi::ferry_endpoint {
        qpn: endpoint.qpn,
        send_psn: endpoint.send_psn,
        mtu: endpoint.mtu.bytes(),
        lid: endpoint.lid,
        source: gid(&endpoint.device, &endpoint.source),
        ..Default::default()
    }
}

pub(crate) fn address(address: Option<SocketAddr>) -> uapi::ferry_address {
    let (ip, scope_id) = match address {
        None => return Default::default(),
        Some(SocketAddr::V4(address)) => (address.ip().to_ipv6_mapped(), 0),
        Some(SocketAddr::V6(address)) => (*address.ip(), address.scope_id()),
    };
    uapi::ferry_address {
        ip: ip.octets(),
        port: address.map_or(0, |address| address.port()),
        reserved: 0,
        scope_id: if ip.is_unicast_link_local() {
            scope_id
        } else {
            0
        },
    }
}

pub(crate) fn limit_owner(limit: Option<Limit>) -> u32 {
    match limit {
        None => uapi::FERRY_LIMIT_NONE,
        Some(Limit::Ferry(_)) => uapi::FERRY_LIMIT_FERRY,
        Some(Limit::Device(_)) => uapi::FERRY_LIMIT_DEVICE,
        Some(Limit::Protocol(_)) => uapi::FERRY_LIMIT_PROTOCOL,
        Some(Limit::User(_)) => uapi::FERRY_LIMIT_USER,
    }
}

pub(crate) fn state(state: State) -> u32 {
    match state {
        State::Idle => uapi::FERRY_STATE_IDLE,
        State::Connecting => uapi::FERRY_STATE_CONNECTING,
        State::Connected => uapi::FERRY_STATE_CONNECTED,
        State::Draining => uapi::FERRY_STATE_DRAINING,
        State::Failed(_) => uapi::FERRY_STATE_FAILED,
    }
}

pub(crate) fn wire(kind: Option<WireKind>) -> u32 {
    match kind {
        None => uapi::FERRY_WIRE_UNDECIDED,
        Some(WireKind::Raw) => uapi::FERRY_WIRE_RAW,
        Some(WireKind::Paced) => uapi::FERRY_WIRE_PACED,
    }
}

/// The wire that a listener offers, or that a request would get.
pub(crate) fn offered_wire(config: &Config) -> u32 {
    match config.purpose {
        _ if config.raw => uapi::FERRY_WIRE_RAW,
        Purpose::Plain => uapi::FERRY_WIRE_PACED,
        _ => uapi::FERRY_WIRE_SESSION,
    }
}

/// Sleeps.
pub(crate) fn session_addresses(session: &Session) -> uapi::ferry_addresses {
    uapi::ferry_addresses {
        wire: uapi::FERRY_WIRE_SESSION,
        ..addresses(&session.addresses(), None)
    }
}

pub(crate) fn addresses(ends: &Addresses, kind: Option<WireKind>) -> uapi::ferry_addresses {
    let mut raw = uapi::ferry_addresses {
        wire: wire(kind),
        local: address(ends.local),
        peer: address(ends.peer),
        ..Default::default()
    };
    for (place, byte) in raw.private_data.data.iter_mut().zip(&*ends.private_data) {
        *place = *byte;
        raw.private_data.length += 1;
    }
    raw
}

pub(crate) fn request(info: &RequestInfo) -> uapi::ferry_addresses {
    uapi::ferry_addresses {
        request: info.id,
        wire: offered_wire(&info.config),
        ..addresses(&info.addresses, None)
    }
}

pub(crate) fn listener_address(listener: &Listener) -> uapi::ferry_addresses {
    uapi::ferry_addresses {
        wire: offered_wire(listener.config()),
        local: address(Some(listener.local_address())),
        ..Default::default()
    }
}

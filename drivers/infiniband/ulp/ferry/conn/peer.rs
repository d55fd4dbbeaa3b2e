// SPDX-License-Identifier: GPL-2.0

//! The far end of a fixed connection: its defaults and its checks.

use crate::{
    error::{
        Field,
        Limit,
        SetupError, //
    },
    verbs::{
        Gid,
        GidEntry,
        GidType,
        Limits,
        Mtu,
        Path, //
    }, //
};
use kernel::prelude::*;

/// Queue pair numbers and packet sequence numbers have 24 bits.
pub(crate) const MAX_24_BITS: u32 = (1 << 24) - 1;

/// 268 ms, so that with the default retries a silent peer is given up after about 2 s.
const DEFAULT_ACK_TIMEOUT: u8 = 16;
/// 0.64 ms. Code 0 is 655 ms and stalls the sender, and code 1 causes a storm of retries.
pub(crate) const DEFAULT_RNR_TIMER: u8 = 12;
const DEFAULT_READ_DEPTH: u32 = 16;
const DEFAULT_HOP_LIMIT: u8 = 64;
/// Not 7, which rxe takes to mean for ever.
pub(crate) const DEFAULT_RETRIES: u8 = 6;
pub(crate) const MAX_RETRIES: u8 = 7;
const FIRST_MULTICAST_LID: u16 = 0xc000;

/// The far end of a fixed connection, and the way there. `None` asks for the default.
#[derive(Clone, Copy, Default)]
pub struct Peer {
    /// Its GID, which RoCE needs. On InfiniBand, `None` sends no global route header.
    pub gid: Option<Gid>,
    /// Its local identifier, which InfiniBand needs and RoCE ignores.
    pub lid: u16,
    /// Its queue pair number. 0 is legal.
    pub qpn: u32,
    /// The first packet sequence number that the peer sends.
    pub recv_psn: u32,
    /// The first that we send. Default: [`crate::Endpoint::send_psn`].
    pub send_psn: Option<u32>,
    /// Must be alike at both ends. Default: the port's.
    pub mtu: Option<Mtu>,
    /// The next hop's Ethernet address. Default: resolved.
    pub mac: Option<[u8; 6]>,
    /// A partition key in the port's table. Default: the first.
    pub pkey: Option<u16>,
    /// Resend after 4.096 µs shifted left by this; 0 never. Default 16.
    pub ack_timeout: Option<u8>,
    /// Resends before the connection fails. Default 6; rxe takes 7 as for ever.
    pub retry_count: Option<u8>,
    /// Resends to a peer with no receive posted. Default 7, which means for ever.
    pub rnr_retry: Option<u8>,
    /// Code for how long the peer waits when we have no receive posted. Default 12.
    pub rnr_timer: Option<u8>,
    /// READs and atomics that we may have in flight. Default 16, or the device's limit.
    pub reads_out: Option<u8>,
    /// Those that the peer may have in flight. Default as for `reads_out`.
    pub reads_in: Option<u8>,
    /// Default 64.
    pub hop_limit: Option<u8>,
    /// The InfiniBand service level, or the VLAN priority.
    pub service_level: u8,
    /// The IP header's DSCP and ECN byte.
    pub traffic_class: u8,
}

/// What the checks need to know of our own end.
pub(crate) struct Local<'a> {
    pub(crate) source: &'a GidEntry,
    pub(crate) limits: &'a Limits,
    pub(crate) port_mtu: Mtu,
    pub(crate) needs_global_route: bool,
    pub(crate) send_psn: u32,
}

pub(crate) fn default_read_depth(device_limit: u32) -> u8 {
    DEFAULT_READ_DEPTH.min(device_limit) as u8
}

impl Peer {
    /// Checks every value and fills in the defaults, except for an Ethernet address to resolve.
    pub(crate) fn path(&self, local: &Local<'_>) -> Result<Path, SetupError> {
        self.check_addresses(local)?;
        let wide = |field, value| Limit::Protocol(MAX_24_BITS.into()).check(field, value);
        let code = |field, value: Option<u8>, default, most: u8| {
            Limit::Protocol(most.into()).check(field, value.unwrap_or(default))
        };
        let reads = |field, value: Option<u8>, most: u32| {
            Limit::Device(most.into()).check(field, value.unwrap_or(default_read_depth(most)))
        };
        // rxe would accept an MTU that the link cannot carry, and then lose every full packet.
        let mtu = self.mtu.unwrap_or(local.port_mtu);
        Limit::Device(local.port_mtu.bytes().into()).check(Field::PathMtu, mtu.bytes())?;
        if self.hop_limit == Some(0) {
            return Err(Field::HopLimit.error(EINVAL));
        }
        Ok(Path {
            peer_gid: self.gid,
            peer_mac: self.mac.unwrap_or_default(),
            peer_lid: self.lid,
            peer_qpn: wide(Field::PeerQpn, self.qpn)?,
            recv_psn: wide(Field::RecvPsn, self.recv_psn)?,
            send_psn: wide(Field::SendPsn, self.send_psn.unwrap_or(local.send_psn))?,
            mtu,
            ack_timeout: code(Field::AckTimeout, self.ack_timeout, DEFAULT_ACK_TIMEOUT, 31)?,
            retry_count: code(
                Field::RetryCount,
                self.retry_count,
                DEFAULT_RETRIES,
                MAX_RETRIES,
            )?,
            rnr_retry: code(Field::RnrRetry, self.rnr_retry, MAX_RETRIES, MAX_RETRIES)?,
            rnr_timer: code(Field::RnrTimer, self.rnr_timer, DEFAULT_RNR_TIMER, 31)?,
            reads_out: reads(Field::ReadsOut, self.reads_out, local.limits.reads_out)?,
            reads_in: reads(Field::ReadsIn, self.reads_in, local.limits.reads_in)?,
            hop_limit: self.hop_limit.unwrap_or(DEFAULT_HOP_LIMIT),
            service_level: code(Field::ServiceLevel, Some(self.service_level), 0, 15)?,
            traffic_class: self.traffic_class,
        })
    }

    fn check_addresses(&self, local: &Local<'_>) -> Result<(), SetupError> {
        let infiniband = local.source.gid_type == GidType::InfiniBand;
        let gid_fits = self
            .gid
            .map_or(infiniband && !local.needs_global_route, |gid| {
                let (ours, theirs) = (local.source.gid.to_canonical(), gid.to_canonical());
                let unicast = !theirs.is_unspecified() && !theirs.is_multicast();
                unicast && ours.is_ipv4() == theirs.is_ipv4()
            });
        let is_unicast = |mac: [u8; 6]| mac != [0; 6] && mac[0] & 1 == 0;
        if !gid_fits {
            Err(Field::PeerGid.error(EINVAL))
        } else if infiniband && !(1..FIRST_MULTICAST_LID).contains(&self.lid) {
            Err(Field::PeerLid.error(EINVAL))
        } else if !self.mac.is_none_or(is_unicast) {
            Err(Field::PeerMac.error(EINVAL))
        } else {
            Ok(())
        }
    }
}

/// The Ethernet address that a link-local GID was made from.
pub(crate) fn mac_in_gid(gid: Gid) -> Option<[u8; 6]> {
    match gid.octets() {
        [0xfe, 0x80, _, _, _, _, _, _, a, b, c, 0xff, 0xfe, d, e, f] => {
            Some([a ^ 2, b, c, d, e, f])
        }
        _ => None,
    }
}

#[kunit_tests(ferry_peer)]
mod tests {
    use super::*;
    use core::net::Ipv4Addr;

    const IPV4: Gid = Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped();
    const LINK_LOCAL: Gid = Gid::new(0xfe80, 0, 0, 0, 0x0011, 0x22ff, 0xfe33, 0x4455);

    fn path_from(gid_type: GidType, gid: Gid, peer: Peer) -> Result<Path, SetupError> {
        let source = GidEntry {
            port: 1,
            index: 0,
            gid,
            gid_type,
            ifindex: 0,
            mac: [0; 6],
            vlan: None,
        };
        let limits = Limits {
            reads_out: 4,
            reads_in: 64,
            ..Default::default()
        };
        peer.path(&Local {
            source: &source,
            limits: &limits,
            port_mtu: Mtu::from_bytes(1024).ok_or(EINVAL)?,
            needs_global_route: false,
            send_psn: 77,
        })
    }

    fn on_roce(change: fn(&mut Peer)) -> Result<Path, SetupError> {
        let mut peer = Peer {
            gid: Some(IPV4),
            ..Default::default()
        };
        change(&mut peer);
        path_from(GidType::RoceV2, IPV4, peer)
    }

    #[test]
    fn zero_is_a_value_and_not_the_default() -> Result {
        let path = on_roce(|_| ())?;
        assert_eq!((path.send_psn, path.retry_count), (77, 6));
        assert_eq!((path.reads_out, path.reads_in), (4, 16));
        let path = on_roce(|peer| (peer.send_psn, peer.retry_count) = (Some(0), Some(0)))?;
        assert_eq!((path.send_psn, path.retry_count, path.peer_qpn), (0, 0, 0));
        Ok(())
    }

    #[test]
    fn each_refusal_names_its_field() {
        let field = |change| on_roce(change).err().and_then(|error| error.field);
        assert_eq!(field(|peer| peer.gid = None), Some(Field::PeerGid));
        assert_eq!(
            field(|peer| peer.gid = Some(LINK_LOCAL)),
            Some(Field::PeerGid)
        );
        assert_eq!(field(|peer| peer.qpn = 1 << 24), Some(Field::PeerQpn));
        assert_eq!(
            field(|peer| peer.mac = Some([0xff; 6])),
            Some(Field::PeerMac)
        );
        assert_eq!(
            field(|peer| peer.mtu = Mtu::from_bytes(2048)),
            Some(Field::PathMtu)
        );
        assert_eq!(
            field(|peer| peer.reads_out = Some(5)),
            Some(Field::ReadsOut)
        );
    }

    #[test]
    fn infiniband_needs_a_lid_and_no_gid() -> Result {
        let to_lid = |lid| {
            let peer = Peer {
                lid,
                ..Default::default()
            };
            path_from(GidType::InfiniBand, LINK_LOCAL, peer)
        };
        assert_eq!((to_lid(9)?.peer_lid, to_lid(9)?.peer_gid), (9, None));
        assert_eq!(to_lid(0).err(), Some(Field::PeerLid.error(EINVAL)));
        assert_eq!(to_lid(0xc000).err(), Some(Field::PeerLid.error(EINVAL)));
        Ok(())
    }

    #[test]
    fn a_link_local_gid_holds_its_mac() {
        assert_eq!(
            mac_in_gid(LINK_LOCAL),
            Some([0x02, 0x11, 0x22, 0x33, 0x44, 0x55])
        );
        assert_eq!(mac_in_gid(IPV4), None);
    }
}

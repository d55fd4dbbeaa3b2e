// SPDX-License-Identifier: GPL-2.0

//! The two ends of a fixed connection, and the attributes that join them.

use crate::{sys, Gid, GidEntry, Mac};

/// Our end: what the peer must know.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// Our device, port, GID and MAC.
    pub source: GidEntry,
    /// Our InfiniBand local identifier, else 0.
    pub lid: u16,
    /// Our queue pair number, which a reset does not change.
    pub qpn: u32,
    /// The first packet sequence number that we send. Random, and new after each reset.
    pub send_psn: u32,
    /// The path MTU in bytes once connected; before that, the port's.
    pub mtu: u32,
}

/// The far end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its GID. On InfiniBand, all zeros sends no global route header.
    pub gid: Gid,
    /// Its InfiniBand local identifier; ignored on RoCE.
    pub lid: u16,
    /// Its queue pair number: 24 bits, and 0 is legal.
    pub qpn: u32,
    /// The first packet sequence number that the peer sends: 24 bits.
    pub send_psn: u32,
}

/// The attributes of a fixed connection. `None` asks for the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnectOptions {
    /// The first packet sequence number that we send. Default: [`Endpoint::send_psn`].
    pub local_send_psn: Option<u32>,
    /// 256, 512, 1024, 2048 or 4096, alike at both ends. Default: the port's.
    pub path_mtu: Option<u32>,
    /// The Ethernet address of the peer, or of the router to it. Default: resolved.
    pub next_hop_mac: Option<Mac>,
    /// A partition key in the port's table. Default: the first.
    pub pkey: Option<u16>,
    /// Resend after 4.096 µs << this, up to 31; 0 never. Default 16.
    pub ack_timeout: Option<u8>,
    /// Resends before [`Errno::TIMEDOUT`](crate::Errno::TIMEDOUT), up to 7. Default 6.
    pub retry_count: Option<u8>,
    /// Resends to a peer that has no receive posted, up to 7, which means for ever. Default 7.
    pub rnr_retry: Option<u8>,
    /// Code for how long the peer waits when we have no receive posted. Default 12: 0.64 ms.
    pub rnr_timer: Option<u8>,
    /// READs and atomics that we may have in flight. Default 16, or the device's limit.
    pub reads_out: Option<u8>,
    /// Those that the peer may have in flight. Default as for `reads_out`.
    pub reads_in: Option<u8>,
    /// At least 1. Default 64.
    pub hop_limit: Option<u8>,
    /// Up to 15. Default 0.
    pub service_level: Option<u8>,
    /// The IP header's DSCP and ECN byte. Default 0.
    pub traffic_class: Option<u8>,
}

impl Endpoint {
    /// This end as the other end sees it.
    pub fn as_peer(&self) -> Peer {
        Peer {
            gid: self.source.gid,
            lid: self.lid,
            qpn: self.qpn,
            send_psn: self.send_psn,
        }
    }
}

impl From<sys::ferry_endpoint> for Endpoint {
    fn from(raw: sys::ferry_endpoint) -> Self {
        Self {
            source: raw.source.into(),
            lid: raw.lid as u16,
            qpn: raw.qpn,
            send_psn: raw.send_psn,
            mtu: raw.mtu,
        }
    }
}

impl ConnectOptions {
    pub(crate) fn to_request(self, peer: &Peer) -> sys::ferry_connect {
        let mut request = sys::ferry_connect {
            peer_gid: peer.gid.0,
            peer_lid: peer.lid,
            peer_qpn: peer.qpn,
            recv_psn: peer.send_psn,
            service_level: self.service_level.unwrap_or(0),
            traffic_class: self.traffic_class.unwrap_or(0),
            ..Default::default()
        };
        macro_rules! set {
            ($($field:ident = $option:expr, $flag:ident;)*) => {$(
                if let Some(value) = $option {
                    request.$field = value;
                    request.flags |= sys::$flag;
                }
            )*};
        }
        set! {
            send_psn = self.local_send_psn, FERRY_SET_SEND_PSN;
            path_mtu = self.path_mtu, FERRY_SET_PATH_MTU;
            peer_mac = self.next_hop_mac.map(|mac| mac.0), FERRY_SET_PEER_MAC;
            pkey = self.pkey, FERRY_SET_PKEY;
            ack_timeout = self.ack_timeout, FERRY_SET_ACK_TIMEOUT;
            retry_count = self.retry_count, FERRY_SET_RETRY_COUNT;
            rnr_retry = self.rnr_retry, FERRY_SET_RNR_RETRY;
            rnr_timer = self.rnr_timer, FERRY_SET_RNR_TIMER;
            reads_out = self.reads_out, FERRY_SET_READS_OUT;
            reads_in = self.reads_in, FERRY_SET_READS_IN;
            hop_limit = self.hop_limit, FERRY_SET_HOP_LIMIT;
        }
        request
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_is_told_apart_from_the_default() {
        let peer = Peer {
            gid: Gid::default(),
            lid: 0,
            qpn: 0,
            send_psn: 5,
        };
        assert_eq!(ConnectOptions::default().to_request(&peer).flags, 0);

        let options = ConnectOptions {
            local_send_psn: Some(0),
            rnr_retry: Some(0),
            ..Default::default()
        };
        let request = options.to_request(&peer);
        assert_eq!(
            request.flags,
            sys::FERRY_SET_SEND_PSN | sys::FERRY_SET_RNR_RETRY
        );
        assert_eq!((request.send_psn, request.recv_psn), (0, 5));
    }
}

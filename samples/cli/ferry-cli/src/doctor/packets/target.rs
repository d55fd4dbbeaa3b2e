// SPDX-License-Identifier: GPL-2.0

//! One direction of a connection: what its receiver takes, and how a packet differs from that.

use std::net::IpAddr;
use std::time::Duration;

use ferry::{Mac, Rights};

use super::fault::{hex, Excuse, Fault};
use super::frame::{Datagram, Ethernet};
use super::transport::{Bth, Service};

pub const DEFAULT_PKEY: u16 = 0xffff;
const FULL_MEMBER: u16 = 0x8000;
pub const STATE: &str = "QP state";

/// What makes a flow: the packets from one address to one queue pair.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Route {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub qpn: u32,
}

impl Route {
    pub fn back_to(self, qpn: u32) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
            qpn,
        }
    }
}

/// What is `None` is not known, and not checked.
#[derive(Clone, PartialEq)]
pub struct Target {
    /// The connection, and how often it has been reset.
    pub epoch: (u64, u64),
    pub ip: IpAddr,
    pub qpn: u32,
    pub sender_ip: Option<IpAddr>,
    pub sender_qpn: Option<u32>,
    pub mac: Option<Mac>,
    pub vlan: Option<Option<u16>>,
    pub is_v1: bool,
    pub service: Option<Service>,
    pub pkey: u16,
    pub mtu: Option<usize>,
    /// What it waited for at the time `since`.
    pub psn: Option<u32>,
    /// 0 for a record, which speaks of the connection's start.
    pub since: Duration,
    /// It was connected by then, so an earlier packet may be for another.
    pub born: Duration,
    /// When the driver was found to have it no longer.
    pub until: Option<Duration>,
    /// Its state and the reason, if it is not connected.
    pub down: Option<(String, String)>,
    /// Its sender is this host's driver, so a packet that differs is another connection's.
    pub is_fed_by_us: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Grant {
    pub rkey: u32,
    /// The base and the length.
    pub span: Option<(u64, u64)>,
    pub rights: Option<Rights>,
}

impl Target {
    /// Whether the source, the destination and the queue pair are wrong.
    fn differences(&self, route: Route) -> [bool; 3] {
        [
            self.sender_ip.is_some_and(|ip| ip != route.source),
            self.ip != route.destination,
            self.qpn != route.qpn,
        ]
    }

    pub fn is_end_of(&self, route: Route) -> bool {
        self.differences(route) == [false; 3]
    }

    /// How many of its addresses a packet has wrong, if it may be meant for this receiver.
    pub fn distance(&self, route: Route, ethernet: Option<Ethernet>, bth: &Bth) -> Option<usize> {
        let differences @ [_, wrong_ip, wrong_qpn] = self.differences(route);
        let count = differences.into_iter().filter(|&wrong| wrong).count();
        let has_our_mac = ethernet.is_some_and(|frame| Some(frame.destination) == self.mac);
        let is_from_us = route.source == self.ip && !has_our_mac;
        let is_near = match bth.service() {
            Service::Rc if !wrong_ip || has_our_mac => true,
            // Nothing will show that an unanswered packet is somebody else's, so it must be close.
            Service::Rc | Service::Uc if self.sender_ip.is_some() && count == 1 => true,
            Service::Uc => (has_our_mac && !wrong_qpn) || (!wrong_ip && count == 1),
            _ => false,
        };
        (is_near && !is_from_us && !self.is_fed_by_us && self.until.is_none()).then_some(count)
    }

    pub fn check(&self, route: Route, datagram: &Datagram, bth: &Bth, faults: &mut Vec<Fault>) {
        let first = faults.len();
        self.check_link(datagram, faults);
        self.check_addresses(route, faults);
        if let Some(service) = self.service.filter(|&ours| ours != bth.service()) {
            let fix = "use one transport at both ends; `--uc` makes Ferry's queue pair UC";
            faults.push(Fault::unlike("transport", bth.service(), service, fix));
        }
        let (seen, wanted) = (bth.pkey, self.pkey);
        if (seen ^ wanted) & !FULL_MEMBER != 0 || (seen | wanted) & FULL_MEMBER == 0 {
            let fix = "put the connection's partition key into the BTH";
            faults.push(Fault::unlike("P_Key", hex(seen), hex(wanted), fix));
        }
        if !self.is_end_of(route) {
            for fault in &mut faults[first..] {
                fault.excuse = Excuse::Foreign;
            }
        } else if let Some((state, reason)) = &self.down {
            faults.push(Fault::new(STATE, state, "connected", reason).unless(Excuse::Accepted));
        }
    }

    /// A router or a switch may lie between the capture and the receiver, hence the excuses.
    fn check_link(&self, datagram: &Datagram, faults: &mut Vec<Fault>) {
        let mut push = |fault: Fault| faults.push(fault.unless(Excuse::Accepted));
        if datagram.udp.is_none() != self.is_v1 {
            let (seen, wanted) = if self.is_v1 {
                ("v2", "v1")
            } else {
                ("v1", "v2")
            };
            let fix = "choose a GID of that version at both ends: v2 is UDP to port 4791, and v1 \
                       is EtherType 0x8915";
            push(Fault::unlike("RoCE version", seen, wanted, fix));
        }
        let Some(Ethernet {
            destination, vlan, ..
        }) = datagram.ethernet
        else {
            return;
        };
        if let Some(mac) = self.mac.filter(|&mac| mac != destination) {
            let fix = "give the sender that Ethernet address, unless a router lies between";
            push(
                Fault::unlike("dest MAC", destination, mac, fix)
                    .or_reversed(&destination.0, &mac.0),
            );
        }
        if let Some(wanted) = self.vlan.filter(|&wanted| wanted != vlan) {
            let shown = |vlan: Option<u16>| vlan.map_or("none".into(), |id| id.to_string());
            let fix =
                "tag alike at both ends; on Linux, the address belongs on the VLAN's interface";
            push(Fault::unlike("VLAN", shown(vlan), shown(wanted), fix));
        }
    }

    fn check_addresses(&self, route: Route, faults: &mut Vec<Fault>) {
        let octets = |ip| match ip {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        let mut check_ip = |field, seen: IpAddr, wanted: Option<IpAddr>, fix| {
            if let Some(wanted) = wanted.filter(|&wanted| wanted != seen) {
                let fault = Fault::unlike(field, seen, wanted, fix);
                faults.push(fault.or_reversed(&octets(seen), &octets(wanted)));
            }
        };
        let fix = "send from that address, or connect the receiver to the one that is seen";
        check_ip("source IP", route.source, self.sender_ip, fix);
        let fix = "give the sender the receiver's address";
        check_ip("dest IP", route.destination, Some(self.ip), fix);
        if route.qpn != self.qpn {
            let fix = match self.sender_qpn == Some(route.qpn) {
                true => "that is the sender's own number; give it the receiver's",
                false => "give the sender the receiver's QPN, which is new for each connection",
            };
            let (seen, wanted) = (route.qpn.to_be_bytes(), self.qpn.to_be_bytes());
            let fault = Fault::unlike("dest QP", hex(route.qpn), hex(self.qpn), fix);
            faults.push(fault.or_reversed(&seen[1..], &wanted[1..]));
        }
    }
}

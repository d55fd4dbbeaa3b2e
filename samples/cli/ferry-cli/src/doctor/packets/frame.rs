// SPDX-License-Identifier: GPL-2.0

//! A frame, taken apart as far as the start of RoCE's own headers.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use etherparse::{
    ArpOperation, ArpPacketSlice, EtherType, Ethernet2Header, IpNumber, Ipv4Header, Ipv6Header,
    SingleVlanHeader, UdpHeader,
};
use ferry::Mac;

const ROCE_V1: EtherType = EtherType(0x8915);
const TAGS: [EtherType; 2] = [EtherType::VLAN_TAGGED_FRAME, EtherType::PROVIDER_BRIDGING];
const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;

#[derive(Clone, Copy)]
pub enum Framing {
    Ethernet,
    /// The two forms of `tcpdump -i any`.
    Cooked,
    Cooked2,
    Ip,
}

pub struct Frame<'a> {
    pub framing: Framing,
    pub bytes: &'a [u8],
    /// How many more it had on the wire.
    pub cut: usize,
    pub time: Duration,
    pub stripped_tag: Option<u16>,
}

/// What a capture shows of the Ethernet header.
#[derive(Clone, Copy)]
pub struct Ethernet {
    pub destination: Mac,
    pub vlan: Option<u16>,
}

pub enum Network {
    Ipv4(Ipv4Header),
    /// Also the global route header of RoCE v1, which has that form.
    Ipv6(Ipv6Header),
}

/// A UDP datagram or a RoCE v1 packet. None of its lengths has been checked.
pub struct Datagram<'a> {
    pub ethernet: Option<Ethernet>,
    pub network: Network,
    /// `None` for RoCE v1.
    pub udp: Option<UdpHeader>,
    /// From the network header to the end of the frame.
    pub bytes: &'a [u8],
    /// Where the base transport header would start in `bytes`.
    pub start: usize,
    /// Of `bytes`, had the capture not cut them.
    pub length: usize,
}

pub enum Content<'a> {
    /// Who has the second address?
    Question(IpAddr, IpAddr),
    Answer(IpAddr),
    Datagram(Datagram<'a>),
}

impl<'a> Frame<'a> {
    pub fn new(framing: Framing, bytes: &'a [u8], wire_length: u32, time: Duration) -> Self {
        Self {
            cut: (wire_length as usize).saturating_sub(bytes.len()),
            stripped_tag: None,
            framing,
            bytes,
            time,
        }
    }

    /// Returns `None` for what has nothing to do with RoCE.
    pub fn content(&self) -> Option<Content<'a>> {
        let (ethernet, ether_type, bytes) = self.link_layer()?;
        let (network, protocol, rest) = match ether_type {
            EtherType::ARP => return arp(bytes),
            EtherType::IPV4 => {
                let (header, rest) = Ipv4Header::from_slice(bytes).ok()?;
                let protocol = (header.fragment_offset.value() == 0).then_some(header.protocol)?;
                (Network::Ipv4(header), protocol, rest)
            }
            EtherType::IPV6 | ROCE_V1 => {
                let (header, rest) = Ipv6Header::from_slice(bytes).ok()?;
                (Network::Ipv6(header.clone()), header.next_header, rest)
            }
            _ => return None,
        };
        let (udp, rest) = match protocol {
            _ if ether_type == ROCE_V1 => (None, rest),
            IpNumber::UDP => UdpHeader::from_slice(rest)
                .ok()
                .map(|(udp, rest)| (Some(udp), rest))?,
            IpNumber::IPV6_ICMP => return discovery(network.addresses().0, rest),
            _ => return None,
        };
        Some(Content::Datagram(Datagram {
            start: bytes.len() - rest.len(),
            length: bytes.len() + self.cut,
            ethernet,
            network,
            udp,
            bytes,
        }))
    }

    fn link_layer(&self) -> Option<(Option<Ethernet>, EtherType, &'a [u8])> {
        let cooked = |type_at: usize, length: usize| {
            let ether_type = u16::from_be_bytes(*self.bytes.get(type_at..)?.first_chunk()?);
            Some((None, EtherType(ether_type), self.bytes.get(length..)?))
        };
        let (header, mut ether_type, mut rest) = match self.framing {
            Framing::Ethernet => {
                let (header, rest) = Ethernet2Header::from_slice(self.bytes).ok()?;
                (Some(header.clone()), header.ether_type, rest)
            }
            Framing::Cooked => cooked(14, 16)?,
            Framing::Cooked2 => cooked(0, 20)?,
            Framing::Ip if self.bytes.first()? >> 4 == 4 => (None, EtherType::IPV4, self.bytes),
            Framing::Ip => (None, EtherType::IPV6, self.bytes),
        };
        let mut vlan = self.stripped_tag.map(|tag| tag & 0xfff);
        while TAGS.contains(&ether_type) {
            let tag;
            (tag, rest) = SingleVlanHeader::from_slice(rest).ok()?;
            (vlan, ether_type) = (Some(tag.vlan_id.value()), tag.ether_type);
        }
        let ethernet = header.map(|header| Ethernet {
            destination: Mac(header.destination),
            // A tag of VLAN 0 carries only a priority.
            vlan: vlan.filter(|&id| id != 0),
        });
        Some((ethernet, ether_type, rest))
    }
}

impl Network {
    /// The source and the destination.
    pub fn addresses(&self) -> (IpAddr, IpAddr) {
        let of_gid = |gid| Ipv6Addr::from(gid).to_canonical();
        match self {
            Self::Ipv4(header) => (header.source.into(), header.destination.into()),
            Self::Ipv6(header) => (of_gid(header.source), of_gid(header.destination)),
        }
    }
}

fn arp(bytes: &[u8]) -> Option<Content<'static>> {
    let packet = ArpPacketSlice::from_slice(bytes).ok()?;
    let ip = |address| <[u8; 4]>::try_from(address).ok().map(IpAddr::from);
    let sender = ip(packet.sender_protocol_addr())?;
    match packet.operation() {
        ArpOperation::REQUEST => Some(Content::Question(
            sender,
            ip(packet.target_protocol_addr())?,
        )),
        _ => Some(Content::Answer(sender)),
    }
}

fn discovery(sender: IpAddr, icmp: &[u8]) -> Option<Content<'static>> {
    let target = IpAddr::from(*icmp.get(8..)?.first_chunk::<16>()?);
    match *icmp.first()? {
        NEIGHBOUR_SOLICITATION => Some(Content::Question(sender, target)),
        NEIGHBOUR_ADVERTISEMENT => Some(Content::Answer(target)),
        _ => None,
    }
}

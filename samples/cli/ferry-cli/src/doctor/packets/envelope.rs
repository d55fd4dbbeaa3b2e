// SPDX-License-Identifier: GPL-2.0

//! The checks of what carries a RoCE packet: IP, UDP and the ICRC.

use etherparse::{Ipv4Header, Ipv6Header, UdpHeader};

use super::fault::{hex, Excuse, Fault};
use super::frame::{Datagram, Network};
use super::icrc::{self, Covered};
use crate::values::ROCE_PORT;

impl Datagram<'_> {
    pub fn is_to_roce_port(&self) -> bool {
        self.udp
            .as_ref()
            .is_none_or(|udp| udp.destination_port == ROCE_PORT)
    }

    /// Whether it ends in a right ICRC, which other traffic does not by chance.
    pub fn has_icrc(&self) -> bool {
        self.has_icrc_at(self.ip_end())
    }

    fn has_icrc_at(&self, end: usize) -> bool {
        Covered::new(self, end).is_some_and(|covered| covered.is_right())
    }

    fn ip_end(&self) -> usize {
        match &self.network {
            Network::Ipv4(header) => header.total_len.into(),
            Network::Ipv6(header) => Ipv6Header::LEN + usize::from(header.payload_length),
        }
    }

    /// Returns the length from the base transport header on, with the ICRC.
    pub fn check(&self, faults: &mut Vec<Fault>) -> usize {
        if let Some(udp) = self.udp.as_ref().filter(|_| !self.is_to_roce_port()) {
            let port = udp.destination_port;
            let fault = Fault::new("UDP port", port, ROCE_PORT, "send to RoCE v2's port");
            faults.push(fault.or_reversed(&port.to_be_bytes(), &ROCE_PORT.to_be_bytes()));
        }
        let (end, wrong_length) = match &self.network {
            Network::Ipv4(header) if header.more_fragments => {
                let fix = "RoCE is never fragmented; lower the path MTU, and set the flag DF";
                (self.ip_end(), Some(Fault::new("IPv4 flag MF", 1, 0, fix)))
            }
            _ => self.find_end(),
        };
        if let Network::Ipv4(header) = &self.network {
            faults.extend(check_ipv4(header));
        }
        // Both sums cover the lengths, so a wrong length would be blamed on them too.
        faults.extend(
            wrong_length
                .or_else(|| Covered::new(self, end)?.check())
                .or_else(|| self.check_udp_sum(end)),
        );
        end.saturating_sub(self.start)
    }

    /// A frame may have padding or its FCS after the packet, so the ICRC decides between lengths.
    fn find_end(&self) -> (usize, Option<Fault>) {
        let (ip_end, udp_start) = (self.ip_end(), self.start - UdpHeader::LEN);
        let udp_length = self.udp.as_ref().map(|udp| usize::from(udp.length));
        let udp_end = udp_length.map_or(ip_end, |length| udp_start + length);
        let longer = ip_end + icrc::LENGTH;
        let end = match udp_end {
            _ if ip_end.min(udp_end) > self.length => self.length,
            _ if udp_end != ip_end => {
                let fits = udp_end == self.length || ip_end > self.length;
                if fits || self.has_icrc_at(udp_end) {
                    udp_end
                } else {
                    ip_end
                }
            }
            _ if longer <= self.length && !self.has_icrc() && self.has_icrc_at(longer) => longer,
            _ => ip_end,
        };
        let fault = if end != ip_end {
            let (field, uncounted) = match self.network {
                Network::Ipv4(_) => ("IPv4 length", 0),
                Network::Ipv6(_) => ("IPv6 length", Ipv6Header::LEN),
            };
            let fix = match udp_end == end {
                true => "count all up to the end of the ICRC",
                false => "count all up to the end of the ICRC, in the UDP length too",
            };
            Fault::new(
                field,
                ip_end - uncounted,
                end.saturating_sub(uncounted),
                fix,
            )
        } else if end != udp_end {
            let fix = "count the UDP header and all up to the end of the ICRC";
            Fault::new(
                "UDP length",
                udp_end - udp_start,
                end.saturating_sub(udp_start),
                fix,
            )
        } else {
            return (end, None);
        };
        (end, Some(fault))
    }

    fn check_udp_sum(&self, end: usize) -> Option<Fault> {
        let udp = self.udp.as_ref().filter(|udp| udp.checksum != 0)?;
        let payload = self.bytes.get(self.start..end)?;
        let sum = match &self.network {
            Network::Ipv4(header) => udp.calc_checksum_ipv4(header, payload),
            Network::Ipv6(header) => udp.calc_checksum_ipv6(header, payload),
        };
        let fix = "send 0, which means that there is none";
        // Adapters ignore it.
        (sum.ok()? != udp.checksum).then(|| {
            Fault::new("UDP checksum", hex(udp.checksum), hex(0u8), fix).unless(Excuse::Accepted)
        })
    }
}

fn check_ipv4(header: &Ipv4Header) -> Option<Fault> {
    let (seen, wanted) = (header.header_checksum, header.calc_header_checksum());
    // Ones' complement has two zeros.
    if seen % 0xffff != wanted % 0xffff {
        let fix = "compute it over the finished IPv4 header";
        let fault = Fault::new("IPv4 checksum", hex(seen), hex(wanted), fix);
        return Some(fault.or_reversed(&seen.to_be_bytes(), &wanted.to_be_bytes()));
    }
    let (length, fix) = (header.header_len(), "RoCE allows no IPv4 options");
    (length != Ipv4Header::MIN_LEN)
        .then(|| Fault::new("IPv4 header length", length, Ipv4Header::MIN_LEN, fix))
}

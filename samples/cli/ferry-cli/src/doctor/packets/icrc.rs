// SPDX-License-Identifier: GPL-2.0

//! RoCE's invariant CRC, and the usual ways of getting it wrong.

use std::ops::Range;

use crc32fast::Hasher;

use super::fault::Fault;
use super::frame::{Datagram, Network};
use super::transport::BTH;

pub const LENGTH: usize = 4;

/// The ones that stand for InfiniBand's local route header.
const PREFIX: [u8; 8] = [0xff; 8];

/// A field that a router may change, so that the CRC takes it as ones.
struct Variant {
    name: &'static str,
    bytes: Range<usize>,
    /// The bits of its first and of its last byte.
    ends: (u8, u8),
}

/// A packet that is whole in its capture.
pub struct Covered<'a> {
    /// Up to the end of the base transport header.
    headers: &'a [u8],
    rest: Hasher,
    variants: Vec<Variant>,
    /// As on the wire.
    seen: [u8; LENGTH],
}

impl<'a> Covered<'a> {
    /// For the packet that ends at `end` of the datagram's bytes.
    pub fn new(datagram: &Datagram<'a>, end: usize) -> Option<Self> {
        let (covered, seen) = datagram.bytes.get(..end)?.split_last_chunk()?;
        let (headers, payload) = covered.split_at_checked(datagram.start + BTH)?;
        let field = |name, bytes, ends| Variant { name, bytes, ends };
        let whole = |name, bytes| field(name, bytes, (0xff, 0xff));
        let mut variants = match datagram.network {
            Network::Ipv4(_) => vec![
                whole("DSCP and ECN", 1..2),
                whole("the TTL", 8..9),
                whole("the IPv4 checksum", 10..12),
            ],
            Network::Ipv6(_) => vec![
                field("the traffic class", 0..2, (0x0f, 0xf0)),
                field("the flow label", 1..4, (0x0f, 0xff)),
                whole("the hop limit", 7..8),
            ],
        };
        let bth = datagram.start;
        if datagram.udp.is_some() {
            variants.push(whole("the UDP checksum", bth - 2..bth));
        }
        variants.push(whole("byte 4 of the BTH", bth + 4..bth + 5));
        let mut rest = Hasher::new();
        rest.update(payload);
        Some(Self {
            seen: *seen,
            headers,
            rest,
            variants,
        })
    }

    /// Bit `n` of `unmasked` leaves variant `n` as it is.
    fn crc(&self, prefix: &[u8], unmasked: u32) -> u32 {
        let mut headers = self.headers.to_vec();
        for (number, Variant { bytes, ends, .. }) in self.variants.iter().enumerate() {
            for at in bytes.clone().filter(|_| (unmasked >> number) & 1 == 0) {
                headers[at] |= match at {
                    _ if at == bytes.start => ends.0,
                    _ if at + 1 == bytes.end => ends.1,
                    _ => 0xff,
                };
            }
        }
        let mut crc = Hasher::new();
        crc.update(prefix);
        crc.update(&headers);
        crc.combine(&self.rest);
        crc.finalize()
    }

    pub fn is_right(&self) -> bool {
        self.crc(&PREFIX, 0).to_le_bytes() == self.seen
    }

    pub fn check(&self) -> Option<Fault> {
        if self.is_right() {
            return None;
        }
        let fix = match self.seen {
            [0, 0, 0, 0] => "it is zero, and the receiver checks it; compute it".into(),
            _ => self.mistakes().unwrap_or_else(|| {
                "end the packet with the CRC-32 of 8 bytes of ones and all from the IP header on, \
                 with the variant fields as ones; nothing may change the packet after that"
                    .into()
            }),
        };
        // In the order of the wire, as Wireshark shows it.
        let shown = |bytes| format!("{:#010x}", u32::from_be_bytes(bytes));
        let wanted = self.crc(&PREFIX, 0).to_le_bytes();
        Some(Fault::new("ICRC", shown(self.seen), shown(wanted), &fix))
    }

    /// Tries each combination of the usual ones.
    fn mistakes(&self) -> Option<String> {
        let seen = u32::from_le_bytes(self.seen);
        let order = "its bytes are in reverse order: send the least significant first";
        let bits = "its bits are in reverse order: compute it as Ethernet's FCS";
        let outputs = [
            (seen, None),
            (seen.swap_bytes(), Some(order)),
            (seen.reverse_bits(), Some(bits)),
            (seen.reverse_bits().swap_bytes(), Some(bits)),
        ];
        let no_prefix = "it does not start with 8 bytes of ones: put those before the IP header";
        for (prefix, of_prefix) in [(&PREFIX[..], None), (&[], Some(no_prefix))] {
            for unmasked in 0..1 << self.variants.len() {
                let crc = self.crc(prefix, unmasked);
                let matches = |(value, _): &&(u32, _)| *value == crc || *value == !crc;
                let Some(&(value, of_output)) = outputs.iter().find(matches) else {
                    continue;
                };
                let names = self.variants.iter().enumerate();
                let names = names.filter(|(number, _)| (unmasked >> number) & 1 == 1);
                let names: Vec<_> = names.map(|(_, variant)| variant.name).collect();
                let masks = format!(
                    "variant fields are not masked: take {} as ones",
                    names.join(", ")
                );
                let mistakes = [
                    (unmasked != 0).then_some(masks.as_str()),
                    of_prefix,
                    of_output,
                    (value != crc).then_some("it is not inverted at the end"),
                ];
                return Some(Vec::from_iter(mistakes.into_iter().flatten()).join("; "));
            }
        }
        None
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The checks of a message's packets: their order, their lengths and the memory that they name.

use ferry::Rights;

use super::fault::{hex, Excuse, Fault, Reaction};
use super::target::Grant;
use super::transport::{Packet, Part, Reach, Verb};
use crate::values::MTUS;

pub fn is_mtu(length: usize) -> bool {
    MTUS.iter().any(|&mtu| mtu as usize == length)
}

/// Where a sender is among its messages.
#[derive(Clone, Copy, Default)]
pub enum Progress {
    #[default]
    Unknown,
    /// The connection has had no packet yet, as far as we know.
    AtStart,
    Between,
    /// With the DMA length and the bytes so far, for a WRITE whose first packet was seen.
    Within(Verb, Option<(u64, u64)>),
}

impl Progress {
    /// For the next request in the order of the PSNs. `is_sound` says that its length is.
    pub fn advance(&mut self, packet: &Packet, is_sound: bool) -> Option<Fault> {
        let (verb, part, before) = (packet.verb, packet.part, *self);
        let total = match (packet.reach, before) {
            (Some(reach), _) => Some((reach.length.into(), 0)),
            (None, Self::Within(Verb::Write, total)) => total,
            _ => None,
        };
        let payload = packet.padded.saturating_sub(packet.bth.pad) as u64;
        let total = total.filter(|_| verb == Verb::Write && is_sound);
        let total = total.map(|(length, sum)| (length, sum + payload));
        let ends = matches!(part, Part::Last | Part::Only);
        *self = if ends {
            Self::Between
        } else {
            Self::Within(verb, total)
        };

        let starts = matches!(part, Part::First | Part::Only);
        let (wanted, fix) = match before {
            Self::Within(open, _) if starts || open != verb => (
                format!("{open} MIDDLE or LAST"),
                "end each message with its LAST packet before the next begins",
            ),
            Self::AtStart | Self::Between if !starts => (
                format!("{verb} FIRST or ONLY"),
                "begin each message with a FIRST packet, or send it as one ONLY packet",
            ),
            _ => {
                return total
                    .filter(|_| ends)
                    .and_then(|total| check_total(packet, total))
            }
        };
        *self = Self::Unknown;
        let seen = format!("{verb} {part} ({})", hex(packet.bth.opcode));
        let fault = Fault::new("opcode", seen, wanted, fix).causing(Reaction::InvalidRequest);
        Some(match before {
            Self::AtStart => fault.unless(Excuse::Accepted),
            _ => fault,
        })
    }
}

fn check_total(last: &Packet, (length, sum): (u64, u64)) -> Option<Fault> {
    let (pad, wanted_pad) = (last.bth.pad as u64, length.wrapping_neg() % 4);
    let fault = if length == sum {
        return None;
    } else if length + wanted_pad == sum + pad {
        Fault::new("pad count", pad, wanted_pad, PAD_FIX)
    } else {
        let fix = "give the bytes of the whole WRITE in the RETH, without headers or padding";
        Fault::new("DMA length", length, sum, fix)
    };
    Some(fault.causing(Reaction::InvalidRequest))
}

const PAD_FIX: &str =
    "pad the last packet's payload to a multiple of 4 bytes, and count the padding in the BTH";

/// `mtu` is `None` if it is not known.
pub fn check_length(packet: &Packet, mtu: Option<usize>) -> Option<Fault> {
    let (padded, pad) = (packet.padded, packet.bth.pad);
    let is_full = matches!(packet.part, Part::First | Part::Middle);
    let length = |wanted: &str, fix| Fault::new("payload length", padded, wanted, fix);
    let against_mtu = |wanted: &str| {
        let fix = "set the same path MTU at both ends; every packet of a message but the last \
                   has exactly that many bytes";
        length(wanted, fix).saying(match mtu {
            Some(mtu) => format!("payload length is {padded}; the path MTU is {mtu}"),
            None => format!("payload length is {padded}; it should be {wanted}"),
        })
    };
    let largest = mtu.unwrap_or(4096);
    let fault = match packet.verb {
        Verb::Read | Verb::Atomic | Verb::Acknowledge if padded > 0 => {
            length("0", "a packet with this opcode has headers alone")
        }
        _ if is_full && mtu.is_some_and(|mtu| mtu != padded) => against_mtu(&largest.to_string()),
        _ if is_full && !is_mtu(padded) => against_mtu("256, 512, 1024, 2048 or 4096"),
        _ if padded > largest => against_mtu(&format!("at most {largest}")),
        _ if padded % 4 != 0 => {
            let wanted = padded.wrapping_neg() % 4;
            Fault::new("pad count", pad, wanted, PAD_FIX).saying(format!(
                "pad count is {pad}, and the payload has {padded} bytes with its padding; it \
                 needs {wanted} more"
            ))
        }
        _ if pad > 0 && (is_full || padded == 0) => Fault::new("pad count", pad, 0, PAD_FIX),
        _ if packet.part == Part::Last && padded == 0 => length(
            "at least 1",
            "send the last full packet as LAST, with no empty one after it",
        ),
        _ => return None,
    };
    Some(fault.causing(Reaction::InvalidRequest))
}

/// Holds a request against all that its receiver has granted.
pub fn check_reach(verb: Verb, reach: Reach, grants: &[Grant]) -> Option<Fault> {
    let Reach {
        address,
        rkey,
        length,
    } = reach;
    // The key of an empty request is not looked at.
    if length == 0 {
        return None;
    }
    let needed = match verb {
        Verb::Read => Rights::REMOTE_READ,
        Verb::Write => Rights::REMOTE_WRITE,
        _ => Rights::REMOTE_ATOMIC,
    };
    let range =
        |start: u64, length: u64| (u128::from(start), u128::from(start) + u128::from(length));
    let shown = |(start, end): (u128, u128)| format!("{start:#x} to {:#x}", end.max(1) - 1);
    let asked = range(address, length.into());
    let fault = match grants.iter().rfind(|grant| grant.rkey == rkey) {
        None => wrong_key(rkey, grants),
        Some(Grant {
            span: Some((base, size)),
            ..
        }) if asked.0 < range(*base, *size).0 || asked.1 > range(*base, *size).1 => {
            let fix = "address the region from its base, and stay within its length";
            let (seen, wanted) = (shown(asked), shown(range(*base, *size)));
            Fault::new("address", &seen, &wanted, fix)
                .saying(format!("address is {seen}; the region's is {wanted}"))
                .or_reversed(&address.to_be_bytes(), &base.to_be_bytes())
        }
        Some(Grant {
            rights: Some(rights),
            ..
        }) if !rights.contains(needed) => {
            let all = [
                (Rights::REMOTE_READ, "READ"),
                (Rights::REMOTE_WRITE, "WRITE"),
                (Rights::REMOTE_ATOMIC, "atomic"),
            ];
            let allowed = all.iter().filter(|(right, _)| rights.contains(*right));
            let allowed = Vec::from_iter(allowed.map(|(_, name)| *name)).join(" and ");
            let fix = "register the region with that right";
            Fault::new("access", verb, &allowed, fix)
                .saying(format!("access is {verb}; the region allows {allowed}"))
        }
        Some(_) if verb == Verb::Atomic && address % 8 != 0 => {
            let fix = "an atomic works on an aligned word of 8 bytes";
            let fault = Fault::new("address", hex(address), "a multiple of 8", fix);
            return Some(fault.causing(Reaction::InvalidRequest));
        }
        Some(_) => return None,
    };
    // A region may have come and gone unseen.
    Some(
        fault
            .causing(Reaction::AccessError)
            .unless(Excuse::Accepted),
    )
}

fn wrong_key(rkey: u32, grants: &[Grant]) -> Fault {
    let Some(newest) = grants.last() else {
        let fix = "offer a region, as `ferry qp --expose` and `ferry capture --slots` do, or SEND";
        return Fault::new("rkey", hex(rkey), "none", fix).saying(format!(
            "rkey is {}; the connection has no region",
            hex(rkey)
        ));
    };
    let keys = Vec::from_iter(grants.iter().rev().take(4).map(|grant| hex(grant.rkey)));
    let fix = "give the sender the region's rkey, which is new at each registration";
    Fault::unlike("rkey", hex(rkey), keys.join(" or "), fix)
        .or_reversed(&rkey.to_be_bytes(), &newest.rkey.to_be_bytes())
}

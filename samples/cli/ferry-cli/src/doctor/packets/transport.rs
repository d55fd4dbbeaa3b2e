// SPDX-License-Identifier: GPL-2.0

//! InfiniBand's transport headers, which RoCE carries.

use std::fmt;

use super::fault::{hex, Fault, Reaction};
use super::icrc;

/// The length of the base transport header.
pub const BTH: usize = 12;

const CONGESTION_NOTICE: u8 = 0x81;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Service {
    Rc,
    Uc,
    /// Such as UD, which carries the connection manager.
    Other(&'static str),
    CongestionNotice,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Send,
    Write,
    Read,
    Atomic,
    /// FLUSH and ATOMIC WRITE, of which only the PSN is followed.
    Extension,
    ReadResponse,
    Acknowledge,
}

/// A packet's place in its message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    First,
    Middle,
    Last,
    Only,
}

/// The base transport header.
#[derive(Clone, Copy)]
pub struct Bth {
    pub opcode: u8,
    pub pad: usize,
    pub version: u8,
    pub pkey: u16,
    pub qpn: u32,
    pub wants_ack: bool,
    pub psn: u32,
}

/// The memory that a request names.
#[derive(Clone, Copy)]
pub struct Reach {
    pub address: u64,
    pub rkey: u32,
    pub length: u32,
}

/// A packet of RC or UC.
pub struct Packet {
    pub bth: Bth,
    pub verb: Verb,
    pub part: Part,
    pub reach: Option<Reach>,
    /// The first byte of an acknowledge header.
    pub syndrome: Option<u8>,
    /// The bytes between the headers and the ICRC.
    pub padded: usize,
    /// Tells a packet that is sent again from another with its PSN.
    pub fingerprint: u32,
}

impl Bth {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let &[opcode, flags, pkey @ .., _, q1, q2, q3, ack, p1, p2, p3] =
            bytes.first_chunk::<BTH>()?;
        Some(Self {
            opcode,
            pad: ((flags >> 4) & 3).into(),
            version: flags & 0xf,
            pkey: u16::from_be_bytes(pkey),
            qpn: u32::from_be_bytes([0, q1, q2, q3]),
            wants_ack: ack & 0x80 != 0,
            psn: u32::from_be_bytes([0, p1, p2, p3]),
        })
    }

    pub fn service(&self) -> Service {
        match self.opcode >> 5 {
            0 => Service::Rc,
            1 => Service::Uc,
            2 => Service::Other("RD"),
            3 => Service::Other("UD"),
            5 => Service::Other("XRC"),
            _ if self.opcode == CONGESTION_NOTICE => Service::CongestionNotice,
            _ => Service::Other("unknown"),
        }
    }

    /// With the length of the headers after this one.
    fn meaning(&self) -> Option<(Verb, Part, usize)> {
        use {Part::*, Verb::*};
        Some(match self.opcode & 0x1f {
            0 => (Send, First, 0),
            1 => (Send, Middle, 0),
            2 => (Send, Last, 0),
            3 => (Send, Last, 4),
            4 => (Send, Only, 0),
            5 => (Send, Only, 4),
            6 => (Write, First, 16),
            7 => (Write, Middle, 0),
            8 => (Write, Last, 0),
            9 => (Write, Last, 4),
            10 => (Write, Only, 16),
            11 => (Write, Only, 20),
            _ if self.service() != Service::Rc => return None,
            12 => (Read, Only, 16),
            13 => (ReadResponse, First, 4),
            14 => (ReadResponse, Middle, 0),
            15 => (ReadResponse, Last, 4),
            16 => (ReadResponse, Only, 4),
            17 => (Acknowledge, Only, 4),
            18 => (Acknowledge, Only, 12),
            19 | 20 => (Atomic, Only, 28),
            22 => (Send, Last, 4),
            23 => (Send, Only, 4),
            28 => (Extension, Only, 20),
            29 => (Extension, Only, 16),
            _ => return None,
        })
    }
}

impl Packet {
    /// `bytes` start at `bth`, and may have been cut from `length`, which counts the ICRC. Returns
    /// `None` if the headers are cut.
    pub fn parse(bth: Bth, bytes: &[u8], length: usize) -> Result<Option<Self>, Box<Fault>> {
        let Some((verb, part, headers)) = bth.meaning() else {
            let wanted = format!("one that {} has", bth.service());
            let fix = "see the opcodes in the InfiniBand specification; UC has only SEND and WRITE";
            let fault = Fault::new("opcode", hex(bth.opcode), wanted, fix);
            return Err(fault.causing(Reaction::InvalidRequest).into());
        };
        let least = BTH + headers + icrc::LENGTH;
        let padded = length
            .checked_sub(least)
            .ok_or_else(|| too_short(length, least))?;
        let Some(header) = bytes.get(BTH..BTH + headers) else {
            return Ok(None);
        };
        let number = |at: usize, size: usize| {
            let bytes = header.iter().skip(at).take(size);
            bytes.fold(0, |value, &byte| (value << 8) | u64::from(byte))
        };
        let reach = match (verb, part) {
            (Verb::Read | Verb::Write, Part::First | Part::Only) => Some(number(12, 4) as u32),
            (Verb::Atomic, _) => Some(8),
            _ => None,
        };
        let mut fingerprint = crc32fast::Hasher::new_with_initial(bth.opcode.into());
        fingerprint.update(&bytes[BTH..bytes.len().min(length - icrc::LENGTH)]);
        Ok(Some(Self {
            reach: reach.map(|length| Reach {
                address: number(0, 8),
                rkey: number(8, 4) as u32,
                length,
            }),
            syndrome: header.first().copied().filter(|_| verb.is_answer()),
            fingerprint: fingerprint.finalize(),
            bth,
            verb,
            part,
            padded,
        }))
    }
}

pub fn too_short(length: usize, least: usize) -> Fault {
    let fix = "send every header that the opcode has, and then the 4 bytes of the ICRC";
    let fault = Fault::new("packet length", length, format!("at least {least}"), fix);
    let message = format!("{}, from the BTH to the ICRC", fault.message);
    fault.saying(message)
}

impl Verb {
    pub fn is_answer(self) -> bool {
        matches!(self, Self::ReadResponse | Self::Acknowledge)
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Other(name) => name,
            Self::CongestionNotice => "CNP",
        })
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Send => "SEND",
            Self::Write => "WRITE",
            Self::Read => "READ",
            Self::Atomic => "atomic",
            Self::Extension => "FLUSH or ATOMIC WRITE",
            Self::ReadResponse => "READ response",
            Self::Acknowledge => "acknowledge",
        })
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::First => "FIRST",
            Self::Middle => "MIDDLE",
            Self::Last => "LAST",
            Self::Only => "ONLY",
        })
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The syndrome of an acknowledge header, in words.

use super::fault::{hex, Fault, Reaction, Weight};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Ack,
    /// With the code of its timer.
    NotReady(u8),
    Sequence,
    /// With its syndrome. It ends the connection.
    Fatal(u8),
}

impl From<u8> for Answer {
    fn from(syndrome: u8) -> Self {
        match syndrome & 0x7f {
            0..0x20 => Self::Ack,
            0x20..0x40 => Self::NotReady(syndrome & 0x1f),
            0x60 => Self::Sequence,
            other => Self::Fatal(other),
        }
    }
}

impl Answer {
    /// What there is to tell of one whose request was not seen.
    pub fn alone(self, psn: u32) -> Option<Fault> {
        match self {
            Self::Ack => None,
            Self::NotReady(timer) => Some(not_ready(timer, psn, true)),
            Self::Sequence => Some(sequence_error(psn)),
            Self::Fatal(syndrome) => Some(fatal(syndrome, psn)),
        }
    }
}

pub fn sequence_error(psn: u32) -> Fault {
    let fix = "the receiver missed that packet; look for congestion, or a bad cable";
    nak("PSN sequence error", psn, fix).weighing(Weight::Symptom(Reaction::Drop))
}

/// While `is_passing`, it is flow control.
pub fn not_ready(timer: u8, psn: u32, is_passing: bool) -> Fault {
    let name = format!(
        "receiver not ready, wait {} ms",
        f64::from(wait_in_10_us(timer)) / 100.0
    );
    match is_passing {
        true => nak(&name, psn, "read sooner, or raise the receive depth").weighing(Weight::Remark),
        false => nak(
            &name,
            psn,
            "the receiver has no receive posted; make it read, or post some",
        ),
    }
}

/// The steps are 1, 2, 3, 4, 6, 8, 12 and so on, and code 0 is the longest.
fn wait_in_10_us(timer: u8) -> u32 {
    match timer {
        0 => 65536,
        1 => 1,
        _ => (2 + u32::from(timer % 2)) << (timer / 2 - 1),
    }
}

pub fn fatal(syndrome: u8, psn: u32) -> Fault {
    let fault = |name, fix| nak(name, psn, fix);
    match syndrome {
        0x61 => fault(
            "invalid request",
            "check that the message fits the receiver's buffers, that the path MTU is alike, and \
             that the receiver allows this operation and so many READs at once",
        )
        .weighing(Weight::Symptom(Reaction::InvalidRequest)),
        0x62 => fault(
            "remote access error",
            "check the rkey, the address, the length and the region's rights",
        )
        .weighing(Weight::Symptom(Reaction::AccessError)),
        0x63 => fault(
            "remote operational error",
            "the receiver could not carry the request out; see its own log",
        ),
        0x64 => fault(
            "invalid RD request",
            "only RD has that NAK; correct the syndrome",
        ),
        _ => fault(
            &format!("reserved syndrome {}", hex(syndrome)),
            "correct the first byte of the AETH: an ACK is 0x00 to 0x1f",
        ),
    }
}

fn nak(name: &str, psn: u32, fix: &str) -> Fault {
    Fault::new("NAK", name, "ACK", fix).saying(format!("NAK for PSN {}: {name}", hex(psn)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn timer_codes_are_those_of_the_kernels_enum() {
        let waits = [0, 1, 2, 3, 4, 5, 12, 13, 30, 31].map(super::wait_in_10_us);
        assert_eq!(waits, [65536, 1, 2, 3, 4, 6, 64, 96, 32768, 49152]);
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The record in which ibv_rc_pingpong gives its endpoint: `LID:QPN:PSN:GID` in hexadecimal
//! of fixed widths, then a NUL.

use ferry::{Gid, Peer};

use super::tcp::hex_fields;

pub const SIZE: usize = 52;

pub fn encode(end: &Peer) -> String {
    let gid = u128::from_be_bytes(end.gid.0);
    format!(
        "{:04x}:{:06x}:{:06x}:{gid:032x}\0",
        end.lid, end.qpn, end.send_psn
    )
}

pub fn decode(record: &[u8]) -> Option<Peer> {
    let fields = hex_fields(record, &[4, 6, 6, 32], "\0")?;
    Some(Peer {
        lid: fields[0] as u16,
        qpn: fields[1] as u32,
        send_psn: fields[2] as u32,
        gid: Gid(fields[3].to_be_bytes()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORD: &str = "0003:000011:00abcd:00000000000000000000ffffc0000207\0";

    #[test]
    fn both_directions_match_the_wire() {
        let peer = Peer {
            gid: "192.0.2.7".parse().unwrap(),
            lid: 3,
            qpn: 0x11,
            send_psn: 0xabcd,
        };
        assert_eq!(RECORD.len(), SIZE);
        assert_eq!(encode(&peer), RECORD);
        assert_eq!(decode(RECORD.as_bytes()), Some(peer));
    }

    #[test]
    fn a_wrong_byte_anywhere_is_refused() {
        for at in 0..SIZE {
            for byte in [b'+', b'g', 0xff] {
                let mut record = RECORD.as_bytes().to_vec();
                record[at] = byte;
                assert_eq!(decode(&record), None, "{byte} at {at}");
            }
        }
    }
}

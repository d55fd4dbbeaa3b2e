// SPDX-License-Identifier: GPL-2.0

//! What rping puts on the wire: descriptors of buffers, and each round's text.

use ferry::Remote;

/// The size of every SEND.
pub const MESSAGE_SIZE: usize = 16;

/// One of the client's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub remote: Remote,
    pub length: u32,
}

impl Descriptor {
    pub fn to_bytes(self) -> [u8; MESSAGE_SIZE] {
        let Remote { address, rkey } = self.remote;
        let bits = (u128::from(address) << 64) | (u128::from(rkey) << 32) | u128::from(self.length);
        bits.to_be_bytes()
    }

    pub fn from_bytes(bytes: [u8; MESSAGE_SIZE]) -> Self {
        let bits = u128::from_be_bytes(bytes);
        Self {
            remote: Remote {
                address: (bits >> 64) as u64,
                rkey: (bits >> 32) as u32,
            },
            length: bits as u32,
        }
    }
}

/// The `size` bytes of a round, of which the last is the only NUL. Rounds count from 0.
pub fn text(round: u64, size: usize) -> Vec<u8> {
    let letters = b'A'..=b'z';
    let skipped = (round % letters.len() as u64) as usize;
    // rping counts rounds in a C int.
    let label = format!("rdma-ping-{}: ", round as i32);
    let text = label.bytes().chain(letters.cycle().skip(skipped));
    text.take(size.saturating_sub(1)).chain([0]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_descriptor_is_big_endian() {
        let bytes = std::array::from_fn(|index| index as u8 + 1);
        let descriptor = Descriptor::from_bytes(bytes);
        assert_eq!(descriptor.remote.address, 0x0102_0304_0506_0708);
        assert_eq!(
            (descriptor.remote.rkey, descriptor.length),
            (0x090a_0b0c, 0x0d0e_0f10)
        );
        assert_eq!(descriptor.to_bytes(), bytes);
    }

    #[test]
    fn the_letters_move_on_with_each_round_and_wrap() {
        assert_eq!(text(0, 17), b"rdma-ping-0: ABC\0");
        assert_eq!(text(57, 18), b"rdma-ping-57: zAB\0");
        assert_eq!(text(58, 16), b"rdma-ping-58: A\0");
        assert_eq!(text(0, 1), b"\0");
    }
}

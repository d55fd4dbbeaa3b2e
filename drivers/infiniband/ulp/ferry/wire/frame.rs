// SPDX-License-Identifier: GPL-2.0

//! The layout of one SEND: a header, then records.

use super::Violation;
use kernel::prelude::*;
use zerocopy_derive::Immutable;

pub(crate) const HEADER_SIZE: usize = size_of::<Header>();
/// A record's length field.
pub(crate) const LENGTH_SIZE: usize = size_of::<u32>();
/// What a frame of one message adds to it.
pub(crate) const FRAME_OVERHEAD: u32 = (HEADER_SIZE + LENGTH_SIZE) as u32;
pub(crate) const MAX_RECORDS: u16 = 256;

/// The most data frames that a side may be allowed ahead of what has arrived.
pub(super) const MAX_CREDITS: u32 = 65536;

/// A frame's header, in host order.
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Header {
    pub(crate) flags: u8,
    pub(super) reserved: u8,
    pub(crate) count: u16,
    pub(super) data_limit: u32,
    pub(super) data_seen: u32,
    pub(super) control_seen: u32,
}

impl Header {
    pub(super) const END: u8 = 1;
    pub(super) const READ: u8 = 2;
    pub(super) const PROBE: u8 = 4;
    pub(super) const CLOSED: u8 = 8;

    pub(crate) fn encode(self) -> [u8; HEADER_SIZE] {
        zerocopy::transmute!(self.swap_on_big_endian())
    }

    /// `close_notice` says whether the hellos have agreed on that feature.
    pub(crate) fn decode(bytes: [u8; HEADER_SIZE], close_notice: bool) -> Result<Self, Violation> {
        let header = Self::swap_on_big_endian(zerocopy::transmute!(bytes));
        let known =
            Self::END | Self::READ | Self::PROBE | if close_notice { Self::CLOSED } else { 0 };
        let sound =
            header.flags & !known == 0 && header.reserved == 0 && header.count <= MAX_RECORDS;
        sound.then_some(header).ok_or(Violation::Header)
    }

    fn swap_on_big_endian(self) -> Self {
        Self {
            count: self.count.to_le(),
            data_limit: self.data_limit.to_le(),
            data_seen: self.data_seen.to_le(),
            control_seen: self.control_seen.to_le(),
            ..self
        }
    }
}

/// Checks that `count` records fill a frame of `len` bytes exactly, and returns the sum of their
/// lengths. `length_at` reads a length field.
pub(crate) fn check_records(
    count: u16,
    len: usize,
    max_message: u32,
    length_at: impl Fn(usize) -> Option<u32>,
) -> Result<usize, Violation> {
    let (mut offset, mut bytes) = (HEADER_SIZE, 0);
    for _ in 0..count {
        let length = length_at(offset).filter(|&length| length <= max_message);
        let length = length.ok_or(Violation::Record)? as usize;
        offset += LENGTH_SIZE + length;
        bytes += length;
    }
    (offset == len).then_some(bytes).ok_or(Violation::Record)
}

#[kunit_tests(ferry_frame)]
mod tests {
    use super::*;

    fn check(count: u16, records: &[u8]) -> Result<usize, Violation> {
        check_records(count, HEADER_SIZE + records.len(), 3, |offset| {
            let field = records.get(offset - HEADER_SIZE..)?.first_chunk()?;
            Some(u32::from_le_bytes(*field))
        })
    }

    #[test]
    fn the_header_is_that_of_the_specification() {
        let wire = *b"\x05\0\x02\0\x03\0\0\0\x04\0\0\0\0\0\0\x80";
        let header = Header {
            flags: Header::END | Header::PROBE,
            reserved: 0,
            count: 2,
            data_limit: 3,
            data_seen: 4,
            control_seen: 1 << 31,
        };
        assert_eq!(header.encode(), wire);
        assert_eq!(Header::decode(wire, false), Ok(header));
        for (place, value) in [(0, 8), (1, 1), (3, 1)] {
            let mut bad = wire;
            bad[place] = value;
            assert_eq!(Header::decode(bad, false), Err(Violation::Header));
            assert_eq!(Header::decode(bad, true).is_ok(), place == 0);
        }
    }

    #[test]
    fn records_must_fill_the_frame_exactly() {
        assert_eq!(check(0, b""), Ok(0));
        assert_eq!(check(2, b"\x03\0\0\0abc\0\0\0\0"), Ok(3));
        assert_eq!(check(0, b"x"), Err(Violation::Record));
        assert_eq!(check(1, b"\x03\0\0\0ab"), Err(Violation::Record));
        assert_eq!(check(2, b"\x01\0\0\0a"), Err(Violation::Record));
        assert_eq!(check(1, b"\x04\0\0\0abcd"), Err(Violation::Record));
        assert_eq!(check(1, b"\xff\xff\xff\xff"), Err(Violation::Record));
    }
}

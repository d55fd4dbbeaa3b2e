// SPDX-License-Identifier: GPL-2.0

//! Fields of an immediate value.

use std::str::FromStr;

use crate::values::number;

/// Adjacent bits; bit 0 is the least significant.
#[derive(Clone, Copy, Debug)]
pub struct Bits {
    low: u32,
    /// The field's largest value.
    pub max: u32,
}

impl Bits {
    pub fn of(self, immediate: u32) -> u32 {
        (immediate >> self.low) & self.max
    }
}

impl FromStr for Bits {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        match (number::<u32>(low), number::<u32>(high)) {
            (Ok(low), Ok(high)) if low <= high && high < u32::BITS => Ok(Self {
                low,
                max: u32::MAX >> (u32::BITS - 1 - (high - low)),
            }),
            _ => Err("expected the lowest and the highest bit, from 0 to 31, such as 8-31"),
        }
    }
}

/// A field that counts frames, and wraps.
pub struct Sequence {
    pub bits: Bits,
    pub expected: Option<u32>,
}

impl Sequence {
    /// How many frames are missing before the one with this value.
    pub fn gap_before(&mut self, immediate: u32) -> u32 {
        let sequence = self.bits.of(immediate);
        let expected = self.expected.replace(sequence.wrapping_add(1));
        expected.map_or(0, |expected| {
            sequence.wrapping_sub(expected) & self.bits.max
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_an_inclusive_range() {
        let of = |text: &str| text.parse::<Bits>().map(|bits| bits.of(0x8765_4321));
        assert_eq!(of("8-31"), Ok(0x87_6543));
        assert_eq!(of("0-31"), Ok(0x8765_4321));
        assert_eq!(of("31"), Ok(1));
        for bad in ["", "7-0", "0-32", "-1", "0-", "0-7-9"] {
            assert!(of(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn gaps_are_counted_through_a_wrap() {
        for (bits, values) in [
            ("8-15", [0xfe00, 0xff07, 0x0000, 0xfe00, 0x0200]),
            ("0-31", [!1, !0, 0, 254, 258]),
        ] {
            let mut sequence = Sequence {
                bits: bits.parse().unwrap(),
                expected: None,
            };
            assert_eq!(
                values.map(|value| sequence.gap_before(value)),
                [0, 0, 0, 253, 3]
            );
        }
    }
}

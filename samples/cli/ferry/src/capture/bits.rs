// SPDX-License-Identifier: GPL-2.0

//! Fields of an immediate value, or of a counter.

use std::fmt;

use serde::{Serialize, Serializer};

/// Adjacent bits; bit 0 is the least significant. They display as `31:8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits {
    high: u32,
    low: u32,
}

impl Bits {
    /// From one end to the other, both included. `None` if either is past 63.
    pub fn new(one_end: u32, other_end: u32) -> Option<Self> {
        let (high, low) = (one_end.max(other_end), one_end.min(other_end));
        (high < u64::BITS).then_some(Self { high, low })
    }

    /// The most significant of them.
    pub fn high(self) -> u32 {
        self.high
    }

    /// The field's largest value.
    pub fn max(self) -> u64 {
        u64::MAX >> (u64::BITS - 1 - (self.high - self.low))
    }

    /// The field's value in `word`.
    pub fn of(self, word: impl Into<u64>) -> u64 {
        (word.into() >> self.low) & self.max()
    }

    /// How far a counter in this field has moved, the shorter way round.
    pub fn step(self, from: u64, to: u64) -> i64 {
        let unused = self.max().leading_zeros();
        ((to.wrapping_sub(from) << unused) as i64) >> unused
    }
}

impl fmt::Display for Bits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.high, self.low)
    }
}

impl Serialize for Bits {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_goes_the_shorter_way_round() {
        let byte = Bits::new(15, 8).unwrap();
        assert_eq!(byte.of(0x1234u32), 0x12);
        let steps = [(254, 2), (2, 254), (7, 7), (0, 127), (0, 128)];
        assert_eq!(steps.map(|(a, b)| byte.step(a, b)), [4, -4, 0, 127, -128]);
        assert_eq!(Bits::new(0, 63).unwrap().step(u64::MAX, 1), 2);
    }
}

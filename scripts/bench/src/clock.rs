// SPDX-License-Identifier: GPL-2.0

//! What a second in the guest is.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Clock {
    /// A billion instructions of the only CPU.
    Counted,
    /// A second, with two CPUs.
    Wall,
}

impl Clock {
    pub fn rounds(self) -> u32 {
        match self {
            Self::Counted => 3,
            Self::Wall => 9,
        }
    }

    pub fn seconds(self) -> f64 {
        match self {
            Self::Counted => 0.2,
            Self::Wall => 0.6,
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! What a second in the guest is.

use std::{fs, io};

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Clock {
    /// A billion instructions of the only CPU.
    Counted,
    /// A second, with two CPUs.
    Wall,
}

impl Clock {
    /// With one CPU, the order in which the scheduler happens to run the two ends and rxe's workers
    /// decides how often a receiver runs out of buffers, and moves some rates by a third. In
    /// short, even turns they advance together, as they would on CPUs of their own.
    pub fn prepare(self) -> io::Result<()> {
        let set = |(file, value)| fs::write(format!("/sys/kernel/debug/sched/{file}"), value);
        let settings = [
            ("base_slice_ns", "200000"),
            ("features", "NO_WAKEUP_PREEMPTION"),
            ("features", "NO_PLACE_LAG"),
            ("features", "NO_DELAY_DEQUEUE"),
        ];
        match self {
            Self::Counted => settings.into_iter().try_for_each(set),
            Self::Wall => Ok(()),
        }
    }

    pub fn seconds(self) -> f64 {
        match self {
            Self::Counted => 0.2,
            Self::Wall => 0.6,
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! What became of the frames.

use std::fmt;

use bytesize::ByteSize;
use serde::Serialize;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Summary {
    /// Frames that are whole in the output.
    pub frames: u64,
    /// Their payload.
    pub bytes: u64,
    pub lost: u64,
    pub gaps: u64,
    pub overruns: u64,
    pub invalid: u64,
    /// From the first arrival to the last.
    pub seconds: f64,
}

impl Summary {
    pub fn missing(&self) -> u64 {
        self.lost + self.overruns + self.invalid
    }
}

impl fmt::Display for Summary {
    /// Always in the plural, so that scripts have one form to match.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} frames ({} bytes), ", self.frames, self.bytes)?;
        write!(f, "{} lost in {} gaps, ", self.lost, self.gaps)?;
        write!(f, "{} overruns, {} invalid", self.overruns, self.invalid)?;
        if self.seconds > 0.0 {
            let rate = ByteSize((self.bytes as f64 / self.seconds) as u64);
            write!(f, ", {rate}/s")?;
        }
        Ok(())
    }
}

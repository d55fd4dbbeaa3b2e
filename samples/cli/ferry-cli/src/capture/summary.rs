// SPDX-License-Identifier: GPL-2.0

//! What became of the frames.

use std::collections::BTreeMap;
use std::fmt;

use bytesize::ByteSize;
use serde_json::{json, Value};

#[derive(Clone, Default)]
pub struct Summary {
    /// Frames that are whole in the output.
    pub frames: u64,
    /// Their payload.
    pub bytes: u64,
    /// Those that are known never to have come.
    pub lost: u64,
    /// Whether nothing would show a loss, even with no break.
    pub is_blind: bool,
    pub gaps: u64,
    pub overruns: u64,
    pub invalid: u64,
    pub partial: u64,
    pub duplicates: u64,
    pub breaks: u64,
    /// From the first arrival to the last.
    pub seconds: f64,
    /// What else the adapter shows, by name.
    pub counters: BTreeMap<String, u64>,
}

impl Summary {
    /// The frames that are known not to be whole in the output.
    pub fn missing(&self) -> u64 {
        self.lost + self.overruns + self.invalid + self.partial
    }

    pub fn is_loss_unknown(&self) -> bool {
        self.is_blind || self.breaks > 0
    }

    /// Adds another module's. The counters are left out, since modules may share a port.
    pub fn plus(self, other: &Self) -> Self {
        Self {
            frames: self.frames + other.frames,
            bytes: self.bytes + other.bytes,
            lost: self.lost + other.lost,
            is_blind: self.is_blind || other.is_blind,
            gaps: self.gaps + other.gaps,
            overruns: self.overruns + other.overruns,
            invalid: self.invalid + other.invalid,
            partial: self.partial + other.partial,
            duplicates: self.duplicates + other.duplicates,
            breaks: self.breaks + other.breaks,
            seconds: self.seconds.max(other.seconds),
            counters: BTreeMap::new(),
        }
    }

    pub fn to_json(&self) -> Value {
        json!({
            "frames": self.frames,
            "bytes": self.bytes,
            "lost": (!self.is_loss_unknown()).then_some(self.lost),
            "lost_at_least": self.lost,
            "gaps": self.gaps,
            "overruns": self.overruns,
            "invalid": self.invalid,
            "partial": self.partial,
            "duplicates": self.duplicates,
            "breaks": self.breaks,
            "seconds": self.seconds,
            "counters": self.counters,
        })
    }
}

impl fmt::Display for Summary {
    /// Always in the plural, so that scripts have one form to match.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} frames ({} bytes), ", self.frames, self.bytes)?;
        let (lost, gaps) = (self.lost, self.gaps);
        match (self.is_loss_unknown(), lost) {
            (false, _) => write!(f, "{lost} lost in {gaps} gaps")?,
            (true, 0) => write!(f, "unknown lost")?,
            (true, _) => write!(f, "unknown lost (at least {lost} in {gaps} gaps)")?,
        }
        write!(f, ", {} overruns, {} invalid", self.overruns, self.invalid)?;
        if self.seconds > 0.0 {
            let rate = ByteSize((self.bytes as f64 / self.seconds) as u64);
            write!(f, ", {rate}/s")?;
        }
        let rare = [
            ("partial", self.partial),
            ("duplicates", self.duplicates),
            ("breaks", self.breaks),
        ];
        let counters = self
            .counters
            .iter()
            .map(|(name, &count)| (name.as_str(), count));
        for (name, count) in rare
            .into_iter()
            .chain(counters)
            .filter(|&(_, count)| count > 0)
        {
            write!(f, ", {count} {name}")?;
        }
        Ok(())
    }
}

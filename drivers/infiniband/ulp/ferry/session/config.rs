// SPDX-License-Identifier: GPL-2.0

//! What the owner of a session chooses.

use crate::{
    wire::session::{
        MAX_WINDOW,
        MIN_MESSAGE, //
    },
    Config,
    Field,
    IoMode,
    Limit,
    SetupError, //
};
use kernel::prelude::*;

const DEFAULT_WINDOW: u32 = 1 << 20;
const DEFAULT_OUTAGE_MS: u32 = 600_000;

/// Sizes and times of a session. In each field, 0 asks for the default.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SessionConfig {
    /// For each path, which must be paced. `max_message` is the session's too, and at least 256.
    /// `linger_ms` is for how long a closed session goes on with nothing confirmed.
    pub path: Config,
    /// The bytes that are kept for replay, and as many for messages that wait to be read. Each message
    /// takes up to 15 more than it has. Default 1 MiB, and up to 64. It is raised to four times
    /// `max_message`, and to a power of two.
    pub window: u32,
    /// The session fails when it has had no working path for this long. Default 10 minutes.
    pub outage_ms: u32,
}

impl SessionConfig {
    /// Fills in the defaults, and checks every value.
    pub fn resolve(&self) -> Result<Self, SetupError> {
        let path = self.path.resolve_for_any_device()?;
        if path.raw {
            return Err(EINVAL.into());
        } else if path.io_mode == IoMode::ZeroCopy {
            return Err(Field::IoMode.error(EINVAL));
        } else if path.max_message < MIN_MESSAGE {
            return Err(Field::MaxMessage.error(EINVAL));
        }
        let or = |asked, default| if asked == 0 { default } else { asked };
        let window = Limit::Ferry(MAX_WINDOW.into()).check(Field::Window, self.window)?;
        Ok(Self {
            path,
            window: (or(window, DEFAULT_WINDOW).max(4 * path.max_message)).next_power_of_two(),
            outage_ms: or(self.outage_ms, DEFAULT_OUTAGE_MS),
        })
    }

    /// About how much memory a session with this resolved configuration takes, without its paths.
    pub fn footprint(&self) -> u64 {
        2 * u64::from(self.window) + u64::from(self.window) / 64
    }
}

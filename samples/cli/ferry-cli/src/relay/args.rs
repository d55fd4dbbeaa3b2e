// SPDX-License-Identifier: GPL-2.0

//! The options that say how input becomes messages, and when to end.

use std::time::Duration;

use crate::values::{number, seconds_as_ms};

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Input and ending")]
pub struct RelayArgs {
    /// Receive N messages, and end once the input has been delivered too; 0 only sends
    #[arg(long, value_name = "N", value_parser = number::<u64>)]
    pub count: Option<u64>,
    /// Once the input has been delivered, end when no message has come for this long
    #[arg(long = "quit-after", value_name = "SECONDS", value_parser = seconds_as_ms)]
    pub quit_after_ms: Option<u32>,
    /// Send nothing, as if the input were empty
    #[arg(long)]
    pub recv_only: bool,
    /// Wait for input until a message has --size bytes; only the last may be shorter
    #[arg(long, conflicts_with = "recv_only")]
    pub fill: bool,
    /// Send nothing until the peer has sent a message
    #[arg(long, conflicts_with = "recv_only")]
    pub peer_first: bool,
}

impl RelayArgs {
    pub fn quiet(&self) -> Option<Duration> {
        self.quit_after_ms
            .map(|ms| Duration::from_millis(ms.into()))
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The options that size a connection.

use ferry::Config;

use crate::values::{positive, positive_seconds_as_ms, seconds_as_ms};

#[derive(clap::Args)]
pub struct QueueArgs {
    /// Sends that the device holds at once [default: 128, or fewer to stay within 4 MiB]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub send_depth: Option<u32>,
    /// Receive buffers [default: likewise]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub recv_depth: Option<u32>,
    /// Sends that may wait for the device [default: likewise]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub backlog: Option<u32>,
    /// Completions that one run of the driver's tasklet handles [default: 64]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub poll_budget: Option<u32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sizes and times")]
pub struct SizeArgs {
    /// Largest message in either direction [default: 65536]
    #[arg(long, value_name = "BYTES", value_parser = positive)]
    size: Option<u32>,
    /// --send-depth, --recv-depth and --backlog at once
    #[arg(long, value_name = "N", value_parser = positive)]
    depth: Option<u32>,
    #[command(flatten)]
    queues: QueueArgs,
    /// Warn, and carry on, whenever no message has come for this long
    #[arg(long = "idle-timeout", value_name = "SECONDS", value_parser = seconds_as_ms)]
    pub idle_timeout_ms: Option<u32>,
    /// If killed, give up unsent messages after this long without progress [default: never]
    #[arg(long = "linger", value_name = "SECONDS", value_parser = positive_seconds_as_ms)]
    linger_ms: Option<u32>,
}

impl SizeArgs {
    pub fn to_config(&self) -> Config {
        Config {
            max_message: self.size.unwrap_or(0),
            send_depth: self.queues.send_depth.or(self.depth).unwrap_or(0),
            recv_depth: self.queues.recv_depth.or(self.depth).unwrap_or(0),
            backlog: self.queues.backlog.or(self.depth).unwrap_or(0),
            poll_budget: self.queues.poll_budget.unwrap_or(0),
            idle_timeout_ms: self.idle_timeout_ms.unwrap_or(0),
            linger_ms: self.linger_ms.unwrap_or(0),
            ..Default::default()
        }
    }
}

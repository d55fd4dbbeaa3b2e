// SPDX-License-Identifier: GPL-2.0

//! What a test is to do: the client's options, and the plan that both ends then follow.

use std::fmt;
use std::time::Duration;

use anyhow::{ensure, Result};
use clap::ValueEnum;
use ferry::sys::{FERRY_MAX_BATCH, FERRY_MAX_MESSAGE, FERRY_MAX_QUEUE_LENGTH};
use ferry::{Config, IoMode};
use serde::{Deserialize, Serialize};

use crate::sizes::QueueArgs;
use crate::values::{number, positive, positive_seconds_as_ms, seconds_as_ms};

/// A message has room for its number, and differs in length from the one that ends a pass.
const MIN_SIZE: u32 = 8;
const MAX_BATCH_BYTES: u64 = 64 << 20;
/// The latency test keeps the time of every round trip.
const MAX_SECONDS: u32 = 100;
/// The paced wire packs no more into a frame than the largest message and its 20 bytes of
/// headers. Together these fill one packet of the largest MTU.
const PACKING_ROOM: u32 = 4096 - 20;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Test {
    /// Round trips of 64 bytes
    Latency,
    /// A stream of 64-byte messages, in batches of 256
    Rate,
    /// A stream of 64 KiB messages; also called send
    #[value(alias = "send")]
    Bandwidth,
    /// WRITEs of 64 KiB between registered memory, in batches of 32
    Write,
    /// READs, likewise
    Read,
    /// Making 100 connections at once, and closing them
    Connect,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The client's settings, and with --perftest the server's too")]
pub struct Options {
    /// Length of each test, after a warm-up of a tenth of that
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "2")]
    #[arg(value_parser = positive_seconds_as_ms)]
    duration_ms: u32,
    /// Bytes in each message or operation
    #[arg(long, value_name = "BYTES", value_parser = positive)]
    pub size: Option<u32>,
    /// Messages or operations in one call; 1 makes a stream use write and read
    #[arg(long, value_name = "N", value_parser = positive)]
    batch: Option<u32>,
    /// Connections that share a stream, or that the connect test makes
    #[arg(long, value_name = "N", value_parser = positive)]
    connections: Option<u32>,
    /// Use the raw wire
    #[arg(long)]
    raw: bool,
    /// Use a session, with one path
    #[arg(long, conflicts_with_all = ["raw", "zero_copy"])]
    session: bool,
    /// Send a stream from registered memory, and receive it there
    #[arg(long)]
    zero_copy: bool,
    /// The DSCP and ECN byte of the packets [default: the port's, or with --perftest 0]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    pub traffic_class: Option<u8>,
    /// Give each message its own contents and check them, which slows the test
    #[arg(long)]
    verify: bool,
    /// The connection's largest message, which bounds a packed frame [default: the size, but at
    /// least 4076 on the paced wire]
    #[arg(long, value_name = "BYTES", value_parser = positive)]
    max_message: Option<u32>,
    #[command(flatten)]
    pub queues: QueueArgs,
    /// Poll the device for this long before sleeping for a message
    #[arg(long = "busy-poll", value_name = "MICROSECONDS", default_value_t = 0)]
    #[arg(value_parser = number::<u32>)]
    pub busy_poll_us: u32,
    /// Give up on a test whose peer is silent for this long; 0 never
    #[arg(long = "timeout", value_name = "SECONDS", default_value = "30")]
    #[arg(value_parser = seconds_as_ms)]
    pub timeout_ms: u32,
}

/// The connection's own settings are 0 for the kernel's default.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub test: Test,
    pub size: u32,
    pub batch: u32,
    pub connections: u32,
    pub raw: bool,
    /// Left out unless it is set, since a server refuses what it does not know.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub zero_copy: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub session: bool,
    pub verify: bool,
    duration_ms: u32,
    max_message: u32,
    send_depth: u32,
    recv_depth: u32,
    backlog: u32,
    poll_budget: u32,
    busy_poll_us: u32,
    timeout_ms: u32,
}

impl Options {
    pub fn plan(&self, test: Test) -> Result<Plan> {
        let (size, batch, connections) = match test {
            Test::Latency => (64, None, None),
            Test::Rate => (64, Some(256), Some(1)),
            Test::Bandwidth => (65536, Some(1), Some(1)),
            Test::Write | Test::Read => (65536, Some(32), None),
            Test::Connect => (64, None, Some(100)),
        };
        let size = self.size.unwrap_or(size);
        let packing_room = if self.raw { 0 } else { PACKING_ROOM };
        let plan = Plan {
            test,
            size,
            batch: batch.map_or(1, |default| self.batch.unwrap_or(default)),
            connections: connections.map_or(1, |default| self.connections.unwrap_or(default)),
            raw: self.raw,
            session: self.session,
            zero_copy: self.zero_copy && matches!(test, Test::Rate | Test::Bandwidth),
            verify: self.verify,
            duration_ms: self.duration_ms,
            max_message: self.max_message.unwrap_or(size.max(packing_room)),
            send_depth: self.queues.send_depth.unwrap_or(0),
            recv_depth: self.queues.recv_depth.unwrap_or(0),
            backlog: self.queues.backlog.unwrap_or(0),
            poll_budget: self.queues.poll_budget.unwrap_or(0),
            busy_poll_us: self.busy_poll_us,
            timeout_ms: self.timeout_ms,
        };
        plan.check().map(|()| plan)
    }
}

impl Plan {
    /// The server checks too, since these bound what it allocates.
    pub fn check(&self) -> Result<()> {
        let seconds = self.duration_ms.div_ceil(1000);
        for (option, value, least, most) in [
            ("--seconds", seconds, 0, MAX_SECONDS),
            ("--size", self.size, MIN_SIZE, FERRY_MAX_MESSAGE),
            ("--batch", self.batch, 1, FERRY_MAX_BATCH),
            ("--connections", self.connections, 1, FERRY_MAX_QUEUE_LENGTH),
        ] {
            let fits = (least..=most).contains(&value);
            ensure!(fits, "{option} must be from {least} to {most}");
        }
        ensure!(
            u64::from(self.size) * u64::from(self.batch) <= MAX_BATCH_BYTES,
            "--size times --batch must be within {} MiB",
            MAX_BATCH_BYTES >> 20
        );
        ensure!(
            self.size <= self.max_message || matches!(self.test, Test::Write | Test::Read),
            "--max-message must be at least the size, {}",
            self.size
        );
        Ok(())
    }

    pub fn config(&self) -> Config {
        Config {
            max_message: self.max_message,
            send_depth: self.send_depth,
            recv_depth: self.recv_depth,
            backlog: self.backlog,
            poll_budget: self.poll_budget,
            busy_poll_us: self.busy_poll_us,
            idle_timeout_ms: self.timeout_ms,
            // The control connection watches the link. Keep-alives on many more would be a load.
            peer_timeout_ms: 600_000,
            ..Default::default()
        }
    }

    /// The server's end, which receives a stream.
    pub fn server_config(&self) -> Config {
        Config {
            io_mode: match self.zero_copy {
                true => IoMode::ZeroCopy,
                false => IoMode::Messages,
            },
            ..self.config()
        }
    }

    /// To verify, each operation of a batch has registered memory of its own.
    pub fn slots(&self) -> u32 {
        if self.verify {
            self.batch
        } else {
            1
        }
    }

    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.duration_ms.into())
    }

    /// Long enough for the driver to allocate what it does on first use.
    pub fn warm_up(&self) -> Duration {
        self.duration() / 10
    }

    pub fn timeout(&self) -> Option<Duration> {
        (self.timeout_ms != 0).then(|| Duration::from_millis(self.timeout_ms.into()))
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

// SPDX-License-Identifier: GPL-2.0

//! What `ferry listen` and `ferry connect` have in common.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;
use ferry::{Config, Connection, IoMode};

use crate::link::Link;
use crate::output;
use crate::progress::Progress;
use crate::relay::RelayArgs;
use crate::sizes::SizeArgs;
use crate::values::{number, positive_seconds_as_ms};

#[derive(clap::Args)]
pub struct CommonArgs {
    /// Run this shell command with the connection, a byte stream, as its input and output
    #[arg(long, value_name = "CMD", conflicts_with_all = [
        "count", "quit_after_ms", "recv_only", "fill", "peer_first", "idle_timeout_ms"
    ])]
    pub exec: Option<OsString>,
    /// Use the raw wire, even if the peer is Ferry too
    #[arg(long)]
    pub raw: bool,
    /// Fail within this time if the link goes silent [default: 15]
    #[arg(long = "peer-timeout", value_name = "SECONDS", value_parser = positive_seconds_as_ms)]
    peer_timeout_ms: Option<u32>,
    /// The DSCP and ECN byte of our packets [default: the port's, or for a listener the client's]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    pub traffic_class: Option<u8>,
    /// Report each connection, and at its end the counts of messages and bytes
    #[arg(long, short)]
    pub verbose: bool,
    #[command(flatten)]
    pub relay: RelayArgs,
    #[command(flatten)]
    sizes: SizeArgs,
}

impl CommonArgs {
    pub fn to_config(&self) -> Config {
        Config {
            peer_timeout_ms: self.peer_timeout_ms.unwrap_or(0),
            io_mode: match self.exec {
                Some(_) => IoMode::Stream,
                None => IoMode::Messages,
            },
            ..self.sizes.to_config()
        }
    }
}

/// Runs `work` on the connection, between the reports that `--verbose` asks for.
pub fn converse(
    connection: Connection,
    verbose: bool,
    work: impl FnOnce(&Arc<Link>) -> Result<()>,
) -> Result<()> {
    let link = Arc::new(Link::by_address(connection)?);
    if !verbose {
        return work(&link);
    }
    let (peer, wire) = (link.connection.peer_addr()?, link.connection.status()?.wire);
    let size = link.max_message;
    output::note(format_args!(
        "{peer}: {wire} wire, messages of up to {size} bytes"
    ));
    let result = work(&link);
    output::note(format_args!("{peer}: {}", link.tally));
    result
}

/// [`converse`] for a process's only connection, with a progress line.
pub fn converse_alone(
    connection: Connection,
    verbose: bool,
    work: impl FnOnce(&Arc<Link>) -> Result<()>,
) -> Result<()> {
    converse(connection, verbose, |link| {
        let _progress = Progress::start();
        work(link)
    })
}

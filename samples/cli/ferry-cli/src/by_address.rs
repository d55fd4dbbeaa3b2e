// SPDX-License-Identifier: GPL-2.0

//! What `ferry listen` and `ferry connect` have in common.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;
use ferry::{Config, Connection, IoMode, Wire};

use crate::link::Link;
use crate::progress::Progress;
use crate::relay::RelayArgs;
use crate::session::SessionArgs;
use crate::sizes::SizeArgs;
use crate::values::{number, positive_seconds_as_ms};
use crate::{outages, output};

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
    /// Fail within this time if the link goes silent; with --outage, --path or --window, dial again
    /// instead [default: 15, and then dial again if it is a session]
    #[arg(long = "peer-timeout", value_name = "SECONDS", value_parser = positive_seconds_as_ms)]
    peer_timeout_ms: Option<u32>,
    /// The DSCP and ECN byte of our packets [default: the port's, or for a listener the client's]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    pub traffic_class: Option<u8>,
    /// Report each connection, and at its end the counts of messages and bytes
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    pub relay: RelayArgs,
    #[command(flatten)]
    sizes: SizeArgs,
    #[command(flatten)]
    session: SessionArgs,
}

/// What to tell of each connection.
#[derive(Clone, Copy)]
pub struct Reports {
    verbose: bool,
    /// The option that is in vain if it is no session.
    demand: Option<&'static str>,
}

impl CommonArgs {
    pub fn wants_session(&self, has_paths: bool) -> bool {
        self.session.demand(has_paths).is_some()
            || (!self.raw && self.session.suits(&self.to_config()))
    }

    pub fn to_reports(&self, has_paths: bool) -> Reports {
        Reports {
            verbose: self.verbose,
            demand: self.session.demand(has_paths),
        }
    }

    pub fn to_config(&self) -> Config {
        Config {
            peer_timeout_ms: self.peer_timeout_ms.unwrap_or(0),
            io_mode: match self.exec {
                Some(_) => IoMode::Stream,
                None => IoMode::Messages,
            },
            ..self.session.apply_to(self.sizes.to_config())
        }
    }
}

/// Runs `work` on the connection, and reports on that.
pub fn converse(
    connection: Connection,
    reports: Reports,
    work: impl FnOnce(&Arc<Link>) -> Result<()>,
) -> Result<()> {
    let link = Arc::new(Link::by_address(connection)?);
    let (peer, wire) = (link.connection.peer_addr()?, link.connection.status()?.wire);
    if reports.verbose {
        let size = link.max_message;
        let wire = match wire {
            Wire::Session => "session on the paced".into(),
            _ => wire.to_string(),
        };
        output::note(format_args!(
            "{peer}: {wire} wire, messages of up to {size} bytes"
        ));
    }
    if let (Some(option), Wire::Raw | Wire::Paced) = (reports.demand, wire) {
        output::note(format_args!(
            "warning: {peer} takes no session, so {option} has no effect and a lost link ends the \
             transfer; it is an older Ferry or none, or its options rule sessions out"
        ));
    }
    let result = match wire {
        Wire::Session => outages::reporting(&link.connection, || {
            work(&link)?;
            // A session holds its port until the peer knows that we have read its end. All the data
            // is accounted for by now, so a failure here loses nothing.
            let _ = link.connection.flush();
            Ok(())
        }),
        _ => work(&link),
    };
    if reports.verbose {
        output::note(format_args!("{peer}: {}", link.tally));
    }
    result
}

/// [`converse`] for a process's only connection, with a progress line.
pub fn converse_alone(
    connection: Connection,
    reports: Reports,
    work: impl FnOnce(&Arc<Link>) -> Result<()>,
) -> Result<()> {
    converse(connection, reports, |link| {
        let _progress = Progress::start();
        work(link)
    })
}

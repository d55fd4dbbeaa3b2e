// SPDX-License-Identifier: GPL-2.0

//! `ferry connect`: a connection by address, joined to standard input and output.

use std::time::Duration;

use anyhow::Result;
use ferry::{Connection, DialOptions, Wire};

use crate::by_address::{self, CommonArgs};
use crate::link::Ending;
use crate::session::{self, Route};
use crate::values::{self, positive_seconds_as_ms, Host};
use crate::{exec, relay, stdio};

/// The raw wire has no half-close, so one side must leave first, or two Ferry ends would wait for
/// each other for ever.
const DEFAULT_QUIT_AFTER_MS: u32 = 2000;

#[derive(clap::Args)]
pub struct Args {
    /// Host name or IP address, and port; an IPv6 address goes in brackets
    #[arg(value_name = "ADDR:PORT", value_parser = values::host_and_port)]
    address: String,
    /// Connect from this address or interface, and port [default: as routed]
    #[arg(long, value_name = "ADDR[:PORT]", value_parser = values::local_or_any)]
    local: Option<Host>,
    /// Give up connecting after this long, for each of a name's addresses
    #[arg(long = "timeout", value_name = "SECONDS", default_value = "10")]
    #[arg(value_parser = positive_seconds_as_ms)]
    timeout_ms: u32,
    #[command(flatten)]
    common: CommonArgs,
    /// Another address of the same listener, and after an @ the address or interface to connect
    /// from; may be repeated [default port: that of ADDR:PORT]
    #[arg(
        long = "path",
        value_name = "ADDR[:PORT][@LOCAL]",
        value_delimiter = ','
    )]
    #[arg(help_heading = session::HEADING, conflicts_with_all = session::PLAIN)]
    #[arg(value_parser = session::route)]
    paths: Vec<Route>,
}

pub fn run(args: &Args) -> Result<()> {
    let input = stdio::input()?;
    session::check_count(args.paths.len())?;
    let has_paths = !args.paths.is_empty();
    let mut options = DialOptions::new();
    options
        .config(args.common.to_config())
        .raw(args.common.raw)
        .session(args.common.wants_session(has_paths))
        .traffic_class(args.common.traffic_class)
        .timeout(Duration::from_millis(args.timeout_ms.into()));
    if let Some(local) = args.local {
        options.local_addr(local.to_socket_addr());
    }
    let connection = options.connect(&args.address)?;
    add_paths(&connection, &args.paths)?;
    let reports = args.common.to_reports(has_paths);
    if let Some(command) = &args.common.exec {
        return by_address::converse(connection, reports, |link| exec::run(link, command));
    }

    let mut relay = args.common.relay;
    by_address::converse_alone(connection, reports, |link| {
        if link.ending == Ending::Disconnect && relay.count.is_none() && !relay.recv_only {
            relay.quit_after_ms.get_or_insert(DEFAULT_QUIT_AFTER_MS);
        }
        relay::run(link.clone(), input, relay)
    })
}

fn add_paths(connection: &Connection, paths: &[Route]) -> Result<()> {
    for path in paths {
        let peer = session::beside(connection.peer_addr()?, path.peer);
        if let Err(error) = connection.add_path(peer, path.local.map(Host::to_socket_addr)) {
            // A plain peer gets a warning, and one that has gone already may have left data.
            let status = connection.status()?;
            if status.wire == Wire::Session && status.error.is_none() {
                return Err(error.into());
            }
        }
    }
    Ok(())
}

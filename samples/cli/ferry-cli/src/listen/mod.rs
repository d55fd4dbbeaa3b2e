// SPDX-License-Identifier: GPL-2.0

//! `ferry listen`: waits for connections by address.

mod clients;

use std::net::SocketAddr;

use anyhow::Result;
use ferry::{ListenOptions, Listener};

use crate::by_address::{self, CommonArgs};
use crate::link::{is_disconnect, Ending, Link};
use crate::relay::{self, RelayArgs};
use crate::values::{self, positive, Host};
use crate::{acceptor, exec, output, session, stdio};

/// With --keep, small enough that hundreds of clients fit in a user's quota of buffers.
const KEEP_DEPTH: u32 = 16;
/// Likewise: the least that the default message size allows.
const KEEP_WINDOW: u32 = 256 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// Host name, IP address, interface or wildcard, and port; port 0 takes any
    #[arg(value_name = "ADDR:PORT", value_parser = values::local_and_port)]
    address: String,
    /// Send each message back, and use neither standard input nor output
    #[arg(long, conflicts_with_all = ["exec", "recv_only", "fill", "peer_first"])]
    echo: bool,
    /// Serve any number of clients at once until stopped; takes no input, --depth is 16 and
    /// --window 256k
    #[arg(long, conflicts_with_all = ["fill", "peer_first"])]
    keep: bool,
    /// Requests that may wait to be accepted
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = positive)]
    queue: u32,
    /// Let paced clients share their receive buffers, so that idle ones cost little memory; they get
    /// no sessions
    #[arg(long, conflicts_with_all = ["raw", "paths", "outage_ms", "window"])]
    shared: bool,
    /// The most clients on each device's shared pool; further ones wait [default: 1024]
    #[arg(long, value_name = "N", requires = "shared", value_parser = positive)]
    shared_connections: Option<u32>,
    /// Buffers that the shared pool lends to busy clients [default: 256]
    #[arg(long, value_name = "N", requires = "shared", value_parser = positive)]
    shared_buffers: Option<u32>,
    #[command(flatten)]
    common: CommonArgs,
    /// Another address or interface to listen on; may be repeated [default port: that of ADDR:PORT]
    #[arg(long = "path", value_name = "ADDR[:PORT]", value_delimiter = ',')]
    #[arg(help_heading = session::HEADING, conflicts_with_all = session::PLAIN)]
    #[arg(value_parser = values::local_or_any)]
    paths: Vec<Host>,
}

pub fn run(args: &Args) -> Result<()> {
    let CommonArgs { raw, relay, .. } = args.common;
    let has_paths = !args.paths.is_empty();
    let reports = args.common.to_reports(has_paths);
    let takes_sessions = !args.shared && args.common.wants_session(has_paths);
    if !args.echo && args.common.exec.is_none() {
        stdio::check_output()?;
    }
    let mut config = args.common.to_config();
    // A shared pool has small defaults of its own.
    if args.keep && !args.shared {
        for depth in [
            &mut config.send_depth,
            &mut config.recv_depth,
            &mut config.backlog,
        ] {
            if *depth == 0 {
                *depth = KEEP_DEPTH;
            }
        }
    }
    if args.keep && takes_sessions && config.window == 0 {
        config.window = KEEP_WINDOW;
    }
    let listener = ListenOptions::new()
        .config(config)
        .raw(raw)
        .session(takes_sessions)
        .traffic_class(args.common.traffic_class)
        .shared(args.shared)
        .shared_connections(args.shared_connections.unwrap_or(0))
        .shared_buffers(args.shared_buffers.unwrap_or(0))
        .queue_length(args.queue)
        .bind(&args.address)?;
    add_addresses(&listener, &args.paths)?;
    output::line(&format!("listening on {}", listener.local_addr()?));
    let execute = args.common.exec.clone().map(|command| {
        move |client| by_address::converse(client, reports, |link| exec::run(link, &command))
    });
    if args.keep {
        return match execute {
            Some(execute) => acceptor::serve_each(&listener, execute),
            None => clients::serve(listener, args.echo, reports, relay),
        };
    }

    let (connection, _) = listener.accept()?;
    // Later clients are refused at once, not left to time out.
    drop(listener);
    if let Some(execute) = execute {
        return execute(connection);
    }
    by_address::converse_alone(connection, reports, |link| {
        if args.echo {
            answer(link, relay, |message| link.send(message), || Ok(()))
        } else {
            relay::run(link.clone(), stdio::input()?, relay)
        }
    })
}

fn add_addresses(listener: &Listener, hosts: &[Host]) -> Result<()> {
    let mut bound = vec![listener.local_addr()?];
    for &host in hosts {
        let address = session::beside(bound[0], host);
        let covers = |other: &SocketAddr| {
            let is_alike = (other.is_ipv4(), other.port()) == (address.is_ipv4(), address.port());
            *other == address || (is_alike && other.ip().is_unspecified())
        };
        if !bound.iter().any(covers) {
            listener.add_address(address)?;
            bound.push(address);
        }
    }
    Ok(())
}

/// Serves a client without any input of our own.
fn answer(
    link: &Link,
    args: RelayArgs,
    deliver: impl FnMut(&[u8]) -> Result<()>,
    secure: impl Fn() -> Result<()>,
) -> Result<()> {
    link.receive_all(args.count, args.quiet(), deliver, secure)?;
    match link.finish_sending() {
        // All that it can have missed is its own data, and it has chosen not to wait for that.
        Err(error) if link.ending == Ending::Disconnect && is_disconnect(&error) => Ok(()),
        result => result,
    }
}

// SPDX-License-Identifier: GPL-2.0

//! `ferry rping`: either end of rping's protocol.

mod protocol;
mod rounds;

use anyhow::{ensure, Error, Result};
use clap::ArgGroup;
use ferry::{Config, Connection, DialOptions, ListenOptions};

use crate::values::{self, number, positive, positive_number, seconds_as_ms};
use crate::{acceptor, output};

/// More than rping sends, so that another program's message is named by its length.
const MAX_MESSAGE: u32 = 256;
const DEPTH: u32 = 4;
const DEFAULT_COUNT: u32 = 10;
/// The default and the largest value of rping's `-S`.
const CLIENT_SIZE: u32 = 64;
const SERVER_SIZE: u32 = 65535;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("role").required(true))]
pub struct Args {
    /// The server's address; rping's port is 7174
    #[arg(value_name = "ADDR:PORT", value_parser = values::host_and_port)]
    address: String,
    /// Be the server
    #[arg(long, group = "role")]
    listen: bool,
    /// Be the client
    #[arg(long, group = "role")]
    connect: bool,
    /// Rounds to make [default: 10]; for a server, the fewest that a client must make
    #[arg(long, value_name = "N", value_parser = positive_number)]
    count: Option<u32>,
    /// Bytes in each round [default: 64]; for a server, the most [default: 65535]
    #[arg(long, value_name = "BYTES", value_parser = positive)]
    size: Option<u32>,
    /// Serve any number of clients at once until stopped
    #[arg(long, conflicts_with = "connect")]
    keep: bool,
    /// Give up on a peer that is silent for this long; 0 never
    #[arg(long = "timeout", value_name = "SECONDS", default_value = "30")]
    #[arg(value_parser = seconds_as_ms)]
    timeout_ms: u32,
    /// The DSCP and ECN byte of our packets [default: the port's, or for a listener the client's]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    traffic_class: Option<u8>,
}

pub fn run(args: &Args) -> Result<()> {
    let config = Config {
        max_message: MAX_MESSAGE,
        send_depth: DEPTH,
        recv_depth: DEPTH,
        backlog: DEPTH,
        idle_timeout_ms: args.timeout_ms,
        ..Default::default()
    };
    if args.connect {
        let connection = DialOptions::new()
            .config(config)
            .raw(true)
            .traffic_class(args.traffic_class)
            .connect(&args.address)?;
        let count = args.count.unwrap_or(DEFAULT_COUNT).into();
        rounds::as_client(&connection, args.size.unwrap_or(CLIENT_SIZE), count)?;
        return report(count);
    }

    let address = values::local_and_port(&args.address).map_err(Error::msg)?;
    let listener = ListenOptions::new()
        .config(config)
        .raw(true)
        .traffic_class(args.traffic_class)
        .bind(&address)?;
    output::line(&format!("listening on {}", listener.local_addr()?));
    let (max_size, count) = (args.size.unwrap_or(SERVER_SIZE), args.count.unwrap_or(0));
    let serve = move |connection: Connection| {
        let rounds = rounds::as_server(&connection, max_size)?;
        report(rounds)?;
        ensure!(
            rounds >= count.into(),
            "the client left after {rounds} of {count} rounds"
        );
        Ok(())
    };
    if args.keep {
        return acceptor::serve_each(&listener, serve);
    }
    let (connection, _) = listener.accept()?;
    // Later clients are refused at once, not left to time out.
    drop(listener);
    serve(connection)
}

/// Always in the plural, so that scripts have one form to match.
fn report(rounds: u64) -> Result<()> {
    output::print(&format!("{rounds} rounds verified\n"))
}

// SPDX-License-Identifier: GPL-2.0

//! `ferry pingpong`: either end of ibv_rc_pingpong or ibv_uc_pingpong.

mod exchange;
mod record;
pub mod tcp;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Context, Result};
use ferry::{Config, ConnectOptions, Connection, Mode};

use self::exchange::Exchange;
use crate::counters::Counters;
use crate::output;
use crate::silence::explaining;
use crate::source::SourceArgs;
use crate::values::{host_and_any_port, number, positive, positive_number, seconds_as_ms, size};

/// What ibv_rc_pingpong uses without `-m`.
pub const DEFAULT_MTU: u32 = 1024;
const DEFAULT_PORT: u16 = 18515;
/// The peer waits for the acknowledgement of its last message, on rxe for ever, and a close can cut
/// that off. So we stay for as long as ibv_rc_pingpong takes to resend the message a few times.
const LINGER: Duration = Duration::from_millis(250);

// Neither side tells the other its size, rounds or MTU, so the defaults are ibv_rc_pingpong's.
#[derive(clap::Args)]
pub struct Args {
    /// Host name or address of the server; without it, be the server
    #[arg(value_name = "SERVER[:PORT]", value_parser = host_and_any_port)]
    server: Option<(String, Option<u16>)>,
    /// Use a UC queue pair, as ibv_uc_pingpong does
    #[arg(long)]
    uc: bool,
    /// TCP port on which the endpoints are swapped [default: 18515]
    #[arg(long, value_name = "N", value_parser = number::<u16>)]
    port: Option<u16>,
    /// Size of each message, alike at both ends
    #[arg(long, value_name = "BYTES", default_value_t = 4096, value_parser = positive)]
    size: u32,
    /// Round trips, alike at both ends
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = positive_number)]
    iters: u32,
    /// Path MTU, alike at both ends
    #[arg(long, value_name = "BYTES", default_value_t = DEFAULT_MTU, value_parser = size::<u32>)]
    mtu: u32,
    /// Receive buffers [default: 128, or fewer to stay within 4 MiB]
    #[arg(long, value_name = "N", value_parser = positive)]
    depth: Option<u32>,
    /// Poll the device for this long before sleeping for a message
    #[arg(long = "busy-poll", value_name = "MICROSECONDS", default_value_t = 0)]
    #[arg(value_parser = number::<u32>)]
    busy_poll_us: u32,
    /// Give up on a peer that is silent for this long; 0 never
    #[arg(long = "timeout", value_name = "SECONDS", default_value = "30")]
    #[arg(value_parser = seconds_as_ms)]
    timeout_ms: u32,
    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let port = match (args.server.as_ref().and_then(|(_, port)| *port), args.port) {
        (Some(one), Some(other)) if one != other => {
            bail!("the server's port is {one}, but --port is {other}")
        }
        (one, other) => one.or(other).unwrap_or(DEFAULT_PORT),
    };
    let config = Config {
        max_message: args.size,
        recv_depth: args.depth.unwrap_or(0),
        busy_poll_us: args.busy_poll_us,
        idle_timeout_ms: args.timeout_ms,
        ..Default::default()
    };
    let mut mode = Mode::empty();
    mode.set(Mode::UNRELIABLE, args.uc);
    let connection = Connection::create_fixed_with(&args.source.to_source(), &config, mode)?;
    let counters = Counters::of(&connection.endpoint()?);
    let exchange = Exchange {
        connection: &connection,
        options: ConnectOptions {
            path_mtu: Some(args.mtu),
            ..Default::default()
        },
        port,
        timeout_ms: args.timeout_ms,
    };
    match &args.server {
        Some((server, _)) => exchange.as_client(server)?,
        None => exchange.as_server()?,
    }

    let seconds = explaining(&connection, &counters, args.uc, || {
        play_rounds(&connection, args)
    })?
    .as_secs_f64();
    if !args.uc {
        thread::sleep(LINGER);
    }

    output::print(&format!(
        "{} round trips of {} bytes in {seconds:.3} s: {:.2} usec/iter\n",
        args.iters,
        args.size,
        seconds * 1e6 / f64::from(args.iters)
    ))
}

fn play_rounds(connection: &Connection, args: &Args) -> Result<Duration> {
    // Zeros are what `ibv_rc_pingpong -c` looks for.
    let mut message = vec![0; args.size as usize];
    // The exchange does not tell RC from UC, and each drops the other's packets.
    let transport = if args.uc { "UC" } else { "RC" };
    let start = Instant::now();
    for round in 1..=args.iters {
        round_trip(connection, &mut message, args.server.is_some()).with_context(|| {
            let iters = args.iters;
            format!("round {round} of {iters} on {transport}, which the peer must use too")
        })?;
    }
    connection.flush()?;
    Ok(start.elapsed())
}

fn round_trip(connection: &Connection, message: &mut [u8], is_client: bool) -> Result<()> {
    if is_client {
        connection.send(message)?;
    }
    let length = connection.recv(message)?;
    ensure!(
        length == message.len(),
        "the peer sent {length} bytes, not {}; give both ends the same size",
        message.len()
    );
    if !is_client {
        connection.send(message)?;
    }
    Ok(())
}

// SPDX-License-Identifier: GPL-2.0

//! `ferry bench`: measures the link between two hosts. The client plans each test and tells the
//! server over a control connection. The test's traffic has connections of its own.
//! With `--perftest` the other end is one of perftest's programs instead.

mod client;
mod control;
mod latency;
mod pattern;
mod perftest;
mod plan;
mod remote;
mod report;
mod server;
mod stream;

use anyhow::Result;
use clap::ArgGroup;
use ferry::Listener;

use self::client::Client;
use self::perftest::PerftestArgs;
use self::plan::{Options, Test};
use self::report::Report;
use crate::{acceptor, output, values};

/// What a server would ignore, unless its client is perftest and so cannot tell it.
const CHOICES: [&str; 18] = [
    "tests",
    "json",
    "duration_ms",
    "size",
    "batch",
    "connections",
    "raw",
    "session",
    "zero_copy",
    "traffic_class",
    "verify",
    "max_message",
    "send_depth",
    "recv_depth",
    "backlog",
    "poll_budget",
    "busy_poll_us",
    "timeout_ms",
];

#[derive(clap::Args)]
#[command(group = ArgGroup::new("role").required(true), args_override_self = true)]
#[command(group = ArgGroup::new("chooser").args(["connect", "perftest"]).multiple(true))]
#[command(group = ArgGroup::new("choices").args(CHOICES).multiple(true).requires("chooser"))]
pub struct Args {
    /// The server's address
    #[arg(value_name = "ADDR:PORT", value_parser = values::host_and_port)]
    address: String,
    /// What to measure
    #[arg(value_name = "TEST")]
    #[arg(default_values = ["latency", "rate", "bandwidth"])]
    tests: Vec<Test>,
    /// Be the server, which takes every setting from its client unless that is perftest
    #[arg(long, group = "role")]
    listen: bool,
    /// Be the client
    #[arg(long, group = "role")]
    connect: bool,
    /// Serve one client after another until stopped
    #[arg(long, conflicts_with = "connect")]
    keep: bool,
    /// Print a line of JSON for each test
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    perftest: PerftestArgs,
}

pub fn run(args: &Args) -> Result<()> {
    acceptor::allow_most_files();
    if args.perftest.perftest {
        with_perftest(args)
    } else if args.listen {
        listen(args)
    } else {
        measure(args)
    }
}

fn measure(args: &Args) -> Result<()> {
    let plans = args.tests.iter().map(|&test| args.options.plan(test));
    let plans = plans.collect::<Result<Vec<_>>>()?;
    let client = Client::connect(&args.address, args.options.traffic_class)?;
    for plan in &plans {
        print(args, &client.run(plan)?)?;
    }
    client.leave()
}

fn with_perftest(args: &Args) -> Result<()> {
    let setup = args
        .perftest
        .to_setup(&args.tests, &args.options, args.connect)?;
    let print = |report: &Report| print(args, report);
    if args.listen {
        perftest::listen(&setup, &local_address(args)?, args.keep, print)
    } else {
        print(&perftest::connect(&setup, &args.address)?)
    }
}

fn print(args: &Args, report: &Report) -> Result<()> {
    let line = if args.json {
        serde_json::to_string(report)?
    } else {
        report.to_string()
    };
    output::print(&(line + "\n"))
}

fn local_address(args: &Args) -> Result<String> {
    values::local_and_port(&args.address).map_err(anyhow::Error::msg)
}

fn listen(args: &Args) -> Result<()> {
    let listener = Listener::bind(local_address(args)?)?;
    output::line(&format!("listening on {}", listener.local_addr()?));
    loop {
        let (connection, peer) = listener.accept()?;
        if !args.keep {
            // Later clients are refused at once, not left to time out.
            drop(listener);
            return server::serve(connection);
        }
        if let Err(error) = server::serve(connection) {
            output::note(format_args!("{peer}: {error:#}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    fn accepts(options: &str) -> bool {
        let line = format!("ferry bench 192.0.2.1:18515 {options}");
        crate::Command::try_parse_from(line.split(' ')).is_ok()
    }

    #[test]
    fn an_option_that_would_have_no_effect_is_refused() {
        for good in [
            "--listen --keep",
            "--connect rate send --size 8 --json",
            "--connect --perftest read --link-local --iters 5 --mtu 1024",
            "--listen --perftest send --link-local --uc --size 2 --json --timeout 1 --keep",
        ] {
            assert!(accepts(good), "{good}");
        }
        for bad in [
            "--listen rate",
            "--listen --json",
            "--listen --traffic-class 8",
            "--listen --size 8",
            "--connect --iters 5",
            "--connect --uc",
            "--connect --session --raw",
            "--connect --link-local",
            "--connect --device-port 1",
            "--connect --perftest read",
            "--connect --perftest --link-local",
            "--connect --perftest read --link-local --seconds 1",
            "--connect --perftest read --link-local --verify",
            "--connect --perftest send --link-local --zero-copy",
        ] {
            assert!(!accepts(bad), "{bad}");
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! `ferry bench`: measures the link between two hosts. The client plans each test and tells the
//! server over a control connection. The test's traffic has connections of its own.

mod client;
mod control;
mod latency;
mod pattern;
mod plan;
mod remote;
mod report;
mod server;
mod stream;

use anyhow::Result;
use clap::ArgGroup;
use ferry::Listener;

use self::client::Client;
use self::plan::{Options, Test};
use crate::{acceptor, output, values};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("role").required(true), args_override_self = true)]
pub struct Args {
    /// The server's address
    #[arg(value_name = "ADDR:PORT", value_parser = values::host_and_port)]
    address: String,
    /// What to measure
    #[arg(value_name = "TEST", conflicts_with = "listen")]
    #[arg(default_values = ["latency", "rate", "bandwidth"])]
    tests: Vec<Test>,
    /// Be the server, which takes every setting from its client
    #[arg(long, group = "role", conflicts_with = "Options")]
    listen: bool,
    /// Be the client
    #[arg(long, group = "role")]
    connect: bool,
    /// Serve one client after another until stopped
    #[arg(long, conflicts_with = "connect")]
    keep: bool,
    /// Print a line of JSON for each test
    #[arg(long, conflicts_with = "listen")]
    json: bool,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: &Args) -> Result<()> {
    acceptor::allow_most_files();
    if args.listen {
        listen(args)
    } else {
        measure(args)
    }
}

fn measure(args: &Args) -> Result<()> {
    let plans = args.tests.iter().map(|&test| args.options.plan(test));
    let plans = plans.collect::<Result<Vec<_>>>()?;
    let client = Client::connect(&args.address)?;
    for plan in &plans {
        let report = client.run(plan)?;
        let line = if args.json {
            serde_json::to_string(&report)?
        } else {
            report.to_string()
        };
        output::print(&(line + "\n"))?;
    }
    client.leave()
}

fn listen(args: &Args) -> Result<()> {
    let listener = Listener::bind(&args.address)?;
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

// SPDX-License-Identifier: GPL-2.0

//! The options of `ferry bench --perftest`, whose defaults are perftest's.

use anyhow::{bail, ensure, Result};
use ferry::sys::FERRY_MAX_REGION;
use ferry::{Config, Connection, Mode, Source};

use super::traffic::TICK_MS;
use crate::bench::plan::{Options, Test};
use crate::source::SourceArgs;
use crate::values::{positive_number, size, MTUS};

/// UC drops a message that finds no receive. So there is one for each, up to perftest's own limit
/// and well within a user's quota.
const MAX_UC_RECEIVES: u32 = 16000;
const MAX_UC_BYTES: u32 = 256 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "With perftest")]
#[command(mut_group("source", |group| group.required(false)))]
#[command(mut_group("SourceArgs", |group| group.requires("perftest")))]
pub struct PerftestArgs {
    /// Be one end of ib_send_bw, ib_write_bw or ib_read_bw, whose TCP port is 18515
    ///
    /// TEST is send, write or read. Give both ends the same test, size, iterations and transport.
    #[arg(long, requires_all = ["source", "tests"])]
    #[arg(conflicts_with_all = ["duration_ms", "batch", "connections", "verify", "max_message"])]
    #[arg(conflicts_with_all = ["session", "zero_copy"])]
    pub perftest: bool,
    /// Messages or operations, as perftest's -n [default: 1000, or 5000 for write]
    #[arg(long, value_name = "N", requires = "perftest", value_parser = positive_number)]
    iters: Option<u32>,
    /// The largest path MTU, as perftest's -m [default: the port's]
    #[arg(long, value_name = "BYTES", requires = "perftest", value_parser = size::<u32>)]
    mtu: Option<u32>,
    /// Use a UC queue pair, as perftest's -c UC
    #[arg(long, requires = "perftest")]
    uc: bool,
    #[command(flatten)]
    source: SourceArgs,
}

pub struct Setup {
    /// `Bandwidth`, `Write` or `Read`.
    pub test: Test,
    pub size: u32,
    pub iters: u32,
    pub mtu: Option<u32>,
    pub uc: bool,
    pub source: Source,
    pub timeout_ms: u32,
    pub traffic_class: Option<u8>,
    config: Config,
}

impl PerftestArgs {
    pub fn to_setup(&self, tests: &[Test], options: &Options, is_client: bool) -> Result<Setup> {
        let &[test @ (Test::Bandwidth | Test::Write | Test::Read)] = tests else {
            bail!("--perftest runs one test: send, write or read");
        };
        ensure!(!self.uc || test != Test::Read, "UC has no READs");
        let size = options.size.unwrap_or(65536);
        ensure!(size <= FERRY_MAX_REGION, "--size must be within 1 GiB");
        let usual_iters = if test == Test::Write { 5000 } else { 1000 };
        let iters = self.iters.unwrap_or(usual_iters);
        let recv_depth = match (test, is_client, self.uc) {
            (Test::Bandwidth, false, true) => iters.min(MAX_UC_RECEIVES).min(MAX_UC_BYTES / size),
            (Test::Bandwidth, false, false) => 0,
            _ => 1,
        };
        let queues = &options.queues;
        let config = Config {
            max_message: if test == Test::Bandwidth { size } else { 64 },
            send_depth: queues.send_depth.unwrap_or(0),
            recv_depth: queues.recv_depth.unwrap_or(recv_depth),
            backlog: queues.backlog.unwrap_or(0),
            poll_budget: queues.poll_budget.unwrap_or(0),
            busy_poll_us: options.busy_poll_us,
            idle_timeout_ms: TICK_MS,
            // What a failed test leaves unsent is of no use to anyone.
            linger_ms: TICK_MS,
            ..Default::default()
        };
        Ok(Setup {
            test,
            size,
            iters,
            mtu: self.mtu,
            uc: self.uc,
            source: self.source.to_source(),
            timeout_ms: options.timeout_ms,
            traffic_class: options.traffic_class,
            config,
        })
    }
}

impl Setup {
    pub fn create(&self) -> Result<Connection> {
        let mut mode = Mode::empty();
        mode.set(Mode::UNRELIABLE, self.uc);
        let connection = Connection::create_fixed_with(&self.source, &self.config, mode)?;
        let most = connection.endpoint()?.mtu;
        let is_usable = |mtu| MTUS.contains(&mtu) && mtu <= most;
        ensure!(
            self.mtu.is_none_or(is_usable),
            "--mtu must be 256, 512, 1024, 2048 or 4096, and at most the port's {most}"
        );
        Ok(connection)
    }

    pub fn program(&self) -> &'static str {
        match self.test {
            Test::Write => "ib_write_bw",
            Test::Read => "ib_read_bw",
            _ => "ib_send_bw",
        }
    }

    pub fn advice(&self) -> String {
        let (program, size, iters) = (self.program(), self.size, self.iters);
        let (transport, loss) = match self.uc {
            true => ("UC", ", and UC resends nothing that is lost"),
            false => ("RC", ""),
        };
        format!(
            "the peer must be `{program} -c {transport} -s {size} -n {iters}` with no -a, -b or \
             -q{loss}"
        )
    }
}

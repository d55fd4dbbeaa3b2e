// SPDX-License-Identifier: GPL-2.0

//! `ferry bench --perftest`: either end of `ib_send_bw`, `ib_write_bw` or `ib_read_bw`.

mod args;
mod exchange;
mod traffic;
mod wire;

use std::net::TcpListener;

use anyhow::{anyhow, ensure, Context, Result};
use ferry::{ConnectOptions, Connection, GidChoice, GidType, Op, Region, Remote, Rights};

pub use self::args::{PerftestArgs, Setup};
use self::exchange::{Exchange, Terms};
use self::traffic::Traffic;
use self::wire::{Figures, Record};
use super::plan::Test;
use super::report::{Basis, Counters, Report, Tally};
use crate::output;
use crate::pingpong::tcp::{show, Channel};

/// The driver's default depth for READs.
const READS: u32 = 16;
const NO_MEMORY: Remote = Remote {
    address: 0,
    rkey: 0,
};

pub fn connect(setup: &Setup, address: &str) -> Result<Report> {
    let connection = setup.create()?;
    let channel = Channel::connect(address, setup.timeout_ms).with_context(|| {
        let program = setup.program();
        format!("cannot reach {address} over TCP, where {program} must be running without -R")
    })?;
    play(setup, &connection, channel, true)
}

pub fn listen(
    setup: &Setup,
    address: &str,
    keep: bool,
    print: impl Fn(&Report) -> Result<()>,
) -> Result<()> {
    // First, so that a wrong option shows at once.
    let mut connection = setup.create()?;
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    output::line(&format!("listening on {}", listener.local_addr()?));
    loop {
        let channel = Channel::accept(&listener, setup.timeout_ms)?;
        if !keep {
            drop(listener);
            return print(&play(setup, &connection, channel, false)?);
        }
        match play(setup, &connection, channel, false) {
            Ok(report) => print(&report)?,
            Err(error) => output::note(format_args!("{error:#}")),
        }
        drop(connection);
        connection = setup.create()?;
    }
}

fn play(
    setup: &Setup,
    connection: &Connection,
    channel: Channel,
    is_client: bool,
) -> Result<Report> {
    let exchange = Exchange { channel, is_client };
    // The ends do not tell each other their options, so most failures come from those.
    let advise = |error| anyhow!("{error:#}; {}", setup.advice());
    let mtu = setup.mtu.unwrap_or(connection.endpoint()?.mtu);
    let terms = exchange.greet(mtu).map_err(advise)?;
    let region = allocate(setup, connection, is_client, &terms)?;
    let granted = region.as_ref().filter(|_| !is_client);
    let ours = describe(setup, connection, granted.map_or(NO_MEMORY, Region::remote))?;
    let records = join(setup, connection, &exchange, &terms, ours).map_err(advise)?;
    measure(setup, connection, &exchange, records, region.as_ref()).map_err(advise)
}

/// A server of SENDs needs no region.
fn allocate<'c>(
    setup: &Setup,
    connection: &'c Connection,
    is_client: bool,
    terms: &Terms,
) -> Result<Option<Region<'c>>> {
    let rights = match (is_client, setup.test) {
        (true, Test::Read) => Rights::LOCAL_WRITE,
        (true, _) => Rights::empty(),
        (false, Test::Read) => Rights::REMOTE_READ,
        (false, Test::Write) => Rights::REMOTE_WRITE,
        (false, _) => return Ok(None),
    };
    let size = setup.size.max(terms.page) as usize;
    Ok(Some(connection.allocate(size, rights)?))
}

fn describe(setup: &Setup, connection: &Connection, memory: Remote) -> Result<Record> {
    let endpoint = connection.endpoint()?;
    let source = &endpoint.source;
    let mut ports = ferry::ports()?.into_iter();
    let port = ports.find(|port| port.device == source.device);
    let reads = match setup.test {
        Test::Read => port.map_or(1, |port| port.max_read_depth.min(READS)),
        _ => 1,
    };
    Ok(Record {
        end: endpoint.as_peer(),
        has_gid: source.gid_type != GidType::InfiniBand || setup.source.gid != GidChoice::LinkLocal,
        reads: reads as u16,
        memory,
    })
}

/// Connects to the peer's queue pair, and returns our record and its.
fn join(
    setup: &Setup,
    connection: &Connection,
    exchange: &Exchange,
    terms: &Terms,
    ours: Record,
) -> Result<(Record, Record)> {
    let (ours, theirs) = exchange.introduce(ours)?;
    show("local", &ours.end);
    show("peer", &theirs.end);
    ensure!(
        setup.test == Test::Read || theirs.reads <= 1,
        "the peer runs a test of READs or atomics"
    );
    let options = ConnectOptions {
        traffic_class: setup.traffic_class,
        path_mtu: Some(terms.mtu),
        reads_out: Some(ours.reads.min(theirs.reads).max(1) as u8),
        ..Default::default()
    };
    connection.connect_fixed(&theirs.end, &options)?;
    Ok((ours, theirs))
}

fn measure(
    setup: &Setup,
    connection: &Connection,
    exchange: &Exchange,
    (ours, theirs): (Record, Record),
    region: Option<&Region>,
) -> Result<Report> {
    let (test, size, iters) = (setup.test, setup.size, setup.iters);
    let mut traffic = Traffic::new(connection, &exchange.channel, size, iters, setup.timeout_ms)?;
    let meet = || exchange.meet(&ours, &theirs);
    meet()?;
    if test == Test::Bandwidth {
        meet()?;
    }
    // The client sends nothing before it has the answer to this one.
    let start = meet()?;

    let (tally, basis) = match (exchange.is_client, region) {
        (true, Some(region)) => {
            let local = region.segment(0, size);
            let tally = traffic.operate(match test {
                Test::Write => Op::write(local, theirs.memory),
                Test::Read => Op::read(local, theirs.memory),
                _ => Op::send(local),
            })?;
            meet().context("the server did not confirm the end of the test")?;
            if test != Test::Bandwidth {
                exchange.swap_figures(&Figures {
                    size: size.into(),
                    iters: iters.into(),
                    per_second: tally.per_second(),
                })?;
                meet()?;
            }
            let basis = if setup.uc { Basis::Sent } else { Basis::Seen };
            (tally, basis)
        }
        (_, Some(_)) => {
            traffic.stand_by(theirs.end.send_psn)?;
            meet()?;
            let words = exchange.swap_figures(&Figures::default())?;
            meet()?;
            let per_second = Figures::rate_from(words, size, iters)?;
            let tally = Tally::at_rate(per_second, iters.into());
            (tally, Basis::Reported)
        }
        (_, None) => {
            let tally = traffic.receive(start)?;
            meet()?;
            (tally, Basis::Seen)
        }
    };
    let counters = Some(Counters::of(std::slice::from_ref(connection))?);
    let (client, server) = match exchange.is_client {
        true => (counters, None),
        false => (None, counters),
    };
    Ok(Report {
        test,
        wire: "raw",
        zero_copy: false,
        size,
        batch: exchange.is_client.then_some(traffic.batch),
        connections: 1,
        tally,
        per_second: tally.per_second(),
        basis: Some(basis),
        round_trip_us: None,
        client,
        server,
    })
}

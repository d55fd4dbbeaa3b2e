// SPDX-License-Identifier: GPL-2.0

//! Runs the relay while a region is exposed, and returns when that ends or a signal comes.

use std::fs::File;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{ensure, Context, Result};

use crate::link::Link;
use crate::relay::{self, RelayArgs};
use crate::signals::Signals;

/// Short enough that the peer cannot go through all PSNs in it.
const PERIOD: Duration = Duration::from_millis(50);

pub fn run(link: &Arc<Link>, input: File, args: RelayArgs, mut signals: Signals) -> Result<()> {
    let (report, end) = mpsc::channel();
    let shared = Arc::clone(link);
    // Never joined: after a signal it may be waiting for anything.
    thread::Builder::new()
        .spawn(move || report.send(relay::run(shared, input, args)).is_ok())
        .context("cannot start a thread")?;
    loop {
        let ended = end.recv_timeout(PERIOD);
        let has_heard = link.last_packet()?.is_some();
        signals.insist();
        match ended {
            Err(RecvTimeoutError::Timeout) if !signals.ask_to_end() => continue,
            Err(RecvTimeoutError::Timeout) => check_nothing_is_cut(link, args)?,
            ended => ended??,
        }
        ensure!(
            has_heard,
            "nothing came from the peer; check that it is started, and its address, QPN, first \
             PSN, transport, MTU and rkey"
        );
        return Ok(());
    }
}

fn check_nothing_is_cut(link: &Link, args: RelayArgs) -> Result<()> {
    let status = link.connection.status()?;
    link.connection.check_alive()?;
    ensure!(
        status.backlog + status.sends_in_flight == 0,
        "stopped before the input was delivered"
    );
    ensure!(
        link.tally.received.messages() >= status.received_messages,
        "stopped before all messages were written out"
    );
    link.check_count(args.count)
}

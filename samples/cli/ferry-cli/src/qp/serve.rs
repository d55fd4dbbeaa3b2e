// SPDX-License-Identifier: GPL-2.0

//! Runs the relay while a region is exposed, and returns when that ends or a signal comes.

use std::fs::File;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};

use crate::link::Link;
use crate::relay::{self, RelayArgs};
use crate::signals::Signals;
use crate::stdio::Output;

/// Short enough that the peer cannot go through all PSNs in it.
const PERIOD: Duration = Duration::from_millis(50);
/// How long the relay may take, after a signal, for the messages that are under way.
const GRACE: Duration = Duration::from_secs(2);

pub fn run(link: &Arc<Link>, input: File, args: RelayArgs, mut signals: Signals) -> Result<()> {
    let (report, end) = mpsc::channel();
    let shared = Arc::clone(link);
    // Never joined: after a signal it may be waiting for anything.
    thread::Builder::new()
        .spawn(move || report.send(relay::run(shared, input, args)).is_ok())
        .context("cannot start a thread")?;
    let mut stopped = None;
    loop {
        let ended = end.recv_timeout(PERIOD);
        signals.insist();
        // After the signals, so that it covers all that came before one.
        let has_heard = link.last_packet()?.is_some();
        match ended {
            Err(RecvTimeoutError::Timeout) if !signals.ask_to_end() => continue,
            Err(RecvTimeoutError::Timeout) => {
                let has_time = stopped.get_or_insert_with(Instant::now).elapsed() < GRACE;
                let is_busy = is_under_way(link)?;
                if is_busy && has_time {
                    continue;
                }
                link.connection.check_alive()?;
                ensure!(!is_busy, "stopped with messages under way");
                Output::open()?.sync()?;
                link.check_count(args.count)?;
            }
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

fn is_under_way(link: &Link) -> Result<bool> {
    let status = link.connection.status()?;
    Ok(status.backlog + status.sends_in_flight > 0
        || link.tally.received.messages() < status.received_messages)
}

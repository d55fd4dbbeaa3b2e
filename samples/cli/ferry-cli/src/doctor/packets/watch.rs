// SPDX-License-Identifier: GPL-2.0

//! Watching an interface, and the counters of its RDMA ports.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use ferry::GidType;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::analysis::Analysis;
use super::tap::Tap;
use crate::counters::Counters;
use crate::doctor::ports::is_rxe;
use crate::doctor::Report;
use crate::output::{self, quote};

/// How often the driver is asked for new connections.
const INTERVAL: Duration = Duration::from_millis(100);

pub struct Watched {
    pub ended: Duration,
    /// Frames that came faster than they were read.
    pub missed: u32,
    /// Whether an adapter keeps its RoCE packets from us.
    pub is_hidden: bool,
}

/// 0 `milliseconds` are until a signal.
pub fn run(
    interface: &str,
    index: u32,
    milliseconds: u32,
    analysis: &mut Analysis,
    report: &mut Report,
) -> Result<Watched> {
    let mut tap = Tap::open(interface)?;
    let is_stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_stopped.clone())?;
    }
    let gids = ferry::gids().unwrap_or_default().into_iter();
    let ports: BTreeSet<_> = gids
        .filter(|gid| gid.ifindex == Some(index) && gid.gid_type != GidType::Iwarp)
        .map(|gid| (gid.device, gid.port))
        .collect();
    let hardware = ports.into_iter().filter(|(device, _)| !is_rxe(device));
    let counters: Vec<_> = hardware.map(|port| Counters::start(port, None)).collect();

    let limit = (milliseconds > 0).then(|| Duration::from_millis(milliseconds.into()));
    let until = limit.map_or(String::new(), |limit| {
        format!("for {} s, or ", limit.as_secs_f64())
    });
    output::note(format_args!(
        "watching {} {until}until Ctrl-C",
        quote(interface)
    ));
    let (began, mut refreshed) = (Instant::now(), Instant::now());
    while !is_stopped.load(Ordering::Relaxed) && limit.is_none_or(|limit| began.elapsed() < limit) {
        match tap.next()? {
            Some(frame) => analysis.take(&frame),
            None => tap.wait(INTERVAL)?,
        }
        if refreshed.elapsed() >= INTERVAL {
            analysis.known.refresh();
            refreshed = Instant::now();
        }
    }
    let (ended, missed) = (SystemTime::UNIX_EPOCH.elapsed()?, tap.missed()?);
    while let Some(frame) = tap.next()?.filter(|frame| frame.time <= ended) {
        analysis.take(&frame);
    }
    analysis.known.catch_up(ended);
    counters
        .iter()
        .for_each(|counters| tell_counters(counters, report));
    Ok(Watched {
        ended,
        missed,
        is_hidden: !counters.is_empty(),
    })
}

fn tell_counters(counters: &Counters, report: &mut Report) {
    let device = quote(&counters.device);
    report.note(
        "packets",
        format_args!(
            "{device} handles RDMA itself, and hides those packets from this host's sockets. \
             Capture them at a switch's mirror port, or on mlx4 and mlx5 with `tcpdump -i {device} \
             -w FILE`, and give the file to --packets"
        ),
    );
    let moved = counters.settled().moved();
    if moved.is_empty() {
        report.note(
            "counters",
            format_args!("{device} has counted no drop meanwhile"),
        );
    }
    for (counter, count) in moved {
        let finding = format!(
            "{} of {device} rose by {count}: {}",
            counter.name, counter.meaning
        );
        report.problem("counters", finding, counter.cure);
    }
}

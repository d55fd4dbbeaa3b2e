// SPDX-License-Identifier: GPL-2.0

//! The loop of a capture: reaps, waits, shows the rate and decides when to end.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ferry::{Config, Connection, Errno, Events, Reap};
use rustix::event::{PollFd, PollFlags};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

use super::quarantine::Quarantine;
use super::recorder::Recorder;
use super::Args;
use crate::link;
use crate::output::LINE;

const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// The longest that a signal, a failed output or the progress line waits for us.
const TICK: Duration = Duration::from_millis(100);

pub struct Watch<'c> {
    connection: &'c Connection,
    events: Events,
    batch: usize,
    depth: usize,
    quit_after: Option<Duration>,
    settle: Duration,
    signalled: Arc<AtomicBool>,
    first_arrival: Option<Instant>,
    last_arrival: Instant,
}

impl<'c> Watch<'c> {
    pub fn new(connection: &'c Connection, config: &Config, args: &Args) -> Result<Self> {
        let room = (config.max_message as usize).next_multiple_of(8);
        let depth = config.recv_depth as usize;
        let batch = (MAX_BATCH_BYTES / room).min(depth).clamp(1, MAX_BATCH);
        let from_ms = |ms: u32| Duration::from_millis(ms.into());
        Ok(Self {
            connection,
            events: Events::new(batch, batch * room),
            batch,
            depth,
            quit_after: args.quit_after_ms.map(from_ms),
            settle: from_ms(args.ring.settle_ms),
            signalled: catch_signals().context("cannot catch signals")?,
            first_arrival: None,
            last_arrival: Instant::now(),
        })
    }

    pub fn run(&mut self, recorder: &mut Recorder) -> Result<()> {
        let mut runs = self.complete_runs()?;
        let mut reaped_since_signal = 0;
        while !recorder.is_done() {
            // Taken first, so that the reap covers all that came before them.
            let (quiet, signalled) = (self.last_arrival.elapsed(), self.was_signalled());
            let count = match self.connection.reap_with(&mut self.events, Reap::DONT_WAIT) {
                Ok(count) => count,
                Err(error) if error.errno() == Errno::AGAIN => 0,
                Err(error) if error.errno() == Errno::INTR => continue,
                Err(error) => {
                    // A connection reports its failure after all that arrived.
                    if error
                        .status()
                        .is_some_and(|status| status.error == Some(error.errno()))
                    {
                        recorder.review(Quarantine::settle);
                    }
                    return Err(error.into());
                }
            };
            recorder.record(&self.events);
            if count < self.batch {
                recorder.review(|quarantine| quarantine.caught_up(runs));
            }
            if count > 0 {
                if recorder.quarantine().is_some() {
                    runs = self.complete_runs()?;
                    recorder.review(|quarantine| quarantine.end_reap(runs));
                }
                self.last_arrival = Instant::now();
                self.first_arrival.get_or_insert(self.last_arrival);
            } else {
                self.idle(recorder, quiet)?;
            }
            if signalled {
                // What has arrived already is still saved.
                reaped_since_signal += count;
                if count < self.batch || reaped_since_signal >= self.depth {
                    recorder.stop();
                }
            }
            show_progress(recorder);
        }
        Ok(())
    }

    pub fn was_signalled(&self) -> bool {
        self.signalled.load(Ordering::Relaxed)
    }

    /// From the first arrival to the last.
    pub fn busy_time(&self) -> Duration {
        self.first_arrival
            .map_or(Duration::ZERO, |first| self.last_arrival - first)
    }

    fn idle(&self, recorder: &mut Recorder, quiet: Duration) -> Result<()> {
        let mut wait = TICK;
        if quiet >= self.settle {
            recorder.review(Quarantine::settle);
        } else if recorder
            .quarantine()
            .is_some_and(|quarantine| !quarantine.is_settled())
        {
            wait = wait.min(self.settle - quiet);
        }
        match self.quit_after {
            Some(limit) if quiet >= limit => recorder.stop(),
            Some(limit) => wait = wait.min(limit - quiet),
            None => {}
        }
        if !recorder.is_done() {
            link::poll(
                &mut [PollFd::new(self.connection, PollFlags::IN)],
                Some(wait),
            )?;
        }
        Ok(())
    }

    /// The runs of the driver's tasklet that emptied the completion queue, or may yet do so.
    fn complete_runs(&self) -> Result<u64> {
        let status = self.connection.status()?;
        Ok(status.poll_runs.wrapping_sub(status.budget_reached))
    }
}

fn show_progress(recorder: &Recorder) {
    if !LINE.is_hidden() {
        let summary = recorder.summary();
        LINE.set_position(summary.bytes);
        LINE.set_message(summary.to_string());
    }
}

fn catch_signals() -> io::Result<Arc<AtomicBool>> {
    let signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // A second one kills, for when the output never takes what is queued.
        flag::register_conditional_default(signal, Arc::clone(&signalled))?;
        flag::register(signal, Arc::clone(&signalled))?;
    }
    // So that `ulimit -f` fails the write as a full disk does.
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(signalled)
}

// SPDX-License-Identifier: GPL-2.0

//! The thread that records one device.

use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, Result};
use ferry::Errno;
use rustix::event::{PollFd, PollFlags};

use super::gauge::{Gauge, Orders};
use super::link::Link;
use super::payload::Arrival;
use super::recorder::{Break, Recorder};
use super::watch::PERIOD;
use super::Args;
use crate::silence;

/// Between two tries to set a device up.
const RETRY: Duration = Duration::from_secs(1);

pub struct Module<'a> {
    args: &'a Args,
    link: Link<'a>,
    recorder: Recorder<'a>,
    gauge: &'a Gauge,
    orders: &'a Orders,
    /// Reaped, and not yet recorded.
    arrivals: Vec<Arrival>,
    /// The arrivals of which one is the first after a restart that is not yet marked.
    restart: Option<Range<u64>>,
    /// Where those end, once it is.
    doubted: u64,
    is_connected: bool,
    last_setup: Instant,
    /// Of the first arrival and of the last.
    times: Option<[Instant; 2]>,
    /// Since when it has waited for the device.
    waiting: Instant,
    /// When it last spoke of silence.
    warned: Instant,
    has_told_suspicion: bool,
    has_told_silence: bool,
}

fn from_ms(ms: u32) -> Duration {
    Duration::from_millis(ms.into())
}

impl<'a> Module<'a> {
    pub fn new(
        args: &'a Args,
        link: Link<'a>,
        recorder: Recorder<'a>,
        gauge: &'a Gauge,
        orders: &'a Orders,
    ) -> Self {
        let now = Instant::now();
        Self {
            args,
            link,
            recorder,
            gauge,
            orders,
            arrivals: Vec::new(),
            restart: None,
            doubted: 0,
            is_connected: true,
            last_setup: now,
            times: None,
            waiting: now,
            warned: now,
            has_told_suspicion: false,
            has_told_silence: false,
        }
    }

    /// Records until it is told to end, and fails unless nothing is missing.
    pub fn run(mut self) -> Result<()> {
        let mut result = Ok(());
        while result.is_ok()
            && !self.orders.end.load(Ordering::Relaxed)
            && !self.recorder.journal.writer.has_failed()
        {
            result = self.turn();
            self.report();
        }
        self.gauge.has_ended.store(true, Ordering::Relaxed);
        let result = result.and(self.conclude());
        self.recorder
            .journal
            .finish(result.as_ref().err().map(|error| format!("{error:#}")));
        self.report();
        self.recorder.journal.writer.finish().and(result)
    }

    fn turn(&mut self) -> Result<()> {
        if !self.is_connected {
            self.reconnect();
            return Ok(());
        }
        let has_room = self.recorder.drops || self.recorder.journal.writer.has_room();
        let reaped = match has_room.then(|| self.link.feed.reap(&mut self.arrivals)) {
            Some(Ok(())) => true,
            Some(Err(error)) if !matches!(error.errno(), Errno::AGAIN | Errno::INTR) => {
                return self.fail(error)
            }
            _ => false,
        };
        if reaped {
            self.link.watch.reaped(self.recorder.arrivals)?;
        }
        let restart = self.link.look(reaped)?;
        self.note_restart(restart);
        let has_restarted = self.restart.is_some();
        self.record()?;
        if has_restarted && self.keeps() {
            return self.disconnect(None);
        }
        if reaped || !has_room {
            self.waiting = Instant::now();
        } else {
            self.idle()?;
        }

        let wait = if has_room { Duration::ZERO } else { PERIOD };
        self.recorder.journal.tick();
        self.recorder
            .journal
            .writer
            .exchange(wait, |buffer| self.link.feed.recycle(buffer));
        if reaped && self.recorder.is_done() {
            self.recorder.journal.writer.pass_on();
        } else if has_room && self.is_connected {
            crate::link::poll(
                &mut [PollFd::new(self.link.connection, PollFlags::IN)],
                Some(PERIOD),
            )?;
        }
        Ok(())
    }

    fn keeps(&self) -> bool {
        self.args.run.keep
            && !self.recorder.is_done()
            && !self.orders.is_ending.load(Ordering::Relaxed)
    }

    /// Records all that was reaped, even if it fails.
    fn record(&mut self) -> Result<()> {
        if !self.arrivals.is_empty() {
            let now = Instant::now();
            self.times.get_or_insert([now; 2])[1] = now;
            self.has_told_suspicion = false;
        }
        let (mut arrivals, mut result) = (mem::take(&mut self.arrivals), Ok(()));
        for mut arrival in arrivals.drain(..) {
            self.mark_restart();
            if self.recorder.arrivals < self.doubted {
                arrival.content = self.link.feed.doubt(arrival.content);
            }
            result = result.and(self.recorder.record(arrival));
        }
        self.mark_restart();
        self.arrivals = arrivals;
        result
    }

    fn note_restart(&mut self, found: Option<Range<u64>>) {
        if let Some(found) = found {
            self.restart.get_or_insert(found.clone()).end = found.end;
        }
    }

    fn mark_restart(&mut self) {
        let recorded = self.recorder.arrivals;
        if let Some(after) = self.restart.take_if(|after| after.start <= recorded) {
            let words =
                "the device has restarted, and the adapter dropped its first frames as duplicates";
            self.recorder
                .restart_after(after.start, &Break::new(Break::RESTART, words));
            self.doubted = after.end;
        }
    }

    fn idle(&mut self) -> Result<()> {
        let quiet = self.waiting.elapsed();
        if quiet >= from_ms(self.args.frames.settle_ms) {
            self.recorder.flush();
        }
        if self.recorder.is_done() {
            return Ok(());
        }
        if self.link.watch.has_lost_patience() && !self.has_told_suspicion {
            match self.suspicion()? {
                Some(why) if self.keeps() => return self.disconnect(Some(why)),
                Some(why) => self.recorder.warn(why.words),
                None => {}
            }
            self.has_told_suspicion = true;
        }
        if self.times.is_none() && quiet >= silence::PATIENCE && !self.has_told_silence {
            self.has_told_silence = true;
            self.recorder
                .say(format_args!("no frame has come yet; {}", self.link.hint()));
        }
        let limit = self
            .args
            .run
            .idle_timeout_ms
            .filter(|&ms| ms > 0)
            .map(from_ms);
        if limit.is_some_and(|limit| quiet.min(self.warned.elapsed()) >= limit) {
            let words = format!("no frame for {:.1} s", quiet.as_secs_f64());
            self.warned = Instant::now();
            match self.times {
                None => self
                    .recorder
                    .say(format_args!("warning: {words}; {}", self.link.hint())),
                Some(_) => self.recorder.say(format_args!("warning: {words}")),
            }
            if self.keeps() {
                return self.disconnect(Some(Break::new("silence", words)));
            }
        }
        Ok(())
    }

    /// What the port's counters say against our own device.
    fn suspicion(&mut self) -> Result<Option<Break>> {
        let Some((why, may_be_neighbour)) = self.link.watch.suspicion()? else {
            return Ok(None);
        };
        if may_be_neighbour && !self.has_told_suspicion {
            let words = &why.words;
            self.recorder.warn(format_args!(
                "unless the port counted another user's packets, {words}"
            ));
        }
        Ok(Some(why).filter(|_| !may_be_neighbour))
    }

    fn fail(&mut self, error: ferry::Error) -> Result<()> {
        let is_final = error.errno() == Errno::NODEV || !self.keeps();
        let error = self.link.explain(error);
        self.disconnect(Some(Break::new("failure", &error)))?;
        match is_final && !self.recorder.is_done() {
            true => Err(error),
            false => Ok(()),
        }
    }

    /// Stops the queue pair, and then records all that it has acknowledged.
    fn disconnect(&mut self, why: Option<Break>) -> Result<()> {
        self.is_connected = false;
        let connection = self.link.connection;
        let reset = || connection.reset().map_err(|error| error.errno());
        // Where it cannot be stopped, what has arrived by now must do.
        let _ = rustix::io::retry_on_intr(reset);
        let arrived = connection.status()?.received_messages;
        // A suspected replay may have ended since the last look.
        let is_replay = why.as_ref().is_some_and(|why| why.cause == Break::RESTART);
        let unseen = self.link.watch.arrivals()..arrived;
        self.note_restart(Some(unseen).filter(|unseen| is_replay && !unseen.is_empty()));
        let mut result = self.record();
        while self.recorder.arrivals < arrived {
            match self.link.feed.reap(&mut self.arrivals) {
                Ok(()) => result = result.and(self.record()),
                Err(error) if matches!(error.errno(), Errno::AGAIN | Errno::INTR) => {
                    thread::yield_now()
                }
                Err(error) => return Err(error.into()),
            }
        }
        self.recorder.flush();
        if let Some(why) = why {
            self.recorder.interrupt(&why);
        }
        result
    }

    fn reconnect(&mut self) {
        self.recorder.journal.tick();
        self.recorder.journal.writer.exchange(Duration::ZERO, drop);
        if !self.keeps() || self.last_setup.elapsed() < RETRY {
            return thread::sleep(PERIOD);
        }
        self.doubted = 0;
        let connected = self.link.feed.restart().and_then(|()| self.link.connect());
        (self.last_setup, self.warned) = (Instant::now(), Instant::now());
        match connected {
            Ok(()) => {
                let description = &mut self.recorder.journal.description;
                [description["host"], description["device"]] = self.link.ends.clone();
                (self.is_connected, self.has_told_suspicion) = (true, false);
                self.recorder.say("capturing again");
                self.gauge.is_set_up_again.store(true, Ordering::Relaxed);
                self.orders.supervisor.unpark();
            }
            Err(error) => self.recorder.warn(format_args!("{error:#}; trying again")),
        }
    }

    fn report(&mut self) {
        let quiet = self.waiting.elapsed();
        let is_silent = self
            .args
            .run
            .quit_after_ms
            .is_some_and(|ms| quiet >= from_ms(ms));
        self.gauge
            .wish_to_end(is_silent || self.recorder.is_done(), self.orders);
        let journal = &mut self.recorder.journal;
        journal.totals.seconds = self
            .times
            .map_or(0.0, |[first, last]| (last - first).as_secs_f64());
        self.gauge
            .show(&journal.totals, journal.writer.percent_used());
    }

    /// Takes in the last frames, and judges the run.
    fn conclude(&mut self) -> Result<()> {
        let (mut why, was_connected) = (None, self.is_connected);
        // A frame may be on its way unless the device has been quiet for a while.
        let is_quiet = self.waiting.elapsed() >= 2 * PERIOD && !self.recorder.is_done();
        if was_connected {
            let looked = self.link.watch.look(true).and_then(|restart| {
                self.note_restart(restart);
                why = self.suspicion()?;
                Ok(())
            });
            looked.and(self.disconnect(why.take()))?;
        }
        let sent = self.link.watch.accepted();
        let missing_packets = self.link.feed.missing_packets(sent);
        let totals = &mut self.recorder.journal.totals;
        let counters = self
            .link
            .watch
            .counters()
            .into_iter()
            .filter(|&(_, count)| count > 0);
        let counters = counters.chain(
            missing_packets
                .filter(|_| self.args.frames.uc)
                .map(|count| ("missing_packets", count)),
        );
        totals.counters = counters.map(|(name, count)| (name.into(), count)).collect();

        if self.recorder.arrivals == 0 && !self.recorder.is_done() {
            bail!("no frame came; {}", self.link.hint());
        }
        let was_signalled = self.orders.was_signalled.load(Ordering::Relaxed);
        self.recorder.verdict(was_signalled)?;
        if is_quiet && was_connected && self.link.feed.has_unfinished_frame(sent) {
            let words =
                "packets were sent that are in no frame: before the first, or after the last";
            self.recorder.interrupt(&Break::new("unfinished", words));
            return Err(anyhow!(words));
        }
        Ok(())
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The main thread while the modules record: it starts and stops the devices, and decides the end.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{anyhow, Error, Result};

use super::gauge::{Gauge, Orders};
use super::hooks::Hooks;
use super::plan::Plan;
use super::report;
use crate::output;
use crate::signals::Signals;

const TICK: Duration = Duration::from_millis(50);
/// How long a start command may outlive the capture, and its failure still count.
const GRACE: Duration = Duration::from_secs(2);

pub type Recording<'scope> = ScopedJoinHandle<'scope, Result<()>>;

pub struct Supervisor<'a> {
    plan: &'a Plan,
    gauges: &'a [Gauge],
    orders: &'a Orders,
    signals: Signals,
    starts: Hooks<'a>,
    stops: Hooks<'a>,
    problems: Vec<Error>,
}

impl<'a> Supervisor<'a> {
    pub fn new(plan: &'a Plan, gauges: &'a [Gauge], orders: &'a Orders, signals: Signals) -> Self {
        let (starts, stops) = (Hooks::new("--start"), Hooks::new("--stop"));
        Self {
            plan,
            gauges,
            orders,
            signals,
            starts,
            stops,
            problems: Vec::new(),
        }
    }

    /// Returns all that went wrong.
    pub fn run(mut self, recordings: Vec<Recording>) -> Vec<Error> {
        let Self { plan, orders, .. } = self;
        plan.modules
            .iter()
            .for_each(|module| self.starts.add(module.run.start.as_ref()));
        self.starts.add(plan.start.as_ref());
        self.wait_until(|this| {
            let has_cause = this.signals.ask_to_end() || !this.problems.is_empty();
            let has_failed = |gauge: &Gauge| gauge.has_ended.load(Relaxed);
            has_cause
                || this.gauges.iter().any(has_failed)
                || this.gauges.iter().all(Gauge::wishes_to_end)
        });

        orders.is_ending.store(true, Relaxed);
        orders
            .was_signalled
            .store(self.signals.ask_to_end(), Relaxed);
        self.starts.cancel();
        self.stops.add(plan.stop.as_ref());
        plan.modules
            .iter()
            .for_each(|module| self.stops.add(module.run.stop.as_ref()));
        if !self.stops.is_idle() {
            self.wait_until(|this| this.stops.is_idle());
            // For the frames that are still on their way.
            let settle_ms = plan
                .modules
                .iter()
                .map(|module| module.frames.settle_ms)
                .max();
            let end = Instant::now() + Duration::from_millis(settle_ms.unwrap_or(0).into());
            self.wait_until(|_| Instant::now() >= end);
        }

        orders.end.store(true, Relaxed);
        self.wait_until(|_| recordings.iter().all(Recording::is_finished));
        let end = Instant::now() + GRACE;
        self.wait_until(|this| this.starts.is_idle() || Instant::now() >= end);
        for (recording, module) in recordings.into_iter().zip(&plan.modules) {
            let result = recording
                .join()
                .unwrap_or_else(|_| Err(anyhow!("its thread has died")));
            self.problems
                .extend(result.err().map(|error| module.named(error)));
        }
        self.problems
    }

    fn wait_until(&mut self, is_over: impl Fn(&Self) -> bool) {
        loop {
            if self.signals.insist() {
                self.give_up();
            }
            self.start_again();
            // The same signal from a terminal has ended a start command too.
            let started = self
                .starts
                .advance()
                .err()
                .filter(|_| !self.signals.ask_to_end());
            self.problems
                .extend(started.into_iter().chain(self.stops.advance().err()));
            if is_over(self) {
                return;
            }
            report::show_progress(self.plan, self.gauges);
            thread::park_timeout(TICK);
        }
    }

    fn start_again(&mut self) {
        for (gauge, module) in self.gauges.iter().zip(&self.plan.modules) {
            if gauge.is_set_up_again.swap(false, Relaxed) && !self.orders.is_ending.load(Relaxed) {
                // It may wait for a device that has since restarted.
                self.starts.leave_running();
                self.starts
                    .add(module.run.start.as_ref().or(self.plan.start.as_ref()));
            }
        }
    }

    /// For when a command or the output never comes back.
    fn give_up(&self) -> ! {
        let _ = report::show_summary(self.plan, self.gauges);
        output::note("a second signal has cut the capture short");
        std::process::exit(1)
    }
}

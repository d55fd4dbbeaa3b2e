// SPDX-License-Identifier: GPL-2.0

//! The tasklet, which takes completions from the device and hands them to the owner.

use super::{
    link::Link,
    Connection,
    Failure,
    Handler,
    Parcel,
    Sent, //
};
use crate::{
    os::{
        self,
        TaskletTarget, //
    },
    verbs::{
        Event,
        QueueEvents,
        POLL_BATCH, //
    }, //
};
use core::mem;
use kernel::sync::{
    atomic::{
        Full,
        Relaxed, //
    },
    Arc, //
};

/// The value of [`Connection::fatal_event`] that stands for none.
pub(super) const NO_EVENT: u32 = u32::MAX;

// The values of `Connection::notice`.
pub(super) const QUIET: u32 = 0;
/// A completion queue has used up its arming.
const NOTIFIED: u32 = 1;
/// A run is under way, and takes another turn if this changes.
const POLLING: u32 = 2;

/// For telling of a change of state, for arming and for the look after that.
const SPARE_TURNS: u32 = 3;

impl QueueEvents for Connection {
    fn completion(&self) {
        // A tasklet that is scheduled while it runs elsewhere spins until that has ended.
        if self.notice.xchg(NOTIFIED, Full) != POLLING && !self.alarm.ring_for_completion() {
            self.tasklet.schedule();
        }
    }

    fn fatal(&self, event: Event) {
        // Scheduling orders this before the tasklet's run.
        self.fatal_event.store(event.0, Relaxed);
        self.tasklet.schedule();
    }
}

enum Delivery {
    Received(Parcel),
    Sent(Sent),
}

/// What one turn under the lock leaves to be handed over outside it.
#[derive(Default)]
struct Batch {
    deliveries: [Option<Delivery>; POLL_BATCH],
    count: usize,
    state_changed: bool,
    has_room: bool,
    wake_sleepers: bool,
}

impl Batch {
    fn is_empty(&self) -> bool {
        self.count == 0 && !self.state_changed && !self.has_room
    }
}

/// One run of the tasklet, or one call of [`Connection::poll`].
struct Run {
    budget: usize,
    turns: u32,
    /// Out of the link from the first turn to the last.
    handler: Option<Arc<dyn Handler>>,
    /// Whether the budget ended it.
    unfinished: bool,
}

impl Link {
    fn next_delivery(&mut self) -> Option<Delivery> {
        while let Some(parcel) = self.arrived.pop_front() {
            if !self.life.is_closed() {
                return Some(Delivery::Received(parcel));
            }
            // Nobody will read it, and a peer that waits for room may not read what we still send.
            self.recycle(parcel.buffer);
        }
        self.retire().map(Delivery::Sent)
    }

    /// Polls up to `allowance` completions, moves the backlog on, and fills `batch`. Returns the cost.
    fn gather(&mut self, allowance: usize, batch: &mut Batch) -> usize {
        let polled = self.collect(allowance, true);
        self.post_backlog();
        for place in batch.deliveries.iter_mut().take(allowance) {
            let Some(delivery) = self.next_delivery() else {
                break;
            };
            *place = Some(delivery);
            batch.count += 1;
        }
        if self.life.is_closed() {
            self.post_backlog();
        }
        // The owner must have everything before it can see the end, so that takes a turn of its own.
        batch.state_changed = batch.count == 0 && self.settle();
        batch.has_room = !self.backlog.is_full() && mem::take(&mut self.room_wanted);
        batch.wake_sleepers = self.sleepers > 0;
        polled.max(batch.count)
    }
}

impl Connection {
    pub(super) fn note_fatal_event(&self, link: &mut Link) {
        if self.fatal_event.load(Relaxed) != NO_EVENT {
            let event = Event(self.fatal_event.xchg(NO_EVENT, Relaxed));
            link.life.fail(Failure::Event(event));
        }
    }

    /// Does the tasklet's work here and now, and returns how many calls of the handler that made.
    ///
    /// It works in any context, and never waits: if another CPU is at that work, it returns 0. A hard
    /// interrupt must not loop on it, since the work may be under way beneath that interrupt.
    pub fn poll(self: &Arc<Self>) -> usize {
        // A poller that lost its CPU would hold up every other.
        os::without_softirqs(|| self.work())
    }

    /// Brings the count of arrivals up to date with the device, even while another CPU polls.
    pub(crate) fn count_arrivals(self: &Arc<Self>) {
        let found = (0..self.config.receive_buffers().div_ceil(POLL_BATCH))
            .take_while(|_| self.with_link(|link| link.collect(POLL_BATCH, false)) > 0)
            .count();
        // A poller that has just ended saw none of these, and no event would bring another.
        if found > 0 {
            self.poll();
        }
    }

    fn work(self: &Arc<Self>) -> usize {
        let mut run = Run {
            budget: self.config.poll_budget as usize,
            turns: 0,
            handler: None,
            unfinished: false,
        };
        let (mut batch, mut calls) = (Batch::default(), 0);
        loop {
            self.with_link(|link| self.take_turn(link, &mut run, &mut batch));
            if let Some(handler) = &run.handler {
                calls += self.hand_over(&**handler, &mut batch);
            }
            if mem::take(&mut batch.wake_sleepers) {
                self.progress.notify_all();
            }
            if run.handler.is_none() {
                break;
            }
        }
        if run.unfinished {
            self.tasklet.schedule();
        }
        calls
    }

    fn take_notice(&self, link: &mut Link, next: u32) {
        if self.notice.xchg(next, Full) == NOTIFIED {
            (link.sends_armed, link.receives_armed) = (false, false);
        }
    }

    /// A run ends with a turn that finds nothing, so it also does the work of any that it shut out.
    fn take_turn(&self, link: &mut Link, run: &mut Run, batch: &mut Batch) {
        if run.handler.is_none() {
            run.handler = link.handler.take();
            if run.handler.is_none() {
                return;
            }
            link.counters.poll_runs += 1;
        }
        link.handed_back = link.backlog.retired();
        self.take_notice(link, POLLING);
        self.note_fatal_event(link);

        let allowance = POLL_BATCH.min(run.budget);
        run.turns += 1;
        // Turns that cost nothing must not go on for ever either.
        if allowance == 0 || run.turns > self.config.poll_budget + SPARE_TURNS {
            run.unfinished = true;
            link.counters.budget_reached += 1;
            link.post_backlog();
            self.take_notice(link, QUIET);
        } else {
            let cost = link.gather(allowance, batch);
            run.budget -= cost.min(allowance);
            // While completions keep coming, the queues are not armed.
            if !batch.is_empty()
                || !link.arrived.is_empty()
                || cost >= allowance
                || link.arm()
                || self.notice.cmpxchg(POLLING, QUIET, Full).is_err()
            {
                return;
            }
        }
        link.handed_back = link.backlog.retired();
        link.handler = run.handler.take();
        batch.wake_sleepers = link.sleepers > 0;
    }

    fn hand_over(self: &Arc<Self>, handler: &dyn Handler, batch: &mut Batch) -> usize {
        if batch.is_empty() {
            return 0;
        }
        let calls = mem::take(&mut batch.count)
            + usize::from(batch.has_room)
            + usize::from(batch.state_changed);
        for delivery in batch.deliveries.iter_mut().map_while(Option::take) {
            match delivery {
                Delivery::Received(parcel) if self.is_closed() => self.recycle(parcel),
                Delivery::Received(parcel) => handler.received(self, parcel),
                Delivery::Sent(sent) => handler.sent(self, sent),
            }
        }
        if mem::take(&mut batch.has_room) {
            handler.has_room(self);
        }
        if mem::take(&mut batch.state_changed) {
            handler.state_changed(self);
        }
        handler.batch_ended(self);
        self.alarm.ring_for_news();
        calls
    }
}

impl TaskletTarget for Connection {
    fn run(this: &Arc<Self>) {
        this.work();
    }
}

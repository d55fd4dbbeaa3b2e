// SPDX-License-Identifier: GPL-2.0

//! The adapter itself: its objects, its rules and the wire between its queue pairs.
//!
//! All of it lives under one spinlock and never calls a consumer. It asks for interrupts through
//! [`Model::take_signals`], and the provider fetches the [`Notice`]s from there. Objects name each
//! other by numbers, which are unique across all kinds but regions.
//!
//! [`Model`] holds the objects, whose files know nothing of it. `completion`, `engine`, `iwarp`,
//! `memory`, `port`, `post`, `states` and `transfer` have what it does with them.

#![forbid(unsafe_code)]

mod completion;
mod completion_queue;
mod engine;
mod fault;
#[cfg(CONFIG_KUNIT = "y")]
mod fixture;
mod iwarp;
mod keys;
mod memory;
mod monitor;
mod port;
mod post;
pub(crate) mod profile;
mod queue_pair;
mod quirk;
mod region;
mod request;
mod ring;
mod states;
mod stream;
#[cfg(CONFIG_KUNIT = "y")]
mod tests;
mod transfer;
mod work_queue;

pub(crate) use completion_queue::{
    Completion,
    CompletionQueue,
    Notice,
    Queue, //
};
pub(crate) use monitor::Countdown;
pub(crate) use queue_pair::{
    Attachments,
    QueuePair,
    SharedQueue,
    TICK_MS, //
};
pub(crate) use quirk::Quirk;
pub(crate) use region::{
    Bus,
    Region, //
};
pub(crate) use request::{
    Extra,
    Registration,
    Remote,
    Request,
    Segment,
    Work, //
};
pub(crate) use states::Change;
pub(crate) use stream::{
    CmEvent,
    CmId,
    ConnParam, //
};

use crate::sys;
use core::mem;
use kernel::{
    prelude::*,
    rbtree::RBTree, //
};
use keys::OldKeys;
use monitor::Monitor;
use profile::{
    Profile,
    MAX_QUEUES,
    PKEYS, //
};
use ring::Ring;
use work_queue::WorkQueue;

/// Queue pair numbers and the indices of keys have 24 bits. Queue pairs 0 and 1 are special.
const NUMBERS: core::ops::Range<u32> = 2..1 << 24;

/// Which send queues make no progress, not even in a flush.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stall {
    None,
    One(u32),
    All,
}

/// What the model wants of the provider.
#[derive(Default)]
pub(crate) struct Signals {
    pub(crate) interrupt: bool,
    /// One call of [`Model::tick`].
    pub(crate) tick: bool,
}

pub(crate) struct Model {
    profile: &'static Profile,
    bus: KBox<dyn Bus>,
    qps: RBTree<u32, QueuePair>,
    completion_queues: RBTree<u32, CompletionQueue>,
    shared_queues: RBTree<u32, SharedQueue>,
    regions: RBTree<u32, Region>,
    old_keys: OldKeys,
    listeners: RBTree<u32, KBox<dyn CmId>>,
    domains: u32,
    queues: u32,
    last_number: u32,
    notices: Ring<(u32, Notice)>,
    signals: Signals,
    ticking: bool,
    stall: Stall,
    dead: bool,
    link_up: bool,
    pkeys: [u16; PKEYS as usize],
    /// The last byte of each transfer arrives wrong.
    pub(crate) corrupts: bool,
    pub(crate) monitor: Monitor,
}

impl Model {
    pub(crate) fn new(profile: &'static Profile, bus: KBox<dyn Bus>) -> Result<Self> {
        Ok(Self {
            profile,
            bus,
            qps: RBTree::new(),
            completion_queues: RBTree::new(),
            shared_queues: RBTree::new(),
            regions: RBTree::new(),
            old_keys: OldKeys::new()?,
            listeners: RBTree::new(),
            domains: 0,
            queues: 0,
            last_number: NUMBERS.start,
            // A queue has at most an error and one other thing to tell.
            notices: Ring::new(2 * MAX_QUEUES)?,
            signals: Signals::default(),
            ticking: false,
            stall: Stall::None,
            dead: false,
            link_up: true,
            pkeys: [u16::MAX, 0],
            corrupts: false,
            monitor: Monitor::default(),
        })
    }

    pub(crate) fn take_signals(&mut self) -> Signals {
        mem::take(&mut self.signals)
    }

    /// A verb that needs the firmware's answer.
    fn command(&mut self, verb: &'static str) -> Result {
        self.monitor.verb(verb)?;
        (!self.dead).then_some(()).ok_or(EIO)
    }

    fn fresh_number(&mut self) -> Result<u32> {
        let mut numbers = Iterator::chain(self.last_number + 1..NUMBERS.end, NUMBERS);
        let number = numbers.find(|number| {
            self.qps.get(number).is_none()
                && self.completion_queues.get(number).is_none()
                && self.shared_queues.get(number).is_none()
                && self.regions.get(number).is_none()
                && self.listeners.get(number).is_none()
        });
        self.last_number = number.ok_or(ENOMEM)?;
        Ok(self.last_number)
    }

    /// Lets `verb` make a queue, and returns the number under which it must be added.
    pub(crate) fn admit_queue(&mut self, verb: &'static str) -> Result<u32> {
        self.command(verb)?;
        if self.queues == MAX_QUEUES {
            return Err(ENOMEM);
        }
        self.fresh_number()
    }

    pub(crate) fn add_domain(&mut self) -> Result {
        self.command("alloc_pd")?;
        self.domains += 1;
        Ok(())
    }

    pub(crate) fn remove_domain(&mut self, domain: usize) {
        self.old_keys.forget_domain(domain);
        self.domains = self.domains.saturating_sub(1);
    }

    /// How many objects of each kind there are.
    pub(crate) fn object_counts(&self) -> [(&'static str, usize); 6] {
        [
            ("pd", self.domains as usize),
            ("cq", self.completion_queues.iter().count()),
            ("qp", self.qps.iter().count()),
            ("srq", self.shared_queues.iter().count()),
            ("mr", self.regions.iter().count()),
            ("listeners", self.listeners.iter().count()),
        ]
    }

    pub(crate) fn state_of(&self, number: u32) -> Result<sys::ib_qp_state> {
        Ok(self.qps.get(&number).ok_or(EINVAL)?.state)
    }

    /// The queue from which `pair` takes its receives, and the domain of their keys.
    fn receives_of<'a>(&'a self, qp: &'a QueuePair) -> (&'a WorkQueue<u64>, usize) {
        match qp
            .attached
            .shared_queue
            .and_then(|number| self.shared_queues.get(&number))
        {
            Some(shared) => (&shared.receives, shared.domain),
            None => (&qp.receives, qp.attached.domain),
        }
    }

    /// Calls `step` with the number of each queue pair.
    fn for_each_qp(&mut self, mut step: impl FnMut(&mut Self, u32)) {
        let mut from = 0;
        while let Some(number) = self.qps.cursor_lower_bound(&from).map(|at| *at.current().0) {
            step(self, number);
            from = number + 1;
        }
    }

    /// To be called when every client has let go of the device.
    pub(crate) fn unplugged(&mut self) {
        if self.object_counts().iter().any(|&(_, count)| count > 0) {
            self.monitor.violated("objects outlive their device");
        }
        (self.dead, self.stall) = (false, Stall::None);
    }
}

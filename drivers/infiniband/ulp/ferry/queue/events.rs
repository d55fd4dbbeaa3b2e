// SPDX-License-Identifier: GPL-2.0

//! Who is to look at a connection next: the tasklet, a task that watches it, or the worker.
//!
//! One atomic word says what is pending, whether somebody polls, and who watches.

use crate::{
    os::{
        Tasklet,
        WaitQueue,
        Worker, //
    },
    verbs::Side, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// That side's CQ has used up its arming.
pub(super) const SEND_EVENT: u32 = 1 << 0;
pub(super) const RECEIVE_EVENT: u32 = 1 << 1;
/// There is some other reason to poll.
const SCHEDULED: u32 = 1 << 2;
const PENDING: u32 = SEND_EVENT | RECEIVE_EVENT | SCHEDULED;
/// Somebody polls, and goes on until nothing is pending.
const POLLING: u32 = 1 << 3;
/// A task sleeps on that side's wait queue, and polls in place of the tasklet.
const SEND_WATCHED: u32 = 1 << 4;
const RECEIVE_WATCHED: u32 = 1 << 5;

fn watched(side: Side) -> u32 {
    if side == Side::Send {
        SEND_WATCHED
    } else {
        RECEIVE_WATCHED
    }
}

/// Every method works in any context.
#[pin_data]
pub(crate) struct Events {
    word: Atomic<u32>,
    #[pin]
    pub(crate) tasklet: Tasklet,
    pub(crate) worker: Arc<Worker>,
    /// Woken when sends have ended, or the state has changed.
    #[pin]
    pub(crate) progress: WaitQueue,
    /// Woken when the owner has news.
    #[pin]
    pub(crate) readers: WaitQueue,
}

impl Events {
    pub(super) fn new(worker: Arc<Worker>) -> impl PinInit<Self> {
        pin_init!(Self {
            word: Atomic::new(0),
            tasklet <- Tasklet::new(),
            worker,
            progress <- WaitQueue::new(),
            readers <- WaitQueue::new(),
        })
    }

    /// Returns the old word.
    fn update(&self, change: impl Fn(u32) -> u32) -> u32 {
        let mut old = self.word.load(Relaxed);
        while let Err(now) = self.word.cmpxchg(old, change(old), Full) {
            old = now;
        }
        old
    }

    pub(crate) fn waiters(&self, side: Side) -> &WaitQueue {
        if side == Side::Send {
            &self.progress
        } else {
            &self.readers
        }
    }

    /// Has somebody poll soon.
    pub(crate) fn schedule(&self) {
        self.raise(SCHEDULED);
    }

    pub(super) fn raise(&self, event: u32) {
        let old = self.update(|word| word | event);
        let sides = match event {
            SEND_EVENT => [Side::Send, Side::Receive],
            _ => [Side::Receive, Side::Send],
        };
        match sides.into_iter().find(|&side| old & watched(side) != 0) {
            _ if old & POLLING != 0 => {}
            // It has to run anyway, and that can save a switch to `ksoftirqd`.
            Some(side) => self.waiters(side).wake_all(),
            None => self.tasklet.schedule(),
        }
    }

    /// Returns false if somebody else polls, who then takes another turn.
    pub(crate) fn begin_polling(&self) -> bool {
        self.update(|word| word | POLLING | SCHEDULED) & POLLING == 0
    }

    /// As [`Events::begin_polling`], for good.
    pub(crate) fn stop_polling(&self) -> bool {
        self.update(|word| word | POLLING) & POLLING == 0
    }

    /// Returns whether the send CQ, and whether the receive CQ, has used up its arming.
    pub(crate) fn take_pending(&self) -> (bool, bool) {
        let old = self.update(|word| word & !PENDING);
        (old & SEND_EVENT != 0, old & RECEIVE_EVENT != 0)
    }

    /// Fails, and changes nothing, if more is pending.
    pub(crate) fn end_polling(&self) -> bool {
        self.update(|word| {
            if word & PENDING == 0 {
                word & !POLLING
            } else {
                word
            }
        }) & PENDING
            == 0
    }

    /// Leaves what is left to the tasklet.
    pub(crate) fn defer_polling(&self) {
        self.update(|word| word & !POLLING);
        self.tasklet.schedule();
    }

    /// Returns false if another task watches that side.
    pub(crate) fn begin_watching(&self, side: Side) -> bool {
        self.update(|word| word | watched(side)) & watched(side) == 0
    }

    /// Whether a watcher has to poll.
    pub(crate) fn needs_polling(&self) -> bool {
        let word = self.word.load(Relaxed);
        word & PENDING != 0 && word & POLLING == 0
    }

    /// The caller must then see to [`Events::needs_polling`].
    pub(crate) fn end_watching(&self, side: Side) {
        self.update(|word| word & !watched(side));
    }
}

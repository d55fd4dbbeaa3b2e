// SPDX-License-Identifier: GPL-2.0

//! A program's receives, on a connection that has no receive buffers of its own.
//!
//! On the paced wire each is posted behind a *head* of ours, which takes the frame's header. A control
//! frame uses up whichever receive is next and touches only its head, so that one is posted again, and
//! [`CONTROL_WINDOW`] of them are never credits. Until the program has given that many, *bare* heads
//! stand in. Data must not land in those, so probes use them up before the first credit is granted.

use super::{
    arrivals::Arrivals,
    Config,
    Failure,
    Link,
    LinkState,
    Summary, //
};
use crate::{
    mem::Ring,
    uapi,
    verbs::{
        Buffer,
        Extra,
        Landing,
        Ranges,
        ReceiveQueue,
        Status, //
    },
    wire::{
        Violation,
        CONTROL_WINDOW, //
    }, //
};
use kernel::prelude::*;

static_assert!(CONTROL_WINDOW == uapi::FERRY_SPARE_RECEIVES);

pub(crate) struct Landings {
    /// Those that the device does not have yet, with no head.
    waiting: Ring<Landing>,
    pub(crate) heads: KVVec<Buffer>,
    /// The most segments that one may have, its head included.
    segments: usize,
    /// How many of the program's the device has, and how many bare heads.
    posted: u32,
    bare: u32,
    /// Credits that the peer has not used.
    granted: u32,
    /// Whether there may be something to post or to grant.
    pub(super) is_due: bool,
}

impl Landings {
    pub(super) fn new(config: &Config, segments: usize) -> Result<KBox<Self>> {
        let this = Self {
            waiting: Ring::with_capacity(config.recv_depth as usize)?,
            heads: KVVec::with_capacity(config.heads(), GFP_KERNEL_ACCOUNT)?,
            segments,
            posted: 0,
            bare: 0,
            granted: 0,
            is_due: true,
        };
        Ok(KBox::new(this, GFP_KERNEL_ACCOUNT)?)
    }

    /// Takes a receive, while `ended` of them wait to be reaped.
    pub(super) fn accept(&mut self, now: Summary, landing: Landing, ended: usize) -> Result {
        // A wire that is not agreed yet may turn out to be paced.
        let (mut segments, mut len) = (usize::from(!now.is(Summary::RAW)), 0);
        for range in landing.ranges.iter() {
            range.is_writable().then_some(()).ok_or(EACCES)?;
            (segments, len) = (segments + 1, len + range.len() as u64);
        }
        if segments > self.segments || len > uapi::FERRY_MAX_REGION.into() {
            return Err(ERANGE);
        } else if len < now.max_message() as u64 {
            return Err(EMSGSIZE);
        } else if self.waiting.len() + self.posted as usize + ended >= self.waiting.capacity() {
            return Err(EAGAIN);
        }
        self.wait(landing);
        Ok(())
    }

    fn wait(&mut self, landing: Landing) {
        self.waiting.push_with(|| landing);
        self.is_due = true;
    }

    /// Posts one chain. Returns whether more are left.
    #[inline(never)]
    pub(super) fn fill(
        &mut self,
        link: &Link,
        queue: &mut ReceiveQueue,
        arrivals: &mut Arrivals,
    ) -> Result<bool> {
        let now = link.summary();
        // Until then it is not known whether they need heads.
        if !now.has_wire() {
            return Ok(false);
        }
        let paced = now.is(Summary::PACED);
        while let Some(revoked) = self.pop_revoked() {
            arrivals.cancel(revoked.tag);
            link.events.schedule();
        }
        queue.post(|| {
            let mut landing = if self.waiting.is_empty() && paced && self.lacks_bare() {
                self.bare += 1;
                Landing::default()
            } else {
                (!self.waiting.get_mut(0)?.is_revoked()).then(|| self.posted += 1)?;
                self.waiting.pop_front()?
            };
            landing.head = paced.then(|| self.heads.pop()).flatten();
            Some(landing)
        })?;
        Ok(!self.waiting.is_empty() || (paced && self.lacks_bare()))
    }

    fn pop_revoked(&mut self) -> Option<Landing> {
        (self.waiting.get_mut(0)?.is_revoked()).then(|| self.waiting.pop_front())?
    }

    fn lacks_bare(&self) -> bool {
        self.posted + self.bare < CONTROL_WINDOW
    }

    /// All that waited has been posted. Returns whether the peer is due a frame.
    pub(super) fn grant(&mut self, link: &mut LinkState) -> bool {
        let surplus = self.posted.saturating_sub(CONTROL_WINDOW + self.granted);
        link.pacer_mut().is_some_and(|pacer| {
            if self.bare == 0 {
                self.granted += surplus;
                pacer.grant(surplus);
            } else {
                pacer.grant(0);
                if surplus > 0 {
                    pacer.probe();
                }
            }
            pacer.next(false, false).is_some()
        })
    }

    /// Counts one as back from the device. Returns it, unless it was only a head.
    fn take_back(&mut self, mut landing: Landing) -> Option<Landing> {
        if let Some(head) = landing.head.take() {
            // There is room for all.
            drop(self.heads.push_within_capacity(head));
            self.is_due = true;
        }
        if matches!(landing.ranges, Ranges::None) {
            self.bare = self.bare.saturating_sub(1);
            return None;
        }
        self.posted = self.posted.saturating_sub(1);
        Some(landing)
    }

    /// Files up to `most` completions, and returns their number.
    #[inline(never)]
    pub(super) fn collect(
        &mut self,
        link: &Link,
        now: Summary,
        (queue, most): (&mut ReceiveQueue, usize),
        arrivals: &mut Arrivals,
    ) -> Result<usize> {
        queue.poll(most, |landing, status, extra| {
            self.file(link, now, arrivals, (landing, status, extra))
        })
    }

    /// Files one that the device has finished with.
    pub(super) fn file(
        &mut self,
        link: &Link,
        now: Summary,
        arrivals: &mut Arrivals,
        (landing, status, extra): (Landing, Status, Extra),
    ) {
        let is_bare = matches!(landing.ranges, Ranges::None);
        if is_bare && Failure::Receive(status).errno() == EOVERFLOW {
            link.fail(Failure::Protocol(Violation::Overrun));
        }
        let message = arrivals.inspect_landing(link, now, &landing, status, extra);
        match (self.take_back(landing), message) {
            (Some(landing), Some(len)) => {
                self.granted = self.granted.saturating_sub(1);
                arrivals.land(landing.tag, len, extra);
            }
            (Some(landing), None) if arrivals.discarding => arrivals.cancel(landing.tag),
            (Some(landing), None) => self.wait(landing),
            // Only after close, when revoked receives have left credits with no memory behind them.
            (None, Some(_)) => link.fail(Failure::Local),
            (None, None) => {}
        }
    }

    /// Keeps one that a queue pair had, and that was never connected.
    pub(super) fn keep(&mut self, landing: Landing) {
        if let Some(landing) = self.take_back(landing) {
            self.wait(landing);
        }
    }

    /// Cancels up to `most` of those that wait. Returns whether more are left.
    pub(super) fn cancel(&mut self, arrivals: &mut Arrivals, most: usize) -> bool {
        for landing in (0..most).map_while(|_| self.waiting.pop_front()) {
            arrivals.cancel(landing.tag);
        }
        !self.waiting.is_empty()
    }
}

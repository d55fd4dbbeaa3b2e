// SPDX-License-Identifier: GPL-2.0

//! A program's receives, on a connection that has no receive buffers of its own.
//!
//! On the paced wire each is posted behind a *head* of ours, which takes the frame's header. A control
//! frame uses up whichever receive is next and touches only its head, so that one is posted again, and
//! [`CONTROL_WINDOW`] of them are never credits. Until the program has given that many, *bare* heads
//! stand in. Data must not land in those, so probes use them up before the first credit is granted.
//!
//! Closing revokes the program's memory. While sends are left, a peer that waits for room must still get
//! some, so *sinks* of ours then take the place of its receives, which count as bare from there on.

use super::{
    arrivals::Arrivals,
    Config,
    Failure,
    Link,
    LinkState,
    Summary,
    SINKS, //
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
        RegionRange,
        Status, //
    },
    wire::{
        Violation,
        CONTROL_WINDOW, //
    }, //
};
use kernel::prelude::*;

static_assert!(CONTROL_WINDOW == uapi::FERRY_SPARE_RECEIVES);

/// Tells a sink from a bare head. Neither has ranges.
const SINK_TAG: u64 = 1;

pub(crate) struct Landings {
    /// Those that the device does not have yet.
    waiting: Ring<Landing>,
    pub(crate) heads: KVVec<Buffer>,
    /// The most of the program's, and the most that the device can have of any kind.
    depth: usize,
    slots: u32,
    /// The most segments that one may have, its head included.
    segments: usize,
    has_heads: bool,
    /// How many the device has that data may land in, and how many others.
    posted: u32,
    bare: u32,
    /// Credits that the peer has not used.
    granted: u32,
    pub(crate) has_sinks: bool,
    /// Whether there may be something to post or to grant.
    pub(super) is_due: bool,
}

fn is_programs(landing: &Landing) -> bool {
    !matches!(landing.ranges, Ranges::None)
}

impl Landings {
    pub(super) fn new(config: &Config, segments: usize) -> Result<KBox<Self>> {
        let depth = config.recv_depth as usize;
        let this = Self {
            waiting: Ring::with_capacity(depth.max(SINKS))?,
            heads: KVVec::with_capacity(config.heads(), GFP_KERNEL_ACCOUNT)?,
            depth,
            slots: depth.max(config.heads()) as u32,
            segments,
            has_heads: config.heads() > 0,
            posted: 0,
            bare: 0,
            granted: 0,
            has_sinks: false,
            is_due: true,
        };
        Ok(KBox::new(this, GFP_KERNEL_ACCOUNT)?)
    }

    /// Takes a receive, while `ended` of them wait to be reaped.
    pub(super) fn accept(&mut self, now: Summary, landing: Landing, ended: usize) -> Result {
        // A wire that is not agreed yet may turn out to be paced.
        let (mut segments, mut len) = (usize::from(self.has_heads && !now.is(Summary::RAW)), 0);
        for range in landing.ranges.iter() {
            range.is_valid().then_some(()).ok_or(ENOENT)?;
            range.is_writable().then_some(()).ok_or(EACCES)?;
            (segments, len) = (segments + 1, len + range.len() as u64);
        }
        if segments > self.segments || len > uapi::FERRY_MAX_REGION.into() {
            return Err(ERANGE);
        } else if len < now.max_message() as u64 {
            return Err(EMSGSIZE);
        } else if self.waiting.len() + self.posted as usize + ended >= self.depth {
            return Err(EAGAIN);
        }
        self.wait(landing);
        Ok(())
    }

    /// Takes full-sized buffers, for a connection that is closed and has none of the program's waiting.
    pub(crate) fn add_sinks(&mut self, sinks: impl Iterator<Item = Buffer>) {
        (self.bare, self.posted, self.has_sinks) = (self.bare + self.posted, 0, true);
        for buffer in sinks {
            self.wait(Landing {
                head: Some(buffer),
                tag: SINK_TAG,
                ..Landing::default()
            });
        }
    }

    fn wait(&mut self, landing: Landing) {
        self.waiting.push_with(|| landing);
        self.is_due = true;
    }

    pub(super) fn waits_for(&mut self, range: &RegionRange) -> bool {
        (self.waiting.iter_mut()).any(|landing| landing.shares_region_with(range))
    }

    /// Posts one chain. Returns whether more are left.
    #[inline(never)]
    pub(super) fn fill(&mut self, now: Summary, queue: &mut ReceiveQueue) -> Result<bool> {
        // Until then it is not known whether they need heads.
        if !now.has_wire() {
            return Ok(false);
        }
        let paced = now.is(Summary::PACED);
        queue.post(|| {
            self.has_next(paced).then_some(())?;
            let next = self.waiting.pop_front();
            self.posted += u32::from(next.is_some());
            self.bare += u32::from(next.is_none());
            let mut landing = next.unwrap_or_default();
            if paced && landing.head.is_none() {
                landing.head = self.heads.pop();
            }
            Some(landing)
        })?;
        Ok(self.has_next(paced))
    }

    fn has_next(&self, paced: bool) -> bool {
        let all = self.posted + self.bare;
        (!self.waiting.is_empty() && all < self.slots) || (paced && all < CONTROL_WINDOW)
    }

    /// All that could be has been posted. Returns whether the peer is due a frame.
    pub(super) fn grant(&mut self, link: &mut LinkState) -> bool {
        let surplus = self.posted.saturating_sub(CONTROL_WINDOW + self.granted);
        link.pacer_mut().is_some_and(|pacer| {
            if self.bare == 0 {
                self.granted += surplus;
                pacer.grant(surplus);
            } else {
                pacer.grant(0);
                if surplus > 0 || self.has_sinks {
                    pacer.probe();
                }
            }
            pacer.next(false, false).is_some()
        })
    }

    /// Counts one as back from the device. Returns it, unless it was bare.
    fn take_back(&mut self, mut landing: Landing) -> Option<Landing> {
        let is_sink = !is_programs(&landing) && landing.tag == SINK_TAG;
        if let Some(head) = landing.head.take_if(|_| !is_sink) {
            // There is room for all.
            drop(self.heads.push_within_capacity(head));
            self.is_due = true;
        }
        if is_sink || (is_programs(&landing) && !self.has_sinks) {
            self.posted = self.posted.saturating_sub(1);
            return Some(landing);
        }
        self.bare = self.bare.saturating_sub(1);
        None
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
        if !is_programs(&landing) && Failure::Receive(status).errno() == EOVERFLOW {
            link.fail(Failure::Protocol(Violation::Overrun));
        }
        let message = arrivals.inspect_landing(link, now, &landing, status, extra);
        self.granted = self.granted.saturating_sub(message.is_some().into());
        let Some(landing) = self.take_back(landing) else {
            return;
        };
        match message {
            _ if self.has_sinks => self.wait(landing),
            Some(len) => arrivals.land(landing.tag, len, extra),
            None if arrivals.discarding || landing.is_revoked() => arrivals.cancel(landing.tag),
            None => self.wait(landing),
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

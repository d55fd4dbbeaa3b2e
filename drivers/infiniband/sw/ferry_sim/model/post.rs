// SPDX-License-Identifier: GPL-2.0

//! What is checked when a request is posted.

use super::{
    ledger::Ledger,
    profile::{
        Atomics,
        Fatal,
        Profile, //
    },
    work_queue::{
        Data,
        WorkQueue, //
    },
    Bus,
    Extra,
    Model,
    Queue,
    Request,
    Segment,
    Work, //
};
use crate::sys;
use core::mem;
use kernel::prelude::*;

fn check_work(profile: &Profile, ledger: &mut Ledger, work: &Work, segments: usize) -> Result {
    if work.is_atomic() {
        let error = if profile.atomics == Atomics::Refused {
            EOPNOTSUPP
        } else {
            EINVAL
        };
        ledger.require(
            profile.atomics == Atomics::Working,
            error,
            "an atomic is posted",
        )?;
    }
    let immediate = matches!(work.extra(), Extra::Immediate(_));
    ledger.require(
        !(immediate && profile.iwarp),
        EINVAL,
        "an immediate value is posted on iWARP",
    )?;
    let fits = !matches!(work, Work::Read(_)) || segments <= profile.read_segments as usize;
    ledger.require(fits, EINVAL, "a READ has too many segments")
}

fn copy_inline(bus: &dyn Bus, list: &[Segment], mut room: &mut [u8]) -> Option<()> {
    for segment in list {
        let (part, rest) = room.split_at_mut_checked(segment.length as usize)?;
        bus.read_virtual(segment.addr, part)?;
        room = rest;
    }
    Some(())
}

fn push_receive(
    ledger: &mut Ledger,
    queue: &mut WorkQueue<u64>,
    id: u64,
    list: &[Segment],
) -> Result {
    ledger.require(!queue.is_full(), ENOMEM, "a receive queue overflows")?;
    ledger.require(
        queue.push(id, list).is_some(),
        EINVAL,
        "a receive has too many segments",
    )
}

impl Model {
    fn begin_post(&mut self, verb: &'static str) -> Result {
        self.ledger.verb(verb)?;
        if self.dead && self.profile.fatal == Fatal::Silent {
            return Err(EIO);
        }
        Ok(())
    }

    /// Adds a request, which waits for [`Model::ring_doorbell`].
    pub(crate) fn post_send(&mut self, number: u32, request: Request, list: &[Segment]) -> Result {
        self.begin_post("post_send")?;
        let (pair, ledger) = (self.pairs.get_mut(&number).ok_or(EINVAL)?, &mut self.ledger);
        let ready = pair.flushed || pair.state >= sys::IB_QPS_RTS;
        ledger.require(ready, EINVAL, "a send is posted before RTS")?;
        check_work(self.profile, ledger, &request.work, list.len())?;
        let known = !request.invalidates_sink || self.profile.iwarp;
        ledger.require(known, EINVAL, "a READ with invalidate is posted on RoCE")?;
        let queue = &mut pair.sends;
        ledger.require(!queue.is_full(), ENOMEM, "a send queue overflows")?;
        ledger.require(
            list.len() <= queue.max_segments,
            EINVAL,
            "a send has too many segments",
        )?;
        if !request.inline {
            return queue.push(request, list).ok_or(EINVAL);
        }
        let carries_data = !request.work.fetches() && !request.work.is_local();
        ledger.require(
            carries_data,
            EINVAL,
            "a request that sends no data is inline",
        )?;
        let len = Data::Segments(list).len();
        ledger.require(len <= queue.max_inline, ENOMEM, "inline data is too long")?;
        let copied = queue.push_inline(request, len, |room| copy_inline(&*self.bus, list, room));
        ledger.require(
            copied.is_some(),
            EFAULT,
            "inline data is not at a kernel address",
        )
    }

    /// Adds a receive, which waits for [`Model::ring_doorbell`].
    pub(crate) fn post_receive(&mut self, number: u32, id: u64, list: &[Segment]) -> Result {
        self.begin_post("post_recv")?;
        let (pair, ledger) = (self.pairs.get_mut(&number).ok_or(EINVAL)?, &mut self.ledger);
        ledger.require(
            pair.state != sys::IB_QPS_RESET,
            EINVAL,
            "a receive is posted in RESET",
        )?;
        push_receive(ledger, &mut pair.receives, id, list)
    }

    /// Returns a completion queue whose handler the poster must call before it returns.
    pub(crate) fn ring_doorbell(&mut self, number: u32, queue: Queue) -> Option<u32> {
        let pair = self.pairs.get(&number)?;
        if !pair.flushed {
            self.run(if queue == Queue::Send {
                number
            } else {
                pair.path.peer
            });
            return None;
        }
        let target = pair.completes_on(queue);
        self.flush(number);
        (self.profile.iwarp && self.silence(target)).then_some(target)
    }

    pub(crate) fn post_shared(&mut self, number: u32, id: u64, list: &[Segment]) -> Result {
        self.begin_post("post_srq_recv")?;
        let shared = self.shared_queues.get_mut(&number).ok_or(EINVAL)?;
        push_receive(&mut self.ledger, &mut shared.receives, id, list)?;
        if mem::take(&mut shared.starved) {
            self.for_each_pair(Self::run);
        }
        Ok(())
    }
}

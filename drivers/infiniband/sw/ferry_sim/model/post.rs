// SPDX-License-Identifier: GPL-2.0

//! What is checked when a request is posted.

use super::{
    monitor::Monitor,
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
    QueuePair,
    Quirk,
    Request,
    Segment,
    Work, //
};
use crate::sys;
use core::mem;
use kernel::prelude::*;

fn check_work(profile: &Profile, monitor: &mut Monitor, work: &Work, segments: usize) -> Result {
    if work.is_atomic() {
        let error = if profile.atomics == Atomics::Refused {
            EOPNOTSUPP
        } else {
            EINVAL
        };
        monitor.require(
            profile.atomics == Atomics::Working,
            error,
            "an atomic is posted",
        )?;
    }
    let immediate = matches!(work.extra(), Extra::Immediate(_));
    monitor.require(
        !(immediate && profile.iwarp),
        EINVAL,
        "an immediate value is posted on iWARP",
    )?;
    let invalidates = matches!(work, Work::Invalidate(_));
    monitor.require(
        !(invalidates && profile.has(Quirk::NoLocalInvalidate)),
        EINVAL,
        "a local invalidation is posted",
    )?;
    let lacks = matches!(work, Work::Read(_)) && segments == 0;
    monitor.require(
        !(lacks && profile.has(Quirk::ReadNeedsSegment)),
        EINVAL,
        "a READ has no segment",
    )?;
    let fits = !matches!(work, Work::Read(_)) || segments <= profile.read_segments as usize;
    monitor.require(fits, EINVAL, "a READ has too many segments")
}

fn check_lengths(profile: &Profile, monitor: &mut Monitor, list: &[Segment]) -> Result {
    let huge =
        profile.has(Quirk::EmptySegmentIs2Gib) && list.iter().any(|segment| segment.length == 0);
    monitor.require(!huge, EINVAL, "a segment of length 0 stands for 2 GiB")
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
    monitor: &mut Monitor,
    queue: &mut WorkQueue<u64>,
    id: u64,
    list: &[Segment],
) -> Result {
    monitor.require(!queue.is_full(), ENOMEM, "a receive queue overflows")?;
    monitor.require(
        queue.push(id, list).is_some(),
        EINVAL,
        "a receive has too many segments",
    )
}

impl Model {
    fn begin_post(&mut self, verb: &'static str) -> Result {
        self.monitor.verb(verb)?;
        if self.dead && self.profile.fatal == Fatal::Silent {
            return Err(EIO);
        }
        Ok(())
    }

    /// Ends `key` under the earlier requests that use it, if the device would not wait for them.
    fn let_overtake(&mut self, number: u32, key: u32) {
        let uses_it = |qp: &QueuePair| qp.sends.waiting().any(|(_, data)| data.uses(key));
        if self.profile.has(Quirk::InvalidateOvertakes)
            && self.qps.get(&number).is_some_and(uses_it)
        {
            self.invalidate(key);
        }
    }

    /// Adds a request, which waits for [`Model::ring_doorbell`].
    pub(crate) fn post_send(&mut self, number: u32, request: Request, list: &[Segment]) -> Result {
        self.begin_post("post_send")?;
        if let Work::Invalidate(key) = request.work {
            self.let_overtake(number, key);
        }
        let (qp, monitor) = (self.qps.get_mut(&number).ok_or(EINVAL)?, &mut self.monitor);
        let ready = qp.flushed || qp.state >= sys::IB_QPS_RTS;
        monitor.require(ready, EINVAL, "a send is posted before RTS")?;
        check_work(self.profile, monitor, &request.work, list.len())?;
        check_lengths(self.profile, monitor, list)?;
        let allowed = !qp.attached.unreliable || request.work.suits_uc();
        monitor.require(allowed, EINVAL, "a request that needs RC is posted on UC")?;
        let known = request.spends.is_none() || self.profile.iwarp;
        monitor.require(known, EINVAL, "a READ with invalidate is posted on RoCE")?;
        let queue = &mut qp.sends;
        monitor.require(!queue.is_full(), ENOMEM, "a send queue overflows")?;
        monitor.require(
            list.len() <= queue.max_segments,
            EINVAL,
            "a send has too many segments",
        )?;
        if !request.inline {
            return queue.push(request, list).ok_or(EINVAL);
        }
        let carries_data = !request.work.fetches() && !request.work.is_local();
        monitor.require(
            carries_data,
            EINVAL,
            "a request that sends no data is inline",
        )?;
        let len = Data::Segments(list).len();
        monitor.require(len <= queue.max_inline, ENOMEM, "inline data is too long")?;
        if self.profile.has(Quirk::InlineGoesEmpty) {
            return queue.push(request, &[]).ok_or(EINVAL);
        }
        let copied = queue.push_inline(request, len, |room| {
            copy_inline(&*self.bus, list, room)?;
            if self.profile.has(Quirk::InlineWrongAbove32) {
                room.iter_mut().skip(32).for_each(|byte| *byte = !*byte);
            }
            Some(())
        });
        monitor.require(
            copied.is_some(),
            EFAULT,
            "inline data is not at a kernel address",
        )
    }

    /// Adds a receive, which waits for [`Model::ring_doorbell`].
    pub(crate) fn post_receive(&mut self, number: u32, id: u64, list: &[Segment]) -> Result {
        self.begin_post("post_recv")?;
        let (qp, monitor) = (self.qps.get_mut(&number).ok_or(EINVAL)?, &mut self.monitor);
        monitor.require(
            qp.state != sys::IB_QPS_RESET,
            EINVAL,
            "a receive is posted in RESET",
        )?;
        check_lengths(self.profile, monitor, list)?;
        push_receive(monitor, &mut qp.receives, id, list)
    }

    /// Returns a completion queue whose handler the poster must call before it returns.
    pub(crate) fn ring_doorbell(&mut self, number: u32, queue: Queue) -> Option<u32> {
        let qp = self.qps.get(&number)?;
        if !qp.flushed {
            self.run(if queue == Queue::Send {
                number
            } else {
                qp.path.peer
            });
            return None;
        }
        let target = qp.completes_on(queue);
        self.flush(number);
        (self.profile.iwarp && self.silence(target)).then_some(target)
    }

    pub(crate) fn post_shared(&mut self, number: u32, id: u64, list: &[Segment]) -> Result {
        self.begin_post("post_srq_recv")?;
        let shared = self.shared_queues.get_mut(&number).ok_or(EINVAL)?;
        push_receive(&mut self.monitor, &mut shared.receives, id, list)?;
        if mem::take(&mut shared.starved) {
            self.for_each_qp(Self::run);
        }
        Ok(())
    }
}

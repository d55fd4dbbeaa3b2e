// SPDX-License-Identifier: GPL-2.0

//! From the backlog to the device, on either wire.

use super::{
    backlog::Note,
    knock::Knock,
    Backlog,
    Link,
    LinkState,
    Rules,
    Summary, //
};
use crate::{
    trace,
    verbs::{
        Action,
        Entry,
        SendQueue,
        BATCH, //
    },
    wire::{
        FrameKind,
        Header,
        Pacer,
        HEADER_SIZE,
        LENGTH_SIZE,
        MAX_RECORDS, //
    }, //
};
use kernel::prelude::*;

/// On the paced wire and on iWARP, operations wait while this much is in flight. A probe and its
/// answer queue behind them, and must get through within the keep-alive's time-out.
const MAX_BYTES_BEFORE_PROBE: usize = 32 << 20;

/// With this many requests in flight, small messages wait to share a frame. That never leaves the
/// link idle.
pub(super) const PACK_BEHIND: usize = 4;

/// The most chains that one call posts, since interrupts are off.
const CHAIN_BUDGET: usize = 2;

/// What the paced wire allows next.
enum Step {
    Wait,
    /// With this many entries, or none for a control frame.
    Frame(Header, u16),
    /// A SEND of pages. They may find no room to be mapped, so its frame is counted afterwards.
    Pages,
    /// An operation that is no SEND, and so has no header.
    Bare,
    /// An empty READ whose round trip a probe has made.
    StandIn,
}

/// One call's work of posting.
pub(super) struct Transmit<'a> {
    pub(super) link: &'a Link,
    pub(super) now: Summary,
    pub(super) backlog: &'a mut Backlog,
    pub(super) knock: &'a mut Knock,
    pub(super) rules: &'a Rules,
}

impl Transmit<'_> {
    /// Posts as much as there are slots, credits and budget for. Returns whether the last ran out.
    #[inline(always)]
    pub(super) fn post(mut self) -> Result<bool> {
        for _ in 0..CHAIN_BUDGET {
            let mut any = false;
            let more = self.stage_chain(&mut any);
            if any {
                if self.now.is(Summary::RAW | Summary::IWARP) {
                    self.link
                        .count(|link| link.requests = self.backlog.queue.issued());
                }
                self.backlog.queue.ring_doorbell()?;
                self.backlog.counters.doorbells += 1;
            }
            if !more? || !any {
                return Ok(false);
            }
        }
        Ok(self.backlog.queue.room_in_chain() > 0)
    }

    /// Sets `any` if it has staged something, even when it fails. Returns whether more may be ready.
    #[inline(always)]
    fn stage_chain(&mut self, any: &mut bool) -> Result<bool> {
        if !self.is_worth_a_doorbell() {
            return Ok(false);
        }
        if self.backlog.grants.has_requests() {
            let depth = self.depth();
            let Backlog { queue, grants, .. } = &mut *self.backlog;
            if !grants.stage(queue, depth, any)? {
                return Ok(true);
            }
        }
        let budget = self.backlog.queue.issued() + u64::from(MAX_RECORDS);
        if self.now.is(Summary::RAW) && !self.knock.is_under_way() && !trace::follows_sends() {
            let depth = self.depth();
            let Backlog {
                queue, counters, ..
            } = &mut *self.backlog;
            let (count, inline) = queue.stage_plain(depth.saturating_sub(queue.in_flight()));
            counters.data_frames += count as u64;
            counters.inline_sends += inline as u64;
            *any |= count > 0;
            if queue.backlog() == 0 {
                return Ok(false);
            }
        }
        while self.backlog.queue.room_in_chain() > 0 && self.backlog.queue.issued() < budget {
            let staged = if self.now.is(Summary::PACED) {
                self.stage_paced()
            } else {
                self.stage_raw()
            };
            if !staged? {
                return Ok(false);
            }
            *any = true;
        }
        Ok(true)
    }

    fn depth(&self) -> usize {
        self.rules.config.send_depth as usize
    }

    /// A device that still has most of its queue to do is refilled with chains, and not one by one.
    /// The paced wire's control frames cannot wait.
    #[inline]
    fn is_worth_a_doorbell(&self) -> bool {
        let queue = &self.backlog.queue;
        let control = |pacer: &Pacer| pacer.next(queue.backlog() > 0, false).is_some();
        queue.in_flight() + (self.depth() / 4).min(BATCH).min(queue.backlog()) <= self.depth()
            || (self.now.is(Summary::PACED)
                && self.link.read(|link| link.pacer().is_some_and(control)))
    }

    /// What the oldest waiting operation does, if it may go to the device now.
    fn next_ready(&mut self) -> Option<Action> {
        let (queue, now) = (&mut self.backlog.queue, self.now);
        let in_flight = Some(queue.in_flight())
            .filter(|&count| count < self.rules.config.send_depth as usize)?;
        if queue.bare_bytes() >= MAX_BYTES_BEFORE_PROBE
            && (now.is(Summary::PACED) || now.is(Summary::IWARP))
        {
            return None;
        }
        let entry = queue.waiting(0)?;
        let operation = entry.operation;
        let is_knock = now.is(Summary::RAW | Summary::IWARP) && is_empty_read(entry);
        // siw and mlx5 invalidate with no regard for earlier requests, and a fence covers only READs.
        if (operation.fence && !self.rules.device.limits().fences)
            || matches!(operation.action, Action::Invalidate)
            || is_knock
        {
            (in_flight == 0).then(|| queue.drop_fence())?;
        }
        Some(operation.action)
    }

    #[inline(never)]
    fn stage_raw(&mut self) -> Result<bool> {
        if self.knock.is_fenced(self.now) && self.backlog.queue.in_flight() > 0 {
            return Ok(false);
        }
        if let Some(knock) = self.knock.take(self.now, self.backlog.queue.issued()) {
            return self.backlog.queue.stage_control(knock, &[]).map(|()| true);
        }
        match self.next_ready().map(Action::is_send) {
            Some(is_send) => self.stage(&[], 1, is_send, None),
            None => Ok(false),
        }
    }

    /// Returns false if the operation has to wait after all.
    fn stage(
        &mut self,
        prefix: &[u8],
        count: u16,
        is_send: bool,
        stand_in: Option<Action>,
    ) -> Result<bool> {
        let Backlog {
            queue, counters, ..
        } = &mut *self.backlog;
        trace::post(self.link.id, queue.issued() as u32, count, || {
            describe(queue, prefix, count)
        });
        match queue.stage(prefix, count, stand_in) {
            // The end of an earlier operation may make room for its mapping.
            Err(EAGAIN) if queue.in_flight() > 0 => return Ok(false),
            Err(EAGAIN) => return Err(ENOMEM),
            inline => counters.inline_sends += u64::from(inline?),
        }
        counters.data_frames += u64::from(is_send);
        Ok(true)
    }

    #[inline(never)]
    fn stage_paced(&mut self) -> Result<bool> {
        let packing =
            self.backlog.queue.in_flight() >= PACK_BEHIND && self.backlog.could_pack_more(self.now);
        let ready = self.next_ready().filter(|_| !packing);
        let waiting = self.backlog.queue.backlog();
        let needs_credit = ready.is_some_and(Action::needs_receive);
        // The peer may be siw, and be sending: see `knock.rs`.
        let by_probe = ready.is_some()
            && self.now.is(Summary::IWARP)
            && self.backlog.queue.waiting(0).is_some_and(is_empty_read);
        let step = self.link.count(|link| {
            let Some(pacer) = link.pacer_mut() else {
                return Step::Wait;
            };
            if by_probe && pacer.round_trip() {
                return Step::StandIn;
            }
            let ready = ready.filter(|_| !by_probe);
            let (entries, messages) = match (pacer.next(waiting > 0, needs_credit), ready) {
                (Some(FrameKind::Control), _) => (0, 0),
                (Some(FrameKind::Data), Some(action)) if action.is_send() => {
                    if self.backlog.queue.waiting(0).is_some_and(has_pages) {
                        return Step::Pages;
                    }
                    self.backlog.plan_frame(self.now)
                }
                (kind, Some(_)) if pacer.may_send() && kind.is_some() == needs_credit => {
                    return Step::Bare
                }
                _ => return Step::Wait,
            };
            count_frame(link, (entries, messages), waiting)
                .map_or(Step::Wait, |header| Step::Frame(header, entries))
        });
        match step {
            Step::Wait => Ok(false),
            Step::Frame(header, entries) => self.stage_frame(header, entries),
            Step::Pages => self.stage_pages(waiting),
            Step::StandIn => self.stage(&[], 1, false, Some(Action::EMPTY_WRITE)),
            Step::Bare => {
                let staged = self.stage(&[], 1, false, None)?;
                if staged && matches!(ready, Some(Action::Write(_) | Action::WriteImmediate(..))) {
                    self.link
                        .count(|link| link.pacer_mut().map(|pacer| pacer.send_write(needs_credit)));
                }
                Ok(staged)
            }
        }
    }

    #[inline(never)]
    fn stage_pages(&mut self, waiting: usize) -> Result<bool> {
        if !self.stage_frame(Header::default(), 1)? {
            return Ok(false);
        }
        // Only we use up credits, so the one that we saw is still there.
        let header = self.link.count(|link| count_frame(link, (1, 1), waiting));
        let header = header.ok_or(EIO)?.encode();
        self.backlog.queue.amend_prefix(&header).map(|()| true)
    }

    #[inline(always)]
    fn stage_frame(&mut self, header: Header, entries: u16) -> Result<bool> {
        let (header, queue) = (header.encode(), &mut self.backlog.queue);
        match queue.waiting(0).filter(|_| entries > 0) {
            None => {
                trace::post(self.link.id, queue.issued() as u32, 0, || {
                    (Action::Send, HEADER_SIZE)
                });
                self.backlog.counters.control_frames += 1;
                queue.stage_control(Action::Send, &header).map(|()| true)
            }
            Some(entry) => {
                // Copies are records already.
                let len = HEADER_SIZE + LENGTH_SIZE * usize::from(entry.copy.is_empty());
                let mut prefix = [0; HEADER_SIZE + LENGTH_SIZE];
                let (front, field) = prefix.split_at_mut(HEADER_SIZE);
                front.copy_from_slice(&header);
                field.copy_from_slice(&entry.note.len.to_le_bytes());
                self.stage(prefix.get(..len).ok_or(EINVAL)?, entries, true, None)
            }
        }
    }
}

/// Counts a frame with that many of the `waiting` entries as sent, and returns its header.
#[inline(always)]
fn count_frame(
    link: &mut LinkState,
    (entries, messages): (u16, u16),
    waiting: usize,
) -> Option<Header> {
    let header = link.pacer_mut()?.send(messages, waiting > entries.into());
    link.has_answered |= entries > 0 && waiting == entries.into();
    Some(header)
}

fn has_pages(entry: &Entry<Note>) -> bool {
    entry.payload.pages.is_some()
}

fn is_empty_read(entry: &Entry<Note>) -> bool {
    matches!(entry.operation.action, Action::Read(_)) && entry.payload.is_empty()
}

/// The action and the length of the request for the `count` oldest waiting entries.
#[cold]
fn describe(queue: &mut SendQueue<Note>, prefix: &[u8], count: u16) -> (Action, usize) {
    let mut len = prefix.len();
    for ahead in 0..count.into() {
        len += queue
            .waiting(ahead)
            .map_or(0, |entry| entry.copy.len().max(entry.note.len as usize));
    }
    (
        queue
            .waiting(0)
            .map_or(Action::Send, |entry| entry.operation.action),
        len,
    )
}

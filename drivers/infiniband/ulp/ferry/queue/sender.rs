// SPDX-License-Identifier: GPL-2.0

//! The sending half of a connection: all that its send lock guards.

use super::{
    backlog::RETIRE_BUDGET,
    keep_alive::KeepAlive,
    knock::Knock,
    polled::{
        note_arming,
        Polled, //
    },
    transmit::{
        Transmit,
        PACK_BEHIND, //
    },
    Backlog,
    Failure,
    IoGrant,
    Link,
    LinkState,
    Phase,
    Recipient,
    Rules,
    Sent,
    Summary,
    Wire,
    MAX_COPY, //
};
use crate::{
    os::{
        now_ms,
        ModuleRef, //
    },
    trace,
    verbs::{
        Buffer,
        Completed,
        Operation,
        PageList,
        Payload,
        QueuePair,
        Rights,
        SendQueue,
        Status,
        BATCH, //
    },
    wire::Pacer, //
};
use core::{
    mem,
    ops::Range, //
};
use kernel::prelude::*;

#[derive(Default)]
pub(crate) struct Sender {
    pub(crate) backlog: Backlog,
    /// From when it has a device.
    pub(crate) rules: Option<Rules>,
    knock: Knock,
    keep_alive: KeepAlive,
    armed: bool,
    /// No receive would show that the connection has failed, so the end of every send is of interest.
    deaf: bool,
    /// Tasks that sleep until sends have ended.
    pub(crate) waiters: u32,
    /// Whether the owner is to hear when there is room again.
    pub(crate) room_wanted: bool,
    /// A program has used `poll`, and so is to hear of that whenever the backlog has been full.
    pub(crate) is_polled: bool,
    /// There is no room for what was refused until this many entries are retired.
    room_after: u64,
    /// While the poller has some with the handler: how many entries were retired before those.
    delivering: Option<u64>,
    /// The count of failed sends when the connection was last connected.
    forgiven: u64,
    /// When the connection was closed, or a send last ended after that.
    pub(crate) last_progress_ms: u64,
    /// Whether the worker knows that a closed connection has nothing more to get across.
    told_worker: bool,
    /// Held while a closed connection still sends.
    pub(crate) module: Option<ModuleRef>,
}

impl Sender {
    /// Forgets what concerned the last peer.
    pub(crate) fn restart(&mut self) {
        (self.knock, self.keep_alive) = Default::default();
        self.forgiven = self.backlog.counters.failed_sends;
    }

    /// Returns the link's summary and the rules, if an operation is accepted now.
    #[inline(always)]
    fn check_open(&self, link: &Link, needs_receive: bool) -> Result<(Summary, &Rules)> {
        let now = link.summary();
        match &self.rules {
            Some(rules) if now.is(Summary::SENDABLE) => Ok((now, rules)),
            rules => link.read(|state| {
                state.check_sendable(needs_receive)?;
                // It may have come up since, on another wire.
                Ok((
                    link.summary(),
                    rules.as_ref().ok_or_else(|| state.life.why_down())?,
                ))
            }),
        }
    }

    /// Moves `payload` into the backlog, or fails and leaves it. `reserved` says that it has a place.
    pub(crate) fn accept(
        &mut self,
        link: &Link,
        to: (Recipient, u64),
        operation: &Operation,
        payload: &mut Payload,
        reserved: bool,
    ) -> Result {
        if operation.is_plain_send() && payload.plain().is_some() {
            return self.accept_send(link, to, operation.quiet, &mut payload.body, reserved);
        }
        let (now, rules) = self.check_open(link, operation.action.needs_receive())?;
        let len = rules.check(now, operation, payload)?;
        self.check_room(reserved)?;
        self.backlog.push(to, operation, payload, len)
    }

    /// As [`Sender::accept`], for a plain SEND of one buffer.
    #[inline(always)]
    pub(crate) fn accept_send(
        &mut self,
        link: &Link,
        to: (Recipient, u64),
        quiet: bool,
        body: &mut Option<Buffer>,
        reserved: bool,
    ) -> Result {
        let (now, rules) = self.check_open(link, true)?;
        rules.check_body(now, body.as_ref().ok_or(EINVAL)?)?;
        self.check_room(reserved)?;
        self.backlog.push_send(now, to, quiet, body)
    }

    #[inline(always)]
    fn check_room(&mut self, reserved: bool) -> Result {
        (reserved || self.backlog.has_room())
            .then_some(())
            .ok_or(EAGAIN)
            .inspect_err(|_| self.room_wanted = true)
    }

    /// As [`Backlog::push_copy`], with the checks of any SEND.
    #[inline(always)]
    pub(crate) fn accept_copy(
        &mut self,
        link: &Link,
        to: (Recipient, u64),
        quiet: bool,
        bytes: &[u8],
    ) -> Result<bool> {
        let (now, rules) = self.check_open(link, true)?;
        rules.check_message(now, bytes.len())?;
        (bytes.len() <= MAX_COPY).then_some(()).ok_or(EMSGSIZE)?;
        self.backlog.push_copy(now, to, quiet, bytes)
    }

    /// Takes `pages` for a grant, or fails and leaves them.
    #[inline]
    pub(super) fn grant(
        &mut self,
        link: &Link,
        tag: u64,
        pages: &mut Option<PageList>,
        rights: Rights,
    ) -> Result<IoGrant> {
        let (now, rules) = self.check_open(link, false)?;
        // Unlike an operation, it cannot wait to fail with the rest: the regions may be gone.
        if !now.is(Summary::CONNECTED) {
            return Err(link.read(|link| link.life.why_down()));
        }
        rules.check_grant(pages.as_ref().ok_or(EINVAL)?, rights)?;
        let Backlog { queue, grants, .. } = &mut self.backlog;
        let (id, remote) = grants.begin(queue, tag, pages, rights)?;
        Ok(IoGrant {
            connection: link.id,
            id,
            remote,
        })
    }

    /// Posts what it can, and sees to it that somebody moves the rest on.
    pub(crate) fn advance(&mut self, link: &Link) {
        let now = link.summary();
        // The poller comes back anyway.
        if (self.post(link, now) || self.arm(link, now)) && self.delivering.is_none() {
            link.events.schedule();
        }
    }

    /// Returns whether the budget ended it.
    fn post(&mut self, link: &Link, now: Summary) -> bool {
        let Some(rules) = self.rules.as_ref().filter(|_| now.is(Summary::CONNECTED)) else {
            return false;
        };
        let (backlog, knock) = (&mut self.backlog, &mut self.knock);
        if now.is(Summary::CLOSED)
            && backlog.is_empty()
            && !knock.has_confirmed(now, backlog.queue.retired())
        {
            knock.ask(link, true);
        }
        let is_idle = now.is(Summary::RAW)
            && backlog.queue.backlog() == 0
            && !knock.is_under_way()
            && !backlog.grants.has_requests();
        let posted = if is_idle {
            Ok(false)
        } else {
            Transmit {
                link,
                now,
                backlog,
                knock,
                rules,
            }
            .post()
        };
        let Backlog {
            queue, counters, ..
        } = &mut self.backlog;
        counters.backlog_peak = counters.backlog_peak.max(queue.backlog());
        let (waiting, in_flight) = (queue.backlog(), queue.in_flight());
        trace::backlog(link.id, waiting, || in_flight, || !self.backlog.has_room());
        posted.inspect_err(|&error| link.fail(Failure::Verb(error))) == Ok(true)
    }

    /// Arms the CQ if somebody waits for it. Returns whether it has to be polled all the same.
    #[inline]
    fn arm(&mut self, link: &Link, now: Summary) -> bool {
        if self.armed || self.delivering.is_some() || !self.is_awaited(now) {
            return false;
        }
        self.backlog
            .queue
            .arm()
            .is_some_and(|missed| note_arming(link, missed, &mut self.armed))
    }

    #[inline]
    fn is_awaited(&self, now: Summary) -> bool {
        let queue = &self.backlog.queue;
        let needs_room = || {
            queue.backlog() > 0 || queue.in_flight() >= self.depth() || self.backlog.is_half_full()
        };
        let is_ending = now.is(Summary::CLOSED) || !now.is(Summary::CONNECTED);
        let has_waiter = queue.retired() < self.backlog.awaited
            || self.waiters > 0
            || self.knock.is_under_way()
            || self.backlog.grants.is_ending();
        queue.in_flight() > 0 && (has_waiter || is_ending || self.deaf || needs_room())
    }

    fn depth(&self) -> usize {
        self.rules
            .as_ref()
            .map_or(0, |rules| rules.config.send_depth as usize)
    }

    /// Takes up to `most` completions from the device, and returns their number.
    pub(crate) fn collect(&mut self, link: &Link, most: usize) -> usize {
        let (queue, knock) = (&mut self.backlog.queue, &mut self.knock);
        // A grant's registration is not counted, and completes only in a flush.
        if queue.in_flight() == 0 && link.summary().is(Summary::CONNECTED) {
            return 0;
        }
        let (retired, mut progressed) = (queue.retired(), false);
        let polled = queue.poll(most, |completed, status| {
            progressed |= file_request(link, knock, completed, status) && knock.is_queued(retired);
        });
        knock.note_read(link, queue.read_through());
        if progressed {
            link.count(|link| self.keep_alive.note_progress(link));
        }
        polled
            .inspect_err(|&error| link.fail(Failure::Verb(error)))
            .unwrap_or(0)
    }

    /// Lets a program's own call take the completions that nobody waited for, once they have added up.
    #[inline]
    pub(crate) fn collect_unawaited(&mut self, link: &Link, paced: bool) {
        let in_flight = self.backlog.queue.in_flight();
        let is_due = if paced {
            in_flight >= PACK_BEHIND
        } else {
            in_flight * 2 == self.depth()
        };
        if is_due && !self.armed && self.collect(link, BATCH) > 0 {
            let unfinished = self.backlog.retire(None, &mut KVec::new(), RETIRE_BUDGET);
            if unfinished || self.backlog.has_news || self.room_wanted || self.waiters > 0 {
                link.events.schedule();
            }
        }
    }

    /// The poller's turn. What is for the handler goes to `sent`, and then
    /// [`Sender::end_delivery`] must follow.
    pub(crate) fn poll(
        &mut self,
        link: &Link,
        (notified, deaf): (bool, bool),
        most: usize,
        sent: &mut KVec<Sent>,
    ) -> Polled {
        (self.armed, self.deaf, self.delivering) = (self.armed && !notified, deaf, None);
        self.backlog.grants.poller_follows = false;
        if self.is_idle(link.summary()) {
            return Polled {
                completions: 0,
                unfinished: false,
                has_news: mem::take(&mut self.backlog.has_news),
                is_empty: true,
            };
        }
        let (completions, before) = (self.collect(link, most), self.backlog.queue.retired());
        let now = link.summary();
        let error = now
            .is(Summary::SETTLING)
            .then(|| link.read(|link| link.life.settling_error()))
            .flatten();
        let room = most.min(sent.capacity());
        // They come first, as there are only so many until more operations have been posted.
        let more_grants =
            self.backlog.grants.is_ending() && self.return_grants(now, error, sent, room);
        let most_retired = if sent.capacity() == 0 {
            RETIRE_BUDGET
        } else {
            room.saturating_sub(sent.len())
        };
        let more = most == 0
            || (!self.backlog.is_empty() && self.backlog.retire(error, sent, most_retired));
        self.delivering = (!sent.is_empty()).then_some(before);
        let unfinished = self.post(link, now)
            | more
            | more_grants
            | (completions >= most.min(self.backlog.queue.batch()).max(1));
        if now.is(Summary::CLOSED) {
            self.note_closing(link, before);
        }
        Polled {
            completions,
            unfinished: unfinished || self.arm(link, now),
            has_news: mem::take(&mut self.backlog.has_news),
            is_empty: self.backlog.is_empty() && sent.is_empty() && self.backlog.grants.is_empty(),
        }
    }

    /// Sees to what the handler has left waiting. Returns whether another turn must follow.
    pub(crate) fn end_delivery(&mut self, link: &Link) -> bool {
        let now = link.summary();
        self.delivering = None;
        !now.is(Summary::CONNECTED)
            || now.is(Summary::CLOSED)
            || self.post(link, now)
            || self.arm(link, now)
    }

    /// As [`super::grants::Grants::hand_back`].
    #[inline(never)]
    fn return_grants(
        &mut self,
        now: Summary,
        error: Option<Error>,
        sent: &mut KVec<Sent>,
        most: usize,
    ) -> bool {
        // In between, the cause of the failure is not known yet.
        if !now.is(Summary::CONNECTED) && error.is_none() {
            return false;
        }
        let Backlog { queue, grants, .. } = &mut self.backlog;
        let more = grants.hand_back(queue, error, sent, most);
        self.room_wanted |= !sent.is_empty() && mem::take(&mut grants.wanted);
        more
    }

    /// Whether a turn would find nothing to do, as on a raw connection that only receives.
    #[inline]
    fn is_idle(&self, now: Summary) -> bool {
        self.backlog.is_empty()
            && self.backlog.queue.in_flight() == 0
            && self.backlog.grants.is_empty()
            && !self.knock.is_under_way()
            && now.is(Summary::RAW)
            && !now.is(Summary::CLOSED)
    }

    fn note_closing(&mut self, link: &Link, retired: u64) {
        if self.backlog.queue.retired() != retired {
            self.last_progress_ms = now_ms();
        }
        // Until it is connected, the wire may yet turn out to need a goodbye.
        let is_done = link.summary().is(Summary::CONNECTED) && self.may_disconnect(link);
        if is_done && !mem::replace(&mut self.told_worker, true) {
            link.events.worker.wake();
        }
    }

    /// For a program's `poll`: whether there is room.
    pub(crate) fn poll_room(&mut self) -> bool {
        (self.is_polled, self.room_wanted) = (true, self.room_wanted || !self.backlog.has_room());
        self.backlog.has_room()
    }

    /// Gives back reservations, or the places of reaped outcomes.
    pub(crate) fn release(&mut self, link: &Link, places: usize) {
        self.backlog.release(places);
        link.events.progress.wake_all();
        if self.room_wanted && self.has_room() {
            link.events.schedule();
        }
    }

    /// A copy has been refused, for which a free place alone may not be enough.
    pub(super) fn want_room_after_oldest(&mut self) {
        (self.room_wanted, self.room_after) = (true, self.backlog.queue.retired() + 1);
        self.backlog.awaited = self.backlog.awaited.max(self.room_after);
    }

    /// Whether the operation that was last refused would find room now.
    pub(crate) fn has_room(&self) -> bool {
        self.backlog.has_room() && self.backlog.queue.retired() >= self.room_after
    }

    /// Takes back the requests that `qp` had when it stopped, and that start with one of `entries`.
    pub(crate) fn reclaim(&mut self, link: &Link, qp: &QueuePair, entries: Range<u64>) {
        let flushed = Status::new(Status::FLUSHED);
        let ended = |completed| {
            file_request(link, &mut self.knock, completed, flushed);
        };
        self.backlog.queue.reclaim(qp, entries, ended);
    }

    pub(crate) fn queue(&mut self) -> &mut SendQueue<impl Sized> {
        &mut self.backlog.queue
    }

    /// Gives up its memory, for the caller to drop where it may sleep.
    pub(crate) fn dismantle(&mut self) -> impl Sized {
        (self.backlog.dismantle(), self.module.take())
    }

    /// Whether the owner has the first `count` entries back.
    pub(crate) fn has_returned(&self, count: u64) -> bool {
        self.delivering.unwrap_or(self.backlog.queue.retired()) >= count
    }

    /// How many entries were ever accepted, and how many sends had failed when it last connected.
    pub(crate) fn checkpoint(&self) -> (u64, u64) {
        (self.backlog.queue.accepted(), self.forgiven)
    }

    /// Fails if more than `forgiven` sends have.
    pub(crate) fn check_no_failure(&self, forgiven: u64) -> Result {
        let failed = self.backlog.counters.failed_sends > forgiven;
        self.backlog
            .last_error
            .filter(|_| failed)
            .map_or(Ok(()), Err)
    }

    /// Whether data may have got no further than TCP, although its send has completed.
    pub(crate) fn has_unconfirmed_data(&self, link: &Link) -> bool {
        let is_ahead = |pacer: &Pacer| !pacer.has_reached(pacer.checkpoint());
        !self
            .knock
            .has_confirmed(link.summary(), self.backlog.queue.accepted())
            || link.read(|link| link.terms.iwarp && link.pacer().is_some_and(is_ahead))
    }

    /// Whether a raw peer is known to have the first `count` entries. If not, this knocks.
    pub(crate) fn confirm(&mut self, link: &Link, count: u64) -> bool {
        let confirmed = self.knock.has_confirmed(link.summary(), count);
        if !confirmed && !self.knock.is_under_way() {
            self.knock.ask(link, true);
            self.advance(link);
        }
        confirmed
    }

    /// Whether a closed connection has nothing more to get across.
    pub(crate) fn may_disconnect(&self, link: &Link) -> bool {
        self.backlog.is_empty()
            && self
                .knock
                .has_confirmed(link.summary(), self.backlog.queue.accepted())
            && link.read(|link| link.pacer().is_none_or(Pacer::may_disconnect))
    }

    /// iWARP providers do not say why a peer has disconnected.
    pub(crate) fn is_output_in_doubt(&self, link: &LinkState) -> bool {
        let disconnected = matches!(
            link.life.phase(),
            Phase::Settling(Failure::Disconnected) | Phase::Failed(Failure::Disconnected)
        );
        let is_raw_iwarp = link.terms.iwarp && matches!(link.wire, Wire::Raw);
        disconnected && is_raw_iwarp && link.answered < self.backlog.queue.accepted()
    }

    /// Probes a quiet link and fails a silent one. Returns when to call again. `may_be_busy` is
    /// as for [`Knock::probe`].
    pub(crate) fn keep_alive(
        &mut self,
        link: &Link,
        timeout_ms: u32,
        may_be_busy: bool,
    ) -> Option<u64> {
        let timeout = (timeout_ms != 0).then_some(u64::from(timeout_ms))?;
        let now = link.summary();
        let frames = self.backlog.counters.data_frames + self.backlog.counters.control_frames;
        let ((next_look, probe), heard_ms) = link.read(|link| {
            (
                self.keep_alive.look(link, timeout, frames),
                link.last_heard_ms,
            )
        });
        let retired = self.backlog.queue.retired();
        let is_unanswerable =
            |knock: &Knock| now.is(Summary::RAW) && !knock.is_answerable(now, retired);
        if probe {
            self.keep_alive
                .probed(heard_ms, is_unanswerable(&self.knock));
            link.count(|link| link.pacer_mut().map(Pacer::probe));
            let queue = &self.backlog.queue;
            let on_siw = |rules: &Rules| rules.device.limits().provider.uses_sockets;
            let has_grants =
                !self.backlog.grants.is_empty() && self.rules.as_ref().is_some_and(on_siw);
            self.knock.probe(
                link,
                queue.accepted() > 0,
                queue.in_flight() > 0,
                may_be_busy || has_grants,
            );
            self.advance(link);
        }
        match self
            .keep_alive
            .deadline(heard_ms, timeout)
            .filter(|_| !is_unanswerable(&self.knock))
        {
            Some(deadline) if now_ms() >= deadline => link.fail(Failure::Silence),
            deadline => {
                return Some(deadline.map_or(next_look, |deadline| deadline.min(next_look)))
            }
        }
        None
    }
}

/// Sees to a request that has ended. Returns whether it was the owner's, and succeeded.
#[inline(always)]
fn file_request(link: &Link, knock: &mut Knock, completed: Completed, status: Status) -> bool {
    match completed {
        Completed::Entries { first, count } => {
            trace::send_done(link.id, first as u32, count, status)
        }
        Completed::Control { before } if link.summary().is(Summary::PACED) => {
            trace::send_done(link.id, before, 0, status)
        }
        Completed::Control { .. } => {
            knock.ended(link, status);
            return false;
        }
        Completed::Part => {}
    }
    if !status.is_success() {
        link.fail(Failure::Send(status));
    }
    status.is_success()
}

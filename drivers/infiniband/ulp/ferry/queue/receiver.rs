// SPDX-License-Identifier: GPL-2.0

//! The receiving half of a connection: all that its receive lock guards.

use super::{
    arrivals::Arrivals,
    landings::Landings,
    polled::{
        note_arming,
        Polled, //
    },
    Config,
    Failure,
    IoMode,
    Link,
    LinkState,
    Parcel,
    Phase,
    Summary,
    Supply, //
};
use crate::{
    mem::Ring,
    os::now_ms,
    verbs::{
        Buffer,
        Extra,
        Landing,
        QueuePair,
        ReceiveQueue,
        RegionRange,
        Status,
        BATCH, //
    }, //
};
use core::{
    mem,
    ops::RangeInclusive, //
};
use kernel::prelude::*;

/// A buffer goes round: from `spare` to `queue`, to `arrived`, to the owner, and back.
#[derive(Default)]
pub(crate) struct Receiver {
    pub(crate) queue: ReceiveQueue,
    pub(crate) arrivals: Arrivals,
    /// With [`IoMode::ZeroCopy`], what is posted in place of buffers.
    pub(crate) landings: Option<KBox<Landings>>,
    armed: bool,
    /// The poller has parcels with the handler, and posts what that recycles as one chain.
    delivering: bool,
    /// A task is reading. The others wait, since it may have to put a message back.
    pub(crate) reading: bool,
    /// Whether another reader, or `poll`, waits for that.
    pub(crate) contended: bool,
    /// The connection is closed and has sends left, so a peer that waits for room must get some.
    pub(crate) lingers: bool,
    /// On raw iWARP, the counts of messages at which the receives may have run out, as long as it is
    /// not known whether they did.
    low_water: Option<RangeInclusive<u64>>,
    /// How many messages had arrived when they last did.
    dry_at: Option<u64>,
}

impl Receiver {
    /// Makes the ring for `qp`, with no buffers yet. Sleeps.
    pub(crate) fn new(qp: &QueuePair, config: &Config, supply: Supply) -> Result<Self> {
        if config.io_mode == IoMode::ZeroCopy {
            let queue = ReceiveQueue::new::<Landing>(qp)?;
            return Ok(Self {
                arrivals: Arrivals::for_landings(config.recv_depth)?,
                landings: Some(Landings::new(config, queue.segments())?),
                queue,
                ..Self::default()
            });
        }
        Ok(Self {
            queue: ReceiveQueue::new::<Buffer>(qp)?,
            arrivals: Arrivals::new(config.receive_buffers(), supply)?,
            ..Self::default()
        })
    }

    /// Posts one chain of spare buffers, whatever the state. Returns whether more are left.
    pub(crate) fn fill(&mut self, link: &Link) -> Result<bool> {
        if let Some(landings) = &mut self.landings {
            return landings.fill(link.summary(), &mut self.queue);
        }
        self.queue.post(|| self.arrivals.spare.pop())?;
        Ok(!self.arrivals.spare.is_empty())
    }

    /// Takes a program's receive, for [`Receiver::advance`] to post.
    pub(crate) fn accept(&mut self, link: &Link, landing: Landing) -> Result {
        let now = link.summary();
        let phase = (!now.is(Summary::CONNECTED)).then(|| link.read(|link| link.life.phase()));
        if let Some(Phase::Failed(failure)) = phase {
            return Err(failure.errno());
        }
        // A dial has none until it has a queue pair.
        let landings = self.landings.as_mut().ok_or(EAGAIN)?;
        landings.accept(now, landing, self.arrivals.landed.len())?;
        // The worker is past cancelling those that wait.
        if let Some(Phase::Settling(_)) = phase {
            self.cancel_waiting();
        }
        Ok(())
    }

    /// Whether an unfinished receive names the region that `range` is of.
    pub(crate) fn lands_in(&mut self, range: &RegionRange) -> bool {
        (self.landings.as_mut())
            .is_some_and(|landings| landings.waits_for(range) || self.queue.lands_in(range))
    }

    /// Cancels some of the program's receives that were never posted. Returns whether more are left.
    pub(crate) fn cancel_waiting(&mut self) -> bool {
        (self.landings.as_mut()).is_some_and(|landings| landings.cancel(&mut self.arrivals, BATCH))
    }

    /// Posts spare buffers, unless the poller will. Returns whether the peer is due a frame for that.
    #[inline]
    pub(crate) fn advance(&mut self, link: &Link) -> bool {
        !self.delivering && self.repost(link, link.summary())
    }

    #[inline(always)]
    fn repost(&mut self, link: &Link, now: Summary) -> bool {
        let is_due = !self.arrivals.spare.is_empty()
            || (now.is(Summary::PACED) && self.arrivals.ungranted > 0)
            || (self.landings.as_ref()).is_some_and(|landings| landings.is_due);
        is_due
            && now.is(Summary::CONNECTED)
            && self.queue.is_attached()
            && self.post_spare(link, now)
    }

    fn post_spare(&mut self, link: &Link, now: Summary) -> bool {
        // A raw peer cannot be told that its messages are discarded, so it is better left waiting.
        if now.is(Summary::RAW | Summary::CLOSED) && !now.is(Summary::IWARP) && !self.lingers {
            return false;
        }
        let room = self.arrivals.messages + self.queue.posted() as u64;
        let unfinished = self
            .fill(link)
            .inspect_err(|&error| link.fail(Failure::Verb(error)))
            == Ok(true);
        if let Some(landings) = &mut self.landings {
            landings.is_due = unfinished;
        }
        if now.is(Summary::RAW | Summary::IWARP) {
            // If the earlier receives are used up by now, these may have come too late.
            self.low_water =
                Some(self.low_water.take().map_or(room, |counts| *counts.start())..=room);
            if self.collect(link, now, BATCH) > 0 {
                link.events.schedule();
            }
        }
        if unfinished {
            link.events.schedule();
        }
        // A header must not report a buffer that is not posted.
        !unfinished
            && now.is(Summary::PACED)
            && link.count(|link| match &mut self.landings {
                Some(landings) => landings.grant(link),
                None => self.arrivals.grant(link),
            })
    }

    /// iWARP has no RNR: a message that finds no receive ends the connection, and no provider says
    /// so. There are a few more receives than the owner's depth, so a peer that has used the last
    /// one has gone too far.
    pub(crate) fn was_overrun(&self, link: &LinkState) -> bool {
        let none_flushed = link.connects > 0 && !self.arrivals.discarding;
        link.terms.iwarp && (none_flushed || self.dry_at == Some(self.arrivals.messages))
    }

    /// Takes up to `most` completions from the device, and returns their number.
    pub(crate) fn collect(&mut self, link: &Link, now: Summary, most: usize) -> usize {
        if !now.has_wire() {
            return 0;
        }
        let (before, arrivals) = (self.arrivals.messages, &mut self.arrivals);
        let polled = match &mut self.landings {
            Some(landings) => landings.collect(link, now, (&mut self.queue, most), arrivals),
            None => self.queue.poll(most, |buffer, status, extra| {
                arrivals.file(link, now, buffer, status, extra)
            }),
        };
        let polled = polled
            .inspect_err(|&error| link.fail(Failure::Verb(error)))
            .unwrap_or(0);
        let messages = self.arrivals.messages;
        if let Some(counts) = self
            .low_water
            .take_if(|_| polled < most.min(self.queue.batch()))
        {
            self.dry_at = counts
                .contains(&messages)
                .then_some(messages)
                .or(self.dry_at);
        }
        if polled > 0 {
            note_heard(link, now, messages != before);
        }
        polled
    }

    /// Begins the poller's turn. With `parcels`, what has arrived goes there for the handler. Without,
    /// it stays for a reader.
    #[inline(always)]
    pub(crate) fn begin_turn(
        &mut self,
        link: &Link,
        notified: bool,
        most: usize,
        parcels: Option<&mut Ring<Parcel>>,
    ) -> Polled {
        let now = link.summary();
        self.armed &= !notified;
        let completions = self.collect(link, now, most);
        let mut unfinished = completions >= most.min(self.queue.batch()).max(1);
        if now.is(Summary::CLOSED) {
            // Nobody will read them, and a peer that waits for room may not read what we still send.
            unfinished |= self.arrivals.discard(BATCH);
        }
        self.repost(link, link.summary());
        let has_news = parcels.is_none() && self.arrivals.take_news();
        if let Some(parcels) = parcels {
            if parcels.is_empty() && !self.arrivals.is_empty() {
                self.arrivals.hand_over(parcels);
            }
            self.delivering = !parcels.is_empty();
            unfinished |= parcels.len() > most || !self.arrivals.is_empty();
        }
        Polled {
            completions,
            unfinished,
            has_news,
            is_empty: completions == 0 && !self.delivering,
        }
    }

    /// Posts what the handler has given back, and arms the CQ unless another turn follows.
    #[inline(always)]
    pub(crate) fn end_turn(&mut self, link: &Link, turn: &mut Polled) {
        let now = link.summary();
        if mem::take(&mut self.delivering) {
            self.repost(link, now);
        }
        if !turn.unfinished && !self.armed && now.has_wire() {
            turn.unfinished = self
                .queue
                .arm()
                .is_some_and(|missed| note_arming(link, missed, &mut self.armed));
        }
    }

    /// Whether enough spare buffers wait to be worth a doorbell.
    pub(crate) fn has_a_chain(&self) -> bool {
        self.arrivals.spare.len() >= self.queue.batch()
    }

    /// Whether no event would tell of a flush.
    pub(crate) fn is_deaf(&self) -> bool {
        self.queue.posted() == 0
    }

    /// Takes back some of the buffers that `qp` had when it stopped. Unless `quietly`, they
    /// count as flushed. Returns whether there are more.
    pub(crate) fn reclaim(&mut self, link: &Link, qp: &QueuePair, quietly: bool) -> bool {
        let (now, flushed) = (link.summary(), Status::new(Status::FLUSHED));
        if let Some(landings) = &mut self.landings {
            return self.queue.reclaim(qp, BATCH, |landing| {
                if quietly {
                    landings.keep(landing)
                } else {
                    let ended = (landing, flushed, Extra::None);
                    landings.file(link, now, &mut self.arrivals, ended)
                }
            });
        }
        self.queue.reclaim(qp, BATCH, |buffer| {
            if quietly {
                self.arrivals.keep(buffer)
            } else {
                self.arrivals.file(link, now, buffer, flushed, Extra::None)
            }
        })
    }
}

fn note_heard(link: &Link, now: Summary, has_message: bool) {
    let note = |link: &mut LinkState| {
        link.last_heard_ms = now_ms();
        if has_message {
            (link.has_received, link.last_arrival_ms) = (true, link.last_heard_ms);
            // It is taken for the reply if just one request has had none.
            link.answered += u64::from(link.requests == link.answered + 1);
        }
    };
    if now.is(Summary::CONNECTED) {
        return link.count(note);
    }
    let came_up = link.update(|link| {
        note(link);
        // rdma_cm's own event can be lost, or seconds late. A flush has failed the link by now.
        (link.life.phase() == Phase::Connecting && link.terms.accepted).then(|| link.connected())
    });
    if came_up.is_some() {
        link.events.worker.wake();
    }
}

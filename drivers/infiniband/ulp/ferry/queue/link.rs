// SPDX-License-Identifier: GPL-2.0

//! What the two directions of a connection share: its state, its wire and its credits.

use super::{
    events::Events,
    lifecycle::Lifecycle,
    Failure,
    Flow,
    Phase,
    WireKind, //
};
use crate::{
    os::{
        now_ms,
        Worker, //
    },
    verbs::Event,
    wire::Pacer, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq,
        SpinLockIrqGuard, //
    }, //
};

pub(crate) enum Wire {
    /// The peer has not answered yet, so what arrives cannot be read.
    Undecided,
    Raw,
    Paced(Pacer),
}

/// How the connection was made, and what the two ends have agreed on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms {
    /// The largest message that both sides take.
    pub(crate) max_message: u32,
    /// The wire is paced, but its owners see the raw one: closing stands for the shutdown.
    /// While the wire is undecided: we have offered that.
    pub(crate) raw_rules: bool,
    pub(crate) iwarp: bool,
    /// The peer takes one record in a frame.
    pub(crate) unpacked: bool,
    /// Both hellos have said that it is a path of a session.
    pub(crate) in_session: bool,
    /// Whether the peer serves READs and atomics at all.
    pub(crate) may_read: bool,
    /// Whether it came from a listener.
    pub(crate) accepted: bool,
    /// We have accepted, and rdma_cm has not had the dialler's last word, so it can only reject.
    pub(crate) awaits_rtu: bool,
    /// When the device told of the dialler's first packet, until the worker has acted on that.
    pub(crate) first_packet_ms: Option<u64>,
    /// We have told rdma_cm to do without that last word.
    pub(crate) forgoes_rtu: bool,
}

pub(crate) struct LinkState {
    pub(crate) life: Lifecycle,
    pub(crate) wire: Wire,
    pub(crate) terms: Terms,
    /// How many times it has come up.
    pub(crate) connects: u64,
    pub(crate) resets: u64,
    /// The owner has been handed the last message.
    input_ended: bool,
    /// Whether the owner has yet to hear of a change of state.
    pub(crate) changed: bool,
    pub(crate) has_received: bool,
    pub(crate) last_arrival_ms: u64,
    /// As `last_arrival_ms`, but any sign of life counts.
    pub(crate) last_heard_ms: u64,
    /// A data frame has left with none waiting behind it, as an answer does.
    pub(super) has_answered: bool,
    /// On raw iWARP: how many operations have been posted, and how many of those were confirmed, or
    /// followed one at a time by a message of the peer's.
    pub(super) requests: u64,
    pub(super) answered: u64,
}

impl LinkState {
    pub(crate) fn pacer(&self) -> Option<&Pacer> {
        match &self.wire {
            Wire::Paced(pacer) => Some(pacer),
            Wire::Undecided | Wire::Raw => None,
        }
    }

    pub(crate) fn pacer_mut(&mut self) -> Option<&mut Pacer> {
        match &mut self.wire {
            Wire::Paced(pacer) => Some(pacer),
            Wire::Undecided | Wire::Raw => None,
        }
    }

    /// The wire whose rules hold for the owner.
    pub(crate) fn wire_kind(&self) -> Option<WireKind> {
        match self.wire {
            Wire::Undecided => None,
            Wire::Paced(_) if !self.terms.raw_rules => Some(WireKind::Paced),
            _ => Some(WireKind::Raw),
        }
    }

    pub(crate) fn flow(&self) -> Flow {
        Flow {
            state: self.life.state(),
            max_message: self.terms.max_message,
            paced: self.wire_kind() == Some(WireKind::Paced),
            input_ended: self.input_ended,
            output_ended: !self.terms.raw_rules && self.pacer().is_some_and(Pacer::has_ended),
        }
    }

    /// Whether an operation is accepted. `needs_receive` is as for its action.
    pub(super) fn check_sendable(&self, needs_receive: bool) -> Result {
        self.life.check_sendable()?;
        let is_over =
            |pacer: &Pacer| pacer.has_ended() || (needs_receive && pacer.peer_has_closed());
        (!self.pacer().is_some_and(is_over))
            .then_some(())
            .ok_or(EPIPE)
    }

    /// The connection is up, and its clocks start.
    pub(crate) fn connected(&mut self) {
        self.life.end_connect(true);
        (self.connects, self.changed) = (self.connects + 1, true);
        self.last_arrival_ms = now_ms();
        self.last_heard_ms = self.last_arrival_ms;
    }

    /// Has a paced peer confirm that it has everything, once that is sent.
    pub(crate) fn announce_close(&mut self) {
        let raw_rules = self.terms.raw_rules;
        if let Some(pacer) = self.pacer_mut() {
            if raw_rules {
                pacer.end();
            }
            pacer.close();
        }
    }

    /// Whether connecting had succeeded by the time of `failure`. A peer that is quick to disconnect
    /// can overtake rdma_cm's event for that.
    pub(crate) fn came_up_before(&self, failure: Failure) -> bool {
        // A listener settles the wire before it answers, and a dialler when it has the answer.
        let was_up = self.connects > 0 || self.has_received || failure == Failure::Disconnected;
        self.wire_kind().is_some() && (!self.terms.accepted || was_up)
    }

    /// A half-made iWARP connection cannot be stopped or destroyed until its provider gives up.
    pub(crate) fn is_half_open(&self) -> bool {
        self.terms.iwarp && self.connects == 0
    }

    /// What ended the connection, now that all that the peer sent has been seen.
    pub(crate) fn cause(&self, mut failure: Failure, siw: bool, overrun: bool) -> Failure {
        if siw && failure.is_broken_stream(self.pacer().is_some()) {
            failure = Failure::Disconnected;
        }
        // iWARP flushes the queue pair first, and tells of the disconnect later.
        let disconnected = failure == Failure::Disconnected
            || (self.terms.iwarp && failure.errno() == ECONNABORTED);
        // Adapters report an overrun as one fatal error among many.
        let unexplained = disconnected || failure == Failure::Event(Event::FATAL);
        match &self.wire {
            Wire::Raw if unexplained && overrun => Failure::Overrun,
            _ if !disconnected => failure,
            Wire::Raw => Failure::Disconnected,
            Wire::Paced(pacer) if pacer.peer_has_ended() => Failure::Disconnected,
            Wire::Paced(_) => Failure::Abandoned,
            Wire::Undecided => failure.or_better(Failure::Abandoned),
        }
    }

    fn summary(&self) -> Summary {
        let (phase, terms) = (self.life.phase(), &self.terms);
        let peer_ended = self.pacer().is_some_and(Pacer::peer_has_ended);
        let flags = [
            (Summary::CONNECTED, phase == Phase::Connected),
            (Summary::SETTLING, matches!(phase, Phase::Settling(_))),
            (Summary::CLOSED, self.life.is_closed()),
            (Summary::SENDABLE, self.check_sendable(true).is_ok()),
            (Summary::RAW, matches!(self.wire, Wire::Raw)),
            (Summary::PACED, self.pacer().is_some()),
            (Summary::IWARP, terms.iwarp),
            (Summary::MAY_READ, terms.may_read),
            (Summary::INPUT_ENDING, peer_ended && !self.input_ended),
            (Summary::CHANGED, self.changed),
            (Summary::UNPACKED, terms.unpacked),
            (Summary::IN_SESSION, terms.in_session),
        ];
        let flags = flags
            .iter()
            .fold(0, |all, &(flag, set)| all | if set { flag } else { 0 });
        Summary((u64::from(terms.max_message) << u32::BITS) | flags)
    }

    /// Whether the worker has something to do that no timer stands for.
    fn needs_worker(&self) -> bool {
        matches!(self.life.phase(), Phase::Flushing(_)) || self.life.is_over()
    }
}

/// The most asked-for parts of a [`LinkState`], for a look with no lock.
#[derive(Clone, Copy)]
pub(crate) struct Summary(u64);

impl Summary {
    pub(crate) const CONNECTED: u64 = 1 << 0;
    pub(crate) const SETTLING: u64 = 1 << 1;
    pub(crate) const CLOSED: u64 = 1 << 2;
    /// Any operation is accepted.
    pub(crate) const SENDABLE: u64 = 1 << 3;
    pub(crate) const RAW: u64 = 1 << 4;
    pub(crate) const PACED: u64 = 1 << 5;
    pub(crate) const IWARP: u64 = 1 << 6;
    pub(crate) const MAY_READ: u64 = 1 << 7;
    /// The peer's end has arrived, and the owner has yet to see it.
    const INPUT_ENDING: u64 = 1 << 8;
    const CHANGED: u64 = 1 << 9;
    pub(crate) const UNPACKED: u64 = 1 << 10;
    pub(crate) const IN_SESSION: u64 = 1 << 11;

    /// Whether it has all of `flags`.
    #[inline]
    pub(crate) fn is(self, flags: u64) -> bool {
        self.0 & flags == flags
    }

    /// Whether the poller has a change of state to tell of.
    pub(crate) fn has_news(self) -> bool {
        self.0 & (Self::SETTLING | Self::INPUT_ENDING | Self::CHANGED) != 0
    }

    pub(crate) fn has_wire(self) -> bool {
        self.0 & (Self::RAW | Self::PACED) != 0
    }

    #[inline]
    pub(crate) fn max_message(self) -> usize {
        (self.0 >> u32::BITS) as usize
    }
}

/// Its lock is never held around a verb, so the provider's event handlers may take it.
#[pin_data]
pub(crate) struct Link {
    /// The connection's. Tracepoints and `ferry stat` give it.
    pub(crate) id: u64,
    summary: Atomic<u64>,
    #[pin]
    state: SpinLockIrq<LinkState>,
    #[pin]
    pub(crate) events: Events,
}

impl Link {
    /// A fixed connection starts idle on the raw wire, and one by address starts to connect.
    pub(super) fn new(
        id: u64,
        max_message: u32,
        fixed: bool,
        worker: Arc<Worker>,
    ) -> impl PinInit<Self> {
        let state = LinkState {
            life: if fixed {
                Lifecycle::new(id)
            } else {
                Lifecycle::connecting(id)
            },
            wire: if fixed { Wire::Raw } else { Wire::Undecided },
            terms: Terms {
                max_message,
                ..Terms::default()
            },
            connects: 0,
            resets: 0,
            input_ended: false,
            changed: false,
            has_received: false,
            last_arrival_ms: now_ms(),
            last_heard_ms: now_ms(),
            has_answered: false,
            requests: 0,
            answered: 0,
        };
        pin_init!(Self {
            id,
            summary: Atomic::new(state.summary().0),
            state <- new_spinlock_irq!(state, "Link::state"),
            events <- Events::new(worker),
        })
    }

    #[inline]
    pub(crate) fn summary(&self) -> Summary {
        Summary(self.summary.load(Acquire))
    }

    pub(crate) fn read<R>(&self, look: impl FnOnce(&LinkState) -> R) -> R {
        look(&self.state.lock())
    }

    /// For credits and clocks, which leave the summary as it is.
    #[inline]
    pub(super) fn count<R>(&self, step: impl FnOnce(&mut LinkState) -> R) -> R {
        step(&mut self.state.lock())
    }

    /// Runs `step`, and wakes the worker if that gave it something to do.
    pub(crate) fn update<R>(&self, step: impl FnOnce(&mut LinkState) -> R) -> R {
        let mut state = self.state.lock();
        let before = (state.life.phase(), state.needs_worker());
        let result = step(&mut state);
        self.publish(state, before);
        result
    }

    fn publish(&self, state: SpinLockIrqGuard<'_, LinkState>, before: (Phase, bool)) {
        self.summary.store(state.summary().0, Release);
        let wake = state.needs_worker() && before != (state.life.phase(), true);
        drop(state);
        if wake {
            self.events.worker.wake();
        }
    }

    /// The one signal for every kind of end. It may be given any number of times.
    #[cold]
    pub(crate) fn fail(&self, failure: Failure) {
        self.update(|state| state.life.fail(failure));
    }

    /// Shows the owner the changes that were `seen` before it was handed every message. Returns
    /// whether there were any. A failure shows only once all sends are back too.
    pub(crate) fn settle(&self, seen: Summary, sends_are_back: bool) -> bool {
        self.update(|state| {
            let settled = seen.is(Summary::SETTLING) && sends_are_back;
            state.input_ended |= seen.is(Summary::INPUT_ENDING);
            if settled {
                state.input_ended |= state.life.phase() == Phase::Settling(Failure::Disconnected);
                state.life.settled();
            }
            mem::take(&mut state.changed) || settled || seen.is(Summary::INPUT_ENDING)
        })
    }
}

#[kunit_tests(ferry_link)]
mod tests {
    use super::*;

    impl Link {
        /// A link by address that has no worker to act on its changes.
        pub(in crate::queue) fn unattended() -> Result<Pin<KBox<Self>>> {
            static NOWHERE: crate::os::WorkQueue = crate::os::WorkQueue::new();
            let worker = Worker::new(&NOWHERE, kernel::new_delayed_work!())?;
            KBox::pin_init(Self::new(0, 1, false, worker), GFP_KERNEL)
        }
    }

    #[test]
    fn an_acceptance_alone_is_no_connection() -> Result {
        Link::unattended()?.update(|link| {
            assert!(!link.came_up_before(Failure::Abandoned));
            link.wire = Wire::Raw;
            assert!(link.came_up_before(Failure::Abandoned));
            link.terms.accepted = true;
            assert!(!link.came_up_before(Failure::Abandoned));
            assert!(link.came_up_before(Failure::Disconnected));
            link.connected();
            assert!(link.came_up_before(Failure::Abandoned));
        });
        Ok(())
    }
}

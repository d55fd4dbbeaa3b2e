// SPDX-License-Identifier: GPL-2.0

//! All that a connection's spinlock guards. `transmit.rs` and `receive.rs` move the data.

use super::{
    backlog::Backlog,
    blocking::Waiter,
    keep_alive::KeepAlive,
    knock::Knock,
    lifecycle::{
        Lifecycle,
        Phase, //
    },
    managed::Resolved,
    paced::{
        Pacer,
        LENGTH_SIZE, //
    },
    shared::Seat,
    Config,
    Failure,
    Handler,
    Operation,
    Parcel,
    Ring,
    Sent, //
};
use crate::{
    os::{
        self,
        ModuleRef, //
    },
    verbs::{
        Buffer,
        Event,
        Payload,
        QueuePair, //
    }, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// What a connection has done since it was created.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Counters {
    /// Sends that succeeded.
    pub sent_messages: u64,
    /// Their bytes.
    pub sent_bytes: u64,
    /// Sends that failed or were cancelled.
    pub failed_sends: u64,
    /// Messages that arrived.
    pub received_messages: u64,
    /// Their bytes.
    pub received_bytes: u64,
    /// Sends whose data went to the device with the request.
    pub inline_sends: u64,
    /// Chains of sends that were posted.
    pub doorbells: u64,
    /// Runs of the tasklet.
    pub poll_runs: u64,
    /// Runs that used up their budget.
    pub budget_reached: u64,
    /// Resets that took effect.
    pub resets: u64,
    /// The most sends that have waited for the device at once.
    pub backlog_peak: usize,
    /// SENDs that carried messages. Packing makes them fewer than the messages.
    pub data_frames: u64,
    /// SENDs of the paced wire that carried none.
    pub control_frames: u64,
    /// READs, WRITEs and atomics that succeeded.
    pub remote_operations: u64,
    /// Their bytes.
    pub remote_bytes: u64,
}

/// What a connection's SENDs carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WireKind {
    /// One message, and nothing else.
    Raw,
    /// Frames with credits, as `Documentation/paced-wire.rst` specifies.
    Paced,
}

pub(super) enum Wire {
    /// The peer has not answered yet, so what arrives cannot be read.
    Undecided,
    Raw,
    Paced(Pacer),
}

impl Wire {
    pub(super) fn kind(&self) -> Option<WireKind> {
        match self {
            Self::Undecided => None,
            Self::Raw => Some(WireKind::Raw),
            Self::Paced(_) => Some(WireKind::Paced),
        }
    }
}

/// Who gets an operation back.
pub(super) enum Sender {
    /// With this tag.
    Handler(u64),
    Waiter(Arc<Waiter>),
}

pub(super) struct Outgoing {
    pub(super) sender: Sender,
    pub(super) operation: Operation,
    /// Empty while the device has it.
    pub(super) payload: Payload,
    /// For a [`super::Bundle`] its messages, and else 0.
    pub(super) bundled: u16,
}

/// The errors of sends, for those who wait for them.
#[derive(Clone, Copy)]
pub(super) struct SendErrors {
    /// [`Counters::failed_sends`] when the connection was last connected.
    pub(super) forgiven: u64,
    pub(super) latest: Error,
}

pub(super) struct Link {
    pub(super) id: u64,
    pub(super) life: Lifecycle,
    /// Whoever polls takes it out, so there is one poller at a time. `None` for good once freed.
    pub(super) handler: Option<Arc<dyn Handler>>,
    pub(super) wire: Wire,
    /// The wire is paced, but its owners see the raw one: closing stands for the shutdown.
    /// While the wire is undecided: we have offered that.
    pub(super) raw_rules: bool,
    pub(super) keep_alive: KeepAlive,
    pub(super) knock: Knock,
    /// On raw iWARP, how many messages had arrived when the receives may last have run out.
    pub(super) dry_at: Option<u64>,
    /// The largest message that both sides take.
    pub(super) max_message: u32,
    /// The largest frame that the peer takes.
    pub(super) max_frame: usize,
    pub(super) send_depth: usize,
    /// The bytes of the operations that the device holds, other than frames.
    pub(super) bare_bytes: usize,
    pub(super) iwarp: bool,
    /// Whether the peer serves READs and atomics at all.
    pub(super) may_read: bool,
    /// Whether it came from a listener.
    pub(super) accepted: bool,
    pub(super) was_connected: bool,
    /// Its share of a listener's receive buffers.
    pub(super) seat: Option<Seat>,
    /// What the connection manager has done, for the worker to go on from.
    pub(super) resolved: Option<Resolved>,
    /// `None` once freed, and while the holder of the control lock has it out for a sleeping verb.
    pub(super) pair: Option<KBox<QueuePair>>,
    pub(super) backlog: Backlog<Outgoing>,
    /// Filled receive buffers that the tasklet has yet to hand over.
    pub(super) arrived: Ring<Parcel>,
    /// Receive buffers that wait to be posted.
    pub(super) spare: Ring<Buffer>,
    /// Idle buffers for the paced wire's headers and packed messages.
    pub(super) frames: Ring<Buffer>,
    /// A bad message has arrived, so those behind it are not delivered.
    pub(super) discarding: bool,
    /// The owner has been handed the last message.
    pub(super) input_ended: bool,
    pub(super) counters: Counters,
    pub(super) send_errors: SendErrors,
    pub(super) last_arrival_ms: u64,
    /// As `last_arrival_ms`, but control frames count too.
    pub(super) last_heard_ms: u64,
    /// When the connection was closed, or a send last ended after that.
    pub(super) last_progress_ms: u64,
    /// Whether the handler has yet to hear of a change of state.
    pub(super) state_changed: bool,
    /// Tasks that sleep on [`super::Connection::progress`].
    pub(super) sleepers: u32,
    /// Whether the handler has yet to hear that a full backlog has room.
    pub(super) room_wanted: bool,
    /// How many operations have to be retired before only quiet ones are left.
    pub(super) awaited: u64,
    /// How many operations are back with their owner. A poller may hold more that are retired.
    pub(super) handed_back: u64,
    pub(super) sends_armed: bool,
    pub(super) receives_armed: bool,
    /// Held while a closed connection still sends.
    pub(super) module: Option<ModuleRef>,
}

impl Link {
    pub(super) fn new(id: u64, config: &Config, life: Lifecycle, wire: Wire) -> Result<Self> {
        let now = os::now_ms();
        Ok(Self {
            id,
            life,
            handler: None,
            wire,
            raw_rules: false,
            keep_alive: KeepAlive::default(),
            knock: Knock::default(),
            dry_at: None,
            max_message: config.max_message,
            max_frame: config.receive_size(),
            send_depth: config.send_depth as usize,
            bare_bytes: 0,
            iwarp: false,
            may_read: false,
            accepted: false,
            was_connected: false,
            seat: None,
            resolved: None,
            pair: None,
            backlog: Backlog::new(config.send_capacity())?,
            arrived: Ring::with_capacity(config.receive_buffers())?,
            spare: Ring::with_capacity(config.receive_buffers())?,
            frames: Ring::with_capacity(config.frame_buffers())?,
            discarding: false,
            input_ended: false,
            counters: Counters::default(),
            send_errors: SendErrors {
                forgiven: 0,
                latest: ECANCELED,
            },
            last_arrival_ms: now,
            last_heard_ms: now,
            last_progress_ms: now,
            state_changed: false,
            sleepers: 0,
            room_wanted: false,
            awaited: 0,
            handed_back: 0,
            sends_armed: false,
            receives_armed: false,
            module: None,
        })
    }

    pub(super) fn is_connected(&self) -> bool {
        self.life.phase() == Phase::Connected
    }

    /// The wire whose rules hold for the owner.
    pub(super) fn wire_kind(&self) -> Option<WireKind> {
        self.wire
            .kind()
            .map(|kind| if self.raw_rules { WireKind::Raw } else { kind })
    }

    pub(super) fn is_raw(&self) -> bool {
        matches!(self.wire, Wire::Raw)
    }

    pub(super) fn pacer(&self) -> Option<&Pacer> {
        match &self.wire {
            Wire::Paced(pacer) => Some(pacer),
            Wire::Undecided | Wire::Raw => None,
        }
    }

    pub(super) fn pacer_mut(&mut self) -> Option<&mut Pacer> {
        match &mut self.wire {
            Wire::Paced(pacer) => Some(pacer),
            Wire::Undecided | Wire::Raw => None,
        }
    }

    /// The connection is up, and its clocks start.
    pub(super) fn connected(&mut self) {
        self.was_connected = true;
        self.life.end_connect(true);
        self.state_changed = true;
        self.discarding = false;
        self.keep_alive = KeepAlive::default();
        self.knock = Knock::default();
        self.send_errors.forgiven = self.counters.failed_sends;
        self.last_arrival_ms = os::now_ms();
        self.last_heard_ms = self.last_arrival_ms;
    }

    /// Whether connecting had succeeded by the time of `failure`. A peer that is quick to disconnect
    /// can overtake the manager's word of that.
    pub(super) fn came_up_before(&self, failure: Failure) -> bool {
        // A listener settles the wire before it answers, and a dialler when it has the answer.
        self.wire.kind().is_some()
            && (!self.accepted
                || self.was_connected
                || self.counters.received_messages > 0
                || failure == Failure::Disconnected)
    }

    /// The oldest send, if it is ready to go back to the owner.
    #[inline(always)]
    pub(super) fn retire(&mut self) -> Option<Sent> {
        loop {
            let result = self.count_oldest()?;
            let Outgoing {
                sender, payload, ..
            } = self.backlog.retire()?;
            match sender {
                Sender::Handler(tag) => {
                    return Some(Sent {
                        tag,
                        payload,
                        result,
                    })
                }
                Sender::Waiter(waiter) => waiter.finish(payload, result),
            }
        }
    }

    /// Adds the oldest send to the counters and returns its result, if it is ready to be retired.
    fn count_oldest(&mut self) -> Option<Result> {
        let (request, succeeded) = self.backlog.oldest()?;
        let result = match self.life.phase() {
            _ if succeeded => Ok(()),
            // Only by now is the cause of a failure known.
            Phase::Settling(failure) => Err(failure.errno()),
            _ => return None,
        };
        let count = u64::from(request.bundled.max(1));
        if let Err(error) = result {
            self.counters.failed_sends += count;
            self.send_errors.latest = error;
        } else if request.operation.action.is_send() {
            let fields = usize::from(request.bundled) * LENGTH_SIZE;
            self.counters.sent_messages += count;
            self.counters.sent_bytes += request.payload.len().saturating_sub(fields) as u64;
        } else if request.operation.action.remote().is_some() {
            self.counters.remote_operations += 1;
            self.counters.remote_bytes += request.payload.len() as u64;
        }
        if self.life.is_closed() {
            self.last_progress_ms = os::now_ms();
        }
        Some(result)
    }

    /// What ended the connection, now that all that the peer sent has been seen.
    pub(super) fn judge(&self, mut failure: Failure, siw: bool) -> Failure {
        if siw && failure.is_broken_stream(self.pacer().is_some()) {
            failure = Failure::Disconnected;
        }
        // iWARP flushes the queue pair first, and tells of the disconnect later.
        let disconnected =
            failure == Failure::Disconnected || (self.iwarp && failure.errno() == ECONNABORTED);
        // Adapters report an overrun as one fatal error among many.
        let unexplained = disconnected || failure == Failure::Event(Event::FATAL);
        match &self.wire {
            Wire::Raw if unexplained && self.was_overrun() => Failure::Overrun,
            _ if !disconnected => failure,
            Wire::Raw => Failure::Disconnected,
            Wire::Paced(pacer) if pacer.peer_has_ended() => Failure::Disconnected,
            Wire::Paced(_) => Failure::Abandoned,
            Wire::Undecided => failure.or_better(Failure::Abandoned),
        }
    }

    /// Shows the owner, who has been handed everything, the end of the input or of a drain. Returns
    /// whether the handler has a change to hear of.
    pub(super) fn settle(&mut self) -> bool {
        let phase = self.life.phase();
        self.input_ended = phase == Phase::Settling(Failure::Disconnected)
            || self.pacer().map_or(self.input_ended, Pacer::peer_has_ended);
        self.life.settled();
        mem::take(&mut self.state_changed) || matches!(phase, Phase::Settling(_))
    }

    /// Whether a send would be accepted, or refused for another reason than room.
    pub(super) fn need_not_wait(&self) -> bool {
        !self.backlog.is_full() || self.life.check_sendable().is_err()
    }

    /// Whether a closed connection has nothing more to get across.
    pub(super) fn may_leave(&self) -> bool {
        self.backlog.is_empty() && self.pacer().map_or(!self.needs_knock(), Pacer::may_leave)
    }

    /// Whether the worker has something to do that no timer stands for.
    pub(super) fn needs_worker(&self) -> bool {
        match self.life.phase() {
            Phase::Flushing(_) => true,
            Phase::Connecting | Phase::Settling(_) => false,
            Phase::Connected => self.life.is_closed() && self.may_leave(),
            Phase::Idle | Phase::Failed(_) => self.life.is_over(),
        }
    }
}

#[kunit_tests(ferry_link)]
mod tests {
    use super::*;

    #[test]
    fn an_acceptance_alone_is_no_connection() -> Result {
        let life = Lifecycle::connecting(0);
        let mut link = Link::new(0, &Config::default(), life, Wire::Undecided)?;
        assert!(!link.came_up_before(Failure::Abandoned));
        link.wire = Wire::Raw;
        assert!(link.came_up_before(Failure::Abandoned));
        link.accepted = true;
        assert!(!link.came_up_before(Failure::Abandoned));
        assert!(link.came_up_before(Failure::Disconnected));
        link.connected();
        assert!(link.came_up_before(Failure::Abandoned));
        Ok(())
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The calls of a connection that work in any context.

use super::{
    events::{
        RECEIVE_EVENT,
        SEND_EVENT, //
    },
    Backlog,
    Config,
    Counters,
    Failure,
    Flow,
    IoGrant,
    Link,
    LinkState,
    Parcel,
    Receiver,
    Recipient,
    Refused,
    Sender,
    Snapshot,
    State,
    Summary,
    WireKind,
    MAX_COPY, //
};
use crate::{
    os::{
        next_id,
        now_ms,
        ModuleRef,
        Worker, //
    },
    trace,
    verbs::{
        Action,
        Buffer,
        Event,
        Extra,
        GrantKeys,
        Operation,
        PageList,
        Payload,
        QueueEvents,
        QueuePair,
        Rights,
        Side, //
    },
    wire::Pacer, //
};
use kernel::{
    module::this_module,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq,
        SpinLockIrqGuard, //
    }, //
};

/// The part of a [`crate::Connection`] that never sleeps or allocates, and all that a
/// [`crate::Handler`] gets.
#[pin_data]
pub struct Channel {
    config: Config,
    #[pin]
    pub(crate) link: Link,
    #[pin]
    pub(crate) sender: SpinLockIrq<Sender>,
    #[pin]
    pub(crate) receiver: SpinLockIrq<Receiver>,
    /// Only the poller adds to these.
    pub(crate) poll_runs: Atomic<u64>,
    pub(crate) budget_reached: Atomic<u64>,
}

impl QueueEvents for Channel {
    fn completion(&self, side: Side) {
        self.link.events.raise(if side == Side::Send {
            SEND_EVENT
        } else {
            RECEIVE_EVENT
        });
    }

    fn fatal(&self, event: Event) {
        trace::event(self.link.id, event);
        self.link.fail(Failure::Event(event));
    }

    fn notice(&self, event: Event) {
        trace::event(self.link.id, event);
        let link = &self.link;
        if event == Event::FIRST_PACKET && link.read(|link| link.terms.awaits_rtu) {
            link.update(|link| link.terms.first_packet_ms = Some(now_ms()));
            link.events.worker.wake();
        }
    }
}

impl Channel {
    /// The longest message that [`Channel::queue_copy`] takes.
    pub const MAX_COPY: usize = MAX_COPY;

    /// It has no room until it has a queue pair.
    pub(crate) fn new(config: Config, fixed: bool, worker: Arc<Worker>) -> Result<Arc<Self>> {
        let channel = pin_init!(Self {
            link <- Link::new(next_id(), config.max_message, fixed, worker),
            config,
            sender <- new_spinlock_irq!(Sender::default(), "Channel::sender"),
            receiver <- new_spinlock_irq!(Receiver::default(), "Channel::receiver"),
            poll_runs: Atomic::new(0),
            budget_reached: Atomic::new(0),
        });
        Arc::pin_init(channel, GFP_KERNEL_ACCOUNT)
    }

    /// Sends one message. Its memory comes back through [`crate::Handler::sent`], with `tag`.
    ///
    /// It is posted at once if the device has room and nothing waits, and else joins the backlog.
    #[inline]
    pub fn send(&self, tag: u64, payload: Payload) -> Result<(), Refused> {
        self.post(tag, Action::Send.into(), payload)
    }

    /// As [`Channel::send`], for any operation. All share one backlog, and keep their order.
    #[inline]
    pub fn post(&self, tag: u64, operation: Operation, payload: Payload) -> Result<(), Refused> {
        self.submit(tag, &operation, payload, true)
    }

    /// As [`Channel::post`], but it may wait in the backlog until [`Channel::post_queued`], so that
    /// many go behind one doorbell.
    #[inline]
    pub fn queue(&self, tag: u64, operation: Operation, payload: Payload) -> Result<(), Refused> {
        self.submit(tag, &operation, payload, false)
    }

    #[inline(always)]
    fn submit(
        &self,
        tag: u64,
        operation: &Operation,
        mut payload: Payload,
        post: bool,
    ) -> Result<(), Refused> {
        // The common case needs no copy of either.
        let accepted = if operation.is_plain_send() && payload.plain().is_some() {
            let mut body = payload.body.take();
            let accepted = self.accept_send(tag, operation.quiet, &mut body, post);
            payload.body = body;
            accepted
        } else {
            self.accept(post, |sender| {
                sender.accept(
                    &self.link,
                    (Recipient::Handler, tag),
                    operation,
                    &mut payload,
                    false,
                )
            })
        };
        accepted.map_err(|error| Refused { error, payload })
    }

    fn accept_send(&self, tag: u64, quiet: bool, body: &mut Option<Buffer>, post: bool) -> Result {
        self.accept(post, |sender| {
            sender.accept_send(&self.link, (Recipient::Handler, tag), quiet, body, false)
        })
    }

    #[inline(always)]
    fn accept<T>(&self, post: bool, accept: impl FnOnce(&mut Sender) -> Result<T>) -> Result<T> {
        let mut sender = self.sender.lock();
        let accepted = accept(&mut sender);
        // A caller that now waits for room must not wait for what it has queued.
        if post || accepted.is_err() {
            sender.advance(&self.link);
        }
        accepted
    }

    /// As [`Channel::queue`], for a message that is copied into the send ring. It comes back with an
    /// empty payload. On the paced wire, those that are queued together share one SEND.
    ///
    /// Fails as [`Refused::error`] says, and with `EMSGSIZE` past [`Channel::MAX_COPY`].
    pub fn queue_copy(&self, tag: u64, message: &[u8]) -> Result {
        let mut sender = self.sender.lock();
        let accepted = sender.accept_copy(&self.link, (Recipient::Handler, tag), false, message);
        accepted.map(drop).map_err(|error| {
            let error = if error == ENOSPC { EAGAIN } else { error };
            if error == EAGAIN {
                sender.want_room_after_oldest();
            }
            sender.advance(&self.link);
            error
        })
    }

    /// Lets the peer READ or WRITE `pages`, until [`Channel::end_grant`] or the connection's end.
    ///
    /// The registration goes to the device ahead of the next operation, behind the same doorbell. The
    /// pages come back once, through [`crate::Handler::sent`] with `tag`, when nothing can reach them.
    /// That is with an error if the connection ends first.
    ///
    /// Fails as [`Refused::error`] says. `EAGAIN` means that all of [`Config::max_grants`] are out,
    /// and `ENOMEM` that the pages cannot be mapped now.
    #[inline]
    pub fn grant(&self, tag: u64, pages: PageList, rights: Rights) -> Result<IoGrant, Refused> {
        let mut pages = Some(pages);
        self.accept_grant(tag, &mut pages, rights)
            .map_err(|error| Refused {
                error,
                payload: Payload {
                    pages,
                    ..Payload::default()
                },
            })
    }

    fn accept_grant(
        &self,
        tag: u64,
        pages: &mut Option<PageList>,
        rights: Rights,
    ) -> Result<IoGrant> {
        self.accept(false, |sender| sender.grant(&self.link, tag, pages, rights))
    }

    /// Takes a grant back, without waiting. Call it at the peer's reply: a READ or a WRITE that comes
    /// later fails the connection.
    ///
    /// Unless a message of the peer's has invalidated this very key, Ferry does that. It does nothing
    /// for a grant that has been ended, or is another connection's.
    pub fn end_grant(&self, grant: IoGrant) {
        if grant.connection != self.link.id {
            return;
        }
        let mut sender = self.sender.lock();
        let Backlog { queue, grants, .. } = &mut sender.backlog;
        grants.end(queue, grant.id);
        // The poller posts the invalidations of a whole batch of replies as one chain.
        if !grants.poller_follows {
            self.link.events.schedule();
        }
    }

    /// As [`crate::verbs::GrantTable::hear`]. The poller calls it before the owner sees those messages.
    pub(crate) fn note_arrivals(&self, extras: impl Iterator<Item = Extra>, caught_up: bool) {
        let mut sender = self.sender.lock();
        sender.backlog.grants.poller_follows = true;
        if let Some(table) = sender.queue().grants() {
            table.hear(extras, caught_up);
        }
    }

    /// Ends every grant of a queue pair that has stopped. Sleeps.
    pub(crate) fn revoke_grants(&self, qp: &QueuePair) -> Option<()> {
        let keys = self.sender.lock().queue().grants()?.take_keys(qp)?;
        let freed = keys.free();
        let mut sender = self.sender.lock();
        sender.queue().grants()?.cut(freed);
        sender.backlog.grants.cut();
        Some(())
    }

    /// Makes new regions after [`Channel::revoke_grants`]. Sleeps.
    pub(crate) fn renew_grants(&self, qp: &QueuePair) -> Result {
        let mut keys = GrantKeys::new(qp)?;
        let mut sender = self.sender.lock();
        sender.queue().grants().ok_or(ENODEV)?.renew(&mut keys);
        Ok(())
    }

    /// Posts what [`Channel::queue`] and its kin have left waiting.
    ///
    /// So do the calls that wait for room or for earlier sends.
    pub fn post_queued(&self) {
        self.receiver.lock().advance(&self.link);
        self.sender.lock().advance(&self.link);
    }

    /// Gives a receive buffer back for other messages. One of another connection is dropped.
    pub fn recycle(&self, parcel: Parcel) {
        if parcel.connection == self.link.id {
            let mut receiver = self.receiver.lock();
            receiver.arrivals.recycle(parcel);
            self.repost(receiver);
        }
    }

    /// As [`Channel::recycle`], but the buffer may wait until [`Channel::post_queued`], so that many
    /// go behind one doorbell.
    pub fn queue_recycle(&self, parcel: Parcel) {
        if parcel.connection == self.link.id {
            self.receiver.lock().arrivals.recycle(parcel);
        }
    }

    /// Posts the spare buffers, unlocks, and tells a paced peer if that is due.
    #[inline(always)]
    pub(crate) fn repost(&self, mut receiver: SpinLockIrqGuard<'_, Receiver>) {
        let frame_is_due = receiver.advance(&self.link);
        drop(receiver);
        if frame_is_due {
            self.sender.lock().advance(&self.link);
        }
    }

    /// Cancels the program's receives that were never posted. There are none while the result is held.
    pub(crate) fn cancel_waiting_receives(&self) -> SpinLockIrqGuard<'_, Receiver> {
        loop {
            let mut receiver = self.receiver.lock();
            if !receiver.cancel_waiting() {
                return receiver;
            }
        }
    }

    /// Ends our direction of the paced wire, after the sends that were accepted. It does not wait.
    ///
    /// Fails with `ENOPROTOOPT` on the raw wire, and with `EAGAIN` until the wire is agreed.
    pub fn end_output(&self) -> Result {
        self.link.update(|link| {
            match (link.wire_kind(), link.flow()) {
                (Some(WireKind::Raw), _) => return Err(ENOPROTOOPT),
                (
                    _,
                    Flow {
                        state: State::Failed(failure),
                        output_ended: false,
                        ..
                    },
                ) => return Err(failure.errno()),
                _ => link.pacer_mut().ok_or(EAGAIN)?.end(),
            }
            link.changed = true;
            Ok(())
        })?;
        self.post_queued();
        self.link.events.schedule();
        Ok(())
    }

    /// Tells the peer that the owner has dealt with everything up to [`Flow::input_ended`].
    pub fn acknowledge_end(&self) {
        self.link
            .update(|link| link.pacer_mut().map(Pacer::read_end));
        self.post_queued();
    }

    /// Ends the connection without waiting.
    ///
    /// Accepted sends go on in the background, for as long as the peer lives or until none has ended
    /// for `linger_ms`. The handler gets each of them back, and what arrives is discarded.
    pub fn close(&self) {
        let mut sender = self.sender.lock();
        let has_sends = !sender.backlog.is_empty();
        let unconfirmed = sender.has_unconfirmed_data(&self.link);
        let Some(is_live) = self.link.update(|link| {
            (!link.life.is_closed()).then(|| link.life.close())?;
            link.announce_close();
            let is_live = !matches!(link.life.state(), State::Failed(_));
            link.changed |= is_live && has_sends;
            Some(is_live)
        }) else {
            return;
        };
        sender.last_progress_ms = now_ms();
        if is_live && (has_sends || unconfirmed) {
            sender.module = ModuleRef::try_new(this_module::<crate::LocalModule>());
        }
        drop(sender);
        self.post_queued();
        self.link.events.schedule();
        self.link.events.worker.wake();
    }

    /// Closes the connection, and gives up what it has not sent.
    pub fn abort(&self) {
        self.link.fail(Failure::Local);
        self.close();
    }

    /// Whether both ends have agreed on a [`Config::purpose`] that makes it a path of a session.
    #[inline]
    pub fn is_in_session(&self) -> bool {
        self.link.summary().is(Summary::IN_SESSION)
    }

    /// Whether [`Channel::close`] has been called.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.link.summary().is(Summary::CLOSED)
    }

    /// Never used twice. Tracepoints and `ferry stat` give it.
    #[inline]
    pub fn id(&self) -> u64 {
        self.link.id
    }

    /// The sizes and times that are in force.
    #[inline]
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The most parts of regions in one operation, with the device's default filled in.
    pub fn max_segments(&self) -> u32 {
        self.sender
            .lock()
            .rules
            .as_ref()
            .map_or(&self.config, |rules| &rules.config)
            .max_segments
    }

    /// What can be sent and received at this moment.
    pub fn flow(&self) -> Flow {
        self.link.read(LinkState::flow)
    }

    /// The state and the counters at this moment. The counters are no older than the state.
    pub fn snapshot(&self) -> Snapshot {
        let sender = self.sender.lock();
        let queue = &sender.backlog.queue;
        let mut now = self.link.read(|link| Snapshot {
            flow: link.flow(),
            wire: link.wire_kind(),
            credits: link.pacer().map_or(0, Pacer::credits),
            output_read: link.pacer().is_some_and(Pacer::peer_has_read),
            output_in_doubt: sender.is_output_in_doubt(link),
            counters: Counters {
                resets: link.resets,
                poll_runs: self.poll_runs.load(Relaxed),
                budget_reached: self.budget_reached.load(Relaxed),
                ..sender.backlog.counters
            },
            sends_in_flight: queue.in_flight(),
            backlog: queue.backlog(),
            receives_posted: 0,
            idle_ms: now_ms().saturating_sub(link.last_arrival_ms),
        });
        drop(sender);
        let receiver = self.receiver.lock();
        (now.counters.received_messages, now.counters.received_bytes) =
            (receiver.arrivals.messages, receiver.arrivals.bytes);
        // A connection that never came up keeps its queue pair for a moment after it has failed.
        if !matches!(now.flow.state, State::Failed(_)) {
            now.receives_posted = receiver.queue.posted();
        }
        now
    }
}

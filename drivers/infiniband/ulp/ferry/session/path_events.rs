// SPDX-License-Identifier: GPL-2.0

//! The handler of a path's connection.

use super::{
    path::OWN_TAG,
    shared::Locked,
    News,
    Path,
    Session,
    SessionHandler, //
};
use crate::{
    os::Worker,
    wire::session::{
        Frame,
        Malformed,
        ASIDE,
        MAX_ASIDE, //
    },
    Channel,
    Completions,
    Extra,
    Handler,
    Parcel,
    Parcels,
    Sent, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};

/// Counts in [`super::exchange::Exchange::callers`] for as long as it exists.
struct Caller(Arc<Session>);

impl Drop for Caller {
    fn drop(&mut self) {
        let mut exchange = self.0.shared.lock();
        exchange.callers -= 1;
        self.0.shared.worker.wake();
    }
}

/// What the batch so far has for the owner.
const READABLE: u32 = 1;
const ROOM: u32 = 2;
const CONFIRMED: u32 = 4;
const STATE: u32 = 8;
const CALLED: u32 = 16;

pub(super) struct PathEvents {
    // Fields are dropped in this order.
    handler: Arc<dyn SessionHandler>,
    path: Arc<Path>,
    /// A handler's calls come one at a time.
    untold: Atomic<u32>,
    caller: Caller,
}

impl PathEvents {
    pub(super) fn new(
        session: &Arc<Session>,
        path: &Arc<Path>,
        handler: &Arc<dyn SessionHandler>,
    ) -> Result<Arc<Self>> {
        session.shared.lock().callers += 1;
        let events = Self {
            handler: handler.clone(),
            path: path.clone(),
            untold: Atomic::new(0),
            caller: Caller(session.clone()),
        };
        Ok(Arc::new(events, GFP_KERNEL_ACCOUNT)?)
    }

    fn note(&self, untold: u32) {
        self.untold
            .store(self.untold.load(Relaxed) | untold, Relaxed);
    }

    /// A SEND that is no plain one of a frame or an aside breaks the rules.
    fn take_in(&self, channel: &Channel, parcel: &Parcel) {
        let (session, mut bytes) = (&self.caller.0, [0; 1 + MAX_ASIDE]);
        let len = parcel.len();
        let head = bytes.get_mut(..len.min(Frame::HEADER)).unwrap_or_default();
        let is_plain = parcel.extra() == Extra::None && parcel.read_at(0, head).is_ok();
        if let Some(aside @ [ASIDE, ..]) = bytes.get_mut(..len).filter(|_| is_plain) {
            if let (Ok(()), [_, rest @ ..]) = (parcel.read_at(0, aside), aside) {
                self.handler.aside(session, &self.path, rest);
                self.note(CALLED);
            }
            return;
        }
        let header = bytes.first_chunk().filter(|_| is_plain).ok_or(Malformed);
        let frame = header.and_then(|header| Frame::decode(header, len));
        let mut exchange = session.shared.lock();
        let mut news = exchange.receive(&self.path, Some(frame), parcel);
        while !exchange.wire.has_caught_up() && exchange.failure().is_none() {
            drop(exchange);
            exchange = session.shared.lock();
            news |= exchange.receive(&self.path, None, parcel);
        }
        self.note(
            (u32::from(news.readable) * READABLE)
                | (u32::from(news.room) * ROOM)
                | (u32::from(news.confirmed) * CONFIRMED)
                | (u32::from(news.state) * STATE),
        );
        self.pass_on(channel, news, exchange);
    }

    fn pass_on(&self, channel: &Channel, news: News, exchange: Locked<'_>) {
        let shared = &self.caller.0.shared;
        let elsewhere = (exchange.watched.as_ref()).filter(|watched| watched.id() != channel.id());
        if let Some(watched) = elsewhere.filter(|_| news.readable) {
            watched.wake_watcher();
        }
        if news.state || (news.confirmed && exchange.wire.is_closed()) {
            shared.worker.wake();
        }
        shared.transmit(exchange);
    }
}

impl Handler for PathEvents {
    /// All come in batches.
    fn received(&self, channel: &Channel, parcel: Parcel) {
        channel.recycle(parcel);
    }

    fn received_batch(&self, channel: &Channel, mut parcels: Parcels<'_>) {
        // A listener that has no sessions may speak first.
        for parcel in parcels.iter_mut().filter(|_| channel.is_in_session()) {
            self.take_in(channel, parcel);
            while parcel.advance() {
                self.take_in(channel, parcel);
            }
        }
    }

    fn sent_batch(&self, _channel: &Channel, completions: Completions<'_>) {
        let (session, mut locked) = (&self.caller.0, None);
        for sent in completions {
            let mut exchange = locked.take().unwrap_or_else(|| session.shared.lock());
            let mut route = exchange.route_of(&self.path);
            if let Some(route) = &mut route {
                // Only there does it mean that the peer has answered.
                route.heard |= sent.result.is_ok() && !self.path.is_iwarp();
            }
            if sent.tag == OWN_TAG {
                if let Some(route) = route {
                    route.keep(sent.payload.body);
                }
                locked = Some(exchange);
                continue;
            }
            // Before the owner can fill the backlog again, and make the path look silent to the peer.
            if route.is_some_and(|route| route.was_refused) && exchange.failure().is_none() {
                let _ = exchange.send_on(self.path.index(), 0, true);
            }
            session.shared.transmit(exchange);
            let result = sent.result.map_err(|error| match error {
                EKEYREJECTED | EREMOTEIO | EBUSY => error,
                _ => ENOLINK,
            });
            self.handler
                .ended(session, &self.path, Sent { result, ..sent });
            self.note(CALLED);
        }
        if let Some(exchange) = locked {
            session.shared.transmit(exchange);
        }
    }

    fn has_room(&self, _channel: &Channel) {
        self.caller.0.post_queued();
        self.note(ROOM);
    }

    fn state_changed(&self, _channel: &Channel) {
        self.caller.0.shared.worker.wake();
    }

    fn batch_ended(&self, _channel: &Channel) {
        let (session, untold) = (&self.caller.0, self.untold.load(Relaxed));
        if untold != 0 {
            self.untold.store(0, Relaxed);
            session.shared.progress.wake_all();
            let news = News {
                readable: untold & READABLE != 0,
                room: untold & ROOM != 0,
                confirmed: untold & CONFIRMED != 0,
                state: untold & STATE != 0,
            };
            self.handler.changed(session, news);
        }
    }
}

/// The handler of a first path that may turn out to be a plain connection.
#[pin_data]
pub(super) struct Either {
    plain: Arc<dyn Handler>,
    worker: Arc<Worker>,
    /// Taken out if it does.
    #[pin]
    pub(super) events: SpinLockIrq<Option<Arc<PathEvents>>>,
}

impl Either {
    pub(super) fn new(plain: Arc<dyn Handler>, events: Arc<PathEvents>) -> Result<Arc<Self>> {
        let either = pin_init!(Self {
            plain,
            worker: events.caller.0.shared.worker.clone(),
            events <- new_spinlock_irq!(Some(events), "Either::events"),
        });
        Arc::pin_init(either, GFP_KERNEL_ACCOUNT)
    }

    #[inline]
    fn with(&self, channel: &Channel, call: impl FnOnce(&dyn Handler)) {
        if !channel.is_in_session() {
            return call(&*self.plain);
        }
        let events = self.events.lock().clone();
        if let Some(events) = events {
            call(&*events);
        }
    }
}

impl Handler for Either {
    fn received(&self, channel: &Channel, parcel: Parcel) {
        self.with(channel, |handler| handler.received(channel, parcel));
    }

    fn received_batch(&self, channel: &Channel, parcels: Parcels<'_>) {
        self.with(channel, |handler| handler.received_batch(channel, parcels));
    }

    fn sent_batch(&self, channel: &Channel, completions: Completions<'_>) {
        self.with(channel, |handler| handler.sent_batch(channel, completions));
    }

    fn has_room(&self, channel: &Channel) {
        self.with(channel, |handler| handler.has_room(channel));
    }

    fn state_changed(&self, channel: &Channel) {
        self.worker.wake();
        self.with(channel, |handler| handler.state_changed(channel));
    }

    fn batch_ended(&self, channel: &Channel) {
        self.with(channel, |handler| handler.batch_ended(channel));
    }
}

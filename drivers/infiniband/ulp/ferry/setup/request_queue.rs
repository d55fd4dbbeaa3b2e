// SPDX-License-Identifier: GPL-2.0

//! A listener's bounded queue of requests, which rdma_cm's events fill.

use super::{
    devices::Devices,
    rejections::{
        Rejections,
        LISTENER_WORKERS, //
    },
    Request,
    RequestInfo, //
};
use crate::{
    conn::{
        Addresses,
        Creator, //
    },
    mem::Ring,
    os::Worker,
    queue::{
        Config,
        IoMode, //
    },
    verbs::{
        CmEvent,
        CmEvents,
        Incoming,
        Offer,
        PrivateData, //
    },
    wire::{
        session::MIN_MESSAGE,
        Hello,
        Purpose,
        Violation,
        UNKNOWN_SESSION, //
    }, //
};
use kernel::{
    new_delayed_work,
    prelude::*,
    sync::{
        new_condvar,
        new_mutex,
        Arc,
        CondVar,
        Mutex, //
    }, //
};

const NO_DEVICE: &str = "the listener cannot use this device";
pub(super) const CLOSED: &str = "the listener has closed";

/// Joins have places of their own in the queue, so that neither kind of request keeps the other out.
const JOIN_PLACES: usize = 64;

/// The owner's side of a listener.
pub trait ListenHandler: Send + Sync {
    /// A request has arrived, or the listener has failed.
    ///
    /// rdma_cm is waiting for this call, so it must only wake whoever answers.
    fn changed(&self);
}

/// Answers a listener's requests.
pub trait Server: Send + Sync {
    /// Accepts or rejects `request`. Dropping it rejects it, and the result is ignored.
    ///
    /// The calls come one at a time, from a worker. They may sleep, and must not make or drop a listener.
    fn request(&self, request: Request) -> Result;
}

impl<F: Fn(Request) -> Result + Send + Sync> Server for F {
    fn request(&self, request: Request) -> Result {
        self(request)
    }
}

/// A listener at one moment.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct ListenerSnapshot {
    /// Requests that wait.
    pub queued: usize,
    /// Requests that the listener rejected by itself.
    pub turned_away: u64,
    /// The devices that it listened on have been removed.
    pub device_removed: bool,
}

/// Who answers the requests.
#[derive(Clone)]
pub(super) enum Answerer {
    Handler(Arc<dyn ListenHandler>),
    Server(Arc<dyn Server>),
}

pub(super) struct Waiting {
    requests: Ring<Request>,
    last_id: u64,
    turned_away: u64,
    pub(super) device_removed: bool,
    /// `None` once the listener has closed, or takes only joins.
    pub(super) answerer: Option<Answerer>,
    pub(super) joins: Option<Arc<dyn Server>>,
}

impl Waiting {
    /// The request numbered `id`, or for 0 the oldest that is the owner's to answer.
    pub(super) fn find(&mut self, id: u64) -> Option<&mut Request> {
        self.requests
            .iter_mut()
            .find(|request| (id == 0 && !request.is_join()) || request.info.id == id)
    }

    /// The number of the oldest request that is for a server, and that server.
    pub(super) fn next_to_serve(&mut self) -> Option<(u64, Arc<dyn Server>)> {
        self.requests
            .iter_mut()
            .find_map(|request| match &self.answerer {
                _ if request.is_join() => Some((request.info.id, self.joins.clone()?)),
                Some(Answerer::Server(server)) => Some((request.info.id, server.clone())),
                _ => None,
            })
    }

    /// Why a request for that purpose cannot wait here.
    fn refusal(&mut self, purpose: Purpose, length: usize) -> Option<&'static str> {
        let is_join = purpose == Purpose::JoinSession;
        let of_its_kind = (self.requests.iter_mut()).filter(|request| request.is_join() == is_join);
        let is_full = of_its_kind.count() >= if is_join { JOIN_PLACES } else { length };
        match (&self.answerer, &self.joins) {
            (_, None) if is_join => Some(UNKNOWN_SESSION),
            (None, _) if !is_join => Some(CLOSED),
            _ => is_full.then_some("the listener's queue is full"),
        }
    }
}

/// Any event of a request that waits is its end.
struct WakeWorker(Arc<Worker>);

impl CmEvents for WakeWorker {
    fn event(&self, _event: CmEvent<'_>) {
        self.0.wake();
    }
}

#[pin_data]
pub(super) struct RequestQueue {
    pub(super) creator: Creator,
    net: u64,
    pub(super) config: Config,
    pub(super) length: usize,
    pub(super) traffic_class: Option<u8>,
    pub(super) worker: Arc<Worker>,
    request_events: Arc<WakeWorker>,
    rejections: Arc<Rejections>,
    /// rdma_cm's events take this, so no ID is called or dropped under it.
    #[pin]
    pub(super) waiting: Mutex<Waiting>,
    #[pin]
    pub(super) arrival: CondVar,
    /// Held around a call of the owner's handler.
    #[pin]
    announcing: Mutex<()>,
}

impl RequestQueue {
    pub(super) fn new(
        (creator, net): (&Creator, u64),
        (config, traffic_class): (Config, Option<u8>),
        length: usize,
        (answerer, joins): (Answerer, Option<Arc<dyn Server>>),
    ) -> Result<Arc<Self>> {
        let waiting = Waiting {
            requests: Ring::with_capacity(length + JOIN_PLACES * usize::from(joins.is_some()))?,
            last_id: 0,
            turned_away: 0,
            device_removed: false,
            answerer: Some(answerer),
            joins,
        };
        let worker = Worker::new(&LISTENER_WORKERS, new_delayed_work!("Listener"))?;
        let request_events = Arc::new(WakeWorker(worker.clone()), GFP_KERNEL_ACCOUNT)?;
        let rejections = Rejections::get()?;
        let this = pin_init!(Self {
            creator: creator.clone(),
            net,
            config,
            length,
            traffic_class,
            worker,
            request_events,
            rejections,
            waiting <- new_mutex!(waiting, "RequestQueue::waiting"),
            arrival <- new_condvar!(),
            announcing <- new_mutex!((), "RequestQueue::announcing"),
        });
        Arc::pin_init(this, GFP_KERNEL_ACCOUNT)
    }

    pub(super) fn snapshot(&self) -> ListenerSnapshot {
        let waiting = self.waiting.lock();
        ListenerSnapshot {
            queued: waiting.requests.len(),
            turned_away: waiting.turned_away,
            device_removed: waiting.device_removed,
        }
    }

    pub(super) fn take(&self, wanted: impl FnMut(&Request) -> bool) -> Option<Request> {
        self.waiting.lock().requests.remove_first(wanted)
    }

    /// No event calls or holds it after this.
    pub(super) fn take_answerer(&self) -> Option<Answerer> {
        let _announcing = self.announcing.lock();
        self.waiting.lock().answerer.take()
    }

    pub(super) fn takes_sessions(&self) -> bool {
        self.config.purpose != Purpose::Plain
    }

    /// The listener has lost its last device.
    pub(super) fn fail(&self) {
        self.waiting.lock().device_removed = true;
        self.worker.wake();
        self.announce();
    }

    fn announce(&self) {
        self.arrival.notify_all();
        let _announcing = self.announcing.lock();
        let answerer = self.waiting.lock().answerer.clone();
        match answerer {
            Some(Answerer::Handler(handler)) => handler.changed(),
            _ => self.worker.wake(),
        }
    }

    /// Queues a request, or rejects it and returns `None`.
    fn admit(&self, incoming: Incoming<'_>, offer: &Offer) -> Option<Purpose> {
        let refuse = |incoming: Incoming<'_>, reason: &'static str| {
            self.rejections.refuse(incoming, reason);
            None
        };
        let Some(device) = &Devices::get()
            .ok()?
            .find(|device| incoming.is_on(device))
            .ok()?
        else {
            return refuse(incoming, NO_DEVICE);
        };
        // iWARP has no RNR, so there two Ferry ends exchange credits even under the raw wire's rules.
        let iwarp = device.limits().iwarp;
        let trailer = Hello::decode_trailing(&offer.data).filter(|_| iwarp);
        let (hello, user) = match (trailer, Hello::decode(&offer.data)) {
            (Some((hello, user)), _) => (Some(hello), user),
            (None, Ok((hello, _))) if self.config.raw => (hello.filter(|_| iwarp), &*offer.data),
            _ if self.config.raw => (None, &*offer.data),
            (None, Ok(decoded)) => decoded,
            (None, Err(Violation::Version)) => {
                return refuse(incoming, "unknown version of the paced wire")
            }
            (None, Err(_)) => return refuse(incoming, "malformed hello"),
        };
        let raw = self.config.raw || hello.is_none_or(|hello| iwarp && hello.raw_rules);
        let purpose = match hello.map(|hello| (hello.purpose, hello.max_message)) {
            Some((Purpose::JoinSession, _)) if !self.config.raw => Purpose::JoinSession,
            Some((Purpose::NewSession, MIN_MESSAGE..)) if !raw => self.config.purpose,
            _ => Purpose::Plain,
        };
        let config = Config {
            raw,
            purpose,
            // A join cannot wait for the share of the path that it replaces.
            shared: self.config.shared && !raw && purpose != Purpose::JoinSession,
            ..self.config
        };
        if config.layout_on(device).is_err() {
            return refuse(incoming, "the listener's sizes exceed this device's limits");
        }
        // Its first message would come before the program could give a receive, and be fatal.
        if iwarp && hello.is_none() && config.io_mode == IoMode::ZeroCopy {
            return refuse(incoming, "on iWARP a zero-copy listener needs credits");
        }
        if self.traffic_class.is_some() && !incoming.can_mark_packets() {
            return refuse(
                incoming,
                "the listener's traffic class cannot be set on this device",
            );
        }
        let info = RequestInfo {
            id: 0,
            addresses: Addresses {
                local: offer.local,
                peer: offer.peer,
                private_data: PrivateData::new(&[user]).ok()?,
            },
            config,
        };
        let Ok(mut info) = KBox::new(info, GFP_KERNEL) else {
            return refuse(incoming, "the listener has no memory");
        };

        let mut queue = self.waiting.lock();
        // Under the lock, so that the worker either finds this request or has been overtaken by it.
        if device.is_removed() {
            drop(queue);
            return refuse(incoming, NO_DEVICE);
        }
        if let Some(reason) = queue.refusal(purpose, self.length) {
            drop(queue);
            return refuse(incoming, reason);
        }
        queue.last_id += 1;
        info.id = queue.last_id;
        let request = Request {
            creator: self.creator.clone(),
            net: self.net,
            info,
            cm_id: incoming.keep(self.request_events.clone()).ok()?,
            device: device.clone(),
            hello,
            reads: (offer.reads_out, offer.reads_in),
            traffic_class: self.traffic_class,
            share: None,
            module: None,
        };
        // There is room, as checked above.
        drop(queue.requests.push_back(request));
        Some(purpose)
    }
}

impl CmEvents for RequestQueue {
    fn event(&self, event: CmEvent<'_>) {
        match event {
            // It may have other addresses, which the worker knows.
            CmEvent::DeviceRemoved if self.takes_sessions() => self.worker.wake(),
            CmEvent::DeviceRemoved => self.fail(),
            _ => {}
        }
    }

    fn request(&self, incoming: Incoming<'_>, offer: &Offer) {
        match self.admit(incoming, offer) {
            Some(Purpose::JoinSession) => self.worker.wake(),
            Some(_) => self.announce(),
            None => self.waiting.lock().turned_away += 1,
        }
    }
}

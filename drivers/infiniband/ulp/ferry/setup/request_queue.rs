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
        Hello,
        Violation, //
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
    /// The one device that it listened on has been removed.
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
    /// `None` once the listener has closed.
    pub(super) answerer: Option<Answerer>,
}

impl Waiting {
    /// The request numbered `id`, or for 0 the oldest.
    pub(super) fn find(&mut self, id: u64) -> Option<&mut Request> {
        self.requests
            .iter_mut()
            .find(|request| id == 0 || request.info.id == id)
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
    pub(super) traffic_class: Option<u8>,
    pub(super) worker: Arc<Worker>,
    request_events: Arc<WakeWorker>,
    rejections: Arc<Rejections>,
    /// rdma_cm's events take this, so no ID is called or dropped under it.
    #[pin]
    pub(super) waiting: Mutex<Waiting>,
    #[pin]
    pub(super) arrival: CondVar,
}

impl RequestQueue {
    pub(super) fn new(
        (creator, net): (&Creator, u64),
        (config, traffic_class): (Config, Option<u8>),
        length: usize,
        answerer: Answerer,
    ) -> Result<Arc<Self>> {
        let waiting = Waiting {
            requests: Ring::with_capacity(length)?,
            last_id: 0,
            turned_away: 0,
            device_removed: false,
            answerer: Some(answerer),
        };
        let worker = Worker::new(&LISTENER_WORKERS, new_delayed_work!("Listener"))?;
        let request_events = Arc::new(WakeWorker(worker.clone()), GFP_KERNEL_ACCOUNT)?;
        let rejections = Rejections::get()?;
        let this = pin_init!(Self {
            creator: creator.clone(),
            net,
            config,
            traffic_class,
            worker,
            request_events,
            rejections,
            waiting <- new_mutex!(waiting, "RequestQueue::waiting"),
            arrival <- new_condvar!(),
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

    pub(super) fn answerer(&self) -> Option<Answerer> {
        self.waiting.lock().answerer.clone()
    }

    /// The listener has lost its one device.
    pub(super) fn fail(&self) {
        self.waiting.lock().device_removed = true;
        self.worker.wake();
        self.announce();
    }

    fn announce(&self) {
        self.arrival.notify_all();
        match self.answerer() {
            Some(Answerer::Handler(handler)) => handler.changed(),
            _ => self.worker.wake(),
        }
    }

    /// Queues a request, or rejects it and returns `None`.
    fn admit(&self, incoming: Incoming<'_>, offer: &Offer) -> Option<()> {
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
        let config = Config {
            raw,
            shared: self.config.shared && !raw,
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
        let addresses = Addresses {
            local: offer.local,
            peer: offer.peer,
            private_data: PrivateData::new(&[user]).ok()?,
        };

        let mut queue = self.waiting.lock();
        // Under the lock, so that the worker either finds this request or has been overtaken by it.
        if device.is_removed() {
            drop(queue);
            return refuse(incoming, NO_DEVICE);
        }
        if queue.requests.is_full() {
            drop(queue);
            return refuse(incoming, "the listener's queue is full");
        }
        queue.last_id += 1;
        let request = Request {
            creator: self.creator.clone(),
            net: self.net,
            info: RequestInfo {
                id: queue.last_id,
                addresses,
                config,
            },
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
        Some(())
    }
}

impl CmEvents for RequestQueue {
    fn event(&self, event: CmEvent<'_>) {
        if let CmEvent::DeviceRemoved = event {
            self.fail();
        }
    }

    fn request(&self, incoming: Incoming<'_>, offer: &Offer) {
        match self.admit(incoming, offer) {
            Some(()) => self.announce(),
            None => self.waiting.lock().turned_away += 1,
        }
    }
}

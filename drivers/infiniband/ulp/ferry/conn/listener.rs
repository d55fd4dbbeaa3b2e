// SPDX-License-Identifier: GPL-2.0

//! Listeners, and their bounded queues of requests.

use super::{
    engine::{
        Table,
        SERVERS, //
    },
    managed::bind,
    paced::Hello,
    shared::{
        Pool,
        Seat, //
    },
    survey::{
        Origin,
        Place, //
    },
    Addresses,
    Client,
    Config,
    Field,
    Listen,
    Request,
    RequestInfo,
    Ring,
    SetupError,
    Sharing,
    Violation, //
};
use crate::{
    os::{
        Code,
        ModuleRef,
        NetNamespace, //
    },
    verbs::{
        CmEvent,
        CmEvents,
        CmId,
        Device,
        Incoming,
        Offer,
        PrivateData, //
    }, //
};
use core::net::SocketAddr;
use kernel::{
    module::this_module,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_condvar,
        new_mutex,
        Arc,
        CondVar,
        Mutex,
        SetOnce, //
    },
    workqueue::{
        impl_has_delayed_work,
        new_delayed_work,
        DelayedWork,
        WorkItem, //
    }, //
};

/// A port that the manager finds free may be taken in TCP, which iWARP needs as well.
const PORT_ATTEMPTS: u32 = 8;

const NO_DEVICE: &str = "the listener cannot use this device";

/// The owner's side of a listener.
pub trait ListenHandler: Send + Sync {
    /// A request has arrived, or the listener has failed.
    ///
    /// The connection manager is waiting for this call, so it must only wake whoever answers.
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

struct Queue {
    requests: Ring<Request>,
    last_id: u64,
    turned_away: u64,
    device_removed: bool,
}

impl Queue {
    /// The request numbered `id`, or for 0 the oldest.
    fn find(&mut self, id: u64) -> Option<&Request> {
        let index = self
            .requests
            .position(|request| id == 0 || request.info.id == id)?;
        self.requests.get_mut(index).map(|request| &*request)
    }
}

/// The part of a listener that events and the worker share.
#[pin_data]
pub(super) struct ListenerCore {
    pub(super) id: u64,
    pub(super) origin: Origin,
    /// Once it listens.
    pub(super) place: SetOnce<Place>,
    pub(super) config: Config,
    pub(super) queue_length: usize,
    sharing: Option<Sharing>,
    table: Arc<Table>,
    pub(super) client: Client,
    /// Of its handler or its server.
    pub(super) code: Code,
    /// Each is held while it is called, and `None` once the listener has closed.
    #[pin]
    handler: Mutex<Option<Arc<dyn ListenHandler>>>,
    #[pin]
    server: Mutex<Option<Arc<dyn Server>>>,
    #[pin]
    manager: Mutex<Option<CmId>>,
    /// A wildcard that a later siw device would join, although that is not allowed.
    open_to_siw: Atomic<bool>,
    /// The manager's events take this, so no handle is called or dropped under it.
    #[pin]
    queue: Mutex<Queue>,
    /// One for each device that a paced connection was accepted on.
    #[pin]
    pools: Mutex<KVec<Pool>>,
    #[pin]
    arrival: CondVar,
    #[pin]
    worker: DelayedWork<Self>,
}

impl_has_delayed_work! {
    impl HasDelayedWork<Self> for ListenerCore { self.worker }
}

/// Takes requests to connect. Every method sleeps. Dropping it rejects the requests that wait.
pub struct Listener {
    core: Arc<ListenerCore>,
    address: SocketAddr,
}

impl Client {
    /// Listens in `net`, for an owner that takes the requests. Its connections get `config`.
    ///
    /// A port below 1024 needs the calling task to have `CAP_NET_BIND_SERVICE`. iWARP devices take
    /// part only if `net` and the task's own namespace are the initial one. Without the module
    /// parameter `listen_on_siw`, a siw address is `EACCES` and a wildcard leaves siw out.
    pub fn listen(
        &self,
        net: &NetNamespace,
        listen: &Listen,
        config: &Config,
        handler: Arc<dyn ListenHandler>,
    ) -> Result<Listener, SetupError> {
        Listener::new(self, net, listen, config, Some(handler), None)
    }

    /// As [`Client::listen`], but each request goes to `server`.
    pub fn serve(
        &self,
        net: &NetNamespace,
        listen: &Listen,
        config: &Config,
        server: Arc<dyn Server>,
    ) -> Result<Listener, SetupError> {
        Listener::new(self, net, listen, config, None, Some(server))
    }
}

impl Listener {
    fn new(
        client: &Client,
        net: &NetNamespace,
        listen: &Listen,
        config: &Config,
        handler: Option<Arc<dyn ListenHandler>>,
        server: Option<Arc<dyn Server>>,
    ) -> Result<Self, SetupError> {
        let (config, sharing) = listen.resolve(config)?;
        let queue_length = listen.checked_queue_length()?;
        let table = client.table().clone();
        let queue = Queue {
            requests: Ring::with_capacity(queue_length as usize)?,
            last_id: 0,
            turned_away: 0,
            device_removed: false,
        };
        let id = table.next_id();
        let core = pin_init!(ListenerCore {
            id,
            origin: client.origin(net.id()),
            place: SetOnce::new(),
            config,
            queue_length: queue_length as usize,
            sharing,
            table,
            client: client.clone(),
            code: handler.as_deref().map(Code::of).or(server.as_deref().map(Code::of)).unwrap_or_default(),
            handler <- new_mutex!(handler, "Listener::handler"),
            server <- new_mutex!(server, "Listener::server"),
            manager <- new_mutex!(None, "Listener::manager"),
            open_to_siw: Atomic::new(false),
            queue <- new_mutex!(queue, "Listener::queue"),
            pools <- new_mutex!(KVec::new(), "Listener::pools"),
            arrival <- new_condvar!(),
            worker <- new_delayed_work!("Listener::worker"),
        });
        let mut this = Self {
            core: Arc::pin_init(core, GFP_KERNEL_ACCOUNT)?,
            address: listen.address,
        };
        let mut listeners = this.core.table.listeners.lock();
        client.check_open()?;
        listeners.try_create_and_insert(id, this.core.clone(), GFP_KERNEL_ACCOUNT)?;
        drop(listeners);

        let mut manager = this.core.manager.lock();
        // The registration may have closed the listener already.
        client.check_open()?;
        let mut attempts = if listen.address.port() == 0 {
            PORT_ATTEMPTS
        } else {
            1
        };
        let (opened, device) = loop {
            attempts -= 1;
            match this.core.open(net, listen.address) {
                Err(error) if error.errno == EADDRINUSE && attempts > 0 => {}
                result => break result?,
            }
        };
        this.address = opened.local_address().unwrap_or(listen.address);
        this.core.place.populate(Place {
            device,
            port: opened.port(),
            local: Some(this.address),
            ..Place::default()
        });
        *manager = Some(opened);
        drop(manager);
        Ok(this)
    }

    /// The address, with the port that was chosen.
    pub fn local_address(&self) -> SocketAddr {
        self.address
    }

    /// What its connections get.
    pub fn config(&self) -> &Config {
        &self.core.config
    }

    /// The queue and the counters at this moment.
    pub fn snapshot(&self) -> ListenerSnapshot {
        self.core.snapshot()
    }

    /// Describes the request numbered `id`, or for 0 the oldest, and leaves it in the queue.
    ///
    /// Fails with `ENOENT` for an unknown number and `ENODEV` after the device's removal. If the
    /// queue is empty it waits for the oldest, or fails with `EAGAIN`.
    pub fn peek(&self, id: u64, wait: bool) -> Result<RequestInfo> {
        let mut queue = self.core.queue.lock();
        loop {
            if queue.device_removed {
                return Err(ENODEV);
            }
            if let Some(request) = queue.find(id) {
                return Ok(request.info);
            }
            if id != 0 || !wait {
                return Err(if id == 0 { EAGAIN } else { ENOENT });
            }
            if self.core.arrival.wait_interruptible(&mut queue) {
                return Err(ERESTARTSYS);
            }
        }
    }

    /// Takes the request numbered `id` from the queue, for [`Request::accept`].
    ///
    /// Fails with `ENOENT` if it has been taken or withdrawn. If a shared pool has no room for it,
    /// it stays.
    pub fn take(&self, id: u64) -> Result<Request, SetupError> {
        self.core.take_seated(id)
    }

    /// Rejects the request numbered `id`. Fails with `ENOENT` if it has been taken or withdrawn.
    pub fn reject(&self, id: u64, reason: &[u8]) -> Result {
        self.core
            .take(|request| request.info.id == id)
            .ok_or(ENOENT)?
            .reject(reason);
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.core.close();
    }
}

impl ListenerCore {
    /// When this returns, its owner is no longer called or held. It may come more than once.
    pub(super) fn close(self: &Arc<Self>) {
        *self.manager.lock() = None;
        let handler = self.handler.lock().take();
        let server = self.server.lock().take();
        drop((handler, server));
        while let Some(request) = self.take(|_| true) {
            request.reject(b"the listener has closed");
        }
        self.pools.lock().clear();
        self.table.listeners.lock().remove(&self.id);
    }

    pub(super) fn snapshot(&self) -> ListenerSnapshot {
        let queue = self.queue.lock();
        ListenerSnapshot {
            queued: queue.requests.len(),
            turned_away: queue.turned_away,
            device_removed: queue.device_removed,
        }
    }

    /// Returns `None` for a wildcard.
    fn device_of(&self, manager: &CmId) -> Result<Option<Arc<Device>>> {
        let devices = self.table.devices()?;
        Ok(devices.iter().find(|device| manager.is_on(device)).cloned())
    }

    fn take_seated(&self, id: u64) -> Result<Request, SetupError> {
        let sharer = |request: &Request| request.info.config.shared.then(|| request.device.clone());
        let device = self.queue.lock().find(id).map(sharer).ok_or(ENOENT)?;
        let seat = match device.map(|device| (self.seat_on(&device), device)) {
            // The request goes with its device, and the listener may have others.
            Some((Err(_), device)) if device.is_removed() => {
                drop(self.take(|request| request.info.id == id));
                return Err(ENOENT.into());
            }
            seated => seated.map(|(seat, _)| seat).transpose()?,
        };
        let request = self.take(|request| request.info.id == id).ok_or(ENOENT)?;
        let module = ModuleRef::try_new(this_module::<crate::LocalModule>());
        Ok(Request {
            seat,
            module,
            ..request
        })
    }

    /// Returns the device too, so that the caller need not allocate once requests can arrive.
    fn open(
        self: &Arc<Self>,
        net: &NetNamespace,
        address: SocketAddr,
    ) -> Result<(CmId, Option<Arc<Device>>), SetupError> {
        // An iWARP provider opens its socket in the namespace of the task that calls it.
        let may_use_iwarp = net.is_initial() && NetNamespace::current()? == *net;
        let mut manager = CmId::new(net, ListenEvents(self.clone()))?;
        if address.ip().is_unspecified() {
            let with_iwarp = may_use_iwarp && self.table.iwarp_may_listen();
            if !with_iwarp {
                manager.avoid_iwarp()?;
            }
            self.open_to_siw
                .store(with_iwarp && !self.table.listen_on_siw, Relaxed);
        }
        bind(&mut manager, address)?;
        if !may_use_iwarp && manager.is_iwarp() {
            return Err(Field::LocalAddress.error(EXDEV));
        }
        if manager.is_siw() && !self.table.listen_on_siw {
            return Err(Field::Device.error(EACCES));
        }
        let device = self.device_of(&manager)?;
        if let Some(device) = &device {
            self.config.layout_on(device)?;
        }
        // Twice the queue, so that a request too many gets as far as being told so.
        manager
            .listen(2 * self.queue_length as u32)
            .map_err(|error| match error {
                EADDRINUSE | EACCES => Field::LocalAddress.error(error),
                // The last two are how making a socket says it.
                ENOMEM | ENOBUFS | ENFILE => ENOMEM.into(),
                _ => Field::LocalAddress.error(EADDRNOTAVAIL),
            })?;
        Ok((manager, device))
    }

    /// Listens anew, without iWARP, if a siw device has come.
    fn shun_siw(self: &Arc<Self>) {
        let mut manager = self.manager.lock();
        let exposed = manager.is_some() && self.open_to_siw.load(Relaxed);
        if !exposed || !self.table.has(|limits| limits.siw) {
            return;
        }
        *manager = None;
        let address = self.place.as_ref().and_then(|place| place.local);
        let opened = address.and_then(|address| self.open(&NetNamespace::initial(), address).ok());
        *manager = opened.map(|(opened, _)| opened);
        if manager.is_none() {
            self.queue.lock().device_removed = true;
            self.announce();
        }
    }

    fn seat_on(&self, device: &Arc<Device>) -> Result<Seat, SetupError> {
        let mut pools = self.pools.lock();
        pools.retain(|pool| !pool.device.is_removed());
        let is_on = |pool: &Pool| Arc::ptr_eq(&pool.device, device);
        if !pools.iter().any(is_on) {
            pools.push(Pool::new(device, self.sharing.ok_or(EINVAL)?)?, GFP_KERNEL)?;
        }
        let pool = pools.iter_mut().find(|pool| is_on(pool)).ok_or(ENODEV)?;
        pool.seat(&self.config)
    }

    fn take(&self, wanted: impl FnMut(&Request) -> bool) -> Option<Request> {
        self.queue.lock().requests.remove_first(wanted)
    }

    /// Has the worker drop what is stale, and serve the rest.
    pub(super) fn wake_worker(self: &Arc<Self>) {
        SERVERS.run_now(self.clone());
    }

    fn announce(self: &Arc<Self>) {
        self.arrival.notify_all();
        match &*self.handler.lock() {
            Some(handler) => handler.changed(),
            None => self.wake_worker(),
        }
    }

    /// Gives the oldest request to the server. Returns false if there is none of either.
    fn serve_one(&self) -> bool {
        let server = self.server.lock();
        let oldest = self.queue.lock().find(0).map(|request| request.info.id);
        let (Some(server), Some(id)) = (&*server, oldest) else {
            return false;
        };
        match self.take_seated(id) {
            Ok(request) => drop(server.request(request)),
            Err(_) => drop(
                self.take(|request| request.info.id == id)
                    .map(|request| request.reject(b"the listener has no room")),
            ),
        }
        true
    }

    /// Queues a request, or rejects it and returns `None`.
    fn admit(self: &Arc<Self>, incoming: Incoming<'_>, offer: &Offer) -> Option<()> {
        let refuse = |incoming: Incoming<'_>, reason: &'static str| {
            self.table.refusals.refuse(incoming, reason);
            None
        };
        let devices = self.table.devices().ok()?;
        let Some(device) = devices.iter().find(|device| incoming.is_on(device)) else {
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
        let addresses = Addresses {
            local: offer.local,
            peer: offer.peer,
            private_data: PrivateData::new(&[user]).ok()?,
        };

        let mut queue = self.queue.lock();
        // Under the lock, so that the worker either finds this request or has been overtaken by it.
        if device.is_removed() {
            drop(queue);
            return refuse(incoming, NO_DEVICE);
        }
        if queue.requests.len() >= self.queue_length {
            drop(queue);
            return refuse(incoming, "the listener's queue is full");
        }
        queue.last_id += 1;
        let request = Request {
            client: self.client.clone(),
            net: self.origin.net,
            info: RequestInfo {
                id: queue.last_id,
                addresses,
                config,
            },
            manager: incoming.keep(RequestEvents(self.clone())).ok()?,
            device: device.clone(),
            hello,
            reads: (offer.reads_out, offer.reads_in),
            seat: None,
            module: None,
        };
        // There is room, as checked above.
        drop(queue.requests.push_back(request));
        Some(())
    }
}

impl WorkItem for ListenerCore {
    type Pointer = Arc<Self>;

    /// Serves requests, and drops the handles that the manager's own events cannot.
    fn run(this: Arc<Self>) {
        loop {
            this.shun_siw();
            if this.take(Request::is_stale).is_none() && !this.serve_one() {
                break;
            }
        }
        this.manager.lock().take_if(|manager| manager.has_ended());
    }
}

struct ListenEvents(Arc<ListenerCore>);

impl CmEvents for ListenEvents {
    fn event(&self, event: CmEvent<'_>) {
        if let CmEvent::DeviceRemoved = event {
            self.0.queue.lock().device_removed = true;
            self.0.wake_worker();
            self.0.announce();
        }
    }

    fn request(&self, incoming: Incoming<'_>, offer: &Offer) {
        match self.0.admit(incoming, offer) {
            Some(()) => self.0.announce(),
            None => self.0.queue.lock().turned_away += 1,
        }
    }
}

/// Any event of a request that waits is its end.
struct RequestEvents(Arc<ListenerCore>);

impl CmEvents for RequestEvents {
    fn event(&self, _event: CmEvent<'_>) {
        self.0.wake_worker();
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Listeners.

use super::{
    cm_params::bind,
    devices::Devices,
    request_queue::{
        Answerer,
        RequestQueue,
        CLOSED, //
    },
    Listen,
    ListenerSnapshot,
    Request,
    RequestInfo,
    Server, //
};
use crate::{
    conn::{
        Creator,
        Owner,
        Place, //
    },
    error::{
        Field,
        Limit,
        SetupError, //
    },
    mem::{
        Pool,
        PoolShare,
        Sharing, //
    },
    os::{
        next_id,
        now_ms,
        Code,
        Entries,
        ModuleRef,
        NetNamespace,
        Published,
        Table,
        WorkTarget, //
    },
    queue::Config,
    verbs::{
        CmId,
        Device, //
    },
    wire::{
        session::MAX_PATHS,
        Purpose, //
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
        new_mutex,
        Arc,
        Mutex,
        SetOnce, //
    }, //
};

/// A port that rdma_cm finds free may be taken in TCP, which iWARP needs as well.
const PORT_ATTEMPTS: u32 = 8;
/// How often a listener for sessions tries an address that it has lost. No event tells when one works.
const RETRY_MS: u64 = 250;

/// A run of the worker ends after so many, since closing waits for it and a flood may not end.
const REQUESTS_AT_ONCE: usize = 32;

/// One address of a listener.
struct Socket {
    address: SocketAddr,
    /// `None` while it has no device.
    cm_id: Option<CmId>,
    net: NetNamespace,
    /// The later listener that it leaves the address to.
    yields_to: Option<u64>,
}

pub(super) static LISTENERS: Published<Arc<Table<ListenerCore>>> = Published::new();

/// The part of a listener that its worker and the tables share.
#[pin_data]
pub(crate) struct ListenerCore {
    pub(crate) id: u64,
    pub(crate) owner: Owner,
    /// Once it listens.
    pub(crate) place: SetOnce<Place>,
    pub(super) queue: Arc<RequestQueue>,
    sharing: Option<Sharing>,
    /// Of its handler or its server, and of its server for joins.
    pub(super) code: [Code; 2],
    /// Empty until it listens, and once it has closed.
    #[pin]
    sockets: Mutex<KVec<Socket>>,
    /// A wildcard that a later siw device would join, although that is not allowed.
    open_to_siw: Atomic<bool>,
    /// Whether another listener has yielded to it.
    has_displaced: Atomic<bool>,
    /// One for each device that a paced connection was accepted on.
    #[pin]
    pools: Mutex<KVec<Pool>>,
}

/// Takes requests to connect. Every method sleeps. Dropping it rejects the requests that wait.
pub struct Listener {
    core: Arc<ListenerCore>,
    address: SocketAddr,
}

impl Listener {
    pub(super) fn new(
        creator: &Creator,
        (net, listen, traffic_class): (&NetNamespace, &Listen, Option<u8>),
        config: &Config,
        (answerer, joins): (Answerer, Option<Arc<dyn Server>>),
    ) -> Result<Self, SetupError> {
        let (mut config, sharing) = listen.resolve(config)?;
        config.purpose = joins
            .as_ref()
            .map_or(Purpose::Plain, |_| Purpose::NewSession);
        let queue_length = listen.checked_queue_length()? as usize;
        let code = match &answerer {
            Answerer::Handler(handler) => Code::of(&**handler),
            Answerer::Server(server) => Code::of(&**server),
        };
        let code = [code, joins.as_deref().map(Code::of).unwrap_or_default()];
        let queue = RequestQueue::new(
            (creator, net.id()),
            (config, traffic_class),
            queue_length,
            (answerer, joins),
        )?;
        let core = pin_init!(ListenerCore {
            id: next_id(),
            owner: creator.owner(net.id()),
            place: SetOnce::new(),
            queue,
            sharing,
            code,
            sockets <- new_mutex!(KVec::new(), "Listener::sockets"),
            open_to_siw: Atomic::new(false),
            has_displaced: Atomic::new(false),
            pools <- new_mutex!(KVec::new(), "Listener::pools"),
        });
        let mut this = Self {
            core: Arc::pin_init(core, GFP_KERNEL_ACCOUNT)?,
            address: listen.address,
        };
        this.core.queue.worker.start(this.core.clone());
        LISTENERS
            .get()?
            .insert(this.core.id, &this.core, || creator.check_open())?;

        this.core.make_way(listen.address);
        let mut sockets = this.core.sockets.lock();
        sockets.reserve(1, GFP_KERNEL_ACCOUNT)?;
        // The registration may have closed the listener already.
        creator.check_open()?;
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
        sockets
            .push_within_capacity(Socket {
                address: this.address,
                cm_id: Some(opened),
                net: net.clone(),
                yields_to: None,
            })
            .map_err(Error::from)?;
        drop(sockets);
        Ok(this)
    }

    /// Listens on `address` too, of up to 8. Port 0 stands for the listener's own.
    ///
    /// Fails with `EOPNOTSUPP` unless it takes sessions, and else as [`crate::Client::listen`].
    pub fn add_address(&self, mut address: SocketAddr) -> Result<(), SetupError> {
        (self.core.queue.takes_sessions())
            .then_some(())
            .ok_or(EOPNOTSUPP)?;
        if address.port() == 0 {
            address.set_port(self.address.port());
        }
        self.core.make_way(address);
        (self.open_another(address)).inspect_err(|_| self.core.give_back())
    }

    fn open_another(&self, address: SocketAddr) -> Result<(), SetupError> {
        let mut sockets = self.core.sockets.lock();
        Limit::Ferry(MAX_PATHS as u64).check(Field::Paths, sockets.len() as u64 + 1)?;
        let net = sockets.first().ok_or(ESHUTDOWN)?.net.clone();
        let cm_id = Some(self.core.open(&net, address)?.0);
        sockets.push(
            Socket {
                address,
                cm_id,
                net,
                yields_to: None,
            },
            GFP_KERNEL_ACCOUNT,
        )?;
        self.core.queue.waiting.lock().device_removed = false;
        Ok(())
    }

    /// Rejects all but joins from now on. When this returns, its owner is no longer called or held.
    ///
    /// A later listener of the same owner can then have its addresses, for as long as that listens.
    pub fn take_only_joins(&self) {
        self.core.dismiss_owner();
    }

    /// The address, with the port that was chosen.
    pub fn local_address(&self) -> SocketAddr {
        self.address
    }

    /// What its connections get.
    pub fn config(&self) -> &Config {
        self.core.config()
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
        let mut queue = self.core.queue.waiting.lock();
        loop {
            if queue.device_removed {
                return Err(ENODEV);
            }
            if let Some(request) = queue.find(id) {
                return Ok(*request.info);
            }
            if id != 0 || !wait {
                return Err(if id == 0 { EAGAIN } else { ENOENT });
            }
            if self.core.queue.arrival.wait_interruptible(&mut queue) {
                return Err(ERESTARTSYS);
            }
        }
    }

    /// Takes the request numbered `id` from the queue, for [`Request::accept`].
    ///
    /// Fails with `ENOENT` if it has been taken or withdrawn. If a shared pool has no room for it,
    /// it stays.
    pub fn take(&self, id: u64) -> Result<Request, SetupError> {
        self.core.take_with_share(id)
    }

    /// Rejects the request numbered `id`. Fails with `ENOENT` if it has been taken or withdrawn.
    pub fn reject(&self, id: u64, reason: &[u8]) -> Result {
        self.core
            .queue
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
    /// By rising number from `id`. Each step sleeps.
    pub(super) fn starting_at(id: u64) -> impl Iterator<Item = Arc<Self>> {
        Entries::starting_at(&LISTENERS, id)
    }

    /// When this returns, its owner is no longer called or held. It may come more than once.
    pub(super) fn close(&self) {
        // Destroying the ID waits for its events, and flushing for the server.
        self.sockets.lock().clear();
        self.give_back();
        let joins = self.queue.waiting.lock().joins.take();
        self.queue.worker.stop();
        // It cancels the timer.
        self.queue.worker.wake();
        self.dismiss_owner();
        drop(joins);
        while let Some(request) = self.queue.take(|_| true) {
            request.reject(CLOSED.as_bytes());
        }
        self.pools.lock().clear();
        LISTENERS
            .with(Arc::clone)
            .inspect(|table| table.remove(self.id));
    }

    /// Calls `change` for each address of its owner's listeners that take only joins.
    fn with_left_over(&self, change: impl Fn(&mut Socket)) {
        let is_left_over = |other: &Arc<Self>| {
            other.queue.takes_sessions()
                && other.queue.creator.has_owner_of(&self.queue.creator)
                && other.owner.net == self.owner.net
                && other.queue.waiting.lock().answerer.is_none()
        };
        for other in Self::starting_at(0).filter(is_left_over) {
            other.sockets.lock().iter_mut().for_each(&change);
            other.queue.worker.wake();
        }
    }

    /// Has those give up what `address` covers, until [`ListenerCore::give_back`].
    fn make_way(&self, address: SocketAddr) {
        self.with_left_over(|socket| {
            let (old, new) = (socket.address, address.ip());
            let covers =
                new == old.ip() || (new.is_unspecified() && new.is_ipv4() == old.is_ipv4());
            if covers && old.port() == address.port() {
                (socket.cm_id, socket.yields_to) = (None, Some(self.id));
                self.has_displaced.store(true, Relaxed);
            }
        });
    }

    fn give_back(&self) {
        if self.has_displaced.load(Relaxed) {
            self.with_left_over(|socket| {
                socket.yields_to = socket.yields_to.filter(|&id| id != self.id)
            });
        }
    }

    fn dismiss_owner(&self) {
        let answerer = self.queue.take_answerer();
        self.queue.worker.flush();
        drop(answerer);
        while let Some(request) = self.queue.take(|request| !request.is_join()) {
            request.reject(CLOSED.as_bytes());
        }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.queue.config
    }

    /// Whether it is there only for its sessions' joins.
    pub(crate) fn is_dismissed(&self) -> bool {
        self.queue.waiting.lock().answerer.is_none()
    }

    pub(crate) fn queue_length(&self) -> usize {
        self.queue.length
    }

    pub(crate) fn snapshot(&self) -> ListenerSnapshot {
        self.queue.snapshot()
    }

    fn take_with_share(&self, id: u64) -> Result<Request, SetupError> {
        let sharer =
            |request: &mut Request| request.info.config.shared.then(|| request.device.clone());
        let device = self
            .queue
            .waiting
            .lock()
            .find(id)
            .map(sharer)
            .ok_or(ENOENT)?;
        let share = match device.map(|device| (self.share_on(&device), device)) {
            // The request goes with its device, and the listener may have others.
            Some((Err(_), device)) if device.is_removed() => {
                drop(self.queue.take(|request| request.info.id == id));
                return Err(ENOENT.into());
            }
            shared => shared.map(|(share, _)| share).transpose()?,
        };
        let request = self
            .queue
            .take(|request| request.info.id == id)
            .ok_or(ENOENT)?;
        let module = ModuleRef::try_new(this_module::<crate::LocalModule>());
        Ok(Request {
            share,
            module,
            ..request
        })
    }

    /// Returns the device too, so that the caller need not allocate once requests can arrive.
    fn open(
        &self,
        net: &NetNamespace,
        address: SocketAddr,
    ) -> Result<(CmId, Option<Arc<Device>>), SetupError> {
        // An iWARP provider opens its socket in the namespace of the task that calls it.
        let devices = Devices::get()?;
        let may_use_iwarp = net.is_initial() && NetNamespace::current()? == *net;
        let mut cm_id = CmId::new(net, self.queue.clone())?;
        if address.ip().is_unspecified() {
            let with_iwarp = may_use_iwarp && devices.iwarp_may_listen();
            if !with_iwarp {
                cm_id.avoid_iwarp()?;
            }
            self.open_to_siw
                .store(with_iwarp && !devices.listen_on_siw, Relaxed);
        }
        bind(&mut cm_id, address)?;
        if !may_use_iwarp && cm_id.is_iwarp() {
            return Err(Field::LocalAddress.error(EXDEV));
        }
        if cm_id.is_siw() && !devices.listen_on_siw {
            return Err(Field::Device.error(EACCES));
        }
        let device = devices.find(|device| cm_id.is_on(device))?;
        if let Some(device) = &device {
            self.config().layout_on(device)?;
        }
        if let Some(class) = self.queue.traffic_class {
            // A wildcard has no device, so each of its requests is checked.
            if device.is_some() && !cm_id.can_mark_packets() {
                return Err(Field::TrafficClass.error(EOPNOTSUPP));
            }
            cm_id.set_traffic_class(class);
        }
        // Twice the queue, so that a request too many gets as far as being told so.
        cm_id
            .listen(2 * self.queue.length as u32)
            .map_err(|error| match error {
                EADDRINUSE | EACCES => Field::LocalAddress.error(error),
                // The last two are how making a socket says it.
                ENOMEM | ENOBUFS | ENFILE => ENOMEM.into(),
                _ => Field::LocalAddress.error(EADDRNOTAVAIL),
            })?;
        Ok((cm_id, device))
    }

    /// Drops the IDs that rdma_cm's own events cannot, and listens anew: without iWARP if a siw device
    /// has come, and for sessions wherever a device has gone.
    #[inline(never)]
    fn renew_sockets(&self) {
        let mut sockets = self.sockets.lock();
        let exposed =
            self.open_to_siw.load(Relaxed) && Devices::get().is_ok_and(|devices| devices.has_siw());
        let persists = self.queue.takes_sessions();
        for Socket {
            address,
            cm_id,
            net,
            yields_to,
        } in sockets.iter_mut()
        {
            let is_exposed = exposed && address.ip().is_unspecified() && cm_id.is_some();
            drop(cm_id.take_if(|cm_id| is_exposed || cm_id.has_ended()));
            if cm_id.is_none() && (is_exposed || persists) && yields_to.is_none() {
                *cm_id = self.open(net, *address).ok().map(|(opened, _)| opened);
            }
        }
        let lost = sockets
            .iter()
            .filter(|socket| socket.cm_id.is_none())
            .count();
        if lost > 0 && persists {
            self.queue.worker.wake_at(now_ms() + RETRY_MS);
        }
        let had_failed = self.snapshot().device_removed;
        if lost > 0 && lost == sockets.len() && !had_failed {
            self.queue.fail();
        } else if lost < sockets.len() && persists {
            self.queue.waiting.lock().device_removed = false;
        }
    }

    fn share_on(&self, device: &Arc<Device>) -> Result<PoolShare, SetupError> {
        let mut pools = self.pools.lock();
        pools.retain(|pool| !pool.device.is_removed());
        let is_on = |pool: &Pool| Arc::ptr_eq(&pool.device, device);
        if !pools.iter().any(is_on) {
            pools.push(Pool::new(device, self.sharing.ok_or(EINVAL)?)?, GFP_KERNEL)?;
        }
        let pool = pools.iter_mut().find(|pool| is_on(pool)).ok_or(ENODEV)?;
        let config = self.config();
        let segments = self.config().capacity(device.limits()).recv_segments;
        pool.share(
            (config.receive_size(), segments as usize),
            config.recv_depth,
        )
    }

    /// Gives a request to a server. Returns false if there is none of either.
    #[inline(never)]
    fn serve_one(&self) -> bool {
        let Some((id, server)) = self.queue.waiting.lock().next_to_serve() else {
            return false;
        };
        match self.take_with_share(id) {
            Ok(request) => drop(server.request(request)),
            Err(_) => drop(
                self.queue
                    .take(|request| request.info.id == id)
                    .map(|request| request.reject(b"the listener has no room")),
            ),
        }
        true
    }
}

impl WorkTarget for ListenerCore {
    fn run(&self) {
        for _ in 0..REQUESTS_AT_ONCE {
            self.renew_sockets();
            if self.queue.take(Request::is_stale).is_none() && !self.serve_one() {
                return;
            }
        }
        self.queue.worker.wake();
    }
}

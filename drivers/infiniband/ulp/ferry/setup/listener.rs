// SPDX-License-Identifier: GPL-2.0

//! Listeners.

use super::{
    cm_params::bind,
    devices::Devices,
    request_queue::{
        Answerer,
        RequestQueue, //
    },
    Listen,
    ListenerSnapshot,
    Request,
    RequestInfo, //
};
use crate::{
    conn::{
        Creator,
        Owner,
        Place, //
    },
    error::{
        Field,
        SetupError, //
    },
    mem::{
        Pool,
        PoolShare,
        Sharing, //
    },
    os::{
        next_id,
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

pub(super) static LISTENERS: Published<Arc<Table<ListenerCore>>> = Published::new();

/// The part of a listener that its worker and the tables share.
#[pin_data]
pub(crate) struct ListenerCore {
    pub(crate) id: u64,
    pub(crate) owner: Owner,
    /// Once it listens.
    pub(crate) place: SetOnce<Place>,
    pub(crate) queue_length: usize,
    pub(super) queue: Arc<RequestQueue>,
    sharing: Option<Sharing>,
    /// Of its handler or its server.
    pub(super) code: Code,
    #[pin]
    cm_id: Mutex<Option<CmId>>,
    /// A wildcard that a later siw device would join, although that is not allowed.
    open_to_siw: Atomic<bool>,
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
        answerer: Answerer,
    ) -> Result<Self, SetupError> {
        let (config, sharing) = listen.resolve(config)?;
        let queue_length = listen.checked_queue_length()? as usize;
        let code = match &answerer {
            Answerer::Handler(handler) => Code::of(&**handler),
            Answerer::Server(server) => Code::of(&**server),
        };
        let queue = RequestQueue::new(
            (creator, net.id()),
            (config, traffic_class),
            queue_length,
            answerer,
        )?;
        let core = pin_init!(ListenerCore {
            id: next_id(),
            owner: creator.owner(net.id()),
            place: SetOnce::new(),
            queue_length,
            queue,
            sharing,
            code,
            cm_id <- new_mutex!(None, "Listener::cm_id"),
            open_to_siw: Atomic::new(false),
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

        let mut cm_id = this.core.cm_id.lock();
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
        *cm_id = Some(opened);
        drop(cm_id);
        Ok(this)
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
                return Ok(request.info);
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
        *self.cm_id.lock() = None;
        let mut waiting = self.queue.waiting.lock();
        let answerer = waiting.answerer.take();
        drop(waiting);
        self.queue.worker.stop();
        self.queue.worker.flush();
        drop(answerer);
        while let Some(request) = self.queue.take(|_| true) {
            request.reject(b"the listener has closed");
        }
        self.pools.lock().clear();
        LISTENERS
            .with(Arc::clone)
            .inspect(|table| table.remove(self.id));
    }

    pub(crate) fn config(&self) -> &Config {
        &self.queue.config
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
            .listen(2 * self.queue_length as u32)
            .map_err(|error| match error {
                EADDRINUSE | EACCES => Field::LocalAddress.error(error),
                // The last two are how making a socket says it.
                ENOMEM | ENOBUFS | ENFILE => ENOMEM.into(),
                _ => Field::LocalAddress.error(EADDRNOTAVAIL),
            })?;
        Ok((cm_id, device))
    }

    /// Listens anew, without iWARP, if a siw device has come.
    #[inline(never)]
    fn leave_out_siw(&self) {
        let mut cm_id = self.cm_id.lock();
        let exposed = cm_id.is_some() && self.open_to_siw.load(Relaxed);
        if !exposed || !Devices::get().is_ok_and(|devices| devices.has_siw()) {
            return;
        }
        *cm_id = None;
        let address = self.place.as_ref().and_then(|place| place.local);
        let opened = address.and_then(|address| self.open(&NetNamespace::initial(), address).ok());
        *cm_id = opened.map(|(opened, _)| opened);
        if cm_id.is_none() {
            self.queue.fail();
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

    /// Gives the oldest request to the server. Returns false if there is none of either.
    #[inline(never)]
    fn serve_one(&self) -> bool {
        let oldest = self
            .queue
            .waiting
            .lock()
            .find(0)
            .map(|request| request.info.id);
        let (Some(Answerer::Server(server)), Some(id)) = (self.queue.answerer(), oldest) else {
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
    /// Serves requests, and drops the IDs that rdma_cm's own events cannot.
    fn run(&self) {
        loop {
            self.leave_out_siw();
            if self.queue.take(Request::is_stale).is_none() && !self.serve_one() {
                break;
            }
        }
        self.cm_id.lock().take_if(|cm_id| cm_id.has_ended());
    }
}

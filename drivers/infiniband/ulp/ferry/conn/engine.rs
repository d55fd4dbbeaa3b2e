// SPDX-License-Identifier: GPL-2.0

//! The table of devices and connections, and the start and the end of the engine.

use super::{
    client::Member,
    connection::Attachment,
    domain::DomainCore,
    listener::ListenerCore,
    refusals::Refusals,
    survey::first_from,
    Connection,
    Failure,
    Registration, //
};
use crate::{
    os::{
        self,
        ModuleWatch,
        Publication,
        Published,
        WorkQueue,
        WorkQueueOwner, //
    },
    verbs::{
        self,
        Change,
        Device,
        DeviceWatcher,
        Event,
        Limits, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_condvar,
        new_mutex,
        Arc,
        CondVar,
        CondVarTimeoutResult,
        Mutex, //
    }, //
};

/// Runs the workers of all connections.
pub(super) static WORKERS: WorkQueue = WorkQueue::new();

/// Runs what waits for a peer for seconds. On [`WORKERS`], many such waits would hold up every
/// connection's timers.
pub(super) static STRAGGLERS: WorkQueue = WorkQueue::new();

/// Runs the workers of listeners, and so the clients' servers, which may allocate freely.
pub(super) static SERVERS: WorkQueue = WorkQueue::new();
static TABLE: Published<Arc<Table>> = Published::new();

/// Fails with `ENODEV` while the module is being unloaded.
pub(super) fn table() -> Result<Arc<Table>> {
    TABLE.with(Arc::clone).ok_or(ENODEV)
}

/// Keeps the engine running. Dropping it tears down every connection.
pub(crate) struct Engine {
    client: Option<verbs::Client>,
    _modules: ModuleWatch,
    table: Publication<Arc<Table>>,
    // These wake the workers, so they end first.
    _servers: WorkQueueOwner,
    _stragglers: WorkQueueOwner,
    _workers: WorkQueueOwner,
}

impl Engine {
    pub(crate) fn start(listen_on_siw: bool) -> Result<Self> {
        let workers = WORKERS.start(c"ferry", true)?;
        let stragglers = STRAGGLERS.start(c"ferry-stragglers", false)?;
        let servers = SERVERS.start(c"ferry-servers", false)?;
        let refusals = Refusals::new()?;
        let table = pin_init!(Table {
            next_id: Atomic::new(0),
            devices <- new_mutex!(KVec::new(), "Table::devices"),
            connections <- new_mutex!(RBTree::new(), "Table::connections"),
            ended <- new_mutex!(RBTree::new(), "Table::ended"),
            shrunk <- new_condvar!(),
            clients <- new_mutex!(KVec::new(), "Table::clients"),
            domains <- new_mutex!(RBTree::new(), "Table::domains"),
            listeners <- new_mutex!(RBTree::new(), "Table::listeners"),
            refusals,
            listen_on_siw,
        });
        let table = Arc::pin_init(table, GFP_KERNEL)?;
        let published = TABLE.publish(table.clone())?;
        Ok(Self {
            _modules: ModuleWatch::new::<Registration>()?,
            client: Some(verbs::Client::register(c"ferry", table)?),
            table: published,
            _servers: servers,
            _stragglers: stragglers,
            _workers: workers,
        })
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.client = None;
        // The devices are let go before the connections' tasklets and workers have finished.
        let mut connections = self.table.connections.lock();
        for connection in connections.values() {
            connection.fail(Failure::DeviceRemoved);
        }
        while !connections.is_empty() {
            self.table.shrunk.wait(&mut connections);
        }
    }
}

/// The devices that are present, the listeners, the domains, and the connections that have not been freed.
#[pin_data]
pub(super) struct Table {
    next_id: Atomic<u64>,
    #[pin]
    devices: Mutex<KVec<Arc<Device>>>,
    #[pin]
    connections: Mutex<RBTree<u64, Arc<Connection>>>,
    /// Those that have been freed, and that a user has yet to close. Taken after `connections`.
    #[pin]
    ended: Mutex<RBTree<u64, Arc<Connection>>>,
    /// A connection has dropped its handler, or left.
    #[pin]
    shrunk: CondVar,
    /// Held while clients hear of devices, and taken before `devices`.
    #[pin]
    pub(super) clients: Mutex<KVec<Member>>,
    #[pin]
    pub(super) domains: Mutex<RBTree<u64, Arc<DomainCore>>>,
    #[pin]
    pub(super) listeners: Mutex<RBTree<u64, Arc<ListenerCore>>>,
    pub(super) refusals: Arc<Refusals>,
    /// A TCP connection that closes before siw has accepted it makes siw free its listener while
    /// that is in use. Nothing outside siw can prevent it.
    pub(super) listen_on_siw: bool,
}

impl Table {
    pub(super) fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// The devices, in the order in which they appeared.
    pub(super) fn devices(&self) -> Result<KVec<Arc<Device>>> {
        let mut copy = KVec::new();
        copy.extend_from_slice(&self.devices.lock(), GFP_KERNEL)?;
        Ok(copy)
    }

    /// Whether a wildcard listener includes iWARP. The manager cannot leave out siw alone.
    pub(super) fn iwarp_may_listen(&self) -> bool {
        self.listen_on_siw || (self.has(|limits| limits.iwarp) && !self.has(|limits| limits.siw))
    }

    /// Whether such a device is present.
    pub(super) fn has(&self, wanted: fn(&Limits) -> bool) -> bool {
        self.devices
            .lock()
            .iter()
            .any(|device| wanted(device.limits()))
    }

    /// The device at that place in the list, which only a holder of `clients` changes.
    pub(super) fn device_at(&self, index: usize) -> Option<Arc<Device>> {
        self.devices.lock().get(index).cloned()
    }

    pub(super) fn enter(&self, connection: &Arc<Connection>) -> Result {
        let mut connections = self.connections.lock();
        // As in `attach`.
        connection.client.check_open()?;
        connections.try_create_and_insert(connection.id, connection.clone(), GFP_KERNEL_ACCOUNT)?;
        Ok(())
    }

    /// From here on, the connection is failed if that device is removed.
    pub(super) fn attach(&self, connection: &Connection, attachment: Attachment) -> Result {
        let _connections = self.connections.lock();
        // Removal sets this before it takes the lock, so one of us sees the other.
        if attachment.device.is_removed() {
            return Err(ENODEV);
        }
        connection
            .attachment
            .populate(attachment)
            .then_some(())
            .ok_or(EISCONN)
    }

    /// From here on, the domain is closed if its device is removed.
    pub(super) fn enter_domain(&self, domain: &Arc<DomainCore>) -> Result {
        let mut domains = self.domains.lock();
        // As in `attach`.
        if domain.device.is_removed() {
            return Err(ENODEV);
        }
        domains.try_create_and_insert(domain.id, domain.clone(), GFP_KERNEL_ACCOUNT)?;
        Ok(())
    }

    pub(super) fn leave(&self, connection: &Connection) {
        let mut connections = self.connections.lock();
        let node = connections.remove_node(&connection.id);
        let mut ended = self.ended.lock();
        // Closing sets this before it wakes the worker, whose `forget` takes the same lock.
        if let Some(node) =
            node.filter(|_| connection.client.is_for_user() && !connection.is_closed())
        {
            ended.insert(node);
        }
        self.shrunk.notify_all();
    }

    /// Stops listing a closed connection, if that has been freed.
    pub(super) fn forget(&self, connection: &Connection) {
        self.ended.lock().remove(&connection.id);
    }

    /// The first live connection and the first ended one whose numbers are at least `id`.
    pub(super) fn connections_from(&self, id: u64) -> [Option<Arc<Connection>>; 2] {
        let connections = self.connections.lock();
        [
            first_from(&connections, id),
            first_from(&self.ended.lock(), id),
        ]
    }

    /// Notes that the connection will never call its owner again.
    pub(super) fn release(&self, connection: &Connection) {
        let _connections = self.connections.lock();
        connection.released.store(true, Relaxed);
        self.shrunk.notify_all();
    }

    pub(super) fn wait_for_release(&self, connection: &Connection) {
        let mut connections = self.connections.lock();
        while !connection.released.load(Relaxed) {
            self.shrunk.wait(&mut connections);
        }
    }

    /// Closes the connections that `picks`, and waits until none can call its owner. Those that have
    /// not ended by `deadline` are cut off.
    pub(super) fn evict(&self, picks: impl Fn(&Connection) -> bool, deadline: u64) {
        let is_live =
            |connection: &&Arc<Connection>| picks(connection) && !connection.released.load(Relaxed);
        let mut connections = self.connections.lock();
        let mut patient = true;
        while connections.values().any(|connection| is_live(&connection)) {
            for connection in connections.values().filter(is_live) {
                connection.close();
                if !patient {
                    connection.fail(Failure::Local);
                }
            }
            if !patient {
                self.shrunk.wait(&mut connections);
                continue;
            }
            let woken = self
                .shrunk
                .wait_interruptible_timeout(&mut connections, os::jiffies_until(deadline));
            patient =
                matches!(woken, CondVarTimeoutResult::Woken { .. }) && os::now_ms() < deadline;
        }
    }

    /// When this returns, the listeners that `picks` no longer call their owners.
    pub(super) fn close_listeners(&self, picks: impl Fn(&ListenerCore) -> bool) {
        let next = || {
            self.listeners
                .lock()
                .values()
                .find(|listener| picks(listener))
                .cloned()
        };
        while let Some(listener) = next() {
            listener.close();
        }
    }

    fn for_each_on(&self, device: &Arc<Device>, visit: impl FnMut(&Arc<Connection>)) {
        let is_on = |connection: &&Arc<Connection>| {
            connection
                .attachment()
                .is_ok_and(|on| Arc::ptr_eq(&on.device, device))
        };
        self.connections
            .lock()
            .values()
            .filter(is_on)
            .for_each(visit);
    }

    fn wake_listeners(&self) {
        self.listeners
            .lock()
            .values()
            .for_each(ListenerCore::wake_worker);
    }
}

impl DeviceWatcher for Table {
    fn added(&self, device: &Arc<Device>) -> Result {
        let clients = self.clients.lock();
        self.devices.lock().push(device.clone(), GFP_KERNEL)?;
        if device.limits().siw {
            self.wake_listeners();
        }
        clients.iter().for_each(|member| member.added(device));
        Ok(())
    }

    fn changed(&self, device: &Arc<Device>, change: Change) {
        self.for_each_on(device, |connection| match change {
            // The worker looks whether it is this connection's.
            Change::Gid => connection.wake_worker(),
            Change::Lid(port) if connection.place.lock().port == port => {
                connection.fail(Failure::SourceGone)
            }
            Change::Lid(_) => {}
            Change::Fatal => connection.fail(Failure::Event(Event::DEVICE_FATAL)),
        });
    }

    fn removing(&self, device: &Arc<Device>) {
        self.for_each_on(device, |connection| connection.fail(Failure::DeviceRemoved));
        // A local peer whose request is left waiting would hold the device until it gives up.
        self.wake_listeners();
        for domain in self.domains.lock().values() {
            if Arc::ptr_eq(&domain.device, device) {
                domain.close();
            }
        }
        // Last, so that a client may wait for its connections to end.
        let clients = self.clients.lock();
        self.devices
            .lock()
            .retain(|other| !Arc::ptr_eq(other, device));
        clients
            .iter()
            .rev()
            .for_each(|member| member.removed(device));
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The list of all connections: making one, and ending those of a device or of a module.

use super::{
    drain::SLOW_TEARDOWN,
    poller::Poller,
    worker::{
        ConnectionWork,
        DIALS, //
    },
    Connection,
    Creator,
    Handler,
    OwnedConnection,
    Resources,
    Setup, //
};
use crate::{
    os::{
        may_start_io,
        now_ms,
        Code,
        Entries,
        Publication,
        Published,
        Table,
        WorkQueue,
        WorkQueueOwner,
        Worker, //
    },
    queue::{
        Channel,
        Config,
        Failure, //
    },
    verbs::Device, //
};
use kernel::{
    new_delayed_work,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};

static CONNECTIONS: Published<Arc<Table<Connection>>> = Published::new();

static WORKERS: WorkQueue = WorkQueue::new();

/// How often an eviction that is past its deadline cuts off what is left.
const RETRY_MS: u64 = 100;

/// Lets connections be made. Dropping it tears them all down.
pub(crate) struct Connections {
    table: Publication<Arc<Table<Connection>>>,
    // These two wake the workers, so they end first.
    _dials: WorkQueueOwner,
    _slow_teardown: WorkQueueOwner,
    _workers: WorkQueueOwner,
}

impl Connections {
    pub(crate) fn start() -> Result<Self> {
        Ok(Self {
            _workers: WORKERS.start(c"ferry", true)?,
            _slow_teardown: SLOW_TEARDOWN.start(c"ferry-teardown", false)?,
            _dials: DIALS.start(c"ferry-dials", false)?,
            table: CONNECTIONS.publish(Table::new()?)?,
        })
    }

    /// Makes one that has no device yet, with the way of connecting that `setup` makes. `net` is the id
    /// of its namespace, and `fixed` is as for [`Link::new`].
    pub(crate) fn create<S: Setup + 'static>(
        (creator, net): (&Creator, u64),
        (config, fixed): (Config, bool),
        handler: Arc<dyn Handler>,
        setup: impl FnOnce(Arc<Resources>) -> Result<Arc<S>>,
    ) -> Result<(OwnedConnection, Arc<S>)> {
        let (table, worker) = (
            CONNECTIONS.get()?,
            Worker::new(&WORKERS, new_delayed_work!("Connection"))?,
        );
        let channel = Channel::new(config, fixed, worker)?;
        let resources = Resources::new(
            channel.clone(),
            creator.account.clone(),
            creator.user.is_some(),
        )?;
        let setup = setup(resources.clone())?;
        let connection = Connection {
            resources,
            handler_code: Code::of(&*handler),
            poller: Poller::new(channel.clone(), handler, creator.user.is_some())?,
            setup: setup.clone(),
            owner: creator.owner(net),
            may_start_io: may_start_io(),
            equipping: Atomic::new(false),
            released: Atomic::new(false),
            freed: Atomic::new(false),
        };
        let connection = Arc::new(connection, GFP_KERNEL_ACCOUNT)?;
        let work = ConnectionWork {
            connection: connection.clone(),
            table: table.clone(),
        };
        let events = &channel.link.events;
        events.worker.start(Arc::new(work, GFP_KERNEL_ACCOUNT)?);
        creator
            .cell
            .as_ref()
            .map(|cell| cell.populate(connection.clone()));
        events.tasklet.start(connection.poller.clone());
        table
            .insert(channel.link.id, &connection, || creator.check_open())
            .inspect_err(|_| {
                connection.poller.stop();
                events.worker.stop();
            })?;
        Ok((
            OwnedConnection {
                connection,
                detached: false,
            },
            setup,
        ))
    }

    /// By rising number from `id`. Each step sleeps.
    pub(crate) fn starting_at(id: u64) -> impl Iterator<Item = Arc<Connection>> {
        Entries::starting_at(&CONNECTIONS, id)
    }

    /// Sleeps.
    pub(crate) fn find(id: u64) -> Option<Arc<Connection>> {
        (Self::starting_at(id).next()).filter(|connection| connection.id() == id)
    }

    /// Those that have not let go of `device`, with their ports.
    pub(crate) fn on(device: &Arc<Device>) -> impl Iterator<Item = (Arc<Connection>, u32)> + '_ {
        Self::starting_at(0)
            .filter(|connection| !connection.freed.load(Relaxed))
            .filter_map(|connection| {
                let binding = connection.resources.binding.lock();
                let is_on = binding
                    .place
                    .device
                    .as_ref()
                    .is_some_and(|ours| Arc::ptr_eq(ours, device));
                let port = is_on.then_some(binding.place.port);
                drop(binding);
                Some((connection, port?))
            })
    }

    /// Closes those that `picks`, and waits until none can call its owner. Those that have not ended
    /// by `deadline` are cut off.
    pub(crate) fn evict(picks: &dyn Fn(&Connection) -> bool, deadline: u64) {
        let live = || {
            Self::starting_at(0)
                .filter(|connection| picks(connection) && !connection.released.load(Acquire))
        };
        while live().inspect(|connection| connection.close()).count() > 0 {
            // One that was made since is closed in the next round.
            let closed = || live().filter(|connection| connection.is_closed());
            if !closed().all(|connection| connection.wait_for_release(Some(deadline))) {
                closed().for_each(|connection| connection.link.fail(Failure::Local));
                closed().all(|connection| connection.wait_for_release(Some(now_ms() + RETRY_MS)));
            }
        }
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        Self::starting_at(0).for_each(|connection| connection.link.fail(Failure::DeviceRemoved));
        self.table.wait_until_empty();
    }
}

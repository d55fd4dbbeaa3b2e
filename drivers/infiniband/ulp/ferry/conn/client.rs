// SPDX-License-Identifier: GPL-2.0

//! The modules that use Ferry: how they hear of devices, and how Ferry lets go of them.

use super::{
    engine::{
        self,
        Table, //
    },
    survey::{
        Origin,
        Owner, //
    }, //
};
use crate::{
    os::{
        self,
        ModuleId,
        ModuleName,
        ModuleWatcher,
        Process, //
    },
    verbs::Device, //
};
use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    task::Kuid, //
};

/// How long the connections of a client that goes may take to deliver what they have accepted.
const LEAVE_MS: u64 = 1000;

/// Hears of devices. The calls come one at a time, may sleep, and must not make or drop a
/// [`Registration`].
pub trait ClientHandler: Send + Sync {
    /// A device has appeared, or was there when the client registered.
    fn device_added(&self, _client: &Client, _device: &Arc<Device>) {}

    /// A device is going, or the registration is. Ferry has begun to end the connections concerned,
    /// and needs nothing of the client for that.
    fn device_removed(&self, _client: &Client, _device: &Arc<Device>) {}
}

struct Identity {
    closed: Atomic<bool>,
    table: Arc<Table>,
    module: ModuleName,
}

/// Makes connections and listeners for a [`Registration`].
///
/// Every method sleeps, and fails with `ESHUTDOWN` once the registration is being dropped. Only the
/// registered module's going is noticed, so another module must not pass its own handlers to it.
#[derive(Clone)]
pub struct Client {
    identity: Arc<Identity>,
    /// Whose connections it makes, if not the module's own.
    user: Option<Kuid>,
}

impl PartialEq for Client {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.identity, &other.identity)
    }
}

impl Client {
    /// What the result makes belongs to `user`, and to the process that asks for it. Its connections
    /// must not be detached: one that has failed stays listed until it is closed.
    pub(crate) fn for_user(self, user: Kuid) -> Self {
        Self {
            user: Some(user),
            ..self
        }
    }

    /// For what the calling task makes in the namespace whose id is `net`.
    pub(super) fn origin(&self, net: u64) -> Origin {
        let owner = match self.user {
            Some(user) => Owner::Program(user, Process::current()),
            None => Owner::Module(self.identity.module),
        };
        Origin { owner, net }
    }

    pub(super) fn is_for_user(&self) -> bool {
        self.user.is_some()
    }

    pub(super) fn table(&self) -> &Arc<Table> {
        &self.identity.table
    }

    pub(super) fn check_open(&self) -> Result {
        (!self.identity.closed.load(Relaxed))
            .then_some(())
            .ok_or(ESHUTDOWN)
    }

    /// When this returns, Ferry runs no code of the client's and holds no object of it.
    fn leave(&self) {
        let table = self.table();
        // Whoever adds to a list looks at this under the list's lock, which is taken below.
        self.identity.closed.store(true, Relaxed);
        // First, since the callbacks that are waited for below may themselves wait for connections.
        table.evict(self, os::now_ms() + LEAVE_MS);
        let mut clients = table.clients.lock();
        let place = clients.iter().position(|member| member.client == *self);
        let member = place.and_then(|place| clients.remove(place).ok());
        if let Some(member) = &member {
            (0..)
                .map_while(|index| table.device_at(index))
                .for_each(|device| member.removed(&device));
        }
        drop(clients);

        let next_listener = || {
            table
                .listeners
                .lock()
                .values()
                .find(|listener| listener.client == *self)
                .cloned()
        };
        while let Some(listener) = next_listener() {
            listener.close();
        }
    }
}

/// A client in the engine's list.
pub(super) struct Member {
    client: Client,
    module: ModuleId,
    handler: Option<Arc<dyn ClientHandler>>,
}

impl Member {
    pub(super) fn added(&self, device: &Arc<Device>) {
        if let Some(handler) = &self.handler {
            handler.device_added(&self.client, device);
        }
    }

    pub(super) fn removed(&self, device: &Arc<Device>) {
        if let Some(handler) = &self.handler {
            handler.device_removed(&self.client, device);
        }
    }
}

/// A module's right to be called by Ferry.
///
/// Dropping it sleeps, and must not be done by one of its own callbacks or handlers. That closes
/// its listeners and its connections, gives those 1 s to deliver, and waits until every callback has
/// returned and every handler has been dropped. If it is forgotten, the same happens as its module goes.
pub struct Registration(Client);

impl Registration {
    /// Registers `module`, which must be the one that has the code of its handlers. Sleeps.
    pub fn new(module: &ThisModule) -> Result<Self> {
        Self::register(module, None)
    }

    /// As [`Registration::new`]. `handler` hears of the present devices before this returns.
    pub fn with_handler(module: &ThisModule, handler: Arc<dyn ClientHandler>) -> Result<Self> {
        Self::register(module, Some(handler))
    }

    fn register(module: &ThisModule, handler: Option<Arc<dyn ClientHandler>>) -> Result<Self> {
        let identity = Identity {
            closed: Atomic::new(false),
            table: engine::table()?,
            module: os::module_name(module),
        };
        let client = Client {
            identity: Arc::new(identity, GFP_KERNEL)?,
            user: None,
        };
        let member = Member {
            client: client.clone(),
            module: ModuleId::of(module),
            handler,
        };

        let table = client.table();
        let mut clients = table.clients.lock();
        clients.push(member, GFP_KERNEL)?;
        let member = clients.last().ok_or(EINVAL)?;
        (0..)
            .map_while(|index| table.device_at(index))
            .for_each(|device| member.added(&device));
        drop(clients);
        Ok(Self(client))
    }
}

impl Deref for Registration {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.leave();
    }
}

impl ModuleWatcher for Registration {
    fn going(module: ModuleId) {
        let Ok(table) = engine::table() else { return };
        let forgotten = || {
            let clients = table.clients.lock();
            clients
                .iter()
                .find(|member| member.module == module)
                .map(|member| member.client.clone())
        };
        while let Some(client) = forgotten() {
            pr_notice!("a module that is going has not dropped its registration\n");
            client.leave();
        }
    }
}

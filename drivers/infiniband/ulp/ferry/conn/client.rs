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
    },
    Connection, //
};
use crate::{
    os::{
        self,
        Code,
        Going,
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
/// Every method sleeps, and fails with `ESHUTDOWN` once the registration is being dropped. What was
/// made with another module's handler is closed when that module goes.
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
        table.evict(
            |connection| connection.client == *self,
            os::now_ms() + LEAVE_MS,
        );
        let mut clients = table.clients.lock();
        let place = clients.iter().position(|member| member.client == *self);
        let member = place.and_then(|place| clients.remove(place).ok());
        if let Some(member) = &member {
            (0..)
                .map_while(|index| table.device_at(index))
                .for_each(|device| member.removed(&device));
        }
        drop(clients);
        table.close_listeners(|listener| listener.client == *self);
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
    /// Registers `module`, whose going ends the registration. Sleeps.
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
    fn going(module: &Going) {
        let Ok(table) = engine::table() else { return };
        let is_its_own = |member: &&Member| {
            let handler = member.handler.as_deref();
            module.is(member.module) || handler.is_some_and(|handler| module.has(Code::of(handler)))
        };
        let forgotten = || Some(table.clients.lock().iter().find(is_its_own)?.client.clone());
        while let Some(client) = forgotten() {
            pr_notice!("a module that is going has not dropped its registration\n");
            client.leave();
        }

        // It may also have passed handlers to the clients of other modules.
        let evict = || {
            let runs_its_code =
                |connection: &Connection| connection.code().any(|code| module.has(code));
            table.evict(runs_its_code, os::now_ms() + LEAVE_MS);
        };
        // A server may be waiting for a connection, and may accept more until it is closed.
        evict();
        table.close_listeners(|listener| module.has(listener.code));
        evict();
    }
}

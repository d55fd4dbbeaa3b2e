// SPDX-License-Identifier: GPL-2.0

//! The modules that use Ferry: how they hear of devices, and how Ferry lets go of them.

use super::{
    devices::Devices,
    Attached,
    Client,
    ListenerCore, //
};
use crate::{
    conn::{
        ClientId,
        Connection,
        Connections,
        Creator,
        Owner, //
    },
    os::{
        module_name,
        now_ms,
        Code,
        Going,
        ModuleId,
        ModuleWatcher,
        Published, //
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
        new_mutex,
        Arc,
        Mutex, //
    }, //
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

pub(super) static CLIENTS: Published<Arc<Clients>> = Published::new();

struct Member {
    client: Client,
    module: ModuleId,
    handler: Option<Arc<dyn ClientHandler>>,
}

impl Member {
    fn tell(&self, device: &Arc<Device>, added: bool) {
        match &self.handler {
            Some(handler) if added => handler.device_added(&self.client, device),
            Some(handler) => handler.device_removed(&self.client, device),
            None => {}
        }
    }
}

#[pin_data]
pub(super) struct Clients {
    devices: Arc<Devices>,
    /// Held while they hear of devices, and while the list of those changes.
    #[pin]
    members: Mutex<KVec<Member>>,
}

impl Clients {
    pub(super) fn new(devices: Arc<Devices>) -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { devices, members <- new_mutex!(KVec::new(), "Clients::members") }),
            GFP_KERNEL,
        )
    }

    /// Lists `device`, calls `listed`, and tells the clients.
    pub(super) fn add_device(&self, device: &Arc<Device>, listed: impl FnOnce()) -> Result {
        let members = self.members.lock();
        self.devices.list.lock().push(device.clone(), GFP_KERNEL)?;
        listed();
        members.iter().for_each(|member| member.tell(device, true));
        Ok(())
    }

    pub(super) fn remove_device(&self, device: &Arc<Device>) {
        let members = self.members.lock();
        self.devices
            .list
            .lock()
            .retain(|other| !Arc::ptr_eq(other, device));
        members
            .iter()
            .rev()
            .for_each(|member| member.tell(device, false));
    }

    /// When this returns, Ferry runs no code of the client's and holds no object of it.
    fn remove(&self, client: &Client) {
        let is_its_own = |owner: &Owner| Arc::ptr_eq(&owner.client, &client.creator.client);
        client.creator.client.closed.store(true, Relaxed);
        // First, since the callbacks that are waited for below may themselves wait for connections.
        Attached::evict(&|attached| is_its_own(&attached.owner), now_ms() + LEAVE_MS);
        Connections::evict(
            &|connection| is_its_own(&connection.owner),
            now_ms() + LEAVE_MS,
        );
        let mut members = self.members.lock();
        let place = members.iter().position(|member| member.client == *client);
        let member = place.and_then(|place| members.remove(place).ok());
        if let Some(member) = &member {
            self.devices
                .each()
                .for_each(|device| member.tell(&device, false));
        }
        drop(members);
        close_listeners(&|listener| is_its_own(&listener.owner));
    }
}

/// When this returns, the listeners that `picks` no longer call their owners.
fn close_listeners(picks: &dyn Fn(&ListenerCore) -> bool) {
    while let Some(listener) = ListenerCore::starting_at(0).find(|listener| picks(listener)) {
        listener.close();
    }
}

/// A module's right to be called by Ferry.
///
/// Dropping it sleeps, and must not be done by one of its own callbacks or handlers. That closes
/// its listeners, sessions and connections, gives each kind 1 s to deliver, and waits until every callback has
/// returned and every handler has been dropped. If it is forgotten, the same happens as its module goes.
pub struct Registration(Client, Arc<Clients>);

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
        let id = ClientId {
            module: module_name(module),
            closed: Atomic::new(false),
        };
        let client = Client::new(Creator {
            client: Arc::new(id, GFP_KERNEL)?,
            user: None,
            account: None,
            cell: None,
            parent: None,
        });
        let member = Member {
            client: client.clone(),
            module: ModuleId::of(module),
            handler,
        };
        let clients = CLIENTS.get()?;
        let mut members = clients.members.lock();
        members.push(member, GFP_KERNEL)?;
        let member = members.last().ok_or(EINVAL)?;
        clients
            .devices
            .each()
            .for_each(|device| member.tell(&device, true));
        drop(members);
        Ok(Self(client, clients))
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
        self.1.remove(&self.0);
    }
}

impl ModuleWatcher for Registration {
    fn going(module: &Going) {
        let Ok(clients) = CLIENTS.get() else { return };
        let is_its_own = |member: &&Member| {
            let handler = member.handler.as_deref();
            module.is(member.module) || handler.is_some_and(|handler| module.has(Code::of(handler)))
        };
        let forgotten = || {
            Some(
                clients
                    .members
                    .lock()
                    .iter()
                    .find(is_its_own)?
                    .client
                    .clone(),
            )
        };
        while let Some(client) = forgotten() {
            pr_notice!("a module that is going has not dropped its registration\n");
            clients.remove(&client);
        }

        // It may also have passed handlers to the clients of other modules.
        let evict = || {
            let is_its_code = |&code: &Code| module.has(code);
            Attached::evict(
                &|attached| attached.code.iter().any(is_its_code),
                now_ms() + LEAVE_MS,
            );
            let runs_its_code =
                |connection: &Connection| connection.code().any(|code| module.has(code));
            Connections::evict(&runs_its_code, now_ms() + LEAVE_MS);
        };
        // A server may be waiting for a connection, and may accept more until it is closed.
        evict();
        close_listeners(&|listener| listener.code.iter().any(|&code| module.has(code)));
        evict();
    }
}

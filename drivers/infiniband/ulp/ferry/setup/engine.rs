// SPDX-License-Identifier: GPL-2.0

//! The start and the end of the engine, and what it does as devices come and go.

use super::{
    attachment::ATTACHED,
    devices::Devices,
    listener::LISTENERS,
    registration::{
        Clients,
        CLIENTS, //
    },
    rejections::{
        Rejections,
        LISTENER_WORKERS, //
    },
    ListenerCore,
    Registration, //
};
use crate::{
    conn::Connections,
    mem::{
        close_domains_on,
        list_domains, //
    },
    os::{
        ModuleWatch,
        Table,
        WorkQueueOwner, //
    },
    queue::Failure,
    trace,
    verbs::{
        Change,
        Device,
        DeviceWatcher,
        Event,
        IbClient, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Keeps the engine running. Dropping it tears down every connection.
pub(crate) struct Engine {
    // Fields are dropped in this order. The devices are let go before the connections' tasklets and
    // workers have finished.
    _ib_client: IbClient,
    _modules: ModuleWatch,
    _listener_workers: WorkQueueOwner,
    _connections: Connections,
    _tables: KBox<dyn Send + Sync>,
}

impl Engine {
    pub(crate) fn start(listen_on_siw: bool) -> Result<Self> {
        let devices = Devices::publish(listen_on_siw)?;
        let clients = Clients::new(Arc::clone(&devices))?;
        let tables = (
            devices,
            CLIENTS.publish(clients.clone())?,
            list_domains()?,
            LISTENERS.publish(Table::new()?)?,
            ATTACHED.publish(Table::new()?)?,
            Rejections::publish()?,
        );
        Ok(Self {
            _tables: KBox::new(tables, GFP_KERNEL)?,
            _connections: Connections::start()?,
            _listener_workers: LISTENER_WORKERS.start(c"ferry-servers", false)?,
            _modules: ModuleWatch::new::<Registration>()?,
            _ib_client: IbClient::register(c"ferry", clients)?,
        })
    }
}

fn wake_listeners() {
    ListenerCore::starting_at(0).for_each(|listener| listener.queue.worker.wake());
}

impl DeviceWatcher for Clients {
    fn added(&self, device: &Arc<Device>) -> Result {
        self.add_device(device, || {
            if device.limits().provider.uses_sockets {
                wake_listeners();
            }
        })
    }

    fn changed(&self, device: &Arc<Device>, change: Change) {
        let is_hit = |port| change.port.is_none_or(|changed| changed == port);
        for (connection, _) in Connections::on(device).filter(|&(_, port)| is_hit(port)) {
            let link = &connection.link;
            trace::event(link.id, change.event);
            match change.event {
                Event::DEVICE_FATAL => link.fail(Failure::Event(change.event)),
                Event::LID_CHANGE => link.fail(Failure::SourceGone),
                // The worker looks whether the port's tables still have what it connected with. A
                // link that is down is left to the resends, since it may be back before they run out.
                _ => link.events.worker.wake(),
            }
        }
    }

    fn removing(&self, device: &Arc<Device>) {
        Connections::on(device)
            .for_each(|(connection, _)| connection.link.fail(Failure::DeviceRemoved));
        // A local peer whose request is left waiting would hold the device until it gives up.
        wake_listeners();
        close_domains_on(device);
        // Last, so that a client may wait for its connections to end.
        self.remove_device(device);
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The `ib_client`, which hears of devices that come and go.

use super::{
    Device,
    Event, //
};
use crate::{
    os::{
        Publication,
        Published, //
    },
    sys, //
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::Arc,
    types::{
        ForeignOwnable,
        Opaque, //
    }, //
};

/// What has happened to a device that stays.
#[derive(Clone, Copy)]
pub(crate) struct Change {
    pub(crate) event: Event,
    /// `None` for the whole device.
    pub(crate) port: Option<u32>,
}

/// Told of devices. The calls may sleep.
pub(crate) trait DeviceWatcher: Send + Sync {
    /// On failure the device is passed over.
    fn added(&self, device: &Arc<Device>) -> Result;

    /// It must not call a verb, since the GID table may be locked.
    fn changed(&self, device: &Arc<Device>, change: Change);

    /// The device takes no new claims. The watcher must see to it that the old ones go soon, since
    /// removal waits for them after this returns.
    fn removing(&self, device: &Arc<Device>);
}

struct Registered {
    raw: Opaque<sys::ib_client>,
    watcher: Arc<dyn DeviceWatcher>,
}

// SAFETY: The RDMA core does the locking for `raw`, from any thread.
unsafe impl Send for Registered {}
// SAFETY: As for `Send`.
unsafe impl Sync for Registered {}

/// The client's data for one device.
#[repr(C)]
struct Attached {
    /// First, so that its address is that of the whole.
    events: Opaque<sys::ib_event_handler>,
    device: Arc<Device>,
}

/// `ib_client::add` is not told which client it belongs to, so a module has one.
static REGISTERED: Published<Arc<Registered>> = Published::new();

/// A registration with the RDMA core. Dropping it removes every device from the watcher.
///
/// # Invariants
///
/// The published `ib_client` is registered.
pub(crate) struct IbClient(Publication<Arc<Registered>>);

impl IbClient {
    /// The watcher hears of the present devices before this returns.
    pub(crate) fn register(name: &'static CStr, watcher: Arc<dyn DeviceWatcher>) -> Result<Self> {
        let raw = Opaque::new(sys::ib_client {
            name: name.as_char_ptr(),
            add: Some(add),
            remove: Some(remove),
            ..Default::default()
        });
        let registered = REGISTERED.publish(Arc::new(Registered { raw, watcher }, GFP_KERNEL)?)?;
        // SAFETY: The `Arc` keeps `raw` in place until it is unregistered.
        to_result(unsafe { sys::ib_register_client(registered.raw.get()) })?;
        // INVARIANT: Registered just above.
        Ok(Self(registered))
    }
}

impl Drop for IbClient {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the client is registered.
        unsafe { sys::ib_unregister_client(self.0.raw.get()) };
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as `ib_client::add`.
unsafe extern "C" fn add(raw: *mut sys::ib_device) -> c_int {
    from_result(|| {
        let client = REGISTERED.with(Arc::clone).ok_or(ENODEV)?;
        // SAFETY: The core keeps the device usable until `add` fails or `remove` returns, and both
        // of those retire it first.
        let device = unsafe { Device::new(raw) }?;
        let events = Opaque::new(sys::ib_event_handler {
            device: raw,
            handler: Some(on_event),
            ..Default::default()
        });
        let attached = KBox::pin(Attached { events, device }, GFP_KERNEL)?;
        // SAFETY: The handler is pinned, and is unregistered below or in `remove` before it is freed.
        unsafe { sys::ib_register_event_handler(attached.events.get()) };
        if let Err(error) = client.watcher.added(&attached.device) {
            // SAFETY: Registered just above.
            unsafe { sys::ib_unregister_event_handler(attached.events.get()) };
            attached.device.retire(|| ());
            return Err(error);
        }
        // SAFETY: Both pointers are valid, and this client's `add` is running for this device.
        unsafe { sys::ib_set_client_data(raw, client.raw.get(), attached.into_foreign()) };
        Ok(0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `ib_client::remove`.
unsafe extern "C" fn remove(_raw: *mut sys::ib_device, data: *mut c_void) {
    // SAFETY: The core calls `remove` once after a successful `add`, with the data that `add` set.
    let attached = unsafe { Pin::<KBox<Attached>>::from_foreign(data) };
    // SAFETY: `add` registered it. This waits for a running call.
    unsafe { sys::ib_unregister_event_handler(attached.events.get()) };
    attached.device.retire(|| {
        if let Some(client) = REGISTERED.with(Arc::clone) {
            client.watcher.removing(&attached.device);
        }
    });
}

/// # Safety
///
/// Only the RDMA core may call this, as the handler of an [`Attached`].
unsafe extern "C" fn on_event(handler: *mut sys::ib_event_handler, event: *mut sys::ib_event) {
    // SAFETY: The handler is the first field of an `Attached`, which outlives its registration. The
    // core lends us the event.
    let (attached, event) = unsafe { (&*handler.cast::<Attached>(), &*event) };
    let port = match event.event {
        sys::IB_EVENT_PORT_ACTIVE
        | sys::IB_EVENT_PORT_ERR
        | sys::IB_EVENT_LID_CHANGE
        | sys::IB_EVENT_PKEY_CHANGE
        | sys::IB_EVENT_SM_CHANGE
        | sys::IB_EVENT_CLIENT_REREGISTER
        // SAFETY: An event of a port names it.
        | sys::IB_EVENT_GID_CHANGE => Some(unsafe { event.element.port_num }),
        sys::IB_EVENT_DEVICE_FATAL => None,
        _ => return,
    };
    let change = Change {
        event: Event(event.event),
        port,
    };
    if let Some(client) = REGISTERED.with(Arc::clone) {
        client.watcher.changed(&attached.device, change);
    }
}

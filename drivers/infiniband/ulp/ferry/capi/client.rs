// SPDX-License-Identifier: GPL-2.0

//! Clients, and the devices that they are told of.

use super::{
    c,
    convert::{
        err_ptr,
        errno,
        namespace,
        or_default,
        Context, //
    },
    handle::{
        self,
        Counted, //
    }, //
};
use crate::{
    abi::encode,
    setup::{
        list_gids,
        list_ports,
        Client,
        ClientHandler,
        Registration, //
    },
    verbs::Device, //
};
use core::ptr;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

#[pin_data]
pub(super) struct CClient {
    ops: c::ferry_client_ops,
    context: Context,
    /// Set before C sees the handle, which a callback can make happen before registering returns.
    #[pin]
    client: Mutex<Option<Client>>,
    #[pin]
    registration: Mutex<Option<Registration>>,
}

impl Counted for c::ferry_client {
    type Value = CClient;
}

impl Counted for c::ferry_device {
    type Value = Device;
}

/// # Safety
///
/// `client` must be a valid handle.
pub(super) unsafe fn client(client: *mut c::ferry_client) -> Result<Client> {
    // SAFETY: The caller promises that.
    let this = unsafe { handle::arc(client) };
    let client = this.client.lock().clone();
    client.ok_or(ESHUTDOWN)
}

type DeviceCallback = unsafe extern "C" fn(*mut c::ferry_client, *mut c::ferry_device, *mut c_void);

struct Watcher(Arc<CClient>);

impl Watcher {
    fn tell(&self, callback: Option<DeviceCallback>, client: &Client, device: &Arc<Device>) {
        self.0.client.lock().get_or_insert_with(|| client.clone());
        if let Some(callback) = callback {
            // SAFETY: The registration keeps the callback's module loaded until this has returned.
            unsafe {
                callback(
                    handle::lend(&self.0),
                    handle::lend(device),
                    self.0.context.0,
                )
            };
        }
    }
}

impl ClientHandler for Watcher {
    fn device_added(&self, client: &Client, device: &Arc<Device>) {
        self.tell(self.0.ops.device_added, client, device);
    }

    fn device_removed(&self, client: &Client, device: &Arc<Device>) {
        self.tell(self.0.ops.device_removed, client, device);
    }
}

fn register(
    module: &ThisModule,
    ops: c::ferry_client_ops,
    context: Context,
) -> Result<Arc<CClient>> {
    let this = pin_init!(CClient {
        ops,
        context,
        client <- new_mutex!(None, "CClient::client"),
        registration <- new_mutex!(None, "CClient::registration"),
    });
    let this = Arc::pin_init(this, GFP_KERNEL)?;
    let watcher = Arc::new(Watcher(this.clone()), GFP_KERNEL)?;
    let registration = Registration::with_handler(module, watcher)?;
    *this.client.lock() = Some(Client::clone(&registration));
    *this.registration.lock() = Some(registration);
    Ok(this)
}

#[no_mangle]
unsafe extern "C" fn __ferry_client_register(
    owner: *mut c::module,
    ops: *const c::ferry_client_ops,
    ctx: *mut c_void,
) -> *mut c::ferry_client {
    // SAFETY: The header's macro passes `THIS_MODULE`, and `ops` is null or valid.
    let (module, ops) = unsafe { (ThisModule::from_ptr(owner), or_default(ops)) };
    err_ptr(register(&module, ops, Context(ctx)).map(handle::from_arc))
}

#[no_mangle]
unsafe extern "C" fn ferry_client_unregister(client: *mut c::ferry_client) {
    if !client.is_null() {
        // SAFETY: The handle is valid, and its count is given up only below.
        let registration = unsafe { handle::arc(client) }.registration.lock().take();
        drop(registration);
    }
    // SAFETY: The caller gives up the handle.
    unsafe { handle::put(client) };
}

#[no_mangle]
unsafe extern "C" fn ferry_device_get(dev: *mut c::ferry_device) -> *mut c::ferry_device {
    // SAFETY: The handle is valid.
    handle::from_arc(Arc::clone(&*unsafe { handle::arc(dev) }))
}

#[no_mangle]
unsafe extern "C" fn ferry_device_put(dev: *mut c::ferry_device) {
    // SAFETY: The caller gives up its reference.
    unsafe { handle::put(dev) };
}

#[no_mangle]
unsafe extern "C" fn ferry_device_name(dev: *mut c::ferry_device, name: *mut c_char) -> c_int {
    let place = name.cast::<[u8; c::FERRY_NAME_SIZE as usize]>();
    // SAFETY: The handle is valid, and `name` has room for that many bytes.
    errno(unsafe { handle::arc(dev).name().map(|name| place.write(name)) })
}

#[no_mangle]
unsafe extern "C" fn ferry_device_parent(dev: *mut c::ferry_device) -> *mut c::device {
    // SAFETY: The handle is valid.
    let parent = unsafe { handle::arc(dev) }.parent();
    // A `kernel::device::Device` is a transparent `struct device`.
    let into_raw = |parent: ARef<kernel::device::Device>| ARef::into_raw(parent).as_ptr().cast();
    err_ptr(parent.map(|parent| parent.map_or(ptr::null_mut(), into_raw)))
}

#[no_mangle]
unsafe extern "C" fn ferry_device_vectors(dev: *mut c::ferry_device) -> u32 {
    // SAFETY: The handle is valid.
    unsafe { handle::arc(dev) }.completion_vectors()
}

#[no_mangle]
unsafe extern "C" fn ferry_device_features(dev: *mut c::ferry_device) -> u32 {
    // SAFETY: The handle is valid.
    encode::features(unsafe { handle::arc(dev) }.features())
}

/// Returns how many `entries` there are.
///
/// # Safety
///
/// `array` must be valid for writing `capacity` elements.
unsafe fn fill<T, U>(
    array: *mut U,
    capacity: c_uint,
    entries: Result<KVVec<T>>,
    encode: impl Fn(&T) -> U,
) -> c_int {
    kernel::error::from_result(|| {
        let entries = entries?;
        for (index, entry) in entries.iter().take(capacity as usize).enumerate() {
            // SAFETY: The index is below the capacity.
            unsafe { array.add(index).write(encode(entry)) };
        }
        Ok(entries.len().try_into()?)
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_list_ports(
    net: *mut c::net,
    ports: *mut c::ferry_port,
    capacity: c_uint,
) -> c_int {
    // SAFETY: The caller holds the namespace, and has an array of that capacity.
    unsafe { fill(ports, capacity, list_ports(&namespace(net)), encode::port) }
}

#[no_mangle]
unsafe extern "C" fn ferry_list_gids(
    net: *mut c::net,
    gids: *mut c::ferry_gid,
    capacity: c_uint,
) -> c_int {
    let encode = |(device, entry): &_| encode::gid(device, entry);
    // SAFETY: The caller holds the namespace, and has an array of that capacity.
    unsafe { fill(gids, capacity, list_gids(&namespace(net)), encode) }
}

check_prototypes!(
    __ferry_client_register,
    ferry_client_unregister,
    ferry_device_get,
    ferry_device_put,
    ferry_device_name,
    ferry_device_parent,
    ferry_device_vectors,
    ferry_device_features,
    ferry_list_ports,
    ferry_list_gids,
);

// SPDX-License-Identifier: GPL-2.0

//! Serving calls.

use super::{
    c,
    client::client,
    convert::{
        self,
        address,
        bytes,
        bytes_mut,
        call_config,
        err_ptr,
        errno,
        explained,
        namespace,
        or_default,
        Context, //
    },
    handle::{
        self,
        Boxed, //
    },
    pages, //
};
use crate::{
    CallServer,
    Direction,
    Field,
    Incoming,
    Service, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

impl Boxed for c::ferry_server {
    type Value = CallServer;
}

/// What a `struct ferry_incoming` is the start of, on the stack of the call's worker.
#[repr(C)]
struct Running<'a, 'b> {
    facts: c::ferry_incoming,
    call: &'a mut Incoming<'b>,
}

/// # Safety
///
/// `call` must be the argument of a service that runs for all of `'a`, and have no other user.
unsafe fn incoming<'a>(call: *mut c::ferry_incoming) -> &'a mut Incoming<'a> {
    // SAFETY: `Answerer::call` lends its `Running` to the service alone.
    unsafe { (*call.cast::<Running<'a, 'a>>()).call }
}

type Callback = unsafe extern "C" fn(*mut c::ferry_incoming, *mut c_void) -> c_int;

struct Answerer {
    callback: Callback,
    context: Context,
}

impl Service for Answerer {
    fn call(&self, request: &[u8], call: &mut Incoming<'_>) -> Result {
        let (direction, pages_len) = match call.bulk() {
            None => (c::FERRY_NO_PAGES, 0),
            Some((Direction::ToServer, len)) => (c::FERRY_TO_SERVER, len),
            Some((Direction::FromServer, len)) => (c::FERRY_FROM_SERVER, len),
        };
        let facts = c::ferry_incoming {
            request: request.as_ptr().cast(),
            request_len: request.len(),
            direction,
            pages_len,
            session: call.session().id(),
            worker: call.worker().try_into()?,
        };
        let mut running = Running { facts, call };
        // SAFETY: Freeing the server and the end of its client's registration both wait for this
        // call, and the going of the callback's module ends that registration.
        to_result(unsafe { (self.callback)((&raw mut running).cast(), self.context.0) })
    }
}

#[no_mangle]
unsafe extern "C" fn ferry_serve(
    handle: *mut c::ferry_client,
    listen: *const c::ferry_listen_attr,
    attr: *const c::ferry_call_attr,
    service: Option<Callback>,
    why: *mut c::ferry_refusal,
) -> *mut c::ferry_server {
    // SAFETY: The arguments, and the pointers in them, are valid or null.
    err_ptr(unsafe {
        explained(why, || {
            let raw = or_default(listen);
            let class = raw.use_traffic_class.then_some(raw.traffic_class);
            let client = client(handle)?.with_traffic_class(class);
            let (net, listen) = (namespace(raw.net), convert::listen(&raw)?);
            let answerer = Answerer {
                callback: service.filter(|_| raw.request.is_none()).ok_or(EINVAL)?,
                context: Context(raw.ctx),
            };
            let answerer = Arc::new(answerer, GFP_KERNEL_ACCOUNT).map_err(Error::from)?;
            let server = CallServer::new(&client, &net, &listen, &call_config(attr), answerer)?;
            Ok(handle::new(server)?)
        })
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_server_address(
    server: *mut c::ferry_server,
    local: *mut c::__kernel_sockaddr_storage,
) {
    // SAFETY: The handle is valid.
    let address = unsafe { handle::get(server) }.listener().local_address();
    // SAFETY: `local` is valid for writing.
    unsafe { local.write(convert::storage(Some(address))) };
}

#[no_mangle]
unsafe extern "C" fn ferry_server_add_address(
    server: *mut c::ferry_server,
    local: *const c::sockaddr,
    why: *mut c::ferry_refusal,
) -> c_int {
    // SAFETY: The handle is valid, and the other arguments are valid or null.
    errno(unsafe {
        explained(why, || {
            let local = address(local).ok_or(Field::LocalAddress.error(EINVAL))?;
            Ok(handle::get(server).listener().add_address(local)?)
        })
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_server_free(server: *mut c::ferry_server) {
    // SAFETY: The caller gives up the handle.
    drop(unsafe { handle::take(server) });
}

#[no_mangle]
unsafe extern "C" fn ferry_incoming_reply(
    call: *mut c::ferry_incoming,
    from: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: The caller is the call's service, and has `len` bytes at `from`.
    errno(unsafe { incoming(call).reply(bytes(from, len)) })
}

#[no_mangle]
unsafe extern "C" fn ferry_incoming_fetch(
    call: *mut c::ferry_incoming,
    to: *mut c_void,
    len: usize,
) -> c_int {
    // SAFETY: The caller is the call's service, and has room for `len` bytes at `to`.
    errno(unsafe { incoming(call).fetch_bytes(bytes_mut(to, len)) })
}

#[no_mangle]
unsafe extern "C" fn ferry_incoming_deliver(
    call: *mut c::ferry_incoming,
    from: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: The caller is the call's service, and has `len` bytes at `from`.
    errno(unsafe { incoming(call).deliver_bytes(bytes(from, len)) })
}

#[no_mangle]
unsafe extern "C" fn ferry_incoming_transfer(
    call: *mut c::ferry_incoming,
    direction: c::ferry_direction,
    pages: *const c::ferry_pages,
) -> c_int {
    // SAFETY: The caller is the call's service, and leaves its pages to us until we return.
    let (call, list) = unsafe { (incoming(call), pages::list(&or_default(pages))) };
    errno(list.and_then(|list| match (direction, list) {
        (c::FERRY_TO_SERVER, Some(mut list)) => call.fetch(&mut list),
        (c::FERRY_FROM_SERVER, Some(mut list)) => call.deliver(&mut list),
        _ => Err(EINVAL),
    }))
}

#[no_mangle]
unsafe extern "C" fn ferry_incoming_sleep(call: *mut c::ferry_incoming, ms: u32) -> c_int {
    // SAFETY: The caller is the call's service.
    let call = unsafe { incoming(call) };
    errno(match ms {
        0 => (!call.is_cancelled()).then_some(()).ok_or(ECANCELED),
        _ => call.sleep(ms),
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_incoming_ends(call: *mut c::ferry_incoming, ends: *mut c::ferry_ends) {
    // SAFETY: The caller is the call's service, and `ends` is valid for writing.
    unsafe { ends.write(convert::ends(&incoming(call).session().addresses())) };
}

check_prototypes!(
    ferry_serve,
    ferry_server_address,
    ferry_server_add_address,
    ferry_server_free,
    ferry_incoming_reply,
    ferry_incoming_fetch,
    ferry_incoming_deliver,
    ferry_incoming_transfer,
    ferry_incoming_sleep,
    ferry_incoming_ends,
);

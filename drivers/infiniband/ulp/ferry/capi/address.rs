// SPDX-License-Identifier: GPL-2.0

//! Connecting by address, and listening.

use super::{
    c,
    callbacks,
    client::client,
    conn::connection,
    convert::{
        self,
        bytes,
        config,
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
    }, //
};
use crate::{
    setup::{
        Listener,
        Request,
        Server, //
    },
    verbs::Device, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

impl Boxed for c::ferry_listener {
    type Value = Listener;
}

/// What a `struct ferry_request` points to, on the stack of the listener's worker.
struct Pending {
    /// Until it is answered.
    request: Option<Request>,
    device: Arc<Device>,
}

/// # Safety
///
/// `req` must be the argument of a request callback that runs for all of `'a`.
unsafe fn pending<'a>(req: *mut c::ferry_request) -> &'a mut Pending {
    // SAFETY: `Answerer::request` lends its `Pending` to the callback alone.
    unsafe { &mut *req.cast() }
}

struct Answerer {
    callback: unsafe extern "C" fn(*mut c::ferry_request, *mut c_void),
    context: Context,
}

impl Server for Answerer {
    fn request(&self, request: Request) -> Result {
        let mut pending = Pending {
            device: request.device().clone(),
            request: Some(request),
        };
        // SAFETY: Freeing the listener and unregistering its client both wait for this call.
        unsafe { (self.callback)((&raw mut pending).cast(), self.context.0) };
        Ok(())
    }
}

#[no_mangle]
unsafe extern "C" fn ferry_dial(
    handle: *mut c::ferry_client,
    dial: *const c::ferry_dial_attr,
    attr: *const c::ferry_conn_attr,
    owner: *const c::ferry_owner,
    why: *mut c::ferry_refusal,
) -> *mut c::ferry_conn {
    // SAFETY: The arguments, and the pointers in them, are valid or null.
    err_ptr(unsafe {
        explained(why, || {
            let (client, raw) = (client(handle)?, or_default(dial));
            let dial = convert::dial(&raw)?;
            let (net, config) = (namespace(raw.net), config(attr).resolve_for_any_device()?);
            callbacks::create(owner, &config, |domain, handler, cell| {
                client
                    .filling(cell)
                    .with_traffic_class(raw.use_traffic_class.then_some(raw.traffic_class))
                    .dial(&net, &dial, &config, domain, handler)
            })
        })
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_wait_connected(conn: *mut c::ferry_conn) -> c_int {
    // SAFETY: The handle is valid.
    errno(unsafe { connection(conn) }.wait_connected())
}

#[no_mangle]
unsafe extern "C" fn ferry_conn_ends(conn: *mut c::ferry_conn, ends: *mut c::ferry_ends) -> c_int {
    // SAFETY: The handle is valid.
    let addresses = unsafe { connection(conn) }.addresses().ok_or(EBADFD);
    // SAFETY: `ends` is valid for writing.
    errno(addresses.map(|addresses| unsafe { ends.write(convert::ends(&addresses)) }))
}

#[no_mangle]
unsafe extern "C" fn ferry_listen(
    handle: *mut c::ferry_client,
    listen: *const c::ferry_listen_attr,
    attr: *const c::ferry_conn_attr,
    why: *mut c::ferry_refusal,
) -> *mut c::ferry_listener {
    // SAFETY: The arguments, and the pointers in them, are valid or null.
    err_ptr(unsafe {
        explained(why, || {
            let (client, raw) = (client(handle)?, or_default(listen));
            let listen = convert::listen(&raw)?;
            let answerer = Answerer {
                callback: raw.request.ok_or(EINVAL)?,
                context: Context(raw.ctx),
            };
            let answerer = Arc::new(answerer, GFP_KERNEL_ACCOUNT).map_err(Error::from)?;
            // Allocated first, so that nothing can fail once requests are being accepted.
            let place = KBox::new_uninit(GFP_KERNEL_ACCOUNT).map_err(Error::from)?;
            let listener = client
                .with_traffic_class(raw.use_traffic_class.then_some(raw.traffic_class))
                .serve(&namespace(raw.net), &listen, &config(attr), answerer)?;
            Ok(handle::from_box(KBox::write(place, listener)))
        })
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_listener_address(
    listener: *mut c::ferry_listener,
    local: *mut c::__kernel_sockaddr_storage,
) {
    // SAFETY: The handle is valid, and `local` is for writing.
    unsafe {
        local.write(convert::storage(Some(
            handle::get(listener).local_address(),
        )))
    };
}

#[no_mangle]
unsafe extern "C" fn ferry_listener_free(listener: *mut c::ferry_listener) {
    // SAFETY: The caller gives up the handle.
    drop(unsafe { handle::take(listener) });
}

#[no_mangle]
unsafe extern "C" fn ferry_request_ends(
    req: *mut c::ferry_request,
    ends: *mut c::ferry_ends,
) -> c_int {
    // SAFETY: The caller is the request's callback.
    let request = unsafe { pending(req) }.request.as_ref().ok_or(EALREADY);
    // SAFETY: `ends` is valid for writing.
    errno(request.map(|request| unsafe { ends.write(convert::ends(&request.info().addresses)) }))
}

#[no_mangle]
unsafe extern "C" fn ferry_request_device(req: *mut c::ferry_request) -> *mut c::ferry_device {
    // SAFETY: The caller is the request's callback.
    handle::lend(&unsafe { pending(req) }.device)
}

#[no_mangle]
unsafe extern "C" fn ferry_accept(
    req: *mut c::ferry_request,
    accept: *const c::ferry_accept_attr,
    owner: *const c::ferry_owner,
    why: *mut c::ferry_refusal,
) -> *mut c::ferry_conn {
    // SAFETY: The caller is the request's callback. The other arguments, and the pointers in them,
    // are valid or null.
    err_ptr(unsafe {
        explained(why, || {
            let (unanswered, raw) = (&mut pending(req).request, or_default(accept));
            let private_data = bytes(raw.private_data, raw.private_len);
            let info = unanswered.as_ref().ok_or(EALREADY)?.info();
            info.check_acceptance(private_data)?;
            let config = info.config;
            callbacks::create(owner, &config, |domain, handler, cell| {
                let mut request = unanswered.take().ok_or(EALREADY)?;
                if raw.use_vector {
                    request.set_completion_vector(raw.vector);
                }
                request.creator.cell = Some(cell);
                request.accept(private_data, domain, handler)
            })
        })
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_reject(
    req: *mut c::ferry_request,
    reason: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: The caller is the request's callback, and has `len` bytes at `reason`.
    let (pending, reason) = unsafe { (pending(req), bytes(reason, len)) };
    let request = Request::check_rejection(reason)
        .map_err(Error::from)
        .and_then(|()| pending.request.take().ok_or(EALREADY));
    errno(request.map(|request| request.reject(reason)))
}

check_prototypes!(
    ferry_dial,
    ferry_wait_connected,
    ferry_conn_ends,
    ferry_listen,
    ferry_listener_address,
    ferry_listener_free,
    ferry_request_ends,
    ferry_request_device,
    ferry_accept,
    ferry_reject,
);

// SPDX-License-Identifier: GPL-2.0

//! Making calls. The tag of each is the address of its `struct ferry_call`.

use super::{
    c,
    client::client,
    convert::{
        self,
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
    abi::status,
    Call,
    CallHandler,
    CallId,
    Caller,
    Direction,
    Ended,
    OwnedCaller,
    Ran, //
};
use core::ptr;
use kernel::{
    prelude::*,
    sync::Arc, //
};

impl Boxed for c::ferry_caller {
    type Value = OwnedCaller;
}

/// Freeing the caller and the end of its client's registration both wait until this is dropped, and
/// the going of the callbacks' module ends that registration.
struct Callbacks {
    has_room: Option<unsafe extern "C" fn(*mut c_void)>,
    context: Context,
}

impl CallHandler for Callbacks {
    fn ended(&self, _: &Caller, ended: Ended<'_>) {
        let call = ptr::with_exposed_provenance_mut::<c::ferry_call>(ended.tag as usize);
        // SAFETY: Only `ferry_call_start` gives tags here, and each comes back once. The structure
        // is ours until its callback is called, whose module lasts as long as `self`.
        unsafe {
            let result = finish(call, ended);
            let reply = result.unwrap_or_default();
            if let Some(done) = (*call).done {
                let error = errno(result.map(drop));
                done(call, error, reply.as_ptr().cast(), reply.len());
            }
        }
    }

    fn has_room(&self, _: &Caller) {
        if let Some(has_room) = self.has_room {
            // SAFETY: The module and the context last as long as `self`.
            unsafe { has_room(self.context.0) };
        }
    }
}

/// Notes the outcome of a refusal in `call`, and returns what it asks for.
///
/// # Safety
///
/// `call` must be valid, as must its request during `'a` and its pages while the result has them.
unsafe fn prepare<'a>(call: *mut c::ferry_call) -> Result<Call<'a>> {
    let tag = call.expose_provenance() as u64;
    // SAFETY: The caller promises that, and has not handed the structure to anyone yet.
    let call = unsafe { &mut *call };
    (call.ran, call.moved, call.pages_kept) = (c::FERRY_RAN_NO, 0, false);
    // SAFETY: The caller promises that.
    let bulk = match (call.direction, unsafe { pages::list(&call.pages) }?) {
        (c::FERRY_NO_PAGES, None) => None,
        (c::FERRY_TO_SERVER, Some(pages)) => Some((Direction::ToServer, pages)),
        (c::FERRY_FROM_SERVER, Some(pages)) => Some((Direction::FromServer, pages)),
        _ => return Err(EINVAL),
    };
    if call.request.is_null() && call.request_len > 0 {
        return Err(EINVAL);
    }
    Ok(Call {
        // SAFETY: The caller promises that.
        request: unsafe { bytes(call.request, call.request_len) },
        bulk,
        timeout_ms: call.timeout_ms,
        tag,
    })
}

/// Lets go of the pages, notes the outcome in `call`, and returns the reply.
///
/// # Safety
///
/// `call` must be valid, and have no other user.
unsafe fn finish(call: *mut c::ferry_call, ended: Ended<'_>) -> Result<&[u8]> {
    // SAFETY: The caller promises that.
    let call = unsafe { &mut *call };
    call.ran = match ended.ran {
        Ran::No => c::FERRY_RAN_NO,
        Ran::Maybe => c::FERRY_RAN_MAYBE,
        Ran::Yes => c::FERRY_RAN_YES,
    };
    call.moved = ended.moved;
    call.pages_kept = call.direction != c::FERRY_NO_PAGES && ended.pages.is_none();
    ended.result
}

#[no_mangle]
unsafe extern "C" fn ferry_caller_connect(
    handle: *mut c::ferry_client,
    dial: *const c::ferry_dial_attr,
    attr: *const c::ferry_call_attr,
    owner: *const c::ferry_caller_owner,
    why: *mut c::ferry_refusal,
) -> *mut c::ferry_caller {
    // SAFETY: The arguments, and the pointers in them, are valid or null.
    err_ptr(unsafe {
        explained(why, || {
            let (raw, owner) = (or_default(dial), or_default(owner));
            let class = raw.use_traffic_class.then_some(raw.traffic_class);
            let client = client(handle)?.with_traffic_class(class);
            let callbacks = Callbacks {
                has_room: owner.has_room,
                context: Context(owner.ctx),
            };
            let callbacks = Arc::new(callbacks, GFP_KERNEL_ACCOUNT).map_err(Error::from)?;
            let (net, dial) = (namespace(raw.net), convert::dial(&raw)?);
            let caller = Caller::connect(&client, &net, &dial, &call_config(attr), callbacks)?;
            Ok(handle::new(caller)?)
        })
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_caller_add_path(
    caller: *mut c::ferry_caller,
    peer: *const c::sockaddr,
    local: *const c::sockaddr,
    why: *mut c::ferry_refusal,
) -> c_int {
    // SAFETY: The handle is valid, and the other arguments are valid or null.
    errno(unsafe {
        explained(why, || {
            let (peer, local) = convert::route(peer, local)?;
            Ok(handle::get(caller).session().add_route(peer, local)?)
        })
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_caller_status(caller: *mut c::ferry_caller, out: *mut c::ferry_status) {
    // SAFETY: The handle is valid.
    let mut now = status::of_session(unsafe { handle::get(caller) }.session());
    now.size = size_of::<c::ferry_status>() as u32;
    // SAFETY: `out` is valid for writing.
    unsafe { out.write(now) };
}

#[no_mangle]
unsafe extern "C" fn ferry_caller_close(caller: *mut c::ferry_caller) {
    // SAFETY: The handle is valid.
    unsafe { handle::get(caller) }.close();
}

#[no_mangle]
unsafe extern "C" fn ferry_caller_free(caller: *mut c::ferry_caller) {
    if !caller.is_null() {
        // SAFETY: The handle is valid. The callbacks may use it, so it is taken only after the last.
        unsafe { handle::get(caller) }.close_and_wait();
    }
    // SAFETY: The caller gives up the handle.
    drop(unsafe { handle::take(caller) });
}

#[no_mangle]
unsafe extern "C" fn ferry_call_start(
    caller: *mut c::ferry_caller,
    call: *mut c::ferry_call,
    id: *mut u64,
) -> c_int {
    // SAFETY: Both are valid. The caller leaves its pages to us until the callback, which comes
    // after the list. `call` is not touched once it has started, as the callback may free it at once.
    let (caller, prepared, done, more) = unsafe {
        (
            handle::get(caller),
            prepare(call),
            (*call).done,
            (*call).more,
        )
    };
    errno(done.ok_or(EINVAL).and(prepared).and_then(|call| {
        let started = if more {
            caller.queue(call)
        } else {
            caller.start(call)
        }?;
        if !id.is_null() {
            // SAFETY: It is not null, so it is valid for writing until we return.
            unsafe { id.write(started.0) };
        }
        Ok(())
    }))
}

#[no_mangle]
unsafe extern "C" fn ferry_call_post_queued(caller: *mut c::ferry_caller) {
    // SAFETY: The handle is valid.
    unsafe { handle::get(caller) }.post_queued();
}

#[no_mangle]
unsafe extern "C" fn ferry_call_cancel(caller: *mut c::ferry_caller, id: u64) {
    // SAFETY: The handle is valid.
    unsafe { handle::get(caller) }.cancel(CallId(id));
}

/// Whether the `size` bytes at `reply` can be borrowed for writing while `request` is for reading.
fn is_apart(request: &[u8], reply: *mut c_void, size: usize) -> bool {
    let (start, asked) = (reply.addr(), request.as_ptr_range());
    let is_clear = asked.end.addr() <= start || start.saturating_add(size) <= asked.start.addr();
    size == 0 || (!reply.is_null() && (request.is_empty() || is_clear))
}

#[no_mangle]
unsafe extern "C" fn ferry_call_run(
    caller: *mut c::ferry_caller,
    call: *mut c::ferry_call,
    reply: *mut c_void,
    size: usize,
) -> isize {
    // SAFETY: The arguments are valid, as is the memory until we return. The two slices are apart.
    kernel::error::from_result(|| unsafe {
        let prepared = prepare(call)?;
        if !is_apart(prepared.request, reply, size) {
            return Err(EINVAL);
        }
        let ended = handle::get(caller).call(prepared, bytes_mut(reply, size));
        Ok(finish(call, ended)?.len().try_into()?)
    })
}

check_prototypes!(
    ferry_caller_connect,
    ferry_caller_add_path,
    ferry_caller_status,
    ferry_caller_close,
    ferry_caller_free,
    ferry_call_start,
    ferry_call_post_queued,
    ferry_call_cancel,
    ferry_call_run,
);

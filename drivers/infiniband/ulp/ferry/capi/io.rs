// SPDX-License-Identifier: GPL-2.0

//! Operations. The tag of each is the address of the caller's `struct ferry_io`.

use super::{
    c,
    conn::connection,
    convert::errno,
    handle::{
        self,
        Boxed, //
    },
    memory,
    pages, //
};
use crate::{
    queue::Sent,
    verbs::{
        Action,
        Operation,
        Payload,
        Ranges,
        Remote, //
    }, //
};
use core::ptr;
use kernel::prelude::*;

fn operation(io: &c::ferry_io) -> Result<Operation> {
    let remote = Remote {
        address: io.remote.addr,
        rkey: io.remote.rkey,
    };
    let action = match io.op {
        c::FERRY_IO_SEND => Action::Send,
        c::FERRY_IO_SEND_IMMEDIATE => Action::SendImmediate(io.immediate),
        c::FERRY_IO_SEND_INVALIDATE => Action::SendInvalidate(remote.rkey),
        c::FERRY_IO_WRITE => Action::Write(remote),
        c::FERRY_IO_WRITE_IMMEDIATE => Action::WriteImmediate(remote, io.immediate),
        c::FERRY_IO_READ => Action::Read(remote),
        c::FERRY_IO_FETCH_ADD => Action::FetchAdd(remote, io.operand),
        c::FERRY_IO_COMPARE_SWAP => Action::CompareSwap(remote, io.operand, io.swap),
        c::FERRY_IO_INVALIDATE => Action::Invalidate,
        _ => return Err(EOPNOTSUPP),
    };
    Ok(Operation {
        fence: io.fence,
        solicited: io.solicited,
        quiet: io.quiet,
        action,
    })
}

/// # Safety
///
/// `raw` must be null, or a valid handle with no other user.
unsafe fn take_from<T, H: Boxed<Value = Option<T>>>(raw: *mut H) -> Result<Option<T>> {
    // SAFETY: It is not null, so the caller promises that it is valid.
    let place = (!raw.is_null()).then(|| unsafe { handle::get_mut(raw) });
    place.map(|place| place.take().ok_or(EBUSY)).transpose()
}

/// # Safety
///
/// The pointers in `io` must be valid or null, and its memory must stay while `payload` has it.
unsafe fn fill(io: &c::ferry_io, payload: &mut Payload) -> Result {
    // SAFETY: The caller promises that, and each pointer is followed only if it is not null.
    unsafe {
        payload.pages = pages::list(&io.into())?;
        payload.header = take_from(io.header)?;
        payload.body = take_from(io.body)?;
        payload.ranges = match (io.range.mr.is_null(), io.ranges.is_null()) {
            (true, _) => take_from(io.ranges)?.map_or(Ranges::None, Ranges::Many),
            // The first key is the one that the peer was given.
            (false, true) if io.op == c::FERRY_IO_INVALIDATE => {
                Ranges::One(handle::get(io.range.mr).keys().next().ok_or(EINVAL)?)
            }
            (false, true) => Ranges::One(memory::range(&io.range)?),
            (false, false) => return Err(EINVAL),
        };
    }
    Ok(())
}

/// Puts the buffers and the list back in their handles.
///
/// # Safety
///
/// `payload` must have been filled from `io`, which has not changed since.
unsafe fn give_back(io: &c::ferry_io, payload: Payload) {
    // SAFETY: Each part came from that handle, which cannot be freed while it is empty.
    unsafe {
        if payload.header.is_some() {
            *handle::get_mut(io.header) = payload.header;
        }
        if payload.body.is_some() {
            *handle::get_mut(io.body) = payload.body;
        }
        if let Ranges::Many(ranges) = payload.ranges {
            *handle::get_mut(io.ranges) = Some(ranges);
        }
    }
}

/// On failure the handles are as they were.
///
/// # Safety
///
/// As for [`fill`].
unsafe fn prepare(io: &c::ferry_io) -> Result<(Operation, Payload)> {
    let (operation, mut payload) = (operation(io)?, Payload::default());
    // SAFETY: The caller promises what `fill` needs, and the payload goes back to its `io`.
    unsafe {
        if let Err(error) = fill(io, &mut payload) {
            give_back(io, payload);
            return Err(error);
        }
    }
    Ok((operation, payload))
}

/// # Safety
///
/// `sent` must be the end of an operation of [`ferry_post`] on `conn`, or of one of its grants.
pub(super) unsafe fn complete(conn: *mut c::ferry_conn, sent: Sent) {
    let io = ptr::with_exposed_provenance_mut::<c::ferry_io>(sent.tag as usize);
    // SAFETY: The structure is ours, and unchanged, until its callback is called. The client's
    // registration keeps that callback's module loaded.
    unsafe {
        give_back(&*io, sent.payload);
        if let Some(done) = (*io).done {
            done(conn, io, errno(sent.result));
        }
    }
}

#[no_mangle]
unsafe extern "C" fn ferry_post(conn: *mut c::ferry_conn, io: *mut c::ferry_io) -> c_int {
    let tag = io.expose_provenance() as u64;
    // SAFETY: Both are valid. This is a copy, as the callback may free `io` at once.
    let (connection, io) = unsafe { (connection(conn), io.read()) };
    // SAFETY: The caller leaves its memory to us until the callback, which comes after the payload.
    let prepared = io.done.ok_or(EINVAL).and_then(|_| unsafe { prepare(&io) });
    errno(prepared.and_then(|(operation, payload)| {
        let posted = if io.more {
            connection.queue(tag, operation, payload)
        } else {
            connection.post(tag, operation, payload)
        };
        posted.map_err(|refused| {
            // SAFETY: This is the payload that was just filled from `io`.
            unsafe { give_back(&io, refused.payload) };
            refused.error
        })
    }))
}

#[no_mangle]
unsafe extern "C" fn ferry_post_queued(conn: *mut c::ferry_conn) {
    // SAFETY: The handle is valid.
    unsafe { connection(conn) }.post_queued();
}

#[no_mangle]
unsafe extern "C" fn ferry_poll(conn: *mut c::ferry_conn) -> c_uint {
    // SAFETY: The handle is valid.
    let handled = unsafe { connection(conn) }.poll();
    handled.try_into().unwrap_or(c_uint::MAX)
}

#[no_mangle]
unsafe extern "C" fn ferry_run(
    conn: *mut c::ferry_conn,
    io: *mut c::ferry_io,
    timeout_ms: u32,
) -> c_int {
    // SAFETY: Both are valid, as is the memory until we return. `run` hands back the same payload.
    errno(unsafe {
        let prepared = prepare(&*io).inspect_err(|_| connection(conn).post_queued());
        prepared.and_then(|(operation, payload)| {
            let sent = connection(conn).run(operation, payload, timeout_ms);
            give_back(&*io, sent.payload);
            sent.result
        })
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_wait_for_room(conn: *mut c::ferry_conn) -> c_int {
    // SAFETY: The handle is valid.
    errno(unsafe { connection(conn) }.wait_for_room())
}

#[no_mangle]
unsafe extern "C" fn ferry_flush(conn: *mut c::ferry_conn) -> c_int {
    // SAFETY: The handle is valid.
    errno(unsafe { connection(conn) }.flush())
}

check_prototypes!(
    ferry_post,
    ferry_post_queued,
    ferry_poll,
    ferry_run,
    ferry_wait_for_room,
    ferry_flush,
);

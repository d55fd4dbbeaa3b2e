// SPDX-License-Identifier: GPL-2.0

//! Watching and ending connections.

use super::{
    c,
    conn::connection,
    convert::errno,
    handle, //
};
use crate::{
    abi::{
        decode,
        encode,
        status, //
    },
    queue::State, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

#[no_mangle]
unsafe extern "C" fn ferry_conn_get(conn: *mut c::ferry_conn) -> *mut c::ferry_conn {
    // SAFETY: The handle is valid.
    handle::from_arc(Arc::clone(&*unsafe { handle::arc(conn) }))
}

#[no_mangle]
unsafe extern "C" fn ferry_conn_put(conn: *mut c::ferry_conn) {
    // SAFETY: The caller gives up its reference.
    unsafe { handle::put(conn) };
}

#[no_mangle]
unsafe extern "C" fn ferry_conn_state(conn: *mut c::ferry_conn) -> c::ferry_state {
    // SAFETY: The handle is valid.
    encode::state(unsafe { connection(conn) }.flow().state)
}

#[no_mangle]
unsafe extern "C" fn ferry_conn_error(conn: *mut c::ferry_conn) -> c_int {
    // SAFETY: The handle is valid.
    match unsafe { connection(conn) }.flow().state {
        State::Failed(failure) => failure.errno().to_errno(),
        _ => 0,
    }
}

#[no_mangle]
unsafe extern "C" fn ferry_get_status(conn: *mut c::ferry_conn, out: *mut c::ferry_status) {
    // SAFETY: The handle is valid.
    let mut now = status::of_connection(unsafe { connection(conn) });
    now.size = size_of::<c::ferry_status>() as u32;
    // SAFETY: `out` is valid for writing.
    unsafe { out.write(now) };
}

#[no_mangle]
unsafe extern "C" fn ferry_shutdown(
    conn: *mut c::ferry_conn,
    until: c::ferry_shutdown_wait,
) -> c_int {
    // SAFETY: The handle is valid.
    errno(decode::until(until).and_then(|until| unsafe { connection(conn) }.shutdown(until)))
}

#[no_mangle]
unsafe extern "C" fn ferry_acknowledge_end(conn: *mut c::ferry_conn) {
    // SAFETY: The handle is valid.
    unsafe { connection(conn) }.acknowledge_end();
}

#[no_mangle]
unsafe extern "C" fn ferry_close(conn: *mut c::ferry_conn) {
    // SAFETY: The handle is valid.
    unsafe { connection(conn) }.close();
}

#[no_mangle]
unsafe extern "C" fn ferry_close_wait(conn: *mut c::ferry_conn) {
    // SAFETY: The handle is valid on entry. With a count of our own it stays so, even if the
    // owner's `release` gives up the caller's.
    let (this, connection) = unsafe { (Arc::clone(&handle::arc(conn)), connection(conn)) };
    connection.close_and_wait();
    // The call that makes the connection may not have returned yet, and then has the callbacks.
    this.released.wait_for_completion();
}

check_prototypes!(
    ferry_conn_get,
    ferry_conn_put,
    ferry_conn_state,
    ferry_conn_error,
    ferry_get_status,
    ferry_shutdown,
    ferry_acknowledge_end,
    ferry_close,
    ferry_close_wait,
);

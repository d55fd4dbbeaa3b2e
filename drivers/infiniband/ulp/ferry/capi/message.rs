// SPDX-License-Identifier: GPL-2.0

//! Messages that have arrived.

use super::{
    c,
    conn::{
        connection,
        Conn,
        MessageSlot, //
    },
    convert::err_ptr,
    handle, //
};
use crate::{
    queue::Parcel,
    verbs::Extra, //
};
use core::ptr;
use kernel::{
    prelude::*,
    sync::Arc, //
};

fn describe(parcel: &Parcel) -> c::ferry_msg {
    let (kind, value, written) = match parcel.extra() {
        Extra::None => (c::FERRY_MSG_PLAIN, 0, 0),
        Extra::Immediate(value) => (c::FERRY_MSG_IMMEDIATE, value, 0),
        Extra::Invalidated(key) => (c::FERRY_MSG_INVALIDATED, key, 0),
        Extra::Written { value, len } => (c::FERRY_MSG_WRITTEN, value, len),
    };
    c::ferry_msg {
        list: Default::default(),
        len: parcel.len(),
        kind,
        value,
        written,
    }
}

/// Fails only if the connection has more parcels than receive buffers.
pub(super) fn wrap(conn: &Arc<Conn>, parcel: Parcel) -> Result<*mut c::ferry_msg> {
    let mut slot = conn.slots.free.lock().pop().ok_or(EIO)?;
    slot.msg = describe(&parcel);
    slot.held = Some((parcel, conn.clone()));
    Ok(KBox::into_raw(slot).cast())
}

/// The bytes that are contiguous from `offset` on. There are none only at or past the end.
///
/// # Safety
///
/// `msg` must come from [`wrap`], and not be finished during `'a`.
unsafe fn part_at<'a>(msg: *const c::ferry_msg, mut offset: usize) -> Option<&'a [u8]> {
    // SAFETY: The message starts a live slot. C may change its list head, which this leaves out.
    let (parcel, _) = unsafe { &(*msg.cast::<MessageSlot>()).held }.as_ref()?;
    for part in parcel.slices() {
        match offset.checked_sub(part.len()) {
            Some(rest) => offset = rest,
            None => return part.get(offset..),
        }
    }
    None
}

#[no_mangle]
unsafe extern "C" fn ferry_msg_read(
    msg: *const c::ferry_msg,
    offset: usize,
    to: *mut c_void,
    len: usize,
) -> c_int {
    // SAFETY: The caller holds the message.
    let size = unsafe { (*msg).len };
    if offset.checked_add(len).is_none_or(|end| end > size) {
        return EMSGSIZE.to_errno();
    }
    let mut done = 0;
    // SAFETY: The caller holds the message, and has room of its own for `len` bytes.
    unsafe {
        while let Some(part) = part_at(msg, offset + done).filter(|_| done < len) {
            let count = part.len().min(len - done);
            ptr::copy_nonoverlapping(part.as_ptr(), to.cast::<u8>().add(done), count);
            done += count;
        }
    }
    0
}

#[no_mangle]
unsafe extern "C" fn ferry_msg_data(
    msg: *const c::ferry_msg,
    offset: usize,
    len: *mut usize,
) -> *const c_void {
    // SAFETY: The caller holds the message.
    let part = unsafe { part_at(msg, offset) };
    // SAFETY: `len` is valid for writing.
    unsafe { len.write(part.map_or(0, <[u8]>::len)) };
    part.map_or(ptr::null(), |part| part.as_ptr().cast())
}

#[no_mangle]
pub(super) unsafe extern "C" fn ferry_msg_finish(msg: *mut c::ferry_msg) -> *mut c::ferry_msg {
    // SAFETY: The caller gives up a message, which `wrap` made of a box.
    let mut slot = unsafe { KBox::from_raw(msg.cast::<MessageSlot>()) };
    if let Some((mut parcel, conn)) = slot.held.take() {
        if parcel.advance() {
            slot.msg = describe(&parcel);
            slot.held = Some((parcel, conn));
            return KBox::into_raw(slot).cast();
        }
        // First, because the buffer may be filled again at once. There is room for every slot.
        let _ = conn.slots.free.lock().push_within_capacity(slot);
        // SAFETY: C has seen the handle, of which `conn` is a count.
        unsafe { connection(handle::lend(&conn)) }.recycle(parcel);
    }
    ptr::null_mut()
}

#[no_mangle]
unsafe extern "C" fn ferry_recv(conn: *mut c::ferry_conn, timeout_ms: u32) -> *mut c::ferry_msg {
    // SAFETY: The handle is valid.
    let (conn, connection) = unsafe { (handle::arc(conn), connection(conn)) };
    let inbox = conn.inbox.as_ref().ok_or(EINVAL);
    let parcel = inbox.and_then(|inbox| inbox.receive(connection, timeout_ms));
    err_ptr(
        parcel.and_then(|parcel| parcel.map_or(Ok(ptr::null_mut()), |parcel| wrap(&conn, parcel))),
    )
}

check_prototypes!(ferry_msg_read, ferry_msg_data, ferry_msg_finish, ferry_recv);

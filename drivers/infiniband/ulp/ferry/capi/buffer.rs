// SPDX-License-Identifier: GPL-2.0

//! Buffers. A handle is a box that is empty while its buffer is posted.

use super::{
    c,
    conn::connection,
    convert::{
        bytes,
        bytes_mut,
        err_ptr,
        errno, //
    },
    handle::{
        self,
        Boxed, //
    }, //
};
use crate::verbs::Buffer;
use core::ptr;
use kernel::prelude::*;

impl Boxed for c::ferry_buf {
    type Value = Option<Buffer>;
}

/// # Safety
///
/// `buf` must be a valid handle, with no other user during `'a`.
unsafe fn buffer<'a>(buf: *mut c::ferry_buf) -> Result<&'a mut Buffer> {
    // SAFETY: The caller promises that.
    unsafe { handle::get_mut(buf) }.as_mut().ok_or(EBUSY)
}

/// Frees a handle, unless what it holds is posted and so has yet to come back to it.
///
/// # Safety
///
/// `raw` must be null, or a valid handle that is not used again if this succeeds.
pub(super) unsafe fn free_unless_posted<T, H: Boxed<Value = Option<T>>>(raw: *mut H) -> c_int {
    // SAFETY: It is not null, so it is valid.
    if !raw.is_null() && unsafe { handle::get(raw) }.is_none() {
        return errno(Err(EBUSY));
    }
    // SAFETY: The caller gives it up, and no operation refers to it.
    drop(unsafe { handle::take(raw) });
    0
}

#[no_mangle]
unsafe extern "C" fn ferry_buf_alloc(conn: *mut c::ferry_conn, size: usize) -> *mut c::ferry_buf {
    // SAFETY: The handle is valid.
    let buffer = unsafe { connection(conn) }.alloc_buffer(size);
    err_ptr(buffer.map(Some).and_then(handle::new))
}

#[no_mangle]
unsafe extern "C" fn ferry_buf_free(buf: *mut c::ferry_buf) -> c_int {
    // SAFETY: The caller gives up the handle.
    unsafe { free_unless_posted(buf) }
}

#[no_mangle]
unsafe extern "C" fn ferry_buf_len(buf: *mut c::ferry_buf) -> isize {
    // SAFETY: The caller is the buffer's one user.
    let buffer = unsafe { buffer(buf) };
    buffer.map_or_else(
        |error| error.to_errno() as isize,
        |buffer| buffer.len() as isize,
    )
}

#[no_mangle]
unsafe extern "C" fn ferry_buf_set_len(buf: *mut c::ferry_buf, len: usize) -> c_int {
    // SAFETY: The caller is the buffer's one user.
    errno(unsafe { buffer(buf) }.and_then(|buffer| buffer.set_len(len)))
}

#[no_mangle]
unsafe extern "C" fn ferry_buf_append(
    buf: *mut c::ferry_buf,
    from: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: The caller is the buffer's one user, and has `len` bytes at `from`.
    let (buffer, data) = unsafe { (buffer(buf), bytes(from, len)) };
    errno(buffer.and_then(|buffer| buffer.append(data)))
}

#[no_mangle]
unsafe extern "C" fn ferry_buf_read(
    buf: *mut c::ferry_buf,
    offset: usize,
    to: *mut c_void,
    len: usize,
) -> c_int {
    // SAFETY: The caller is the buffer's one user, and has room for `len` bytes at `to`.
    let (buffer, out) = unsafe { (buffer(buf), bytes_mut(to, len)) };
    errno(buffer.and_then(|buffer| buffer.read_at(offset, out)))
}

#[no_mangle]
unsafe extern "C" fn ferry_buf_data(
    buf: *mut c::ferry_buf,
    offset: usize,
    len: *mut usize,
) -> *mut c_void {
    // SAFETY: The caller is the buffer's one user.
    let buffer = unsafe { buffer(buf) }.ok();
    let part = buffer.and_then(|buffer| buffer.slices_mut(offset..usize::MAX).next());
    // SAFETY: `len` is valid for writing.
    unsafe { len.write(part.as_ref().map_or(0, |part| part.len())) };
    part.map_or(ptr::null_mut(), |part| part.as_mut_ptr().cast())
}

check_prototypes!(
    ferry_buf_alloc,
    ferry_buf_free,
    ferry_buf_len,
    ferry_buf_set_len,
    ferry_buf_append,
    ferry_buf_read,
    ferry_buf_data,
);

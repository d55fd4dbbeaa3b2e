// SPDX-License-Identifier: GPL-2.0

//! Grants for one I/O. They have tags and end as the operations of `io.rs` do.

use super::{
    c,
    conn::connection,
    convert::errno,
    pages, //
};
use crate::{
    queue::IoGrant,
    verbs::{
        Remote,
        Rights, //
    }, //
};
use kernel::prelude::*;

fn check(io: &c::ferry_io, flags: u32) -> Result<Rights> {
    let has_only_pages =
        io.header.is_null() && io.body.is_null() && io.range.mr.is_null() && io.ranges.is_null();
    let is_known = flags & !(c::FERRY_REMOTE_READ | c::FERRY_REMOTE_WRITE) == 0;
    let rights = Rights {
        remote_read: flags & c::FERRY_REMOTE_READ != 0,
        remote_write: flags & c::FERRY_REMOTE_WRITE != 0,
        ..Rights::default()
    };
    (has_only_pages && is_known && io.done.is_some())
        .then_some(rights)
        .ok_or(EINVAL)
}

#[no_mangle]
unsafe extern "C" fn ferry_grant(
    conn: *mut c::ferry_conn,
    io: *mut c::ferry_io,
    flags: u32,
    out: *mut c::ferry_io_grant,
) -> c_int {
    let tag = io.expose_provenance() as u64;
    // SAFETY: Both are valid. This is a copy, as the callback may free `io` at once.
    let (connection, io) = unsafe { (connection(conn), io.read()) };
    errno(check(&io, flags).and_then(|rights| {
        // SAFETY: The caller leaves its pages to us until the callback, which comes after the list.
        let pages = unsafe { pages::list(&(&io).into()) }?.ok_or(EINVAL)?;
        let grant = connection.grant(tag, pages, rights)?;
        let grant = c::ferry_io_grant {
            remote: c::ferry_remote {
                addr: grant.remote.address,
                rkey: grant.remote.rkey,
            },
            id: [grant.connection, grant.id],
        };
        // SAFETY: `out` is valid for writing until we return.
        unsafe { out.write(grant) };
        Ok(())
    }))
}

#[no_mangle]
unsafe extern "C" fn ferry_grant_end(conn: *mut c::ferry_conn, grant: *const c::ferry_io_grant) {
    // SAFETY: Both are valid. This is a copy, as the callback may free `grant` at once.
    let (owner, grant) = unsafe { (connection(conn), grant.read()) };
    let [connection, id] = grant.id;
    let remote = Remote {
        address: grant.remote.addr,
        rkey: grant.remote.rkey,
    };
    owner.end_grant(IoGrant {
        connection,
        id,
        remote,
    });
}

check_prototypes!(ferry_grant, ferry_grant_end);

// SPDX-License-Identifier: GPL-2.0

//! Domains, their regions, and the memory under those.

use super::{
    buffer::free_unless_posted,
    c,
    conn::connection,
    convert::{
        bytes,
        bytes_mut,
        err_ptr,
        errno,
        explained,
        or_default, //
    },
    handle::{
        self,
        Boxed,
        Counted, //
    }, //
};
use crate::{
    abi::decode,
    error::SetupError,
    mem::{
        Domain,
        Grant, //
    },
    verbs::{
        Pages,
        Region,
        RegionRange, //
    }, //
};
use core::{
    ops::Range,
    slice, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

impl Boxed for c::ferry_domain {
    type Value = Domain;
}

impl Counted for c::ferry_mem {
    type Value = Pages;
}

impl Boxed for c::ferry_mr {
    type Value = Region;
}

impl Boxed for c::ferry_ranges {
    /// `None` while it is posted.
    type Value = Option<KVec<RegionRange>>;
}

#[no_mangle]
unsafe extern "C" fn ferry_domain_alloc(dev: *mut c::ferry_device) -> *mut c::ferry_domain {
    // SAFETY: The handle is valid.
    err_ptr(Domain::new(&*unsafe { handle::arc(dev) }).and_then(handle::new))
}

#[no_mangle]
unsafe extern "C" fn ferry_conn_domain(conn: *mut c::ferry_conn) -> *mut c::ferry_domain {
    // SAFETY: The handle is valid.
    err_ptr(unsafe { connection(conn) }.domain().and_then(handle::new))
}

#[no_mangle]
unsafe extern "C" fn ferry_domain_device(domain: *mut c::ferry_domain) -> *mut c::ferry_device {
    // SAFETY: The handle is valid.
    handle::lend(unsafe { handle::get(domain) }.device())
}

#[no_mangle]
unsafe extern "C" fn ferry_domain_put(domain: *mut c::ferry_domain) {
    // SAFETY: The caller gives up the handle.
    drop(unsafe { handle::take(domain) });
}

#[no_mangle]
unsafe extern "C" fn ferry_mem_alloc(dev: *mut c::ferry_device, size: usize) -> *mut c::ferry_mem {
    // SAFETY: The handle is valid.
    err_ptr(Pages::new(&*unsafe { handle::arc(dev) }, size).map(handle::from_arc))
}

#[no_mangle]
unsafe extern "C" fn ferry_mem_put(mem: *mut c::ferry_mem) {
    // SAFETY: The caller gives up the handle.
    unsafe { handle::put(mem) };
}

#[no_mangle]
unsafe extern "C" fn ferry_mem_read(
    mem: *mut c::ferry_mem,
    offset: usize,
    to: *mut c_void,
    len: usize,
) -> c_int {
    // SAFETY: The handle is valid, and there is room for `len` bytes at `to`.
    errno(unsafe { handle::arc(mem).read(offset, bytes_mut(to, len)) })
}

#[no_mangle]
unsafe extern "C" fn ferry_mem_write(
    mem: *mut c::ferry_mem,
    offset: usize,
    from: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: The handle is valid, and there are `len` bytes at `from`.
    errno(unsafe { handle::arc(mem).write(offset, bytes(from, len)) })
}

/// # Safety
///
/// `attr`, its memory and `why` must be valid or null.
unsafe fn register(
    attr: *const c::ferry_mr_attr,
    why: *mut c::ferry_refusal,
    register: impl FnOnce(&Arc<Pages>, Range<usize>, &Grant) -> Result<Region, SetupError>,
) -> *mut c::ferry_mr {
    // SAFETY: The caller promises that, and the memory is used only if it is not null.
    let region = unsafe {
        explained(why, || {
            let attr = or_default(attr);
            let pages = (!attr.mem.is_null())
                .then(|| handle::arc(attr.mem))
                .ok_or(EINVAL)?;
            let grant = decode::grant(&c::ferry_region {
                flags: attr.flags,
                base: attr.base,
                ..Default::default()
            })?;
            let end = attr.offset.checked_add(attr.len).ok_or(ERANGE)?;
            Ok(register(&pages, attr.offset..end, &grant)?)
        })
    };
    err_ptr(region.and_then(handle::new))
}

#[no_mangle]
unsafe extern "C" fn ferry_domain_register(
    domain: *mut c::ferry_domain,
    attr: *const c::ferry_mr_attr,
    why: *mut c::ferry_refusal,
) -> *mut c::ferry_mr {
    // SAFETY: The handle is valid, and the other arguments are valid or null.
    unsafe {
        register(attr, why, |pages, range, grant| {
            handle::get(domain).register_pages(pages, range, grant)
        })
    }
}

#[no_mangle]
unsafe extern "C" fn ferry_conn_register(
    conn: *mut c::ferry_conn,
    attr: *const c::ferry_mr_attr,
    why: *mut c::ferry_refusal,
) -> *mut c::ferry_mr {
    // SAFETY: The handle is valid, and the other arguments are valid or null.
    unsafe {
        register(attr, why, |pages, range, grant| {
            connection(conn).register_pages(pages, range, grant)
        })
    }
}

#[no_mangle]
unsafe extern "C" fn ferry_mr_remote(mr: *mut c::ferry_mr, remote: *mut c::ferry_remote) {
    // SAFETY: The handle is valid.
    let place = unsafe { handle::get(mr) }.remote();
    let place = c::ferry_remote {
        addr: place.address,
        rkey: place.rkey,
    };
    // SAFETY: `remote` is valid for writing.
    unsafe { remote.write(place) };
}

#[no_mangle]
unsafe extern "C" fn ferry_mr_free(mr: *mut c::ferry_mr) {
    // SAFETY: The caller gives up the handle.
    drop(unsafe { handle::take(mr) });
}

/// # Safety
///
/// The range's region must be a valid handle or null.
pub(super) unsafe fn range(raw: &c::ferry_range) -> Result<RegionRange> {
    // SAFETY: It is not null, so the caller promises that it is valid.
    let region = (!raw.mr.is_null()).then(|| unsafe { handle::get(raw.mr) });
    region.ok_or(EINVAL)?.range(raw.offset, raw.len)
}

#[no_mangle]
unsafe extern "C" fn ferry_ranges_alloc(
    ranges: *const c::ferry_range,
    count: c_uint,
) -> *mut c::ferry_ranges {
    let list = || {
        if !(1..=c::FERRY_MAX_SEGMENTS).contains(&count) {
            return Err(ERANGE);
        }
        let mut list = KVec::with_capacity(count as usize, GFP_KERNEL_ACCOUNT)?;
        // SAFETY: The caller has that many ranges.
        for raw in unsafe { slice::from_raw_parts(ranges, count as usize) } {
            // SAFETY: The caller holds their regions.
            list.push(unsafe { range(raw) }?, GFP_KERNEL_ACCOUNT)?;
        }
        handle::new(Some(list))
    };
    err_ptr(list())
}

#[no_mangle]
unsafe extern "C" fn ferry_ranges_free(ranges: *mut c::ferry_ranges) -> c_int {
    // SAFETY: The caller gives up the handle.
    unsafe { free_unless_posted(ranges) }
}

check_prototypes!(
    ferry_domain_alloc,
    ferry_conn_domain,
    ferry_domain_device,
    ferry_domain_put,
    ferry_mem_alloc,
    ferry_mem_put,
    ferry_mem_read,
    ferry_mem_write,
    ferry_domain_register,
    ferry_conn_register,
    ferry_mr_remote,
    ferry_mr_free,
    ferry_ranges_alloc,
    ferry_ranges_free,
);

// SPDX-License-Identifier: GPL-2.0

//! The verbs of memory regions.

use super::object::{
    adapter_of,
    number_of,
    Object, //
};
use crate::{
    model::Region,
    sys, //
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*,
    rbtree::RBTreeNodeReservation,
    sync::atomic::Atomic, //
};

/// Returns an error pointer on failure.
///
/// # Safety
///
/// `domain` must be valid, and of one of our devices.
unsafe fn enter(
    domain: *mut sys::ib_pd,
    verb: &'static str,
    region: Result<Region>,
) -> *mut sys::ib_mr {
    // SAFETY: The caller vouches for the domain.
    let adapter = unsafe { adapter_of((*domain).device) };
    let make = || -> Result<_> {
        let object = Object {
            raw: sys::ib_mr::default(),
            number: 0,
            references: Atomic::new(0),
        };
        let (mut object, place) = (
            KBox::new(object, GFP_KERNEL)?,
            RBTreeNodeReservation::new(GFP_KERNEL)?,
        );
        let region = region?;
        let key = adapter.with(|model| model.add_region(verb, region, place))?;
        (object.number, object.raw.lkey, object.raw.rkey) = (key >> 8, key, key);
        Ok(KBox::into_raw(object).cast())
    };
    make().unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn get_dma_mr(
    domain: *mut sys::ib_pd,
    rights: c_int,
) -> *mut sys::ib_mr {
    // SAFETY: The contract of a verb.
    unsafe {
        enter(
            domain,
            "get_dma_mr",
            Ok(Region::whole_bus(domain.addr(), rights as u32)),
        )
    }
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn alloc_mr(
    domain: *mut sys::ib_pd,
    kind: sys::ib_mr_type,
    pages: u32,
) -> *mut sys::ib_mr {
    // SAFETY: The contract of a verb.
    let profile = unsafe { adapter_of((*domain).device) }.profile;
    if kind != sys::IB_MR_TYPE_MEM_REG || pages > profile.pages_per_region {
        return EINVAL.to_ptr();
    }
    // SAFETY: The contract of a verb.
    unsafe {
        enter(
            domain,
            "alloc_mr",
            Region::of_pages(domain.addr(), pages as usize),
        )
    }
}

/// The core serves kernel consumers only with devices that have this verb.
pub(super) extern "C" fn reg_user_mr(
    _: *mut sys::ib_pd,
    _start: u64,
    _len: u64,
    _base: u64,
    _rights: c_int,
    _: *mut sys::ib_dmah,
    _: *mut sys::ib_udata,
) -> *mut sys::ib_mr {
    EOPNOTSUPP.to_ptr()
}

/// # Safety
///
/// `raw` must be one of our regions.
unsafe extern "C" fn map_page(raw: *mut sys::ib_mr, address: u64) -> c_int {
    // SAFETY: The caller vouches for the region.
    let (adapter, number) = unsafe { (adapter_of((*raw).device), number_of(raw)) };
    from_result(|| {
        adapter
            .with(|model| model.map_page(number, address))
            .map(|()| 0)
    })
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn map_mr_sg(
    raw: *mut sys::ib_mr,
    list: *mut sys::scatterlist,
    count: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, number, page_size) =
        unsafe { (adapter_of((*raw).device), number_of(raw), (*raw).page_size) };
    from_result(|| {
        if page_size as usize != PAGE_SIZE {
            return Err(EINVAL);
        }
        adapter.with(|model| model.begin_mapping(number))?;
        // SAFETY: These are the verb's own arguments, and the callback gets the same region.
        let (mapped, first) = unsafe {
            (
                sys::ib_sg_to_pages(raw, list, count, offset, Some(map_page)),
                (*raw).iova,
            )
        };
        to_result(mapped)?;
        adapter.with(|model| model.end_mapping(number, first))?;
        Ok(mapped)
    })
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn dereg_mr(raw: *mut sys::ib_mr, _: *mut sys::ib_udata) -> c_int {
    // SAFETY: The region came from `enter`, and the core is done with it.
    let (adapter, object) = unsafe {
        (
            adapter_of((*raw).device),
            KBox::from_raw(raw.cast::<Object<sys::ib_mr>>()),
        )
    };
    drop(adapter.with(|model| model.remove_region(object.number)));
    0
}

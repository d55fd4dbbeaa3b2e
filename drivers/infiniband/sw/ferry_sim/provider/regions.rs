// SPDX-License-Identifier: GPL-2.0

//! The verbs of memory regions.

use super::{
    object::{
        adapter_of,
        number_of,
        Object, //
    },
    user_memory::UserMemory, //
};
use crate::{
    model::{
        Quirk,
        Region,
        Registration, //
    },
    sys, //
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    rbtree::RBTreeNodeReservation,
    sync::atomic::Atomic, //
};

/// What a verb that makes a region returns.
#[repr(C)]
struct Handle {
    object: Object<sys::ib_mr>,
    _memory: Option<UserMemory>,
}

/// Returns an error pointer on failure.
///
/// # Safety
///
/// `domain` must be valid, and of one of our devices.
unsafe fn enter(
    domain: *mut sys::ib_pd,
    verb: &'static str,
    region: Result<Region>,
    memory: Option<UserMemory>,
) -> *mut sys::ib_mr {
    // SAFETY: The caller vouches for the domain.
    let adapter = unsafe { adapter_of((*domain).device) };
    let make = || -> Result<_> {
        let handle = Handle {
            object: Object {
                raw: sys::ib_mr::default(),
                number: 0,
                references: Atomic::new(0),
            },
            _memory: memory,
        };
        let (mut handle, place) = (
            KBox::new(handle, GFP_KERNEL)?,
            RBTreeNodeReservation::new(GFP_KERNEL)?,
        );
        // A region that is turned away must not be freed under the lock.
        let mut region = Some(region?);
        let key = adapter.with(|model| -> Result<u32> {
            let key = model.admit_region(verb, region.as_mut().ok_or(EINVAL)?)?;
            model.add_region(key, region.take().ok_or(EINVAL)?, place);
            Ok(key)
        })?;
        let object = &mut handle.object;
        (object.number, object.raw.lkey, object.raw.rkey) = (key >> 8, key, key);
        Ok(KBox::into_raw(handle).cast())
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
            None,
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
            None,
        )
    }
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn reg_user_mr(
    domain: *mut sys::ib_pd,
    start: u64,
    len: u64,
    base: u64,
    rights: c_int,
    _: *mut sys::ib_dmah,
    _: *mut sys::ib_udata,
) -> *mut sys::ib_mr {
    // SAFETY: The contract of a verb.
    let (device, adapter) = unsafe { ((*domain).device, adapter_of((*domain).device)) };
    if adapter.profile.has(Quirk::UserRegionsNeedUdata) {
        adapter.with(|model| {
            model
                .monitor
                .violated("user memory is registered without udata")
        });
        return EINVAL.to_ptr();
    }
    // SAFETY: The device's clients free their regions before it is unregistered.
    let memory = match unsafe { UserMemory::pin(device, start, len, rights) } {
        Ok(memory) => memory,
        Err(error) => return error.to_ptr(),
    };
    let attr = Registration {
        rights: rights as u32,
        base,
        len,
        ..Default::default()
    };
    let region = memory
        .pages()
        .and_then(|pages| Region::of_user(adapter.profile, domain.addr(), attr, start, pages));
    // SAFETY: The contract of a verb.
    unsafe { enter(domain, "reg_user_mr", region, Some(memory)) }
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
        // SAFETY: It only looks at the context that it is called in.
        let may_sleep = unsafe { sys::ferry_sim_may_sleep() };
        if adapter.profile.has(Quirk::MappingSleeps) && may_sleep {
            // For the contexts that only a debug kernel can tell.
            kernel::task::might_sleep();
        }
        adapter.with(|model| model.begin_mapping(number, page_size.into(), may_sleep))?;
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
    let (adapter, handle) = unsafe {
        (
            adapter_of((*raw).device),
            KBox::from_raw(raw.cast::<Handle>()),
        )
    };
    drop(adapter.with(|model| model.remove_region(handle.object.number)));
    0
}

// SPDX-License-Identifier: GPL-2.0

//! Protection domains, and making regions in them.

use super::{
    mr::{
        Covered,
        Key,
        Mr,
        RawMr,
        NEW,
        VALID, //
    },
    pages_spanned,
    Claim,
    Pages,
    Region,
    Regions,
    Rights, //
};
use crate::{
    os,
    sys, //
};
use core::{
    ops::Range,
    ptr, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// The set of queue pairs and memory that may be used together. It has no global rkey.
///
/// # Invariants
///
/// `raw` is a protection domain of the claimed device, which we own. Whatever is made in it holds a
/// reference to this value, or is in `registry`.
pub(crate) struct ProtectionDomain {
    raw: *mut sys::ib_pd,
    registry: Arc<Regions>,
    next_key: Atomic<u32>,
    claim: Claim,
}

// SAFETY: Any thread may free a protection domain.
unsafe impl Send for ProtectionDomain {}
// SAFETY: The verbs that take a protection domain do their own locking.
unsafe impl Sync for ProtectionDomain {}

impl ProtectionDomain {
    pub(crate) fn new(claim: Claim) -> Result<Arc<Self>> {
        let registry = Regions::new(claim.limits().iwarp)?;
        // SAFETY: The claim keeps the device usable.
        let raw = from_err_ptr(unsafe { sys::ferry_shim_alloc_pd(claim.as_raw()) })?;
        // INVARIANT: The domain is new.
        let domain = Self {
            raw,
            registry,
            next_key: Atomic::new(os::random_u32()),
            claim,
        };
        Ok(Arc::new(domain, GFP_KERNEL_ACCOUNT)?)
    }

    pub(crate) fn claim(&self) -> &Claim {
        &self.claim
    }

    pub(crate) fn registry(&self) -> &Arc<Regions> {
        &self.registry
    }

    /// The part of a fast-registered key that is ours to choose. It repeats after 256 uses.
    pub(super) fn next_key(&self) -> u8 {
        self.next_key.fetch_add(1, Relaxed) as u8
    }

    pub(super) fn as_raw(&self) -> *mut sys::ib_pd {
        self.raw
    }

    /// The key for DMA addresses. It gives a peer no access.
    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: The domain is valid, and the key never changes.
        unsafe { (*self.raw).local_dma_lkey }
    }

    /// The rights of a region's first key, and of its second if it needs one.
    ///
    /// On iWARP the answer to a READ arrives as a WRITE, which the key for the peer must not allow
    /// unless that was granted.
    pub(crate) fn keys_for(&self, rights: Rights) -> (Rights, Option<Rights>) {
        let sink = Rights {
            remote_write: true,
            ..Rights::default()
        };
        if !self.claim().limits().iwarp || !rights.is_writable() || rights.remote_write {
            (rights, None)
        } else if rights.remote_read || rights.remote_atomic {
            (rights, Some(sink))
        } else {
            // The peer is told no key at all.
            (sink, None)
        }
    }

    fn region(&self, rights: Rights, key: impl Fn(Rights) -> Result<Arc<Mr>>) -> Result<Region> {
        let (main, sink) = self.keys_for(rights);
        let mut region = Region {
            main: key(main)?,
            sink: None,
        };
        region.sink = sink.map(key).transpose()?;
        Ok(region)
    }

    /// Pins the calling task's memory and registers it. Sleeps.
    ///
    /// Fails with `EINVAL` for a base that the device would not keep to.
    pub(crate) fn register_user(
        &self,
        start: UserPtr,
        len: usize,
        base: u64,
        rights: Rights,
    ) -> Result<Region> {
        if !self.claim().features().user_memory {
            return Err(EOPNOTSUPP);
        }
        let start = start.as_const_ptr().addr();
        check_base(base, start, len)?;
        if !self.claim().limits().features.choose_base && base != start as u64 {
            return Err(EINVAL);
        }
        current!().mm().ok_or(EFAULT)?;
        self.region(rights, |access| {
            // SAFETY: The domain is valid, and its provider needs no `udata`. The task has an `mm`,
            // in which the call checks and pins the range. The base has the start's page offset.
            let raw = from_err_ptr(unsafe {
                sys::ib_reg_user_mr(
                    self.as_raw(),
                    start as u64,
                    len as u64,
                    base,
                    access.as_raw(),
                )
            })?;
            // INVARIANT: The region is new, and goes to the domain's registry or is dropped here.
            self.enter(
                self.own(raw, Covered::User(len)),
                (base, len),
                (rights, access),
                None,
            )
        })
    }

    /// Prepares a region of `pages`. It is valid once [`crate::Action::Register`] has succeeded for
    /// each of its keys. Sleeps.
    pub(crate) fn prepare_pages(
        &self,
        pages: &Arc<Pages>,
        range: Range<usize>,
        base: u64,
        rights: Rights,
    ) -> Result<Region> {
        let len = range.len();
        check_base(base, range.start, len)?;
        if !pages.0.is_for(self.claim().device()) || range.end > pages.size() {
            return Err(EINVAL);
        }
        let mut list = KVec::<sys::scatterlist>::new();
        for segment in pages.0.segments(range.clone()) {
            let mut entry = sys::scatterlist::default();
            // SAFETY: The entry is ours.
            unsafe { sys::ferry_shim_sg_set_dma(&mut entry, segment.dma, segment.len.try_into()?) };
            list.push(entry, GFP_KERNEL)?;
        }
        // SAFETY: The entry is ours. Walking the list looks at the entry after any unmarked one.
        unsafe { sys::ferry_shim_sg_mark_end(list.last_mut().ok_or(EINVAL)?) };
        let page_count = pages_spanned(range.start, len).try_into()?;
        let count = list.len().try_into()?;

        self.region(rights, |access| {
            // SAFETY: The domain is valid.
            let raw =
                unsafe { sys::ib_alloc_mr(self.as_raw(), sys::IB_MR_TYPE_MEM_REG, page_count) };
            // INVARIANT: The region is new, and goes to the domain's registry or is dropped here.
            let raw = self.own(from_err_ptr(raw)?, Covered::Kernel(pages.clone()));
            let (first, page) = (list.as_ptr().cast_mut(), PAGE_SIZE as c_uint);
            // SAFETY: We own the region, which is not valid yet. The call only reads the `count`
            // entries, whose addresses stay mapped for this device while its domain exists.
            unsafe {
                let mapped = sys::ib_map_mr_sg(raw.raw, first, count, ptr::null_mut(), page);
                if mapped != count || (*raw.raw).length != len as u64 {
                    return Err(EIO);
                }
                // It would be a DMA address, which on rxe and siw is a kernel pointer.
                (*raw.raw).iova = base;
                sys::ferry_shim_update_key(raw.raw, self.next_key());
            }
            self.enter(raw, (base, len), (rights, access), Some(pages.clone()))
        })
    }

    pub(super) fn own(&self, raw: *mut sys::ib_mr, memory: Covered) -> RawMr {
        let device = self.claim().device().clone();
        RawMr {
            raw,
            device,
            memory,
        }
    }

    fn enter(
        &self,
        raw: RawMr,
        (base, len): (u64, usize),
        (rights, access): (Rights, Rights),
        pages: Option<Arc<Pages>>,
    ) -> Result<Arc<Mr>> {
        // SAFETY: We own the region.
        let (lkey, rkey) = unsafe { ((*raw.raw).lkey, (*raw.raw).rkey) };
        // INVARIANT: `raw` enters the registry with it.
        let key = Key {
            raw: raw.raw,
            lkey,
            rkey,
            access,
            state: Atomic::new(if pages.is_some() { NEW } else { VALID }),
        };
        let mr = Mr {
            registry: self.registry().clone(),
            key,
            base,
            len,
            rights,
            pages,
        };
        self.registry().enter(raw, mr)
    }
}

impl Drop for ProtectionDomain {
    fn drop(&mut self) {
        // SAFETY: Each queue pair holds a reference to this value, so none that we can post on
        // is left.
        unsafe { self.registry.revoke_all() };
        // SAFETY: We own the domain, and free it only if no leaked object is left in it.
        let freed = unsafe {
            match sys::ferry_shim_pd_users(self.raw) {
                0 => to_result(sys::ib_dealloc_pd_user(self.raw, core::ptr::null_mut())),
                _ => Err(EBUSY),
            }
        };
        if let Err(error) = freed {
            self.claim.count_leak_and_stay("protection domain", error);
        }
    }
}

/// Nothing in the kernel checks this for us, and with another page offset the peer's WRITEs would
/// land outside the region.
fn check_base(base: u64, start: usize, len: usize) -> Result {
    let aligned_alike = base % PAGE_SIZE as u64 == (start % PAGE_SIZE) as u64;
    // Providers round the end up to a page.
    let end = base.checked_add((len as u64).saturating_add(PAGE_SIZE as u64));
    (aligned_alike && end.is_some() && len > 0)
        .then_some(())
        .ok_or(EINVAL)
}

#[kunit_tests(ferry_register)]
mod tests {
    use super::*;

    #[test]
    fn a_base_keeps_the_page_offset() {
        assert_eq!(check_base(0, PAGE_SIZE, 1), Ok(()));
        assert_eq!(check_base(100, PAGE_SIZE + 100, 1), Ok(()));
        assert_eq!(check_base(0, PAGE_SIZE + 100, 1), Err(EINVAL));
        assert_eq!(check_base(u64::MAX, PAGE_SIZE - 1, 1), Err(EINVAL));
    }

    #[test]
    fn an_unaligned_range_needs_one_more_page() {
        assert_eq!(pages_spanned(PAGE_SIZE, PAGE_SIZE), 1);
        assert_eq!(pages_spanned(1, PAGE_SIZE), 2);
    }
}

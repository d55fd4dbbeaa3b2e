// SPDX-License-Identifier: GPL-2.0

//! Protection domains, and making regions in them.

use super::{
    dma_list::DmaList,
    dmabuf::{
        DmaBuf,
        Imported, //
    },
    mr::{
        Covered,
        Key,
        Mr,
        RawMr,
        NEW,
        VALID, //
    },
    page_table::MODEST_PAGES,
    pages_spanned,
    pinned::Pinned,
    provider::Pinner,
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
    iter,
    ops::Range, //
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

/// Why there is no region.
pub(crate) enum RegionError {
    /// The memory is too scattered for the device. That many bytes of it would fit.
    LongerThan(u64),
    /// The exporter of a dma-buf does not keep it where the device can reach it.
    Exporter,
    Other(Error),
}

impl From<Error> for RegionError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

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
    fn next_key(&self) -> u8 {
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

    fn region(
        &self,
        rights: Rights,
        key: impl Fn(Rights) -> Result<Arc<Mr>, RegionError>,
    ) -> Result<Region, RegionError> {
        let (main, sink) = self.keys_for(rights);
        let mut region = Region {
            main: key(main)?,
            sink: None,
        };
        region.sink = sink.map(key).transpose()?;
        Ok(region)
    }

    /// Pins the calling task's memory and registers it. A key that is still new then needs
    /// [`crate::Action::Register`]. Sleeps.
    ///
    /// Fails with `EINVAL` for a base that the device would not keep to.
    pub(crate) fn register_user(
        &self,
        start: UserPtr,
        len: usize,
        base: u64,
        rights: Rights,
    ) -> Result<Region, RegionError> {
        if !self.claim().features().user_memory {
            return Err(EOPNOTSUPP.into());
        }
        let start = start.as_const_ptr().addr();
        check_base(base, start, len)?;
        if !self.claim().features().choose_base && base != start as u64 {
            return Err(EINVAL.into());
        }
        current!().mm().ok_or(EFAULT)?;
        self.region(rights, |access| {
            // SAFETY: The task has an `mm`, and the base has been checked.
            if let Some(raw) = unsafe { self.by_provider(start, len, base, access) }? {
                return Ok(self.enter(raw, (base, len), None, (rights, access))?);
            }
            // SAFETY: The task has an `mm`. The pages go after their region, and that before this
            // domain and its claim.
            let pinned = unsafe { Pinned::new(self.claim(), start, len, access.as_raw()) }?;
            let list = pinned.list()?;
            // SAFETY: The list is of those pages, and the base has the start's page offset.
            let (raw, _) = unsafe { self.prepare(Covered::Pinned(pinned), &list, Some(base)) }?;
            Ok(self.enter(raw, (base, len), Some(&list), (rights, access))?)
        })
    }

    /// Returns `None` for memory that we had better pin and fast-register ourselves.
    ///
    /// # Safety
    ///
    /// The calling task must have an `mm`, and `base` the page offset of `start`.
    unsafe fn by_provider(
        &self,
        start: usize,
        len: usize,
        base: u64,
        access: Rights,
    ) -> Result<Option<RawMr>> {
        let limits = self.claim().limits();
        if limits.provider.pinner != Pinner::Provider {
            return Ok(None);
        }
        let register = |in_earnest: bool| {
            let (base, access) = if in_earnest {
                (base, access)
            } else {
                trial_for(base, access, limits.provider.any_base)
            };
            // SAFETY: The domain is valid, and its provider needs no `udata`. The call checks and
            // pins the range in the task's `mm`, and the caller vouches for the base.
            let raw = from_err_ptr(unsafe {
                sys::ib_reg_user_mr(self.raw, start as u64, len as u64, base, access.as_raw())
            })?;
            // INVARIANT: The region is new, and goes to the domain's registry or is dropped.
            let region = self.own(raw, Covered::User(len));
            // A trial has the pages of the region that follows it, which must count only once.
            let rebate = (!in_earnest).then(|| os::Rebate::new(pages_spanned(start, len)));
            let key = region.key();
            Ok(((rebate.transpose()?, region), key))
        };
        if !limits.provider.reuses_keys {
            return register(true).map(|((_, region), _)| Some(region));
        }
        // In a fast registration a part of the key is ours, which is cheaper than holding keys back.
        // mlx5 may refuse one that grants atomics.
        let can_be_fast = !limits.iwarp
            && limits.provider.moves_base
            && !access.remote_atomic
            && pages_spanned(start, len) <= limits.table.entries.min(MODEST_PAGES) as usize;
        let revoked = self.registry.revoked.lock();
        if can_be_fast && !revoked.is_empty() {
            return Ok(None);
        }
        let (_, region) = revoked.avoid(register)?;
        if revoked.is_empty() {
            // Our key bytes go on from the provider's, so that its own comes round last.
            self.next_key.store(region.key().wrapping_add(1), Relaxed);
        }
        Ok(Some(region))
    }

    /// Prepares a region of `pages`. It is valid once [`crate::Action::Register`] has succeeded for
    /// each of its keys. Sleeps.
    ///
    /// Fails with `EINVAL` for a base that the device would not keep to.
    pub(crate) fn prepare_pages(
        &self,
        pages: &Arc<Pages>,
        range: Range<usize>,
        base: Option<u64>,
        rights: Rights,
    ) -> Result<Region, RegionError> {
        let (len, offset) = (range.len(), (range.start % PAGE_SIZE) as u64);
        check_base(base.unwrap_or(offset), range.start, len)?;
        // Left alone it is a DMA address, which on rxe and siw is a kernel pointer.
        let base = match base {
            _ if self.claim().limits().provider.moves_base => base.or(Some(offset)),
            None => None,
            Some(_) => return Err(EINVAL.into()),
        };
        if !pages.0.is_for(self.claim().device()) || range.end > pages.size() {
            return Err(EINVAL.into());
        }
        let list = DmaList::new(pages.0.segments(range).map(|part| (part.dma, part.len)))?;
        self.region(rights, |access| {
            // SAFETY: The list is of those pages, which stay mapped for this device while its domain
            // exists. A base has the range's page offset.
            let (raw, base) = unsafe { self.prepare(Covered::Kernel(pages.clone()), &list, base) }?;
            Ok(self.enter(raw, (base, len), Some(&list), (rights, access))?)
        })
    }

    /// As [`ProtectionDomain::prepare_pages`], for a part of a dma-buf. It pins all of that.
    pub(crate) fn prepare_dmabuf(
        &self,
        buffer: DmaBuf,
        range: Range<usize>,
        base: u64,
        rights: Rights,
    ) -> Result<Region, RegionError> {
        if !self.claim().features().dmabuf || !buffer.allows(rights.is_writable()) {
            return Err(EOPNOTSUPP.into());
        }
        let len = range.len();
        check_base(base, range.start, len)?;
        // SAFETY: The buffer goes after its region, and that before this domain and its claim.
        let imported = match unsafe { Imported::new(self.claim(), buffer, rights.is_writable()) } {
            Err(EOPNOTSUPP) => return Err(RegionError::Exporter),
            other => other?,
        };
        let list = imported.list(range)?;
        // An exporter owes us whole pages. With others the peer's WRITEs would land outside the region.
        let first = list
            .parts()
            .next()
            .map(|(address, _)| address as usize % PAGE_SIZE);
        if first != Some(base as usize % PAGE_SIZE) {
            return Err(RegionError::Exporter);
        }
        // SAFETY: The list is of that buffer, and the base has its page offset.
        let (raw, _) = unsafe { self.prepare(Covered::Imported(imported), &list, Some(base)) }?;
        // Only iWARP needs a second key.
        Ok(Region {
            main: self.enter(raw, (base, len), Some(&list), (rights, rights))?,
            sink: None,
        })
    }

    /// Makes a region for fast registration, with a fresh key. Also returns its base.
    ///
    /// # Safety
    ///
    /// `memory` must keep all of `list` mapped for this device, and a `base` have its page offset.
    unsafe fn prepare(
        &self,
        memory: Covered,
        list: &DmaList,
        base: Option<u64>,
    ) -> Result<(RawMr, u64), RegionError> {
        if !list.starts_at_multiple_of(self.claim().limits().provider.fast_alignment) {
            return Err(EINVAL.into());
        }
        let layout = self.claim().limits().table.lay_out(list.parts(), base);
        let layout = layout.map_err(RegionError::LongerThan)?;
        // SAFETY: The domain is valid.
        let raw = unsafe { sys::ib_alloc_mr(self.raw, sys::IB_MR_TYPE_MEM_REG, layout.entries) };
        // INVARIANT: The region is new, and goes to the domain's registry or is dropped.
        let region = self.own(from_err_ptr(raw)?, memory);
        // SAFETY: We own the region, which is not valid yet, and the caller vouches for the list.
        unsafe { list.map_into(raw, layout.page_size) }?;
        // The rest of the key is ours already, so whoever had that before is in the list by now.
        let revoked = self.registry.revoked.lock();
        let key = iter::repeat_with(|| (region.key() & !0xff) | u32::from(self.next_key()))
            .find(|&key| !revoked.has(key));
        // SAFETY: We own the region, and no request names it yet.
        let base = unsafe {
            sys::ferry_shim_update_key(raw, key.ok_or(EIO)? as u8);
            (*raw).iova = base.unwrap_or((*raw).iova);
            (*raw).iova
        };
        Ok((region, base))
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
        list: Option<&DmaList>,
        (rights, access): (Rights, Rights),
    ) -> Result<Arc<Mr>> {
        let (state, pages) = match &raw.memory {
            Covered::User(_) => (VALID, None),
            Covered::Kernel(pages) => (NEW, Some(pages.clone())),
            Covered::Pinned(_) | Covered::Imported(_) | Covered::Nothing => (NEW, None),
        };
        let sticky = list.filter(|_| !self.claim().limits().provider.rewinds_tables);
        let first = sticky.and_then(|list| list.parts().next());
        let sticks_past = first.map_or(len, |(_, len)| len);
        // SAFETY: We own the region.
        let (lkey, rkey) = unsafe { ((*raw.raw).lkey, (*raw.raw).rkey) };
        // INVARIANT: `raw` enters the registry with it.
        let key = Key {
            raw: raw.raw,
            lkey,
            rkey,
            access,
            state: Atomic::new(state),
        };
        let mr = Mr {
            registry: self.registry().clone(),
            key,
            base,
            len,
            sticks_past,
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

/// The base and the rights of a registration that only shows which key comes next.
fn trial_for(base: u64, access: Rights, any_base: bool) -> (u64, Rights) {
    if !(access.remote_atomic && any_base) {
        return (base, Rights::default());
    }
    // mlx5 may keep the keys for atomics apart, so this grants them, at a base that no peer knows.
    // The low bits decide the page size, and with it which keys are offered.
    let moved = (base ^ (u64::from(os::random_u32() | 1) << u32::BITS)) & (u64::MAX >> 2);
    let rights = Rights {
        remote_atomic: true,
        ..Rights::default()
    };
    (moved, rights)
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

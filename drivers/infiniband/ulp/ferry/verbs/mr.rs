// SPDX-License-Identifier: GPL-2.0

//! Memory regions: their rights, their keys and their end. `pd.rs` makes them.
//!
//! A region holds no claim on its device. Its protection domain revokes it, at the latest, when
//! the last queue pair has gone.

use super::{
    dmabuf::Imported,
    pinned::Pinned,
    revoked::RevokedKeys,
    Device,
    Pages, //
};
use crate::sys;
use core::mem::{
    self,
    ManuallyDrop, //
};
use kernel::{
    error::to_result,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Release, //
        },
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

/// A place in the peer's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Remote {
    /// The address, counted as the peer's region counts.
    pub address: u64,
    /// The region's key.
    pub rkey: u32,
}

/// What may be done to a region besides reading it locally. The default is nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Rights {
    /// Our own READs and atomics may land in it.
    pub local_write: bool,
    /// The peer may READ it.
    pub remote_read: bool,
    /// The peer may WRITE it. Implies `local_write`.
    pub remote_write: bool,
    /// The peer may use atomics on it. Implies `local_write`.
    pub remote_atomic: bool,
}

impl Rights {
    /// Whether the device may write the memory at all.
    pub fn is_writable(self) -> bool {
        self.local_write || self.remote_write || self.remote_atomic
    }

    /// Whether the peer may do anything.
    pub fn is_remote(self) -> bool {
        self.remote_read || self.remote_write || self.remote_atomic
    }

    pub(super) fn as_raw(self) -> c_int {
        let flag = |set: bool, flag: u32| if set { flag as c_int } else { 0 };
        flag(self.is_writable(), sys::IB_ACCESS_LOCAL_WRITE)
            | flag(self.remote_read, sys::IB_ACCESS_REMOTE_READ)
            | flag(self.remote_write, sys::IB_ACCESS_REMOTE_WRITE)
            | flag(self.remote_atomic, sys::IB_ACCESS_REMOTE_ATOMIC)
    }
}

/// It waits for its fast registration to be posted.
pub(super) const NEW: u32 = 0;
/// The provider holds a pointer to the `ib_mr`, so that cannot be freed.
pub(super) const POSTED: u32 = 1;
pub(super) const VALID: u32 = 2;
pub(super) const DEAD: u32 = 3;

/// # Invariants
///
/// `raw` is null, or a memory region of `device` that we own and whose protection domain outlives
/// this value.
pub(super) struct RawMr {
    pub(super) raw: *mut sys::ib_mr,
    pub(super) device: Arc<Device>,
    pub(super) memory: Covered,
}

/// What the device can reach through a key.
pub(super) enum Covered {
    /// A fast registration, whose pages belong to its operation.
    Nothing,
    /// That many bytes, which the provider pins for as long as it has the region.
    User(usize),
    Pinned(Pinned),
    Imported(Imported),
    Kernel(Arc<Pages>),
}

// SAFETY: Any thread may deregister a region.
unsafe impl Send for RawMr {}

impl RawMr {
    /// The key for a peer. With no rights some providers leave that 0, and the local one stands for it.
    pub(super) fn key(&self) -> u32 {
        // SAFETY: By the type invariant it is null or a region that we own.
        unsafe { self.raw.as_ref() }
            .map_or(0, |raw| if raw.rkey == 0 { raw.lkey } else { raw.rkey })
    }

    /// After a failure the key may still work, so its memory is leaked.
    pub(super) fn deregister(&mut self) -> Result {
        let raw = mem::replace(&mut self.raw, core::ptr::null_mut());
        if raw.is_null() {
            return Ok(());
        }
        // SAFETY: We own the region, and its domain keeps the device usable.
        to_result(unsafe { sys::ferry_shim_dereg_mr(raw) }).inspect_err(|&error| {
            self.device.leaks.add_object("region", error);
            match mem::replace(&mut self.memory, Covered::Nothing) {
                Covered::Nothing => {}
                Covered::User(len) => self.device.leaks.add_bytes(len),
                Covered::Pinned(pinned) => {
                    self.device.leaks.add_bytes(ManuallyDrop::new(pinned).len())
                }
                Covered::Imported(buffer) => self
                    .device
                    .leaks
                    .add_bytes(ManuallyDrop::new(buffer).size()),
                Covered::Kernel(pages) => self.device.leaks.add_bytes(pages.0 .0.leak()),
            }
        })
    }
}

impl Drop for RawMr {
    fn drop(&mut self) {
        // A failure has been counted.
        let _ = self.deregister();
    }
}

/// One key of a region.
///
/// # Invariants
///
/// While `state` is `NEW` or `POSTED`, `raw` is alive in `registry`.
pub(super) struct Key {
    pub(super) raw: *mut sys::ib_mr,
    pub(super) lkey: u32,
    pub(super) rkey: u32,
    pub(super) access: Rights,
    pub(super) state: Atomic<u32>,
}

/// What operations need to know of a region. It may be dropped in any context.
pub(super) struct Mr {
    pub(super) registry: Arc<Regions>,
    pub(super) key: Key,
    pub(super) base: u64,
    pub(super) len: usize,
    /// A segment that goes past this many bytes leaves the provider at a later entry of the table, where
    /// it starts its search for the next one.
    pub(super) sticks_past: usize,
    pub(super) rights: Rights,
    /// `None` for user memory and for a dma-buf.
    pub(super) pages: Option<Arc<Pages>>,
}

// SAFETY: The pointer is only handed to the provider, and the state is atomic.
unsafe impl Send for Mr {}
// SAFETY: As for `Send`.
unsafe impl Sync for Mr {}

impl Mr {
    fn is_granted(&self) -> bool {
        self.rights.is_remote() && self.key.state.load(Acquire) == VALID
    }
}

struct Entry {
    /// `None` once revoked.
    raw: Option<RawMr>,
    mr: Arc<Mr>,
}

/// Memory that a peer may reach.
pub(crate) struct Granted {
    pub(crate) start: Remote,
    pub(crate) len: usize,
    pub(crate) rights: Rights,
}

/// The regions of one protection domain.
#[pin_data]
pub(crate) struct Regions {
    #[pin]
    entries: Mutex<RBTree<usize, Entry>>,
    /// Held while a key is given up, and while a provider that may give it out again chooses one.
    /// It is taken before `entries`.
    #[pin]
    pub(super) revoked: Mutex<RevokedKeys>,
    /// siw does not wait for an operation under way, so pages stay until the queue pairs are gone.
    keeps_pages: bool,
}

impl Regions {
    pub(super) fn new(keeps_pages: bool) -> Result<Arc<Self>> {
        let registry = pin_init!(Self {
            entries <- new_mutex!(RBTree::new(), "Regions::entries"),
            revoked <- new_mutex!(RevokedKeys::default(), "Regions::revoked"),
            keeps_pages,
        });
        Arc::pin_init(registry, GFP_KERNEL_ACCOUNT)
    }

    /// The caller holds the protection domain, so [`Regions::revoke_all`] is yet to come.
    pub(super) fn enter(&self, raw: RawMr, mr: Mr) -> Result<Arc<Mr>> {
        let mr = Arc::new(mr, GFP_KERNEL_ACCOUNT)?;
        let entry = Entry {
            raw: Some(raw),
            mr: mr.clone(),
        };
        let name = Arc::as_ptr(&mr).addr();
        self.entries
            .lock()
            .try_create_and_insert(name, entry, GFP_KERNEL_ACCOUNT)?;
        Ok(mr)
    }

    pub(crate) fn holds(&self, range: &RegionRange) -> bool {
        core::ptr::eq(self, &*range.mr.registry)
    }

    /// False only if no peer may reach any. It does not wait, since a registration may be reclaiming
    /// memory.
    pub(crate) fn may_have_grants(&self) -> bool {
        let entries = self.entries.try_lock();
        entries.is_none_or(|entries| entries.values().any(|entry| entry.mr.is_granted()))
    }

    /// What peers may reach now. Fails with `ERANGE` if that is more than `most` regions.
    pub(crate) fn granted(&self, most: usize) -> Result<KVVec<Granted>> {
        let mut list = KVVec::with_capacity(most, GFP_KERNEL_ACCOUNT)?;
        for Entry { mr, .. } in self.entries.lock().values() {
            if mr.is_granted() {
                let granted = Granted {
                    start: Remote {
                        address: mr.base,
                        rkey: mr.key.rkey,
                    },
                    len: mr.len,
                    rights: mr.rights,
                };
                list.push_within_capacity(granted).map_err(|_| ERANGE)?;
            }
        }
        Ok(list)
    }

    /// One whose registration is still posted is left for [`Regions::revoke_all`].
    fn revoke(&self, mr: &Arc<Mr>) -> Result {
        let mut revoked = self.revoked.lock();
        let mut entries = self.entries.lock();
        // From `NEW`, a post could get in between a load and a store.
        if mr.key.state.cmpxchg(NEW, DEAD, Full) == Err(POSTED) {
            return Ok(());
        }
        mr.key.state.store(DEAD, Release);
        let name = Arc::as_ptr(mr).addr();
        let raw = entries.get_mut(&name).and_then(|entry| entry.raw.as_mut());
        let result = raw.map_or(Ok(()), |raw| {
            revoked.add(raw.key());
            raw.deregister()
        });
        let Some(node) = entries.remove_node(&name) else {
            return result;
        };
        let exposed = mr.key.access.is_remote();
        if let Some(pages) = mr.pages.as_ref().filter(|_| self.keeps_pages && exposed) {
            let entry = Entry {
                raw: None,
                mr: mr.clone(),
            };
            // Named after the pages, so that registering them again and again adds nothing.
            entries.insert(
                node.into_reservation()
                    .into_node(Arc::as_ptr(pages).addr(), entry),
            );
        }
        result
    }

    /// # Safety
    ///
    /// The protection domain must have no queue pair left.
    pub(super) unsafe fn revoke_all(&self) {
        let mut entries = self.entries.lock();
        entries
            .values()
            .for_each(|entry| entry.mr.key.state.store(DEAD, Release));
        *entries = RBTree::new();
    }
}

/// Memory that the device may reach. Dropping it revokes it, and sleeps.
///
/// Once that has returned, no operation starts on it. The memory stays until all have ended.
pub struct Region {
    pub(super) main: Arc<Mr>,
    /// On iWARP, a second key for our READs to land on, if `main` does not allow that.
    pub(super) sink: Option<Arc<Mr>>,
}

impl Region {
    /// Where the peer finds the first byte. The key is 0 if the peer has no rights.
    pub fn remote(&self) -> Remote {
        let granted = self.main.rights.is_remote();
        Remote {
            address: self.main.base,
            rkey: if granted { self.main.key.rkey } else { 0 },
        }
    }

    /// As dropping it, but fails with `EIO` if the device does not give a key up. The memory is then
    /// never freed, and the peer may reach it for as long as a connection of its domain is up.
    pub fn revoke(self) -> Result {
        self.revoke_keys()
    }

    fn revoke_keys(&self) -> Result {
        let results = self.keys().map(|key| key.mr.registry.revoke(&key.mr));
        results.fold(Ok(()), Result::and).map_err(|_| EIO)
    }

    /// How many bytes it has.
    pub fn size(&self) -> usize {
        self.main.len
    }

    /// A part of it, for an operation of ours. Fails with `ERANGE` past the end.
    pub fn range(&self, offset: usize, len: usize) -> Result<RegionRange> {
        offset
            .checked_add(len)
            .filter(|&end| end <= self.size())
            .ok_or(ERANGE)?;
        Ok(RegionRange {
            // Locally, the second key can do all that the first can.
            mr: self.sink.as_ref().unwrap_or(&self.main).clone(),
            offset: offset.try_into()?,
            len: len.try_into()?,
        })
    }

    /// Each key as a whole, for registering or invalidating it.
    pub fn keys(&self) -> impl Iterator<Item = RegionRange> + '_ {
        [Some(&self.main), self.sink.as_ref()]
            .into_iter()
            .flatten()
            .map(|mr| RegionRange {
                mr: mr.clone(),
                offset: 0,
                len: 0,
            })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // A failure has been counted.
        let _ = self.revoke_keys();
    }
}

/// A part of a [`Region`]. It does not keep the region from being revoked.
///
/// # Invariants
///
/// It lies within the region.
#[derive(Clone)]
pub struct RegionRange {
    pub(super) mr: Arc<Mr>,
    offset: u32,
    len: u32,
}

impl RegionRange {
    /// How many bytes it has.
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn address(&self) -> u64 {
        self.mr.base.wrapping_add(self.offset.into())
    }

    /// Whether the provider would send the right bytes for each of `ranges` in turn.
    pub(crate) fn can_gather(ranges: &[Self]) -> bool {
        Iterator::zip(ranges.iter(), ranges.iter().skip(1)).all(|(one, next)| {
            let end = one.offset as usize + one.len();
            end <= one.mr.sticks_past
                || Arc::ptr_eq(&one.mr, &next.mr) && end <= next.offset as usize
        })
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.mr.rights.is_writable()
    }

    pub(crate) fn is_of_kernel_pages(&self) -> bool {
        self.mr.pages.is_some()
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.mr.key.state.load(Acquire) == VALID
    }

    pub(crate) fn is_new(&self) -> bool {
        self.mr.key.state.load(Acquire) == NEW
    }

    /// Whether the device has yet to report on its registration.
    pub(crate) fn is_being_registered(&self) -> bool {
        self.mr.key.state.load(Acquire) == POSTED
    }
}

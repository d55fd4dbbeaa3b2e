// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{
    Claim,
    Regions, //
};
use crate::{
    os,
    sys, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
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

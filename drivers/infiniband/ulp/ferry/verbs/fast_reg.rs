// SPDX-License-Identifier: GPL-2.0

//! A region that is pointed at one [`PageList`] after another, and the requests for that.

use super::{
    chain::{
        Chain,
        PART_WR_ID, //
    },
    mr::{
        Covered,
        RawMr, //
    },
    page_list::Mapping,
    PageList,
    ProtectionDomain,
    Remote, //
};
use crate::sys;
use core::ptr;
use kernel::{
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*, //
};

/// It is only ever held beside its domain. Making and dropping it sleep.
pub(super) struct FastReg(RawMr);

impl FastReg {
    pub(super) fn new(pd: &ProtectionDomain, pages: u32) -> Result<Self> {
        // SAFETY: The domain is valid.
        let raw = unsafe { sys::ib_alloc_mr(pd.as_raw(), sys::IB_MR_TYPE_MEM_REG, pages) };
        // INVARIANT: The region is new, and its holder keeps the domain.
        Ok(Self(pd.own(from_err_ptr(raw)?, Covered::Nothing)))
    }

    /// Only its low byte ever changes.
    #[inline]
    pub(super) fn key(&self) -> u32 {
        self.0.key()
    }

    #[inline]
    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: We own the region, which is there until this is freed.
        unsafe { (*self.0.raw).lkey }
    }

    /// The key that the device knows, from [`FastReg::point_at`] until the registration.
    #[inline]
    pub(super) fn former_key(&self) -> u32 {
        (self.key() & !0xff) | u32::from((self.key() as u8).wrapping_sub(1))
    }

    /// Whether a registration that has requests ahead of it must follow an invalidation, even if it is
    /// not valid. rxe starts that only once they have ended. A resend of one of them would otherwise
    /// repeat the registration, which fails, or revives a key that the peer has invalidated.
    #[inline]
    pub(super) fn needs_barrier(&self) -> bool {
        self.0.device.limits().provider.registers_again
    }

    /// As dropping it, but fails if the key may still work.
    pub(super) fn free(mut self) -> Result {
        self.0.deregister()
    }

    /// Points it at the list under the next key, and returns where that starts. Fails with `EIO` if
    /// one region cannot cover the list.
    ///
    /// # Safety
    ///
    /// The device must have finished with it, and `mapping` be that of `list` for that device.
    #[inline]
    pub(super) unsafe fn point_at(
        &mut self,
        mapping: &mut Mapping,
        list: &PageList,
    ) -> Result<Remote> {
        let (mr, count, page) = (self.0.raw, mapping.count.try_into()?, PAGE_SIZE as c_uint);
        // SAFETY: We own the region, and the caller promises that it is idle and the list mapped.
        // The call only reads `count` entries.
        let address = unsafe {
            let mapped = sys::ib_map_mr_sg(mr, mapping.first(list), count, ptr::null_mut(), page);
            if mapped != count || (*mr).length != list.len() as u64 {
                return Err(EIO);
            }
            // The peer learns this address, which on rxe and siw would be a kernel pointer.
            if self.0.device.limits().provider.moves_base {
                (*mr).iova %= PAGE_SIZE as u64;
            }
            sys::ferry_shim_update_key(mr, (self.key() as u8).wrapping_add(1));
            (*mr).iova
        };
        Ok(Remote {
            address,
            rkey: self.key(),
        })
    }

    /// Adds the request that makes it valid. That completes only if it fails.
    #[inline]
    pub(super) fn add_registration(&self, chain: &mut Chain, access: c_int) -> Result {
        let (request, _) = chain.next()?;
        (request.header().opcode, request.header().send_flags) = (sys::IB_WR_REG_MR, 0);
        request.set_registration(self.0.raw, self.key(), access);
        chain.append(PART_WR_ID, 0);
        Ok(())
    }
}

/// Adds the request that ends `key`. With no `wr_id` that completes only if it fails.
#[inline]
pub(super) fn add_invalidation(chain: &mut Chain, key: u32, wr_id: Option<u64>) -> Result {
    let wr = chain.next()?.0.header();
    (wr.opcode, wr.ex.invalidate_rkey) = (sys::IB_WR_LOCAL_INV, key);
    wr.send_flags = wr_id.map_or(0, |_| sys::IB_SEND_SIGNALED);
    chain.append(wr_id.unwrap_or(PART_WR_ID), 0);
    Ok(())
}

// SPDX-License-Identifier: GPL-2.0

//! READs and WRITEs on a [`PageList`].
//!
//! Where the device cannot take the list as segments, a region is fast-registered over it in the
//! same chain, for that one operation. An iWARP READ always needs one.

use super::{
    chain::{
        Chain,
        Gather,
        WorkRequest,
        FAST_REG_WR_ID, //
    },
    mr::{
        Covered,
        RawMr, //
    },
    page_list::Mapping,
    Action,
    Operation,
    PageList,
    ProtectionDomain,
    QueuePair, //
};
use crate::sys;
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

struct FastReg {
    mr: RawMr,
    /// Still registered from its last use, with no remote rights.
    stale: bool,
}

impl FastReg {
    /// Points the region at the list under a new key, and adds the requests for that to `chain`,
    /// which has room. Returns the one segment that stands for the list.
    fn register(
        &mut self,
        chain: &mut Chain,
        mapping: &mut Mapping,
        list: &PageList,
        access: u32,
    ) -> Result<sys::ib_sge> {
        let (mr, count) = (self.mr.raw, mapping.count.try_into()?);
        // SAFETY: We own the region, and no request that uses it is posted. The list is mapped for
        // its device, and the call only reads `count` entries.
        let (old_key, segment) = unsafe {
            let mapped = sys::ib_map_mr_sg(
                mr,
                mapping.first(list),
                count,
                ptr::null_mut(),
                PAGE_SIZE as c_uint,
            );
            if mapped != count || (*mr).length != list.len() as u64 {
                return Err(EIO);
            }
            let old_key = (*mr).lkey;
            // A READ tells the peer this address, which on siw would be a kernel pointer.
            if self.mr.device.limits().provider.moves_base {
                (*mr).iova %= PAGE_SIZE as u64;
            }
            sys::ferry_shim_update_key(mr, (old_key as u8).wrapping_add(1));
            let segment = sys::ib_sge {
                addr: (*mr).iova,
                length: list.len().try_into()?,
                lkey: (*mr).lkey,
            };
            (old_key, segment)
        };
        let mut add = |opcode, fill: &dyn Fn(&mut WorkRequest)| -> Result {
            let (request, _) = chain.next()?;
            (request.header().opcode, request.header().send_flags) = (opcode, 0);
            fill(request);
            chain.append(FAST_REG_WR_ID, 0);
            Ok(())
        };
        if mem::replace(&mut self.stale, access & sys::IB_ACCESS_REMOTE_WRITE == 0) {
            add(sys::IB_WR_LOCAL_INV, &|request| {
                request.header().ex.invalidate_rkey = old_key
            })?;
        }
        add(sys::IB_WR_REG_MR, &|request| {
            request.set_registration(mr, segment.lkey, access as c_int)
        })?;
        Ok(segment)
    }
}

/// The idle regions of one queue pair, which has one for each request. Dropping it sleeps.
pub(crate) struct FastRegs {
    // Fields are dropped in this order.
    idle: KVec<FastReg>,
    pub(super) pd: Arc<ProtectionDomain>,
}

impl FastRegs {
    /// After a flush the state of the old ones is unknown, so each reset needs new ones. Sleeps.
    pub(crate) fn new(qp: &QueuePair) -> Result<Self> {
        let (mut this, pages) = (Self::none(qp), qp.capacity.fast_reg_pages);
        while pages > 0 && this.idle.len() < qp.capacity.sends as usize {
            // SAFETY: The domain is valid.
            let raw = unsafe { sys::ib_alloc_mr(this.pd.as_raw(), sys::IB_MR_TYPE_MEM_REG, pages) };
            // INVARIANT: The region is new, and is only ever held beside its domain.
            let mr = this.pd.own(from_err_ptr(raw)?, Covered::Nothing);
            this.idle
                .push(FastReg { mr, stale: false }, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(this)
    }

    pub(crate) fn none(qp: &QueuePair) -> Self {
        Self {
            idle: KVec::new(),
            pd: qp.pd().clone(),
        }
    }
}

/// What a posted list holds.
pub(super) struct PageIo {
    mapping: Mapping,
    fast_reg: Option<FastReg>,
}

impl PageIo {
    /// Maps `list`, and fills in the next request of `chain`, which has room for a fast registration
    /// before it. Also returns its number of segments. Fails with `EAGAIN` if mapping has to wait.
    pub(super) fn start(
        chain: &mut Chain,
        regs: &mut FastRegs,
        operation: &Operation,
        list: &mut PageList,
    ) -> Result<(Self, usize)> {
        let reads = matches!(operation.action, Action::Read(_));
        let mut this = Self {
            mapping: list.map(regs.pd.claim(), reads)?,
            fast_reg: None,
        };
        match this.describe(chain, regs, operation, list) {
            Ok(segments) => Ok((this, segments)),
            Err(error) => {
                // SAFETY: The list was mapped just above, and nothing that uses it is in the chain.
                unsafe { this.end(regs, list) };
                Err(error)
            }
        }
    }

    fn describe(
        &mut self,
        chain: &mut Chain,
        regs: &mut FastRegs,
        operation: &Operation,
        list: &PageList,
    ) -> Result<usize> {
        let (limits, count) = (regs.pd.claim().limits(), self.mapping.count);
        let reads = matches!(operation.action, Action::Read(_));
        let (sink, (request, row)) = (reads && limits.iwarp, chain.next()?);
        if !sink && count as usize <= row.len() && (!reads || count <= limits.read_segments) {
            request.set(operation, None)?;
            let mut gather = Gather::new(row, &regs.pd, false);
            self.mapping
                .segments(list)
                .try_for_each(|(address, len)| gather.add(address, len, regs.pd.local_key()))?;
            return Ok(gather.count);
        }
        let access =
            sys::IB_ACCESS_LOCAL_WRITE | if sink { sys::IB_ACCESS_REMOTE_WRITE } else { 0 };
        let fast_reg = self.fast_reg.insert(regs.idle.pop().ok_or(ERANGE)?);
        let segment = fast_reg.register(chain, &mut self.mapping, list, access)?;
        // There is room, so nothing fails from here on.
        let (request, row) = chain.next()?;
        request.set(operation, None)?;
        if sink {
            // So the peer's right ends before the READ completes.
            request.header().opcode = sys::IB_WR_RDMA_READ_WITH_INV;
            // Most providers take the key from the segment, but erdma from here.
            request.header().ex.invalidate_rkey = segment.lkey;
        }
        *row.first_mut().ok_or(ENOSPC)? = segment;
        Ok(1)
    }

    /// # Safety
    ///
    /// It must have been started with the same arguments, and the device must have finished with it.
    pub(super) unsafe fn end(self, regs: &mut FastRegs, list: &mut PageList) {
        // SAFETY: The caller promises the same.
        unsafe { self.mapping.unmap(list, regs.pd.claim()) };
        // It came from there, so there is room and it is not dropped.
        let _ = self
            .fast_reg
            .map(|fast_reg| regs.idle.push_within_capacity(fast_reg));
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Our own operations on a [`PageList`].
//!
//! Where the device cannot take the list as segments, a region is fast-registered over it in the
//! same chain, for that one operation. An iWARP READ always needs one.

use super::{
    chain::{
        Chain,
        Gather, //
    },
    fast_reg::{
        add_invalidation,
        FastReg, //
    },
    page_list::{
        Mapping,
        Use, //
    },
    Buffer,
    Operation,
    PageList,
    ProtectionDomain,
    QueuePair, //
};
use crate::sys;
use core::{
    mem,
    ops::Range, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The bytes that go before a list, in the same request.
pub(super) type Head<'a> = [Option<(&'a Buffer, Range<usize>)>; 3];

struct Reused {
    region: FastReg,
    /// Still registered from its last use, with no remote rights.
    stale: bool,
}

impl Reused {
    /// Points the region at the list under a new key, and adds the requests for that to `chain`,
    /// which has room. Returns the one segment that stands for the list.
    fn register(
        &mut self,
        chain: &mut Chain,
        mapping: &mut Mapping,
        list: &PageList,
        access: u32,
    ) -> Result<sys::ib_sge> {
        // SAFETY: The region was idle, and the list has just been mapped for its device.
        let start = unsafe { self.region.point_at(mapping, list) }?;
        let stale = mem::replace(&mut self.stale, access & sys::IB_ACCESS_REMOTE_WRITE == 0);
        if stale || self.region.needs_barrier() {
            add_invalidation(chain, self.region.former_key(), None)?;
        }
        self.region.add_registration(chain, access as c_int)?;
        Ok(sys::ib_sge {
            addr: start.address,
            length: list.len() as u32,
            lkey: self.region.local_key(),
        })
    }
}

/// The idle regions of one queue pair, which has one for each request. Dropping it sleeps.
pub(crate) struct FastRegs {
    // Fields are dropped in this order.
    idle: KVec<Reused>,
    pub(super) pd: Arc<ProtectionDomain>,
}

impl FastRegs {
    /// After a flush the state of the old ones is unknown, so each reset needs new ones. Sleeps.
    pub(crate) fn new(qp: &QueuePair) -> Result<Self> {
        let (mut this, pages) = (Self::none(qp), qp.capacity.fast_reg_pages);
        while pages > 0 && this.idle.len() < qp.capacity.sends as usize {
            let (region, stale) = (FastReg::new(&this.pd, pages)?, false);
            this.idle
                .push(Reused { region, stale }, GFP_KERNEL_ACCOUNT)?;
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
    fast_reg: Option<Reused>,
}

impl PageIo {
    /// Maps `list`, and fills in the next request of `chain`, which has room for a fast registration
    /// before it. Also returns its number of segments. Fails with `EAGAIN` if mapping has to wait.
    pub(super) fn start(
        chain: &mut Chain,
        regs: &mut FastRegs,
        operation: &Operation,
        head: &Head<'_>,
        list: &mut PageList,
    ) -> Result<(Self, usize)> {
        let mut this = Self {
            mapping: list.map(regs.pd.claim(), Use::of(operation.action.fills_payload()))?,
            fast_reg: None,
        };
        match this.describe(chain, regs, operation, head, list) {
            Ok(segments) => Ok((this, segments)),
            Err(error) => {
                // SAFETY: The list was mapped just above, and nothing that moves its bytes is in
                // the chain.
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
        head: &Head<'_>,
        list: &PageList,
    ) -> Result<usize> {
        let (limits, count) = (regs.pd.claim().limits(), self.mapping.count);
        let reads = operation.action.fills_payload();
        let sink = reads && limits.iwarp;
        let parts = head.iter().flatten();
        let before: usize = parts
            .clone()
            .map(|(buffer, range)| buffer.0.segments(range.clone()).count())
            .sum();
        let is_gathered = !sink
            && before + count as usize <= chain.next()?.1.len()
            && (!reads || count <= limits.read_segments);
        let registered = if is_gathered {
            None
        } else {
            let access =
                sys::IB_ACCESS_LOCAL_WRITE | if sink { sys::IB_ACCESS_REMOTE_WRITE } else { 0 };
            let fast_reg = self.fast_reg.insert(regs.idle.pop().ok_or(ERANGE)?);
            Some(fast_reg.register(chain, &mut self.mapping, list, access)?)
        };
        let (request, row) = chain.next()?;
        request.set(operation, None)?;
        let mut gather = Gather::new(row, &regs.pd, false);
        for (buffer, range) in parts {
            gather.add_buffer(buffer, range.clone())?;
        }
        let Some(segment) = registered else {
            self.mapping
                .segments(list)
                .try_for_each(|(address, len)| gather.add(address, len, regs.pd.local_key()))?;
            return Ok(gather.count);
        };
        if sink {
            // So the peer's right ends before the READ completes.
            request.header().opcode = sys::IB_WR_RDMA_READ_WITH_INV;
            // Most providers take the key from the segment, but erdma from here.
            request.header().ex.invalidate_rkey = segment.lkey;
        }
        gather.add(segment.addr, segment.length, segment.lkey)?;
        Ok(gather.count)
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

// SPDX-License-Identifier: GPL-2.0

//! Staging a READ or a WRITE on a [`PageList`].
//!
//! Where the device cannot take the list as segments, a *window* covers it: a region that is
//! registered in the same chain, for that one operation. An iWARP READ always needs one.

use super::{
    mr::{
        Covered,
        RawMr, //
    },
    page_list::Mapping,
    request::Request,
    send::Posted,
    Action,
    Claim,
    Operation,
    PageList,
    Payload,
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
    prelude::*, //
};

/// The most requests that a window adds to its operation.
pub(crate) const WINDOW_REQUESTS: u32 = 2;

pub(super) struct Window {
    raw: RawMr,
    /// Still registered from its last use, with no remote rights.
    stale: bool,
}

/// What a posted list holds.
pub(super) struct Loan {
    mapping: Mapping,
    window: Option<Window>,
}

impl Loan {
    /// # Safety
    ///
    /// As for [`Mapping::unmap`].
    pub(super) unsafe fn end(self, list: &mut PageList, claim: &Claim) -> Option<Window> {
        // SAFETY: The caller promises the same.
        unsafe { self.mapping.unmap(list, claim) };
        self.window
    }
}

impl Window {
    /// Points the window at the list under a new key. Returns the one segment that stands for the
    /// list, and the requests that must go first.
    fn cover(
        &mut self,
        mapping: &mut Mapping,
        list: &PageList,
        access: u32,
    ) -> Result<(sys::ib_sge, [Option<Request>; 2])> {
        let (mr, count) = (self.raw.raw, mapping.count.try_into()?);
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
            (*mr).iova %= PAGE_SIZE as u64;
            sys::ferry_shim_update_key(mr, (old_key as u8).wrapping_add(1));
            let segment = sys::ib_sge {
                addr: (*mr).iova,
                length: list.len().try_into()?,
                lkey: (*mr).lkey,
            };
            (old_key, segment)
        };
        let remote = access & sys::IB_ACCESS_REMOTE_WRITE != 0;
        let invalidate =
            mem::replace(&mut self.stale, !remote).then(|| Request::invalidate(old_key));
        Ok((
            segment,
            [
                invalidate,
                Some(Request::register(mr, segment.lkey, access)),
            ],
        ))
    }
}

impl QueuePair {
    /// Makes a window for each slot. After a flush the state of the old ones is unknown. Sleeps.
    pub(super) fn renew_windows(&mut self) -> Result {
        let (queue, pd) = (&mut self.sends, self.cq.pd());
        queue.windows.clear();
        while queue.window_pages > 0 && queue.windows.len() < queue.slots.room() {
            // SAFETY: The domain is valid.
            let raw = unsafe {
                sys::ib_alloc_mr(pd.as_raw(), sys::IB_MR_TYPE_MEM_REG, queue.window_pages)
            };
            // INVARIANT: The region is new, and the pair drops its send queue before its domain.
            let raw = pd.own(from_err_ptr(raw)?, Covered::Nothing);
            queue
                .windows
                .push(Window { raw, stale: false }, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(())
    }

    /// As [`QueuePair::stage`], which has checked for room, for a payload of pages alone.
    pub(super) fn stage_pages(
        &mut self,
        cookie: u64,
        operation: Operation,
        payload: &mut Payload,
    ) -> Result {
        let mut request = Request::new(operation, payload, false)?;
        let list = payload.pages.as_mut().ok_or(EINVAL)?;
        let reads = matches!(operation.action, Action::Read(_));
        let mut loan = Loan {
            mapping: list.map(self.pd().claim(), reads)?,
            window: None,
        };
        if let Err(error) = self.describe(&mut loan, list, &mut request, reads) {
            // SAFETY: The list was mapped just above, and nothing that uses it is in the chain.
            let window = unsafe { loan.end(list, self.pd().claim()) };
            self.sends.keep_window(window);
            return Err(error);
        }
        let posted = Posted::of_pages(cookie, operation.action, mem::take(payload), loan);
        self.sends.append(request, posted, operation.quiet)
    }

    /// Stages what must go before `request`, and fills in its segments.
    fn describe(
        &mut self,
        loan: &mut Loan,
        list: &PageList,
        request: &mut Request,
        reads: bool,
    ) -> Result {
        let (queue, pd) = (&mut self.sends, self.cq.pd());
        let limits = pd.claim().limits();
        let (count, sink) = (loan.mapping.count, reads && limits.iwarp);
        let row = queue.next_row()?;
        if !sink && count as usize <= row.len() && (!reads || count <= limits.read_segments) {
            for (place, (addr, length)) in row.iter_mut().zip(loan.mapping.segments(list)) {
                *place = sys::ib_sge {
                    addr,
                    length,
                    lkey: pd.local_key(),
                };
            }
            request.header().num_sge = count.try_into()?;
            return Ok(());
        }

        let mut access = sys::IB_ACCESS_LOCAL_WRITE;
        if sink {
            access |= sys::IB_ACCESS_REMOTE_WRITE;
            // So the peer's right ends before the READ completes.
            request.header().opcode = sys::IB_WR_RDMA_READ_WITH_INV;
        }
        let window = loan.window.insert(queue.windows.pop().ok_or(ERANGE)?);
        let (segment, before) = window.cover(&mut loan.mapping, list, access)?;
        // There is room for these and for `request`, so nothing fails from here on.
        before
            .into_iter()
            .flatten()
            .try_for_each(|request| queue.append_aide(request))?;
        *queue.next_row()?.first_mut().ok_or(ENOSPC)? = segment;
        request.header().num_sge = 1;
        Ok(())
    }
}

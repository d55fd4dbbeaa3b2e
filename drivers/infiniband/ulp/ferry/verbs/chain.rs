// SPDX-License-Identifier: GPL-2.0

//! Work requests for a send queue, as the provider reads them, and the chain behind one doorbell.

use super::{
    attachment::Attachment,
    dma::SyncFor,
    mr::Key,
    Action,
    Buffer,
    Operation,
    Payload,
    ProtectionDomain,
    Remote, //
};
use crate::sys;
use core::{
    mem,
    ops::Range,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The `wr_id` of the requests that come before an operation's own, and complete only if they fail:
/// those of a fast registration, and the first part of a split READ.
pub(super) const PART_WR_ID: u64 = u64::MAX;

/// Every member starts with an `ib_send_wr`, whose opcode says which it is.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) union WorkRequest {
    plain: sys::ib_send_wr,
    rdma: sys::ib_rdma_wr,
    atomic: sys::ib_atomic_wr,
    register: sys::ib_reg_wr,
}

impl WorkRequest {
    /// Fills in all that `operation` says. A local action needs its `key`.
    #[inline]
    pub(super) fn set(&mut self, operation: &Operation, key: Option<&Key>) -> Result {
        let flag = |set: bool, flag: c_int| if set { flag } else { 0 };
        let wr = self.header();
        wr.opcode = operation.action.opcode();
        wr.send_flags = sys::IB_SEND_SIGNALED
            | flag(operation.fence, sys::IB_SEND_FENCE)
            | flag(operation.solicited, sys::IB_SEND_SOLICITED);
        if matches!(operation.action, Action::Send) {
            return Ok(());
        }
        self.set_operands(operation.action, key)
    }

    fn set_operands(&mut self, action: Action, key: Option<&Key>) -> Result {
        // An immediate value and a key to invalidate share one field.
        self.header().ex.imm_data = match action {
            Action::SendImmediate(value) | Action::WriteImmediate(_, value) => value.to_be(),
            Action::SendInvalidate(rkey) => rkey,
            Action::Invalidate => key.ok_or(EINVAL)?.rkey,
            _ => 0,
        };
        let wr = *self.header();
        let atomic = |remote: Remote, compare_add, swap| sys::ib_atomic_wr {
            wr,
            remote_addr: remote.address,
            rkey: remote.rkey,
            compare_add,
            swap,
            ..Default::default()
        };
        match (action, action.remote()) {
            (Action::FetchAdd(remote, add), _) => self.atomic = atomic(remote, add, 0),
            (Action::CompareSwap(remote, compare, swap), _) => {
                self.atomic = atomic(remote, compare, swap)
            }
            (Action::Register, _) => {
                let key = key.ok_or(EINVAL)?;
                self.set_registration(key.raw, key.rkey, key.access.as_raw());
            }
            (
                _,
                Some(Remote {
                    address: remote_addr,
                    rkey,
                }),
            ) => {
                self.rdma = sys::ib_rdma_wr {
                    wr,
                    remote_addr,
                    rkey,
                }
            }
            (_, None) => {}
        }
        Ok(())
    }

    pub(super) fn set_registration(&mut self, mr: *mut sys::ib_mr, key: u32, access: c_int) {
        self.register = sys::ib_reg_wr {
            wr: *self.header(),
            mr,
            key,
            access,
        };
    }

    #[inline]
    pub(super) fn header(&mut self) -> &mut sys::ib_send_wr {
        // SAFETY: Every member starts with this structure.
        unsafe { &mut self.plain }
    }
}

/// Room for the requests behind one doorbell, each with a row of segments. One more is kept for
/// [`Chain::split`].
pub(super) struct Chain {
    requests: KVec<WorkRequest>,
    segments: KVec<sys::ib_sge>,
    /// The length of a row. Never 0: see [`Chain::append`].
    row: usize,
    len: usize,
}

// SAFETY: The pointers in it are only handed to the provider, from any thread.
unsafe impl Send for Chain {}

impl Chain {
    pub(super) fn new(capacity: usize, segments: u32) -> Result<Self> {
        let blank = WorkRequest {
            atomic: Default::default(),
        };
        let (capacity, row) = (capacity + 1, segments.max(1) as usize);
        let mut this = Self {
            requests: KVec::from_elem(blank, capacity, GFP_KERNEL_ACCOUNT)?,
            segments: KVec::from_elem(Default::default(), capacity * row, GFP_KERNEL_ACCOUNT)?,
            row,
            len: 0,
        };
        (0..capacity).for_each(|place| this.link(place));
        Ok(this)
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn room(&self) -> usize {
        self.requests.len().saturating_sub(self.len + 1)
    }

    /// The request at `place`, and its row.
    #[inline(always)]
    pub(super) fn at(&mut self, place: usize) -> Option<(&mut WorkRequest, &mut [sys::ib_sge])> {
        let row = self
            .segments
            .get_mut(place.wrapping_mul(self.row)..)?
            .get_mut(..self.row)?;
        Some((self.requests.get_mut(place)?, row))
    }

    /// The request that [`Chain::append`] adds next, and its row.
    #[inline]
    pub(super) fn next(&mut self) -> Result<(&mut WorkRequest, &mut [sys::ib_sge])> {
        self.at(self.len).ok_or(ENOSPC)
    }

    #[inline]
    pub(super) fn append(&mut self, wr_id: u64, segments: usize) {
        if let Some((request, row)) = self.at(self.len) {
            // irdma and cxgb4 use the first segment even if there is none.
            if let (0, [first, ..]) = (segments, row) {
                *first = sys::ib_sge::default();
            }
            let wr = request.header();
            (wr.__bindgen_anon_1.wr_id, wr.num_sge) = (wr_id, segments as c_int);
            self.len += 1;
        }
    }

    /// Appends the first `bytes` of the READ that is next and has that many `segments`, and leaves the
    /// rest as the next. Returns how many segments that has.
    pub(super) fn split(&mut self, segments: usize, bytes: u32) -> Option<usize> {
        let [first, rest] = self.requests.get_mut(self.len..)?.first_chunk_mut()?;
        let rows = self.segments.get_mut(self.len * self.row..)?;
        let (first_row, rest_row) = rows.split_at_mut_checked(self.row)?;
        let mut left = bytes;
        let mut is_cut = |segment: &sys::ib_sge| {
            let after = left.checked_sub(segment.length);
            after.map(|after| left = after).is_none()
        };
        let cut = first_row.iter().take(segments).position(&mut is_cut)?;
        let moved = first_row.get_mut(cut..segments)?;
        rest_row.get_mut(..moved.len())?.copy_from_slice(moved);
        let (end, start) = (moved.first_mut()?, rest_row.first_mut()?);
        (start.addr, start.length) = (end.addr.wrapping_add(left.into()), end.length - left);
        end.length = left;
        *rest = *first;
        // SAFETY: Every bit pattern is valid for this member, and `Chain::new` has set all of its bytes.
        let address = unsafe { &mut rest.rdma.remote_addr };
        *address = address.wrapping_add(bytes.into());
        self.link(self.len + 1);
        self.signal(self.len, false);
        self.append(PART_WR_ID, cut + usize::from(left > 0));
        Some(segments - cut)
    }

    /// Appends the next `count` requests, which the caller has filled in wholly.
    pub(super) fn extend(&mut self, count: usize) {
        self.len = self.requests.len().min(self.len + count);
    }

    /// Unless `signalled`, the request at `place` completes only if it fails.
    #[inline]
    pub(super) fn signal(&mut self, place: usize, signalled: bool) {
        if let Some(wr) = self.requests.get_mut(place).map(WorkRequest::header) {
            wr.send_flags = (wr.send_flags & !sys::IB_SEND_SIGNALED)
                | if signalled { sys::IB_SEND_SIGNALED } else { 0 };
        }
    }

    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    /// Posts and empties the chain. A failure says how many of the requests that count as in flight
    /// the device refused.
    ///
    /// # Safety
    ///
    /// The memory that the requests name must stay until the device has finished with them.
    pub(super) unsafe fn post(&mut self, attachment: &Attachment) -> Result<(), (Error, usize)> {
        let len = mem::take(&mut self.len);
        let Some(last) = self.requests.get_mut(len.wrapping_sub(1)) else {
            return Ok(());
        };
        last.header().next = ptr::null_mut();
        let first = self.requests.as_ptr().cast::<sys::ib_send_wr>();
        // Some error paths leave this as it is.
        let mut bad = first;
        // SAFETY: The attachment keeps the queue pair. The chain and its lists are valid for the
        // call, and the caller vouches for their memory.
        let status = unsafe { sys::ferry_shim_post_send(attachment.qp(), first, &mut bad) };
        let posted = to_result(status);
        self.link(len - 1);
        posted.map_err(|error| {
            let refused = self
                .requests
                .iter()
                .take(len)
                .skip_while(|&request| !ptr::addr_eq(request, bad));
            // SAFETY: Every member starts with an `ib_send_wr`, whose identifier is 64 plain bits.
            let is_counted = |request: &&WorkRequest| unsafe {
                request.plain.__bindgen_anon_1.wr_id != PART_WR_ID
                    || request.plain.opcode == sys::IB_WR_RDMA_READ
            };
            (error, refused.filter(is_counted).count())
        })
    }

    /// Points the request at `place` to its row and its successor, which nothing but posting changes.
    fn link(&mut self, place: usize) {
        let next = self.requests.as_mut_ptr().wrapping_add(place + 1).cast();
        let row = self
            .segments
            .as_mut_ptr()
            .wrapping_add(place.wrapping_mul(self.row));
        if let Some(wr) = self.requests.get_mut(place).map(WorkRequest::header) {
            (wr.next, wr.sg_list) = (next, row);
        }
    }
}

/// A row of segments as it is filled.
pub(super) struct Gather<'a> {
    row: &'a mut [sys::ib_sge],
    pub(super) count: usize,
    pd: &'a ProtectionDomain,
    /// Inline data is copied by the CPU during the post.
    inline: bool,
}

impl<'a> Gather<'a> {
    #[inline]
    pub(super) fn new(row: &'a mut [sys::ib_sge], pd: &'a ProtectionDomain, inline: bool) -> Self {
        Self {
            row,
            count: 0,
            pd,
            inline,
        }
    }

    #[inline]
    pub(super) fn add(&mut self, addr: u64, length: u32, lkey: u32) -> Result {
        *self.row.get_mut(self.count).ok_or(EINVAL)? = sys::ib_sge { addr, length, lkey };
        self.count += 1;
        Ok(())
    }

    /// Adds those bytes of `buffer`, and passes them to the device.
    #[inline(always)]
    pub(super) fn add_buffer(&mut self, buffer: &Buffer, range: Range<usize>) -> Result {
        buffer.is_for(self.pd.claim()).then_some(()).ok_or(EINVAL)?;
        if buffer.0.needs_sync && !self.inline {
            // SAFETY: Under the domain's claim on its device, the buffer is still mapped.
            unsafe { buffer.0.sync(range.clone(), SyncFor::Device) };
        }
        for segment in buffer.0.segments(range) {
            let address = if self.inline {
                segment.cpu as u64
            } else {
                segment.dma
            };
            self.add(address, segment.len as u32, self.pd.local_key())?;
        }
        Ok(())
    }

    /// Adds the buffers and the ranges, unless some of them are not the domain's.
    pub(super) fn add_payload(&mut self, payload: &Payload) -> Result {
        payload
            .buffers()
            .try_for_each(|buffer| self.add_buffer(buffer, 0..buffer.len()))?;
        for range in payload.ranges.iter() {
            self.pd
                .registry()
                .holds(range)
                .then_some(())
                .ok_or(EINVAL)?;
            // To some devices a length of 0 means 2 GiB.
            if !range.is_empty() {
                // It may have been revoked while it waited, and its key given to another region.
                range.is_valid().then_some(()).ok_or(ENOENT)?;
                self.add(range.address(), range.len() as u32, range.mr.key.lkey)?;
            }
        }
        Ok(())
    }
}

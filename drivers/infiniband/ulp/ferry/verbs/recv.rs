// SPDX-License-Identifier: GPL-2.0

//! The receive queue.

use super::{
    attachment::{
        batch_for,
        wr_id_of,
        Attachment,
        Attachments, //
    },
    dma::SyncFor,
    qp::Stopped,
    Buffer,
    Device,
    ProtectionDomain,
    QueuePair,
    Side,
    Status, //
};
use crate::sys;
use core::{
    mem,
    ptr, //
};
use kernel::{
    dma::DataDirection,
    error::to_result,
    prelude::*,
    sync::Arc, //
};

/// What came with a message, or in place of one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Extra {
    /// A plain SEND.
    #[default]
    None,
    /// A SEND's immediate value, in host order.
    Immediate(u32),
    /// The SEND has invalidated this key of ours.
    Invalidated(u32),
    /// No message: the peer has written `len` bytes of a region, with an immediate `value`.
    Written {
        /// In host order.
        value: u32,
        /// Of the WRITE.
        len: u32,
    },
}

impl Extra {
    /// Only for a receive that succeeded.
    fn of(completion: &sys::ib_wc) -> Self {
        // SAFETY: Both members of the union are 32 plain bits.
        let raw = unsafe { completion.ex.imm_data };
        let has = |flag: u32| completion.wc_flags.unsigned_abs() & flag != 0;
        let (value, len) = (u32::from_be(raw), completion.byte_len);
        if completion.opcode == sys::IB_WC_RECV_RDMA_WITH_IMM {
            Self::Written { value, len }
        } else if has(sys::IB_WC_WITH_IMM) {
            Self::Immediate(value)
        } else if has(sys::IB_WC_WITH_INVALIDATE) {
            Self::Invalidated(raw)
        } else {
            Self::None
        }
    }
}

/// The buffers that are posted on one queue pair. The default has no room, and no queue pair.
///
/// Making and dropping it sleep. The other methods work in any context.
#[derive(Default)]
pub(crate) struct ReceiveQueue {
    /// A power of two. A request's place is the low bits of its `wr_id`, which is never used twice.
    slots: KVVec<Option<Buffer>>,
    next_wr_id: u64,
    /// A lower one was reclaimed, and its completion is late.
    first_wr_id: u64,
    posted: usize,
    /// Requests that keep their slot although the device refused them.
    refused: usize,
    /// Built once. Each has a row of `segments`.
    chain: KVec<sys::ib_recv_wr>,
    segments: KVec<sys::ib_sge>,
    row: usize,
    completions: KVec<sys::ib_wc>,
    attachment: Option<Attachment>,
    owner: Option<(Arc<ProtectionDomain>, Attachments)>,
}

// SAFETY: The pointers in the chain refer only to memory that this value owns, and those in the
// completions are never followed.
unsafe impl Send for ReceiveQueue {}

impl ReceiveQueue {
    /// It starts detached.
    pub(crate) fn new(qp: &QueuePair) -> Result<Self> {
        let (depth, flags) = (qp.capacity.receives, GFP_KERNEL_ACCOUNT);
        let (batch, row) = (batch_for(depth), qp.capacity.recv_segments.max(1) as usize);
        let mut this = Self::default();
        this.slots
            .reserve(depth.next_power_of_two() as usize, flags)?;
        for _ in 0..depth.next_power_of_two() {
            this.slots.push(None, flags)?;
        }
        let lkey = qp.pd().local_key();
        this.chain = KVec::from_elem(Default::default(), batch, flags)?;
        this.segments = KVec::from_elem(
            sys::ib_sge {
                addr: 0,
                length: 0,
                lkey,
            },
            batch * row,
            flags,
        )?;
        let (requests, rows) = (this.chain.as_mut_ptr(), this.segments.as_mut_ptr());
        for (place, request) in this.chain.iter_mut().enumerate() {
            // A chain is cut off behind its last request as it is posted.
            request.next = requests.wrapping_add(place + 1);
            request.sg_list = rows.wrapping_add(place * row);
        }
        this.completions = KVec::from_elem(Default::default(), batch, flags)?;
        (this.row, this.owner) = (row, Some((qp.pd().clone(), qp.attachments.clone())));
        Ok(this)
    }

    /// Lets it post and poll on the queue pair that it was made for, or with `None` no longer.
    pub(crate) fn attach(&mut self, qp: Option<&QueuePair>) {
        self.attachment = qp
            .zip(self.owner.as_ref())
            .and_then(|(qp, (_, owner))| qp.attach(Side::Receive, owner));
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.attachment.is_some()
    }

    pub(crate) fn posted(&self) -> usize {
        self.posted
    }

    /// Whether a flush has nothing more to report.
    pub(crate) fn is_drained(&self) -> bool {
        self.posted <= self.refused
    }

    /// The most completions that one poll takes.
    pub(crate) fn batch(&self) -> usize {
        self.completions.len()
    }

    /// Posts one chain of `buffers`, from their end.
    ///
    /// After a failure the queue pair is of no more use. What it refused comes back with
    /// [`ReceiveQueue::reclaim`]. A buffer that does not fit it is dropped.
    #[inline(always)]
    pub(crate) fn post(&mut self, buffers: &mut KVVec<Buffer>) -> Result {
        let (Some(attachment), Some((pd, _))) = (&self.attachment, &self.owner) else {
            return Err(ENODEV);
        };
        let claim = pd.claim();
        let mask = self.slots.len().wrapping_sub(1);
        let first = self.next_wr_id;
        let (mut wr_id, mut built) = (first, Ok(()));
        let mut rows = &mut *self.segments;
        for request in self.chain.iter_mut() {
            let (Some((row, rest)), Some(mut buffer)) = (
                mem::take(&mut rows).split_at_mut_checked(self.row),
                buffers.pop(),
            ) else {
                break;
            };
            rows = rest;
            let (Some(slot @ None), Some(segments)) = (
                self.slots.get_mut(wr_id as usize & mask),
                describe(&buffer, claim, row),
            ) else {
                built = Err(ENOSPC);
                break;
            };
            // The CPU has touched no more than the last message.
            buffer.sync(claim, SyncFor::Device);
            *slot = Some(buffer);
            (request.__bindgen_anon_1.wr_id, request.num_sge) = (wr_id, segments);
            wr_id = wr_id.wrapping_add(1);
        }
        let count = (wr_id - first) as usize;
        let Some(last) = self.chain.get_mut(count.wrapping_sub(1)) else {
            return built;
        };
        let next = mem::replace(&mut last.next, ptr::null_mut());
        (self.next_wr_id, self.posted) = (wr_id, self.posted + count);
        let first = self.chain.as_ptr();
        // Some error paths leave this as it is.
        let mut bad = first;
        // SAFETY: The attachment keeps the queue pair. The chain and its lists are valid for the
        // call, and their buffers stay in slots until the device has finished.
        let status = unsafe { sys::ferry_shim_post_recv(attachment.qp(), first, &mut bad) };
        let posted = to_result(status);
        if posted.is_err() {
            self.refused += self
                .chain
                .iter()
                .take(count)
                .skip_while(|&request| !ptr::eq(request, bad))
                .count();
        }
        if let Some(last) = self.chain.get_mut(count - 1) {
            last.next = next;
        }
        posted.and(built)
    }

    /// Gives `take` the buffers of up to `most` completions, and returns how many those were. A
    /// buffer's length is its message's, and 0 if there is none.
    #[inline(always)]
    pub(crate) fn poll(
        &mut self,
        most: usize,
        mut take: impl FnMut(Buffer, Status, Extra),
    ) -> Result<usize> {
        let (Some(attachment), Some((pd, _))) = (&self.attachment, &self.owner) else {
            return Ok(0);
        };
        let completions = attachment.poll(&mut self.completions, most)?;
        let places = self.slots.len();
        let live = self
            .first_wr_id
            .max(self.next_wr_id.saturating_sub(places as u64))..self.next_wr_id;
        for completion in completions {
            let (wr_id, mut status) = (wr_id_of(completion), Status::of(completion));
            let slot = self.slots.get_mut(wr_id as usize & places.wrapping_sub(1));
            let Some(mut buffer) = slot
                .filter(|_| live.contains(&wr_id))
                .and_then(Option::take)
            else {
                continue;
            };
            self.posted = self.posted.wrapping_sub(1);
            let is_plain = completion.opcode == sys::IB_WC_RECV
                && completion.wc_flags.unsigned_abs()
                    & (sys::IB_WC_WITH_IMM | sys::IB_WC_WITH_INVALIDATE)
                    == 0;
            let extra = if status.is_success()
                && is_plain
                && buffer.set_len(completion.byte_len as usize).is_ok()
            {
                Extra::None
            } else {
                examine(completion, &mut buffer, &mut status)
            };
            buffer.sync(pd.claim(), SyncFor::Cpu);
            take(buffer, status, extra);
        }
        Ok(completions.len())
    }

    /// As [`Attachment::arm`]. Returns `None` if it is detached.
    pub(crate) fn arm(&self) -> Option<Result<bool>> {
        self.attachment.as_ref().map(Attachment::arm)
    }

    /// Takes back up to `most` of the buffers that `qp` had when it stopped. Returns whether there
    /// are more.
    pub(crate) fn reclaim(
        &mut self,
        qp: &QueuePair,
        most: usize,
        mut take: impl FnMut(Buffer),
    ) -> bool {
        let is_ours = self
            .owner
            .as_ref()
            .is_some_and(|(_, owner)| Arc::ptr_eq(owner, &qp.attachments));
        let Some(stopped) = qp.stopped.filter(|_| is_ours) else {
            return false;
        };
        let places = self.slots.len() as u64;
        let start = self.first_wr_id.max(self.next_wr_id.saturating_sub(places));
        (self.first_wr_id, self.refused) = (self.next_wr_id.min(start + most as u64), 0);
        for wr_id in start..self.first_wr_id {
            let slot = self.slots.get_mut((wr_id & (places - 1)) as usize);
            let Some(mut buffer) = slot.and_then(Option::take) else {
                continue;
            };
            self.posted -= 1;
            buffer.clear();
            match stopped {
                Stopped::Cleanly => take(buffer),
                Stopped::Leaking => qp.pd().claim().leaks.add_bytes(buffer.0.leak()),
            }
        }
        self.first_wr_id < self.next_wr_id
    }
}

impl Drop for ReceiveQueue {
    fn drop(&mut self) {
        // Nothing has shown that the device has finished with these.
        if let Some((pd, _)) = &self.owner {
            self.slots
                .iter()
                .flatten()
                .for_each(|buffer| pd.claim().leaks.add_bytes(buffer.0.leak()));
        }
    }
}

/// Points `row` at the whole of `buffer`, and returns how many segments that takes.
#[inline(always)]
fn describe(buffer: &Buffer, device: &Device, row: &mut [sys::ib_sge]) -> Option<c_int> {
    let writable = !matches!(buffer.0.direction, DataDirection::ToDevice);
    (writable && buffer.is_for(device)).then_some(())?;
    if let (Some(whole), Some(entry)) = (
        buffer.0.in_first_chunk(&(0..buffer.size())),
        row.first_mut(),
    ) {
        (entry.addr, entry.length) = (whole.dma, whole.len as u32);
        return Some(1);
    }
    let mut count = 0;
    for segment in buffer.0.segments(0..buffer.size()) {
        let entry = row.get_mut(count)?;
        (entry.addr, entry.length) = (segment.dma, segment.len as u32);
        count += 1;
    }
    Some(count as c_int)
}

/// Sets the length of a buffer that has more, or less, than a plain message.
#[cold]
fn examine(completion: &sys::ib_wc, buffer: &mut Buffer, status: &mut Status) -> Extra {
    buffer.clear();
    let extra = status.is_success().then(|| Extra::of(completion));
    let has_message = extra.is_some_and(|extra| !matches!(extra, Extra::Written { .. }));
    if has_message && buffer.set_len(completion.byte_len as usize).is_err() {
        *status = Status::new(Status::LOCAL_LENGTH);
    }
    extra.unwrap_or_default()
}

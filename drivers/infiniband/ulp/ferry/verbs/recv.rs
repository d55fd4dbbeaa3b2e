// SPDX-License-Identifier: GPL-2.0

//! The receive queue.

use super::{
    attachment::{
        batch_for,
        wr_id_of,
        Attachment,
        Attachments, //
    },
    landing::{
        Destination,
        Extra,
        Slots, //
    },
    qp::Stopped,
    Buffer,
    ProtectionDomain,
    QueuePair,
    RegionRange,
    Side,
    Status, //
};
use crate::sys;
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

/// The receives that are posted on one queue pair. The default has no room, and no queue pair.
///
/// Making and dropping it sleep. The other methods work in any context.
#[derive(Default)]
pub(crate) struct ReceiveQueue {
    /// A power of two. A request's place is the low bits of its `wr_id`, which is never used twice.
    slots: Slots,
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
    /// It starts detached, and takes destinations of one kind.
    pub(crate) fn new<D: Destination>(qp: &QueuePair) -> Result<Self> {
        let (depth, flags) = (qp.capacity.receives, GFP_KERNEL_ACCOUNT);
        let (batch, row) = (batch_for(depth), qp.capacity.recv_segments.max(1) as usize);
        let mut this = Self::default();
        let slots = D::slots(&mut this.slots);
        slots.reserve(depth.next_power_of_two() as usize, flags)?;
        for _ in 0..depth.next_power_of_two() {
            slots.push(None, flags)?;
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

    /// The most segments in one receive.
    pub(crate) fn segments(&self) -> usize {
        self.row
    }

    /// The most completions that one poll takes.
    pub(crate) fn batch(&self) -> usize {
        self.completions.len()
    }

    /// Whether the device has a receive into the region that `range` is of.
    pub(crate) fn lands_in(&self, range: &RegionRange) -> bool {
        (self.slots.landings.iter().flatten()).any(|landing| landing.shares_region_with(range))
    }

    /// Posts one chain of what `next` gives.
    ///
    /// After a failure the queue pair is of no more use. What it refused comes back with
    /// [`ReceiveQueue::reclaim`]. One that does not fit it is dropped.
    #[inline(always)]
    pub(crate) fn post<D: Destination>(&mut self, mut next: impl FnMut() -> Option<D>) -> Result {
        let (Some(attachment), Some((pd, _))) = (&self.attachment, &self.owner) else {
            return Err(ENODEV);
        };
        let slots = D::slots(&mut self.slots);
        let mask = slots.len().wrapping_sub(1);
        let first = self.next_wr_id;
        let (mut wr_id, mut built) = (first, Ok(()));
        let mut rows = &mut *self.segments;
        for request in self.chain.iter_mut() {
            let (Some((row, rest)), Some(mut destination)) =
                (mem::take(&mut rows).split_at_mut_checked(self.row), next())
            else {
                break;
            };
            rows = rest;
            let (Some(slot @ None), Some(segments)) = (
                slots.get_mut(wr_id as usize & mask),
                destination.lend(pd, row),
            ) else {
                built = Err(ENOSPC);
                break;
            };
            *slot = Some(destination);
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
        // call, and their destinations stay in slots until the device has finished.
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

    /// Gives `take` the destinations of up to `most` completions, and returns how many those were.
    #[inline(always)]
    pub(crate) fn poll<D: Destination>(
        &mut self,
        most: usize,
        mut take: impl FnMut(D, Status, Extra),
    ) -> Result<usize> {
        let (Some(attachment), Some((pd, _))) = (&self.attachment, &self.owner) else {
            return Ok(0);
        };
        let completions = attachment.poll(&mut self.completions, most)?;
        let slots = D::slots(&mut self.slots);
        let places = slots.len();
        let live = self
            .first_wr_id
            .max(self.next_wr_id.saturating_sub(places as u64))..self.next_wr_id;
        for completion in completions {
            let wr_id = wr_id_of(completion);
            let slot = slots.get_mut(wr_id as usize & places.wrapping_sub(1));
            let Some(mut destination) = slot
                .filter(|_| live.contains(&wr_id))
                .and_then(Option::take)
            else {
                continue;
            };
            self.posted = self.posted.wrapping_sub(1);
            let (status, extra) = destination.complete(completion, pd);
            take(destination, status, extra);
        }
        Ok(completions.len())
    }

    /// As [`Attachment::arm`]. Returns `None` if it is detached.
    pub(crate) fn arm(&self) -> Option<Result<bool>> {
        self.attachment.as_ref().map(Attachment::arm)
    }

    /// Takes back up to `most` of the receives that `qp` had when it stopped. Returns whether there
    /// are more.
    pub(crate) fn reclaim<D: Destination>(
        &mut self,
        qp: &QueuePair,
        most: usize,
        mut take: impl FnMut(D),
    ) -> bool {
        let is_ours = self
            .owner
            .as_ref()
            .is_some_and(|(_, owner)| Arc::ptr_eq(owner, &qp.attachments));
        let Some(stopped) = qp.stopped.filter(|_| is_ours) else {
            return false;
        };
        let slots = D::slots(&mut self.slots);
        let places = slots.len() as u64;
        let start = self.first_wr_id.max(self.next_wr_id.saturating_sub(places));
        (self.first_wr_id, self.refused) = (self.next_wr_id.min(start + most as u64), 0);
        for wr_id in start..self.first_wr_id {
            let slot = slots.get_mut((wr_id & (places - 1)) as usize);
            let Some(mut destination) = slot.and_then(Option::take) else {
                continue;
            };
            self.posted -= 1;
            destination.buffer().into_iter().for_each(Buffer::clear);
            match stopped {
                Stopped::Cleanly => take(destination),
                Stopped::Leaking => leak(qp.pd(), &mut destination),
            }
        }
        self.first_wr_id < self.next_wr_id
    }
}

impl Drop for ReceiveQueue {
    fn drop(&mut self) {
        // Nothing has shown that the device has finished with these.
        if let Some((pd, _)) = &self.owner {
            let Slots { buffers, landings } = &mut self.slots;
            (buffers.iter_mut().flatten()).for_each(|buffer| leak(pd, buffer));
            (landings.iter_mut().flatten()).for_each(|landing| leak(pd, landing));
        }
    }
}

fn leak(pd: &ProtectionDomain, destination: &mut impl Destination) {
    if let Some(buffer) = destination.buffer() {
        pd.claim().leaks.add_bytes(buffer.0.leak());
    }
}

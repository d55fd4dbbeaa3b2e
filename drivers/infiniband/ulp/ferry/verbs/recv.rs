// SPDX-License-Identifier: GPL-2.0

//! The receive queue.

use super::{
    send::gather,
    slots::Slots,
    Buffer,
    Capacity,
    ProtectionDomain,
    QueuePair, //
};
use crate::sys;
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The most receives behind one doorbell.
const MAX_CHAIN: u32 = 32;

/// Moves the whole of `buffer` into a slot, and describes it in `list` and the result.
fn prepare(
    slots: &mut Slots<Buffer>,
    pd: &ProtectionDomain,
    mut buffer: Buffer,
    list: &mut [sys::ib_sge],
) -> Result<sys::ib_recv_wr> {
    buffer.set_len(buffer.size())?;
    let num_sge = gather(list, pd, core::iter::once(&buffer), &[], false)?;
    buffer.sync_for_device(pd.claim());
    let mut request = sys::ib_recv_wr {
        sg_list: list.as_mut_ptr(),
        num_sge,
        ..Default::default()
    };
    request.__bindgen_anon_1.wr_id = slots.insert(buffer).map_err(|_| ENOSPC)?;
    Ok(request)
}

pub(super) struct ReceiveQueue {
    pub(super) slots: Slots<Buffer>,
    /// Room in which a chain is built, with a row of `segments` for each request.
    chain: KVec<sys::ib_recv_wr>,
    segments: KVec<sys::ib_sge>,
    row: usize,
}

impl ReceiveQueue {
    pub(super) fn new(capacity: &Capacity) -> Result<Self> {
        let chain = capacity.receives.clamp(1, MAX_CHAIN) as usize;
        let row = capacity.recv_segments.max(1) as usize;
        Ok(Self {
            slots: Slots::new(capacity.receives)?,
            chain: KVec::with_capacity(chain, GFP_KERNEL_ACCOUNT)?,
            segments: KVec::from_elem(Default::default(), chain * row, GFP_KERNEL_ACCOUNT)?,
            row,
        })
    }

    /// Makes a chain of as many of `buffers` as there are rows for, or of those before a bad one.
    fn build(&mut self, pd: &ProtectionDomain, buffers: impl Iterator<Item = Buffer>) -> Result {
        self.chain.clear();
        // The rows come first, so that no buffer is taken once they have run out.
        let mut pairs = self.segments.chunks_mut(self.row).zip(buffers);
        pairs.try_for_each(|(list, buffer)| {
            let request = prepare(&mut self.slots, pd, buffer, list)?;
            Ok(self.chain.push_within_capacity(request)?)
        })
    }

    /// Returns the first request of the chain, or null.
    fn link(&mut self) -> *const sys::ib_recv_wr {
        let mut first = ptr::null_mut();
        for request in self.chain.iter_mut().rev() {
            request.next = first;
            first = request;
        }
        first
    }
}

impl QueuePair {
    pub(crate) fn receives_posted(&self) -> usize {
        self.receives.slots.used()
    }

    /// Posts each of `buffers` for receiving, in chains.
    ///
    /// What the device refuses is kept as in [`QueuePair::ring_doorbell`]. A buffer that does not
    /// fit this queue pair is dropped.
    pub(crate) fn post_receives(&mut self, mut buffers: impl Iterator<Item = Buffer>) -> Result {
        let queue = &mut self.receives;
        loop {
            let built = queue.build(self.cq.pd(), &mut buffers);
            let first = queue.link();
            if first.is_null() {
                return built;
            }
            // Some error paths leave this as it is.
            let mut bad = first;
            // SAFETY: We own the queue pair. The chain and its lists are valid for the call, and
            // their buffers stay in slots until the device has finished.
            let posted = to_result(unsafe { sys::ferry_shim_post_recv(self.raw, first, &mut bad) });
            if posted.is_err() {
                let taken = |&request: &&sys::ib_recv_wr| !ptr::eq(request, bad);
                self.refused += queue.chain.iter().skip_while(taken).count();
            }
            posted.and(built)?;
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Receive queues: a queue pair's own, and shared ones.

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
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};

/// The most segments in one receive.
const MAX_SEGMENTS: usize = 8;

/// The most receives behind one doorbell.
const MAX_CHAIN: u32 = 32;

pub(super) enum Receives {
    Own(OwnQueue),
    Shared(Arc<SharedQueue>),
}

impl Receives {
    pub(super) fn remove(&mut self, ticket: u64) -> Option<Buffer> {
        match self {
            Self::Own(queue) => queue.slots.remove(ticket),
            Self::Shared(queue) => queue.slots.lock().remove(ticket),
        }
    }
}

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

pub(super) struct OwnQueue {
    pub(super) slots: Slots<Buffer>,
    /// Room in which a chain is built, with a row of `segments` for each request.
    chain: KVec<sys::ib_recv_wr>,
    segments: KVec<sys::ib_sge>,
    row: usize,
}

impl OwnQueue {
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
    /// Its own receives, and none of a shared queue.
    pub(crate) fn receives_posted(&self) -> usize {
        match &self.receives {
            Receives::Own(queue) => queue.slots.used(),
            Receives::Shared(_) => 0,
        }
    }

    /// Posts each of `buffers` for receiving: in chains, or one by one on a shared queue.
    ///
    /// What the device refuses is kept as in [`QueuePair::ring_doorbell`]. A buffer that does not
    /// fit this queue pair is dropped.
    pub(crate) fn post_receives(&mut self, mut buffers: impl Iterator<Item = Buffer>) -> Result {
        let queue = match &mut self.receives {
            Receives::Shared(queue) => return buffers.try_for_each(|buffer| queue.post(buffer)),
            Receives::Own(queue) => queue,
        };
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

/// # Invariants
///
/// The pointer is a shared receive queue that we own.
struct RawSrq(*mut sys::ib_srq);

// SAFETY: Any thread may destroy a shared receive queue.
unsafe impl Send for RawSrq {}
// SAFETY: Providers lock a shared receive queue for posting.
unsafe impl Sync for RawSrq {}

impl Drop for RawSrq {
    fn drop(&mut self) {
        // SAFETY: We own the queue. Each queue pair on it holds the `SharedQueue`, so none is left.
        unsafe { sys::ferry_shim_destroy_srq(self.0) };
    }
}

/// Receive buffers that any of several queue pairs may fill. Dropping it sleeps.
#[pin_data]
pub(crate) struct SharedQueue {
    // Fields are dropped in this order: the device lets go of the buffers before we do.
    raw: RawSrq,
    #[pin]
    slots: SpinLockIrq<Slots<Buffer>>,
    pd: Arc<ProtectionDomain>,
}

impl SharedQueue {
    pub(crate) fn new(pd: Arc<ProtectionDomain>, depth: u32, segments: u32) -> Result<Arc<Self>> {
        let slots = Slots::new(depth)?;
        let mut attr = sys::ib_srq_init_attr {
            srq_type: sys::IB_SRQT_BASIC,
            event_handler: Some(ignore_event),
            ..Default::default()
        };
        (attr.attr.max_wr, attr.attr.max_sge) = (depth, segments);
        // SAFETY: The domain is valid, and outlives the queue.
        let raw = unsafe { sys::ferry_shim_create_srq(pd.as_raw(), &mut attr) };
        // INVARIANT: The queue is new.
        let raw = RawSrq(from_err_ptr(raw)?);
        // This keeps the domain alive even if the allocation below fails and drops its copy first.
        let _pd = pd.clone();
        let queue = pin_init!(Self {
            raw,
            slots <- new_spinlock_irq!(slots, "SharedQueue::slots"),
            pd,
        });
        Arc::pin_init(queue, GFP_KERNEL_ACCOUNT)
    }

    pub(super) fn as_raw(&self) -> *mut sys::ib_srq {
        self.raw.0
    }

    pub(crate) fn post(&self, buffer: Buffer) -> Result {
        let mut list = [sys::ib_sge::default(); MAX_SEGMENTS];
        let mut slots = self.slots.lock();
        let request = prepare(&mut slots, &self.pd, buffer, &mut list)?;
        // SAFETY: We own the queue. The request and its list are valid for the call, and its buffer
        // stays in a slot until the device has finished.
        to_result(unsafe { sys::ferry_shim_post_srq_recv(self.raw.0, &request) })
    }
}

/// A shared queue's failure also reaches each of its queue pairs, and no limit is ever armed.
extern "C" fn ignore_event(_event: *mut sys::ib_event, _context: *mut c_void) {}

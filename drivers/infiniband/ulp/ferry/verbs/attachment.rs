// SPDX-License-Identifier: GPL-2.0

//! What a send or a receive queue holds of its queue pair, to post and to poll.

use crate::sys;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed,
            Release, //
        },
        Arc, //
    }, //
};

/// The most requests behind one doorbell, and the most completions in one poll.
pub(crate) const BATCH: usize = 32;

/// The batch for a queue of that depth. A shallow one gets less, to keep it small.
pub(super) fn batch_for(depth: u32) -> usize {
    (depth as usize / 2).clamp(BATCH / 4, BATCH)
}

/// Counts the attachments to one queue pair, and stands for it.
pub(super) type Attachments = Arc<Atomic<u32>>;

/// # Invariants
///
/// It is counted in `count`, which keeps `qp` and `cq` from being destroyed.
pub(super) struct Attachment {
    qp: *mut sys::ib_qp,
    cq: *mut sys::ib_cq,
    count: Attachments,
}

// SAFETY: Posting, polling and arming lock for themselves, and work on any thread.
unsafe impl Send for Attachment {}

impl Attachment {
    /// # Safety
    ///
    /// `qp` and `cq` must be valid, and stay so while `count` is above zero.
    pub(super) unsafe fn new(
        qp: *mut sys::ib_qp,
        cq: *mut sys::ib_cq,
        count: &Attachments,
    ) -> Self {
        count.add(1, Relaxed);
        // INVARIANT: Counted just above.
        Self {
            qp,
            cq,
            count: count.clone(),
        }
    }

    /// The result is valid for as long as `self` lives.
    pub(super) fn qp(&self) -> *mut sys::ib_qp {
        self.qp
    }

    /// Takes up to `most` completions, and no more than `room` holds.
    #[inline]
    pub(super) fn poll<'a>(
        &self,
        room: &'a mut [sys::ib_wc],
        most: usize,
    ) -> Result<&'a [sys::ib_wc]> {
        let most = most.min(room.len()) as c_int;
        // SAFETY: By the type invariant the queue is valid, and `room` has `most` entries.
        let count = unsafe { sys::ferry_shim_poll_cq(self.cq, most, room.as_mut_ptr()) };
        room.get(..usize::try_from(count).map_err(|_| EIO)?)
            .ok_or(EIO)
    }

    /// Asks for one completion event. Returns whether completions may have arrived before that, for
    /// which none will come.
    pub(super) fn arm(&self) -> Result<bool> {
        let flags = sys::IB_CQ_NEXT_COMP | sys::IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: By the type invariant the queue is valid.
        let missed = unsafe { sys::ferry_shim_req_notify_cq(self.cq, flags) };
        to_result(missed).map(|()| missed > 0)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Release);
    }
}

#[inline]
pub(super) fn wr_id_of(completion: &sys::ib_wc) -> u64 {
    // SAFETY: Both members of the union are 64 plain bits, and providers always set them.
    unsafe { completion.__bindgen_anon_1.wr_id }
}

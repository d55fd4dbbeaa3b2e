// SPDX-License-Identifier: GPL-2.0

//! Getting requests back from the device.

use super::{
    Buffer,
    Claim,
    Payload,
    QueuePair,
    Status, //
};
use crate::sys;
use kernel::prelude::*;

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

/// A request that the device has finished with.
pub(crate) enum Finished<'a> {
    Send {
        cookie: u64,
        prefix: Option<Buffer>,
        /// What is left in it is dropped.
        payload: &'a mut Payload,
        status: Status,
    },
    /// The buffer's length is the message's, and 0 if there is none.
    Receive {
        buffer: Buffer,
        status: Status,
        extra: Extra,
    },
    /// A request that this layer added to an operation has failed.
    Aide(Status),
}

/// `success` is the completion, if it is that of a receive that succeeded.
fn finish_receive(
    mut buffer: Buffer,
    claim: &Claim,
    mut status: Status,
    success: Option<&sys::ib_wc>,
) -> Finished<'static> {
    let extra = success.map_or(Extra::None, Extra::of);
    let len = match (success, extra) {
        (None, _) | (_, Extra::Written { .. }) => 0,
        (Some(completion), _) => completion.byte_len as usize,
    };
    if buffer.set_len(len).is_err() {
        status = Status::new(Status::LOCAL_LENGTH);
        buffer.clear();
    }
    buffer.sync_for_cpu(claim);
    Finished::Receive {
        buffer,
        status,
        extra,
    }
}

impl QueuePair {
    /// Whether a flush has nothing more to report.
    pub(crate) fn is_drained(&self) -> bool {
        self.sends_posted() + self.receives_posted() <= self.refused
    }

    /// Hands what up to `most` completions stand for to `take`, from no more than
    /// [`super::POLL_BATCH`] of each queue. Returns how many completions there were.
    pub(crate) fn poll(
        &mut self,
        most: usize,
        with_sends: bool,
        mut take: impl FnMut(Finished<'_>),
    ) -> Result<usize> {
        // In turns, so that neither queue can starve the other.
        self.sends_first ^= with_sends;
        let mut count = 0;
        for sends in [self.sends_first, !self.sends_first] {
            if count < most && (!sends || (with_sends && self.sends_posted() > 0)) {
                count += self.poll_queue(sends, most - count, &mut take)?;
            }
        }
        Ok(count)
    }

    pub(super) fn poll_queue(
        &mut self,
        sends: bool,
        most: usize,
        take: &mut impl FnMut(Finished<'_>),
    ) -> Result<usize> {
        let queue = if sends {
            &mut self.send_cq
        } else {
            &mut self.cq
        };
        let (completions, pd) = queue.poll(most)?;
        for completion in completions {
            // SAFETY: Both members of the union are 64 plain bits, and providers always set them.
            let ticket = unsafe { completion.__bindgen_anon_1.wr_id };
            let mut status = Status::new(completion.status);
            if !status.is_success() {
                status.vendor = completion.vendor_err;
            }
            if sends {
                self.sends.complete(ticket, status, pd.claim(), take);
            } else if let Some(buffer) = self.receives.slots.remove(ticket) {
                let success = status.is_success().then_some(completion);
                take(finish_receive(buffer, pd.claim(), status, success));
            }
        }
        Ok(completions.len())
    }

    /// Asks for one call of [`super::QueueEvents::completion`], for a receive. Returns whether one may
    /// have completed before that, for which no call will come.
    pub(crate) fn arm_receives(&mut self) -> Result<bool> {
        self.cq.arm()
    }

    /// As [`QueuePair::arm_receives`], for the send queue.
    pub(crate) fn arm_sends(&mut self) -> Result<bool> {
        self.send_cq.arm()
    }

    /// Gives back every request as flushed.
    ///
    /// # Safety
    ///
    /// The device must have forgotten them, or their memory have been leaked.
    pub(super) unsafe fn abandon(&mut self, mut take: impl FnMut(Finished<'_>)) {
        let (claim, flushed) = (self.cq.pd().claim(), Status::new(Status::FLUSHED));
        self.refused = 0;
        // SAFETY: The caller promises the same.
        unsafe { self.sends.abandon(claim, &mut take) };
        self.receives
            .slots
            .drain(|buffer| take(finish_receive(buffer, claim, flushed, None)));
    }

    /// Leaks the memory of every request, since the device may go on using it. Receives are gone
    /// after that, and sends have lost their pages.
    pub(super) fn strand(&mut self) {
        self.receives.slots.drain(|buffer| buffer.leak());
        self.sends.strand(self.cq.pd().claim());
    }
}

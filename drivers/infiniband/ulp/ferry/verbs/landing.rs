// SPDX-License-Identifier: GPL-2.0

//! What a receive is posted with: a buffer of the kernel's, or parts of regions.

use super::{
    dma::SyncFor,
    Buffer,
    ProtectionDomain,
    Ranges,
    RegionRange,
    Status, //
};
use crate::sys;
use kernel::{
    dma::DataDirection,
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

/// What a receive brought besides its message, and how long that is.
#[inline(always)]
fn contents(completion: &sys::ib_wc, status: Status) -> (Extra, u32) {
    // SAFETY: Both members of the union are 32 plain bits.
    let raw = unsafe { completion.ex.imm_data };
    let has = |flag: u32| completion.wc_flags.unsigned_abs() & flag != 0;
    let (value, len) = (u32::from_be(raw), completion.byte_len);
    if !status.is_success() {
        (Extra::None, 0)
    } else if completion.opcode == sys::IB_WC_RECV_RDMA_WITH_IMM {
        (Extra::Written { value, len }, 0)
    } else if has(sys::IB_WC_WITH_IMM) {
        (Extra::Immediate(value), len)
    } else if has(sys::IB_WC_WITH_INVALIDATE) {
        (Extra::Invalidated(raw), len)
    } else {
        (Extra::None, len)
    }
}

/// A receive into parts of regions.
#[derive(Default)]
pub(crate) struct Landing {
    /// Takes the first bytes.
    pub(crate) head: Option<Buffer>,
    pub(crate) ranges: Ranges,
    /// For the owner.
    pub(crate) tag: u64,
    /// Of what has arrived, with the part that is in `head`.
    pub(crate) len: u32,
}

impl Landing {
    pub(crate) fn is_revoked(&self) -> bool {
        self.ranges.iter().any(|range| !range.is_valid())
    }

    pub(crate) fn shares_region_with(&self, other: &RegionRange) -> bool {
        (self.ranges.iter()).any(|range| Arc::ptr_eq(&range.mr, &other.mr))
    }
}

/// What the device holds. A queue has room for one of the two kinds.
#[derive(Default)]
pub(crate) struct Slots {
    pub(super) buffers: KVVec<Option<Buffer>>,
    pub(super) landings: KVVec<Option<Landing>>,
}

/// Memory that a receive can fill.
///
/// # Safety
///
/// `lend` must describe only memory that stays the device's to write for as long as the value lives,
/// or that a region's key guards. `buffer` must be all the memory of the first kind.
pub(crate) unsafe trait Destination: Sized {
    fn slots(all: &mut Slots) -> &mut KVVec<Option<Self>>;

    /// Points `row`, whose keys start as the domain's local one, at all of it. Returns how many segments
    /// that takes.
    fn lend(&mut self, pd: &ProtectionDomain, row: &mut [sys::ib_sge]) -> Option<c_int>;

    /// Takes it back, with the length of its message, or 0 if there is none.
    fn complete(&mut self, completion: &sys::ib_wc, pd: &ProtectionDomain) -> (Status, Extra);

    fn buffer(&mut self) -> Option<&mut Buffer>;
}

// SAFETY: A buffer owns its chunks and their mappings, and `lend` checks their device and direction.
unsafe impl Destination for Buffer {
    #[inline(always)]
    fn slots(all: &mut Slots) -> &mut KVVec<Option<Self>> {
        &mut all.buffers
    }

    #[inline(always)]
    fn lend(&mut self, pd: &ProtectionDomain, row: &mut [sys::ib_sge]) -> Option<c_int> {
        let writable = !matches!(self.0.direction, DataDirection::ToDevice);
        (writable && self.is_for(pd.claim())).then_some(())?;
        // The CPU has touched no more than the last message.
        self.sync(pd.claim(), SyncFor::Device);
        if let (Some(whole), Some(entry)) =
            (self.0.in_first_chunk(&(0..self.size())), row.first_mut())
        {
            (entry.addr, entry.length) = (whole.dma, whole.len as u32);
            return Some(1);
        }
        let mut count = 0;
        for segment in self.0.segments(0..self.size()) {
            let entry = row.get_mut(count)?;
            (entry.addr, entry.length) = (segment.dma, segment.len as u32);
            count += 1;
        }
        Some(count as c_int)
    }

    #[inline(always)]
    fn complete(&mut self, completion: &sys::ib_wc, pd: &ProtectionDomain) -> (Status, Extra) {
        let mut status = Status::of(completion);
        let is_plain = completion.opcode == sys::IB_WC_RECV
            && completion.wc_flags.unsigned_abs()
                & (sys::IB_WC_WITH_IMM | sys::IB_WC_WITH_INVALIDATE)
                == 0;
        let extra = if status.is_success()
            && is_plain
            && self.set_len(completion.byte_len as usize).is_ok()
        {
            Extra::None
        } else {
            examine(completion, self, &mut status)
        };
        self.sync(pd.claim(), SyncFor::Cpu);
        (status, extra)
    }

    fn buffer(&mut self) -> Option<&mut Buffer> {
        Some(self)
    }
}

/// Sets the length of a buffer that has more, or less, than a plain message.
#[cold]
fn examine(completion: &sys::ib_wc, buffer: &mut Buffer, status: &mut Status) -> Extra {
    buffer.clear();
    let (extra, len) = contents(completion, *status);
    if buffer.set_len(len as usize).is_err() {
        *status = Status::new(Status::LOCAL_LENGTH);
    }
    extra
}

// SAFETY: The head is a buffer. The rest goes by the keys of a program's regions, which the device may
// write and no kernel code reads. The device checks a key as it uses it, so a revoked one writes nothing.
unsafe impl Destination for Landing {
    fn slots(all: &mut Slots) -> &mut KVVec<Option<Self>> {
        &mut all.landings
    }

    fn lend(&mut self, pd: &ProtectionDomain, row: &mut [sys::ib_sge]) -> Option<c_int> {
        let mut count = self
            .head
            .as_mut()
            .map_or(Some(0), |head| head.lend(pd, row))? as usize;
        // An earlier landing may have left its keys.
        for entry in row.get_mut(..count)? {
            entry.lkey = pd.local_key();
        }
        for range in self.ranges.iter().filter(|range| !range.is_empty()) {
            let is_programs = pd.registry().holds(range) && !range.is_of_kernel_pages();
            (is_programs && range.is_writable()).then_some(())?;
            *row.get_mut(count)? = sys::ib_sge {
                addr: range.address(),
                length: range.len() as u32,
                lkey: range.mr.key.lkey,
            };
            count += 1;
        }
        Some(count as c_int)
    }

    fn complete(&mut self, completion: &sys::ib_wc, pd: &ProtectionDomain) -> (Status, Extra) {
        let status = Status::of(completion);
        let (extra, len) = contents(completion, status);
        self.len = len;
        if let Some(head) = &mut self.head {
            // It cannot fail, as that is within the size.
            let _ = head.set_len(head.size().min(len as usize));
            head.sync(pd.claim(), SyncFor::Cpu);
        }
        (status, extra)
    }

    fn buffer(&mut self) -> Option<&mut Buffer> {
        self.head.as_mut()
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Buffers that are mapped for a device once, and then pass back and forth.

use super::{
    Claim,
    Device, //
};
use crate::sys;
use core::{
    ops::Range,
    slice, //
};
use kernel::{
    alloc::Flags,
    error::to_result,
    list::{
        impl_list_arc_safe,
        impl_list_item,
        List,
        ListArc,
        ListLinks, //
    },
    prelude::*,
    sizes::SZ_256K,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq,
        UniqueArc, //
    }, //
};

/// The largest contiguous piece of a buffer, which is also the most that a bounce buffer holds.
pub(crate) const MAX_CHUNK: usize = SZ_256K;

/// Below this, an extra segment costs more than the allocator's rounding wastes.
const SPLIT_ABOVE: usize = 1024;

/// The size of all but the last chunk of a buffer that may have `segments` chunks.
fn chunk_size(size: usize, segments: usize) -> usize {
    // The allocator rounds up to a power of two, so 64 KiB and a header would take 128 KiB.
    let power_of_two = (1 << size.max(1).ilog2()).min(MAX_CHUNK);
    if size > SPLIT_ABOVE && size.div_ceil(power_of_two) <= segments {
        power_of_two
    } else {
        size.clamp(1, MAX_CHUNK)
    }
}

/// One contiguous piece of a buffer, in the linear map.
///
/// # Invariants
///
/// `cpu`, `size` and `capacity` are the parts of a `KVec<u8>`, which this owns.
struct Chunk {
    cpu: *mut u8,
    size: usize,
    capacity: usize,
    dma: u64,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, these are the parts of a vector that we own.
        drop(unsafe { KVec::from_raw_parts(self.cpu, self.size, self.capacity) });
    }
}

/// # Invariants
///
/// The chunks are mapped for `device` while this is in the device's [`Mappings`], and in no other
/// list. Only the one [`Buffer`] that refers to it reads or writes the chunks' bytes.
#[pin_data]
struct Memory {
    #[pin]
    links: ListLinks,
    device: *mut sys::ib_device,
    chunks: KVec<Chunk>,
}

// SAFETY: Any thread may unmap and free the chunks.
unsafe impl Send for Memory {}
// SAFETY: Shared access reads only addresses and sizes, which never change.
unsafe impl Sync for Memory {}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Memory { untracked; }
}
impl_list_item! {
    impl ListItem<0> for Memory { using ListLinks { self.links }; }
}

impl Memory {
    /// Leaves the bytes alone, which the CPU may be using.
    ///
    /// # Safety
    ///
    /// The chunks must be mapped and not posted, and the device must be usable.
    unsafe fn unmap(&self) {
        for chunk in &self.chunks {
            // SAFETY: The caller promises that this mapping exists and is idle.
            unsafe { sys::ferry_shim_dma_unmap_without_sync(self.device, chunk.dma, chunk.size) };
        }
    }
}

/// All that is mapped for one device.
///
/// # Invariants
///
/// The device is usable while the list is not empty. Memory is unmapped under the lock, as it
/// leaves the list, so that a device's removal cannot overtake the unmapping.
#[pin_data]
pub(super) struct Mappings {
    #[pin]
    list: SpinLockIrq<List<Memory>>,
}

impl Mappings {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            list <- new_spinlock_irq!(List::new(), "Mappings::list"),
        })
    }

    /// # Safety
    ///
    /// None of the buffers may be posted.
    pub(super) unsafe fn unmap_all(&self) {
        loop {
            let mut list = self.list.lock();
            let Some(memory) = list.pop_front() else {
                return;
            };
            // SAFETY: It was in the list, whose lock is still held, and nothing is posted.
            unsafe { memory.unmap() };
        }
    }
}

/// Syncs a mapped range for the CPU or for the device.
type SyncFn = unsafe extern "C" fn(*mut sys::ib_device, u64, usize);

/// A contiguous part of a buffer, as the CPU and the device see it.
pub(super) struct Segment {
    pub(super) cpu: *mut u8,
    pub(super) dma: u64,
    pub(super) len: usize,
}

/// Memory that one device can send from and receive into.
///
/// Whoever holds it may read and write it. It stays valid after the device is removed, and may be
/// dropped in any context.
///
/// # Invariants
///
/// `len` is at most the size. Unless a queue pair holds the buffer, the device leaves it alone. One
/// that a failed device may still use is leaked, so that the damage stays within its own bytes.
pub struct Buffer {
    memory: Arc<Memory>,
    device: Arc<Device>,
    len: usize,
}

impl Buffer {
    /// Allocates `size` zeroed bytes in at most `segments` chunks. The length starts at 0.
    pub(crate) fn new(claim: &Claim, size: usize, segments: usize, flags: Flags) -> Result<Self> {
        if Self::chunk_count(size, segments) > segments {
            return Err(EMSGSIZE);
        }
        Self::in_chunks(claim, size, chunk_size(size, segments), flags)
    }

    /// `step` is the size of all but the last chunk.
    pub(super) fn in_chunks(claim: &Claim, size: usize, step: usize, flags: Flags) -> Result<Self> {
        let step = step.max(1);
        let count = size.div_ceil(step);
        let device = claim.as_raw();
        let chunks = KVec::with_capacity(count, flags)?;
        let memory = try_pin_init!(Memory {
            links <- ListLinks::new(),
            device,
            chunks,
        });
        let mut memory = UniqueArc::pin_init(memory, flags)?;

        let mapped = (0..size).step_by(step).try_for_each(|offset| {
            // SAFETY: The claim keeps the device usable.
            let chunk = unsafe { map_chunk(device, step.min(size - offset), flags) }?;
            // There is room, so this cannot fail.
            Ok(memory.as_mut().project().chunks.push(chunk, flags)?)
        });
        if let Err(error) = mapped {
            // SAFETY: Every chunk so far is mapped and new, and the claim keeps the device usable.
            unsafe { memory.unmap() };
            return Err(error);
        }

        let listed = ListArc::from(memory);
        let memory = listed.clone_arc();
        // INVARIANT: The claim makes removal wait, and so find this memory in the list.
        claim.mappings.list.lock().push_back(listed);
        Ok(Self {
            memory,
            device: claim.device().clone(),
            len: 0,
        })
    }

    /// How many chunks [`Buffer::new`] makes of `size` bytes.
    pub(crate) fn chunk_count(size: usize, segments: usize) -> usize {
        size.div_ceil(chunk_size(size, segments))
    }

    /// How many bytes it has room for.
    pub fn size(&self) -> usize {
        self.memory.chunks.iter().map(|chunk| chunk.size).sum()
    }

    /// How many bytes a send takes from it, or a receive left in it.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Sets the length. Fails with `EMSGSIZE` if that is more than the size.
    pub fn set_len(&mut self, len: usize) -> Result {
        if len > self.size() {
            return Err(EMSGSIZE);
        }
        self.len = len;
        Ok(())
    }

    /// The contiguous parts of `range`, as far as that lies within the length.
    pub fn slices(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        self.segments(range).map(|segment| {
            // SAFETY: The segment lies in an initialized chunk. The device is not using it, since a
            // queue pair lends out no buffer that it holds, and we have shared access.
            unsafe { slice::from_raw_parts(segment.cpu.cast_const(), segment.len) }
        })
    }

    /// As [`Buffer::slices`], for writing.
    pub fn slices_mut(&mut self, range: Range<usize>) -> impl Iterator<Item = &mut [u8]> {
        self.segments(range).map(|segment| {
            // SAFETY: As in `slices`. Our access is exclusive, and segments do not overlap.
            unsafe { slice::from_raw_parts_mut(segment.cpu, segment.len) }
        })
    }

    /// Fills `out` from `offset` on. Fails with `EMSGSIZE` if the buffer's length is too short.
    pub fn read_at(&self, offset: usize, mut out: &mut [u8]) -> Result {
        for part in self.slices(offset..offset.saturating_add(out.len())) {
            let (head, rest) = out.split_at_mut_checked(part.len()).ok_or(EMSGSIZE)?;
            head.copy_from_slice(part);
            out = rest;
        }
        out.is_empty().then_some(()).ok_or(EMSGSIZE)
    }

    /// Adds `data` at the end. Fails with `EMSGSIZE`, and changes nothing, if it does not fit.
    pub fn append(&mut self, data: &[u8]) -> Result {
        let start = self.len;
        self.set_len(start.saturating_add(data.len()))?;
        self.write_at(start, data)
    }

    /// Overwrites from `offset` on. Fails with `EMSGSIZE` if the buffer's length is too short.
    pub fn write_at(&mut self, offset: usize, mut data: &[u8]) -> Result {
        for part in self.slices_mut(offset..offset.saturating_add(data.len())) {
            let (head, rest) = data.split_at_checked(part.len()).ok_or(EMSGSIZE)?;
            part.copy_from_slice(head);
            data = rest;
        }
        data.is_empty().then_some(()).ok_or(EMSGSIZE)
    }

    /// Sets the length to 0.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// The device has not given it back, so it is never unmapped or freed.
    pub(super) fn leak(&self) {
        // SAFETY: The memory is in its device's list or in none.
        let listed = unsafe { self.device.mappings.list.lock().remove(&self.memory) };
        if let Some(memory) = listed {
            self.device.count_leaked_bytes(self.size());
            core::mem::forget(memory);
        }
    }

    pub(crate) fn is_for(&self, device: &Arc<Device>) -> bool {
        Arc::ptr_eq(&self.device, device)
    }

    pub(super) fn segments(&self, range: Range<usize>) -> impl Iterator<Item = Segment> + '_ {
        let end = range.end.min(self.len);
        let mut next = 0;
        self.memory.chunks.iter().filter_map(move |chunk| {
            let start = next;
            next += chunk.size;
            let from = range.start.max(start);
            let len = end.min(next).checked_sub(from).filter(|&len| len > 0)?;
            Some(Segment {
                cpu: chunk.cpu.wrapping_add(from - start),
                dma: chunk.dma.wrapping_add((from - start) as u64),
                len,
            })
        })
    }

    /// Makes the bytes within the length visible to the device.
    pub(super) fn sync_for_device(&mut self, claim: &Claim) {
        self.sync(claim, sys::ferry_shim_dma_sync_for_device);
    }

    /// Makes the bytes within the length visible to the CPU.
    pub(super) fn sync_for_cpu(&mut self, claim: &Claim) {
        self.sync(claim, sys::ferry_shim_dma_sync_for_cpu);
    }

    /// Syncs memory that is never lent out as a slice, in any context.
    pub(super) fn sync_shared(&self, range: Range<usize>, how: SyncFn) {
        let _list = self.device.mappings.list.lock();
        // Unmapping comes after this is set, and takes the lock.
        if !self.device.is_removed() {
            for segment in self.segments(range) {
                // SAFETY: The buffer is still mapped, and so its device usable.
                unsafe { how(self.memory.device, segment.dma, segment.len) };
            }
        }
    }

    fn sync(&mut self, claim: &Claim, how: SyncFn) {
        if self.is_for(claim.device()) {
            for segment in self.segments(0..usize::MAX) {
                // SAFETY: Under a claim on its device, the buffer is still mapped. We have
                // exclusive access to the bytes.
                unsafe { how(claim.as_raw(), segment.dma, segment.len) };
            }
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut list = self.device.mappings.list.lock();
        // SAFETY: The memory is in its device's list or, after removal or a leak, in none.
        if let Some(memory) = unsafe { list.remove(&self.memory) } {
            // SAFETY: It was in the list, whose lock is still held. A queue pair drops no buffer
            // that the device may be using.
            unsafe { memory.unmap() };
        }
    }
}

/// Allocates and maps a chunk, which is left to the CPU.
///
/// # Safety
///
/// `device` must be usable.
unsafe fn map_chunk(device: *mut sys::ib_device, size: usize, flags: Flags) -> Result<Chunk> {
    let (cpu, size, capacity) = KVec::<u8>::zeroed(size, flags)?.into_raw_parts();
    // INVARIANT: The parts come from a vector.
    let mut chunk = Chunk {
        cpu,
        size,
        capacity,
        dma: 0,
    };
    // SAFETY: The device is usable, and kmalloc memory may be mapped.
    unsafe {
        chunk.dma = sys::ferry_shim_dma_map(device, cpu.cast(), size);
        to_result(sys::ferry_shim_dma_mapping_error(device, chunk.dma))?;
        sys::ferry_shim_dma_sync_for_cpu(device, chunk.dma, size);
    }
    Ok(chunk)
}

#[kunit_tests(ferry_dma)]
mod tests {
    use super::*;

    #[test]
    fn a_header_does_not_double_the_allocation() {
        assert_eq!(chunk_size(65536 + 20, 4), 65536);
        assert_eq!(chunk_size(65536 + 20, 1), 65536 + 20);
    }

    #[test]
    fn small_buffers_are_one_chunk() {
        assert_eq!(chunk_size(0, 4), 1);
        assert_eq!(chunk_size(84, 4), 84);
    }

    #[test]
    fn chunks_are_bounded() {
        assert_eq!(chunk_size(1 << 20, 4), MAX_CHUNK);
        assert_eq!(chunk_size(1 << 20, 1), MAX_CHUNK);
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Memory that is mapped for a device once, and unmapped at the latest when that is removed.

use crate::sys;
use core::{
    cell::Cell,
    ops::Range,
    ptr, //
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    dma::DataDirection,
    error::to_result,
    list::{
        impl_list_arc_safe,
        impl_list_item,
        List,
        ListArc,
        ListLinks, //
    },
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq,
        UniqueArc, //
    }, //
};

/// One contiguous piece of memory, in the linear map.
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

/// A contiguous part of some memory, as the CPU and the device see it.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub(super) cpu: *mut u8,
    pub(super) dma: u64,
    pub(super) len: usize,
}

impl Segment {
    #[inline(always)]
    fn part(self, offset: usize, len: usize) -> Self {
        Self {
            cpu: self.cpu.wrapping_add(offset),
            dma: self.dma.wrapping_add(offset as u64),
            len,
        }
    }
}

pub(super) struct Segments<'a>(&'a Memory, Range<usize>);

impl Iterator for Segments<'_> {
    type Item = Segment;

    #[inline(always)]
    fn next(&mut self) -> Option<Segment> {
        let Self(memory, range) = self;
        (range.start < range.end).then_some(())?;
        let segment = memory
            .in_first_chunk(range)
            .or_else(|| memory.first_of(range))?;
        range.start = range.start.wrapping_add(segment.len);
        Some(segment)
    }
}

/// Who is to use the bytes next.
#[derive(Clone, Copy)]
pub(super) enum SyncFor {
    Cpu,
    Device,
}

/// # Invariants
///
/// The chunks have `size` bytes or more, and all but the last have those of `first`. They are mapped
/// while this is in the list of `mappings`, and it is in no other.
#[pin_data]
pub(super) struct Memory {
    /// For the one buffer that owns it, which is thus a single pointer.
    pub(super) len: Cell<usize>,
    pub(super) first: Segment,
    pub(super) size: usize,
    pub(super) mappings: Arc<Mappings>,
    pub(super) direction: DataDirection,
    pub(super) needs_sync: bool,
    chunks: KVec<Chunk>,
    #[pin]
    links: ListLinks,
}

// SAFETY: Any thread may unmap and free the chunks.
unsafe impl Send for Memory {}
// SAFETY: Only the buffer that owns it uses `len`, and writes it with exclusive access. Nothing else
// changes but `links`, under the list's lock.
unsafe impl Sync for Memory {}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Memory { untracked; }
}

impl_list_item! {
    impl ListItem<0> for Memory { using ListLinks { self.links }; }
}

impl Memory {
    /// Allocates and maps `size` zeroed bytes, in chunks of `step`. They are left to the CPU.
    ///
    /// # Safety
    ///
    /// The device must be usable, and its [`Mappings::unmap_all`] must wait for this call.
    pub(super) unsafe fn new(
        mappings: &Arc<Mappings>,
        (size, step): (usize, usize),
        direction: DataDirection,
    ) -> Result<Arc<Self>> {
        let (flags, mapped_size) = (GFP_KERNEL_ACCOUNT | __GFP_NOWARN, size.max(1));
        let chunks = KVec::with_capacity(mapped_size.div_ceil(step.max(1)), flags)?;
        let memory = try_pin_init!(Self {
            len: Cell::new(0),
            first: Segment { cpu: ptr::null_mut(), dma: 0, len: 0 },
            size,
            mappings: mappings.clone(),
            direction,
            needs_sync: false,
            chunks,
            links <- ListLinks::new(),
        });
        let mut memory = UniqueArc::pin_init(memory, flags)?;
        let mapped = (0..mapped_size)
            .step_by(step.max(1))
            .try_for_each(|offset| {
                let (cpu, size, capacity) =
                    KVec::<u8>::zeroed(step.min(mapped_size - offset), flags)?.into_raw_parts();
                // INVARIANT: The parts come from a vector.
                let mut chunk = Chunk {
                    cpu,
                    size,
                    capacity,
                    dma: 0,
                };
                let (this, device) = (memory.as_mut().project(), mappings.device);
                // SAFETY: The device is usable, and kmalloc memory may be mapped.
                unsafe {
                    chunk.dma = sys::ferry_shim_dma_map(device, cpu.cast(), size, direction.into());
                    to_result(sys::ferry_shim_dma_mapping_error(device, chunk.dma))?;
                    sys::ferry_shim_dma_sync_for_cpu(device, chunk.dma, size, direction.into());
                    *this.needs_sync |= sys::ferry_shim_dma_need_sync(device, chunk.dma);
                }
                if offset == 0 {
                    *this.first = Segment {
                        cpu,
                        dma: chunk.dma,
                        len: size,
                    };
                }
                // There is room, so this cannot fail.
                Ok(this.chunks.push(chunk, flags)?)
            });
        if let Err(error) = mapped {
            // SAFETY: Every chunk so far is mapped and new, and the device is usable.
            unsafe { memory.unmap() };
            return Err(error);
        }
        let listed = ListArc::from(memory);
        let memory = listed.clone_arc();
        // INVARIANT: Removal waits for the caller, and so finds this memory in the list.
        mappings.list.lock().push_back(listed);
        Ok(memory)
    }

    /// The contiguous parts of `range`, as far as that lies within the chunks.
    #[inline(always)]
    pub(super) fn segments(&self, range: Range<usize>) -> Segments<'_> {
        Segments(self, range)
    }

    /// `range`, if that lies in the first chunk, as all but large ones do.
    #[inline(always)]
    pub(super) fn in_first_chunk(&self, range: &Range<usize>) -> Option<Segment> {
        (range.start <= range.end && range.end <= self.first.len)
            .then(|| self.first.part(range.start, range.end - range.start))
    }

    /// The first part of `range`, which is not empty.
    fn first_of(&self, range: &Range<usize>) -> Option<Segment> {
        let &Chunk {
            cpu,
            dma,
            size: len,
            ..
        } = self.chunks.get(range.start.checked_div(self.first.len)?)?;
        let within = range.start % self.first.len;
        let left = len.checked_sub(within).filter(|&left| left > 0)?;
        Some(Segment { cpu, dma, len }.part(within, left.min(range.len())))
    }

    /// # Safety
    ///
    /// It must be mapped. For the CPU, no reference to bytes that the device has written may exist.
    pub(super) unsafe fn sync(&self, range: Range<usize>, user: SyncFor) {
        let sync = match user {
            SyncFor::Cpu => sys::ferry_shim_dma_sync_for_cpu,
            SyncFor::Device => sys::ferry_shim_dma_sync_for_device,
        };
        for segment in self.segments(range) {
            // SAFETY: The segment is part of a mapping that has this direction.
            unsafe {
                sync(
                    self.mappings.device,
                    segment.dma,
                    segment.len,
                    self.direction.into(),
                )
            };
        }
    }

    /// As [`Memory::sync`], with no claim on the device. Interrupts are off for one chunk at a time.
    ///
    /// # Safety
    ///
    /// No reference to the bytes may exist.
    pub(super) unsafe fn sync_if_mapped(&self, range: Range<usize>, user: SyncFor) {
        let mut start = range.start;
        for segment in self.segments(range).take_while(|_| self.needs_sync) {
            let _list = self.mappings.list.lock();
            if self.mappings.closed.load(Relaxed) {
                return;
            }
            // SAFETY: Unmapping comes after `closed` is set, and takes the lock.
            unsafe { self.sync(start..start + segment.len, user) };
            start += segment.len;
        }
    }

    /// Leaves the bytes alone, which the CPU may be using.
    ///
    /// # Safety
    ///
    /// The chunks must be mapped and not posted, and the device must be usable.
    unsafe fn unmap(&self) {
        let (device, direction) = (self.mappings.device, self.direction.into());
        for chunk in &self.chunks {
            // SAFETY: The caller promises that this mapping exists and is idle.
            unsafe {
                sys::ferry_shim_dma_unmap_without_sync(device, chunk.dma, chunk.size, direction)
            };
        }
    }

    /// Unmaps it, unless that has been done or it is leaked.
    ///
    /// # Safety
    ///
    /// The device must not be using it.
    pub(super) unsafe fn release(&self) {
        let mut list = self.mappings.list.lock();
        // SAFETY: By the type invariant it is in that list or in none.
        if unsafe { list.remove(self) }.is_some() {
            // SAFETY: It was in the list, whose lock is still held, and the caller promises the rest.
            unsafe { self.unmap() };
        }
    }

    /// It is never unmapped or freed. Returns how many bytes that adds to the leaks.
    pub(super) fn leak(&self) -> usize {
        // SAFETY: By the type invariant it is in that list or in none.
        let listed = unsafe { self.mappings.list.lock().remove(self) };
        listed.map(core::mem::forget).map_or(0, |()| self.size)
    }
}

/// All that is mapped for one device.
///
/// # Invariants
///
/// `device` is usable while the list is not empty. Memory is unmapped under the lock, as it leaves
/// the list, so that a device's removal cannot overtake the unmapping.
#[pin_data]
pub(super) struct Mappings {
    device: *mut sys::ib_device,
    /// Set as the device's removal begins, and `closed` as that ends.
    pub(super) removed: Atomic<bool>,
    closed: Atomic<bool>,
    #[pin]
    list: SpinLockIrq<List<Memory>>,
}

// SAFETY: The DMA API may be called from any thread.
unsafe impl Send for Mappings {}
// SAFETY: The list is locked, and the pointer never changes.
unsafe impl Sync for Mappings {}

impl Mappings {
    pub(super) fn new(device: *mut sys::ib_device) -> Result<Arc<Self>> {
        let mappings = pin_init!(Self {
            device,
            removed: Atomic::new(false),
            closed: Atomic::new(false),
            list <- new_spinlock_irq!(List::new(), "Mappings::list"),
        });
        Arc::pin_init(mappings, GFP_KERNEL)
    }

    /// # Safety
    ///
    /// None of the memory may be posted.
    pub(super) unsafe fn unmap_all(&self) {
        self.closed.store(true, Relaxed);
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

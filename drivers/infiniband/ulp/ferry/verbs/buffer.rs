// SPDX-License-Identifier: GPL-2.0

//! Buffers, which pass back and forth between the CPU and a device.

use super::{
    dma::{
        Memory,
        Segment,
        SyncFor, //
    },
    Claim,
    Device, //
};
use core::{
    iter,
    ops::Range,
    slice, //
};
use kernel::{
    dma::DataDirection,
    page::PAGE_SIZE,
    prelude::*,
    sizes::SZ_256K,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

/// The largest contiguous piece of a buffer, which is also the most that a bounce buffer holds.
pub(crate) const MAX_CHUNK: usize = SZ_256K;

/// Below this, an extra segment costs more than the allocator's rounding wastes.
const SPLIT_ABOVE: usize = 1024;

/// The page allocator keeps trying for a piece of up to this size, and soon gives up on a larger one.
const SURE_CHUNK: usize = PAGE_SIZE << 3;

/// The best size for all but the last chunk of a buffer that may have `segments` chunks.
fn chunk_size(size: usize, segments: usize) -> usize {
    // The allocator rounds up to a power of two, so 64 KiB and a header would take 128 KiB.
    let power_of_two = (1 << size.max(1).ilog2()).min(MAX_CHUNK);
    if size > SPLIT_ABOVE && size.div_ceil(power_of_two) <= segments {
        power_of_two
    } else {
        size.clamp(1, MAX_CHUNK)
    }
}

/// No step is 0, but the compiler cannot see that, and would add a panic.
fn chunks_of(step: usize, size: usize) -> usize {
    size.div_ceil(step.max(1))
}

/// `best`, and then the smaller sizes to make do with on a host whose memory is fragmented.
fn sizes_from(best: usize) -> impl Iterator<Item = usize> {
    iter::successors(Some(best), |&size| {
        (size > SURE_CHUNK).then(|| size.next_power_of_two() / 2)
    })
}

/// The chunk sizes to try in turn, on a connection whose buffers have up to `largest` bytes. There are
/// none if `segments` is too few.
fn chunk_sizes((size, largest): (usize, usize), segments: usize) -> impl Iterator<Item = usize> {
    // Segments that are only there for a shortage must not split a buffer at other times.
    let usual = chunks_of(chunk_size(largest, segments), largest);
    sizes_from(chunk_size(size, usual)).take_while(move |&step| chunks_of(step, size) <= segments)
}

/// Goes on to the next of `sizes` for as long as memory is short.
fn first_to_fit<T>(
    sizes: impl Iterator<Item = usize>,
    mut allocate: impl FnMut(usize) -> Result<T>,
) -> Result<T> {
    let mut result = Err(EMSGSIZE);
    for size in sizes {
        result = allocate(size);
        if !matches!(result, Err(ENOMEM)) {
            break;
        }
    }
    result
}

/// Memory that one device can send from and receive into.
///
/// Whoever holds it may read and write it. It stays valid after the device is removed, and may be
/// dropped in any context.
///
/// # Invariants
///
/// It is the one owner of its memory, whose `len` is at most the size. Unless a queue holds the
/// buffer, the device leaves it alone. One that a failed device may still use is leaked, so that
/// the damage stays within its own bytes.
pub struct Buffer(pub(super) Arc<Memory>);

impl Buffer {
    /// Allocates `size` zeroed bytes in at most `segments` chunks. The length starts at 0.
    pub(crate) fn new(
        claim: &Claim,
        size: usize,
        segments: usize,
        direction: DataDirection,
    ) -> Result<Self> {
        Self::among(claim, (size, size), segments, direction)
    }

    /// As [`Buffer::new`], where `segments` was chosen for buffers of `largest` bytes.
    pub(crate) fn among(
        claim: &Claim,
        (size, largest): (usize, usize),
        segments: usize,
        direction: DataDirection,
    ) -> Result<Self> {
        first_to_fit(chunk_sizes((size, largest), segments), |step| {
            Self::in_chunks(claim, size, step, direction)
        })
    }

    /// As [`Buffer::among`], but never in smaller chunks: a module is promised where they end.
    pub(crate) fn for_module(
        claim: &Claim,
        (size, largest): (usize, usize),
        segments: usize,
    ) -> Result<Self> {
        let step = chunk_sizes((size, largest), segments).next();
        Self::in_chunks(
            claim,
            size,
            step.ok_or(EMSGSIZE)?,
            DataDirection::Bidirectional,
        )
    }

    /// Has `allocate` make something with one chunk of `size` bytes, or with a smaller one if it must.
    pub(crate) fn with_chunk_of_up_to<T>(
        size: usize,
        allocate: impl FnMut(usize) -> Result<T>,
    ) -> Result<T> {
        first_to_fit(sizes_from(size), allocate)
    }

    /// `step` is the size of all but the last chunk.
    pub(super) fn in_chunks(
        claim: &Claim,
        size: usize,
        step: usize,
        direction: DataDirection,
    ) -> Result<Self> {
        // SAFETY: The claim keeps the device usable, and makes its removal wait.
        unsafe { Memory::new(&claim.mappings, (size, step), direction) }.map(Self)
    }

    /// The most chunks that [`Buffer::new`] makes of `size` bytes.
    pub(crate) fn chunk_count(size: usize, segments: usize) -> usize {
        let smallest = chunk_sizes((size, size), segments).last();
        chunks_of(smallest.unwrap_or(MAX_CHUNK), size)
    }

    /// How many bytes it has room for.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// How many bytes a send takes from it, or a receive left in it.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len.get()
    }

    /// Whether the length is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Sets the length. Fails with `EMSGSIZE` if that is more than the size.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result {
        (len <= self.size())
            .then(|| self.0.len.set(len))
            .ok_or(EMSGSIZE)
    }

    /// The contiguous parts of `range`, as far as that lies within the length.
    #[inline]
    pub fn slices(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        self.segments(range).map(|segment| {
            // SAFETY: The segment lies in an initialized chunk. The device is not using it, since a
            // queue lends out no buffer that is posted, and we have shared access.
            unsafe { slice::from_raw_parts(segment.cpu.cast_const(), segment.len) }
        })
    }

    /// The bytes in `range`, if they lie within the length and in the first chunk.
    #[inline(always)]
    pub(crate) fn slice(&self, range: Range<usize>) -> Option<&[u8]> {
        let segment = self
            .0
            .in_first_chunk(&range)
            .filter(|_| range.end <= self.len())?;
        // SAFETY: As in `slices`.
        Some(unsafe { slice::from_raw_parts(segment.cpu.cast_const(), segment.len) })
    }

    /// As [`Buffer::slices`], for writing.
    #[inline]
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
        let start = self.len();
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
    #[inline]
    pub fn clear(&mut self) {
        self.0.len.set(0);
    }

    #[inline]
    pub(crate) fn is_for(&self, device: &Device) -> bool {
        Arc::ptr_eq(&self.0.mappings, &device.mappings)
    }

    /// Fails with `ENODEV` if its own device has gone, and with `EINVAL` if that is another one.
    #[inline]
    pub(crate) fn check_for(&self, device: &Device) -> Result {
        match self.is_for(device) {
            true => Ok(()),
            false if self.0.mappings.removed.load(Relaxed) => Err(ENODEV),
            false => Err(EINVAL),
        }
    }

    /// Whether the bytes within the length are in one chunk.
    #[inline]
    pub(crate) fn is_contiguous(&self) -> bool {
        self.len() <= self.0.first.len
    }

    #[inline]
    pub(super) fn segments(&self, range: Range<usize>) -> impl Iterator<Item = Segment> + '_ {
        self.0.segments(range.start..range.end.min(self.len()))
    }

    /// Passes the bytes within the length on, where the platform needs that.
    #[inline]
    pub(super) fn sync(&mut self, claim: &Claim, user: SyncFor) {
        if self.0.needs_sync && self.is_for(claim) {
            // SAFETY: Under a claim on its device it is still mapped, and our access is exclusive.
            unsafe { self.0.sync(0..self.len(), user) };
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: A queue leaks each buffer that the device may be using before it drops it.
        unsafe { self.0.release() };
    }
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
    fn smaller_chunks_stay_within_the_segments() {
        let (size, sizes) = (4 * SURE_CHUNK, |size, most| chunk_sizes((size, size), most));
        assert!(sizes(size, 9).eq([size, size / 2, size / 4]));
        assert!(sizes(size, 3).eq([size, size / 2]));
        assert!(sizes(size + 20, 2).eq([size]));
        assert_eq!(sizes(MAX_CHUNK + 1, 1).count(), 0);
    }

    #[test]
    fn spare_segments_split_nothing() {
        assert!(chunk_sizes((1500, 65536), 2).eq([1500]));
    }

    #[test]
    fn chunks_are_bounded() {
        assert_eq!(chunk_size(1 << 20, 4), MAX_CHUNK);
        assert_eq!(chunk_size(1 << 20, 1), MAX_CHUNK);
    }
}

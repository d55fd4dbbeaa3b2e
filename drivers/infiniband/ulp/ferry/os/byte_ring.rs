// SPDX-License-Identifier: GPL-2.0

//! A ring of bytes whose two ends can be used at once, with no lock.
//!
//! Bytes have positions that only rise. The producer lends those that are free, and the consumer
//! those that are filled, so a copy from or to userspace needs no bounce.

use core::{
    cell::UnsafeCell,
    ops::Range,
    slice, //
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        Arc, //
    }, //
};

/// # Invariants
///
/// `bytes` has a power of two of initialized bytes, and `released <= filled <= released + size`.
/// The one consumer alone uses those of `released..filled`, and alone raises `released`. The one
/// producer alone uses the others, and alone raises `filled`.
struct Shared {
    bytes: KVVec<UnsafeCell<u8>>,
    released: Atomic<u64>,
    filled: Atomic<u64>,
}

// SAFETY: By the type invariant no byte is used by both ends, and one passes from end to end by a
// releasing store and an acquiring load.
unsafe impl Sync for Shared {}

impl Shared {
    /// The cells of as much of `range` as lies within `bounds`, which span the ring at most. There
    /// are none if it starts elsewhere.
    #[inline(always)]
    fn cells(&self, range: Range<u64>, bounds: Range<u64>) -> [&[UnsafeCell<u8>]; 2] {
        if range.start < bounds.start {
            return [&[], &[]];
        }
        let len = range.end.min(bounds.end).saturating_sub(range.start) as usize;
        let start = range.start as usize & self.bytes.len().wrapping_sub(1);
        let (wrapped, front) = self.bytes.split_at_checked(start).unwrap_or_default();
        match front.get(..len) {
            Some(whole) => [whole, &[]],
            None => [front, wrapped.get(..len - front.len()).unwrap_or_default()],
        }
    }
}

/// Makes one of `size` zeros, which must be a power of two. Sleeps, as dropping its last end may.
pub(crate) fn byte_ring(size: usize) -> Result<(Producer, Consumer)> {
    size.is_power_of_two().then_some(()).ok_or(EINVAL)?;
    let zeros = KVVec::<u8>::zeroed(size, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
    let (start, len, capacity) = zeros.into_raw_parts();
    // INVARIANT: Nothing is filled, and the two ends are made below.
    let shared = Shared {
        // SAFETY: These are the parts of a vector, and a cell has the layout of its value.
        bytes: unsafe { KVVec::from_raw_parts(start.cast(), len, capacity) },
        released: Atomic::new(0),
        filled: Atomic::new(0),
    };
    let shared = Arc::new(shared, GFP_KERNEL_ACCOUNT)?;
    Ok((Producer(shared.clone()), Consumer(shared)))
}

pub(crate) struct Producer(Arc<Shared>);

impl Producer {
    #[inline(always)]
    fn free(&self) -> Range<u64> {
        let size = self.0.bytes.len() as u64;
        self.0.filled.load(Relaxed)..self.0.released.load(Acquire).saturating_add(size)
    }

    /// The bytes of `range`, as far as they are free. They keep what was written to them.
    #[inline]
    pub(crate) fn parts_mut(&mut self, range: Range<u64>) -> [&mut [u8]; 2] {
        let lend = |cells: &[UnsafeCell<u8>]| {
            // SAFETY: Free bytes are ours alone, and stay free while `self` is borrowed. The two
            // parts do not overlap.
            unsafe { slice::from_raw_parts_mut(UnsafeCell::raw_get(cells.as_ptr()), cells.len()) }
        };
        let [first, second] = self.0.cells(range, self.free());
        [lend(first), lend(second)]
    }

    /// Passes the free bytes before `position` to the consumer.
    #[inline]
    pub(crate) fn fill_to(&mut self, position: u64) {
        let free = self.free();
        // INVARIANT: It stays within what was free.
        (self.0.filled).store(position.min(free.end).max(free.start), Release);
    }
}

pub(crate) struct Consumer(Arc<Shared>);

impl Consumer {
    #[inline(always)]
    fn filled(&self) -> Range<u64> {
        self.0.released.load(Relaxed)..self.0.filled.load(Acquire)
    }

    /// The bytes of `range`, as far as they are filled.
    #[inline]
    pub(crate) fn parts(&self, range: Range<u64>) -> [&[u8]; 2] {
        let lend = |cells: &[UnsafeCell<u8>]| {
            // SAFETY: Nobody writes filled bytes, and they stay filled while `self` is borrowed.
            unsafe { slice::from_raw_parts(cells.as_ptr().cast(), cells.len()) }
        };
        let [first, second] = self.0.cells(range, self.filled());
        [lend(first), lend(second)]
    }

    /// Passes the filled bytes before `position` back to the producer.
    #[inline]
    pub(crate) fn release_to(&mut self, position: u64) {
        let filled = self.filled();
        // INVARIANT: It stays within what was filled.
        (self.0.released).store(position.min(filled.end).max(filled.start), Release);
    }
}

#[kunit_tests(ferry_byte_ring)]
mod tests {
    use super::*;

    #[test]
    fn each_end_gets_only_its_own_bytes() -> Result {
        let (mut producer, mut consumer) = byte_ring(8)?;
        producer.parts_mut(0..6)[0].copy_from_slice(b"abcdef");
        assert!(consumer.parts(0..6)[0].is_empty());
        producer.fill_to(6);
        assert!(producer.parts_mut(5..8)[0].is_empty());
        assert_eq!(producer.parts_mut(6..20).map(|part| part.len()), [2, 0]);
        consumer.release_to(4);
        assert!(consumer.parts(3..6)[0].is_empty());
        let [first, second] = producer.parts_mut(6..20);
        first.copy_from_slice(b"gh");
        second.copy_from_slice(b"ijkl");
        producer.fill_to(u64::MAX);
        assert_eq!(consumer.parts(4..u64::MAX), [b"efgh", b"ijkl"]);
        consumer.release_to(u64::MAX);
        assert_eq!(producer.parts_mut(12..99).map(|part| part.len()), [4, 4]);
        Ok(())
    }
}

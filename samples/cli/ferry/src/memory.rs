// SPDX-License-Identifier: GPL-2.0

//! Memory that a device may change at any time.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::{fence, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use rustix::mm::{MapFlags, ProtFlags};

use crate::operation::Operation;
use crate::{Error, Result};

const WORD: usize = size_of::<u64>();

/// Memory to [register](crate::Connection::register). A clone names the same bytes.
///
/// It is only copied in and out, since a slice would promise that nothing else writes it. A copy
/// that overlaps a peer's WRITE gets some old bytes and some new ones.
#[derive(Clone, Debug)]
pub struct Memory(Arc<Pages>);

#[derive(Debug)]
struct Pages {
    start: *mut u8,
    length: usize,
    mapped_here: bool,
    /// Keeps this program's threads from racing each other.
    copying: RwLock<()>,
}

// SAFETY: The bytes belong to no thread.
unsafe impl Send for Pages {}
// SAFETY: Every access to the bytes holds `copying`.
unsafe impl Sync for Pages {}

impl Memory {
    /// Maps `length` zeroed bytes at the start of a page. A forked child shares them.
    pub fn new(length: usize) -> Result<Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // Shared, since a private page that is pinned for reading before its first write is the
        // kernel's zero page, and the device would never see what we then store.
        // SAFETY: The kernel chooses the address, so nothing is replaced.
        let start = unsafe {
            rustix::mm::mmap_anonymous(ptr::null_mut(), length, protection, MapFlags::SHARED)
        }
        .map_err(|errno| Error::new(Operation::Map(length), errno))?;
        Ok(Self::wrap(start.cast(), length, true))
    }

    /// Maps the start of `file`. An access to what has been cut off it would end the process.
    pub(crate) fn of_file(file: BorrowedFd, length: usize) -> rustix::io::Result<Self> {
        let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED);
        let start =
            // SAFETY: The kernel chooses the address, so nothing is replaced.
            unsafe { rustix::mm::mmap(ptr::null_mut(), length, protection, flags, file, 0) }?;
        Ok(Self::wrap(start.cast(), length, true))
    }

    /// Uses the caller's own memory, at any alignment.
    ///
    /// # Safety
    ///
    /// The bytes must be initialised, readable and writable. They must stay so, and no reference
    /// to them may exist, until every clone of the result is dropped, every region in it is
    /// revoked, and every operation on those has ended. [`std::mem::forget`] revokes nothing.
    pub unsafe fn from_raw_parts(start: *mut u8, length: usize) -> Self {
        Self::wrap(start, length, false)
    }

    fn wrap(start: *mut u8, length: usize, mapped_here: bool) -> Self {
        Self(Arc::new(Pages {
            start,
            length,
            mapped_here,
            copying: RwLock::new(()),
        }))
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.0.length
    }

    /// Where it starts in this process.
    pub fn address(&self) -> u64 {
        self.0.start.expose_provenance() as u64
    }

    /// Fills `buffer` from `offset` on.
    ///
    /// # Panics
    ///
    /// If that passes the end.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) {
        let (start, words) = self.locate(offset, buffer.len());
        let _copying = self
            .0
            .copying
            .read()
            .unwrap_or_else(PoisonError::into_inner);
        // On both sides, so that the caller can bracket the copy with checks of what has arrived.
        fence(Ordering::SeqCst);
        for index in (0..words.start).chain(words.end..buffer.len()) {
            // SAFETY: `locate` checked the range, and no thread of ours writes.
            buffer[index] = unsafe { start.add(index).read_volatile() };
        }
        let indices = words.clone().step_by(WORD);
        for (index, bytes) in indices.zip(buffer[words].chunks_exact_mut(WORD)) {
            // SAFETY: As above, and `locate` aligned the words.
            let word = unsafe { start.add(index).cast::<u64>().read_volatile() };
            bytes.copy_from_slice(&word.to_ne_bytes());
        }
        fence(Ordering::SeqCst);
    }

    /// Stores `data` from `offset` on, and touches no other byte.
    ///
    /// # Panics
    ///
    /// If that passes the end.
    pub fn write(&self, offset: usize, data: &[u8]) {
        let (start, words) = self.locate(offset, data.len());
        let _copying = self
            .0
            .copying
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        for index in (0..words.start).chain(words.end..data.len()) {
            // SAFETY: `locate` checked the range, and no other thread of ours copies.
            unsafe { start.add(index).write_volatile(data[index]) };
        }
        let indices = words.clone().step_by(WORD);
        for (index, bytes) in indices.zip(data[words].chunks_exact(WORD)) {
            let mut word = [0; WORD];
            word.copy_from_slice(bytes);
            // SAFETY: As above, and `locate` aligned the words.
            unsafe {
                start
                    .add(index)
                    .cast::<u64>()
                    .write_volatile(u64::from_ne_bytes(word))
            };
        }
        fence(Ordering::SeqCst);
    }

    /// The first byte of a copy, and which of its bytes make up whole aligned words.
    fn locate(&self, offset: usize, length: usize) -> (*mut u8, Range<usize>) {
        check_copy(offset, length, self.size());
        let start = self.0.start.wrapping_add(offset);
        let head = (start.addr().wrapping_neg() % WORD).min(length);
        (start, head..length - (length - head) % WORD)
    }
}

pub(crate) fn check_copy(offset: usize, length: usize, size: usize) {
    assert!(
        offset <= size && length <= size - offset,
        "{length} bytes at offset {offset} do not fit in {size}"
    );
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.mapped_here {
            // SAFETY: The mapping is ours, and nothing refers to it. Pinned pages outlive it.
            let _ = unsafe { rustix::mm::munmap(self.start.cast(), self.length) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_at_any_alignment_touches_only_its_bytes() {
        for offset in 0..9 {
            for length in 0..27 {
                let memory = Memory::new(40).unwrap();
                let data: Vec<u8> = (1..=length).collect();
                memory.write(offset, &data);
                let (mut all, mut expected) = ([0xff; 40], [0; 40]);
                expected[offset..][..data.len()].copy_from_slice(&data);
                memory.read(0, &mut all);
                assert_eq!(all, expected);
                memory.read(offset, &mut all[..data.len()]);
                assert_eq!(all[..data.len()], data);
            }
        }
    }

    #[test]
    #[should_panic(expected = "do not fit")]
    fn an_offset_cannot_wrap_around() {
        Memory::new(40).unwrap().read(usize::MAX, &mut [0; 2]);
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Memory in huge pages.

use std::ptr;

use ferry::Memory;
use rustix::mm::{mmap_anonymous, MapFlags, ProtFlags};

pub const HUGE_PAGE: usize = 2 << 20;

/// Returns `None` unless that many are free. They stay mapped until the process ends.
pub fn pages(count: usize) -> Option<Memory> {
    let (length, protection) = (count * HUGE_PAGE, ProtFlags::READ | ProtFlags::WRITE);
    let flags = MapFlags::SHARED | MapFlags::HUGETLB | MapFlags::HUGE_2MB | MapFlags::POPULATE;
    // SAFETY: The kernel chooses the address, so nothing is replaced.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), length, protection, flags) }.ok()?;
    // SAFETY: The bytes are zeroed and writable, are never unmapped, and nothing else refers to them.
    Some(unsafe { Memory::from_raw_parts(start.cast(), length) })
}

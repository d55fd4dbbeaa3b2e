// SPDX-License-Identifier: GPL-2.0

//! Memory that another driver exports as a dma-buf, such as a GPU's.
//!
//! [`Connection::register_dmabuf`](crate::Connection::register_dmabuf) takes its descriptor.

use std::ffi::c_void;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::{io, ptr};

use rustix::fs::{Mode, OFlags, SealFlags};
use rustix::ioctl::{opcode, Ioctl, IoctlOutput, Opcode};

use crate::{Errno, Memory};

/// `DMA_BUF_MAGIC`.
const FILE_SYSTEM: u32 = 0x444d_4142;

/// What a [`Region`](crate::Region) of a dma-buf has in place of [`Memory`]. Only the exporter knows how
/// the CPU may reach those bytes.
#[derive(Debug)]
pub struct DmaBuf(pub(crate) ());

/// Its size in bytes, or `None` if it is no dma-buf.
pub fn size(dmabuf: impl AsFd) -> Option<usize> {
    let is_one = rustix::fs::fstatfs(&dmabuf).ok()?.f_type as u32 == FILE_SYSTEM;
    let size = rustix::fs::fstat(&dmabuf).ok()?.st_size.try_into().ok()?;
    is_one.then_some(size)
}

/// Exports all of `memfd` through `/dev/udmabuf`, and also maps it.
///
/// It must allow sealing, and be whole pages long. It can never shrink afterwards.
pub fn from_memfd(memfd: impl AsFd) -> io::Result<(OwnedFd, Memory)> {
    let flags = OFlags::RDWR | OFlags::CLOEXEC;
    let device = rustix::fs::open("/dev/udmabuf", flags, Mode::empty())?;
    let size = usize::try_from(rustix::fs::fstat(&memfd)?.st_size).map_err(|_| Errno::FBIG)?;
    rustix::fs::fcntl_add_seals(&memfd, SealFlags::SHRINK)?;
    let request = Export {
        memfd: memfd.as_fd().as_raw_fd() as u32,
        flags: Export::CLOEXEC,
        offset: 0,
        size: size as u64,
    };
    // SAFETY: The request is one of that device's.
    let dmabuf = unsafe { rustix::ioctl::ioctl(device, request) }?;
    Ok((dmabuf, Memory::of_file(memfd.as_fd(), size)?))
}

/// `struct udmabuf_create`.
#[repr(C)]
struct Export {
    memfd: u32,
    flags: u32,
    offset: u64,
    size: u64,
}

impl Export {
    const CLOEXEC: u32 = 1;
}

// SAFETY: `UDMABUF_CREATE` only reads this structure, and returns a new descriptor.
unsafe impl Ioctl for Export {
    type Output = OwnedFd;

    const IS_MUTATING: bool = false;

    fn opcode(&self) -> Opcode {
        opcode::write::<Self>(b'u', 0x42)
    }

    fn as_ptr(&mut self) -> *mut c_void {
        ptr::from_mut(self).cast()
    }

    unsafe fn output_from_ptr(fd: IoctlOutput, _: *mut c_void) -> rustix::io::Result<OwnedFd> {
        // SAFETY: The call has just made it.
        Ok(unsafe { OwnedFd::from_raw_fd(fd) })
    }
}

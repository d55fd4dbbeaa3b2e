// SPDX-License-Identifier: GPL-2.0

//! The ioctls of `/dev/ferry` as safe functions. Each fills in its structure's `size`.

use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;

use rustix::fs::{Mode, OFlags};
use rustix::io::Result;
use rustix::ioctl::{opcode, Ioctl, IoctlOutput, Opcode};

use crate::{sys, Memory, Op};

struct Call<'a, T> {
    command: sys::ferry_command,
    argument: &'a mut T,
}

// SAFETY: Only `call` makes one, and its caller vouches that the argument fits the command.
unsafe impl<T> Ioctl for Call<'_, T> {
    type Output = usize;

    const IS_MUTATING: bool = true;

    fn opcode(&self) -> Opcode {
        opcode::none(sys::FERRY_IOCTL_TYPE as u8, self.command as u8)
    }

    fn as_ptr(&mut self) -> *mut c_void {
        ptr::from_mut(self.argument).cast()
    }

    unsafe fn output_from_ptr(output: IoctlOutput, _: *mut c_void) -> Result<usize> {
        Ok(output as usize)
    }
}

/// # Safety
///
/// `argument` must be the structure that `command` takes, with a `size` no larger than its own,
/// and any memory that it names must be valid for the kernel to write.
unsafe fn call<T>(fd: BorrowedFd, command: sys::ferry_command, argument: &mut T) -> Result<usize> {
    // SAFETY: The caller's promise.
    unsafe { rustix::ioctl::ioctl(fd, Call { command, argument }) }
}

pub(crate) fn open() -> Result<OwnedFd> {
    rustix::fs::open(
        crate::DEVICE_PATH,
        OFlags::RDWR | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

macro_rules! flat_ioctls {
    ($($name:ident($structure:ident) = $command:ident;)*) => {$(
        pub(crate) fn $name(
            fd: BorrowedFd,
            mut argument: sys::$structure,
        ) -> Result<sys::$structure> {
            argument.size = size_of_val(&argument) as u32;
            // SAFETY: The header pairs this structure with the command, and it names no memory.
            unsafe { call(fd, sys::$command, &mut argument) }?;
            Ok(argument)
        }
    )*};
}

flat_ioctls! {
    create(ferry_create) = FERRY_CMD_CREATE;
    get_endpoint(ferry_endpoint) = FERRY_CMD_GET_ENDPOINT;
    connect(ferry_connect) = FERRY_CMD_CONNECT;
    reset(ferry_reset) = FERRY_CMD_RESET;
    get_status(ferry_status) = FERRY_CMD_GET_STATUS;
    dial(ferry_dial) = FERRY_CMD_DIAL;
    listen(ferry_listen) = FERRY_CMD_LISTEN;
    get_request(ferry_addresses) = FERRY_CMD_GET_REQUEST;
    reject(ferry_answer) = FERRY_CMD_REJECT;
    get_addresses(ferry_addresses) = FERRY_CMD_GET_ADDRESSES;
    shutdown(ferry_shutdown) = FERRY_CMD_SHUTDOWN;
    revoke(ferry_revoke) = FERRY_CMD_REVOKE;
    abort(ferry_abort) = FERRY_CMD_ABORT;
    add_path(ferry_path) = FERRY_CMD_ADD_PATH;
}

pub(crate) fn register(
    fd: BorrowedFd,
    memory: &Memory,
    range: Range<usize>,
    mut argument: sys::ferry_region,
) -> Result<sys::ferry_region> {
    crate::memory::check_copy(range.start, range.len(), memory.size());
    argument.size = size_of_val(&argument) as u32;
    argument.address = memory.address() + range.start as u64;
    argument.length = range.len() as u64;
    // SAFETY: The range lies in a `Memory`, which may be written at any time. Once that is
    // unmapped, the device keeps the pinned pages and not their address.
    unsafe { call(fd, sys::FERRY_CMD_REGISTER, &mut argument) }?;
    Ok(argument)
}

pub(crate) fn register_dmabuf(
    fd: BorrowedFd,
    dmabuf: BorrowedFd,
    range: Range<usize>,
    mut argument: sys::ferry_region,
) -> Result<sys::ferry_region> {
    argument.size = size_of_val(&argument) as u32;
    argument.flags |= sys::FERRY_FROM_DMABUF;
    argument.dmabuf = dmabuf.as_raw_fd() as u32;
    (argument.address, argument.length) = (range.start as u64, range.len() as u64);
    // SAFETY: With that flag, the argument names no memory of this process.
    unsafe { call(fd, sys::FERRY_CMD_REGISTER, &mut argument) }?;
    Ok(argument)
}

pub(crate) fn submit(fd: BorrowedFd, ops: &[Op], flags: sys::ferry_batch_flags) -> Result<usize> {
    let mut argument = sys::ferry_submit {
        size: size_of::<sys::ferry_submit>() as u32,
        flags,
        ops: ops.as_ptr().expose_provenance() as u64,
        op_size: size_of::<Op>() as u32,
        count: ops.len().min(sys::FERRY_MAX_BATCH as usize) as u32,
    };
    // SAFETY: An `Op` is a `ferry_op`. The kernel only reads them and what they borrow, during
    // the call, and the device writes only regions.
    unsafe { call(fd, sys::FERRY_CMD_SUBMIT, &mut argument) }
}

pub(crate) fn reap(
    fd: BorrowedFd,
    events: &mut [sys::ferry_event],
    data: &mut [u8],
    flags: sys::ferry_batch_flags,
) -> Result<usize> {
    let mut argument = sys::ferry_reap {
        size: size_of::<sys::ferry_reap>() as u32,
        flags,
        events: events.as_mut_ptr().expose_provenance() as u64,
        event_size: size_of::<sys::ferry_event>() as u32,
        capacity: events.len() as u32,
        data: data.as_mut_ptr().expose_provenance() as u64,
        data_size: data.len() as u32,
        reserved: 0,
    };
    // SAFETY: The kernel writes within the two slices, which hold only integers.
    unsafe { call(fd, sys::FERRY_CMD_REAP, &mut argument) }
}

/// An element of `FERRY_SURVEY`'s array.
///
/// # Safety
///
/// Any bytes must be a valid value of the type.
pub(crate) unsafe trait Surveyed {}
// SAFETY: It holds only integers.
unsafe impl Surveyed for sys::ferry_survey_entry {}
// SAFETY: It holds only integers.
unsafe impl Surveyed for sys::ferry_grant {}
// SAFETY: It holds only integers.
unsafe impl Surveyed for sys::ferry_path_entry {}

pub(crate) fn survey<T: Surveyed>(
    fd: BorrowedFd,
    start: u64,
    flags: sys::ferry_survey_flags,
    entries: &mut [T],
) -> Result<usize> {
    let mut argument = sys::ferry_survey {
        size: size_of::<sys::ferry_survey>() as u32,
        flags,
        start,
        entries: entries.as_mut_ptr().expose_provenance() as u64,
        entry_size: size_of::<T>() as u32,
        capacity: entries.len() as u32,
    };
    // SAFETY: The kernel writes within the slice, which holds only integers.
    unsafe { call(fd, sys::FERRY_CMD_SURVEY, &mut argument) }
}

pub(crate) fn accept(fd: BorrowedFd, mut argument: sys::ferry_answer) -> Result<OwnedFd> {
    argument.size = size_of_val(&argument) as u32;
    // SAFETY: The header pairs this structure with the command, and it names no memory.
    let accepted = unsafe { call(fd, sys::FERRY_CMD_ACCEPT, &mut argument) }?;
    // SAFETY: The command returns a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(accepted as RawFd) })
}

/// An element of `FERRY_LIST`'s array.
///
/// # Safety
///
/// Any bytes must be a valid value of the type.
pub(crate) unsafe trait ListEntry: Copy + Default {
    const KIND: sys::ferry_list_kind;
}

// SAFETY: It holds only integers.
unsafe impl ListEntry for sys::ferry_port {
    const KIND: sys::ferry_list_kind = sys::FERRY_LIST_PORTS;
}

// SAFETY: It holds only integers.
unsafe impl ListEntry for sys::ferry_gid {
    const KIND: sys::ferry_list_kind = sys::FERRY_LIST_GIDS;
}

pub(crate) fn list<T: ListEntry>(fd: BorrowedFd) -> Result<Vec<T>> {
    let mut entries = Vec::<T>::new();
    // A loop, since devices may appear between counting and fetching.
    loop {
        let mut argument = sys::ferry_list {
            size: size_of::<sys::ferry_list>() as u32,
            kind: T::KIND,
            entries: entries.as_mut_ptr().expose_provenance() as u64,
            entry_size: size_of::<T>() as u32,
            capacity: entries.len() as u32,
        };
        // SAFETY: The kernel writes at most `capacity` elements, which `entries` has.
        let count = unsafe { call(fd, sys::FERRY_CMD_LIST, &mut argument) }?;
        let complete = count <= entries.len();
        entries.resize(count, T::default());
        if complete {
            return Ok(entries);
        }
    }
}

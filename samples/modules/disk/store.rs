// SPDX-License-Identifier: GPL-2.0

//! What the kernel crate lacks for the server: I/O on a file or a block device, through memory
//! that the adapter can use too.

use crate::protocol::MAX_BYTES;
use core::ptr::NonNull;
use ferry::{Direction, Incoming, PageList, RawPages};
use kernel::{
    bindings as c,
    error::{from_err_ptr, to_result},
    fs::File,
    prelude::*,
    sync::{aref::ARef, new_mutex, Mutex},
};

const ORDER: u32 = (MAX_BYTES / c::PAGE_SIZE).ilog2();
/// The bindings lack it.
const RWF_DSYNC: c::rwf_t = 2;

/// `MAX_BYTES` of initialized memory in one folio, which it owns.
pub(crate) struct Buffer {
    page: NonNull<c::page>,
    /// A broken device has kept it, and may still write to it.
    pub(crate) is_lost: bool,
}

// SAFETY: Pages belong to no thread.
unsafe impl Send for Buffer {}

impl Buffer {
    pub(crate) fn new() -> Result<Self> {
        let flags = c::GFP_KERNEL | c::__GFP_ZERO | 1 << c::___GFP_COMP_BIT;
        // SAFETY: It only allocates.
        let page = NonNull::new(unsafe { c::alloc_pages(flags, ORDER) }).ok_or(ENOMEM)?;
        let is_lost = false;
        Ok(Self { page, is_lost })
    }

    /// Moves the first `len` bytes from the caller or to it.
    pub(crate) fn exchange(
        &mut self,
        call: &mut Incoming<'_>,
        way: Direction,
        len: usize,
    ) -> Result {
        let (page, offset, len) = (self.page.as_ptr(), 0, len.min(MAX_BYTES) as u32);
        // SAFETY: The bytes are ours and initialized. The list comes back and is dropped here, or
        // Ferry leaks a reference to the folio, which then is never freed.
        let mut list = unsafe { PageList::borrowed(RawPages::Page { page, offset, len }) }?;
        let result = match way {
            Direction::ToServer => call.fetch(&mut list),
            Direction::FromServer => call.deliver(&mut list),
        };
        self.is_lost |= list.is_empty();
        result
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `new` allocated them so, and this gives up only our own reference.
        unsafe { c::__free_pages(self.page.as_ptr(), ORDER) };
    }
}

/// Runs `io` so that it does not wait for dirty pages, which may be those of our own client.
fn below_writeback<R>(io: impl FnOnce() -> R) -> R {
    const FLAGS: u32 = c::PF_MEMALLOC_NOIO | c::PF_LOCAL_THROTTLE;
    let task = current!().as_ptr();
    // SAFETY: The running task is valid, and nobody else writes its flags.
    let before = unsafe { (&raw mut (*task).flags).replace((*task).flags | FLAGS) };
    let result = io();
    // SAFETY: As above.
    unsafe { (*task).flags &= before | !FLAGS };
    result
}

/// A regular file, or a block device that we alone have claimed and use with no page cache.
pub(crate) struct Store {
    file: ARef<File>,
    pub(crate) size: u64,
    /// A power of two that divides `size`.
    pub(crate) block: u64,
    /// For a file: its first failed sync. The kernel tells of lost writes only once, to whichever sync comes next.
    synced: Option<Pin<KBox<Mutex<Result>>>>,
}

impl Store {
    pub(crate) fn open(path: &CStr) -> Result<Self> {
        let open = |flags: u32| -> Result<(ARef<File>, u32)> {
            let flags = (flags | c::O_RDWR | c::O_LARGEFILE) as c_int;
            // SAFETY: The path is a C string.
            let raw = from_err_ptr(unsafe { c::filp_open(path.as_char_ptr(), flags, 0) })?;
            // SAFETY: The file is open, its one reference is ours, and no descriptor shares it.
            let file = unsafe { ARef::from_raw(NonNull::new_unchecked(raw.cast())) };
            // SAFETY: An open file holds its inode, whose type never changes.
            let mode = unsafe { (*(*raw).f_inode).i_mode };
            Ok((file, u32::from(mode) & c::S_IFMT))
        };
        let (file, kind) = match open(0)? {
            (_, c::S_IFBLK) => open(c::O_DIRECT | c::O_EXCL)?,
            other => other,
        };
        let block = u64::from(match kind {
            c::S_IFREG => c::SECTOR_SIZE,
            // SAFETY: An open block device holds its queue.
            c::S_IFBLK => unsafe {
                (*(*c::file_bdev(file.as_ptr())).bd_queue)
                    .limits
                    .logical_block_size
            },
            _ => return Err(ENOTBLK),
        });
        // SAFETY: The file is open, and nobody else uses its position.
        let end = unsafe { c::vfs_llseek(file.as_ptr(), 0, c::SEEK_END as c_int) };
        let size = u64::try_from(end)? & !(block - 1);
        let synced = (kind == c::S_IFREG).then(|| KBox::pin_init(new_mutex!(Ok(())), GFP_KERNEL));
        Ok(Self {
            file,
            size,
            block,
            synced: synced.transpose()?,
        })
    }

    /// Fills the first `len` bytes of `buffer`.
    pub(crate) fn read(&self, at: u64, buffer: &mut Buffer, len: usize) -> Result {
        self.transfer(None, at, buffer, len)
    }

    /// With `through`, the bytes are on stable storage when it returns.
    pub(crate) fn write(&self, at: u64, buffer: &mut Buffer, len: usize, through: bool) -> Result {
        let is_fua = through && self.synced.is_none();
        self.transfer(Some(if is_fua { RWF_DSYNC } else { 0 }), at, buffer, len)?;
        match through && !is_fua {
            true => self.sync(at as c::loff_t, (at + len as u64) as c::loff_t),
            false => Ok(()),
        }
    }

    pub(crate) fn flush(&self) -> Result {
        self.sync(0, c::loff_t::MAX)
    }

    fn sync(&self, start: c::loff_t, end: c::loff_t) -> Result {
        // SAFETY: The file is open.
        let sync = || unsafe { c::vfs_fsync_range(self.file.as_ptr(), start, end, 1) };
        let Some(mut synced) = self.synced.as_ref().map(|synced| synced.lock()) else {
            return to_result(below_writeback(sync));
        };
        *synced = synced.and_then(|()| to_result(below_writeback(sync)));
        *synced
    }

    fn transfer(
        &self,
        write: Option<c::rwf_t>,
        at: u64,
        buffer: &mut Buffer,
        len: usize,
    ) -> Result {
        let (file, mut at) = (self.file.as_ptr(), c::loff_t::try_from(at)?);
        let mut left = c::bio_vec {
            bv_page: buffer.page.as_ptr(),
            bv_len: len.min(MAX_BYTES) as u32,
            bv_offset: 0,
        };
        // After a short transfer, the next one tells the error.
        while left.bv_len > 0 {
            let mut iter = c::iov_iter::default();
            // SAFETY: The file is open. `left` lies in the buffer, which we hold exclusively, and
            // these calls are done with it when they return.
            let moved = below_writeback(|| unsafe {
                let direction = write.map_or(c::ITER_DEST, |_| c::ITER_SOURCE);
                c::iov_iter_bvec(&mut iter, direction, &left, 1, left.bv_len as usize);
                match write {
                    Some(flags) => c::vfs_iter_write(file, &mut iter, &mut at, flags),
                    None => c::vfs_iter_read(file, &mut iter, &mut at, 0),
                }
            });
            // A file that has shrunk gives nothing.
            to_result(if moved == 0 {
                EIO.to_errno()
            } else {
                moved as c_int
            })?;
            left.bv_offset += moved as u32;
            left.bv_len -= moved as u32;
        }
        Ok(())
    }
}

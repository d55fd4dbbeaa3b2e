// SPDX-License-Identifier: GPL-2.0

//! What the kernel crate's block layer lacks: what a request asks for, ending one with an error,
//! and a disk that has limits and a write cache, and holds its module while it is open.

use crate::protocol::{Op, MAX_BYTES};
use kernel::{
    bindings as c,
    block::mq::{gen_disk::GenDiskBuilder, Operations, Request, TagSet},
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{aref::ARef, Arc},
    types::ForeignOwnable,
};

const NAME: &[u8] = b"ferrydisk0";
/// `BLK_FEAT_WRITE_CACHE | BLK_FEAT_FUA`, which the bindings lack.
const CACHE_AND_FUA: c::blk_features_t = 0b11;

fn raw<T>(request: &Request<T>) -> *mut c::request {
    core::ptr::from_ref(request).cast_mut().cast()
}

/// A number below the queue's depth that no other request of the driver's has.
pub(crate) fn tag_of<T>(request: &Request<T>) -> usize {
    // SAFETY: A `Request` is a `struct request` that the driver owns, so its tag stays as it is.
    unsafe { (*raw(request)).tag as usize }
}

/// The operation, its offset on the disk and its length.
pub(crate) fn command_of<T>(request: &Request<T>) -> Result<(Op, u64, usize)> {
    let raw = raw(request);
    // SAFETY: As in `tag_of`.
    let (flags, sector, len) = unsafe { ((*raw).cmd_flags, (*raw).__sector, (*raw).__data_len) };
    let op = match flags & ((1 << c::REQ_OP_BITS) - 1) {
        c::req_op_REQ_OP_READ => Op::Read,
        c::req_op_REQ_OP_WRITE if flags & (1 << c::req_flag_bits___REQ_FUA) == 0 => Op::Write,
        c::req_op_REQ_OP_WRITE => Op::WriteThrough,
        c::req_op_REQ_OP_FLUSH => return Ok((Op::Flush, 0, 0)),
        _ => return Err(EOPNOTSUPP),
    };
    Ok((op, sector << c::SECTOR_SHIFT, len as usize))
}

/// Ends `request`. Only errors of storage keep their name: others would mean a retry or a success.
///
/// # Safety
///
/// There must be no other reference to it, such as a page list's.
pub(crate) unsafe fn end<T: Operations>(request: ARef<Request<T>>, result: Result) {
    let Err(error) = result else {
        return drop(Request::end_ok(request));
    };
    let named = [c::ENOSPC, c::ENODATA, c::EREMOTEIO, c::EILSEQ];
    let is_named = named.contains(&error.to_errno().unsigned_abs());
    let (raw, error) = (raw(&request), if is_named { error } else { EIO });
    drop(request);
    // SAFETY: The driver owns the request, and no reference is left. The kernel crate starts its
    // count afresh at the next `queue_rq`.
    unsafe { c::blk_mq_end_request(raw, c::errno_to_blk_status(error.to_errno())) };
}

/// A disk that programs can open. It owns what `raw` points to.
pub(crate) struct Disk<T: Operations> {
    raw: *mut c::gendisk,
    is_added: bool,
    _tags: Arc<TagSet<T>>,
    _data: Arc<T>,
}

// SAFETY: Any thread may remove a disk and free its tags.
unsafe impl<T: Operations + Send + Sync> Send for Disk<T> {}
// SAFETY: It has no method that takes `&self`.
unsafe impl<T: Operations> Sync for Disk<T> {}

impl<T: Operations<QueueData = Arc<T>> + 'static> Disk<T> {
    pub(crate) fn add(data: Arc<T>, depth: u32, size: u64, block: u32) -> Result<Self> {
        static mut OPERATIONS: c::block_device_operations = c::block_device_operations {
            owner: &raw mut c::__this_module,
            ..pin_init::zeroed()
        };
        GenDiskBuilder::validate_block_size(block)?;
        let mut limits = c::queue_limits {
            features: CACHE_AND_FUA,
            logical_block_size: block,
            dma_alignment: block - 1,
            max_hw_sectors: (MAX_BYTES >> c::SECTOR_SHIFT) as u32,
            // Nearly every request is then one run of pages, and so one call.
            virt_boundary_mask: c::PAGE_SIZE - 1,
            ..pin_init::zeroed()
        };
        let tags = Arc::pin_init(TagSet::new(1, depth, 1), GFP_KERNEL)?;
        let set = Arc::as_ptr(&tags).cast::<c::blk_mq_tag_set>().cast_mut();
        let (foreign, key) = (data.clone().into_foreign(), kernel::static_lock_class!());
        // SAFETY: A `TagSet` is a `blk_mq_tag_set`, which nothing uses yet. `foreign` is what the
        // kernel crate borrows for `queue_rq`, and `_data` keeps it valid in place of this count.
        let raw = from_err_ptr(unsafe {
            drop(Arc::<T>::from_foreign(foreign));
            (*set).flags |= c::BLK_MQ_F_NO_SCHED_BY_DEFAULT;
            c::__blk_mq_alloc_disk(set, &mut limits, foreign, key.as_ptr())
        })?;
        let mut disk = Self {
            raw,
            is_added: false,
            _tags: tags,
            _data: data,
        };
        // SAFETY: The disk is new and ours, and its name is all zeros. Nobody writes `OPERATIONS`.
        to_result(unsafe {
            (*raw).fops = &raw const OPERATIONS;
            (&mut (*raw).disk_name)[..NAME.len()].copy_from_slice(NAME);
            c::set_capacity(raw, size >> c::SECTOR_SHIFT);
            c::device_add_disk(core::ptr::null_mut(), raw, core::ptr::null_mut())
        })?;
        disk.is_added = true;
        Ok(disk)
    }
}

impl<T: Operations> Drop for Disk<T> {
    fn drop(&mut self) {
        // SAFETY: We hold the disk. These calls end all use of the tags and the data, which go next.
        unsafe {
            if self.is_added {
                c::del_gendisk(self.raw);
            }
            c::put_disk(self.raw);
        }
    }
}

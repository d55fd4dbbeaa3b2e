// SPDX-License-Identifier: GPL-2.0

//! Another driver's memory, pinned for a fast registration.
//!
//! A provider's `reg_user_mr_dmabuf` needs a caller from userspace. `ib_umem_dmabuf_get_pinned`
//! looks the descriptor up again, by when it may name another buffer than the one that was checked.

use super::{
    dma_list::{
        mapped_parts,
        DmaList, //
    },
    Claim, //
};
use crate::sys;
use core::{
    ops::Range,
    ptr, //
};
use kernel::{
    dma::DataDirection,
    error::{
        from_err_ptr,
        to_result, //
    },
    fs::{
        file::flags,
        LocalFile, //
    },
    page::PAGE_SIZE,
    prelude::*,
    task::MAX_SCHEDULE_TIMEOUT,
    types::ScopeGuard, //
};

/// With no `invalidate_mappings`, an exporter that may take its memory back turns us away.
static IMPORTER: sys::dma_buf_attach_ops = sys::dma_buf_attach_ops {
    allow_peer2peer: true,
    invalidate_mappings: None,
};

/// A dma-buf.
///
/// # Invariants
///
/// The pointer is a counted reference to one.
pub(crate) struct DmaBuf(*mut sys::dma_buf);

// SAFETY: Any thread may use a dma-buf, and give its count back.
unsafe impl Send for DmaBuf {}

impl DmaBuf {
    /// The one behind a descriptor of the calling task.
    pub(crate) fn get(fd: u32) -> Result<Self> {
        // SAFETY: The call checks the descriptor.
        // INVARIANT: It takes our count.
        from_err_ptr(unsafe { sys::dma_buf_get(fd.try_into()?) }).map(Self)
    }

    pub(crate) fn size(&self) -> usize {
        // SAFETY: Our count keeps the buffer, whose size never changes.
        unsafe { (*self.0).size }
    }

    /// Whether its file lets a device read it, and if `writable` also write it. No exporter checks.
    pub(crate) fn allows(&self, writable: bool) -> bool {
        // SAFETY: Our count is one of that file, and we do not use its position.
        let file = unsafe { LocalFile::from_raw_file((*self.0).file) };
        match file.flags() & flags::O_ACCMODE {
            flags::O_RDWR => true,
            flags::O_RDONLY => !writable,
            _ => false,
        }
    }

    /// Whether it is made of ordinary pages that never move. Another exporter's may be a device's own
    /// memory, or move in spite of a `vmap`.
    fn is_of_host_pages(&self) -> bool {
        // SAFETY: Our count keeps the exporter's module, and with that the name.
        let exporter = unsafe { (*self.0).exp_name };
        // SAFETY: As above, and it is a C string.
        !exporter.is_null() && unsafe { CStr::from_char_ptr(exporter) } == c"udmabuf"
    }

    /// Holds its reservation until the result is dropped. Sleeps.
    fn lock(&self) -> impl Sized + '_ {
        // SAFETY: Our count keeps the reservation. With no context, locking it cannot fail.
        unsafe { sys::dma_resv_lock((*self.0).resv, ptr::null_mut()) };
        // SAFETY: It was locked just above, and the borrow keeps it.
        ScopeGuard::new(|| unsafe { sys::dma_resv_unlock((*self.0).resv) })
    }
}

impl Drop for DmaBuf {
    fn drop(&mut self) {
        // SAFETY: By the type invariant we own a count.
        unsafe { sys::dma_buf_put(self.0) };
    }
}

enum Hold {
    /// Attached, pinned and mapped for a DMA device.
    Dma {
        attachment: *mut sys::dma_buf_attachment,
        table: *mut sys::sg_table,
        direction: DataDirection,
    },
    /// Mapped for the CPU. rxe and siw have no DMA device to attach, and name memory by its place in
    /// the linear map.
    Cpu(sys::iosys_map),
}

/// All of a dma-buf, kept where one device can reach it. Dropping it sleeps.
///
/// # Invariants
///
/// We own `hold`, which is of `buffer` and of a device that stays usable while this value lives.
pub(super) struct Imported {
    hold: Hold,
    buffer: DmaBuf,
}

// SAFETY: Any thread may unmap and detach.
unsafe impl Send for Imported {}

impl Imported {
    /// Fails with `EOPNOTSUPP` if the exporter and the device cannot work together. Sleeps.
    ///
    /// # Safety
    ///
    /// The result must be dropped while the device is still claimed, and not while the device can
    /// reach the memory.
    pub(super) unsafe fn new(claim: &Claim, buffer: DmaBuf, writable: bool) -> Result<Self> {
        // SAFETY: The claim keeps the device valid, and its DMA device never changes.
        let device = unsafe { (*claim.as_raw()).dma_device };
        let hold = if device.is_null() {
            Self::map_for_cpu(&buffer)
        } else {
            // SAFETY: A registered device holds its DMA device, and the caller keeps it registered.
            unsafe { Self::map_for(device, &buffer, writable) }
        };
        let hold = hold.map_err(|error| match error {
            ENOMEM => ENOMEM,
            EINTR | ERESTARTSYS => ERESTARTSYS,
            _ => EOPNOTSUPP,
        })?;
        // INVARIANT: The hold is new, and the caller vouches for the device.
        let this = Self { hold, buffer };
        this.wait_for_move()?;
        Ok(this)
    }

    fn map_for_cpu(buffer: &DmaBuf) -> Result<Hold> {
        buffer.is_of_host_pages().then_some(()).ok_or(EOPNOTSUPP)?;
        let mut map = sys::iosys_map::default();
        // SAFETY: The buffer is valid, and we do not hold its reservation.
        to_result(unsafe { sys::dma_buf_vmap_unlocked(buffer.0, &mut map) })?;
        Ok(Hold::Cpu(map))
    }

    /// # Safety
    ///
    /// `device` must be valid until the result has been undone.
    unsafe fn map_for(device: *mut sys::device, buffer: &DmaBuf, writable: bool) -> Result<Hold> {
        let direction = if writable {
            DataDirection::Bidirectional
        } else {
            DataDirection::ToDevice
        };
        // SAFETY: The buffer and the device are valid, and we do not hold the reservation.
        let attachment = from_err_ptr(unsafe {
            sys::dma_buf_dynamic_attach(buffer.0, device, &IMPORTER, ptr::null_mut())
        })?;
        // SAFETY: The attachment is ours. This runs after the guards below, so it is bare and unlocked.
        let attached = ScopeGuard::new(|| unsafe { sys::dma_buf_detach(buffer.0, attachment) });
        let _locked = buffer.lock();
        // SAFETY: The attachment is dynamic, and we hold the reservation.
        to_result(unsafe { sys::dma_buf_pin(attachment) })?;
        // SAFETY: It was pinned just above, and the reservation is held until after this.
        let pinned = ScopeGuard::new(|| unsafe { sys::dma_buf_unpin(attachment) });
        // SAFETY: We hold the reservation.
        let table = unsafe { sys::dma_buf_map_attachment(attachment, direction.into()) };
        let table = from_err_ptr(table)?;
        pinned.dismiss();
        attached.dismiss();
        Ok(Hold::Dma {
            attachment,
            table,
            direction,
        })
    }

    /// To pin the buffer, the exporter may have begun to move it.
    fn wait_for_move(&self) -> Result {
        let (usage, for_ever) = (
            sys::dma_resv_usage_DMA_RESV_USAGE_KERNEL,
            MAX_SCHEDULE_TIMEOUT.unsigned_abs(),
        );
        // SAFETY: Our count keeps the reservation, which need not be held for this.
        let left =
            unsafe { sys::dma_resv_wait_timeout((*self.buffer.0).resv, usage, true, for_ever) };
        (left > 0).then_some(()).ok_or(ERESTARTSYS)
    }

    pub(super) fn size(&self) -> usize {
        self.buffer.size()
    }

    /// Where the device finds `bytes`. Fails with `EINVAL` if they pass the end.
    pub(super) fn list(&self, bytes: Range<usize>) -> Result<DmaList> {
        (bytes.end <= self.size()).then_some(()).ok_or(EINVAL)?;
        match self.hold {
            // SAFETY: The table is mapped, and does not change while we hold it.
            Hold::Dma { table, .. } => DmaList::within(unsafe { mapped_parts(table) }, bytes),
            Hold::Cpu(map) => {
                let skipped = bytes.start - bytes.start % PAGE_SIZE;
                let pages = (skipped..bytes.end).step_by(PAGE_SIZE).map(|offset| {
                    // SAFETY: A udmabuf is mapped page by page in the vmalloc area, for as long as we
                    // hold it, and the offset lies within it.
                    let page = unsafe {
                        sys::ferry_shim_vmalloc_to_linear(map.__bindgen_anon_1.vaddr.add(offset))
                    };
                    (page.addr() as u64, PAGE_SIZE)
                });
                DmaList::within(pages, bytes.start - skipped..bytes.end - skipped)
            }
        }
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        match self.hold {
            Hold::Dma {
                attachment,
                table,
                direction,
            } => {
                let locked = self.buffer.lock();
                // SAFETY: We own the mapping and the pin, and hold the reservation.
                unsafe {
                    sys::dma_buf_unmap_attachment(attachment, table, direction.into());
                    sys::dma_buf_unpin(attachment);
                }
                drop(locked);
                // SAFETY: We own the attachment, which is bare now, and do not hold the reservation.
                unsafe { sys::dma_buf_detach(self.buffer.0, attachment) };
            }
            // SAFETY: We own the mapping, and do not hold the reservation.
            Hold::Cpu(mut map) => unsafe { sys::dma_buf_vunmap_unlocked(self.buffer.0, &mut map) },
        }
    }
}

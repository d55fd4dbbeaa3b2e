// SPDX-License-Identifier: GPL-2.0

//! RDMA devices, and the claims that keep them from being removed.

use super::{
    dma::Mappings,
    leaks::LeakCounts,
    mtu::largest_mtu,
    Mtu, //
};
use crate::{
    os::ModuleRef,
    sys, //
};
use core::ops::Deref;
use kernel::{
    bindings,
    module::this_module,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_condvar,
        new_spinlock_irq,
        Arc,
        CondVar,
        SpinLockIrq, //
    }, //
};

/// What a device can do besides SEND, READ and WRITE.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Features {
    /// SEND and WRITE with an immediate value.
    pub immediate: bool,
    /// Regions of kernel pages, and invalidating keys.
    pub invalidate: bool,
    /// Posting atomics.
    pub atomic: bool,
    /// Letting a peer use atomics.
    pub serve_atomic: bool,
    /// Regions of user memory.
    pub user_memory: bool,
    /// Any base for a region of user memory.
    pub choose_base: bool,
    /// UC queue pairs.
    pub unreliable: bool,
    /// Receive buffers that connections share. Every device can.
    pub share_receives: bool,
    /// Resetting a queue pair that was used, and connecting it again.
    pub reset: bool,
}

impl Features {
    /// Most of these have no attribute, or one that speaks only for userspace.
    fn of(attrs: &sys::ib_device_attr, driver: sys::rdma_driver_id, iwarp: bool) -> Self {
        let serve_atomic = attrs.atomic_cap != sys::IB_ATOMIC_NONE && !iwarp;
        Self {
            immediate: !iwarp,
            invalidate: attrs.device_cap_flags & sys::IB_DEVICE_MEM_MGT_EXTENSIONS as u64 != 0,
            // mlx5 refuses them on a kernel's queue pair.
            atomic: serve_atomic && driver != sys::RDMA_DRIVER_MLX5,
            serve_atomic,
            // Other providers count on a caller from userspace: some crash without one, and hns
            // registers memory of its own instead.
            user_memory: matches!(
                driver,
                sys::RDMA_DRIVER_RXE
                    | sys::RDMA_DRIVER_SIW
                    | sys::RDMA_DRIVER_MLX5
                    | sys::RDMA_DRIVER_MLX4
                    | sys::RDMA_DRIVER_QEDR
                    | sys::RDMA_DRIVER_CXGB4
            ),
            // siw ignores the base.
            choose_base: !iwarp,
            unreliable: matches!(
                driver,
                sys::RDMA_DRIVER_RXE
                    | sys::RDMA_DRIVER_MLX5
                    | sys::RDMA_DRIVER_MLX4
                    | sys::RDMA_DRIVER_HFI1
            ),
            share_receives: true,
            // qedr keeps its ring indices across RESET, while its firmware is set up anew.
            reset: !iwarp && driver != sys::RDMA_DRIVER_QEDR,
        }
    }
}

/// rxe lists a region's pages in one `kmalloc`, at 16 bytes each. Past that it warns and fails.
const RXE_USER_SPAN: u64 = ((PAGE_SIZE << bindings::MAX_PAGE_ORDER) / 16 * PAGE_SIZE) as u64;

/// What a device can do, read once when it appears.
#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    /// Requests in one send or receive queue.
    pub(crate) queue_depth: u32,
    /// Entries in one completion queue.
    pub(crate) completions: u32,
    pub(crate) send_segments: u32,
    pub(crate) recv_segments: u32,
    /// READs and atomics that a queue pair can have in flight.
    pub(crate) reads_out: u32,
    /// READs and atomics that a queue pair can serve at once.
    pub(crate) reads_in: u32,
    pub(crate) mtu: Mtu,
    pub(crate) read_segments: u32,
    /// Kernel pages in one region.
    pub(crate) pages_per_region: u32,
    /// Bytes of user memory in one region, counted from the start of its first page.
    pub(crate) user_span: u64,
    pub(crate) iwarp: bool,
    /// Whether its DMA may go through bounce buffers.
    pub(crate) bounces: bool,
    /// Whether a request may carry the fence flag. siw cannot fence a READ. When rxe resends a fenced
    /// request it waits for later READs too, which wait behind that request.
    pub(crate) fences: bool,
    /// rxe sends through the IP stack, which chooses the next hop's Ethernet address by itself.
    pub(crate) uses_ip_stack: bool,
    /// siw reports a TCP connection that breaks as a fault of its own, and is not safe to listen on.
    pub(crate) siw: bool,
    pub(crate) features: Features,
    pub(crate) completion_vectors: u32,
}

/// An RDMA device. The value outlives the device's removal, after which it answers `ENODEV`.
///
/// # Invariants
///
/// `raw` is valid and usable until `Device::retire` has returned, which it does not while
/// `claims` is above zero. No claim is handed out once `removed` is set.
#[pin_data]
pub struct Device {
    raw: *mut sys::ib_device,
    limits: Limits,
    next_vector: Atomic<u32>,
    /// Written under `claims`.
    removed: Atomic<bool>,
    #[pin]
    claims: SpinLockIrq<u64>,
    #[pin]
    unclaimed: CondVar,
    pub(super) mappings: Arc<Mappings>,
    pub(crate) leaks: LeakCounts,
}

// SAFETY: The verbs may be called on a device from any thread.
unsafe impl Send for Device {}
// SAFETY: The verbs on a device do their own locking, and our fields are locked or atomic.
unsafe impl Sync for Device {}

impl Device {
    /// # Safety
    ///
    /// `raw` must be a registered device, and stay usable until [`Device::retire`] has returned or
    /// the result has been dropped.
    pub(super) unsafe fn new(raw: *mut sys::ib_device) -> Result<Arc<Self>> {
        // SAFETY: The device is valid, and these fields are fixed before any client sees it.
        let (attrs, vectors) = unsafe { (&(*raw).attrs, (*raw).num_comp_vectors) };
        // SAFETY: As above.
        let (driver, node_type) = unsafe { (sys::ferry_shim_driver_id(raw), (*raw).node_type) };
        let iwarp = u32::from(node_type) == sys::RDMA_NODE_RNIC;
        let limits = Limits {
            queue_depth: attrs.max_qp_wr,
            completions: attrs.max_cqe,
            send_segments: attrs.max_send_sge,
            recv_segments: attrs.max_recv_sge,
            reads_out: attrs.max_qp_init_rd_atom,
            reads_in: attrs.max_qp_rd_atom,
            // SAFETY: The device is usable.
            mtu: unsafe { largest_mtu(raw) },
            read_segments: attrs.max_sge_rd,
            pages_per_region: attrs.max_fast_reg_page_list_len,
            user_span: match driver {
                sys::RDMA_DRIVER_RXE => RXE_USER_SPAN,
                _ => attrs.max_mr_size,
            },
            iwarp,
            // SAFETY: The device is usable.
            bounces: unsafe { sys::ferry_shim_dma_may_bounce(raw) },
            fences: !iwarp && driver != sys::RDMA_DRIVER_RXE,
            uses_ip_stack: driver == sys::RDMA_DRIVER_RXE,
            siw: driver == sys::RDMA_DRIVER_SIW,
            features: Features::of(attrs, driver, iwarp),
            completion_vectors: vectors.unsigned_abs(),
        };
        let mappings = Mappings::new(raw)?;
        // INVARIANT: The caller promises that `raw` lasts.
        let device = pin_init!(Self {
            raw,
            limits,
            next_vector: Atomic::new(0),
            removed: Atomic::new(false),
            claims <- new_spinlock_irq!(0, "Device::claims"),
            unclaimed <- new_condvar!(),
            mappings,
            leaks: LeakCounts::default(),
        });
        Arc::pin_init(device, GFP_KERNEL)
    }

    /// Whether removal has begun.
    pub fn is_removed(&self) -> bool {
        self.removed.load(Relaxed)
    }

    /// What it can do.
    pub fn features(&self) -> &Features {
        &self.limits.features
    }

    /// How many interrupts it has for completions.
    pub fn completion_vectors(&self) -> u32 {
        self.limits.completion_vectors
    }

    /// Its name, padded with NULs. Fails with `ENODEV` once removal has begun. Sleeps.
    pub fn name(self: &Arc<Self>) -> Result<[u8; 64]> {
        Ok(self.claim()?.name())
    }

    /// The device that its driver is bound to, such as a PCI function. Fails as [`Device::name`] does.
    pub fn parent(self: &Arc<Self>) -> Result<Option<ARef<kernel::device::Device>>> {
        let claim = self.claim()?;
        // SAFETY: The claim keeps the device registered, and a registered device holds its parent.
        Ok(unsafe {
            let parent = sys::ferry_shim_device_parent(claim.as_raw());
            (!parent.is_null()).then(|| kernel::device::Device::get_device(parent))
        })
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Holds off the device's removal. Fails with `ENODEV` once that has begun.
    pub(crate) fn claim(self: &Arc<Self>) -> Result<Claim> {
        let mut claims = self.claims.lock();
        if self.is_removed() {
            return Err(ENODEV);
        }
        *claims += 1;
        // INVARIANT: Counted just above.
        Ok(Claim(self.clone()))
    }

    /// Refuses new claims, calls `evict`, waits for the old claims and unmaps all buffers.
    pub(super) fn retire(&self, evict: impl FnOnce()) {
        let claims = self.claims.lock();
        self.removed.store(true, Relaxed);
        drop(claims);

        evict();

        let mut claims = self.claims.lock();
        while *claims != 0 {
            self.unclaimed.wait(&mut claims);
        }
        drop(claims);
        // SAFETY: No claim is left, so only a leaked queue pair or region could use a mapping, and
        // their memory is not listed.
        unsafe { self.mappings.unmap_all() };
    }

    /// Whether this stands for `raw`. Once it is removed, that address may be another device's.
    pub(super) fn is(&self, raw: *mut sys::ib_device) -> bool {
        self.raw == raw && !self.is_removed()
    }

    /// Spreads completion queues over the device's interrupts.
    pub(super) fn next_completion_vector(&self) -> u32 {
        self.next_vector.fetch_add(1, Relaxed)
    }
}

/// Proof that a device is usable.
///
/// # Invariants
///
/// It is counted in the device's `claims`.
pub(crate) struct Claim(Arc<Device>);

impl Claim {
    pub(crate) fn device(&self) -> &Arc<Device> {
        &self.0
    }

    /// The result is valid and usable for as long as `self` lives.
    pub(super) fn as_raw(&self) -> *mut sys::ib_device {
        self.0.raw
    }

    /// A leaked queue or domain still points to our handlers or our name, so this keeps the module
    /// until the device is deleted. A client's `remove` comes too early: it is also called for a move
    /// to another namespace.
    pub(super) fn count_leak_and_stay(&self, object: &str, error: Error) {
        self.leaks.add_object(object, error);
        let Some(module) = ModuleRef::try_new(this_module::<crate::LocalModule>()) else {
            return;
        };
        // SAFETY: The claim keeps the device registered, and the count keeps the action's code.
        // If this fails, the module stays for good.
        unsafe { sys::ferry_shim_on_deletion(self.as_raw(), Some(release_module)) };
        core::mem::forget(module);
    }

    /// The name, padded with NULs. It is read each time, because a device can be renamed.
    pub(crate) fn name(&self) -> [u8; 64] {
        // SAFETY: The claim keeps the device valid. A rename may write the bytes meanwhile, as it
        // may for every reader in C; the volatile read then yields a mix of the two names.
        let mut name = unsafe { (&raw const (*self.as_raw()).name).read_volatile() };
        let padding = name.iter_mut().skip_while(|byte| **byte != 0);
        padding.for_each(|byte| *byte = 0);
        name
    }
}

impl Deref for Claim {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.0
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claims = self.0.claims.lock();
        *claims -= 1;
        if *claims == 0 {
            self.0.unclaimed.notify_all();
        }
    }
}

/// # Safety
///
/// It must be called once for each count that [`Claim::count_leak_and_stay`] forgot.
unsafe extern "C" fn release_module(_: *mut c_void) {
    // SAFETY: The caller promises that we own a count.
    unsafe { sys::ferry_shim_module_put(this_module::<crate::LocalModule>().as_ptr()) };
}

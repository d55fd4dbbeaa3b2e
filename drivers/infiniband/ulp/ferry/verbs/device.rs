// SPDX-License-Identifier: GPL-2.0

//! RDMA devices, and the claims that keep them from being removed.

use super::{
    dma::Mappings,
    leaks::LeakCounts,
    Features,
    Limits,
    Provider, //
};
use crate::{
    os::ModuleRef,
    sys, //
};
use core::ops::Deref;
use kernel::{
    module::this_module,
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

/// An RDMA device. The value outlives the device's removal, after which it answers `ENODEV`.
///
/// # Invariants
///
/// `raw` is valid and usable until `Device::retire` has returned, which it does not while
/// `claims` is above zero. No claim is handed out once `mappings.removed` is set, under `claims`.
#[pin_data]
pub struct Device {
    raw: *mut sys::ib_device,
    limits: Limits,
    next_vector: Atomic<u32>,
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
    /// Fails with `EOPNOTSUPP` if its provider is not usable.
    ///
    /// # Safety
    ///
    /// `raw` must be a registered device, and stay usable until [`Device::retire`] has returned or
    /// the result has been dropped.
    pub(super) unsafe fn new(raw: *mut sys::ib_device) -> Result<Arc<Self>> {
        // SAFETY: The device is valid.
        let provider = unsafe { Provider::of(raw) };
        if let Some(name) = provider.name.filter(|_| !provider.usable) {
            pr_info!("passing over a device of {name}, which cannot serve a kernel's connections safely\n");
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The device is usable.
        let limits = unsafe { Limits::of(raw, provider) };
        let mappings = Mappings::new(raw)?;
        // INVARIANT: The caller promises that `raw` lasts.
        let device = pin_init!(Self {
            raw,
            limits,
            next_vector: Atomic::new(0),
            claims <- new_spinlock_irq!(0, "Device::claims"),
            unclaimed <- new_condvar!(),
            mappings,
            leaks: LeakCounts::default(),
        });
        Arc::pin_init(device, GFP_KERNEL)
    }

    /// Whether removal has begun.
    pub fn is_removed(&self) -> bool {
        self.mappings.removed.load(Relaxed)
    }

    /// What it can do.
    pub fn features(&self) -> &Features {
        &self.limits.features
    }

    /// Whether its transport is iWARP, where a send that has completed may only have reached TCP.
    pub fn is_iwarp(&self) -> bool {
        self.limits().iwarp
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
        self.mappings.removed.store(true, Relaxed);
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

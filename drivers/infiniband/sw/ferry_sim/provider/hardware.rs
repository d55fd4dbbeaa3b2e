// SPDX-License-Identifier: GPL-2.0

//! What an adapter has besides its logic: a place on the bus, and an Ethernet interface.

use crate::{
    model::Bus,
    sys, //
};
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// A device of the driver model that can map memory, and the other end of those mappings.
///
/// Like any bus master, it reaches all the memory that a consumer of the verbs names.
///
/// # Invariants
///
/// `raw` is a faux device that we own, whose DMA parameters are `parameters`.
pub(super) struct BusMaster {
    raw: NonNull<sys::faux_device>,
    parameters: Opaque<sys::device_dma_parameters>,
}

// SAFETY: The driver core does the locking for a device, from any thread.
unsafe impl Send for BusMaster {}
// SAFETY: As for `Send`. The parameters do not change once they are set.
unsafe impl Sync for BusMaster {}

impl BusMaster {
    pub(super) fn new(name: &CStr) -> Result<Arc<Self>> {
        // SAFETY: The name is copied, and neither a parent nor operations are needed.
        let raw =
            unsafe { sys::faux_device_create(name.as_char_ptr(), ptr::null_mut(), ptr::null()) };
        // INVARIANT: The device is new, and gets its parameters below.
        let this = Self {
            raw: NonNull::new(raw).ok_or(ENODEV)?,
            parameters: Opaque::zeroed(),
        };
        let this = Arc::new(this, GFP_KERNEL)?;
        // SAFETY: The `Arc` keeps the parameters in place for as long as the device is used.
        to_result(unsafe { sys::ferry_sim_enable_dma(this.device(), this.parameters.get()) })?;
        Ok(this)
    }

    pub(super) fn device(&self) -> *mut sys::device {
        // SAFETY: By the type invariant, the device is valid.
        unsafe { &raw mut (*self.raw.as_ptr()).dev }
    }

    fn locate(&self, address: u64, len: usize) -> Option<*mut c_void> {
        // SAFETY: The device is valid, and the call accepts any address.
        let start = unsafe { sys::ferry_sim_dma_to_virt(self.device(), address, len) };
        (!start.is_null()).then_some(start)
    }
}

impl Drop for BusMaster {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, we own the device.
        unsafe { sys::faux_device_destroy(self.raw.as_ptr()) };
    }
}

// The CPU may use the memory meanwhile, which C's copies tolerate.
impl Bus for Arc<BusMaster> {
    fn read(&self, from: u64, out: &mut [u8]) -> Option<()> {
        let from = self.locate(from, out.len())?;
        // SAFETY: `from` has that many bytes of RAM, which a consumer has given to the device.
        unsafe { sys::memmove(out.as_mut_ptr().cast(), from, out.len()) };
        Some(())
    }

    fn write(&self, to: u64, bytes: &[u8]) -> Option<()> {
        let to = self.locate(to, bytes.len())?;
        // SAFETY: `to` has that many bytes of RAM, which a consumer has given to the device.
        unsafe { sys::memmove(to, bytes.as_ptr().cast(), bytes.len()) };
        Some(())
    }

    fn copy(&self, to: u64, from: u64, len: usize) -> Option<()> {
        let (to, from) = (self.locate(to, len)?, self.locate(from, len)?);
        // SAFETY: Both have that many bytes of RAM, which consumers have given to the device.
        unsafe { sys::memmove(to, from, len) };
        Some(())
    }

    fn read_virtual(&self, from: u64, out: &mut [u8]) -> Option<()> {
        let from = from as usize as *const c_void;
        // SAFETY: `out` has room, and the call fails for a source that is not the kernel's.
        let result =
            unsafe { sys::copy_from_kernel_nofault(out.as_mut_ptr().cast(), from, out.len()) };
        (result == 0 || out.is_empty()).then_some(())
    }
}

/// # Invariants
///
/// The pointer is a registered interface that we own.
pub(super) struct Interface(NonNull<sys::net_device>);

// SAFETY: The network core does the locking for an interface, from any thread.
unsafe impl Send for Interface {}
// SAFETY: As for `Send`.
unsafe impl Sync for Interface {}

impl Interface {
    pub(super) fn new(name: &CStr) -> Result<Self> {
        // SAFETY: The name is a C string, which the call copies.
        let raw = NonNull::new(unsafe { sys::ferry_sim_alloc_netdev(name.as_char_ptr()) })
            .ok_or(ENOMEM)?;
        // SAFETY: The interface is new and ours, and is freed only if it was not registered.
        unsafe {
            to_result(sys::register_netdev(raw.as_ptr()))
                .inspect_err(|_| sys::free_netdev(raw.as_ptr()))
        }?;
        // INVARIANT: Registered just above.
        Ok(Self(raw))
    }

    pub(super) fn as_raw(&self) -> *mut sys::net_device {
        self.0.as_ptr()
    }

    pub(super) fn mac(&self) -> [u8; 6] {
        // SAFETY: The interface is valid, and has an Ethernet address that cannot be changed.
        unsafe {
            sys::ferry_sim_netdev_mac(self.as_raw())
                .cast::<[u8; 6]>()
                .read()
        }
    }
}

impl Drop for Interface {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the interface is ours and registered.
        unsafe {
            sys::unregister_netdev(self.as_raw());
            sys::free_netdev(self.as_raw());
        }
    }
}

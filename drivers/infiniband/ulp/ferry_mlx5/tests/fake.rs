// SPDX-License-Identifier: GPL-2.0

//! The wrapper around the fake adapter.

pub(super) use crate::sys::{
    ferry_mlx5_fake_fault as Fault,
    ferry_mlx5_fake_view as View, //
};
use crate::{
    adapter::Adapter,
    command::Channel,
    sys,
    Capabilities, //
};
use kernel::{
    device,
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::Arc, //
};

/// # Invariants
///
/// The pointer is from `ferry_mlx5_fake_new`, and has not been freed.
pub(super) struct Fake(*mut sys::ferry_mlx5_fake);

// SAFETY: Any thread may use or free it.
unsafe impl Send for Fake {}
// SAFETY: What changes in it is under its mutex.
unsafe impl Sync for Fake {}

impl Fake {
    pub(super) fn new(card: u32) -> Result<Self> {
        // SAFETY: The call has no requirements.
        // INVARIANT: What is no error is a new fake.
        from_err_ptr(unsafe { sys::ferry_mlx5_fake_new(card) }).map(Self)
    }

    pub(super) fn inject(&self, opcode: u32, fault: Fault, times: u32) {
        // SAFETY: Valid by the type invariant. The call checks the opcode.
        unsafe { sys::ferry_mlx5_fake_inject(self.0, opcode, fault, times) }
    }

    pub(super) fn catch_up(&self) {
        // SAFETY: Valid by the type invariant.
        unsafe { sys::ferry_mlx5_fake_catch_up(self.0) }
    }

    pub(super) fn look(&self) -> View {
        let mut view = View::default();
        // SAFETY: Valid by the type invariant.
        unsafe { sys::ferry_mlx5_fake_look(self.0, &mut view) };
        view
    }

    pub(super) fn set_vlan(&self, up: bool) -> Result {
        // SAFETY: Valid by the type invariant.
        to_result(unsafe { sys::ferry_mlx5_fake_set_vlan(self.0, up) })
    }

    pub(super) fn unplug(&self) {
        // SAFETY: Valid by the type invariant.
        unsafe { sys::ferry_mlx5_fake_unplug(self.0) }
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        // SAFETY: Valid by the type invariant, and not used again.
        unsafe { sys::ferry_mlx5_fake_free(self.0) }
    }
}

impl Channel for Arc<Fake> {
    fn execute(&self, command: &[u32], reply: &mut [u32]) -> Result {
        let sizes = (size_of_val(command), size_of_val(reply));
        let (command, reply) = (command.as_ptr().cast(), reply.as_mut_ptr().cast());
        // SAFETY: Valid by the type invariant. Each buffer has the size that is given, which for
        // every layout covers the header that the call reads first.
        to_result(unsafe { sys::ferry_mlx5_fake_exec(self.0, command, sizes.0, reply, sizes.1) })
    }

    fn port_mac(&self) -> Result<[u8; 6]> {
        let mut mac = [0; 6];
        // SAFETY: Valid by the type invariant, and `mac` has room for an address.
        unsafe { sys::ferry_mlx5_fake_port_mac(self.0, mac.as_mut_ptr()) };
        Ok(mac)
    }
}

/// What the parent of an RDMA device can be.
#[derive(Clone, Copy)]
pub(super) struct Parent {
    pub(super) pci: bool,
    pub(super) driver: Option<&'static CStr>,
    pub(super) has_data: bool,
    pub(super) has_fpga: bool,
    pub(super) fpga_id: u8,
    pub(super) max_qps: u16,
}

impl Parent {
    /// What the module makes of such a device.
    pub(super) fn probe(self) -> Result<Option<Capabilities>> {
        let kind = sys::ferry_mlx5_fake_parent {
            pci: self.pci,
            driver: self.driver.map_or(core::ptr::null(), CStr::as_char_ptr),
            has_data: self.has_data,
            has_fpga: self.has_fpga,
            fpga_id: self.fpga_id,
            max_qps: self.max_qps,
        };
        // SAFETY: The driver's name is null or a static string.
        let raw = unsafe { sys::ferry_mlx5_fake_parent_new(&kind) };
        if raw.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: Our count keeps the device, with its driver and data, until the adapter is gone.
        unsafe {
            let found = Adapter::probe(device::Device::from_raw(raw));
            let capabilities = found.map(|(_, capabilities)| capabilities);
            kernel::bindings::put_device(raw);
            Ok(capabilities)
        }
    }
}

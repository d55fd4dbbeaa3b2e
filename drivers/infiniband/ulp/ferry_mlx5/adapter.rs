// SPDX-License-Identifier: GPL-2.0

//! From Ferry's devices to mlx5_core: the wrapper layer, with all of the module's `unsafe` blocks.

use crate::{
    fpga::FPGAS,
    record::Record,
    sys,
    Capabilities,
    Fpga, //
};
use ferry::{
    Client,
    ClientHandler,
    Device,
    Registration, //
};
use kernel::{
    device,
    prelude::*,
    sync::Arc, //
};

/// Keeps [`FPGAS`] up to date. To be called once, as the module loads.
pub(crate) fn watch(module: &'static ThisModule) -> Result<Registration> {
    // SAFETY: The module's `init` is the only caller.
    unsafe { FPGAS.init() };
    Registration::with_handler(module, Arc::new(Watcher, GFP_KERNEL)?)
}

struct Watcher;

impl ClientHandler for Watcher {
    #[cfg(CONFIG_MLX5_CORE)]
    fn device_added(&self, _: &Client, device: &Arc<Device>) {
        let attach = || -> Result {
            let Some(parent) = device.parent()? else {
                return Ok(());
            };
            // SAFETY: A driver unregisters its RDMA device before it lets go of the parent, and
            // that waits for this call and for `device_removed`, by whose end the adapter is gone.
            let Some((adapter, capabilities)) = (unsafe { Adapter::probe(&parent) }) else {
                return Ok(());
            };
            Fpga::attach(device, capabilities, KBox::new(adapter, GFP_KERNEL)?)?;
            dev_info!(parent, "FPGA with {} queue pairs\n", capabilities.max_qps);
            Ok(())
        };
        if let Err(error @ ENOMEM) = attach() {
            pr_err!("cannot take on an FPGA: {error:?}\n");
        }
    }

    fn device_removed(&self, _: &Client, device: &Arc<Device>) {
        Fpga::detach(device);
    }
}

/// A PCI function that mlx5_core drives.
///
/// # Invariants
///
/// The pointer is valid.
#[cfg_attr(not(CONFIG_MLX5_CORE), expect(dead_code))]
pub(crate) struct Adapter(*mut sys::mlx5_core_dev);

// SAFETY: mlx5_core takes commands from any thread.
unsafe impl Send for Adapter {}

impl Adapter {
    /// Returns `None` unless `parent` is an mlx5 adapter with an FPGA that has queue pairs.
    ///
    /// # Safety
    ///
    /// The driver of `parent`, if it has one, must stay bound until the result has been dropped.
    pub(crate) unsafe fn probe(parent: &device::Device) -> Option<(Self, Capabilities)> {
        // `Device` is a transparent wrapper.
        let parent = core::ptr::from_ref(parent).cast_mut().cast();
        // SAFETY: The device is valid, and so is the name of a driver that stays bound. The driver
        // data of a subfunction, which is no PCI device, has another type.
        let is_ours = unsafe {
            sys::ferry_mlx5_shim_dev_is_pci(parent)
                && CStr::from_char_ptr(sys::ferry_mlx5_shim_driver_name(parent)) == c"mlx5_core"
        };
        if !is_ours {
            return None;
        }
        // SAFETY: The device is valid.
        let core = unsafe { sys::ferry_mlx5_shim_core_dev(parent) };
        // SAFETY: mlx5_core's driver data is null or its `mlx5_core_dev`, whose capabilities it
        // reads before it adds the RDMA device.
        if core.is_null() || !unsafe { sys::ferry_mlx5_shim_has_fpga(core) } {
            return None;
        }
        let mut record = Record::zeroed();
        // SAFETY: As above, and the record has the size of `fpga_cap`, which is what is copied.
        unsafe { sys::ferry_mlx5_shim_fpga_caps(core, record.words_mut().as_mut_ptr()) };
        // INVARIANT: mlx5_core frees it only when it is unbound.
        Some((Self(core), Capabilities::decode(&record)?))
    }
}

#[cfg(CONFIG_MLX5_CORE)]
impl crate::command::Channel for Adapter {
    fn execute(&self, command: &[u32], reply: &mut [u32]) -> Result {
        /// mlx5_core reads the header of both without checking their sizes.
        const HEADER_WORDS: usize = 4;
        if command.len().min(reply.len()) < HEADER_WORDS {
            return Err(EINVAL);
        }
        let command_size = size_of_val(command).try_into()?;
        let reply_size = size_of_val(reply).try_into()?;
        // SAFETY: The device is valid by the type invariant. The call only reads the command, and
        // copies both buffers, so it keeps no pointer even after a time-out. None of this module's
        // commands holds an address of memory.
        kernel::error::to_result(unsafe {
            let (command, reply) = (command.as_ptr().cast_mut(), reply.as_mut_ptr());
            sys::mlx5_cmd_exec(
                self.0,
                command.cast(),
                command_size,
                reply.cast(),
                reply_size,
            )
        })
    }

    fn port_mac(&self) -> Result<[u8; 6]> {
        // `ether_addr_copy` writes whole words.
        #[repr(align(4))]
        struct Aligned([u8; 6]);
        let mut mac = Aligned([0; 6]);
        // SAFETY: The device is valid by the type invariant, and `mac` has room for an address.
        let status = unsafe { sys::mlx5_query_mac_address(self.0, mac.0.as_mut_ptr()) };
        kernel::error::to_result(status).map(|()| mac.0)
    }
}

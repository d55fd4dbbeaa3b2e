// SPDX-License-Identifier: GPL-2.0

//! The FPGAs that are present.

use crate::{
    command::{
        Channel,
        Firmware, //
    },
    qp_table::QpTable,
    Capabilities, //
};
use ferry::Device;
use kernel::{
    prelude::*,
    sync::{
        global_lock,
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

global_lock! {
    // SAFETY: `adapter::watch` initialises it, before the module's other code can be called.
    pub(crate) unsafe(uninit) static FPGAS: Mutex<KVec<Arc<Fpga>>> = KVec::new();
}

/// The FPGA of an Innova adapter. The value outlives the adapter, and then answers `ENODEV`.
#[pin_data]
pub struct Fpga {
    device: Arc<Device>,
    capabilities: Capabilities,
    /// Held across each command, so that the channel cannot go away during one.
    #[pin]
    qps: Mutex<Option<QpTable>>,
}

impl Fpga {
    /// The FPGAs that are present. Sleeps.
    pub fn all() -> Result<KVec<Arc<Self>>> {
        let mut all = KVec::new();
        all.extend_from_slice(&FPGAS.lock(), GFP_KERNEL)?;
        Ok(all)
    }

    /// The FPGA on the adapter behind `device`, if it has one. Sleeps.
    pub fn of(device: &Arc<Device>) -> Option<Arc<Self>> {
        let all = FPGAS.lock();
        all.iter().find(|fpga| fpga.is_on(device)).cloned()
    }

    /// The RDMA device through which the host reaches it.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// Which image it runs.
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    pub(crate) fn is_on(&self, device: &Arc<Device>) -> bool {
        Arc::ptr_eq(&self.device, device)
    }

    /// Lists an FPGA. `channel` is dropped by the time [`Fpga::detach`] returns for `device`.
    pub(crate) fn attach(
        device: &Arc<Device>,
        capabilities: Capabilities,
        channel: KBox<dyn Channel>,
    ) -> Result {
        let qps = QpTable::new(Firmware(channel), capabilities.max_qps);
        let fpga = pin_init!(Self {
            device: device.clone(),
            capabilities,
            qps <- new_mutex!(Some(qps), "Fpga::qps"),
        });
        let fpga = Arc::pin_init(fpga, GFP_KERNEL)?;
        Ok(FPGAS.lock().push(fpga, GFP_KERNEL)?)
    }

    /// Destroys the queue pairs that the FPGA of `device` still has, and lets go of its firmware.
    pub(crate) fn detach(device: &Arc<Device>) {
        let mut all = FPGAS.lock();
        let place = all.iter().position(|fpga| fpga.is_on(device));
        let fpga = place.and_then(|place| all.remove(place).ok());
        if all.is_empty() {
            // Nothing frees a static when the module goes.
            *all = KVec::new();
        }
        drop(all);
        if let Some(fpga) = fpga {
            *fpga.qps.lock() = None;
        }
    }

    pub(crate) fn with_qps<T>(&self, f: impl FnOnce(&mut QpTable) -> Result<T>) -> Result<T> {
        f(Option::as_mut(&mut self.qps.lock()).ok_or(ENODEV)?)
    }
}

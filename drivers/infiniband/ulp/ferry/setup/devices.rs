// SPDX-License-Identifier: GPL-2.0

//! The devices that are present.

use crate::{
    os::{
        Publication,
        Published, //
    },
    verbs::{
        Device,
        Limits, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

static DEVICES: Published<Arc<Devices>> = Published::new();

/// For a neighbour or a path record. Long enough for three tries of ARP.
pub(super) const RESOLVE_TIMEOUT_MS: usize = 3000;

#[pin_data]
pub(super) struct Devices {
    /// In the order in which they appeared.
    #[pin]
    pub(super) list: Mutex<KVec<Arc<Device>>>,
    /// A TCP connection that closes before siw has accepted it makes siw free its listener while
    /// that is in use. Nothing outside siw can prevent it.
    pub(super) listen_on_siw: bool,
}

impl Devices {
    pub(super) fn publish(listen_on_siw: bool) -> Result<Publication<Arc<Self>>> {
        let devices =
            pin_init!(Self { list <- new_mutex!(KVec::new(), "Devices::list"), listen_on_siw });
        DEVICES.publish(Arc::pin_init(devices, GFP_KERNEL)?)
    }

    /// Fails with `ENODEV` while the module is being unloaded.
    pub(super) fn get() -> Result<Arc<Self>> {
        DEVICES.get()
    }

    pub(super) fn all(&self) -> Result<KVec<Arc<Device>>> {
        let mut copy = KVec::new();
        copy.extend_from_slice(&self.list.lock(), GFP_KERNEL)?;
        Ok(copy)
    }

    /// As [`Devices::all`] with no allocation, for a caller that keeps the list from changing.
    pub(super) fn each(&self) -> impl Iterator<Item = Arc<Device>> + '_ {
        (0..).map_while(|index| self.list.lock().get(index).cloned())
    }

    /// The one that `is_it`, which may sleep.
    pub(super) fn find(&self, is_it: impl Fn(&Device) -> bool) -> Result<Option<Arc<Device>>> {
        Ok(self.all()?.into_iter().find(|device| is_it(device)))
    }

    /// Whether such a device is present.
    fn has(&self, wanted: fn(&Limits) -> bool) -> bool {
        self.list
            .lock()
            .iter()
            .any(|device| wanted(device.limits()))
    }

    pub(super) fn has_siw(&self) -> bool {
        self.has(|limits| limits.provider.uses_sockets)
    }

    /// Whether a wildcard listener includes iWARP. rdma_cm cannot leave out siw alone.
    pub(super) fn iwarp_may_listen(&self) -> bool {
        self.listen_on_siw || (self.has(|limits| limits.iwarp) && !self.has_siw())
    }
}

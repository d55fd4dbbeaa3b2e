// SPDX-License-Identifier: GPL-2.0

//! Path MTUs.

use crate::sys;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// A path MTU: 256, 512, 1024, 2048 or 4096 bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mtu(sys::ib_mtu);

impl Default for Mtu {
    /// The size that every link carries.
    fn default() -> Self {
        Self(sys::IB_MTU_256)
    }
}

impl Mtu {
    /// Returns `None` for a size that is no path MTU.
    pub fn from_bytes(bytes: u32) -> Option<Self> {
        let mut all = (sys::IB_MTU_256..=sys::IB_MTU_4096).map(Self);
        all.find(|mtu| mtu.bytes() == bytes)
    }

    /// The size in bytes.
    pub fn bytes(self) -> u32 {
        128 << self.0
    }

    pub(super) fn from_raw(raw: sys::ib_mtu) -> Self {
        Self(raw.clamp(sys::IB_MTU_256, sys::IB_MTU_4096))
    }

    pub(super) fn as_raw(self) -> sys::ib_mtu {
        self.0
    }
}

/// # Safety
///
/// `device` must be usable.
pub(super) unsafe fn query_port(
    device: *mut sys::ib_device,
    number: u32,
) -> Result<sys::ib_port_attr> {
    let mut attr = sys::ib_port_attr::default();
    // SAFETY: The device is usable, and the call checks the port number.
    to_result(unsafe { sys::ib_query_port(device, number, &mut attr) })?;
    Ok(attr)
}

/// The largest MTU that the device itself supports.
///
/// # Safety
///
/// `device` must be usable.
pub(super) unsafe fn largest_mtu(device: *mut sys::ib_device) -> Mtu {
    // SAFETY: The device is usable.
    let attr = unsafe { query_port(device, 1) };
    Mtu::from_raw(attr.map_or(sys::IB_MTU_4096, |attr| attr.max_mtu))
}

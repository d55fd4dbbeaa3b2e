// SPDX-License-Identifier: GPL-2.0

//! The partition that a queue pair is in.

use super::Ports;
use kernel::prelude::*;

/// The rest of a key names the partition.
const FULL_MEMBER: u16 = 0x8000;

/// A place in a port's table of partition keys, and what was there. A queue pair knows only the
/// place, and follows whatever a subnet manager puts in it.
#[derive(Clone, Copy)]
pub(crate) struct Partition {
    pub(super) port: u32,
    pub(super) index: u16,
    /// 0 for none.
    pub(crate) key: u16,
}

impl Partition {
    pub(super) fn at(ports: Ports<'_>, port: u32, index: u16) -> Self {
        let key = ports.pkey_at(port, index).unwrap_or(0);
        Self { port, index, key }
    }

    /// The one that has `key`, or else the port's first.
    pub(crate) fn find(ports: Ports<'_>, port: u32, key: Option<u16>) -> Result<Self> {
        let index = key.map_or(Ok(0), |key| ports.pkey_index(port, key))?;
        Ok(Self::at(ports, port, index))
    }

    /// Whether its place now has another partition, or none.
    pub(super) fn has_left(self, ports: Ports<'_>) -> bool {
        (Self::at(ports, self.port, self.index).key ^ self.key) & !FULL_MEMBER != 0
    }
}

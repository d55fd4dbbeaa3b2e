// SPDX-License-Identifier: GPL-2.0

//! The memory that a device writes its frames into.

use anyhow::{ensure, Result};
use ferry::{sys, Connection, Memory, Region, Rights};
use serde::Serialize;

use super::bits::Bits;
use super::Args;

#[derive(Clone, Copy, Serialize)]
pub struct Geometry {
    base: u64,
    pub slots: u32,
    stride: u32,
    size: u32,
    #[serde(skip)]
    slot_bits: Bits,
}

/// What the device must be told about the ring.
#[derive(Serialize)]
pub struct Grant {
    rkey: u32,
    #[serde(flatten)]
    geometry: Geometry,
}

pub struct Ring<'c> {
    region: Region<'c>,
    geometry: Geometry,
}

impl Geometry {
    /// `None` for a device that SENDs.
    pub fn from_args(args: &Args) -> Result<Option<Self>> {
        let ring = &args.ring;
        let (Some(slots), Some(size), Some(slot_bits)) = (ring.slots, args.size, ring.slot_bits)
        else {
            return Ok(None);
        };
        let stride = ring.stride.unwrap_or(size);
        ensure!(
            slots >= 2,
            "--slots must be at least 2, or no frame is ever safe to copy"
        );
        ensure!(
            size <= stride,
            "--size {size} does not fit in --stride {stride}"
        );
        ensure!(
            slots - 1 <= slot_bits.max,
            "--slot-bits are too few for {slots} slots"
        );
        ensure!(
            u64::from(slots) * u64::from(stride) <= sys::FERRY_MAX_REGION.into(),
            "{slots} slots of {stride} bytes are more than the 1 GiB that a ring can have"
        );
        Ok(Some(Self {
            base: ring.base.unwrap_or(0),
            slots,
            stride,
            size,
            slot_bits,
        }))
    }
}

impl<'c> Ring<'c> {
    pub fn register(connection: &'c Connection, geometry: Geometry) -> Result<Self> {
        let memory = Memory::new(geometry.slots as usize * geometry.stride as usize)?;
        let region = connection.register(&memory, .., Rights::REMOTE_WRITE, Some(geometry.base))?;
        Ok(Self { region, geometry })
    }

    pub fn grant(&self) -> Grant {
        Grant {
            rkey: self.region.remote().rkey,
            geometry: self.geometry,
        }
    }

    /// The slot that a WRITE announces, unless there is no such slot or the WRITE is too long.
    pub fn slot(&self, immediate: u32, length: u32) -> Option<u32> {
        let slot = self.geometry.slot_bits.of(immediate);
        (slot < self.geometry.slots && length <= self.geometry.stride).then_some(slot)
    }

    pub fn copy(&self, slot: u32) -> Vec<u8> {
        let mut payload = vec![0; self.geometry.size as usize];
        let offset = slot as usize * self.geometry.stride as usize;
        self.region.read(offset, &mut payload);
        payload
    }
}

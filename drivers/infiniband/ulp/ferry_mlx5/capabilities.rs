// SPDX-License-Identifier: GPL-2.0

//! What an FPGA says of itself.

use crate::{
    record::{
        field,
        Record, //
    },
    sys::{
        mlx5_ifc_fpga_cap_bits as Cap,
        mlx5_ifc_fpga_shell_caps_bits as ShellCap, //
    }, //
};

/// The boards whose FPGA sits in the path of packets. On the others it has no queue pairs.
const NEWTON: u32 = 0;
const EDISON: u32 = 1;

/// Which image an FPGA runs, and its limit. A module knows its own sandbox by the first two.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The IEEE identifier of the sandbox's maker.
    pub vendor: u32,
    /// That maker's number for the sandbox.
    pub product: u32,
    /// The version of the sandbox.
    pub product_version: u32,
    /// The version of the whole image.
    pub image_version: u32,
    /// How many queue pairs it can have, and so how many connections.
    pub max_qps: u32,
}

impl Capabilities {
    /// Returns `None` for an FPGA that has no queue pairs.
    pub(crate) fn decode(record: &Record<Cap>) -> Option<Self> {
        let shell = record.part(field!(Cap, shell_caps));
        let max_qps = shell.get(field!(ShellCap, max_num_qps));
        let in_path = matches!(record.get(field!(Cap, fpga_id)), NEWTON | EDISON);
        (in_path && max_qps > 0).then(|| Self {
            vendor: record.get(field!(Cap, ieee_vendor_id)),
            product: record.get(field!(Cap, sandbox_product_id)),
            product_version: record.get(field!(Cap, sandbox_product_version)),
            image_version: record.get(field!(Cap, image_version)),
            max_qps,
        })
    }
}

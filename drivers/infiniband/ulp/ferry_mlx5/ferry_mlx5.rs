// SPDX-License-Identifier: GPL-2.0

//! Ferry connections to the FPGA of Mellanox Innova adapters.
//!
//! The FPGA has no connection manager: the adapter's firmware makes its queue pairs. Find one with
//! [`Fpga::all`] or [`Fpga::of`], and call [`Fpga::connect`].
//!
//! This has not run on an Innova card. `Documentation/innova.rst` lists what it assumes.

#![deny(unsafe_code)]

#[expect(unsafe_code)]
mod adapter;
mod capabilities;
mod command;
mod connect;
mod context;
mod fpga;
mod qp_table;
mod record;
#[expect(unsafe_code)]
mod sys;
#[cfg(CONFIG_KUNIT = "y")]
mod tests;

pub use capabilities::Capabilities;
pub use command::QpCounters;
pub use connect::{
    FpgaQp,
    RECEIVE_SIZE, //
};
pub use context::{
    QpState,
    QpStatus, //
};
pub use fpga::Fpga;

use kernel::prelude::*;

module! {
    type: FerryMlx5,
    name: "ferry_mlx5",
    authors: ["The Ferry developers"],
    description: "Ferry connections to the FPGA of Mellanox Innova adapters",
    license: "GPL",
}

struct FerryMlx5 {
    _registration: ferry::Registration,
}

impl kernel::Module for FerryMlx5 {
    fn init(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _registration: adapter::watch(module)?,
        })
    }
}

// SPDX-License-Identifier: GPL-2.0

//! A strict software RDMA adapter, for testing kernel consumers of the verbs.
//!
//! `model` is the adapter and `provider` its driver, which alone has `unsafe` code. `controls`
//! makes it fail. `Documentation/simulator.rst` is the manual.

mod controls;
mod model;
mod provider;
mod sys;

use controls::Rack;
use kernel::{
    debugfs::File,
    prelude::*, //
};

module! {
    type: Simulator,
    name: "ferry_sim",
    authors: ["The Ferry developers"],
    description: "Strict software RDMA adapter for testing",
    license: "GPL",
}

struct Simulator {
    _rack: Pin<KBox<File<Rack>>>,
}

impl kernel::Module for Simulator {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _rack: Rack::new()?,
        })
    }
}

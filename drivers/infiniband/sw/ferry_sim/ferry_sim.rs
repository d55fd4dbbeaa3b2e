// SPDX-License-Identifier: GPL-2.0

//! A strict software RDMA adapter, for testing kernel consumers of the verbs.
//!
//! `model` is the adapter and `provider` its driver, which alone has `unsafe` code. `controls`
//! makes it fail. `Documentation/simulator.rst` is the manual.

mod controls;
mod model;
mod provider;
mod sys;

use controls::Slot;
use kernel::{
    debugfs::{
        Dir,
        Scope, //
    },
    prelude::*, //
};
use model::profile;

module! {
    type: Simulator,
    name: "ferry_sim",
    authors: ["The Ferry developers"],
    description: "Strict software RDMA adapter for testing",
    license: "GPL",
}

struct Simulator {
    _slots: KVec<Pin<KBox<Scope<Slot>>>>,
}

impl kernel::Module for Simulator {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let root = Dir::new(c"ferry_sim");
        let mut slots = KVec::new();
        for profile in [&profile::MLX5, &profile::QEDR, &profile::CXGB4] {
            slots.push(Slot::new(&root, profile)?, GFP_KERNEL)?;
        }
        Ok(Self { _slots: slots })
    }
}

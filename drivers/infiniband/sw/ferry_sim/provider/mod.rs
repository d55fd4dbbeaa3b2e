// SPDX-License-Identifier: GPL-2.0

//! The driver: what joins the model to ib_core, the connection manager, interrupts and memory.
//!
//! # The contract of a verb
//!
//! The `unsafe extern "C"` functions here are members of `ib_device_ops`, and only the RDMA core
//! may call them. It passes objects of a [`Device`] that are valid for the call, each allocated
//! with the size that the table asks for. Its kernel consumers vouch for the pointers and the DMA
//! addresses in their requests. There is no `alloc_ucontext`, so no call comes from userspace.

mod adapter;
mod cm;
mod data_path;
mod device;
mod hardware;
mod object;
mod queues;
mod regions;
mod user_memory;

pub(crate) use adapter::Adapter;
pub(crate) use device::{
    Device,
    Link, //
};

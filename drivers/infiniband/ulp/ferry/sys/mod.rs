// SPDX-License-Identifier: GPL-2.0

//! Raw bindings to the RDMA core, which `kernel::bindings` does not cover.
//!
//! The generated code asserts the size and the offsets of each structure against C's.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unknown_lints,
    unnecessary_transmutes,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

pub(crate) mod stack;

// What the generated code does not define is the kernel crate's own.
pub(crate) use kernel::bindings::*;
use kernel::ffi;

include!(concat!(env!("FERRY_OBJ"), "/sys/bindings_generated.rs"));

// SPDX-License-Identifier: GPL-2.0

//! Raw bindings to mlx5_core, and the layouts of its firmware's commands.

#![allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_upper_case_globals,
    unreachable_pub
)]

use kernel::{
    bindings::*,
    ffi, //
};

/// Only C looks into it.
pub type mlx5_core_dev = kernel::types::Opaque<()>;

include!(concat!(
    env!("FERRY_MLX5_OBJ"),
    "/sys/bindings_generated.rs"
));

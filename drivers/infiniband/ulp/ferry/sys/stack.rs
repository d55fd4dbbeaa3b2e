// SPDX-License-Identifier: GPL-2.0

//! Whether the bindings are those of the RDMA core that is loaded.

use kernel::{
    error::{
        to_result,
        Result, //
    },
    ffi::c_int, //
};

extern "C" {
    fn ferry_check_stack() -> c_int;
}

/// Fails, and logs why, unless they are. Nothing else may call the core before this.
pub(crate) fn check() -> Result {
    // SAFETY: `stack.c` defines it with this type, and it has no preconditions.
    to_result(unsafe { ferry_check_stack() })
}

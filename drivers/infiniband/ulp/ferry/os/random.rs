// SPDX-License-Identifier: GPL-2.0

//! Random numbers.

use kernel::{
    bindings,
    error::to_result,
    prelude::*, //
};

/// Bytes that nobody can guess. Sleeps until the kernel's generator is seeded, or a signal comes.
pub(crate) fn random_secret<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    // SAFETY: The call takes nothing.
    to_result(unsafe { bindings::wait_for_random_bytes() })?;
    // SAFETY: `bytes` has room for that many.
    unsafe { bindings::get_random_bytes(bytes.as_mut_ptr().cast(), N) };
    Ok(bytes)
}

pub(crate) fn random_u32() -> u32 {
    // SAFETY: `get_random_u32` takes nothing and may be called in any context.
    unsafe { bindings::get_random_u32() }
}

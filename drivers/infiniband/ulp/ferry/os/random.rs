// SPDX-License-Identifier: GPL-2.0

//! Random numbers.

pub(crate) fn random_u32() -> u32 {
    // SAFETY: `get_random_u32` takes nothing and may be called in any context.
    unsafe { kernel::bindings::get_random_u32() }
}

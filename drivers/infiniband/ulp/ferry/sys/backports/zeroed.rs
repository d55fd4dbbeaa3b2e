// SPDX-License-Identifier: GPL-2.0

//! Vectors of zeros.

use kernel::{
    alloc::{
        AllocError,
        Allocator,
        Flags, //
    },
    prelude::*, //
};

/// Stands in for a method of `Vec`.
pub trait ZeroedVec: Sized {
    /// Makes one of that length.
    fn zeroed(len: usize, flags: Flags) -> Result<Self, AllocError>;
}

impl<A: Allocator> ZeroedVec for Vec<u8, A> {
    fn zeroed(len: usize, flags: Flags) -> Result<Self, AllocError> {
        Self::from_elem(0, len, flags | __GFP_ZERO)
    }
}

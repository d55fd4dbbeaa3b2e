// SPDX-License-Identifier: GPL-2.0

//! Writing a part of an I/O vector, which `kernel::iov` cannot.

use crate::sys;
use kernel::{
    iov::IovIterSource,
    prelude::*, //
};

/// Shows `write` the first `most` bytes of `from`. That moves on by the count that is returned,
/// however much was copied.
#[inline]
pub(crate) fn write_up_to(
    from: &mut IovIterSource<'_>,
    most: usize,
    write: impl FnOnce(&mut IovIterSource<'_>) -> Result<usize>,
) -> Result<usize> {
    // SAFETY: The iterator is valid. It owns nothing, so a copy is another position in its vector.
    let mut part = unsafe { from.as_raw().read() };
    // SAFETY: `part` is a valid iterator.
    unsafe { sys::ferry_shim_iov_iter_truncate(&raw mut part, most) };
    // SAFETY: `part` is a source that only `write` gets, and `from` keeps its vector borrowed.
    write(unsafe { IovIterSource::from_raw(&raw mut part) }).inspect(|&len| from.advance(len))
}

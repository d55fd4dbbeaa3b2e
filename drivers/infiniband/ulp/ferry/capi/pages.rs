// SPDX-License-Identifier: GPL-2.0

//! The pages that C names, as a list that borrows them.

use super::c;
use crate::{
    sys,
    verbs::{
        pieces_of,
        walk,
        PageList,
        RawPages, //
    }, //
};
use kernel::prelude::*;

impl From<&c::ferry_io> for c::ferry_pages {
    fn from(io: &c::ferry_io) -> Self {
        Self {
            page: io.page,
            offset: io.offset,
            len: io.len,
            sgl: io.sgl,
            nents: io.nents,
            bio: io.bio,
        }
    }
}

/// Describes the bio in the scatterlist, and returns how many entries that takes.
///
/// # Safety
///
/// Both must be valid.
unsafe fn list_bio(pages: &c::ferry_pages) -> Result<u32> {
    // SAFETY: The caller promises that, and the list is ours to write.
    unsafe {
        let mut entries = walk(pages.sgl, pages.nents);
        pieces_of(pages.bio).try_fold(0, |count, piece| {
            let entry = entries.next().ok_or(ERANGE)?;
            sys::ferry_shim_sg_set_page(entry, piece.page, piece.len, piece.offset);
            Ok(count + 1)
        })
    }
}

/// # Safety
///
/// The pointers in `pages` must be valid or null, and the pages must stay while the result has them.
pub(super) unsafe fn list(pages: &c::ferry_pages) -> Result<Option<PageList>> {
    let raw = match (
        pages.page.is_null(),
        pages.sgl.is_null(),
        pages.bio.is_null(),
    ) {
        (true, true, true) => return Ok(None),
        (false, true, true) => RawPages::Page {
            page: pages.page,
            offset: pages.offset,
            len: pages.len,
        },
        (true, false, true) => RawPages::Table {
            first: pages.sgl,
            entries: pages.nents,
        },
        (true, false, false) => RawPages::Table {
            first: pages.sgl,
            // SAFETY: Neither is null, so the caller promises that they are valid.
            entries: unsafe { list_bio(pages) }?,
        },
        _ => return Err(EINVAL),
    };
    // SAFETY: The caller promises that.
    unsafe { PageList::borrowed(raw) }.map(Some)
}

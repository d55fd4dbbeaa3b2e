// SPDX-License-Identifier: GPL-2.0

//! The pages of bios, as the entries of a scatterlist.

use crate::sys;
use core::{
    iter,
    ptr::NonNull, //
};
use kernel::{
    alloc::Flags,
    bindings,
    page::PAGE_SIZE,
    prelude::*, //
};

/// Bytes of one page.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub(crate) page: *mut bindings::page,
    pub(crate) offset: u32,
    pub(crate) len: u32,
}

impl Piece {
    fn end(&self) -> usize {
        self.offset as usize + self.len as usize
    }

    fn is_whole(&self) -> bool {
        self.len as usize == PAGE_SIZE
    }
}

/// What is left of `bio`, page by page. One that moves no data, such as a discard, has none.
///
/// # Safety
///
/// `bio` must be valid, and not change while the result is used.
pub(crate) unsafe fn pieces_of(bio: *mut bindings::bio) -> impl Iterator<Item = Piece> {
    // SAFETY: The bio is valid.
    let (mut place, has_data) = unsafe { ((*bio).bi_iter, sys::ferry_shim_bio_has_data(bio)) };
    iter::from_fn(move || {
        (has_data && place.bi_size > 0).then(|| {
            let mut part = bindings::bio_vec::default();
            // SAFETY: The bio is valid, and has bytes at our copy of its place.
            unsafe {
                sys::ferry_shim_bio_iter_iovec(bio, &place, &mut part);
                sys::ferry_shim_bio_advance_iter(bio, &mut place, part.bv_len);
            }
            Piece {
                page: part.bv_page,
                offset: part.bv_offset,
                len: part.bv_len,
            }
        })
    })
}

/// A reference that keeps a block request from being ended, with no type.
pub(super) struct Hold {
    request: NonNull<()>,
    put: unsafe fn(NonNull<()>),
}

#[cfg(CONFIG_BLOCK)]
impl<T: kernel::block::mq::Operations> From<&kernel::block::mq::Request<T>> for Hold {
    fn from(request: &kernel::block::mq::Request<T>) -> Self {
        use kernel::{
            block::mq::Request,
            sync::aref::ARef, //
        };
        Self {
            request: ARef::into_raw(ARef::from(request)).cast(),
            put: |request| {
                // SAFETY: Only `drop` calls this, once, with the reference that was just taken.
                drop(unsafe { ARef::<Request<T>>::from_raw(request.cast()) })
            },
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // SAFETY: The two were made together, and this is the last use.
        unsafe { (self.put)(self.request) };
    }
}

/// Room for a run of pieces that one region can cover.
pub(super) struct BlockPages {
    /// It never grows, and its last entry is marked as the end.
    pub(super) table: KVec<sys::scatterlist>,
    most: usize,
    /// A bounce buffer does not keep the offset of a part of a page.
    joins_parts: bool,
    pub(super) hold: Option<Hold>,
}

impl BlockPages {
    pub(super) fn new(most: usize, joins_parts: bool, flags: Flags) -> Result<Self> {
        Ok(Self {
            table: KVec::with_capacity(most, flags)?,
            most,
            joins_parts,
            hold: None,
        })
    }

    pub(super) fn clear(&mut self) {
        self.table.clear();
        self.hold = None;
    }

    /// Notes the longest run that starts `skip` bytes into `pieces`, and returns its length.
    pub(super) fn fill(&mut self, pieces: impl Iterator<Item = Piece>, mut skip: usize) -> u32 {
        self.clear();
        let mut pieces = pieces
            .filter_map(|piece| {
                let skipped = skip.min(piece.len as usize) as u32;
                skip -= skipped as usize;
                (skipped < piece.len).then(|| Piece {
                    offset: piece.offset + skipped,
                    len: piece.len - skipped,
                    ..piece
                })
            })
            .peekable();
        let (mut len, mut last) = (0, None::<Piece>);
        while let Some(mut piece) = pieces.next().filter(|_| self.table.len() < self.most) {
            // Merged bios may each have a part of one page.
            while let Some(next) = pieces
                .next_if(|next| next.page == piece.page && next.offset as usize == piece.end())
            {
                piece.len += next.len;
            }
            let joins = |last: Piece| {
                let meet = last.end() == PAGE_SIZE && piece.offset == 0;
                meet && (self.joins_parts || (last.is_whole() && piece.is_whole()))
            };
            if !last.is_none_or(joins) {
                break;
            }
            let mut entry = sys::scatterlist::default();
            // SAFETY: The entry is ours, and the page is only noted in it.
            unsafe { sys::ferry_shim_sg_set_page(&mut entry, piece.page, piece.len, piece.offset) };
            // There is room for `most`.
            let _ = self.table.push_within_capacity(entry);
            (len, last) = (len + piece.len, Some(piece));
        }
        if let Some(entry) = self.table.last_mut() {
            // SAFETY: The entry is ours.
            unsafe { sys::ferry_shim_sg_mark_end(entry) };
        }
        len
    }
}

#[kunit_tests(ferry_block_pages)]
mod tests {
    use super::*;
    use kernel::page::Page;

    const WHOLE: u32 = PAGE_SIZE as u32;

    /// The length and the entries of a run of up to three pages, of pieces `(page, offset, len)`.
    fn run(pieces: &[(usize, u32, u32)], skip: u32, joins_parts: bool) -> Result<(u32, usize)> {
        let pages = [Page::alloc_page(GFP_KERNEL)?, Page::alloc_page(GFP_KERNEL)?];
        let pieces = pieces.iter().map(|&(page, offset, len)| Piece {
            page: pages[page].as_ptr(),
            offset,
            len,
        });
        let mut room = BlockPages::new(3, joins_parts, GFP_KERNEL)?;
        Ok((room.fill(pieces, skip as usize), room.table.len()))
    }

    #[test]
    fn a_run_ends_at_a_gap_and_at_the_limit() -> Result {
        let gap = [(0, 512, WHOLE - 512), (1, 0, 512), (0, 0, 512)];
        assert_eq!(run(&gap, 0, true)?, (WHOLE, 2));
        assert_eq!(run(&gap, WHOLE, true)?, (512, 1));
        assert_eq!(run(&gap, WHOLE + 512, true)?, (0, 0));
        assert_eq!(run(&[(0, 0, WHOLE); 4], 1, true)?, (3 * WHOLE - 1, 3));
        Ok(())
    }

    #[test]
    fn parts_of_one_page_are_one_entry() -> Result {
        let parts = [(0, 0, 512), (0, 512, WHOLE - 512), (1, 0, WHOLE)];
        assert_eq!(run(&parts, 0, false)?, (2 * WHOLE, 2));
        assert_eq!(run(&parts, 1, false)?, (WHOLE - 1, 1));
        Ok(())
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Existing pages, which are mapped for the length of one operation.

use super::{
    block_pages::{
        pieces_of,
        BlockPages,
        Piece, //
    },
    Claim,
    Device, //
};
use crate::sys;
use core::{
    iter,
    mem,
    ops::Range, //
};
use kernel::{
    alloc::Flags,
    bindings,
    dma::DataDirection,
    page::{
        Page,
        PAGE_SIZE, //
    },
    prelude::*, //
};

/// Memory that [`PageList::borrowed`] does not own.
#[derive(Clone, Copy)]
pub enum RawPages {
    /// Bytes of one page, or of the folio that it starts.
    Page {
        /// The page.
        page: *mut bindings::page,
        /// Where the bytes start.
        offset: u32,
        /// How many there are.
        len: u32,
    },
    /// A scatterlist that is not mapped. It may be chained.
    Table {
        /// Its first entry.
        first: *mut bindings::scatterlist,
        /// How many entries are used.
        entries: u32,
    },
}

struct Many {
    pages: KVec<Page>,
    /// Empty once a page has been taken back.
    table: KVec<sys::scatterlist>,
}

#[derive(Default)]
enum Memory {
    #[default]
    None,
    /// With the offset of the first byte.
    One(Page, u32),
    Many(KBox<Many>),
    Borrowed(RawPages),
    Block(KBox<BlockPages>),
}

/// What is done with the bytes of a list, or may be.
#[derive(Clone, Copy)]
pub(crate) struct Use {
    pub(super) reads: bool,
    pub(super) writes: bool,
}

impl Use {
    const ANY: Self = Self {
        reads: true,
        writes: true,
    };

    /// One or the other.
    #[inline]
    pub(crate) fn of(writes: bool) -> Self {
        Self {
            reads: !writes,
            writes,
        }
    }
}

/// The local memory of a SEND, a READ, a WRITE or a grant, used where it is, with no copy.
///
/// It is never lent out as a slice, only copied in and out. It may be used again and again, and
/// dropped in any context.
///
/// # Invariants
///
/// `memory` describes `len` bytes, and has no entry of length 0. The holder of the list may use them
/// as `allowed` says, and they are initialized if that includes reading.
pub struct PageList {
    memory: Memory,
    len: u32,
    allowed: Use,
}

// SAFETY: Pages and block requests belong to no thread, and by the type invariant the bytes go with the list.
unsafe impl Send for PageList {}
// SAFETY: Shared access only reads the bytes and their description.
unsafe impl Sync for PageList {}

/// An empty list.
impl Default for PageList {
    fn default() -> Self {
        // INVARIANT: It has no bytes.
        Self {
            memory: Memory::None,
            len: 0,
            allowed: Use::ANY,
        }
    }
}

/// What decides whether a device can take a list.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) entries: u32,
    /// The bytes of the longest entry.
    pub(crate) longest: usize,
    pub(crate) pages: usize,
    /// Whether entries meet at page boundaries only, so that one region can cover them.
    pub(crate) gapless: bool,
    /// Whether each entry is whole pages.
    pub(crate) whole: bool,
}

/// # Safety
///
/// `first` must start a valid scatterlist, which outlives the result.
pub(crate) unsafe fn walk(
    first: *mut sys::scatterlist,
    most: u32,
) -> impl Iterator<Item = *mut sys::scatterlist> {
    let mut last: Option<*mut sys::scatterlist> = None;
    // Lazily, since an entry that is not marked as the end need have no successor.
    let step = move || {
        // SAFETY: The entry is valid, and `take` asks only for those that the caller vouches for.
        let next = last.map_or(first, |entry| unsafe { sys::ferry_shim_sg_next(entry) });
        last = Some(next);
        (!next.is_null()).then_some(next)
    };
    iter::from_fn(step).take(most as usize)
}

/// How many pages `len` bytes touch if they start at `start`.
pub(crate) fn pages_spanned(start: usize, len: usize) -> usize {
    (start % PAGE_SIZE).saturating_add(len).div_ceil(PAGE_SIZE)
}

fn entry_for(page: *mut bindings::page, offset: u32, len: u32) -> sys::scatterlist {
    let mut entry = sys::scatterlist::default();
    // SAFETY: The entry is ours, and the page is only noted in it.
    unsafe { sys::ferry_shim_sg_set_page(&mut entry, page, len, offset) };
    entry
}

fn mark_end(entry: &mut sys::scatterlist) {
    // SAFETY: The entry is ours.
    unsafe { sys::ferry_shim_sg_mark_end(entry) };
}

fn checked_len(range: &Range<usize>, pages: usize) -> Result<u32> {
    let fits = !range.is_empty() && range.end <= pages.saturating_mul(PAGE_SIZE);
    u32::try_from(range.len())
        .ok()
        .filter(|_| fits)
        .ok_or(EINVAL)
}

impl PageList {
    /// Allocates zeroed pages, of which the list has the bytes in `range`. Fails with `EINVAL` if
    /// that is empty.
    pub fn zeroed(range: Range<usize>, flags: Flags) -> Result<Self> {
        let count = range.end.div_ceil(PAGE_SIZE);
        checked_len(&range, count)?;
        let mut pages = KVec::with_capacity(count, flags)?;
        for _ in 0..count {
            pages.push(Page::alloc_page(flags | __GFP_ZERO)?, flags)?;
        }
        // SAFETY: The pages are zeroed.
        unsafe { Self::from_pages(pages, range, flags) }
    }

    /// A part of one page. It does not allocate. Fails with `EINVAL` if `range` is empty or too long.
    ///
    /// # Safety
    ///
    /// The bytes in `range` must be initialized, which those of a new page are not.
    pub unsafe fn from_page(page: Page, range: Range<usize>) -> Result<Self> {
        // INVARIANT: We own the page, the range lies in it, and the caller has initialized that.
        Ok(Self {
            len: checked_len(&range, 1)?,
            memory: Memory::One(page, range.start.try_into()?),
            allowed: Use::ANY,
        })
    }

    /// As [`PageList::from_page`], with `range` counted through all of `pages`.
    ///
    /// # Safety
    ///
    /// As for [`PageList::from_page`].
    pub unsafe fn from_pages(pages: KVec<Page>, range: Range<usize>, flags: Flags) -> Result<Self> {
        let len = checked_len(&range, pages.len())?;
        let mut table = KVec::with_capacity(pages.len(), flags)?;
        for (page, start) in pages.iter().zip((0..range.end).step_by(PAGE_SIZE)) {
            let part = range.start.max(start)..range.end.min(start + PAGE_SIZE);
            if !part.is_empty() {
                let offset = (part.start - start).try_into()?;
                table.push(
                    entry_for(page.as_ptr(), offset, part.len().try_into()?),
                    flags,
                )?;
            }
        }
        mark_end(table.last_mut().ok_or(EINVAL)?);
        let memory = Memory::Many(KBox::new(Many { pages, table }, flags)?);
        // INVARIANT: We own the pages, and the table covers the range.
        Ok(Self {
            memory,
            len,
            allowed: Use::ANY,
        })
    }

    /// Memory of somebody else's, such as a block request's. It does not allocate.
    ///
    /// Fails with `EINVAL` if there is no entry or an empty one, or more than 4 GiB.
    ///
    /// # Safety
    ///
    /// The pages, and the scatterlist if there is one, must be valid, and be neither freed nor
    /// otherwise used until the result has been dropped. Once it is posted or granted, that is when
    /// it has been handed back. Posting writes the list's DMA fields. Bytes that are
    /// read or sent must be initialized.
    pub unsafe fn borrowed(raw: RawPages) -> Result<Self> {
        let len = match raw {
            RawPages::Page { page, offset, len } => offset
                .checked_add(len)
                .filter(|_| !page.is_null())
                .map(|_| len),
            RawPages::Table { first, entries } => {
                // SAFETY: The caller vouches for the list, and so for each entry.
                let lengths = unsafe { walk(first, entries).map(|entry| (*entry).length) };
                // A list that ends early counts as having empty entries.
                let mut lengths = Iterator::chain(lengths, iter::repeat(0)).take(entries as usize);
                lengths.try_fold(0, |sum: u32, len| sum.checked_add(len).filter(|_| len > 0))
            }
        };
        // INVARIANT: The caller gives us the bytes, and each entry was checked.
        Ok(Self {
            len: len.filter(|&len| len > 0).ok_or(EINVAL)?,
            memory: Memory::Borrowed(raw),
            allowed: Use::ANY,
        })
    }

    /// An empty list that borrows up to `max_pages` of one block I/O after another, for `device`.
    ///
    /// Fails with `EINVAL` if that is none, or 4 GiB.
    pub fn for_block_io(device: &Device, max_pages: u32, flags: Flags) -> Result<Self> {
        Self::for_runs(!device.limits().bounces, max_pages, flags)
    }

    /// As [`PageList::for_block_io`], for a session, whose paths may be on any device. A run of several
    /// pages then has only whole ones.
    pub fn for_block_io_on_any_device(max_pages: u32, flags: Flags) -> Result<Self> {
        Self::for_runs(false, max_pages, flags)
    }

    fn for_runs(joins_parts: bool, max_pages: u32, flags: Flags) -> Result<Self> {
        let bytes = max_pages.checked_mul(PAGE_SIZE as u32);
        bytes.filter(|&bytes| bytes > 0).ok_or(EINVAL)?;
        let room = BlockPages::new(max_pages as usize, joins_parts, flags)?;
        // INVARIANT: It has no bytes.
        Ok(Self {
            memory: Memory::Block(KBox::new(room, flags)?),
            len: 0,
            allowed: Use::ANY,
        })
    }

    /// Makes a list of [`PageList::for_block_io`] stand for the bytes of `request` from `offset` on, as
    /// far as one grant can cover them. Returns how many bytes follow those. It does not allocate.
    ///
    /// The request cannot be ended until the list is cleared or dropped. The pages of a read can only
    /// be written, and those of a write only read: any other use fails with `EACCES`.
    ///
    /// Fails with `EINVAL` for another list, another kind of request, or no bytes at `offset`.
    ///
    /// # Safety
    ///
    /// `queue_rq` must not return an error for `request` while the list has it. The kernel crate would
    /// give it back to the block layer, whoever holds a reference.
    #[cfg(CONFIG_BLOCK)]
    pub unsafe fn borrow_request<T: kernel::block::mq::Operations>(
        &mut self,
        request: &kernel::block::mq::Request<T>,
        offset: usize,
    ) -> Result<usize> {
        let raw = core::ptr::from_ref(request).cast::<bindings::request>();
        // SAFETY: A `Request` is a `struct request` that its driver owns, so its bios stay as they
        // are and their pages are the driver's. That lasts while the hold keeps it from being ended,
        // and the caller rules out the one other way to give it back.
        unsafe {
            let (first, len) = ((*raw).bio, (*raw).__data_len as usize);
            let not_null = |bio: *mut bindings::bio| (!bio.is_null()).then_some(bio);
            let bios = iter::successors(not_null(first), |&bio| not_null((*bio).bi_next));
            let pieces = bios.flat_map(|bio| pieces_of(bio));
            self.borrow(not_null(first).ok_or(EINVAL)?, pieces, offset)?
                .hold = Some(request.into());
            Ok(len.saturating_sub(offset).saturating_sub(self.len()))
        }
    }

    /// As `borrow_request`, for what is left of one bio.
    ///
    /// # Safety
    ///
    /// `bio` must be valid, and not be ended until the list has been cleared, filled again or dropped.
    pub unsafe fn borrow_bio(&mut self, bio: *mut bindings::bio, offset: usize) -> Result<usize> {
        // SAFETY: The caller promises that.
        let len = unsafe {
            self.borrow(bio, pieces_of(bio), offset)?;
            (*bio).bi_iter.bi_size as usize
        };
        Ok(len.saturating_sub(offset).saturating_sub(self.len()))
    }

    /// # Safety
    ///
    /// `bio` must be valid, and `pieces` be the pages of its I/O, which last while the list has them.
    unsafe fn borrow(
        &mut self,
        bio: *mut bindings::bio,
        pieces: impl Iterator<Item = Piece>,
        offset: usize,
    ) -> Result<&mut BlockPages> {
        // SAFETY: The bio is valid.
        let writes = match unsafe { sys::ferry_shim_bio_op(bio) } {
            bindings::req_op_REQ_OP_READ => true,
            bindings::req_op_REQ_OP_WRITE => false,
            _ => return Err(EINVAL),
        };
        let Memory::Block(room) = &mut self.memory else {
            return Err(EINVAL);
        };
        // INVARIANT: The pages of a read may hold anything, and those of a write may be shared.
        (self.len, self.allowed) = (room.fill(pieces, offset), Use::of(writes));
        (self.len > 0).then_some(&mut **room).ok_or(EINVAL)
    }

    /// Lets go of all its pages, and so of a block request. From then on the list is empty.
    pub fn clear(&mut self) {
        // INVARIANT: Each arm leaves no entry.
        self.len = 0;
        match &mut self.memory {
            Memory::Block(room) => room.clear(),
            memory => *memory = Memory::None,
        }
    }

    /// False only for the pages of a block read, which is how to tell that from a write.
    pub fn is_readable(&self) -> bool {
        self.allowed.reads
    }

    /// False only for the pages of a block write.
    pub fn is_writable(&self) -> bool {
        self.allowed.writes
    }

    /// Fails with `EACCES` unless its bytes may be used so.
    #[inline]
    pub(crate) fn check_use(&self, wanted: Use) -> Result {
        let Use { reads, writes } = self.allowed;
        ((reads || !wanted.reads) && (writes || !wanted.writes))
            .then_some(())
            .ok_or(EACCES)
    }

    /// How many bytes it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether it has none, as after [`PageList::pop_page`].
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Takes back the last of the pages that it owns. From then on the list is empty.
    pub fn pop_page(&mut self) -> Option<Page> {
        // INVARIANT: Each arm leaves no entry.
        self.len = 0;
        if let Memory::Many(many) = &mut self.memory {
            many.table.clear();
            return many.pages.pop();
        } else if let Memory::Block(room) = &mut self.memory {
            room.clear();
            return None;
        }
        match mem::take(&mut self.memory) {
            Memory::One(page, _) => Some(page),
            _ => None,
        }
    }

    /// The device has not given it back, so its pages are never freed. Those of the slab allocator
    /// take no reference, and are left to their owner.
    pub(super) fn leak(mut self) {
        // Its pages would go on to other uses.
        if let Memory::Block(room) = &mut self.memory {
            mem::forget(room.hold.take());
        }
        let mut single = sys::scatterlist::default();
        let (first, entries) = self.table(&mut single);
        // SAFETY: By the type invariant the list is valid, and so is each page of each entry.
        unsafe {
            for entry in walk(first, entries) {
                let end = (*entry).offset as usize + (*entry).length as usize;
                (0..end.div_ceil(PAGE_SIZE))
                    .for_each(|index| sys::ferry_shim_sg_hold_page(entry, index));
            }
        }
    }

    /// Its scatterlist and the number of entries. A single page's entry is made in `single`.
    #[inline]
    fn table(&self, single: &mut sys::scatterlist) -> (*mut sys::scatterlist, u32) {
        let (page, offset) = match &self.memory {
            Memory::None => return (single, 0),
            Memory::Many(many) => return (many.table.as_ptr().cast_mut(), many.table.len() as u32),
            Memory::Block(room) => {
                return (room.table.as_ptr().cast_mut(), room.table.len() as u32)
            }
            Memory::Borrowed(RawPages::Table { first, entries }) => return (*first, *entries),
            Memory::Borrowed(RawPages::Page { page, offset, .. }) => (*page, *offset),
            Memory::One(page, offset) => (page.as_ptr(), *offset),
        };
        // A new entry only once, since mapping leaves its results there.
        if single.length == 0 {
            *single = entry_for(page, offset, self.len);
            mark_end(single);
        }
        (single, 1)
    }

    /// # Safety
    ///
    /// `bytes` must be valid for `len`, and with `to_list` the caller must hold the list exclusively.
    unsafe fn copy(&self, offset: usize, bytes: *mut u8, len: usize, to_list: bool) -> Result {
        offset
            .checked_add(len)
            .filter(|&end| end <= self.len())
            .ok_or(ERANGE)?;
        self.check_use(Use::of(to_list))?;
        let mut single = sys::scatterlist::default();
        let (first, entries) = self.table(&mut single);
        if len > 0 {
            // SAFETY: By the type invariant the list is valid, and we may use it so. The caller
            // vouches for the rest.
            unsafe {
                sys::sg_copy_buffer(
                    first,
                    entries,
                    bytes.cast(),
                    len,
                    offset.try_into()?,
                    !to_list,
                )
            };
        }
        Ok(())
    }

    /// Fills `out` from `offset` on, in any context. Fails with `ERANGE` past the end.
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result {
        // SAFETY: `out` is valid for writing, and the list is only read.
        unsafe { self.copy(offset, out.as_mut_ptr(), out.len(), false) }
    }

    /// Overwrites from `offset` on, in any context. Fails with `ERANGE` past the end.
    pub fn write_at(&mut self, offset: usize, data: &[u8]) -> Result {
        // SAFETY: `data` is only read, and our access to the list is exclusive.
        unsafe { self.copy(offset, data.as_ptr().cast_mut(), data.len(), true) }
    }

    pub(crate) fn shape(&self) -> Shape {
        let mut single = sys::scatterlist::default();
        let (first, entries) = self.table(&mut single);
        let mut shape = Shape {
            entries,
            longest: 0,
            pages: 0,
            gapless: true,
            whole: true,
        };
        let mut last_end = None;
        // SAFETY: By the type invariant the list is valid, and so is each entry.
        let parts = unsafe { walk(first, entries).map(|entry| ((*entry).offset, (*entry).length)) };
        for (offset, len) in parts {
            let (start, len) = (offset as usize % PAGE_SIZE, len as usize);
            shape.longest = shape.longest.max(len);
            shape.pages += pages_spanned(start, len);
            shape.gapless &= last_end.is_none_or(|end| end == 0 && start == 0);
            shape.whole &= start == 0 && len % PAGE_SIZE == 0;
            last_end = Some((start + len) % PAGE_SIZE);
        }
        shape
    }

    /// Gives the bytes to the device, in any context. Fails with `EAGAIN` if the system has no
    /// room for another mapping.
    pub(super) fn map(&mut self, claim: &Claim, wanted: Use) -> Result<Mapping> {
        self.check_use(wanted)?;
        let mut mapping = Mapping {
            single: sys::scatterlist::default(),
            count: 0,
            direction: match (wanted.reads, wanted.writes) {
                (true, true) => DataDirection::Bidirectional,
                (false, true) => DataDirection::FromDevice,
                (_, false) => DataDirection::ToDevice,
            }
            .into(),
        };
        let (first, entries) = self.table(&mut mapping.single);
        let entries = c_int::try_from(entries)
            .ok()
            .filter(|&entries| entries > 0)
            .ok_or(EINVAL)?;
        // SAFETY: The claim keeps the device usable, and we hold the valid list exclusively.
        let count = unsafe {
            sys::ferry_shim_dma_map_sg(claim.as_raw(), first, entries, mapping.direction)
        };
        mapping.count = u32::try_from(count)
            .ok()
            .filter(|&count| count > 0)
            .ok_or(EAGAIN)?;
        Ok(mapping)
    }
}

/// What [`PageList::map`] has set up. Its methods want the same list again.
pub(super) struct Mapping {
    single: sys::scatterlist,
    /// An IOMMU can make this less than the list's entries.
    pub(super) count: u32,
    direction: sys::dma_data_direction,
}

impl Mapping {
    /// The first of `count` mapped entries.
    pub(super) fn first(&mut self, list: &PageList) -> *mut sys::scatterlist {
        list.table(&mut self.single).0
    }

    /// The DMA address and the length of each mapped entry.
    pub(super) fn segments<'a>(
        &'a mut self,
        list: &'a PageList,
    ) -> impl Iterator<Item = (u64, u32)> + 'a {
        let (first, entries) = list.table(&mut self.single);
        // SAFETY: The borrows keep the list, and so each of its entries, valid.
        unsafe {
            walk(first, self.count.min(entries))
                .map(|entry| ((*entry).dma_address, sys::ferry_shim_sg_dma_len(entry)))
        }
    }

    /// # Safety
    ///
    /// This must be the mapping of `list` for the claimed device, which must have finished with it.
    pub(super) unsafe fn unmap(mut self, list: &mut PageList, claim: &Claim) {
        let (first, entries) = list.table(&mut self.single);
        // SAFETY: The caller promises that these are the arguments of the mapping.
        unsafe {
            sys::ferry_shim_dma_unmap_sg(claim.as_raw(), first, entries as c_int, self.direction)
        };
    }
}

#[kunit_tests(ferry_page_list)]
mod tests {
    use super::*;

    fn list(range: Range<usize>) -> Result<PageList> {
        PageList::zeroed(range, GFP_KERNEL)
    }

    #[test]
    fn new_pages_show_nothing_of_their_last_use() -> Result {
        for _ in 0..8 {
            let (mut list, mut bytes) = (list(0..64)?, [1; 64]);
            list.read_at(0, &mut bytes)?;
            assert!(bytes == [0; 64]);
            // The allocator hands the page that was freed last to the next round.
            list.write_at(0, &[1; 64])?;
        }
        Ok(())
    }

    #[test]
    fn a_range_takes_only_the_pages_that_it_touches() -> Result {
        let shape = list(PAGE_SIZE + 1..2 * PAGE_SIZE + 1)?.shape();
        assert_eq!((shape.entries, shape.pages, shape.gapless), (2, 2, true));
        assert_eq!(checked_len(&(0..PAGE_SIZE + 1), 1), Err(EINVAL));
        assert_eq!(list(5..5).err(), Some(EINVAL));
        Ok(())
    }

    #[test]
    fn copies_cross_pages_and_stop_at_the_end() -> Result {
        let mut list = list(PAGE_SIZE - 2..PAGE_SIZE + 2)?;
        list.write_at(0, b"abcd")?;
        let mut middle = [0; 2];
        list.read_at(1, &mut middle)?;
        assert_eq!(&middle, b"bc");
        assert_eq!(list.write_at(1, b"abcd"), Err(ERANGE));
        assert!(list.pop_page().is_some());
        assert_eq!(list.read_at(0, &mut middle), Err(ERANGE));
        assert_eq!(list.shape().entries, 0);
        Ok(())
    }
}

// SPDX-License-Identifier: GPL-2.0

//! How much one fast registration covers. Its table is short, so a large region needs large entries.

use kernel::{
    bindings,
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*, //
};

/// The largest contiguous memory that the kernel allocates.
pub(super) const LARGEST_CHUNK: usize = PAGE_SIZE << bindings::MAX_PAGE_ORDER;

/// A provider lists the pages of a fast registration in contiguous memory, which is scarce.
pub(super) const MODEST_PAGES: u32 = 4096;

/// What an entry of the table stands for.
#[derive(Clone, Copy, Default)]
pub(super) enum Unit {
    #[default]
    HostPage,
    /// An aligned block, of the same size throughout the table. There is a bit for each size.
    Block(u64),
    /// Contiguous memory of any length.
    Extent,
}

/// The table of a device's fast registrations.
#[derive(Clone, Copy, Default)]
pub(crate) struct PageTable {
    /// 0 if the device has no fast registration.
    pub(super) entries: u32,
    pub(super) unit: Unit,
}

/// What to ask of the provider for one region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Layout {
    pub(super) entries: u32,
    pub(super) page_size: u32,
}

impl PageTable {
    /// The sizes of up to `largest` that an entry can have, from the host's page upwards.
    fn sizes(&self, largest: u64) -> impl Iterator<Item = u64> {
        let offered = match self.unit {
            Unit::HostPage => 0,
            Unit::Block(sizes) => sizes,
            Unit::Extent => u64::MAX,
        };
        let all = (PAGE_SHIFT as u32..u32::BITS - 1).map(|shift| 1 << shift);
        all.filter(move |&size| size == PAGE_SIZE as u64 || offered & size != 0 && size <= largest)
    }

    /// The most bytes of the kernel's own memory.
    pub(super) fn reach(&self) -> u64 {
        u64::from(self.entries) * self.sizes(LARGEST_CHUNK as u64).last().unwrap_or(0)
    }

    /// The smallest chunks in which `len` bytes fit the table, or as many of them as can.
    pub(super) fn chunk_for(&self, len: usize) -> usize {
        let len = self.reach().min(len as u64);
        let fits = |size: &u64| u64::from(self.entries) * size >= len;
        let size = self.sizes(LARGEST_CHUNK as u64).find(fits);
        size.map_or(PAGE_SIZE, |size| size as usize)
    }

    /// For the memory whose contiguous `parts` have those addresses and lengths, and a region with that
    /// `base`. Fails with a length up to which it would fit.
    pub(super) fn lay_out(
        &self,
        parts: impl ExactSizeIterator<Item = (u64, usize)>,
        base: Option<u64>,
    ) -> Result<Layout, u64> {
        let layout = |entries: u64, page_size: u64| Layout {
            entries: entries as u32,
            page_size: page_size as u32,
        };
        let (count, room) = (parts.len() as u64, u64::from(self.entries));
        if let Unit::Extent = self.unit {
            let most = parts.take(room as usize).map(|(_, len)| len as u64).sum();
            return (count <= room)
                .then(|| layout(count, PAGE_SIZE as u64))
                .ok_or(most);
        }
        // A block has no seam in it, and the base has the first byte's offset in its block.
        let (mut first, mut end, mut seams, mut len) = (0, None, 0, 0);
        for (address, part) in parts {
            match end.replace(address.wrapping_add(part as u64)) {
                None => (first, seams) = (address, address ^ base.unwrap_or(address)),
                Some(end) => seams |= end | address,
            }
            len += part as u64;
        }
        let (mut most, mut best) = (0, None);
        for size in self.sizes(seams ^ seams.wrapping_sub(1)) {
            let offset = first & (size - 1);
            most = (room * size).saturating_sub(offset).max(most);
            let entries = (offset + len + size - 1) >> size.ilog2();
            best = (entries <= room).then(|| layout(entries, size)).or(best);
            if entries <= room.min(MODEST_PAGES.into()) {
                break;
            }
        }
        best.ok_or(most)
    }
}

#[kunit_tests(ferry_page_table)]
mod tests {
    use super::*;

    const PAGE: u64 = PAGE_SIZE as u64;

    const fn table(unit: Unit) -> PageTable {
        PageTable { entries: 4, unit }
    }

    /// The parts and the answer are in pages.
    fn lay_out(unit: Unit, parts: &[(u64, usize)], base: u64) -> Result<(u32, u64), u64> {
        let parts = parts.iter().map(|&(at, len)| (at * PAGE, len * PAGE_SIZE));
        let layout = table(unit).lay_out(parts, Some(base * PAGE));
        layout
            .map(|layout| (layout.entries, u64::from(layout.page_size) / PAGE))
            .map_err(|most| most / PAGE)
    }

    #[test]
    fn blocks_are_as_small_as_will_fit() {
        let any = Unit::Block(u64::MAX);
        assert_eq!(lay_out(any, &[(64, 4)], 0), Ok((4, 1)));
        assert_eq!(lay_out(any, &[(64, 8), (32, 1)], 0), Ok((3, 4)));
        assert_eq!(lay_out(any, &[(67, 5), (32, 8)], 3), Ok((4, 4)));
        assert_eq!(lay_out(Unit::Block(16 * PAGE), &[(64, 5)], 0), Ok((1, 16)));
        assert_eq!(lay_out(Unit::HostPage, &[(64, 5)], 0), Err(4));
    }

    #[test]
    fn a_long_table_is_the_last_resort() {
        let (entries, unit) = (65536, Unit::Block(u64::MAX));
        let entries_for = |start| {
            let parts = [(start * PAGE, 65536 * PAGE_SIZE)].into_iter();
            let layout = PageTable { entries, unit }.lay_out(parts, Some(0));
            layout.map(|layout| layout.entries)
        };
        assert_eq!(entries_for(1024), Ok(MODEST_PAGES));
        assert_eq!(entries_for(1025), Ok(65536));
    }

    #[test]
    fn a_seam_or_the_base_keeps_blocks_small() {
        let any = Unit::Block(u64::MAX);
        assert_eq!(lay_out(any, &[(64, 6), (32, 8)], 0), Err(8));
        assert_eq!(lay_out(any, &[(64, 8), (33, 8)], 0), Err(4));
        assert_eq!(lay_out(any, &[(64, 16)], 2), Err(8));
        assert_eq!(lay_out(any, &[(67, 5), (32, 9)], 3), Ok((3, 8)));
    }

    #[test]
    fn an_extent_has_any_length() {
        let parts = [(1, 3), (9, 1), (21, 7), (40, 2), (50, 1)];
        assert_eq!(lay_out(Unit::Extent, &parts[..4], 0), Ok((4, 1)));
        assert_eq!(lay_out(Unit::Extent, &parts, 0), Err(13));
    }

    #[test]
    fn chunks_grow_only_as_far_as_helps() {
        let chunk = |unit, pages| table(unit).chunk_for(pages * PAGE_SIZE) / PAGE_SIZE;
        assert_eq!(chunk(Unit::Extent, 4), 1);
        assert_eq!(chunk(Unit::Extent, 9), 4);
        assert_eq!(chunk(Unit::Extent, 1 << 30), LARGEST_CHUNK / PAGE_SIZE);
        assert_eq!(chunk(Unit::HostPage, 9), 1);
    }
}

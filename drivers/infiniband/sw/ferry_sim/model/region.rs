// SPDX-License-Identifier: GPL-2.0

//! A region: its key, its rights, and the way from its addresses to the bus.

use super::{
    fault::Fault,
    Registration, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

pub(super) const PAGE: u64 = PAGE_SIZE as u64;

/// The host's memory, by DMA address. Each access returns `None` if it finds nothing there.
pub(crate) trait Bus: Send {
    fn read(&self, from: u64, out: &mut [u8]) -> Option<()>;
    fn write(&self, to: u64, bytes: &[u8]) -> Option<()>;
    fn copy(&self, to: u64, from: u64, len: usize) -> Option<()>;
    /// Reads by the CPU's address, as a driver does for inline data.
    fn read_virtual(&self, from: u64, out: &mut [u8]) -> Option<()>;
}

/// The DMA addresses of pages, and where the first byte lies in the first.
pub(super) struct PageList {
    pub(super) pages: KVec<u64>,
    pub(super) offset: u64,
}

pub(crate) struct Region {
    pub(super) domain: usize,
    pub(super) valid: bool,
    pub(super) attr: Registration,
    /// What was last mapped, and what was last registered. `None` if addresses are the bus's own.
    pub(super) lists: Option<(PageList, KVec<u64>)>,
    pub(super) max_pages: usize,
}

impl Region {
    /// All that the device can reach.
    pub(crate) fn whole_bus(domain: usize, rights: u32) -> Self {
        let attr = Registration {
            rights,
            len: u64::MAX,
            ..Default::default()
        };
        Self {
            domain,
            valid: true,
            attr,
            lists: None,
            max_pages: 0,
        }
    }

    /// One for fast registration.
    pub(crate) fn of_pages(domain: usize, max_pages: usize) -> Result<Self> {
        let list = || KVec::with_capacity(max_pages, GFP_KERNEL);
        let lists = Some((
            PageList {
                pages: list()?,
                offset: 0,
            },
            list()?,
        ));
        Ok(Self {
            domain,
            valid: false,
            attr: Registration::default(),
            lists,
            max_pages,
        })
    }

    pub(super) fn check(
        &self,
        domain: usize,
        address: u64,
        len: u64,
        right: u32,
    ) -> Result<(), Fault> {
        let Registration { base, rights, .. } = self.attr;
        if self.domain != domain {
            return Err(Fault::OtherDomain);
        }
        if rights & right != right {
            return Err(Fault::Rights);
        }
        let end = address.checked_add(len).ok_or(Fault::Wrap)?;
        (address >= base && end - base <= self.attr.len)
            .then_some(())
            .ok_or(Fault::Bounds)
    }

    /// The DMA address of a checked `address`, and how many bytes follow it without a gap.
    pub(super) fn translate(&self, address: u64) -> Option<(u64, u64)> {
        let Some((_, pages)) = &self.lists else {
            return Some((address, u64::MAX));
        };
        let offset = address - (self.attr.base & !(PAGE - 1));
        let page = pages.get((offset / PAGE) as usize)?;
        Some((page + offset % PAGE, PAGE - offset % PAGE))
    }
}

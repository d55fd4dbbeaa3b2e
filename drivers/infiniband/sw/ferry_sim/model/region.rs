// SPDX-License-Identifier: GPL-2.0

//! A region: its key, its rights, and the way from its addresses to the bus.

use super::{
    fault::Fault,
    profile::Profile,
    Quirk,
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

/// Makes a translation wrong. It stays within the region's own pages, so that the host lives on.
pub(super) fn misplace(pages: &mut [u64]) {
    pages.reverse();
}

/// The DMA addresses of pages, and that of the first byte.
pub(super) struct PageList {
    pub(super) pages: KVVec<u64>,
    pub(super) page_size: u64,
    pub(super) first: u64,
}

pub(super) enum Kind {
    /// Its addresses are the bus's own.
    Bus,
    /// For fast registration, with what was last mapped.
    Fast { mapped: PageList, max_pages: usize },
    /// Of user memory, under a key that has room for so many pages.
    User { room: usize },
}

/// Dropping it sleeps.
pub(crate) struct Region {
    pub(super) domain: usize,
    pub(super) valid: bool,
    pub(super) attr: Registration,
    pub(super) kind: Kind,
    /// The DMA addresses of the pages that were last registered.
    pub(super) pages: KVVec<u64>,
    pub(super) page_size: u64,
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
            kind: Kind::Bus,
            pages: KVVec::new(),
            page_size: PAGE,
        }
    }

    /// One for fast registration.
    pub(crate) fn of_pages(domain: usize, max_pages: usize) -> Result<Self> {
        let list = || KVVec::with_capacity(max_pages, GFP_KERNEL);
        let mapped = PageList {
            pages: list()?,
            page_size: PAGE,
            first: 0,
        };
        Ok(Self {
            domain,
            valid: false,
            attr: Registration::default(),
            kind: Kind::Fast { mapped, max_pages },
            pages: list()?,
            page_size: PAGE,
        })
    }

    /// One of the user's `pages`, whose first byte is at the address `start`.
    pub(crate) fn of_user(
        profile: &Profile,
        domain: usize,
        mut attr: Registration,
        start: u64,
        mut pages: KVVec<u64>,
    ) -> Result<Self> {
        if attr.base % PAGE != start % PAGE || pages.is_empty() {
            return Err(EINVAL);
        }
        if profile.has(Quirk::IgnoresUserBase) {
            attr.base = start;
        }
        if profile.has(Quirk::OtherBaseMapsWrong) && attr.base != start {
            misplace(&mut pages);
        }
        Ok(Self {
            domain,
            valid: true,
            attr,
            kind: Kind::User { room: pages.len() },
            pages,
            page_size: PAGE,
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
        if let Kind::Bus = self.kind {
            return Some((address, u64::MAX));
        }
        let size = self.page_size;
        let offset = address - (self.attr.base & !(size - 1));
        let page = self.pages.get((offset >> size.trailing_zeros()) as usize)?;
        let within = offset & (size - 1);
        Some((page + within, size - within))
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Mapping, registering and invalidating regions, and checking accesses by key.

use super::{
    fault::Fault,
    region::{
        misplace,
        Kind,
        PageList,
        PAGE, //
    },
    Model,
    Quirk,
    Region,
    Registration,
    Segment,
    NUMBERS, //
};
use crate::sys;
use core::iter;
use kernel::{
    prelude::*,
    rbtree::{
        RBTreeNode,
        RBTreeNodeReservation, //
    }, //
};

impl Model {
    /// Lets `verb` make that region, and returns the key under which it must be added.
    pub(crate) fn admit_region(&mut self, verb: &'static str, region: &mut Region) -> Result<u32> {
        self.command(verb)?;
        let is_free = |key: u32| self.regions.get(&(key >> 8)).is_none();
        if let Some(key) = self.old_keys.take_pooled(region, is_free) {
            return Ok(key);
        }
        let index = if self.profile.has(Quirk::LowestFreeIndex) {
            let (mut all, mut taken) = (NUMBERS, self.regions.keys());
            all.find(|index| taken.next() != Some(index))
                .ok_or(ENOMEM)?
        } else {
            self.fresh_number()?
        };
        let counts = self.profile.has(Quirk::CountsKeyByte);
        let byte = if counts { self.old_keys.next_byte() } else { 0 };
        Ok((index << 8) | u32::from(byte))
    }

    /// `key` is from [`Model::admit_region`].
    pub(crate) fn add_region(
        &mut self,
        key: u32,
        mut region: Region,
        place: RBTreeNodeReservation<u32, Region>,
    ) {
        region.attr.key = key;
        self.monitor.reused_keys += u64::from(self.old_keys.open(&region));
        self.regions.insert(place.into_node(key >> 8, region));
    }

    /// Dropping the result sleeps.
    pub(crate) fn remove_region(&mut self, number: u32) -> Option<RBTreeNode<u32, Region>> {
        let pools = self.profile.has(Quirk::PoolsUserKeys);
        self.old_keys.add(self.regions.get(&number)?, pools);
        self.regions.remove_node(&number)
    }

    fn mapped_list(&mut self, number: u32) -> Result<(&mut PageList, usize)> {
        match &mut self.regions.get_mut(&number).ok_or(EINVAL)?.kind {
            Kind::Fast { mapped, max_pages } => Ok((mapped, *max_pages)),
            _ => Err(EINVAL),
        }
    }

    /// Starts the list of pages for the next registration.
    pub(crate) fn begin_mapping(&mut self, number: u32, page_size: u64, may_sleep: bool) -> Result {
        self.monitor.verb("map_mr_sg")?;
        self.monitor.require(
            page_size.is_power_of_two() && page_size & self.profile.page_sizes != 0,
            EINVAL,
            "a region is mapped with a page size that the device lacks",
        )?;
        self.monitor.require(
            may_sleep || !self.profile.has(Quirk::MappingSleeps),
            EINVAL,
            "a region is mapped by a caller that cannot sleep",
        )?;
        // The model itself knows no pages smaller than the host's.
        (page_size >= PAGE).then_some(()).ok_or(EOPNOTSUPP)?;
        let (list, _) = self.mapped_list(number)?;
        list.pages.clear();
        list.page_size = page_size;
        Ok(())
    }

    pub(crate) fn map_page(&mut self, number: u32, address: u64) -> Result {
        let (list, max_pages) = self.mapped_list(number)?;
        if list.pages.len() == max_pages {
            return Err(ENOMEM);
        }
        Ok(list.pages.push_within_capacity(address)?)
    }

    pub(crate) fn end_mapping(&mut self, number: u32, first_address: u64) -> Result {
        self.monitor.require(
            first_address % 128 == 0 || !self.profile.has(Quirk::RegionsStartAt128),
            EINVAL,
            "a region does not start at a multiple of 128 bytes",
        )?;
        self.mapped_list(number)?.0.first = first_address;
        Ok(())
    }

    /// Fails with the rule that was broken.
    pub(super) fn register(
        &mut self,
        domain: usize,
        mut attr: Registration,
    ) -> Result<(), &'static str> {
        let require = |kept: bool, otherwise| kept.then_some(()).ok_or(otherwise);
        let region = self
            .regions
            .get_mut(&attr.region)
            .ok_or("a region is freed while its registration is posted")?;
        require(
            region.domain == domain,
            "a region of another domain is registered",
        )?;
        require(!region.valid, "a valid region is registered again")?;
        require(
            attr.key >> 8 == attr.region,
            "a registration changes more than a key's last byte",
        )?;
        let writes =
            attr.rights & (sys::IB_ACCESS_REMOTE_WRITE | sys::IB_ACCESS_REMOTE_ATOMIC) != 0;
        require(
            !writes || attr.rights & sys::IB_ACCESS_LOCAL_WRITE != 0,
            "a region is writable by the peer alone",
        )?;
        let (Kind::Fast { mapped, .. }, pages) = (&region.kind, &mut region.pages) else {
            return Err("a region that is not for fast registration is registered");
        };
        require(
            attr.base == mapped.first || !self.profile.has(Quirk::BaseIsDmaAddress),
            "a region's base is not its DMA address",
        )?;
        let size = mapped.page_size;
        require(
            (attr.base ^ mapped.first) & (size - 1) == 0,
            "a region's base has lost its page offset",
        )?;
        let room = (mapped.pages.len() as u64 * size).saturating_sub(mapped.first & (size - 1));
        require(
            attr.len <= room && attr.base.checked_add(attr.len).is_some(),
            "a region ends past its pages or its address space",
        )?;
        pages.clear();
        // Both lists have the same capacity.
        mapped
            .pages
            .iter()
            .for_each(|&page| drop(pages.push_within_capacity(page)));
        let count = pages.len();
        let is_passed = |quirk: &Quirk| matches!(*quirk, Quirk::SoundPages(most) if count > most);
        if self.profile.quirks.iter().any(is_passed) {
            misplace(pages);
        }
        if self.profile.has(Quirk::FastRegionsLackAtomics) {
            attr.rights &= !sys::IB_ACCESS_REMOTE_ATOMIC;
        }
        (region.attr, region.page_size, region.valid) = (attr, size, true);
        self.monitor.reused_keys += u64::from(self.old_keys.open(region));
        self.monitor.registrations += 1;
        Ok(())
    }

    /// Whether `key` can be invalidated. Doing that twice is no error.
    pub(super) fn check_invalidation(&self, domain: usize, key: u32) -> Result<(), Fault> {
        let fits = |region: &Region| {
            region.attr.key == key
                && region.domain == domain
                && matches!(region.kind, Kind::Fast { .. })
        };
        self.regions
            .get(&(key >> 8))
            .is_some_and(fits)
            .then_some(())
            .ok_or(Fault::CannotInvalidate)
    }

    pub(super) fn invalidate(&mut self, key: u32) {
        if let Some(region) = self.regions.get_mut(&(key >> 8)) {
            region.valid = false;
        }
    }

    /// Checks each key, range and right. No key is looked at for no bytes.
    pub(super) fn check_access(
        &self,
        domain: usize,
        list: &[Segment],
        right: u32,
    ) -> Result<(), Fault> {
        list.iter()
            .filter(|segment| segment.length > 0)
            .try_for_each(|segment| {
                let region = self.regions.get(&(segment.lkey >> 8));
                let region =
                    region.filter(|region| region.valid && region.attr.key == segment.lkey);
                region.ok_or(Fault::UnknownKey)?.check(
                    domain,
                    segment.addr,
                    segment.length.into(),
                    right,
                )
            })
    }

    /// The DMA address and length of each contiguous piece of a checked list.
    pub(super) fn pieces<'a>(
        &'a self,
        list: &'a [Segment],
    ) -> impl Iterator<Item = (u64, usize)> + 'a {
        list.iter().flat_map(|segment| {
            let region = self.regions.get(&(segment.lkey >> 8));
            let (mut address, mut left) = (segment.addr, u64::from(segment.length));
            iter::from_fn(move || {
                let (start, run) = region.filter(|_| left > 0)?.translate(address)?;
                let len = run.min(left);
                (address, left) = (address + len, left - len);
                Some((start, len as usize))
            })
        })
    }
}

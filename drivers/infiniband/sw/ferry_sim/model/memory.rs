// SPDX-License-Identifier: GPL-2.0

//! Mapping, registering and invalidating regions, and checking accesses by key.

use super::{
    fault::Fault,
    region::{
        PageList,
        PAGE, //
    },
    Model,
    Region,
    Registration,
    Segment, //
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
    /// Returns the region's first key.
    pub(crate) fn add_region(
        &mut self,
        verb: &'static str,
        mut region: Region,
        place: RBTreeNodeReservation<u32, Region>,
    ) -> Result<u32> {
        self.command(verb)?;
        let number = self.fresh_number()?;
        region.attr.key = number << 8;
        self.regions.insert(place.into_node(number, region));
        Ok(number << 8)
    }

    pub(crate) fn remove_region(&mut self, number: u32) -> Option<RBTreeNode<u32, Region>> {
        self.regions.remove_node(&number)
    }

    fn mapped_list(&mut self, number: u32) -> Result<(&mut PageList, usize)> {
        let region = self.regions.get_mut(&number).ok_or(EINVAL)?;
        Ok((
            &mut region.lists.as_mut().ok_or(EINVAL)?.0,
            region.max_pages,
        ))
    }

    /// Starts the list of pages for the next registration.
    pub(crate) fn begin_mapping(&mut self, number: u32) -> Result {
        self.monitor.verb("map_mr_sg")?;
        self.mapped_list(number)?.0.pages.clear();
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
        self.mapped_list(number)?.0.offset = first_address % PAGE;
        Ok(())
    }

    /// Fails with the rule that was broken.
    pub(super) fn register(
        &mut self,
        domain: usize,
        attr: Registration,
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
        let (mapped, pages) = region.lists.as_mut().ok_or("a DMA region is registered")?;
        require(
            attr.base % PAGE == mapped.offset,
            "a region's base has lost its page offset",
        )?;
        let room = (mapped.pages.len() as u64 * PAGE).saturating_sub(mapped.offset);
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
        (region.attr, region.valid) = (attr, true);
        self.monitor.registrations += 1;
        Ok(())
    }

    /// Whether `key` can be invalidated. Doing that twice is no error.
    pub(super) fn check_invalidation(&self, domain: usize, key: u32) -> Result<(), Fault> {
        let fits = |region: &Region| {
            region.attr.key == key && region.domain == domain && region.lists.is_some()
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

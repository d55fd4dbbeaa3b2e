// SPDX-License-Identifier: GPL-2.0

//! Which key a new region gets, and whether a peer may still know it from an earlier one.

use super::{
    region::Kind,
    Model,
    Quirk,
    Region,
    NUMBERS, //
};
use kernel::prelude::*;

/// How many keys of regions that have gone are kept track of.
const REMEMBERED: usize = 256;

/// The keys of regions that have gone, oldest first.
pub(super) struct OldKeys {
    /// Of user regions, for use again, each with its number of pages.
    pool: KVec<(u32, usize)>,
    /// Those that gave a peer access, each with its domain.
    granted: KVec<(u32, usize)>,
    last_byte: u8,
}

fn remember<T>(list: &mut KVec<T>, value: T) {
    if list.len() == REMEMBERED {
        let _ = list.remove(0);
    }
    let _ = list.push_within_capacity(value);
}

impl OldKeys {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            pool: KVec::with_capacity(REMEMBERED, GFP_KERNEL)?,
            granted: KVec::with_capacity(REMEMBERED, GFP_KERNEL)?,
            last_byte: 0,
        })
    }

    /// Whether the key of an earlier region of the domain now lets a peer into `region`.
    pub(super) fn open(&self, region: &Region) -> bool {
        region.attr.is_remote() && self.granted.contains(&(region.attr.key, region.domain))
    }

    /// The next domain may have the same address.
    pub(super) fn forget_domain(&mut self, domain: usize) {
        self.granted.retain(|&mut (_, owner)| owner != domain);
    }
}

impl Model {
    /// Lets `verb` make that region, and returns the key under which it must be added.
    pub(crate) fn admit_region(&mut self, verb: &'static str, region: &mut Region) -> Result<u32> {
        self.command(verb)?;
        if let Some(key) = self.pooled_key(region) {
            return Ok(key);
        }
        let index = if self.profile.has(Quirk::LowestFreeIndex) {
            let mut taken = self.regions.keys();
            NUMBERS
                .into_iter()
                .find(|index| taken.next() != Some(index))
                .ok_or(ENOMEM)?
        } else {
            self.fresh_number()?
        };
        if self.profile.has(Quirk::CountsKeyByte) {
            self.old_keys.last_byte = self.old_keys.last_byte.wrapping_add(1);
        }
        Ok((index << 8) | u32::from(self.old_keys.last_byte))
    }

    /// A pooled key serves any region that fills more than half of it.
    fn pooled_key(&mut self, region: &mut Region) -> Option<u32> {
        let Kind::User { room } = &mut region.kind else {
            return None;
        };
        let fits = |&(key, pages): &(u32, usize)| {
            (*room..2 * *room).contains(&pages) && self.regions.get(&(key >> 8)).is_none()
        };
        let place = self.old_keys.pool.iter().rposition(fits)?;
        let (key, pages) = self.old_keys.pool.remove(place).ok()?;
        *room = pages;
        Some(key)
    }

    pub(super) fn retire_key(&mut self, number: u32) -> Option<()> {
        let region = self.regions.get(&number)?;
        let key = region.attr.key;
        if region.attr.is_remote() {
            remember(&mut self.old_keys.granted, (key, region.domain));
        }
        if let (Kind::User { room }, true) = (&region.kind, self.profile.has(Quirk::PoolsUserKeys))
        {
            remember(&mut self.old_keys.pool, (key, *room));
        }
        Some(())
    }
}

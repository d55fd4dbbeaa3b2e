// SPDX-License-Identifier: GPL-2.0

//! The keys of regions that have gone, which a new one may get and a peer may still know.

use super::{
    region::Kind,
    Region, //
};
use kernel::prelude::*;

/// How many keys of regions that have gone are kept track of.
const REMEMBERED: usize = 256;

/// Each list has the oldest first.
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

    pub(super) fn next_byte(&mut self) -> u8 {
        self.last_byte = self.last_byte.wrapping_add(1);
        self.last_byte
    }

    /// A pooled key serves any user region that fills more than half of it.
    pub(super) fn take_pooled(
        &mut self,
        region: &mut Region,
        is_free: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        let Kind::User { room } = &mut region.kind else {
            return None;
        };
        let fits =
            |&(key, pages): &(u32, usize)| (*room..2 * *room).contains(&pages) && is_free(key);
        let place = self.pool.iter().rposition(fits)?;
        let (key, pages) = self.pool.remove(place).ok()?;
        *room = pages;
        Some(key)
    }

    /// For a region that goes, on a device that `pools` the keys of user regions or not.
    pub(super) fn add(&mut self, region: &Region, pools: bool) {
        if region.attr.is_remote() {
            remember(&mut self.granted, (region.attr.key, region.domain));
        }
        if let (Kind::User { room }, true) = (&region.kind, pools) {
            remember(&mut self.pool, (region.attr.key, *room));
        }
    }
}

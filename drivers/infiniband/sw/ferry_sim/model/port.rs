// SPDX-License-Identifier: GPL-2.0

//! The port: its link, and its partition keys.

use super::Model;
use kernel::prelude::*;

/// The bit of a partition key that makes its holder a full member.
const FULL_MEMBER: u16 = 0x8000;

impl Model {
    pub(crate) fn set_link(&mut self, up: bool) {
        self.link_up = up;
        self.for_each_qp(Self::run);
    }

    pub(crate) fn pkey(&self, index: u16) -> Option<u16> {
        self.pkeys.get(usize::from(index)).copied()
    }

    pub(crate) fn set_pkey(&mut self, index: u16, key: u16) -> Result {
        let entry = self.pkeys.get_mut(usize::from(index));
        *entry.filter(|_| !self.profile.iwarp).ok_or(EINVAL)? = key;
        Ok(())
    }

    /// Whether queue pairs with those indices hear each other, by the table as it is now.
    pub(super) fn share_partition(&self, indices: [u16; 2]) -> bool {
        let [ours, theirs] = indices.map(|index| self.pkey(index).unwrap_or(0));
        let partition = ours & !FULL_MEMBER;
        partition != 0 && partition == theirs & !FULL_MEMBER && (ours | theirs) & FULL_MEMBER != 0
    }
}

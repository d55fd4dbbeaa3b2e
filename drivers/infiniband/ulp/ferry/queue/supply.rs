// SPDX-License-Identifier: GPL-2.0

//! Where a connection's further receive buffers come from.

use super::Link;
use crate::{
    mem::PoolShare,
    verbs::Buffer, //
};
use core::mem;
use kernel::prelude::*;

pub(crate) enum Supply {
    /// The worker allocates them, while the peer runs out of credits.
    Own {
        /// Buffers for data that it has, and that it may yet get.
        present: u32,
        missing: u32,
        wanted: bool,
    },
    /// A listener's pool lends them.
    Shared(PoolShare),
}

impl Default for Supply {
    fn default() -> Self {
        Self::Own {
            present: 0,
            missing: 0,
            wanted: false,
        }
    }
}

impl Supply {
    /// A data frame has arrived. Returns how many buffers that has added to `spare`.
    pub(super) fn arrived(
        &mut self,
        link: &Link,
        last_credit: bool,
        answered: bool,
        spare: &mut KVVec<Buffer>,
    ) -> u32 {
        match self {
            Self::Own {
                missing, wanted, ..
            } => {
                if last_credit && *missing > 0 && !mem::replace(wanted, true) {
                    link.events.worker.wake();
                }
                0
            }
            Self::Shared(share) => {
                if answered {
                    share.answered();
                }
                share.arrived(last_credit, spare)
            }
        }
    }

    /// How many to allocate now: as many again, or with `all` the rest.
    pub(crate) fn take_wanted(&mut self, all: bool) -> u32 {
        match self {
            Self::Own { missing, .. } if all => *missing,
            Self::Own {
                present,
                missing,
                wanted,
            } => u32::from(mem::take(wanted)) * (*present).min(*missing),
            Self::Shared(_) => 0,
        }
    }

    pub(super) fn added(&mut self) {
        if let Self::Own {
            present, missing, ..
        } = self
        {
            (*present, *missing) = (*present + 1, missing.saturating_sub(1));
        }
    }
}

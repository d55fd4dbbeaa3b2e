// SPDX-License-Identifier: GPL-2.0

//! Keeping a revoked key from the next region, where a late WRITE would land with it.

use core::mem;
use kernel::prelude::*;

/// Each costs a registration of its own if the provider offers it again.
const REMEMBERED: usize = 8;

/// The keys that one protection domain has revoked last.
#[derive(Default)]
pub(super) struct RevokedKeys([Option<u32>; REMEMBERED]);

impl RevokedKeys {
    pub(super) fn add(&mut self, key: u32) {
        self.0.rotate_right(1);
        self.0[0] = Some(key);
    }

    pub(super) fn has(&self, key: u32) -> bool {
        self.0.contains(&Some(key))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0[0].is_none()
    }

    /// Registers with a provider that chooses the key, until that is not one of these. Sleeps.
    ///
    /// A key works from the moment that it is given out. So `register` is first called with `false`,
    /// for a trial that no peer can reach, and a trial that gets a revoked key keeps that from the next.
    pub(super) fn avoid<R>(&self, register: impl Fn(bool) -> Result<(R, u32)>) -> Result<R> {
        let (mut held, mut in_earnest) = (KVec::new(), self.is_empty());
        // At worst a revoked key costs a trial that misses it, a failure, and a trial that holds it.
        for _ in 0..3 * (REMEMBERED + 1) {
            let (region, key) = register(in_earnest)?;
            if self.has(key) {
                // Where a trial does not foretell the key, one that grants something must go at once.
                if !mem::take(&mut in_earnest) {
                    held.push(region, GFP_KERNEL)?;
                }
            } else if in_earnest {
                return Ok(region);
            } else {
                in_earnest = true;
            }
        }
        Err(EIO)
    }
}

#[kunit_tests(ferry_revoked)]
mod tests {
    use super::*;
    use core::cell::Cell;

    /// A key of a provider that gives out the lowest free one. The cell has a bit for each in use.
    struct Taken<'a>(&'a Cell<u32>, u32);

    impl Drop for Taken<'_> {
        fn drop(&mut self) {
            self.0.set(self.0.get() & !(1 << self.1));
        }
    }

    #[test]
    fn no_revoked_key_is_granted_even_for_a_moment() -> Result {
        let (used, granted, mut revoked) = (Cell::new(0_u32), Cell::new(0), RevokedKeys::default());
        for round in 0..3 * REMEMBERED as u32 {
            granted.set(0);
            let taken = revoked.avoid(|in_earnest| {
                let key = used.get().trailing_ones();
                used.set(used.get() | (1 << key));
                granted.set(granted.get() | (u32::from(in_earnest) << key));
                Ok((Taken(&used, key), key))
            })?;
            assert_eq!(taken.1, round % (REMEMBERED as u32 + 1));
            assert_eq!((granted.get(), used.get()), (1 << taken.1, 1 << taken.1));
            revoked.add(taken.1);
        }
        Ok(())
    }
}

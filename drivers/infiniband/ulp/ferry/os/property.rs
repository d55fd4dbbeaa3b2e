// SPDX-License-Identifier: GPL-2.0

//! Property tests: a seeded generator, and a comparison with a model.

use kernel::prelude::*;

pub(crate) struct Rng(pub(crate) u64);

impl Rng {
    /// A number below `bound`.
    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        ((self.0 >> 32) * bound) >> 32
    }

    /// Tries `property` with each seed below `seeds`, and names the first for which it fails.
    pub(crate) fn check(seeds: u64, property: impl Fn(&mut Self) -> Result) -> Result {
        (0..seeds).try_for_each(|seed| {
            property(&mut Self(seed)).inspect_err(|_| pr_err!("it fails for seed {seed}\n"))
        })
    }
}

/// Fails, and says where, unless the code and its model agree.
#[track_caller]
pub(crate) fn agree<T: PartialEq>(code: T, model: T) -> Result {
    if code == model {
        return Ok(());
    }
    let line = core::panic::Location::caller().line();
    pr_err!("the model disagrees at line {line}\n");
    Err(EINVAL)
}

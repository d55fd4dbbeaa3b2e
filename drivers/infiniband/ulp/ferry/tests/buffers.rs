// SPDX-License-Identifier: GPL-2.0

//! What a module may assume of its buffers. An end-to-end test runs this again with memory fragmented.

use super::testbed::Adapter;
use crate::Config;
use kernel::{
    prelude::*,
    sizes::{
        SZ_32K,
        SZ_64K, //
    }, //
};

#[kunit_tests(ferry_module_buffers)]
mod tests {
    use super::*;

    #[test]
    fn a_power_of_two_is_in_one_piece() -> Result {
        let config = Config {
            recv_depth: 4,
            ..Config::default()
        };
        let (ours, _theirs) = Adapter::RXE.pair(config)?;
        for size in [SZ_32K, SZ_64K] {
            match ours.buffer(0, size) {
                Ok(mut buffer) => assert_eq!(buffer.slices_mut(0..size).count(), 1),
                Err(error) => assert_eq!((error, size), (ENOMEM, SZ_64K)),
            }
        }
        Ok(())
    }
}

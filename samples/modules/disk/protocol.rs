// SPDX-License-Identifier: GPL-2.0

//! What the disk's two ends say to each other. Numbers are little-endian.

#![allow(dead_code, reason = "each end uses a half")]

use ferry::CallConfig;
use kernel::prelude::*;

pub(crate) const PORT: u16 = 7480;
/// The most that one call reads or writes.
pub(crate) const MAX_BYTES: usize = 128 << 10;

/// The first byte of a request. An offset of 8 bytes follows, and the length is the bulk data's.
#[derive(Clone, Copy)]
pub(crate) enum Op {
    /// Answered with the disk's size and its block size, in 8 bytes each.
    Describe,
    Read,
    Write,
    /// A write that is on stable storage when it is answered.
    WriteThrough,
    /// Puts all writes that have been answered on stable storage.
    Flush,
}

impl Op {
    pub(crate) fn at(self, offset: u64) -> [u8; 9] {
        let mut request = [self as u8; 9];
        request[1..].copy_from_slice(&offset.to_le_bytes());
        request
    }

    pub(crate) fn parse(request: &[u8]) -> Result<(Self, u64)> {
        use Op::*;
        let (&code, offset) = request.split_first().ok_or(EINVAL)?;
        let offset = number(offset)?;
        let op = [Describe, Read, Write, WriteThrough, Flush].get(usize::from(code));
        Ok((*op.ok_or(EOPNOTSUPP)?, offset))
    }
}

pub(crate) fn number(bytes: &[u8]) -> Result<u64> {
    Ok(u64::from_le_bytes(bytes.try_into().or(Err(EINVAL))?))
}

pub(crate) fn config(outage_ms: u32) -> CallConfig {
    let mut config = CallConfig::default();
    (config.max_body, config.max_bulk) = (16, MAX_BYTES as u32);
    config.session.outage_ms = outage_ms;
    config
}

// SPDX-License-Identifier: GPL-2.0

//! Keeps the caller's operations away from the buffers of an [`Inbox`](crate::Inbox).
//!
//! A handle is only a number, so a segment of another connection's region could name those buffers,
//! and a tag could pass for that of their receives. Either would change bytes that are lent out.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{ptr, slice};

use crate::{sys, Errno, Op};

/// Those of an inbox's receives.
pub(crate) const INBOX_TAGS: RangeInclusive<u64> = 0xffb0 << 48..=(0xffb1 << 48) - 1;

/// The handles of a connection's own [`Region`](crate::Region)s.
#[derive(Debug, Default)]
pub(crate) struct Landings(Mutex<BTreeSet<u32>>);

impl Landings {
    pub(crate) fn handles(&self) -> MutexGuard<'_, BTreeSet<u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The operations before the first that must be refused. It fails if that is the very first.
    pub(crate) fn allowed<'s, 'a>(&self, ops: &'s [Op<'a>]) -> Result<&'s [Op<'a>], Errno> {
        let handles = self.handles();
        let mut refusals = (ops.iter().enumerate())
            .filter_map(|(index, op)| Some((index, refusal(&handles, op.raw())?)));
        match refusals.next() {
            None => Ok(ops),
            Some((0, errno)) => Err(errno),
            Some((index, _)) => Ok(&ops[..index]),
        }
    }
}

fn refusal(handles: &BTreeSet<u32>, op: &sys::ferry_op) -> Option<Errno> {
    let more = match (op.opcode, op.more_count) {
        (sys::FERRY_OP_SEND | sys::FERRY_OP_WRITE, _) => return None,
        (sys::FERRY_OP_RECEIVE, _) if INBOX_TAGS.contains(&op.tag) => return Some(Errno::INVAL),
        (_, 0) => &[],
        // SAFETY: `Op::more` took both from a slice of segments, which the `Op` still borrows.
        (_, count) => unsafe {
            slice::from_raw_parts(
                ptr::with_exposed_provenance(op.more as usize),
                count as usize,
            )
        },
    };
    // The kernel has its own answer for plain memory.
    let is_foreign = |&sys::ferry_segment { region, .. }| region != 0 && !handles.contains(&region);
    (is_foreign(&op.local) || more.iter().any(is_foreign)).then_some(Errno::NOENT)
}

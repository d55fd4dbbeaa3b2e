// SPDX-License-Identifier: GPL-2.0

//! Completion queues, their entries, and the notices that interrupts deliver.

use super::{
    profile::MAX_COMPLETIONS,
    ring::Ring,
    Extra, //
};
use crate::sys;
use kernel::prelude::*;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Queue {
    #[default]
    Send,
    Receive,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Completion {
    pub(crate) id: u64,
    pub(crate) qp: u32,
    /// What the consumer knows the queue pair by.
    pub(crate) handle: usize,
    pub(crate) queue: Queue,
    pub(crate) status: sys::ib_wc_status,
    /// This and the two that follow are defined only on success.
    pub(crate) opcode: sys::ib_wc_opcode,
    pub(crate) len: Option<u32>,
    pub(crate) extra: Extra,
    pub(super) solicited: bool,
    pub(super) shared_queue: Option<u32>,
    /// How many slots polling it frees.
    pub(super) slots: usize,
}

impl Completion {
    pub(super) fn failed(status: sys::ib_wc_status) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }
}

/// A call that the consumer of an object is owed.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Notice {
    #[default]
    Completion,
    Overflow,
    QpEvent(sys::ib_event_type),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Armed {
    No,
    Solicited,
    Any,
}

pub(crate) struct CompletionQueue {
    pub(super) entries: Ring<Completion>,
    pub(super) armed: Armed,
    /// A [`Notice::Completion`] is on its way.
    pub(super) ringing: bool,
    pub(super) overflowed: bool,
}

impl CompletionQueue {
    pub(crate) fn new(size: u32) -> Result<Self> {
        if size > MAX_COMPLETIONS {
            return Err(EINVAL);
        }
        Ok(Self {
            entries: Ring::new(size)?,
            armed: Armed::No,
            ringing: false,
            overflowed: false,
        })
    }

    /// Turns what has not been polled into flushes.
    pub(super) fn spoil(&mut self) {
        self.entries.retain(|entry| {
            entry.status = sys::IB_WC_WR_FLUSH_ERR;
            true
        });
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The ways in which the imitated adapters differ.

use crate::sys;
use kernel::prelude::*;

/// The most READs and atomics that a queue pair has in flight, or serves.
pub(crate) const MAX_READ_DEPTH: u8 = 16;
/// Requests in one work queue.
pub(crate) const MAX_DEPTH: u32 = 16384;
/// Entries in one completion queue.
pub(crate) const MAX_COMPLETIONS: u32 = 1 << 18;
/// Queue pairs, completion queues and shared receive queues, all told.
pub(crate) const MAX_QUEUES: u32 = 8192;
/// Entries in a RoCE port's table of partition keys.
pub(crate) const PKEYS: u16 = 2;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Atomics {
    Absent,
    /// Advertised, and yet refused on a kernel's queue pair.
    Refused,
    Working,
}

/// How a device tells of its own failure, besides the device event.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fatal {
    /// Posting fails, and whatever has not been polled counts as flushed.
    Silent,
    /// Each queue pair gets this event.
    Event(sys::ib_event_type),
}

pub(crate) struct Profile {
    pub(crate) name: &'static CStr,
    /// That of the real driver, so that a consumer's exceptions for it apply.
    pub(crate) driver: sys::rdma_driver_id,
    pub(crate) iwarp: bool,
    pub(crate) send_segments: u32,
    pub(crate) recv_segments: u32,
    pub(crate) read_segments: u32,
    pub(crate) inline_bytes: u32,
    pub(crate) pages_per_region: u32,
    pub(crate) atomics: Atomics,
    pub(crate) reports_last_wqe: bool,
    /// Destroying a queue pair takes its entries out of the completion queues.
    pub(crate) purges_completions: bool,
    pub(crate) fatal: Fatal,
}

pub(crate) const MLX5: Profile = Profile {
    name: c"mlx5",
    driver: sys::RDMA_DRIVER_MLX5,
    iwarp: false,
    send_segments: 30,
    recv_segments: 30,
    read_segments: 30,
    inline_bytes: 512,
    pages_per_region: 512,
    atomics: Atomics::Refused,
    reports_last_wqe: true,
    purges_completions: true,
    fatal: Fatal::Silent,
};

pub(crate) const QEDR: Profile = Profile {
    name: c"qedr",
    driver: sys::RDMA_DRIVER_QEDR,
    iwarp: false,
    send_segments: 4,
    recv_segments: 4,
    read_segments: 4,
    inline_bytes: 256,
    pages_per_region: 512,
    atomics: Atomics::Working,
    reports_last_wqe: false,
    purges_completions: false,
    fatal: Fatal::Event(sys::IB_EVENT_QP_FATAL),
};

pub(crate) const CXGB4: Profile = Profile {
    name: c"cxgb4",
    driver: sys::RDMA_DRIVER_CXGB4,
    iwarp: true,
    send_segments: 17,
    recv_segments: 4,
    read_segments: 1,
    inline_bytes: 256,
    pages_per_region: 128,
    atomics: Atomics::Absent,
    reports_last_wqe: true,
    purges_completions: true,
    fatal: Fatal::Event(sys::IB_EVENT_DEVICE_FATAL),
};

// SPDX-License-Identifier: GPL-2.0

//! Queue pairs and shared receive queues.

use super::{
    profile::{
        Profile,
        MAX_DEPTH, //
    },
    stream::Stream,
    work_queue::WorkQueue,
    Queue,
    Quirk,
    Request, //
};
use crate::sys;
use kernel::prelude::*;

/// The time between calls of [`Model::tick`](super::Model::tick).
pub(crate) const TICK_MS: u32 = 10;

/// As a count of RNR retries.
const FOREVER: u8 = 7;

/// What a queue pair is tied to for all its life.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attachments {
    /// Comes back in its completions.
    pub(crate) handle: usize,
    pub(crate) domain: usize,
    pub(crate) send_completions: u32,
    pub(crate) recv_completions: u32,
    pub(crate) shared_queue: Option<u32>,
    pub(crate) signals_all: bool,
    /// UC, and not RC.
    pub(crate) unreliable: bool,
}

/// What connecting sets, and a reset forgets.
#[derive(Clone, Copy, Default)]
pub(super) struct Path {
    pub(super) rights: u32,
    pub(super) peer: u32,
    /// Whether the address leads back to this port.
    pub(super) routed: bool,
    pub(super) pkey_index: u16,
    pub(super) send_psn: u32,
    pub(super) recv_psn: u32,
    pub(super) reads_out: u8,
    pub(super) reads_in: u8,
    pub(super) ack_timeout: u8,
    pub(super) retry_count: u8,
    pub(super) rnr_retry: u8,
    pub(super) rnr_timer: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Obstacle {
    /// Packets are lost, or dropped by a responder that does not expect them.
    Silence,
    NoReceive,
}

/// A RoCE requester that is retrying.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub(super) obstacle: Obstacle,
    /// `None` if it never gives up.
    pub(super) ticks_left: Option<u64>,
}

impl Wait {
    pub(super) fn new(obstacle: Obstacle, path: &Path, rnr_timer: u8) -> Self {
        let microseconds = match obstacle {
            Obstacle::Silence if path.ack_timeout == 0 => None,
            Obstacle::Silence => {
                Some((4u64 << path.ack_timeout) * (u64::from(path.retry_count) + 1))
            }
            Obstacle::NoReceive if path.rnr_retry == FOREVER => None,
            Obstacle::NoReceive => {
                // Each second code doubles the time, and 0 stands for the longest.
                let code = if rnr_timer == 0 { 32 } else { rnr_timer };
                Some(((10 + 5 * u64::from(code % 2)) << (code / 2)) * u64::from(path.rnr_retry))
            }
        };
        let ticks_left = microseconds.map(|time| time.div_ceil(u64::from(TICK_MS) * 1000));
        Self {
            obstacle,
            ticks_left,
        }
    }
}

pub(crate) struct QueuePair {
    pub(super) attached: Attachments,
    /// iWARP's idle, closing and terminate are INIT, SQD and SQE, as the core names them.
    pub(super) state: sys::ib_qp_state,
    /// Whatever is posted from now on is flushed at once.
    pub(super) flushed: bool,
    /// It was reset, on a device where that is its end.
    pub(super) spent: bool,
    pub(super) path: Path,
    pub(super) sends: WorkQueue<Request>,
    pub(super) receives: WorkQueue<u64>,
    pub(super) wait: Option<Wait>,
    pub(super) stream: Option<Stream>,
}

impl QueuePair {
    /// The sizes are kept exactly.
    pub(crate) fn new(
        profile: &Profile,
        attached: Attachments,
        sizes: &sys::ib_qp_cap,
    ) -> Result<Self> {
        if sizes.max_send_wr > MAX_DEPTH
            || sizes.max_send_sge > profile.send_segments
            || sizes.max_inline_data > profile.inline_bytes
        {
            return Err(EINVAL);
        }
        let has_own = attached.shared_queue.is_none();
        let no_segments = sizes.max_send_sge == 0 || has_own && sizes.max_recv_sge == 0;
        if profile.has(Quirk::NoKernelQueuePairs)
            || profile.has(Quirk::NeedsReceives) && has_own && sizes.max_recv_wr == 0
            || profile.has(Quirk::NeedsSegments) && no_segments
        {
            return Err(EINVAL);
        }
        if profile.has(Quirk::SendQueueInBytes) && !fits_in_bytes(sizes) {
            return Err(ENOMEM);
        }
        Ok(Self {
            attached,
            state: if profile.iwarp {
                sys::IB_QPS_INIT
            } else {
                sys::IB_QPS_RESET
            },
            flushed: false,
            spent: false,
            path: Path::default(),
            sends: WorkQueue::new(sizes.max_send_wr, sizes.max_send_sge, sizes.max_inline_data)?,
            receives: match attached.shared_queue {
                Some(_) => receive_queue(profile, 0, 0)?,
                None => receive_queue(profile, sizes.max_recv_wr, sizes.max_recv_sge)?,
            },
            wait: None,
            stream: None,
        })
    }

    pub(super) fn completes_on(&self, queue: Queue) -> u32 {
        match queue {
            Queue::Send => self.attached.send_completions,
            Queue::Receive => self.attached.recv_completions,
        }
    }
}

/// Each slot of an mlx5 send queue has room for the widest request, and the advertised depth is
/// that for slots of 256 bytes.
fn fits_in_bytes(sizes: &sys::ib_qp_cap) -> bool {
    const HEADERS: u32 = 132;
    let inline = match sizes.max_inline_data {
        0 => 0,
        bytes => 4 + bytes,
    };
    let slot = (HEADERS + inline.max(16 * sizes.max_send_sge)).next_multiple_of(64);
    sizes.max_send_wr * slot <= MAX_DEPTH * 256
}

fn receive_queue(profile: &Profile, depth: u32, segments: u32) -> Result<WorkQueue<u64>> {
    if depth > MAX_DEPTH || segments > profile.recv_segments {
        return Err(EINVAL);
    }
    WorkQueue::new(depth, segments, 0)
}

pub(crate) struct SharedQueue {
    pub(super) domain: usize,
    pub(super) receives: WorkQueue<u64>,
    /// A sender has found it empty.
    pub(super) starved: bool,
}

impl SharedQueue {
    pub(crate) fn new(profile: &Profile, domain: usize, depth: u32, segments: u32) -> Result<Self> {
        Ok(Self {
            domain,
            receives: receive_queue(profile, depth, segments)?,
            starved: false,
        })
    }
}

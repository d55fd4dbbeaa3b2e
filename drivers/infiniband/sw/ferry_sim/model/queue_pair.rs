// SPDX-License-Identifier: GPL-2.0

//! Queue pairs and shared receive queues.

use super::{
    engine::Wait,
    iwarp::Stream,
    profile::{
        Profile,
        MAX_DEPTH, //
    },
    work_queue::WorkQueue,
    Model,
    Queue,
    Request, //
};
use crate::sys;
use kernel::{
    prelude::*,
    rbtree::RBTreeNode, //
};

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
}

/// What connecting sets, and a reset forgets.
#[derive(Clone, Copy, Default)]
pub(super) struct Path {
    pub(super) rights: u32,
    pub(super) peer: u32,
    /// Whether the address leads back to this port.
    pub(super) routed: bool,
    pub(super) send_psn: u32,
    pub(super) recv_psn: u32,
    pub(super) reads_out: u8,
    pub(super) reads_in: u8,
    pub(super) ack_timeout: u8,
    pub(super) retry_count: u8,
    pub(super) rnr_retry: u8,
    pub(super) rnr_timer: u8,
}

pub(crate) struct QueuePair {
    pub(super) attached: Attachments,
    /// iWARP's idle, closing and terminate are INIT, SQD and SQE, as the core names them.
    pub(super) state: sys::ib_qp_state,
    /// Whatever is posted from now on is flushed at once.
    pub(super) flushed: bool,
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
        Ok(Self {
            attached,
            state: if profile.iwarp {
                sys::IB_QPS_INIT
            } else {
                sys::IB_QPS_RESET
            },
            flushed: false,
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

impl Model {
    pub(crate) fn add_pair(&mut self, node: RBTreeNode<u32, QueuePair>) {
        self.queues += 1;
        self.pairs.insert(node);
    }

    /// Nothing is reported for the requests that are left. Dropping the result sleeps.
    pub(crate) fn remove_pair(&mut self, number: u32) -> Option<RBTreeNode<u32, QueuePair>> {
        self.end_stream(number, Err(ECONNRESET));
        if self.profile.purges_completions {
            self.purge(number);
        }
        self.forget_queue(number);
        self.pairs.remove_node(&number)
    }

    pub(crate) fn add_shared_queue(&mut self, node: RBTreeNode<u32, SharedQueue>) {
        self.queues += 1;
        self.shared_queues.insert(node);
    }

    /// Dropping the result sleeps.
    pub(crate) fn remove_shared_queue(
        &mut self,
        number: u32,
    ) -> Option<RBTreeNode<u32, SharedQueue>> {
        self.forget_queue(number);
        self.shared_queues.remove_node(&number)
    }

    pub(crate) fn state_of(&self, number: u32) -> Result<sys::ib_qp_state> {
        Ok(self.pairs.get(&number).ok_or(EINVAL)?.state)
    }

    /// The queue from which `pair` takes its receives, and the domain of their keys.
    pub(super) fn receives_of<'a>(&'a self, pair: &'a QueuePair) -> (&'a WorkQueue<u64>, usize) {
        match pair
            .attached
            .shared_queue
            .and_then(|number| self.shared_queues.get(&number))
        {
            Some(shared) => (&shared.receives, shared.domain),
            None => (&pair.receives, pair.attached.domain),
        }
    }
}

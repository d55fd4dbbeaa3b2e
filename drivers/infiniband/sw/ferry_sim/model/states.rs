// SPDX-License-Identifier: GPL-2.0

//! Adding and removing a queue pair or a shared queue, the states of the former, and flushing it.

use super::{
    profile::{
        Atomics,
        MAX_READ_DEPTH,
        PKEYS, //
    },
    queue_pair::Path,
    Completion,
    Model,
    Notice,
    Queue,
    QueuePair,
    Quirk,
    SharedQueue,
    Stall, //
};
use crate::sys;
use core::mem;
use kernel::{
    prelude::*,
    rbtree::RBTreeNode, //
};

/// The arguments of `ib_modify_qp`.
pub(crate) struct Change<'a> {
    pub(crate) attr: &'a sys::ib_qp_attr,
    pub(crate) mask: u32,
    /// The destination MAC, if the mask selects the address.
    pub(crate) peer_mac: [u8; 6],
    /// Whether that and the destination GID are the port's own.
    pub(crate) routed: bool,
}

impl Change<'_> {
    pub(super) fn has(&self, bit: u32) -> bool {
        self.mask & bit != 0
    }

    /// `path` with the selected attributes.
    fn apply(&self, mut path: Path) -> Path {
        fn set<T>(selected: bool, field: &mut T, value: T) {
            if selected {
                *field = value;
            }
        }
        let attr = self.attr;
        set(
            self.has(sys::IB_QP_ACCESS_FLAGS),
            &mut path.rights,
            attr.qp_access_flags as u32,
        );
        set(
            self.has(sys::IB_QP_DEST_QPN),
            &mut path.peer,
            attr.dest_qp_num,
        );
        set(self.has(sys::IB_QP_AV), &mut path.routed, self.routed);
        set(
            self.has(sys::IB_QP_PKEY_INDEX),
            &mut path.pkey_index,
            attr.pkey_index,
        );
        set(self.has(sys::IB_QP_SQ_PSN), &mut path.send_psn, attr.sq_psn);
        set(self.has(sys::IB_QP_RQ_PSN), &mut path.recv_psn, attr.rq_psn);
        set(
            self.has(sys::IB_QP_MAX_QP_RD_ATOMIC),
            &mut path.reads_out,
            attr.max_rd_atomic,
        );
        set(
            self.has(sys::IB_QP_MAX_DEST_RD_ATOMIC),
            &mut path.reads_in,
            attr.max_dest_rd_atomic,
        );
        set(
            self.has(sys::IB_QP_TIMEOUT),
            &mut path.ack_timeout,
            attr.timeout,
        );
        set(
            self.has(sys::IB_QP_RETRY_CNT),
            &mut path.retry_count,
            attr.retry_cnt,
        );
        set(
            self.has(sys::IB_QP_RNR_RETRY),
            &mut path.rnr_retry,
            attr.rnr_retry,
        );
        set(
            self.has(sys::IB_QP_MIN_RNR_TIMER),
            &mut path.rnr_timer,
            attr.min_rnr_timer,
        );
        path
    }

    fn is_in_range(&self, path: &Path) -> bool {
        let mtus = sys::IB_MTU_256..=sys::IB_MTU_4096;
        path.reads_out.max(path.reads_in) <= MAX_READ_DEPTH
            && path.ack_timeout.max(path.rnr_timer) < 32
            && path.retry_count.max(path.rnr_retry) < 8
            && path.peer < 1 << 24
            && (!self.has(sys::IB_QP_PORT) || self.attr.port_num == 1)
            && path.pkey_index < PKEYS
            && (!self.has(sys::IB_QP_PATH_MTU) || mtus.contains(&self.attr.path_mtu))
    }
}

impl Model {
    pub(crate) fn add_qp(&mut self, node: RBTreeNode<u32, QueuePair>) {
        if self.profile.has(Quirk::OpensAllMemory) {
            self.monitor
                .violated("a queue pair opens all memory to its peer");
        }
        self.queues += 1;
        self.qps.insert(node);
    }

    /// Nothing is reported for the requests that are left. Dropping the result sleeps.
    pub(crate) fn remove_qp(&mut self, number: u32) -> Option<RBTreeNode<u32, QueuePair>> {
        self.end_stream(number, Err(ECONNRESET));
        if !self.profile.has(Quirk::KeepsCompletions) {
            self.purge(number);
        }
        self.forget_queue(number);
        self.qps.remove_node(&number)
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

    /// `is_allowed` is InfiniBand's table of the steps between two states.
    pub(crate) fn modify(
        &mut self,
        number: u32,
        change: &Change<'_>,
        is_allowed: impl FnOnce(sys::ib_qp_state, sys::ib_qp_state) -> bool,
    ) -> Result {
        self.monitor.verb("modify_qp")?;
        if self.monitor.fail_modify.strikes() {
            return Err(ENOMEM);
        }
        if self.profile.iwarp {
            return self.modify_iwarp(number, change);
        }
        let qp = self.qps.get_mut(&number).ok_or(EINVAL)?;
        let next = if change.has(sys::IB_QP_STATE) {
            change.attr.qp_state
        } else {
            qp.state
        };
        if self.dead && !matches!(next, sys::IB_QPS_RESET | sys::IB_QPS_ERR) {
            return Err(EIO);
        }
        // The consumer cannot know in time that the device has moved it to the error state.
        if !is_allowed(qp.state, next) {
            if qp.state != sys::IB_QPS_ERR {
                self.monitor
                    .violated("the state table forbids a change of a queue pair");
            }
            return Err(EINVAL);
        }
        let path = change.apply(qp.path);
        let monitor = &mut self.monitor;
        monitor.require(
            change.is_in_range(&path),
            EINVAL,
            "an attribute of a queue pair is out of range",
        )?;
        let addressed = !change.has(sys::IB_QP_AV) || change.peer_mac != [0; 6];
        monitor.require(
            addressed,
            EINVAL,
            "a RoCE queue pair has no destination MAC",
        )?;
        let (has, resets) = (|quirk| self.profile.has(quirk), next == sys::IB_QPS_RESET);
        let ends = resets || next == sys::IB_QPS_ERR;
        monitor.require(
            ends || !qp.spent,
            EINVAL,
            "a queue pair is used again after a reset",
        )?;
        let at_rest = matches!(qp.state, sys::IB_QPS_RESET | sys::IB_QPS_ERR);
        let smallest = change.has(sys::IB_QP_PATH_MTU) && change.attr.path_mtu == sys::IB_MTU_256;
        if resets && !at_rest && has(Quirk::ResetsOnlyFromError)
            || smallest && has(Quirk::RefusesMtu256)
        {
            return Err(EINVAL);
        }

        qp.path = path;
        match next {
            sys::IB_QPS_ERR => self.fail(number),
            sys::IB_QPS_RESET if has(Quirk::ResetIsError) => self.fail(number),
            sys::IB_QPS_RESET => {
                qp.spent |= qp.state != next && has(Quirk::SpentByReset);
                (qp.state, qp.path, qp.flushed, qp.wait) = (next, Path::default(), false, None);
                qp.sends.clear();
                qp.receives.clear();
                self.purge(number);
            }
            sys::IB_QPS_SQD => return Err(EOPNOTSUPP),
            _ => {
                qp.state = next;
                self.run(path.peer);
            }
        }
        Ok(())
    }

    /// Whether the queue pair lets its peer do what `right` names.
    pub(super) fn serves(&self, path: &Path, right: u32) -> bool {
        let known =
            right != sys::IB_ACCESS_REMOTE_ATOMIC || self.profile.atomics != Atomics::Absent;
        known && path.rights & right != 0
    }

    /// Moves a queue pair to the error state.
    pub(super) fn fail(&mut self, number: u32) {
        self.end_stream(number, Err(ECONNRESET));
        self.stop(number, sys::IB_QPS_ERR);
    }

    /// Enters `state`, and flushes.
    pub(super) fn stop(&mut self, number: u32, state: sys::ib_qp_state) {
        let Some(qp) = self.qps.get_mut(&number) else {
            return;
        };
        (qp.state, qp.wait) = (state, None);
        if mem::replace(&mut qp.flushed, true) {
            return self.flush(number);
        }
        // cxgb4 flushes in software, which cannot tell what became of unsignalled requests.
        if self.profile.iwarp {
            qp.sends.rewind();
        }
        let shares = qp.attached.shared_queue.is_some();
        self.flush(number);
        if shares && !self.profile.has(Quirk::NoLastWqeEvent) {
            self.notify(number, Notice::QpEvent(sys::IB_EVENT_QP_LAST_WQE_REACHED));
        }
    }

    pub(super) fn is_stalled(&self, number: u32) -> bool {
        self.stall == Stall::All || self.stall == Stall::One(number)
    }

    /// Completes what is posted, in order. A shared queue keeps its receives.
    pub(super) fn flush(&mut self, number: u32) {
        let flushed = Completion::failed(sys::IB_WC_WR_FLUSH_ERR);
        if !self.is_stalled(number) {
            while self.complete(number, Queue::Send, flushed).is_some() {}
        }
        if self
            .qps
            .get(&number)
            .is_some_and(|qp| qp.attached.shared_queue.is_none())
        {
            while self.complete(number, Queue::Receive, flushed).is_some() {}
        }
    }
}

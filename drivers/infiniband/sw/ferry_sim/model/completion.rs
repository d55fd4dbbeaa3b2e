// SPDX-License-Identifier: GPL-2.0

//! Completing requests, polling and arming.

use super::{
    completion_queue::Armed,
    Completion,
    CompletionQueue,
    Model,
    Notice,
    Queue, //
};
use crate::sys;
use core::mem;
use kernel::{
    prelude::*,
    rbtree::RBTreeNode, //
};

impl Model {
    pub(crate) fn add_completion_queue(&mut self, node: RBTreeNode<u32, CompletionQueue>) {
        self.queues += 1;
        self.completion_queues.insert(node);
    }

    /// Dropping the result sleeps.
    pub(crate) fn remove_completion_queue(
        &mut self,
        number: u32,
    ) -> Option<RBTreeNode<u32, CompletionQueue>> {
        self.forget_queue(number);
        self.completion_queues.remove_node(&number)
    }

    pub(super) fn forget_queue(&mut self, number: u32) {
        self.queues = self.queues.saturating_sub(1);
        self.notices.retain(|notice| notice.0 != number);
    }

    pub(super) fn notify(&mut self, number: u32, notice: Notice) {
        self.notices.push((number, notice));
        self.signals.interrupt = true;
    }

    pub(crate) fn next_notice(&mut self) -> Option<(u32, Notice)> {
        loop {
            let (number, notice) = self.notices.pop()?;
            if notice != Notice::Completion || self.silence(number) {
                return Some((number, notice));
            }
        }
    }

    /// Returns whether the queue's handler was due, which is then the caller's to call.
    pub(super) fn silence(&mut self, number: u32) -> bool {
        let queue = self.completion_queues.get_mut(&number);
        queue.is_some_and(|queue| mem::take(&mut queue.ringing))
    }

    /// Ends the next request of that queue. Returns `None` if there is none.
    pub(super) fn complete(
        &mut self,
        number: u32,
        queue: Queue,
        mut entry: Completion,
    ) -> Option<()> {
        let qp = self.qps.get_mut(&number)?;
        let target = qp.completes_on(queue);
        (entry.qp, entry.handle, entry.queue) = (number, qp.attached.handle, queue);
        if queue == Queue::Send {
            let request = qp.sends.take()?;
            if entry.status == sys::IB_WC_SUCCESS && !request.signalled && !qp.attached.signals_all
            {
                return Some(());
            }
            (entry.id, entry.slots) = (request.id, qp.sends.report());
        } else {
            entry.shared_queue = qp.attached.shared_queue;
            let receives = match entry.shared_queue {
                Some(shared) => &mut self.shared_queues.get_mut(&shared)?.receives,
                None => &mut qp.receives,
            };
            (entry.id, entry.slots) = (receives.take()?, receives.report());
        }
        self.append(target, entry)
    }

    fn append(&mut self, number: u32, entry: Completion) -> Option<()> {
        let queue = self.completion_queues.get_mut(&number)?;
        let urgent = entry.solicited || entry.status != sys::IB_WC_SUCCESS;
        if !queue.entries.push(entry) {
            if !mem::replace(&mut queue.overflowed, true) {
                self.monitor.violated("a completion queue overflows");
                self.notify(number, Notice::Overflow);
            }
        } else if queue.armed >= if urgent { Armed::Solicited } else { Armed::Any } {
            queue.armed = Armed::No;
            if !mem::replace(&mut queue.ringing, true) {
                self.notify(number, Notice::Completion);
            }
        }
        Some(())
    }

    pub(crate) fn poll(&mut self, number: u32) -> Option<Completion> {
        loop {
            let entry = self.completion_queues.get_mut(&number)?.entries.pop()?;
            let Some(qp) = self.qps.get_mut(&entry.qp) else {
                self.monitor
                    .violated("a completion is polled after its queue pair is destroyed");
                continue;
            };
            match (entry.queue, entry.shared_queue) {
                (Queue::Send, _) => qp.sends.free(entry.slots),
                (Queue::Receive, None) => qp.receives.free(entry.slots),
                (Queue::Receive, Some(shared)) => self
                    .shared_queues
                    .get_mut(&shared)?
                    .receives
                    .free(entry.slots),
            }
            return Some(entry);
        }
    }

    /// Returns whether the consumer must look for completions that it has missed.
    pub(crate) fn arm(&mut self, number: u32, solicited_only: bool) -> Result<bool> {
        self.monitor.verb("req_notify_cq")?;
        let queue = self.completion_queues.get_mut(&number).ok_or(EINVAL)?;
        if queue.armed != Armed::Any {
            queue.armed = if solicited_only {
                Armed::Solicited
            } else {
                Armed::Any
            };
        }
        if queue.entries.is_empty() || self.profile.iwarp {
            return Ok(!queue.entries.is_empty());
        }
        // The RoCE adapters do not look at the queue. Their hardware interrupts instead.
        queue.armed = Armed::No;
        if !mem::replace(&mut queue.ringing, true) {
            self.notify(number, Notice::Completion);
        }
        Ok(false)
    }

    /// Takes the entries of a queue pair out of its completion queues.
    pub(super) fn purge(&mut self, number: u32) {
        for queue in [Queue::Send, Queue::Receive] {
            let target = self.qps.get(&number).map(|qp| qp.completes_on(queue));
            let Some(target) = target.and_then(|target| self.completion_queues.get_mut(&target))
            else {
                continue;
            };
            target.entries.retain(|entry| {
                let shared = entry.shared_queue.filter(|_| entry.qp == number);
                if let Some(shared) = shared.and_then(|shared| self.shared_queues.get_mut(&shared))
                {
                    shared.receives.free(entry.slots);
                }
                entry.qp != number
            });
        }
    }
}

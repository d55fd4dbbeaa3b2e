// SPDX-License-Identifier: GPL-2.0

//! Working through a send queue: waiting for the peer, executing, and failing.

use super::{
    fault::Fault,
    profile::Fatal,
    queue_pair::{
        Obstacle,
        Wait, //
    },
    transfer::Failure,
    Completion,
    CompletionQueue,
    Extra,
    Model,
    Notice,
    Queue,
    QueuePair,
    Request,
    Stall,
    Work, //
};
use crate::sys;
use core::mem;

impl Model {
    pub(super) fn want_tick(&mut self) {
        self.signals.tick |= !mem::replace(&mut self.ticking, true);
    }

    pub(crate) fn tick(&mut self) {
        self.ticking = false;
        self.for_each_qp(|model, number| {
            let wait = model.qps.get_mut(&number).and_then(|qp| qp.wait.as_mut());
            if let Some(wait) = wait {
                wait.ticks_left = wait.ticks_left.map(|ticks| ticks.saturating_sub(1));
                model.run(number);
            }
            model.tick_stream(number);
        });
    }

    pub(crate) fn stall(&mut self, stall: Stall) {
        self.stall = stall;
        self.for_each_qp(Self::run);
    }

    /// Fails the whole device, until it is unplugged.
    pub(crate) fn die(&mut self) {
        if mem::replace(&mut self.dead, true) {
            return;
        }
        self.stall = Stall::None;
        self.for_each_qp(|model, number| {
            match (model.profile.fatal, model.qps.get_mut(&number)) {
                (Fatal::Event(event), _) => model.notify(number, Notice::QpEvent(event)),
                (Fatal::Silent, Some(qp)) => qp.sends.rewind(),
                (Fatal::Silent, None) => {}
            }
            model.fail(number);
        });
        if self.profile.fatal == Fatal::Silent {
            self.completion_queues
                .values_mut()
                .for_each(CompletionQueue::spoil);
        }
    }

    /// Takes a send queue as far as it can go.
    pub(super) fn run(&mut self, number: u32) {
        while !self.is_stalled(number) && self.step(number).is_some() {}
    }

    /// Returns `None` once the queue is empty, waits or has stopped.
    fn step(&mut self, number: u32) -> Option<()> {
        let qp = self.qps.get(&number)?;
        let (request, data) = qp.sends.next()?;
        if qp.flushed {
            self.flush(number);
            return None;
        }
        if qp.state != sys::IB_QPS_RTS {
            return None;
        }
        let (work, len, peer) = (request.work, data.len() as u32, qp.path.peer);
        let unreliable = qp.attached.unreliable;
        if let Some(wait) = self.obstacle(number, qp, &work) {
            if unreliable {
                return self.lose(number, &work);
            }
            self.wait(number, wait);
            return None;
        }
        match self.execute(number, &work, request.spends) {
            Ok(()) => self.succeed(number, peer, &request, len),
            Err(Failure::Remote(fault)) if unreliable && fault != Fault::Bus => {
                self.lose(number, &work)
            }
            Err(Failure::Receive(fault)) if unreliable && fault != Fault::Bus => {
                self.complete(
                    peer,
                    Queue::Receive,
                    Completion::failed(fault.local_status()),
                );
                self.fail(peer);
                self.lose(number, &work)
            }
            Err(failure) => {
                self.give_up(number, peer, &work, failure);
                None
            }
        }
    }

    /// On UC a request succeeds though its peer does not take it.
    fn lose(&mut self, number: u32, work: &Work) -> Option<()> {
        let done = Completion {
            opcode: work.completes_as(),
            ..Default::default()
        };
        self.complete(number, Queue::Send, done)
    }

    fn obstacle(&self, number: u32, qp: &QueuePair, work: &Work) -> Option<Wait> {
        if work.is_local() || self.profile.iwarp && self.link_up {
            return None;
        }
        let responder = self.qps.get(&qp.path.peer).filter(|responder| {
            matches!(responder.state, sys::IB_QPS_RTR | sys::IB_QPS_RTS)
                && self.link_up
                && self.share_partition([qp.path.pkey_index, responder.path.pkey_index])
                && qp.path.routed
                && responder.path.routed
                && responder.path.peer == number
                && responder.attached.unreliable == qp.attached.unreliable
                // On UC each message sets the sequence number that is expected.
                && (qp.attached.unreliable || responder.path.recv_psn == qp.path.send_psn)
        });
        let Some(responder) = responder else {
            return Some(Wait::new(Obstacle::Silence, &qp.path, 0));
        };
        let starved = work.takes_receive() && self.receives_of(responder).0.next().is_none();
        starved.then(|| Wait::new(Obstacle::NoReceive, &qp.path, responder.path.rnr_timer))
    }

    fn wait(&mut self, number: u32, new: Wait) -> Option<()> {
        let qp = self.qps.get_mut(&number)?;
        let wait = qp
            .wait
            .filter(|old| old.obstacle == new.obstacle)
            .unwrap_or(new);
        qp.wait = Some(wait);
        if wait.ticks_left == Some(0) {
            let status = match wait.obstacle {
                Obstacle::Silence => sys::IB_WC_RETRY_EXC_ERR,
                Obstacle::NoReceive => sys::IB_WC_RNR_RETRY_EXC_ERR,
            };
            self.complete(number, Queue::Send, Completion::failed(status));
            self.fail(number);
            return None;
        }
        let peer = qp.path.peer;
        self.want_tick();
        let shared = self.qps.get(&peer)?.attached.shared_queue?;
        self.shared_queues.get_mut(&shared)?.starved = true;
        None
    }

    /// `spent` is a key of the requester that the request invalidates as it ends.
    fn execute(&mut self, number: u32, work: &Work, spent: Option<u32>) -> Result<(), Failure> {
        const BROKEN: Failure = Failure::Local(Fault::Operation);
        if self.monitor.fail_completion.strikes() {
            return Err(Failure::Local(Fault::Injected));
        }
        if work.takes_receive() && self.monitor.fail_completion.strikes() {
            return Err(Failure::Receive(Fault::Injected));
        }
        let qp = self.qps.get(&number).ok_or(BROKEN)?;
        let domain = qp.attached.domain;
        match *work {
            Work::Register(attr) => self.register(domain, attr).map_err(|rule| {
                self.monitor.violated(rule);
                BROKEN
            }),
            Work::Invalidate(key) => self.invalidate_own(domain, key),
            _ => {
                let responder = self.qps.get(&qp.path.peer).ok_or(BROKEN)?;
                self.transfer(qp, responder, work, qp.sends.next().ok_or(BROKEN)?.1)?;
                spent.map_or(Ok(()), |key| self.invalidate_own(domain, key))
            }
        }
    }

    fn invalidate_own(&mut self, domain: usize, key: u32) -> Result<(), Failure> {
        self.check_invalidation(domain, key)
            .map_err(Failure::Local)?;
        self.invalidate(key);
        Ok(())
    }

    fn succeed(&mut self, number: u32, peer: u32, request: &Request, len: u32) -> Option<()> {
        let work = &request.work;
        self.monitor.executed += 1;
        // Sequence numbers count messages and not packets, which is enough to tell a wrong start.
        let advance = |psn: &mut u32| *psn = (*psn + u32::from(!work.is_local())) & 0xff_ffff;
        let qp = self.qps.get_mut(&number)?;
        qp.wait = None;
        advance(&mut qp.path.send_psn);
        if let Some(responder) = self.qps.get_mut(&peer) {
            advance(&mut responder.path.recv_psn);
        }
        if let Extra::Invalidate(key) = work.extra() {
            self.invalidate(key);
        }
        if work.takes_receive() {
            let arrival = Completion {
                opcode: match work {
                    Work::Send(_) => sys::IB_WC_RECV,
                    _ => sys::IB_WC_RECV_RDMA_WITH_IMM,
                },
                len: Some(len),
                extra: work.extra(),
                solicited: request.solicited,
                ..Default::default()
            };
            self.complete(peer, Queue::Receive, arrival);
        }
        let done = Completion {
            opcode: work.completes_as(),
            len: work.fetches().then_some(len),
            ..Default::default()
        };
        self.complete(number, Queue::Send, done)
    }

    fn give_up(&mut self, number: u32, peer: u32, work: &Work, failure: Failure) {
        let (Failure::Local(fault) | Failure::Remote(fault) | Failure::Receive(fault)) = failure;
        let iwarp = self.profile.iwarp;
        match (failure, work) {
            _ if fault == Fault::Bus => self
                .monitor
                .violated("the device is given an address that is not mapped"),
            (Failure::Local(Fault::Rights), Work::Read(_)) if iwarp => {
                self.monitor
                    .violated("the sink of a READ on iWARP is not registered for remote writes");
            }
            _ => {}
        }
        if let Failure::Receive(_) = failure {
            self.complete(
                peer,
                Queue::Receive,
                Completion::failed(fault.local_status()),
            );
        }
        let status = match failure {
            Failure::Local(_) => Some(fault.local_status()),
            Failure::Receive(_) if !iwarp && fault != Fault::TooLong => Some(sys::IB_WC_REM_OP_ERR),
            _ if !iwarp => Some(fault.remote_status()),
            // No answer comes, so the flush will take it.
            _ if work.fetches() => None,
            // iWARP has called it done by the time that the peer finds the fault.
            _ => Some(sys::IB_WC_SUCCESS),
        };
        if let Some(status) = status {
            self.complete(
                number,
                Queue::Send,
                Completion {
                    status,
                    opcode: work.completes_as(),
                    ..Default::default()
                },
            );
        }

        match failure {
            Failure::Local(_) if iwarp => self.terminate(number, fault, work.fetches()),
            _ if iwarp => self.terminate(peer, fault, matches!(work, Work::Write(..))),
            Failure::Local(_) => self.fail(number),
            Failure::Remote(_) | Failure::Receive(_) => {
                if let Failure::Remote(_) = failure {
                    self.notify(peer, Notice::QpEvent(fault.event(iwarp)));
                }
                self.fail(peer);
                self.fail(number);
            }
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Checking one request against both ends' memory, and moving its bytes.

use super::{
    fault::Fault,
    work_queue::Data,
    Extra,
    Model,
    QueuePair,
    Remote,
    Segment,
    Work, //
};
use crate::sys;

const MAX_MESSAGE: usize = 1 << 31;
const ATOMIC_SIZE: usize = 8;

/// A fault, and where it lies.
#[derive(Clone, Copy)]
pub(super) enum Failure {
    /// In the request itself.
    Local(Fault),
    /// In what the request wants of the responder.
    Remote(Fault),
    /// In the receive that it has taken.
    Receive(Fault),
}

impl Model {
    /// Both lists are checked, and `to` is at least as long as `from`.
    fn copy(&self, to: &[Segment], from: Data<'_>) -> Result<(), Fault> {
        let mut targets = self.pieces(to);
        let (mut target, mut room) = (0, 0);
        // Hands out the next `len` bytes of the target piece by piece, each with its offset.
        let mut spread = |len: usize, put: &dyn Fn(u64, usize, usize) -> Option<()>| {
            let mut done = 0;
            while done < len {
                if room == 0 {
                    (target, room) = targets.next()?;
                }
                let part = room.min(len - done);
                put(target, done, part)?;
                (target, room, done) = (target + part as u64, room - part, done + part);
            }
            Some(())
        };
        let copied = match from {
            Data::Inline(bytes) => spread(bytes.len(), &|to, at, len| {
                self.bus.write(to, bytes.get(at..at + len)?)
            }),
            Data::Segments(list) => self.pieces(list).try_for_each(|(source, len)| {
                spread(len, &|to, at, len| {
                    self.bus.copy(to, source.checked_add(at as u64)?, len)
                })
            }),
        };
        copied.ok_or(Fault::Bus)?;
        if self.corrupts && from.len() > 0 {
            self.spoil(target - 1).ok_or(Fault::Bus)?;
        }
        Ok(())
    }

    fn spoil(&self, address: u64) -> Option<()> {
        let mut byte = [0];
        self.bus.read(address, &mut byte)?;
        self.bus.write(address, &byte.map(|byte| !byte))
    }

    /// The responder's memory as a checked list.
    fn reach(
        &self,
        responder: &QueuePair,
        remote: Remote,
        len: usize,
        right: u32,
    ) -> Result<[Segment; 1], Failure> {
        let list = [Segment {
            addr: remote.address,
            length: len as u32,
            lkey: remote.key,
        }];
        if right != sys::IB_ACCESS_REMOTE_WRITE && responder.path.reads_in == 0 {
            return Err(Failure::Remote(Fault::Operation));
        }
        if !self.serves(&responder.path, right) {
            return Err(Failure::Remote(Fault::Rights));
        }
        self.check_access(responder.attached.domain, &list, right)
            .map_err(Failure::Remote)?;
        Ok(list)
    }

    fn check_requester(
        &self,
        requester: &QueuePair,
        work: &Work,
        data: Data<'_>,
    ) -> Result<(), Fault> {
        if data.len() > MAX_MESSAGE || work.is_atomic() && data.len() != ATOMIC_SIZE {
            return Err(Fault::TooLong);
        }
        let right = match (work.fetches(), self.profile.iwarp) {
            (false, _) => 0,
            (true, _) if requester.path.reads_out == 0 => return Err(Fault::Operation),
            (true, false) => sys::IB_ACCESS_LOCAL_WRITE,
            // The answer to a READ arrives as a WRITE.
            (true, true) => sys::IB_ACCESS_REMOTE_WRITE,
        };
        match data {
            Data::Segments(list) => self.check_access(requester.attached.domain, list, right),
            Data::Inline(_) => Ok(()),
        }
    }

    fn deliver(&self, responder: &QueuePair, extra: Extra, data: Data<'_>) -> Result<(), Failure> {
        let (receives, domain) = self.receives_of(responder);
        let Some((_, room @ Data::Segments(list))) = receives.next() else {
            return Err(Failure::Remote(Fault::NoReceive));
        };
        if let Extra::Invalidate(key) = extra {
            self.check_invalidation(responder.attached.domain, key)
                .map_err(Failure::Remote)?;
        }
        if data.len() > room.len() {
            return Err(Failure::Receive(Fault::TooLong));
        }
        self.check_access(domain, list, sys::IB_ACCESS_LOCAL_WRITE)
            .and_then(|()| self.copy(list, data))
            .map_err(Failure::Receive)
    }

    fn atomic(
        &self,
        responder: &QueuePair,
        remote: Remote,
        result: &[Segment],
        change: impl FnOnce(u64) -> u64,
    ) -> Result<(), Failure> {
        if remote.address % ATOMIC_SIZE as u64 != 0 {
            return Err(Failure::Remote(Fault::Operation));
        }
        let list = self.reach(responder, remote, ATOMIC_SIZE, sys::IB_ACCESS_REMOTE_ATOMIC)?;
        let mut old = [0; ATOMIC_SIZE];
        let changed = self.pieces(&list).next().and_then(|(address, _)| {
            self.bus.read(address, &mut old)?;
            self.bus
                .write(address, &change(u64::from_ne_bytes(old)).to_ne_bytes())
        });
        changed.ok_or(Failure::Remote(Fault::Bus))?;
        self.copy(result, Data::Inline(&old))
            .map_err(Failure::Local)
    }

    /// Does all that a request that is not local does to memory.
    pub(super) fn transfer(
        &self,
        requester: &QueuePair,
        responder: &QueuePair,
        work: &Work,
        data: Data<'_>,
    ) -> Result<(), Failure> {
        self.check_requester(requester, work, data)
            .map_err(Failure::Local)?;
        match (*work, data) {
            (Work::Send(extra), _) => self.deliver(responder, extra, data),
            (Work::Write(remote, _), _) => {
                let target =
                    self.reach(responder, remote, data.len(), sys::IB_ACCESS_REMOTE_WRITE)?;
                self.copy(&target, data).map_err(Failure::Remote)
            }
            (Work::Read(remote), Data::Segments(sink)) => {
                let source =
                    self.reach(responder, remote, data.len(), sys::IB_ACCESS_REMOTE_READ)?;
                self.copy(sink, Data::Segments(&source))
                    .map_err(Failure::Local)
            }
            (Work::FetchAdd(remote, add), Data::Segments(result)) => {
                self.atomic(responder, remote, result, |old| old.wrapping_add(add))
            }
            (Work::CompareSwap(remote, compare, swap), Data::Segments(result)) => {
                self.atomic(responder, remote, result, |old| {
                    if old == compare {
                        swap
                    } else {
                        old
                    }
                })
            }
            _ => Err(Failure::Local(Fault::Operation)),
        }
    }
}

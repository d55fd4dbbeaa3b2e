// SPDX-License-Identifier: GPL-2.0

//! A call as its service sees it.

use super::{
    desk::Desk,
    ledger::{
        Buffers,
        Job,
        Offer, //
    },
    wire::Reply,
    Direction, //
};
use crate::{
    os::now_ms,
    Action,
    PageList,
    Payload,
    Remote,
    Session, //
};
use core::{
    mem,
    ops::Range, //
};
use kernel::prelude::*;

/// Answers calls. A closure with the arguments of [`Service::call`] is one.
pub trait Service: Send + Sync {
    /// Runs in a worker and may sleep. A caller's calls begin in order, and run side by side.
    ///
    /// The reply goes when it returns. After an error the caller gets that, and no bytes of the reply.
    fn call(&self, request: &[u8], call: &mut Incoming<'_>) -> Result;
}

impl<F: Fn(&[u8], &mut Incoming<'_>) -> Result + Send + Sync> Service for F {
    fn call(&self, request: &[u8], call: &mut Incoming<'_>) -> Result {
        self(request, call)
    }
}

/// A call that a [`Service`] is answering.
///
/// Its pages are fetched or delivered from the first byte on, in as many steps as the service likes. A
/// step sleeps through failovers. It fails with `EINVAL` if no pages go that way, `ERANGE` past their end
/// or for a list that the device cannot take, and if they are granted with `ECANCELED` once the call is
/// cancelled, or `ETIMEDOUT` once paths have kept failing under it for [`crate::SessionConfig::outage_ms`].
pub struct Incoming<'a> {
    desk: &'a Desk,
    session: &'a Session,
    worker: usize,
    place: u16,
    bulk: Option<(Direction, usize)>,
    reply: &'a mut [u8],
    reply_len: usize,
    inline: &'a mut [u8],
    moved: usize,
    /// The last of the caller's grants whose path was lost.
    failed_attempt: u32,
}

impl Incoming<'_> {
    /// Has `service` answer `job`.
    pub(super) fn run(
        service: &dyn Service,
        (desk, session, worker): (&Desk, &Session, usize),
        job: &mut Job,
    ) -> Reply {
        let Buffers {
            request,
            reply,
            inline,
        } = &mut *job.buffers;
        let mut call = Incoming {
            desk,
            session,
            worker,
            place: job.place,
            bulk: job.request.bulk,
            reply,
            reply_len: 0,
            inline,
            moved: 0,
            failed_attempt: 0,
        };
        let request = request.get(..job.request.body_len).unwrap_or_default();
        Reply {
            result: service.call(request, &mut call).map(|()| call.reply_len),
            ran: true,
            moved: call.moved,
        }
    }

    /// Appends to the reply. Fails with `EMSGSIZE` past the [`crate::CallConfig::max_body`] of either end.
    pub fn reply(&mut self, bytes: &[u8]) -> Result {
        let end = self.reply_len.saturating_add(bytes.len());
        let room = self.reply.get_mut(self.reply_len..end).ok_or(EMSGSIZE)?;
        room.copy_from_slice(bytes);
        self.reply_len = end;
        Ok(())
    }

    /// Which way the caller's pages go, and how many bytes they have.
    pub fn bulk(&self) -> Option<(Direction, usize)> {
        self.bulk
    }

    /// Fills all of `pages` with the caller's next bytes.
    pub fn fetch(&mut self, pages: &mut PageList) -> Result {
        self.step(Direction::ToServer, pages.len(), |call, range| {
            match call.inline_part(&range) {
                Some(bytes) => pages.write_at(0, bytes),
                None => call.transfer(Action::Read, range.start, pages),
            }
        })
    }

    /// Makes all of `pages` the caller's next bytes.
    pub fn deliver(&mut self, pages: &mut PageList) -> Result {
        self.step(
            Direction::FromServer,
            pages.len(),
            |call, range| match call.inline_part(&range) {
                Some(room) => pages.read_at(0, room),
                None => call.transfer(Action::Write, range.start, pages),
            },
        )
    }

    /// As [`Incoming::fetch`]. For granted pages it allocates a list, and copies.
    pub fn fetch_bytes(&mut self, out: &mut [u8]) -> Result {
        self.step(Direction::ToServer, out.len(), |call, range| {
            if let Some(bytes) = call.inline_part(&range) {
                out.copy_from_slice(bytes);
                return Ok(());
            }
            let mut pages = PageList::zeroed(0..out.len(), GFP_KERNEL)?;
            call.transfer(Action::Read, range.start, &mut pages)?;
            pages.read_at(0, out)
        })
    }

    /// As [`Incoming::deliver`]. For granted pages it allocates a list, and copies.
    pub fn deliver_bytes(&mut self, bytes: &[u8]) -> Result {
        self.step(Direction::FromServer, bytes.len(), |call, range| {
            if let Some(room) = call.inline_part(&range) {
                room.copy_from_slice(bytes);
                return Ok(());
            }
            let mut pages = PageList::zeroed(0..bytes.len(), GFP_KERNEL)?;
            pages.write_at(0, bytes)?;
            call.transfer(Action::Write, range.start, &mut pages)
        })
    }

    /// Whether the caller has given it up or has gone, or the server is closing.
    pub fn is_cancelled(&self) -> bool {
        self.desk.is_cancelled(self.place)
    }

    /// Sleeps for that long. Fails with `ECANCELED` as soon as the call is cancelled.
    pub fn sleep(&self, ms: u32) -> Result {
        let (desk, deadline) = (self.desk, now_ms() + u64::from(ms));
        match desk.wait_for_cancellation(self.worker, self.place, deadline) {
            true => Err(ECANCELED),
            false => Ok(()),
        }
    }

    /// A number below [`crate::CallConfig::workers`] that no other running call of this caller has.
    pub fn worker(&self) -> usize {
        self.worker
    }

    /// The caller's session, which tells who that is. Reading or writing it breaks the calls.
    pub fn session(&self) -> &Session {
        self.session
    }

    /// Has `work` move the next `len` bytes, if there are such.
    fn step(
        &mut self,
        way: Direction,
        len: usize,
        work: impl FnOnce(&mut Self, Range<usize>) -> Result,
    ) -> Result {
        let (_, whole) = self.bulk.filter(|bulk| bulk.0 == way).ok_or(EINVAL)?;
        let end = self.moved.checked_add(len).filter(|&end| end <= whole);
        let end = end.ok_or(ERANGE)?;
        if len > 0 {
            work(self, self.moved..end)?;
        }
        self.moved = end;
        Ok(())
    }

    /// `None` if the pages are granted.
    fn inline_part(&mut self, range: &Range<usize>) -> Option<&mut [u8]> {
        self.bulk
            .filter(|&(_, len)| self.desk.terms.is_inline(len))?;
        self.inline.get_mut(range.clone())
    }

    /// Tries each grant that the caller makes, until one path has lasted for the whole transfer.
    fn transfer(
        &mut self,
        at: fn(Remote) -> Action,
        offset: usize,
        pages: &mut PageList,
    ) -> Result {
        let (desk, worker, mut deadline) = (self.desk, self.worker, None);
        loop {
            let Offer { key, path } = desk.take_offer(worker, self.place, self.failed_attempt)?;
            let action = at(Remote {
                address: key.remote.address.wrapping_add(offset as u64),
                ..key.remote
            });
            let mut payload = mem::take(pages).into();
            let mut result = desk.operate(worker, &path, action, &mut payload);
            // There a WRITE has ended once TCP has it, and the reply may take another path.
            if result.is_ok() && path.is_iwarp() && !action.fills_payload() {
                result = desk.operate(worker, &path, Action::EMPTY_READ, &mut Payload::default());
            }
            desk.put_offer(self.session, self.place);
            *pages = payload.pages.ok_or(EBUSY)?;
            if result != Err(ENOTCONN) {
                return result;
            }
            self.failed_attempt = key.attempt;
            // With a wrong MTU, say, the path returns each time and the session sees no outage.
            let limit = u64::from(self.session.config().outage_ms);
            if now_ms() >= *deadline.get_or_insert(now_ms() + limit) {
                return Err(ETIMEDOUT);
            }
        }
    }
}

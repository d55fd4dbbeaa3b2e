// SPDX-License-Identifier: GPL-2.0

//! A caller's table of calls, from their start until they can be handed back.
//!
//! A call has a slot here until it ends, and a place at the server from its request to its reply. The
//! two differ, so that a call that was given up frees its slot while the service is still at it.

use super::{
    slot::{
        Slot,
        Stage,
        NEVER, //
    },
    stream,
    wire::{
        Name,
        Reply,
        Request,
        Says,
        Terms,
        HEADER_SIZE, //
    },
    Call,
    CallId,
    Direction,
    Ended,
    Ran, //
};
use crate::{
    os::now_ms,
    Message,
    Ring,
    Sent,
    Session, //
};
use core::mem;
use kernel::prelude::*;

/// How long a server has to let go of a grant, before the path is cut.
const GRACE_MS: u64 = 1000;

/// No news tells that the system has room for DMA mappings again.
const RETRY_MS: u64 = 10;

/// A place at the server.
#[derive(Clone, Copy, Default)]
struct Place {
    /// 0 while it is free.
    number: u64,
    request: Request,
    is_cancel_due: bool,
}

/// What [`Outgoing::next_done`] has found.
pub(super) enum Done<'a> {
    ForHandler(Ended<'a>),
    /// The task that waits for this slot can [`Outgoing::collect`] it.
    ForTask(usize),
}

/// Each ring has room for all slots or places. The caller's lock guards it.
pub(super) struct Outgoing {
    terms: Terms,
    slots: KVVec<Slot>,
    free: Ring<u16>,
    waiting: Ring<u16>,
    done: Ring<u16>,
    places: KVVec<Place>,
    free_places: Ring<u16>,
    count: u64,
    /// A call that has been sent may need a grant, its key or its cancellation to follow.
    has_chores: bool,
    /// Whether the session has messages that wait for a doorbell, and which paths have keys that do.
    unposted: (bool, u8),
    /// No deadline is earlier than this.
    pub(super) alarm: u64,
    /// Why no more calls are taken.
    pub(super) closed: Option<Error>,
}

/// A call's number has its slot in the low bits.
pub(super) fn slot_of(number: u64) -> u16 {
    number as u16
}

impl Outgoing {
    /// It sends nothing before [`Outgoing::agree`]. Sleeps.
    pub(super) fn new(asked: Terms) -> Result<Self> {
        let depth = asked.depth as usize;
        let mut this = Self {
            terms: Terms::default(),
            slots: KVVec::with_capacity(depth, GFP_KERNEL_ACCOUNT)?,
            free: Ring::with_capacity(depth)?,
            waiting: Ring::with_capacity(depth)?,
            done: Ring::with_capacity(depth)?,
            places: KVVec::from_elem(Place::default(), depth, GFP_KERNEL_ACCOUNT)?,
            free_places: Ring::with_capacity(depth)?,
            count: 0,
            has_chores: false,
            unposted: (false, 0),
            alarm: NEVER,
            closed: None,
        };
        for index in 0..u16::try_from(depth)? {
            let slot = Slot::new(asked.max_body)?;
            this.slots.push(slot, GFP_KERNEL_ACCOUNT)?;
            let _ = this.free.push_back(index);
        }
        Ok(this)
    }

    /// `terms` are within those that were asked for.
    pub(super) fn agree(&mut self, terms: Terms) {
        self.terms = terms;
        for place in 0..terms.depth as u16 {
            let _ = self.free_places.push_back(place);
        }
    }

    pub(super) fn has_room(&self) -> bool {
        !self.free.is_empty()
    }

    pub(super) fn has_done(&self) -> bool {
        !self.done.is_empty()
    }

    /// Whether it is closed, and every call has been handed back.
    pub(super) fn is_over(&self) -> bool {
        self.closed.is_some() && self.free.is_full()
    }

    /// Gives `call` a slot and takes its pages, or fails and leaves them.
    pub(super) fn admit(
        &mut self,
        call: &mut Call<'_>,
        deadline: u64,
        has_task: bool,
    ) -> Result<CallId> {
        self.closed.map_or(Ok(()), Err)?;
        let request = Request {
            body_len: call.request.len(),
            bulk: call.bulk.as_ref().map(|(way, pages)| (*way, pages.len())),
        };
        match &call.bulk {
            _ if request.body_len > self.terms.max_body as usize => Err(EMSGSIZE),
            _ if request.bulk_len() > self.terms.max_bulk as usize => Err(EMSGSIZE),
            Some((_, pages)) if pages.is_empty() => Err(EINVAL),
            Some((Direction::ToServer, pages)) if !pages.is_readable() => Err(EACCES),
            Some((Direction::FromServer, pages)) if !pages.is_writable() => Err(EACCES),
            _ => Ok(()),
        }?;
        let index = self.free.pop_front().ok_or(EAGAIN)?;
        let slot = self.slots.get_mut(usize::from(index)).ok_or(EINVAL)?;
        let body = slot.body.get_mut(..request.body_len).ok_or(EINVAL)?;
        body.copy_from_slice(call.request);
        self.count = self.count.wrapping_add(1);
        slot.name.number = (self.count << u16::BITS) | u64::from(index);
        (slot.stage, slot.request, slot.tag) = (Stage::Waiting, request, call.tag);
        (slot.deadline, slot.has_task) = (deadline, has_task);
        (slot.attempts, slot.moved) = (0, 0);
        slot.pages = call.bulk.take().map(|(_, pages)| pages);
        self.alarm = self.alarm.min(deadline);
        let _ = self.waiting.push_back(index);
        Ok(CallId(slot.name.number))
    }

    /// Queues all that can go now.
    pub(super) fn advance(&mut self, session: &Session) {
        if mem::take(&mut self.has_chores) {
            self.do_chores(session);
        }
        while let (Some(&mut index), Some(&mut place)) =
            (self.waiting.get_mut(0), self.free_places.get_mut(0))
        {
            match self.send(session, index, place) {
                Err(EAGAIN) => break,
                Err(ENOMEM) => return self.retry_soon(),
                Err(error) => self.settle(index, Err(error), Ran::No),
                Ok(()) => drop(self.free_places.pop_front()),
            }
            self.waiting.pop_front();
        }
    }

    fn retry_soon(&mut self) {
        (self.alarm, self.has_chores) = (self.alarm.min(now_ms() + RETRY_MS), true);
    }

    /// What rings the doorbells for all that has been queued. That needs no lock.
    pub(super) fn doorbell(&mut self) -> impl FnOnce(&Session) {
        let (messages, paths) = mem::take(&mut self.unposted);
        move |session| {
            if messages {
                session.post_queued();
            }
            (0..(u8::BITS - paths.leading_zeros()) as usize)
                .filter(|index| (paths >> index) & 1 != 0)
                .filter_map(|index| session.path(index))
                .for_each(|path| path.post_queued());
        }
    }

    fn send(&mut self, session: &Session, index: u16, place: u16) -> Result {
        let slot = self.slots.get_mut(usize::from(index)).ok_or(EINVAL)?;
        let entry = self.places.get_mut(usize::from(place)).ok_or(EINVAL)?;
        slot.name.place = place;
        let request = slot.request;
        let draft = slot.compose(session, request.inline_len(&self.terms))?;
        // First, so that the service never runs for pages that cannot be granted.
        if !self.terms.is_inline(request.bulk_len()) {
            slot.grant(session, index)?;
        }
        draft.queue()?;
        slot.stage = Stage::Sent;
        *entry = Place {
            number: slot.name.number,
            request,
            is_cancel_due: false,
        };
        self.unposted.0 = true;
        self.has_chores |= !slot.tell(&mut self.unposted.1);
        Ok(())
    }

    fn do_chores(&mut self, session: &Session) {
        for index in 0..self.slots.len() as u16 {
            let Some(slot) = self.slots.get_mut(usize::from(index)) else {
                break;
            };
            if slot.stage != Stage::Sent || self.terms.is_inline(slot.request.bulk_len()) {
                continue;
            }
            let granted = match slot.granted {
                Some(_) => Ok(()),
                None => slot.grant(session, index),
            };
            match granted {
                Ok(()) => self.has_chores |= !slot.tell(&mut self.unposted.1),
                Err(EAGAIN) => self.has_chores = true,
                Err(ENOMEM) => self.retry_soon(),
                Err(error) => self.give_up(index, error),
            }
        }
        for (place, entry) in (0..).zip(self.places.iter_mut()) {
            if entry.is_cancel_due {
                let number = entry.number;
                entry.is_cancel_due =
                    !stream::notify(session, Name { place, number }, Says::Cancel);
                self.has_chores |= entry.is_cancel_due;
                self.unposted.0 = true;
            }
        }
    }

    /// Fixes the outcome of a call whose grant the server does not use.
    fn settle(&mut self, index: u16, result: Result<usize>, ran: Ran) {
        let Some(slot) = self.slots.get_mut(usize::from(index)) else {
            return;
        };
        slot.outcome = (result, ran);
        if let Some(granted) = &slot.granted {
            granted.path.end_grant(granted.grant);
            let is_given_up = matches!(slot.stage, Stage::Stopping(_));
            slot.stage = Stage::Ending { is_given_up };
        } else {
            (slot.stage, slot.deadline) = (Stage::Done, NEVER);
            let _ = self.done.push_back(index);
        }
    }

    /// Has a call end at once, or within the grace if its pages are out.
    fn give_up(&mut self, index: u16, error: Error) {
        let Some(slot) = self.slots.get_mut(usize::from(index)) else {
            return;
        };
        slot.stage = match slot.stage {
            Stage::Waiting => {
                self.waiting.remove_first(|&waiting| waiting == index);
                return self.settle(index, Err(error), Ran::No);
            }
            Stage::Sent => {
                if let Some(place) = self.places.get_mut(usize::from(slot.name.place)) {
                    (place.is_cancel_due, self.has_chores) = (true, true);
                }
                if !slot.granted.as_ref().is_some_and(|granted| granted.is_told) {
                    self.settle(index, Err(error), Ran::Maybe);
                    return self.give_up(index, error);
                }
                Stage::Stopping(error)
            }
            // A server that stops reading can hold up the invalidation too.
            Stage::Ending { is_given_up: false } => Stage::Ending { is_given_up: true },
            _ => return,
        };
        slot.deadline = now_ms() + GRACE_MS;
        self.alarm = self.alarm.min(slot.deadline);
    }

    fn open_slot(&mut self, number: u64) -> Option<&mut Slot> {
        let slot = self.slots.get_mut(usize::from(slot_of(number)))?;
        (slot.name.number == number && slot.is_open()).then_some(slot)
    }

    pub(super) fn cancel(&mut self, CallId(number): CallId, error: Error) {
        let slot = self.slots.get(usize::from(slot_of(number)));
        if slot.is_some_and(|slot| slot.name.number == number) {
            self.give_up(slot_of(number), error);
        }
    }

    /// Takes no more calls, and gives up those that it has.
    pub(super) fn close(&mut self, error: Error) {
        if self.closed.is_none() {
            self.closed = Some(error);
            (0..self.slots.len() as u16).for_each(|index| self.give_up(index, error));
        }
    }

    /// Acts on the deadlines up to `now`, and sets the alarm.
    pub(super) fn expire(&mut self, now: u64) {
        if now < self.alarm {
            return;
        }
        self.alarm = NEVER;
        for index in 0..self.slots.len() as u16 {
            let Some(slot) = self.slots.get_mut(usize::from(index)) else {
                break;
            };
            match (slot.stage, &slot.granted) {
                _ if slot.deadline > now => self.alarm = self.alarm.min(slot.deadline),
                // The path's end gives the pages back, and that ends the call.
                (Stage::Stopping(_) | Stage::Ending { is_given_up: true }, Some(granted)) => {
                    granted.path.abort();
                    slot.deadline = NEVER;
                }
                _ => self.give_up(index, ETIME),
            }
        }
    }

    /// Takes a message of the server's. After an error the session must end.
    pub(super) fn receive(&mut self, message: &Message<'_>) -> Result {
        let (name, says) = stream::header_of(message, &self.terms)?;
        let place = self.places.get(usize::from(name.place));
        let request = place
            .filter(|place| place.number == name.number && name.number != 0)
            .ok_or(EPROTO)?
            .request;
        match says {
            Says::Reply(reply) => self.receive_reply(name, &request, reply, message),
            Says::Stopped if message.len() == HEADER_SIZE => {
                match self.open_slot(name.number).map(|slot| slot.stage) {
                    Some(Stage::Stopping(error)) => {
                        self.settle(slot_of(name.number), Err(error), Ran::Maybe)
                    }
                    Some(_) => return Err(EPROTO),
                    None => {}
                }
                Ok(())
            }
            _ => Err(EPROTO),
        }
    }

    fn receive_reply(
        &mut self,
        name: Name,
        request: &Request,
        reply: Reply,
        message: &Message<'_>,
    ) -> Result {
        let (body_len, inline_len) = (reply.body_len(), reply.inline_len(&self.terms, request));
        if reply.moved > request.bulk_len() || message.len() != HEADER_SIZE + body_len + inline_len
        {
            return Err(EPROTO);
        }
        // A call that was given up has ended already, and only its place is left.
        if let Some(slot) = self.open_slot(name.number) {
            slot.keep(message, body_len, inline_len)?;
            slot.moved = reply.moved;
            let result = match (slot.stage, reply.result) {
                (Stage::Stopping(error), Err(ECANCELED)) => Err(error),
                (_, result) => result,
            };
            let ran = if reply.ran { Ran::Yes } else { Ran::No };
            self.settle(slot_of(name.number), result, ran);
        }
        *self.places.get_mut(usize::from(name.place)).ok_or(EPROTO)? = Place::default();
        // The server's memory for the last place is the likeliest to be in its cache.
        let _ = self.free_places.push_front(name.place);
        Ok(())
    }

    /// Takes back the pages of a grant that was ended, or that has lost its path.
    pub(super) fn grant_ended(&mut self, sent: Sent) {
        let index = sent.tag as u16;
        let Some(slot) = self.slots.get_mut(usize::from(index)) else {
            return;
        };
        (slot.granted, slot.pages) = (None, sent.payload.pages);
        let kept = slot.pages.is_none().then_some(EBUSY);
        match (slot.stage, slot.outcome) {
            (Stage::Ending { .. }, (result, ran)) => {
                self.settle(index, kept.map_or(result, Err), ran)
            }
            (Stage::Stopping(error), _) => {
                self.settle(index, Err(kept.unwrap_or(error)), Ran::Maybe)
            }
            _ if kept.is_some() => self.give_up(index, EBUSY),
            _ => self.has_chores = true,
        }
    }

    /// The next call that has ended. For the handler its slot is freed, and the reply put in `spare`,
    /// which must be as long as a slot's buffer.
    pub(super) fn next_done<'a>(&mut self, spare: &'a mut KVVec<u8>) -> Option<Done<'a>> {
        let index = self.done.pop_front()?;
        let slot = self.slots.get_mut(usize::from(index))?;
        if slot.has_task {
            slot.stage = Stage::Released;
            return Some(Done::ForTask(index.into()));
        }
        mem::swap(&mut slot.body, spare);
        self.hand_back(index, spare).map(Done::ForHandler)
    }

    /// Whether a task can [`Outgoing::collect`] its call.
    pub(super) fn is_released(&self, CallId(number): CallId) -> bool {
        let slot = self.slots.get(usize::from(slot_of(number)));
        slot.is_some_and(|slot| slot.stage == Stage::Released)
    }

    /// Frees the slot of a task's call, and copies the reply.
    pub(super) fn collect<'a>(&mut self, id: CallId, reply: &'a mut [u8]) -> Option<Ended<'a>> {
        let slot = self.slots.get(usize::from(slot_of(id.0)))?;
        let len = slot.outcome.0.unwrap_or(0);
        if let (Some(room), Some(body)) = (reply.get_mut(..len), slot.body.get(..len)) {
            room.copy_from_slice(body);
        }
        self.hand_back(slot_of(id.0), reply)
    }

    fn hand_back<'a>(&mut self, index: u16, reply: &'a [u8]) -> Option<Ended<'a>> {
        let slot = self.slots.get_mut(usize::from(index))?;
        let (result, ran) = slot.outcome;
        slot.stage = Stage::Free;
        let _ = self.free.push_front(index);
        Some(Ended {
            tag: slot.tag,
            result: result.and_then(|len| reply.get(..len).ok_or(EMSGSIZE)),
            ran,
            pages: slot.pages.take(),
            moved: slot.moved,
        })
    }
}

// SPDX-License-Identifier: GPL-2.0

//! A server's table of one caller's calls, from each request until its reply has been queued.

use super::{
    stream,
    wire::{
        Key,
        Name,
        Reply,
        Request,
        Says,
        Terms,
        HEADER_SIZE, //
    }, //
};
use crate::{
    Message,
    Path,
    Ring,
    Session, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The memory of one place. A worker has it while the service runs.
pub(super) struct Buffers {
    pub(super) request: KVVec<u8>,
    pub(super) reply: KVVec<u8>,
    /// For pages that travel in the messages.
    pub(super) inline: KVVec<u8>,
}

impl Buffers {
    fn new(terms: &Terms) -> Result<KBox<Self>> {
        let zeroed = |len: u32| KVVec::from_elem(0, len as usize, GFP_KERNEL_ACCOUNT);
        let buffers = Self {
            request: zeroed(terms.max_body)?,
            reply: zeroed(terms.max_body)?,
            inline: zeroed(terms.max_inline)?,
        };
        Ok(KBox::new(buffers, GFP_KERNEL_ACCOUNT)?)
    }
}

/// A call that a worker has taken.
pub(super) struct Job {
    pub(super) place: u16,
    pub(super) request: Request,
    pub(super) buffers: KBox<Buffers>,
}

/// A grant of the caller's, and the one path that can reach it.
#[derive(Clone)]
pub(super) struct Offer {
    pub(super) key: Key,
    pub(super) path: Arc<Path>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Free,
    Ready,
    /// On that worker.
    Running(usize),
    Answered(Reply),
}

struct Place {
    stage: Stage,
    /// Of the last call that has been here.
    number: u64,
    request: Request,
    buffers: Option<KBox<Buffers>>,
    /// The newest. It may be ahead of its request.
    offer: Option<Offer>,
    is_cancelled: bool,
    is_using_offer: bool,
    /// The caller waits to hear that its grant is left alone.
    owes_stop: bool,
}

/// Each ring has room for all places. The desk's lock guards it.
pub(super) struct Ledger {
    terms: Terms,
    places: KVVec<Place>,
    ready: Ring<u16>,
    answered: Ring<u16>,
    last_number: u64,
    may_owe_stops: bool,
    /// The session has messages that wait for a doorbell.
    pub(super) is_unposted: bool,
    /// No more calls are begun.
    pub(super) is_closed: bool,
}

impl Ledger {
    /// Sleeps.
    pub(super) fn new(terms: Terms) -> Result<Self> {
        let depth = terms.depth as usize;
        let mut places = KVVec::with_capacity(depth, GFP_KERNEL_ACCOUNT)?;
        for _ in 0..depth {
            let place = Place {
                stage: Stage::Free,
                number: 0,
                request: Request::default(),
                buffers: Some(Buffers::new(&terms)?),
                offer: None,
                is_cancelled: false,
                is_using_offer: false,
                owes_stop: false,
            };
            places.push(place, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(Self {
            terms,
            places,
            ready: Ring::with_capacity(depth)?,
            answered: Ring::with_capacity(depth)?,
            last_number: 0,
            may_owe_stops: false,
            is_unposted: false,
            is_closed: false,
        })
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Takes a message of the caller's, and returns a worker that must hear of it. After an error the
    /// session must end.
    pub(super) fn receive(&mut self, message: &Message<'_>) -> Result<Option<usize>> {
        match stream::header_of(message, &self.terms)? {
            (name, Says::Request(request)) => self.enter(name, request, message).map(|()| None),
            (name, Says::Cancel) if message.len() == HEADER_SIZE => self.cancel(name),
            _ => Err(EPROTO),
        }
    }

    fn enter(&mut self, name: Name, request: Request, message: &Message<'_>) -> Result {
        let place = self.places.get_mut(usize::from(name.place)).ok_or(EPROTO)?;
        let (body_len, inline_len) = (request.body_len, request.inline_len(&self.terms));
        if place.stage != Stage::Free
            || name.number <= self.last_number
            || message.len() != HEADER_SIZE + body_len + inline_len
        {
            return Err(EPROTO);
        }
        let buffers = place.buffers.as_deref_mut().ok_or(EPROTO)?;
        let body = buffers.request.get_mut(..body_len).ok_or(EPROTO)?;
        message.read_at(HEADER_SIZE, body)?;
        let inline = buffers.inline.get_mut(..inline_len).ok_or(EPROTO)?;
        message.read_at(HEADER_SIZE + body_len, inline)?;
        (place.stage, place.number, place.request) = (Stage::Ready, name.number, request);
        (place.is_cancelled, self.last_number) = (false, name.number);
        if self.is_closed {
            self.decline(name.place, ESHUTDOWN);
        } else {
            let _ = self.ready.push_back(name.place);
        }
        Ok(())
    }

    fn cancel(&mut self, name: Name) -> Result<Option<usize>> {
        let place = self.places.get_mut(usize::from(name.place));
        // The caller uses a place again only after it has sent this.
        let place = place.filter(|place| place.number == name.number);
        let place = place.ok_or(EPROTO)?;
        match place.stage {
            Stage::Ready => {
                self.ready.remove_first(|&ready| ready == name.place);
                self.decline(name.place, ECANCELED);
            }
            Stage::Running(worker) if !place.is_cancelled => {
                place.is_cancelled = true;
                place.owes_stop = !self.terms.is_inline(place.request.bulk_len());
                self.may_owe_stops |= place.owes_stop;
                return Ok(Some(worker));
            }
            _ => {}
        }
        Ok(None)
    }

    /// Takes an aside, and returns a worker that must hear of it. After an error the session must end.
    pub(super) fn offer(&mut self, path: &Arc<Path>, bytes: &[u8]) -> Result<Option<usize>> {
        let key = Key::decode(bytes, &self.terms)?;
        let place = self.places.get_mut(usize::from(key.name.place));
        let (place, number) = (place.ok_or(EPROTO)?, key.name.number);
        let age = |key: Key| (key.name.number, key.attempt);
        let is_wanted = match place.stage {
            Stage::Free => number > place.number,
            Stage::Ready | Stage::Running(_) => number == place.number,
            Stage::Answered(_) => false,
        };
        let is_old = |newest: &Offer| age(newest.key) >= age(key);
        if !is_wanted || self.is_closed || place.offer.as_ref().is_some_and(is_old) {
            return Ok(None);
        }
        let path = path.clone();
        if let Some(old) = place.offer.replace(Offer { key, path }) {
            // Only a lost path makes the caller grant again, and this end may not have noticed yet.
            if old.key.name == key.name {
                old.path.abort();
            }
        }
        Ok(match place.stage {
            Stage::Running(worker) => Some(worker),
            _ => None,
        })
    }

    pub(super) fn is_cancelled(&self, place: u16) -> bool {
        let place = self.places.get(usize::from(place));
        self.is_closed || place.is_none_or(|place| place.is_cancelled)
    }

    /// A running call's newest offer, if that comes after attempt `failed`. It is in use until
    /// [`Ledger::put_offer`].
    pub(super) fn take_offer(&mut self, place: u16, failed: u32) -> Result<Option<Offer>> {
        (!self.is_cancelled(place)).then_some(()).ok_or(ECANCELED)?;
        let place = self.places.get_mut(usize::from(place)).ok_or(EINVAL)?;
        let is_fresh = |key: Key| key.name.number == place.number && key.attempt > failed;
        let offer = place.offer.as_ref().filter(|offer| is_fresh(offer.key));
        place.is_using_offer = offer.is_some();
        Ok(offer.cloned())
    }

    pub(super) fn put_offer(&mut self, place: u16) {
        if let Some(place) = self.places.get_mut(usize::from(place)) {
            place.is_using_offer = false;
            self.may_owe_stops |= place.owes_stop;
        }
    }

    /// Gives the oldest call that waits to `worker`.
    pub(super) fn begin(&mut self, worker: usize) -> Option<Job> {
        let index = self.ready.pop_front()?;
        let place = self.places.get_mut(usize::from(index))?;
        place.stage = Stage::Running(worker);
        Some(Job {
            place: index,
            request: place.request,
            buffers: place.buffers.take()?,
        })
    }

    pub(super) fn finish(&mut self, job: Job, reply: Reply) {
        if let Some(place) = self.places.get_mut(usize::from(job.place)) {
            place.buffers = Some(job.buffers);
        }
        self.answer(job.place, reply);
    }

    fn decline(&mut self, index: u16, error: Error) {
        let reply = Reply {
            result: Err(error),
            ran: false,
            moved: 0,
        };
        self.answer(index, reply);
    }

    fn answer(&mut self, index: u16, reply: Reply) {
        if let Some(place) = self.places.get_mut(usize::from(index)) {
            (place.stage, place.offer, place.owes_stop) = (Stage::Answered(reply), None, false);
            let _ = self.answered.push_back(index);
        }
    }

    /// Declines the calls that have not begun, and all that follow.
    pub(super) fn close(&mut self) {
        if !mem::replace(&mut self.is_closed, true) {
            while let Some(index) = self.ready.pop_front() {
                self.decline(index, ESHUTDOWN);
            }
            self.places.iter_mut().for_each(|place| place.offer = None);
        }
    }

    /// Queues what the caller is owed, as far as the session has room.
    pub(super) fn advance(&mut self, session: &Session) {
        while let Some(&mut index) = self.answered.get_mut(0) {
            match self.send_reply(session, index) {
                Err(EAGAIN) => return,
                // The caller's session is too narrow for its own terms.
                Err(EMSGSIZE) => session.abort(),
                // Any other error is the session's end, which the caller learns by itself.
                _ => {}
            }
            if let Some(place) = self.places.get_mut(usize::from(index)) {
                place.stage = Stage::Free;
            }
            self.answered.pop_front();
            self.is_unposted = true;
        }
        if mem::take(&mut self.may_owe_stops) {
            self.send_stops(session);
        }
    }

    fn send_reply(&self, session: &Session, index: u16) -> Result {
        let place = self.places.get(usize::from(index)).ok_or(EINVAL)?;
        let (Stage::Answered(reply), Some(buffers)) = (place.stage, &place.buffers) else {
            return Err(EINVAL);
        };
        let name = Name {
            place: index,
            number: place.number,
        };
        let body = buffers.reply.get(..reply.body_len()).ok_or(EINVAL)?;
        let inline = ..reply.inline_len(&self.terms, &place.request);
        let inline = buffers.inline.get(inline).ok_or(EINVAL)?;
        let mut draft = stream::draft(session, (name, Says::Reply(reply)), body, inline.len())?;
        draft.write_at(HEADER_SIZE + body.len(), inline)?;
        draft.queue().map(drop)
    }

    fn send_stops(&mut self, session: &Session) {
        for (index, place) in (0..).zip(self.places.iter_mut()) {
            if place.owes_stop && !place.is_using_offer {
                let name = Name {
                    place: index,
                    number: place.number,
                };
                place.owes_stop = !stream::notify(session, name, Says::Stopped);
                self.may_owe_stops |= place.owes_stop;
                self.is_unposted = true;
            }
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Grants for one I/O: whose they are, and what each waits for.
//!
//! Their requests pass the backlog. A registration is thus ahead of every command that can name it,
//! and an invalidation waits for no credit and holds no operation back.

use super::Sent;
use crate::{
    mem::Ring,
    verbs::{
        PageList,
        Payload,
        Remote,
        Rights,
        SendQueue, //
    }, //
};
use kernel::prelude::*;

/// Names what [`crate::Channel::grant`] has granted. The pages stay with the connection.
#[derive(Clone, Copy)]
#[must_use = "a grant that is not ended keeps its pages until the connection ends"]
pub struct IoGrant {
    pub(crate) connection: u64,
    /// Never used twice. The low bits are the slot.
    pub(crate) id: u64,
    pub(crate) remote: Remote,
}

impl IoGrant {
    /// Where the peer finds the first byte.
    #[inline]
    pub fn remote(&self) -> Remote {
        self.remote
    }
}

#[derive(Clone, Copy)]
enum Request {
    Register(u16),
    Invalidate(u16),
}

#[derive(Clone, Copy, Default)]
struct Owner {
    tag: u64,
    /// 0 unless the owner has yet to end it.
    id: u64,
}

/// The lists have room for every slot. The default has none.
#[derive(Default)]
pub(crate) struct Grants {
    owners: KVVec<Owner>,
    /// Used in turn, so that a key comes round as late as can be.
    idle: Ring<u16>,
    /// No operation goes to the device before these.
    requests: Ring<Request>,
    invalidations: usize,
    /// Those that were ended and have no request waiting, until their pages are out of reach.
    ending: Ring<u16>,
    /// How many are not idle.
    held: usize,
    /// How many there have been.
    count: u64,
    /// One has been refused for want of a slot.
    pub(super) wanted: bool,
    /// The poller has messages with the handler, and sees to the grants right after that.
    pub(super) poller_follows: bool,
}

impl Grants {
    /// Sleeps.
    pub(super) fn new(slots: u32) -> Result<Self> {
        let room = slots as usize;
        let mut this = Self {
            owners: KVVec::from_elem(Owner::default(), room, GFP_KERNEL_ACCOUNT)?,
            idle: Ring::with_capacity(room)?,
            requests: Ring::with_capacity(2 * room)?,
            ending: Ring::with_capacity(room)?,
            ..Self::default()
        };
        (0..u16::try_from(slots)?).for_each(|index| this.idle.push_with(|| index));
        Ok(this)
    }

    /// Whether the owner has all its pages back.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Whether the owner waits for the device to end some.
    #[inline]
    pub(super) fn is_ending(&self) -> bool {
        !self.ending.is_empty()
    }

    #[inline]
    pub(super) fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Takes `pages`, or fails and leaves them. Returns the grant's ID and its place.
    #[inline]
    pub(super) fn begin(
        &mut self,
        queue: &mut SendQueue<impl Sized>,
        tag: u64,
        pages: &mut Option<PageList>,
        rights: Rights,
    ) -> Result<(u64, Remote)> {
        let Some(&mut index) = self.idle.get_mut(0) else {
            self.wanted = true;
            return Err(EAGAIN);
        };
        let owner = self.owners.get_mut(usize::from(index)).ok_or(EINVAL)?;
        let table = queue.grants().ok_or(ENODEV)?;
        // Nothing would tell the owner when there is room for a mapping.
        let remote = table
            .prepare(index.into(), pages, rights)
            .map_err(|error| if error == EAGAIN { ENOMEM } else { error })?;
        self.idle.pop_front();
        (self.count, self.held) = (self.count.wrapping_add(1), self.held.wrapping_add(1));
        let id = (self.count << u16::BITS) | u64::from(index);
        *owner = Owner { tag, id };
        self.requests.push_with(|| Request::Register(index));
        Ok((id, remote))
    }

    /// Does nothing for one that has been ended.
    #[inline]
    pub(super) fn end(&mut self, queue: &SendQueue<impl Sized>, id: u64) {
        let index = id as u16;
        match self.owners.get_mut(usize::from(index)) {
            Some(owner) if owner.id == id && id != 0 => owner.id = 0,
            _ => return,
        }
        if queue.is_grant_spent(index.into()) {
            self.ending.push_with(|| index);
        } else {
            self.requests.push_with(|| Request::Invalidate(index));
            self.invalidations += 1;
        }
    }

    /// Adds the waiting requests to an empty chain, and sets `any` if there are some. Returns false
    /// if the chain is too short for all. An invalidation counts against `depth` as an operation does.
    pub(super) fn stage(
        &mut self,
        queue: &mut SendQueue<impl Sized>,
        depth: usize,
        any: &mut bool,
    ) -> Result<bool> {
        // Registrations wait for their commands, to share the doorbell.
        while self.invalidations > 0 || queue.backlog() > 0 {
            let Some(&mut request) = self.requests.get_mut(0) else {
                break;
            };
            match request {
                // No operation has a place either.
                _ if queue.in_flight() >= depth => break,
                _ if !queue.has_room_for_grant() => return Ok(false),
                Request::Register(index) => queue.stage_registration(index.into())?,
                Request::Invalidate(index) => {
                    queue.stage_invalidation(index)?;
                    self.invalidations -= 1;
                    self.ending.push_with(|| index);
                }
            }
            self.requests.pop_front();
            *any = true;
        }
        Ok(true)
    }

    /// Ends them all, now that the table has been cut.
    pub(super) fn cut(&mut self) {
        while let Some(request) = self.requests.pop_front() {
            if let Request::Invalidate(index) = request {
                self.ending.push_with(|| index);
            }
        }
        self.invalidations = 0;
        for (index, owner) in (0..).zip(self.owners.iter_mut()) {
            if core::mem::take(&mut owner.id) != 0 {
                self.ending.push_with(|| index);
            }
        }
    }

    /// Moves up to `most` of those that are over to `sent`, which has room. `error` is for those that
    /// were cut. Returns whether more may be over.
    pub(super) fn hand_back(
        &mut self,
        queue: &mut SendQueue<impl Sized>,
        error: Option<Error>,
        sent: &mut KVec<Sent>,
        most: usize,
    ) -> bool {
        for _ in 0..self.ending.len() {
            let Some(index) = (sent.len() < most)
                .then(|| self.ending.pop_front())
                .flatten()
            else {
                return true;
            };
            let Some(released) = queue.release_grant(index.into()) else {
                self.ending.push_with(|| index);
                continue;
            };
            let owner = self.owners.get(usize::from(index));
            let error = match released.pages {
                Some(_) => error.filter(|_| released.was_cut),
                None => Some(EBUSY),
            };
            drop(sent.push_within_capacity(Sent {
                tag: owner.map_or(0, |owner| owner.tag),
                payload: Payload {
                    pages: released.pages,
                    ..Payload::default()
                },
                result: error.map_or(Ok(()), Err),
            }));
            self.idle.push_with(|| index);
            self.held = self.held.wrapping_sub(1);
        }
        false
    }
}

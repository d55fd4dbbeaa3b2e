// SPDX-License-Identifier: GPL-2.0

//! Pages that the peer may reach for one I/O, each list through a region of a fixed pool.
//!
//! ```text
//! Idle -> Prepared -> Valid -> Invalidating -> Dead -> Idle
//!                       |                               ^
//!                       +-> Spent, by the peer ---------+
//! ```
//!
//! Once the queue pair has stopped, the regions are freed, and every list that is left is `Cut`.

use super::{
    attachment::Attachments,
    chain::Chain,
    fast_reg::{
        add_invalidation,
        FastReg, //
    },
    key_age::{
        KeyAge,
        MessageClock, //
    },
    page_list::{
        Mapping,
        Use, //
    },
    qp::Stopped,
    Action,
    Extra,
    PageList,
    ProtectionDomain,
    QueuePair,
    Remote,
    Rights, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The regions of a table. Making and dropping it sleep.
pub(crate) struct GrantKeys {
    // Fields are dropped in this order.
    /// By their keys.
    regions: KVVec<FastReg>,
    pd: Arc<ProtectionDomain>,
    owner: Attachments,
}

impl GrantKeys {
    /// After a flush the state of the old ones is unknown, so each reset needs new ones.
    pub(crate) fn new(qp: &QueuePair) -> Result<Self> {
        let (count, flags) = (qp.capacity.grants as usize, GFP_KERNEL_ACCOUNT);
        let mut this = Self::none(qp);
        this.regions.reserve(count, flags)?;
        for _ in 0..count {
            let region = FastReg::new(&this.pd, qp.capacity.grant_pages)?;
            // Most providers count upwards, so this is the end.
            let place = this.place_of(region.key());
            let inserted = this.regions.insert_within_capacity(place, region);
            inserted.map_err(|_| ENOMEM)?;
        }
        Ok(this)
    }

    fn none(qp: &QueuePair) -> Self {
        Self {
            regions: KVVec::new(),
            pd: qp.pd().clone(),
            owner: qp.attachments.clone(),
        }
    }

    #[inline]
    fn place_of(&self, key: u32) -> usize {
        self.regions.partition_point(|region| region.key() < key)
    }
}

/// The regions of a queue pair that has stopped. Its domain's other connections can still use them.
pub(crate) struct StoppedKeys(GrantKeys, Stopped);

/// What has become of [`StoppedKeys`].
pub(crate) struct FreedKeys {
    owner: Attachments,
    /// Whether the device has let go of all that they covered.
    cleanly: bool,
}

impl StoppedKeys {
    /// Sleeps.
    pub(crate) fn free(mut self) -> FreedKeys {
        let failures = self.0.regions.drain_all().map(FastReg::free);
        FreedKeys {
            cleanly: failures.filter(Result::is_err).count() == 0 && self.1 == Stopped::Cleanly,
            owner: self.0.owner,
        }
    }
}

/// The number is that of the first entry behind the registration, whose end stands for it too.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Idle,
    Prepared,
    Valid(u64),
    Spent(u64),
    Invalidating,
    Dead,
    Cut,
    /// The device has not given up the queue pair or the region.
    Leaked,
}

#[derive(Default)]
struct Slot {
    state: State,
    held: Option<(PageList, Mapping)>,
    access: c_int,
    age: KeyAge,
    /// Until that entry has ended, the last use's registration has a place in the send queue.
    unreaped: Option<u64>,
}

/// A grant that is over.
pub(crate) struct Released {
    /// `None` if they are leaked.
    pub(crate) pages: Option<PageList>,
    /// Whether it was the queue pair's end that ended it.
    pub(crate) was_cut: bool,
}

/// Making and dropping it sleep. The other methods work in any context.
///
/// # Invariants
///
/// A slot holds a list and its mapping unless it is `Idle`. Only the region at its own index can
/// reach that list, and none can while it is `Prepared`, `Spent`, `Dead` or `Cut`.
pub(crate) struct GrantTable {
    slots: KVVec<Slot>,
    keys: GrantKeys,
    clock: MessageClock,
    /// siw takes any key byte from the peer, and goes on with a READ or a WRITE that it has begun.
    is_lax: bool,
}

impl GrantTable {
    pub(super) fn new(qp: &QueuePair) -> Result<Self> {
        let mut slots = KVVec::with_capacity(qp.capacity.grants as usize, GFP_KERNEL_ACCOUNT)?;
        for _ in 0..qp.capacity.grants {
            slots.push(Slot::default(), GFP_KERNEL_ACCOUNT)?;
        }
        Ok(Self {
            slots,
            keys: GrantKeys::new(qp)?,
            clock: MessageClock::new(qp.capacity.receives),
            is_lax: qp.pd().claim().limits().provider.uses_sockets,
        })
    }

    /// Maps `pages` and takes them into an idle slot, or fails and leaves them. Returns where the peer
    /// will find them. Fails with `EAGAIN` if the system has no room for another mapping.
    #[inline]
    pub(crate) fn prepare(
        &mut self,
        index: usize,
        pages: &mut Option<PageList>,
        rights: Rights,
    ) -> Result<Remote> {
        let (Some(slot @ Slot { held: None, .. }), Some(region), Some(list)) = (
            self.slots.get_mut(index),
            self.keys.regions.get_mut(index),
            pages.as_mut(),
        ) else {
            return Err(EINVAL);
        };
        let claim = self.keys.pd.claim();
        let (reads, writes) = (rights.remote_read, rights.is_writable());
        let mut mapping = list.map(claim, Use { reads, writes })?;
        // SAFETY: A slot is idle only once the device has carried out the requests for its region.
        let Ok(remote) = (unsafe { region.point_at(&mut mapping, list) }) else {
            // SAFETY: It was mapped just above, and no request names it.
            unsafe { mapping.unmap(list, claim) };
            return Err(ERANGE);
        };
        slot.age.note_use(remote.rkey, &self.clock);
        // INVARIANT: The region is not valid yet.
        (slot.state, slot.access) = (State::Prepared, rights.as_raw());
        slot.held = pages.take().map(|list| (list, mapping));
        Ok(remote)
    }

    /// Adds the registration of a prepared slot, ahead of the entry of that number. `is_first` says that
    /// no request is in flight.
    #[inline]
    pub(super) fn register(
        &mut self,
        index: usize,
        chain: &mut Chain,
        entry: u64,
        is_first: bool,
    ) -> Result {
        let slot = self.slots.get_mut(index);
        let slot = slot.filter(|slot| slot.state == State::Prepared);
        let (slot, region) = slot.zip(self.keys.regions.get(index)).ok_or(EINVAL)?;
        if !is_first && region.needs_barrier() {
            add_invalidation(chain, region.former_key(), None)?;
        }
        region.add_registration(chain, slot.access)?;
        slot.state = State::Valid(entry);
        Ok(())
    }

    /// Takes what came with each message of this queue pair, in their order and only once. With
    /// `caught_up`, no more were waiting.
    #[inline]
    pub(crate) fn hear(&mut self, extras: impl Iterator<Item = Extra>, caught_up: bool) {
        let mut messages = 0_usize;
        for extra in extras {
            messages = messages.wrapping_add(1);
            if let (Extra::Invalidated(key), false) = (extra, self.is_lax) {
                self.note_invalidated(key);
            }
        }
        self.clock.advance(messages, caught_up);
    }

    /// The peer chooses the key, so it may be any grant's or none's.
    #[inline]
    fn note_invalidated(&mut self, key: u32) -> Option<()> {
        let index = self.keys.place_of(key);
        (self.keys.regions.get(index)?.key() == key).then_some(())?;
        let slot = self.slots.get_mut(index)?;
        if let (State::Valid(entry), false) = (slot.state, slot.age.is_ambiguous()) {
            // INVARIANT: The device has reported that this use of the region is over.
            slot.state = State::Spent(entry);
        }
        Some(())
    }

    /// Whether it ends with no request of ours, given that `issued` entries went to the device.
    #[inline]
    pub(super) fn is_spent(&self, index: usize, issued: u64) -> bool {
        let state = self.slots.get(index).map(|slot| slot.state);
        matches!(state, Some(State::Spent(entry)) if entry < issued)
    }

    /// Adds up to two requests that end a registered slot. Only the last completes, with `wr_id`.
    pub(super) fn invalidate(&mut self, index: usize, chain: &mut Chain, wr_id: u64) -> Result {
        let slot = self.slots.get_mut(index);
        let slot = slot.filter(|slot| matches!(slot.state, State::Valid(_) | State::Spent(_)));
        let (slot, region) = slot.zip(self.keys.regions.get(index)).ok_or(EINVAL)?;
        add_invalidation(chain, region.key(), (!self.is_lax).then_some(wr_id))?;
        slot.state = State::Invalidating;
        if self.is_lax {
            // siw places a WRITE under its socket's lock, so sending anything waits for that. It
            // answers READs in turn with our requests.
            let nowhere = Remote {
                address: 0,
                rkey: 0,
            };
            let (request, row) = chain.next()?;
            request.set(&Action::Write(nowhere).into(), None)?;
            // With no segment siw keeps an old one, with which it would answer an empty READ.
            *row.first_mut().ok_or(ENOSPC)? = Default::default();
            chain.append(wr_id, 1);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The request of the slot's last [`GrantTable::invalidate`] must have succeeded.
    pub(super) unsafe fn invalidated(&mut self, index: usize) {
        let slot = self.slots.get_mut(index);
        if let Some(slot) = slot.filter(|slot| slot.state == State::Invalidating) {
            // INVARIANT: The caller promises that the key is dead.
            slot.state = State::Dead;
        }
    }

    /// Makes the slot idle, if nothing can reach its pages. `has_ended` tells that of an entry.
    #[inline]
    pub(super) fn release(
        &mut self,
        index: usize,
        has_ended: impl FnOnce(u64) -> bool,
    ) -> Option<Released> {
        let (slot, claim) = (self.slots.get_mut(index)?, self.keys.pd.claim());
        let is_over = match slot.state {
            // The send queue has places for two registrations of each slot.
            State::Spent(_) => slot.unreaped.is_none_or(has_ended),
            state => matches!(state, State::Dead | State::Cut | State::Leaked),
        };
        let (mut list, mapping) = slot.held.take_if(|_| is_over)?;
        let state = mem::take(&mut slot.state);
        slot.unreaped = match state {
            State::Spent(entry) => Some(entry),
            _ => None,
        };
        let pages = if state == State::Leaked {
            claim.leaks.add_bytes(list.len());
            list.leak();
            None
        } else {
            // SAFETY: By the type invariant this is the list's mapping, which no region reaches.
            unsafe { mapping.unmap(&mut list, claim) };
            Some(list)
        };
        let was_cut = state == State::Cut;
        Some(Released { pages, was_cut })
    }

    /// Gives up the regions, if it has any and `qp` is its queue pair and has stopped.
    pub(crate) fn take_keys(&mut self, qp: &QueuePair) -> Option<StoppedKeys> {
        let is_ours = Arc::ptr_eq(&self.keys.owner, &qp.attachments);
        let stopped = qp
            .stopped
            .filter(|_| is_ours && !self.keys.regions.is_empty())?;
        let keys = mem::replace(&mut self.keys, GrantKeys::none(qp));
        Some(StoppedKeys(keys, stopped))
    }

    /// Ends every grant, now that the regions are gone.
    pub(crate) fn cut(&mut self, freed: FreedKeys) {
        if !Arc::ptr_eq(&self.keys.owner, &freed.owner) || !self.keys.regions.is_empty() {
            return;
        }
        for slot in self.slots.iter_mut() {
            // INVARIANT: A list is `Cut` only if the device has freed its region.
            slot.state = match slot.state {
                State::Idle | State::Dead | State::Cut | State::Leaked => slot.state,
                _ if freed.cleanly => State::Cut,
                _ => State::Leaked,
            };
        }
    }

    /// Takes new regions after [`GrantTable::cut`], and leaves `keys` empty.
    pub(crate) fn renew(&mut self, keys: &mut GrantKeys) {
        if Arc::ptr_eq(&self.keys.owner, &keys.owner) && self.keys.regions.is_empty() {
            mem::swap(&mut self.keys, keys);
        }
    }
}

impl Drop for GrantTable {
    fn drop(&mut self) {
        for slot in self.slots.iter_mut() {
            // Nothing has shown that the device has finished with these.
            if !matches!(slot.state, State::Idle | State::Dead | State::Cut) {
                slot.state = State::Leaked;
            }
        }
        (0..self.slots.len()).for_each(|index| drop(self.release(index, |_| false)));
    }
}

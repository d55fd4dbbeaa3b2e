// SPDX-License-Identifier: GPL-2.0

//! The send queue, which also holds the operations that wait for it.

use super::{
    attachment::{
        wr_id_of,
        Attachment, //
    },
    builder::RequestBuilder,
    chain::PART_WR_ID,
    grant_table::Released,
    qp::{
        Stopped,
        GRANT_REQUESTS, //
    },
    send_ring::SendRing,
    Action,
    Buffer,
    FastRegs,
    GrantTable,
    Operation,
    Payload,
    QueuePair,
    Side,
    Status, //
};
use crate::sys;
use core::{
    mem,
    ops::Range, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Marks the `wr_id` of a request that has no entry. That of any other is its entry's number.
const CONTROL: u64 = 1 << 63;
/// Marks one of those as the invalidation of a grant, whose slot is in the low bits.
const GRANT: u64 = 1 << 62;

/// One operation.
#[derive(Default)]
pub(crate) struct Entry<T> {
    pub(crate) operation: Operation,
    pub(crate) payload: Payload,
    /// Bytes of [`SendQueue::write_copy`]. If there are any, they go in place of the payload.
    pub(crate) copy: Range<u32>,
    pub(crate) note: T,
}

/// An entry, and what its request has made of it.
#[derive(Default)]
struct Slot<T> {
    entry: Entry<T>,
    /// The one segment of a SEND that needs nothing else: its address as the request has it, and its
    /// length, which is 0 for any other entry.
    plain: (u64, u32),
    /// The entries in the request that this one starts, or 0.
    count: u16,
    /// How many entries before it are in requests that are not signalled.
    unsignalled: u16,
    /// The bytes of a request that has no prefix.
    bare_bytes: u32,
    /// Whether its request has a first part, which counts as in flight too.
    is_split: bool,
    ending: Ending,
}

/// What the end of a request takes, besides counting it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Ending {
    /// Nothing, and neither do the unsignalled ones before it, which each have one entry.
    Run,
    #[default]
    Nothing,
    TakeBack,
}

/// A request that has ended.
#[derive(Clone, Copy)]
pub(crate) enum Completed {
    Entries {
        first: u64,
        count: u16,
    },
    Control {
        before: u32,
    },
    /// A part of a fast registration, of a grant or of a split READ, which has failed.
    Part,
}

/// The operations of one queue pair, from being accepted to being retired. The default has no room.
///
/// Making and dropping it sleep. The other methods work in any context.
///
/// # Invariants
///
/// The memory of each request that the device may be working on is in an entry that is posted in
/// `ring`, or in `builder`. Such an entry is not lent out.
#[derive(Default)]
pub(crate) struct SendQueue<T> {
    ring: SendRing<Slot<T>>,
    builder: Option<KBox<RequestBuilder>>,
    /// Requests that are staged or posted.
    in_flight: usize,
    controls: usize,
    bare_bytes: usize,
    /// Requests that stay in flight although the device refused them.
    refused: usize,
    /// Tells the control requests since the last reclaim from late ones.
    epoch: u16,
    /// The place in the chain of the last request, if that need not be signalled, and how many
    /// entries would then be unsignalled.
    quiet_tail: Option<(usize, u16)>,
    /// How many entries there are up to the latest READ that was not quiet and has succeeded.
    read_through: u64,
}

impl<T: Default> SendQueue<T> {
    /// Has room for at least `entries`, and for `copies` bytes, up to 64 KiB. It starts detached.
    pub(crate) fn new(qp: &QueuePair, entries: usize, copies: usize) -> Result<Self> {
        let mut this = Self::default();
        this.ring = SendRing::new(entries, 0)?;
        let builder = RequestBuilder::new(qp, this.ring.capacity(), copies)?;
        this.builder = Some(KBox::new(builder, GFP_KERNEL_ACCOUNT)?);
        Ok(this)
    }

    /// Takes all but the counts, for the caller to drop where it may sleep.
    pub(crate) fn dismantle(&mut self) -> Self {
        let (old, ring) = (mem::take(self), &mut self.ring);
        (ring.retired, ring.issued, ring.accepted) =
            (old.accepted(), old.accepted(), old.accepted());
        old
    }
}

impl<T> SendQueue<T> {
    /// Lets it post and poll on the queue pair that it was made for, or with `None` no longer.
    pub(crate) fn attach(&mut self, qp: Option<&QueuePair>) {
        if let Some(builder) = &mut self.builder {
            builder.mtu = qp.map_or(builder.mtu, |qp| qp.mtu);
            builder.attachment = qp.and_then(|qp| qp.attach(Side::Send, &builder.owner));
        }
    }

    /// Exchanges the regions for fast registration, unless some are in use.
    pub(crate) fn swap_fast_regs(&mut self, regs: &mut FastRegs) {
        let builder = self.builder.as_mut().filter(|_| self.in_flight == 0);
        if let Some(builder) = builder.filter(|ours| Arc::ptr_eq(&ours.fast_regs.pd, &regs.pd)) {
            mem::swap(&mut builder.fast_regs, regs);
        }
    }

    /// How many entries were ever accepted.
    pub(crate) fn accepted(&self) -> u64 {
        self.ring.accepted
    }

    /// How many entries ever went to the device.
    pub(crate) fn issued(&self) -> u64 {
        self.ring.issued
    }

    /// How many entries were ever retired.
    pub(crate) fn retired(&self) -> u64 {
        self.ring.retired
    }

    /// How many entries the peer has shown that it has, by answering a READ that somebody waited for.
    pub(crate) fn read_through(&self) -> u64 {
        self.read_through
    }

    /// How many entries have not gone to the device.
    pub(crate) fn backlog(&self) -> usize {
        self.ring.accepted.wrapping_sub(self.ring.issued) as usize
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// The bytes in flight in requests that have no prefix.
    pub(crate) fn bare_bytes(&self) -> usize {
        self.bare_bytes
    }

    /// Whether a flush has nothing more to report.
    pub(crate) fn is_drained(&self) -> bool {
        self.in_flight <= self.refused
    }

    /// Adds an entry that takes `payload`, and returns its note. If `copy` has bytes, those are sent.
    pub(crate) fn push(
        &mut self,
        operation: &Operation,
        payload: &mut Payload,
        copy: Range<u32>,
    ) -> Option<&mut T> {
        let slot = self.ring.accept()?;
        (slot.plain.1, slot.entry.operation, slot.entry.copy) = (0, *operation, copy);
        mem::swap(&mut slot.entry.payload, payload);
        Some(&mut slot.entry.note)
    }

    /// As [`SendQueue::push`], for a SEND of `body`, or of `copy` if that has bytes.
    #[inline(always)]
    pub(crate) fn push_send(
        &mut self,
        quiet: bool,
        body: &mut Option<Buffer>,
        copy: Range<u32>,
    ) -> Option<&mut T> {
        let (builder, slot) = (self.builder.as_deref()?, self.ring.accept()?);
        let (buffer, range) = match &*body {
            Some(body) if copy.is_empty() => (body, 0..body.len()),
            _ => (&builder.copies.0, copy.start as usize..copy.end as usize),
        };
        slot.plain = match buffer.0.in_first_chunk(&range) {
            // Inline data is copied by the CPU during the post.
            Some(part) if part.len <= builder.inline_limit => (part.cpu as u64, part.len as u32),
            Some(part) if !buffer.0.needs_sync && buffer.is_for(builder.fast_regs.pd.claim()) => {
                (part.dma, part.len as u32)
            }
            _ => (0, 0),
        };
        slot.entry.copy = copy;
        let Entry {
            operation,
            payload,
            note,
            ..
        } = &mut slot.entry;
        operation.action = Action::Send;
        operation.fence = false;
        operation.solicited = false;
        operation.quiet = quiet;
        mem::swap(&mut payload.body, body);
        Some(note)
    }

    /// The entry that waits behind `ahead` others.
    #[inline(always)]
    pub(crate) fn waiting(&mut self, ahead: usize) -> Option<&Entry<T>> {
        self.ring.waiting(ahead as u64).map(|slot| &slot.entry)
    }

    /// Lets the copy of the newest waiting entry go on to `end`, and returns its note.
    #[inline(always)]
    pub(crate) fn extend_copy(&mut self, end: u32) -> Option<&mut T> {
        let slot = self.ring.waiting((self.backlog() as u64).wrapping_sub(1))?;
        (slot.plain.1, slot.entry.copy.end) = (0, end);
        Some(&mut slot.entry.note)
    }

    /// For the oldest waiting entry, once nothing is in flight before it.
    pub(crate) fn drop_fence(&mut self) {
        if let Some(slot) = self.ring.waiting(0) {
            slot.entry.operation.fence = false;
        }
    }

    /// As [`SendRing::retire`]. `take` must leave each payload empty, or a later entry gets it.
    #[inline(always)]
    pub(crate) fn retire(
        &mut self,
        giving_up: bool,
        most: usize,
        mut take: impl FnMut(&mut Entry<T>, bool),
    ) -> usize {
        self.ring.retire(giving_up, most, |slot, succeeded| {
            take(&mut slot.entry, succeeded)
        })
    }

    #[inline(always)]
    pub(crate) fn write_copy(&mut self, offset: u32, bytes: &[u8]) -> Result {
        self.builder
            .as_mut()
            .ok_or(ENODEV)?
            .copies
            .write(offset as usize, bytes)
    }

    /// How many more requests can be staged before the next [`SendQueue::ring_doorbell`].
    #[inline]
    pub(crate) fn room_in_chain(&self) -> usize {
        let attached = self
            .builder
            .as_ref()
            .filter(|builder| builder.attachment.is_some());
        attached.map(|builder| &**builder).map_or(
            0,
            |RequestBuilder {
                 chain, capacity, ..
             }| {
                let room = (chain.room() + 1).saturating_sub(capacity.requests_per_send() as usize);
                room.min((capacity.sends as usize).saturating_sub(self.in_flight))
            },
        )
    }

    /// Adds a request for each of the oldest waiting entries, up to `most`, as long as they are plain
    /// SENDs. Returns how many, and how many of those go inline.
    #[inline]
    pub(crate) fn stage_plain(&mut self, most: usize) -> (usize, usize) {
        let most = most.min(self.room_in_chain());
        let Some(builder) = self
            .builder
            .as_deref_mut()
            .filter(|builder| builder.in_order)
        else {
            return (0, 0);
        };
        let lkey = builder.fast_regs.pd.local_key();
        let inline_limit = builder.inline_limit;
        let first = self.ring.issued;
        let (chain, mut unsignalled, mut inlined) = (&mut builder.chain, 0_u16, 0_usize);
        let mut place = chain.len();
        // INVARIANT: Each request's memory is posted from here on.
        self.ring.issue_while(most, |wr_id, slot| {
            let ((addr, length), quiet) = (slot.plain, slot.entry.operation.quiet);
            let (Some((request, [segment, ..])), 1..) = (chain.at(place), length) else {
                return false;
            };
            let (wr, inline) = (request.header(), length as usize <= inline_limit);
            *segment = sys::ib_sge { addr, length, lkey };
            (wr.__bindgen_anon_1.wr_id, wr.num_sge, wr.opcode) = (wr_id, 1, sys::IB_WR_SEND);
            wr.send_flags = if inline { sys::IB_SEND_INLINE } else { 0 }
                | if quiet { 0 } else { sys::IB_SEND_SIGNALED };
            (slot.count, slot.unsignalled, slot.bare_bytes) = (1, unsignalled, 0);
            (slot.is_split, slot.ending) = (false, Ending::Run);
            unsignalled = if quiet {
                unsignalled.wrapping_add(1)
            } else {
                0
            };
            (place, inlined) = (place.wrapping_add(1), inlined.wrapping_add(inline.into()));
            true
        });
        let count = (self.ring.issued - first) as usize;
        if count > 0 {
            builder.chain.extend(count);
            builder.chain.signal(builder.chain.len() - 1, true);
            (self.in_flight, self.quiet_tail) = (self.in_flight + count, None);
        }
        (count, inlined)
    }

    /// Adds one request for the `count` oldest waiting entries to the chain, with `prefix` before
    /// their bytes. More than one must be copies that adjoin. Returns whether it goes inline.
    /// A `stand_in` has no bytes, and goes in place of the entry's own action.
    ///
    /// Fails with `EAGAIN` if its pages cannot be mapped now.
    pub(crate) fn stage(
        &mut self,
        prefix: &[u8],
        count: u16,
        stand_in: Option<Action>,
    ) -> Result<bool> {
        let (wr_id, index) = (self.ring.issued, self.ring.index(self.ring.issued));
        let end = match count {
            1 => None,
            _ => Some(
                self.waiting(usize::from(count).wrapping_sub(1))
                    .ok_or(EINVAL)?
                    .copy
                    .end,
            ),
        };
        let builder = self.builder.as_deref_mut().ok_or(ENODEV)?;
        let slot = self.ring.waiting(0).ok_or(EINVAL)?;
        let Entry {
            operation,
            payload,
            copy,
            ..
        } = &mut slot.entry;
        let copy = copy.start as usize..end.unwrap_or(copy.end) as usize;
        let is_simple = match operation.action {
            Action::Send => !copy.is_empty() || payload.plain().is_some(),
            // An empty WRITE may need a segment all the same.
            action => {
                action.takes_payload() && payload.plain().is_some_and(|body| !body.is_empty())
            }
        };
        let (segments, len, inline) = if let Some(action) = stand_in {
            builder.describe_any(&action.into(), prefix, &mut Payload::default(), index)?
        } else if is_simple {
            builder.describe_send(operation, prefix, payload.body.as_ref(), copy)?
        } else {
            builder.describe_any(operation, prefix, payload, index)?
        };
        let rest = builder.split_read(operation.action, segments, len);
        slot.is_split = rest.is_some();
        // If its first part failed it would be flushed, and so could not speak for those before it.
        self.quiet_tail.take_if(|_| slot.is_split);
        slot.ending = if is_simple {
            Ending::Nothing
        } else {
            Ending::TakeBack
        };
        slot.count = count;
        slot.bare_bytes = if prefix.is_empty() { len as u32 } else { 0 };
        // The last of a chain is always signalled, so no request waits for one that may never come.
        slot.unsignalled = self.quiet_tail.take().map_or(0, |(place, entries)| {
            builder.chain.signal(place, false);
            entries
        });
        if operation.quiet && builder.in_order && (is_simple || !operation.action.is_local()) {
            self.quiet_tail = slot
                .unsignalled
                .checked_add(count)
                .map(|entries| (builder.chain.len(), entries));
        }
        builder.chain.append(wr_id, rest.unwrap_or(segments));
        self.in_flight += 1 + usize::from(slot.is_split);
        self.bare_bytes += slot.bare_bytes as usize;
        // INVARIANT: The request's memory is posted from here on.
        self.ring.issue();
        for _ in 1..count {
            if let Some(slot) = self.ring.issue() {
                slot.count = 0;
            }
        }
        Ok(inline)
    }

    /// Adds a request that has no entry, and no bytes but `prefix`, to the chain.
    pub(crate) fn stage_control(&mut self, action: Action, prefix: &[u8]) -> Result {
        let builder = self.builder.as_deref_mut().ok_or(ENODEV)?;
        let (segments, ..) =
            builder.describe_any(&action.into(), prefix, &mut Payload::default(), 0)?;
        let wr_id =
            CONTROL | (u64::from(self.epoch) << u32::BITS) | u64::from(self.ring.issued as u32);
        builder.chain.append(wr_id, segments);
        (self.in_flight, self.controls, self.quiet_tail) =
            (self.in_flight + 1, self.controls + 1, None);
        Ok(())
    }

    /// As [`RequestBuilder::amend_prefix`].
    pub(crate) fn amend_prefix(&mut self, bytes: &[u8]) -> Result {
        self.builder.as_mut().ok_or(ENODEV)?.amend_prefix(bytes)
    }

    #[inline]
    pub(crate) fn grants(&mut self) -> Option<&mut GrantTable> {
        self.builder.as_mut().map(|builder| &mut builder.grants)
    }

    /// Whether a grant's registration or invalidation can be staged.
    #[inline]
    pub(crate) fn has_room_for_grant(&self) -> bool {
        self.builder.as_ref().is_some_and(|builder| {
            builder.attachment.is_some()
                && builder.chain.room() >= GRANT_REQUESTS as usize
                && self.in_flight < builder.capacity.sends as usize
        })
    }

    /// Adds a prepared grant's registration to the chain. The queue pair has a place for each.
    #[inline]
    pub(crate) fn stage_registration(&mut self, index: usize) -> Result {
        let RequestBuilder { grants, chain, .. } = self.builder.as_deref_mut().ok_or(ENODEV)?;
        grants.register(index, chain, self.ring.issued, self.in_flight == 0)
    }

    /// Adds a registered grant's invalidation to the chain. It is in flight as a control request is.
    pub(crate) fn stage_invalidation(&mut self, index: u16) -> Result {
        let RequestBuilder { grants, chain, .. } = self.builder.as_deref_mut().ok_or(ENODEV)?;
        let wr_id = CONTROL | GRANT | (u64::from(self.epoch) << u32::BITS) | u64::from(index);
        grants.invalidate(index.into(), chain, wr_id)?;
        (self.in_flight, self.controls) = (self.in_flight + 1, self.controls + 1);
        Ok(())
    }

    /// Whether the peer has invalidated a grant, so that it needs no invalidation of ours.
    #[inline]
    pub(crate) fn is_grant_spent(&self, index: usize) -> bool {
        let builder = self.builder.as_ref();
        builder.is_some_and(|builder| builder.grants.is_spent(index, self.ring.issued))
    }

    /// Gives back a grant's pages, if nothing can reach them any more.
    #[inline]
    pub(crate) fn release_grant(&mut self, index: usize) -> Option<Released> {
        let ring = &mut self.ring;
        let has_ended = |entry| entry < ring.issued && ring.posted(entry).is_none();
        self.builder.as_mut()?.grants.release(index, has_ended)
    }

    /// Posts the staged requests as one chain.
    ///
    /// After a failure the queue pair is of no more use. What it refused stays in flight until
    /// [`SendQueue::reclaim`], because some providers fail a post and carry it out all the same.
    pub(crate) fn ring_doorbell(&mut self) -> Result {
        self.quiet_tail = None;
        let builder = self.builder.as_deref_mut().ok_or(ENODEV)?;
        // SAFETY: By the type invariant, the memory stays until the device has finished.
        let posted = unsafe {
            builder
                .chain
                .post(builder.attachment.as_ref().ok_or(ENODEV)?)
        };
        posted.map_err(|(error, refused)| {
            self.refused += refused;
            error
        })
    }

    /// The most completions that one poll takes.
    pub(crate) fn batch(&self) -> usize {
        self.builder
            .as_ref()
            .map_or(0, |builder| builder.completions.len())
    }

    /// Takes up to `most` completions, and returns their number. `ended` hears of each request.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        most: usize,
        mut ended: impl FnMut(Completed, Status),
    ) -> Result<usize> {
        let Some(RequestBuilder {
            attachment: Some(attachment),
            completions,
            ..
        }) = self.builder.as_deref_mut()
        else {
            return Ok(0);
        };
        let count = attachment.poll(completions, most)?.len();
        for place in 0..count {
            let completion = self
                .builder
                .as_ref()
                .and_then(|builder| builder.completions.get(place));
            let (wr_id, status) = completion
                .map(|wc| (wr_id_of(wc), Status::of(wc)))
                .ok_or(EIO)?;
            let posted = self
                .ring
                .posted(wr_id)
                .map(|slot| (slot.unsignalled, slot.ending));
            if let Some((unsignalled, Ending::Run)) = posted.filter(|_| status.is_success()) {
                let first = wr_id - u64::from(unsignalled);
                self.in_flight -= self.ring.succeed(first..wr_id + 1);
                ended(
                    Completed::Entries {
                        first,
                        count: unsignalled + 1,
                    },
                    status,
                );
            } else if let Some((unsignalled, _)) = posted {
                // The device got as far as this request, unless it only flushed it.
                let earlier = if status.code == Status::FLUSHED {
                    status
                } else {
                    Status::new(Status::SUCCESS)
                };
                for first in wr_id - u64::from(unsignalled)..=wr_id {
                    let status = if first == wr_id { status } else { earlier };
                    // SAFETY: The completion stands for these requests.
                    if let Some(count) = unsafe { self.finish(first, status.is_success()) } {
                        ended(Completed::Entries { first, count }, status);
                    }
                }
            } else if wr_id == PART_WR_ID {
                ended(Completed::Part, status);
            } else if (wr_id & !GRANT) >> u32::BITS
                == (CONTROL >> u32::BITS) | u64::from(self.epoch)
                && self.controls > 0
            {
                (self.in_flight, self.controls) = (self.in_flight - 1, self.controls - 1);
                let before = wr_id as u32;
                if wr_id & GRANT == 0 {
                    ended(Completed::Control { before }, status);
                } else if !status.is_success() {
                    ended(Completed::Part, status);
                } else if let Some(grants) = self.grants() {
                    // SAFETY: A slot has one invalidation at a time, and this is no late completion.
                    unsafe { grants.invalidated(before as usize) };
                }
            }
        }
        Ok(count)
    }

    /// Ends the request that starts with entry `first`, if there is one. Returns its entries' count.
    ///
    /// # Safety
    ///
    /// The device must have finished with it, or its memory have been leaked.
    #[inline(always)]
    unsafe fn finish(&mut self, first: u64, succeeded: bool) -> Option<u16> {
        let index = self.ring.index(first);
        let count = self
            .ring
            .posted(first)
            .map(|slot| slot.count)
            .filter(|&count| count > 0)?;
        let slot = self.ring.finish(first, succeeded)?;
        self.in_flight -= 1 + usize::from(slot.is_split);
        self.bare_bytes -= slot.bare_bytes as usize;
        if slot.ending == Ending::TakeBack {
            let Entry {
                operation, payload, ..
            } = &mut slot.entry;
            if succeeded && !operation.quiet && matches!(operation.action, Action::Read(_)) {
                self.read_through = first + 1;
            }
            // SAFETY: The caller promises that.
            unsafe {
                self.builder
                    .as_mut()?
                    .take_back(operation.action, payload, index, succeeded)
            };
        }
        for packed in first + 1..first + u64::from(count) {
            self.ring.finish(packed, succeeded);
        }
        Some(count)
    }

    /// As [`Attachment::arm`]. Returns `None` if it is detached.
    pub(crate) fn arm(&self) -> Option<Result<bool>> {
        self.builder
            .as_ref()?
            .attachment
            .as_ref()
            .map(Attachment::arm)
    }

    /// Fails the requests that `qp` had when it stopped, and that start with one of `entries`.
    pub(crate) fn reclaim(
        &mut self,
        qp: &QueuePair,
        entries: Range<u64>,
        mut ended: impl FnMut(Completed),
    ) {
        let ours = self
            .builder
            .as_mut()
            .filter(|ours| Arc::ptr_eq(&ours.owner, &qp.attachments));
        let (Some(builder), Some(stopped)) = (ours, qp.stopped) else {
            return;
        };
        builder.chain.clear();
        if stopped == Stopped::Leaking {
            self.leak(entries.clone());
        }
        self.in_flight -= mem::take(&mut self.controls);
        (self.refused, self.quiet_tail, self.epoch) = (0, None, self.epoch.wrapping_add(1));
        for first in entries {
            // SAFETY: The device has forgotten all requests, or their memory has just been leaked.
            if let Some(count) = unsafe { self.finish(first, false) } {
                ended(Completed::Entries { first, count });
            }
        }
    }

    /// Leaks the memory that the device may go on using. Entries lose their pages, which stay mapped.
    fn leak(&mut self, entries: Range<u64>) {
        let Some(builder) = self.builder.as_ref().filter(|_| self.in_flight > 0) else {
            return;
        };
        let leaks = &builder.fast_regs.pd.claim().leaks;
        leaks.add_bytes(builder.prefixes.0 .0.leak() + builder.copies.0 .0.leak());
        for sequence in entries {
            let Some(Slot {
                entry: Entry { payload, .. },
                ..
            }) = self.ring.posted(sequence)
            else {
                continue;
            };
            payload
                .buffers()
                .for_each(|buffer| leaks.add_bytes(buffer.0.leak()));
            if let Some(pages) = payload.pages.take() {
                leaks.add_bytes(pages.len());
                pages.leak();
            }
        }
    }
}

impl<T> Drop for SendQueue<T> {
    fn drop(&mut self) {
        // Nothing has shown that the device has finished with what is still in flight.
        self.leak(self.ring.retired..self.ring.issued);
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The send ring as its users see it: places, small copies, and handing operations back.

use super::{
    copy_ring::CopyRing,
    grants::Grants,
    Config,
    Counters,
    Outcome,
    Recipient,
    Sent,
    Summary, //
};
use crate::{
    mem::Ring,
    verbs::{
        Buffer,
        Entry,
        Operation,
        Payload,
        QueuePair,
        Ranges,
        SendQueue, //
    },
    wire::{
        LENGTH_SIZE,
        MAX_RECORDS, //
    }, //
};
use core::{
    mem,
    ops::Range, //
};
use kernel::prelude::*;

/// A larger message is worth a SEND of its own, and is not copied.
pub(crate) const MAX_COPY: usize = 1024;

/// The most bytes of records that are packed into one frame.
const MAX_PACKED: u32 = 16 << 10;

/// The most entries of a program's that one call retires.
pub(super) const RETIRE_BUDGET: usize = 256;

/// What the engine keeps with each operation.
#[derive(Default)]
pub(super) struct Note {
    recipient: Recipient,
    tag: u64,
    /// The owner's bytes.
    pub(super) len: u32,
    /// More than one if writes have joined it.
    pub(super) messages: u16,
}

/// Where a reservation's buffer comes from.
pub(crate) enum BufferSource {
    Unneeded,
    Idle(Buffer),
    /// The first was charged for with the connection, so that it can always send.
    Prepaid,
    Quota,
}

/// Every operation that was accepted and not yet handed back, whether or not the device has it.
#[derive(Default)]
pub(crate) struct Backlog {
    pub(super) queue: SendQueue<Note>,
    pub(super) grants: Grants,
    copies: CopyRing,
    capacity: usize,
    /// Entries, reservations and unreaped outcomes.
    places: usize,
    /// Messages that have joined another's entry. They may take the count past the capacity.
    joined: usize,
    /// From this entry on, all are copies.
    copies_from: u64,
    /// How many entries have to be retired before only those are left that nobody waits for.
    pub(super) awaited: u64,
    /// A program's idle buffers for large messages, and how many it has in all.
    idle_buffers: KVVec<Buffer>,
    buffers: usize,
    /// The quota has refused another, so there is no room until one comes back.
    starved: bool,
    pub(crate) outcomes: Ring<Outcome>,
    /// Whether an outcome was added since the poller last looked.
    pub(super) has_news: bool,
    pub(super) counters: Counters,
    pub(super) last_error: Option<Error>,
}

impl Backlog {
    /// Makes the ring for `qp`, and with `for_program` room for buffers and outcomes. Sleeps.
    pub(crate) fn new(qp: &QueuePair, config: &Config, for_program: bool) -> Result<Self> {
        let capacity = config.send_capacity();
        let room = capacity * usize::from(for_program);
        let (queue, copies) = Buffer::with_chunk_of_up_to(config.copy_bytes(), |bytes| {
            Ok((SendQueue::new(qp, capacity, bytes)?, CopyRing::new(bytes)))
        })?;
        Ok(Self {
            queue,
            grants: Grants::new(config.max_grants)?,
            copies,
            capacity,
            idle_buffers: KVVec::with_capacity(room, GFP_KERNEL_ACCOUNT)?,
            outcomes: Ring::with_capacity(room)?,
            ..Self::default()
        })
    }

    /// Gives up its memory but for the outcomes, for the caller to drop where it may sleep.
    pub(super) fn dismantle(&mut self) -> impl Sized {
        self.capacity = 0;
        let lists = (
            mem::take(&mut self.idle_buffers),
            mem::take(&mut self.grants),
        );
        (self.queue.dismantle(), lists)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.accepted() == self.queue.retired()
    }

    /// Whether an operation of any kind and size would find a place.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.places.wrapping_add(self.joined) < self.capacity && !self.starved
    }

    pub(super) fn is_half_full(&self) -> bool {
        (self.places + self.joined) * 2 >= self.capacity || self.starved
    }

    /// Takes a place for an operation that is yet to come. For a `copy` it also takes an idle buffer,
    /// or else counts a new one.
    pub(crate) fn reserve(&mut self, copy: bool) -> Result<BufferSource> {
        self.has_room().then(|| self.places += 1).ok_or(EAGAIN)?;
        if !copy {
            return Ok(BufferSource::Unneeded);
        }
        if let Some(buffer) = self.idle_buffers.pop() {
            return Ok(BufferSource::Idle(buffer));
        }
        self.buffers += 1;
        Ok(if self.buffers == 1 {
            BufferSource::Prepaid
        } else {
            BufferSource::Quota
        })
    }

    pub(crate) fn release(&mut self, places: usize) {
        self.places -= places;
    }

    /// The buffer that [`Backlog::reserve`] counted could not be made.
    pub(crate) fn forgo_buffer(&mut self, over_quota: bool) {
        self.buffers -= 1;
        self.starved = over_quota && self.buffers > 0 && self.idle_buffers.is_empty();
    }

    #[inline]
    pub(crate) fn keep_buffer(&mut self, buffer: Buffer) {
        // There is room for all, until the connection is freed.
        drop(self.idle_buffers.push_within_capacity(buffer));
        self.starved = false;
    }

    /// Adds an entry by `push`, for `len` bytes of the owner's, which `copy` may hold.
    #[inline(always)]
    fn add(
        &mut self,
        (recipient, tag): (Recipient, u64),
        quiet: bool,
        len: usize,
        copy: Range<u32>,
        push: impl FnOnce(&mut SendQueue<Note>, Range<u32>) -> Option<&mut Note>,
    ) -> Result {
        let is_awaited = !quiet && !matches!(recipient, Recipient::Nobody);
        *push(&mut self.queue, copy.clone()).ok_or(EAGAIN)? = Note {
            recipient,
            tag,
            len: len as u32,
            messages: 1,
        };
        self.places = self.places.wrapping_add(1);
        if is_awaited {
            self.awaited = self.queue.accepted();
        }
        if copy.is_empty() {
            self.copies_from = self.queue.accepted();
        } else {
            self.copies.take(&copy);
        }
        Ok(())
    }

    /// Moves `payload`, of `len` bytes, into a new entry. The caller has seen to its place.
    pub(super) fn push(
        &mut self,
        to: (Recipient, u64),
        operation: &Operation,
        payload: &mut Payload,
        len: usize,
    ) -> Result {
        self.add(to, operation.quiet, len, 0..0, |queue, copy| {
            queue.push(operation, payload, copy)
        })
    }

    /// As [`Backlog::push`], for a plain SEND. On the paced wire a small one is copied if there is
    /// room, so that it can share a frame.
    #[inline(always)]
    pub(super) fn push_send(
        &mut self,
        link: Summary,
        to: (Recipient, u64),
        quiet: bool,
        body: &mut Option<Buffer>,
    ) -> Result {
        let len = body.as_ref().map_or(0, Buffer::len);
        let small = body
            .as_ref()
            .filter(|_| link.is(Summary::PACED) && len <= MAX_COPY)
            .and_then(|body| body.slice(0..len));
        let copy = small
            .and_then(|bytes| self.write_record(link, bytes).ok())
            .unwrap_or(0..0);
        self.add(to, quiet, len, copy, |queue, copy| {
            queue.push_send(quiet, body, copy)
        })
    }

    /// Writes a message, on the paced wire as a record, to bytes that are yet to be taken.
    #[inline(always)]
    fn write_record(&mut self, link: Summary, bytes: &[u8]) -> Result<Range<u32>> {
        let field = if link.is(Summary::PACED) {
            LENGTH_SIZE as u32
        } else {
            0
        };
        let place = self
            .copies
            .place_for(field + bytes.len() as u32)
            .ok_or(ENOSPC)?;
        if field > 0 {
            self.queue
                .write_copy(place.start, &(bytes.len() as u32).to_le_bytes())?;
        }
        self.queue
            .write_copy(place.start + field, bytes)
            .map(|()| place)
    }

    /// Adds a copy of `bytes`. Returns whether it has joined an entry that waits already.
    ///
    /// Fails with `EAGAIN` if there is no place, and with `ENOSPC` if only the ring's bytes are short.
    #[inline(always)]
    pub(super) fn push_copy(
        &mut self,
        link: Summary,
        (recipient, tag): (Recipient, u64),
        quiet: bool,
        bytes: &[u8],
    ) -> Result<bool> {
        let may_join = link.is(Summary::PACED) && matches!(recipient, Recipient::Nobody);
        let has_place = if may_join {
            self.has_room() || (self.joined > 0 && self.places < self.capacity)
        } else {
            self.has_room()
        };
        has_place.then_some(()).ok_or(EAGAIN)?;
        let copy = match self.write_record(link, bytes) {
            Err(ENOSPC) if !self.has_room() => return Err(EAGAIN),
            Err(ENOSPC) if bytes.is_empty() => 0..0,
            written => written?,
        };
        if may_join && self.join(link, &copy, bytes.len()) {
            self.copies.take(&copy);
            return Ok(true);
        }
        self.add((recipient, tag), quiet, bytes.len(), copy, |queue, copy| {
            queue.push_send(quiet, &mut None, copy)
        })?;
        Ok(false)
    }

    #[inline(always)]
    fn join(&mut self, link: Summary, copy: &Range<u32>, len: usize) -> bool {
        let (most, newest) = (self.most_packed(link), self.queue.backlog().wrapping_sub(1));
        let joins = self.queue.waiting(newest).is_some_and(|entry| {
            let (bytes, note) = (&entry.copy, &entry.note);
            matches!(note.recipient, Recipient::Nobody)
                && note.messages < MAX_RECORDS
                && !bytes.is_empty()
                && bytes.end == copy.start
                && copy.end.wrapping_sub(bytes.start) <= most
        });
        let Some(note) = joins.then(|| self.queue.extend_copy(copy.end)).flatten() else {
            return false;
        };
        note.len += len as u32;
        note.messages += 1;
        self.joined += 1;
        true
    }

    /// The peer's buffers hold a header, and the record of its largest message.
    #[inline(always)]
    fn most_packed(&self, link: Summary) -> u32 {
        if link.is(Summary::UNPACKED) {
            return 0;
        }
        ((link.max_message() + LENGTH_SIZE) as u32)
            .min(MAX_PACKED)
            .min(self.copies.longest())
    }

    /// Whether all that waits is copies, with room for more in their frame.
    pub(super) fn could_pack_more(&mut self, link: Summary) -> bool {
        let most = self.most_packed(link);
        let waiting = self.queue.backlog();
        self.copies_from <= self.queue.issued()
            && self.queue.waiting(0).is_some_and(|oldest| {
                waiting + usize::from(oldest.note.messages) <= MAX_RECORDS.into()
                    && self.copies.used_since(&oldest.copy) < most
            })
    }

    /// How many of the waiting entries, and how many messages, the next frame takes.
    pub(super) fn plan_frame(&mut self, link: Summary) -> (u16, u16) {
        let most = self.most_packed(link);
        let Some((mut bytes, mut messages)) = self
            .queue
            .waiting(0)
            .map(|entry| (entry.copy.clone(), entry.note.messages))
        else {
            return (0, 0);
        };
        let mut entries = 1;
        while let Some(Entry { copy, note, .. }) = self.queue.waiting(entries.into()) {
            let adjoins = !bytes.is_empty() && copy.start < copy.end && copy.start == bytes.end;
            if !adjoins || copy.end - bytes.start > most || messages + note.messages > MAX_RECORDS {
                break;
            }
            (bytes.end, messages, entries) = (copy.end, messages + note.messages, entries + 1);
        }
        (entries, messages)
    }

    /// Retires what has succeeded, and with an `error` all the rest too, up to `most` entries. What is
    /// for the handler goes to `sent`, which has room. Returns whether more may be ready.
    #[inline]
    pub(super) fn retire(
        &mut self,
        error: Option<Error>,
        sent: &mut KVec<Sent>,
        most: usize,
    ) -> bool {
        let Self {
            queue,
            copies,
            counters,
            outcomes,
            idle_buffers,
            ..
        } = self;
        let (unreaped, idle, failed) = (outcomes.len(), idle_buffers.len(), counters.failed_sends);
        let mut all_messages = 0_usize;
        let count = queue.retire(error.is_some(), most, |entry, succeeded| {
            let Entry {
                operation,
                payload,
                copy,
                note,
            } = entry;
            let (tag, len) = (note.tag, note.len);
            let result = error.filter(|_| !succeeded).map_or(Ok(()), Err);
            counters.count(operation.action, succeeded, note.messages, len);
            all_messages = all_messages.wrapping_add(note.messages.into());
            if copy.start < copy.end {
                copies.release(copy);
            }
            // Each list has room for what its recipient gets.
            match &note.recipient {
                Recipient::Handler => drop(sent.push_within_capacity(Sent {
                    tag,
                    payload: mem::take(payload),
                    result,
                })),
                Recipient::Task(waiter) => {
                    waiter.finish(Sent {
                        tag,
                        payload: mem::take(payload),
                        result,
                    });
                    note.recipient = Recipient::Nobody;
                }
                recipient => {
                    if matches!(recipient, Recipient::Reaper) && !(operation.quiet && succeeded) {
                        outcomes.push_with(|| Outcome { tag, len, result });
                    }
                    if let Some(buffer) = payload.body.take() {
                        drop(idle_buffers.push_within_capacity(buffer));
                    } else if !matches!(payload.ranges, Ranges::None) {
                        payload.ranges = Ranges::None;
                    }
                }
            }
        });
        self.places = self.places - count + (outcomes.len() - unreaped);
        self.joined -= all_messages - count;
        self.has_news |= outcomes.len() > unreaped;
        self.starved &= idle_buffers.len() == idle;
        self.last_error = error
            .filter(|_| counters.failed_sends > failed)
            .or(self.last_error);
        count == most
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Receive buffers that the device does not have: checking what came in them, and their way back.

use super::{
    parcel::length_at,
    Failure,
    Link,
    LinkState,
    Parcel,
    Summary,
    Supply, //
};
use crate::{
    mem::Ring,
    trace,
    verbs::{
        Buffer,
        Extra,
        Landing,
        Status, //
    },
    wire::{
        check_records,
        Header,
        Violation,
        HEADER_SIZE, //
    }, //
};
use core::mem;
use kernel::prelude::*;

/// How a program's receive has ended.
#[derive(Clone, Copy, Default)]
pub(crate) struct Landed {
    pub(crate) tag: u64,
    /// The message's length, or `None` if it was cancelled.
    pub(crate) len: Option<u32>,
    pub(crate) extra: Extra,
}

#[derive(Default)]
pub(crate) struct Arrivals {
    /// The filled ones, oldest first. Both lists have room for every receive buffer.
    parcels: Ring<Parcel>,
    /// In place of those, where the program gives the memory.
    pub(crate) landed: Ring<Landed>,
    /// Those that wait to be posted.
    pub(super) spare: KVVec<Buffer>,
    /// Buffers that are new credits for a paced peer, once they are posted.
    pub(super) ungranted: u32,
    pub(crate) supply: Supply,
    /// The messages in `parcels`.
    pub(crate) unread: usize,
    /// A bad message has arrived, so those behind it are not delivered.
    pub(crate) discarding: bool,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    /// `messages`, when readers were last told.
    announced: u64,
    /// What [`Arrivals::tell_of`] last had, counting messages from 1.
    told: u64,
}

impl Arrivals {
    pub(super) fn new(buffers: usize, supply: Supply) -> Result<Self> {
        Ok(Self {
            parcels: Ring::with_capacity(buffers)?,
            spare: KVVec::with_capacity(buffers, GFP_KERNEL_ACCOUNT)?,
            supply,
            ..Self::default()
        })
    }

    /// For a program that has up to `depth` receives of its own.
    pub(super) fn for_landings(depth: u32) -> Result<Self> {
        Ok(Self {
            landed: Ring::with_capacity(depth as usize)?,
            ..Self::default()
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.parcels.is_empty() && self.landed.is_empty()
    }

    /// The length of the oldest message.
    pub(crate) fn next_len(&mut self) -> usize {
        let landed = self.landed.get_mut(0).and_then(|landed| landed.len);
        (self.parcels.get_mut(0)).map_or(landed.unwrap_or(0) as usize, |parcel| parcel.len())
    }

    pub(super) fn land(&mut self, tag: u64, len: u32, extra: Extra) {
        self.count(1, len as usize);
        let len = Some(len);
        self.landed.push_with(|| Landed { tag, len, extra });
    }

    pub(super) fn cancel(&mut self, tag: u64) {
        // It is news, although it is no message.
        self.announced = u64::MAX;
        self.landed.push_with(|| Landed {
            tag,
            ..Landed::default()
        });
    }

    pub(crate) fn consume_landed(&mut self, count: usize) {
        for landed in (0..count).map_while(|_| self.landed.pop_front()) {
            self.unread = self.unread.wrapping_sub(landed.len.is_some().into());
        }
    }

    /// Counting from the oldest.
    pub(crate) fn get(&mut self, index: usize) -> Option<&Parcel> {
        self.parcels.get_mut(index).map(|parcel| &*parcel)
    }

    /// Returns whether this is the first call for the message of the parcel that was last popped.
    pub(crate) fn tell_of(&mut self, popped: &Parcel) -> bool {
        let later = self.unread + popped.remaining() - 1;
        let number = self.messages.wrapping_sub(later as u64);
        mem::replace(&mut self.told, number) != number
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<Parcel> {
        self.unread = self
            .unread
            .wrapping_sub(self.parcels.get_mut(0)?.remaining());
        self.parcels.pop_front()
    }

    /// Undoes [`Arrivals::pop`], for the messages that are left.
    #[inline(always)]
    pub(crate) fn put_back(&mut self, parcel: Parcel) {
        self.unread += parcel.remaining();
        drop(self.parcels.push_front(parcel));
    }

    /// Exchanges the parcels for `empty`, which has as much room.
    pub(super) fn hand_over(&mut self, empty: &mut Ring<Parcel>) {
        mem::swap(&mut self.parcels, empty);
        self.unread = 0;
    }

    pub(super) fn take_news(&mut self) -> bool {
        mem::replace(&mut self.announced, self.messages) != self.messages
    }

    /// Recycles up to `most` parcels unread. Returns whether more are left.
    pub(super) fn discard(&mut self, most: usize) -> bool {
        for _ in 0..most {
            if let Some(parcel) = self.pop() {
                self.recycle(parcel);
            }
        }
        !self.parcels.is_empty()
    }

    /// Keeps a buffer that is no new credit.
    #[inline(always)]
    pub(crate) fn keep(&mut self, buffer: Buffer) {
        // There is room, until the connection is freed.
        drop(self.spare.push_within_capacity(buffer));
    }

    /// Keeps a buffer that the worker has allocated.
    pub(crate) fn add(&mut self, buffer: Buffer) {
        self.supply.added();
        self.ungranted = self.ungranted.wrapping_add(1);
        self.keep(buffer);
    }

    #[inline(always)]
    pub(crate) fn recycle(&mut self, parcel: Parcel) {
        let kept = match &mut self.supply {
            Supply::Shared(share) => share.released(parcel.buffer),
            Supply::Own { .. } => Some(parcel.buffer),
        };
        if let Some(buffer) = kept {
            self.ungranted = self.ungranted.wrapping_add(1);
            self.keep(buffer);
        }
    }

    /// Every spare buffer has been posted. Returns whether the peer is due a frame.
    pub(super) fn grant(&mut self, link: &mut LinkState) -> bool {
        link.pacer_mut().is_some_and(|pacer| {
            pacer.grant(mem::take(&mut self.ungranted));
            pacer.next(false, false).is_some()
        })
    }

    /// Files a buffer that the device has finished with.
    #[inline(always)]
    pub(super) fn file(
        &mut self,
        link: &Link,
        now: Summary,
        buffer: Buffer,
        status: Status,
        extra: Extra,
    ) {
        let len = buffer.len();
        trace::receive_done(link.id, len, status);
        if self.is_raw_message(now, status, len) {
            self.count(1, len);
            return self
                .parcels
                .push_with(|| Parcel::raw(buffer, link.id, extra));
        }
        self.file_other(link, now, buffer, status, extra);
    }

    #[inline(always)]
    fn count(&mut self, messages: u16, bytes: usize) {
        self.messages = self.messages.wrapping_add(messages.into());
        self.bytes = self.bytes.wrapping_add(bytes as u64);
        self.unread = self.unread.wrapping_add(messages.into());
    }

    #[inline(never)]
    fn file_other(
        &mut self,
        link: &Link,
        now: Summary,
        buffer: Buffer,
        status: Status,
        extra: Extra,
    ) {
        let (count, bytes) = self
            .inspect(link, now, (Some(&buffer), buffer.len()), status, extra)
            .unwrap_or_else(|failure| self.refuse(link, failure));
        self.count(count, bytes);
        match extra {
            _ if count == 0 => self.keep(buffer),
            Extra::Written { .. } => self
                .parcels
                .push_with(|| Parcel::raw(buffer, link.id, extra)),
            _ => self
                .parcels
                .push_with(|| Parcel::framed(buffer, link.id, extra, count)),
        }
    }

    /// The length of the message that `landing` has for the owner, if it has one.
    pub(super) fn inspect_landing(
        &mut self,
        link: &Link,
        now: Summary,
        landing: &Landing,
        status: Status,
        extra: Extra,
    ) -> Option<u32> {
        let frame = (landing.head.as_ref(), landing.len as usize);
        trace::receive_done(link.id, frame.1, status);
        if self.is_raw_message(now, status, frame.1) {
            return Some(landing.len);
        }
        let (count, bytes) = self
            .inspect(link, now, frame, status, extra)
            .unwrap_or_else(|failure| self.refuse(link, failure));
        (count > 0).then_some(bytes as u32)
    }

    #[inline(always)]
    fn is_raw_message(&self, now: Summary, status: Status, len: usize) -> bool {
        now.is(Summary::RAW) && status.is_success() && !self.discarding && len <= now.max_message()
    }

    fn refuse(&mut self, link: &Link, failure: Failure) -> (u16, usize) {
        link.fail(failure);
        self.discarding = true;
        (0, 0)
    }

    /// How many messages a receive brought for the owner, and how many bytes they have. `frame` is
    /// the part of it that the kernel has, and its whole length.
    fn inspect(
        &mut self,
        link: &Link,
        now: Summary,
        frame: (Option<&Buffer>, usize),
        status: Status,
        extra: Extra,
    ) -> Result<(u16, usize), Failure> {
        if !status.is_success() {
            return Err(Failure::Receive(status));
        } else if self.discarding {
            return Ok((0, 0));
        } else if now.is(Summary::RAW) {
            // The buffer has room to spare if the paced wire was offered in vain.
            return Err(Failure::Receive(Status::new(Status::LOCAL_LENGTH)));
        }
        let is_write = matches!(extra, Extra::Written { .. });
        let checked = (!is_write)
            .then(|| check_frame(link, now, frame, extra))
            .transpose();
        let (header, bytes) = checked.map_err(Failure::Protocol)?.unzip();
        let count = header.map_or(1, |header| header.count);
        let receive = |link: &mut LinkState| {
            let answered = count > 0 && mem::take(&mut link.has_answered);
            let pacer = link.pacer_mut().ok_or(Violation::Header)?;
            match &header {
                Some(header) => pacer.receive(header),
                None => pacer.receive_write(),
            }?;
            Ok((pacer.peer_is_blocked(), answered))
        };
        let has_flags = header.is_some_and(|header| header.flags != 0);
        let (last_credit, answered) = if has_flags {
            link.update(receive)
        } else {
            link.count(receive)
        }
        .map_err(Failure::Protocol)?;
        if count > 0 {
            self.ungranted += self
                .supply
                .arrived(link, last_credit, answered, &mut self.spare);
        }
        Ok((count, bytes.unwrap_or(0)))
    }

    /// Gives up its memory, but for what a reader may still take, for the caller to drop.
    pub(crate) fn dismantle(
        &mut self,
        has_reader: bool,
    ) -> (KVVec<Buffer>, Supply, Option<Ring<Parcel>>) {
        (
            mem::take(&mut self.spare),
            mem::take(&mut self.supply),
            (!has_reader).then(|| mem::take(&mut self.parcels)),
        )
    }
}

/// Returns the header, and the bytes of the messages. Every length field must be in `frame`, so a
/// head passes only with one record.
fn check_frame(
    link: &Link,
    now: Summary,
    (frame, len): (Option<&Buffer>, usize),
    extra: Extra,
) -> Result<(Header, usize), Violation> {
    let frame = frame.ok_or(Violation::Header)?;
    let mut header = [0; HEADER_SIZE];
    frame
        .read_at(0, &mut header)
        .map_err(|_| Violation::Header)?;
    let header = Header::decode(
        header,
        link.read(|link| link.pacer().is_some_and(|pacer| pacer.close_notice)),
    )?;
    if extra != Extra::None && header.count != 1 {
        return Err(Violation::Header);
    }
    let bytes = check_records(header.count, len, now.max_message() as u32, |offset| {
        length_at(frame, offset)
    })?;
    Ok((header, bytes))
}

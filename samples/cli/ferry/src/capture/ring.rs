// SPDX-License-Identifier: GPL-2.0

//! Frames that a device WRITEs into a ring of slots.

use std::collections::VecDeque;

use serde::Serialize;

use super::filler::{Claim, Content, Filler, WORD};
use super::slots::{Slots, Strays};
use super::{now_ns, Bits};
use crate::operation::Operation;
use crate::{
    sys, Config, Connection, Errno, Error, Event, Events, IoMode, Memory, Mode, Reap, Region,
    Remote, Result, Rights,
};

/// An announcement uses up a receive, but none of its buffer.
const MESSAGE_SIZE: u32 = 256;

/// A multiple of every usual page size.
const LARGEST_PAGE: u64 = 64 << 10;

/// How a device uses its ring. It fills the slots in turn, and announces each frame by an
/// immediate value on the frame's last WRITE.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Layout {
    /// The address by which it names slot 0.
    pub base: u64,
    /// At least 2, and up to 1 GiB in all.
    pub slots: u32,
    /// From the start of one slot to the next.
    pub stride: u32,
    /// The length of a frame, or with `length_bits` the usual limit.
    pub size: u32,
    /// Without these, the slot is the sequence modulo `slots`.
    #[serde(skip)]
    pub slot_bits: Option<Bits>,
    /// Those that go up by 1 with each frame.
    #[serde(skip)]
    pub sequence_bits: Option<Bits>,
    /// Those that give the frame's length in bytes.
    #[serde(skip)]
    pub length_bits: Option<Bits>,
}

/// One announcement, and what became of its frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrival<Bytes = Vec<u8>> {
    /// When it was reaped, in nanoseconds since 1970 UTC.
    pub time_ns: u64,
    /// The value that came with it.
    pub immediate: Option<u32>,
    /// The frame.
    pub content: Content<Bytes>,
}

/// A ring whose frames are copied out and checked. It must be its connection's only reader.
///
/// With [`Layout::config`], an RC device waits for a slow reader and nothing is overrun. That such a
/// device has restarted or stalled shows only in the port's counters, which this does not read.
pub struct Ring<'c> {
    connection: &'c Connection,
    region: Region<'c>,
    layout: Layout,
    is_reliable: bool,
    depth: u64,
    events: Events,
    filler: Filler,
    slots: Slots,
    /// The slots that may hold more than filler and their next frame.
    soiled: Vec<bool>,
    sequence: Option<u64>,
    reaped: u64,
    /// Up to this announcement, frames may also have landed that found no receive.
    doubtful: u64,
    held: VecDeque<Held>,
    spare: Vec<Vec<u8>>,
}

/// A copy that waits for the announcements that came before it was finished.
struct Held {
    arrival: Arrival,
    index: u64,
    slot: Option<u32>,
    awaited: u64,
}

impl Layout {
    /// The sizes for the connection of this ring.
    pub fn config(&self, mode: Mode) -> Config {
        let depth = match mode.contains(Mode::UNRELIABLE) {
            true => u32::MAX,
            // A reap posts its receives again before its slots are copied, so the device can get
            // twice this far ahead, and be writing one slot more.
            false => self.slots.saturating_sub(1) / 2,
        };
        Config {
            max_message: MESSAGE_SIZE,
            recv_depth: depth.clamp(1, sys::FERRY_MAX_BATCH),
            send_depth: 1,
            backlog: 1,
            ..Default::default()
        }
    }

    /// The slot of a WRITE, and the length that it states.
    fn decode(
        &self,
        immediate: u32,
        written: u32,
    ) -> std::result::Result<(u32, Option<usize>), &'static str> {
        let field = |bits: Option<Bits>| bits.map(|bits| bits.of(immediate));
        let slots = u64::from(self.slots);
        let slot = field(self.slot_bits).or(field(self.sequence_bits).map(|value| value % slots));
        let slot = slot
            .filter(|&slot| slot < slots)
            .ok_or("it names no slot")?;
        let stated = field(self.length_bits);
        match stated.unwrap_or(0).max(written.into()) <= self.stride.into() {
            true => Ok((slot as u32, stated.map(|length| length as usize))),
            false => Err("it is longer than a slot"),
        }
    }
}

impl<'c> Ring<'c> {
    /// Registers the ring on a connection that was made with `mode`, and is not yet connected.
    pub fn new(connection: &'c Connection, mode: Mode, layout: Layout) -> Result<Self> {
        let length = u64::from(layout.slots) * u64::from(layout.stride);
        if layout.slots < 2
            || !(1..=layout.stride).contains(&layout.size)
            || length > sys::FERRY_MAX_REGION.into()
            || layout.slot_bits.or(layout.sequence_bits).is_none()
        {
            return Err(Error::new(Operation::Register, Errno::INVAL));
        }
        let status = connection.status()?;
        if status.config.io_mode == IoMode::ZeroCopy {
            return Err(connection.error(Operation::Receive, Errno::OPNOTSUPP));
        }
        // A region and its base must have one offset in their page.
        let start = (layout.base % LARGEST_PAGE) as usize;
        let memory = Memory::new(start + length as usize)?;
        let region =
            connection.register(&memory, start.., Rights::REMOTE_WRITE, Some(layout.base))?;
        let depth = status.config.recv_depth as usize;
        let room = (status.config.max_message as usize).next_multiple_of(8);
        let mut ring = Self {
            connection,
            region,
            layout,
            is_reliable: !mode.contains(Mode::UNRELIABLE),
            depth: depth as u64,
            events: Events::new(depth, room),
            filler: Filler::new(),
            slots: Slots::new(layout.slots),
            soiled: vec![true; layout.slots as usize],
            sequence: None,
            reaped: status.received_messages,
            doubtful: 0,
            held: VecDeque::new(),
            spare: Vec::new(),
        };
        ring.restart();
        Ok(ring)
    }

    /// The address and the key that the device needs.
    pub fn remote(&self) -> Remote {
        self.region.remote()
    }

    /// Readies it for a new connect. Call it after a reset, once a reap has found nothing left.
    pub fn restart(&mut self) {
        (self.slots, self.sequence) = (Slots::new(self.layout.slots), None);
        (0..self.layout.slots).for_each(|slot| self.wipe(slot, self.layout.stride as usize));
    }

    /// Takes back a frame's buffer, to use it again.
    pub fn recycle(&mut self, buffer: Vec<u8>) {
        self.spare.push(buffer);
    }

    /// Reaps as [`Connection::reap_with`] does, and adds the frames whose fate is known to
    /// `arrivals`, in order. The rest follow with the next reap, which then does not wait.
    pub fn reap(&mut self, how: Reap, arrivals: &mut Vec<Arrival>) -> Result<()> {
        self.connection.reap_with(&mut self.events, how)?;
        let (time_ns, before) = (now_ns(), self.reaped);
        let announced: Vec<_> = (self.events.iter())
            .filter_map(|event| match event {
                Event::Written { immediate, length } => Some((Some(immediate), Some(length))),
                Event::Message { immediate, .. } => Some((immediate, None)),
                _ => None,
            })
            .collect();

        // All are noted before any is copied, so that no wipe hits a frame that is known to be there.
        let mut places = Vec::new();
        for (immediate, written) in announced {
            self.reaped += 1;
            let place = self.announce(immediate.zip(written));
            places.push((self.reaped, immediate, place));
            self.release(arrivals);
        }
        let first = self.held.len();
        for (index, immediate, place) in places {
            let slot = place.as_ref().ok().map(|place| place.0);
            let content = match place {
                Ok((slot, claim, strays)) => self.copy(index, slot, claim, strays),
                Err(reason) => Content::Invalid(reason),
            };
            let arrival = Arrival {
                time_ns,
                immediate,
                content,
            };
            self.held.push_back(Held {
                arrival,
                index,
                slot,
                awaited: u64::MAX,
            });
        }

        let awaited = self.connection.status()?.received_messages;
        if !self.is_reliable && awaited - before >= self.depth {
            self.doubtful = awaited;
            self.soiled.fill(true);
        }
        self.held
            .range_mut(first..)
            .for_each(|held| held.awaited = awaited);
        self.release(arrivals);
        Ok(())
    }

    /// Whether the device has written to its next slot, and not announced that.
    pub fn has_unfinished_frame(&mut self) -> bool {
        let slot = self.slots.next();
        let copy = self.read(slot, self.layout.stride as usize);
        !self.soiled[slot as usize] && self.filler.extent(&copy) > 0
    }

    fn announce(
        &mut self,
        write: Option<(u32, u32)>,
    ) -> std::result::Result<(u32, Claim, Strays), &'static str> {
        let (immediate, written) = write.ok_or("it is a SEND, and not in the ring")?;
        // Where an invalid one has landed is unknown, so the next is taken to follow a loss.
        let (slot, stated) = self.layout.decode(immediate, written)?;
        let step = self.layout.sequence_bits.and_then(|bits| {
            let sequence = bits.of(immediate);
            Some(bits.step(self.sequence.replace(sequence)?, sequence))
        });
        let claim = Claim {
            length: stated.unwrap_or(self.layout.size as usize),
            is_stated: stated.is_some(),
            written: written as usize,
            is_reliable: self.is_reliable,
        };
        Ok((slot, claim, self.slots.announce(self.reaped, slot, step)))
    }

    fn copy(&mut self, index: u64, slot: u32, claim: Claim, strays: Strays) -> Content {
        let (size, stride) = (self.layout.size as usize, self.layout.stride as usize);
        for stray in strays.ahead {
            self.soiled[stray as usize] = true;
        }
        for stray in strays
            .passed
            .map(|stray| stray % self.soiled.len() as u32)
            .collect::<Vec<_>>()
        {
            self.soiled[stray as usize] = true;
            if !self.slots.is_reused(stray, index) {
                self.wipe(stray, stride);
            }
        }
        if self.slots.is_reused(slot, index) {
            self.soiled[slot as usize] = true;
            return Content::Overrun;
        }
        if self.soiled[slot as usize] {
            // Only the announced WRITE is known to be this frame's.
            let length = if claim.is_stated {
                claim.length
            } else {
                claim.written
            };
            let copy = self.read(slot, length);
            self.wipe(slot, stride);
            return match claim.written >= claim.length && !self.filler.has_hole(&copy) {
                true => Content::Whole(copy),
                false => Content::Overrun,
            };
        }
        // One word more shows whether the frame goes on.
        let usual = size.max(claim.length).max(claim.written);
        let mut copy = self.read(slot, stride.min(usual + WORD));
        if !self.filler.is_blank(&copy, usual) {
            copy = self.read(slot, stride);
        }
        self.wipe(slot, copy.len());
        self.filler.examine(copy, claim)
    }

    fn read(&mut self, slot: u32, length: usize) -> Vec<u8> {
        let mut copy = self.spare.pop().unwrap_or_default();
        copy.resize(length, 0);
        self.region.read(self.offset(slot), &mut copy);
        copy
    }

    /// If the device is writing the slot already, that frame gets holes, and so is not misread.
    fn wipe(&mut self, slot: u32, length: usize) {
        self.filler.fill(&self.region, self.offset(slot), length);
        self.soiled[slot as usize] = false;
    }

    fn offset(&self, slot: u32) -> usize {
        slot as usize * self.layout.stride as usize
    }

    fn release(&mut self, arrivals: &mut Vec<Arrival>) {
        let count = self
            .held
            .partition_point(|held| held.awaited <= self.reaped);
        for Held {
            mut arrival,
            index,
            slot,
            ..
        } in self.held.drain(..count)
        {
            if slot.is_some_and(|slot| index <= self.doubtful || self.slots.is_reused(slot, index))
            {
                arrival.content = Content::Overrun;
            }
            arrivals.push(arrival);
        }
    }
}

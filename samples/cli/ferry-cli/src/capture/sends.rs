// SPDX-License-Identifier: GPL-2.0

//! Takes the frames of a device that SENDs: in place, or else as copies of the driver's buffers.
//!
//! Either way a reap posts as many receives as it takes, so a slow output never makes the queue
//! shallower, and only `--buffer` decides when the device is held back or a frame is dropped.

use ferry::capture::{now_ns, Bits};
use ferry::{Connection, Delivery, Event, Events, Inbox, IoMode, Message, Reap};

use super::payload::{Arrival, Content, Payload};
use super::Args;

const MAX_BATCH: usize = 256;
/// Of the frames in one reap: all of a copied one, and at least so many in place.
const BATCH_BYTES: usize = 64 << 10;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// How much is pinned at a time for the frames that wait.
const GROWTH_BYTES: usize = 4 << 20;
const MAX_GROWTH: usize = 4096;

pub struct Sends<'c> {
    source: Source<'c>,
    spare: Vec<Vec<u8>>,
    pub measure: Measure,
}

/// What the lengths of the messages tell.
pub struct Measure {
    pub length_bits: Option<Bits>,
    pub mtu: usize,
    /// What the messages since the connect took on the wire.
    pub packets: u64,
}

enum Source<'c> {
    InPlace(InPlace<'c>),
    Copied(Copied<'c>),
}

struct InPlace<'c> {
    inbox: Inbox<'c>,
    deliveries: Vec<Delivery>,
    /// Of a buffer.
    size: usize,
    /// A reap may pass `--buffer` by about this much.
    batch_bytes: usize,
    /// Of the frames so far.
    longest: Option<usize>,
    /// The buffers that have been pinned besides those of `--depth`, and how many may be.
    added: usize,
    most_added: usize,
}

struct Copied<'c> {
    connection: &'c Connection,
    events: Events,
    /// The size of the events' buffer.
    room: usize,
}

impl<'c> Sends<'c> {
    pub fn new(connection: &'c Connection, args: &Args) -> ferry::Result<Self> {
        let config = connection.status()?.config;
        let (size, buffer) = (config.max_message as usize, args.files.buffer);
        let source = if config.io_mode == IoMode::ZeroCopy {
            Source::InPlace(InPlace {
                inbox: Inbox::new(connection)?,
                deliveries: Vec::new(),
                size,
                batch_bytes: (buffer / 4).clamp(BATCH_BYTES, MAX_BATCH_BYTES),
                longest: None,
                added: 0,
                most_added: buffer.saturating_add(MAX_BATCH_BYTES).div_ceil(size),
            })
        } else {
            let room = size.next_multiple_of(8).max(BATCH_BYTES);
            Source::Copied(Copied {
                connection,
                events: Events::new(MAX_BATCH, room),
                room,
            })
        };
        Ok(Self {
            source,
            spare: Vec::new(),
            measure: Measure {
                length_bits: args.frames.length_bits,
                mtu: usize::MAX,
                packets: 0,
            },
        })
    }

    /// Never waits.
    pub fn reap(&mut self, arrivals: &mut Vec<Arrival>) -> ferry::Result<()> {
        match &mut self.source {
            Source::InPlace(source) => source.reap(&mut self.measure, &mut self.spare, arrivals),
            Source::Copied(source) => source.reap(&mut self.measure, &mut self.spare, arrivals),
        }
    }

    /// Posts the receives that a reset has cancelled. All frames must have been reaped.
    pub fn restart(&mut self) -> ferry::Result<()> {
        let Source::InPlace(source) = &mut self.source else {
            return Ok(());
        };
        // It can only end by finding that there is nothing more.
        let _ = (source.inbox).reap(usize::MAX, Reap::DONT_WAIT, &mut source.deliveries);
        source.inbox.post()
    }

    pub fn recycle(&mut self, buffer: Vec<u8>) {
        self.spare.push(buffer);
    }
}

impl Measure {
    /// Counts a message, and returns the length that its frame should have.
    fn message(&mut self, length: usize, immediate: Option<u32>) -> usize {
        self.packets += length.div_ceil(self.mtu).max(1) as u64;
        let stated = self.length_bits.zip(immediate);
        stated.map_or(length, |(bits, value)| bits.of(value) as usize)
    }

    fn stray_write(&mut self, time_ns: u64, immediate: u32) -> Arrival {
        self.packets += 1;
        Arrival {
            time_ns,
            immediate: Some(immediate),
            content: Content::Invalid("it is a WRITE, and there are no --slots"),
        }
    }
}

fn frame(time_ns: u64, immediate: Option<u32>, payload: Payload, length: usize) -> Arrival {
    Arrival {
        time_ns,
        immediate,
        content: match payload.len() == length {
            true => Content::Whole(payload),
            false => Content::Partial(payload),
        },
    }
}

fn copy(bytes: &[u8], spare: &mut Vec<Vec<u8>>) -> Payload {
    let mut copy = spare.pop().unwrap_or_default();
    copy.clear();
    copy.extend_from_slice(bytes);
    Payload::Copied(copy)
}

impl InPlace<'_> {
    fn reap(
        &mut self,
        measure: &mut Measure,
        spare: &mut Vec<Vec<u8>>,
        arrivals: &mut Vec<Arrival>,
    ) -> ferry::Result<()> {
        let most = self.batch_bytes / self.longest.unwrap_or(self.size).max(1);
        (self.inbox).reap(most.min(MAX_BATCH), Reap::DONT_WAIT, &mut self.deliveries)?;
        let (time_ns, mut deliveries) = (now_ns(), std::mem::take(&mut self.deliveries));
        for delivery in deliveries.drain(..) {
            match delivery {
                Delivery::Message(mut message) => {
                    let immediate = message.immediate();
                    let length = measure.message(message.len(), immediate);
                    message.truncate(length);
                    self.longest = self.longest.max(Some(message.len()));
                    let payload = match self.can_lend(&message) {
                        true => Payload::Lent(message),
                        false => copy(&message, spare),
                    };
                    arrivals.push(frame(time_ns, immediate, payload, length));
                }
                Delivery::Other(Event::Written { immediate, .. }) => {
                    arrivals.push(measure.stray_write(time_ns, immediate));
                }
                Delivery::Other(_) => {}
            }
        }
        self.deliveries = deliveries;
        // The next reap tries again, and fails if that is all that is left to do.
        let _ = self.inbox.post();
        Ok(())
    }

    /// Whether another buffer can be posted in place of this one. Short frames get only the first
    /// that are added, since they would pin far more than they count for.
    fn can_lend(&mut self, message: &Message) -> bool {
        let is_worth_it = self.added == 0 || 2 * message.len() >= self.size;
        if is_worth_it && self.added < self.most_added && self.inbox.is_short() {
            let step = (GROWTH_BYTES / self.size).clamp(1, MAX_GROWTH);
            let count = step.min(self.most_added - self.added);
            match self.inbox.grow(count) {
                Ok(()) => self.added += count,
                Err(_) => self.most_added = self.added,
            }
        }
        !self.inbox.is_short()
    }
}

impl Copied<'_> {
    fn reap(
        &mut self,
        measure: &mut Measure,
        spare: &mut Vec<Vec<u8>>,
        arrivals: &mut Vec<Arrival>,
    ) -> ferry::Result<()> {
        self.connection
            .reap_with(&mut self.events, Reap::DONT_WAIT)?;
        let time_ns = now_ns();
        // A message that takes most of the buffer keeps it.
        let mut uncopied = None;
        for event in self.events.iter() {
            match event {
                Event::Message {
                    data, immediate, ..
                } => {
                    let length = measure.message(data.len(), immediate);
                    if self.events.len() == 1 && (self.room / 2..=data.len()).contains(&length) {
                        uncopied = Some((immediate, length));
                        break;
                    }
                    let payload = copy(&data[..length.min(data.len())], spare);
                    arrivals.push(frame(time_ns, immediate, payload, length));
                }
                Event::Written { immediate, .. } => {
                    arrivals.push(measure.stray_write(time_ns, immediate));
                }
                _ => {}
            }
        }
        if let Some((immediate, length)) = uncopied {
            let mut bytes = self.events.exchange_buffer(spare.pop().unwrap_or_default());
            bytes.truncate(length);
            arrivals.push(frame(time_ns, immediate, Payload::Copied(bytes), length));
        }
        Ok(())
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Takes frames from a connection, whether the device SENDs or WRITEs them.

use anyhow::{ensure, Result};
use ferry::capture::{now_ns, Arrival, Bits, Content, Layout, Ring};
use ferry::{sys, Config, Connection, Event, Events, Mode, Reap};
use serde::Serialize;

use super::args::FrameArgs;

const DEFAULT_SIZE: u32 = 65536;
const MAX_DEFAULT_RECEIVE_BYTES: u32 = 64 << 20;
const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 64 << 10;

pub enum Feed<'c> {
    Sent(Messages<'c>),
    Written(Box<Ring<'c>>, Layout),
}

pub struct Messages<'c> {
    connection: &'c Connection,
    events: Events,
    length_bits: Option<Bits>,
    /// The size of the events' buffer.
    room: usize,
    spare: Vec<Vec<u8>>,
    mtu: usize,
    /// What the messages since the connect took on the wire.
    packets: u64,
}

/// What the device must be told about the ring.
#[derive(Serialize)]
pub struct Grant {
    rkey: u32,
    #[serde(flatten)]
    layout: Layout,
}

impl FrameArgs {
    pub fn mode(&self) -> Mode {
        let mut mode = Mode::RECEIVE_ONLY;
        mode.set(Mode::UNRELIABLE, self.uc);
        mode
    }

    pub fn config(&self) -> Result<Config> {
        let max_message = self.size.unwrap_or(DEFAULT_SIZE);
        let usual = match self.layout()? {
            Some(layout) => layout.config(self.mode()),
            None => Config {
                max_message,
                recv_depth: (MAX_DEFAULT_RECEIVE_BYTES / max_message)
                    .clamp(1, sys::FERRY_MAX_BATCH),
                send_depth: 1,
                backlog: 1,
                ..Default::default()
            },
        };
        let recv_depth = self.depth.unwrap_or(usual.recv_depth);
        Ok(Config {
            recv_depth,
            ..usual
        })
    }

    /// `None` for a device that SENDs.
    fn layout(&self) -> Result<Option<Layout>> {
        let sequence_bits = self
            .sequence_bits
            .filter(|_| self.sequence_offset.is_none());
        for bits in [sequence_bits, self.slot_bits, self.length_bits]
            .into_iter()
            .flatten()
        {
            ensure!(
                bits.high() < u32::BITS,
                "an immediate value has bits 31:0, and not {bits}"
            );
        }
        let (Some(slots), Some(size)) = (self.slots, self.size) else {
            return Ok(None);
        };
        let stride = self.stride.unwrap_or(size);
        ensure!(
            slots >= 2,
            "--slots must be at least 2, or no frame is ever safe to copy"
        );
        ensure!(
            size <= stride,
            "--size {size} does not fit in --stride {stride}"
        );
        ensure!(
            (self.slot_bits.or(sequence_bits))
                .is_some_and(|bits| u64::from(slots - 1) <= bits.max()),
            "give --slot-bits that are enough for {slots} slots"
        );
        ensure!(
            u64::from(slots) * u64::from(stride) <= sys::FERRY_MAX_REGION.into(),
            "{slots} slots of {stride} bytes are more than the 1 GiB that a ring can have"
        );
        Ok(Some(Layout {
            base: self.base.unwrap_or(0),
            slots,
            stride,
            size,
            slot_bits: self.slot_bits,
            sequence_bits,
            length_bits: self.length_bits,
        }))
    }
}

impl<'c> Feed<'c> {
    pub fn new(connection: &'c Connection, args: &FrameArgs) -> Result<Self> {
        if let Some(layout) = args.layout()? {
            let ring = Ring::new(connection, args.mode(), layout)?;
            return Ok(Self::Written(ring.into(), layout));
        }
        let room = (connection.status()?.config.max_message as usize).next_multiple_of(8);
        let room = room.max(MAX_BATCH_BYTES);
        Ok(Self::Sent(Messages {
            connection,
            events: Events::new(MAX_BATCH, room),
            room,
            length_bits: args.length_bits,
            spare: Vec::new(),
            mtu: usize::MAX,
            packets: 0,
        }))
    }

    pub fn grant(&self) -> Option<Grant> {
        match self {
            Self::Sent(_) => None,
            Self::Written(ring, layout) => Some(Grant {
                rkey: ring.remote().rkey,
                layout: *layout,
            }),
        }
    }

    pub fn connected(&mut self, mtu: u32) {
        if let Self::Sent(messages) = self {
            (messages.mtu, messages.packets) = (mtu as usize, 0);
        }
    }

    /// After a reset, once all has been reaped.
    pub fn restart(&mut self) {
        if let Self::Written(ring, _) = self {
            ring.restart();
        }
    }

    /// Never waits.
    pub fn reap(&mut self, arrivals: &mut Vec<Arrival>) -> ferry::Result<()> {
        match self {
            Self::Sent(messages) => messages.reap(arrivals),
            Self::Written(ring, _) => ring.reap(Reap::DONT_WAIT, arrivals),
        }
    }

    pub fn recycle(&mut self, buffer: Vec<u8>) {
        match self {
            Self::Sent(messages) => messages.spare.push(buffer),
            Self::Written(ring, _) => ring.recycle(buffer),
        }
    }

    /// How many of the packets that the device has sent are in no frame. In a ring, the frames do
    /// not show how many they took.
    pub fn missing_packets(&self, sent: u64) -> Option<u64> {
        let Self::Sent(messages) = self else {
            return None;
        };
        let missing = sent.wrapping_sub(messages.packets) % super::witness::PSNS;
        Some(if sent > 0 && missing < super::witness::PSNS / 2 {
            missing
        } else {
            0
        })
    }

    /// Whether some of the `sent` packets are in no frame that has been reaped.
    pub fn has_unfinished_frame(&mut self, sent: u64) -> bool {
        match self {
            Self::Sent(_) => self.missing_packets(sent) > Some(0),
            Self::Written(ring, _) => ring.has_unfinished_frame(),
        }
    }

    /// For a frame that may have been begun before a restart, and finished after it.
    pub fn doubt(&self, content: Content) -> Content {
        let is_one_packet = |length| match self {
            Self::Sent(messages) => messages.length_bits.is_none() && length <= messages.mtu,
            Self::Written(..) => false,
        };
        match content {
            Content::Whole(payload) if !is_one_packet(payload.len()) => Content::Partial(payload),
            other => other,
        }
    }
}

impl Messages<'_> {
    fn reap(&mut self, arrivals: &mut Vec<Arrival>) -> ferry::Result<()> {
        self.connection
            .reap_with(&mut self.events, Reap::DONT_WAIT)?;
        let time_ns = now_ns();
        let mut arrive = |immediate, content| {
            arrivals.push(Arrival {
                time_ns,
                immediate,
                content,
            })
        };
        // A message that takes most of the buffer keeps it.
        let mut uncopied = None;
        for event in self.events.iter() {
            let (immediate, content) = match event {
                Event::Message {
                    data, immediate, ..
                } => {
                    self.packets += data.len().div_ceil(self.mtu).max(1) as u64;
                    let stated = self.length_bits.zip(immediate);
                    let length = stated.map_or(data.len(), |(bits, value)| bits.of(value) as usize);
                    let mut payload = self.spare.pop().unwrap_or_default();
                    if self.events.len() == 1 && (self.room / 2..=data.len()).contains(&length) {
                        uncopied = Some((immediate, length, payload));
                        break;
                    }
                    payload.clear();
                    payload.extend_from_slice(&data[..length.min(data.len())]);
                    match length <= data.len() {
                        true => (immediate, Content::Whole(payload)),
                        false => (immediate, Content::Partial(payload)),
                    }
                }
                Event::Written { immediate, .. } => {
                    self.packets += 1;
                    (
                        Some(immediate),
                        Content::Invalid("it is a WRITE, and there are no --slots"),
                    )
                }
                _ => continue,
            };
            arrive(immediate, content);
        }
        if let Some((immediate, length, spare)) = uncopied {
            let mut payload = self.events.exchange_buffer(spare);
            payload.truncate(length);
            arrive(immediate, Content::Whole(payload));
        }
        Ok(())
    }
}

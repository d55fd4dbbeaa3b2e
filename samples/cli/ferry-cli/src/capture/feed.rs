// SPDX-License-Identifier: GPL-2.0

//! Takes frames from a connection, whether the device SENDs or WRITEs them.

use anyhow::{ensure, Result};
use ferry::capture::{Layout, Ring};
use ferry::{sys, Config, Connection, IoMode, Mode, Reap};
use serde::Serialize;

use super::args::FrameArgs;
use super::payload::{Arrival, Content, Payload};
use super::sends::Sends;
use super::Args;

const DEFAULT_SIZE: u32 = 65536;
const MAX_DEFAULT_RECEIVE_BYTES: u32 = 64 << 20;

pub enum Feed<'c> {
    Sent(Box<Sends<'c>>),
    Written(Box<Ring<'c>>, Layout),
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

    /// `io_mode` is for a device that SENDs.
    pub fn config(&self, io_mode: IoMode) -> Result<Config> {
        let max_message = self.size.unwrap_or(DEFAULT_SIZE);
        let usual = match self.layout()? {
            Some(layout) => layout.config(self.mode()),
            None => Config {
                max_message,
                recv_depth: (MAX_DEFAULT_RECEIVE_BYTES / max_message)
                    .clamp(1, sys::FERRY_MAX_BATCH),
                send_depth: 1,
                backlog: 1,
                io_mode,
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
    pub fn new(connection: &'c Connection, args: &Args) -> Result<Self> {
        if let Some(layout) = args.frames.layout()? {
            let ring = Ring::new(connection, args.frames.mode(), layout)?;
            return Ok(Self::Written(ring.into(), layout));
        }
        Ok(Self::Sent(Sends::new(connection, args)?.into()))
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
        if let Self::Sent(sends) = self {
            (sends.measure.mtu, sends.measure.packets) = (mtu as usize, 0);
        }
    }

    /// After a reset, once all has been reaped.
    pub fn restart(&mut self) -> Result<()> {
        match self {
            Self::Sent(sends) => sends.restart()?,
            Self::Written(ring, _) => ring.restart(),
        }
        Ok(())
    }

    /// Never waits.
    pub fn reap(&mut self, arrivals: &mut Vec<Arrival>) -> ferry::Result<()> {
        let ring = match self {
            Self::Sent(sends) => return sends.reap(arrivals),
            Self::Written(ring, _) => ring,
        };
        let mut copies = Vec::new();
        let result = ring.reap(Reap::DONT_WAIT, &mut copies);
        arrivals.extend(copies.into_iter().map(|copy| Arrival {
            time_ns: copy.time_ns,
            immediate: copy.immediate,
            content: copy.content.map(Payload::Copied),
        }));
        result
    }

    pub fn recycle(&mut self, buffer: Vec<u8>) {
        match self {
            Self::Sent(sends) => sends.recycle(buffer),
            Self::Written(ring, _) => ring.recycle(buffer),
        }
    }

    /// How many of the packets that the device has sent are in no frame. In a ring, the frames do
    /// not show how many they took.
    pub fn missing_packets(&self, sent: u64) -> Option<u64> {
        let Self::Sent(sends) = self else {
            return None;
        };
        let missing = sent.wrapping_sub(sends.measure.packets) % super::witness::PSNS;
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
            Self::Sent(sends) => sends.measure.length_bits.is_none() && length <= sends.measure.mtu,
            Self::Written(..) => false,
        };
        match content {
            Content::Whole(payload) if !is_one_packet(payload.len()) => Content::Partial(payload),
            other => other,
        }
    }
}

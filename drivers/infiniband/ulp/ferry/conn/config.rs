// SPDX-License-Identifier: GPL-2.0

//! The sizes and times that a connection's owner chooses.

use super::{
    paced::{
        Hello,
        CONTROL_WINDOW,
        FRAME_OVERHEAD, //
    },
    Field,
    Limit,
    SetupError, //
};
use crate::{
    uapi,
    verbs::{
        Buffer,
        Capacity,
        Device,
        Limits,
        MAX_CHUNK,
        WINDOW_REQUESTS, //
    }, //
};
use kernel::prelude::*;

const DEFAULT_MESSAGE: u32 = 64 << 10;
const DEFAULT_DEPTH: u32 = 128;
/// A default depth is lowered to keep one queue's buffers within this.
const DEFAULT_QUEUE_BYTES: u32 = 4 << 20;
/// Shared receive buffers are for many connections that are mostly idle.
const SHARED_SEND_DEPTH: u32 = 8;
const SHARED_RECV_DEPTH: u32 = 32;
const SHARED_PACKED_FRAME: u32 = 1024;
const DEFAULT_SEGMENTS: u32 = 4;
const MAX_PAGES: u32 = 512;
/// Each segment widens every slot of the send queue, so longer lists go through a window.
const MAX_PAGE_SEGMENTS: u32 = 16;
const DEFAULT_POLL_BUDGET: u32 = 64;
const DEFAULT_PEER_TIMEOUT_MS: u32 = 15_000;

/// The largest frame into which the paced wire packs small messages.
const MAX_PACKED_FRAME: u32 = 4096;

/// Slots of a device's queues that the owner cannot ask for, kept for Ferry's own requests.
const RESERVED_SLOTS: u32 = 4;

/// Enough chunks for the largest message and a header.
const MAX_CHUNKS: u32 = uapi::FERRY_MAX_MESSAGE / MAX_CHUNK as u32 + 1;

/// About what Ferry and a provider spend on one slot of a queue, besides its buffer.
const SLOT_OVERHEAD: u64 = 512;

/// Sizes and times of a connection. In each field, 0 asks for the default.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Config {
    /// The largest message in either direction, up to 1 MiB. Default 64 KiB.
    pub max_message: u32,
    /// Sends that the device holds at once. Default 128, or fewer to stay within 4 MiB.
    pub send_depth: u32,
    /// Receive buffers. Default as for `send_depth`.
    pub recv_depth: u32,
    /// Sends that may wait for the device. Default as for `send_depth`.
    pub backlog: u32,
    /// Completions that one run of the tasklet handles. Default 64.
    pub poll_budget: u32,
    /// After closing, unsent messages are given up when none completes for this long. By default
    /// they go on for as long as the peer lives.
    pub linger_ms: u32,
    /// A link that has gone silent fails within this time. Default 15 s by address. A fixed
    /// connection is probed only if this is set, which UC and receive-only ones refuse.
    pub peer_timeout_ms: u32,
    /// Use the raw wire, as a fixed connection always does. Two Ferry ends on iWARP keep its rules,
    /// and exchange credits all the same.
    pub raw: bool,
    /// Parts of regions in one operation, up to 32. Default 4, or the device's limit.
    pub max_segments: u32,
    /// For a fixed connection: a UC queue pair, which has no resends, READs or atomics.
    pub unreliable: bool,
    /// For a fixed connection: stop at RTR, and send nothing.
    pub receive_only: bool,
    /// Borrow receive buffers from a listener's pool. The listener sets this; see [`super::Listen::sharing`].
    pub shared: bool,
    /// The most pages that one [`crate::PageList`] may touch. The default allows no page I/O.
    pub max_pages: u32,
    /// The device's interrupt for its completions, modulo [`Device::completion_vectors`]. By default
    /// connections take them in turn.
    pub completion_vector: Option<u32>,
    /// For how long [`super::Watch::wait`] polls before it sleeps, up to 10 ms. Default: not at all.
    pub busy_poll_us: u32,
}

/// The most chunks in a buffer. The paced wire needs one more segment, for its header.
fn buffer_segments(limits: &Limits, raw: bool) -> u32 {
    let sendable = limits.send_segments.saturating_sub((!raw).into());
    sendable.min(limits.recv_segments).min(MAX_CHUNKS)
}

fn overhead(raw: bool) -> u32 {
    if raw {
        0
    } else {
        FRAME_OVERHEAD
    }
}

pub(super) fn message_limit(limits: &Limits, raw: bool) -> Limit {
    let buffer = buffer_segments(limits, raw) * MAX_CHUNK as u32;
    let device = buffer.saturating_sub(overhead(raw)).into();
    Limit::Ferry(uapi::FERRY_MAX_MESSAGE.into()).or(Limit::Device(device))
}

pub(super) fn depth_limit(limits: &Limits) -> Limit {
    depth_limit_at(limits, 1)
}

/// For a queue in which each place takes that many `requests`.
fn depth_limit_at(limits: &Limits, requests: u32) -> Limit {
    let slots = limits.queue_depth.min(limits.completions) / requests;
    let device = slots.saturating_sub(RESERVED_SLOTS).into();
    Limit::Ferry(uapi::FERRY_MAX_DEPTH.into()).or(Limit::Device(device))
}

pub(super) fn segment_limit(limits: &Limits) -> Limit {
    Limit::Ferry(uapi::FERRY_MAX_SEGMENTS.into()).or(Limit::Device(limits.send_segments.into()))
}

fn choose(field: Field, asked: u32, default: u32, limit: Limit) -> Result<u32, SetupError> {
    let lowered = u64::from(default).min(limit.value()).max(1) as u32;
    limit.check(field, if asked == 0 { lowered } else { asked })
}

impl Config {
    /// Fills in the defaults, and checks every value against Ferry's and the device's limits.
    pub fn resolve(&self, device: &Device) -> Result<Self, SetupError> {
        self.resolve_within(device.limits())
    }

    /// As [`Config::resolve`], for the sizes of the queues and the buffers alone.
    pub(super) fn layout_on(&self, device: &Device) -> Result<Self, SetupError> {
        let raw = self.raw && !device.limits().iwarp;
        Self { raw, ..*self }.resolve(device)
    }

    /// As [`Config::resolve`], for a connection by address whose device is not known yet.
    pub fn resolve_for_any_device(&self) -> Result<Self, SetupError> {
        let resolved = self.resolve_within(&Limits {
            queue_depth: u32::MAX,
            completions: u32::MAX,
            send_segments: u32::MAX,
            recv_segments: u32::MAX,
            read_segments: u32::MAX,
            pages_per_region: u32::MAX,
            ..Limits::default()
        })?;
        Ok(Self {
            // Its default depends on the device.
            max_segments: self.max_segments,
            peer_timeout_ms: match self.peer_timeout_ms {
                0 => DEFAULT_PEER_TIMEOUT_MS,
                chosen => chosen,
            },
            ..resolved
        })
    }

    fn resolve_within(&self, limits: &Limits) -> Result<Self, SetupError> {
        let ours = |limit: u32| Limit::Ferry(limit.into());
        if (1..uapi::FERRY_MIN_PEER_TIMEOUT_MS).contains(&self.peer_timeout_ms) {
            return Err(Field::PeerTimeout.error(EINVAL));
        }
        // Neither can ask its peer for a sign of life.
        if self.peer_timeout_ms != 0 && (self.unreliable || self.receive_only) {
            return Err(Field::PeerTimeout.error(EINVAL));
        }
        if (self.unreliable && !limits.features.unreliable) || (self.receive_only && !self.raw) {
            return Err(EOPNOTSUPP.into());
        }
        let message = message_limit(limits, self.raw);
        let max_message = choose(
            Field::MaxMessage,
            self.max_message,
            DEFAULT_MESSAGE,
            message,
        )?;
        let within_bytes = |depth: u32| depth.min(DEFAULT_QUEUE_BYTES / max_message);
        let depth = within_bytes(if self.shared {
            SHARED_SEND_DEPTH
        } else {
            DEFAULT_DEPTH
        });
        let receives = within_bytes(if self.shared {
            SHARED_RECV_DEPTH
        } else {
            DEFAULT_DEPTH
        });
        let pages = Limit::Device(limits.pages_per_region.max(1).into());
        ours(MAX_PAGES)
            .or(pages)
            .check(Field::Pages, self.max_pages)?;
        ours(uapi::FERRY_MAX_BUSY_POLL_US).check(Field::BusyPoll, self.busy_poll_us)?;
        ours(uapi::FERRY_MAX_LINGER_MS).check(Field::Linger, self.linger_ms)?;
        let requests = 1 + WINDOW_REQUESTS * u32::from(self.window_pages(limits) > 0);
        Ok(Self {
            max_message,
            send_depth: choose(
                Field::SendDepth,
                self.send_depth,
                depth,
                depth_limit_at(limits, requests),
            )?,
            recv_depth: choose(
                Field::RecvDepth,
                self.recv_depth,
                receives,
                depth_limit(limits),
            )?,
            backlog: choose(
                Field::Backlog,
                self.backlog,
                depth,
                ours(uapi::FERRY_MAX_BACKLOG),
            )?,
            poll_budget: choose(
                Field::PollBudget,
                self.poll_budget,
                DEFAULT_POLL_BUDGET,
                ours(uapi::FERRY_MAX_POLL_BUDGET),
            )?,
            max_segments: choose(
                Field::Segments,
                self.max_segments,
                DEFAULT_SEGMENTS,
                segment_limit(limits),
            )?,
            ..*self
        })
    }

    /// With room for the paced wire's frames, which every connection on iWARP has.
    pub(crate) fn framed(&self) -> Self {
        Self {
            raw: false,
            ..*self
        }
    }

    /// How many sends the connection holds before it pushes back.
    pub fn send_capacity(&self) -> usize {
        self.send_depth as usize + self.backlog as usize
    }

    /// No owner holds more parcels than this at once.
    pub fn receive_buffers(&self) -> usize {
        self.recv_depth as usize + CONTROL_WINDOW as usize
    }

    fn receive_slots(&self) -> usize {
        self.recv_depth as usize + if self.raw { 0 } else { CONTROL_WINDOW as usize }
    }

    /// About how much memory the connection takes with a full-sized buffer for every send.
    pub fn footprint(&self) -> u64 {
        let total =
            |count: usize, size: usize| (size as u64 + SLOT_OVERHEAD).saturating_mul(count as u64);
        // Borrowed ones too: unread messages keep theirs after the pool has replaced them.
        let buffers = self.send_capacity() + self.receive_slots();
        let frames = total(self.frame_buffers(), self.frame_size());
        total(buffers, self.receive_size()).saturating_add(frames)
    }

    /// About how much memory `count` receive buffers take.
    pub(super) fn receive_footprint(&self, count: u32) -> u64 {
        (self.receive_size() as u64 + SLOT_OVERHEAD) * u64::from(count)
    }

    pub(super) fn own_receive_buffers(&self) -> usize {
        if self.shared {
            CONTROL_WINDOW as usize + 1
        } else {
            self.receive_slots()
        }
    }

    pub(super) fn receive_size(&self) -> usize {
        self.max_message as usize + overhead(self.raw) as usize
    }

    /// The paced wire has one for each data frame in flight, and one for a control frame.
    pub(super) fn frame_buffers(&self) -> usize {
        if self.raw {
            0
        } else {
            self.send_depth as usize + 1
        }
    }

    pub(super) fn frame_size(&self) -> usize {
        let most = if self.shared {
            SHARED_PACKED_FRAME
        } else {
            MAX_PACKED_FRAME
        };
        self.receive_size().min(most as usize)
    }

    pub(super) fn hello(&self) -> Hello {
        Hello {
            max_message: self.max_message,
            max_frame: self.framed().receive_size() as u32,
            credits: if self.shared { 1 } else { self.recv_depth },
            raw_rules: self.raw,
            close_notice: true,
        }
    }

    /// The entries of a page list that go to the device as segments.
    fn page_segments(&self, limits: &Limits) -> u32 {
        self.max_pages
            .min(MAX_PAGE_SEGMENTS)
            .min(limits.send_segments)
            .min(limits.read_segments)
    }

    fn window_pages(&self, limits: &Limits) -> u32 {
        // UC cannot register. A bounce buffer can straddle one page more.
        let needed = limits.iwarp || self.max_pages > self.page_segments(limits);
        if needed && self.max_pages > 0 && !self.unreliable {
            (self.max_pages + u32::from(limits.bounces)).min(limits.pages_per_region)
        } else {
            0
        }
    }

    pub(super) fn capacity(&self, limits: &Limits) -> Capacity {
        let segments = buffer_segments(limits, self.raw) as usize;
        let chunks = Buffer::chunk_count(self.receive_size(), segments) as u32;
        let paced = u32::from(!self.raw);
        Capacity {
            unreliable: self.unreliable,
            sends: self.send_depth + paced,
            receives: self.receive_slots() as u32,
            // One more for the sender's header, and one for the wire's.
            send_segments: limits
                .send_segments
                .min(self.max_segments.max(chunks + 1) + paced)
                .max(self.page_segments(limits)),
            recv_segments: chunks,
            window_pages: self.window_pages(limits),
            vector: self.completion_vector,
        }
    }
}

#[kunit_tests(ferry_config)]
mod tests {
    use super::*;

    fn small_device() -> Limits {
        Limits {
            queue_depth: 100,
            completions: 1000,
            send_segments: 4,
            recv_segments: 2,
            ..Default::default()
        }
    }

    fn refusal(config: Config) -> Option<(Error, Option<Field>, Option<Limit>)> {
        let error = config.resolve_within(&small_device()).err()?;
        Some((error.errno, error.field, error.limit))
    }

    #[test]
    fn defaults_fit_the_message_size_and_the_device() -> Result {
        let depth_for = |max_message| {
            let config = Config {
                max_message,
                raw: true,
                ..Default::default()
            };
            config
                .resolve_within(&small_device())
                .map(|config| config.recv_depth)
        };
        assert_eq!(depth_for(0)?, 64);
        assert_eq!(depth_for(64)?, 96);
        assert_eq!(depth_for(512 << 10)?, 8);
        Ok(())
    }

    #[test]
    fn a_refusal_names_the_tighter_limit() {
        let mut config = Config {
            backlog: u32::MAX,
            raw: true,
            ..Default::default()
        };
        let ours = Some(Limit::Ferry(65536));
        assert_eq!(refusal(config), Some((ERANGE, Some(Field::Backlog), ours)));

        config.send_depth = 97;
        let depth = Some(Limit::Device(96));
        assert_eq!(
            refusal(config),
            Some((ERANGE, Some(Field::SendDepth), depth))
        );

        config.max_message = 1 << 20;
        let size = Some(Limit::Device(512 << 10));
        assert_eq!(
            refusal(config),
            Some((ERANGE, Some(Field::MaxMessage), size))
        );
    }

    #[test]
    fn the_paced_wire_leaves_room_for_its_header() {
        let config = Config {
            max_message: 512 << 10,
            ..Default::default()
        };
        let size = Some(Limit::Device((512 << 10) - 20));
        assert_eq!(
            refusal(config),
            Some((ERANGE, Some(Field::MaxMessage), size))
        );
    }
}

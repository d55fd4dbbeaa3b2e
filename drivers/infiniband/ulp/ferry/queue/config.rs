// SPDX-License-Identifier: GPL-2.0

//! The sizes and times that a connection's owner chooses.

use crate::{
    error::{
        Field,
        Limit,
        SetupError, //
    },
    uapi,
    verbs::{
        Buffer,
        Capacity,
        Device,
        Limits,
        FAST_REG_REQUESTS,
        GRANT_REQUESTS,
        MAX_CHUNK, //
    },
    wire::{
        Hello,
        Purpose,
        CONTROL_WINDOW,
        FRAME_OVERHEAD, //
    }, //
};
use kernel::{
    prelude::*,
    sizes::{
        SZ_4K,
        SZ_64K, //
    }, //
};

const DEFAULT_MESSAGE: u32 = 64 << 10;
const DEFAULT_DEPTH: u32 = 128;
/// A default depth is lowered to keep one queue's buffers within this.
const DEFAULT_QUEUE_BYTES: u32 = 4 << 20;
/// Shared receive buffers are for many connections that are mostly idle.
const SHARED_SEND_DEPTH: u32 = 8;
const SHARED_RECV_DEPTH: u32 = 32;
const DEFAULT_SEGMENTS: u32 = 4;
const MAX_PAGES: u32 = 512;
/// Each segment widens every slot of the send queue, so longer lists are fast-registered.
const MAX_PAGE_SEGMENTS: u32 = 16;
/// The wire's header and the sender's, which may go before a page list.
const HEAD_SEGMENTS: u32 = 2;
const MAX_GRANTS: u32 = 4096;
const DEFAULT_POLL_BUDGET: u32 = 64;
const DEFAULT_PEER_TIMEOUT_MS: u32 = 15_000;

/// The paced wire starts with receive buffers of about this many bytes, besides those for control
/// frames, and adds more while its peer runs out of credits.
const FIRST_RECEIVE_BYTES: usize = 256 << 10;

/// The send ring has this many bytes for each of its slots to copy small messages into.
const COPY_BYTES_PER_SLOT: usize = 256;

/// Slots of a device's queues that the owner cannot ask for, kept for Ferry's own requests.
const RESERVED_SLOTS: u32 = 4;

/// Enough chunks for the largest message and a header.
const MAX_CHUNKS: u32 = uapi::FERRY_MAX_MESSAGE / MAX_CHUNK as u32 + 1;

/// About what Ferry and a provider spend on one slot of a queue, besides its buffer.
const SLOT_OVERHEAD: u64 = 512;
const SEGMENT_OVERHEAD: u64 = 64;

/// The buffers that a zero-copy connection receives into after it is closed: enough for one credit.
pub(crate) const SINKS: usize = CONTROL_WINDOW as usize + 1;

/// How a program gives and takes its data. A module can name only the default.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum IoMode {
    /// A write or a read is one message.
    #[default]
    Messages = uapi::FERRY_IO_MESSAGES,
    /// They carry bytes, with no boundaries.
    #[non_exhaustive]
    Stream = uapi::FERRY_IO_STREAM,
    /// Messages land in the program's regions.
    #[non_exhaustive]
    ZeroCopy = uapi::FERRY_IO_ZERO_COPY,
}

/// Sizes and times of a connection. In each field, 0 asks for the default.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Config {
    /// The largest message in either direction, up to 1 MiB. Default 64 KiB.
    pub max_message: u32,
    /// Sends that the device holds at once. Default 128, or fewer to stay within 4 MiB.
    pub send_depth: u32,
    /// Receive buffers. Default as for `send_depth`. The paced wire allocates them as it needs them.
    pub recv_depth: u32,
    /// Sends that may wait for the device. Default as for `send_depth`.
    pub backlog: u32,
    /// Completions of each queue that one run of the tasklet handles. Default 64.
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
    /// Borrow receive buffers from a listener's pool. The listener sets this; see [`crate::Listen::sharing`].
    pub shared: bool,
    /// The most pages that one [`crate::PageList`] may touch. The default allows no page I/O.
    pub max_pages: u32,
    /// How many of [`crate::Channel::grant`] may be out at once, up to 4096. The default allows none.
    /// It needs `max_pages`, RC and [`crate::Features::local_invalidate`].
    pub max_grants: u32,
    /// The device's interrupt for its completions, modulo [`Device::completion_vectors`]. By default
    /// connections take them in turn.
    pub completion_vector: Option<u32>,
    /// For how long [`crate::Watch::wait`] polls before it sleeps, up to 10 ms. Default: not at all.
    pub busy_poll_us: u32,
    /// For `/dev/ferry` alone.
    pub io_mode: IoMode,
    /// What a dial offers, or what a request asks for. [`crate::OwnedSession`] and the listener set this.
    pub purpose: Purpose,
}

/// The most chunks in a buffer. The paced wire needs one more segment, for its header.
fn buffer_segments(limits: &Limits, raw: bool) -> u32 {
    let sendable = limits.send_segments.saturating_sub((!raw).into());
    sendable.min(limits.recv_segments).min(MAX_CHUNKS)
}

/// The most entries of a page list that go to the device as segments.
fn page_segments(limits: &Limits) -> u32 {
    MAX_PAGE_SEGMENTS
        .min(limits.send_segments)
        .min(limits.read_segments)
}

fn overhead(raw: bool) -> u32 {
    if raw {
        0
    } else {
        FRAME_OVERHEAD
    }
}

pub(crate) fn message_limit(limits: &Limits, raw: bool) -> Limit {
    let buffer = buffer_segments(limits, raw) * MAX_CHUNK as u32;
    let device = buffer.saturating_sub(overhead(raw)).into();
    Limit::Ferry(uapi::FERRY_MAX_MESSAGE.into()).or(Limit::Device(device))
}

pub(crate) fn depth_limit(limits: &Limits) -> Limit {
    depth_limit_at(limits, limits.queue_depth, 1)
}

/// For a queue of `room` requests, in which each place takes that many `requests`.
fn depth_limit_at(limits: &Limits, room: u32, requests: u32) -> Limit {
    let slots = room.min(limits.completions) / requests;
    let device = slots.saturating_sub(RESERVED_SLOTS).into();
    Limit::Ferry(uapi::FERRY_MAX_DEPTH.into()).or(Limit::Device(device))
}

pub(crate) fn segment_limit(limits: &Limits) -> Limit {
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
    pub(crate) fn layout_on(&self, device: &Device) -> Result<Self, SetupError> {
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
            pages_per_operation: u32::MAX,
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
        let zero_copy = self.io_mode == IoMode::ZeroCopy;
        // UC drops messages untold, which would leave holes in a stream that no reader can find.
        if (zero_copy && self.shared) || (self.io_mode == IoMode::Stream && self.unreliable) {
            return Err(Field::IoMode.error(EINVAL));
        } else if zero_copy && !self.raw && limits.recv_segments < 2 {
            // A frame's header needs a segment of its own.
            return Err(Field::IoMode.error(EOPNOTSUPP));
        } else if zero_copy && !self.raw && (1..=CONTROL_WINDOW).contains(&self.recv_depth) {
            return Err(Field::RecvDepth.error(EINVAL));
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
        let receives = match self.shared {
            true => within_bytes(SHARED_RECV_DEPTH),
            false if zero_copy => within_bytes(DEFAULT_DEPTH).max(2 * CONTROL_WINDOW),
            false => within_bytes(DEFAULT_DEPTH),
        };
        self.check_grants(limits)?;
        let pages = Limit::Device(limits.pages_per_operation.max(page_segments(limits)).into());
        ours(MAX_PAGES)
            .or(pages)
            .check(Field::Pages, self.max_pages)?;
        ours(uapi::FERRY_MAX_BUSY_POLL_US).check(Field::BusyPoll, self.busy_poll_us)?;
        ours(uapi::FERRY_MAX_LINGER_MS).check(Field::Linger, self.linger_ms)?;
        let shaped = Self {
            max_message,
            max_segments: choose(
                Field::Segments,
                self.max_segments,
                DEFAULT_SEGMENTS,
                segment_limit(limits),
            )?,
            ..*self
        };
        let room = limits.send_depth(shaped.send_segments(limits));
        let room = room.min(limits.completions);
        // They may have half of the send queue.
        ours(MAX_GRANTS)
            .or(Limit::Device((room / 2 / GRANT_REQUESTS).into()))
            .check(Field::Grants, self.max_grants)?;
        let room = room - self.max_grants * GRANT_REQUESTS;
        let requests = 1 + FAST_REG_REQUESTS * u32::from(self.fast_reg_pages(limits) > 0);
        Ok(Self {
            send_depth: choose(
                Field::SendDepth,
                self.send_depth,
                depth,
                depth_limit_at(limits, room, requests),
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
            ..shaped
        })
    }

    fn check_grants(&self, limits: &Limits) -> Result<(), SetupError> {
        let pages = Limit::Device(limits.pages_per_operation.into());
        match (self.max_grants, self.max_pages) {
            (0, _) => Ok(()),
            _ if pages.value() == 0 || self.unreliable || self.receive_only => {
                Err(Field::Grants.error(EOPNOTSUPP))
            }
            (_, 0) => Err(Field::Pages.error(EINVAL)),
            _ => pages.check(Field::Pages, self.max_pages).map(drop),
        }
    }

    /// With room for the paced wire's frames, which every connection on iWARP has.
    fn framed(&self) -> Self {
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
        (self.recv_depth + CONTROL_WINDOW * u32::from(!self.raw)) as usize
    }

    pub(crate) fn control_buffers(&self) -> u32 {
        if self.raw || self.io_mode == IoMode::ZeroCopy {
            0
        } else {
            CONTROL_WINDOW
        }
    }

    /// About how much memory the connection takes with a full-sized buffer for every send.
    pub fn footprint(&self) -> u64 {
        let buffers = self.send_capacity() + self.receive_slots();
        self.footprint_with(buffers)
    }

    /// As [`Config::footprint`], for the receive buffers that it starts with and one to send from.
    pub(crate) fn first_footprint(&self) -> u64 {
        // Borrowed ones too: unread messages keep theirs after the pool has replaced them.
        let data = if self.shared {
            self.recv_depth
        } else {
            self.first_credits()
        };
        let first = self.footprint_with((data + self.control_buffers()) as usize + 1);
        if self.io_mode != IoMode::ZeroCopy {
            return first;
        }
        // A head, and for each segment a range and the provider's entry, which it rounds up.
        let landing = SLOT_OVERHEAD + SEGMENT_OVERHEAD * u64::from(self.max_segments);
        first + self.receive_footprint(SINKS as u32) + landing * self.receive_slots() as u64
    }

    /// How many buffers for a frame's header a zero-copy connection needs.
    pub(crate) fn heads(&self) -> usize {
        usize::from(self.io_mode == IoMode::ZeroCopy && !self.raw) * self.receive_slots()
    }

    fn footprint_with(&self, buffers: usize) -> u64 {
        let slots = (self.send_capacity() + self.receive_slots()) as u64;
        buffers as u64 * self.receive_size() as u64
            + slots * SLOT_OVERHEAD
            + self.copy_bytes() as u64
    }

    /// About how much memory `count` receive buffers take.
    pub(crate) fn receive_footprint(&self, count: u32) -> u64 {
        (self.receive_size() as u64 + SLOT_OVERHEAD) * u64::from(count)
    }

    /// The data frames that the peer may send at the start.
    pub(crate) fn first_credits(&self) -> u32 {
        match (FIRST_RECEIVE_BYTES / self.receive_size().max(1)).max(2) {
            _ if self.io_mode == IoMode::ZeroCopy => 0,
            _ if self.shared => 1,
            few if !self.raw => self.recv_depth.min(few as u32),
            _ => self.recv_depth,
        }
    }

    pub(crate) fn receive_size(&self) -> usize {
        self.max_message as usize + overhead(self.raw) as usize
    }

    /// A power of two.
    pub(crate) fn copy_bytes(&self) -> usize {
        (self.send_capacity() * COPY_BYTES_PER_SLOT)
            .clamp(SZ_4K, SZ_64K)
            .next_power_of_two()
    }

    pub(crate) fn hello(&self) -> Hello {
        Hello {
            max_message: self.max_message,
            max_frame: self.framed().receive_size() as u32,
            credits: self.first_credits(),
            raw_rules: self.raw,
            close_notice: true,
            unpacked: self.io_mode == IoMode::ZeroCopy,
            purpose: self.purpose,
        }
    }

    fn fast_reg_pages(&self, limits: &Limits) -> u32 {
        let gathered =
            page_segments(limits).min(limits.send_segments.saturating_sub(HEAD_SEGMENTS));
        // UC cannot register.
        if (limits.iwarp || self.max_pages > gathered) && self.max_pages > 0 && !self.unreliable {
            self.region_pages(limits)
        } else {
            0
        }
    }

    fn region_pages(&self, limits: &Limits) -> u32 {
        // A bounce buffer can straddle one page more.
        (self.max_pages + u32::from(limits.bounces)).min(limits.pages_per_operation)
    }

    /// The most chunks in one of its buffers.
    pub(crate) fn chunks(&self, limits: &Limits) -> u32 {
        let segments = buffer_segments(limits, self.raw) as usize;
        Buffer::chunk_count(self.receive_size(), segments) as u32
    }

    fn send_segments(&self, limits: &Limits) -> u32 {
        // One more for the sender's header, and one for the wire's.
        let wanted = self.max_segments.max(self.chunks(limits) + 1) + u32::from(!self.raw);
        let pages = self.max_pages.min(page_segments(limits)) + HEAD_SEGMENTS;
        wanted.max(pages).min(limits.send_segments)
    }

    fn recv_segments(&self, limits: &Limits) -> u32 {
        let landing = (self.max_segments + u32::from(!self.raw)).min(limits.recv_segments);
        (self.chunks(limits)).max(landing * u32::from(self.io_mode == IoMode::ZeroCopy))
    }

    pub(crate) fn capacity(&self, limits: &Limits) -> Capacity {
        Capacity {
            unreliable: self.unreliable,
            sends: self.send_depth + u32::from(!self.raw),
            receives: self.receive_slots() as u32,
            send_segments: self.send_segments(limits),
            recv_segments: self.recv_segments(limits),
            prefixes: !self.raw,
            splits_reads: limits.provider.cuts_reads && !self.unreliable,
            page_lists: self.max_pages > 0,
            fast_reg_pages: self.fast_reg_pages(limits),
            grants: self.max_grants,
            grant_pages: self.region_pages(limits),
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

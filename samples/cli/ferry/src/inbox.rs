// SPDX-License-Identifier: GPL-2.0

//! Receive buffers that the adapter fills and the program then reads in place.

use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::{fmt, ptr, slice};

use rustix::io::retry_on_intr;

use crate::landing::INBOX_TAGS;
use crate::operation::Operation;
use crate::{
    ioctl, sys, Connection, Errno, Error, Event, Events, IoMode, Memory, Op, Reap, Result, Rights,
    Segment, State, Wire,
};

/// No two buffers share a cache line.
const ALIGNMENT: usize = 128;

/// Keeps the receives of an [`IoMode::ZeroCopy`] connection posted, and lends out the filled ones.
///
/// It must be its connection's only reader: a buffer whose event is reaped elsewhere is lost.
/// Dropping it does not disturb the connection, so its pages stay pinned until that is closed.
///
/// ```no_run
/// use ferry::{Config, Delivery, DialOptions, Event, Inbox, IoMode, Reap};
///
/// let config = Config { io_mode: IoMode::ZeroCopy, ..Config::default() };
/// let connection = DialOptions::new().config(config).connect("192.0.2.1:7471")?;
/// let (mut inbox, mut deliveries) = (Inbox::new(&connection)?, Vec::new());
/// loop {
///     inbox.reap(32, Reap::empty(), &mut deliveries)?;
///     for delivery in deliveries.drain(..) {
///         match delivery {
///             Delivery::Message(message) => println!("{:?}", &message[..]),
///             Delivery::Other(Event::End) => return Ok(()),
///             Delivery::Other(_) => {}
///         }
///     }
/// }
/// # Ok::<(), ferry::Error>(())
/// ```
#[derive(Debug)]
pub struct Inbox<'c> {
    connection: &'c Connection,
    size: u32,
    /// Its tags are this plus a place. It holds the handle of its first region, which is unique.
    first_tag: u64,
    /// By place, the buffers that the adapter has.
    posted: Vec<Option<Buffer>>,
    vacant: Vec<u16>,
    idle: Arc<Idle>,
    /// Whether a receive has been cancelled since the connection was last seen to live.
    was_cancelled: bool,
    events: Events,
    ops: Vec<Op<'static>>,
}

/// What [`Inbox::reap`] returns.
#[derive(Debug)]
pub enum Delivery {
    /// The peer sent this.
    Message(Message),
    /// The end of an operation of ours, a WRITE with an immediate value, or the peer's end.
    Other(Event<'static>),
}

/// The bytes of a message, where the adapter has put them. Dropping it, in any thread, gives the
/// buffer back to its [`Inbox`].
pub struct Message {
    /// Only `drop` takes it.
    buffer: Option<Buffer>,
    length: u32,
    immediate: Option<u32>,
    invalidated: Option<u32>,
}

/// The only claim to a range of a region that nothing else can name: it has no remote rights, and
/// `Connection::submit` refuses to let anything land in it.
#[derive(Debug)]
struct Buffer {
    block: Arc<Block>,
    offset: usize,
}

#[derive(Debug)]
struct Block {
    memory: Memory,
    handle: u32,
    /// Weak, since the idle buffers hold their blocks.
    idle: Weak<Idle>,
}

/// The buffers that neither the adapter nor the program has.
#[derive(Debug, Default)]
struct Idle(Mutex<Vec<Buffer>>);

impl Idle {
    fn lock(&self) -> MutexGuard<'_, Vec<Buffer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'c> Inbox<'c> {
    /// Pins and posts [`recv_depth`](crate::Config::recv_depth) buffers of
    /// [`max_message`](crate::Config::max_message) bytes. On a fixed connection, do so before
    /// connecting it.
    pub fn new(connection: &'c Connection) -> Result<Self> {
        let config = connection.status()?.config;
        if config.io_mode != IoMode::ZeroCopy {
            return Err(Error::new(Operation::Post, Errno::OPNOTSUPP));
        }
        let depth = u16::try_from(config.recv_depth).unwrap_or(u16::MAX);
        let mut inbox = Self {
            connection,
            size: config.max_message,
            first_tag: 0,
            posted: (0..depth).map(|_| None).collect(),
            vacant: (0..depth).collect(),
            idle: Arc::default(),
            was_cancelled: false,
            events: Events::new(depth.into(), 0),
            ops: Vec::new(),
        };
        let handle = inbox.add_block(depth.into())?;
        inbox.first_tag = *INBOX_TAGS.start() | (u64::from(handle) << u16::BITS);
        inbox.post()?;
        Ok(inbox)
    }

    /// Pins `count` more buffers, up to 1 GiB at a time, to stand in for those that you hold.
    pub fn grow(&mut self, count: usize) -> Result<()> {
        self.add_block(count).map(drop)
    }

    /// Whether you hold so many messages that some receives cannot be posted.
    pub fn is_short(&self) -> bool {
        self.idle.lock().len() < self.vacant.len()
    }

    /// Posts the buffers that have come back. A reap does that first, so call this only before you
    /// `poll`, or to have them posted sooner. A connection that has ended takes none, which is no
    /// error.
    pub fn post(&mut self) -> Result<()> {
        // One that drains would cancel them again, and keep `reap` spinning.
        self.was_cancelled = self.was_cancelled && self.has_ended();
        if self.was_cancelled {
            return Ok(());
        }
        let mut idle = self.idle.lock();
        loop {
            let pairs = idle.iter().rev().zip(self.vacant.iter().rev());
            self.ops.clear();
            self.ops.extend(pairs.map(|(buffer, &place)| {
                let room = Segment::in_region(buffer.block.handle, buffer.offset as u64, self.size);
                Op::receive(room).tag(self.first_tag | u64::from(place))
            }));
            if self.ops.is_empty() {
                return Ok(());
            }
            let file = self.connection.as_fd();
            match retry_on_intr(|| ioctl::submit(file, &self.ops, sys::FERRY_DONT_WAIT)) {
                Ok(taken) => {
                    for place in self.vacant.drain(self.vacant.len() - taken..).rev() {
                        self.posted[usize::from(place)] = idle.pop();
                    }
                }
                // Receives that are not ours hold the places.
                Err(Errno::AGAIN) => return Ok(()),
                // The reaps tell of that, after the messages that came before it.
                Err(_) if self.has_ended() => return Ok(()),
                Err(errno) => return Err(self.connection.error(Operation::Post, errno)),
            }
        }
    }

    /// Reaps as [`Connection::reap_with`] does, and adds from 1 to `most` deliveries to `deliveries`.
    ///
    /// If it would wait while you hold the buffers that a message needs, it fails with
    /// [`Errno::DEADLK`]. After a reset, reap until that fails, so that the cancelled receives are
    /// posted again before you connect.
    pub fn reap(&mut self, most: usize, how: Reap, deliveries: &mut Vec<Delivery>) -> Result<()> {
        let before = deliveries.len();
        while deliveries.len() == before {
            let posted = self.post();
            let is_stuck = posted.is_err() || (how.is_empty() && self.is_starved()?);
            let how = if is_stuck { how | Reap::DONT_WAIT } else { how };
            let most = most.clamp(1, self.events.slots.len());
            let slots = &mut self.events.slots[..most];
            let count = match self.connection.reap_into(slots, &mut [], how) {
                Err(error) if is_stuck && error.errno() == Errno::AGAIN => {
                    return posted.and(Err(Error::new(Operation::Receive, Errno::DEADLK)));
                }
                result => result?,
            };
            deliveries.extend((0..count).filter_map(|index| self.deliver(index)));
        }
        Ok(())
    }

    /// `None` for a receive that was cancelled.
    fn deliver(&mut self, index: usize) -> Option<Delivery> {
        let raw = &self.events.slots[index];
        let (event, place) = (Event::decode(raw, &[]), raw.tag as u16);
        let is_ours = matches!(event, Event::Received { .. } | Event::Written { .. })
            && raw.tag ^ u64::from(place) == self.first_tag;
        let posted = self.posted.get_mut(usize::from(place)).filter(|_| is_ours);
        let Some(buffer) = posted.and_then(Option::take) else {
            return Some(Delivery::Other(event));
        };
        self.vacant.push(place);
        if let Event::Received {
            result: Ok(length),
            immediate,
            invalidated,
            ..
        } = event
        {
            return Some(Delivery::Message(Message {
                buffer: Some(buffer),
                length: length.min(self.size),
                immediate,
                invalidated,
            }));
        }
        self.idle.lock().push(buffer);
        let is_written = matches!(event, Event::Written { .. });
        self.was_cancelled |= !is_written;
        is_written.then_some(Delivery::Other(event))
    }

    /// Returns its handle.
    fn add_block(&mut self, count: usize) -> Result<u32> {
        let stride = (self.size as usize).next_multiple_of(ALIGNMENT);
        let memory = Memory::new(count.saturating_mul(stride))?;
        let request = sys::ferry_region {
            flags: Rights::LOCAL_WRITE.bits(),
            ..Default::default()
        };
        let file = self.connection.as_fd();
        let handle = retry_on_intr(|| ioctl::register(file, &memory, 0..memory.size(), request))
            .map_err(|errno| self.connection.error(Operation::Register, errno))?
            .handle;
        let block = Arc::new(Block {
            memory,
            handle,
            idle: Arc::downgrade(&self.idle),
        });
        self.idle
            .lock()
            .extend((0..count).rev().map(|index| Buffer {
                block: block.clone(),
                offset: index * stride,
            }));
        Ok(handle)
    }

    fn has_ended(&self) -> bool {
        let state = self.connection.status().map(|status| status.state);
        matches!(state, Ok(State::Draining | State::Failed))
    }

    /// Whether too few receives are posted for the peer to send.
    fn is_starved(&self) -> Result<bool> {
        let posted = self.posted.len() - self.vacant.len();
        if posted > sys::FERRY_SPARE_RECEIVES as usize || self.vacant.is_empty() {
            return Ok(false);
        }
        let is_too_few = posted == 0 || self.connection.status()?.wire == Wire::Paced;
        Ok(is_too_few && self.is_short() && !self.has_ended())
    }
}

impl Message {
    /// The value that came with it.
    pub fn immediate(&self) -> Option<u32> {
        self.immediate
    }

    /// The key of ours that it invalidated.
    pub fn invalidated(&self) -> Option<u32> {
        self.invalidated
    }

    /// Shortens it, if it is longer.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length.try_into().unwrap_or(u32::MAX));
    }
}

impl Deref for Message {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let Some(Buffer { block, offset }) = &self.buffer else {
            return &[];
        };
        let start = ptr::with_exposed_provenance(block.memory.address() as usize + offset);
        // SAFETY: `length` lies within the buffer, which `block` keeps mapped. The adapter has given
        // it up: a receive ends once, and only this buffer's can have had the tag of its event.
        // Nothing else writes it (see `Buffer`), and it is posted again only after our `drop`.
        unsafe { slice::from_raw_parts(start, self.length as usize) }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if let Some(buffer) = self.buffer.take() {
            if let Some(idle) = buffer.block.idle.upgrade() {
                idle.lock().push(buffer);
            }
        }
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("length", &self.length)
            .field("immediate", &self.immediate)
            .finish_non_exhaustive()
    }
}

// SPDX-License-Identifier: GPL-2.0

//! A connection, and those of its calls that its [`Channel`] does not have.

use super::{
    poller::Poller,
    wait::{
        self,
        wait_for_peer, //
    },
    wait_for_link,
    Addresses,
    Endpoint,
    Owner,
    Peer,
    Place,
    ProgramError,
    Resources,
    Setup,
    Until,
    Watch, //
};
use crate::{
    error::SetupError,
    mem::{
        Domain,
        Grant, //
    },
    os::{
        deadline_in,
        Code, //
    },
    queue::{
        Channel,
        Failure,
        LinkState,
        Phase,
        Sent,
        State, //
    },
    verbs::{
        Action,
        Buffer,
        Operation,
        Pages,
        Payload,
        Region,
        RegionRange,
        Side,
        BATCH, //
    },
    wire::Pacer, //
};
use core::ops::{
    Deref,
    Range, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// A queue pair, as a reliable and ordered carrier of messages.
///
/// It dereferences to its [`Channel`], whose methods work in any context. Its own sleep, but for
/// [`Connection::poll`], [`Connection::watch`] and [`Connection::wake_watcher`].
pub struct Connection {
    pub(crate) resources: Arc<Resources>,
    pub(super) poller: Arc<Poller>,
    pub(super) setup: Arc<dyn Setup>,
    pub(crate) owner: Owner,
    pub(super) handler_code: Code,
    /// Whether the task that made it could wait for I/O to get memory.
    pub(super) may_start_io: bool,
    /// Whether a job that allocates for its dial is queued or running.
    pub(super) equipping: Atomic<bool>,
    /// Whether it will never call its owner again.
    pub(super) released: Atomic<bool>,
    /// Whether it has let go of its device.
    pub(super) freed: Atomic<bool>,
}

impl Deref for Connection {
    type Target = Channel;

    #[inline]
    fn deref(&self) -> &Channel {
        &self.resources.channel
    }
}

impl Connection {
    /// Does the tasklet's work here and now, and returns how many calls of the handler that made.
    ///
    /// It works in any context, and never waits: if another CPU is at that work, it returns 0. A hard
    /// interrupt must not loop on it, since the work may be under way beneath that interrupt.
    pub fn poll(&self) -> usize {
        self.poller.poll()
    }

    /// Begins to watch for the next call of the handler. Returns `None` if another task watches.
    ///
    /// Call it while you still hold the lock under which you found nothing to do, and then
    /// [`Watch::wait`] without that lock. That saves the switch to the tasklet and back.
    pub fn watch(&self) -> Option<Watch<'_>> {
        Watch::begin(&self.poller, Side::Receive)
    }

    /// Ends a [`Watch::wait`], for news that has come another way. It works in any context.
    pub fn wake_watcher(&self) {
        self.poller.batches.add(1, Relaxed);
        self.link.events.readers.wake_all();
    }

    /// Brings the counters up to date with the device: those of arrivals even while another CPU polls.
    pub(crate) fn count_completions(&self) {
        let (link, batches) = (&self.link, self.config().receive_buffers());
        let found = (0..batches)
            .take_while(|_| self.receiver.lock().collect(link, link.summary(), BATCH) > 0);
        // A poller that has just ended saw none of these, and no event would bring another.
        if found.count() > 0 || self.sender.lock().queue().in_flight() > 0 {
            self.poll();
        }
    }

    /// Ends all receives if one names the region of `range`, and with them the connection. Nothing else
    /// takes a receive back, and its key could come to name another region.
    pub(crate) fn stop_receives_into(&self, range: &RegionRange) {
        if !range.is_writable() || !self.receiver.lock().lands_in(range) {
            return;
        }
        // An earlier failure says more.
        self.link.update(|link| {
            if matches!(link.life.phase(), Phase::Connecting | Phase::Connected) {
                link.life.fail(Failure::Local);
            }
        });
        let is_flushing = |link: &LinkState| matches!(link.life.phase(), Phase::Flushing(_));
        (self.link.events.progress).wait_uninterruptible(None, || !self.link.read(is_flushing));
        // Those of an idle connection.
        drop(self.cancel_waiting_receives());
        self.link.events.schedule();
    }

    /// Ends its charge early, so that the owner's next connection need not wait for the worker to
    /// drop this one.
    pub(crate) fn refund_if_freed(&self) {
        if self.freed.load(Acquire) {
            self.resources.account.end();
        }
    }

    /// Allocates a buffer of up to `max_message` bytes to send from or to READ into, again and again.
    pub fn alloc_buffer(&self, size: usize) -> Result<Buffer> {
        let (claim, largest, segments) = self.resources.buffer_shape()?;
        let allocate = || Buffer::for_module(&claim, (size, largest), segments);
        match self.owner.program {
            Some(_) => Ok(self.resources.account.add_send_buffer(size, allocate)?),
            None => allocate(),
        }
    }

    /// Its domain. Fails with `ENOTCONN` until it has a device, and as it did once it has ended.
    pub fn domain(&self) -> Result<Domain> {
        self.resources.domain()
    }

    /// As [`Domain::register_pages`] in its domain. On iWARP it must be connected, and the
    /// registration waits its turn in the backlog.
    pub fn register_pages(
        &self,
        pages: &Arc<Pages>,
        range: Range<usize>,
        grant: &Grant,
    ) -> Result<Region, SetupError> {
        let domain = self.domain()?;
        if !domain.device().limits().iwarp {
            return domain.register_pages(pages, range, grant);
        }
        let region = domain.prepare_pages(pages, range, grant)?;
        for key in region.keys() {
            self.run(Action::Register.into(), key.clone().into(), 0)
                .result?;
            key.is_valid().then_some(()).ok_or(EIO)?;
        }
        Ok(region)
    }

    /// Waits until connecting has succeeded or failed. A signal ends the wait.
    pub fn wait_connected(&self) -> Result {
        wait_for_link(self, |link| match link.life.state() {
            State::Connecting | State::Draining => None,
            State::Idle => Some(Err(ENOTCONN)),
            State::Failed(failure) if !link.came_up_before(failure) => Some(Err(failure.errno())),
            _ => Some(Ok(())),
        })
    }

    /// Waits until the backlog has room, or fails as a send would. A signal ends the wait.
    pub fn wait_for_room(&self) -> Result {
        wait::wait_for_room(self, None)?;
        self.link.read(|link| link.life.check_sendable())
    }

    /// Waits for room, posts the operation and waits for its end. The handler does not hear of it, and
    /// the tag is 0. It allocates a few bytes.
    ///
    /// A signal or the time-out ends the wait for room, with `ERESTARTSYS` or `ETIME`. An operation
    /// that was accepted cannot be taken back, so from then on signals are ignored, and the time-out
    /// fails the connection with `ETIMEDOUT`. 0 is no time-out.
    pub fn run(&self, operation: Operation, payload: Payload, timeout_ms: u32) -> Sent {
        wait::run(self, operation, payload, deadline_in(timeout_ms))
    }

    /// Waits until the handler has had all earlier sends back. A signal ends the wait.
    ///
    /// Fails if any send has failed since the connection was last connected, and with `EPIPE` if a
    /// closed peer has discarded one. Success means that the peer has the data, unless that is a raw
    /// one on iWARP that serves no READs.
    pub fn flush(&self) -> Result {
        wait::flush(self)
    }

    /// As [`Channel::end_output`], and waits: first for the connection to come up, and then as `until`
    /// says. A signal ends the wait, and not the shutdown.
    pub fn shutdown(&self, until: Until) -> Result {
        // A failure is reported below, unless the end had arrived before it.
        if until != Until::Queued && self.wait_connected() == Err(ERESTARTSYS) {
            return Err(ERESTARTSYS);
        }
        self.end_output()?;
        match until {
            Until::Queued => Ok(()),
            Until::Arrived => wait_for_peer(self, Pacer::end_has_arrived),
            Until::Read => wait_for_peer(self, Pacer::peer_has_read),
        }
    }

    /// As [`Channel::close`], and then waits until the handler has been dropped.
    pub fn close_and_wait(&self) {
        self.close();
        self.wait_for_release(None);
    }

    /// Returns false if the time ran out.
    pub(super) fn wait_for_release(&self, deadline: Option<u64>) -> bool {
        self.link
            .events
            .progress
            .wait_uninterruptible(deadline, || self.released.load(Acquire))
    }

    /// What the peer of a fixed connection must know.
    pub fn endpoint(&self) -> Result<Endpoint> {
        self.setup.endpoint()
    }

    /// Connects an idle fixed connection to `peer`. On failure it is still idle.
    pub fn connect(&self, peer: &Peer) -> Result<(), SetupError> {
        self.setup.connect(peer)
    }

    /// Makes a fixed connection idle again, with the same queue pair number.
    ///
    /// Sends that have not ended fail with `ECANCELED`. Messages that have arrived are handed over.
    /// A signal ends the wait, and not the reset. Fails with `EOPNOTSUPP` where the device cannot
    /// connect a queue pair twice.
    pub fn reset(&self) -> Result {
        self.setup.reset()
    }

    /// Resets a programmed connection, and makes and connects a new far end.
    ///
    /// After a failure at any step but the first it is idle, and this may be called again. The first
    /// fails as [`Connection::reset`] does, and with `EBADFD` for another kind of connection.
    pub fn reconnect(&self) -> Result<(), ProgramError> {
        self.setup.reconnect()
    }

    /// Returns `None` for a fixed connection.
    pub fn addresses(&self) -> Option<Addresses> {
        self.setup.addresses()
    }

    pub(crate) fn place(&self) -> Place {
        let mut place = self.resources.binding.lock().place.clone();
        if let Some(addresses) = self.addresses() {
            (place.local, place.peer) = (addresses.local, addresses.peer);
        }
        place
    }

    /// Of its handler, and of its far end if it is programmed.
    pub(crate) fn code(&self) -> impl Iterator<Item = Code> {
        [Some(self.handler_code), self.setup.code()]
            .into_iter()
            .flatten()
    }
}

/// The owner's handle of a connection, which closes it when dropped. That works in any context.
pub struct OwnedConnection {
    pub(super) connection: Arc<Connection>,
    pub(super) detached: bool,
}

impl OwnedConnection {
    /// Lets the connection live until it is closed, its registration is dropped or, if it was made by
    /// address, it fails.
    pub fn detach(mut self) -> Arc<Connection> {
        self.detached = true;
        self.connection.clone()
    }
}

impl Deref for OwnedConnection {
    type Target = Arc<Connection>;

    fn deref(&self) -> &Arc<Connection> {
        &self.connection
    }
}

impl Drop for OwnedConnection {
    fn drop(&mut self) {
        if !self.detached {
            self.connection.close();
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Where a connection's tasklet and a file's readers and writers meet.
//!
//! A copy to or from userspace can block for ever, so it is made with the buffer taken out and no
//! lock held. The mailbox's lock is taken before the connection's.

use super::{
    quota::Charge,
    regions::Regions, //
};
use crate::{
    abi::encode::flag,
    os::chardev::{
        ERROR,
        HUNG_UP,
        INPUT_ENDED,
        READABLE,
        WRITABLE, //
    },
    Buffer,
    Config,
    Connection,
    Failure,
    Handler,
    ListenHandler,
    Parcel,
    Ring,
    Sent,
    State, //
};
use kernel::{
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_condvar,
        new_spinlock_irq,
        poll::PollCondVarBox,
        Arc,
        CondVar,
        SpinLockIrq,
        SpinLockIrqGuard, //
    }, //
};

/// The connection's tag for a `write`. Any other counts the tickets in [`Batches::submitted`] that
/// belong to the operation.
pub(super) const WRITTEN: u64 = 0;

/// Where a file's tasks sleep. Readers and writers are apart, so neither wakes for the other.
pub(super) struct Bells {
    pub(super) readable: PollCondVarBox,
    pub(super) writable: PollCondVarBox,
}

impl Bells {
    pub(super) fn new() -> Result<Arc<Self>> {
        let bells = Self {
            readable: PollCondVarBox::new(c"Bells::readable", static_lock_class!())?,
            writable: PollCondVarBox::new(c"Bells::writable", static_lock_class!())?,
        };
        Ok(Arc::new(bells, GFP_KERNEL_ACCOUNT)?)
    }

    pub(super) fn ring_all(&self) {
        self.readable.notify_all();
        self.writable.notify_all();
    }
}

impl ListenHandler for Bells {
    fn changed(&self) {
        self.readable.notify_all();
    }
}

/// An operation of a batch.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub(super) tag: u64,
    pub(super) len: u32,
    pub(super) quiet: bool,
    pub(super) result: Result,
}

/// Each ring has a place for every send that the connection holds.
pub(super) struct Batches {
    /// In the order of the connection's backlog.
    pub(super) submitted: Ring<Ticket>,
    /// Each keeps its part of [`Contents::send_room`] until it is reaped.
    pub(super) done: Ring<Ticket>,
    /// For the tickets of a bundle while it is filled. One submitter at a time takes it.
    pub(super) draft: Option<KVec<Ticket>>,
}

pub(super) struct Contents {
    pub(super) inbox: Ring<Parcel>,
    /// The messages in the inbox.
    pub(super) unread: usize,
    /// A reader has its turn. The others wait, since it may have to put something back.
    pub(super) reading: bool,
    /// Whether another reader, or a poller, waits for that.
    pub(super) reader_queued: bool,
    /// Send buffers, the last used first.
    pub(super) idle_buffers: Ring<Buffer>,
    /// How many more sends the connection has room for. A buffer is allocated on first need.
    pub(super) send_room: usize,
    /// How many wait on [`Mailbox::roomy`].
    pub(super) dozing_writers: u32,
    /// Made for the first batch.
    pub(super) batches: Option<Batches>,
}

impl Contents {
    pub(super) fn unreaped(&self) -> usize {
        self.batches
            .as_ref()
            .map_or(0, |batches| batches.done.len())
    }

    pub(super) fn keep_buffer(&mut self, buffer: Option<Buffer>) {
        if let Some(buffer) = buffer {
            // There is a place for every send buffer.
            drop(self.idle_buffers.push_front(buffer));
        }
    }

    pub(super) fn file_tickets(&mut self, tickets: impl IntoIterator<Item = Ticket>) {
        if let Some(batches) = &mut self.batches {
            for ticket in tickets {
                // There is a place for every send.
                let _ = batches.submitted.push_back(ticket);
            }
        }
    }

    /// Files the end of the oldest operation of a batch. Returns whether it waits to be reaped.
    fn finish_ticket(&mut self, result: Result) -> bool {
        let Some(Batches {
            submitted, done, ..
        }) = &mut self.batches
        else {
            return false;
        };
        let ticket = submitted
            .pop_front()
            .filter(|ticket| !ticket.quiet || result.is_err());
        ticket.is_some_and(|ticket| done.push_back(Ticket { result, ..ticket }).is_ok())
    }
}

/// What a connection costs its owner.
pub(super) struct Charges {
    pub(super) _own: Charge,
    /// A pool of receive buffers lives as long as any of its connections.
    pub(super) _shared: Option<Arc<Charge>>,
}

/// A connection's handler. It lives, and keeps the owner's quota, while the connection drains.
#[pin_data]
pub(super) struct Mailbox {
    #[pin]
    pub(super) contents: SpinLockIrq<Contents>,
    #[pin]
    pub(super) regions: Regions,
    pub(super) bells: Arc<Bells>,
    /// Whether this batch has brought something to read. Only the handler uses it.
    has_news: Atomic<bool>,
    /// Rung when the room reaches `plenty`, for writers that would rather not wake for each place.
    #[pin]
    pub(super) roomy: CondVar,
    pub(super) plenty: usize,
    pub(super) idle_timeout_ms: u32,
    _charges: Charges,
}

pub(super) type Locked<'a> = SpinLockIrqGuard<'a, Contents>;

/// Fails unless the connection is, or may yet be, carrying messages.
pub(super) fn check_alive(state: State) -> Result {
    match state {
        State::Idle => Err(ENOTCONN),
        State::Failed(failure) => Err(failure.errno()),
        State::Connecting | State::Connected | State::Draining => Ok(()),
    }
}

impl Mailbox {
    pub(super) fn new(
        config: &Config,
        idle_timeout_ms: u32,
        bells: Arc<Bells>,
        charges: Charges,
    ) -> Result<Arc<Self>> {
        let contents = Contents {
            inbox: Ring::with_capacity(config.receive_buffers())?,
            unread: 0,
            reading: false,
            reader_queued: false,
            idle_buffers: Ring::with_capacity(config.send_capacity())?,
            send_room: config.send_capacity(),
            dozing_writers: 0,
            batches: None,
        };
        let mailbox = pin_init!(Self {
            contents <- new_spinlock_irq!(contents, "Mailbox::contents"),
            regions <- Regions::new(),
            bells,
            has_news: Atomic::new(false),
            roomy <- new_condvar!(),
            plenty: config.backlog as usize / 2,
            idle_timeout_ms,
            _charges: charges,
        });
        Arc::pin_init(mailbox, GFP_KERNEL_ACCOUNT)
    }

    /// How many messages wait, the length of the first, and how many operations wait to be reaped.
    pub(super) fn waiting(&self) -> (usize, usize, usize) {
        let mut contents = self.contents.lock();
        let first = contents.inbox.get_mut(0).map_or(0, |parcel| parcel.len());
        (contents.unread, first, contents.unreaped())
    }

    /// Gives back places in the backlog, and unlocks.
    pub(super) fn give_room(&self, mut contents: Locked<'_>, places: usize) {
        let before = contents.send_room;
        contents.send_room += places;
        let reaches = |mark| (before + 1..=before + places).contains(&mark);
        let dozing = contents.dozing_writers > 0;
        drop(contents);
        if reaches(1) {
            self.bells.writable.notify_all();
        }
        if dozing && reaches(self.plenty) {
            self.roomy.notify_all();
        }
    }

    fn take_if_closed(&self, connection: &Connection) -> Option<Parcel> {
        connection
            .is_closed()
            .then(|| self.contents.lock().inbox.pop_front())?
    }

    pub(super) fn poll(&self, connection: &Connection) -> u32 {
        let mut contents = self.contents.lock();
        let flow = connection.flow();
        contents.reader_queued |= contents.reading;
        let has_news = flow.input_ended || !contents.inbox.is_empty() || contents.unreaped() > 0;
        let by_state = match flow.state {
            State::Connected => flag(contents.send_room > 0 || flow.output_ended, WRITABLE),
            State::Connecting | State::Draining => 0,
            State::Idle | State::Failed(Failure::Disconnected) => WRITABLE | HUNG_UP,
            State::Failed(_) => READABLE | WRITABLE | ERROR | HUNG_UP,
        };
        by_state
            | flag(has_news && !contents.reading, READABLE)
            | flag(flow.input_ended, INPUT_ENDED)
            | flag(flow.input_ended && flow.output_ended, HUNG_UP)
    }
}

impl Handler for Mailbox {
    fn received(&self, _connection: &Arc<Connection>, parcel: Parcel) {
        let mut contents = self.contents.lock();
        contents.reader_queued |= contents.reading;
        contents.unread += parcel.remaining();
        // The inbox has room for every receive buffer.
        drop(contents.inbox.push_back(parcel));
        self.has_news.store(true, Relaxed);
    }

    fn sent(&self, _connection: &Arc<Connection>, mut sent: Sent) {
        let mut contents = self.contents.lock();
        contents.keep_buffer(sent.payload.body.take());
        let to_reap = (0..sent.tag)
            .filter(|_| contents.finish_ticket(sent.result))
            .count();
        if to_reap > 0 {
            contents.reader_queued |= contents.reading;
            self.has_news.store(true, Relaxed);
        }
        // A submitter that waits for room must learn that only reaping can make some.
        let stuck = contents.send_room == 0 && to_reap > 0 && contents.unreaped() == to_reap;
        self.give_room(contents, sent.tag.max(1) as usize - to_reap);
        if stuck {
            self.bells.writable.notify_all();
        }
    }

    fn batch_ended(&self, _connection: &Arc<Connection>) {
        // Even if the inbox was not empty: edge-triggered pollers of sockets and pipes count on that.
        if self.has_news.load(Relaxed) {
            self.has_news.store(false, Relaxed);
            self.bells.readable.notify_all();
        }
    }

    fn state_changed(&self, connection: &Arc<Connection>) {
        while let Some(unread) = self.take_if_closed(connection) {
            connection.recycle(unread);
        }
        // A task that saw the old state holds the lock until it sleeps.
        let mut contents = self.contents.lock();
        contents.reader_queued |= contents.reading;
        drop(contents);
        self.bells.ring_all();
    }
}

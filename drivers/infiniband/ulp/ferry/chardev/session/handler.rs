// SPDX-License-Identifier: GPL-2.0

//! The handler of a file's session, which keeps the ledger and wakes those who wait.

use super::ledger::{
    Ledger,
    Progress, //
};
use crate::{
    abi::encode::flag,
    chardev::regions::RegionTable,
    mem::{
        Charge,
        Usage, //
    },
    os::{
        chardev::{
            READABLE,
            WRITABLE, //
        },
        PollQueue,
        WaitQueue, //
    },
    Action,
    News,
    Path,
    Payload,
    Sent,
    Session,
    SessionConfig,
    SessionHandler,
    SessionState,
    SetupError, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
    task::Kuid, //
};

/// The tags that a path gets: of what the program has submitted, and of the empty READ behind it.
pub(super) const SUBMITTED: u64 = 0;
const PROOF: u64 = 1;

/// The most bytes that WRITEs of plain memory may hold in buffers.
pub(super) fn copy_limit(config: &SessionConfig) -> usize {
    4 * (config.path.max_message as usize).next_power_of_two()
}

/// The ledger, and who waits for it.
#[derive(Default)]
pub(super) struct Books {
    pub(super) ledger: Ledger,
    /// Path 0 had no room for an operation, and there has been no news since.
    pub(super) stalled: bool,
    /// A poller has been told that there is no room.
    pub(super) room_wanted: bool,
    /// A task is copying outcomes.
    pub(super) reaping: bool,
    /// Another has found that.
    pub(super) contended: bool,
}

impl Books {
    /// Whether the ledger lets every call go on, if only to fail.
    pub(super) fn has_room(&self) -> bool {
        match self.ledger.check_order() {
            Ok(()) => !self.stalled && !self.ledger.is_full(),
            Err(error) => error != EAGAIN,
        }
    }

    /// Returns whether there is an outcome to reap.
    pub(super) fn advance(&mut self, session: &Session) -> bool {
        // This comes first, since nothing is confirmed after a failure, or by a peer that has closed.
        let flow = session.flow();
        let failure = match flow.state {
            SessionState::Failed(failure) => Some(failure.errno()),
            _ => flow.peer_closed.then_some(EPIPE),
        };
        let confirmed = session.confirmed();
        self.ledger.advance(Progress { confirmed, failure })
    }
}

/// It lives while a closed session lingers, and so keeps the charge and the regions that are needed.
#[pin_data]
pub(in crate::chardev) struct SessionEvents {
    #[pin]
    pub(in crate::chardev) regions: RegionTable,
    pub(super) pollers: Arc<PollQueue>,
    #[pin]
    books: SpinLockIrq<Books>,
    /// False only while the books have nothing, which spares `write` and `read` their lock.
    in_use: Atomic<bool>,
    /// The session has failed, and tells no more news.
    pub(super) is_over: Atomic<bool>,
    /// How many times there has been news.
    news: Atomic<u64>,
    #[pin]
    waiters: WaitQueue,
    _charge: Charge,
}

impl SessionEvents {
    /// Charges `owner` for a session of a resolved `config`, and of its paths only for the one in
    /// [`crate::conn::Parent::reserve`].
    pub(in crate::chardev) fn new(
        owner: Kuid,
        config: &SessionConfig,
        pollers: Arc<PollQueue>,
    ) -> Result<Arc<Self>, SetupError> {
        let places = config.path.send_capacity();
        let own_bytes = places * Ledger::ENTRY_SIZE + copy_limit(config);
        let usage = Usage {
            connections: 1,
            buffer_bytes: config.footprint() + config.path.first_footprint() + own_bytes as u64,
            ..Usage::default()
        };
        let charge = Charge::new(owner, usage)?;
        let books = Books {
            ledger: Ledger::new(places)?,
            ..Books::default()
        };
        let this = pin_init!(Self {
            regions <- RegionTable::new(),
            pollers,
            books <- new_spinlock_irq!(books, "SessionEvents::books"),
            in_use: Atomic::new(false),
            is_over: Atomic::new(false),
            news: Atomic::new(0),
            waiters <- WaitQueue::new(),
            _charge: charge,
        });
        Ok(Arc::pin_init(this, GFP_KERNEL_ACCOUNT)?)
    }

    #[inline(always)]
    pub(super) fn has_books(&self) -> bool {
        self.in_use.load(Relaxed)
    }

    pub(super) fn with_books<T>(&self, work: impl FnOnce(&mut Books) -> T) -> T {
        let mut books = self.books.lock();
        // Whatever `work` starts may end on another CPU before it returns.
        self.in_use.store(true, Relaxed);
        let result = work(&mut books);
        let in_use = books.stalled || books.room_wanted || !books.ledger.is_empty();
        self.in_use.store(in_use, Relaxed);
        result
    }

    /// As [`SessionEvents::with_books`]. Pollers hear of room after an `EAGAIN`, however soon it comes.
    pub(super) fn ask_books<T>(&self, ask: impl FnOnce(&mut Books) -> Result<T>) -> Result<T> {
        self.with_books(|books| {
            ask(books).inspect_err(|&error| books.room_wanted |= error == EAGAIN)
        })
    }

    /// Repeats `attempt` after each news, for as long as it gives `None`. Fails with `ETIME` at
    /// `deadline`, and with `ERESTARTSYS` on a signal.
    pub(super) fn retry<T>(
        &self,
        deadline: Option<u64>,
        mut attempt: impl FnMut() -> Option<Result<T>>,
    ) -> Result<T> {
        loop {
            let seen = self.news.load(Acquire);
            if let Some(result) = attempt() {
                return result;
            }
            (self.waiters).wait(deadline, || self.news.load(Relaxed) != seen)?;
        }
    }

    /// Wakes the calls that wait, and those pollers who ask about `events`.
    pub(super) fn announce(&self, events: u32) {
        self.news.add(1, Relaxed);
        self.waiters.wake_all();
        if events != 0 {
            self.pollers.wake(events);
        }
    }

    /// Brings the books up to date, and returns what pollers must hear of them.
    pub(super) fn review(&self, session: &Session, path_has_news: bool) -> u32 {
        self.with_books(|books| {
            books.stalled &= !path_has_news;
            books.ledger.seek_proof(|id| ask_for_proof(session, id));
            let has_outcome = books.advance(session);
            let has_room = books.room_wanted && books.has_room();
            books.room_wanted &= !has_room;
            flag(has_outcome, READABLE) | flag(has_room, WRITABLE)
        })
    }
}

fn ask_for_proof(session: &Session, path_id: u64) -> Result {
    let path = session.path(0).filter(|path| path.id() == path_id);
    let path = path.ok_or(ENOTCONN)?;
    path.queue(PROOF, Action::EMPTY_READ.into(), Payload::default())?;
    path.post_queued();
    Ok(())
}

impl SessionHandler for SessionEvents {
    fn changed(&self, session: &Session, news: News) {
        if news.state && matches!(session.flow().state, SessionState::Failed(_)) {
            self.is_over.store(true, Relaxed);
        }
        let mut events = flag(news.readable, READABLE) | flag(news.room, WRITABLE);
        if self.has_books() {
            events |= self.review(session, news.room || news.state);
        }
        self.announce(events);
        if news.state {
            self.pollers.wake_all();
        }
    }

    fn ended(&self, _session: &Session, _path: &Arc<Path>, sent: Sent) {
        // The books stay in use, so that `changed` tells of this.
        let ledger = &mut self.books.lock().ledger;
        match sent.tag {
            PROOF => ledger.proof_came_back(sent.result),
            _ => ledger.came_back(sent.result),
        }
    }
}

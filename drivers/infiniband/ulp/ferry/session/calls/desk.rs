// SPDX-License-Identifier: GPL-2.0

//! Where a server attends to one caller: its ledger, and which of its workers run.
//!
//! Workers are woken one at a time. The one that takes a call wakes the next if more wait, so a
//! service that does not sleep runs a whole batch on one worker, with one doorbell for the replies.

use super::{
    ledger::{
        Job,
        Ledger,
        Offer, //
    },
    stream,
    wire::{
        Reply,
        Terms, //
    }, //
};
use crate::{
    os::{
        WaitQueue,
        WorkQueue,
        Worker, //
    },
    Action,
    Message,
    News,
    Path,
    Payload,
    Refused,
    Ring,
    Sent,
    Session,
    SessionHandler, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
    workqueue::new_delayed_work, //
};

pub(super) struct Seat {
    pub(super) worker: Arc<Worker>,
    wait: Pin<KBox<WaitQueue>>,
}

struct State {
    ledger: Ledger,
    /// Workers that neither run nor have been woken.
    idle: Ring<usize>,
    /// A worker has been woken and has not begun. It will ring the doorbell.
    has_relief: bool,
    /// Each worker's operation, once it has ended.
    ended: KVVec<Option<Sent>>,
    /// Changes whenever a path that was full is worth another try.
    turn: u64,
}

/// What a worker does next.
pub(super) enum Next {
    Run(Job),
    Rest,
    /// The desk is closed, and this worker is the last.
    Finish,
}

#[pin_data]
pub(super) struct Desk {
    pub(super) terms: Terms,
    pub(super) seats: KVVec<Seat>,
    #[pin]
    state: SpinLockIrq<State>,
}

impl Desk {
    /// Nothing runs until the owner has started the workers and woken the first. Sleeps.
    pub(super) fn new(
        terms: Terms,
        workers: usize,
        queue: &'static WorkQueue,
    ) -> Result<Arc<Self>> {
        let mut seats = KVVec::with_capacity(workers, GFP_KERNEL_ACCOUNT)?;
        let mut state = State {
            ledger: Ledger::new(terms)?,
            idle: Ring::with_capacity(workers)?,
            has_relief: true,
            ended: KVVec::with_capacity(workers, GFP_KERNEL_ACCOUNT)?,
            turn: 0,
        };
        for _ in 0..workers {
            let seat = Seat {
                worker: Worker::new(queue, new_delayed_work!("Desk::worker"))?,
                wait: KBox::pin_init(WaitQueue::new(), GFP_KERNEL_ACCOUNT)?,
            };
            seats.push(seat, GFP_KERNEL_ACCOUNT)?;
            state.ended.push(None, GFP_KERNEL_ACCOUNT)?;
        }
        for worker in 1..workers {
            let _ = state.idle.push_back(worker);
        }
        let desk = pin_init!(Self {
            terms,
            seats,
            state <- new_spinlock_irq!(state, "Desk::state"),
        });
        Arc::pin_init(desk, GFP_KERNEL_ACCOUNT)
    }

    fn summon(&self, state: &mut State) {
        if state.has_relief {
            return;
        }
        if let Some(seat) = state.idle.pop_front().and_then(|idle| self.seats.get(idle)) {
            state.has_relief = true;
            seat.worker.wake();
        }
    }

    fn rouse(&self, worker: Option<usize>) {
        if let Some(seat) = worker.and_then(|worker| self.seats.get(worker)) {
            seat.wait.wake_all();
        }
    }

    fn rouse_all(&self) {
        self.seats.iter().for_each(|seat| seat.wait.wake_all());
    }

    /// Changes the state, sends what can go, and finds a worker for what waits.
    fn update(&self, session: &Session, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.ledger.advance(session);
        if state.ledger.has_ready() {
            self.summon(&mut state);
        }
        let is_unposted = mem::take(&mut state.ledger.is_unposted);
        drop(state);
        if is_unposted {
            session.post_queued();
        }
    }

    /// Cancels all calls. The last worker to return then gets [`Next::Finish`].
    pub(super) fn close(&self, session: &Session) {
        self.update(session, |state| {
            if !state.ledger.is_closed {
                state.ledger.close();
                self.summon(state);
            }
        });
        self.rouse_all();
    }

    /// The caller waits for no reply now. If it could keep the session lingering, it would escape the
    /// limit on callers.
    fn fail(&self, session: &Session) {
        session.abort();
        self.close(session);
    }

    /// For a worker that has been woken, or that has `finished` a call.
    pub(super) fn next(
        &self,
        session: &Session,
        worker: usize,
        finished: Option<(Job, Reply)>,
    ) -> Next {
        let mut state = self.state.lock();
        match finished {
            Some((job, reply)) => state.ledger.finish(job, reply),
            None => state.has_relief = false,
        }
        state.ledger.advance(session);
        let next = match state.ledger.begin(worker) {
            Some(job) => Next::Run(job),
            None => {
                let _ = state.idle.push_front(worker);
                match state.ledger.is_closed && state.idle.is_full() {
                    true => Next::Finish,
                    false => Next::Rest,
                }
            }
        };
        // If the next call sleeps, the relief gets the CPU and sends what is queued.
        let may_leave = state.has_relief && matches!(next, Next::Run(_));
        if state.ledger.has_ready() {
            self.summon(&mut state);
        }
        let must_post = !may_leave && mem::take(&mut state.ledger.is_unposted);
        drop(state);
        if must_post {
            session.post_queued();
        }
        next
    }

    /// Sleeps until `look` finds something. Fails with `ETIME` at `deadline`.
    fn wait<T>(
        &self,
        worker: usize,
        deadline: Option<u64>,
        mut look: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        let (seat, mut found) = (self.seats.get(worker).ok_or(EINVAL)?, None);
        // A worker gets no signals, and unlike an uninterruptible wait this one may last.
        seat.wait.wait_killable(deadline, || {
            found = look(&mut self.state.lock());
            found.is_some()
        })?;
        found.ok_or(EINVAL)
    }

    pub(super) fn is_cancelled(&self, place: u16) -> bool {
        self.state.lock().ledger.is_cancelled(place)
    }

    /// Whether the call was cancelled before `deadline`. Sleeps.
    pub(super) fn wait_for_cancellation(&self, worker: usize, place: u16, deadline: u64) -> bool {
        let look = |state: &mut State| state.ledger.is_cancelled(place).then_some(());
        self.wait(worker, Some(deadline), look).is_ok()
    }

    /// As [`Ledger::take_offer`], and sleeps until there is one.
    pub(super) fn take_offer(&self, worker: usize, place: u16, failed: u32) -> Result<Offer> {
        let look = |state: &mut State| state.ledger.take_offer(place, failed).transpose();
        self.wait(worker, None, look)?
    }

    pub(super) fn put_offer(&self, session: &Session, place: u16) {
        self.update(session, |state| state.ledger.put_offer(place));
    }

    /// Runs one operation, and sleeps until `payload` is back. `ENOTCONN` if the path was lost.
    pub(super) fn operate(
        &self,
        worker: usize,
        path: &Path,
        action: Action,
        payload: &mut Payload,
    ) -> Result {
        loop {
            let turn = self.state.lock().turn;
            match path.queue(worker as u64, action.into(), mem::take(payload)) {
                Ok(()) => break,
                Err(Refused {
                    error,
                    payload: back,
                }) => {
                    *payload = back;
                    (error == EAGAIN).then_some(()).ok_or(error)?;
                }
            }
            path.post_queued();
            self.wait(worker, None, |state| match state.ledger.is_closed {
                true => Some(Err(ECANCELED)),
                false => (state.turn != turn).then_some(Ok(())),
            })??;
        }
        path.post_queued();
        let sent = self.wait(worker, None, |state| state.ended.get_mut(worker)?.take())?;
        *payload = sent.payload;
        sent.result.map_err(|_| ENOTCONN)
    }
}

impl SessionHandler for Desk {
    fn changed(&self, session: &Session, news: News) {
        let receive = |message: &Message<'_>| {
            let cancelled = self.state.lock().ledger.receive(message);
            cancelled.map(|worker| self.rouse(worker))
        };
        if stream::read(session, news, receive).is_err() {
            self.fail(session);
        } else if news.room || news.state {
            self.update(session, |state| state.turn = state.turn.wrapping_add(1));
            self.rouse_all();
        } else if news.readable {
            self.update(session, |_| ());
        }
    }

    fn aside(&self, session: &Session, path: &Arc<Path>, bytes: &[u8]) {
        let offered = self.state.lock().ledger.offer(path, bytes);
        match offered {
            Ok(worker) => self.rouse(worker),
            Err(_) => self.fail(session),
        }
    }

    fn ended(&self, _: &Session, _: &Arc<Path>, sent: Sent) {
        let worker = sent.tag as usize;
        if let Some(ended) = self.state.lock().ended.get_mut(worker) {
            *ended = Some(sent);
        }
        self.rouse(Some(worker));
    }
}

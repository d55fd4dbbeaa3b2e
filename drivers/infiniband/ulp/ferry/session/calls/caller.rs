// SPDX-License-Identifier: GPL-2.0

//! The client's end of calls: its handle, its callbacks and its end.

use super::{
    outgoing::{
        slot_of,
        Done,
        Outgoing, //
    },
    slot::NEVER,
    stream,
    wire::Terms,
    Call,
    CallConfig,
    CallId,
    Ended,
    Ran, //
};
use crate::{
    os::{
        deadline_in,
        now_ms,
        WaitQueue,
        WorkQueue,
        WorkTarget,
        Worker, //
    },
    Attachment,
    Client,
    Dependent,
    Dial,
    Field,
    Message,
    NetNamespace,
    News,
    OwnedSession,
    Path,
    Payload,
    Refused,
    Sent,
    Session,
    SessionHandler,
    SetupError, //
};
use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
    workqueue::new_delayed_work, //
};

pub(super) static WORKERS: WorkQueue = WorkQueue::new();

/// Hears of the calls that [`Caller::start`] and [`Caller::queue`] have accepted.
///
/// It is called in atomic context, one call at a time, with no lock of Ferry's held, and never from
/// within a method of the caller. `()` is a handler that does nothing.
pub trait CallHandler: Send + Sync {
    /// Comes once for each call, maybe before `start` has returned. The call's slot is free again.
    fn ended(&self, caller: &Caller, ended: Ended<'_>);

    /// Follows an `EAGAIN`, when a slot has become free.
    fn has_room(&self, _caller: &Caller) {}
}

impl CallHandler for () {
    fn ended(&self, _: &Caller, _: Ended<'_>) {}
}

/// All that a callback needs. Whoever has taken it from the state hands calls back.
struct Courier {
    // Fields are dropped in this order.
    handler: Arc<dyn CallHandler>,
    _attachment: Attachment,
    caller: Arc<Caller>,
    spare: KVVec<u8>,
}

struct State {
    calls: Outgoing,
    courier: Option<KBox<Courier>>,
    wants_room: bool,
    /// The handler has been dropped.
    has_finished: bool,
}

impl State {
    fn has_callback_due(&self) -> bool {
        self.calls.has_done() || (self.wants_room && self.calls.has_room())
    }
}

/// What the session knows of a caller.
#[pin_data]
struct Core {
    #[pin]
    state: SpinLockIrq<State>,
    /// For tasks that want a slot, or the end.
    #[pin]
    changed: WaitQueue,
    /// One for each slot, so that a reply wakes only its own task.
    tasks: KVVec<Pin<KBox<WaitQueue>>>,
    /// For deadlines, for callbacks that no message brings, and for the end.
    worker: Arc<Worker>,
}

impl Core {
    fn new(terms: Terms) -> Result<Arc<Self>> {
        let mut tasks = KVVec::with_capacity(terms.depth as usize, GFP_KERNEL_ACCOUNT)?;
        for _ in 0..terms.depth {
            let queue = KBox::pin_init(WaitQueue::new(), GFP_KERNEL_ACCOUNT)?;
            tasks.push(queue, GFP_KERNEL_ACCOUNT)?;
        }
        let state = State {
            calls: Outgoing::new(terms)?,
            courier: None,
            wants_room: false,
            has_finished: false,
        };
        let worker = Worker::new(&WORKERS, new_delayed_work!("Caller::worker"))?;
        let core = pin_init!(Self {
            state <- new_spinlock_irq!(state, "Caller::state"),
            changed <- WaitQueue::new(),
            tasks,
            worker,
        });
        Arc::pin_init(core, GFP_KERNEL_ACCOUNT)
    }

    /// Changes the state for the owner, and leaves the callbacks that result to the worker.
    fn update<R>(&self, session: &Session, post: bool, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let alarm = state.calls.alarm;
        let result = change(&mut state);
        state.calls.advance(session);
        let is_due = state.has_callback_due() || state.calls.is_over();
        let needs_worker = state.calls.alarm < alarm || (is_due && state.courier.is_some());
        let doorbell = post.then(|| state.calls.doorbell());
        drop(state);
        if let Some(doorbell) = doorbell {
            doorbell(session);
        }
        if needs_worker {
            self.worker.wake();
        }
        result
    }

    /// Grants come back as the session closes its paths. To cut those would lose its farewell.
    fn fail(&self, session: &Session, error: Error) {
        // First, or the calls might end with the error of an aborted session.
        self.update(session, false, |state| state.calls.close(error));
        if error == EPROTO {
            session.abort();
        }
    }

    /// Sends what can go, and hands back what has ended unless another CPU is at that.
    fn progress(&self, session: &Session) {
        let mut state = self.state.lock();
        let alarm = state.calls.alarm;
        state.calls.advance(session);
        if state.calls.alarm < alarm {
            self.worker.wake();
        }
        let doorbell = state.calls.doorbell();
        if let Some(mut courier) = state.courier.take() {
            let Courier {
                handler,
                caller,
                spare,
                ..
            } = &mut *courier;
            // Calls that a handler starts can end as fast as it takes them.
            let mut budget = 0..self.tasks.len();
            while state.has_callback_due() && budget.next().is_some() {
                let done = state.calls.next_done(spare);
                state.wants_room &= done.is_some();
                drop(state);
                match done {
                    Some(Done::ForHandler(ended)) => handler.ended(caller, ended),
                    Some(Done::ForTask(slot)) => {
                        self.tasks.get(slot).inspect(|task| task.wake_all());
                    }
                    None => handler.has_room(caller),
                }
                state = self.state.lock();
            }
            state.courier = Some(courier);
            if state.calls.is_over() || state.has_callback_due() {
                self.worker.wake();
            }
        }
        drop(state);
        doorbell(session);
        self.changed.wake_all();
    }
}

impl SessionHandler for Core {
    fn changed(&self, session: &Session, news: News) {
        let receive = |message: &Message<'_>| self.state.lock().calls.receive(message);
        if let Err(error) = stream::read(session, news, receive) {
            self.fail(session, error);
        }
        self.progress(session);
    }

    fn aside(&self, session: &Session, _: &Arc<Path>, _: &[u8]) {
        self.fail(session, EPROTO);
    }

    fn ended(&self, _: &Session, _: &Arc<Path>, sent: Sent) {
        self.state.lock().calls.grant_ended(sent);
    }
}

/// Makes calls to one [`crate::CallServer`], which runs each at most once whatever paths fail.
///
/// A method works in any context and does not allocate, unless it says that it sleeps. Drop the last
/// reference only where you may sleep.
pub struct Caller {
    core: Arc<Core>,
    session: Arc<Session>,
    config: CallConfig,
}

impl Caller {
    /// Dials a server, and sleeps until that has accepted.
    ///
    /// `dial` must have no private data. A peer that accepts but serves no calls gives `EPROTO`.
    pub fn connect(
        client: &Client,
        net: &NetNamespace,
        dial: &Dial<'_>,
        config: &CallConfig,
        handler: Arc<dyn CallHandler>,
    ) -> Result<OwnedCaller, SetupError> {
        if !dial.private_data.is_empty() {
            return Err(Field::PrivateData.error(EINVAL));
        }
        let config = config.resolve()?;
        let asked = config.terms();
        let core = Core::new(asked)?;
        let dial = Dial {
            private_data: &asked.encode(),
            ..*dial
        };
        let session = OwnedSession::dial(client, net, &dial, &config.session, core.clone())?;
        session.wait_connected()?;
        let terms = Terms::decode(&session.addresses().private_data).ok_or(EPROTO)?;
        let terms = asked.meet(terms);
        let caller = Self {
            core: core.clone(),
            session: Arc::clone(&session),
            config: CallConfig {
                max_body: terms.max_body,
                max_bulk: terms.max_bulk,
                max_inline: terms.max_inline,
                ..config
            },
        };
        let caller = Arc::new(caller, GFP_KERNEL_ACCOUNT)?;
        let keeper = Arc::new(Keeper(caller.clone()), GFP_KERNEL_ACCOUNT)?;
        let courier = Courier {
            spare: KVVec::from_elem(0, asked.max_body as usize, GFP_KERNEL_ACCOUNT)?,
            _attachment: client.attach(net, keeper.clone(), &*handler)?,
            handler,
            caller: caller.clone(),
        };
        let courier = KBox::new(courier, GFP_KERNEL_ACCOUNT)?;
        core.worker.start(keeper);
        core.update(&session.detach(), false, |state| {
            state.calls.agree(terms);
            state.courier = Some(courier);
        });
        Ok(OwnedCaller(caller))
    }

    /// With the defaults filled in, and the sizes of a call lowered to the server's.
    pub fn config(&self) -> &CallConfig {
        &self.config
    }

    /// For its routes and its counters. Reading or writing it breaks the calls.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Starts a call, which will end in [`CallHandler::ended`].
    ///
    /// It fails with `EAGAIN` only while [`CallConfig::depth`] calls have not ended, and else with
    /// `EMSGSIZE` for a request or pages that are too large, `EINVAL` for an empty list, `EACCES` for
    /// pages that cannot go that way, `ECANCELED` after closing, or the session's failure.
    pub fn start(&self, call: Call<'_>) -> Result<CallId, Refused> {
        self.submit(call, true)
    }

    /// As [`Caller::start`], but leaves the doorbell to [`Caller::post_queued`].
    pub fn queue(&self, call: Call<'_>) -> Result<CallId, Refused> {
        self.submit(call, false)
    }

    /// Sends the calls that were queued, in as few frames as can be.
    pub fn post_queued(&self) {
        self.core.update(&self.session, true, |_| ());
    }

    #[inline]
    fn submit(&self, mut call: Call<'_>, post: bool) -> Result<CallId, Refused> {
        let deadline = deadline_in(call.timeout_ms).unwrap_or(NEVER);
        let admitted = self.core.update(&self.session, post, |state| {
            let admitted = state.calls.admit(&mut call, deadline, false);
            state.wants_room |= admitted == Err(EAGAIN);
            admitted
        });
        admitted.map_err(|error| Refused {
            error,
            payload: Payload {
                pages: call.bulk.map(|(_, pages)| pages),
                ..Payload::default()
            },
        })
    }

    /// Makes a call and sleeps until it has ended, if need be for a slot first. It does not allocate.
    ///
    /// A fatal signal gives the call up with `EINTR`. A reply that `reply` cannot hold is `EMSGSIZE`.
    pub fn call<'a>(&self, mut call: Call<'_>, reply: &'a mut [u8]) -> Ended<'a> {
        self.call_into(&mut call, reply)
            .unwrap_or_else(|error| Ended {
                tag: call.tag,
                result: Err(error),
                ran: Ran::No,
                pages: call.bulk.map(|(_, pages)| pages),
                moved: 0,
            })
    }

    fn call_into<'a>(&self, call: &mut Call<'_>, reply: &'a mut [u8]) -> Result<Ended<'a>> {
        let (core, session, deadline) = (&self.core, &self.session, deadline_in(call.timeout_ms));
        let id = loop {
            let admit =
                |state: &mut State| state.calls.admit(call, deadline.unwrap_or(NEVER), true);
            match core.update(session, true, admit) {
                Err(EAGAIN) => core.changed.wait_killable(deadline, || {
                    let calls = &core.state.lock().calls;
                    calls.has_room() || calls.closed.is_some()
                })?,
                admitted => break admitted?,
            }
        };
        let task = core.tasks.get(usize::from(slot_of(id.0))).ok_or(EINVAL)?;
        let is_released = || core.state.lock().calls.is_released(id);
        if let Err(error) = task.wait_killable(None, is_released) {
            core.update(session, true, |state| state.calls.cancel(id, error));
            task.wait_uninterruptible(None, is_released);
        }
        let ended = core.update(session, true, |state| state.calls.collect(id, reply));
        core.changed.wake_all();
        ended.ok_or(EINVAL)
    }

    /// Gives a call up, unless it has ended. It ends at once, or within about 1 s if its pages are granted.
    pub fn cancel(&self, id: CallId) {
        let cancel = |state: &mut State| state.calls.cancel(id, ECANCELED);
        self.core.update(&self.session, true, cancel);
    }

    /// Takes no more calls, cancels those that it has, and then closes the session.
    pub fn close(&self) {
        let close = |state: &mut State| state.calls.close(ECANCELED);
        self.core.update(&self.session, true, close);
        self.core.changed.wake_all();
    }

    /// Closes it, and sleeps until every call has ended and the handler has been dropped.
    pub fn close_and_wait(&self) {
        self.close();
        let has_finished = || self.core.state.lock().has_finished;
        self.core.changed.wait_uninterruptible(None, has_finished);
    }
}

/// Keeps a caller's deadlines, and sees to its end.
struct Keeper(Arc<Caller>);

impl WorkTarget for Keeper {
    fn run(&self) {
        let Caller { core, session, .. } = &*self.0;
        core.state.lock().calls.expire(now_ms());
        core.progress(session);
        let mut state = core.state.lock();
        if !state.calls.is_over() {
            if state.calls.alarm != NEVER {
                core.worker.wake_at(state.calls.alarm);
            }
            return;
        }
        // Another CPU that has it wakes the worker again.
        let Some(courier) = state.courier.take() else {
            return;
        };
        drop(state);
        session.close();
        core.worker.stop();
        drop(courier);
        core.state.lock().has_finished = true;
        core.changed.wake_all();
    }
}

impl Dependent for Keeper {
    fn close(&self) {
        self.0.close();
    }

    fn abort(&self) {
        self.0.close();
        self.0.session.abort();
    }
}

/// A [`Caller`] that does [`Caller::close_and_wait`] when it is dropped, which sleeps.
pub struct OwnedCaller(Arc<Caller>);

impl Deref for OwnedCaller {
    type Target = Arc<Caller>;

    fn deref(&self) -> &Arc<Caller> {
        &self.0
    }
}

impl Drop for OwnedCaller {
    fn drop(&mut self) {
        self.0.close_and_wait();
    }
}

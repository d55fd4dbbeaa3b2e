// SPDX-License-Identifier: GPL-2.0

//! A session's worker, which keeps time, has its paths seen to, and ends it.
//!
//! It looks at the state and does what is due, so waking it too often does no harm.

use super::{
    exchange::Outage,
    heartbeat::beat,
    paths::Paths,
    route::Route,
    session::SESSIONS,
    shared::TICK_MS,
    News,
    Session,
    SessionConfig,
    SessionFailure,
    SessionHandler,
    SessionState, //
};
use crate::{
    os::{
        now_ms,
        without_io,
        WorkQueue,
        WorkTarget,
        Worker, //
    },
    wire::session::{
        Token,
        MAX_PATHS, //
    },
    Attachment,
    Client,
    Failure,
    NetNamespace,
    SetupError, //
};
use core::mem;
use kernel::{
    new_delayed_work,
    prelude::*,
    sync::{
        atomic::Relaxed,
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

/// Memory reclaim may wait for a dial.
pub(super) static DIALLERS: WorkQueue = WorkQueue::new();
/// These close listeners, and so wait for work that reclaim must not.
pub(super) static ACCEPTORS: WorkQueue = WorkQueue::new();

/// What only those have that may sleep.
struct Held {
    paths: Paths,
    /// Its place with its listener.
    seat: Option<KBox<dyn Send + Sync>>,
    next_beat_ms: u64,
    /// How much was confirmed when a closed session last made progress, and when that was.
    progress: Option<(u64, u64)>,
    /// When the paths of an aborted session are cut, whether or not the peer has heard of its end.
    cut_ms: Option<u64>,
    /// Last, since a module may go as soon as it is dropped.
    _attachment: Attachment,
}

#[pin_data]
pub(super) struct Keeper {
    pub(super) session: Arc<Session>,
    /// `None` once the session has let go of its owner.
    #[pin]
    held: Mutex<Option<KBox<Held>>>,
}

impl Keeper {
    /// Makes a session with no route. It lives until it is aborted, or has had a first path.
    pub(super) fn new(
        (client, net): (&Client, &NetNamespace),
        config: &SessionConfig,
        token: Option<Token>,
        handler: Arc<dyn SessionHandler>,
    ) -> Result<Arc<Self>> {
        let worker = match token {
            None => Worker::new(&DIALLERS, new_delayed_work!("Dialler")),
            Some(_) => Worker::new(&ACCEPTORS, new_delayed_work!("Acceptor")),
        }?;
        let session = Session::new(config, token.is_none(), worker.clone())?;
        let attachment = client.attach(net, session.clone(), &*handler)?;
        session.id.store(attachment.id(), Relaxed);
        let owner = (client.within(&attachment)?, net.clone());
        let held = Held {
            paths: Paths::new(session.clone(), owner, token, handler),
            seat: None,
            next_beat_ms: 0,
            progress: None,
            cut_ms: None,
            _attachment: attachment,
        };
        let held = Some(KBox::new(held, GFP_KERNEL_ACCOUNT)?);
        let keeper = pin_init!(Self { session, held <- new_mutex!(held, "Keeper::held") });
        let keeper = Arc::pin_init(keeper, GFP_KERNEL_ACCOUNT)?;
        (SESSIONS.get()?).insert(keeper.session.id(), &keeper.session, || Ok(()))?;
        worker.start(keeper.clone());
        // An eviction may have come before it had a target.
        worker.wake();
        Ok(keeper)
    }

    /// Has `open` make a path, which the worker then sees to.
    pub(super) fn with_paths<R>(
        &self,
        open: impl FnOnce(&mut Paths) -> Result<R, SetupError>,
    ) -> Result<R, SetupError> {
        let opened = open(&mut self.held.lock().as_deref_mut().ok_or(ESHUTDOWN)?.paths);
        self.session.shared.worker.wake();
        opened
    }

    /// The same for the first path, without which the session ends. It keeps `seat` until it does.
    pub(super) fn begin<R>(
        &self,
        mut seat: Option<KBox<dyn Send + Sync>>,
        open: impl FnOnce(&mut Paths) -> Result<R, SetupError>,
    ) -> Result<R, SetupError> {
        if let Some(held) = self.held.lock().as_deref_mut() {
            held.seat = seat.take();
        }
        // Only the end of its registration can have come so soon.
        let is_open = || (!self.session.is_closed()).then_some(()).ok_or(ESHUTDOWN);
        self.with_paths(|paths| {
            is_open()
                .map_err(SetupError::from)
                .and_then(|()| open(paths))
        })
        .inspect_err(|_| self.session.abort())
    }

    /// Ends a session that is closed and done, or whose time is up.
    fn judge(&self, held: &mut Held) {
        let (mut exchange, now, config) =
            (self.session.shared.lock(), now_ms(), self.session.config());
        let limit = match exchange.last_heard {
            // The dialler may have given up before it had the token.
            None if !self.session.is_dialler => config.outage_ms.min(config.path.peer_timeout_ms),
            _ => config.outage_ms,
        };
        let is_over = |outage: Outage| now >= outage.since_ms + u64::from(limit);
        if exchange.outage.is_some_and(is_over) && exchange.paths_up() == 0 {
            exchange.fail(SessionFailure::Outage);
        }
        if !exchange.wire.is_closed() {
            return;
        }
        let acked = exchange.wire.outgoing.acked;
        held.progress.take_if(|(before, _)| *before != acked);
        let (since, linger) = (
            held.progress.get_or_insert((acked, now)).1,
            config.path.linger_ms,
        );
        // A dialler that has the token must hear of the end.
        let is_accepting = exchange.state == SessionState::Connecting && !self.session.is_dialler;
        let has_lingered = linger != 0 && now >= since + u64::from(linger);
        if (exchange.wire.is_settled() && !is_accepting) || has_lingered {
            exchange.aborted |= has_lingered;
            exchange.fail(SessionFailure::Local);
        }
    }

    fn step(&self, held: &mut Held) {
        let is_live = || self.session.shared.lock().failure().is_none();
        for index in (0..MAX_PATHS).take_while(|_| is_live()) {
            held.paths.tend(index);
        }
        if is_live() && now_ms() >= held.next_beat_ms {
            held.next_beat_ms = now_ms() + TICK_MS;
            let silent = beat(&mut self.session.shared.lock());
            silent.inspect(|&index| held.paths.drop_path(index, Failure::Silence));
        }
        self.judge(held);
        for index in (0..MAX_PATHS).take_while(|_| self.session.is_dialler && is_live()) {
            held.paths.redial(index);
        }
        self.session.post_queued();
    }

    /// Does what is due, and returns when to run again if that depends on the time.
    fn advance(&self, held: &mut Held) -> Option<u64> {
        let shared = &self.session.shared;
        self.step(held);
        let exchange = shared.lock();
        let (failure, aborted, is_up) = (
            exchange.failure(),
            exchange.aborted,
            exchange.streams.is_some(),
        );
        drop(exchange);
        let Some(failure) = failure else {
            return Some(held.next_beat_ms);
        };
        if is_up {
            held.paths.wind_up(failure);
        }
        let cut_ms = *aborted.then(|| held.cut_ms.get_or_insert(now_ms() + TICK_MS))?;
        if now_ms() < cut_ms {
            return Some(cut_ms);
        }
        (0..MAX_PATHS)
            .filter_map(|index| held.paths.path(index))
            .for_each(|path| path.abort());
        None
    }

    /// Lets go of the owner, whom no path can call any more.
    fn release(&self, held: KBox<Held>) {
        let (session, shared) = (&self.session, &self.session.shared);
        for index in 0..MAX_PATHS {
            let take = |route: &mut Route| (route.path.take(), mem::take(&mut route.spare));
            let leftovers = shared.lock().routes.get_mut(index).map(take);
            drop(leftovers);
        }
        shared.worker.stop();
        // It cancels a timer that was set during this run.
        shared.worker.wake();
        (SESSIONS.with(Arc::clone)).inspect(|table| table.remove(session.id()));
        drop(held);
    }

    fn work(&self) -> Option<()> {
        let (shared, mut guard) = (&self.session.shared, self.held.lock());
        let held = guard.as_deref_mut()?;
        let next = self.advance(held);

        let mut exchange = shared.lock();
        let is_wound_up = exchange.streams.is_none();
        let is_done = is_wound_up && exchange.callers == 0;
        // After a failure that has come since, it runs again anyway.
        let next = next.filter(|_| !is_done && (is_wound_up || exchange.needs_ticks()));
        exchange.is_ticking = next.is_some();
        next.inspect(|&next| shared.worker.wake_at(next));
        let news = mem::take(&mut exchange.news);
        if let Some(watched) = exchange.watched.as_ref().filter(|_| news.readable) {
            watched.wake_watcher();
        }
        drop(exchange);

        let (handler, seat) = (
            held.paths.handler.clone(),
            held.seat.take_if(|_| is_wound_up),
        );
        let held = guard.take_if(|_| is_done);
        // Closing a listener waits for its joins, which take this.
        drop(guard);
        if news != News::default() {
            shared.progress.wake_all();
            handler.changed(&self.session, news);
        }
        drop((handler, seat));
        held.map(|held| self.release(held))
    }
}

impl WorkTarget for Keeper {
    fn run(&self) {
        without_io(|| self.work());
    }
}

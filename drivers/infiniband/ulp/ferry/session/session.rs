// SPDX-License-Identifier: GPL-2.0

//! A session's calls.

use super::{
    exchange::{
        header_at,
        record_in,
        Exchange, //
    },
    route::Route,
    shared::Shared,
    Draft,
    Messages,
    News,
    Path,
    RouteInfo,
    SessionConfig,
    SessionFailure,
    SessionFlow,
    SessionSnapshot,
    SessionState, //
};
use crate::{
    os::{
        deadline_in,
        now_ms,
        Entries,
        Published,
        Table,
        Worker, //
    },
    wire::session::{
        Record,
        MAX_PATHS, //
    },
    Addresses,
    Dependent,
    Dial,
    Field,
    Limit,
    ModuleRef,
    SetupError,
    Until, //
};
use core::net::SocketAddr;
use kernel::{
    module::this_module,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

pub(super) static SESSIONS: Published<Arc<Table<Session>>> = Published::new();

/// An ordered stream of messages each way, over paths that come and go.
///
/// Its methods work in any context, unless they say that they sleep. Dropping the last reference may sleep.
#[pin_data]
pub struct Session {
    pub(super) id: Atomic<u64>,
    config: SessionConfig,
    pub(super) is_dialler: bool,
    #[pin]
    pub(super) shared: Shared,
    #[pin]
    pub(super) addresses: Mutex<Addresses>,
}

impl Session {
    pub(super) fn new(
        config: &SessionConfig,
        is_dialler: bool,
        worker: Arc<Worker>,
    ) -> Result<Arc<Self>> {
        let session = try_pin_init!(Self {
            id: Atomic::new(0),
            config: *config,
            is_dialler,
            shared <- Shared::new(config, worker),
            addresses <- new_mutex!(Addresses::default(), "Session::addresses"),
        });
        Arc::pin_init(session, GFP_KERNEL_ACCOUNT)
    }

    /// Until it has ended and its paths are freed. Sleeps.
    pub(crate) fn find(id: u64) -> Option<Arc<Self>> {
        (Entries::starting_at(&SESSIONS, id).next()).filter(|session| session.id() == id)
    }

    /// From the same series as the numbers of connections.
    pub fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    /// Whether this end has dialled, and not accepted.
    pub fn is_dialler(&self) -> bool {
        self.is_dialler
    }

    /// The sizes and times that are in force.
    pub fn config(&self) -> &SessionConfig {
        &self.config
    }

    /// Takes room for a message of `len` bytes.
    ///
    /// Fails with `EAGAIN` if there is none, or it is connecting, and then [`crate::News::room`] follows.
    /// Else it fails with `EMSGSIZE`, with `EPIPE` after a shutdown or if the peer has closed, with
    /// `ECANCELED` after closing, or as the session did.
    #[inline]
    pub fn try_write(&self, len: usize, immediate: Option<u32>) -> Result<Draft<'_>> {
        Draft::begin(&self.shared, len, immediate)
    }

    /// As [`Session::try_write`], but sleeps until there is room. A signal ends the wait.
    #[inline]
    pub fn write(&self, len: usize, immediate: Option<u32>) -> Result<Draft<'_>> {
        loop {
            match self.try_write(len, immediate) {
                Err(EAGAIN) => self.shared.progress.wait(None, || self.has_room(len))?,
                draft => return draft,
            }
        }
    }

    /// Sends `parts`, end to end, as one message, and returns its number. Fails as [`Session::try_write`].
    pub fn send(&self, parts: &[&[u8]]) -> Result<u64> {
        let len = parts.iter().map(|part| part.len());
        let (mut draft, mut offset) =
            (self.try_write(len.fold(0, usize::saturating_add), None)?, 0);
        for part in parts {
            draft.write_at(offset, part)?;
            offset += part.len();
        }
        draft.send()
    }

    /// Whether [`Session::try_write`] would not fail with `EAGAIN`. If it would, the same news follows.
    pub fn has_room(&self, len: usize) -> bool {
        let mut exchange = self.shared.lock();
        let record = Record {
            len: len as u32,
            immediate: None,
        };
        exchange.check_open(len).is_err() || exchange.has_room(record)
    }

    /// Sends what [`Draft::queue`] has left waiting.
    pub fn post_queued(&self) {
        self.shared.transmit(self.shared.lock());
    }

    /// Begins to read.
    ///
    /// Fails with `EAGAIN` if nothing has arrived or another reader has it, and then
    /// [`crate::News::readable`] follows. Once all is read it fails as the session did, unless the
    /// peer's end had arrived.
    #[inline]
    pub fn try_read(&self) -> Result<Messages<'_>> {
        Messages::begin(&self.shared, &mut self.shared.lock())
    }

    /// As [`Session::try_read`], but sleeps. Fails with `ETIME` after `timeout_ms`, unless that is 0,
    /// and with `ERESTARTSYS` on a signal.
    pub fn read(&self, timeout_ms: u32) -> Result<Messages<'_>> {
        let (deadline, mut exchange) = (deadline_in(timeout_ms), self.shared.lock());
        loop {
            match Messages::begin(&self.shared, &mut exchange) {
                Err(EAGAIN) => {}
                messages => return messages,
            }
            // The next message is likely to come the way of the last. To do that path's work here
            // saves the switch to its tasklet.
            let likely =
                (exchange.last_heard.filter(|_| exchange.watched.is_none())).and_then(|index| {
                    exchange
                        .routes
                        .get(index)?
                        .path_if_up()?
                        .connection()
                        .cloned()
                });
            let Some(watch) = likely.as_ref().and_then(|connection| connection.watch()) else {
                drop(exchange);
                self.shared.progress.wait(deadline, || self.is_readable())?;
                exchange = self.shared.lock();
                continue;
            };
            exchange.watched = likely.clone();
            drop(exchange);
            let waited = watch.wait(deadline.map(|deadline| deadline.saturating_sub(now_ms())));
            exchange = self.shared.lock();
            exchange.watched = None;
            waited?;
        }
    }

    /// Whether [`Session::try_read`] would not fail with `EAGAIN`. If it would, the same news follows.
    pub fn is_readable(&self) -> bool {
        let mut exchange = self.shared.lock();
        if !exchange.has_input() {
            return exchange.failure().is_some();
        }
        exchange.input_wanted |= exchange.unread.is_none();
        exchange.unread.is_some()
    }

    /// Has the peer confirm at once what was accepted so far, and not within 100 ms.
    pub fn ask_for_confirmation(&self) {
        self.change(|exchange| exchange.wire.outgoing.ask());
    }

    /// As [`SessionSnapshot::confirmed_messages`].
    pub fn confirmed(&self) -> u64 {
        self.shared.lock().wire.outgoing.confirmed_messages
    }

    /// Runs `step`, and sends what that has made due.
    fn change<R>(&self, step: impl FnOnce(&mut Exchange) -> R) -> R {
        let mut exchange = self.shared.lock();
        let result = step(&mut exchange);
        self.shared.transmit(exchange);
        result
    }

    /// Ends our direction, after the messages that were accepted. Fails with `EAGAIN` while it is connecting.
    pub fn end_output(&self) -> Result {
        self.change(|exchange| match exchange.state {
            _ if exchange.wire.outgoing.ended => Ok(()),
            SessionState::Failed(failure) => Err(failure.errno()),
            SessionState::Connecting => Err(EAGAIN),
            _ => {
                (exchange.wire.outgoing.ended, exchange.news.state) = (true, true);
                self.shared.worker.wake();
                Ok(())
            }
        })
    }

    /// Tells the peer that the owner has dealt with everything up to its end.
    pub fn acknowledge_end(&self) {
        self.change(|exchange| exchange.wire.read_end());
    }

    /// Ends the session without waiting.
    ///
    /// It goes on in the background, across outages too, until the peer has all that was accepted or
    /// nothing has been confirmed for `linger_ms`. What arrives is neither kept nor confirmed.
    pub fn close(&self) {
        let mut exchange = self.shared.lock();
        if exchange.wire.is_closed() {
            return;
        }
        exchange.wire.close();
        exchange.news = News::ALL;
        if exchange.failure().is_none() && !exchange.wire.is_settled() {
            exchange.module = ModuleRef::try_new(this_module::<crate::LocalModule>());
        }
        self.shared.worker.wake();
    }

    /// Closes the session, and gives up what has not been confirmed.
    pub fn abort(&self) {
        let mut exchange = self.shared.lock();
        exchange.wire.close();
        exchange.fail(SessionFailure::Local);
        if !core::mem::replace(&mut exchange.aborted, true) {
            self.shared.worker.wake();
        }
    }

    /// Whether [`Session::close`] or [`Session::abort`] has been called.
    pub fn is_closed(&self) -> bool {
        self.shared.lock().wire.is_closed()
    }

    /// Sleeps until the first path is up, or has failed. A signal ends the wait.
    pub fn wait_connected(&self) -> Result {
        self.shared.wait(None, |exchange| match exchange.state {
            SessionState::Connecting => None,
            SessionState::Failed(failure) if exchange.last_heard.is_none() => {
                Some(Err(failure.errno()))
            }
            _ => Some(Ok(())),
        })
    }

    /// Sleeps until the peer has confirmed all earlier messages, and [`Session::acknowledge_end`].
    ///
    /// Fails as the session did if it has not, and with `EPIPE` if it has closed. A signal ends the wait.
    pub fn flush(&self) -> Result {
        let last = self.change(|exchange| {
            exchange.wire.outgoing.ask();
            exchange.wire.outgoing.accepted_messages
        });
        self.shared.wait(None, |exchange| {
            if exchange.wire.outgoing.confirmed_messages < last {
                return exchange.why_unconfirmed().map(Err);
            }
            (exchange.wire.is_read_told() || exchange.failure().is_some()).then_some(Ok(()))
        })
    }

    /// As [`Session::end_output`], and sleeps as [`crate::Connection::shutdown`] does.
    pub fn shutdown(&self, until: Until) -> Result {
        if until != Until::Queued && self.wait_connected() == Err(ERESTARTSYS) {
            return Err(ERESTARTSYS);
        }
        self.end_output()?;
        self.shared.wait(None, |exchange| {
            let is_done = match until {
                Until::Queued => true,
                Until::Arrived => exchange.wire.outgoing.end_seen,
                Until::Read => exchange.wire.peer_has_read(),
            };
            is_done
                .then_some(Ok(()))
                .or(exchange.why_unconfirmed().map(Err))
        })
    }

    /// Adds a way to the peer's listener, of up to 8, and does not wait for a path on it. Port 0 stands
    /// for that of the first. Only the side that dialled can, and else it is `EOPNOTSUPP`.
    pub fn add_route(
        &self,
        mut peer: SocketAddr,
        local: Option<SocketAddr>,
    ) -> Result<(), SetupError> {
        self.is_dialler.then_some(()).ok_or(EOPNOTSUPP)?;
        let mut exchange = self.shared.lock();
        exchange
            .failure()
            .map_or(Ok(()), |failure| Err(failure.errno()))?;
        let first = exchange.routes.first().and_then(|route| route.info.peer);
        if let Some(first) = first.filter(|_| peer.port() == 0) {
            peer.set_port(first.port());
        }
        Dial {
            local,
            ..Dial::to(peer)
        }
        .check()?;
        let index = exchange.routes.len();
        Limit::Ferry(MAX_PATHS as u64).check(Field::Paths, index as u64 + 1)?;
        let route = Route::to(index, Some(peer), local);
        (exchange.routes.push_within_capacity(route)).map_err(Error::from)?;
        self.shared.worker.wake();
        Ok(())
    }

    /// Those of the first path, with the peer's own private data. Sleeps.
    pub fn addresses(&self) -> Addresses {
        *self.addresses.lock()
    }

    /// Each way to the peer, whether or not it has a path now.
    pub fn routes(&self) -> impl Iterator<Item = RouteInfo> + '_ {
        (0..MAX_PATHS).filter_map(|index| {
            let exchange = self.shared.lock();
            let route = exchange.routes.get(index).filter(|route| route.exists())?;
            let mut info = route.info;
            info.connection = route.path.as_ref().map(|path| path.id());
            Some(info)
        })
    }

    /// The path of that route, if it is up.
    pub fn path(&self, index: usize) -> Option<Arc<Path>> {
        self.shared.lock().routes.get(index)?.path_if_up().cloned()
    }

    /// Each path that is up, in turn. One that has gone silent is left out, unless there is no other.
    pub fn next_path(&self) -> Option<Arc<Path>> {
        let mut exchange = self.shared.lock();
        let (start, routes) = (exchange.turn + 1, &exchange.routes);
        let path = Iterator::chain(start..routes.len(), 0..start)
            .filter_map(|index| routes.get(index))
            .filter_map(|route| Some((route.is_suspect(), route.path_if_up()?)))
            .min_by_key(|&(is_suspect, _)| is_suspect)
            .map(|(_, path)| path.clone())?;
        exchange.turn = path.index();
        Some(path)
    }

    /// What can be sent and received at this moment.
    pub fn flow(&self) -> SessionFlow {
        self.shared.lock().flow()
    }

    /// The state and the counters at this moment.
    pub fn snapshot(&self) -> SessionSnapshot {
        let (exchange, now) = (self.shared.lock(), now_ms());
        let (outgoing, incoming) = (&exchange.wire.outgoing, &exchange.wire.incoming);
        let next_len = exchange.unread.as_ref().map_or(0, |unread| {
            let record = record_in(unread.ring.parts(header_at(incoming.consumed))[0]);
            record.len.saturating_sub(unread.skipped)
        });
        let outage = exchange.outage.filter(|_| exchange.paths_up() == 0);
        SessionSnapshot {
            flow: exchange.flow(),
            accepted_messages: outgoing.accepted_messages,
            confirmed_messages: outgoing.confirmed_messages,
            confirmed_bytes: outgoing.confirmed_bytes,
            unconfirmed_bytes: outgoing.accepted_bytes - outgoing.confirmed_bytes,
            received_messages: incoming.messages,
            received_bytes: incoming.bytes,
            unread_messages: incoming.messages - exchange.taken.0,
            unread_bytes: incoming.bytes - exchange.taken.1,
            next_len: next_len as usize,
            resent_bytes: outgoing.resent_bytes,
            routes: exchange
                .routes
                .iter()
                .filter(|route| route.exists())
                .count(),
            paths_up: exchange.paths_up(),
            paths_lost: exchange.paths_lost,
            idle_ms: now.saturating_sub(exchange.last_arrival_ms),
            outage_ms: outage.map_or(0, |outage| now.saturating_sub(outage.since_ms)),
            last_failure: exchange.last_failure,
        }
    }
}

impl Dependent for Session {
    fn close(&self) {
        Session::close(self);
    }

    fn abort(&self) {
        Session::abort(self);
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The life of a session's paths: dialling or accepting one, bringing it up, and ending it.

use super::{
    exchange::Outage,
    path::OWN_TAG,
    path_events::{
        Either,
        PathEvents, //
    },
    route::{
        Route,
        FRAME_BUFFERS, //
    },
    News,
    Path,
    Session,
    SessionFailure,
    SessionHandler,
    SessionState, //
};
use crate::{
    os::now_ms,
    wire::{
        session::{
            Join,
            Token,
            MAX_FRAME,
            MAX_PATHS,
            MIN_MESSAGE, //
        },
        UNKNOWN_SESSION, //
    },
    Addresses,
    Client,
    Config,
    Connection,
    Dial,
    Domain,
    Failure,
    Handler,
    NetNamespace,
    OwnedConnection,
    PrivateData,
    Purpose,
    Request,
    SetupError,
    State,
    Violation, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Counts those that are ending too, of which a dialler could otherwise pile up any number.
const MOST_PATHS_ALIVE: usize = 2 * MAX_PATHS;

/// Every method sleeps.
pub(super) struct Paths {
    session: Arc<Session>,
    client: Client,
    net: NetNamespace,
    pub(super) handler: Arc<dyn SessionHandler>,
    /// The dialler learns it from the acceptance.
    token: Option<Token>,
    /// Each route keeps its own, and so its regions.
    domains: [Option<Domain>; MAX_PATHS],
    either: Option<Arc<Either>>,
}

impl Paths {
    pub(super) fn new(
        session: Arc<Session>,
        (client, net): (Client, NetNamespace),
        token: Option<Token>,
        handler: Arc<dyn SessionHandler>,
    ) -> Self {
        Self {
            session,
            client,
            net,
            handler,
            token,
            domains: Default::default(),
            either: None,
        }
    }

    /// With `plain`, a connection that does not become a path is left to the caller.
    pub(super) fn dial_first(
        &mut self,
        dial: &Dial<'_>,
        plain: Option<Arc<dyn Handler>>,
    ) -> Result<Arc<Connection>, SetupError> {
        let route = Route::to(0, Some(dial.peer), dial.local);
        (self
            .session
            .shared
            .lock()
            .routes
            .push_within_capacity(route))
        .map_err(Error::from)?;
        self.session.addresses.lock().peer = Some(dial.peer);
        let (config, mut either) = (self.path_config(Purpose::NewSession), None);
        let connection = self.open_path(0, |events| {
            let handler: Arc<dyn Handler> = match plain {
                Some(plain) => either.insert(Either::new(plain, events)?).clone(),
                None => events,
            };
            self.client.dial(&self.net, dial, &config, None, handler)
        })?;
        self.either = either;
        Ok(connection)
    }

    pub(super) fn accept_first(
        &mut self,
        request: Request,
        answer: &[u8],
    ) -> Result<(), SetupError> {
        *self.session.addresses.lock() = request.info().addresses;
        let connection = self.accept(request, 0, answer)?;
        // The owner may make regions in it before it is up.
        self.domains[0] = connection.domain().ok();
        let max_message = connection.flow().max_message;
        self.session.shared.lock().wire.max_message = max_message;
        Ok(())
    }

    /// Gives a route a new path in place of the one that it may have.
    pub(super) fn accept_join(
        &self,
        request: Request,
        (client, net): (&Client, &NetNamespace),
        join: &Join,
    ) -> Result<(), SetupError> {
        let exchange = self.session.shared.lock();
        let route = exchange.routes.get(join.route);
        let (newest, has_path) =
            route.map_or((0, false), |route| (route.attempt, route.path.is_some()));
        let is_ours = self.client.has_owner_of(client) && *net == self.net;
        let is_over = exchange.failure().is_some() || !is_ours;
        let is_crowded = exchange.callers >= MOST_PATHS_ALIVE;
        drop(exchange);
        if is_over {
            request.reject(UNKNOWN_SESSION.as_bytes());
            return Ok(());
        } else if join.attempt <= newest {
            request.reject(b"a later dial has come");
            return Ok(());
        } else if is_crowded {
            request.reject(b"earlier paths have yet to end");
            return Ok(());
        } else if has_path {
            self.drop_path(join.route, Failure::Abandoned);
        }
        let accepted = self.accept(request, join.route, &[]);
        if let Some(route) = self.session.shared.lock().routes.get_mut(join.route) {
            route.attempt = join.attempt;
        }
        accepted.map(drop)
    }

    /// Gives route `index` the connection that `make` makes, in the route's domain.
    fn open_path(
        &self,
        index: usize,
        make: impl FnOnce(Arc<PathEvents>) -> Result<OwnedConnection, SetupError>,
    ) -> Result<Arc<Connection>, SetupError> {
        let (shared, path) = (&self.session.shared, Path::new(index)?);
        let events = PathEvents::new(&self.session, &path, &self.handler)?;
        // First, so that the path is known when its first frame comes.
        let put = |path| {
            shared
                .lock()
                .routes
                .get_mut(index)
                .map(|route| mem::replace(&mut route.path, path))
        };
        put(Some(path.clone()));
        let connection = make(events).inspect_err(|_| drop(put(None)))?.detach();
        path.connection.populate(connection.clone());
        Ok(connection)
    }

    fn path_config(&self, purpose: Purpose) -> Config {
        Config {
            purpose,
            ..self.session.config().path
        }
    }

    fn accept(
        &self,
        request: Request,
        index: usize,
        private_data: &[u8],
    ) -> Result<Arc<Connection>, SetupError> {
        let mut exchange = self.session.shared.lock();
        for next in exchange.routes.len()..=index {
            (exchange
                .routes
                .push_within_capacity(Route::to(next, None, None)))
            .map_err(Error::from)?;
        }
        let (info, addresses) = (
            &mut exchange.routes.get_mut(index).ok_or(EINVAL)?.info,
            &request.info().addresses,
        );
        (info.local, info.peer) = (addresses.local, addresses.peer);
        drop(exchange);
        let domain = self.domains.get(index).and_then(Option::as_ref);
        let domain = domain.filter(|domain| Arc::ptr_eq(domain.device(), request.device()));
        // It may have come through a later listener on the same port.
        let is_join = request.info().config.purpose == Purpose::JoinSession;
        let config = is_join.then(|| self.path_config(Purpose::JoinSession));
        let accept = |events: Arc<PathEvents>| {
            (self.client).accept_path(request, config.as_ref(), private_data, domain, events)
        };
        self.open_path(index, accept)
    }

    /// Dials a route that has no path, if that is due.
    #[inline(never)]
    pub(super) fn redial(&self, index: usize) -> Option<()> {
        let (token, mut exchange) = (self.token?, self.session.shared.lock());
        let is_due = |route: &&mut Route| route.path.is_none() && now_ms() >= route.next_dial_ms;
        let route = exchange.routes.get_mut(index).filter(is_due)?;
        route.attempt = route.attempt.saturating_add(1);
        let join = Join {
            token,
            route: index,
            attempt: route.attempt,
        };
        let dial = Dial {
            peer: route.info.peer?,
            local: route.source,
            timeout_ms: route.dial_timeout_ms(),
            private_data: &join.encode(),
        };
        drop(exchange);
        let (config, domain) = (
            self.path_config(Purpose::JoinSession),
            self.domains.get(index)?,
        );
        let domain = domain
            .as_ref()
            .filter(|domain| !domain.device().is_removed());
        let dial =
            |events: Arc<PathEvents>| self.client.dial(&self.net, &dial, &config, domain, events);
        let refusal = self.open_path(index, dial).err()?;
        self.drop_path(index, Failure::Refused(refusal));
        Some(())
    }

    /// Ends a route's path or its dial, and has what was on it sent again.
    pub(super) fn drop_path(&self, index: usize, failure: Failure) {
        let (mut exchange, now) = (self.session.shared.lock(), now_ms());
        let Some(route) = exchange.routes.get_mut(index) else {
            return;
        };
        let was_up = route.info.is_up;
        let (path, buffers) = route.end_path(failure, now);
        exchange.paths_lost += u64::from(was_up);
        exchange.last_failure = Some(failure);
        if was_up {
            exchange.wire.lose_path();
        }
        // One that was not up may have brought an aside, whose taker waits for it.
        exchange.news |= News::ALL;
        if exchange.paths_up() == 0 && exchange.failure().is_none() {
            let acked = exchange.wire.outgoing.acked;
            exchange.state = SessionState::Reconnecting;
            exchange.outage.get_or_insert(Outage {
                since_ms: now,
                acked,
            });
        }
        drop(exchange);
        path.inspect(|path| path.abort());
        drop(buffers);
    }

    /// Sees to a route whose connection has come up or has ended.
    #[inline(never)]
    pub(super) fn tend(&mut self, index: usize) -> Option<()> {
        let exchange = self.session.shared.lock();
        let route = exchange.routes.get(index)?;
        let (path, is_up, is_first) = (route.path.clone()?, route.info.is_up, route.attempt == 0);
        drop(exchange);
        let connection = path.connection()?;
        let failure = match connection.flow().state {
            State::Failed(failure) => Some(failure),
            State::Connected if !is_up => None,
            _ => return None,
        };
        let session = self.session.clone();
        let fail = |failure| session.shared.lock().fail(failure);
        self.learn_terms(connection, failure).map_err(fail).ok()?;
        let failure = match failure {
            Some(failure) => failure,
            None => match self.equip(&path, connection).err()? {
                refusal if is_first && matches!(refusal.errno, ENOMEM | EDQUOT) => {
                    fail(SessionFailure::Refused(refusal));
                    return None;
                }
                refusal => Failure::Refused(refusal),
            },
        };
        if let Some(domain) = self.domains.get_mut(index) {
            // The route may lead through another device now.
            domain.take_if(
                |_| matches!(failure, Failure::Refused(refusal) if refusal.errno == EINVAL),
            );
        }
        self.drop_path(index, failure);
        let is_disowned = self.session.is_dialler && is_disowned(connection, failure);
        let mut exchange = self.session.shared.lock();
        let has_worked = index == 0 || exchange.routes.get(index)?.info.joins > 0;
        if is_disowned && has_worked && exchange.paths_up() == 0 {
            exchange.fail(SessionFailure::Forgotten);
        } else if is_first && !is_up && !self.session.is_dialler && exchange.last_heard.is_none() {
            exchange.fail(SessionFailure::Path(failure));
        }
        Some(())
    }

    /// Has a dialler take the terms from its first connection, which is up or has had that `failure`.
    #[inline(never)]
    fn learn_terms(
        &mut self,
        connection: &Connection,
        failure: Option<Failure>,
    ) -> Result<(), SessionFailure> {
        let max_message = connection.flow().max_message;
        if self.token.is_none() {
            let mut addresses = self.session.addresses.lock();
            *addresses = connection.addresses().unwrap_or_default();
            if !connection.is_in_session() {
                return Err(failure.map_or(SessionFailure::Unsupported, SessionFailure::Path));
            }
            let malformed = SessionFailure::Protocol(Violation::Hello);
            let terms = addresses.private_data.split_first_chunk();
            let (token, own) = terms
                .filter(|_| max_message >= MIN_MESSAGE)
                .ok_or(malformed)?;
            self.token = Some(Token(*token));
            addresses.private_data = PrivateData::new(&[own]).map_err(|_| malformed)?;
            self.session.shared.lock().wire.max_message = max_message;
        }
        Ok(())
    }

    /// Has a connection that is up carry the session.
    #[inline(never)]
    fn equip(&mut self, path: &Path, connection: &Connection) -> Result<(), SetupError> {
        let size = connection.flow().max_message;
        if !connection.is_in_session() || size < MIN_MESSAGE {
            return Err(EPROTONOSUPPORT.into());
        }
        let domain = connection.domain()?;
        let mut buffers = KVec::with_capacity(FRAME_BUFFERS, GFP_KERNEL_ACCOUNT)?;
        for _ in 0..FRAME_BUFFERS {
            match connection.alloc_buffer(MAX_FRAME.min(size as usize)) {
                Ok(buffer) => drop(buffers.push_within_capacity(buffer)),
                Err(error) if buffers.is_empty() => return Err(error.into()),
                // With fewer it is only slower.
                Err(_) => break,
            }
        }
        let local = connection.addresses().and_then(|addresses| addresses.local);
        path.device.populate(domain.device().clone());
        if let Some(kept) = self.domains.get_mut(path.index()) {
            *kept = Some(domain);
        }

        let mut exchange = self.session.shared.lock();
        let route = exchange.routes.get_mut(path.index()).ok_or(EINVAL)?;
        (route.spare, route.silent_beats) = (buffers, 0);
        (route.info.is_up, route.info.local) = (true, local);
        route.info.joins += 1;
        if exchange.failure().is_none() {
            (exchange.state, exchange.news) = (SessionState::Connected, News::ALL);
            // If this is refused, the path is about to fail.
            let _ = exchange.send_on(path.index(), 0, false);
        }
        Ok(())
    }

    /// Tells the peer that the session has failed, and closes the paths.
    #[inline(never)]
    pub(super) fn wind_up(&mut self, failure: SessionFailure) {
        let either = self.either.take().filter(|_| failure.leaves_connection());
        let mut exchange = self.session.shared.lock();
        let (farewell, has_input) = (exchange.wire.farewell().encode(), exchange.has_input());
        let rings = (exchange.streams.take(), exchange.unwritten.take());
        let leftovers = (
            exchange.unread.take_if(|_| !has_input),
            exchange.module.take(),
        );
        let plain = either
            .as_ref()
            .and(exchange.routes.first_mut())
            .map(|route| route.path.take());
        exchange
            .routes
            .iter_mut()
            .for_each(|route| route.info.is_up = false);
        drop(exchange);
        let events = either.and_then(|either| either.events.lock().take());
        for index in 0..MAX_PATHS {
            let Some(path) = self.path(index) else {
                continue;
            };
            path.lose();
            let Some(connection) = path.connection() else {
                continue;
            };
            if connection.is_in_session() {
                // The end may have come before we had looked at the acceptance.
                let _ = self.learn_terms(connection, None);
                // A peer that does not get it finds out when it dials, or gives up.
                let _ = connection.queue_copy(OWN_TAG, &farewell);
            }
            connection.close();
        }
        drop((rings, leftovers, plain, events));
    }

    pub(super) fn path(&self, index: usize) -> Option<Arc<Path>> {
        self.session.shared.lock().routes.get(index)?.path.clone()
    }
}

/// Whether a join has met a listener that does not have the session.
#[inline(never)]
fn is_disowned(connection: &Connection, failure: Failure) -> bool {
    let says_so = |heard: Addresses| heard.private_data.starts_with(UNKNOWN_SESSION.as_bytes());
    match failure {
        Failure::Manager(_) => connection.addresses().is_some_and(says_so),
        Failure::Refused(refusal) => refusal.errno == EPROTONOSUPPORT,
        _ => false,
    }
}

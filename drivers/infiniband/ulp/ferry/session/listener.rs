// SPDX-License-Identifier: GPL-2.0

//! Accepting sessions, and the paths that join them.

use super::{
    keeper::Keeper,
    OwnedSession,
    SessionConfig,
    SessionHandler, //
};
use crate::{
    os::{
        random_secret,
        without_io,
        Published, //
    },
    wire::{
        session::{
            Join,
            Token, //
        },
        UNKNOWN_SESSION, //
    },
    Client,
    Field,
    Limit,
    Listen,
    ListenHandler,
    Listener,
    NetNamespace,
    PrivateData,
    Purpose,
    Request,
    Server,
    SetupError, //
};
use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex,
        SetOnce, //
    }, //
};

pub(super) static SEATS: Published<Arc<Seats>> = Published::new();

/// The accepted sessions that have not ended. All listeners share it, since one can take over another's port.
#[pin_data]
pub(super) struct Seats {
    #[pin]
    taken: Mutex<KVVec<(Token, Arc<Keeper>)>>,
}

impl Seats {
    pub(super) fn new() -> Result<Arc<Self>> {
        let seats = pin_init!(Self { taken <- new_mutex!(KVVec::new(), "Seats::taken") });
        Arc::pin_init(seats, GFP_KERNEL)
    }
}

/// A listener's server for joins.
struct Joins {
    seats: Arc<Seats>,
    client: Client,
    net: NetNamespace,
}

impl Server for Joins {
    fn request(&self, request: Request) -> Result {
        let found = Join::decode(&request.info().addresses.private_data)
            .ok()
            .and_then(|join| {
                let taken = self.seats.taken.lock();
                let (_, keeper) = taken.iter().find(|(token, _)| *token == join.token)?;
                Some((keeper.clone(), join))
            });
        match found {
            Some((keeper, join)) => keeper
                .with_paths(|paths| paths.accept_join(request, (&self.client, &self.net), &join))?,
            None => request.reject(UNKNOWN_SESSION.as_bytes()),
        }
        Ok(())
    }
}

/// Lets a session be joined, and keeps its listener open for that.
struct Seat {
    acceptor: Acceptor,
    token: Token,
}

impl Drop for Seat {
    fn drop(&mut self) {
        (self.acceptor.0.seats.taken.lock()).retain(|(token, _)| *token != self.token);
    }
}

struct Door {
    client: Client,
    net: NetNamespace,
    config: SessionConfig,
    seats: Arc<Seats>,
    listener: SetOnce<Arc<Listener>>,
}

/// Makes sessions of a [`SessionListener`]'s requests.
pub struct Acceptor(Arc<Door>);

impl Acceptor {
    /// The most private data in the acceptance of a session.
    pub const MAX_PRIVATE_DATA: usize = 156;

    /// What its sessions get.
    pub fn config(&self) -> &SessionConfig {
        &self.0.config
    }

    /// Checks that `private_data` fits in an acceptance.
    pub fn check_acceptance(private_data: &[u8]) -> Result<(), SetupError> {
        let limit = Limit::Protocol(Self::MAX_PRIVATE_DATA as u64);
        (limit.check(Field::PrivateData, private_data.len() as u64)).map(drop)
    }

    /// Accepts a request of that listener. Sleeps, but does not wait for the peer.
    ///
    /// One that does not ask for a session is rejected, with `EPROTONOSUPPORT`. Look at its
    /// [`crate::Config::purpose`] first to give it to [`Request::accept`] instead.
    pub fn accept(
        &self,
        request: Request,
        private_data: &[u8],
        handler: Arc<dyn SessionHandler>,
    ) -> Result<OwnedSession, SetupError> {
        if request.info().config.purpose != Purpose::NewSession {
            request.reject(b"the listener takes only sessions");
            return Err(EPROTONOSUPPORT.into());
        }
        Self::check_acceptance(private_data)?;
        let (door, token) = (&self.0, Token(random_secret()?));
        let answer = PrivateData::new(&[&token.0, private_data])?;
        let acceptor = Self(door.clone());
        let seat = KBox::new(Seat { acceptor, token }, GFP_KERNEL_ACCOUNT)?;
        let keeper = Keeper::new(
            (&door.client, &door.net),
            &door.config,
            Some(token),
            handler,
        )?;
        // Every join waits for this lock, and reclaim may wait for one.
        let seated =
            without_io(|| (door.seats.taken.lock()).push((token, keeper.clone()), GFP_KERNEL));
        seated.inspect_err(|_| keeper.session.abort())?;
        keeper.begin(Some(seat), |paths| paths.accept_first(request, &answer))?;
        Ok(OwnedSession::of(&keeper))
    }
}

/// Answers the requests of a [`SessionListener`], as a [`Server`] does.
pub trait SessionServer: Send + Sync {
    /// Accepts or rejects `request`. Dropping it rejects it, and the result is ignored.
    fn request(&self, acceptor: &Acceptor, request: Request) -> Result;
}

impl<F: Fn(&Acceptor, Request) -> Result + Send + Sync> SessionServer for F {
    fn request(&self, acceptor: &Acceptor, request: Request) -> Result {
        self(acceptor, request)
    }
}

/// A [`Listener`] that takes sessions as well as plain connections. Every method sleeps.
///
/// It answers by itself when a path wants to join. For that it goes on listening after it is
/// dropped, until its last session has ended.
pub struct SessionListener {
    listener: Arc<Listener>,
    acceptor: Acceptor,
}

impl SessionListener {
    /// As [`Client::listen`].
    pub fn new(
        client: &Client,
        net: &NetNamespace,
        listen: &Listen,
        config: &SessionConfig,
        handler: Arc<dyn ListenHandler>,
    ) -> Result<Self, SetupError> {
        Self::open((client, net), config, |client, door| {
            client.listen(net, listen, &door.config.path, handler)
        })
    }

    /// As [`Client::serve`].
    pub fn serve<S: SessionServer + 'static>(
        client: &Client,
        net: &NetNamespace,
        listen: &Listen,
        config: &SessionConfig,
        server: Arc<S>,
    ) -> Result<Self, SetupError> {
        Self::open((client, net), config, |client, door| {
            // Being generic, this is in the caller's module, whose going thus closes the listener.
            let acceptor = Acceptor(door.clone());
            let server = move |request| server.request(&acceptor, request);
            client.serve(
                net,
                listen,
                &door.config.path,
                Arc::new(server, GFP_KERNEL)?,
            )
        })
    }

    fn open(
        (client, net): (&Client, &NetNamespace),
        config: &SessionConfig,
        listen: impl FnOnce(Client, &Arc<Door>) -> Result<Listener, SetupError>,
    ) -> Result<Self, SetupError> {
        let door = Self::door(client, net, config)?;
        let joins = Joins {
            seats: door.seats.clone(),
            client: client.clone(),
            net: net.clone(),
        };
        let client = client
            .clone()
            .with_joins(Arc::new(joins, GFP_KERNEL_ACCOUNT)?);
        let listener = listen(client, &door)?;
        let listener = Arc::new(listener, GFP_KERNEL_ACCOUNT)?;
        door.listener.populate(listener.clone());
        Ok(Self {
            listener,
            acceptor: Acceptor(door),
        })
    }

    fn door(
        client: &Client,
        net: &NetNamespace,
        config: &SessionConfig,
    ) -> Result<Arc<Door>, SetupError> {
        let door = Door {
            client: client.clone(),
            net: net.clone(),
            config: config.resolve()?,
            seats: SEATS.get()?,
            listener: SetOnce::new(),
        };
        Ok(Arc::new(door, GFP_KERNEL_ACCOUNT)?)
    }

    /// For the requests that are taken from it.
    pub fn acceptor(&self) -> &Acceptor {
        &self.acceptor
    }
}

impl Deref for SessionListener {
    type Target = Listener;

    fn deref(&self) -> &Listener {
        &self.listener
    }
}

impl Drop for SessionListener {
    fn drop(&mut self) {
        self.listener.take_only_joins();
    }
}

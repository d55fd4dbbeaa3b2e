// SPDX-License-Identifier: GPL-2.0

//! What a module makes its connections and listeners with.

use super::{
    by_address::ByAddress,
    fixed::Fixed,
    programmed::Programmed,
    request_queue::Answerer,
    Attachment,
    Dependent,
    Dial,
    Listen,
    ListenHandler,
    Listener,
    Program,
    RemoteQp,
    Request,
    Server,
    Source, //
};
use crate::{
    conn::{
        ConnectionCell,
        Creator,
        Handler,
        OwnedConnection,
        Parent,
        ProgramError, //
    },
    error::SetupError,
    mem::{
        Account,
        Domain,
        Reserve, //
    },
    os::{
        next_id,
        Code,
        MemoryCgroup,
        NetNamespace,
        Process, //
    },
    queue::Config, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    task::Kuid, //
};

/// Makes connections and listeners for a [`crate::Registration`].
///
/// Every method sleeps, and fails with `ESHUTDOWN` once the registration is being dropped. What was
/// made with another module's handler is closed when that module goes.
#[derive(Clone)]
pub struct Client {
    pub(super) creator: Creator,
    traffic_class: Option<u8>,
    joins: Option<Arc<dyn Server>>,
}

impl PartialEq for Client {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.creator.client, &other.creator.client)
    }
}

impl Client {
    pub(super) fn new(creator: Creator) -> Self {
        Self {
            creator,
            traffic_class: None,
            joins: None,
        }
    }

    /// Whether what the two make belongs to the same module, and to the same user of that.
    pub fn has_owner_of(&self, other: &Self) -> bool {
        self.creator.has_owner_of(&other.creator)
    }

    /// What the result makes belongs to `user`, and to the process that asks for it.
    pub(crate) fn for_user(mut self, user: Kuid, account: Option<Arc<Account>>) -> Self {
        self.creator.user = Some(user);
        self.creator.account = account;
        self
    }

    /// The next connection that the result makes is put in `cell`.
    pub(crate) fn filling(mut self, cell: ConnectionCell) -> Self {
        self.creator.cell = Some(cell);
        self
    }

    /// What the result dials or accepts sends with this DSCP and ECN byte. On InfiniBand it is a
    /// dial's QoS class. A fixed connection has [`crate::Peer::traffic_class`] instead.
    ///
    /// With `None` a dial has the port's default, and a listener follows each dialler. A device
    /// that would ignore the class gives `EOPNOTSUPP`, or has its requests rejected.
    pub fn with_traffic_class(self, traffic_class: Option<u8>) -> Self {
        Self {
            traffic_class,
            ..self
        }
    }

    /// The result's listeners take sessions, as [`crate::SessionListener`] does with this.
    ///
    /// Requests to join one go to `joins`, ahead of the queue. Such a listener can have
    /// [several addresses](Listener::add_address), and listens again when a lost device is back.
    pub fn with_joins(self, joins: Arc<dyn Server>) -> Self {
        Self {
            joins: Some(joins),
            ..self
        }
    }

    /// Has `dependent` end when the registration does, or the module that `code` is of, which is a
    /// trait object that it calls. It gets 1 s between [`Dependent::close`] and [`Dependent::abort`].
    pub fn attach<T: ?Sized>(
        &self,
        net: &NetNamespace,
        dependent: Arc<dyn Dependent>,
        code: &T,
    ) -> Result<Attachment> {
        Attachment::new(
            (&self.creator, net.id()),
            next_id(),
            dependent,
            Code::of(code),
        )
    }

    /// What the result makes is listed as a part of `attachment`, and as the calling task's, whichever
    /// task it is made by.
    pub fn within(&self, attachment: &Attachment) -> Result<Self> {
        let parent = Parent {
            id: attachment.id(),
            process: Process::current(),
            cgroup: MemoryCgroup::current(),
            reserve: Reserve::new()?,
        };
        let mut client = self.clone();
        (client.creator.account, client.creator.cell) = (None, None);
        client.creator.parent = Some(Arc::new(parent, GFP_KERNEL_ACCOUNT)?);
        Ok(client)
    }

    /// As [`Request::accept`], but agrees to the request's [`Config::purpose`], and the connection
    /// is this client's. A resolved `config` replaces the listener's.
    pub fn accept_path(
        &self,
        mut request: Request,
        config: Option<&Config>,
        private_data: &[u8],
        domain: Option<&Domain>,
        handler: Arc<dyn Handler>,
    ) -> Result<OwnedConnection, SetupError> {
        let creator = Creator {
            account: request.creator.account.take(),
            ..self.creator.clone()
        };
        config.inspect(|&&config| request.info.config = config);
        request.creator = creator.charged_for(&request.info.config)?;
        request.accept_as_asked(private_data, domain, handler)
    }

    /// Creates an idle connection, for [`crate::Connection::connect`]. With no `domain` it gets its own.
    pub fn fixed(
        &self,
        source: Source,
        config: &Config,
        domain: Option<&Domain>,
        handler: Arc<dyn Handler>,
    ) -> Result<OwnedConnection, SetupError> {
        Fixed::create(&self.creator, (source, config, domain), handler, Ok)
            .map(|(connection, _)| connection)
    }

    /// Creates a fixed connection, has `qp` make its far end, and connects the two.
    ///
    /// The far end is removed when the connection fails, is reset or is closed.
    pub fn programmed(
        &self,
        source: Source,
        config: &Config,
        domain: Option<&Domain>,
        handler: Arc<dyn Handler>,
        qp: KBox<dyn RemoteQp>,
        program: &Program,
    ) -> Result<OwnedConnection, ProgramError> {
        Programmed::create(
            &self.creator,
            (source, config, domain),
            handler,
            qp,
            program,
        )
    }

    /// Starts to connect by address, in `net`, and does not wait for the peer.
    ///
    /// With no `domain` the connection gets its own. It fails with `EINVAL` if the route leads through
    /// another device than the domain's.
    pub fn dial(
        &self,
        net: &NetNamespace,
        dial: &Dial<'_>,
        config: &Config,
        domain: Option<&Domain>,
        handler: Arc<dyn Handler>,
    ) -> Result<OwnedConnection, SetupError> {
        ByAddress::dial(
            &self.creator,
            (net, dial, self.traffic_class),
            config,
            domain,
            handler,
        )
    }

    /// Listens in `net`, for an owner that takes the requests. Its connections get `config`.
    ///
    /// A port below 1024 needs the calling task to have `CAP_NET_BIND_SERVICE`. iWARP devices take
    /// part only if `net` and the task's own namespace are the initial one. Without the module
    /// parameter `listen_on_siw`, a siw address is `EACCES` and a wildcard leaves siw out.
    pub fn listen(
        &self,
        net: &NetNamespace,
        listen: &Listen,
        config: &Config,
        handler: Arc<dyn ListenHandler>,
    ) -> Result<Listener, SetupError> {
        Listener::new(
            &self.creator,
            (net, listen, self.traffic_class),
            config,
            (Answerer::Handler(handler), self.joins.clone()),
        )
    }

    /// As [`Client::listen`], but each request goes to `server`.
    pub fn serve(
        &self,
        net: &NetNamespace,
        listen: &Listen,
        config: &Config,
        server: Arc<dyn Server>,
    ) -> Result<Listener, SetupError> {
        Listener::new(
            &self.creator,
            (net, listen, self.traffic_class),
            config,
            (Answerer::Server(server), self.joins.clone()),
        )
    }
}

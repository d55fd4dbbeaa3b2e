// SPDX-License-Identifier: GPL-2.0

//! Who has which connections and listeners, for `ferry stat`.
//!
//! Nothing here takes the control lock, or holds one of the table's for more than a look-up.

use super::{
    engine::Table,
    listener::ListenerCore,
    Client,
    Config,
    Connection,
    Failure,
    ListenerSnapshot, //
};
use crate::{
    os::{
        ModuleName,
        NetNamespace,
        Process, //
    },
    verbs::{
        Device,
        Position,
        Probe, //
    }, //
};
use core::net::SocketAddr;
use kernel::{
    rbtree::RBTree,
    sync::Arc,
    task::Kuid, //
};

/// On whose behalf a connection or a listener was made.
pub(crate) enum Owner {
    Module(ModuleName),
    Program(Kuid, Process),
}

/// What decides who may see a connection or a listener.
pub(crate) struct Origin {
    pub(crate) owner: Owner,
    /// A [`NetNamespace::id`].
    pub(super) net: u64,
}

impl Origin {
    pub(crate) fn is_in(&self, net: &NetNamespace) -> bool {
        self.net == net.id()
    }
}

/// Where a connection or a listener is, as far as that is known yet.
#[derive(Clone, Default)]
pub(crate) struct Place {
    pub(crate) device: Option<Arc<Device>>,
    pub(crate) port: u32,
    /// For a fixed connection, the GIDs with port 0.
    pub(crate) local: Option<SocketAddr>,
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) qpn: u32,
    /// These two only for a fixed connection.
    pub(crate) peer_qpn: u32,
    pub(crate) peer_lid: u16,
    pub(super) probe: Option<Arc<Probe>>,
}

impl Place {
    /// Asks the device. Sleeps.
    pub(crate) fn position(&self) -> Option<Position> {
        self.probe.as_ref()?.position()
    }
}

/// How a connection came about, and how it last failed.
pub(crate) struct History {
    pub(crate) fixed: bool,
    pub(crate) accepted: bool,
    /// A reset does not clear it.
    pub(crate) last_failure: Option<Failure>,
}

/// A listener that somebody else owns. It does not keep that open.
pub(crate) struct ListenerView(Arc<ListenerCore>);

impl ListenerView {
    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }

    pub(crate) fn queue_length(&self) -> usize {
        self.0.queue_length
    }

    pub(crate) fn snapshot(&self) -> ListenerSnapshot {
        self.0.snapshot()
    }

    /// Returns `None` until it listens.
    pub(crate) fn place(&self) -> Option<&Place> {
        self.0.place.as_ref()
    }
}

/// What a survey finds.
pub(crate) enum Subject {
    Connection(Arc<Connection>),
    Listener(ListenerView),
}

impl Subject {
    /// Never used twice. Tracepoints give the same number.
    pub(crate) fn id(&self) -> u64 {
        match self {
            Self::Connection(connection) => connection.id,
            Self::Listener(listener) => listener.0.id,
        }
    }

    pub(crate) fn origin(&self) -> &Origin {
        match self {
            Self::Connection(connection) => &connection.origin,
            Self::Listener(listener) => &listener.0.origin,
        }
    }
}

pub(super) fn first_from<T>(tree: &RBTree<u64, Arc<T>>, id: u64) -> Option<Arc<T>> {
    Some(tree.cursor_lower_bound(&id)?.current().1.clone())
}

impl Table {
    fn subject_from(&self, id: u64) -> Option<Subject> {
        let listener = first_from(&self.listeners.lock(), id);
        let listener = listener.map(|core| Subject::Listener(ListenerView(core)));
        let [live, ended] = self
            .connections_from(id)
            .map(|found| found.map(Subject::Connection));
        [live, ended, listener]
            .into_iter()
            .flatten()
            .min_by_key(Subject::id)
    }
}

impl Client {
    /// Every client's connections and listeners, by rising number from `start`. Each step sleeps.
    pub(crate) fn survey(&self, start: u64) -> impl Iterator<Item = Subject> + '_ {
        let mut next = Some(start);
        core::iter::from_fn(move || {
            let subject = self.table().subject_from(next?)?;
            next = subject.id().checked_add(1);
            Some(subject)
        })
    }
}

impl Connection {
    /// Sleeps.
    pub(crate) fn place(&self) -> Place {
        let mut place = self.place.lock().clone();
        if let Some(addresses) = self.addresses() {
            (place.local, place.peer) = (addresses.local, addresses.peer);
        }
        place
    }

    pub(crate) fn history(&self) -> History {
        let link = self.link.lock();
        History {
            fixed: self.fixed,
            accepted: link.accepted,
            last_failure: link.life.last_failure(),
        }
    }
}

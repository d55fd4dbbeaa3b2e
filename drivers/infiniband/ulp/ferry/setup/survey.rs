// SPDX-License-Identifier: GPL-2.0

//! Who has which connections and listeners, for `ferry stat`. Nothing here takes a control lock.

use super::{
    Attached,
    ListenerCore, //
};
use crate::conn::{
    Connection,
    Connections,
    Owner, //
};
use kernel::sync::Arc;

pub(crate) enum Subject {
    Connection(Arc<Connection>),
    /// It does not keep the listener open.
    Listener(Arc<ListenerCore>),
    /// A session, or something else that is built on connections.
    Attachment(Arc<Attached>),
}

impl Subject {
    /// Every client's, by rising number from `start`. Each step sleeps, and none holds the next.
    pub(crate) fn starting_at(start: u64) -> impl Iterator<Item = Self> {
        let mut next = Some(start);
        core::iter::from_fn(move || {
            let connection = Connections::starting_at(next?).next().map(Self::Connection);
            let listener = ListenerCore::starting_at(next?).next().map(Self::Listener);
            let attached = Attached::starting_at(next?).next().map(Self::Attachment);
            let subject = [connection, listener, attached]
                .into_iter()
                .flatten()
                .min_by_key(Self::id)?;
            next = subject.id().checked_add(1);
            Some(subject)
        })
    }

    /// Never used twice. Tracepoints give the same number.
    pub(crate) fn id(&self) -> u64 {
        match self {
            Self::Connection(connection) => connection.link.id,
            Self::Listener(listener) => listener.id,
            Self::Attachment(attached) => attached.id,
        }
    }

    pub(crate) fn owner(&self) -> &Owner {
        match self {
            Self::Connection(connection) => &connection.owner,
            Self::Listener(listener) => &listener.owner,
            Self::Attachment(attached) => &attached.owner,
        }
    }
}

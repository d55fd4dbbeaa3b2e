// SPDX-License-Identifier: GPL-2.0

//! One connection of a session, for what cannot move to another.

use crate::{
    wire::session::{
        ASIDE,
        MAX_ASIDE, //
    },
    Connection,
    Device,
    IoGrant,
    Operation,
    PageList,
    Payload,
    Refused,
    Rights,
    State, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        Arc,
        SetOnce, //
    }, //
};

/// The tag of the session's own sends.
pub(super) const OWN_TAG: u64 = u64::MAX;

/// One connection of a session. Once lost it never comes back: its route gets another.
///
/// Its methods work in any context. They refuse with `EAGAIN` if it has no room or is not up yet, and
/// then [`crate::News`] follows, and with `ENOTCONN` once it is lost. What they take is not ordered with the
/// session's messages, and is never replayed.
pub struct Path {
    index: usize,
    pub(super) connection: SetOnce<Arc<Connection>>,
    /// From when it is up.
    pub(super) device: SetOnce<Arc<Device>>,
    lost: Atomic<bool>,
}

impl Path {
    /// The longest message that [`Path::queue_aside`] takes.
    pub const MAX_ASIDE: usize = MAX_ASIDE;

    pub(super) fn new(index: usize) -> Result<Arc<Self>> {
        let path = Self {
            index,
            connection: SetOnce::new(),
            device: SetOnce::new(),
            lost: Atomic::new(false),
        };
        Ok(Arc::new(path, GFP_KERNEL_ACCOUNT)?)
    }

    pub(super) fn lose(&self) {
        self.lost.store(true, Release);
    }

    /// Its connection's number, or 0 while that is being made.
    pub fn id(&self) -> u64 {
        self.connection().map_or(0, |connection| connection.id())
    }

    /// Its route's [`crate::RouteInfo::index`].
    pub fn index(&self) -> usize {
        self.index
    }

    /// Whether it has come up, and is not known to be lost.
    pub fn is_up(&self) -> bool {
        self.device().is_some() && !self.lost.load(Acquire)
    }

    /// As [`Device::is_iwarp`]. An empty READ behind a WRITE there confirms that.
    pub fn is_iwarp(&self) -> bool {
        self.device().is_some_and(|device| device.is_iwarp())
    }

    /// From when it has come up.
    pub fn device(&self) -> Option<&Arc<Device>> {
        self.device.as_ref()
    }

    /// For its domain, its regions and its buffers. A message on it would end the session.
    pub fn connection(&self) -> Option<&Arc<Connection>> {
        self.connection.as_ref()
    }

    fn usable(&self, tag: u64) -> Result<&Connection> {
        match self.connection() {
            _ if tag == OWN_TAG => Err(EINVAL),
            _ if self.lost.load(Acquire) => Err(ENOTCONN),
            Some(connection) if self.device().is_some() => Ok(connection),
            _ => Err(EAGAIN),
        }
    }

    /// A connection refuses with its own failure, which says nothing about the session.
    #[cold]
    fn explain(&self, error: Error) -> Error {
        let is_live = |connection: &Arc<Connection>| {
            connection.flow().state == State::Connected && !connection.is_closed()
        };
        match error {
            EAGAIN => EAGAIN,
            _ if error != EPIPE && self.connection().is_some_and(is_live) => error,
            _ => ENOTCONN,
        }
    }

    fn explain_refusal(&self, refused: Refused) -> Refused {
        Refused {
            error: self.explain(refused.error),
            ..refused
        }
    }

    /// As [`crate::Channel::queue`], for a READ, a WRITE or an atomic, which comes back through
    /// [`crate::SessionHandler::ended`]. Others are `EOPNOTSUPP`, and the tag `u64::MAX` is `EINVAL`.
    pub fn queue(&self, tag: u64, operation: Operation, payload: Payload) -> Result<(), Refused> {
        match self.usable(tag) {
            Ok(connection) if !operation.action.needs_receive() => connection
                .queue(tag, operation, payload)
                .map_err(|refused| self.explain_refusal(refused)),
            usable => Err(Refused {
                error: usable.err().unwrap_or(EOPNOTSUPP),
                payload,
            }),
        }
    }

    /// As [`crate::Channel::grant`]. The pages come back through [`crate::SessionHandler::ended`].
    pub fn grant(&self, tag: u64, pages: PageList, rights: Rights) -> Result<IoGrant, Refused> {
        match self.usable(tag) {
            Ok(connection) => (connection.grant(tag, pages, rights))
                .map_err(|refused| self.explain_refusal(refused)),
            Err(error) => Err(Refused {
                error,
                payload: pages.into(),
            }),
        }
    }

    /// As [`crate::Channel::end_grant`].
    pub fn end_grant(&self, grant: IoGrant) {
        if let Some(connection) = self.connection() {
            connection.end_grant(grant);
        }
    }

    /// Queues a few bytes for the peer's [`crate::SessionHandler::aside`], behind all that this path has
    /// taken. So a key that goes this way never comes before its grant. They are lost with the path.
    pub fn queue_aside(&self, bytes: &[u8]) -> Result {
        let mut room = [ASIDE; 1 + MAX_ASIDE];
        let message = room.get_mut(..=bytes.len()).ok_or(EMSGSIZE)?;
        message.get_mut(1..).ok_or(EINVAL)?.copy_from_slice(bytes);
        (self.usable(0)?.queue_copy(OWN_TAG, message)).map_err(|error| self.explain(error))
    }

    /// Posts what has been queued.
    pub fn post_queued(&self) {
        if let Some(connection) = self.connection() {
            connection.post_queued();
        }
    }

    /// Ends it now, which takes its grants back from a peer that may still use them. The session
    /// goes on as after any loss.
    pub fn abort(&self) {
        self.lose();
        if let Some(connection) = self.connection() {
            connection.abort();
        }
    }
}

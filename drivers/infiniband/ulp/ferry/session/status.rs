// SPDX-License-Identifier: GPL-2.0

//! What the owner of a session can see of it.

use crate::{
    Failure,
    SetupError,
    Violation, //
};
use core::{
    net::SocketAddr,
    ops::BitOrAssign, //
};
use kernel::prelude::*;

/// The state of a session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionState {
    /// Its first path is not up yet.
    Connecting,
    /// A path is up.
    Connected,
    /// None is. Messages are accepted as long as there is room.
    Reconnecting,
    /// It is over. What had arrived can still be read.
    Failed(SessionFailure),
}

/// Why a session ended.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SessionFailure {
    /// Its first path did not come up.
    Path(Failure),
    /// There was no memory or no quota for its first path.
    Refused(SetupError),
    /// The listener has no sessions.
    Unsupported,
    /// No path worked for [`crate::SessionConfig::outage_ms`].
    Outage,
    /// The peer does not know it any more, as after a restart.
    Forgotten,
    /// The peer closed it after its shutdown.
    Disconnected,
    /// The peer closed it with no shutdown, or gave up.
    Abandoned,
    /// The peer broke a rule of the wire.
    Protocol(Violation),
    /// The owner closed it.
    Local,
}

impl SessionFailure {
    /// Whether a first connection that was only offered as a path goes on as a plain one.
    pub(crate) fn leaves_connection(self) -> bool {
        matches!(self, Self::Unsupported | Self::Path(_))
    }

    /// The errno that `Documentation/abi.rst` gives this failure.
    pub fn errno(self) -> Error {
        match self {
            Self::Path(failure) => failure.errno(),
            Self::Refused(refusal) => refusal.errno,
            Self::Unsupported => EPROTONOSUPPORT,
            Self::Outage => ETIMEDOUT,
            Self::Forgotten => ESTALE,
            Self::Disconnected => EPIPE,
            Self::Abandoned => ECONNRESET,
            Self::Protocol(_) => EPROTO,
            Self::Local => ECANCELED,
        }
    }
}

/// What may have changed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct News {
    /// There is something to read.
    pub readable: bool,
    /// What was refused with `EAGAIN` may find room, in the session or on a path.
    pub room: bool,
    /// The peer has confirmed more messages.
    pub confirmed: bool,
    /// [`crate::Session::flow`] has changed, or a path has come or gone.
    pub state: bool,
}

impl News {
    pub(super) const ALL: Self = Self {
        readable: true,
        room: true,
        confirmed: true,
        state: true,
    };
}

impl BitOrAssign for News {
    fn bitor_assign(&mut self, other: Self) {
        self.readable |= other.readable;
        self.room |= other.room;
        self.confirmed |= other.confirmed;
        self.state |= other.state;
    }
}

/// What can be sent and received.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct SessionFlow {
    /// The state.
    pub state: SessionState,
    /// The largest message: once it is connected, the smaller of the two sides'.
    pub max_message: u32,
    /// The peer has ended its direction, and all of that has arrived.
    pub input_ended: bool,
    /// We have ended ours.
    pub output_ended: bool,
    /// The peer's owner has read everything up to that end.
    pub output_read: bool,
    /// The peer's owner has closed it, and takes no more messages.
    pub peer_closed: bool,
}

/// A session at one moment. Messages are numbered from 1.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct SessionSnapshot {
    /// Its state.
    pub flow: SessionFlow,
    /// The number of the last message that was accepted.
    pub accepted_messages: u64,
    /// That of the last one that the peer's kernel is known to have. It may have later ones too.
    pub confirmed_messages: u64,
    /// The bytes of those.
    pub confirmed_bytes: u64,
    /// The bytes of the rest.
    pub unconfirmed_bytes: u64,
    /// Messages that have arrived.
    pub received_messages: u64,
    /// Their bytes.
    pub received_bytes: u64,
    /// Those that wait to be read.
    pub unread_messages: u64,
    /// Their bytes.
    pub unread_bytes: u64,
    /// The length of the oldest of them, or 0 while it is being read.
    pub next_len: usize,
    /// What was sent again after the loss of a path.
    pub resent_bytes: u64,
    /// The ways to the peer.
    pub routes: usize,
    /// Those that have a path now.
    pub paths_up: usize,
    /// Paths that were up and have ended.
    pub paths_lost: u64,
    /// Time since a message last arrived, or since connecting.
    pub idle_ms: u64,
    /// For how long it has had no path.
    pub outage_ms: u64,
    /// What last ended a path, or a dial.
    pub last_failure: Option<Failure>,
}

/// One way to the peer, which has one path after another.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct RouteInfo {
    /// The same at both ends. The first route has 0.
    pub index: usize,
    /// Our address: as the last path had it, or else as it was asked for.
    pub local: Option<SocketAddr>,
    /// The peer's.
    pub peer: Option<SocketAddr>,
    /// The number of the connection that is up, or coming up.
    pub connection: Option<u64>,
    /// Whether that carries the session.
    pub is_up: bool,
    /// How many times a path has come up.
    pub joins: u64,
    /// What ended its last path, or dial.
    pub last_failure: Option<Failure>,
}

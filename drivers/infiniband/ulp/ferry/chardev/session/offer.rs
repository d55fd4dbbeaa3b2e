// SPDX-License-Identifier: GPL-2.0

//! A dial that has offered a session, until the peer's answer tells what the file holds.

use super::{
    FileSession,
    SessionEvents, //
};
use crate::{
    chardev::connection::{
        FileConnection,
        FileHandler, //
    },
    os::deadline_in,
    Connection,
    OwnedSession,
    Session,
    SessionState, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

pub(in crate::chardev) struct Offer {
    pub(in crate::chardev) held: FileSession,
    first: Arc<Connection>,
    plain: Arc<FileHandler>,
}

pub(in crate::chardev) enum Choice {
    Session(FileSession),
    Plain(FileConnection),
}

fn is_decided(session: &Session) -> bool {
    !matches!(session.flow().state, SessionState::Connecting)
}

impl Offer {
    /// Of what [`OwnedSession::offer`] has returned for those two handlers.
    pub(in crate::chardev) fn new(
        (session, first): (OwnedSession, Arc<Connection>),
        (events, plain): (Arc<SessionEvents>, Arc<FileHandler>),
        idle_timeout_ms: u32,
    ) -> Self {
        Self {
            held: FileSession::new(session, events, idle_timeout_ms),
            first,
            plain,
        }
    }

    pub(in crate::chardev) fn is_decided(&self) -> bool {
        is_decided(&self.held.session)
    }

    /// Returns a call that sleeps until it is decided, and that needs no lock of the file's. For a
    /// reader that fails with `ETIME` after the idle time-out.
    pub(in crate::chardev) fn waiter(&self, is_reader: bool) -> impl FnOnce() -> Result {
        let (session, events) = (Arc::clone(&self.held.session), self.held.events.clone());
        let deadline = deadline_in(self.held.idle_timeout_ms).filter(|_| is_reader);
        move || events.retry(deadline, || is_decided(&session).then_some(Ok(())))
    }

    /// It must be decided, or closed.
    pub(in crate::chardev) fn choose(self) -> Choice {
        match self.held.session.flow().state {
            SessionState::Failed(failure) if failure.leaves_connection() => {
                Choice::Plain(FileConnection {
                    connection: self.first,
                    handler: self.plain,
                    idle_timeout_ms: self.held.idle_timeout_ms,
                })
            }
            _ => Choice::Session(self.held),
        }
    }

    /// Closes the session, and the first connection if that has been left to us.
    pub(in crate::chardev) fn withdraw(self) {
        self.held.session.close();
        drop(self.choose());
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Dialling a session, and the owner's handle of one.

use super::{
    keeper::Keeper,
    Session,
    SessionConfig,
    SessionHandler, //
};
use crate::{
    Client,
    Connection,
    Dial,
    Handler,
    NetNamespace,
    SetupError, //
};
use core::ops::Deref;
use kernel::sync::Arc;

/// The owner's handle of a session, which closes it when dropped. That may sleep.
pub struct OwnedSession {
    session: Arc<Session>,
    detached: bool,
}

impl OwnedSession {
    pub(super) fn of(keeper: &Keeper) -> Self {
        Self {
            session: keeper.session.clone(),
            detached: false,
        }
    }

    /// Starts a session with the listener that `dial` names, and does not wait for the peer. Sleeps.
    ///
    /// The first dial is not repeated. A listener that has no sessions gets a connection that ends at
    /// once, and the session fails with `EPROTONOSUPPORT`.
    pub fn dial(
        client: &Client,
        net: &NetNamespace,
        dial: &Dial<'_>,
        config: &SessionConfig,
        handler: Arc<dyn SessionHandler>,
    ) -> Result<Self, SetupError> {
        Self::start((client, net), dial, config, handler, None).map(|(session, _)| session)
    }

    /// As [`OwnedSession::dial`], for `/dev/ferry`, which can do with a plain connection. It is not for
    /// modules, since nothing would notice that `plain`'s is going.
    ///
    /// If the session fails with [`crate::SessionFailure::Unsupported`] or
    /// [`crate::SessionFailure::Path`], its first connection is the caller's, who has to close it. That
    /// calls `plain`, perhaps before the session says so. Otherwise the caller must leave it alone.
    pub(crate) fn offer(
        client: &Client,
        net: &NetNamespace,
        dial: &Dial<'_>,
        config: &SessionConfig,
        handler: Arc<dyn SessionHandler>,
        plain: Arc<dyn Handler>,
    ) -> Result<(Self, Arc<Connection>), SetupError> {
        Self::start((client, net), dial, config, handler, Some(plain))
    }

    fn start(
        owner: (&Client, &NetNamespace),
        dial: &Dial<'_>,
        config: &SessionConfig,
        handler: Arc<dyn SessionHandler>,
        plain: Option<Arc<dyn Handler>>,
    ) -> Result<(Self, Arc<Connection>), SetupError> {
        let keeper = Keeper::new(owner, &config.resolve()?, None, handler)?;
        let connection = keeper.begin(None, |paths| paths.dial_first(dial, plain))?;
        Ok((Self::of(&keeper), connection))
    }

    /// Lets the session live until it is closed, it fails, or its registration is dropped.
    pub fn detach(mut self) -> Arc<Session> {
        self.detached = true;
        self.session.clone()
    }
}

impl Deref for OwnedSession {
    type Target = Arc<Session>;

    fn deref(&self) -> &Arc<Session> {
        &self.session
    }
}

impl Drop for OwnedSession {
    fn drop(&mut self) {
        if !self.detached {
            self.session.close();
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! What a connection gets from whoever makes it.

use super::{
    ClientId,
    Connection,
    Owner, //
};
use crate::{
    mem::Account,
    os::Process, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc,
        SetOnce, //
    },
    task::Kuid, //
};

/// Where a connection is put before its handler is first called.
pub(crate) type ConnectionCell = Arc<SetOnce<Arc<Connection>>>;

/// What a [`crate::Client`] knows.
#[derive(Clone)]
pub(crate) struct Creator {
    pub(crate) client: Arc<ClientId>,
    /// Whose connections it makes, if not the module's own. Those are read from the receive ring, and
    /// must not be detached: one that has failed stays listed until it is closed.
    pub(crate) user: Option<Kuid>,
    /// For the one connection that it is about to make, if that is charged already.
    pub(crate) account: Option<Arc<Account>>,
    /// For the one connection that it is about to make, if its callbacks need all of that.
    pub(crate) cell: Option<ConnectionCell>,
}

impl Creator {
    pub(crate) fn check_open(&self) -> Result {
        (!self.client.closed.load(Relaxed))
            .then_some(())
            .ok_or(ESHUTDOWN)
    }

    /// For what the calling task makes in the namespace whose id is `net`.
    pub(crate) fn owner(&self, net: u64) -> Owner {
        let program = self.user.map(|user| (user, Process::current()));
        Owner {
            client: self.client.clone(),
            program,
            net,
        }
    }
}

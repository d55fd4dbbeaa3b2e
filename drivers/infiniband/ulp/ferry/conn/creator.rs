// SPDX-License-Identifier: GPL-2.0

//! What a connection gets from whoever makes it.

use super::{
    ClientId,
    Connection,
    Owner, //
};
use crate::{
    error::SetupError,
    mem::{
        Account,
        Charge,
        Reserve,
        Usage, //
    },
    os::{
        MemoryCgroup,
        Process, //
    },
    queue::Config,
    wire::Purpose, //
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

/// An attachment, and the task that made it. Its workers make connections in that task's name.
pub(crate) struct Parent {
    pub(crate) id: u64,
    pub(crate) process: Process,
    pub(crate) cgroup: MemoryCgroup,
    /// A program's session is charged for one path more than it has, so that others cannot take the
    /// quota that it needs to outlive a failure.
    pub(crate) reserve: Arc<Reserve>,
}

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
    pub(crate) parent: Option<Arc<Parent>>,
}

impl Creator {
    pub(crate) fn check_open(&self) -> Result {
        (!self.client.closed.load(Relaxed))
            .then_some(())
            .ok_or(ESHUTDOWN)
    }

    pub(crate) fn has_owner_of(&self, other: &Self) -> bool {
        self.user == other.user && self.client.module == other.client.module
    }

    /// For one connection with a resolved `config`, which it charges for if a parent's program has to pay.
    pub(crate) fn charged_for(&self, config: &Config) -> Result<Self, SetupError> {
        let mut creator = self.clone();
        if let (None, Some(user), Some(parent)) = (&self.account, self.user, &self.parent) {
            let usage = Usage {
                connections: 1,
                buffer_bytes: config.first_footprint(),
                ..Usage::default()
            };
            let charge = Charge::new(user, usage).or_else(|refusal| {
                let is_join = config.purpose == Purpose::JoinSession;
                let from_reserve = is_join.then(|| Charge::from_reserve(user, &parent.reserve));
                from_reserve.flatten().ok_or(refusal)
            })?;
            let mut account = Account::new(Some(charge), None);
            account.cgroup = parent.cgroup.clone();
            creator.account = Some(Arc::new(account, GFP_KERNEL_ACCOUNT)?);
        }
        Ok(creator)
    }

    /// For what the calling task makes in the namespace whose id is `net`.
    pub(crate) fn owner(&self, net: u64) -> Owner {
        let parent = self.parent.as_ref();
        let process = || parent.map_or_else(Process::current, |parent| parent.process.clone());
        Owner {
            client: self.client.clone(),
            program: self.user.map(|user| (user, process())),
            net,
            parent: parent.map_or(0, |parent| parent.id),
        }
    }
}

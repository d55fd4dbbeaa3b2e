// SPDX-License-Identifier: GPL-2.0

//! The state of one open `/dev/ferry`.

use super::{
    connection::{
        FileConnection,
        FileHandler, //
    },
    listener::FileListener,
    refusals::Refusals, //
};
use crate::{
    conn::OwnedConnection,
    error::SetupError,
    mem::{
        Account,
        Charge,
        Usage, //
    },
    os::{
        NetNamespace,
        PollQueue,
        Published, //
    },
    queue::Config,
    setup::Client,
    uapi, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex,
        MutexGuard,
        SetOnce, //
    },
    task::Kuid, //
};

pub(super) static CLIENT: Published<Client> = Published::new();

/// What a file holds, from its first successful set-up ioctl on.
pub(super) enum Role {
    Connection(FileConnection),
    Listener(FileListener),
}

#[pin_data]
pub(super) struct FerryFile {
    pub(super) net: NetNamespace,
    pub(super) owner: Kuid,
    pub(super) pollers: Arc<PollQueue>,
    pub(super) role: SetOnce<Role>,
    /// Held while the file gets its role, so that a call that is refused has reached no peer.
    #[pin]
    pub(super) setup: Mutex<SetupState>,
    #[pin]
    pub(super) refusals: Mutex<Refusals>,
}

#[derive(Default)]
pub(super) struct SetupState {
    /// The argument of a dial whose wait a signal cut short.
    pub(super) interrupted_dial: Option<uapi::ferry_dial>,
}

impl FerryFile {
    pub(super) fn new(net: NetNamespace, owner: Kuid) -> Result<Pin<KBox<Self>>> {
        let pollers = Arc::new(PollQueue::new()?, GFP_KERNEL_ACCOUNT)?;
        let state = pin_init!(Self {
            net,
            owner,
            pollers,
            role: SetOnce::new(),
            setup <- new_mutex!(SetupState::default(), "FerryFile::setup"),
            refusals <- new_mutex!(Refusals::default(), "FerryFile::refusals"),
        });
        KBox::pin_init(state, GFP_KERNEL_ACCOUNT)
    }

    pub(super) fn connected(&self) -> Result<&FileConnection> {
        match self.role.as_ref() {
            Some(Role::Connection(held)) => Ok(held),
            _ => Err(EBADFD),
        }
    }

    pub(super) fn listening(&self) -> Result<&FileListener> {
        match self.role.as_ref() {
            Some(Role::Listener(held)) => Ok(held),
            _ => Err(EBADFD),
        }
    }

    /// Keeps the file empty, but for the caller, until the result is dropped.
    pub(super) fn begin_setup(&self) -> Result<MutexGuard<'_, SetupState>> {
        let setup = self.setup.lock();
        self.role.as_ref().map_or(Ok(setup), |_| Err(EEXIST))
    }

    /// For what is made through this file. A connection's `account` has been charged for it.
    pub(super) fn client(&self, account: Option<Arc<Account>>) -> Result<Client> {
        Ok(CLIENT.get()?.for_user(self.owner, account))
    }

    /// Charges the owner for a connection of a resolved `config`, and makes its handler. This comes
    /// first, so that a call cannot run out of memory when the peer has heard of the connection.
    pub(super) fn prepare(
        &self,
        config: &Config,
        pool: Option<Arc<Charge>>,
    ) -> Result<(Arc<Account>, Arc<FileHandler>), SetupError> {
        let usage = Usage {
            connections: 1,
            buffer_bytes: config.first_footprint(),
            ..Usage::default()
        };
        let account = Account::new(Some(Charge::new(self.owner, usage)?), pool);
        Ok((
            Arc::new(account, GFP_KERNEL_ACCOUNT)?,
            FileHandler::new(self.pollers.clone())?,
        ))
    }

    pub(super) fn hold(
        &self,
        connection: OwnedConnection,
        handler: Arc<FileHandler>,
        idle_timeout_ms: u32,
    ) -> Result<(), SetupError> {
        self.take_role(Role::Connection(FileConnection {
            connection: connection.detach(),
            handler,
            idle_timeout_ms,
        }))
    }

    /// Keeps the detail that an errno cannot carry, for the status.
    pub(super) fn note_refusal<T>(&self, result: Result<T, SetupError>) -> Result<T> {
        self.refusals.lock().note(result.as_ref().err().copied());
        Ok(result?)
    }

    pub(super) fn take_role(&self, role: Role) -> Result<(), SetupError> {
        if !self.role.populate(role) {
            return Err(EEXIST.into());
        }
        // A poller may have missed news that came before the file held this.
        self.pollers.wake_all();
        Ok(())
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The state of one open `/dev/ferry`.

use super::{
    connection::{
        FileConnection,
        FileHandler, //
    },
    listener::FileListener,
    refusals::Refusals,
    session::{
        Choice,
        FileSession,
        Offer, //
    }, //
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
        chardev::Wait,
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
    Session(FileSession),
}

#[pin_data]
pub(super) struct FerryFile {
    pub(super) net: NetNamespace,
    pub(super) owner: Kuid,
    pub(super) pollers: Arc<PollQueue>,
    role: SetOnce<Role>,
    /// A dial that may yet give either a session or a connection. The next call after the peer's
    /// answer makes it the role.
    #[pin]
    pub(super) offer: Mutex<Offered>,
    /// Held while the file gets its role, so that a call that is refused has reached no peer.
    #[pin]
    pub(super) setup: Mutex<SetupState>,
    #[pin]
    pub(super) refusals: Mutex<Refusals>,
}

pub(super) struct Offered(pub(super) Option<Offer>);

impl Drop for Offered {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Offer::withdraw);
    }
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
            offer <- new_mutex!(Offered(None), "FerryFile::offer"),
            setup <- new_mutex!(SetupState::default(), "FerryFile::setup"),
            refusals <- new_mutex!(Refusals::default(), "FerryFile::refusals"),
        });
        KBox::pin_init(state, GFP_KERNEL_ACCOUNT)
    }

    /// Returns the role, or else what `ask` says of the offer if there is one.
    #[inline(always)]
    pub(super) fn look<T>(&self, ask: impl FnOnce(&Offer) -> T) -> Result<&Role, Option<T>> {
        self.role.as_ref().map_or_else(|| self.settle(ask), Ok)
    }

    #[cold]
    fn settle<T>(&self, ask: impl FnOnce(&Offer) -> T) -> Result<&Role, Option<T>> {
        let Offered(offer) = &mut *self.offer.lock();
        if let Some(decided) = offer.take_if(|offer| offer.is_decided()) {
            // Pollers have heard of the decision from the session.
            self.role.populate(match decided.choose() {
                Choice::Session(held) => Role::Session(held),
                Choice::Plain(held) => Role::Connection(held),
            });
        }
        (self.role.as_ref()).ok_or_else(|| offer.as_ref().map(ask))
    }

    /// Waits for the role as for a connection to come up. A reader does so for the idle time-out.
    #[inline(always)]
    pub(super) fn await_role(&self, wait: Wait, is_reader: bool) -> Result<&Role> {
        match self.role.as_ref() {
            Some(role) => Ok(role),
            None => self.await_decision(wait, is_reader),
        }
    }

    #[cold]
    fn await_decision(&self, wait: Wait, is_reader: bool) -> Result<&Role> {
        loop {
            match self.look(|offer| offer.waiter(is_reader)) {
                Ok(role) => return Ok(role),
                Err(None) => return Err(EBADFD),
                Err(Some(_)) if wait == Wait::Never => return Err(EAGAIN),
                Err(Some(sleep)) => sleep()?,
            }
        }
    }

    /// As [`FerryFile::await_role`] for a call that does not wait, and gives `None` until then.
    pub(super) fn role_if_decided(&self) -> Result<Option<&Role>> {
        match self.await_role(Wait::Never, false) {
            Err(EAGAIN) => Ok(None),
            role => role.map(Some),
        }
    }

    pub(super) fn connected(&self) -> Result<&FileConnection> {
        match self.look(|_| ()) {
            Ok(Role::Connection(held)) => Ok(held),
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
        let is_empty = matches!(self.look(|_| ()), Err(None));
        is_empty.then_some(setup).ok_or(EEXIST)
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

// SPDX-License-Identifier: GPL-2.0

//! One open `/dev/ferry`, and its file operations.

use super::{
    mailbox::{
        Bells,
        Charges,
        Mailbox, //
    },
    quota::{
        Charge,
        Usage, //
    },
    refusals::Refusals, //
};
use crate::{
    os::chardev::{
        CharFile,
        Wait,
        ERROR,
        HUNG_UP,
        READABLE,
        WRITABLE, //
    },
    uapi,
    Config,
    Listener,
    NetNamespace,
    OwnedConnection,
    SetupError, //
};
use kernel::{
    fs::File,
    iov::{
        IovIterDest,
        IovIterSource, //
    },
    prelude::*,
    sync::{
        new_mutex,
        poll::PollTable,
        Arc,
        Mutex,
        MutexGuard,
        SetOnce, //
    },
    task::Kuid, //
};

/// The connection that a file holds.
pub(super) struct Session {
    pub(super) connection: OwnedConnection,
    pub(super) mailbox: Arc<Mailbox>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.mailbox.regions.close(&self.connection);
    }
}

/// What a file holds, from its first successful set-up ioctl on.
pub(super) enum Role {
    Connection(Session),
    Listener(Door),
}

/// The listener that a file holds, and what its connections get from it.
pub(super) struct Door {
    pub(super) listener: Listener,
    pub(super) idle_timeout_ms: u32,
    pub(super) charge: Arc<Charge>,
}

#[pin_data]
pub(super) struct FerryFile {
    pub(super) net: NetNamespace,
    pub(super) owner: Kuid,
    pub(super) bells: Arc<Bells>,
    pub(super) role: SetOnce<Role>,
    /// Held while the file gets its role, so that a call that is refused has reached no peer.
    #[pin]
    pub(super) setup: Mutex<Setup>,
    #[pin]
    pub(super) refusals: Mutex<Refusals>,
}

#[derive(Default)]
pub(super) struct Setup {
    /// The argument of a dial whose wait a signal cut short.
    pub(super) interrupted_dial: Option<uapi::ferry_dial>,
}

impl FerryFile {
    pub(super) fn new(net: NetNamespace, owner: Kuid) -> Result<Pin<KBox<Self>>> {
        let bells = Bells::new()?;
        let state = pin_init!(Self {
            net,
            owner,
            bells,
            role: SetOnce::new(),
            setup <- new_mutex!(Setup::default(), "FerryFile::setup"),
            refusals <- new_mutex!(Refusals::default(), "FerryFile::refusals"),
        });
        KBox::pin_init(state, GFP_KERNEL_ACCOUNT)
    }

    pub(super) fn session(&self) -> Result<&Session> {
        match self.role.as_ref() {
            Some(Role::Connection(session)) => Ok(session),
            _ => Err(EBADFD),
        }
    }

    pub(super) fn door(&self) -> Result<&Door> {
        match self.role.as_ref() {
            Some(Role::Listener(door)) => Ok(door),
            _ => Err(EBADFD),
        }
    }

    /// Keeps the file empty, but for the caller, until the result is dropped.
    pub(super) fn begin_setup(&self) -> Result<MutexGuard<'_, Setup>> {
        let setup = self.setup.lock();
        self.role.as_ref().map_or(Ok(setup), |_| Err(EEXIST))
    }

    /// Charges the owner for a connection of a resolved `config`, and makes room for it. This comes
    /// first, so that a call cannot run out of memory when the peer has heard of the connection.
    pub(super) fn new_mailbox(
        &self,
        config: &Config,
        idle_timeout_ms: u32,
        shared: Option<Arc<Charge>>,
    ) -> Result<Arc<Mailbox>, SetupError> {
        let usage = Usage {
            connections: 1,
            buffer_bytes: config.footprint(),
            ..Usage::default()
        };
        let charges = Charges {
            _own: Charge::new(self.owner, usage)?,
            _shared: shared,
        };
        Ok(Mailbox::new(
            config,
            idle_timeout_ms,
            self.bells.clone(),
            charges,
        )?)
    }

    pub(super) fn hold(
        &self,
        connection: OwnedConnection,
        mailbox: Arc<Mailbox>,
    ) -> Result<(), SetupError> {
        self.take_role(Role::Connection(Session {
            connection,
            mailbox,
        }))
    }

    pub(super) fn take_role(&self, role: Role) -> Result<(), SetupError> {
        if !self.role.populate(role) {
            return Err(EEXIST.into());
        }
        // A poller may have missed news that came before the file held this.
        self.bells.ring_all();
        Ok(())
    }
}

impl CharFile for FerryFile {
    type Module = crate::LocalModule;

    fn open(file: &File) -> Result<Pin<KBox<Self>>> {
        Self::new(NetNamespace::current()?, file.cred().euid())
    }

    fn read(&self, to: &mut IovIterDest<'_>, wait: Wait) -> Result<usize> {
        self.session()?.read(to, wait)
    }

    fn write(&self, from: &mut IovIterSource<'_>, wait: Wait) -> Result<usize> {
        self.session()?.write(from, wait)
    }

    fn poll(&self, file: &File, table: &PollTable<'_>) -> u32 {
        table.register_wait(file, &self.bells.readable);
        table.register_wait(file, &self.bells.writable);
        match self.role.as_ref() {
            None => WRITABLE | HUNG_UP,
            Some(Role::Connection(session)) => session.mailbox.poll(&session.connection),
            Some(Role::Listener(door)) => match door.listener.snapshot() {
                now if now.device_removed => READABLE | ERROR | HUNG_UP,
                now if now.queued > 0 => READABLE,
                _ => 0,
            },
        }
    }

    fn fsync(&self) -> Result {
        self.session()?.connection.flush()
    }

    fn ioctl(&self, command: u32, argument: UserPtr, wait: Wait) -> Result<usize> {
        self.dispatch(command, argument, wait)
    }
}

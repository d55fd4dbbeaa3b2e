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
    regions::Regions, //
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
        atomic::Atomic,
        new_mutex,
        poll::PollTable,
        Arc,
        Mutex,
        SetOnce, //
    },
    task::Kuid, //
};

/// The connection that a file holds.
pub(super) struct Session {
    // Fields are dropped in this order. The connection may linger, and the regions must not.
    pub(super) regions: Pin<KBox<Regions>>,
    pub(super) connection: OwnedConnection,
    pub(super) mailbox: Arc<Mailbox>,
}

/// A session but for its connection. It is made first, so that a call cannot run out of memory for
/// it when the peer has already heard of the connection.
pub(super) struct Berth {
    regions: Pin<KBox<Regions>>,
    pub(super) mailbox: Arc<Mailbox>,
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
    /// A signal cut a dial's wait short.
    pub(super) dial_interrupted: Atomic<bool>,
    /// How the latest set-up ioctl ended.
    #[pin]
    pub(super) refusal: Mutex<Option<SetupError>>,
}

impl FerryFile {
    pub(super) fn new(net: NetNamespace, owner: Kuid) -> Result<Pin<KBox<Self>>> {
        let bells = Bells::new()?;
        let state = pin_init!(Self {
            net,
            owner,
            bells,
            role: SetOnce::new(),
            dial_interrupted: Atomic::new(false),
            refusal <- new_mutex!(None, "FerryFile::refusal"),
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

    pub(super) fn check_empty(&self) -> Result {
        self.role.as_ref().map_or(Ok(()), |_| Err(EEXIST))
    }

    /// Charges the owner for a connection of a resolved `config`, and makes room for it.
    pub(super) fn new_berth(
        &self,
        config: &Config,
        idle_timeout_ms: u32,
        shared: Option<Arc<Charge>>,
    ) -> Result<Berth, SetupError> {
        let usage = Usage {
            connections: 1,
            buffer_bytes: config.footprint(),
            ..Usage::default()
        };
        let charges = Charges {
            _own: Charge::new(self.owner, usage)?,
            _shared: shared,
        };
        Ok(Berth {
            regions: Regions::new()?,
            mailbox: Mailbox::new(config, idle_timeout_ms, self.bells.clone(), charges)?,
        })
    }

    pub(super) fn hold(&self, connection: OwnedConnection, berth: Berth) -> Result<(), SetupError> {
        self.take_role(Role::Connection(Session {
            regions: berth.regions,
            connection,
            mailbox: berth.mailbox,
        }))
    }

    pub(super) fn take_role(&self, role: Role) -> Result<(), SetupError> {
        // Another thread may have been quicker.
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

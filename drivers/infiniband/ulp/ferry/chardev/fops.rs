// SPDX-License-Identifier: GPL-2.0

//! The file operations.

use super::{
    carrier::Carrier,
    file::{
        FerryFile,
        Role, //
    },
    input,
    ioctl,
    session::FileSession,
    stream, //
};
use crate::{
    mem::Quotas,
    os::{
        chardev::{
            CharFile,
            Wait,
            HUNG_UP,
            WRITABLE, //
        },
        NetNamespace, //
    }, //
};
use kernel::{
    fs::File,
    iov::{
        IovIterDest,
        IovIterSource, //
    },
    prelude::*,
    sync::poll::PollTable, //
};

#[inline(always)]
fn read(held: &impl Carrier, to: &mut IovIterDest<'_>, wait: Wait) -> Result<usize> {
    if held.is_stream() {
        return stream::read(held, to, wait);
    }
    input::read(held, to, wait)
}

/// Out of line, so that a connection's `read` keeps its small frame.
#[inline(never)]
fn read_session(held: &FileSession, to: &mut IovIterDest<'_>, wait: Wait) -> Result<usize> {
    read(held, to, wait)
}

#[inline(always)]
fn write(held: &impl Carrier, from: &mut IovIterSource<'_>, wait: Wait) -> Result<usize> {
    if held.is_stream() {
        return stream::write(held, from, wait);
    }
    held.write_message(from, wait)
}

impl CharFile for FerryFile {
    type Module = crate::LocalModule;

    fn open(file: &File) -> Result<Pin<KBox<Self>>> {
        Self::new(NetNamespace::current()?, file.cred().euid())
    }

    fn read(&self, to: &mut IovIterDest<'_>, wait: Wait) -> Result<usize> {
        match self.await_role(wait, true)? {
            Role::Connection(held) => read(held, to, wait),
            Role::Session(held) => read_session(held, to, wait),
            Role::Listener(_) => Err(EBADFD),
        }
    }

    fn write(&self, from: &mut IovIterSource<'_>, wait: Wait) -> Result<usize> {
        match self.await_role(wait, false)? {
            Role::Connection(held) => write(held, from, wait),
            Role::Session(held) => write(held, from, wait),
            Role::Listener(_) => Err(EBADFD),
        }
    }

    fn check_splice(&self) -> Result {
        let is_stream = match self.look(|offer| offer.held.is_stream()) {
            Ok(Role::Connection(held)) => held.is_stream(),
            Ok(Role::Session(held)) => held.is_stream(),
            Err(Some(is_stream)) => is_stream,
            Ok(Role::Listener(_)) | Err(None) => return Err(EBADFD),
        };
        // A pipe would cut and join messages.
        is_stream.then_some(()).ok_or(EINVAL)
    }

    fn await_input(&self, wait: Wait) -> Result {
        match self.await_role(wait, true)? {
            Role::Connection(held) => stream::begin(held, wait).map(drop),
            Role::Session(held) => stream::begin(held, wait).map(drop),
            Role::Listener(_) => Err(EBADFD),
        }
    }

    fn poll(&self, file: &File, table: &PollTable<'_>) -> u32 {
        let wanted = self.pollers.register(file, table);
        let role = self.look(|_| ());
        // An empty file may yet become a listener.
        let may_listen = matches!(role, Ok(Role::Listener(_)) | Err(None));
        if let Some(Ok(quotas)) = may_listen.then(Quotas::get) {
            table.register_wait(file, &quotas.refunded);
        }
        match role {
            Ok(Role::Connection(held)) => held.poll(wanted),
            Ok(Role::Session(held)) => held.poll(wanted),
            Ok(Role::Listener(held)) => held.poll(),
            Err(Some(())) => 0,
            Err(None) => WRITABLE | HUNG_UP,
        }
    }

    fn fsync(&self) -> Result {
        match self.role_if_decided()? {
            Some(Role::Connection(held)) => held.connection.flush(),
            Some(Role::Session(held)) => held.flush(),
            Some(Role::Listener(_)) => Err(EBADFD),
            None => Ok(()),
        }
    }

    fn ioctl(&self, command: u32, argument: UserPtr, wait: Wait) -> Result<usize> {
        ioctl::dispatch(self, command, argument, wait)
    }
}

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

impl CharFile for FerryFile {
    type Module = crate::LocalModule;

    fn open(file: &File) -> Result<Pin<KBox<Self>>> {
        Self::new(NetNamespace::current()?, file.cred().euid())
    }

    fn read(&self, to: &mut IovIterDest<'_>, wait: Wait) -> Result<usize> {
        match self.connected()? {
            held if held.is_stream() => stream::read(held, to, wait),
            held => input::read(held, to, wait),
        }
    }

    fn write(&self, from: &mut IovIterSource<'_>, wait: Wait) -> Result<usize> {
        match self.connected()? {
            held if held.is_stream() => stream::write(held, from, wait),
            held => held.write_message(from, wait),
        }
    }

    fn check_splice(&self) -> Result {
        // A pipe would cut and join messages.
        self.connected()?.is_stream().then_some(()).ok_or(EINVAL)
    }

    fn await_input(&self, wait: Wait) -> Result {
        stream::begin(self.connected()?, wait).map(drop)
    }

    fn poll(&self, file: &File, table: &PollTable<'_>) -> u32 {
        let wanted = self.pollers.register(file, table);
        // An empty file may yet become a listener.
        if let Some(Ok(quotas)) = self.connected().is_err().then(Quotas::get) {
            table.register_wait(file, &quotas.refunded);
        }
        match self.role.as_ref() {
            None => WRITABLE | HUNG_UP,
            Some(Role::Connection(held)) => held.poll(wanted),
            Some(Role::Listener(held)) => held.poll(),
        }
    }

    fn fsync(&self) -> Result {
        self.connected()?.connection.flush()
    }

    fn ioctl(&self, command: u32, argument: UserPtr, wait: Wait) -> Result<usize> {
        ioctl::dispatch(self, command, argument, wait)
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The file operations.

use super::{
    file::{
        FerryFile,
        Role, //
    },
    input,
    ioctl,
    output, //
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
        input::read(self.connected()?, to, wait)
    }

    fn write(&self, from: &mut IovIterSource<'_>, wait: Wait) -> Result<usize> {
        output::write(self.connected()?, from, wait)
    }

    fn poll(&self, file: &File, table: &PollTable<'_>) -> u32 {
        table.register_wait(file, &self.queues.readable);
        table.register_wait(file, &self.queues.writable);
        // An empty file may yet become a listener.
        if let (Err(_), Ok(quotas)) = (self.connected(), Quotas::get()) {
            table.register_wait(file, &quotas.refunded);
        }
        match self.role.as_ref() {
            None => WRITABLE | HUNG_UP,
            Some(Role::Connection(held)) => held.poll(),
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

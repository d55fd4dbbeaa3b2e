// SPDX-License-Identifier: GPL-2.0

//! `write`, and the places and buffers that sending needs.

use super::{
    file::Session,
    mailbox::{
        check_alive,
        WRITTEN, //
    }, //
};
use crate::{
    os::{
        self,
        chardev::Wait,
        sleep, //
    },
    Buffer,
    Flow,
    Operation,
    Refused,
    State, //
};
use core::mem;
use kernel::{
    iov::IovIterSource,
    prelude::*, //
};

/// For how long a writer that finds the backlog full holds out for half of it to be free.
const DOZE_MS: u64 = 4;
const LEAST_WORTH_DOZING: usize = 8;

fn check_writable(flow: &Flow, len: usize) -> Result {
    if len > flow.max_message as usize {
        return Err(EMSGSIZE);
    }
    check_alive(flow.state)?;
    (!flow.output_ended).then_some(()).ok_or(EPIPE)
}

/// How long to wait for a place in the backlog.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    None,
    /// Not if it is the caller's turn to make room.
    WhileNothingToReap,
    Full,
}

impl Session {
    pub(super) fn write(&self, from: &mut IovIterSource<'_>, wait: Wait) -> Result<usize> {
        let len = from.len();
        if len == 0 {
            return check_writable(&self.connection.flow(), 0).map(|()| 0);
        }
        let patience = if wait == Wait::Never {
            Patience::None
        } else {
            Patience::Full
        };
        let (buffer, crowded) = self.copy_in(len, patience, |buffer| {
            let whole = buffer
                .slices_mut(0..len)
                .all(|part| from.copy_from_iter(part) == part.len());
            whole.then_some(()).ok_or(EFAULT)
        })?;
        // Nobody waits for it while there is plenty of room. One that may join a chain is not quiet, so
        // that a closed connection sees each step of its progress.
        let operation = Operation {
            quiet: !crowded,
            ..Operation::default()
        };
        let sent = self.connection.post(WRITTEN, operation, buffer.into());
        sent.map(|()| len)
            .map_err(|refused| self.take_back(refused))
    }

    /// Reserves a place in the backlog. For a copy of `len` bytes it also takes a buffer, if one is
    /// idle. Also returns whether half of the device's slots may be in use.
    pub(super) fn take_room(
        &self,
        copy: Option<usize>,
        patience: Patience,
    ) -> Result<(Option<Buffer>, bool)> {
        let mut contents = self.mailbox.contents.lock();
        let mut may_doze = self.mailbox.plenty >= LEAST_WORTH_DOZING;
        loop {
            let flow = self.connection.flow();
            check_writable(&flow, copy.unwrap_or(0))?;
            if flow.state == State::Connected && contents.send_room > 0 {
                contents.send_room -= 1;
                let config = self.connection.config();
                let crowded =
                    contents.send_room < (config.backlog + config.send_depth / 2) as usize;
                return Ok((
                    copy.and_then(|_| contents.idle_buffers.pop_front()),
                    crowded,
                ));
            }
            match patience {
                Patience::None => return Err(EAGAIN),
                Patience::WhileNothingToReap if contents.unreaped() > 0 => return Err(EAGAIN),
                // The device has plenty to do meanwhile. After this, any one place will do.
                _ if contents.send_room == 0 && mem::take(&mut may_doze) => {
                    contents.dozing_writers += 1;
                    let woken = sleep(
                        &self.mailbox.roomy,
                        &mut contents,
                        Some(os::now_ms() + DOZE_MS),
                    );
                    contents.dozing_writers -= 1;
                    if woken == Err(ERESTARTSYS) {
                        return Err(ERESTARTSYS);
                    }
                }
                _ => sleep(&self.mailbox.bells.writable, &mut contents, None)?,
            }
        }
    }

    pub(super) fn give_back(&self, buffer: Option<Buffer>) {
        let mut contents = self.mailbox.contents.lock();
        contents.keep_buffer(buffer);
        self.mailbox.give_room(contents, 1);
    }

    pub(super) fn take_back(&self, refused: Refused) -> Error {
        self.give_back(refused.payload.body);
        refused.error
    }

    /// Reserves a place in the backlog, and a buffer whose `len` bytes `fill` supplies.
    pub(super) fn copy_in(
        &self,
        len: usize,
        patience: Patience,
        fill: impl FnOnce(&mut Buffer) -> Result,
    ) -> Result<(Buffer, bool)> {
        let size = self.connection.config().max_message as usize;
        let (buffer, crowded) = self.take_room(Some(len), patience)?;
        let buffer = buffer.map_or_else(|| self.connection.alloc_buffer(size), Ok);
        let mut buffer = buffer.inspect_err(|_| self.give_back(None))?;
        match buffer.set_len(len).and_then(|()| fill(&mut buffer)) {
            Ok(()) => Ok((buffer, crowded)),
            Err(error) => {
                self.give_back(Some(buffer));
                Err(error)
            }
        }
    }
}

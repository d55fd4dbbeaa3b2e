// SPDX-License-Identifier: GPL-2.0

//! A program's task that puts operations into the send ring.
//!
//! A copy from userspace can block for ever, so a small message comes by way of the stack, and a large
//! one is copied to a buffer with no lock held.

use super::{
    reader::check_alive,
    Connection,
    Watch, //
};
use crate::{
    mem::Need,
    queue::{
        BufferSource,
        Channel,
        Flow,
        Link,
        Recipient,
        Sender,
        State,
        Summary, //
    },
    verbs::{
        Operation,
        Payload,
        Side, //
    }, //
};
use kernel::{
    dma::DataDirection,
    prelude::*, //
};

/// How long to wait for a place in the backlog.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    None,
    /// Not if it is the caller's turn to make room.
    WhileNothingToReap,
    Full,
}

/// Fails unless a message of `len` bytes may be written, now or once the connection is up.
pub(crate) fn check_writable(flow: &Flow, len: usize) -> Result {
    (len <= flow.max_message as usize)
        .then_some(())
        .ok_or(EMSGSIZE)?;
    check_alive(flow.state)?;
    (!flow.output_ended).then_some(()).ok_or(EPIPE)
}

/// A SEND whose bytes are copied into the send ring.
#[derive(Clone, Copy, Default)]
pub(crate) struct SmallSend {
    pub(crate) tag: u64,
    pub(crate) len: u32,
    pub(crate) quiet: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Writer<'a> {
    pub(crate) connection: &'a Connection,
    pub(crate) patience: Patience,
}

impl<'a> Writer<'a> {
    /// Runs `attempt` on a connection that is up, until that finds room.
    #[inline(always)]
    fn with_room<R>(
        self,
        len: usize,
        mut attempt: impl FnMut(&mut Sender, &Link) -> Result<R>,
    ) -> Result<R> {
        let Channel { link, sender, .. } = &**self.connection;
        loop {
            let now = link.summary();
            if !now.is(Summary::CONNECTED | Summary::SENDABLE) || len > now.max_message() {
                check_writable(&self.connection.flow(), len)?;
            }
            if now.is(Summary::CONNECTED) {
                let mut sender = sender.lock();
                sender.collect_unawaited(link, now.is(Summary::PACED));
                let result = attempt(&mut sender, link);
                sender.room_wanted |= sender.is_polled && !sender.backlog.has_room();
                if !matches!(result, Err(EAGAIN)) {
                    return result;
                }
            }
            self.wait()?;
        }
    }

    #[cold]
    fn wait(self) -> Result {
        let sender = &self.connection.sender;
        self.post();
        let must_reap = |sender: &Sender| {
            self.patience == Patience::WhileNothingToReap
                && !sender.backlog.has_room()
                && !sender.backlog.outcomes.is_empty()
        };
        if self.patience == Patience::None || must_reap(&sender.lock()) {
            return Err(EAGAIN);
        }
        Watch::or_wait(&self.connection.poller, Side::Send, None, || {
            let (flow, sender) = (self.connection.flow(), sender.lock());
            (flow.state == State::Connected && sender.backlog.has_room())
                || check_writable(&flow, 0).is_err()
                || must_reap(&sender)
        })
    }

    /// Posts what has been queued.
    pub(crate) fn post(self) {
        self.connection.sender.lock().advance(&self.connection.link);
    }

    /// Sends a copy of a small message, of whose end nobody hears. Returns false if it needs a buffer.
    #[inline(always)]
    pub(crate) fn write_copy(self, message: &[u8]) -> Result<bool> {
        self.with_room(message.len(), |sender, link| {
            match sender.accept_copy(link, (Recipient::Nobody, 0), false, message) {
                // Whoever added that entry has seen to it.
                Ok(true) => Ok(true),
                Ok(false) => {
                    sender.advance(link);
                    Ok(true)
                }
                Err(ENOSPC) => Ok(false),
                Err(error) => Err(error),
            }
        })
    }

    /// Queues `sends`, whose messages lie end to end in `bytes`, to be reaped. Returns how many, which
    /// is none if the first needs a buffer.
    #[inline]
    pub(crate) fn queue_copies(self, sends: &[SmallSend], bytes: &[u8]) -> Result<usize> {
        let first_len = sends.first().map_or(0, |send| send.len as usize);
        self.with_room(first_len, |sender, link| {
            let (mut rest, mut count) = (bytes, 0);
            for &SmallSend { tag, len, quiet } in sends {
                let (bytes, more) = rest.split_at_checked(len as usize).ok_or(EINVAL)?;
                rest = more;
                match sender.accept_copy(link, (Recipient::Reaper, tag), quiet, bytes) {
                    Ok(_) => count += 1,
                    Err(error) if count == 0 && error != ENOSPC => return Err(error),
                    Err(_) => break,
                }
            }
            Ok(count)
        })
    }

    /// Takes a place in the backlog, and for a `copy` of that many bytes a buffer. That is allocated
    /// on first need, and then reused.
    pub(crate) fn reserve(self, copy: Option<usize>) -> Result<Reservation<'a>> {
        let Connection { resources, .. } = self.connection;
        loop {
            let source = self.with_room(copy.unwrap_or(0), |sender, _| {
                sender.backlog.reserve(copy.is_some())
            })?;
            let mut place = Reservation {
                channel: self.connection,
                payload: Payload::default(),
                taken: false,
            };
            let size = self.connection.config().max_message as usize;
            let allocate = || resources.alloc_buffer(size, DataDirection::ToDevice);
            let buffer = match source {
                BufferSource::Unneeded => return Ok(place),
                BufferSource::Idle(buffer) => Ok(buffer),
                BufferSource::Prepaid => allocate(),
                BufferSource::Quota => resources
                    .account
                    .grow(size, Need::Speed, allocate)
                    .map_err(Error::from),
            };
            match buffer {
                Ok(buffer) => {
                    place.payload.body = Some(buffer);
                    return Ok(place);
                }
                Err(error) => {
                    self.connection
                        .sender
                        .lock()
                        .backlog
                        .forgo_buffer(error == EDQUOT);
                    (error == EDQUOT).then_some(()).ok_or(error)?;
                }
            }
        }
    }
}

/// A place in the backlog, which goes back if it is dropped.
pub(crate) struct Reservation<'a> {
    channel: &'a Channel,
    /// Its body is the connection's, and goes back too.
    pub(crate) payload: Payload,
    taken: bool,
}

impl Reservation<'_> {
    /// Queues the operation, and with `post` posts it.
    pub(crate) fn submit(
        mut self,
        to: (Recipient, u64),
        operation: &Operation,
        post: bool,
    ) -> Result {
        let Channel { link, sender, .. } = self.channel;
        let mut sender = sender.lock();
        sender.accept(link, to, operation, &mut self.payload, true)?;
        sender.backlog.release(1);
        self.taken = true;
        if post {
            sender.advance(link);
        }
        Ok(())
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if !self.taken {
            let mut sender = self.channel.sender.lock();
            if let Some(buffer) = self.payload.body.take() {
                sender.backlog.keep_buffer(buffer);
            }
            sender.release(&self.channel.link, 1);
        }
    }
}

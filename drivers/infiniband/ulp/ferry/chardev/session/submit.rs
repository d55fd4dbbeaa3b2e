// SPDX-License-Identifier: GPL-2.0

//! `FERRY_SUBMIT` on a session.

use super::{
    handler::{
        copy_limit,
        Books,
        SUBMITTED, //
    },
    held::check_writable,
    ledger::{
        Label,
        OneSided, //
    },
    FileSession, //
};
use crate::{
    abi::decode,
    chardev::submit::gather,
    os::chardev::Wait,
    uapi::{
        self,
        check_flags,
        Array, //
    },
    verbs::BATCH,
    Action,
    Operation,
    Path,
    Payload,
    Session, //
};
use core::mem;
use kernel::{
    dma::DataDirection,
    prelude::*,
    sync::Arc, //
};

/// About what a buffer takes of memory, however few bytes it has.
const SMALLEST_BUFFER: usize = 256;

/// Returns how many operations were taken.
#[inline(never)]
pub(in crate::chardev) fn submit(
    held: &FileSession,
    request: &uapi::ferry_submit,
    wait: Wait,
) -> Result<usize> {
    check_flags(request.flags, uapi::FERRY_DONT_WAIT)?;
    let ops = Array::<uapi::ferry_op>::batch(request.ops, request.op_size, request.count)?;
    let mut batch = Batch {
        held,
        wait: wait.unless(request.flags != 0),
        taken: 0,
        path: None,
        is_awaited: false,
        awaits_turn: false,
    };
    let result = (0..ops.len()).try_for_each(|index| batch.take(&ops.read(index)?));
    batch.post();
    match result {
        Err(error) if batch.taken == 0 => Err(error),
        _ => Ok(batch.taken),
    }
}

struct Batch<'a> {
    held: &'a FileSession,
    wait: Wait,
    taken: usize,
    /// The path that has operations to post.
    path: Option<Arc<Path>>,
    /// Whether one that is not quiet has been taken.
    is_awaited: bool,
    /// Whether a message has just been refused for the one-sided operations before it.
    awaits_turn: bool,
}

impl Batch<'_> {
    fn take(&mut self, op: &uapi::ferry_op) -> Result {
        let operation = decode::operation(op)?;
        let mut storage;
        let segments = if op.more_count == 0 {
            core::slice::from_ref(&op.local)
        } else {
            let most = match self.held.session.config().path.max_segments {
                0 => uapi::FERRY_MAX_SEGMENTS,
                most => most,
            };
            storage = [uapi::ferry_segment::default(); uapi::FERRY_MAX_SEGMENTS as usize];
            decode::segments(op, most, &mut storage)?
        };
        let len: u64 = segments.iter().map(|part| u64::from(part.length)).sum();
        let label = Label {
            tag: op.tag,
            len: len.try_into().unwrap_or(u32::MAX),
            quiet: operation.quiet,
        };
        let held = self.held;
        held.events.retry(None, || {
            let result = match operation.action {
                Action::Send => self.send(label, None, segments),
                Action::SendImmediate(value) => self.send(label, Some(value), segments),
                // These are messages that act on one path's memory, and so could not be resent.
                action if action.needs_receive() => Err(EOPNOTSUPP),
                _ => self.reach(label, operation, segments),
            };
            (result != Err(EAGAIN) || !self.prepare_to_wait()).then_some(result)
        })?;
        self.taken += 1;
        self.is_awaited |= !label.quiet;
        // The device need not wait for the whole of a long batch.
        if self.taken % BATCH == 0 {
            self.post_queued();
        }
        Ok(())
    }

    /// Returns whether to wait. A message does so for its turn even in mid-batch, since a plain
    /// connection would have taken it.
    fn prepare_to_wait(&mut self) -> bool {
        self.post();
        let awaits_turn = mem::take(&mut self.awaits_turn);
        self.held.events.with_books(|books| {
            let must_reap = books.advance(&self.held.session) && books.ledger.is_full();
            self.wait == Wait::Allowed && !must_reap && (self.taken == 0 || awaits_turn)
        })
    }

    fn post_queued(&mut self) {
        self.held.session.post_queued();
        if let Some(path) = self.path.take() {
            path.post_queued();
        }
    }

    /// Also hurries the confirmations that an event, or room in the ledger, depends on.
    fn post(&mut self) {
        let is_urgent = self.held.events.with_books(|books| {
            books.ledger.has_unconfirmed() && (self.is_awaited || books.ledger.is_half_full())
        });
        if is_urgent {
            self.held.session.ask_for_confirmation();
        }
        self.post_queued();
    }

    fn send(
        &mut self,
        label: Label,
        immediate: Option<u32>,
        segments: &[uapi::ferry_segment],
    ) -> Result {
        // What may be resent is a copy, and the kernel cannot read a program's region.
        if segments.iter().any(|segment| segment.region != 0) {
            return Err(EOPNOTSUPP);
        }
        let mut draft = self.held.session.try_write(label.len as usize, immediate)?;
        let [mut room, mut more_room] = draft.parts_mut();
        for segment in segments {
            let mut reader = uapi::user_slice(segment.offset, 0, segment.length as usize)?.reader();
            for room in [&mut room, &mut more_room] {
                let count = reader.len().min(room.len());
                let (part, rest) = mem::take(room).split_at_mut(count);
                if count > 0 {
                    reader.read_slice(part)?;
                }
                *room = rest;
            }
        }
        self.held.events.ask_books(|books| {
            self.awaits_turn = books.ledger.has_open();
            books.ledger.check_order()?;
            check_room(books)?;
            books.ledger.add_message(label, draft.queue()?);
            Ok(())
        })
    }

    /// Queues a one-sided operation on path 0.
    fn reach(
        &mut self,
        label: Label,
        operation: Operation,
        segments: &[uapi::ferry_segment],
    ) -> Result {
        let FileSession {
            session, events, ..
        } = self.held;
        let path = events.ask_books(|books| {
            check_writable(session)?;
            books.ledger.check_told()?;
            check_room(books)?;
            session.path(0).ok_or_else(|| lacks_path(session, books))
        })?;
        let (payload, copied) = if segments.iter().all(|segment| segment.region == 0) {
            self.copy(&path, (operation.action, label.len as usize), segments)?
        } else {
            (events.regions.payload(segments)?, 0)
        };
        let one_sided = OneSided {
            needs_proof: path.is_iwarp() && !operation.action.fills_payload(),
            copied,
        };
        // What follows it waits for its end.
        let operation = Operation {
            quiet: false,
            ..operation
        };
        events.ask_books(|books| {
            books.ledger.check_order_on(path.id())?;
            let fits = books.ledger.copied() + copied <= copy_limit(session.config());
            fits.then_some(()).ok_or(EAGAIN).and(check_room(books))?;
            match path
                .queue(SUBMITTED, operation, payload)
                .map_err(Error::from)
            {
                Err(ENOTCONN) => Err(lacks_path(session, books)),
                queued => queued.inspect_err(|&error| books.stalled |= error == EAGAIN),
            }?;
            books.ledger.add_one_sided(label, path.id(), one_sided);
            Ok(())
        })?;
        self.path = Some(path);
        Ok(())
    }

    /// Copies plain memory to a new buffer. Returns that, and what it takes of memory.
    fn copy(
        &self,
        path: &Path,
        (action, len): (Action, usize),
        segments: &[uapi::ferry_segment],
    ) -> Result<(Payload, usize)> {
        if len == 0 {
            return Ok((Payload::default(), 0));
        } else if action.fills_payload() {
            return Err(EINVAL);
        } else if len > self.held.session.flow().max_message as usize {
            return Err(EMSGSIZE);
        }
        // The session's charge covers it.
        let resources = &path.connection().ok_or(ENOTCONN)?.resources;
        let mut buffer = match resources.alloc_buffer(len, DataDirection::ToDevice) {
            // The path is lost, and news of that follows.
            Err(error) if error != ENOMEM => Err(EAGAIN),
            buffer => buffer,
        }?;
        buffer.set_len(len)?;
        gather(segments, &mut buffer)?;
        Ok((buffer.into(), len.next_power_of_two().max(SMALLEST_BUFFER)))
    }
}

/// The refusal while path 0 is down. With another path up, no outage would end a wait for it.
fn lacks_path(session: &Session, books: &mut Books) -> Error {
    if session
        .routes()
        .any(|route| route.index != 0 && route.is_up)
    {
        return ENOTCONN;
    }
    books.stalled = true;
    EAGAIN
}

fn check_room(books: &Books) -> Result {
    (!books.ledger.is_full()).then_some(()).ok_or(EAGAIN)
}

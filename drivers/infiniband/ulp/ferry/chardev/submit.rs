// SPDX-License-Identifier: GPL-2.0

//! `FERRY_SUBMIT`.

use super::{
    file::Session,
    mailbox::{
        Batches,
        Ticket, //
    },
    output::Patience,
    DOORBELL_EVERY, //
};
use crate::{
    abi::decode,
    os::chardev::Wait,
    uapi::{
        self,
        check_flags,
        Array, //
    },
    Bundle,
    Operation,
    Payload,
    Ring, //
};
use kernel::prelude::*;

/// A larger message is worth a SEND of its own.
const MAX_BUNDLED_MESSAGE: u32 = 1024;

/// Whether it is a plain SEND of a few bytes of plain memory.
fn can_be_bundled(op: &uapi::ferry_op) -> bool {
    op.opcode == uapi::FERRY_OP_SEND
        && op.flags & !uapi::FERRY_QUIET == 0
        && (op.more_count, op.local.region) == (0, 0)
        && (1..=MAX_BUNDLED_MESSAGE).contains(&op.local.length)
        && decode::operation(op).is_ok()
}

fn ticket(op: &uapi::ferry_op, len: usize) -> Ticket {
    Ticket {
        tag: op.tag,
        len: len.try_into().unwrap_or(u32::MAX),
        quiet: op.flags & uapi::FERRY_QUIET != 0,
        result: Ok(()),
    }
}

fn add_to_bundle(op: &uapi::ferry_op, bundle: &mut Bundle, draft: &mut KVec<Ticket>) -> Result {
    let len = op.local.length as usize;
    let mut reader = uapi::user_slice(op.local.offset, 0, len)?.reader();
    bundle.push(len, |part| reader.read_slice(part))?;
    Ok(draft.push_within_capacity(ticket(op, len))?)
}

impl Session {
    /// Returns how many operations were taken.
    pub(super) fn submit(&self, request: &uapi::ferry_submit, wait: Wait) -> Result<usize> {
        check_flags(request.flags, uapi::FERRY_DONT_WAIT)?;
        let ops = Array::<uapi::ferry_op>::batch(request.ops, request.op_size, request.count)?;
        let mut patience = match wait.unless(request.flags != 0) {
            Wait::Allowed => Patience::WhileNothingToReap,
            Wait::Never => Patience::None,
        };
        self.prepare_batches()?;

        let (mut taken, mut posted, mut result) = (0, 0, Ok(()));
        while taken < ops.len() && result.is_ok() {
            result = self
                .submit_next(&ops, taken, patience)
                .map(|count| taken += count);
            patience = Patience::None;
            if taken - posted >= DOORBELL_EVERY {
                self.connection.post_queued();
                posted = taken;
            }
        }
        self.connection.post_queued();
        match result {
            Err(error) if taken == 0 => Err(error),
            _ => Ok(taken),
        }
    }

    fn prepare_batches(&self) -> Result {
        if self.mailbox.contents.lock().batches.is_some() {
            return Ok(());
        }
        let config = self.connection.config();
        let capacity = config.send_capacity();
        let most_bundled = if config.raw {
            0
        } else {
            capacity.min(Bundle::MAX_MESSAGES)
        };
        let mut fresh = Some(Batches {
            submitted: Ring::with_capacity(capacity)?,
            done: Ring::with_capacity(capacity)?,
            draft: Some(KVec::with_capacity(most_bundled, GFP_KERNEL_ACCOUNT)?),
        });
        let mut contents = self.mailbox.contents.lock();
        // Another thread may have been quicker. Freeing ours must then wait for the unlock.
        if contents.batches.is_none() {
            contents.batches = fresh.take();
        }
        drop(contents);
        Ok(())
    }

    /// Takes the operation at `index`, and perhaps some behind it. Returns how many.
    fn submit_next(
        &self,
        ops: &Array<uapi::ferry_op>,
        index: usize,
        patience: Patience,
    ) -> Result<usize> {
        let op = ops.read(index)?;
        let worth_it =
            !self.connection.config().raw && index + 1 < ops.len() && can_be_bundled(&op);
        let Some((mut draft, max_message)) = worth_it.then(|| self.take_draft(&op)).flatten()
        else {
            return self.submit_one(&op, patience).map(|()| 1);
        };
        // An operation that ends the bundle is read again, and then meets its own error.
        let more = ops.read_from(index + 1).take_while(can_be_bundled);
        let taken = self.submit_bundle(&op, more, max_message, &mut draft, patience);
        draft.clear();
        if let Some(batches) = &mut self.mailbox.contents.lock().batches {
            batches.draft = Some(draft);
        }
        taken
    }

    /// Returns `None` unless a bundle can start with `op` now. Also gives the largest message.
    fn take_draft(&self, op: &uapi::ferry_op) -> Option<(KVec<Ticket>, u32)> {
        let mut contents = self.mailbox.contents.lock();
        let flow = self.connection.flow();
        let fits = op.local.length as usize + Bundle::OVERHEAD <= flow.max_message as usize;
        let batches = contents.batches.as_mut().filter(|_| flow.paced && fits)?;
        Some((batches.draft.take()?, flow.max_message))
    }

    /// Takes `first`, and as many of `more` as there is room for.
    fn submit_bundle(
        &self,
        first: &uapi::ferry_op,
        more: impl Iterator<Item = uapi::ferry_op>,
        max_message: u32,
        draft: &mut KVec<Ticket>,
        patience: Patience,
    ) -> Result<usize> {
        let (buffer, _) = self.copy_in(first.local.length as usize, patience, |_| Ok(()))?;
        let mut bundle = Bundle::new(buffer, max_message);
        if let Err(error) = add_to_bundle(first, &mut bundle, draft) {
            self.give_back(Some(bundle.into_buffer()));
            return Err(error);
        }
        // The other places are taken only after the copies, which may never end.
        let room = self.mailbox.contents.lock().send_room;
        for op in more.take(room.min(draft.capacity() - 1)) {
            if add_to_bundle(&op, &mut bundle, draft).is_err() {
                break;
            }
        }

        // Under one lock, so that tickets and operations are in the same order.
        let mut contents = self.mailbox.contents.lock();
        let count = draft.len().min(contents.send_room + 1);
        bundle.truncate(count);
        let queued = self.connection.queue_bundle(count as u64, bundle);
        if queued.is_ok() {
            contents.send_room -= count - 1;
            contents.file_tickets(draft.iter().copied().take(count));
        }
        drop(contents);
        queued
            .map(|()| count)
            .map_err(|refused| self.take_back(refused))
    }

    fn submit_one(&self, op: &uapi::ferry_op, patience: Patience) -> Result {
        let operation = decode::operation(op)?;
        let mut storage;
        let segments = if op.more_count == 0 {
            core::slice::from_ref(&op.local)
        } else {
            storage = [uapi::ferry_segment::default(); uapi::FERRY_MAX_SEGMENTS as usize];
            decode::segments(op, self.connection.max_segments(), &mut storage)?
        };
        let payload = if segments.iter().all(|segment| segment.region == 0) {
            self.copy_segments(&operation, segments, patience)?
        } else {
            let payload = self.mailbox.regions.payload(segments)?;
            self.take_room(None, patience)?;
            payload
        };
        let ticket = ticket(op, payload.len());

        // Under one lock, so that tickets and operations are in the same order.
        let mut contents = self.mailbox.contents.lock();
        let queued = self.connection.queue(1, operation, payload);
        if queued.is_ok() {
            contents.file_tickets([ticket]);
        }
        drop(contents);
        queued.map_err(|refused| self.take_back(refused))
    }

    /// Reserves a place in the backlog, and copies plain memory into a payload.
    fn copy_segments(
        &self,
        operation: &Operation,
        segments: &[uapi::ferry_segment],
        patience: Patience,
    ) -> Result<Payload> {
        let len = segments.iter().map(|segment| segment.length as usize).sum();
        if len == 0 {
            return self.take_room(None, patience).map(|_| Payload::default());
        }
        if operation.action.fills_payload() {
            return Err(EINVAL);
        }
        let (buffer, _) = self.copy_in(len, patience, |buffer| {
            let mut start = 0;
            segments.iter().try_for_each(|segment| {
                let range = start..start + segment.length as usize;
                start = range.end;
                let mut reader = uapi::user_slice(segment.offset, 0, range.len())?.reader();
                buffer
                    .slices_mut(range)
                    .try_for_each(|part| reader.read_slice(part))
            })
        })?;
        Ok(buffer.into())
    }
}

// SPDX-License-Identifier: GPL-2.0

//! `FERRY_SUBMIT`.

use super::connection::FileConnection;
use crate::{
    abi::decode,
    conn::{
        Patience,
        Reservation,
        SmallSend,
        Writer, //
    },
    os::chardev::Wait,
    queue::{
        IoMode,
        Recipient,
        MAX_COPY, //
    },
    uapi::{
        self,
        check_flags,
        Array, //
    },
    verbs::{
        Buffer,
        Landing,
        Operation,
        BATCH, //
    }, //
};
use core::mem;
use kernel::prelude::*;

/// The most small messages that go to the send ring under one lock.
const COPIES_AT_ONCE: usize = 16;

/// Returns how many operations were taken.
pub(super) fn submit(
    held: &FileConnection,
    request: &uapi::ferry_submit,
    wait: Wait,
) -> Result<usize> {
    check_flags(request.flags, uapi::FERRY_DONT_WAIT)?;
    let ops = Array::<uapi::ferry_op>::batch(request.ops, request.op_size, request.count)?;
    let patience = match wait.unless(request.flags != 0) {
        Wait::Allowed => Patience::WhileNothingToReap,
        Wait::Never => Patience::None,
    };
    let mut writer = Writer {
        connection: &held.connection,
        patience,
    };
    let connection = &held.connection;
    let post = |writer: Writer<'_>| match connection.config().io_mode {
        IoMode::ZeroCopy => connection.post_queued(),
        _ => writer.post(),
    };
    let (mut taken, mut posted, mut result) = (0, 0, Ok(()));
    while taken < ops.len() && result.is_ok() {
        result = submit_next(held, writer, &ops, taken).map(|count| taken += count);
        writer.patience = Patience::None;
        // The device need not wait for the whole of a long batch.
        if taken - posted >= BATCH && taken < ops.len() {
            post(writer);
            posted = taken;
        }
    }
    post(writer);
    match result {
        Err(error) if taken == 0 => Err(error),
        _ => Ok(taken),
    }
}

/// Takes the operation at `index`, and perhaps some behind it. Returns how many.
fn submit_next(
    held: &FileConnection,
    writer: Writer<'_>,
    ops: &Array<uapi::ferry_op>,
    index: usize,
) -> Result<usize> {
    let op = ops.read(index)?;
    match decode::small_send(&op)
        .map(|_| submit_copies(writer, ops, index))
        .transpose()?
    {
        Some(count @ 1..) => Ok(count),
        _ => submit_one(held, writer, &op).map(|()| 1),
    }
}

/// Takes small SENDs from `first` on. An operation that ends the run is read again, and then meets its
/// own error.
#[inline(never)]
fn submit_copies(writer: Writer<'_>, ops: &Array<uapi::ferry_op>, first: usize) -> Result<usize> {
    let (mut bytes, mut sends) = ([0; MAX_COPY], [SmallSend::default(); COPIES_AT_ONCE]);
    let (mut rest, mut count) = (&mut bytes[..], 0);
    ops.visit_from(first, |op| {
        let (room, more) = mem::take(&mut rest).split_at_mut_checked(decode::small_send(op)?)?;
        let from = uapi::user_slice(op.local.offset, 0, room.len()).ok()?;
        from.reader().read_slice(room).ok()?;
        *sends.get_mut(count)? = SmallSend {
            tag: op.tag,
            len: room.len() as u32,
            quiet: op.flags != 0,
        };
        (rest, count) = (more, count + 1);
        (count < COPIES_AT_ONCE).then_some(())
    });
    match sends.get(..count) {
        Some([]) | None => Ok(0),
        Some(sends) => writer.queue_copies(sends, &bytes),
    }
}

#[inline(never)]
fn submit_one(held: &FileConnection, writer: Writer<'_>, op: &uapi::ferry_op) -> Result {
    let operation = match op.opcode {
        uapi::FERRY_OP_RECEIVE => decode::check_receive(op).map(|()| None),
        _ => decode::operation(op).map(Some),
    }?;
    let mut storage;
    let segments = if op.more_count == 0 {
        core::slice::from_ref(&op.local)
    } else {
        storage = [uapi::ferry_segment::default(); uapi::FERRY_MAX_SEGMENTS as usize];
        decode::segments(op, held.connection.max_segments(), &mut storage)?
    };
    let Some(operation) = operation else {
        return submit_receive(held, op.tag, segments);
    };
    let place = if segments.iter().all(|segment| segment.region == 0) {
        copy_segments(writer, &operation, segments)?
    } else {
        let payload = held.handler.regions.payload(segments)?;
        let mut place = writer.reserve(None)?;
        place.payload = payload;
        place
    };
    place.submit((Recipient::Reaper, op.tag), &operation, false)
}

fn submit_receive(held: &FileConnection, tag: u64, segments: &[uapi::ferry_segment]) -> Result {
    let connection = &held.connection;
    if connection.config().io_mode != IoMode::ZeroCopy {
        return Err(EOPNOTSUPP);
    }
    let landing = Landing {
        ranges: held.handler.regions.payload(segments)?.ranges,
        tag,
        ..Landing::default()
    };
    connection.receiver.lock().accept(&connection.link, landing)
}

/// Reserves a place in the backlog, and copies plain memory into its payload.
fn copy_segments<'a>(
    writer: Writer<'a>,
    operation: &Operation,
    segments: &[uapi::ferry_segment],
) -> Result<Reservation<'a>> {
    let len = segments.iter().map(|segment| segment.length as usize).sum();
    if len > 0 && operation.action.fills_payload() {
        return Err(EINVAL);
    }
    let mut place = writer.reserve((len > 0).then_some(len))?;
    if let Some(buffer) = &mut place.payload.body {
        buffer.set_len(len)?;
        gather(segments, buffer)?;
    }
    Ok(place)
}

/// Copies `segments` of plain memory to `buffer`, end to end.
#[inline(always)]
pub(super) fn gather(segments: &[uapi::ferry_segment], buffer: &mut Buffer) -> Result {
    let mut start = 0;
    for segment in segments {
        let range = start..start + segment.length as usize;
        start = range.end;
        let mut reader = uapi::user_slice(segment.offset, 0, range.len())?.reader();
        buffer
            .slices_mut(range)
            .try_for_each(|part| reader.read_slice(part))?;
    }
    Ok(())
}

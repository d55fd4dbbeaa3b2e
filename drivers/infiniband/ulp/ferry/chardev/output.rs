// SPDX-License-Identifier: GPL-2.0

//! `write`.

use super::connection::FileConnection;
use crate::{
    conn::{
        check_writable,
        Patience,
        Writer, //
    },
    os::chardev::Wait,
    queue::{
        Recipient,
        MAX_COPY, //
    },
    verbs::{
        Buffer,
        Operation, //
    }, //
};
use core::mem::MaybeUninit;
use kernel::{
    iov::IovIterSource,
    prelude::*, //
};

#[inline]
pub(super) fn write(
    held: &FileConnection,
    from: &mut IovIterSource<'_>,
    wait: Wait,
) -> Result<usize> {
    let (connection, len) = (&held.connection, from.len());
    let writer = Writer {
        connection,
        patience: if wait == Wait::Never {
            Patience::None
        } else {
            Patience::Full
        },
    };
    let mut room = [MaybeUninit::uninit(); MAX_COPY];
    match room
        .get_mut(..len)
        .map(|room| &*from.copy_from_iter_raw(room))
    {
        Some(_) if len == 0 => check_writable(&connection.flow(), 0),
        Some(message) if message.len() < len => {
            check_writable(&connection.flow(), len).and(Err(EFAULT))
        }
        Some(message) if writer.write_copy(message)? => Ok(()),
        Some(message) => write_buffer(writer, len, &mut |buffer| buffer.write_at(0, message)),
        None => write_buffer(writer, len, &mut |buffer| {
            let whole = buffer
                .slices_mut(0..len)
                .all(|part| from.copy_from_iter(part) == part.len());
            whole.then_some(()).ok_or(EFAULT)
        }),
    }
    .map(|()| len)
}

fn write_buffer(
    writer: Writer<'_>,
    len: usize,
    fill: &mut dyn FnMut(&mut Buffer) -> Result,
) -> Result {
    let mut place = writer.reserve(Some(len))?;
    let buffer = place.payload.body.as_mut().ok_or(ENOMEM)?;
    buffer.set_len(len).and_then(|()| fill(buffer))?;
    place.submit((Recipient::Nobody, 0), &Operation::default(), true)
}

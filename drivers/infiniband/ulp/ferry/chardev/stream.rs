// SPDX-License-Identifier: GPL-2.0

//! `read`, `write` and `FIONREAD` of a byte stream, which is the bytes of the messages end to end.

use super::{
    connection::FileConnection,
    input,
    output, //
};
use crate::{
    conn::{
        Reader,
        Wanted, //
    },
    os::{
        chardev::Wait,
        write_up_to, //
    },
    queue::{
        IoMode,
        Parcel, //
    }, //
};
use kernel::{
    iov::{
        IovIterDest,
        IovIterSource, //
    },
    prelude::*,
    task::might_sleep, //
};

#[inline(always)]
pub(super) fn is_stream(held: &FileConnection) -> bool {
    held.connection.config().io_mode == IoMode::Stream
}

/// Sends the largest messages that the connection takes. An error that follows some is left for the
/// next call to meet. A signal ends only a wait, since pollers take a short count for a full backlog.
#[inline(never)]
pub(super) fn write(
    held: &FileConnection,
    from: &mut IovIterSource<'_>,
    wait: Wait,
) -> Result<usize> {
    let largest = || held.connection.link.summary().max_message();
    let mut done = 0;
    loop {
        let most = largest();
        match write_up_to(from, most, |part| output::write(held, part, wait)) {
            Ok(len) => done += len,
            // The connection has come up meanwhile, with a peer that takes less.
            Err(EMSGSIZE) if largest() < most => continue,
            Err(error) if done == 0 => return Err(error),
            Err(_) => return Ok(done),
        }
        if from.is_empty() {
            return Ok(done);
        }
        might_sleep();
    }
}

/// Takes all that has arrived and fits, and waits only for the first byte.
#[inline(never)]
pub(super) fn read(held: &FileConnection, to: &mut IovIterDest<'_>, wait: Wait) -> Result<usize> {
    if to.is_empty() {
        return Ok(0);
    }
    let mut reader = begin(held, wait)?;
    if reader.at_end {
        held.connection.acknowledge_end();
        return Ok(0);
    }
    let room = to.len();
    while let Some(parcel) = reader.message().filter(|parcel| !parcel.is_empty()) {
        let before = to.len();
        let copied = parcel.try_for_each_part(|part| {
            (to.copy_to_iter(part) == part.len())
                .then_some(())
                .ok_or(EFAULT)
        });
        // The buffer is full, or has a bad page.
        if copied.is_err() {
            reader.consume_bytes(before - to.len());
            break;
        }
        reader.consume_message();
        if to.is_empty() {
            break;
        }
        might_sleep();
    }
    match room - to.len() {
        0 => Err(EFAULT),
        done => Ok(done),
    }
}

/// Waits until the next message has bytes, or the input is at its end.
///
/// An arrival with no bytes has no place in a stream. It gives `ENOMSG` once, so that the caller may
/// reap it, and is then passed over, so that one who only reads gets on.
pub(super) fn begin(held: &FileConnection, wait: Wait) -> Result<Reader<'_>> {
    let wanted = Wanted {
        messages: true,
        outcomes: false,
    };
    loop {
        let mut reader = input::begin(held, wanted, wait)?;
        let Some(parcel) = reader.message().filter(|parcel| parcel.is_empty()) else {
            return Ok(reader);
        };
        if held.connection.receiver.lock().arrivals.tell_of(parcel) {
            return Err(ENOMSG);
        }
        reader.consume_message();
    }
}

/// What `FIONREAD` gives: all of a stream that waits, or else the next message, as for a datagram.
pub(super) fn readable_bytes(held: &FileConnection) -> usize {
    let receiver = &held.connection.receiver;
    if !is_stream(held) {
        return receiver.lock().arrivals.next_len();
    }
    // The ring can be long, so each parcel gets a turn of the lock.
    (0..)
        .map_while(|index| receiver.lock().arrivals.get(index).map(Parcel::bytes_left))
        .fold(0, usize::saturating_add)
}

// SPDX-License-Identifier: GPL-2.0

//! `read` and `write` of a byte stream, which is the bytes of the messages end to end.

use super::carrier::{
    Arrival,
    Carrier,
    Intake, //
};
use crate::os::{
    chardev::Wait,
    write_up_to, //
};
use kernel::{
    iov::{
        IovIterDest,
        IovIterSource, //
    },
    prelude::*,
    task::might_sleep, //
};

/// Sends the largest messages that the connection takes. An error that follows some is left for the
/// next call to meet. A signal ends only a wait, since pollers take a short count for a full backlog.
#[inline(never)]
pub(super) fn write(
    held: &impl Carrier,
    from: &mut IovIterSource<'_>,
    wait: Wait,
) -> Result<usize> {
    let mut done = 0;
    loop {
        let most = held.max_message();
        match write_up_to(from, most, |part| held.write_message(part, wait)) {
            Ok(len) => done += len,
            // The connection has come up meanwhile, with a peer that takes less.
            Err(EMSGSIZE) if held.max_message() < most => continue,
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
pub(super) fn read(held: &impl Carrier, to: &mut IovIterDest<'_>, wait: Wait) -> Result<usize> {
    if to.is_empty() {
        return Ok(0);
    }
    let mut reader = begin(held, wait)?;
    if reader.message().is_none() {
        held.acknowledge_end();
        return Ok(0);
    }
    let room = to.len();
    loop {
        let before = to.len();
        let message = reader.message().filter(|message| message.len() > 0);
        let Some(copied) = message.map(|message| message.copy_to(to)) else {
            break;
        };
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
pub(super) fn begin<C: Carrier>(held: &C, wait: Wait) -> Result<C::Intake<'_>> {
    loop {
        let mut reader = held.begin_reading(wait)?;
        if reader.message().is_none_or(|message| message.len() > 0) {
            return Ok(reader);
        } else if held.tell_of(&mut reader) {
            return Err(ENOMSG);
        }
        reader.consume_message();
    }
}

// SPDX-License-Identifier: GPL-2.0

//! `FERRY_REAP` on a session.

use super::FileSession;
use crate::{
    chardev::{
        carrier::{
            Carrier,
            Intake,
            Outcomes, //
        },
        input::Reaped, //
    },
    os::{
        chardev::{
            Wait,
            READABLE, //
        },
        deadline_in, //
    },
    queue::Outcome,
    uapi,
    SessionState, //
};
use core::mem;
use kernel::prelude::*;

/// The sole right to take outcomes. A copy to userspace can block for ever, so it is no lock.
struct Reaper<'a>(&'a FileSession);

impl<'a> Reaper<'a> {
    /// Returns `None` if there are none, or another task has them.
    fn begin(held: &'a FileSession) -> Option<Self> {
        let begun = held.events.with_books(|books| {
            books.contended |= books.reaping;
            books.advance(&held.session) && !mem::replace(&mut books.reaping, true)
        });
        begun.then(|| Self(held))
    }
}

impl Outcomes for Reaper<'_> {
    fn oldest<'a>(&self, room: &'a mut [Outcome]) -> &'a [Outcome] {
        self.0.events.with_books(|books| books.ledger.oldest(room))
    }

    fn consume(&mut self, count: usize) {
        self.0
            .events
            .with_books(|books| books.ledger.consume(count));
    }
}

impl Drop for Reaper<'_> {
    fn drop(&mut self) {
        let FileSession {
            session, events, ..
        } = self.0;
        let contended = events.with_books(|books| {
            books.reaping = false;
            mem::take(&mut books.contended)
        });
        let news = events.review(session, false);
        events.announce(if contended { news } else { news & !READABLE });
    }
}

/// Returns the number of events.
#[inline(never)]
pub(in crate::chardev) fn reap(
    held: &FileSession,
    request: &uapi::ferry_reap,
    wait: Wait,
) -> Result<usize> {
    let mut batch = Reaped::new(request)?;
    let wait = wait.unless(request.flags & uapi::FERRY_DONT_WAIT != 0);
    let wants_messages = request.flags & uapi::FERRY_NO_MESSAGES == 0;
    held.events.retry(deadline_in(held.idle_timeout_ms), || {
        match fill(held, &mut batch, wants_messages) {
            // What caused an error is still there, so the next call meets it first.
            _ if batch.count > 0 => Some(Ok(batch.count)),
            Err(error) if error != EAGAIN => Some(Err(error)),
            _ => (wait == Wait::Never).then_some(Err(EAGAIN)),
        }
    })
}

fn fill(held: &FileSession, batch: &mut Reaped, wants_messages: bool) -> Result {
    let FileSession {
        session, events, ..
    } = held;
    if let Some(mut reaper) = events.has_books().then(|| Reaper::begin(held)).flatten() {
        while !batch.is_full() && batch.take_outcomes(&mut reaper)? {}
    }
    let input = (wants_messages && !batch.is_full()).then(|| held.begin_reading(Wait::Never));
    let failure = match input {
        Some(Ok(mut reading)) => {
            if batch.count == 0 && reading.message().is_none() {
                return batch.push_end().map(|()| session.acknowledge_end());
            }
            return batch.take_messages(&mut reading);
        }
        Some(Err(error)) => error,
        None => match session.flow().state {
            SessionState::Failed(failure) => failure.errno(),
            _ => EAGAIN,
        },
    };
    // Every operation's event comes before the session's error.
    let is_last = failure != EAGAIN && events.with_books(|books| books.ledger.is_empty());
    Err(if is_last { failure } else { EAGAIN })
}

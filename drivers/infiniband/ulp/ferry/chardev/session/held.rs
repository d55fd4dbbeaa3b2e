// SPDX-License-Identifier: GPL-2.0

//! The session that a file holds, and the calls on it that are not batches.

use super::SessionEvents;
use crate::{
    abi::{
        encode::flag,
        status::{
            self,
            clamped, //
        }, //
    },
    chardev::{
        carrier::{
            Arrival,
            Carrier,
            Intake, //
        },
        regions::{
            uses_sockets,
            Gate, //
        }, //
    },
    conn::Connections,
    os::chardev::{
        Wait,
        ERROR,
        HUNG_UP,
        INPUT_ENDED,
        READABLE,
        WRITABLE, //
    },
    uapi,
    Domain,
    Extra,
    IoMode,
    Message,
    Messages,
    OwnedSession,
    RegionRange,
    Session,
    SessionFailure,
    SessionState,
    Until, //
};
use kernel::{
    iov::IovIterSource,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};

pub(in crate::chardev) struct FileSession {
    pub(in crate::chardev) session: OwnedSession,
    pub(in crate::chardev) events: Arc<SessionEvents>,
    pub(super) idle_timeout_ms: u32,
    /// The number of the empty message that a stream's reader was last told of.
    told: Atomic<u64>,
}

impl FileSession {
    pub(in crate::chardev) fn new(
        session: OwnedSession,
        events: Arc<SessionEvents>,
        idle_timeout_ms: u32,
    ) -> Self {
        Self {
            session,
            events,
            idle_timeout_ms,
            told: Atomic::new(0),
        }
    }

    /// Looks only at the directions that are `wanted`.
    #[inline(never)]
    pub(in crate::chardev) fn poll(&self, wanted: u32) -> u32 {
        let flow = self.session.flow();
        let by_state = match flow.state {
            SessionState::Connecting => 0,
            SessionState::Connected | SessionState::Reconnecting => {
                let is_refused = flow.output_ended || flow.peer_closed;
                let has_room = || self.has_room(flow.max_message as usize);
                flag(
                    wanted & WRITABLE != 0 && (is_refused || has_room()),
                    WRITABLE,
                )
            }
            SessionState::Failed(SessionFailure::Disconnected) => WRITABLE | HUNG_UP,
            SessionState::Failed(_) => READABLE | WRITABLE | ERROR | HUNG_UP,
        };
        let readable = wanted & READABLE != 0 && (self.session.is_readable() || self.has_outcome());
        by_state
            | flag(readable, READABLE)
            | flag(flow.input_ended, INPUT_ENDED)
            | flag(flow.input_ended && flow.output_ended, HUNG_UP)
    }

    fn has_room(&self, len: usize) -> bool {
        let books_have_room = || {
            self.events.with_books(|books| {
                books.room_wanted |= !books.has_room();
                books.has_room()
            })
        };
        (!self.events.has_books() || books_have_room()) && self.session.has_room(len)
    }

    fn has_outcome(&self) -> bool {
        self.events.has_books()
            && self.events.with_books(|books| {
                books.contended |= books.reaping;
                !books.reaping && books.advance(&self.session)
            })
    }

    /// Waits until the one-sided operations have ended, so that what follows cannot overtake them.
    #[cold]
    fn await_order(&self, wait: Wait) -> Result {
        self.events.retry(None, || {
            let order = self.events.ask_books(|books| books.ledger.check_order());
            (order != Err(EAGAIN) || wait == Wait::Never).then_some(order)
        })
    }

    pub(in crate::chardev) fn flush(&self) -> Result {
        self.await_order(Wait::Allowed)?;
        self.session.flush()
    }

    /// The end is a message too: it tells the peer that nothing is missing.
    pub(in crate::chardev) fn shutdown(&self, until: Until) -> Result {
        self.await_order(Wait::Allowed.unless(until == Until::Queued))?;
        self.session.shutdown(until)
    }

    pub(in crate::chardev) fn readable_bytes(&self) -> usize {
        let now = self.session.snapshot();
        if self.is_stream() {
            now.unread_bytes as usize
        } else {
            now.next_len
        }
    }

    pub(in crate::chardev) fn status(&self) -> uapi::ferry_status {
        let mut status = status::of_session(&self.session);
        let (regions, pinned_bytes) = self.events.regions.totals();
        let (unreaped, totals) = self.events.with_books(|books| {
            books.advance(&self.session);
            (books.ledger.unreaped(), books.ledger.totals)
        });
        status.config.idle_timeout_ms = self.idle_timeout_ms;
        uapi::ferry_status {
            pinned_bytes,
            regions: clamped(regions),
            unreaped: clamped(unreaped),
            remote_operations: totals.succeeded,
            remote_bytes: totals.bytes,
            failed_sends: status.failed_sends + totals.failed,
            ..status
        }
    }
}

impl Drop for FileSession {
    fn drop(&mut self) {
        let has_unsent = self.events.with_books(|books| books.ledger.has_open());
        self.events.regions.close(&**self.session, has_unsent);
    }
}

impl Gate for Session {
    /// That of path 0 while it is up, or has just been accepted. A dial's would go if that failed.
    fn domain(&self) -> Result<Domain> {
        let is_new = match self.flow().state {
            SessionState::Failed(failure) => return Err(failure.errno()),
            state => state == SessionState::Connecting,
        };
        let route = (self.routes()).find(|route| route.index == 0 && (route.is_up || is_new));
        let connection = route.and_then(|route| Connections::find(route.connection?));
        // What has ended one connection has not ended the session.
        connection.ok_or(ENOTCONN)?.domain().map_err(|_| ENOTCONN)
    }

    /// A path that the session has let go of may not have stopped yet.
    fn may_be_on_sockets(&self) -> bool {
        self.domain().map_or(true, uses_sockets)
    }

    /// A session has none.
    fn stop_receives_into(&self, _key: &RegionRange) {}

    /// The path's next connection would be in the same domain.
    fn shut(&self, _error: Error) {
        let path = self.path(0);
        self.abort();
        // That alone would leave it a moment to say farewell.
        path.inspect(|path| path.abort());
    }
}

impl Arrival for Message<'_> {
    #[inline(always)]
    fn len(&self) -> usize {
        Message::len(self)
    }

    #[inline(always)]
    fn extra(&self) -> Extra {
        self.immediate().map_or(Extra::None, Extra::Immediate)
    }

    #[inline(always)]
    fn try_for_each_part(&self, mut take: impl FnMut(&[u8]) -> Result) -> Result {
        let [first, second] = self.parts();
        take(first)?;
        if second.is_empty() {
            return Ok(());
        }
        take(second)
    }
}

/// Fields are dropped in this order.
pub(in crate::chardev) struct Reading<'a> {
    messages: Messages<'a>,
    _handover: Handover<'a>,
}

/// Wakes those who have waited for a reader to finish, once the session no longer does.
struct Handover<'a>(&'a SessionEvents);

impl Drop for Handover<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.is_over.load(Relaxed) {
            self.0.announce(READABLE);
        }
    }
}

impl Intake for Reading<'_> {
    #[inline(always)]
    fn message(&mut self) -> Option<impl Arrival> {
        self.messages.peek()
    }

    #[inline(always)]
    fn consume_message(&mut self) {
        self.messages.consume();
    }

    fn consume_bytes(&mut self, count: usize) {
        self.messages.consume_bytes(count);
    }
}

impl Carrier for FileSession {
    type Intake<'a> = Reading<'a>;

    #[inline(always)]
    fn io_mode(&self) -> IoMode {
        self.session.config().path.io_mode
    }

    fn max_message(&self) -> usize {
        self.session.flow().max_message as usize
    }

    #[inline(never)]
    fn write_message(&self, from: &mut IovIterSource<'_>, wait: Wait) -> Result<usize> {
        let len = from.len();
        if len == 0 {
            return check_writable(&self.session).map(|()| 0);
        } else if self.events.has_books() {
            self.await_order(wait)?;
        }
        let mut draft = match wait {
            Wait::Allowed => self.session.write(len, None),
            Wait::Never => self.session.try_write(len, None),
        }?;
        let [first, second] = draft.parts_mut();
        let mut fill = |part: &mut [u8]| from.copy_from_iter(part) == part.len();
        let is_whole = fill(first) && (second.is_empty() || fill(second));
        is_whole.then_some(()).ok_or(EFAULT)?;
        draft.send().map(|_| len)
    }

    #[inline(always)]
    fn begin_reading(&self, wait: Wait) -> Result<Reading<'_>> {
        let messages = match wait {
            Wait::Allowed => self.session.read(self.idle_timeout_ms),
            Wait::Never => self.session.try_read(),
        }?;
        Ok(Reading {
            messages,
            _handover: Handover(&self.events),
        })
    }

    fn tell_of(&self, reading: &mut Reading<'_>) -> bool {
        let number = reading.messages.peek().map(|message| message.number());
        number.is_some_and(|number| self.told.xchg(number, Relaxed) != number)
    }

    fn acknowledge_end(&self) {
        self.session.acknowledge_end();
    }
}

/// Fails unless the session takes more, now or once it has room.
pub(super) fn check_writable(session: &Session) -> Result {
    let flow = session.flow();
    match flow.state {
        SessionState::Failed(failure) => Err(failure.errno()),
        _ if flow.output_ended || flow.peer_closed => Err(EPIPE),
        _ => Ok(()),
    }
}

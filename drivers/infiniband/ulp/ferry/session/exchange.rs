// SPDX-License-Identifier: GPL-2.0

//! All that a session's lock guards, and the way of frames in and out.

use super::{
    route::Route,
    News,
    Path,
    SessionConfig,
    SessionFailure,
    SessionFlow,
    SessionState, //
};
use crate::{
    os::{
        byte_ring,
        now_ms,
        Consumer,
        Producer, //
    },
    wire::session::{
        Frame,
        Malformed,
        Protocol,
        Record,
        Rings,
        MAX_PATHS, //
    },
    Connection,
    Failure,
    ModuleRef,
    Parcel,
    Violation, //
};
use core::{
    mem,
    ops::Range, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Less than this is not worth a frame on another path, and a gap at the peer.
const STRIPE: u64 = 8 << 10;

/// Records are aligned, so a header is never in two parts.
#[inline]
pub(super) fn record_in(bytes: &[u8]) -> Record {
    Record::decode(bytes.first_chunk().copied().unwrap_or_default())
}

#[inline]
pub(super) fn header_at(position: u64) -> Range<u64> {
    position..position + Record::HEADER as u64
}

/// The ends of the rings that face the paths.
pub(super) struct Streams {
    outgoing: Consumer,
    incoming: Producer,
}

/// The end of the incoming ring that faces the owner.
pub(super) struct Unread {
    pub(super) ring: Consumer,
    /// How much of the oldest message has been taken.
    pub(super) skipped: u32,
}

struct Arrival<'a>(&'a mut Streams, &'a Parcel);

impl Rings for Arrival<'_> {
    fn outgoing_record(&self, position: u64) -> Record {
        record_in(self.0.outgoing.parts(header_at(position))[0])
    }

    fn incoming_record(&mut self, position: u64) -> Record {
        record_in(self.0.incoming.parts_mut(header_at(position))[0])
    }

    fn store(&mut self, place: Range<u64>, skip: usize) {
        let mut offset = Frame::HEADER + skip;
        for part in self.0.incoming.parts_mut(place) {
            // The frame's length is the parcel's.
            if !part.is_empty() && self.1.read_at(offset, part).is_ok() {
                offset += part.len();
            }
        }
    }
}

/// The loss of the last path, until the session is seen to make progress again.
#[derive(Clone, Copy)]
pub(super) struct Outage {
    pub(super) since_ms: u64,
    pub(super) acked: u64,
}

pub(super) struct Exchange {
    pub(super) wire: Protocol<KVVec<u64>>,
    pub(super) state: SessionState,
    /// `None` once it has failed.
    pub(super) streams: Option<Streams>,
    /// These two are out while the owner writes or reads, and then the flags say who else wants them.
    pub(super) unwritten: Option<Producer>,
    pub(super) unread: Option<Unread>,
    pub(super) room_wanted: bool,
    pub(super) input_wanted: bool,
    /// The messages and the bytes that the owner has taken.
    pub(super) taken: (u64, u64),
    /// It has room for all there can be.
    pub(super) routes: KVec<Route>,
    /// The route that the last frame took, and the one that [`crate::Session::next_path`] last gave.
    current: usize,
    pub(super) turn: usize,
    /// The route of the last arrival, and the connection on which a reader sleeps.
    pub(super) last_heard: Option<usize>,
    pub(super) watched: Option<Arc<Connection>>,
    /// For the worker to tell.
    pub(super) news: News,
    /// The worker is going to run soon.
    pub(super) is_ticking: bool,
    pub(super) outage: Option<Outage>,
    pub(super) last_arrival_ms: u64,
    pub(super) paths_lost: u64,
    pub(super) last_failure: Option<Failure>,
    /// The owner does not wait for an orderly end of the paths.
    pub(super) aborted: bool,
    /// Paths whose connections may still call the handler.
    pub(super) callers: usize,
    /// Held while a closed session still sends.
    pub(super) module: Option<ModuleRef>,
}

impl Exchange {
    pub(super) fn new(config: &SessionConfig) -> Result<Self> {
        let (unwritten, outgoing) = byte_ring(config.window as usize)?;
        let (incoming, ring) = byte_ring(config.window as usize)?;
        let zeros = |len| KVVec::from_elem(0, len, GFP_KERNEL_ACCOUNT);
        Ok(Self {
            wire: Protocol::new(config.window, config.path.max_message, zeros)?,
            state: SessionState::Connecting,
            streams: Some(Streams { outgoing, incoming }),
            unwritten: Some(unwritten),
            unread: Some(Unread { ring, skipped: 0 }),
            room_wanted: false,
            input_wanted: false,
            taken: (0, 0),
            routes: KVec::with_capacity(MAX_PATHS, GFP_KERNEL_ACCOUNT)?,
            current: 0,
            turn: 0,
            last_heard: None,
            watched: None,
            news: News::default(),
            is_ticking: false,
            outage: None,
            last_arrival_ms: now_ms(),
            paths_lost: 0,
            last_failure: None,
            aborted: false,
            callers: 0,
            module: None,
        })
    }

    #[inline]
    pub(super) fn failure(&self) -> Option<SessionFailure> {
        match self.state {
            SessionState::Failed(failure) => Some(failure),
            _ => None,
        }
    }

    /// The first failure stands. The worker must follow.
    pub(super) fn fail(&mut self, mut failure: SessionFailure) {
        // Nobody is there any more to take the first connection over.
        if failure.leaves_connection() && self.wire.is_closed() {
            failure = SessionFailure::Local;
        }
        if self.failure().is_none() {
            (self.state, self.news) = (SessionState::Failed(failure), News::ALL);
        }
    }

    pub(super) fn flow(&self) -> SessionFlow {
        SessionFlow {
            state: self.state,
            max_message: self.wire.max_message,
            input_ended: self.wire.incoming.is_complete(),
            output_ended: self.wire.outgoing.ended,
            output_read: self.wire.peer_has_read(),
            peer_closed: self.has_last_word(),
        }
    }

    /// Whether the peer has closed, and all that it has confirmed is counted.
    fn has_last_word(&self) -> bool {
        self.wire.peer_has_closed() && self.wire.has_caught_up()
    }

    pub(super) fn paths_up(&self) -> usize {
        self.routes.iter().filter(|route| route.info.is_up).count()
    }

    /// Whether the worker has to keep time.
    pub(super) fn needs_ticks(&self) -> bool {
        let is_at_rest = matches!(&*self.routes, [route] if route.info.is_up)
            && self.wire.outgoing.acked == self.wire.outgoing.end;
        !is_at_rest || self.outage.is_some() || self.wire.is_closed()
    }

    pub(super) fn route_of(&mut self, path: &Arc<Path>) -> Option<&mut Route> {
        (self.routes.get_mut(path.index())).filter(|route| route.has(path))
    }

    /// Fails unless a message may be accepted, now or later.
    #[inline]
    pub(super) fn check_open(&self, len: usize) -> Result {
        match self.failure() {
            _ if len > self.wire.max_message as usize => Err(EMSGSIZE),
            _ if self.wire.is_closed() => Err(ECANCELED),
            Some(failure) => Err(failure.errno()),
            None if self.wire.outgoing.ended || self.wire.peer_has_closed() => Err(EPIPE),
            None => Ok(()),
        }
    }

    /// Why the peer will confirm no more, if it will not.
    pub(super) fn why_unconfirmed(&self) -> Option<Error> {
        match self.failure() {
            Some(failure) => Some(failure.errno()),
            // It may wait for us to read before it finishes.
            None => self.has_last_word().then_some(EPIPE),
        }
    }

    /// If not, the owner is told when it may have.
    #[inline]
    pub(super) fn has_room(&mut self, record: Record) -> bool {
        let is_free = self.state != SessionState::Connecting && self.unwritten.is_some();
        let has_room = is_free && self.wire.outgoing.has_room(record);
        self.room_wanted |= !has_room;
        has_room
    }

    #[inline]
    pub(super) fn has_input(&self) -> bool {
        let incoming = &self.wire.incoming;
        incoming.consumed < incoming.whole || incoming.is_complete()
    }

    /// Takes in a frame, which may be from a path that has been replaced. With none, it goes on with
    /// the messages that earlier ones have completed or confirmed.
    pub(super) fn receive(
        &mut self,
        path: &Arc<Path>,
        frame: Option<Result<Frame, Malformed>>,
        parcel: &Parcel,
    ) -> News {
        let is_live = self.failure().is_none();
        let (wire, Some(streams)) = (&mut self.wire, self.streams.as_mut().filter(|_| is_live))
        else {
            return News::default();
        };
        let marks = |wire: &Protocol<_>| (wire.incoming.whole, wire.outgoing.kept, wire.flags());
        let before = marks(wire);
        let mut rings = Arrival(streams, parcel);
        let received = match frame {
            Some(frame) => frame.and_then(|frame| wire.receive(&frame, &mut rings)),
            None => wire.catch_up(&mut rings),
        };
        let has_finished = wire.peer_has_finished() && wire.has_caught_up();
        let (whole, kept, flags) = marks(wire);
        streams.incoming.fill_to(whole);
        streams.outgoing.release_to(kept);
        if received.is_err() {
            self.aborted = true;
            self.fail(SessionFailure::Protocol(Violation::Session));
        } else if has_finished && wire.incoming.is_complete() {
            self.fail(SessionFailure::Disconnected);
        } else if has_finished {
            self.fail(SessionFailure::Abandoned);
        }
        if let Some(route) = self.route_of(path) {
            route.heard = true;
            self.last_heard = Some(path.index());
        }
        if whole != before.0 {
            self.last_arrival_ms = now_ms();
        }
        match flags != before.2
            || (frame.is_none() && self.wire.peer_has_closed())
            || self.failure().is_some()
        {
            true => News::ALL,
            false => News {
                readable: whole != before.0,
                room: kept != before.1 && mem::take(&mut self.room_wanted),
                confirmed: kept != before.1,
                state: false,
            },
        }
    }

    /// Sends one frame, if one is due and a path can. A route that refuses gets its bit in `refused`.
    /// Returns whether to call again.
    #[inline]
    pub(super) fn transmit(&mut self, refused: &mut u32) -> bool {
        self.wire.is_due() && self.failure().is_none() && self.transmit_due(refused)
    }

    fn transmit_due(&mut self, refused: &mut u32) -> bool {
        // Small messages keep to one path, and large ones are shared out.
        let waiting = self.wire.outgoing.waiting();
        let start = self.current + usize::from(waiting >= STRIPE);
        let turns = Iterator::chain(start..self.routes.len(), 0..start);
        let Some((index, size)) = turns
            .filter(|index| *refused & (1 << index) == 0)
            .find_map(|index| Some((index, self.routes.get(index)?.frame_size()?)))
        else {
            return false;
        };
        let share = waiting.checked_div(self.paths_up() as u64).unwrap_or(0);
        let share = if share < STRIPE { waiting } else { share };
        match self.send_on(index, size.min(share as usize + Frame::HEADER), false) {
            Ok(()) => self.current = index,
            // A path that has failed says so itself, and all that it had is sent again.
            Err(_) => *refused |= 1 << index,
        }
        self.wire.is_due()
    }

    /// Sends a frame of up to `size` bytes, due or not.
    pub(super) fn send_on(&mut self, index: usize, size: usize, awaited: bool) -> Result {
        let (mut frame, streams) = (self.wire.plan(size), self.streams.as_ref());
        let route = self.routes.get_mut(index).ok_or(EINVAL)?;
        if route.is_suspect() {
            frame = frame.expendable();
        }
        route.send(&frame, &streams.ok_or(EPIPE)?.outgoing, awaited)?;
        self.wire.note_sent(&frame);
        Ok(())
    }
}

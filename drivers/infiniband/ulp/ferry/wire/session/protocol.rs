// SPDX-License-Identifier: GPL-2.0

//! One end of a session: which frame to send next, and which to believe. It knows nothing of paths
//! but that one has been lost.

use super::{
    format::{
        require,
        Frame,
        Malformed,
        Record,
        MAX_FRAME, //
    },
    incoming::Incoming,
    outgoing::Outgoing, //
};
use core::{
    mem,
    ops::{
        DerefMut,
        Range, //
    }, //
};

/// The bytes of the two streams, and of the frame that has just arrived.
pub(crate) trait Rings {
    /// The record at that position of our stream.
    fn outgoing_record(&self, position: u64) -> Record;

    /// The same for the peer's.
    fn incoming_record(&mut self, position: u64) -> Record;

    /// Fills `place` in the peer's stream with the frame's bytes from the `skip`th on.
    fn store(&mut self, place: Range<u64>, skip: usize);
}

/// `M` is memory for the map of what has arrived out of order.
pub(crate) struct Protocol<M> {
    pub(crate) outgoing: Outgoing,
    pub(crate) incoming: Incoming<M>,
    pub(crate) max_message: u32,
    /// The flags that every frame repeats once they hold: ours, and the peer's.
    ours: u8,
    theirs: u8,
    /// The peer may not know what a frame would tell it now.
    has_news: bool,
    caught_up: bool,
}

impl<M: DerefMut<Target = [u64]>> Protocol<M> {
    /// Each ring has `size` bytes: a power of two, and at least four times `max_message`. `zeros`
    /// makes that many words.
    pub(crate) fn new<E>(
        size: u32,
        max_message: u32,
        zeros: impl FnOnce(usize) -> Result<M, E>,
    ) -> Result<Self, E> {
        let map = zeros(Incoming::<M>::map_len(size.into()))?;
        Ok(Self {
            outgoing: Outgoing::new(size.into()),
            incoming: Incoming::new(size.into(), map),
            max_message,
            ours: 0,
            theirs: 0,
            has_news: true,
            caught_up: true,
        })
    }

    fn raise(&mut self, flag: u8) {
        self.has_news |= self.ours & flag == 0;
        self.ours |= flag;
    }

    /// The owner has dealt with the peer's whole stream. Nothing happens if it has not.
    pub(crate) fn read_end(&mut self) {
        if self.is_at_end() {
            self.raise(Frame::READ);
        }
    }

    /// The owner has gone. What arrives from now on is neither kept nor confirmed.
    pub(crate) fn close(&mut self) {
        self.raise(Frame::CLOSED);
        self.outgoing.ask();
    }

    /// A path has ended, with whatever was on it.
    pub(crate) fn lose_path(&mut self) {
        self.outgoing.rewind();
        self.has_news = true;
    }

    /// Whether the owner has taken every message of a stream that has ended.
    pub(crate) fn is_at_end(&self) -> bool {
        self.incoming.is_complete() && self.incoming.consumed == self.incoming.whole
    }

    /// Changes whenever either end has come further in ending.
    pub(crate) fn flags(&self) -> (u8, u8) {
        (self.ours, self.theirs)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.ours & Frame::CLOSED != 0
    }

    pub(crate) fn peer_has_read(&self) -> bool {
        self.theirs & Frame::READ != 0
    }

    pub(crate) fn peer_has_closed(&self) -> bool {
        self.theirs & Frame::CLOSED != 0
    }

    pub(crate) fn peer_has_finished(&self) -> bool {
        self.theirs & Frame::FINISHED != 0
    }

    /// Whether the peer knows, or has no more use for, our word that we have read its end.
    pub(crate) fn is_read_told(&self) -> bool {
        self.ours & Frame::READ == 0 || self.theirs & (Frame::READ_SEEN | Frame::CLOSED) != 0
    }

    /// Whether there is nothing left to get across.
    pub(crate) fn is_settled(&self) -> bool {
        self.is_read_told() && (self.outgoing.is_confirmed() || self.peer_has_closed())
    }

    /// Whether a frame should be sent.
    pub(crate) fn is_due(&self) -> bool {
        self.has_news
            || self.incoming.is_due()
            || (self.outgoing.is_due() && !self.peer_has_closed())
    }

    /// The frame to send now, of up to `size` bytes with its header. Nothing changes until
    /// [`Protocol::note_sent`], which must come before any other call.
    pub(crate) fn plan(&self, size: usize) -> Frame {
        let room = size.min(MAX_FRAME).saturating_sub(Frame::HEADER);
        let frame = (self.outgoing).plan(room as u64 * u64::from(!self.peer_has_closed()));
        let (ack, window) = self.incoming.report();
        Frame {
            flags: frame.flags | self.ours,
            ack,
            window,
            ..frame
        }
    }

    pub(crate) fn note_sent(&mut self, frame: &Frame) {
        self.outgoing.note_sent(frame);
        self.incoming.note_sent(frame);
        self.has_news = false;
    }

    /// The last frame, for every path.
    pub(crate) fn farewell(&self) -> Frame {
        let frame = self.plan(0);
        Frame {
            flags: frame.flags | Frame::CLOSED | Frame::FINISHED,
            ..frame
        }
    }

    /// Takes in a frame, which may be late or have come before. After an error the session is over,
    /// and the messages that were whole by then are good.
    pub(crate) fn receive(
        &mut self,
        frame: &Frame,
        rings: &mut impl Rings,
    ) -> Result<(), Malformed> {
        require(self.outgoing.allows(frame) && self.incoming.allows(frame))?;
        require(!frame.has(Frame::READ) || frame.has(Frame::END_SEEN))?;
        require(!frame.has(Frame::READ_SEEN) || self.ours & Frame::READ != 0)?;

        self.outgoing.hear(frame);
        let all = self.theirs | (frame.flags & !(Frame::ASK | Frame::END));
        if mem::replace(&mut self.theirs, all) != all && self.peer_has_read() {
            self.raise(Frame::READ_SEEN);
        }
        let new = (!self.is_closed()).then(|| self.incoming.hear(frame));
        if let Some(new) = new.filter(|new| !new.is_empty()) {
            rings.store(new.clone(), (new.start - frame.offset) as usize);
        }
        self.catch_up(rings)
    }

    /// Goes on counting the messages that have been confirmed or have become whole. It must be
    /// called until [`Protocol::has_caught_up`].
    pub(crate) fn catch_up(&mut self, rings: &mut impl Rings) -> Result<(), Malformed> {
        let retired = (self.outgoing).retire(|position| rings.outgoing_record(position));
        let scanned =
            (self.incoming).scan(self.max_message, |position| rings.incoming_record(position))?;
        self.caught_up = retired && scanned;
        if self.incoming.is_complete() {
            self.raise(Frame::END_SEEN);
        }
        Ok(())
    }

    pub(crate) fn has_caught_up(&self) -> bool {
        self.caught_up
    }
}

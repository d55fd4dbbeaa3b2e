// SPDX-License-Identifier: GPL-2.0

//! The driver's protocol with its two rings, used as `session/` uses it. Every access is checked.

use std::ops::Range;

use crate::wire::{Frame, Malformed, Protocol, Record, Rings};

/// A frame. Streams are aligned, so they are kept in words.
#[derive(Clone)]
pub struct Packet {
    pub header: [u8; Frame::HEADER],
    pub words: Vec<u64>,
}

impl Packet {
    /// With zeros for what is missing.
    pub fn header_of(bytes: &[u8]) -> [u8; Frame::HEADER] {
        std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
    }

    pub fn of(bytes: &[u8]) -> Self {
        let words = bytes[Frame::HEADER..].chunks(8);
        Self {
            header: Self::header_of(bytes),
            words: Vec::from_iter(words.map(|word| u64::from_le_bytes(word.try_into().unwrap()))),
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let data = self.words.iter().flat_map(|word| word.to_le_bytes());
        self.header.into_iter().chain(data).collect()
    }
}

/// A message: its record, and its words with the padding.
pub type Message = (Record, Vec<u64>);

struct Ring {
    words: Vec<u64>,
    /// The positions that are in use.
    held: Range<u64>,
}

impl Ring {
    fn new(size: u32) -> Self {
        Self {
            words: vec![!0; size as usize / 8],
            held: 0..0,
        }
    }

    fn size(&self) -> u64 {
        8 * self.words.len() as u64
    }

    fn index(&self, position: u64) -> usize {
        (position / 8) as usize & (self.words.len() - 1)
    }

    fn get(&self, place: Range<u64>) -> impl Iterator<Item = u64> + '_ {
        let is_held = self.held.start <= place.start && place.end <= self.held.end;
        assert!(is_held, "read {place:?} of {:?}", self.held);
        (place.start / 8..place.end / 8).map(|word| self.words[self.index(8 * word)])
    }

    fn record(&self, position: u64) -> Record {
        let word = self.get(position..position + 8).next().unwrap();
        Record::decode(word.to_le_bytes())
    }

    fn put(&mut self, start: u64, words: &[u64]) {
        let place = start..start + 8 * words.len() as u64;
        let fits = self.held.end <= place.start && place.end <= self.held.start + self.size();
        assert!(fits, "wrote {place:?} over {:?}", self.held);
        for (word, position) in words.iter().zip(start / 8..) {
            let index = self.index(8 * position);
            self.words[index] = *word;
        }
    }
}

pub struct End {
    pub wire: Protocol<Vec<u64>>,
    outgoing: Ring,
    incoming: Ring,
    /// Which words of that ring were stored behind a gap.
    early: Vec<bool>,
}

struct Arrival<'a> {
    outgoing: &'a Ring,
    incoming: &'a mut Ring,
    early: &'a mut [bool],
    words: &'a [u64],
}

impl Rings for Arrival<'_> {
    fn outgoing_record(&self, position: u64) -> Record {
        self.outgoing.record(position)
    }

    fn incoming_record(&mut self, position: u64) -> Record {
        self.incoming.record(position)
    }

    fn store(&mut self, place: Range<u64>, skip: usize) {
        let (ring, words) = (&mut *self.incoming, &self.words[skip / 8..]);
        assert_eq!(8 * words.len() as u64, place.end - place.start);
        ring.put(place.start, words);
        for word in place.start / 8..place.end / 8 {
            self.early[ring.index(8 * word)] = true;
        }
        while std::mem::take(&mut self.early[ring.index(ring.held.end)]) {
            ring.held.end += 8;
        }
    }
}

impl End {
    pub fn new(size: u32, max_message: u32) -> Self {
        Self {
            wire: Protocol::new(size, max_message, |len| Ok::<_, ()>(vec![0; len])).unwrap(),
            outgoing: Ring::new(size),
            incoming: Ring::new(size),
            early: vec![false; size as usize / 8],
        }
    }

    pub fn size(&self) -> u64 {
        self.incoming.size()
    }

    /// How much of the peer's stream has really been stored, with no gap.
    pub fn stored(&self) -> u64 {
        self.incoming.held.end
    }

    /// Returns the number of the message, if there was room.
    pub fn write(&mut self, (record, words): &Message) -> Option<u64> {
        self.wire.outgoing.has_room(*record).then(|| {
            let start = self.wire.outgoing.end;
            (self.outgoing).put(start, &[u64::from_le_bytes(record.encode())]);
            self.outgoing.put(start + 8, words);
            self.outgoing.held.end += 8 + 8 * words.len() as u64;
            self.wire.outgoing.accept(*record)
        })
    }

    pub fn read(&mut self) -> Option<Message> {
        let (ring, incoming) = (&mut self.incoming, &mut self.wire.incoming);
        (incoming.consumed < incoming.whole).then(|| {
            let (start, record) = (incoming.consumed, ring.record(incoming.consumed));
            incoming.consumed += record.size();
            let words = ring.get(start + 8..incoming.consumed).collect();
            ring.held.start = incoming.consumed;
            (record, words)
        })
    }

    /// A frame of up to `size` bytes, due or not.
    pub fn send(&mut self, size: usize) -> Packet {
        let frame = self.wire.plan(size);
        let words = Vec::from_iter(self.outgoing.get(frame.bytes()));
        assert!(8 * words.len() <= size.saturating_sub(Frame::HEADER));
        self.wire.note_sent(&frame);
        let header = frame.encode();
        Packet { header, words }
    }

    pub fn farewell(&self) -> Packet {
        Packet {
            header: self.wire.farewell().encode(),
            words: vec![],
        }
    }

    pub fn receive(&mut self, packet: &Packet) -> Result<(), Malformed> {
        let frame = Frame::decode(&packet.header, Frame::HEADER + 8 * packet.words.len())?;
        self.take_in(Some(frame), &packet.words)
    }

    pub fn catch_up(&mut self) -> Result<(), Malformed> {
        self.take_in(None, &[])
    }

    fn take_in(&mut self, frame: Option<Frame>, words: &[u64]) -> Result<(), Malformed> {
        let mut rings = Arrival {
            outgoing: &self.outgoing,
            incoming: &mut self.incoming,
            early: &mut self.early,
            words,
        };
        let verdict = match frame {
            Some(frame) => self.wire.receive(&frame, &mut rings),
            None => self.wire.catch_up(&mut rings),
        };
        self.outgoing.held.start = self.wire.outgoing.kept;
        verdict
    }
}

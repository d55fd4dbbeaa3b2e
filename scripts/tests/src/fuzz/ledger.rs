// SPDX-License-Identifier: GPL-2.0

//! Finds what is lost, doubled or reordered among numbered things that several threads send and
//! several take at the same time.

use std::collections::BTreeSet;
use std::sync::Mutex;

/// Each sending thread has a stream of its own.
pub const STREAMS: usize = 4;

#[derive(Debug, PartialEq)]
pub enum Fault {
    Lost,
    Doubled,
    Reordered,
    NeverSent,
}

#[derive(Debug, Default)]
struct Stream {
    sent: u32,
    /// All below this number have been taken.
    next: u32,
    /// Taken, while the thread that took an earlier one has yet to say so.
    ahead: BTreeSet<u32>,
}

#[derive(Debug, Default)]
pub struct Ledger(Mutex<[Stream; STREAMS]>);

/// The entries of one call. It may take only what is later than all that was taken before it began.
pub struct Turn<'a> {
    ledger: &'a Ledger,
    floors: [u32; STREAMS],
}

impl Ledger {
    pub fn sent(&self, stream: usize) -> u32 {
        self.0.lock().unwrap()[stream].sent
    }

    pub fn note_sent(&self, stream: usize) {
        self.0.lock().unwrap()[stream].sent += 1;
    }

    pub fn turn(&self) -> Turn<'_> {
        let floor = |stream: &Stream| stream.ahead.last().map_or(stream.next, |last| last + 1);
        Turn {
            ledger: self,
            floors: self.0.lock().unwrap().each_ref().map(floor),
        }
    }

    /// For when no call is under way: how many were taken, and how many more were sent.
    pub fn balance(&self) -> Result<(u64, u64), Fault> {
        let streams = self.0.lock().unwrap();
        streams.iter().try_fold((0, 0), |(taken, due), stream| {
            if !stream.ahead.is_empty() {
                return Err(Fault::Lost);
            }
            let more = stream
                .sent
                .checked_sub(stream.next)
                .ok_or(Fault::NeverSent)?;
            Ok((taken + u64::from(stream.next), due + u64::from(more)))
        })
    }
}

impl Turn<'_> {
    pub fn take(&mut self, (stream, number): (u32, u32)) -> Result<(), Fault> {
        let floor = self
            .floors
            .get_mut(stream as usize)
            .ok_or(Fault::NeverSent)?;
        let stream = &mut self.ledger.0.lock().unwrap()[stream as usize];
        if number < stream.next || !stream.ahead.insert(number) {
            return Err(Fault::Doubled);
        }
        if number < *floor {
            return Err(Fault::Reordered);
        }
        *floor = number + 1;
        while stream.ahead.remove(&stream.next) {
            stream.next += 1;
        }
        Ok(())
    }
}

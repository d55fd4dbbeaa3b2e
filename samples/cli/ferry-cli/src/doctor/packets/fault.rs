// SPDX-License-Identifier: GPL-2.0

//! One wrong field, and the count of its repeats.

use std::fmt::Display;
use std::time::Duration;

/// A frame's place in the capture.
#[derive(Clone, Copy, Default)]
pub struct When {
    /// From 1, as Wireshark counts.
    pub frame: u64,
    pub time: Duration,
}

/// What a receiver does with a packet that has a fault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reaction {
    Drop,
    InvalidRequest,
    AccessError,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    Cause(Reaction),
    /// It is told only if no cause explains it.
    Symptom(Reaction),
    /// No data is lost.
    Remark,
}

/// What would show that the fault is in our knowledge, and not in the packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Excuse {
    None,
    /// The receiver takes the packet.
    Accepted,
    /// The packet belongs to somebody else's connection.
    Foreign,
}

#[derive(Clone)]
pub struct Fault {
    pub field: &'static str,
    pub seen: String,
    pub wanted: String,
    pub message: String,
    pub fix: String,
    pub weight: Weight,
    pub excuse: Excuse,
}

impl Fault {
    /// For a field that breaks the protocol.
    pub fn new(field: &'static str, seen: impl Display, wanted: impl Display, fix: &str) -> Self {
        Self {
            message: format!("{field} is {seen}; it should be {wanted}"),
            seen: seen.to_string(),
            wanted: wanted.to_string(),
            fix: fix.into(),
            weight: Weight::Cause(Reaction::Drop),
            excuse: Excuse::None,
            field,
        }
    }

    /// For a field that is not the connection's.
    pub fn unlike(
        field: &'static str,
        seen: impl Display,
        wanted: impl Display,
        fix: &str,
    ) -> Self {
        Self::new(field, &seen, &wanted, fix)
            .saying(format!("{field} is {seen}; the connection's is {wanted}"))
    }

    pub fn saying(self, message: String) -> Self {
        Self { message, ..self }
    }

    pub fn causing(self, reaction: Reaction) -> Self {
        self.weighing(Weight::Cause(reaction))
    }

    pub fn weighing(self, weight: Weight) -> Self {
        Self { weight, ..self }
    }

    pub fn unless(self, excuse: Excuse) -> Self {
        Self { excuse, ..self }
    }

    /// Says so instead, if the two values differ only in their byte order.
    pub fn or_reversed(mut self, seen: &[u8], wanted: &[u8]) -> Self {
        if seen.iter().rev().eq(wanted) {
            self.fix = "its bytes are in reverse order; send the most significant first".into();
        }
        self
    }
}

pub fn hex(value: impl Into<u64>) -> String {
    format!("{:#x}", value.into())
}

/// The first of the faults that have one field and one fix, and how many there were.
pub struct Tally {
    pub fault: Fault,
    pub first: When,
    pub count: u64,
    /// The request whose acknowledgement would excuse it.
    awaits: Option<i64>,
}

/// One flow's faults. A fix is one of a few texts, so their number is bounded.
#[derive(Default)]
pub struct Tallies {
    pub list: Vec<Tally>,
    excused: Vec<&'static str>,
}

impl Tallies {
    pub fn add(&mut self, fault: Fault, when: When) {
        self.add_of_request(fault, when, None);
    }

    /// `position` is the packet's in the flow's sequence.
    pub fn add_of_request(&mut self, fault: Fault, when: When, position: Option<i64>) {
        let is_doubtful = fault.excuse == Excuse::Accepted;
        if is_doubtful && self.excused.contains(&fault.field) {
            return;
        }
        let awaits = position.filter(|_| is_doubtful);
        let is_same =
            |tally: &&mut Tally| (tally.fault.field, &tally.fault.fix) == (fault.field, &fault.fix);
        match self.list.iter_mut().find(is_same) {
            Some(tally) => (tally.count, tally.awaits) = (tally.count + 1, tally.awaits.or(awaits)),
            None => self.list.push(Tally {
                fault,
                first: when,
                count: 1,
                awaits,
            }),
        }
    }

    /// The receiver has taken the requests before `end`.
    pub fn accept(&mut self, end: i64) {
        self.list.retain(|tally| {
            let is_excused = tally.awaits.is_some_and(|position| position < end);
            if is_excused && !self.excused.contains(&tally.fault.field) {
                self.excused.push(tally.fault.field);
            }
            !is_excused
        });
    }

    /// The sender goes back, so an acknowledgement will be for another copy of a request.
    pub fn forget_positions(&mut self) {
        self.list.iter_mut().for_each(|tally| tally.awaits = None);
    }

    pub fn remove(&mut self, is_void: impl Fn(&Fault) -> bool) {
        self.list.retain(|tally| !is_void(&tally.fault));
    }

    pub fn has(&self, weight: Weight) -> bool {
        self.list.iter().any(|tally| tally.fault.weight == weight)
    }
}

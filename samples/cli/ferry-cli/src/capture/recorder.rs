// SPDX-License-Identifier: GPL-2.0

//! Turns what arrives into numbered frames for the writer, and counts those that miss it.

use std::fmt::Arguments;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use ferry::capture::Frame;
use ferry::{Event, Events};

use super::bits::Sequence;
use super::quarantine::Quarantine;
use super::ring::Ring;
use super::summary::Summary;
use super::writer::Writer;
use crate::output;

/// Printing is too slow to keep up with a bad link.
const MAX_WARNINGS: u32 = 20;

/// How the frames come.
pub enum Feed<'c> {
    Sent,
    Written(Ring<'c>, Box<Quarantine<Frame>>),
}

pub struct Recorder<'c> {
    feed: Feed<'c>,
    ledger: Ledger,
}

struct Ledger {
    writer: Writer,
    sequence: Option<Sequence>,
    /// The next frame's number, and the first that is not wanted.
    next: u64,
    end: u64,
    queued: u64,
    summary: Summary,
    warnings: u32,
}

impl<'c> Recorder<'c> {
    pub fn new(
        feed: Feed<'c>,
        writer: Writer,
        sequence: Option<Sequence>,
        count: Option<u64>,
    ) -> Self {
        let ledger = Ledger {
            writer,
            sequence,
            next: 0,
            end: count.unwrap_or(u64::MAX),
            queued: 0,
            summary: Summary::default(),
            warnings: 0,
        };
        Self { feed, ledger }
    }

    /// Takes the events of one reap.
    pub fn record(&mut self, events: &Events) {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
        let time_ns = since_1970.unwrap_or_default().as_nanos() as u64;
        let frame = |number, immediate, payload| Frame {
            number,
            time_ns,
            immediate,
            payload,
        };
        let mut announced = Vec::new();
        for event in events.iter() {
            let immediate = match event {
                Event::Message { immediate, .. } => immediate,
                Event::Written { immediate, .. } => Some(immediate),
                _ => continue,
            };
            let (advance, number) = self.ledger.number(immediate);
            let is_valid = match (&mut self.feed, event) {
                (Feed::Sent, Event::Message { data, .. }) => {
                    if let Some(number) = number {
                        self.ledger.save(frame(number, immediate, data.into()));
                    }
                    true
                }
                (Feed::Sent, _) => false,
                (Feed::Written(ring, quarantine), event) => {
                    let slot = match event {
                        Event::Written { length, immediate } => ring.slot(immediate, length),
                        _ => None,
                    };
                    let mark = quarantine.announce(advance, slot);
                    announced.extend(number.zip(slot).map(|place| (place, immediate, mark)));
                    slot.is_some()
                }
            };
            if let (false, Some(number)) = (is_valid, number) {
                self.ledger.reject(number, event);
            }
        }
        if let Feed::Written(ring, quarantine) = &mut self.feed {
            for ((number, slot), immediate, mark) in announced {
                quarantine.hold(mark, || frame(number, immediate, ring.copy(slot)));
            }
        }
    }

    /// Gives the quarantine, if there is one, some news, and saves what it then clears.
    pub fn review(&mut self, inform: impl FnOnce(&mut Quarantine<Frame>)) {
        if let Feed::Written(_, quarantine) = &mut self.feed {
            inform(quarantine);
            let (cleared, overruns) = quarantine.take_verdicts();
            self.ledger
                .overrun(overruns, "the device may have overwritten frames");
            cleared.for_each(|frame| self.ledger.save(frame));
        }
    }

    pub fn quarantine(&self) -> Option<&Quarantine<Frame>> {
        match &self.feed {
            Feed::Sent => None,
            Feed::Written(_, quarantine) => Some(quarantine),
        }
    }

    /// Takes no more frames. Later announcements only decide the fate of those that are held.
    pub fn stop(&mut self) {
        self.ledger.end = self.ledger.end.min(self.ledger.next);
    }

    pub fn is_done(&self) -> bool {
        let Ledger {
            next, end, writer, ..
        } = &self.ledger;
        writer.has_failed() || (next >= end && self.quarantine().is_none_or(Quarantine::is_empty))
    }

    pub fn summary(&self) -> Summary {
        let (frames, bytes) = self.ledger.writer.saved();
        Summary {
            frames,
            bytes,
            ..self.ledger.summary
        }
    }

    /// Waits for the output. What that did not take counts as overrun.
    pub fn finish(mut self) -> (Summary, Result<()>) {
        self.review(Quarantine::abandon);
        let Ledger {
            writer,
            queued,
            summary,
            ..
        } = self.ledger;
        let ((frames, bytes), result) = writer.finish();
        let summary = Summary {
            frames,
            bytes,
            overruns: summary.overruns + (queued - frames),
            ..summary
        };
        (summary, result)
    }
}

impl Ledger {
    /// How many frames on from the last an arrival is, and its number if it is wanted.
    fn number(&mut self, immediate: Option<u32>) -> (u64, Option<u64>) {
        let gap = match (&mut self.sequence, immediate) {
            (Some(sequence), Some(immediate)) => u64::from(sequence.gap_before(immediate)),
            _ => 0,
        };
        let (first, lost) = (self.next, gap.min(self.end.saturating_sub(self.next)));
        if lost > 0 {
            self.summary.lost += lost;
            self.summary.gaps += 1;
            self.warn(format_args!("gap: {lost} lost from frame {first} on"));
        }
        let number = first.saturating_add(gap);
        self.next = number.saturating_add(1);
        (gap + 1, (number < self.end).then_some(number))
    }

    fn save(&mut self, frame: Frame) {
        if self.writer.offer(frame) {
            self.queued += 1;
        } else {
            self.overrun(1, "the output does not keep up");
        }
    }

    fn overrun(&mut self, frames: u64, why: &str) {
        if frames > 0 && self.summary.overruns == 0 {
            output::note(format_args!("warning: overrun: {why}"));
        }
        self.summary.overruns += frames;
    }

    fn reject(&mut self, number: u64, event: Event) {
        self.summary.invalid += 1;
        match event {
            Event::Written { length, immediate } => self.warn(format_args!(
                "frame {number} is invalid: a WRITE of {length} bytes with the value \
                 {immediate:#010x} fits no slot; check --slots, --stride and --slot-bits"
            )),
            _ => self.warn(format_args!(
                "frame {number} is invalid: it is a SEND; to capture those, leave out --slots"
            )),
        }
    }

    fn warn(&mut self, message: Arguments) {
        if self.warnings < MAX_WARNINGS {
            self.warnings += 1;
            output::note(format_args!("warning: {message}"));
            if self.warnings == MAX_WARNINGS {
                output::note("further gaps and invalid frames are only counted");
            }
        }
    }
}

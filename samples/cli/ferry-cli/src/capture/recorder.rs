// SPDX-License-Identifier: GPL-2.0

//! Decides what becomes of each arrival, and tells the user of those that are not saved.

use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Result};
use ferry::capture::{checksum, Header, Kind, Note};
use serde_json::json;

use super::counter::Counter;
use super::journal::{Journal, Missing};
use super::payload::{Arrival, Content};
use super::sequencer::{Sequencer, Step};
use super::Args;
use crate::output;

/// Printing is too slow to keep up with a bad link.
const MAX_WARNINGS: u32 = 20;
const WARNINGS_LAST: Duration = Duration::from_secs(60);

pub struct Recorder<'a> {
    args: &'a Args,
    counter: Option<Counter>,
    sequencer: Sequencer<(Arrival, Option<u32>)>,
    pub journal: Journal<'a>,
    /// Whether a frame that finds the buffer full is dropped.
    pub drops: bool,
    /// The first number that is not wanted.
    end: u64,
    pub arrivals: u64,
    /// Those up to the one that reached `end`.
    wanted_arrivals: u64,
    /// How often the counter has started anew.
    origins: u64,
    warnings: (Instant, u32),
}

/// Why an unknown number of frames may be missing.
pub struct Break {
    pub cause: &'static str,
    pub words: String,
}

impl Break {
    pub const RESTART: &'static str = "restart";

    pub fn new(cause: &'static str, words: impl Display) -> Self {
        Self {
            cause,
            words: words.to_string(),
        }
    }
}

impl<'a> Recorder<'a> {
    pub fn new(args: &'a Args, counter: Option<Counter>, mut journal: Journal<'a>) -> Self {
        journal.totals.is_blind = args.frames.uc && counter.is_none();
        Self {
            args,
            counter,
            sequencer: Sequencer::new(
                counter.map(|counter| counter.bits),
                args.frames.first_sequence,
            ),
            journal,
            drops: args.frames.uc || args.files.drop,
            end: args.run.count.unwrap_or(u64::MAX),
            arrivals: 0,
            wanted_arrivals: 0,
            origins: 0,
            warnings: (Instant::now(), 0),
        }
    }

    /// Fails if the very first lacks a field that the options name.
    pub fn record(&mut self, arrival: Arrival) -> Result<()> {
        self.arrivals += 1;
        self.wanted_arrivals += u64::from(!self.is_done());
        let sequence = match self.counter {
            _ if self.args.frames.length_bits.is_some() && arrival.immediate.is_none() => {
                Err("it has no immediate value for --length-bits")
            }
            Some(counter) => counter.of(&arrival),
            None => Ok(None),
        };
        match sequence {
            Ok(sequence) => {
                let sum = match &arrival.content {
                    Content::Whole(payload) => Some(checksum(payload)),
                    _ => None,
                };
                self.sequencer.push(sequence, sum, (arrival, sum));
                self.take_steps();
            }
            // It may be no frame at all, so it gets no number.
            Err(_) if self.is_done() => {}
            Err(reason) => {
                self.journal.totals.invalid += 1;
                if self.arrivals == 1 {
                    bail!("the first frame is refused: {reason}");
                }
                self.warn(format_args!("a frame is invalid: {reason}"));
            }
        }
        Ok(())
    }

    /// Gives up on the frames that are late.
    pub fn flush(&mut self) {
        self.sequencer.flush();
        self.take_steps();
    }

    pub fn interrupt(&mut self, why: &Break) {
        let number = self.sequencer.interrupt(why.cause == Break::RESTART);
        self.take_steps();
        self.mark(number, why);
    }

    /// The counters may show a restart only after later frames are saved, or have reached `--count`.
    pub fn restart_after(&mut self, arrivals: u64, why: &Break) {
        let later = self.arrivals.saturating_sub(arrivals);
        let mut number = self.sequencer.interrupt(true).saturating_sub(later);
        self.take_steps();
        if self.is_done() && arrivals < self.wanted_arrivals {
            number = number.min(self.end - 1);
        }
        self.mark(number, why);
    }

    /// Whether `--count` is reached.
    pub fn is_done(&self) -> bool {
        self.sequencer.next() >= self.end
    }

    /// Whether nothing is missing, as far as the frames show.
    pub fn verdict(&self, was_signalled: bool) -> Result<()> {
        let totals = &self.journal.totals;
        let (saved, missing) = (totals.frames, totals.missing());
        ensure!(
            totals.breaks == 0,
            "the stream was broken, so the loss is unknown"
        );
        ensure!(
            missing == 0,
            "{missing} of {} frames were not saved whole",
            saved + missing
        );
        let count = self.args.run.count.filter(|_| !was_signalled).unwrap_or(0);
        ensure!(saved >= count, "only {saved} of {count} frames came");
        ensure!(
            !totals.is_blind,
            "UC drops frames unseen, so the loss is unknown; give --sequence-bits or --sequence-offset"
        );
        Ok(())
    }

    pub fn warn(&mut self, message: impl Display) {
        if self.warnings.0.elapsed() > WARNINGS_LAST {
            self.warnings = (Instant::now(), 0);
        }
        self.warnings.1 = self.warnings.1.saturating_add(1);
        match self.warnings.1 {
            ..=MAX_WARNINGS => self.say(format_args!("warning: {message}")),
            count if count == MAX_WARNINGS + 1 => {
                self.say("for a minute, the rest is only counted")
            }
            _ => {}
        }
    }

    pub fn say(&self, message: impl Display) {
        match &self.args.name {
            Some(name) => output::note(format_args!("{name}: {message}")),
            None => output::note(message),
        }
    }

    fn take_steps(&mut self) {
        while let Some(step) = self.sequencer.pop() {
            match step {
                Step::Frame(number, (arrival, sum)) if number < self.end => {
                    self.save(number, arrival, sum)
                }
                Step::Lost(number, count) if number < self.end => {
                    let count = count.min(self.end - number);
                    self.journal.missing(number, count, Missing::Lost);
                    let doubt = match (count + 1) % 256 {
                        0 => "; are the counter's bits and byte order right?",
                        _ => "",
                    };
                    self.warn(format_args!(
                        "gap: {count} lost from frame {number} on{doubt}"
                    ));
                }
                Step::Duplicate if !self.is_done() => self.journal.totals.duplicates += 1,
                Step::Restart(number) => {
                    let words = "the device has restarted: its sequence has stepped back";
                    self.mark(number, &Break::new(Break::RESTART, words));
                }
                Step::Origin(number, sequence) => {
                    let details = json!({"sequence": sequence, "restarts": self.origins});
                    self.journal
                        .set_origin(Note::new(Kind::Origin, number, details));
                    self.origins += 1;
                }
                _ => {}
            }
        }
    }

    fn mark(&mut self, number: u64, Break { cause, words }: &Break) {
        if number < self.end
            && self
                .journal
                .mark_break(number, json!({"cause": cause, "words": words}))
        {
            self.warn(format_args!("break before frame {number}: {words}"));
        }
    }

    fn save(&mut self, number: u64, arrival: Arrival, sum: Option<u32>) {
        let (kind, payload) = match arrival.content {
            Content::Invalid(reason) => {
                let value = arrival
                    .immediate
                    .map_or("none".into(), |value| format!("{value:#010x}"));
                self.warn(format_args!(
                    "frame {number}, with the immediate value {value}, is invalid: {reason}"
                ));
                return self.journal.missing(number, 1, Missing::Invalid);
            }
            Content::Overrun => {
                return self.overrun(number, "the device may have overwritten frames")
            }
            _ if self.drops && !self.journal.writer.has_room() => {
                return self.overrun(number, "the output does not keep up")
            }
            Content::Whole(payload) => (Kind::Frame, payload),
            Content::Partial(payload) => {
                let length = payload.len();
                self.warn(format_args!(
                    "frame {number} is partial: it has holes, may span a restart, or should not be {length} bytes long"
                ));
                (Kind::Partial, payload)
            }
        };
        let header = Header {
            kind,
            number,
            time_ns: arrival.time_ns,
            immediate: arrival.immediate,
            length: payload.len(),
            checksum: sum.unwrap_or_else(|| checksum(&payload)),
        };
        self.journal.frame(header, payload);
    }

    fn overrun(&mut self, number: u64, why: &str) {
        if self.journal.totals.overruns == 0 {
            self.say(format_args!("warning: overrun: {why}"));
        }
        self.journal.missing(number, 1, Missing::Overrun);
    }
}

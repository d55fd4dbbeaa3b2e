// SPDX-License-Identifier: GPL-2.0

//! Running operations from one end to the other, within the deadline.

use anyhow::{bail, ensure, Context, Result};
use ferry::{Connection, Errno, Event, Events, Op, Reap, Segment};
use rustix::event::{PollFd, PollFlags};

use super::area::compare;
use super::trial::Trial;

/// The most events in one reap.
const BATCH: usize = 256;

#[derive(Clone, Copy)]
pub struct Direction<'a> {
    pub trial: &'a Trial,
    pub from: &'a Connection,
    pub to: &'a Connection,
}

/// What the receiving end is told.
#[derive(Debug, PartialEq)]
pub enum Arrival {
    Message(Vec<u8>, Option<u32>),
    Written { length: u32, immediate: u32 },
    End,
}

impl Direction<'_> {
    /// Runs `ops` to their end, and checks that `wanted` arrives.
    pub fn expect(self, ops: &[Op], wanted: &[Arrival]) -> Result<()> {
        let arrivals = self.run(ops, wanted.len())?;
        for (index, (seen, wanted)) in arrivals.iter().zip(wanted).enumerate() {
            match arrivals.len() {
                1 => seen.check(wanted)?,
                all => (seen.check(wanted)).with_context(|| format!("{} of {all}", index + 1))?,
            }
        }
        Ok(())
    }

    /// Runs READs, WRITEs or atomics. A WRITE can complete before it has landed, but a message
    /// does not overtake it.
    pub fn settle(self, ops: &[Op]) -> Result<()> {
        let last = Op::send(Segment::copied(&[0]));
        match &self.run(&[ops, &[last]].concat(), 1)?[0] {
            Arrival::Message(..) => Ok(()),
            other => bail!("{} came, not a message", other.name()),
        }
    }

    /// Runs `ops` to their end, and returns `count` arrivals.
    fn run(self, ops: &[Op], count: usize) -> Result<Vec<Arrival>> {
        let ops: Vec<_> = ops.iter().zip(0..).map(|(op, tag)| op.tag(tag)).collect();
        let room = self.to.status()?.config.max_message as usize;
        let mut events = Events::new(BATCH.min(ops.len() + count), room + BATCH * 8);
        let (mut submitted, mut done, mut arrivals) = (0, 0, Vec::new());
        loop {
            let batch = &ops[submitted..ops.len().min(submitted + BATCH)];
            submitted += or_none(self.from.try_submit(batch))?;
            let ends = Reap::DONT_WAIT | Reap::NO_MESSAGES;
            let ended = or_none(self.from.reap_with(&mut events, ends))?;
            for event in events.iter() {
                self.check_end(event, done)?;
                done += 1;
            }
            let arrived = or_none(self.to.reap_with(&mut events, Reap::DONT_WAIT))?;
            for event in events.iter() {
                let arrival = Arrival::of(event)?;
                ensure!(arrivals.len() < count, "{} came unasked", arrival.name());
                arrivals.push(arrival);
            }
            let awaited = match (done < ops.len(), arrivals.len() < count) {
                (false, false) => return Ok(arrivals),
                (true, _) => format!("operation {} of {} to end", done + 1, ops.len()),
                (false, true) => format!("arrival {} of {count}", arrivals.len() + 1),
            };
            if ended + arrived == 0 {
                let mut sender = PollFlags::IN;
                sender.set(PollFlags::OUT, submitted == done && done < ops.len());
                let mut files = [
                    PollFd::new(self.from, sender),
                    PollFd::new(self.to, PollFlags::IN),
                ];
                self.trial.wait(&mut files, &awaited)?;
            }
        }
    }

    /// What has ended the sending end, once that has drained.
    pub fn await_failure(self) -> Option<ferry::Error> {
        let mut failed = [PollFd::new(self.from, PollFlags::HUP)];
        let _ = self.trial.wait(&mut failed, "the cause");
        self.from.check_alive().err()
    }

    fn check_end(self, event: Event, index: usize) -> Result<()> {
        match event {
            Event::Done {
                result: Err(errno), ..
            } => {
                let cause = self.await_failure();
                bail!(cause.map_or(errno.to_string(), |cause| cause.explanation()))
            }
            Event::Done { tag, .. } if tag == index as u64 => Ok(()),
            other => bail!("operation {} ended as {other:?}", index + 1),
        }
    }
}

fn or_none(count: ferry::Result<usize>) -> ferry::Result<usize> {
    count.or_else(|error| (error.errno() == Errno::AGAIN).then_some(0).ok_or(error))
}

impl Arrival {
    pub fn message(data: &[u8]) -> Self {
        Self::Message(data.into(), None)
    }

    fn of(event: Event) -> Result<Self> {
        Ok(match event {
            Event::Message {
                data,
                immediate,
                invalidated: None,
            } => Self::Message(data.into(), immediate),
            Event::Message { .. } => bail!("a message has invalidated a key unasked"),
            Event::Written { length, immediate } => Self::Written { length, immediate },
            Event::End => Self::End,
            other => bail!("the receiving end got {other:?}"),
        })
    }

    fn check(&self, wanted: &Self) -> Result<()> {
        let (name, wanted_name) = (self.name(), wanted.name());
        ensure!(name == wanted_name, "{name} came, not {wanted_name}");
        match (self, wanted) {
            (Self::Message(seen, _), Self::Message(wanted, _)) => {
                compare(seen, wanted, 0).context(name)
            }
            _ => Ok(()),
        }
    }

    /// It tells all but a message's bytes.
    fn name(&self) -> String {
        match self {
            Self::Message(data, None) => format!("a message of {} bytes", data.len()),
            Self::Message(data, Some(value)) => {
                format!("a message of {} bytes with {value:#x}", data.len())
            }
            Self::Written { length, immediate } => {
                format!("a WRITE of {length} bytes with {immediate:#x}")
            }
            Self::End => "the end".into(),
        }
    }
}

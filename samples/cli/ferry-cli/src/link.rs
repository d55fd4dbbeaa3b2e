// SPDX-License-Identifier: GPL-2.0

//! A connection as the commands use it: counted, and ended in the way that its wire allows.

use std::fs::File;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use ferry::{Connection, Errno, Event, Events, Op, Segment, Until, Wire};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::counters::Counters;
use crate::outages::OutageWatch;
use crate::output;
use crate::progress::{self, INPUT_IS_TERMINAL, OUTPUT_IS_TERMINAL};
use crate::pulse::Pulse;
use crate::silence;
use crate::tally::{Tally, TOTAL};

/// How a connection shows the end of the peer's messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// A fixed connection.
    Never,
    /// The raw wire.
    Disconnect,
    /// The paced wire, or a session.
    Shutdown,
}

pub struct Link {
    pub connection: Connection,
    pub ending: Ending,
    pub max_message: usize,
    pub tally: Tally,
    idle_timeout: Option<Duration>,
    pulse: OnceLock<Pulse>,
    /// Those of a fixed connection's port.
    counters: Option<Counters>,
}

impl Link {
    pub fn fixed(connection: Connection) -> Result<Self> {
        Ok(Self {
            counters: Some(Counters::of(&connection.endpoint()?)),
            ..Self::new(connection, Ending::Never)?
        })
    }

    /// Waits until connecting is over, since the wire and the message size are agreed in it.
    pub fn by_address(connection: Connection) -> Result<Self> {
        poll(
            &mut [PollFd::new(&connection, PollFlags::IN | PollFlags::OUT)],
            None,
        )?;
        let ending = match connection.status()?.wire {
            Wire::Paced | Wire::Session => Ending::Shutdown,
            _ => Ending::Disconnect,
        };
        Self::new(connection, ending)
    }

    fn new(connection: Connection, ending: Ending) -> Result<Self> {
        let config = connection.status()?.config;
        let idle_timeout = Duration::from_millis(config.idle_timeout_ms.into());
        Ok(Self {
            max_message: config.max_message as usize,
            idle_timeout: (!idle_timeout.is_zero()).then_some(idle_timeout),
            connection,
            ending,
            tally: Tally::new(),
            pulse: OnceLock::new(),
            counters: None,
        })
    }

    /// [`silence::explaining`] for a fixed connection, with the counters since it was made.
    pub fn explaining<T>(&self, uc: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match &self.counters {
            Some(counters) => silence::explaining(&self.connection, counters, uc, work),
            None => work(),
        }
    }

    /// From now on, every packet of the peer's counts as a sign of life, and not just messages.
    pub fn watch_packets(&self, first_psn: u32) {
        self.pulse.get_or_init(|| Pulse::new(first_psn));
    }

    /// If packets are watched and one has come: a time that is not before the last.
    pub fn last_packet(&self) -> Result<Option<Instant>> {
        let pulse = self.pulse.get();
        pulse.map_or(Ok(None), |pulse| pulse.take(&self.connection))
    }

    pub fn send(&self, message: &[u8]) -> Result<()> {
        if message.is_empty() {
            self.connection
                .submit(&[Op::send(Segment::copied(message)).quiet()])?;
        } else {
            self.connection.send(message)?;
        }
        self.tally.sent.add(message.len());
        TOTAL.sent.add(message.len());
        progress::count(message.len(), *INPUT_IS_TERMINAL);
        Ok(())
    }

    /// Ends our direction, and waits for the best proof of delivery that the wire has.
    pub fn finish_sending(&self) -> Result<()> {
        if self.ending != Ending::Shutdown {
            return Ok(self.connection.flush()?);
        }
        match self.connection.shutdown(Until::Read) {
            // A peer that only sends need not wait for our end, and it has missed nothing.
            Err(error) if error.errno() == Errno::PIPE && self.tally.sent.messages() == 0 => Ok(()),
            result => Ok(result?),
        }
    }

    /// Hands each message to `deliver` until the peer ends, `count` have come, or none has for
    /// `quiet`. Fewer than `count` is an error.
    ///
    /// The paced wire is read past `count`, since the sender would take less for a cut. Reading its
    /// end tells the sender that all is well, so `secure` comes before that.
    pub fn receive_all(
        &self,
        count: Option<u64>,
        quiet: Option<Duration>,
        mut deliver: impl FnMut(&[u8]) -> Result<()>,
        secure: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let paced = self.ending == Ending::Shutdown;
        let enough = count.filter(|_| !paced);
        let (mut buffer, mut told) = (vec![0; self.max_message], false);
        let mut outages = OutageWatch::default();
        while Some(self.tally.received.messages()) != enough {
            if quiet.is_some() && !self.await_message(quiet)? {
                if outages.has_seen_one(&self.connection.status()?) {
                    continue;
                }
                break;
            }
            if paced && self.await_end_or_message()? {
                secure()?;
            }
            let length = match self.connection.recv(&mut buffer) {
                Ok(0) => break,
                Ok(length) => length,
                Err(error) if error.errno() == Errno::NOMSG => {
                    self.take_empty(&mut told)?;
                    0
                }
                Err(error) if error.errno() == Errno::TIME => {
                    let silence = self.last_packet()?.map(|last| last.elapsed());
                    if silence.is_none() || silence >= self.idle_timeout {
                        let signs = self.counters.as_ref().map(Counters::explain);
                        let signs = signs.map(|signs| format!("; {signs}")).unwrap_or_default();
                        output::note(format_args!("warning: {}{signs}", error.explanation()));
                    }
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            progress::count(length, *OUTPUT_IS_TERMINAL);
            deliver(&buffer[..length])?;
            self.tally.received.add(length);
            TOTAL.received.add(length);
        }
        secure()?;
        self.check_count(count)
    }

    /// Waits for input, and returns whether the next read gives the end.
    fn await_end_or_message(&self) -> Result<bool> {
        let mut files = [PollFd::new(
            &self.connection,
            PollFlags::IN | PollFlags::RDHUP,
        )];
        while !poll(&mut files, self.idle_timeout)? {
            let seconds = self.connection.status()?.idle.as_secs_f64();
            output::note(format_args!("warning: no message for {seconds:.1} s"));
        }
        let has_ended = files[0].revents().contains(PollFlags::RDHUP);
        Ok(has_ended && self.connection.status()?.unread_messages == 0)
    }

    /// Takes a message that has no bytes, and tells of the first.
    fn take_empty(&self, told: &mut bool) -> Result<()> {
        let mut events = Events::new(1, 0);
        self.connection.reap(&mut events)?;
        let immediate = match events.iter().next() {
            Some(Event::Message { immediate, .. }) => immediate,
            Some(Event::Written { immediate, .. }) => Some(immediate),
            // Our only operations are quiet, so one has failed.
            _ => return Ok(self.connection.check_alive()?),
        };
        if !std::mem::replace(told, true) {
            let value = immediate.map(|value| format!(" but the immediate value {value:#x}"));
            output::note(format_args!(
                "a message has no bytes{}; such messages are counted, and add nothing to the data",
                value.unwrap_or_default()
            ));
        }
        Ok(())
    }

    pub fn check_count(&self, count: Option<u64>) -> Result<()> {
        let (received, count) = (self.tally.received.messages(), count.unwrap_or(0));
        ensure!(
            received >= count,
            "only {received} of {count} messages came"
        );
        Ok(())
    }

    /// Whether a message, the end or an error came within `timeout`.
    pub fn await_message(&self, timeout: Option<Duration>) -> Result<bool> {
        poll(&mut [PollFd::new(&self.connection, PollFlags::IN)], timeout)
    }

    /// Waits until `input` can be read, or returns false if the connection hangs up first.
    pub fn await_input(&self, input: &File) -> Result<bool> {
        let mut files = [
            PollFd::new(input, PollFlags::IN),
            PollFd::new(&self.connection, PollFlags::empty()),
        ];
        poll(&mut files, None)?;
        Ok(!files[0].revents().is_empty())
    }
}

/// Whether the peer has closed its end.
pub fn is_disconnect(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(ferry::Error::errno) == Some(Errno::PIPE)
}

pub fn poll(files: &mut [PollFd], timeout: Option<Duration>) -> Result<bool> {
    let timeout = timeout.map(Timespec::try_from).transpose()?;
    let ready = rustix::io::retry_on_intr(|| rustix::event::poll(files, timeout.as_ref()));
    Ok(ready.context("cannot wait for the connection")? > 0)
}

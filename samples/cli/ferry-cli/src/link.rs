// SPDX-License-Identifier: GPL-2.0

//! A connection as the commands use it: counted, and ended in the way that its wire allows.

use std::fs::File;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use ferry::{Connection, Errno, Until, Wire};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::output;
use crate::progress::{self, INPUT_IS_TERMINAL, OUTPUT_IS_TERMINAL};
use crate::tally::{Tally, TOTAL};

/// How a connection shows the end of the peer's messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// A fixed connection.
    Never,
    /// The raw wire.
    Disconnect,
    /// The paced wire.
    Shutdown,
}

pub struct Link {
    pub connection: Connection,
    pub ending: Ending,
    pub max_message: usize,
    pub tally: Tally,
}

impl Link {
    pub fn fixed(connection: Connection) -> Result<Self> {
        Self::new(connection, Ending::Never)
    }

    /// Waits until connecting is over, since the wire and the message size are agreed in it.
    pub fn by_address(connection: Connection) -> Result<Self> {
        poll(
            &mut [PollFd::new(&connection, PollFlags::IN | PollFlags::OUT)],
            None,
        )?;
        let ending = match connection.status()?.wire {
            Wire::Paced => Ending::Shutdown,
            _ => Ending::Disconnect,
        };
        Self::new(connection, ending)
    }

    fn new(connection: Connection, ending: Ending) -> Result<Self> {
        Ok(Self {
            max_message: connection.status()?.config.max_message as usize,
            connection,
            ending,
            tally: Tally::new(),
        })
    }

    pub fn send(&self, message: &[u8]) -> Result<()> {
        self.connection.send(message)?;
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
    /// The paced wire is always read to its end, since the sender would take less for a cut.
    pub fn receive_all(
        &self,
        count: Option<u64>,
        quiet: Option<Duration>,
        mut deliver: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (enough, quiet) = match self.ending {
            Ending::Shutdown => (None, None),
            _ => (count, quiet),
        };
        let mut buffer = vec![0; self.max_message];
        while Some(self.tally.received.messages()) != enough {
            if quiet.is_some() && !self.await_message(quiet)? {
                break;
            }
            match self.connection.recv(&mut buffer) {
                Ok(0) => break,
                Ok(length) => {
                    progress::count(length, *OUTPUT_IS_TERMINAL);
                    deliver(&buffer[..length])?;
                    self.tally.received.add(length);
                    TOTAL.received.add(length);
                }
                Err(error) if error.errno() == Errno::TIME => {
                    output::note(format_args!("warning: {}", error.explanation()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        self.check_count(count)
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

pub fn poll(files: &mut [PollFd], timeout: Option<Duration>) -> Result<bool> {
    let timeout = timeout.map(Timespec::try_from).transpose()?;
    let ready = rustix::io::retry_on_intr(|| rustix::event::poll(files, timeout.as_ref()));
    Ok(ready.context("cannot wait for the connection")? > 0)
}

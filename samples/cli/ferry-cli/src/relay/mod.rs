// SPDX-License-Identifier: GPL-2.0

//! Copies the input to messages and messages to the output, each in a thread of its own, so
//! that neither direction can hold up the other.

mod args;

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, Context, Result};
use ferry::{Errno, State};

pub use self::args::RelayArgs;
use crate::link::{is_disconnect, Ending, Link};
use crate::outages::OutageWatch;
use crate::output;
use crate::stdio::Output;

/// How often to look whether a slow reader of the output has caught up.
const CATCH_UP_INTERVAL: Duration = Duration::from_millis(20);

struct Relay {
    link: Arc<Link>,
    args: RelayArgs,
    /// Counted from the last write, not the last arrival: a slow output holds the peer back.
    quiet_since: Mutex<Instant>,
}

enum Ended {
    Sending(Result<()>),
    Receiving(Result<()>),
}

pub fn run(link: Arc<Link>, input: File, args: RelayArgs) -> Result<()> {
    let output = Output::open()?;
    if args.peer_first {
        link.await_message(None)?;
    }
    let relay = Arc::new(Relay {
        link,
        args,
        quiet_since: Mutex::new(Instant::now()),
    });
    let (report, ends) = mpsc::channel();
    relay.spawn(report.clone(), move |relay| {
        Ended::Sending(relay.send(input))
    })?;
    relay.spawn(report, move |relay| Ended::Receiving(relay.receive(output)))?;

    match ends.recv()? {
        Ended::Receiving(result) => result.and_then(|()| relay.finish_sending(&ends)),
        Ended::Sending(Ok(())) => relay.finish_receiving(&ends),
        Ended::Sending(Err(error)) => {
            // What a failed connection has brought, or a closed peer has left, is owed to the output.
            if is_disconnect(&error) || relay.link.connection.status()?.error.is_some() {
                ends.recv()?;
            }
            Err(error)
        }
    }
}

impl Ended {
    fn into_result(self) -> Result<()> {
        let (Self::Sending(result) | Self::Receiving(result)) = self;
        result
    }
}

impl Relay {
    /// The thread is never joined: it may be waiting for input or a message that never comes.
    fn spawn(
        self: &Arc<Self>,
        report: Sender<Ended>,
        work: impl FnOnce(&Self) -> Ended + Send + 'static,
    ) -> Result<()> {
        let relay = Arc::clone(self);
        let thread = thread::Builder::new().spawn(move || report.send(work(&relay)).is_ok());
        thread.map(drop).context("cannot start a thread")
    }

    fn send(&self, mut input: File) -> Result<()> {
        if self.args.recv_only {
            return self.link.finish_sending();
        }
        let mut buffer = vec![0; self.link.max_message];
        let mut length = 0;
        loop {
            if !self.link.await_input(&input)? {
                return self.judge_hang_up(&input, length);
            }
            let read = input
                .read(&mut buffer[length..])
                .context("cannot read standard input")?;
            length += read;
            if !self.args.fill || read == 0 || length == buffer.len() {
                if length > 0 {
                    self.link.send(&buffer[..length])?;
                }
                length = 0;
            }
            if read == 0 {
                return self.link.finish_sending();
            }
        }
    }

    /// The connection has ended before the input. That is a failure, except that a raw peer has
    /// no other way to end, and may take it if no stream of input is cut by that.
    fn judge_hang_up(&self, input: &File, unsent_bytes: usize) -> Result<()> {
        let cuts_input =
            unsent_bytes > 0 || (self.link.tally.sent.messages() > 0 && !input.is_terminal());
        let may_disconnect = self.link.ending == Ending::Disconnect && !cuts_input;
        match self.link.connection.check_alive() {
            Err(error) if error.errno() != Errno::PIPE => Err(error.into()),
            Err(error) if error.status().is_some_and(|status| status.output_in_doubt) => {
                Err(error.into())
            }
            _ if may_disconnect => self.link.finish_sending(),
            _ => bail!("the transfer was cut: the peer disconnected before our input ended"),
        }
    }

    fn receive(&self, output: Output) -> Result<()> {
        let deliver = |message: &[u8]| {
            output.write(message)?;
            *self.quiet_since() = Instant::now();
            Ok(())
        };
        self.link
            .receive_all(self.args.count, None, deliver, || output.sync())?;
        output.close();
        Ok(())
    }

    fn finish_sending(&self, ends: &Receiver<Ended>) -> Result<()> {
        if self.link.ending == Ending::Shutdown && !self.args.recv_only && io::stdin().is_terminal()
        {
            output::note("the peer has sent everything; Ctrl-D ends the input (see --recv-only)");
        }
        ends.recv()?.into_result()
    }

    fn finish_receiving(&self, ends: &Receiver<Ended>) -> Result<()> {
        let ending = self.link.ending;
        let Some(quiet) = self.args.quiet() else {
            if ending == Ending::Never && self.args.count.is_none() && !self.args.recv_only {
                output::note(
                    "the input is delivered; receiving until stopped (see --count, --quit-after)",
                );
            }
            return ends.recv()?.into_result();
        };

        *self.quiet_since() = Instant::now();
        let mut outages = OutageWatch::default();
        loop {
            // Taken first, so that a delay of ours does not pass for the peer's silence.
            let now = Instant::now();
            let status = self.link.connection.status()?;
            let caught_up = self.link.tally.received.messages() == status.received_messages;
            if outages.has_seen_one(&status) {
                *self.quiet_since() = now;
            }
            let written = *self.quiet_since();
            let last = self
                .link
                .last_packet()?
                .map_or(written, |at| at.max(written));
            let left = quiet.saturating_sub(now.duration_since(last));
            let is_up = status.error.is_none() && status.state != State::Reconnecting;
            if left.is_zero() && caught_up && is_up && !status.input_ended {
                if ending == Ending::Shutdown {
                    output::note("--quit-after has run out before the peer's input has ended");
                }
                Output::open()?.sync()?;
                return self.link.check_count(self.args.count);
            }
            if let Ok(ended) = ends.recv_timeout(left.max(CATCH_UP_INTERVAL)) {
                return ended.into_result();
            }
        }
    }

    fn quiet_since(&self) -> MutexGuard<'_, Instant> {
        self.quiet_since
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

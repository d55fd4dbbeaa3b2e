// SPDX-License-Identifier: GPL-2.0

//! The two roles. In each round the server READs the client's text, and WRITEs it back.

use anyhow::{bail, ensure, Context, Result};
use ferry::{Connection, Errno, Event, Events, Op, Reap, Region, Rights};

use super::protocol::{self, Descriptor, MESSAGE_SIZE};

const EARLY_END: &str = "the peer disconnected";

pub fn as_client(connection: &Connection, size: u32, count: u64) -> Result<()> {
    let source = connection.allocate(size as usize, Rights::REMOTE_READ)?;
    let sink = connection.allocate(size as usize, Rights::REMOTE_WRITE)?;
    let mut partner = Partner::new(connection);
    (0..count).try_for_each(|round| {
        partner
            .ping(round, &source, &sink)
            .with_context(|| format!("round {} of {count}", round + 1))
    })
}

/// Serves until the client disconnects, and returns the number of rounds.
pub fn as_server(connection: &Connection, max_size: u32) -> Result<u64> {
    let buffer = connection.allocate(max_size as usize, Rights::LOCAL_WRITE)?;
    let mut partner = Partner::new(connection);
    let mut rounds = 0;
    while partner
        .pong(rounds, &buffer)
        .with_context(|| format!("round {}", rounds + 1))?
    {
        rounds += 1;
    }
    Ok(rounds)
}

struct Partner<'c> {
    connection: &'c Connection,
    events: Events,
}

impl<'c> Partner<'c> {
    fn new(connection: &'c Connection) -> Self {
        Self {
            connection,
            events: Events::new(1, super::MAX_MESSAGE as usize),
        }
    }

    fn ping(&mut self, round: u64, source: &Region, sink: &Region) -> Result<()> {
        let text = protocol::text(round, source.size());
        source.write(0, &text);
        // No text has this byte, so whatever the server leaves unwritten shows.
        sink.write(0, &vec![0xff; sink.size()]);
        for region in [source, sink] {
            let descriptor = Descriptor {
                remote: region.remote(),
                length: region.size() as u32,
            };
            self.connection.send(&descriptor.to_bytes())?;
            self.receive()?.context(EARLY_END)?;
        }
        compare(sink, &text).context("the server wrote back other data")
    }

    /// Returns false if the client has left instead of starting the round.
    fn pong(&mut self, round: u64, buffer: &Region) -> Result<bool> {
        let Some(source) = self.receive()?.map(Descriptor::from_bytes) else {
            return Ok(false);
        };
        let (length, max_size) = (source.length, buffer.size());
        ensure!(
            (1..=max_size).contains(&(length as usize)),
            "the client offers {length} bytes, and --size allows 1 to {max_size}"
        );
        self.perform(Op::read(buffer.segment(0, length), source.remote))
            .context("cannot READ the client's buffer")?;
        compare(buffer, &protocol::text(round, length as usize))
            .context("the client's data is not rping's text")?;
        self.connection.send(&[0; MESSAGE_SIZE])?;

        let sink = Descriptor::from_bytes(self.receive()?.context(EARLY_END)?);
        ensure!(
            sink.length >= length,
            "the client has room for only {} of its {length} bytes",
            sink.length
        );
        self.perform(Op::write(buffer.segment(0, length), sink.remote))
            .context("cannot WRITE the client's buffer")?;
        self.connection.send(&[0; MESSAGE_SIZE])?;
        Ok(true)
    }

    /// The next message, or `None` at the end. Reaping shows the empty ones that a read would skip.
    fn receive(&mut self) -> Result<Option<[u8; MESSAGE_SIZE]>> {
        match self.next_event(Reap::empty())? {
            Some(Event::Message { data, .. }) => match data.try_into() {
                Ok(message) => Ok(Some(message)),
                Err(_) => bail!(
                    "the peer sent {} bytes, where rping sends {MESSAGE_SIZE}",
                    data.len()
                ),
            },
            Some(Event::End) => Ok(None),
            _ => bail!("the peer did something other than SEND, so it is not rping"),
        }
    }

    fn perform(&mut self, op: Op) -> Result<()> {
        let connection = self.connection;
        connection.submit(&[op])?;
        match self.next_event(Reap::NO_MESSAGES)? {
            Some(Event::Done { result: Ok(_), .. }) => Ok(()),
            Some(Event::Done {
                result: Err(errno), ..
            }) => match connection.check_alive() {
                Err(error) => bail!(error.explanation()),
                Ok(()) => bail!(errno),
            },
            _ => bail!(EARLY_END),
        }
    }

    fn next_event(&mut self, how: Reap) -> Result<Option<Event<'_>>> {
        match self.connection.reap_with(&mut self.events, how) {
            Ok(_) => Ok(self.events.iter().next()),
            Err(error) if error.errno() == Errno::TIME => {
                bail!("the peer is silent; check that it is rping, or raise --timeout")
            }
            Err(error) => Err(error.into()),
        }
    }
}

fn compare(region: &Region, expected: &[u8]) -> Result<()> {
    let mut found = vec![0; expected.len()];
    region.read(0, &mut found);
    match found
        .iter()
        .zip(expected)
        .position(|(found, expected)| found != expected)
    {
        Some(at) => bail!("byte {at} is {:#04x}, not {:#04x}", found[at], expected[at]),
        None => Ok(()),
    }
}

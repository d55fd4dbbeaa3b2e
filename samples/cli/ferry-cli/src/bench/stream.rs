// SPDX-License-Identifier: GPL-2.0

//! Messages in one direction, over one connection or many. The receiver keeps the time, from
//! before it asks for a pass until the first connection has brought its last message.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Result};
use ferry::{Connection, Delivery, Event, Events, Inbox, Op, Reap, Region, Rights, Segment};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::Timespec;

use super::control::Control;
use super::pattern::{self, END};
use super::plan::Plan;
use super::report::Tally;

/// The sender reads the clock after about this many bytes.
const BYTES_PER_LOOK: u32 = 4096;

pub fn send(control: &Control, connections: &[Connection], plan: &Plan) -> Result<Tally> {
    let sources = match plan.zero_copy {
        true => Result::from_iter(connections.iter().map(|each| Source::new(each, plan)))?,
        false => Vec::new(),
    };
    let pass = |duration| {
        control.receive::<()>()?;
        let sent = send_for(duration, connections, &sources, plan)?;
        let tally: Tally = control.receive()?;
        let arrived = tally.total;
        ensure!(arrived == sent, "{arrived} of {sent} messages arrived");
        Ok(tally)
    };
    let warm_up = pass(plan.warm_up())?;
    Ok(pass(plan.duration())?.besides(warm_up.total))
}

/// Takes the connections in turn, and returns how many messages that made. With `--zero-copy`, each
/// has a source.
fn send_for(
    duration: Duration,
    connections: &[Connection],
    sources: &[Source],
    plan: &Plan,
) -> Result<u64> {
    let message = vec![0; plan.size as usize];
    let batch = vec![quiet_send(&message); plan.batch as usize];
    let calls = match connections {
        [_] => (BYTES_PER_LOOK / (plan.size * plan.batch)).max(1),
        _ => 1,
    };
    let mut counts = vec![0; connections.len()];
    let deadline = Instant::now() + duration;
    loop {
        for (index, (connection, count)) in connections.iter().zip(&mut counts).enumerate() {
            for _ in 0..calls {
                let taken = if let Some(source) = sources.get(index) {
                    source.offer(connection, plan, *count)?
                } else if plan.verify {
                    offer_numbered(connection, plan, *count)?
                } else {
                    offer(connection, &message, &batch)?
                };
                *count += taken as u64;
            }
        }
        if Instant::now() >= deadline {
            break;
        }
    }
    connections.iter().try_for_each(|each| each.send(END))?;
    connections.iter().try_for_each(Connection::flush)?;
    Ok(counts.iter().sum())
}

fn quiet_send(message: &[u8]) -> Op<'_> {
    Op::send(Segment::copied(message)).quiet()
}

/// Makes one call, and returns how many messages it took.
fn offer(connection: &Connection, first: &[u8], batch: &[Op]) -> ferry::Result<usize> {
    match batch {
        [_] => connection.send(first).map(|()| 1),
        _ => connection.submit(batch),
    }
}

/// The messages of one batch, from number `first` on.
fn numbered(plan: &Plan, first: u64) -> Vec<u8> {
    let size = plan.size as usize;
    let mut bytes = vec![0; size * plan.batch as usize];
    for (message, number) in bytes.chunks_mut(size).zip(first..) {
        pattern::fill(message, number);
    }
    bytes
}

fn offer_numbered(connection: &Connection, plan: &Plan, first: u64) -> ferry::Result<usize> {
    let (size, bytes) = (plan.size as usize, numbered(plan, first));
    let batch: Vec<_> = bytes.chunks(size).map(quiet_send).collect();
    offer(connection, &bytes[..size], &batch)
}

/// Registered memory, and the batch that sends it.
struct Source<'c> {
    region: Region<'c>,
    batch: Vec<Op<'static>>,
}

impl<'c> Source<'c> {
    fn new(connection: &'c Connection, plan: &Plan) -> Result<Self> {
        let (size, slots) = (plan.size, plan.slots());
        let region = connection.allocate((slots * size) as usize, Rights::empty())?;
        let send = |index| Op::send(region.segment(u64::from(index % slots * size), size)).quiet();
        let batch = (0..plan.batch).map(send).collect();
        Ok(Self { region, batch })
    }

    fn offer(&self, connection: &Connection, plan: &Plan, first: u64) -> ferry::Result<usize> {
        if plan.verify {
            // Until then the memory is the adapter's.
            connection.flush()?;
            self.region.write(0, &numbered(plan, first));
        }
        connection.submit(&self.batch)
    }
}

pub fn receive(control: &Control, connections: &[Connection], plan: &Plan) -> Result<()> {
    let poller = epoll::create(CreateFlags::CLOEXEC)?;
    if connections.len() > 1 {
        for (connection, index) in connections.iter().zip(0..) {
            let index = EventData::new_u64(index);
            epoll::add(&poller, connection, index, EventFlags::IN)?;
        }
    }
    let timeout = plan.timeout().map(Timespec::try_from).transpose()?;
    let mut ready = Vec::with_capacity(connections.len());
    let mut room = Room::new(connections, plan)?;
    for _warm_up_then_timed in 0..2 {
        let mut pass = Pass::new(plan);
        control.send(&())?;
        while pass.ended < connections.len() {
            if let [only] = connections {
                room.take(0, only, |message| pass.note(0, message))?;
                continue;
            }
            epoll::wait(&poller, spare_capacity(&mut ready), timeout.as_ref())?;
            ensure!(!ready.is_empty(), "the client has fallen silent");
            for index in ready.drain(..).map(|event| event.data.u64() as usize) {
                room.take(index, &connections[index], |message| {
                    pass.note(index, message)
                })?;
            }
        }
        control.send(&pass.tally())?;
    }
    Ok(())
}

/// What the receiver reads or reaps into.
enum Room<'c> {
    Message(Vec<u8>),
    Batch(Events),
    InPlace {
        /// One for each connection.
        inboxes: Vec<Inbox<'c>>,
        batch: usize,
        deliveries: Vec<Delivery>,
    },
}

impl<'c> Room<'c> {
    fn new(connections: &'c [Connection], plan: &Plan) -> ferry::Result<Self> {
        Ok(match (plan.batch as usize, plan.size as usize) {
            (batch, _) if plan.zero_copy => Self::InPlace {
                inboxes: connections
                    .iter()
                    .map(Inbox::new)
                    .collect::<Result<_, _>>()?,
                batch,
                deliveries: Vec::new(),
            },
            (1, size) => Self::Message(vec![0; size]),
            (batch, size) => Self::Batch(Events::new(batch, batch * size.next_multiple_of(8))),
        })
    }

    fn take(
        &mut self,
        index: usize,
        connection: &Connection,
        mut note: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Message(buffer) => {
                let length = connection.recv(buffer)?;
                note(&buffer[..length])
            }
            Self::Batch(events) => {
                connection.reap(events)?;
                events.iter().try_for_each(|event| match event {
                    Event::Message { data, .. } => note(data),
                    _ => bail!("the client left in mid-test"),
                })
            }
            Self::InPlace {
                inboxes,
                batch,
                deliveries,
            } => {
                inboxes[index].reap(*batch, Reap::empty(), deliveries)?;
                deliveries
                    .drain(..)
                    .try_for_each(|delivery| match delivery {
                        Delivery::Message(message) => note(&message),
                        Delivery::Other(_) => bail!("the client left in mid-test"),
                    })?;
                Ok(inboxes[index].post()?)
            }
        }
    }
}

/// The receiver's account of one pass.
struct Pass<'a> {
    plan: &'a Plan,
    start: Instant,
    counts: Vec<u64>,
    ended: usize,
    at_first_end: Tally,
}

impl<'a> Pass<'a> {
    fn new(plan: &'a Plan) -> Self {
        Self {
            plan,
            start: Instant::now(),
            counts: vec![0; plan.connections as usize],
            ended: 0,
            at_first_end: Tally::default(),
        }
    }

    fn note(&mut self, connection: usize, message: &[u8]) -> Result<()> {
        if message.len() == self.plan.size as usize {
            if self.plan.verify {
                pattern::check(message, self.counts[connection])?;
            }
            self.counts[connection] += 1;
            return Ok(());
        }
        ensure!(message == END, "a message has {} bytes", message.len());
        if self.ended == 0 {
            self.at_first_end = Tally::since(self.start, self.counts.iter().sum());
        }
        self.ended += 1;
        Ok(())
    }

    fn tally(&self) -> Tally {
        let late = self.counts.iter().sum::<u64>() - self.at_first_end.total;
        self.at_first_end.besides(late)
    }
}

// SPDX-License-Identifier: GPL-2.0

//! READs or WRITEs between registered memory, in batches. The server only grants its memory.
//! Each end then checks that its region holds what the source's did.

use std::time::{Duration, Instant};

use anyhow::{bail, Context, Result};
use ferry::{Connection, Errno, Event, Events, Op, Reap, Region, Remote, Rights};

use super::control::Control;
use super::pattern;
use super::plan::{Plan, Test};
use super::report::Tally;

pub fn operate(control: &Control, connection: &Connection, plan: &Plan) -> Result<Tally> {
    let region = allocate(connection, plan, Rights::LOCAL_WRITE, Test::Write)?;
    let (address, rkey) = control.receive()?;
    let batch = (0..plan.batch).map(|index| {
        let offset = u64::from(index % plan.slots() * plan.size);
        let local = region.segment(offset, plan.size);
        let remote = Remote { address, rkey }.at(offset);
        let op = match plan.test {
            Test::Write => Op::write(local, remote),
            _ => Op::read(local, remote),
        };
        // The event of the last stands for them all.
        if index + 1 < plan.batch {
            op.quiet()
        } else {
            op
        }
    });
    let batch: Vec<_> = batch.collect();
    let warm_up = repeat_for(plan.warm_up(), connection, &batch)?;
    let tally = repeat_for(plan.duration(), connection, &batch)?;
    control.send(&())?;
    check(&region)?;
    Ok(tally.besides(warm_up.total))
}

pub fn grant(control: &Control, connection: &Connection, plan: &Plan) -> Result<()> {
    let rights = match plan.test {
        Test::Write => Rights::REMOTE_WRITE,
        _ => Rights::REMOTE_READ,
    };
    let region = allocate(connection, plan, rights, Test::Read)?;
    let Remote { address, rkey } = region.remote();
    control.send(&(address, rkey))?;
    control.receive::<()>()?;
    check(&region)
}

/// The region starts as zeros, unless this end is the source.
fn allocate<'c>(
    connection: &'c Connection,
    plan: &Plan,
    rights: Rights,
    is_source_of: Test,
) -> Result<Region<'c>> {
    let mut bytes = vec![0; (plan.slots() * plan.size) as usize];
    let region = connection.allocate(bytes.len(), rights)?;
    if plan.test == is_source_of {
        pattern::fill(&mut bytes, 0);
        region.write(0, &bytes);
    }
    Ok(region)
}

fn check(region: &Region) -> Result<()> {
    let mut bytes = vec![0; region.size()];
    region.read(0, &mut bytes);
    pattern::check(&bytes, 0).context("the data did not arrive whole")
}

/// Keeps as many whole batches under way as fit in the send queue, and at least one.
fn repeat_for(duration: Duration, connection: &Connection, batch: &[Op]) -> Result<Tally> {
    let window = (connection.status()?.config.send_depth as usize / batch.len()).max(1);
    let mut events = Events::new(window, 0);
    let (mut submitted, mut done) = (0, 0);
    let start = Instant::now();
    let mut rest = batch;
    loop {
        let is_due = submitted == 0 || rest.len() < batch.len() || start.elapsed() < duration;
        if is_due && submitted < done + window {
            match connection.submit(rest) {
                Ok(taken) => {
                    rest = &rest[taken..];
                    if rest.is_empty() {
                        (rest, submitted) = (batch, submitted + 1);
                    }
                    continue;
                }
                // Reaping makes room.
                Err(error) if error.errno() == Errno::AGAIN => {}
                Err(error) => return Err(error.into()),
            }
        } else if done == submitted {
            return Ok(Tally::since(start, (done * batch.len()) as u64));
        }
        done += connection.reap_with(&mut events, Reap::NO_MESSAGES)?;
        for event in events.iter() {
            if !matches!(event, Event::Done { result: Ok(_), .. }) {
                connection.check_alive()?;
                bail!("an operation ended with {event:?}");
            }
        }
    }
}

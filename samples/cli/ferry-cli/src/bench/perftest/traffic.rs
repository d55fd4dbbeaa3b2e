// SPDX-License-Identifier: GPL-2.0

//! A test's traffic. A fixed connection shows neither its peer's death nor the end of a test, so
//! every wait also looks at the TCP connection.

use std::time::Instant;

use anyhow::{bail, ensure, Result};
use ferry::{Connection, Errno, Event, Events, Op};

use crate::bench::report::Tally;
use crate::pingpong::tcp::Channel;

/// The connection's idle timeout, and so the time between looks.
pub const TICK_MS: u32 = 100;
/// How long traffic may trail the client's word that it has finished.
const GRACE_MS: u32 = 1000;
/// One event stands for a batch. Small batches of large operations keep progress in sight.
const MAX_BATCH: u32 = 32;
const MAX_BATCH_BYTES: u32 = 1 << 20;

pub struct Traffic<'a> {
    connection: &'a Connection,
    channel: &'a Channel,
    size: u32,
    iters: u64,
    timeout_ms: u32,
    pub batch: u32,
    events: Events,
    /// The ticks since the last progress.
    quiet_ms: u32,
    looked_at: Instant,
    peer_has_finished: bool,
}

impl<'a> Traffic<'a> {
    pub fn new(
        connection: &'a Connection,
        channel: &'a Channel,
        size: u32,
        iters: u32,
        timeout_ms: u32,
    ) -> Result<Self> {
        let config = connection.status()?.config;
        // A batch must fit in the queue whole, or no event would come to make room.
        let batch = (MAX_BATCH_BYTES / size).min(config.send_depth / 2);
        let batch = batch.clamp(1, MAX_BATCH);
        let room = batch * config.max_message.next_multiple_of(8);
        Ok(Self {
            connection,
            channel,
            size,
            iters: iters.into(),
            timeout_ms,
            batch,
            events: Events::new(batch as usize, room as usize),
            quiet_ms: 0,
            looked_at: Instant::now(),
            peer_has_finished: false,
        })
    }

    /// The client's part: repeats `op`, and times it up to the last completion.
    pub fn operate(&mut self, op: Op) -> Result<Tally> {
        let (iters, batch) = (self.iters, u64::from(self.batch));
        let mut ops = vec![op.quiet(); batch as usize - 1];
        ops.push(op);
        let (mut submitted, mut done) = (0, 0);
        let start = Instant::now();
        while done < iters {
            while submitted < iters {
                let count = (batch - submitted % batch).min(iters - submitted);
                match self.connection.try_submit(&ops[(batch - count) as usize..]) {
                    Ok(taken) => submitted += taken as u64,
                    Err(error) if error.errno() == Errno::AGAIN => break,
                    Err(error) => return Err(error.into()),
                }
            }
            self.reap()?;
            for event in self.events.iter() {
                match event {
                    Event::Done { result: Ok(_), .. } => done += batch,
                    _ => return self.unexpected(event),
                }
            }
            ensure!(
                !self.is_overdue(),
                "timed out after {done} of {iters} iterations, since the peer takes no more"
            );
        }
        Ok(Tally::since(start, iters))
    }

    /// The server's part for SENDs: counts them, and times them from `start` to the last.
    pub fn receive(&mut self, start: Instant) -> Result<Tally> {
        let (iters, size) = (self.iters, self.size as usize);
        let mut tally = Tally::default();
        // A quiet tick after the end shows that there were no more.
        while tally.total < iters || !self.peer_has_finished || self.quiet_ms == 0 {
            self.reap()?;
            for event in self.events.iter() {
                let Event::Message { data, .. } = event else {
                    return self.unexpected(event);
                };
                let length = data.len();
                ensure!(length == size, "a message has {length} bytes, not {size}");
            }
            if !self.events.is_empty() {
                tally = Tally::since(start, tally.total + self.events.len() as u64);
            }
            let count = tally.total;
            ensure!(count <= iters, "more than {iters} messages arrived");
            ensure!(
                count == iters || !self.has_ended(),
                "the client has finished, but {count} of {iters} messages arrived"
            );
            ensure!(
                !self.is_overdue(),
                "timed out after {count} of {iters} messages"
            );
        }
        Ok(tally)
    }

    /// The server's part for WRITEs and READs. Only the device's expected PSN shows them.
    pub fn stand_by(&mut self, first_psn: u32) -> Result<()> {
        let (mut psn, mut is_untouched) = (first_psn, true);
        while is_untouched || !self.peer_has_finished {
            self.reap()?;
            if let Some(event) = self.events.iter().next() {
                return self.unexpected(event);
            }
            match self.connection.position()?.map(|at| at.expected_psn) {
                Some(now) if now == psn => {}
                Some(now) => (psn, is_untouched, self.quiet_ms) = (now, false, 0),
                // The device does not tell, which leaves the client's word.
                None => is_untouched = false,
            }
            ensure!(
                !(is_untouched && self.has_ended()),
                "the client says that it has finished, but none of its requests arrived"
            );
            ensure!(!self.is_overdue(), "timed out waiting for the client");
        }
        Ok(())
    }

    /// Waits for events, for at most a tick.
    fn reap(&mut self) -> Result<()> {
        match self.connection.reap(&mut self.events) {
            Ok(_) => self.quiet_ms = 0,
            Err(error) if error.errno() == Errno::TIME => {
                self.quiet_ms = self.quiet_ms.saturating_add(TICK_MS);
            }
            Err(error) => return Err(error.into()),
        }
        if self.events.is_empty() || self.looked_at.elapsed().as_millis() >= TICK_MS.into() {
            self.looked_at = Instant::now();
            let has_input = self.channel.has_input().or_else(|hang_up| {
                // A failure of the connection says more, and may show a moment later.
                let _ = self.connection.reap(&mut self.events);
                self.connection.check_alive()?;
                Err(hang_up)
            })?;
            if has_input && !self.peer_has_finished {
                (self.peer_has_finished, self.quiet_ms) = (true, 0);
            }
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.peer_has_finished && self.quiet_ms >= GRACE_MS
    }

    fn is_overdue(&self) -> bool {
        (1..=self.quiet_ms).contains(&self.timeout_ms)
    }

    fn unexpected<T>(&self, event: Event) -> Result<T> {
        self.connection.check_alive()?;
        match event {
            Event::Message { .. } => bail!("the peer sent a message out of turn"),
            Event::Written { .. } => bail!("the peer sent a WRITE with an immediate value"),
            _ => bail!("an operation ended with {event:?}"),
        }
    }
}

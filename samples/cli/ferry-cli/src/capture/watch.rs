// SPDX-License-Identifier: GPL-2.0

//! Looks at a module's queue pair and port now and then, for what the frames cannot show.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use ferry::Connection;

use super::port::Port;
use super::recorder::Break;
use super::witness::{Look, Suspicion, Witness, PSNS};
use crate::output;

pub const PERIOD: Duration = Duration::from_millis(25);
/// The kernel serves a port's counts from a cache for 10 ms, which its ticks can round up to this.
const FRESH: Duration = Duration::from_millis(20);
/// Longer than a device takes to resend.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long it is trusted that the port has no other user.
const ALONE_FOR: Duration = Duration::from_secs(1);

pub struct Watch<'c> {
    connection: &'c Connection,
    port: Port,
    is_reliable: bool,
    witness: Witness,
    psn: u32,
    last: Look,
    looked: Instant,
    is_still: bool,
    suspected: Option<Instant>,
    company: Company,
}

/// Whether the port had another user, and when that was asked.
#[derive(Default)]
struct Company(Option<(bool, Instant)>);

impl<'c> Watch<'c> {
    pub fn new(connection: &'c Connection, port: Port, is_reliable: bool) -> Self {
        Self {
            connection,
            witness: Witness::new(Look::default(), port.has_siblings()),
            port,
            is_reliable,
            psn: 0,
            last: Look::default(),
            looked: Instant::now(),
            is_still: true,
            suspected: None,
            company: Company::default(),
        }
    }

    /// Starts afresh, with a device that sends from `psn`.
    pub fn connected(&mut self, psn: u32, arrivals: u64) {
        self.last = Look {
            accepted: 0,
            arrivals,
            ..self.count()
        };
        self.witness = Witness::new(self.last, self.port.has_siblings());
        (self.psn, self.suspected) = (psn, None);
    }

    /// After a reap, before which so many arrivals were `taken`.
    pub fn reaped(&mut self, taken: u64) -> Result<()> {
        if self.is_reliable {
            let status = self.connection.status()?;
            if status.received_messages >= taken + u64::from(status.config.recv_depth) {
                self.last.exhausted_at = status.received_messages;
            }
        }
        Ok(())
    }

    /// `has_arrivals` says that frames wait to be recorded, before which a restart must be known.
    pub fn is_due(&self, has_arrivals: bool) -> bool {
        self.looked.elapsed() >= PERIOD || (has_arrivals && self.standstill().is_some())
    }

    /// Returns a restart as [`Witness::observe`] does. Counts that are `fresh` take a wait.
    pub fn look(&mut self, fresh: bool) -> Result<Option<Range<u64>>> {
        if (fresh && self.is_reliable) || self.witness.suspicion() == Some(Suspicion::Duplicates) {
            thread::sleep(FRESH.saturating_sub(self.looked.elapsed()));
        }
        // The port first, so that no fault is counted after the progress that healed it.
        let mut look = self.count();
        if let Some(position) = self.connection.position()? {
            look.accepted += u64::from(position.expected_psn.wrapping_sub(self.psn)) % PSNS;
            self.psn = position.expected_psn;
        }
        look.arrivals = self.connection.status()?.received_messages;
        self.is_still = look.accepted == self.last.accepted;
        let is_held_back = look.not_ready != self.last.not_ready && !self.port.has_siblings();
        (self.last, self.looked) = (look, Instant::now());
        if !self.is_reliable {
            return Ok(None);
        }

        let restart = self
            .witness
            .observe(look, || self.company.is_alone(&self.port));
        if self.witness.suspicion().is_none() || is_held_back {
            self.suspected = None;
        } else if self.suspected.is_none() {
            self.suspected = Some(self.looked);
            // Now, since a neighbour may leave before the verdict.
            self.company.is_alone(&self.port);
        }
        if !self.is_still {
            self.company
                .0
                .take_if(|(_, asked)| asked.elapsed() > ALONE_FOR);
        }
        Ok(restart)
    }

    /// Where an RC device stands, if it has not moved between the last two looks.
    pub fn standstill(&self) -> Option<u64> {
        (self.is_still && self.is_reliable).then_some(self.last.accepted)
    }

    pub fn has_lost_patience(&self) -> bool {
        self.suspected
            .is_some_and(|since| since.elapsed() >= PATIENCE)
    }

    /// What is wrong if the device stays as it is, and whether that may be a neighbour's fault.
    pub fn suspicion(&mut self) -> Result<Option<(Break, bool)>> {
        let suspicion = match self.witness.suspicion() {
            // With no receive posted, it is we who hold it up.
            _ if self.connection.status()?.receives_posted == 0 => return Ok(None),
            None => return Ok(None),
            Some(Suspicion::Duplicates) => Break::new(
                Break::RESTART,
                "the device sent packets that count as duplicates, and none that are new: it has \
                 restarted, starts from another PSN, or gets no acknowledgements",
            ),
            Some(Suspicion::OutOfSequence) => Break::new(
                "stall",
                format!(
                    "the device is out of sequence and stalled: it has not sent PSN {} again",
                    self.psn
                ),
            ),
        };
        Ok(Some((suspicion, !self.company.is_alone(&self.port))))
    }

    /// The packets that the device has sent since the connect, up to the last that was accepted.
    pub fn accepted(&self) -> u64 {
        self.last.accepted
    }

    /// The arrivals up to the last look.
    pub fn arrivals(&self) -> u64 {
        self.last.arrivals
    }

    /// What the port has counted during the run.
    pub fn counters(&self) -> [(&'static str, u64); 3] {
        [
            ("port_duplicates", self.last.duplicates),
            ("port_out_of_sequence", self.last.out_of_sequence),
            ("port_not_ready", self.last.not_ready),
        ]
    }

    fn count(&self) -> Look {
        let [duplicates, out_of_sequence, not_ready, packets] = self.port.read();
        Look {
            duplicates,
            out_of_sequence,
            not_ready,
            packets,
            ..self.last
        }
    }
}

impl Company {
    /// A neighbour is remembered until our device moves on.
    fn is_alone(&mut self, port: &Port) -> bool {
        if self
            .0
            .is_none_or(|(has_neighbours, asked)| !has_neighbours && asked.elapsed() > ALONE_FOR)
        {
            let has_neighbours = port.has_neighbours().unwrap_or_else(|error| {
                output::note(format_args!(
                    "warning: the port is taken to have no other user: {error:#}"
                ));
                false
            });
            self.0 = Some((has_neighbours, Instant::now()));
        }
        self.0.is_some_and(|(has_neighbours, _)| !has_neighbours)
    }
}

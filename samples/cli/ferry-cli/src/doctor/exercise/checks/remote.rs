// SPDX-License-Identifier: GPL-2.0

//! Operations on regions.

use anyhow::{Context, Result};
use ferry::{Config, Op, Rights, Segment, Transport};

use super::has_reads;
use crate::doctor::exercise::area::{noise, Area};
use crate::doctor::exercise::pair::Pair;
use crate::doctor::exercise::traffic::{Arrival, Direction};
use crate::doctor::exercise::trial::{Trial, DEPTH};

/// Where an operation starts in its region, so that a stray byte before it would be let through.
const MARGIN: usize = 64;

/// A region at either end.
pub struct Ends<'a> {
    pub way: Direction<'a>,
    pub ours: Area<'a>,
    pub theirs: Area<'a>,
}

/// All that the peer can use on this kind of connection, short of atomics.
pub fn rights(trial: &Trial) -> Rights {
    match has_reads(&trial.port, trial.way) {
        true => Rights::REMOTE_WRITE | Rights::REMOTE_READ,
        false => Rights::REMOTE_WRITE,
    }
}

impl<'a> Ends<'a> {
    pub fn new(way: Direction<'a>, length: usize) -> Result<Self> {
        Ok(Self {
            way,
            ours: Area::new(way.from, length, Rights::LOCAL_WRITE)?,
            theirs: Area::new(way.to, length, rights(way.trial))?,
        })
    }

    fn for_each_size(way: Direction<'a>) -> Result<Self> {
        Self::new(way, way.trial.longest() + 2 * MARGIN)
    }

    /// Readies a WRITE of new bytes.
    pub fn plan_write(&mut self, ours: usize, theirs: usize, length: usize) -> Op<'static> {
        let data = self.ours.renew(ours, length);
        self.theirs.prepare_for(theirs, &data);
        Op::write(self.ours.segment(ours, length), self.theirs.remote(theirs))
    }

    /// Readies a READ of new bytes.
    pub fn plan_read(&mut self, ours: usize, theirs: usize, length: usize) -> Op<'static> {
        let data = self.theirs.renew(theirs, length);
        self.ours.prepare_for(ours, &data);
        Op::read(self.ours.segment(ours, length), self.theirs.remote(theirs))
    }

    /// Runs `ops`, and checks both regions.
    pub fn run(&self, ops: &[Op], what: &str) -> Result<()> {
        let run = || {
            self.way.settle(ops)?;
            self.verify()
        };
        run().context(what.to_owned())
    }

    /// A WRITE, and a READ if the connection has those.
    pub fn both_ways(&mut self, ours: usize, theirs: usize, length: usize) -> Result<()> {
        let op = self.plan_write(ours, theirs, length);
        self.run(&[op], &format!("WRITE of {length} bytes at {theirs}"))?;
        if self.may_read() {
            let op = self.plan_read(ours, theirs, length);
            self.run(&[op], &format!("READ of {length} bytes at {theirs}"))?;
        }
        Ok(())
    }

    pub fn may_read(&self) -> bool {
        has_reads(&self.way.trial.port, self.way.trial.way)
    }

    fn verify(&self) -> Result<()> {
        self.theirs.verify().context("at the far end")?;
        self.ours.verify().context("at the near end")
    }
}

pub fn send(trial: &Trial) -> Result<()> {
    let pair = Pair::new(trial)?;
    let mut source = Area::new(&pair.near, trial.longest() + MARGIN, Rights::empty())?;
    for size in trial.sizes() {
        let wanted = Arrival::message(&source.renew(MARGIN, size));
        let op = Op::send(source.segment(MARGIN, size));
        pair.out().expect(&[op], &[wanted])?;
    }
    source.verify()
}

pub fn write(trial: &Trial) -> Result<()> {
    let pair = Pair::new(trial)?;
    let mut ends = Ends::for_each_size(pair.out())?;
    for size in trial.sizes() {
        let op = ends.plan_write(MARGIN, MARGIN, size);
        ends.run(&[op], &format!("{size} bytes from a region"))?;

        // Only these can go inline.
        let data = noise(size);
        ends.theirs.prepare_for(MARGIN, &data);
        let op = Op::write(Segment::copied(&data), ends.theirs.remote(MARGIN));
        ends.run(&[op], &format!("{size} copied bytes"))?;
    }
    Ok(())
}

pub fn write_with_immediate(trial: &Trial) -> Result<()> {
    let pair = Pair::new(trial)?;
    let mut ends = Ends::for_each_size(pair.out())?;
    for (size, immediate) in trial.sizes().into_iter().zip(0x0102_0304..) {
        let mut op = ends.plan_write(MARGIN, MARGIN, size).immediate(immediate);
        if immediate % 2 == 1 {
            op = op.solicited();
        }
        let length = size as u32;
        (pair.out()).expect(&[op], &[Arrival::Written { length, immediate }])?;
        ends.verify().with_context(|| format!("{size} bytes"))?;
    }
    Ok(())
}

pub fn read(trial: &Trial) -> Result<()> {
    let pair = Pair::new(trial)?;
    let mut ends = Ends::for_each_size(pair.out())?;
    for size in trial.sizes() {
        let op = ends.plan_read(MARGIN, MARGIN, size);
        ends.run(&[op], &format!("{size} bytes"))?;
    }
    let ops = Vec::from_iter((0..DEPTH).map(|index| ends.plan_read(index * 64, index * 64, 48)));
    ends.run(&ops, "many at once")
}

/// An empty operation must not use the segment that an earlier one has left in its slot.
pub fn empty_after_full(trial: &Trial) -> Result<()> {
    let pair = Pair::new(trial)?;
    let mut ends = Ends::new(pair.out(), 4 * MARGIN)?;
    let (place, nothing) = (ends.theirs.remote(MARGIN), Segment::default());
    let no_bytes = ends.ours.segment(MARGIN, 0);
    let mut empty = vec![
        ("empty WRITEs", Op::write(nothing, place)),
        ("WRITEs of an empty segment", Op::write(no_bytes, place)),
    ];
    if ends.may_read() {
        empty.push(("empty READs", Op::read(nothing, place)));
        empty.push(("READs of an empty segment", Op::read(no_bytes, place)));
    }
    for (what, op) in empty {
        let full = ends.plan_write(MARGIN, MARGIN, MARGIN);
        ends.run(&[full; 2 * DEPTH], "full WRITEs")?;
        ends.ours.renew(MARGIN, MARGIN);
        ends.run(&[op; DEPTH / 4], what)?;
    }
    Ok(())
}

/// Pieces of several lengths, in falling order and with gaps.
fn pieces(count: u32) -> Vec<(usize, usize)> {
    let piece = |index| (index * 2 * MARGIN + index % 5, 33 + index * 7 % 31);
    (0..count.max(1) as usize).rev().map(piece).collect()
}

pub fn most_segments(trial: &Trial) -> Result<()> {
    let most = trial.port.max_segments;
    let config = Config {
        max_segments: most,
        ..trial.config()
    };
    let pair = Pair::with(trial, config)?;
    let mut ends = Ends::new(pair.out(), (most as usize + 1) * 2 * MARGIN)?;
    let gather = |area: &mut Area, count| -> (Vec<_>, Vec<_>) {
        let (mut segments, mut data) = (Vec::new(), Vec::new());
        for (offset, length) in pieces(count) {
            segments.push(area.segment(offset, length));
            data.extend(area.renew(offset, length));
        }
        (segments, data)
    };

    // The wire's header may take one of the adapter's segments.
    let has_header = trial.way.is_paced() || trial.port.transport == Transport::Iwarp;
    let (segments, data) = gather(&mut ends.ours, most - u32::from(has_header));
    let op = Op::send(segments[0]).more(&segments[1..]);
    (pair.out().expect(&[op], &[Arrival::message(&data)]))
        .with_context(|| format!("SEND of {} segments", segments.len()))?;

    let (segments, data) = gather(&mut ends.ours, most);
    ends.theirs.prepare_for(MARGIN, &data);
    let op = Op::write(segments[0], ends.theirs.remote(MARGIN)).more(&segments[1..]);
    ends.run(&[op], &format!("WRITE of {most} segments"))?;

    if !ends.may_read() {
        return Ok(());
    }
    let (mut segments, mut next) = (Vec::new(), MARGIN);
    for (offset, length) in pieces(trial.port.max_read_segments.min(most)) {
        segments.push(ends.ours.segment(offset, length));
        (ends.ours).prepare_for(offset, &ends.theirs.renew(next, length));
        next += length;
    }
    let op = Op::read(segments[0], ends.theirs.remote(MARGIN)).more(&segments[1..]);
    ends.run(&[op], &format!("READ of {} segments", segments.len()))
}

pub fn atomics(trial: &Trial) -> Result<()> {
    const FIRST: u64 = 0x0102_0304_ffff_fff0;
    const ADDEND: u64 = 0x1000_0000_0000_0021;
    const SUM: u64 = FIRST + ADDEND;
    const NEW: u64 = 0xf1e2_d3c4_b5a6_9788;

    let pair = Pair::new(trial)?;
    let mut ends = Ends {
        way: pair.out(),
        ours: Area::new(&pair.near, 2 * MARGIN, Rights::LOCAL_WRITE)?,
        theirs: Area::new(&pair.far, 2 * MARGIN, Rights::REMOTE_ATOMIC)?,
    };
    ends.theirs.store(MARGIN, &FIRST.to_ne_bytes());
    let (earlier, word) = (ends.ours.segment(MARGIN, 8), ends.theirs.remote(MARGIN));
    let swap = |expected| Op::compare_swap(earlier, word, expected, NEW);
    for (what, op, before, after) in [
        (
            "fetch and add",
            Op::fetch_add(earlier, word, ADDEND),
            FIRST,
            SUM,
        ),
        ("compare and swap of another value", swap(FIRST), SUM, SUM),
        ("compare and swap", swap(SUM), SUM, NEW),
    ] {
        ends.ours.prepare_for(MARGIN, &before.to_ne_bytes());
        ends.theirs.expect(MARGIN, &after.to_ne_bytes());
        ends.run(&[op], what)?;
    }
    Ok(())
}

/// What a READ has brought is sent on, and what it has read is overwritten.
pub fn fence(trial: &Trial) -> Result<()> {
    let (pair, size) = (Pair::new(trial)?, trial.longest());
    let mut ends = Ends::new(pair.out(), size)?;
    for _ in 0..4 {
        let read = ends.plan_read(0, 0, size);
        let wanted = Arrival::message(ends.ours.bytes(0, size));
        let send = Op::send(ends.ours.segment(0, size)).fence();
        (pair.out().expect(&[read, send], &[wanted])).context("SEND after a READ")?;

        let (read, data) = (ends.plan_read(0, 0, size), noise(MARGIN));
        ends.theirs.expect(size - MARGIN, &data);
        let write = Op::write(Segment::copied(&data), ends.theirs.remote(size - MARGIN));
        ends.run(&[read, write.fence()], "WRITE after a READ")?;
    }
    Ok(())
}

// SPDX-License-Identifier: GPL-2.0

//! Moves words and streams over a connection, and counts the bytes that are done.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use anyhow::{anyhow, bail, Context, Result};
use ferry::dmabuf::DmaBuf;
use ferry::{Connection, Errno, Event, Events, Op, Reap, Region, Remote, Rights, Segment};

use super::files::Sink;
use super::scope::Span;
use super::step::Word;
use crate::progress;
use crate::tally::TOTAL;

/// What is under way at once. It fits in the usual limit on locked memory.
const WINDOW_BYTES: u32 = 1 << 20;

pub struct Transfer<'c> {
    connection: &'c Connection,
    /// Where READs and atomics land: a slot for each piece of the window.
    landing: Option<Region<'c>>,
    /// What the direct operations work on.
    pub dmabuf: Option<Region<'c, DmaBuf>>,
    piece: u32,
    window: u32,
    in_flight: u32,
    events: Events,
    /// The bytes that the peer has taken, or that the output has.
    pub done: u64,
}

impl<'c> Transfer<'c> {
    pub fn new(connection: &'c Connection) -> Result<Self> {
        let config = connection.status()?.config;
        let piece = config.max_message;
        // An operation keeps its place in the backlog until it is reaped.
        let window = (WINDOW_BYTES / piece).max(2).min(config.backlog);
        Ok(Self {
            connection,
            landing: None,
            dmabuf: None,
            piece,
            window,
            in_flight: 0,
            events: Events::new(1, 0),
            done: 0,
        })
    }

    /// Without `saves`, it pins only enough for words.
    pub fn prepare_landing(&mut self, saves: bool) -> Result<()> {
        let room = (u32::from(saves) * self.window * self.piece).max(Word::ATOMIC.size());
        self.landing = Some(
            self.connection
                .allocate(room as usize, Rights::LOCAL_WRITE)?,
        );
        Ok(())
    }

    fn landing(&self) -> Result<&Region<'c>> {
        self.landing
            .as_ref()
            .context("there is no memory to read into")
    }

    /// Runs the READ or the atomic that `op` makes for a place to land in, and returns the word.
    pub fn fetch(&mut self, word: Word, op: impl FnOnce(Segment<'c>) -> Op<'c>) -> Result<u64> {
        self.submit(op(self.landing()?.segment(0, word.size())))?;
        self.complete()?;
        let mut bytes = vec![0; word.size() as usize];
        self.landing()?.read(0, &mut bytes);
        self.done += bytes.len() as u64;
        Ok(word.decode(&bytes))
    }

    /// One WRITE, which has arrived when this returns.
    pub fn store(&mut self, bytes: &[u8], to: Remote, immediate: Option<u32>) -> Result<()> {
        self.submit(write(bytes, to, immediate))?;
        self.complete()?;
        self.confirm()?;
        self.done += bytes.len() as u64;
        Ok(())
    }

    pub fn save(&mut self, from: Remote, length: u64, sink: &mut Sink) -> Result<()> {
        let (piece, window) = (u64::from(self.piece), u64::from(self.window));
        let slot = |offset: u64| offset / piece % window * piece;
        let (mut buffer, mut asked) = (vec![0; piece as usize], 0);
        while self.done < length {
            while asked < length && self.in_flight < self.window {
                let size = piece.min(length - asked);
                let landing = self.landing()?.segment(slot(asked), size as u32);
                match self.submit(Op::read(landing, from.at(asked))) {
                    // What came before the failure is owed to the output.
                    Err(_) if self.in_flight > 0 => break,
                    result => result?,
                }
                asked += size;
            }
            self.complete()?;
            let bytes = &mut buffer[..piece.min(length - self.done) as usize];
            self.landing()?.read(slot(self.done) as usize, bytes);
            sink.write(bytes)?;
            self.done += bytes.len() as u64;
            TOTAL.received.add(bytes.len());
            progress::count(bytes.len(), false);
        }
        Ok(())
    }

    pub fn load(&mut self, input: File, to: &Span, immediate: Option<u32>) -> Result<()> {
        let fed = self.feed(input, to, immediate);
        // Also after a failure, so that the count is right.
        while self.in_flight > 0 {
            self.complete_piece(true)?;
        }
        self.confirm().and(fed)
    }

    pub fn read_direct(&mut self, from: Remote, length: u64) -> Result<()> {
        self.direct(length, false, |part, offset, _| {
            Op::read(part, from.at(offset))
        })
    }

    pub fn write_direct(&mut self, to: Remote, length: u64, immediate: Option<u32>) -> Result<()> {
        self.direct(length, true, |part, offset, is_last| {
            let op = Op::write(part, to.at(offset));
            immediate
                .filter(|_| is_last)
                .map_or(op, |value| op.immediate(value))
        })?;
        self.confirm()
    }

    /// `op` is given each piece of the dma-buf, its offset, and whether it is the last.
    fn direct(
        &mut self,
        length: u64,
        is_outward: bool,
        op: impl Fn(Segment<'c>, u64, bool) -> Op<'c>,
    ) -> Result<()> {
        let mut asked = 0;
        while self.done < length {
            while asked < length && self.in_flight < self.window {
                let size = u64::from(self.piece).min(length - asked);
                let region = self.dmabuf.as_ref().context("there is no dma-buf")?;
                let part = region.segment(asked, size as u32);
                match self.submit(op(part, asked, asked + size == length)) {
                    // So that the count has what came before the failure.
                    Err(_) if self.in_flight > 0 => break,
                    result => result?,
                }
                asked += size;
            }
            self.complete_piece(is_outward)?;
        }
        Ok(())
    }

    fn feed(&mut self, input: File, to: &Span, immediate: Option<u32>) -> Result<()> {
        const CANNOT_READ: &str = "cannot read the input";
        let mut input = BufReader::new(input);
        let (mut bytes, mut offset) = (Vec::with_capacity(self.piece as usize), 0);
        loop {
            bytes.clear();
            let mut piece = input.by_ref().take(self.piece.into());
            let length = piece.read_to_end(&mut bytes).context(CANNOT_READ)? as u64;
            let is_last = length < self.piece.into()
                || (immediate.is_some() && input.fill_buf().context(CANNOT_READ)?.is_empty());
            let immediate = immediate.filter(|_| is_last);
            if length > 0 || immediate.is_some() {
                to.check(offset + length)?;
                if self.in_flight == self.window {
                    self.complete_piece(true)?;
                }
                self.submit(write(&bytes, to.remote.at(offset), immediate))?;
                offset += length;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn complete_piece(&mut self, is_outward: bool) -> Result<()> {
        let length = self.complete()?;
        self.done += u64::from(length);
        let total = if is_outward {
            &TOTAL.sent
        } else {
            &TOTAL.received
        };
        total.add(length as usize);
        progress::count(length as usize, false);
        Ok(())
    }

    /// On iWARP a WRITE completes once TCP has it.
    fn confirm(&self) -> Result<()> {
        self.connection.flush().map_err(in_words)
    }

    fn submit(&mut self, op: Op) -> Result<()> {
        self.connection.submit(&[op]).map_err(in_words)?;
        self.in_flight += 1;
        Ok(())
    }

    /// Waits for the oldest operation, and returns its length.
    fn complete(&mut self) -> Result<u32> {
        let connection = self.connection;
        self.in_flight -= 1;
        while let Err(error) = connection.reap_with(&mut self.events, Reap::NO_MESSAGES) {
            match error.errno() {
                Errno::TIME => crate::output::note(
                    "warning: the peer has not answered yet; for an immediate value it needs a \
                     receive",
                ),
                _ => return Err(in_words(error)),
            }
        }
        let result = match self.events.iter().next() {
            Some(Event::Done { result, .. }) => result,
            _ => Err(Errno::PIPE),
        };
        result.or_else(|errno| {
            connection.check_alive().map_err(in_words)?;
            bail!(errno)
        })
    }
}

fn write(bytes: &[u8], to: Remote, immediate: Option<u32>) -> Op<'_> {
    let op = Op::write(Segment::copied(bytes), to);
    immediate.map_or(op, |value| op.immediate(value))
}

/// The caller names the operation, which says more than the call that met the error.
fn in_words(error: ferry::Error) -> anyhow::Error {
    anyhow!(error.explanation())
}

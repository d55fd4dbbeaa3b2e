// SPDX-License-Identifier: GPL-2.0

//! The thread that writes records out, so that an output which stalls for a while stops nothing.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::mem;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{anyhow, Context, Result};
use ferry::capture::Header;

use super::files::Parts;
use super::payload::Payload;
use crate::tally::Count;

/// With two slices each, as many as one system call takes.
const MAX_PIECES: usize = 512;
/// Waking the thread for each frame costs more than writing it, so this much is gathered first.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_TIME: Duration = Duration::from_millis(20);
const CANNOT_WRITE: &str = "cannot write the capture";

/// A record, or the bare bytes of something else.
#[derive(Default)]
pub struct Piece {
    pub header: Option<[u8; Header::SIZE]>,
    pub bytes: Payload,
    pub is_whole_frame: bool,
    pub starts_file: bool,
}

pub struct Writer {
    batch: Vec<Piece>,
    batch_cost: usize,
    last_batch: Instant,
    queue: Sender<Vec<Piece>>,
    written: Receiver<Vec<Piece>>,
    /// The memory of the pieces that have not come back.
    used: usize,
    capacity: usize,
    thread: JoinHandle<Result<()>>,
}

impl Piece {
    fn cost(&self) -> usize {
        size_of::<Self>() + self.bytes.cost()
    }

    fn slices(&self) -> [&[u8]; 2] {
        [
            self.header.as_ref().map_or(&[], |header| header),
            &self.bytes,
        ]
    }
}

impl Writer {
    /// `saved` counts the frames that are whole in the output.
    pub fn start(file: File, parts: Parts, capacity: usize, saved: Arc<Count>) -> Result<Self> {
        let ((queue, batches), (done, written)) = (mpsc::channel(), mpsc::channel());
        let output = Output {
            file,
            parts,
            saved,
            syncing: None,
        };
        let thread = thread::Builder::new().spawn(move || output.run(&batches, &done));
        Ok(Self {
            batch: Vec::new(),
            batch_cost: 0,
            last_batch: Instant::now(),
            queue,
            written,
            used: 0,
            capacity,
            thread: thread.context("cannot start a thread")?,
        })
    }

    /// An empty buffer has room for a frame of any size.
    pub fn has_room(&self) -> bool {
        self.used < self.capacity.max(1)
    }

    pub fn percent_used(&self) -> usize {
        (self.used.saturating_mul(100) / self.capacity.max(1)).min(100)
    }

    /// Takes it whether or not there is room.
    pub fn push(&mut self, piece: Piece) {
        self.used += piece.cost();
        self.batch_cost += piece.cost();
        self.batch.push(piece);
    }

    /// Passes on a batch that is due, waits up to `wait` for something to be written, and gives the
    /// buffers of the frames that were back: a lent one by dropping it, and a copy to `recycle`.
    pub fn exchange(&mut self, wait: Duration, mut recycle: impl FnMut(Vec<u8>)) {
        let is_full = self.batch_cost > BATCH_BYTES.min(self.capacity / 4);
        if is_full || self.last_batch.elapsed() >= BATCH_TIME {
            self.pass_on();
        }
        let first = (!wait.is_zero()).then(|| self.written.recv_timeout(wait).ok());
        for piece in first
            .flatten()
            .into_iter()
            .chain(self.written.try_iter())
            .flatten()
        {
            self.used -= piece.cost();
            if let (true, Payload::Copied(buffer)) = (piece.is_whole_frame, piece.bytes) {
                recycle(buffer);
            }
        }
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until all is written and synced.
    pub fn finish(mut self) -> Result<()> {
        self.pass_on();
        drop(self.queue);
        join(self.thread)
    }

    pub fn pass_on(&mut self) {
        if !self.batch.is_empty() {
            (self.batch_cost, self.last_batch) = (0, Instant::now());
            // A thread that has gone tells why when it is joined.
            let _ = self.queue.send(mem::take(&mut self.batch));
        }
    }
}

fn join(thread: JoinHandle<Result<()>>) -> Result<()> {
    thread
        .join()
        .map_err(|_| anyhow!("a thread that writes the capture has died"))?
}

struct Output {
    file: File,
    parts: Parts,
    saved: Arc<Count>,
    /// The last file's sync, which may take longer than the buffer lasts.
    syncing: Option<JoinHandle<Result<()>>>,
}

impl Output {
    fn run(mut self, batches: &Receiver<Vec<Piece>>, done: &Sender<Vec<Piece>>) -> Result<()> {
        while let Ok(mut batch) = batches.recv() {
            while batch.len() < MAX_PIECES {
                let Ok(more) = batches.try_recv() else { break };
                batch.extend(more);
            }
            for pieces in batch.chunk_by(|_, next| !next.starts_file) {
                if pieces[0].starts_file {
                    self.rotate()?;
                }
                let written = pieces
                    .chunks(MAX_PIECES)
                    .try_for_each(|some| self.write(some));
                written.context(CANNOT_WRITE)?;
            }
            let _ = done.send(batch);
        }
        self.syncing.map_or(Ok(()), join).and(sync(&self.file))
    }

    fn rotate(&mut self) -> Result<()> {
        self.syncing.take().map_or(Ok(()), join)?;
        let full = mem::replace(&mut self.file, self.parts.create_next()?);
        let thread = thread::Builder::new().spawn(move || sync(&full));
        self.syncing = Some(thread.context("cannot start a thread")?);
        Ok(())
    }

    /// Counts the frames that got there, even if it fails.
    fn write(&mut self, pieces: &[Piece]) -> io::Result<()> {
        let mut slices: Vec<_> = pieces
            .iter()
            .flat_map(Piece::slices)
            .map(IoSlice::new)
            .collect();
        let (mut left, mut counted) = (&mut slices[..], 0);
        IoSlice::advance_slices(&mut left, 0);
        loop {
            let whole = pieces.len() - left.len().div_ceil(2);
            for piece in pieces[counted..whole]
                .iter()
                .filter(|piece| piece.is_whole_frame)
            {
                self.saved.add(piece.bytes.len());
            }
            counted = whole;
            if left.is_empty() {
                return Ok(());
            }
            match self.file.write_vectored(left) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => IoSlice::advance_slices(&mut left, count),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Some file systems report a full disk only now. Pipes and terminals cannot be synced.
fn sync(file: &File) -> Result<()> {
    match file.sync_data() {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        result => result.context(CANNOT_WRITE),
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The thread that writes frames out, so that a stalled output never stops the reaping.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{anyhow, Context, Result};
use ferry::capture::{self, Frame};

use crate::tally::Count;

/// Small frames are gathered into writes of about this size.
const CHUNK: usize = 256 << 10;

pub struct Writer {
    queue: Sender<Frame>,
    capacity: usize,
    shared: Arc<Shared>,
    thread: JoinHandle<io::Result<()>>,
}

struct Shared {
    queued_bytes: AtomicUsize,
    saved: Count,
}

impl Writer {
    pub fn start(mut file: File, payload_only: bool, capacity: usize) -> Result<Self> {
        if !payload_only {
            file.write_all(&capture::file_header())
                .context("cannot write the capture")?;
        }
        let (queue, frames) = mpsc::channel();
        let shared = Arc::new(Shared {
            queued_bytes: AtomicUsize::new(0),
            saved: Count::new(),
        });
        let for_thread = Arc::clone(&shared);
        let thread = thread::Builder::new()
            .spawn(move || for_thread.write_all(&frames, &file, payload_only))
            .context("cannot start a thread")?;
        Ok(Self {
            queue,
            capacity,
            shared,
            thread,
        })
    }

    /// Queues the frame, or returns false. An empty queue takes a frame of any size.
    pub fn offer(&self, frame: Frame) -> bool {
        let queued = self.shared.queued_bytes.load(Ordering::Relaxed);
        if queued > 0 && queued.saturating_add(cost(&frame)) > self.capacity {
            return false;
        }
        self.shared
            .queued_bytes
            .fetch_add(cost(&frame), Ordering::Relaxed);
        self.queue.send(frame).is_ok()
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// The frames that are whole in the output, and their payload.
    pub fn saved(&self) -> (u64, u64) {
        self.shared.saved()
    }

    /// Waits until the queue is written out, and returns the last of [`Self::saved`].
    pub fn finish(self) -> ((u64, u64), Result<()>) {
        drop(self.queue);
        let result = match self.thread.join() {
            Ok(result) => result.context("cannot write the capture"),
            Err(_) => Err(anyhow!("the thread that writes the capture has died")),
        };
        (self.shared.saved(), result)
    }
}

fn cost(frame: &Frame) -> usize {
    size_of::<Frame>() + frame.payload.len()
}

impl Shared {
    fn saved(&self) -> (u64, u64) {
        (self.saved.messages(), self.saved.bytes())
    }

    fn write_all(
        &self,
        frames: &Receiver<Frame>,
        file: &File,
        payload_only: bool,
    ) -> io::Result<()> {
        let (mut chunk, mut records) = (Vec::new(), Vec::new());
        while let Ok(first) = frames.recv() {
            for frame in [first].into_iter().chain(frames.try_iter()) {
                if payload_only {
                    chunk.extend_from_slice(&frame.payload);
                } else {
                    frame.append_to(&mut chunk);
                }
                records.push((chunk.len(), frame.payload.len()));
                self.queued_bytes.fetch_sub(cost(&frame), Ordering::Relaxed);
                if chunk.len() + size_of_val(&records[..]) >= CHUNK {
                    break;
                }
            }
            let mut output = Counting { file, written: 0 };
            let result = output.write_all(&chunk);
            for (_, length) in records.drain(..).filter(|&(end, _)| end <= output.written) {
                self.saved.add(length);
            }
            result?;
            chunk.clear();
        }
        // Some file systems report a full disk only now. Pipes and terminals cannot be synced.
        match file.sync_data() {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            result => result,
        }
    }
}

/// Tells how far a failed write got.
struct Counting<'a> {
    file: &'a File,
    written: usize,
}

impl Write for Counting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file
            .write(bytes)
            .inspect(|count| self.written += count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn frame(number: u64) -> Frame {
        Frame {
            number,
            payload: vec![7; 10_000],
            ..Default::default()
        }
    }

    #[test]
    fn a_stalled_output_refuses_frames_and_keeps_those_it_took() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let writer = Writer::start(OwnedFd::from(ours).into(), false, 50_000).unwrap();
        let taken: Vec<_> = (0..5000)
            .filter(|&number| writer.offer(frame(number)))
            .collect();
        assert!((1..5000).contains(&taken.len()));

        let reader = thread::spawn(|| {
            let frames = capture::Reader::new(theirs).unwrap();
            frames
                .map(|frame| frame.unwrap().number)
                .collect::<Vec<_>>()
        });
        let ((frames, _), result) = writer.finish();
        result.unwrap();
        assert_eq!(frames, taken.len() as u64);
        assert_eq!(reader.join().unwrap(), taken);
    }

    #[test]
    fn a_full_disk_is_an_error_and_saves_nothing() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let writer = Writer::start(full, true, 50_000).unwrap();
        writer.offer(frame(0));
        let (saved, result) = writer.finish();
        assert_eq!(saved, (0, 0));
        assert!(format!("{:#}", result.unwrap_err()).contains("No space left"));
    }
}

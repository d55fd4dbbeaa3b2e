// SPDX-License-Identifier: GPL-2.0

//! READ, WRITE, atomics and immediate values on plain bytes.
//!
//! They are submitted as quiet, and awaited with `fsync`. So they take nothing from the receive
//! side, and none of the caller's own events.

use std::os::fd::AsFd;
use std::time::Duration;
use std::{process, thread};

use rustix::event::PollFlags;
use rustix::fs::OFlags;
use rustix::io::retry_on_intr;

use crate::operation::Operation;
use crate::plain_state::Bounce;
use crate::{
    ioctl, query, sys, Connection, Errno, Error, Memory, Op, Remote, Result, Rights, Segment,
    State, Status, Wire,
};

const BOUNCE_BYTES: usize = 64 << 10;
/// How often to look whether all the operations of a lost path have ended.
const RECOVERY_INTERVAL: Duration = Duration::from_millis(1);

/// The one-sided methods wait for their end, also in non-blocking mode, and signals do not end the
/// wait. They queue behind earlier sends, and need room in the backlog as [`send`](Self::send) does.
impl Connection {
    /// As [`send`](Self::send), with a value for the peer's event. An empty message is sent too.
    pub fn send_with_immediate(&self, message: &[u8], immediate: u32) -> Result<()> {
        let op = Op::send(Segment::copied(message)).immediate(immediate);
        let may_wait =
            || rustix::fs::fcntl_getfl(self).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK));
        loop {
            match self.submit_unseen(op) {
                Err(error) if error.errno() == Errno::AGAIN && may_wait() => self.await_room()?,
                result => return result,
            }
        }
    }

    /// Fills `buffer` from the peer's memory, with one READ for each 64 KiB.
    pub fn read(&self, source: Remote, buffer: &mut [u8]) -> Result<()> {
        let before = self.prepare(Operation::Read, source, buffer.len())?;
        let offsets = (0..).step_by(BOUNCE_BYTES);
        for (offset, piece) in offsets.zip(buffer.chunks_mut(BOUNCE_BYTES)) {
            let read = |bounce| Op::read(bounce, source.at(offset));
            self.fetch(Operation::Read, &before, read, piece)?;
        }
        Ok(())
    }

    /// Stores `data` in the peer's memory, with one WRITE for each
    /// [`max_message`](crate::Config::max_message) bytes.
    pub fn write(&self, destination: Remote, data: &[u8]) -> Result<()> {
        self.write_pieces(destination, data, None)
    }

    /// As [`write`](Self::write). The last WRITE has the value, and so tells the peer's program.
    pub fn write_with_immediate(
        &self,
        destination: Remote,
        data: &[u8],
        immediate: u32,
    ) -> Result<()> {
        self.write_pieces(destination, data, Some(immediate))
    }

    /// Adds to the peer's `word`, which is aligned to 8, and returns its earlier value.
    pub fn fetch_add(&self, word: Remote, addend: u64) -> Result<u64> {
        self.atomic(word, |bounce| Op::fetch_add(bounce, word, addend))
    }

    /// Stores `new` in the peer's `word` if that holds `expected`, and returns its earlier value.
    pub fn compare_swap(&self, word: Remote, expected: u64, new: u64) -> Result<u64> {
        self.atomic(word, |bounce| Op::compare_swap(bounce, word, expected, new))
    }

    fn write_pieces(&self, to: Remote, data: &[u8], immediate: Option<u32>) -> Result<()> {
        let before = self.prepare(Operation::Write, to, data.len())?;
        let most = before.config.max_message.max(1) as usize;
        for start in (0..data.len().max(1)).step_by(most) {
            let end = data.len().min(start + most);
            let mut op = Op::write(Segment::copied(&data[start..end]), to.at(start as u64));
            // An earlier READ must not see these bytes.
            if start == 0 {
                op = op.fence();
            }
            if let Some(value) = immediate.filter(|_| end == data.len()) {
                op = op.immediate(value);
            }
            self.enqueue(op)?;
        }
        self.finish(Operation::Write, &before)
    }

    fn atomic(&self, word: Remote, op: impl Fn(Segment<'static>) -> Op<'static>) -> Result<u64> {
        let mut earlier = [0; 8];
        let before = self.prepare(Operation::Atomic, word, earlier.len())?;
        self.fetch(Operation::Atomic, &before, op, &mut earlier)?;
        Ok(u64::from_ne_bytes(earlier))
    }

    fn fetch(
        &self,
        operation: Operation,
        before: &Status,
        op: impl Fn(Segment<'static>) -> Op<'static>,
        result: &mut [u8],
    ) -> Result<()> {
        let length = result.len() as u32;
        let start = |bounce: &Bounce| {
            self.enqueue(op(Segment::in_region(bounce.handle, 0, length)).fence())
        };
        let (bounce, started) = loop {
            let Some(bounce) = self.bounces.take() else {
                let bounce = self.new_bounce()?;
                let started = start(&bounce);
                break (bounce, started);
            };
            match start(&bounce) {
                // A session outlives the device that the region was on.
                Err(error) if error.errno() == Errno::INVAL && before.wire == Wire::Session => {
                    self.revoke_bounce(&bounce)?;
                }
                started => break (bounce, started),
            }
        };
        let outcome = started
            .and_then(|()| self.finish(operation, before))
            .map(|()| bounce.memory.read(0, result));
        self.bounces.put(bounce);
        outcome
    }

    fn new_bounce(&self) -> Result<Bounce> {
        let memory = Memory::new(BOUNCE_BYTES)?;
        let request = sys::ferry_region {
            flags: Rights::LOCAL_WRITE.bits(),
            ..Default::default()
        };
        let region =
            retry_on_intr(|| ioctl::register(self.as_fd(), &memory, 0..BOUNCE_BYTES, request))
                .map_err(|errno| self.error(Operation::Register, errno))?;
        Ok(Bounce {
            memory,
            handle: region.handle,
            process: process::id(),
        })
    }

    fn revoke_bounce(&self, bounce: &Bounce) -> Result<()> {
        let request = sys::ferry_revoke {
            handle: bounce.handle,
            ..Default::default()
        };
        retry_on_intr(|| ioctl::revoke(self.as_fd(), request))
            .map(drop)
            .map_err(|errno| self.error(Operation::Revoke, errno))
    }

    /// Checks the whole range, and returns the status once the device and the sizes are settled.
    fn prepare(&self, operation: Operation, start: Remote, length: usize) -> Result<Status> {
        if u128::from(start.address) + length as u128 > 1 << 64 {
            return Err(Error::new(operation, Errno::RANGE));
        }
        loop {
            match self.status()? {
                status if status.state != State::Connecting => return Ok(status),
                _ => drop(self.await_room()),
            }
        }
    }

    fn enqueue(&self, op: Op) -> Result<()> {
        loop {
            match self.submit_unseen(op) {
                Err(error) if matches!(error.errno(), Errno::AGAIN | Errno::INTR) => {
                    // After a signal, the next round waits again.
                    let _ = self.await_room();
                }
                result => return result.or_else(|error| self.recover_from(error)),
            }
        }
    }

    /// A session takes nothing more until the operations that a lost path has cut are reaped.
    fn recover_from(&self, error: Error) -> Result<()> {
        if error.errno() == Errno::NOLINK {
            while retry_on_intr(|| rustix::fs::fsync(self)) == Err(Errno::NOLINK) {
                self.discard_unseen()?;
                thread::sleep(RECOVERY_INTERVAL);
            }
        }
        Err(error)
    }

    fn await_room(&self) -> Result<()> {
        query::wait_for(self.as_fd(), PollFlags::OUT, None)
            .map_err(|errno| Error::new(Operation::Submit, errno))
    }

    fn finish(&self, operation: Operation, before: &Status) -> Result<()> {
        let result = retry_on_intr(|| rustix::fs::fsync(self));
        // `fsync` forgets a failure once another thread has reconnected, or in a session reaped it.
        let forgotten = match self.status()? {
            now if now.resets != before.resets => Err(Errno::CANCELED),
            now if now.wire == Wire::Session && now.failed_sends != before.failed_sends => {
                Err(Errno::NOLINK)
            }
            _ => Ok(()),
        };
        result
            .and(forgotten)
            .or_else(|errno| self.recover_from(self.error(operation, errno)))
    }
}

// SPDX-License-Identifier: GPL-2.0

//! One end of a checked pair: the calls that carry its traffic, and its accounts.

use std::fmt;
use std::io::{IoSlice, IoSliceMut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use rustix::io::{readv, writev, Result};

use crate::fixture::*;
use crate::fuzz::ledger::Ledger;
use crate::fuzz::site::Stay;
use crate::fuzz::tally::{called, RESULTS};
use crate::fuzz::wild::Held;
use crate::fuzz::*;

pub const MAX_MESSAGE: usize = 4096;
/// A region has a word that the peer adds to, and from here on bytes that may hold anything.
const SCRATCH: usize = 8;
const REGION_SIZE: usize = 1024;

const WOULD_WAIT: [Errno; 2] = [Errno::AGAIN, Errno::INTR];

pub struct End {
    pub held: Held,
    stay: Stay,
    /// Not on siw, which may unpin pages in a softirq if a region goes in mid-operation.
    memory: Option<(Buffer, ferry_region)>,
    /// Where messages land, if the kernel has no buffers for them. A receive's tag is its place.
    inbox: Option<(Buffer, ferry_region)>,
    /// What the peer sends here.
    messages: Ledger,
    /// What is submitted here.
    operations: Ledger,
    additions: AtomicU64,
    /// The input may end: on the raw wire at any time, and else after the peer's shutdown.
    may_end: AtomicBool,
}

impl fmt::Debug for End {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ip, status) = (&self.stay.site.checked_ip, self.held.file.status());
        write!(
            out,
            "{ip}: {:?}, {:?}, {status:?}",
            self.messages, self.operations
        )
    }
}

impl End {
    pub(super) fn both(files: [Ferry; 2], stay: Stay, raw: bool) -> Result<[Self; 2]> {
        let [a, b] = files.map(|file| -> Result<Self> {
            file.set_nonblocking(true);
            let memory = (!stay.site.is_iwarp()).then(|| {
                let buffer = Buffer::zeroed(REGION_SIZE);
                let request = region_request(buffer, READ_WRITE | FERRY_REMOTE_ATOMIC);
                file.try_register(request).map(|region| (buffer, region))
            });
            let config = file.status().config;
            let places = u64::from(config.io_mode == FERRY_IO_ZERO_COPY) * config.recv_depth as u64;
            let inbox = (places > 0).then(|| {
                let buffer = Buffer::zeroed(places as usize * MAX_MESSAGE);
                let request = region_request(buffer, FERRY_LOCAL_WRITE);
                file.try_register(request).map(|region| (buffer, region))
            });
            let end = Self {
                memory: memory.transpose()?,
                inbox: inbox.transpose()?,
                held: Held::new(file, stay.site),
                stay,
                messages: Ledger::default(),
                operations: Ledger::default(),
                additions: 0.into(),
                may_end: raw.into(),
            };
            (0..places).for_each(|place| end.receive_into(place));
            Ok(end)
        });
        Ok([a?, b?])
    }

    /// Only an end that has stopped may refuse.
    fn receive_into(&self, place: u64) {
        let (_, region) = self.inbox.unwrap();
        let local = segment(&region, place as usize * MAX_MESSAGE, MAX_MESSAGE);
        let ops = [receive_op(local).tagged(place)];
        let mut request = ferry_submit {
            ops: ops.as_ptr() as u64,
            ..Self::batch_of(1)
        };
        let result = self.held.file.call(FERRY_CMD_SUBMIT, &mut request);
        let excused = || self.has_stopped() || self.stay.is_over();
        assert!(called("receive", result).is_ok() || excused(), "{self:?}");
    }

    fn batch_of(count: usize) -> ferry_submit {
        ferry_submit {
            op_size: size_of::<ferry_op>() as u32,
            count: count as u32,
            ..Plain::sized()
        }
    }

    /// Nothing but the device's removal excuses an error that is not `expected`.
    #[track_caller]
    pub fn allow<T>(&self, result: Result<T>, expected: &[Errno]) -> Option<T> {
        if let Err(errno) = result {
            let excused = WOULD_WAIT.contains(&errno) || self.stay.is_over();
            assert!(excused || expected.contains(&errno), "{errno} at {self:?}");
        }
        result.ok()
    }

    pub fn write(&self, rng: &mut Rng, stream: usize, peer: &Self) {
        let size = mixed_size(rng.u32(..), MAX_MESSAGE);
        let message = numbered(stream as u32, peer.messages.sent(stream), size);
        let (head, tail) = message.split_at(rng.usize(..size));
        let file = &self.held.file;
        let result = if rng.bool() {
            called("write", rustix::io::write(file, &message))
        } else {
            called("writev", writev(file, &[head, tail].map(IoSlice::new)))
        };
        if let Some(written) = self.allow(result, &[]) {
            assert_eq!(written, size);
            peer.messages.note_sent(stream);
        }
    }

    pub fn read(&self, rng: &mut Rng) {
        let mut buffer = [0; MAX_MESSAGE];
        let room = pick(rng, &[(1, 64), (7, MAX_MESSAGE)]);
        let (file, mut turn) = (&self.held.file, self.messages.turn());
        let result = if rng.bool() {
            called("read", rustix::io::read(file, &mut buffer[..room]))
        } else {
            let (head, tail) = buffer[..room].split_at_mut(rng.usize(..64));
            called("readv", readv(file, &mut [head, tail].map(IoSliceMut::new)))
        };
        if self.inbox.is_some() {
            return assert_eq!(result, Err(Errno::OPNOTSUPP));
        }
        match self.allow(result, &[Errno::MSGSIZE][..usize::from(room == 64)]) {
            Some(0) => assert!(self.may_end.load(SeqCst) && self.stay.is_over(), "{self:?}"),
            Some(size) => {
                assert_eq!(turn.take(verify(&buffer[..size])), Ok(()), "{self:?}");
                RESULTS.add("checked", "messages", 1);
            }
            None => {}
        }
    }

    /// A read or a write that gets part of the way through `memory`, and must change nothing.
    pub fn fault(&self, rng: &mut Rng, memory: &Memory) {
        let result = if rng.bool() && self.inbox.is_none() {
            called("read", self.held.file.read_into(memory))
        } else {
            called("write", self.held.file.write_from(memory))
        };
        assert_eq!(self.allow(result, &[Errno::FAULT]).unwrap_or(0), 0);
    }

    pub fn submit(&self, rng: &mut Rng, stream: usize, peer: &Self) {
        let (mut ops, mut messages) = (vec![], vec![]);
        for place in 0..rng.u32(1..=4) {
            let op = self.one_sided(rng, peer).unwrap_or_else(|| {
                let number = peer.messages.sent(stream) + messages.len() as u32;
                let message = numbered(stream as u32, number, mixed_size(rng.u32(..), MAX_MESSAGE));
                let op = send_op(ferry_segment {
                    region: 0,
                    length: message.len() as u32,
                    offset: message.as_ptr() as u64,
                });
                messages.push(message);
                if !self.stay.site.is_iwarp() && rng.bool() {
                    op.with_immediate(number)
                } else {
                    op
                }
            });
            let number = self.operations.sent(stream) + place;
            let op = op.flagged(pick(rng, &[(1, FERRY_FENCE), (7, 0)]));
            ops.push(op.tagged(((stream as u64) << 32) | u64::from(number)));
        }
        let mut request = ferry_submit {
            ops: ops.as_ptr() as u64,
            ..Self::batch_of(ops.len())
        };
        let result = called(
            "submit",
            self.held.file.call(FERRY_CMD_SUBMIT, &mut request),
        );
        for op in &ops[..self.allow(result, &[]).unwrap_or(0)] {
            self.operations.note_sent(stream);
            match op.opcode {
                FERRY_OP_SEND => peer.messages.note_sent(stream),
                FERRY_OP_FETCH_ADD => _ = self.additions.fetch_add(1, SeqCst),
                _ => {}
            }
        }
    }

    fn one_sided(&self, rng: &mut Rng, peer: &Self) -> Option<ferry_op> {
        let ((_, ours), (_, theirs)) = self.memory.zip(peer.memory)?;
        let local = segment(&ours, SCRATCH, rng.usize(1..=REGION_SIZE - SCRATCH));
        match rng.u32(..6) {
            0 => Some(add_op(segment(&ours, SCRATCH, 8), &theirs, 1)),
            1 => Some(write_op(local, &theirs).at(SCRATCH as i64)),
            2 => Some(read_op(local, &theirs)),
            _ => None,
        }
    }

    pub fn reap(&self, rng: &mut Rng) {
        let flags = rng.u32(..4);
        let room = pick(rng, &[(1, 64), (7, MAX_MESSAGE)]);
        let result = called("reap", self.take_events(flags, rng.usize(1..=8), room));
        self.allow(result, &[Errno::MSGSIZE][..usize::from(room == 64)]);
    }

    /// Returns whether the input has ended.
    fn take_events(&self, flags: u32, capacity: usize, room: usize) -> Result<bool> {
        let (mut messages, mut operations) = (self.messages.turn(), self.operations.turn());
        for (event, mut bytes) in self.held.file.reap(flags, capacity, room)? {
            if let (FERRY_EVENT_RECEIVED, Some((inbox, _))) = (event.kind, self.inbox) {
                // The audit finds a message that was lost with it.
                if event.error == libc::ECANCELED as u32 {
                    continue;
                }
                bytes =
                    (inbox.part(event.tag as usize * MAX_MESSAGE, event.length as usize)).bytes();
                self.receive_into(event.tag);
                RESULTS.add("checked", "receives", 1);
            }
            let (entered, kind) = match event.kind {
                FERRY_EVENT_DONE => {
                    let was_reset =
                        event.error == libc::ECANCELED as u32 && self.held.file.status().resets > 0;
                    assert!(
                        event.error == 0 || was_reset || self.stay.is_over(),
                        "{event:?} {self:?}"
                    );
                    let name = ((event.tag >> 32) as u32, event.tag as u32);
                    (operations.take(name), "operations")
                }
                FERRY_EVENT_MESSAGE | FERRY_EVENT_RECEIVED => {
                    let name = verify(&bytes);
                    assert!(event.flags == 0 || event.value == name.1, "{event:?}");
                    (messages.take(name), "messages")
                }
                FERRY_EVENT_END if self.may_end.load(SeqCst) => return Ok(true),
                _ => panic!("{event:?} at {self:?}"),
            };
            assert_eq!(entered, Ok(()), "{event:?} at {self:?}");
            RESULTS.add("checked", kind, 1);
        }
        Ok(false)
    }

    pub fn has_stopped(&self) -> bool {
        matches!(
            self.held.file.status().state,
            FERRY_STATE_FAILED | FERRY_STATE_IDLE
        )
    }

    /// Takes all that waits, and returns whether the input has ended.
    fn take_all(&self) -> bool {
        loop {
            match self.take_events(FERRY_DONT_WAIT, 16, MAX_MESSAGE) {
                Ok(false) => {}
                result => return result.is_ok(),
            }
        }
    }

    /// How many messages were taken, how many are due, and how many operations are due.
    fn balance(&self) -> (u64, u64, u64) {
        match (self.messages.balance(), self.operations.balance()) {
            (Ok((taken, due)), Ok((_, unreaped))) => (taken, due, unreaped),
            faults => panic!("{faults:?} at {self:?}"),
        }
    }

    /// Takes all that waits, and returns whether nothing more is due.
    pub(super) fn drain(&self) -> bool {
        self.take_all();
        matches!(self.balance(), (_, 0, 0))
    }

    /// After draining. Even if the pair is not `whole`, every operation has ended, and what the
    /// peer was told had arrived has been read.
    pub(super) fn audit(&self, peer: &Self, whole: bool) {
        let (taken, _, unreaped) = self.balance();
        let received = self.held.file.status().received_messages;
        assert_eq!((received, unreaped), (taken, 0), "{self:?}");
        if !self.stay.site.is_iwarp() {
            assert!(
                peer.held.file.status().sent_messages <= taken,
                "{peer:?} to {self:?}"
            );
        }
        if let Some((buffer, _)) = self.memory {
            let (sum, additions) = (buffer.word(0), peer.additions.load(SeqCst));
            assert!(
                sum == additions || (sum < additions && !whole),
                "{sum} of {additions}"
            );
            buffer.check_guards();
        }
    }

    /// Writes until a write would wait, or at least more than the peer can hold.
    pub(super) fn fill(&self, peer: &Self) {
        for _ in 0..12 {
            let message = numbered(0, peer.messages.sent(0), UNPACKED);
            if self.allow(self.held.file.write(&message), &[]).is_none() {
                return;
            }
            peer.messages.note_sent(0);
        }
    }

    /// The peer has closed or shut down, and all that it sent before must come, and then that end.
    pub(super) fn expect_rest(&self, shut_down: bool) {
        self.may_end.fetch_or(shut_down, SeqCst);
        wait_until("the rest has arrived", || {
            self.has_stopped()
                | if shut_down {
                    self.take_all()
                } else {
                    self.drain()
                }
        });
        let whole = self.drain() && (!shut_down || self.take_all());
        assert!(whole || self.stay.is_over(), "{self:?}");
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The wire fuzzer: a raw peer sends Ferry a hello, frames that the rules allow, and one that they
//! do not. Ferry must do with each just what the rules say.

use std::collections::VecDeque;

use rustix::event::{poll, PollFd, Timespec};

use super::tally::Tally;
use super::wire_rules::*;
use super::*;
use crate::fixture::*;

/// Hellos and frames, each counted once the driver has shown that it judged them.
pub static JUDGED: Tally = Tally::new();

const MAX_MESSAGE: u32 = 2048;

fn name(violation: ferry_violation) -> &'static str {
    [
        "hello", "version", "header", "record", "credits", "overrun", "order",
    ][violation as usize - 1]
}

/// Mutates `bytes`, most often among the first `front`, or changes their number.
fn damage(rng: &mut Rng, bytes: &mut Vec<u8>, front: usize) {
    let front = front.min(bytes.len());
    match rng.u32(..10) {
        0 => bytes.truncate(rng.usize(1..=bytes.len())),
        1 => bytes.extend(pattern(rng.u64(..), rng.usize(1..8))),
        2 | 3 => mutate(rng, bytes),
        _ => mutate(rng, &mut bytes[..front]),
    }
}

fn any_hello(rng: &mut Rng, room: usize) -> Vec<u8> {
    let max_message = pick(
        rng,
        &[(1, 1), (1, 100), (5, MAX_MESSAGE), (1, u32::MAX - 99)],
    );
    let credits = pick(rng, &[(1, 0), (2, 1), (4, PEER_CREDITS), (2, MAX_CREDITS)]);
    let mut bytes = hello(max_message, max_message + rng.u32(20..99), credits);
    let (longer, user) = (rng.u8(..8), rng.u8(..=room as u8 - 32));
    bytes[20] = 4 * u8::from(credits == 0);
    (bytes[5], bytes[6]) = (bytes[5] + longer, user);
    bytes.extend(pattern(rng.u64(..), (longer + user).into()));
    for _ in 0..pick(rng, &[(2, 0), (1, 1), (1, 3)]) {
        damage(rng, &mut bytes, FERRY_HELLO_SIZE as usize);
    }
    // Joins are for the fuzzer of sessions.
    if let Some(features) = bytes.get_mut(20) {
        *features &= !16;
    }
    bytes.truncate(room);
    bytes
}

/// Greets Ferry, as the side that dials or the side that listens, and goes on if the wire is paced.
pub fn session(rng: &mut Rng, provider: Provider, frames: u32) {
    let (io_mode, recv_depth) = match pick(rng, &[(1, 1), (1, 3), (8, 16), (3, 0)]) {
        0 => (FERRY_IO_ZERO_COPY, ZERO_COPY.recv_depth),
        depth => (FERRY_IO_MESSAGES, depth),
    };
    let config = ferry_config {
        max_message: MAX_MESSAGE,
        recv_depth,
        io_mode,
        peer_timeout_ms: 60_000,
        ..SMALL
    };
    let zero_copy = io_mode == FERRY_IO_ZERO_COPY;
    // Such a listener would turn away a stranger on iWARP, and cannot share.
    let peer_dials = !zero_copy && rng.bool();
    let room = if peer_dials {
        FERRY_MAX_DIAL_DATA
    } else {
        FERRY_MAX_ACCEPT_DATA
    };
    let bytes = any_hello(rng, room as usize);
    let verdict = Hello::parse(&provider.padded(&bytes, room));

    let (peer, ferry) = if peer_dials {
        let flags = pick(rng, &[(3, 0), (1, FERRY_SHARED)]);
        let listener = Ferry::listening(short_listen(provider.ip(), config, flags));
        let peer = listener.caller(dial_by_hand(&listener, &bytes));
        if let Err(violation) = verdict {
            assert_eq!(peer.err(), Some(Errno::PERM), "{bytes:x?}");
            listener.status_when(|status| status.turned_away == 1);
            return JUDGED.add("bad hellos", name(violation), 1);
        }
        let peer = peer.unwrap_or_else(|errno| panic!("{errno} for {bytes:x?}"));
        let ferry = listener.accept_from(&peer);
        (peer, ferry)
    } else {
        let listener = listen_by_hand(provider.ip());
        let ferry = listener
            .caller(ferry_dial {
                config,
                ..dial_to(&listener)
            })
            .unwrap();
        let peer = listener.accept_with(answer(0, &bytes)).unwrap();
        if let Err(violation) = verdict {
            expect_cause(&ferry, violation, &bytes);
            return JUDGED.add("bad hellos", name(violation), 1);
        }
        assert_eq!(
            (ferry.outcome(), peer.outcome()),
            (Ok(()), Ok(())),
            "{bytes:x?}"
        );
        (peer, ferry)
    };

    let status = ferry.status();
    let is_paced = |hello: &Hello| !(hello.raw_rules && provider == Provider::Siw);
    let Some(ours) = verdict.ok().flatten().filter(is_paced) else {
        assert_eq!(status.wire, FERRY_WIRE_RAW, "{bytes:x?}");
        return JUDGED.add("sound hellos", "raw", 1);
    };
    let max_message = ours.max_message.min(MAX_MESSAGE);
    let agreed = (status.wire, status.config.max_message, ferry.peers_data());
    assert_eq!(
        agreed,
        (FERRY_WIRE_PACED, max_message, ours.user),
        "{bytes:x?}"
    );
    JUDGED.add("sound hellos", "paced", 1);

    let theirs = Hello::parse(&peer.peers_data()).unwrap().unwrap();
    ferry.set_nonblocking(true);
    let mut talk = Talk {
        rng,
        peer,
        ferry: &ferry,
        inbox: zero_copy.then(|| Inbox::open(&ferry)),
        max_message,
        close_notice: ours.close_notice && theirs.close_notice,
        unpacked: ours.unpacked,
        out: Direction::after_hello(ours.credits),
        back: Direction::after_hello(theirs.credits),
        for_ferry: VecDeque::new(),
        for_peer: VecDeque::new(),
        shut_down: false,
        mutated: 0,
    };
    while !peer_dials && talk.back.control == 0 {
        talk.wait();
    }
    talk.run(frames);
}

#[track_caller]
fn expect_cause(ferry: &Ferry, violation: ferry_violation, bytes: &[u8]) {
    let mut status = ferry.status();
    let failed = becomes_true(|| {
        status = ferry.status();
        status.state == FERRY_STATE_FAILED
    });
    let cause = (failed, status.cause, status.cause_code);
    assert_eq!(
        cause,
        (true, FERRY_CAUSE_PROTOCOL, violation),
        "{bytes:x?} {status:?}"
    );
}

struct Talk<'a> {
    rng: &'a mut Rng,
    peer: Ferry,
    ferry: &'a Ferry,
    /// Where its messages land, if it is a zero-copy connection.
    inbox: Option<Inbox<'a>>,
    max_message: u32,
    close_notice: bool,
    /// The peer takes one record in a frame.
    unpacked: bool,
    /// From the peer to Ferry.
    out: Direction,
    back: Direction,
    /// Messages that are on their way.
    for_ferry: VecDeque<Vec<u8>>,
    for_peer: VecDeque<Vec<u8>>,
    shut_down: bool,
    mutated: u32,
}

impl Talk<'_> {
    fn run(&mut self, frames: u32) {
        for left in (0..frames).rev() {
            self.await_turn();
            let mut frame = self.any_frame(left < 3);
            if one_in(self.rng, 3) {
                // An early end would leave only control frames to send.
                let sound = self.mutant(&frame).and_then(|(_, verdict)| verdict.ok());
                if let Some(mutant) = sound.filter(|mutant| mutant.flags & END == frame.flags & END)
                {
                    self.mutated += u32::from(mutant.bytes() != frame.bytes());
                    frame = mutant;
                }
            }
            self.send(frame);
            self.act_as_ferrys_owner(left < 8);
        }

        self.await_turn();
        let (bytes, violation) = loop {
            let mut frame = self.any_frame(true);
            if self.out.ended && self.rng.bool() {
                frame.messages.push(vec![0]);
            }
            if let Some((bytes, Err(violation))) = self.mutant(&frame) {
                break (bytes, violation);
            }
        };
        self.peer.write(&bytes).unwrap();
        expect_cause(self.ferry, violation, &bytes);
        self.read_messages();
        assert_eq!(
            self.for_ferry.len(),
            0,
            "messages before {bytes:x?} are lost"
        );

        let sound = self.out.data + self.out.control;
        JUDGED.add("sound frames", "generated", (sound - self.mutated).into());
        JUDGED.add("sound frames", "mutated", self.mutated.into());
        JUDGED.add("bad frames", name(violation), 1);
    }

    fn may_send_data(&self) -> bool {
        !self.out.ended && self.out.has_credit(&self.back)
    }

    /// Waits until Ferry has a buffer for any frame of the peer's choice.
    fn await_turn(&mut self) {
        while !self.may_send_data() && self.out.outstanding(&self.back) >= 2 {
            if self.out.outstanding(&self.back) == 2 && self.back.outstanding(&self.out) >= 2 {
                let counters = Counters {
                    control_seen: self.back.control,
                    ..self.out.told
                };
                self.send(Frame {
                    flags: 0,
                    counters,
                    messages: vec![],
                });
            } else {
                self.wait();
            }
        }
    }

    fn any_frame(&mut self, may_end: bool) -> Frame {
        let must_be_data = self.out.outstanding(&self.back) >= 2;
        let is_data = must_be_data || (self.may_send_data() && !one_in(self.rng, 8));
        let (rng, told) = (&mut *self.rng, self.out.told);
        let count = pick(rng, &[(150, 1), (40, 3), (9, 12), (1, MAX_RECORDS)]);
        let count = if self.inbox.is_some() { 1 } else { count };
        let mut room = (MAX_MESSAGE + 4) as usize - 4 * count;
        let message = |_| {
            let most = room.min(self.max_message as usize);
            let any = rng.usize(..=most.min(100));
            let size = pick(rng, &[(1, 0), (1, most), (14, any)]);
            room -= size;
            pattern(rng.u64(..), size)
        };
        let messages = Vec::from_iter((0..count * usize::from(is_data)).map(message));
        let data_seen = rng.u32(told.data_seen..=self.back.data);
        let credits = pick(rng, &[(100, 0), (100, 4), (1, MAX_CREDITS)]);
        let flags = [(PROBE, true), (END, may_end), (READ, self.back.ended)];
        Frame {
            flags: flags
                .iter()
                .filter(|(_, may)| *may && one_in(rng, if may_end { 4 } else { 16 }))
                .map(|(flag, _)| flag)
                .sum(),
            counters: Counters {
                data_limit: told.data_limit.max(data_seen + credits),
                data_seen,
                control_seen: rng.u32(told.control_seen..=self.back.control),
            },
            messages,
        }
    }

    /// Damages `frame`. Returns `None` if the verdict depends on frames still on their way back.
    fn mutant(&mut self, frame: &Frame) -> Option<(Vec<u8>, Result<Frame, ferry_violation>)> {
        let mut bytes = frame.bytes();
        damage(self.rng, &mut bytes, FRAME_HEADER + 4);
        // This peer never closes with data left, so it has no rules for that.
        let closes = self.close_notice && bytes.first().is_some_and(|flags| flags & CLOSED != 0);
        // A zero-copy end that has granted nothing may have room for no more than a header.
        let has_room = self.inbox.is_none() || self.back.told.data_limit > 0;
        if closes || bytes.len() > MAX_MESSAGE as usize * usize::from(has_room) + 20 {
            return None;
        }
        let mutant = match Frame::parse(&bytes, self.max_message) {
            Ok(packed) if packed.messages.len() > 1 && self.inbox.is_some() => {
                return Some((bytes, Err(FERRY_VIOLATION_RECORD)))
            }
            Ok(mutant) => mutant,
            Err(violation) => return Some((bytes, Err(violation))),
        };
        let at_most = Direction {
            data: self.back.data + self.for_peer.len() as u32,
            control: self.out.told.control_seen + 3,
            ended: self.shut_down,
            ..self.back
        };
        let verdict = self.out.check(&mutant, &self.back);
        let certain =
            verdict == self.out.check(&mutant, &at_most) && verdict != Err(FERRY_VIOLATION_OVERRUN);
        certain.then(|| (bytes, verdict.map(|()| mutant)))
    }

    fn send(&mut self, frame: Frame) {
        assert_eq!(self.out.check(&frame, &self.back), Ok(()));
        let sent = self.peer.write(&frame.bytes());
        assert_eq!(sent, Ok(()), "{:?}", self.ferry.status());
        self.out.note(&frame);
        self.for_ferry.extend(frame.messages);
    }

    fn act_as_ferrys_owner(&mut self, may_end: bool) {
        if may_end && one_in(self.rng, 12) {
            self.ferry.shutdown(FERRY_UNTIL_QUEUED).unwrap();
            self.shut_down = true;
        }
        // The peer promises any number of credits, and has buffers for only so many.
        if !self.shut_down && self.for_peer.len() < PEER_CREDITS as usize && one_in(self.rng, 12) {
            let size = self.rng.usize(1..=self.max_message.min(300) as usize);
            let message = pattern(self.rng.u64(..), size);
            match self.ferry.write(&message) {
                Ok(()) => self.for_peer.push_back(message),
                Err(errno) => assert_eq!(errno, Errno::AGAIN, "{:?}", self.ferry.status()),
            }
        }
    }

    /// Waits for news on either side, and takes it.
    fn wait(&mut self) {
        let mut files = [&self.peer, self.ferry].map(|file| PollFd::new(file, PollFlags::IN));
        // After its end, Ferry's side is always readable.
        let watched = if self.for_ferry.is_empty() { 1 } else { 2 };
        let ready = poll(
            &mut files[..watched],
            Some(&Timespec {
                tv_sec: 40,
                tv_nsec: 0,
            }),
        );
        assert_ne!(
            ready,
            Ok(0),
            "stuck: {:?} {:?} {:?}",
            self.out,
            self.back,
            self.ferry.status()
        );
        let [frames, messages] = files.map(|file| !file.revents().is_empty());
        if messages {
            self.read_messages();
            assert_eq!(self.ferry.status().error, 0, "{:?}", self.ferry.status());
        }
        if frames {
            self.read_frames();
        }
    }

    fn read_messages(&mut self) {
        while let Ok(events) = self.ferry.reap(FERRY_DONT_WAIT, 64, 2 * PAGE) {
            let arrivals = events.into_iter().filter_map(|event| match &self.inbox {
                Some(inbox) if event.0.kind == FERRY_EVENT_RECEIVED => {
                    let message = (event.0.error == 0).then(|| inbox.message(&event.0))?;
                    // It fails once the connection has.
                    _ = self.ferry.submit(&[inbox.op(event.0.tag)]);
                    Some(Arrival::Message(message, None))
                }
                _ => Some(Arrival::of(event)),
            });
            for arrival in arrivals {
                let expected = self
                    .for_ferry
                    .pop_front()
                    .map(|bytes| Arrival::Message(bytes, None));
                if expected.is_none() && self.out.ended {
                    return assert_eq!(arrival, Arrival::End);
                }
                assert_eq!(Some(arrival), expected);
            }
        }
    }

    /// Ferry's frames must keep to the same rules.
    fn read_frames(&mut self) {
        let events = self.peer.reap(FERRY_DONT_WAIT, 16, PAGE);
        for (_, bytes) in
            events.unwrap_or_else(|errno| panic!("{errno}: {:?}", self.ferry.status()))
        {
            let frame = Frame::parse(&bytes, self.max_message);
            let frame = frame.and_then(|frame| self.back.check(&frame, &self.out).map(|()| frame));
            let frame = frame.unwrap_or_else(|rule| {
                panic!("{} in {bytes:x?}: {:?}", name(rule), self.ferry.status())
            });
            assert!(frame.messages.len() <= 1 || !self.unpacked, "{bytes:x?}");
            self.back.note(&frame);
            for message in frame.messages {
                assert_eq!(Some(message), self.for_peer.pop_front());
            }
        }
    }
}

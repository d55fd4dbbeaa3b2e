// SPDX-License-Identifier: GPL-2.0

//! The session fuzzer: a hand-made peer sends Ferry acceptances, joins and frames, sound and damaged,
//! until one must end the session. Ferry must do with each just what the rules say.

use std::collections::VecDeque;

use super::tally::Tally;
use super::*;
use crate::fixture::paced_link::*;
use crate::fixture::session_forger::Forger;
use crate::fixture::session_peer::*;
use crate::fixture::session_rules::{self as rules, Broken, Frame, Message, Said};
use crate::fixture::*;

/// Each is counted once the driver has shown that it judged it.
pub static JUDGED: Tally = Tally::new();

/// A hello's `max_message` and features, which are mostly `usual`.
fn any_terms(rng: &mut Rng, usual: u32) -> (u32, u32) {
    let max_message = pick(
        rng,
        &[(1, 1), (1, 255), (4, 256), (1, 261), (9, PEER_MESSAGE)],
    );
    let features = pick(
        rng,
        &[(13, usual), (1, 0), (1, JOIN_BIT), (1, usual ^ JOIN_BIT)],
    );
    (max_message, features | (rng.u32(..) & !31))
}

/// Answers an offer of Ferry's, and goes on if that makes a session.
fn accept(rng: &mut Rng, provider: Provider) -> Option<(SessionPeer, Ferry)> {
    let (listener, ferry) = offered(provider, NARROW);
    let (max_message, features) = any_terms(rng, SESSION_BIT);
    let lens = [(1, rng.usize(..16)), (3, 16), (6, rng.usize(16..=172))];
    let user = pattern(rng.u64(..), pick(rng, &lens));
    let is_session = features & (SESSION_BIT | JOIN_BIT) == SESSION_BIT;
    if is_session && max_message >= 256 && user.len() >= 16 {
        let peer = SessionPeer::accept(listener, max_message, &user);
        assert_eq!(
            (ferry.outcome(), &ferry.peers_data()[..]),
            (Ok(()), &user[16..])
        );
        JUDGED.add("acceptances", "session", 1);
        return Some((peer, ferry));
    }
    let hello = hello_with(max_message, features, &user);
    let _peer = listener.accept_with(answer(0, &hello)).unwrap();
    if is_session {
        assert_eq!(ferry.outcome(), Err(Errno::PROTO), "{hello:x?}");
        JUDGED.add("acceptances", "malformed", 1);
    } else {
        let agreed = (ferry.outcome(), ferry.status().wire, ferry.peers_data());
        assert_eq!(agreed, (Ok(()), FERRY_WIRE_PACED, user), "{hello:x?}");
        JUDGED.add("acceptances", "plain", 1);
    }
    None
}

/// Runs one session, as the side that dials or the side that listens.
pub fn talk(rng: &mut Rng, provider: Provider, frames: u32) {
    let started = match rng.bool() {
        true => Some(SessionPeer::start(provider, true, NARROW)),
        false => accept(rng, provider),
    };
    if let Some((peer, ferry)) = started {
        ferry.set_nonblocking(true);
        let mut forger = Forger::new(peer.max_message);
        forger.ours = peer.ours;
        let mut talk = Talk {
            rng,
            peer,
            ferry,
            forger,
            route: 0,
            for_peer: VecDeque::new(),
            written: 0,
            shut_down: false,
        };
        talk.run(frames);
    }
}

struct Talk<'a> {
    rng: &'a mut Rng,
    peer: SessionPeer,
    ferry: Ferry,
    forger: Forger,
    /// It uses one path at a time, so that it knows in which order Ferry gets its frames.
    route: u32,
    for_peer: VecDeque<Message>,
    /// The length of Ferry's stream.
    written: u64,
    shut_down: bool,
}

impl Talk<'_> {
    fn run(&mut self, frames: u32) {
        let (mut sent, mut mutated) = (0, 0);
        let (bytes, broken) = loop {
            let (is_late, received) = (sent + 4 >= frames, self.forger.expected.received);
            let is_damaged = sent >= frames || one_in(self.rng, 3);
            let Some((bytes, forger, verdict)) = self.any_frame(is_damaged, is_late) else {
                continue;
            };
            // What follows a sound mutant may be bad with no damage of its own.
            if verdict.is_err() && is_damaged && sent < frames {
                continue;
            }
            (self.peer.ours, self.forger) = (forger.ours, forger);
            self.peer.send_bytes(self.route, &bytes);
            if let Err(broken) = verdict {
                break (bytes, broken);
            }
            (sent, mutated) = (sent + 1, mutated + u32::from(is_damaged));
            let route = self.route;
            (self.peer).watch_until("a credit", |peer| peer.paths[&route].is_idle());
            self.act_as_ferrys_owner(is_late);

            // The answer to this frame shows that Ferry has had all before it.
            let now = self.forger.expected.received;
            let asks = bytes[0] & rules::ASK != 0 && now > received;
            if asks && one_in(self.rng, 6) {
                (self.peer).watch_until("an answer", |peer| peer.theirs.ack == now);
                if !self.change_path() {
                    return;
                }
            }
        };
        let what = format!("{broken} in {bytes:x?}");
        let messages = expect_bad_frame(&mut self.peer, &self.ferry, &what);
        assert_eq!(self.forger.expected.messages, messages, "{what}");
        JUDGED.add("sound frames", "generated", (sent - mutated).into());
        JUDGED.add("sound frames", "mutated", mutated.into());
        JUDGED.add("bad frames", broken, 1);
    }

    /// A message, the forger after it, and the verdict. There is none if that depends on frames
    /// still on their way back, or if it would stop a stream early.
    fn any_frame(
        &mut self,
        is_damaged: bool,
        may_end: bool,
    ) -> Option<(Vec<u8>, Forger, Result<(), Broken>)> {
        let size = self.peer.paths[&self.route].max_message;
        let theirs = Said {
            end: self.shut_down.then_some(self.written),
            ..self.peer.theirs
        };
        let frame = self.forger.frame(self.rng, &theirs, size);
        let mut bytes = match is_damaged {
            true => self.forger.damage(self.rng, frame, &theirs),
            false => frame.bytes(),
        };
        if is_damaged && one_in(self.rng, 16) {
            bytes.truncate(self.rng.usize(..bytes.len()));
        }
        let mut forger = self.forger.clone();
        if rules::is_aside(&bytes) {
            return Some((bytes, forger, Ok(())));
        }
        let at_most = Said {
            flags: rules::READ * u8::from(forger.ours.end.is_some()),
            limit: forger.expected.received + u64::from(NARROW_WINDOW),
            sent: self.written,
            ..theirs
        };
        let verdict = forger.judge(&bytes, &theirs);
        let is_certain = verdict == self.forger.clone().judge(&bytes, &at_most);
        let unwanted = rules::CLOSED | rules::FINISHED | (rules::END * u8::from(!may_end));
        let stops = verdict.is_ok() && Frame::parse(&bytes).is_ok_and(|frame| frame.has(unwanted));
        (is_certain && !stops && bytes.len() <= size).then_some((bytes, forger, verdict))
    }

    fn act_as_ferrys_owner(&mut self, may_end: bool) {
        if one_in(self.rng, 4) {
            for message in take_messages(&self.ferry) {
                assert_eq!(Some(message), self.forger.expected.messages.pop_front());
            }
        }
        if may_end && one_in(self.rng, 6) {
            self.ferry.shutdown(FERRY_UNTIL_QUEUED).unwrap();
            self.shut_down = true;
        }
        if !self.shut_down && one_in(self.rng, 8) {
            let size = self.rng.usize(1..=self.peer.max_message as usize);
            let message = (pattern(self.rng.u64(..), size), None);
            match self.ferry.write(&message.0) {
                Ok(()) => {
                    self.written += rules::record(&message).len() as u64;
                    self.for_peer.push_back(message);
                }
                Err(errno) => assert_eq!(errno, Errno::AGAIN, "{:?}", self.ferry.status()),
            }
        }
        for message in self.peer.incoming.messages.drain(..) {
            assert_eq!(Some(message), self.for_peer.pop_front());
        }
    }

    /// Returns whether the session goes on.
    fn change_path(&mut self) -> bool {
        if self.peer.dials {
            self.dial_join();
            return true;
        }
        self.peer.cut(0);
        let (max_message, features) = any_terms(self.rng, SESSION_BIT | JOIN_BIT);
        if features & (SESSION_BIT | JOIN_BIT) == SESSION_BIT | JOIN_BIT && max_message >= 256 {
            wait_until("Ferry joins", || {
                self.peer.answer_join(max_message, features).is_some()
            });
            JUDGED.add("join answers", "path", 1);
            return true;
        }
        wait_until("Ferry gives up", || {
            self.peer.answer_join(max_message, features);
            self.ferry.status().state == FERRY_STATE_FAILED
        });
        let status = self.ferry.status();
        assert_eq!(
            status.cause, FERRY_CAUSE_FORGOTTEN,
            "{max_message} {features:x}"
        );
        assert_eq!(self.forger.expected.messages, take_messages(&self.ferry));
        JUDGED.add("join answers", "forgotten", 1);
        false
    }

    fn dial_join(&mut self) {
        let (rng, peer) = (&mut *self.rng, &mut self.peer);
        let route = pick(rng, &[(2, self.route), (1, 1), (1, 7)]);
        let mut join = rules::join(&peer.token, route, peer.next_attempt(route));
        match rng.u32(..8) {
            0 => join.truncate(rng.usize(..24)),
            1 => join.extend(pattern(rng.u64(..), rng.usize(..=8))),
            2 => mutate(rng, &mut join),
            3 | 4 => mutate(rng, &mut join[16..]),
            _ => {}
        }
        let word = |at: usize| Some(u32::from_le_bytes(*join.get(at..)?.first_chunk()?));
        let expected = match word(16).zip(word(20)) {
            // It would leave no number for the next.
            Some((_, u32::MAX)) => return,
            Some((route @ 0..8, attempt)) if join.starts_with(&peer.token) => (attempt
                >= peer.next_attempt(route))
            .then_some((route, attempt))
            .ok_or(LATER_DIAL),
            _ => Err(UNKNOWN_SESSION),
        };
        let max_message = pick(rng, &[(1, 256), (1, PEER_MESSAGE)]);
        match (try_join(&peer.listener, max_message, &join), expected) {
            (Ok(path), Ok((route, attempt))) => {
                peer.cut(self.route);
                peer.adopt(route, attempt, path);
                self.route = route;
                JUDGED.add("joins", "accepted", 1);
            }
            (Err(heard), Err(reason)) if heard.starts_with(reason) => {
                JUDGED.add("joins", reason, 1)
            }
            (found, _) => panic!("{:?} and not {expected:?} for {join:x?}", found.err()),
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The PSNs of one flow's requests, and the answers to them.
//!
//! A capture may start in the middle of a run and may lack packets. So a strange PSN is only a
//! doubt, and the receiver's answers decide. A *position* is a PSN that does not wrap around.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use super::fault::{hex, Fault, Reaction, Tallies, Weight, When};
use super::nak::{self, Answer};
use super::transport::{Packet, Service, Verb};

/// No sender has more packets in flight, so a longer jump starts a new run.
const WINDOW: i64 = 1 << 16;
/// How far a sender that has missed an ACK may go back before the start of a capture.
const USUAL_WINDOW: i64 = 1024;
/// Longer than the usual ACK timeouts.
const PATIENCE: Duration = Duration::from_secs(2);
/// Recent packets whose fingerprints are kept, besides a run's first.
const RECENT: usize = 64;

pub const RESTART_FIX: &str = "the sender has started again, and the receiver has not; reset and \
                               connect both ends together, as `ferry capture --keep` does";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Next,
    /// The packet before it was not seen.
    Jump,
    Again,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Behind,
    Ahead,
    Restarted,
    NeverResent,
}

/// A PSN that is not the one that the receiver should be waiting for.
#[derive(Clone, Copy)]
struct Doubt {
    kind: Kind,
    seen: i64,
    wanted: i64,
    when: When,
    /// An answer has borne it out.
    is_confirmed: bool,
}

/// The requests from one start of the sender to the next.
pub struct Run {
    is_reliable: bool,
    sent: Range<i64>,
    /// How much further a READ of an unknown MTU may have moved the PSN.
    slack: i64,
    began: When,
    latest: i64,
    /// The first packet's, and then those of recent ones by their positions.
    fingerprints: Box<[(i64, u32); 1 + RECENT]>,
    /// The end of what has been acknowledged, and when that last moved.
    acknowledged: Option<(i64, Duration)>,
    /// About the first packet.
    start: Option<Doubt>,
    /// About a later one.
    hole: Option<Doubt>,
    /// The last RNR NAK's position and timer, and the first of those for that position.
    not_ready: Option<(i64, u8, When)>,
    has_served_after_wait: bool,
    retry: Option<Retry>,
    /// The first request that asked for an answer.
    asked: Option<When>,
    is_answered: bool,
}

/// The sender has gone back to one position, and has had no news since.
#[derive(Clone, Copy)]
struct Retry {
    position: i64,
    times: u32,
    /// Of what had been sent.
    end: i64,
    when: When,
}

fn psn(position: i64) -> u32 {
    (position & 0xff_ffff) as u32
}

/// The position with that PSN that is nearest to `near`.
fn locate(wire_psn: u32, near: i64) -> i64 {
    near + i64::from((wire_psn.wrapping_sub(psn(near)) << 8) as i32 >> 8)
}

/// How many PSNs a request takes.
fn width(packet: &Packet, mtu: Option<usize>) -> RangeInclusive<i64> {
    let length = packet
        .reach
        .filter(|_| packet.verb == Verb::Read)
        .map_or(0, |reach| reach.length);
    let packets = |mtu: usize| u64::from(length).div_ceil(mtu.max(1) as u64).max(1) as i64;
    packets(mtu.unwrap_or(4096))..=packets(mtu.unwrap_or(256))
}

impl Doubt {
    fn new(seen: i64, wanted: i64, when: When) -> Self {
        Self {
            kind: if seen < wanted {
                Kind::Behind
            } else {
                Kind::Ahead
            },
            is_confirmed: false,
            seen,
            wanted,
            when,
        }
    }

    fn tell(self, tallies: &mut Tallies) {
        let (seen, wanted) = (hex(psn(self.seen)), hex(psn(self.wanted)));
        let (what, fix) = match self.kind {
            Kind::Behind => (
                "behind",
                "the receiver takes these packets for duplicates, and discards their data; give \
                 both ends the same first PSN",
            ),
            Kind::Ahead => (
                "ahead",
                "give both ends the same first PSN, and add 1 for each packet; in the middle of \
                 a run, packets were lost or are not in the capture",
            ),
            Kind::Restarted => ("restarted", RESTART_FIX),
            Kind::NeverResent => (
                "never resent",
                "after a NAK, the sender must go back to the PSN in it; use UC for a device that \
                 cannot",
            ),
        };
        let message = format!("PSN is {seen}; the receiver expects {wanted} ({what})");
        let fault = Fault::new("PSN", seen, wanted, fix).saying(message);
        // After a packet that was dropped, the next ones look like this.
        let fault = match self.kind {
            Kind::NeverResent => fault.weighing(Weight::Symptom(Reaction::Drop)),
            _ => fault,
        };
        tallies.add(fault, self.when);
    }
}

impl Run {
    /// `expected` is the receiver's PSN, and the time at which it was that.
    pub fn new(first: &Packet, when: When, expected: Option<(u32, Duration)>) -> Self {
        let (position, is_reliable) = (first.bth.psn.into(), first.bth.service() == Service::Rc);
        let start = expected.and_then(|(expected, since)| {
            let wanted = locate(expected, position);
            // An older packet is behind because it was taken. UC starts anew with each message.
            let is_wrong = position > wanted || (position < wanted && when.time >= since);
            (is_wrong && is_reliable).then(|| Doubt::new(position, wanted, when))
        });
        Self {
            sent: position..position,
            slack: 0,
            began: when,
            latest: position - 1,
            fingerprints: Box::new([(position, first.fingerprint); 1 + RECENT]),
            acknowledged: None,
            hole: None,
            not_ready: None,
            has_served_after_wait: false,
            retry: None,
            asked: None,
            is_answered: false,
            is_reliable,
            start,
        }
    }

    /// Whether it has had ACKs, and is not sending the same again.
    pub fn goes_on(&self) -> bool {
        self.acknowledged.is_some() && self.retry.is_none_or(|retry| retry.end < self.sent.end)
    }

    fn is_open(&self, position: i64) -> bool {
        self.acknowledged.is_none_or(|(end, _)| position >= end)
    }

    /// Whether that PSN has been sent, and has had no ACK.
    pub fn awaits(&self, wire_psn: u32) -> bool {
        self.distance(wire_psn) == Some(0) && self.is_open(locate(wire_psn, self.sent.end))
    }

    /// How far that PSN is from all that was sent; 0 within it.
    pub fn distance(&self, wire_psn: u32) -> Option<i64> {
        let position = locate(wire_psn, self.sent.end);
        let nearest = position.clamp(self.sent.start, self.sent.end + self.slack - 1);
        self.is_reliable.then_some((position - nearest).abs())
    }

    /// Returns the packet's position too.
    pub fn request(
        &mut self,
        packet: &Packet,
        mtu: Option<usize>,
        when: When,
        tallies: &mut Tallies,
    ) -> (Order, i64) {
        let mut position = locate(packet.bth.psn, self.sent.end);
        let is_awaited = self.fill_hole(position, tallies);
        let mut order = match position - self.sent.end {
            _ if self.sent.is_empty() => Order::Jump,
            ..0 => Order::Again,
            ahead if ahead <= self.slack => Order::Next,
            _ => Order::Jump,
        };
        if !is_awaited && self.is_restart(position, packet.fingerprint, when) {
            self.restart(packet, when, tallies);
            (order, position) = (Order::Jump, self.sent.start);
        } else if position > self.sent.end + self.slack {
            // A sender that is behind would have sent those between.
            self.start
                .take_if(|doubt| doubt.kind == Kind::Behind && doubt.wanted == position);
            let gap = Doubt::new(position, self.sent.end, when);
            match self.is_reliable {
                true => self.hole = self.hole.or(Some(gap)),
                false => gap.tell(tallies),
            }
        } else if position <= self.latest {
            self.go_back(position, when, tallies);
        }
        if order != Order::Again {
            let width = width(packet, mtu);
            (self.sent.end, self.slack) = (position + width.start(), width.end() - width.start());
            self.fingerprints[1 + psn(position) as usize % RECENT] = (position, packet.fingerprint);
        }
        self.sent.start = self.sent.start.min(position);
        self.latest = position;
        if packet.bth.wants_ack || matches!(packet.verb, Verb::Read | Verb::Atomic) {
            self.asked.get_or_insert(when);
        }
        (order, position)
    }

    /// Returns whether the receiver has been waiting for this packet.
    fn fill_hole(&mut self, position: i64, tallies: &mut Tallies) -> bool {
        let is_it = |doubt: &mut Doubt| doubt.wanted == position && doubt.seen > position;
        let (start, hole) = (self.start.take_if(is_it), self.hole.take_if(is_it));
        if let Some(lost) = start.or(hole).filter(|doubt| doubt.is_confirmed) {
            tallies.add(nak::sequence_error(psn(position)), lost.when);
        }
        if let Some(open) = self.hole.as_mut().filter(|hole| hole.is_confirmed) {
            open.kind = Kind::NeverResent;
        }
        start.or(hole).is_some()
    }

    fn is_restart(&self, position: i64, fingerprint: u32, when: When) -> bool {
        let differs = |&(at, old): &(i64, u32)| at == position && old != fingerprint;
        let was_settled = |(end, time): (i64, Duration)| {
            let is_old = position < self.sent.start - USUAL_WINDOW
                || when.time.saturating_sub(time) >= PATIENCE;
            position < end && is_old && self.retry.is_none()
        };
        if position >= self.sent.end {
            return position > self.sent.end + self.slack + WINDOW;
        }
        !self.is_reliable
            || position < self.sent.end - WINDOW
            || self.fingerprints.iter().any(differs)
            || self.acknowledged.is_some_and(was_settled)
    }

    fn restart(&mut self, packet: &Packet, when: When, tallies: &mut Tallies) {
        let (seen, has_given_up) = (
            packet.bth.psn.into(),
            !self.is_answered && self.retry.is_some(),
        );
        let wanted = locate(psn(self.sent.end), seen);
        std::mem::replace(self, Self::new(packet, when, None)).end(when, false, tallies);
        tallies.forget_positions();
        if !self.is_reliable {
            let fix = "UC takes that, but cannot count what was lost meanwhile";
            let fault = Fault::new("PSN", hex(psn(seen)), hex(psn(wanted)), fix);
            let message = format!("{} (restarted)", fault.message);
            tallies.add(fault.saying(message).weighing(Weight::Remark), when);
        } else if !has_given_up {
            self.start = Some(Doubt {
                kind: Kind::Restarted,
                ..Doubt::new(seen, wanted, when)
            });
        }
    }

    fn go_back(&mut self, position: i64, when: When, tallies: &mut Tallies) {
        let earlier = self.retry.filter(|retry| retry.position == position);
        self.retry = Some(Retry {
            times: earlier.map_or(1, |retry| retry.times.saturating_add(1)),
            when: earlier.map_or(when, |retry| retry.when),
            end: self.sent.end,
            position,
        });
        tallies.forget_positions();
    }

    /// Another queue pair's answers come now. The earlier ones were an old run's, or not for it.
    pub fn forget_doubts(&mut self) {
        (self.start, self.retry) = (None, None);
        self.hole.take_if(|hole| hole.is_confirmed);
    }

    pub fn answer(&mut self, answer: Answer, wire_psn: u32, when: When, tallies: &mut Tallies) {
        let position = locate(wire_psn, self.sent.end);
        // An ACK that was not asked for comes only for a duplicate.
        let is_news = self.is_open(position) && self.asked.is_some();
        self.is_answered = true;
        self.retry.take_if(|_| is_news);
        match answer {
            Answer::Ack => self.acknowledge(position, when, tallies),
            Answer::NotReady(timer) => {
                let first = self.not_ready.filter(|&(at, ..)| at == position);
                self.not_ready = Some((position, timer, first.map_or(when, |(.., when)| when)));
                self.start
                    .take_if(|doubt| doubt.kind != Kind::Behind && !doubt.is_confirmed);
                tallies.add(nak::not_ready(timer, wire_psn, true), when);
            }
            // rxe says this of the packets that follow one that found no receive.
            Answer::Sequence if self.not_ready.is_some_and(|(at, ..)| at == position) => {}
            Answer::Sequence => self.miss(position, when),
            Answer::Fatal(syndrome) => tallies.add(nak::fatal(syndrome, wire_psn), when),
        }
    }

    /// The receiver says that it waits for `wanted`.
    fn miss(&mut self, wanted: i64, when: When) {
        let (slot, doubt) = if self.sent.contains(&wanted) {
            self.start
                .take_if(|doubt| doubt.kind != Kind::Behind && !doubt.is_confirmed);
            let gap = self.hole.filter(|hole| hole.wanted == wanted);
            let seen = self.latest.max(wanted + 1);
            (
                &mut self.hole,
                gap.unwrap_or(Doubt::new(seen, wanted, when)),
            )
        } else {
            let doubt = Doubt::new(self.sent.start, wanted, self.began);
            let kind = self.start.map_or(doubt.kind, |start| start.kind);
            (&mut self.start, Doubt { kind, ..doubt })
        };
        *slot = Some(Doubt {
            is_confirmed: true,
            ..doubt
        });
    }

    fn acknowledge(&mut self, position: i64, when: When, tallies: &mut Tallies) {
        let is_beyond = position >= self.sent.end + self.slack;
        // A duplicate is answered with the last PSN that was taken.
        match &mut self.start {
            Some(doubt) if doubt.seen < doubt.wanted && doubt.wanted == position + 1 => {
                doubt.is_confirmed = true;
                return;
            }
            // It takes what we have not seen yet, so the capture has its directions out of step.
            Some(doubt) if is_beyond && doubt.kind == Kind::Behind && doubt.is_confirmed => {
                self.start = None;
            }
            None if is_beyond && self.acknowledged.is_none() => {
                let doubt = Doubt::new(self.sent.start, position + 1, self.began);
                self.start = Some(Doubt {
                    is_confirmed: true,
                    ..doubt
                });
                return;
            }
            _ if is_beyond || position < self.sent.start => return,
            _ => {}
        }
        // One that was just behind has caught up, and has lost its first packets on the way.
        self.start.take_if(|doubt| match doubt.kind {
            Kind::Behind => doubt.wanted - doubt.seen > WINDOW,
            _ => !doubt.is_confirmed || doubt.seen > doubt.wanted,
        });
        match self.hole.take_if(|hole| hole.wanted <= position) {
            Some(lost) if lost.is_confirmed => {
                tallies.add(nak::sequence_error(psn(lost.wanted)), lost.when);
            }
            Some(unseen) => {
                let fix = "the receiver has them, so capture with a larger buffer";
                let (seen, wanted) = (hex(psn(unseen.seen)), hex(psn(unseen.wanted)));
                let message = format!("the capture lacks packets from PSN {wanted} on");
                let fault = Fault::new("capture", seen, wanted, fix).saying(message);
                tallies.add(fault.weighing(Weight::Remark), unseen.when);
            }
            None => {}
        }
        if self.is_open(position) {
            self.acknowledged = Some((position + 1, when.time));
            self.has_served_after_wait |= self.not_ready.is_some_and(|(at, ..)| at <= position);
            tallies.accept(position + 1);
        }
    }

    /// Tells what is still open at `last`. With `hears_answers`, the capture has both directions.
    pub fn end(self, last: When, hears_answers: bool, tallies: &mut Tallies) {
        let has_waited = |since: When| last.time.saturating_sub(since.time) >= PATIENCE / 2;
        if let Some(doubt) = self.start.or(self.hole) {
            return doubt.tell(tallies);
        }
        if let Some((at, timer, since)) = self.not_ready.filter(|&(at, ..)| self.is_open(at)) {
            if !self.has_served_after_wait || has_waited(since) {
                tallies.remove(|fault| fault.field == "NAK" && fault.weight == Weight::Remark);
                tallies.add(nak::not_ready(timer, psn(at), false), since);
            }
            return;
        }
        let is_stuck = |retry: &Retry| match self.is_answered && self.asked.is_some() {
            true => retry.times > 1,
            false => retry.end == self.sent.end,
        };
        let unanswered = self.asked.filter(|_| hears_answers && !self.is_answered);
        let (position, when) = match (self.retry.filter(is_stuck), unanswered) {
            (Some(retry), _) => (retry.position, retry.when),
            (None, Some(asked)) if self.is_reliable && has_waited(asked) => {
                (self.sent.start, asked)
            }
            _ => return,
        };
        let fault = self.silence(hex(psn(position)), self.is_open(position));
        tallies.add(fault.weighing(Weight::Symptom(Reaction::Drop)), when);
    }

    fn silence(&self, psn: String, is_open: bool) -> Fault {
        if self.asked.is_none() {
            return Fault::new(
                "AckReq",
                0,
                1,
                "set that bit in the last packet of each message",
            );
        }
        let (seen, message, fix) = match is_open {
            true => (
                "none",
                format!("PSN {psn} is never acknowledged"),
                "the receiver does not get these packets, or drops them; check its own address, \
                 QPN and PSN, what it was told of the sender, and any firewall on UDP port 4791",
            ),
            false => (
                "ignored",
                format!("PSN {psn} is sent again and again, although it is acknowledged"),
                "the sender does not get the ACKs, or drops them; check the receiver's record of \
                 the sender's QPN, address and MAC",
            ),
        };
        Fault::new("ACK", seen, format!("an ACK of PSN {psn}"), fix).saying(message)
    }
}

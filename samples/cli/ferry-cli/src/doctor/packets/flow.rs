// SPDX-License-Identifier: GPL-2.0

//! The packets from one address to one queue pair, and what is wrong with them.

use std::rc::Rc;
use std::time::Duration;

use super::fault::{Excuse, Fault, Reaction, Tallies, Weight, When};
use super::known::Known;
use super::message::{self, is_mtu, Progress};
use super::sequence::{Order, Run, RESTART_FIX};
use super::target::{Route, Target, STATE};
use super::transport::{Packet, Part, Service};

#[derive(Default)]
pub struct Flow {
    /// Its receiver, if it has every address right.
    pub target: Option<Rc<Target>>,
    /// Else the one that it may be meant for, as of a version of what is known.
    pub suspect: Option<(u64, Option<Rc<Target>>)>,
    pub service: Option<Service>,
    pub run: Option<Run>,
    progress: Progress,
    /// The length of its full packets.
    mtu: Option<usize>,
    /// The flow whose requests it answers.
    pub answers: Option<Route>,
    /// The flow that last answered its own.
    pub answered_by: Option<Route>,
    pub tallies: Tallies,
}

impl Flow {
    pub fn aim_at(&mut self, target: Option<Rc<Target>>, known: &Known) {
        let epoch = |target: &Option<Rc<Target>>| target.as_ref().map(|target| target.epoch);
        let state = |target: &Option<Rc<Target>>| target.as_ref().map(|it| it.down.is_some());
        if self.target.is_some() && epoch(&self.target) != epoch(&target) {
            (self.answers, self.answered_by) = (None, None);
            self.end_run(When::default(), false, known);
        } else if state(&self.target) != state(&target) {
            // It came before we knew of its connection, or before that was up.
            self.tallies
                .remove(|fault| fault.excuse == Excuse::Foreign || fault.field == STATE);
        }
        self.target = target;
    }

    pub fn end_run(&mut self, last: When, hears_answers: bool, known: &Known) {
        if let Some(run) = self.run.take() {
            run.end(last, hears_answers, &mut self.tallies);
        }
        // Our own end may have started again too, between two looks at the driver.
        if self
            .target
            .as_ref()
            .is_some_and(|it| it.is_fed_by_us || known.was_reset(it))
        {
            self.tallies.remove(|fault| fault.fix == RESTART_FIX);
        }
    }

    /// Adds a packet, which has had `faults` so far.
    pub fn take(&mut self, packet: &Packet, when: When, mut faults: Vec<Fault>, known: &mut Known) {
        // The lengths of a damaged packet mean little.
        let is_intact = faults.iter().all(|fault| fault.excuse != Excuse::None);
        let agreed = self
            .target
            .as_ref()
            .and_then(|target| target.mtu)
            .or(known.mtu);
        let place =
            (!packet.verb.is_answer()).then(|| self.follow(packet, agreed.or(self.mtu), when));
        // Only now, since a new run forgets the last one's.
        let mtu = agreed.or(self.mtu);
        let wrong_length = message::check_length(packet, mtu).filter(|_| is_intact);
        let is_sound = is_intact && wrong_length.is_none();
        faults.extend(wrong_length);
        if matches!(packet.part, Part::First | Part::Middle) && is_mtu(packet.padded) {
            self.mtu = Some(packet.padded);
        }

        if let Some((order, _)) = place {
            if order != Order::Again {
                faults.extend(
                    self.progress
                        .advance(packet, is_sound)
                        .filter(|_| is_intact),
                );
            }
            faults.extend(self.check_reach(packet, known).filter(|_| is_intact));
        }
        for fault in faults {
            self.tallies
                .add_of_request(fault, when, place.map(|(_, position)| position));
        }
    }

    fn follow(&mut self, packet: &Packet, mtu: Option<usize>, when: When) -> (Order, i64) {
        let target = self.target.as_deref();
        let expected = target.and_then(|target| Some((target.psn?, target.since)));
        // Without an ACK to set us right, the driver's PSN may be from within a message.
        let is_start = |(psn, since): (u32, Duration)| {
            psn == packet.bth.psn && (since.is_zero() || packet.bth.service() == Service::Rc)
        };
        let is_at_start = self.run.is_none() && expected.is_some_and(is_start);
        let run = self
            .run
            .get_or_insert_with(|| Run::new(packet, when, expected));
        let (order, position) = run.request(packet, mtu, when, &mut self.tallies);
        if order == Order::Jump {
            self.progress = if is_at_start {
                Progress::AtStart
            } else {
                Progress::Unknown
            };
            self.mtu = None;
        }
        (order, position)
    }

    fn check_reach(&self, packet: &Packet, known: &mut Known) -> Option<Fault> {
        let (target, reach) = (self.target.as_deref()?, packet.reach?);
        let check = |known: &Known| message::check_reach(packet.verb, reach, known.grants(target)?);
        check(known)?;
        known.refresh();
        check(known)
    }

    /// Drops the symptoms of what has a cause. `has_spoilt_answers` is such a cause.
    pub fn keep_causes(&mut self, has_spoilt_answers: bool) {
        for reaction in [
            Reaction::Drop,
            Reaction::InvalidRequest,
            Reaction::AccessError,
        ] {
            let is_silence = reaction == Reaction::Drop;
            // Whatever stops a receiver leaves the later packets without an answer.
            let is_explained = self
                .tallies
                .list
                .iter()
                .any(|tally| match tally.fault.weight {
                    Weight::Cause(cause) => cause == reaction || is_silence,
                    Weight::Symptom(other) => is_silence && other != reaction,
                    Weight::Remark => false,
                });
            if is_explained || (is_silence && has_spoilt_answers) {
                self.tallies
                    .remove(|fault| fault.weight == Weight::Symptom(reaction));
            }
        }
    }
}

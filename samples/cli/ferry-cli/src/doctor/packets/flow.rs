// SPDX-License-Identifier: GPL-2.0

//! The packets from one address to one queue pair, and what is wrong with them.

use std::rc::Rc;

use super::fault::{Excuse, Fault, Reaction, Tallies, Weight, When};
use super::known::Known;
use super::message::{self, Progress, MTUS};
use super::sequence::{Order, Run};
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
    pub fn aim_at(&mut self, target: Rc<Target>) {
        if self
            .target
            .as_ref()
            .is_some_and(|old| Rc::ptr_eq(old, &target))
        {
            return;
        }
        // It came before we knew of its connection, or before that was up.
        let is_up = target.down.is_none();
        self.tallies
            .remove(|fault| fault.excuse == Excuse::Foreign || is_up && fault.field == STATE);
        if self
            .target
            .as_ref()
            .is_some_and(|old| old.epoch != target.epoch)
        {
            self.end_run(When::default(), false, true);
        }
        self.target = Some(target);
    }

    pub fn end_run(&mut self, last: When, hears_answers: bool, is_reset: bool) {
        if let Some(mut run) = self.run.take() {
            if is_reset {
                run.excuse_restart();
            }
            run.end(last, hears_answers, &mut self.tallies);
        }
    }

    /// Adds a packet, which has had `faults` so far.
    pub fn take(&mut self, packet: &Packet, when: When, mut faults: Vec<Fault>, known: &mut Known) {
        // The lengths of a damaged packet mean little.
        let is_intact = faults.iter().all(|fault| fault.excuse != Excuse::None);
        let mtu = self
            .target
            .as_ref()
            .and_then(|target| target.mtu)
            .or(self.mtu);
        let wrong_length = message::check_length(packet, mtu).filter(|_| is_intact);
        let is_sound = is_intact && wrong_length.is_none();
        faults.extend(wrong_length);
        if matches!(packet.part, Part::First | Part::Middle) && MTUS.contains(&packet.padded) {
            self.mtu = Some(packet.padded);
        }

        let mut position = None;
        if !packet.verb.is_answer() {
            let (order, at) = self.follow(packet, mtu, when);
            if order != Order::Again {
                faults.extend(
                    self.progress
                        .advance(packet, is_sound)
                        .filter(|_| is_intact),
                );
            }
            faults.extend(self.check_reach(packet, known).filter(|_| is_intact));
            position = Some(at);
        }
        for fault in faults {
            self.tallies.add_of_request(fault, when, position);
        }
    }

    fn follow(&mut self, packet: &Packet, mtu: Option<usize>, when: When) -> (Order, i64) {
        let target = self.target.as_deref();
        let expected = target.and_then(|target| Some((target.psn?, target.since)));
        // Without an ACK to set us right, the driver's PSN may be from within a message.
        let is_start = |(psn, since): (u32, std::time::Duration)| {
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

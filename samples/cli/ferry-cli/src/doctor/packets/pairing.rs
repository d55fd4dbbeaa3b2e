// SPDX-License-Identifier: GPL-2.0

//! All flows, and which of them answers which.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::fault::{Excuse, Reaction, Weight, When};
use super::flow::Flow;
use super::known::Known;
use super::nak::Answer;
use super::sequence::Run;
use super::target::Route;
use super::transport::Service;

/// How far from all requests an ACK may be, and still be taken for their answer.
const NEAR: i64 = 1 << 16;

#[derive(Default)]
pub struct Flows(pub BTreeMap<Route, Flow>);

impl Flows {
    pub fn at(&mut self, route: Route) -> &mut Flow {
        self.0.entry(route).or_default()
    }

    /// The flows between the same two addresses, in the other direction.
    fn opposite(&self, route: Route) -> impl Iterator<Item = (&Route, &Flow)> {
        self.0.range(route.back_to(0)..=route.back_to(u32::MAX))
    }

    fn run(&self, route: Option<Route>) -> Option<&Run> {
        self.0.get(&route?)?.run.as_ref()
    }

    /// No packet names its sender's queue pair, so without a connection only the PSN can tell.
    fn requester(&self, route: Route, answer: Answer, psn: u32) -> Option<Route> {
        let flow = self.0.get(&route)?;
        let target = flow.target.as_ref().filter(|target| target.until.is_none());
        if let Some(qpn) = target.and_then(|target| target.sender_qpn) {
            return Some(route.back_to(qpn));
        }
        let paired = self.run(flow.answers);
        if paired.is_some_and(|run| run.awaits(psn)) {
            return flow.answers;
        }
        // A device with a fixed QPN gets the answers of one run after another.
        let is_lost = paired
            .and_then(|run| run.distance(psn))
            .is_none_or(|far| far >= NEAR);
        let candidates = self.opposite(route).filter_map(|(other, flow)| {
            let (run, is_free) = (flow.run.as_ref()?, flow.answered_by.is_none());
            let distance = run.distance(psn)?;
            let is_near = distance == 0 || is_free && (distance < NEAR || answer != Answer::Ack);
            let fits = (is_free && run.awaits(psn)) || (is_lost && is_near);
            fits.then_some((distance, !is_free, flow.target.is_some(), *other))
        });
        candidates.min().map(|(.., other)| other).or(flow.answers)
    }

    pub fn pass_answer(&mut self, route: Route, answer: Answer, psn: u32, when: When) {
        let requester = self.requester(route, answer, psn);
        match requester.and_then(|requester| self.0.get_mut(&requester)) {
            Some(Flow {
                run: Some(run),
                tallies,
                answered_by,
                ..
            }) => {
                if answered_by
                    .replace(route)
                    .is_some_and(|earlier| earlier != route)
                {
                    run.forget_doubts();
                }
                run.answer(answer, psn, when, tallies);
                self.at(route).answers = requester;
            }
            // The capture has only this direction, or began after the request.
            _ => {
                if let Some(fault) = answer.alone(psn) {
                    self.at(route).tallies.add(fault, when);
                }
            }
        }
    }

    /// Whether a flow of no known connection is part of a conversation that works.
    fn is_foreign(&self, route: Route, flow: &Flow) -> bool {
        let is_unknown = |other: &Flow| flow.service == other.service && other.target.is_none();
        let answered = flow.answers.and_then(|other| self.0.get(&other));
        match flow.service {
            Some(Service::Uc) => self.opposite(route).any(|(_, other)| is_unknown(other)),
            _ if flow.answered_by.is_some() => true,
            // Answers alone are wrong only if they are for a known connection's requests.
            _ => answered.map_or(flow.run.is_none(), is_unknown),
        }
    }

    /// Leaves each flow the faults that stand. `is_heard` says whether the capture has what an
    /// address sends. Returns how many flows could have had answers that it lacks.
    pub fn settle(&mut self, last: When, known: &Known, is_heard: impl Fn(IpAddr) -> bool) -> u64 {
        let routes: Vec<_> = self.0.keys().copied().collect();
        for &route in &routes {
            let flow = &self.0[&route];
            let is_foreign = self.is_foreign(route, flow);
            // Nobody acknowledges an answer, but its receiver goes on.
            let is_taken = flow.run.is_none() && self.run(flow.answers).is_some_and(Run::goes_on);
            self.at(route).tallies.remove(|fault| match fault.excuse {
                Excuse::Foreign => is_foreign,
                Excuse::Accepted => is_taken,
                Excuse::None => false,
            });
        }
        let mut one_way = 0;
        for (route, flow) in &mut self.0 {
            let is_heard = is_heard(route.destination);
            one_way += u64::from(!is_heard && flow.service == Some(Service::Rc));
            flow.end_run(last, is_heard, known);
        }
        for &route in &routes {
            let is_spoilt = |(_, other): (_, &Flow)| {
                other.answers == Some(route) && other.tallies.has(Weight::Cause(Reaction::Drop))
            };
            let has_spoilt_answers = self.opposite(route).any(is_spoilt);
            self.at(route).keep_causes(has_spoilt_answers);
        }
        one_way
    }
}

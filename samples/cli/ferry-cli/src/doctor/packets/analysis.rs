// SPDX-License-Identifier: GPL-2.0

//! Sorts frames into flows, pairs each flow with its answers, and sums up.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::fault::{hex, Excuse, Fault, Reaction, Weight, When};
use super::flow::Flow;
use super::frame::{Content, Datagram, Frame};
use super::icrc;
use super::known::Known;
use super::nak::Answer;
use super::neighbours::Neighbours;
use super::target::Route;
use super::transport::{too_short, Bth, Packet, Service, BTH};

/// Packets of further flows are only counted.
pub const MAX_FLOWS: usize = 4096;
/// How far from all requests an ACK may be, and still be taken for their answer.
const NEAR: i64 = 1 << 16;

#[derive(Default)]
pub struct Counts {
    pub frames: u64,
    pub roce: u64,
    /// Those of RC or UC that are of no known connection.
    pub unknown: u64,
    /// Those whose ends the capture lacks.
    pub cut: u64,
    /// Those past [`MAX_FLOWS`].
    pub unchecked: u64,
    /// Those with a key that nothing could be held against.
    pub unchecked_keys: u64,
}

pub struct Finding {
    pub fault: Fault,
    pub count: u64,
    pub first: When,
    pub source: IpAddr,
    pub destination: IpAddr,
}

pub struct Analysis {
    pub known: Known,
    flows: BTreeMap<Route, Flow>,
    neighbours: Neighbours,
    counts: Counts,
    latest: When,
}

impl Analysis {
    pub fn new(known: Known) -> Self {
        Self {
            known,
            flows: BTreeMap::new(),
            neighbours: Neighbours::default(),
            counts: Counts::default(),
            latest: When::default(),
        }
    }

    pub fn take(&mut self, frame: &Frame) {
        self.counts.frames += 1;
        self.latest = When {
            frame: self.counts.frames,
            time: frame.time,
        };
        match frame.content() {
            Some(Content::Question(asker, wanted)) => {
                self.neighbours
                    .ask(asker, wanted, self.latest, &self.known.addresses);
            }
            Some(Content::Answer(owner)) => self.neighbours.answer(owner),
            Some(Content::Datagram(datagram)) => self.take_datagram(&datagram),
            None => {}
        }
    }

    fn take_datagram(&mut self, datagram: &Datagram) {
        let (bytes, when) = (&datagram.bytes[datagram.start..], self.latest);
        let (bth, (source, destination)) = (Bth::parse(bytes), datagram.network.addresses());
        let route = Route {
            source,
            destination,
            qpn: bth.map_or(0, |bth| bth.qpn),
        };
        let mut target = self.known.end_of(route, when.time);
        let is_for_target = bth
            .zip(target.as_ref())
            .is_some_and(|(bth, to)| bth.pkey == to.pkey);
        if !(datagram.is_to_roce_port() || is_for_target || datagram.has_icrc()) {
            return;
        }
        self.counts.roce += 1;
        self.neighbours.see_roce(source, destination);
        let is_new = !self.flows.contains_key(&route);
        if is_new && self.flows.len() == MAX_FLOWS {
            self.counts.unchecked += 1;
            return;
        }
        if target
            .as_ref()
            .map_or(is_new, |target| target.down.is_some())
        {
            self.known.refresh();
            target = self.known.end_of(route, when.time);
        }

        let (flow, mut faults) = (self.flows.entry(route).or_default(), Vec::new());
        let length = datagram.check(&mut faults);
        self.counts.cut += u64::from(bytes.len() < length);
        if let Some(target) = target {
            flow.aim_at(target);
        }
        let packet = match bth {
            _ if length < BTH + icrc::LENGTH && faults.is_empty() => {
                Err(too_short(length, BTH + icrc::LENGTH).into())
            }
            Some(bth) => {
                self.check_header(route, datagram, &bth, &mut faults);
                match bth.service() {
                    Service::Rc | Service::Uc => Packet::parse(bth, bytes, length),
                    _ => Ok(None),
                }
            }
            None => Ok(None),
        };
        let flow = self.flows.entry(route).or_default();
        let Ok(Some(packet)) = packet else {
            let unparsed = packet
                .err()
                .filter(|_| faults.iter().all(|it| it.excuse != Excuse::None));
            faults.extend(unparsed.map(|fault| *fault));
            return faults
                .into_iter()
                .for_each(|fault| flow.tallies.add(fault, when));
        };
        flow.service = Some(packet.bth.service());
        flow.take(&packet, when, faults, &mut self.known);
        match &flow.target {
            Some(target) => {
                let has_key = packet.reach.is_some_and(|reach| reach.length > 0);
                let is_unchecked = !target.is_fed_by_us && self.known.grants(target).is_none();
                self.counts.unchecked_keys += u64::from(has_key && is_unchecked);
            }
            None => self.counts.unknown += 1,
        }
        if packet.verb.is_answer() {
            self.pass_answer(
                route,
                packet.syndrome.map_or(Answer::Ack, Answer::from),
                packet.bth.psn,
            );
        }
    }

    fn check_header(
        &mut self,
        route: Route,
        datagram: &Datagram,
        bth: &Bth,
        faults: &mut Vec<Fault>,
    ) {
        if bth.version != 0 {
            let fix = "clear the low 4 bits of the BTH's second byte";
            faults.push(Fault::new("BTH version", bth.version, 0, fix));
        }
        if bth.service() == Service::CongestionNotice {
            let fault = Fault::new("opcode", hex(bth.opcode), "no CNP", "send more slowly");
            let message = "a congestion notice asks the other end to slow down".into();
            return faults.push(fault.saying(message).weighing(Weight::Remark));
        }
        let (flow, version) = (self.flows.entry(route).or_default(), self.known.version);
        if flow.target.is_none()
            && flow
                .suspect
                .as_ref()
                .is_none_or(|(seen, _)| *seen != version)
        {
            let near = self.known.all().filter_map(|target| {
                let distance = target.distance(route, datagram.ethernet, bth)?;
                Some((
                    (
                        distance,
                        target.down.is_some(),
                        std::cmp::Reverse(target.since),
                    ),
                    target,
                ))
            });
            let nearest = near.min_by_key(|(rank, _)| *rank);
            flow.suspect = Some((version, nearest.map(|(_, target)| target.clone())));
        }
        let suspect = flow
            .suspect
            .as_ref()
            .and_then(|(_, suspect)| suspect.as_ref());
        if let Some(target) = flow.target.as_ref().or(suspect) {
            target.check(route, datagram, bth, faults);
        }
    }

    /// The flows between the same two addresses, in the other direction.
    fn opposite(&self, route: Route) -> impl Iterator<Item = (&Route, &Flow)> {
        let to = |qpn| Route {
            source: route.destination,
            destination: route.source,
            qpn,
        };
        self.flows.range(to(0)..=to(u32::MAX))
    }

    /// No packet names its sender's queue pair, so without a connection only the PSN can tell.
    fn requester(&self, route: Route, answer: Answer, psn: u32) -> Option<Route> {
        let flow = self.flows.get(&route)?;
        if let Some(qpn) = flow.target.as_ref().and_then(|target| target.sender_qpn) {
            return Some(Route {
                source: route.destination,
                destination: route.source,
                qpn,
            });
        }
        if flow.answers.is_some() {
            return flow.answers;
        }
        let near = self.opposite(route).filter_map(|(other, flow)| {
            let distance = flow.run.as_ref()?.distance(psn)?;
            let is_free = flow.answered_by.is_none();
            let fits = distance == 0 || is_free && (distance < NEAR || answer != Answer::Ack);
            fits.then_some((distance, !is_free, flow.target.is_some(), *other))
        });
        near.min().map(|(.., other)| other)
    }

    fn pass_answer(&mut self, route: Route, answer: Answer, psn: u32) {
        let (requester, when) = (self.requester(route, answer, psn), self.latest);
        let asker = requester.and_then(|requester| self.flows.get_mut(&requester));
        match asker {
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
                    run.excuse_restart();
                }
                run.answer(answer, psn, when, tallies);
                self.flows.entry(route).or_default().answers = requester;
            }
            // The capture has only this direction, or began after the request.
            _ => {
                let tallies = &mut self.flows.entry(route).or_default().tallies;
                answer
                    .alone(psn)
                    .into_iter()
                    .for_each(|fault| tallies.add(fault, when));
            }
        }
    }

    /// Whether a flow of no known connection is part of a conversation that works.
    fn is_foreign(&self, route: Route, flow: &Flow) -> bool {
        let is_unknown = |other: &Flow| flow.service == other.service && other.target.is_none();
        let answered = flow.answers.and_then(|other| self.flows.get(&other));
        match flow.service {
            Some(Service::Uc) => self.opposite(route).any(|(_, other)| is_unknown(other)),
            _ if flow.answered_by.is_some() => true,
            // Answers alone are wrong only if they are for a known connection's requests.
            _ => answered.map_or(flow.run.is_none(), is_unknown),
        }
    }

    /// `ended` is the time at which a watch of both directions ended.
    pub fn finish(mut self, ended: Option<Duration>) -> (Vec<Finding>, Counts) {
        let last = When {
            time: ended.unwrap_or(self.latest.time),
            ..self.latest
        };
        let routes: Vec<_> = self.flows.keys().copied().collect();
        for route in &routes {
            let flow = &self.flows[route];
            let is_foreign = self.is_foreign(*route, flow);
            let answered = flow
                .answers
                .and_then(|other| self.flows.get(&other)?.run.as_ref());
            let is_heard = answered.is_some_and(|run| run.is_accepted() && !run.has_gone_back);
            let is_heard = is_heard && flow.run.is_none();
            self.flows
                .entry(*route)
                .or_default()
                .tallies
                .remove(|fault| match fault.excuse {
                    Excuse::Foreign => is_foreign,
                    Excuse::Accepted => is_heard,
                    Excuse::None => false,
                });
        }
        for flow in self.flows.values_mut() {
            flow.end_run(last, ended.is_some(), false);
        }
        for route in &routes {
            // They are dropped on their way, whatever connection they name.
            let is_spoilt =
                |(_, other): (_, &Flow)| other.tallies.has(Weight::Cause(Reaction::Drop));
            let is_spoilt = self
                .opposite(*route)
                .filter(|(_, other)| other.answers == Some(*route))
                .any(is_spoilt);
            self.flows.entry(*route).or_default().keep_causes(is_spoilt);
        }

        let mut findings = Vec::new();
        for (
            Route {
                source,
                destination,
                ..
            },
            flow,
        ) in self.flows
        {
            findings.extend(flow.tallies.list.into_iter().map(|tally| Finding {
                fault: tally.fault,
                count: tally.count,
                first: tally.first,
                source,
                destination,
            }));
        }
        // With no connection to go by, a working network's other questions would all be findings.
        if !self.known.addresses.is_empty() || self.counts.roce == 0 {
            let unanswered = self.neighbours.unanswered(last, &self.known.addresses);
            findings.extend(
                unanswered.map(|(source, destination, question, fault)| Finding {
                    count: question.count,
                    first: question.first,
                    fault,
                    source,
                    destination,
                }),
            );
        }
        findings
            .sort_by_key(|finding| (finding.fault.weight == Weight::Remark, finding.first.frame));
        (findings, self.counts)
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Sorts frames into flows, and sums up.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::net::IpAddr;
use std::time::Duration;

use super::fault::{hex, Excuse, Fault, Weight, When};
use super::frame::{Content, Datagram, Frame};
use super::icrc;
use super::known::Known;
use super::nak::Answer;
use super::neighbours::Neighbours;
use super::pairing::Flows;
use super::target::Route;
use super::transport::{too_short, Bth, Packet, Service, BTH};

/// Packets of further flows are only counted.
pub const MAX_FLOWS: usize = 4096;

#[derive(Default)]
pub struct Counts {
    pub frames: u64,
    pub roce: u64,
    /// Those of a known connection.
    pub known: u64,
    /// Those of RC or UC that are of none.
    pub unknown: u64,
    /// Those whose ends the capture lacks.
    pub cut: u64,
    /// Those past [`MAX_FLOWS`].
    pub unchecked: u64,
    /// Those with a key that nothing could be held against.
    pub unchecked_keys: u64,
    /// RC flows from whose receivers the capture has nothing.
    pub one_way: u64,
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
    flows: Flows,
    neighbours: Neighbours,
    counts: Counts,
    latest: When,
}

impl Analysis {
    pub fn new(known: Known) -> Self {
        Self {
            known,
            flows: Flows::default(),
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
        let is_new = !self.flows.0.contains_key(&route);
        if is_new && self.flows.0.len() == MAX_FLOWS {
            self.counts.unchecked += 1;
            return;
        }
        let version = self.known.version;
        match &target {
            None if is_new => self.known.catch_up(when.time),
            Some(target) if target.down.is_some() => self.known.refresh(),
            _ => {}
        }
        if self.known.version != version {
            target = self.known.end_of(route, when.time);
        }

        let (flow, mut faults) = (self.flows.at(route), Vec::new());
        let length = datagram.check(&mut faults);
        self.counts.cut += u64::from(bytes.len() < length);
        self.counts.known += u64::from(target.is_some());
        flow.aim_at(target, &self.known);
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
        let flow = self.flows.at(route);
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
            let answer = packet.syndrome.map_or(Answer::Ack, Answer::from);
            self.flows.pass_answer(route, answer, packet.bth.psn, when);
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
        let (flow, version) = (self.flows.at(route), self.known.version);
        if flow.target.is_none()
            && flow
                .suspect
                .as_ref()
                .is_none_or(|(seen, _)| *seen != version)
        {
            let near = self.known.all().filter_map(|target| {
                let distance = target.distance(route, datagram.ethernet, bth)?;
                Some((
                    (distance, target.down.is_some(), Reverse(target.since)),
                    target,
                ))
            });
            let nearest = near.min_by_key(|(rank, _)| *rank);
            flow.suspect = Some((version, nearest.map(|(_, target)| target.clone())));
        }
        let suspect = flow
            .suspect
            .as_ref()
            .and_then(|(_, suspect)| suspect.as_ref())
            .filter(|suspect| suspect.born <= self.latest.time);
        if let Some(target) = flow.target.as_ref().or(suspect) {
            target.check(route, datagram, bth, faults);
        }
    }

    /// `ended` is the time at which a watch of both directions ended.
    pub fn finish(mut self, ended: Option<Duration>) -> (Vec<Finding>, Counts) {
        let last = When {
            time: ended.unwrap_or(self.latest.time),
            ..self.latest
        };
        let speakers: HashSet<_> = self.flows.0.keys().map(|route| route.source).collect();
        let is_heard =
            |ip| ended.is_some() || speakers.contains(&ip) || self.neighbours.has_answered(ip);
        self.counts.one_way = self.flows.settle(last, &self.known, is_heard);

        let mut findings = Vec::new();
        for (route, flow) in self.flows.0 {
            findings.extend(flow.tallies.list.into_iter().map(|tally| Finding {
                fault: tally.fault,
                count: tally.count,
                first: tally.first,
                source: route.source,
                destination: route.destination,
            }));
        }
        // With no connection to go by, a working network's other questions would all be findings.
        if !self.known.addresses.is_empty() || self.counts.roce == 0 {
            let unanswered = self
                .neighbours
                .unanswered(last, &self.known.addresses, &speakers);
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

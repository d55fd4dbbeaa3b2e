// SPDX-License-Identifier: GPL-2.0

//! ARP and neighbour discovery: the questions that have had no answer.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use super::fault::{Fault, When};

const MAX_QUESTIONS: usize = 1024;
/// A device answers in microseconds.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Question {
    pub first: When,
    pub count: u64,
    /// The asker has sent RoCE since, to anybody.
    has_sent: bool,
}

/// By the asker and the address that it asks for.
#[derive(Default)]
pub struct Neighbours(BTreeMap<(IpAddr, IpAddr), Question>);

impl Neighbours {
    /// With any `ends`, a question that involves none of them is other people's.
    pub fn ask(&mut self, asker: IpAddr, wanted: IpAddr, when: When, ends: &HashSet<IpAddr>) {
        // Those two announce an address, or make sure that it is free.
        let is_question = asker != wanted && !asker.is_unspecified();
        let is_ours = ends.is_empty() || ends.contains(&asker) || ends.contains(&wanted);
        let has_room = self.0.len() < MAX_QUESTIONS || self.0.contains_key(&(asker, wanted));
        if is_question && is_ours && has_room {
            let first = Question {
                first: when,
                count: 0,
                has_sent: false,
            };
            self.0.entry((asker, wanted)).or_insert(first).count += 1;
        }
    }

    pub fn answer(&mut self, owner: IpAddr) {
        self.0.retain(|&(_, wanted), _| wanted != owner);
    }

    /// A capture may lack an answer, which is not broadcast, but then the asker goes on to send.
    pub fn see_roce(&mut self, source: IpAddr, destination: IpAddr) {
        self.0.remove(&(source, destination));
        let of_source = self.0.range_mut((source, IpAddr::from([0; 4]))..);
        let of_source = of_source.take_while(|((asker, _), _)| *asker == source);
        of_source.for_each(|(_, question)| question.has_sent = true);
    }

    /// Those that keep RoCE from flowing.
    pub fn unanswered(
        self,
        last: When,
        ends: &HashSet<IpAddr>,
    ) -> impl Iterator<Item = (IpAddr, IpAddr, Question, Fault)> + '_ {
        self.0
            .into_iter()
            .filter_map(move |((asker, wanted), question)| {
                let has_waited = last.time.saturating_sub(question.first.time) >= PATIENCE;
                let matters = ends.contains(&wanted) || !question.has_sent;
                (matters && (has_waited || question.count > 1))
                    .then(|| (asker, wanted, question, fault(asker, wanted)))
            })
    }
}

fn fault(asker: IpAddr, wanted: IpAddr) -> Fault {
    let field = if wanted.is_ipv4() {
        "ARP"
    } else {
        "neighbour solicitation"
    };
    let fix = format!(
        "check that address, the VLAN and the cable; for a device that never answers, as root run \
         `ip neighbour replace {wanted} lladdr MAC dev INTERFACE` on {asker}"
    );
    Fault::new(
        field,
        "unanswered",
        format!("an answer from {wanted}"),
        &fix,
    )
    .saying(format!("{field} for {wanted} is unanswered"))
}

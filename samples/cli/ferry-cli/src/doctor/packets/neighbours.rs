// SPDX-License-Identifier: GPL-2.0

//! ARP and neighbour discovery: the questions that have had no answer.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use super::fault::{Fault, When};

/// Of questions, and of addresses that have answered.
const MOST: usize = 1024;
/// A device answers in microseconds.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Question {
    pub first: When,
    pub count: u64,
}

#[derive(Default)]
pub struct Neighbours {
    /// By the asker and the address that it asks for.
    open: BTreeMap<(IpAddr, IpAddr), Question>,
    owners: HashSet<IpAddr>,
}

impl Neighbours {
    /// With any `ends`, a question that involves none of them is other people's.
    pub fn ask(&mut self, asker: IpAddr, wanted: IpAddr, when: When, ends: &HashSet<IpAddr>) {
        // Those two announce an address, or make sure that it is free.
        let is_question = asker != wanted && !asker.is_unspecified();
        let is_ours = ends.is_empty() || ends.contains(&asker) || ends.contains(&wanted);
        let has_room = self.open.len() < MOST || self.open.contains_key(&(asker, wanted));
        if is_question && is_ours && has_room {
            let first = Question {
                first: when,
                count: 0,
            };
            self.open.entry((asker, wanted)).or_insert(first).count += 1;
        }
    }

    pub fn answer(&mut self, owner: IpAddr) {
        self.open.retain(|&(_, wanted), _| wanted != owner);
        if self.owners.len() < MOST {
            self.owners.insert(owner);
        }
    }

    pub fn has_answered(&self, owner: IpAddr) -> bool {
        self.owners.contains(&owner)
    }

    /// A capture may lack an answer, which is not broadcast, but then the asker goes on to send.
    pub fn see_roce(&mut self, source: IpAddr, destination: IpAddr) {
        self.open.remove(&(source, destination));
    }

    /// Those that keep RoCE from flowing. The `speakers` have sent some.
    pub fn unanswered<'a>(
        self,
        last: When,
        ends: &'a HashSet<IpAddr>,
        speakers: &'a HashSet<IpAddr>,
    ) -> impl Iterator<Item = (IpAddr, IpAddr, Question, Fault)> + 'a {
        self.open
            .into_iter()
            .filter_map(move |((asker, wanted), question)| {
                let has_waited = last.time.saturating_sub(question.first.time) >= PATIENCE;
                let is_mute = |ip| !speakers.contains(ip);
                let matters = [asker, wanted].iter().all(|ip| ends.contains(ip))
                    || (is_mute(&asker) && is_mute(&wanted));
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

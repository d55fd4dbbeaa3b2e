// SPDX-License-Identifier: GPL-2.0

//! The connections that packets are held against: those of records, or the driver's.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use ferry::{Detail, Entry, GidEntry, GidType, State};

use super::target::{Grant, Route, Target, DEFAULT_PKEY};
use super::transport::Service;
use crate::qp::PeerRecord;

/// Connections that have ended are kept for their last packets, up to this many directions.
const MAX_TARGETS: usize = 16384;
const MAX_GRANTS: usize = 4096;
/// A flood of strange packets must not become one of system calls.
const LEAST_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Known {
    /// By the receiver's address and queue pair, and then by epoch.
    targets: BTreeMap<(IpAddr, u32, (u64, u64)), Rc<Target>>,
    /// By connection, for those whose regions are known.
    grants: BTreeMap<u64, Vec<Grant>>,
    /// Of every end, and of the interface that is watched.
    pub addresses: HashSet<IpAddr>,
    /// The path MTU for flows of no known connection.
    pub mtu: Option<usize>,
    /// It changes with the targets.
    pub version: u64,
    driver: Option<Driver>,
}

struct Driver {
    /// The interface that is watched.
    ifindex: Option<u32>,
    /// Of the last question, by the packets' clock.
    began: Duration,
    asked: Instant,
    /// The epochs that have been seen connected.
    connected: HashSet<(u64, u64)>,
}

impl Known {
    /// Each two records are the ends of a connection, and a last one may stand alone.
    pub fn from_records(records: &[PeerRecord], mtu: Option<u32>) -> Result<Self> {
        let mut known = Self::default();
        for (number, to) in records.iter().enumerate() {
            let context = || format!("record {} needs an ip or a gid, and a qpn", number + 1);
            let target = of_records(number as u64, to, records.get(number ^ 1), mtu);
            known.insert(target.with_context(context)?);
            if let Some(rkey) = to.rkey {
                let (span, rights) = (to.base.zip(to.length), to.access);
                known
                    .grants
                    .insert(number as u64, vec![Grant { rkey, span, rights }]);
            }
        }
        Ok(known)
    }

    pub fn from_driver(ifindex: Option<u32>) -> Result<Self> {
        let mut known = Self {
            driver: Some(Driver {
                ifindex,
                began: Duration::ZERO,
                asked: Instant::now(),
                connected: HashSet::new(),
            }),
            ..Self::default()
        };
        known.ask_driver()?;
        Ok(known)
    }

    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    pub fn has_records(&self) -> bool {
        self.driver.is_none() && !self.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<Target>> {
        self.targets.values()
    }

    /// The receiver of a packet that has all of its addresses right.
    pub fn end_of(&self, route: Route, time: Duration) -> Option<Rc<Target>> {
        let key = |epoch| (route.destination, route.qpn, (epoch, epoch));
        let ends = self.targets.range(key(0)..=key(u64::MAX));
        let mut ends = ends
            .map(|(_, end)| end)
            .filter(|end| end.is_end_of(route) && end.until.is_none_or(|until| time <= until));
        // A packet may be older than our knowledge of a reset.
        let current = ends.clone().rfind(|end| end.since <= time);
        // A peer may keep its QPN from one connection to the next.
        let first = || ends.find(|end| !end.is_fed_by_us || end.born <= time);
        current.or_else(first).cloned()
    }

    pub fn was_reset(&self, target: &Target) -> bool {
        let (id, resets) = target.epoch;
        let key = |resets| (target.ip, target.qpn, (id, resets));
        self.targets.range(key(resets)..=key(u64::MAX)).count() > 1
    }

    pub fn grants(&self, target: &Target) -> Option<&[Grant]> {
        let grants = self.grants.get(&target.epoch.0);
        grants.filter(|_| !target.is_fed_by_us).map(Vec::as_slice)
    }

    /// Learns of new connections and regions, unless it has just done so.
    pub fn refresh(&mut self) {
        let driver = self.driver.as_ref();
        if driver.is_some_and(|driver| driver.asked.elapsed() >= LEAST_INTERVAL) {
            // It worked at first, so the module has gone, and its connections with it.
            let _ = self.ask_driver();
        }
    }

    /// Asks the driver again, unless it has been asked since that `time`.
    pub fn catch_up(&mut self, time: Duration) {
        if self
            .driver
            .as_ref()
            .is_some_and(|driver| driver.began <= time)
        {
            let _ = self.ask_driver();
        }
    }

    fn ask_driver(&mut self) -> Result<()> {
        let Some(mut driver) = self.driver.take() else {
            return Ok(());
        };
        let result = self.learn(&mut driver);
        driver.asked = Instant::now();
        self.driver = Some(driver);
        result
    }

    fn learn(&mut self, driver: &mut Driver) -> Result<()> {
        driver.began = SystemTime::UNIX_EPOCH.elapsed()?;
        let is_new = |entry: &Entry| {
            entry.state == State::Connected && !driver.connected.contains(&epoch(entry))
        };
        // Asking the device may cost a firmware command for each.
        let mut entries = ferry::survey(Detail::FromFerry)?;
        if entries.iter().any(is_new) {
            entries = ferry::survey(Detail::FromDevice)?;
        }
        let (gids, now) = (ferry::gids()?, SystemTime::UNIX_EPOCH.elapsed()?);
        let watched = gids.iter().filter(|gid| gid.ifindex == driver.ifindex);
        self.addresses.extend(watched.filter_map(GidEntry::ip));

        entries.retain(|entry| !entry.closed);
        let listed: HashSet<_> = entries.iter().map(epoch).collect();
        driver.connected.retain(|epoch| listed.contains(epoch));
        for target in self.targets.values_mut() {
            if target.until.is_none() && !listed.contains(&target.epoch) {
                Rc::make_mut(target).until = Some(now);
                self.version += 1;
            }
        }
        for entry in &entries {
            let Some(inward) = of_entry(entry, &gids, driver.ifindex, now) else {
                continue;
            };
            self.learn_grants(entry.id);
            // What ends a connection is in its packets, so it is not held against them.
            if !driver.connected.contains(&epoch(entry)) {
                outward(&inward)
                    .into_iter()
                    .chain([inward])
                    .for_each(|it| self.insert(it));
            }
            if entry.state == State::Connected {
                driver.connected.insert(epoch(entry));
            }
        }
        Ok(())
    }

    /// Those that have been revoked stay, since their packets may wait to be read.
    fn learn_grants(&mut self, id: u64) {
        let Ok(listed) = ferry::grants(id) else {
            return;
        };
        let grants = self.grants.entry(id).or_default();
        let keys: HashSet<_> = listed.iter().map(|grant| grant.rkey).collect();
        grants.retain(|grant| !keys.contains(&grant.rkey));
        grants.extend(listed.iter().map(|grant| Grant {
            rkey: grant.rkey,
            span: Some((grant.base, grant.length)),
            rights: Some(grant.rights),
        }));
        grants.drain(..grants.len().saturating_sub(MAX_GRANTS));
    }

    fn insert(&mut self, target: Target) {
        let key = (target.ip, target.qpn, target.epoch);
        let is_alike = |old: &Rc<Target>| {
            **old
                == Target {
                    since: old.since,
                    born: old.born,
                    ..target.clone()
                }
        };
        if self.targets.get(&key).is_some_and(is_alike) {
            return;
        }
        self.addresses
            .extend([Some(target.ip), target.sender_ip].into_iter().flatten());
        self.targets.insert(key, Rc::new(target));
        self.version += 1;
        if self.targets.len() > MAX_TARGETS {
            let oldest = self
                .all()
                .map(|target| target.epoch)
                .min()
                .unwrap_or_default();
            self.targets.retain(|_, target| target.epoch != oldest);
            self.grants.remove(&oldest.0);
        }
    }
}

fn of_records(
    id: u64,
    to: &PeerRecord,
    from: Option<&PeerRecord>,
    mtu: Option<u32>,
) -> Option<Target> {
    let ip = |record: &PeerRecord| Some(record.gid.or(record.ip)?.to_ip());
    let both = || [Some(to), from].into_iter().flatten();
    // The pingpong programs print neither their MTU nor their transport.
    let is_terse = |record: &PeerRecord| record.usual_mtu.is_some();
    let lower_limit = both().filter_map(|record| record.max_mtu).min();
    let mtu = mtu.or(both().find_map(|record| record.mtu));
    let mtu = mtu.or(lower_limit.filter(|_| from.is_some() && !both().any(is_terse)));
    let is_uc = both().find_map(|record| record.unreliable);
    let is_uc = is_uc.or((!both().all(is_terse)).then_some(false));
    Some(Target {
        epoch: (id, 0),
        ip: ip(to)?,
        qpn: to.qpn?,
        sender_ip: from.and_then(ip),
        sender_qpn: from.and_then(|from| from.qpn),
        mac: to.next_hop_mac.or(to.mac),
        vlan: to.vlan,
        is_v1: false,
        service: is_uc.map(service),
        pkey: both()
            .find_map(|record| record.pkey)
            .unwrap_or(DEFAULT_PKEY),
        mtu: mtu.map(|mtu| mtu as usize),
        psn: to.expected_psn.or(from.and_then(|from| from.send_psn)),
        since: Duration::ZERO,
        born: Duration::ZERO,
        until: None,
        down: None,
        is_fed_by_us: false,
    })
}

fn service(is_uc: bool) -> Service {
    if is_uc {
        Service::Uc
    } else {
        Service::Rc
    }
}

fn epoch(entry: &Entry) -> (u64, u64) {
    (entry.id, entry.resets)
}

/// Returns `None` for a listener, and for what is not on RoCE.
fn of_entry(
    entry: &Entry,
    gids: &[GidEntry],
    watched: Option<u32>,
    now: Duration,
) -> Option<Target> {
    let ip = entry.local?.ip().to_canonical();
    let gid = gids
        .iter()
        .filter(|gid| Some(&gid.device) == entry.device.as_ref() && gid.gid.to_ip() == ip)
        .filter(|gid| matches!(gid.gid_type, GidType::RoceV1 | GidType::RoceV2))
        .max_by_key(|gid| gid.gid_type == GidType::RoceV2)?;
    let reason = match (entry.state, &entry.last_error) {
        (State::Connected, _) => None,
        (State::Failed, Some(error)) => Some(format!("connect again; {}", error.explanation)),
        _ => Some("connect it to its peer before the device starts".into()),
    };
    let least_age = reason.as_ref().map_or(entry.idle, |_| Duration::ZERO);
    let peer = entry.peer.map(|peer| peer.ip().to_canonical());
    Some(Target {
        epoch: epoch(entry),
        ip,
        qpn: entry.qpn?,
        sender_ip: peer,
        sender_qpn: entry.peer_qpn,
        mac: gid.mac,
        // A VLAN's own interface shows its frames without their tag.
        vlan: Some(gid.vlan.filter(|_| gid.ifindex != watched)),
        is_v1: gid.gid_type == GidType::RoceV1,
        service: Some(service(entry.unreliable)),
        // Linux gives a RoCE port no other.
        pkey: DEFAULT_PKEY,
        mtu: entry.position.map(|position| position.path_mtu as usize),
        psn: entry.position.map(|position| position.expected_psn),
        since: now,
        // A file's packets are older than any connection, and need not have its clock.
        born: watched.map_or(Duration::ZERO, |_| now.saturating_sub(least_age)),
        until: None,
        down: reason.map(|reason| (entry.state.to_string(), reason)),
        is_fed_by_us: false,
    })
}

/// The peer, as far as our end knows it.
fn outward(inward: &Target) -> Option<Target> {
    // Both ends of a connection within this host are listed.
    let ip = inward.sender_ip.filter(|&ip| ip != inward.ip)?;
    Some(Target {
        ip,
        qpn: inward.sender_qpn?,
        sender_ip: Some(inward.ip),
        sender_qpn: Some(inward.qpn),
        mac: None,
        vlan: None,
        psn: None,
        down: None,
        is_fed_by_us: true,
        ..inward.clone()
    })
}

// SPDX-License-Identifier: GPL-2.0

//! Pairs of connections that must deliver every message once and in order, whatever else is asked
//! of them, unless their device is removed.

mod end;

use rustix::io::Result;

use super::site::Stay;
use super::tally::RESULTS;
use super::*;
use crate::fixture::*;
pub use end::End;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Fixed,
    Raw,
    Paced,
    Shared,
}

impl Kind {
    pub fn any(rng: &mut Rng, stay: Stay) -> Self {
        let roce = u32::from(!stay.site.is_iwarp());
        let kinds = [
            (3 * roce, Self::Fixed),
            (1, Self::Raw),
            (2, Self::Paced),
            (1, Self::Shared),
        ];
        pick(rng, &kinds)
    }
}

pub struct Pair {
    pub stay: Stay,
    pub ends: [End; 2],
    kind: Kind,
}

/// Repeats a call until no signal cuts it short.
fn persist<T>(call: impl FnMut() -> Result<T>) -> Result<T> {
    rustix::io::retry_on_intr(call)
}

fn fixed_pair(ip: &str, config: ferry_config) -> Result<[Ferry; 2]> {
    let files = [(); 2].map(|()| Ferry::open());
    files
        .iter()
        .try_for_each(|file| file.create(from_ip(ip, config)))?;
    for (file, peer) in [(&files[0], &files[1]), (&files[1], &files[0])] {
        let endpoint = peer.try_endpoint()?;
        // A busy guest must not look like a dead peer, and a full one must not cause a storm.
        let request = ferry_connect {
            flags: FERRY_SET_RETRY_COUNT | FERRY_SET_RNR_TIMER,
            retry_count: 7,
            rnr_timer: 22,
            peer_gid: endpoint.source.gid,
            peer_qpn: endpoint.qpn,
            recv_psn: endpoint.send_psn,
            ..Plain::sized()
        };
        persist(|| file.connect(request))?;
    }
    Ok(files)
}

fn pair_by_address(ip: &str, config: ferry_config, flags: u32) -> Result<[Ferry; 2]> {
    let listener = Ferry::open();
    listener.listen(short_listen(ip, config, flags))?;
    let client = listener.caller(ferry_dial {
        config,
        ..dial_to(&listener)
    })?;
    let server = persist(|| listener.accept())?;
    persist(|| client.outcome().and(server.outcome()))?;
    Ok([client, server])
}

impl Pair {
    /// Returns `None` if the device went meanwhile.
    pub fn new(rng: &mut Rng, stay: Stay, kind: Kind) -> Option<Self> {
        // It needs a region, which an end on siw does without.
        let zero_copy = kind != Kind::Shared && !stay.site.is_iwarp() && one_in(rng, 3);
        let spare = u32::from(zero_copy && kind != Kind::Fixed) * FERRY_SPARE_RECEIVES;
        let config = ferry_config {
            io_mode: u32::from(zero_copy) * FERRY_IO_ZERO_COPY,
            max_message: end::MAX_MESSAGE as u32,
            send_depth: rng.u32(1..=6),
            recv_depth: rng.u32(1..=8) + spare,
            backlog: rng.u32(1..=8),
            poll_budget: rng.u32(..4),
            busy_poll_us: pick(rng, &[(3, 0), (1, 200)]),
            linger_ms: 60_000,
            peer_timeout_ms: 60_000,
            ..Default::default()
        };
        let ip = &stay.site.checked_ip;
        let files = match kind {
            Kind::Fixed => fixed_pair(ip, config),
            Kind::Raw => pair_by_address(ip, config, FERRY_RAW),
            Kind::Paced => pair_by_address(ip, config, 0),
            Kind::Shared => pair_by_address(ip, config, FERRY_SHARED),
        };
        match files.and_then(|files| End::both(files, stay, kind == Kind::Raw)) {
            Ok(ends) => Some(Self { stay, ends, kind }),
            Err(_) if stay.is_over() => None,
            Err(errno) => panic!("making a {kind:?} pair at {ip}: {errno}"),
        }
    }

    /// One end, and then the other.
    pub fn any_end(&self, rng: &mut Rng) -> (&End, &End) {
        let index = rng.usize(..2);
        (&self.ends[index], &self.ends[1 - index])
    }

    /// Ends the pair in one of the ways that it has, and checks that all adds up.
    pub fn settle(mut self, rng: &mut Rng) {
        self.ends.rotate_left(rng.usize(..2));
        let [a, b] = self.ends;
        let reset = self.kind == Kind::Fixed && one_in(rng, 3);
        for end in [&a, &b] {
            end.held.file.set_nonblocking(true);
            if reset {
                end.allow(persist(|| end.held.file.reset()), &[]);
            }
        }
        let mut complete = false;
        let settled = becomes_true(|| {
            let stopped = a.has_stopped() && b.has_stopped();
            complete = a.drain() & b.drain();
            complete || stopped
        });
        assert!(settled, "a {:?} pair is stuck: {a:?} {b:?}", self.kind);
        assert!(complete || reset || self.stay.is_over(), "{a:#?} {b:#?}");
        a.audit(&b, complete && !reset && !self.stay.is_over());
        b.audit(&a, complete && !reset && !self.stay.is_over());

        let ending = if reset {
            "reset"
        } else if self.stay.is_over() {
            "removed"
        } else if matches!(self.kind, Kind::Paced | Kind::Shared) && rng.bool() {
            a.fill(&b);
            a.allow(a.held.file.shutdown(FERRY_UNTIL_QUEUED), &[]);
            b.expect_rest(true);
            "shut down"
        } else {
            a.fill(&b);
            drop(a);
            b.expect_rest(false);
            "closed"
        };
        RESULTS.add("checked pairs", ending, 1);
    }
}

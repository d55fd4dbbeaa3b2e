// SPDX-License-Identifier: GPL-2.0

//! The fuzzers, and removals and reloads under checked traffic: briefly in `make test`, and at
//! length in `make soak`.

use crate::fixture::*;
use crate::fuzz::checked::{End, Kind, Pair};
use crate::fuzz::ledger::{Fault, Ledger};
use crate::fuzz::site::Site;
use crate::fuzz::tally::{Tally, CALLS, RESULTS};
use crate::fuzz::{amount, calls, seeded, session, wire, Rng};

tests![
    the_ledger_finds_each_fault on Stock,
    fuzzed_calls on Soaked,
    fuzzed_wire on Soaked,
    fuzzed_sessions on Soaked,
    removals_under_traffic on Soaked,
    reloads on SoakedOnStock,
];

fn the_ledger_finds_each_fault() {
    let of_three = |taken: &[u32]| {
        let ledger = Ledger::default();
        (0..3).for_each(|_| ledger.note_sent(1));
        taken
            .iter()
            .try_for_each(|&number| ledger.turn().take((1, number)))?;
        ledger.balance()
    };
    assert_eq!(of_three(&[0, 1, 2]), Ok((3, 0)));
    assert_eq!(of_three(&[0, 1]), Ok((2, 1)));
    assert_eq!(of_three(&[0, 2]), Err(Fault::Lost));
    assert_eq!(of_three(&[0, 1, 1]), Err(Fault::Doubled));
    assert_eq!(of_three(&[0, 2, 1]), Err(Fault::Reordered));
    assert_eq!(of_three(&[0, 1, 2, 3]), Err(Fault::NeverSent));

    // Calls that overlap may return in any order.
    let ledger = Ledger::default();
    let (mut first, mut second) = (ledger.turn(), ledger.turn());
    assert_eq!((second.take((0, 1)), first.take((0, 0))), (Ok(()), Ok(())));
}

fn fuzzed_calls() {
    calls::fuzz(
        seeded(),
        amount(by_kernel(60_000, 6000), 1_000_000),
        amount(2, 20),
    );
    println!("        {} calls:", CALLS.total());
    CALLS.print();
    RESULTS.print();
    assert!(RESULTS.count("checked", "messages") > 0);
    // Else it would pass with a driver that refuses everything.
    assert_eq!(calls::always_refused(), None);
}

/// Has `talk` make connections on both providers, until the driver has judged `wanted` messages.
fn fuzz_frames(judged: &Tally, wanted: u64, talk: fn(&mut Rng, Provider, u32)) {
    let mut rng = seeded();
    // A connection costs the debug kernel as much as a hundred frames.
    let longest = by_kernel(50, (wanted / 4).min(600)) as u32;
    thread::scope(|scope| {
        for provider in Provider::ALL {
            let mut rng = rng.fork();
            scope.spawn(move || {
                while judged.total() < wanted {
                    // A generator for each, since how much of it a connection uses depends on timing.
                    let frames = rng.u32(..longest);
                    talk(&mut rng.fork(), provider, frames);
                }
            });
        }
    });
    println!("        {} messages reached the driver:", judged.total());
    judged.print();
    assert!(judged.count("sound frames", "generated") > 0);
    assert!(judged.count_all("bad frames") > 0);
}

fn fuzzed_wire() {
    let wanted = amount(by_kernel(5000, 400), 100_000);
    fuzz_frames(&wire::JUDGED, wanted, wire::session);
}

fn fuzzed_sessions() {
    let wanted = amount(by_kernel(2000, 300), 30_000);
    fuzz_frames(&session::JUDGED, wanted, session::talk);
}

fn pair_at(rng: &mut Rng, site: &'static Site) -> Pair {
    let stay = site.stay().unwrap();
    let kind = Kind::any(rng, stay);
    Pair::new(rng, stay, kind).unwrap()
}

fn carry_traffic(rng: &mut Rng, pair: &Pair) {
    let (end, peer) = pair.any_end(rng);
    end.write(rng, 0, peer);
    end.submit(rng, 0, peer);
    peer.read(rng);
    peer.reap(rng);
    end.reap(rng);
}

fn removals_under_traffic() {
    let (mut rng, sites) = (seeded(), Site::all());
    for site in sites.iter().cycle().take(amount(2, 200) as usize) {
        if site.stay().is_none() {
            site.plug();
        }
        let (pair, mut rng) = (pair_at(&mut rng, site), rng.fork());
        let enough = RESULTS.count("checked", "messages") + 5;
        wait_until("messages arrive", || {
            carry_traffic(&mut rng, &pair);
            RESULTS.count("checked", "messages") >= enough
        });
        thread::scope(|scope| {
            let removal = scope.spawn(|| site.unplug());
            while !removal.is_finished() && !pair.ends[0].has_stopped() {
                carry_traffic(&mut rng, &pair);
            }
        });
        wait_until("both ends fail", || pair.ends.iter().all(End::has_stopped));
        pair.settle(&mut rng);
    }
    RESULTS.print();
}

fn reloads() {
    let (mut rng, sites) = (seeded(), Site::all());
    let objects = rdma_objects();
    for _ in 0..amount(2, 50) {
        reload_module("");
        for site in sites {
            let pair = pair_at(&mut rng, site);
            (0..8).for_each(|_| carry_traffic(&mut rng, &pair));
            pair.settle(&mut rng);
        }
        RESULTS.add("module", "reloads", 1);
    }
    expect_rdma_objects(objects);
    RESULTS.print();
}

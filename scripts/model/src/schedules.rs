// SPDX-License-Identifier: GPL-2.0

//! Seeded schedules: steps and faults in any order, and then fewer and none, when all must come right.

use std::panic::catch_unwind;

use fastrand::Rng;

use crate::seeds::{for_seeds, Counts};
use crate::world::{Without, World};

const SIDES: [usize; 2] = [0, 1];

#[derive(Clone, Copy)]
enum Step {
    Write,
    Read,
    Transmit,
    Deliver,
    CatchUp,
    AdvancePath,
    Dial,
    Judge,
    Beat,
    Flush,
    EndOutput,
    ReadEnd,
    Close,
    Abort,
    Restart,
    Cut,
    DropPath,
    Echo,
}

/// Each schedule has odds of its own for each side, so that some have a slow reader, a slow
/// direction, or an end that is late to notice a loss.
fn any_odds(rng: &mut Rng) -> Vec<(Step, usize)> {
    let choices: [(Step, &[usize]); 18] = [
        (Step::Write, &[4, 16, 32]),
        (Step::Read, &[0, 2, 16, 32]),
        (Step::Transmit, &[8, 32, 48]),
        (Step::Deliver, &[8, 48, 64]),
        (Step::AdvancePath, &[4, 16, 32]),
        (Step::Dial, &[4, 8]),
        (Step::CatchUp, &[4]),
        (Step::Judge, &[2]),
        (Step::Beat, &[0, 0, 2]),
        (Step::Flush, &[0, 2]),
        (Step::EndOutput, &[0, 0, 1]),
        (Step::ReadEnd, &[4]),
        (Step::Close, &[0, 0, 0, 0, 0, 1]),
        (Step::Abort, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]),
        (Step::Restart, &[0, 0, 0, 0, 0, 0, 0, 1]),
        (Step::Cut, &[0, 1, 3]),
        (Step::DropPath, &[0, 1]),
        (Step::Echo, &[0, 4]),
    ];
    let mut odds = vec![];
    for (step, weights) in choices {
        for side in SIDES {
            odds.resize(odds.len() + rng.choice(weights).unwrap(), (step, side));
        }
    }
    odds
}

fn take(world: &mut World, step: Step, side: usize) {
    let (paths, routes) = (world.paths(), world.routes);
    let path = (paths > 0).then(|| world.rng.usize(..paths));
    match (step, path) {
        (Step::Write, _) => _ = world.write(side),
        (Step::Read, _) => _ = world.read(world.running[side]),
        (Step::Transmit, _) => _ = world.transmit(side),
        (Step::Deliver, Some(path)) => {
            let echoes = world.rng.u32(..8) == 0;
            world.deliver(path, side, echoes);
        }
        (Step::AdvancePath, Some(path)) => {
            world.advance_path(path, side);
            world.forget_spent_paths();
        }
        (Step::Dial, _) => {
            let route = world.rng.usize(..routes);
            world.dial(route);
        }
        (Step::CatchUp, _) => _ = world.catch_up(side),
        (Step::Judge, _) => _ = world.judge(side),
        (Step::Beat, _) => world.beat(side),
        (Step::Flush, _) => world.flush(side),
        (Step::EndOutput, _) => world.end_output(side),
        (Step::ReadEnd, _) => world.read_end(side),
        (Step::Close, _) => world.close(side),
        (Step::Abort, _) => world.abort(side),
        (Step::Restart, _) if world.running[side] == side => world.restart(side),
        (Step::Cut, Some(path)) => world.cut(path),
        (Step::DropPath, Some(path)) => world.drop_path(path, side),
        (Step::Echo, _) => world.echo(),
        _ => {}
    }
}

/// Goes on with no timer until nothing more can happen. Owners write what they have left, and those
/// in `readers` read. Up to `cuts` paths are cut on the way, since the loss of a last frame is the one
/// that no later frame makes good. A dial comes only when no path is left.
fn settle(world: &mut World, readers: [bool; 2], mut cuts: u32) {
    let mut may_dial = true;
    for _ in 0..10_000 {
        let mut has_moved = false;
        for side in SIDES {
            has_moved |= world.write(side) | world.judge(side) | world.transmit(side);
            has_moved |= world.catch_up(side);
            has_moved |= readers[side] && world.read(world.running[side]);
            if cuts > 0 && world.rng.u32(..4) == 0 {
                take(world, Step::Cut, side);
                (cuts, may_dial, has_moved) = (cuts - 1, true, true);
            }
            for path in 0..world.paths() {
                has_moved |= world.deliver(path, side, false) | world.advance_path(path, side);
            }
        }
        world.forget_spent_paths();
        if !has_moved {
            if world.paths() > 0 || world.host(0).is_over {
                return;
            }
            assert!(may_dial, "a dial neither joins nor ends the session");
            may_dial = false;
            for _ in 0..world.routes {
                take(world, Step::Dial, 0);
            }
        }
    }
    panic!("the exchange does not come to rest");
}

/// At rest, with every reader done: each end has got all that it can expect.
fn check_arrivals(world: &World) {
    for (host, peer) in SIDES.map(|side| (&world.hosts[side], &world.hosts[1 - side])) {
        let (wire, written) = (&host.end.wire, host.written.len());
        if host.is_over || peer.is_over {
            continue;
        }
        assert!(!wire.is_due() && !wire.is_closed(), "a close is stuck");
        assert!(host.unwritten.is_empty() || !host.may_write(), "no room");
        assert_eq!(peer.taken, written, "messages are stuck");
        assert!(wire.outgoing.confirmed_messages >= host.flushed);
        assert_eq!(wire.outgoing.end_seen, wire.outgoing.ended);
        assert_eq!(wire.peer_has_read(), peer.has_read_end);
        assert!(wire.is_read_told());
    }
}

fn run(mut rng: Rng, counts: &mut Counts, without: Without) {
    let (odds, steps) = (any_odds(&mut rng), rng.u32(..1500));
    let mut world = World::new(rng, counts, without);
    for _ in 0..steps {
        let (step, side) = odds[world.rng.usize(..odds.len())];
        take(&mut world, step, side);
    }

    // A reader that has stopped must not keep frames going.
    let readers = [world.rng.bool(), world.rng.bool()];
    let cuts = world.rng.u32(..3);
    settle(&mut world, readers, cuts);
    settle(&mut world, [true; 2], cuts);
    check_arrivals(&world);

    let is_whole = world.hosts.iter().all(|host| !host.is_over);
    let phases: [fn(&mut World, usize); 3] = [
        |world, side| world.flush(side),
        |world, side| world.end_output(side),
        |world, side| world.read_end(side),
    ];
    for phase in phases {
        SIDES.into_iter().for_each(|side| phase(&mut world, side));
        settle(&mut world, [true; 2], cuts);
        check_arrivals(&world);
    }
    if is_whole {
        assert!(world.hosts.iter().all(|host| host.end.wire.peer_has_read()));
        let side = world.rng.usize(..2);
        world.close(side);
        settle(&mut world, [true; 2], 0);
        assert!(world.hosts[1 - side].end.wire.peer_has_finished());
    }
    // Only a listener can be left to its time-out.
    assert!(world.host(0).is_over, "the dialler waits for ever");

    for index in 0..world.hosts.len() {
        while world.read(index) {}
        let host = &world.hosts[index];
        let (wire, resent) = (&host.end.wire, host.end.wire.outgoing.resent_bytes);
        assert!(wire.is_closed() || host.taken as u64 == wire.incoming.messages);
        world.counts.add("bytes resent", resent);
    }
    world.counts.add("sessions that ran to both ends", is_whole);
}

#[test]
fn each_message_arrives_once_and_in_order() {
    let counts = for_seeds((20_000, 1_000_000), |rng, counts| {
        run(rng, counts, Without::Nothing);
    });
    assert_eq!(counts.len(), 17, "a kind of event never came");
}

/// Whether some schedule fails with that complaint.
fn fails(without: Without, complaint: &str) -> bool {
    (0..20_000).any(|seed| {
        let outcome = catch_unwind(|| run(Rng::with_seed(seed), &mut Counts::default(), without));
        let text = outcome
            .err()
            .and_then(|text| text.downcast::<String>().ok());
        text.is_some_and(|text| text.contains(complaint))
    })
}

/// Frames do not name their session, and both streams start at 0. A fresh end thus takes an old
/// session's first frames for its own, and only the token keeps those from it.
#[test]
fn without_the_token_a_restart_mixes_sessions_up() {
    assert!(fails(Without::Token, "a stranger's message"));
    assert!(fails(Without::Token, "a stranger has confirmed"));
}

#[test]
fn without_replay_messages_are_missed() {
    assert!(fails(Without::Replay, "messages are stuck"));
}

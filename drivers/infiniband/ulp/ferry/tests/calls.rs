// SPDX-License-Identifier: GPL-2.0

//! Callers and servers that keep to the rules.

use super::{
    call_rig::{
        order::*,
        *, //
    },
    testbed::Adapter, //
};
use crate::{
    os::property::{
        agree,
        Rng, //
    },
    *, //
};
use kernel::sync::{
    atomic::Relaxed,
    Arc, //
};

/// Keeps the table full for `count` calls of every kind, and has `meddle` follow each that ends.
fn stream(serving: &Serving, calling: &Calling, count: u8, mut meddle: impl FnMut(u8)) -> Result {
    let mut calls = (0..count).zip(BULKS.into_iter().cycle());
    for (index, bulk) in calls.by_ref().take(config().depth as usize) {
        calling.caller.queue(call(&[NOTHING, index], bulk)?)?;
    }
    calling.caller.post_queued();
    let mut has_ended = [false; 256];
    for round in 0..count {
        let outcome = calling.outcomes.next()?;
        outcome.check(&serving.probe)?;
        let bulk = BULKS[usize::from(outcome.index) % BULKS.len()];
        agree(outcome.moved, bulk.map_or(0, |(_, len)| len))?;
        agree(has_ended[usize::from(outcome.index)], false)?;
        has_ended[usize::from(outcome.index)] = true;
        if let Some((index, bulk)) = calls.next() {
            calling.start(NOTHING, index, bulk)?;
        }
        meddle(round);
    }
    calling.caller.close_and_wait();
    agree(calling.outcomes.len(), 0)?;
    (0..count).try_for_each(|index| agree(serving.probe.runs(index), 1))
}

#[kunit_tests(ferry_calls)]
mod tests {
    use super::*;

    #[test]
    fn a_task_gets_the_reply_or_the_error() -> Result {
        on_both(|adapter| {
            let (serving, calling) = Serving::pair(adapter)?;
            for (index, bulk) in (0..).zip(BULKS) {
                calling.call(NOTHING, index, bulk)?.check(&serving.probe)?;
                let failed = calling.call(FAIL, 100 + index, bulk)?;
                agree(failed.end, (Err(ENOSPC), Ran::Yes))?;
                agree(failed.moved, bulk.map_or(0, |(_, len)| len / 2))?;
            }
            let mut too_short = [0];
            let ended = calling.caller.call(Call::new(&[0, 50]), &mut too_short);
            agree((ended.result, ended.ran), (Err(EMSGSIZE), Ran::Yes))?;
            agree(calling.paths_lost(), 0)
        })
    }

    #[test]
    fn a_caller_is_held_to_the_sizes_of_its_server() -> Result {
        let narrow = CallConfig {
            depth: 2,
            max_body: 2,
            max_bulk: GRANTED as u32 - 1,
            max_clients: 1,
            ..config()
        };
        let serving = Serving::new(Adapter::RXE, &narrow)?;
        let calling = Calling::new(serving.server.listener(), &config())?;
        let second = Calling::new(serving.server.listener(), &config());
        agree(second.err(), Some(EPERM))?;
        let refusal = |call| calling.caller.start(call).err().ok_or(EINVAL);
        agree(refusal(Call::new(b"abc"))?.error, EMSGSIZE)?;
        let refused = refusal(call(&[NOTHING, 0], BULKS[3])?)?;
        agree((refused.error, refused.payload.len()), (EMSGSIZE, GRANTED))?;

        // Its own depth decides when it pushes back, and the server's how many calls get there.
        (0..8).try_for_each(|index| calling.start(HOLD, index, BULKS[1]).map(drop))?;
        agree(calling.start(HOLD, 8, None).err(), Some(EAGAIN))?;
        let late = calling.call_within(20, [NOTHING, 8], None)?;
        agree(late.end, (Err(ETIME), Ran::No))?;
        serving.probe.wait_for_waiting(2)?;
        agree(calling.caller.session().snapshot().accepted_messages, 2)?;
        serving.probe.is_open.store(1, Relaxed);
        calling.call(NOTHING, 8, None)?.check(&serving.probe)?;
        (0..8).try_for_each(|_| calling.outcomes.next()?.check(&serving.probe))?;
        wait_until(|| calling.outcomes.rooms.load(Relaxed) == 1)
    }

    #[test]
    fn many_calls_end_once_each() -> Result {
        on_both(|adapter| {
            let (serving, calling) = Serving::pair(adapter)?;
            stream(&serving, &calling, 60, |_| ())
        })
    }

    #[test]
    fn a_cancelled_call_says_whether_it_may_have_run() -> Result {
        on_both(|adapter| {
            let (serving, calling) = Serving::pair(adapter)?;
            let (probe, outcomes) = (&serving.probe, &calling.outcomes);
            let mut running = [CallId(0); 3];
            for (index, id) in (0..).zip(&mut running) {
                *id = calling.start(SLEEP, index, BULKS[2 * usize::from(index)])?;
            }
            probe.wait_for_waiting(3)?;
            // All workers are taken. Only a call that waits for its pages also waits for the server's word.
            for (index, bulk, ran) in [(3, None, Ran::Maybe), (4, BULKS[3], Ran::No)] {
                calling.caller.cancel(calling.start(NOTHING, index, bulk)?);
                let end = outcomes.next()?.end;
                if end != (Err(ECANCELED), ran) {
                    // On a slow machine the grace may end first, at the cost of the path.
                    agree(end, (Err(ECANCELED), Ran::Maybe))?;
                    wait_until(|| calling.paths_lost() > 0)?;
                }
            }
            for id in running {
                calling.caller.cancel(id);
                let (result, ran) = outcomes.next()?.end;
                agree((result, ran == Ran::No), (Err(ECANCELED), false))?;
                calling.caller.cancel(id);
            }
            wait_until(|| probe.cancelled.load(Relaxed) == 3)?;
            calling.call(NOTHING, 5, None)?.check(probe)?;
            agree((probe.runs(3), probe.runs(4), outcomes.len()), (0, 0, 0))
        })
    }

    #[test]
    fn a_deadline_ends_a_call_and_wakes_its_service() -> Result {
        on_both(|adapter| {
            let (serving, calling) = Serving::pair(adapter)?;
            let probe = &serving.probe;
            for (index, bulk) in [(0, None), (1, BULKS[4])] {
                let (result, ran) = calling.call_within(200, [SLEEP, index], bulk)?.end;
                agree(result, Err(ETIME))?;
                // This begins after it, if it ever does.
                calling.call(NOTHING, 10 + index, None)?.check(probe)?;
                agree(ran != Ran::No || probe.runs(index) == 0, true)?;
            }
            wait_until(|| probe.cancelled.load(Relaxed) == probe.runs(0) + probe.runs(1))
        })
    }

    #[test]
    fn nothing_of_a_call_arrives_after_its_end() -> Result {
        on_both(|adapter| {
            let (serving, calling) = Serving::pair(adapter)?;
            let probe = &serving.probe;
            let mut late = KVec::new();
            for (index, bulk) in [(0, BULKS[2]), (1, BULKS[4])] {
                let id = calling.start(HOLD, index, bulk)?;
                probe.wait_for_waiting(u32::from(index) + 1)?;
                calling.caller.cancel(id);
                let outcome = calling.outcomes.next()?;
                agree(outcome.end, (Err(ECANCELED), Ran::Maybe))?;
                late.push((outcome.bytes()?, outcome), GFP_KERNEL)?;
            }
            // This has their slot when their replies come.
            calling.start(HOLD, 2, BULKS[2])?;
            probe.wait_for_waiting(3)?;
            probe.is_open.store(1, Relaxed);
            calling.outcomes.next()?.check(probe)?;
            probe.wait_for_waiting(0)?;
            calling.call(NOTHING, 3, BULKS[4])?.check(probe)?;
            for (before, outcome) in late {
                agree(outcome.bytes()?, before)?;
            }
            agree(
                (probe.cancelled.load(Relaxed), calling.outcomes.len()),
                (2, 0),
            )
        })
    }

    #[test]
    fn a_transfer_goes_on_where_its_path_was_cut() -> Result {
        on_both(|adapter| {
            let (serving, calling) = Serving::pair(adapter)?;
            for (index, bulk) in (0..).zip(BULKS).skip(2) {
                calling
                    .call(CUT_PATHS, index, bulk)?
                    .check(&serving.probe)?;
            }
            agree(calling.paths_lost() >= 3, true)
        })
    }

    #[test]
    fn calls_run_once_while_paths_on_two_transports_are_cut() -> Result {
        let (serving, calling) = Serving::pair(Adapter::RXE)?;
        let (listener, session) = (serving.server.listener(), calling.caller.session());
        let on_siw = (Adapter::SIW.address, listener.local_address().port()).into();
        listener.add_address(on_siw)?;
        session.add_route(on_siw, None)?;
        wait_until(|| session.snapshot().paths_up == 2)?;
        let (mut rng, mut cuts) = (Rng(1), 0);
        stream(&serving, &calling, 120, |round| {
            if let Some(path) = session
                .path(rng.below(2) as usize)
                .filter(|_| round % 8 == 0)
            {
                path.abort();
                cuts += 1;
            }
        })?;
        agree(cuts > 0, true)
    }

    #[test]
    fn a_registration_ends_before_its_idle_server() -> Result {
        let serving = Serving::new(Adapter::RXE, &config())?;
        drop(serving.registration);
        agree(Arc::into_unique_or_drop(serving.probe).is_some(), true)
    }

    #[test]
    fn either_end_or_its_registration_goes_with_calls_in_flight() -> Result {
        on_both(|adapter| {
            (0..4).try_for_each(|what| {
                let (serving, calling) = Serving::pair(adapter)?;
                for (index, bulk) in (0..).zip(BULKS.into_iter().rev()) {
                    calling.start(SLEEP, index, bulk)?;
                }
                let (probe, outcomes) = (&serving.probe, &calling.outcomes);
                probe.wait_for_waiting(3)?;
                match what {
                    0 => drop(serving.server),
                    1 => drop(serving.registration),
                    2 => drop(calling.caller),
                    _ => drop(calling.registration),
                }
                // Whichever has gone has waited for its callbacks, and let go of them.
                if what < 2 {
                    agree(probe.cancelled.load(Relaxed), 3)?;
                    agree(Arc::into_unique_or_drop(serving.probe).is_some(), true)?;
                } else {
                    agree(outcomes.len(), BULKS.len())?;
                    wait_until(|| probe.cancelled.load(Relaxed) >= 3)?;
                }
                let mut lists = 0;
                for _ in BULKS {
                    let outcome = outcomes.next()?;
                    agree(outcome.end.0.is_err(), true)?;
                    lists += usize::from(outcome.pages.is_some());
                }
                agree(lists, BULKS.len() - 1)
            })
        })
    }
}

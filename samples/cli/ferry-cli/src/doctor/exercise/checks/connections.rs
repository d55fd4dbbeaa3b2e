// SPDX-License-Identifier: GPL-2.0

//! Making, ending and resetting connections, and their largest queues.

use anyhow::{ensure, Context, Result};
use ferry::{Config, Field, Mode, Op, Rights, Segment, Until};

use super::messages::burst;
use crate::doctor::exercise::area::{noise, Area};
use crate::doctor::exercise::pair::{limit_in, Pair, CROWD};
use crate::doctor::exercise::traffic::Arrival;
use crate::doctor::exercise::trial::{Trial, DEPTH};

/// Keeps the buffers of the deepest queue small.
const SMALL_MESSAGE: u32 = 16;

/// It looks at no bytes, so that an adapter that damages some still gets the other checks.
pub fn connect(trial: &Trial) -> Result<()> {
    let pair = Pair::new(trial)?;
    pair.out().settle(&[])?;
    pair.back().settle(&[])
}

/// Messages wait on all of them at once, and each must come out of its own.
pub fn several(trial: &Trial) -> Result<()> {
    let pairs = Pair::several(trial, trial.config(), CROWD)?;
    let mut wanted = Vec::from_iter(pairs.iter().map(|_| Vec::new()));
    for size in trial.sizes().into_iter().filter(|&size| size > 0) {
        for (pair, wanted) in pairs.iter().zip(&mut wanted) {
            let message = noise(size);
            pair.near.send(&message)?;
            wanted.push(Arrival::message(&message));
        }
    }
    let mut last_first = pairs.iter().zip(&wanted).rev();
    last_first.try_for_each(|(pair, wanted)| pair.out().expect(&[], wanted))
}

pub fn receive_only(trial: &Trial) -> Result<()> {
    let pair = Pair::fixed(trial, trial.config(), Mode::RECEIVE_ONLY)?;
    burst(pair.out(), trial.sizes())
}

/// One direction ends, and the other goes on.
pub fn shutdown(trial: &Trial) -> Result<()> {
    let (pair, message) = (Pair::new(trial)?, noise(100));
    pair.near.send(&message)?;
    pair.out().expect(&[], &[Arrival::message(&message)])?;
    pair.near.shutdown(Until::Queued)?;
    pair.out().expect(&[], &[Arrival::End])?;
    pair.near.shutdown(Until::Read)?;
    pair.far.send(&message)?;
    pair.back().expect(&[], &[Arrival::message(&message)])
}

pub fn reset(trial: &Trial) -> Result<()> {
    let pair = Pair::new(trial)?;
    let use_queues = || {
        burst(pair.out(), trial.sizes())?;
        burst(pair.back(), trial.sizes())
    };
    use_queues()?;
    for round in 1..=3 {
        let again = || {
            pair.near.reset()?;
            pair.far.reset()?;
            pair.join()?;
            use_queues()
        };
        again().with_context(|| format!("after reset {round}"))?;
    }
    Ok(())
}

fn with_depth(trial: &Trial, depth: u32) -> Config {
    Config {
        max_message: SMALL_MESSAGE,
        send_depth: depth,
        recv_depth: depth,
        ..trial.config()
    }
}

/// Goes once around both queues.
pub fn deepest(trial: &Trial) -> Result<()> {
    let depth = trial.port.max_depth;
    let pair = Pair::with(trial, with_depth(trial, depth))?;
    let granted = pair.near.status()?.config.send_depth;
    ensure!(granted == depth, "the depth is {granted}, not {depth}");
    let sizes = (1..=SMALL_MESSAGE as usize).cycle();
    burst(pair.out(), sizes.clone().take(depth as usize))?;
    burst(pair.out(), sizes.take(DEPTH.min(depth as usize)))
}

/// Segments widen a queue's slots, so it may have fewer. Ferry must then say how many.
pub fn deepest_and_widest(trial: &Trial) -> Result<()> {
    let pair_for = |send_depth| {
        let config = Config {
            send_depth,
            max_segments: trial.port.max_segments,
            ..trial.config()
        };
        Pair::with(trial, config)
    };
    let pair = pair_for(trial.port.max_depth)
        .or_else(|error| pair_for(limit_in(&error, Field::SendDepth).ok_or(error)? as u32))?;
    burst(pair.out(), trial.sizes())?;
    if !trial.port.features.register {
        return Ok(());
    }
    let count = trial.port.max_segments as usize;
    let source = Area::new(&pair.near, count * 8, Rights::empty())?;
    let mut target = Area::new(&pair.far, count * 8, Rights::REMOTE_WRITE)?;
    target.prepare_for(0, source.bytes(0, count * 8));
    let segments: Vec<Segment> = (0..count).map(|it| source.segment(it * 8, 8)).collect();
    let op = Op::write(segments[0], target.remote(0)).more(&segments[1..]);
    pair.out().settle(&[op])?;
    target.verify()
}

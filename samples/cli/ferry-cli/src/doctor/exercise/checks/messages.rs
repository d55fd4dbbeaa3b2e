// SPDX-License-Identifier: GPL-2.0

//! SENDs of plain bytes.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use ferry::{Config, Field, Op, Segment};

use crate::doctor::exercise::area::noise;
use crate::doctor::exercise::pair::{limit_in, Pair};
use crate::doctor::exercise::traffic::{Arrival, Direction};
use crate::doctor::exercise::trial::{Trial, DEPTH};

/// A header moves the inline limits, so every size up to the largest of them is tried.
const LAST_SMALL_SIZE: usize = 129;

/// Submits one message of each size, all at once.
pub fn burst(way: Direction, sizes: impl IntoIterator<Item = usize>) -> Result<()> {
    let messages: Vec<_> = sizes.into_iter().map(noise).collect();
    let ops = Vec::from_iter(messages.iter().map(|it| Op::send(Segment::copied(it))));
    let wanted = Vec::from_iter(messages.iter().map(|it| Arrival::message(it)));
    way.expect(&ops, &wanted)
}

/// As [`burst`], through `write`, which takes its own path to the adapter. Reads after `pause`.
fn written(way: Direction, sizes: &[usize], pause: Duration) -> Result<()> {
    let mut wanted = Vec::new();
    for message in sizes.iter().filter(|&&size| size > 0).map(|&it| noise(it)) {
        way.from.send(&message)?;
        wanted.push(Arrival::message(&message));
    }
    thread::sleep(pause);
    way.expect(&[], &wanted)?;
    Ok(way.from.flush()?)
}

pub fn of_each_size(trial: &Trial) -> Result<()> {
    let (pair, sizes) = (Pair::new(trial)?, trial.sizes());
    (0..=LAST_SMALL_SIZE).try_for_each(|size| burst(pair.out(), [size]))?;
    for &size in &sizes {
        written(pair.back(), &[size], Duration::ZERO)?;
    }
    burst(pair.back(), sizes.clone())?;
    written(pair.out(), &sizes, Duration::ZERO)
}

/// Such a message is several segments to the adapter.
pub fn largest(trial: &Trial) -> Result<()> {
    let pair_for = |max_message| {
        let config = Config {
            max_message,
            send_depth: 2,
            recv_depth: 2,
            backlog: 2,
            ..trial.config()
        };
        Pair::with(trial, config)
    };
    // The paced wire's header may take some of the port's limit.
    let pair = pair_for(trial.port.max_message).or_else(|error| {
        let limit = limit_in(&error, Field::MaxMessage).filter(|_| trial.way.is_paced());
        pair_for(limit.ok_or(error)? as u32)
    })?;
    let most = pair.near.status()?.config.max_message as usize;
    burst(pair.out(), [most])?;
    burst(pair.back(), [most / 4 + 1])
}

/// The sender finds no receive posted, or runs out of credits.
pub fn slow_reader(trial: &Trial) -> Result<()> {
    let config = Config {
        recv_depth: 2,
        ..trial.config()
    };
    let pair = Pair::with(trial, config)?;
    let sizes = [trial.longest(); DEPTH / 4];
    written(pair.out(), &sizes, Duration::from_millis(20))
}

pub fn immediate(trial: &Trial) -> Result<()> {
    let pair = Pair::new(trial)?;
    let values = [0x0102_0304, 0, u32::MAX].into_iter().cycle();
    for (message, value) in trial.sizes().into_iter().map(noise).zip(values) {
        let op = Op::send(Segment::copied(&message)).immediate(value);
        let wanted = Arrival::Message(message.clone(), Some(value));
        pair.out().expect(&[op], &[wanted])?;
    }
    // No value may be left behind for these.
    burst(pair.out(), trial.sizes())
}

/// Ferry's receivers wake for every message, so this shows only that the flag does no harm.
pub fn solicited(trial: &Trial) -> Result<()> {
    let pair = Pair::new(trial)?;
    for message in trial.sizes().into_iter().map(noise) {
        let op = Op::send(Segment::copied(&message)).solicited();
        pair.out().expect(&[op], &[Arrival::message(&message)])?;
    }
    Ok(())
}

// SPDX-License-Identifier: GPL-2.0

//! The seeded fuzzers: for the calls on `/dev/ferry`, for the paced wire, and for the session wire.

pub mod calls;
pub mod checked;
pub mod ledger;
pub mod session;
pub mod site;
pub mod tally;
mod wild;
pub mod wire;
mod wire_rules;

use std::{env, panic};

pub use fastrand::Rng;

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.parse().expect(name))
}

/// How much to do: `brief` in `make test`, and in `make soak` its percentage of `full`.
pub fn amount(brief: u64, full: u64) -> u64 {
    setting("SOAK_PERCENT").map_or(brief, |percent| (full * percent).div_ceil(100))
}

/// The source of all of a test's choices. From here on, a failure names the seed.
pub fn seeded() -> Rng {
    let seed = setting("SEED").unwrap_or(1);
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        eprintln!("To make the same choices again: SEED={seed}");
        report(info);
    }));
    println!("        SEED={seed}");
    Rng::with_seed(seed)
}

/// One of `choices`, each as often as its weight says.
fn pick<T: Copy>(rng: &mut Rng, choices: &[(u32, T)]) -> T {
    let mut point = rng.u32(..choices.iter().map(|(weight, _)| weight).sum::<u32>());
    let chosen = choices.iter().find(|(weight, _)| {
        let is_here = point < *weight;
        point = point.wrapping_sub(*weight);
        is_here
    });
    chosen.unwrap().1
}

fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}

/// Changes a bit, a byte or an aligned word, mostly to a value at the edge of some range.
fn mutate(rng: &mut Rng, bytes: &mut [u8]) {
    const EDGES: [u32; 14] = [
        0,
        1,
        2,
        3,
        8,
        24,
        33,
        255,
        257,
        4097,
        65537,
        1 << 24,
        1 << 31,
        !0,
    ];
    let place = rng.usize(..bytes.len());
    let word = bytes[place / 4 * 4..].first_chunk_mut::<4>();
    match (rng.u32(..8), word) {
        (0..3, Some(word)) => *word = rng.choice(EDGES).unwrap().to_le_bytes(),
        (3..5, Some(word)) => {
            let step = rng.choice([-4, -1, 1, 4]).unwrap();
            *word = u32::from_le_bytes(*word)
                .wrapping_add_signed(step)
                .to_le_bytes();
        }
        (5, _) => bytes[place] = rng.u8(..),
        _ => bytes[place] ^= 1 << rng.u32(..8),
    }
}

// SPDX-License-Identifier: GPL-2.0

//! What was not granted must be refused. A refusal ends its connection, so each has a new one.

use anyhow::{bail, ensure, Context, Result};
use ferry::{Errno, Op, Remote, Rights, Segment, Transport};

use super::has_reads;
use crate::doctor::exercise::area::{noise, Area};
use crate::doctor::exercise::pair::Pair;
use crate::doctor::exercise::trial::Trial;

const LENGTH: usize = 100;

/// A new region has none of this many keys that its connection revoked last.
const KEYS_HELD_BACK: usize = 8;

/// Runs an operation that the far end must refuse. The caller checks that no memory has changed.
fn refused(trial: &Trial, pair: &Pair, op: Op) -> Result<()> {
    let result = pair.out().settle(&[op]);
    let errno = match (&result, trial.way.is_reliable()) {
        (Ok(()), true) => bail!("it was not refused"),
        // UC tells the sender nothing, and need not tell the receiver.
        (Ok(()), false) => return Ok(()),
        (Err(_), false) => pair.far.status()?.error,
        (Err(_), true) => pair.out().await_failure().map(|error| error.errno()),
    };
    match errno {
        Some(Errno::KEYREJECTED) => Ok(()),
        None | Some(Errno::TIMEDOUT) => result,
        // iWARP may end the connection and not say why.
        Some(_) if trial.port.transport == Transport::Iwarp => Ok(()),
        Some(_) => result,
    }
}

/// WRITEs bytes that all differ from those of `target`.
fn write_is_refused(trial: &Trial, pair: &Pair, target: &Area, place: Remote) -> Result<()> {
    let data = Vec::from_iter(target.bytes(0, LENGTH).iter().map(|byte| !byte));
    let refusal = refused(trial, pair, Op::write(Segment::copied(&data), place));
    target.verify().and(refusal)
}

fn read_is_refused(trial: &Trial, pair: &Pair, place: Remote) -> Result<()> {
    let sink = Area::new(&pair.near, LENGTH, Rights::LOCAL_WRITE)?;
    let refusal = refused(trial, pair, Op::read(sink.segment(0, LENGTH), place));
    sink.verify().and(refusal)
}

/// Never 0, which some providers take for a key to all of the kernel's memory.
fn with_wrong_key(place: Remote) -> Remote {
    Remote {
        rkey: place.rkey ^ if place.rkey == 0x55 { 0xaa } else { 0x55 },
        ..place
    }
}

pub fn wrong_key(trial: &Trial) -> Result<()> {
    let pair = Pair::new(trial)?;
    let target = Area::new(&pair.far, LENGTH, Rights::REMOTE_WRITE)?;
    write_is_refused(trial, &Pair::new(trial)?, &target, target.remote(0))
        .context("WRITE with the key of another connection")?;
    write_is_refused(trial, &pair, &target, with_wrong_key(target.remote(0))).context("WRITE")?;
    if has_reads(&trial.port, trial.way) {
        let pair = Pair::new(trial)?;
        let source = Area::new(&pair.far, LENGTH, Rights::REMOTE_READ)?;
        read_is_refused(trial, &pair, with_wrong_key(source.remote(0))).context("READ")?;
    }
    Ok(())
}

pub fn range_and_rights(trial: &Trial) -> Result<()> {
    for (what, rights, offset) in [
        (
            "WRITE that ends 1 byte past the region",
            Rights::REMOTE_WRITE,
            1,
        ),
        ("WRITE without the right", Rights::REMOTE_READ, 0),
    ] {
        let pair = Pair::new(trial)?;
        let target = Area::new(&pair.far, LENGTH, rights)?;
        write_is_refused(trial, &pair, &target, target.remote(offset)).context(what)?;
    }
    if has_reads(&trial.port, trial.way) {
        let pair = Pair::new(trial)?;
        let source = Area::new(&pair.far, LENGTH, Rights::REMOTE_WRITE)?;
        read_is_refused(trial, &pair, source.remote(0)).context("READ without the right")?;
    }
    Ok(())
}

/// The same memory is registered again, so that only the key tells the regions apart.
pub fn revoked_key(trial: &Trial) -> Result<()> {
    let pair = Pair::new(trial)?;
    let mut target = Area::new(&pair.far, LENGTH, Rights::REMOTE_WRITE)?;
    let mut revoked = Vec::new();
    for _ in 0..KEYS_HELD_BACK {
        // The adapter may keep a key that it has used in a cache.
        let (data, place) = (noise(LENGTH), target.remote(0));
        target.prepare_for(0, &data);
        (pair.out()).settle(&[Op::write(Segment::copied(&data), place)])?;
        target.verify().context("WRITE with a good key")?;
        revoked.push(place);
        target = (target.revoke()?).register(&pair.far, Rights::REMOTE_WRITE, None)?;
        let key = target.remote(0).rkey;
        let is_new = revoked.iter().all(|old| old.rkey != key);
        ensure!(is_new, "a new region got the revoked key {key:#x}");
    }
    let revoked = revoked[KEYS_HELD_BACK - 1];
    write_is_refused(trial, &pair, &target, revoked).context("WRITE with a revoked key")
}

// SPDX-License-Identifier: GPL-2.0

//! Taking a port that the closed sessions of an earlier listener may still hold.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, Result};
use ferry::{Detail, Errno, Kind};

/// A session whose peer answers needs only a round trip to end.
const PATIENCE: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(20);

/// Calls `bind` until no such session is in its way.
pub fn take<T>(port: u16, mut bind: impl FnMut() -> ferry::Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        // Before the attempt, so that one which ends just after that is known.
        let holders = holders(port);
        let error = match bind() {
            Err(error) if error.errno() == Errno::ADDRINUSE && !holders.is_empty() => error,
            result => return Ok(result?),
        };
        if start.elapsed() > PATIENCE {
            let (count, id) = (holders.len(), holders[0]);
            bail!(
                "{error}. It has {count} closed sessions that wait for their peers; `ferry stat` \
                 lists them, and `ferry abort {id}` gives the first one up"
            );
        }
        thread::sleep(INTERVAL);
    }
}

fn holders(port: u16) -> Vec<u64> {
    // If that fails, so does `bind`, and says why.
    let mut entries = ferry::survey(Detail::FromFerry).unwrap_or_default();
    entries.retain(|entry| {
        let is_here = entry.local.is_some_and(|local| local.port() == port);
        is_here && entry.closed && entry.session.is_some() && entry.kind == Kind::Accepted
    });
    entries.iter().map(|entry| entry.id).collect()
}

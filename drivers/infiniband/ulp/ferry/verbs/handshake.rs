// SPDX-License-Identifier: GPL-2.0

//! The thread in which an iWARP provider makes its TCP connection.

use crate::os::{
    now_ms,
    without_io,
    Thread, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

/// Longer than a round trip, and well clear of TCP's resending after 1 s.
const GRACE_MS: u64 = 500;

const NOT_BEGUN: u64 = 0;
const OVER: u64 = 1;

/// Dropping it interrupts the handshake, but not one that has only just begun. That would open the
/// TCP connection and close it at once, and a siw listener that has yet to accept it takes the close
/// for its own and frees itself while in use.
pub(super) struct Handshake {
    /// The time before which it must not be interrupted, or one of the two constants.
    spared_until: Arc<Atomic<u64>>,
    _thread: Thread,
}

impl Handshake {
    /// `connect` may never run, if the result is dropped first.
    pub(super) fn start(mut connect: impl FnMut() + Send + 'static) -> Result<Self> {
        let spared_until = Arc::new(Atomic::new(NOT_BEGUN), GFP_KERNEL)?;
        let shared = spared_until.clone();
        let job = move || {
            let deadline = now_ms() + GRACE_MS;
            if shared.cmpxchg(NOT_BEGUN, deadline, Relaxed).is_ok() {
                // Memory reclaim may be waiting for the dial.
                without_io(&mut connect);
                shared.store(OVER, Relaxed);
            }
        };
        Ok(Self {
            spared_until,
            _thread: Thread::spawn(c"iwarp-dial", job)?,
        })
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        if self.spared_until.cmpxchg(NOT_BEGUN, OVER, Relaxed).is_err() {
            while now_ms() < self.spared_until.load(Relaxed) {
                fsleep(Delta::from_millis(2));
            }
        }
    }
}

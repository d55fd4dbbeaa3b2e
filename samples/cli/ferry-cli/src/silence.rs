// SPDX-License-Identifier: GPL-2.0

//! Says why a fixed connection may be silent, or have failed.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{anyhow, Result};
use ferry::Connection;

use crate::counters::Counters;
use crate::output;

/// A start that is silent for this long gets one warning.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// Runs `work` on a connection that has just been connected. The `counters` are from before that.
pub fn explaining<T>(
    connection: &Connection,
    counters: &Counters,
    uc: bool,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let expected_psn = || Some(connection.position().ok()??.expected_psn);
    let first_psn = expected_psn();
    let is_silent = || {
        let has_no_success = connection.status().is_ok_and(|status| {
            // On UC a send succeeds with no peer at all.
            let is_unanswered = uc || status.sent_messages + status.remote_operations == 0;
            status.received_messages == 0 && is_unanswered
        });
        // A plain WRITE shows in nothing else.
        has_no_success && expected_psn() == first_psn
    };
    let result = thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        thread::Builder::new().spawn_scoped(scope, move || {
            if ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) && is_silent() {
                output::note(format_args!("nothing has come yet; {}", counters.explain()));
            }
        })?;
        work()
    });
    result.map_err(|error| match error.is::<ferry::Error>() || is_silent() {
        true => anyhow!("{error:#}; {}", counters.settled().explain()),
        false => error,
    })
}

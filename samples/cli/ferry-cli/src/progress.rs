// SPDX-License-Identifier: GPL-2.0

//! The progress line on a terminal's standard error.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::output;
use crate::tally::TOTAL;

const INTERVAL: Duration = Duration::from_millis(500);

/// Keeps the line fresh until it is dropped, and then leaves the totals.
pub struct Progress {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Progress {
    pub fn start() -> Self {
        let (stop, stopped) = mpsc::channel();
        // The transfer is worth making even if no thread can be had for this.
        let thread = io::stderr()
            .is_terminal()
            .then(|| thread::Builder::new().spawn(move || show(&stopped)).ok())
            .flatten();
        Self { stop, thread }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn show(stopped: &Receiver<()>) {
    let start = Instant::now();
    let (mut last_look, mut last_bytes) = (start, 0);
    loop {
        let is_last = stopped.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout);
        let (sent, received) = (TOTAL.sent.bytes(), TOTAL.received.bytes());
        // The line would overwrite data that is typed or shown on the terminal.
        if (sent > 0 && io::stdin().is_terminal()) || (received > 0 && io::stdout().is_terminal()) {
            return;
        }
        let bytes = sent + received;
        if is_last {
            return output::line(&describe(sent, received, bytes, start.elapsed()));
        }
        if bytes > 0 {
            output::transient(&describe(
                sent,
                received,
                bytes - last_bytes,
                last_look.elapsed(),
            ));
        }
        (last_look, last_bytes) = (Instant::now(), bytes);
    }
}

fn describe(sent: u64, received: u64, moved: u64, within: Duration) -> String {
    let rate = (moved as f64 / within.as_secs_f64()) as u64;
    let [sent, received, rate] = [sent, received, rate].map(bytesize::ByteSize);
    format!("sent {sent}, received {received}, {rate}/s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_covers_only_the_latest_interval() {
        assert_eq!(
            describe(3 << 20, 5, 1024, INTERVAL),
            "sent 3.0 MiB, received 5 B, 2.0 KiB/s"
        );
    }
}

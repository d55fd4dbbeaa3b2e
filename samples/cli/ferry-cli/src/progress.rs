// SPDX-License-Identifier: GPL-2.0

//! The progress line of a transfer.

use std::fmt::Write;
use std::io::{self, IsTerminal};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{ProgressState, ProgressStyle};

use crate::output::{self, LINE};
use crate::tally::TOTAL;

pub static INPUT_IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdin().is_terminal());
pub static OUTPUT_IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());

/// Keeps the line fresh until it is dropped, and then leaves the totals.
pub struct Progress;

impl Progress {
    pub fn start() -> Self {
        let line = |state: &ProgressState, line: &mut dyn Write| {
            if state.pos() > 0 {
                let _ = line.write_str(&describe(state.per_sec()));
            }
        };
        let style = ProgressStyle::with_template("{line}").expect("a valid template");
        LINE.set_style(style.with_key("line", line));
        LINE.reset();
        if !LINE.is_hidden() {
            LINE.enable_steady_tick(Duration::from_millis(500));
        }
        Self
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if io::stderr().is_terminal() && !LINE.is_finished() {
            let rate = LINE.position() as f64 / LINE.elapsed().as_secs_f64();
            LINE.finish_and_clear();
            output::line(&describe(rate));
        }
    }
}

/// Counts a message. If it is typed or shown on the terminal, the line makes way for good.
pub fn count(length: usize, is_on_terminal: bool) {
    if is_on_terminal {
        LINE.finish_and_clear();
    }
    LINE.inc(length as u64);
}

fn describe(rate: f64) -> String {
    let figures = [TOTAL.sent.bytes(), TOTAL.received.bytes(), rate as u64];
    let [sent, received, rate] = figures.map(bytesize::ByteSize);
    format!("sent {sent}, received {received}, {rate}/s")
}

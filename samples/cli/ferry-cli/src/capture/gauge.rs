// SPDX-License-Identifier: GPL-2.0

//! What the modules' threads and the main thread tell each other.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};

use super::summary::Summary;
use crate::tally::Count;

/// From the main thread.
pub struct Orders {
    pub supervisor: Thread,
    /// The devices are being stopped, so none is set up again.
    pub is_ending: AtomicBool,
    pub was_signalled: AtomicBool,
    pub end: AtomicBool,
}

/// From one module.
pub struct Gauge {
    /// The frames that are whole in its output.
    pub saved: Arc<Count>,
    pub is_set_up_again: AtomicBool,
    /// It records no more, which ends the run.
    pub has_ended: AtomicBool,
    wishes_to_end: AtomicBool,
    /// The totals if all that is queued gets written, and the percentage of the buffer in use.
    latest: Mutex<(Summary, usize)>,
}

impl Orders {
    pub fn new() -> Self {
        Self {
            supervisor: thread::current(),
            is_ending: false.into(),
            was_signalled: false.into(),
            end: false.into(),
        }
    }
}

impl Gauge {
    pub fn new() -> Self {
        Self {
            saved: Arc::new(Count::new()),
            is_set_up_again: false.into(),
            has_ended: false.into(),
            wishes_to_end: false.into(),
            latest: Mutex::default(),
        }
    }

    pub fn wish_to_end(&self, wishes: bool, orders: &Orders) {
        if wishes != self.wishes_to_end.swap(wishes, Ordering::Relaxed) {
            orders.supervisor.unpark();
        }
    }

    pub fn wishes_to_end(&self) -> bool {
        self.wishes_to_end.load(Ordering::Relaxed)
    }

    pub fn show(&self, totals: &Summary, percent_used: usize) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) =
            (totals.clone(), percent_used);
    }

    pub fn latest(&self) -> (Summary, usize) {
        self.latest
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// The totals if nothing more gets written: what the output has not taken is overrun.
    pub fn summary(&self) -> Summary {
        let (frames, bytes) = (self.saved.messages(), self.saved.bytes());
        let totals = self.latest().0;
        let overruns = totals.overruns + totals.frames.saturating_sub(frames);
        Summary {
            frames,
            bytes,
            overruns,
            ..totals
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Requests that listeners turn away, but that may not be rejected yet.
//!
//! Waiting in the event handler would hold up every iWARP event, once for each request. Here the
//! waits overlap.

use super::{
    engine::SERVERS,
    Ring, //
};
use crate::verbs::{
    CmEvent,
    CmEvents,
    CmId,
    Incoming, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

/// Past this many, the event handler waits after all.
const CAPACITY: usize = 256;

struct Waiting {
    requests: Ring<(CmId, &'static str)>,
    /// A job is going to reject them all.
    has_job: bool,
}

#[pin_data]
pub(super) struct Refusals {
    /// The manager's events take this, so no handle is called or dropped under it.
    #[pin]
    waiting: Mutex<Waiting>,
}

impl Refusals {
    pub(super) fn new() -> Result<Arc<Self>> {
        let waiting = Waiting {
            requests: Ring::with_capacity(CAPACITY)?,
            has_job: false,
        };
        let this = pin_init!(Self {
            waiting <- new_mutex!(waiting, "Refusals::waiting"),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Rejects `incoming`, now or soon.
    pub(super) fn refuse(self: &Arc<Self>, incoming: Incoming<'_>, reason: &'static str) {
        if !incoming.is_settled() {
            let mut waiting = self.waiting.lock();
            if !waiting.has_job {
                let this = self.clone();
                waiting.has_job = SERVERS.spawn(move || this.reject_all()).is_ok();
            }
            if waiting.has_job && !waiting.requests.is_full() {
                // If it cannot be kept, the manager rejects it without the reason.
                if let Ok(manager) = incoming.keep(Unheard) {
                    // There is room, as checked above.
                    drop(waiting.requests.push_back((manager, reason)));
                }
                return;
            }
        }
        incoming.reject(reason.as_bytes());
    }

    fn reject_all(&self) {
        while let Some((manager, reason)) = self.next() {
            manager.reject(reason.as_bytes());
        }
    }

    fn next(&self) -> Option<(CmId, &'static str)> {
        let mut waiting = self.waiting.lock();
        let next = waiting.requests.pop_front();
        waiting.has_job = next.is_some();
        next
    }
}

/// The request is about to go, whatever happens to it.
struct Unheard;

impl CmEvents for Unheard {
    fn event(&self, _event: CmEvent<'_>) {}
}

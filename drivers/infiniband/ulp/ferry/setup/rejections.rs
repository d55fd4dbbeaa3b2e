// SPDX-License-Identifier: GPL-2.0

//! Requests that listeners turn away, but that may not be rejected yet.
//!
//! Waiting in the event handler would hold up every iWARP event, once for each request. Here the
//! waits overlap.

use crate::{
    mem::Ring,
    os::{
        Publication,
        Published,
        WorkQueue, //
    },
    verbs::{
        CmEvent,
        CmEvents,
        CmId,
        Incoming, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

/// Runs the workers of listeners, and so the clients' servers, which may allocate freely.
pub(super) static LISTENER_WORKERS: WorkQueue = WorkQueue::new();

static REJECTIONS: Published<Arc<Rejections>> = Published::new();

/// Past this many, the event handler waits after all.
const CAPACITY: usize = 256;

struct Waiting {
    requests: Ring<(CmId, &'static str)>,
    /// A job is going to reject them all.
    has_job: bool,
}

#[pin_data]
pub(super) struct Rejections {
    /// rdma_cm's events take this, so no ID is called or dropped under it.
    #[pin]
    waiting: Mutex<Waiting>,
}

impl Rejections {
    pub(super) fn publish() -> Result<Publication<Arc<Self>>> {
        let waiting = Waiting {
            requests: Ring::with_capacity(CAPACITY)?,
            has_job: false,
        };
        let this = pin_init!(Self {
            waiting <- new_mutex!(waiting, "Rejections::waiting"),
        });
        REJECTIONS.publish(Arc::pin_init(this, GFP_KERNEL)?)
    }

    pub(super) fn get() -> Result<Arc<Self>> {
        REJECTIONS.get()
    }

    /// Rejects `incoming`, now or soon.
    pub(super) fn refuse(self: &Arc<Self>, incoming: Incoming<'_>, reason: &'static str) {
        if !incoming.is_settled() {
            let mut waiting = self.waiting.lock();
            if !waiting.has_job {
                let this = self.clone();
                waiting.has_job = LISTENER_WORKERS.spawn(move || this.reject_all()).is_ok();
            }
            if waiting.has_job && !waiting.requests.is_full() {
                // If it cannot be kept, rdma_cm rejects it without the reason.
                if let Ok(cm_id) = incoming.keep(self.clone()) {
                    // There is room, as checked above.
                    drop(waiting.requests.push_back((cm_id, reason)));
                }
                return;
            }
        }
        incoming.reject(reason.as_bytes());
    }

    fn reject_all(&self) {
        while let Some((cm_id, reason)) = self.next() {
            cm_id.reject(reason.as_bytes());
        }
    }

    fn next(&self) -> Option<(CmId, &'static str)> {
        let mut waiting = self.waiting.lock();
        let next = waiting.requests.pop_front();
        waiting.has_job = next.is_some();
        next
    }
}

impl CmEvents for Rejections {
    /// The request is about to go, whatever happens to it.
    fn event(&self, _event: CmEvent<'_>) {}
}

// SPDX-License-Identifier: GPL-2.0

//! Fast registration before any connection is up.
//!
//! A registration is a request on a send queue, and a fixed peer must learn the key before its
//! connection can carry one. So a domain has a queue pair of its own, which is addressed to itself,
//! posts no receives and grants no remote access.

use crate::{
    os::{
        deadline_in,
        WaitQueue, //
    },
    verbs::{
        Action,
        Capacity,
        Event,
        Payload,
        ProtectionDomain,
        QueueEvents,
        QueuePair,
        RegionRange,
        SendQueue,
        Side, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// A registration involves no peer, so one that takes this long has found a broken device.
const TIMEOUT_MS: u32 = 5000;

#[pin_data]
struct Events {
    /// Whether one has come since the last poll.
    pending: Atomic<bool>,
    #[pin]
    waiter: WaitQueue,
}

impl QueueEvents for Events {
    fn completion(&self, _side: Side) {
        self.pending.store(true, Relaxed);
        self.waiter.wake_all();
    }

    fn fatal(&self, _event: Event) {
        self.completion(Side::Send);
    }
}

/// It has one request at a time. Every method sleeps, and so does dropping it.
pub(super) struct Registrar {
    pub(super) qp: KBox<QueuePair>,
    sends: SendQueue<()>,
    events: Arc<Events>,
}

impl Registrar {
    pub(super) fn new(pd: &Arc<ProtectionDomain>) -> Result<Self> {
        let events = pin_init!(Events { pending: Atomic::new(false), waiter <- WaitQueue::new() });
        let events = Arc::pin_init(events, GFP_KERNEL_ACCOUNT)?;
        let capacity = Capacity {
            sends: 1,
            send_segments: 1,
            // erdma and ionic make no queue pair without room for one.
            receives: 1,
            recv_segments: 1,
            ..Capacity::default()
        };
        let qp = QueuePair::addressed_to_itself(pd.clone(), capacity, events.clone())?;
        let mut sends = SendQueue::new(&qp, 1, 0)?;
        sends.attach(Some(&qp));
        Ok(Self { qp, sends, events })
    }

    /// Makes `key` valid. After a failure the registrar is of no more use.
    pub(super) fn register(&mut self, key: RegionRange) -> Result {
        self.sends
            .push(&Action::Register.into(), &mut key.into(), 0..0)
            .ok_or(EIO)?;
        self.sends.stage(&[], 1, None)?;
        self.sends.ring_doorbell()?;
        let (deadline, Events { pending, waiter }) = (deadline_in(TIMEOUT_MS), &*self.events);
        while self.sends.in_flight() > 0 {
            self.sends.arm().ok_or(EIO)??;
            if self.sends.poll(1, |_, _| {})? == 0 {
                let has_news = waiter.wait_uninterruptible(deadline, || pending.xchg(false, Full));
                has_news.then_some(()).ok_or(EIO)?;
            }
        }
        let retired = self
            .sends
            .retire(false, 1, |entry, _| entry.payload = Payload::default());
        (retired == 1).then_some(()).ok_or(EIO)
    }
}

impl Drop for Registrar {
    fn drop(&mut self) {
        self.sends.attach(None);
        self.qp.destroy();
        self.sends
            .reclaim(&self.qp, self.sends.retired()..self.sends.issued(), |_| {});
    }
}

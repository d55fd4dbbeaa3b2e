// SPDX-License-Identifier: GPL-2.0

//! The worker, which connects by address, keeps time, drains and frees.
//!
//! It looks at the state and does what is due, so waking it too often does no harm. It alone sets
//! its timer, and leaves none set once the connection is over.

use super::{
    connection::Control,
    engine::{
        STRAGGLERS,
        WORKERS, //
    },
    lifecycle::Phase,
    link::Link,
    Connection,
    Failure,
    Handler, //
};
use crate::{
    os,
    verbs::{
        CmId,
        QueuePair, //
    }, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
    time::{
        delay::fsleep,
        Delta, //
    },
    workqueue::WorkItem, //
};

/// How long a device may take to report its flushed requests before they are taken by force.
const FLUSH_TIMEOUT_MS: u64 = 1000;

/// How long a device gets to answer a request that it has found fault with.
const NAK_TIMEOUT_MS: u64 = 250;

/// Long enough for the manager to send a lost disconnect request a second time.
const DISCONNECT_MS: u64 = 5000;

/// A closed connection outlives its last message by this much. The owner can read a message before
/// the device has acknowledged it, and the peer must not be left resending to nobody.
const ACKNOWLEDGE_MS: u64 = 50;

impl WorkItem for Connection {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        // Memory reclaim may be waiting for the requests that this hands back.
        os::without_io(|| {
            let over = this.step();
            this.withdraw_remote();
            if over {
                this.free();
            }
            if this.is_closed() {
                this.table.forget(&this);
            }
        });
    }
}

impl Connection {
    /// Does what is due under the control lock. Returns whether the connection is to be freed.
    fn step(self: &Arc<Self>) -> bool {
        let mut control = self.control.lock();
        let managed = match &mut *control {
            Control::Managed(handshake) => self.manage(handshake),
            Control::Fixed(_) => None,
        };
        let deadline = [managed, self.watch_link(), self.linger()]
            .into_iter()
            .flatten()
            .min();

        let link = self.link.lock();
        let (phase, over) = (link.life.phase(), link.life.is_over());
        drop(link);
        if let Phase::Flushing(_) = phase {
            self.drain();
        } else if over {
            return match &mut *control {
                Control::Managed(handshake) => handshake.abandon(),
                Control::Fixed(_) => true,
            };
        } else if let Some(deadline) = deadline {
            WORKERS.run_after(self.clone(), os::jiffies_until(deadline));
        }
        false
    }

    /// Fails a connection whose source has gone, or whose link is silent. Returns when to look again.
    fn watch_link(&self) -> Option<u64> {
        let mut link = self.link.lock();
        if !link.is_connected() {
            return None;
        }
        // In case a watcher that was left a completion does not get to run.
        self.tasklet.schedule();
        if link
            .pair
            .as_ref()
            .is_some_and(|pair| pair.has_lost_source())
        {
            link.life.fail(Failure::SourceGone);
            return None;
        }
        link.keep_alive(self.config.peer_timeout_ms)
    }

    /// Stops a closed connection whose time has come. Else returns when that will be.
    fn linger(&self) -> Option<u64> {
        let mut link = self.link.lock();
        if !link.life.is_closed() || !link.is_connected() {
            return None;
        }
        let deadline = if !link.may_leave() {
            // With no limit, it is the keep-alive or the device's resends that find a dead peer.
            let limit = self.config.linger_ms;
            link.last_progress_ms + (limit != 0).then_some(u64::from(limit))?
        } else if link.pacer().is_none() && link.counters.received_messages > 0 {
            link.last_arrival_ms.min(link.last_progress_ms) + ACKNOWLEDGE_MS
        } else {
            0
        };
        if os::now_ms() < deadline {
            return Some(deadline);
        }
        link.life.fail(Failure::Local);
        None
    }

    /// Takes the queue pair out of the spinlock for `verb`, which may sleep.
    ///
    /// The caller holds the control lock.
    pub(super) fn with_pair<R>(&self, verb: impl FnOnce(&mut QueuePair) -> Result<R>) -> Result<R> {
        let mut pair = self.link.lock().pair.take().ok_or(ENODEV)?;
        let result = verb(&mut pair);
        self.link.lock().pair = Some(pair);
        // The tasklet may have come and found nothing to poll.
        self.tasklet.schedule();
        result
    }

    /// Gets every request back from the device. The tasklet then hands them to the owner.
    fn drain(&self) {
        // With no wire agreed there is nothing to hand back, and a straggler must not keep the
        // owner from hearing of the failure.
        let link = self.link.lock();
        let started = link.wire.kind().is_some() && !link.is_straggler();
        drop(link);
        let broken = started.then(|| self.empty_pair()).and_then(Result::err);

        let mut link = self.link.lock();
        // Now, so that a late event is not held against the next peer.
        self.note_fatal_event(&mut link);
        if let Phase::Flushing(failure) = link.life.phase() {
            let attachment = self.attachment.as_ref();
            let siw = attachment.is_some_and(|on| on.device.limits().siw);
            let cause = match broken {
                Some(error) if failure == Failure::Local => Failure::Verb(error),
                _ => link.judge(failure, siw),
            };
            link.life.flushed(cause);
        }
        drop(link);
        self.tasklet.schedule();
    }

    /// Resets the queue pair if it is needed again, and else destroys it. Fails if the reset does.
    fn empty_pair(&self) -> Result {
        let phase = self.link.lock().life.phase();
        if let Phase::Flushing(Failure::Event(_) | Failure::Receive(_)) = phase {
            // The device flushes by itself once it has told the peer. Ours could cut that off.
            self.wait_for_flush(NAK_TIMEOUT_MS);
        }
        if let Phase::Flushing(Failure::Disconnected | Failure::Abandoned) = phase {
            self.wait_for_answers();
        }
        let flush = match phase {
            Phase::Flushing(Failure::Silence) => QueuePair::cut_off,
            _ => QueuePair::flush,
        };
        if self.with_pair(flush).is_ok() {
            self.wait_for_flush(FLUSH_TIMEOUT_MS);
        }
        let has_future = self.link.lock().life.has_future();
        let reset = |pair: &mut QueuePair| pair.reset(|finished| self.link.lock().record(finished));
        let result = has_future.then(|| self.with_pair(reset));
        if result != Some(Ok(())) {
            self.link.lock().life.use_up();
            let closing = self.link.lock().life.phase() == Phase::Flushing(Failure::Local);
            if let Some(manager) = self
                .destroy_pair()
                .filter(|manager| closing && !manager.has_ended())
            {
                // If this fails, the request has still been sent once.
                let _ = STRAGGLERS.spawn(move || finish_disconnecting(&manager));
            }
        }
        result.unwrap_or(Ok(()))
    }

    /// A peer that refuses a request disconnects too, and that can overtake the refusal, which says
    /// more. iWARP flushes before it tells of a disconnect, so there this does not wait.
    fn wait_for_answers(&self) {
        let answered = |link: &Link| {
            link.pair
                .as_ref()
                .is_none_or(|pair| pair.sends_posted() == 0)
        };
        let deadline = os::now_ms() + NAK_TIMEOUT_MS;
        let _ = self.wait_until(&mut self.link.lock(), Some(deadline), answered);
    }

    /// What has not come back in that time is taken by the reset or the destruction.
    fn wait_for_flush(&self, timeout_ms: u64) {
        let drained = |link: &Link| link.pair.as_ref().is_none_or(|pair| pair.is_drained());
        let _ = self.wait_until(
            &mut self.link.lock(),
            Some(os::now_ms() + timeout_ms),
            drained,
        );
    }

    fn destroy_pair(&self) -> Option<CmId> {
        let pair = self.link.lock().pair.take();
        pair?.destroy(|finished| self.link.lock().record(finished))
    }

    /// Lets go of all that the connection holds. The owner's handle stays valid.
    fn free(self: &Arc<Self>) {
        if self.released.load(Relaxed) {
            return;
        }
        let handler = self.take_handler();
        let remote = self.remote.lock().take();
        drop((remote, handler));

        let (this, straggler) = (self.clone(), self.link.lock().is_straggler());
        if !straggler || STRAGGLERS.spawn(move || this.free_hardware()).is_err() {
            self.free_hardware();
        }
        self.table.release(self);
    }

    /// Ends all polling.
    fn take_handler(&self) -> Option<Arc<dyn Handler>> {
        self.tasklet.stop();
        let mut link = self.link.lock();
        link.sleepers += 1;
        while link.handler.is_none() {
            self.progress.wait(&mut link);
        }
        link.sleepers -= 1;
        link.handler.take()
    }

    /// The large tables go too, so that the last reference can be dropped in any context.
    fn free_hardware(&self) {
        self.destroy_pair();
        let mut link = self.link.lock();
        let (mut spare, seat) = (mem::take(&mut link.spare), link.seat.take());
        let rings = (
            mem::take(&mut link.frames),
            mem::take(&mut link.arrived),
            link.backlog.dismantle(),
        );
        let module = link.module.take();
        drop(link);
        if let Some(seat) = seat {
            seat.leave(&mut spare);
        }
        let domain = self.domain.lock().take();
        drop((spare, rings, domain, module));
        self.table.leave(self);
    }
}

impl Link {
    /// A half-made iWARP connection cannot be stopped or destroyed until its provider gives up.
    fn is_straggler(&self) -> bool {
        self.iwarp && !self.was_connected
    }
}

/// Waits for the peer's answer to our disconnect request, which is resent while the handle lives.
fn finish_disconnecting(manager: &CmId) {
    let deadline = os::now_ms() + DISCONNECT_MS;
    while !manager.has_ended() && os::now_ms() < deadline {
        fsleep(Delta::from_millis(10));
    }
}

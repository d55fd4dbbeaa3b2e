// SPDX-License-Identifier: GPL-2.0

//! Waiting for sends, ending our direction, and closing.

use super::{
    link::Link,
    paced::Pacer,
    Connection,
    State,
    WireKind, //
};
use crate::os::{
    self,
    ModuleRef, //
};
use kernel::{
    module::this_module,
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

/// How long [`Connection::shutdown`] waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// Not at all, so that it works in any context.
    Queued,
    /// Until the peer's kernel has everything.
    Arrived,
    /// Until the peer's program has taken everything, and seen the end.
    Read,
}

impl Link {
    /// Whether data may have got no further than TCP, although its send has completed.
    fn has_unconfirmed_data(&self) -> bool {
        self.iwarp
            && self
                .pacer()
                .is_some_and(|pacer| !pacer.has_reached(pacer.checkpoint()))
    }
}

impl Connection {
    /// Waits until the handler has had all earlier sends back. Sleeps, and a signal ends the wait.
    ///
    /// Fails if any send has failed since the connection was last connected. On the paced wire,
    /// success means that the peer has the data, even on iWARP.
    pub fn flush(self: &Arc<Self>) -> Result {
        let (last, forgiven) = self.with_link(|link| {
            link.post_backlog();
            (link.backlog.accepted(), link.send_errors.forgiven)
        });
        let mut link = self.link.lock();
        self.wait_until(&mut link, None, |link| link.handed_back >= last)?;
        if link.counters.failed_sends > forgiven {
            return Err(link.send_errors.latest);
        }
        if !link.has_unconfirmed_data() {
            return Ok(());
        }
        let sent = link.pacer().map(Pacer::checkpoint).ok_or(EIO)?;
        drop(link);
        self.with_pacer(Pacer::probe);
        self.wait_for_peer(|pacer| pacer.has_reached(sent))
    }

    /// Ends our direction of the paced wire, after the sends that were accepted.
    ///
    /// Fails with `ENOPROTOOPT` on the raw wire, and with `EAGAIN` if it may not wait for the
    /// connection to come up. A signal ends the wait, and not the shutdown.
    pub fn shutdown(self: &Arc<Self>, until: Until) -> Result {
        if until != Until::Queued {
            // A failure is reported below, unless the end had arrived before it.
            if let Err(ERESTARTSYS) = self.wait_connected() {
                return Err(ERESTARTSYS);
            }
        }
        let now = self.snapshot();
        match (now.wire, now.flow.state) {
            (Some(WireKind::Raw), _) => return Err(ENOPROTOOPT),
            (_, State::Failed(failure)) if !now.flow.output_ended => return Err(failure.errno()),
            (None, _) => return Err(EAGAIN),
            _ => {}
        }
        self.with_pacer(Pacer::end);
        self.link.lock().state_changed = true;
        self.tasklet.schedule();
        match until {
            Until::Queued => Ok(()),
            Until::Arrived => self.wait_for_peer(Pacer::end_has_arrived),
            Until::Read => self.wait_for_peer(Pacer::peer_has_read),
        }
    }

    /// Tells the peer that the owner has dealt with everything up to [`super::Flow::input_ended`].
    pub fn acknowledge_end(self: &Arc<Self>) {
        self.with_pacer(Pacer::read_end);
    }

    /// Ends the connection without waiting.
    ///
    /// Accepted sends go on in the background, until none has ended for `linger_ms`. The handler
    /// gets each of them back, and no further message.
    pub fn close(self: &Arc<Self>) {
        let mut link = self.link.lock();
        if link.life.is_closed() {
            return;
        }
        link.life.close();
        self.closed.store(true, Relaxed);
        link.last_progress_ms = os::now_ms();
        let is_live = !matches!(link.life.state(), State::Failed(_));
        if is_live && (!link.backlog.is_empty() || link.has_unconfirmed_data()) {
            link.module = ModuleRef::try_new(this_module::<crate::LocalModule>());
        }
        drop(link);
        self.with_pacer(Pacer::take_leave);
        self.wake_worker();
    }

    /// Whether [`Connection::close`] has been called.
    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// Tells the pacer, if there is one, and sends what then is due.
    pub(super) fn with_pacer(self: &Arc<Self>, tell: impl FnOnce(&mut Pacer)) {
        self.with_link(|link| {
            link.pacer_mut().map(tell);
            link.post_backlog();
        });
    }

    /// Waits for news from the peer, or for the failure that means that none will come.
    fn wait_for_peer(&self, heard: impl Fn(&Pacer) -> bool) -> Result {
        let outcome = |link: &Link| match link.life.state() {
            _ if link.pacer().is_some_and(&heard) => Some(Ok(())),
            State::Failed(failure) => Some(Err(failure.errno())),
            _ => None,
        };
        let mut link = self.link.lock();
        self.wait_until(&mut link, None, |link| outcome(link).is_some())?;
        outcome(&link).unwrap_or(Err(EIO))
    }
}

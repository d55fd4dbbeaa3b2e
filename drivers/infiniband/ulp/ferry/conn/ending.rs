// SPDX-License-Identifier: GPL-2.0

//! Waiting for sends, ending our direction, and closing.

use super::{
    link::Link,
    paced::Pacer,
    Connection,
    Failure,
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
            && self.pacer().map_or(self.needs_knock(), |pacer| {
                !pacer.has_reached(pacer.checkpoint())
            })
    }

    fn check_not_discarded(&self) -> Result {
        let in_vain = self.pacer().is_some_and(Pacer::has_sent_in_vain);
        (!in_vain).then_some(()).ok_or(EPIPE)
    }

    /// Has a paced peer confirm that it has everything, once that is sent.
    pub(super) fn take_leave(&mut self) {
        let raw_rules = self.raw_rules;
        if let Some(pacer) = self.pacer_mut() {
            if raw_rules {
                pacer.end();
            }
            pacer.take_leave();
        }
    }
}

impl Connection {
    /// Waits until the handler has had all earlier sends back. Sleeps, and a signal ends the wait.
    ///
    /// Fails if any send has failed since the connection was last connected, and with `EPIPE` if a
    /// closed peer has discarded one. Success means that the peer has the data, unless that is a raw
    /// one on iWARP that serves no READs.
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
            return link.check_not_discarded();
        }
        let sent = link.pacer().map(Pacer::checkpoint);
        drop(link);
        let Some(sent) = sent else {
            return self.confirm_raw(last);
        };
        self.with_pacer(Pacer::probe);
        self.wait_for_peer(|pacer| pacer.has_reached(sent))?;
        self.link.lock().check_not_discarded()
    }

    /// Waits until a knock shows that the peer has the first `count` operations.
    fn confirm_raw(self: &Arc<Self>, count: u64) -> Result {
        loop {
            self.with_link(|link| {
                link.confirm_if_sent();
                link.post_backlog();
            });
            let mut link = self.link.lock();
            // A knock that was under way may have gone before some of them.
            self.wait_until(&mut link, None, |link| {
                link.is_confirmed(count)
                    || matches!(link.life.state(), State::Failed(_))
                    || (link.is_connected() && !link.is_knocking())
            })?;
            match link.life.state() {
                _ if link.is_confirmed(count) => return Ok(()),
                State::Failed(Failure::Disconnected) if !link.is_output_in_doubt() => return Ok(()),
                State::Failed(failure) => return Err(failure.errno()),
                _ => {}
            }
        }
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
    /// Accepted sends go on in the background, for as long as the peer lives or until none has ended
    /// for `linger_ms`. The handler gets each of them back, and what arrives is discarded.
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
        if is_live && !link.backlog.is_empty() {
            link.state_changed = true;
            self.tasklet.schedule();
        }
        link.take_leave();
        drop(link);
        self.post_queued();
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

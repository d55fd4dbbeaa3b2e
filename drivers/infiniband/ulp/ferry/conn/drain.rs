// SPDX-License-Identifier: GPL-2.0

//! Getting every request back from the device, once a connection has failed.

use super::Control;
use crate::{
    os::{
        now_ms,
        WorkQueue, //
    },
    queue::{
        Channel,
        Failure,
        Phase, //
    },
    verbs::{
        CmId,
        QueuePair, //
    }, //
};
use kernel::{
    prelude::*,
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

/// Runs what waits for a peer for seconds. In the workers' queue, many such waits would hold up every
/// connection's timers.
pub(crate) static SLOW_TEARDOWN: WorkQueue = WorkQueue::new();

/// How long a device may take to report its flushed requests before they are taken by force.
const FLUSH_TIMEOUT_MS: u64 = 1000;

/// How long a device gets to answer a request that it has found fault with.
const NAK_TIMEOUT_MS: u64 = 250;

/// Long enough for rdma_cm to send a lost disconnect request a second time.
const DISCONNECT_MS: u64 = 5000;

/// The tasklet then hands the requests to the owner. That is not left to a watcher, which may never run.
pub(super) fn drain(control: &mut Control<'_>) {
    let channel = control.channel();
    let Phase::Flushing(first) = channel.link.read(|link| link.life.phase()) else {
        return;
    };
    // With no wire agreed there is nothing to hand back, and a half-open connection must not keep the
    // owner from hearing of the failure.
    let started = channel
        .link
        .read(|link| link.wire_kind().is_some() && !link.is_half_open());
    let broken = started
        .then(|| stop_qp(control, first))
        .and_then(Result::err);
    let siw = channel
        .sender
        .lock()
        .rules
        .as_ref()
        .is_some_and(|rules| rules.device.limits().provider.uses_sockets);
    let receiver = channel.cancel_waiting_receives();
    channel.link.update(|link| {
        if let Phase::Flushing(failure) = link.life.phase() {
            let cause = match broken {
                Some(error) if failure == Failure::Local => Failure::Verb(error),
                _ => link.cause(failure, siw, receiver.was_overrun(link)),
            };
            link.life.flushed(cause);
        }
    });
    drop(receiver);
    channel.link.events.tasklet.schedule();
}

/// Resets the queue pair if it is needed again, and else destroys it. Fails if the reset does.
fn stop_qp(control: &mut Control<'_>, failure: Failure) -> Result {
    let (channel, link) = (control.channel(), &control.channel().link);
    // What has not come back in that time is taken by the reset or the destruction.
    let wait = |timeout_ms: u64, done: &dyn Fn(&Channel) -> bool| {
        link.events
            .progress
            .wait_uninterruptible(Some(now_ms() + timeout_ms), || done(channel))
    };
    let has_no_sends = |channel: &Channel| channel.sender.lock().queue().is_drained();
    let is_drained = |channel: &Channel| {
        let sends = has_no_sends(channel);
        sends && channel.receiver.lock().queue.is_drained()
    };
    // It arms both queues, now that the connection is ending.
    link.events.tasklet.schedule();
    match failure {
        // The device flushes by itself once it has told the peer. Ours could cut that off, and a
        // rejection would flush the peer's request before it has seen why.
        Failure::Event(_) | Failure::Receive(_) => wait(NAK_TIMEOUT_MS, &|channel| {
            is_drained(channel) && !link.read(|link| link.terms.awaits_rtu)
        }),
        // A peer that refuses a request disconnects too, and that can overtake the refusal, which says
        // more. iWARP flushes before it tells of a disconnect, so there this does not wait.
        Failure::Disconnected | Failure::Abandoned => wait(NAK_TIMEOUT_MS, &has_no_sends),
        _ => true,
    };
    let flush = if failure == Failure::Silence {
        QueuePair::cut_off
    } else {
        QueuePair::flush
    };
    // Without the RTU no disconnect request goes out. Dropping the ID tells the peer instead.
    let disconnects = !link.read(|link| link.terms.awaits_rtu);
    // bnxt_re and ionic flush in software, and from then on report even finished requests as flushed.
    control.empty_completion_queues();
    if control.with_qp(flush).is_ok() {
        wait(FLUSH_TIMEOUT_MS, &is_drained);
    }
    let result = link
        .read(|link| link.life.is_reusable())
        .then(|| control.reset_qp(false));
    if result != Some(Ok(())) {
        let closing = link.update(|link| {
            link.life.mark_spent();
            link.life.phase() == Phase::Flushing(Failure::Local)
        });
        // The peer's disconnect has overtaken `do_without_rtu`, so the ID is slow to go.
        let overtaken = link.read(|link| link.terms.forgoes_rtu && link.terms.awaits_rtu);
        // If a job cannot be queued the ID goes here, and a request has still been sent once.
        let _ = match control.destroy_qp() {
            Some(cm_id) if overtaken => SLOW_TEARDOWN.spawn(move || drop(cm_id)),
            Some(cm_id) if closing && disconnects && !cm_id.has_ended() => {
                SLOW_TEARDOWN.spawn(move || finish_disconnecting(&cm_id))
            }
            _ => Ok(()),
        };
    }
    result.unwrap_or(Ok(()))
}

/// Waits for the peer's answer to our disconnect request, which is resent while the ID lives.
fn finish_disconnecting(cm_id: &CmId) {
    let deadline = now_ms() + DISCONNECT_MS;
    while !cm_id.has_ended() && now_ms() < deadline {
        fsleep(Delta::from_millis(10));
    }
}

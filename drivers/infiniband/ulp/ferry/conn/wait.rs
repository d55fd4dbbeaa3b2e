// SPDX-License-Identifier: GPL-2.0

//! Waiting for sends to end, for the peer to confirm them, and for the state to change.

use crate::{
    queue::{
        Channel,
        Failure,
        LinkState,
        Recipient,
        Sender,
        Sent,
        State,
        Waiter, //
    },
    verbs::{
        Operation,
        Payload, //
    },
    wire::Pacer, //
};
use kernel::prelude::*;

/// How long [`crate::Connection::shutdown`] waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// Not at all.
    Queued,
    /// Until the peer's kernel has everything.
    Arrived,
    /// Until the peer's program has taken everything, and seen the end.
    Read,
}

/// Sleeps until the poller has made `done` true. Fails with `ETIME` at `deadline`, and with
/// `ERESTARTSYS` on a signal.
pub(crate) fn wait_until(
    channel: &Channel,
    deadline: Option<u64>,
    mut done: impl FnMut(&mut Sender) -> bool,
) -> Result {
    let mut sender = channel.sender.lock();
    sender.waiters += 1;
    sender.advance(&channel.link);
    drop(sender);
    let result = channel
        .link
        .events
        .progress
        .wait(deadline, || done(&mut channel.sender.lock()));
    channel.sender.lock().waiters -= 1;
    result
}

/// Waits until `outcome` gives one.
pub(crate) fn wait_for_link(
    channel: &Channel,
    outcome: impl Fn(&LinkState) -> Option<Result>,
) -> Result {
    let mut found = None;
    wait_until(channel, None, |_| {
        found = channel.link.read(&outcome);
        found.is_some()
    })?;
    found.unwrap_or(Err(EIO))
}

/// Waits for news from the peer, or for the failure that means that none will come.
pub(super) fn wait_for_peer(channel: &Channel, heard: impl Fn(&Pacer) -> bool) -> Result {
    wait_for_link(channel, |link| match link.life.state() {
        _ if link.pacer().is_some_and(&heard) => Some(Ok(())),
        State::Failed(failure) => Some(Err(failure.errno())),
        _ => None,
    })
}

/// Waits until an operation would be accepted, or refused for another reason than room.
pub(super) fn wait_for_room(channel: &Channel, deadline: Option<u64>) -> Result {
    channel.post_queued();
    let is_refused = || {
        channel
            .link
            .read(|link| link.life.check_sendable().is_err())
    };
    wait_until(channel, deadline, |sender| {
        sender.has_room() || is_refused()
    })
}

pub(super) fn flush(channel: &Channel) -> Result {
    let link = &channel.link;
    channel.post_queued();
    let (last, forgiven) = channel.sender.lock().checkpoint();
    wait_until(channel, None, |sender| sender.has_returned(last))?;
    let sender = channel.sender.lock();
    sender.check_no_failure(forgiven)?;
    let unconfirmed = sender.has_unconfirmed_data(link);
    drop(sender);
    match link.read(|link| link.pacer().map(Pacer::checkpoint)) {
        _ if !unconfirmed => {}
        None => return confirm_raw(channel, last),
        Some(sent) => {
            link.update(|link| link.pacer_mut().map(Pacer::probe));
            wait_for_peer(channel, |pacer| pacer.has_reached(sent))?;
        }
    }
    let discarded = link.read(|link| link.pacer().is_some_and(Pacer::has_sent_in_vain));
    (!discarded).then_some(()).ok_or(EPIPE)
}

/// Waits until a knock shows that the peer has the first `count` operations.
fn confirm_raw(channel: &Channel, count: u64) -> Result {
    let mut result = Ok(());
    // A knock that was under way may have gone before some of them, and then another follows.
    wait_until(channel, None, |sender| {
        sender.confirm(&channel.link, count)
            || channel.link.read(|link| {
                result = match link.life.state() {
                    State::Failed(Failure::Disconnected) if !sender.is_output_in_doubt(link) => {
                        Ok(())
                    }
                    State::Failed(failure) => Err(failure.errno()),
                    _ => return false,
                };
                true
            })
    })?;
    result
}

/// Posts one operation, and waits for its end.
pub(super) fn run(
    channel: &Channel,
    operation: Operation,
    mut payload: Payload,
    deadline: Option<u64>,
) -> Sent {
    let link = &channel.link;
    let operation = Operation {
        quiet: false,
        ..operation
    };
    let mut accept = || loop {
        wait_for_room(channel, deadline)?;
        let waiter = Waiter::new()?;
        let mut sender = channel.sender.lock();
        let accepted = sender.accept(
            link,
            (Recipient::Task(waiter.clone()), 0),
            &operation,
            &mut payload,
            false,
        );
        sender.advance(link);
        if accepted != Err(EAGAIN) {
            return accepted.map(|()| waiter);
        }
    };
    match accept() {
        Err(error) => Sent {
            tag: 0,
            payload,
            result: Err(error),
        },
        Ok(waiter) => {
            let sent = waiter.wait(deadline).or_else(|| {
                link.fail(Failure::Timeout);
                waiter.wait(None)
            });
            sent.unwrap_or(Sent {
                tag: 0,
                payload,
                result: Err(EIO),
            })
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Helpers for owners that may sleep.

use super::{
    link::Sender,
    Config,
    Connection,
    Failure,
    Handler,
    Operation,
    Parcel,
    Ring,
    Sent,
    State, //
};
use crate::{
    os::{
        self,
        Completion, //
    },
    verbs::Payload, //
};
use kernel::{
    alloc::allocator::Kmalloc,
    prelude::*,
    sync::{
        new_condvar,
        new_spinlock_irq,
        Arc,
        CondVar,
        SpinLockIrq, //
    },
    task::MAX_SCHEDULE_TIMEOUT,
    time::Jiffies, //
};

fn deadline_in(timeout_ms: u32) -> Option<u64> {
    (timeout_ms != 0).then(|| os::now_ms() + u64::from(timeout_ms))
}

/// Where an operation goes back to a task that waits for it.
#[pin_data]
pub(super) struct Waiter {
    #[pin]
    outcome: SpinLockIrq<Option<(Payload, Result)>>,
    #[pin]
    done: Completion,
}

impl Waiter {
    fn new() -> Result<Arc<Self>> {
        let waiter = pin_init!(Self {
            outcome <- new_spinlock_irq!(None, "Waiter::outcome"),
            done <- Completion::new(),
        });
        Arc::pin_init(waiter, GFP_KERNEL)
    }

    pub(super) fn finish(&self, payload: Payload, result: Result) {
        *self.outcome.lock() = Some((payload, result));
        self.done.complete();
    }
}

impl Connection {
    /// Waits until the backlog has room, or fails as a send would. A signal ends the wait.
    pub fn wait_for_room(self: &Arc<Self>) -> Result {
        self.post_queued();
        let mut link = self.link.lock();
        self.wait_until(&mut link, None, |link| link.need_not_wait())?;
        link.life.check_sendable()
    }

    /// Waits for room, posts the operation and waits for its end. The handler does not hear of it, and
    /// the tag is 0. Sleeps, and allocates a few bytes.
    ///
    /// A signal or the time-out ends the wait for room, with `ERESTARTSYS` or `ETIME`. An operation
    /// that was accepted cannot be taken back, so from then on signals are ignored, and the time-out
    /// fails the connection with `ETIMEDOUT`. 0 is no time-out.
    pub fn run(self: &Arc<Self>, operation: Operation, payload: Payload, timeout_ms: u32) -> Sent {
        let (payload, result) = self.run_until(operation, payload, deadline_in(timeout_ms));
        Sent {
            tag: 0,
            payload,
            result,
        }
    }

    fn run_until(
        self: &Arc<Self>,
        operation: Operation,
        payload: Payload,
        deadline: Option<u64>,
    ) -> (Payload, Result) {
        self.post_queued();
        let Ok(waiter) = Waiter::new() else {
            return (payload, Err(ENOMEM));
        };
        let mut link = self.link.lock();
        if let Err(error) = self.wait_until(&mut link, deadline, |link| link.need_not_wait()) {
            return (payload, Err(error));
        }
        let operation = Operation {
            quiet: false,
            ..operation
        };
        if let Err(refused) = self.accept_into(
            &mut link,
            Sender::Waiter(waiter.clone()),
            operation,
            payload,
            0,
        ) {
            return (refused.payload, Err(refused.error));
        }
        let last = link.backlog.accepted();
        drop(link);
        self.post_queued();

        let for_ever = MAX_SCHEDULE_TIMEOUT as Jiffies;
        if !waiter
            .done
            .wait(deadline.map_or(for_ever, os::jiffies_until))
        {
            self.with_link(|link| {
                if link.backlog.retired() < last {
                    link.life.fail(Failure::Timeout);
                }
            });
            waiter.done.wait(for_ever);
        }
        let outcome = waiter.outcome.lock().take();
        outcome.unwrap_or((Payload::default(), Err(EIO)))
    }

    /// As [`Connection::close`], and then waits until the handler has been dropped. Sleeps.
    pub fn close_and_wait(self: &Arc<Self>) {
        self.close();
        self.table.wait_for_release(self);
    }
}

/// A [`Handler`] that keeps what arrives until a task asks for it, and drops what has been sent.
///
/// Like its connection, it may be dropped in any context.
#[pin_data]
pub struct Inbox {
    #[pin]
    parcels: SpinLockIrq<Ring<Parcel, Kmalloc>>,
    #[pin]
    changed: CondVar,
}

impl Inbox {
    /// Makes one for a single connection with that `config`. Sleeps.
    pub fn new(config: &Config) -> Result<Arc<Self>> {
        let parcels = Ring::allocate(
            Config {
                unreliable: false,
                receive_only: false,
                ..*config
            }
            .resolve_for_any_device()?
            .receive_buffers(),
        )?;
        let inbox = pin_init!(Self {
            parcels <- new_spinlock_irq!(parcels, "Inbox::parcels"),
            changed <- new_condvar!(),
        });
        Arc::pin_init(inbox, GFP_KERNEL_ACCOUNT)
    }

    /// Waits for the next parcel, which the caller has to recycle. Returns `None` at the peer's end.
    ///
    /// Fails as the connection did once all before that has been taken, with `ETIME` after
    /// `timeout_ms` unless that is 0, and with `ERESTARTSYS` on a signal.
    pub fn receive(&self, connection: &Connection, timeout_ms: u32) -> Result<Option<Parcel>> {
        let deadline = deadline_in(timeout_ms);
        let mut parcels = self.parcels.lock();
        loop {
            if let Some(parcel) = parcels.pop_front() {
                return Ok(Some(parcel));
            }
            let flow = connection.flow();
            match flow.state {
                _ if flow.input_ended => return Ok(None),
                State::Idle => return Err(ENOTCONN),
                State::Failed(failure) => return Err(failure.errno()),
                _ => os::sleep(&self.changed, &mut parcels, deadline)?,
            }
        }
    }
}

impl Handler for Inbox {
    fn received(&self, connection: &Arc<Connection>, parcel: Parcel) {
        let overflow = self.parcels.lock().push_back(parcel);
        if overflow.is_err() {
            // It was made for another configuration, and to go on would hide the loss.
            connection.fail(Failure::Refused(ENOBUFS.into()));
        }
        self.changed.notify_all();
    }

    fn state_changed(&self, connection: &Arc<Connection>) {
        let take_if_closed = || {
            connection
                .is_closed()
                .then(|| self.parcels.lock().pop_front())?
        };
        while let Some(unread) = take_if_closed() {
            connection.recycle(unread);
        }
        // A task that saw the old state holds the lock until it sleeps.
        drop(self.parcels.lock());
        self.changed.notify_all();
    }
}

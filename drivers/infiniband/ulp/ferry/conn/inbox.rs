// SPDX-License-Identifier: GPL-2.0

//! A handler for owners that may sleep.

use super::Handler;
use crate::{
    mem::Ring,
    os::{
        deadline_in,
        WaitQueue, //
    },
    queue::{
        Channel,
        Config,
        Failure,
        Parcel,
        State, //
    }, //
};
use kernel::{
    alloc::allocator::Kmalloc,
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};

/// A [`Handler`] that keeps what arrives until a task asks for it, and drops what has been sent.
///
/// Like its connection, it may be dropped in any context.
#[pin_data]
pub struct Inbox {
    #[pin]
    parcels: SpinLockIrq<Ring<Parcel, Kmalloc>>,
    #[pin]
    changed: WaitQueue,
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
            changed <- WaitQueue::new(),
        });
        Arc::pin_init(inbox, GFP_KERNEL_ACCOUNT)
    }

    /// Waits for the next parcel, which the caller has to recycle. Returns `None` at the peer's end.
    ///
    /// Fails as the connection did once all before that has been taken, with `ETIME` after
    /// `timeout_ms` unless that is 0, and with `ERESTARTSYS` on a signal.
    pub fn receive(&self, connection: &Channel, timeout_ms: u32) -> Result<Option<Parcel>> {
        let mut outcome = Ok(None);
        self.changed.wait(deadline_in(timeout_ms), || {
            // The state comes first, since it changes only after the last parcel.
            let (flow, parcel) = (connection.flow(), self.parcels.lock().pop_front());
            outcome = match flow.state {
                _ if parcel.is_some() || flow.input_ended => Ok(parcel),
                State::Idle => Err(ENOTCONN),
                State::Failed(failure) => Err(failure.errno()),
                _ => return false,
            };
            true
        })?;
        outcome
    }
}

impl Handler for Inbox {
    fn received(&self, connection: &Channel, parcel: Parcel) {
        let overflow = self.parcels.lock().push_back(parcel);
        if overflow.is_err() {
            // It was made for another configuration, and to go on would hide the loss.
            connection.link.fail(Failure::Refused(ENOBUFS.into()));
        }
        self.changed.wake_all();
    }

    fn state_changed(&self, connection: &Channel) {
        let take_if_closed = || {
            connection
                .is_closed()
                .then(|| self.parcels.lock().pop_front())?
        };
        while let Some(unread) = take_if_closed() {
            connection.recycle(unread);
        }
        self.changed.wake_all();
    }
}

// SPDX-License-Identifier: GPL-2.0

//! What a session's owner, its paths and its worker share.

use super::{
    exchange::Exchange,
    SessionConfig, //
};
use crate::os::{
    now_ms,
    WaitQueue,
    Worker, //
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq,
        SpinLockIrqGuard, //
    }, //
};

/// How often the worker runs while it has anything to keep an eye on.
pub(super) const TICK_MS: u64 = 100;

pub(super) type Locked<'a> = SpinLockIrqGuard<'a, Exchange>;

#[pin_data]
pub(super) struct Shared {
    /// A path's own locks are taken under it.
    #[pin]
    exchange: SpinLockIrq<Exchange>,
    pub(super) worker: Arc<Worker>,
    /// Woken with any news.
    #[pin]
    pub(super) progress: WaitQueue,
}

impl Shared {
    pub(super) fn new(
        config: &SessionConfig,
        worker: Arc<Worker>,
    ) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            exchange <- new_spinlock_irq!(Exchange::new(config)?, "Session::exchange"),
            worker,
            progress <- WaitQueue::new(),
        })
    }

    #[inline]
    pub(super) fn lock(&self) -> Locked<'_> {
        self.exchange.lock()
    }

    /// Sends what is due, and unlocks. Interrupts are off for one frame at a time.
    #[inline]
    pub(super) fn transmit<'a>(&'a self, mut exchange: Locked<'a>) {
        let mut refused = 0;
        while exchange.transmit(&mut refused) {
            drop(exchange);
            exchange = self.lock();
        }
    }

    /// Has the worker run within a tick. The worker does that once more after a failure, so no timer
    /// outlives the session.
    #[inline]
    pub(super) fn keep_ticking(&self, exchange: &mut Exchange) {
        if !exchange.is_ticking {
            exchange.is_ticking = true;
            self.worker.wake_at(now_ms() + TICK_MS);
        }
    }

    /// Waits until `outcome` gives one. A signal ends the wait.
    pub(super) fn wait<T>(
        &self,
        deadline: Option<u64>,
        mut outcome: impl FnMut(&mut Exchange) -> Option<Result<T>>,
    ) -> Result<T> {
        let mut found = None;
        self.progress.wait(deadline, || {
            found = outcome(&mut self.lock());
            found.is_some()
        })?;
        found.unwrap_or(Err(EIO))
    }
}

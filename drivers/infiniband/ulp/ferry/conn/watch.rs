// SPDX-License-Identifier: GPL-2.0

//! A task that waits for a connection, and does the tasklet's work itself.

use super::Connection;
use crate::os;
use kernel::{
    prelude::*,
    sync::{
        new_condvar,
        new_spinlock_irq,
        Arc,
        CondVar,
        SpinLockIrq, //
    }, //
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Watcher {
    Absent,
    Waiting,
    /// The handler has been called.
    HasNews,
    /// A completion was left to it.
    MustPoll,
}

/// Wakes the watcher. The provider's handler takes its lock, so nothing is called under that.
#[pin_data]
pub(super) struct Alarm {
    #[pin]
    watcher: SpinLockIrq<Watcher>,
    #[pin]
    rung: CondVar,
}

impl Alarm {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            watcher <- new_spinlock_irq!(Watcher::Absent, "Alarm::watcher"),
            rung <- new_condvar!(),
        })
    }

    /// Returns whether a watcher will poll.
    pub(super) fn ring_for_completion(&self) -> bool {
        self.ring(|watcher| watcher != Watcher::Absent, Watcher::MustPoll)
    }

    pub(super) fn ring_for_news(&self) {
        self.ring(|watcher| watcher == Watcher::Waiting, Watcher::HasNews);
    }

    fn ring(&self, applies: impl Fn(Watcher) -> bool, next: Watcher) -> bool {
        let mut watcher = self.watcher.lock();
        if !applies(*watcher) {
            return false;
        }
        *watcher = next;
        drop(watcher);
        self.rung.notify_one();
        true
    }
}

/// While this exists, completions go to its holder and not to the tasklet.
#[must_use]
pub struct Watch<'a>(&'a Arc<Connection>);

impl Connection {
    /// Begins to watch for the next call of the handler. Returns `None` if another task watches.
    ///
    /// Call it while you still hold the lock under which you found nothing to do, and then
    /// [`Watch::wait`] without that lock. That saves the switch to the tasklet and back.
    pub fn watch(self: &Arc<Self>) -> Option<Watch<'_>> {
        let mut watcher = self.alarm.watcher.lock();
        (*watcher == Watcher::Absent).then(|| {
            *watcher = Watcher::Waiting;
            Watch(self)
        })
    }
}

impl Watch<'_> {
    /// Returns when the handler may have been called since the watch began. Sleeps, after polling for
    /// [`super::Config::busy_poll_us`].
    ///
    /// Fails with `ETIME` after `timeout_ms`, and with `ERESTARTSYS` on a signal.
    pub fn wait(self, timeout_ms: Option<u64>) -> Result {
        let deadline = timeout_ms.map(|timeout| os::now_ms().saturating_add(timeout));
        if self.0.config.busy_poll_us > 0 && self.spin() {
            return Ok(());
        }
        let alarm = &self.0.alarm;
        let mut watcher = alarm.watcher.lock();
        while *watcher == Watcher::Waiting {
            os::sleep(&alarm.rung, &mut watcher, deadline)?;
        }
        Ok(())
    }

    fn spin(&self) -> bool {
        let until = os::now_us() + u64::from(self.0.config.busy_poll_us);
        while self.0.poll() == 0 && *self.0.alarm.watcher.lock() == Watcher::Waiting {
            if current!().signal_pending() || os::now_us() >= until {
                return false;
            }
            os::give_way();
        }
        true
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let last = core::mem::replace(&mut *self.0.alarm.watcher.lock(), Watcher::Absent);
        if last == Watcher::MustPoll {
            self.0.poll();
        }
    }
}

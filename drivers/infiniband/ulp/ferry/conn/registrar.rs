// SPDX-License-Identifier: GPL-2.0

//! Registering kernel pages before any connection is up.
//!
//! A registration is a request on a send queue, and a fixed peer must learn the key before its
//! connection can carry one. So a domain has a queue pair of its own, which is addressed to itself,
//! has no receives and grants no remote access.

use super::{
    domain::{
        DomainCore,
        Hardware, //
    },
    error::from_provider,
    Action,
    Domain, //
};
use crate::{
    os,
    verbs::{
        Capacity,
        Event,
        Finished,
        QueueEvents,
        QueuePair,
        RegionRange,
        POLL_BATCH, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        new_condvar,
        new_spinlock_irq,
        CondVar,
        SpinLockIrq, //
    },
    time::delay::fsleep,
    types::ScopeGuard, //
};

const DEPTH: u32 = 128;
/// A registration involves no peer, so one that takes this long has found a broken device.
const TIMEOUT_MS: u64 = 5000;

#[derive(Default)]
struct Counts {
    rings: u64,
    callers: u32,
}

/// Where callers wait: for a place in the queue, as on a semaphore, and then for news.
#[pin_data]
pub(super) struct Bell {
    #[pin]
    counts: SpinLockIrq<Counts>,
    #[pin]
    place_free: CondVar,
    #[pin]
    rung: CondVar,
}

impl Bell {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            counts <- new_spinlock_irq!(Counts::default(), "Bell::counts"),
            place_free <- new_condvar!(),
            rung <- new_condvar!(),
        })
    }

    /// The place is given back when the result is dropped.
    fn take_place(&self) -> impl Sized + '_ {
        let mut counts = self.counts.lock();
        while counts.callers == DEPTH {
            self.place_free.wait(&mut counts);
        }
        counts.callers += 1;
        ScopeGuard::new(|| {
            self.counts.lock().callers -= 1;
            self.place_free.notify_one();
        })
    }

    fn ring(&self) {
        self.counts.lock().rings += 1;
        self.rung.notify_all();
    }

    /// Waits for a ring after the one numbered `heard`, or until `deadline`.
    fn wait(&self, heard: u64, deadline: u64) {
        let mut counts = self.counts.lock();
        if counts.rings == heard {
            let _ = self
                .rung
                .wait_interruptible_timeout(&mut counts, os::jiffies_until(deadline));
        }
        drop(counts);
        // The device has the request, so a signal cannot end the wait; nor may it become a spin.
        if current!().signal_pending() {
            fsleep(kernel::time::Delta::from_micros(100));
        }
    }
}

impl QueueEvents for DomainCore {
    fn completion(&self) {
        self.bell.ring();
    }

    fn fatal(&self, _event: Event) {
        self.bell.ring();
    }
}

/// Takes all completions and arms the queue. Returns whether there were any. Fails if one failed.
fn collect(pair: &mut QueuePair) -> Result<bool> {
    let (mut any, mut broken) = (false, false);
    loop {
        let polled = pair.poll(POLL_BATCH, true, |finished| {
            broken |= !matches!(finished, Finished::Send { status, .. } if status.is_success());
        })?;
        any |= polled > 0;
        if broken {
            return Err(EIO);
        }
        if polled < POLL_BATCH && !pair.arm_sends()? {
            return Ok(any);
        }
    }
}

impl Domain {
    /// Makes `key` valid.
    pub(super) fn register(&self, key: &RegionRange) -> Result {
        let bell = &self.0.bell;
        let _place = bell.take_place();
        self.on_registrar(true, |pair| {
            pair.stage(0, Action::Register.into(), None, &mut key.clone().into())?;
            pair.ring_doorbell()
        })?;

        let deadline = os::now_ms() + TIMEOUT_MS;
        while key.is_being_registered() {
            let heard = bell.counts.lock().rings;
            let found = self.on_registrar(false, |pair| {
                let found = collect(pair)?;
                (found || os::now_ms() < deadline)
                    .then_some(found)
                    .ok_or(EIO)
            });
            if found == Ok(false) && key.is_being_registered() {
                bell.wait(heard, deadline);
            } else {
                // Some of what was collected or flushed may be other callers'.
                bell.ring();
            }
        }
        key.is_valid()
            .then_some(())
            .ok_or(if self.device().is_removed() {
                ENODEV
            } else {
                EIO
            })
    }

    /// Runs `step` on the queue pair. If that fails the pair is destroyed, which fails every
    /// registration on it.
    fn on_registrar<R>(
        &self,
        create: bool,
        step: impl FnOnce(&mut QueuePair) -> Result<R>,
    ) -> Result<R> {
        self.with_hardware(|hardware| {
            let mut pair = match hardware.registrar.take() {
                Some(pair) => pair,
                None if create => self.new_registrar(hardware).map_err(from_provider)?,
                None => return Err(EIO),
            };
            let result = step(&mut pair).map_err(from_provider)?;
            hardware.registrar = Some(pair);
            Ok(result)
        })
        .inspect_err(|_| self.0.bell.ring())
    }

    fn new_registrar(&self, hardware: &Hardware) -> Result<KBox<QueuePair>> {
        let capacity = Capacity {
            sends: DEPTH,
            send_segments: 1,
            ..Capacity::default()
        };
        QueuePair::addressed_to_itself(hardware.pd.clone(), capacity, self.0.clone())
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Tasklets. This file is all that a move to a BH workqueue would have to replace.

use crate::sys;
use kernel::{
    bindings,
    container_of,
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
    types::Opaque, //
};

/// What a [`Tasklet`] runs.
pub(crate) trait TaskletTarget: Send + Sync + 'static {
    /// Called in softirq context, and never on two CPUs at once for one tasklet.
    fn run(&self);
}

/// Runs its target in softirq context, between [`Tasklet::start`] and [`Tasklet::stop`].
///
/// The target may contain the tasklet. It then lives at least until `stop`.
///
/// # Invariants
///
/// `raw` is only scheduled with `target` locked and set, and whoever clears `target` kills `raw`
/// before letting go of the tasklet or the target.
#[pin_data(PinnedDrop)]
pub(crate) struct Tasklet {
    #[pin]
    raw: Opaque<bindings::tasklet_struct>,
    #[pin]
    target: SpinLockIrq<Option<Arc<dyn TaskletTarget>>>,
}

// SAFETY: The C tasklet functions may be called from any thread, and the target is `Send + Sync`.
unsafe impl Send for Tasklet {}
// SAFETY: The C tasklet functions synchronize through the tasklet's atomic state.
unsafe impl Sync for Tasklet {}

impl Tasklet {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            raw <- Opaque::ffi_init(|slot| {
                // SAFETY: `slot` is valid for writing, and stays where it is.
                unsafe { bindings::tasklet_setup(slot, Some(Self::callback)) }
            }),
            target <- new_spinlock_irq!(None, "Tasklet::target"),
        })
    }

    /// Gives the tasklet its target, unless it has one.
    pub(crate) fn start(&self, target: Arc<dyn TaskletTarget>) {
        self.target.lock().get_or_insert(target);
    }

    /// Has the target run soon. Works in any context, and does nothing unless started.
    pub(crate) fn schedule(&self) {
        let target = self.target.lock();
        if target.is_some() {
            // SAFETY: `raw` is set up, and by the type invariant it is killed before it is freed.
            unsafe { sys::ferry_shim_tasklet_schedule(self.raw.get()) };
        }
    }

    /// Waits for a run that has begun, and lets go of the target. Sleeps.
    pub(crate) fn stop(&self) {
        let target = self.target.lock().take();
        if target.is_some() {
            // SAFETY: `raw` is set up.
            // INVARIANT: `target` is dropped only after this.
            unsafe { bindings::tasklet_kill(self.raw.get()) };
        }
    }

    /// # Safety
    ///
    /// `raw` must be the running tasklet of a `Tasklet`.
    unsafe extern "C" fn callback(raw: *mut bindings::tasklet_struct) {
        // SAFETY: `raw` is that field, and `tasklet_kill` keeps `Self` from being freed until the
        // run has ended.
        let this = unsafe { &*container_of!(Opaque::cast_from(raw), Self, raw) };
        // Never the last reference: `stop` holds one until this run has ended.
        let target = this.target.lock().clone();
        if let Some(target) = target {
            target.run();
        }
    }
}

#[pinned_drop]
impl PinnedDrop for Tasklet {
    fn drop(self: Pin<&mut Self>) {
        self.stop();
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Guards that keep interrupts off. Each CPU counts them, so they may be dropped in any order.

use kernel::{
    bindings::{
        lock_class_key,
        spinlock_t, //
    },
    ffi::c_char,
    sync::lock::{
        spinlock::SpinLockBackend,
        Backend,
        Guard,
        Lock, //
    },
    types::NotThreadSafe, //
};

extern "C" {
    fn ferry_shim_interrupts_off();
    fn ferry_shim_interrupts_on();
}

/// Keeps this CPU's interrupts off.
///
/// # Invariants
///
/// Owns one of this CPU's counts.
pub struct LocalInterruptDisabled(NotThreadSafe);

/// Turns this CPU's interrupts off until all such guards are gone.
#[inline]
pub fn local_interrupt_disable() -> LocalInterruptDisabled {
    // SAFETY: It touches only its own per-CPU count, and has no precondition.
    unsafe { ferry_shim_interrupts_off() };
    // INVARIANT: The count was just taken, and the task cannot leave the CPU while it is held.
    LocalInterruptDisabled(NotThreadSafe)
}

impl Drop for LocalInterruptDisabled {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this gives back a count that we own.
        unsafe { ferry_shim_interrupts_on() };
    }
}

/// A spinlock that interrupt handlers may take.
pub type SpinLockIrq<T> = Lock<T, SpinLockIrqBackend>;

/// Its guard.
pub type SpinLockIrqGuard<'a, T> = Guard<'a, T, SpinLockIrqBackend>;

/// As `new_spinlock!`.
#[macro_export]
macro_rules! new_spinlock_irq {
    ($value:expr $(, $name:literal)? $(,)?) => {{
        let name = $crate::optional_name!($($name)?);
        $crate::interrupt::SpinLockIrq::new($value, name, $crate::static_lock_class!())
    }};
}

/// The plain spinlock, held with interrupts off.
pub struct SpinLockIrqBackend;

/// With `PREEMPT_RT` a spinlock sleeps, and interrupt handlers are threads.
const DISABLES: bool = !cfg!(CONFIG_PREEMPT_RT);

// SAFETY: `SpinLockBackend` does the locking, and the default `relock` calls our `lock`.
unsafe impl Backend for SpinLockIrqBackend {
    type State = spinlock_t;
    type GuardState = ();

    #[inline]
    unsafe fn init(lock: *mut spinlock_t, name: *const c_char, key: *mut lock_class_key) {
        // SAFETY: The caller gives the guarantees of the same method.
        unsafe { SpinLockBackend::init(lock, name, key) }
    }

    #[inline]
    unsafe fn lock(lock: *mut spinlock_t) {
        // `unlock` gives the count back.
        core::mem::forget(DISABLES.then(local_interrupt_disable));
        // SAFETY: The caller gives the guarantees of the same method.
        unsafe { SpinLockBackend::lock(lock) }
    }

    #[inline]
    unsafe fn try_lock(lock: *mut spinlock_t) -> Option<()> {
        let disabled = DISABLES.then(local_interrupt_disable);
        // SAFETY: The caller gives the guarantees of the same method.
        unsafe { SpinLockBackend::try_lock(lock) }.map(|()| core::mem::forget(disabled))
    }

    #[inline]
    unsafe fn unlock(lock: *mut spinlock_t, state: &()) {
        // SAFETY: The caller gives the guarantees of the same method.
        unsafe { SpinLockBackend::unlock(lock, state) };
        // INVARIANT: The caller held the lock, and with it the count that locking took.
        drop(DISABLES.then(|| LocalInterruptDisabled(NotThreadSafe)));
    }

    #[inline]
    unsafe fn assert_is_held(lock: *mut spinlock_t) {
        // SAFETY: The caller gives the guarantees of the same method.
        unsafe { SpinLockBackend::assert_is_held(lock) }
    }
}

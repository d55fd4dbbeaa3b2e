// SPDX-License-Identifier: GPL-2.0

//! Running code in a stricter context than the caller's.

use crate::sys;
use kernel::prelude::*;

/// Runs `work` with no allocation in it waiting for I/O, which may itself be waiting for `work`.
pub(crate) fn without_io<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: The call only sets a flag of the running task.
    let flags = unsafe { sys::ferry_shim_memalloc_noio_save() };
    let result = work();
    // SAFETY: As above, and `flags` comes from the matching call.
    unsafe { sys::ferry_shim_memalloc_noio_restore(flags) };
    result
}

/// Whether the running task's allocations may wait for any I/O.
pub(crate) fn may_start_io() -> bool {
    // SAFETY: The running task is valid, and nobody else writes its flags.
    let flags = unsafe { (*current!().as_ptr()).flags };
    flags & (sys::PF_MEMALLOC | sys::PF_MEMALLOC_NOFS | sys::PF_MEMALLOC_NOIO) == 0
}

/// Runs `work` so that no softirq and no other task gets this CPU meanwhile. Works in any context.
pub(crate) fn without_softirqs<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: The call only reads the state of this CPU.
    if !unsafe { sys::ferry_shim_softirqs_can_run() } {
        return work();
    }
    // SAFETY: Interrupts are on and this is no hard interrupt, as just checked.
    unsafe { sys::ferry_shim_local_bh_disable() };
    let result = work();
    // SAFETY: This undoes the call above, in the same context.
    unsafe { sys::ferry_shim_local_bh_enable() };
    result
}

/// Lets the scheduler run a task that it prefers, as a return to userspace does. Sleeps.
///
/// `cond_resched` would not do: with lazy preemption, that task would wait for the next tick.
pub(crate) fn preemption_point() {
    // SAFETY: The call only reads this CPU's count of runnable tasks.
    if !unsafe { sys::single_task_running() } {
        // SAFETY: The call takes nothing, and the task stays on its run queue.
        unsafe { kernel::bindings::schedule() };
    }
}

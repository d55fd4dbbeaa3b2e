// SPDX-License-Identifier: GPL-2.0

//! Kernel threads, for calls that block for long and that only a signal can end.

use crate::sys;
use core::{
    cell::UnsafeCell,
    mem::ManuallyDrop, //
};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    },
    task::Task, //
};

type Job = UnsafeCell<KBox<dyn FnMut() + Send>>;

/// A thread that runs one job. Dropping it interrupts the job's interruptible sleeps, and waits.
///
/// # Invariants
///
/// `task` is a kernel thread that has not been stopped. Only that thread touches `job`.
pub(crate) struct Thread {
    task: ManuallyDrop<ARef<Task>>,
    _job: Arc<Job>,
}

// SAFETY: Any thread may stop a kernel thread, and the job is `Send`.
unsafe impl Send for Thread {}

impl Thread {
    /// The job may never run, if the thread is dropped first.
    pub(crate) fn spawn(name: &CStr, job: impl FnMut() + Send + 'static) -> Result<Self> {
        let job: KBox<dyn FnMut() + Send> = KBox::new(job, GFP_KERNEL)?;
        let job = Arc::new(UnsafeCell::new(job), GFP_KERNEL)?;
        let data = Arc::as_ptr(&job).cast_mut().cast();
        // SAFETY: `name` is a C string, and `job` outlives the thread.
        let raw = unsafe { sys::ferry_shim_kthread_create(Some(run), data, name.as_char_ptr()) };
        // SAFETY: A `Task` is a `task_struct`, and this one cannot exit before it is woken.
        let task = ARef::from(unsafe { &*from_err_ptr(raw)?.cast::<Task>() });
        task.wake_up();
        // INVARIANT: The thread is new.
        Ok(Self {
            task: ManuallyDrop::new(task),
            _job: job,
        })
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: This is the thread's only stop. It takes over our reference, which is not dropped.
        unsafe { sys::kthread_stop_put(self.task.as_ptr()) };
    }
}

/// # Safety
///
/// `job` must be the job of the [`Thread`] that this runs in.
unsafe extern "C" fn run(job: *mut c_void) -> c_int {
    // SAFETY: The job lives until this thread has been stopped, and nobody else touches it.
    let job = unsafe { &mut *(*job.cast::<Job>()).get() };
    job();
    0
}

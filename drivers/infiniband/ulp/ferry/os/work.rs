// SPDX-License-Identifier: GPL-2.0

//! A private workqueue, and delayed work whose timer can be cut short.

use super::{
    Publication,
    Published, //
};
use crate::sys;
use core::ptr::NonNull;
use kernel::{
    bindings,
    container_of,
    prelude::*,
    time::Jiffies,
    workqueue::{
        impl_has_work,
        new_work,
        Queue,
        RawDelayedWorkItem,
        Work,
        WorkItem, //
    }, //
};

/// # Invariants
///
/// The pointer is a workqueue that we own.
struct RawQueue(NonNull<bindings::workqueue_struct>);

// SAFETY: Any thread may destroy a workqueue.
unsafe impl Send for RawQueue {}
// SAFETY: Workqueues do their own locking.
unsafe impl Sync for RawQueue {}

impl Drop for RawQueue {
    fn drop(&mut self) {
        // SAFETY: We own the workqueue, and nobody can reach it any more.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) };
    }
}

/// The kernel crate's own closure work is allocated and queued in one step, which RCU rules out.
#[pin_data]
struct Job {
    #[pin]
    work: Work<Self>,
    job: KBox<dyn FnMut() + Send>,
}

impl_has_work! {
    impl HasWork<Self> for Job { self.work }
}

impl WorkItem for Job {
    type Pointer = Pin<KBox<Self>>;

    fn run(mut this: Pin<KBox<Self>>) {
        (this.as_mut().project().job)();
    }
}

/// An unbound workqueue for use as a `static`. Unlike on a system queue, the module can wait for
/// its work to have left its code.
pub(crate) struct WorkQueue(Published<RawQueue>);

impl WorkQueue {
    pub(crate) const fn new() -> Self {
        Self(Published::new())
    }

    /// Creates the queue. Work that is queued while it does not exist is dropped.
    ///
    /// With `reclaim` it makes progress even when no new thread can be made.
    pub(crate) fn start(&'static self, name: &CStr, reclaim: bool) -> Result<WorkQueueOwner> {
        // SAFETY: `name` is a C string, which the call copies.
        let raw = unsafe { sys::ferry_shim_alloc_unbound_workqueue(name.as_char_ptr(), reclaim) };
        // INVARIANT: The workqueue is new.
        let queue = RawQueue(NonNull::new(raw).ok_or(ENOMEM)?);
        self.0.publish(queue).map(WorkQueueOwner)
    }

    /// Runs `work` at once, cancelling its timer if that is set. Works in any context.
    pub(crate) fn run_now<W: RawDelayedWorkItem<0> + Send + 'static>(&self, work: W) {
        self.0.with(|queue| {
            let requeue = |raw: *mut bindings::work_struct| {
                // SAFETY: `RawDelayedWorkItem` promises that `raw` is part of a `delayed_work`.
                let delayed = unsafe { container_of!(raw, bindings::delayed_work, work) };
                let any_cpu = bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int;
                // SAFETY: The queue is published, and `__enqueue` keeps `delayed` valid.
                !unsafe { bindings::mod_delayed_work_on(any_cpu, queue.0.as_ptr(), delayed, 0) }
            };
            // SAFETY: `requeue` returns true exactly if it added a run, which then owns `work`. If
            // the work was pending, that one run remains and keeps the pointer that it owns.
            // `W` is `Send` and `'static`.
            unsafe { work.__enqueue(requeue) };
        });
    }

    /// Runs `job` on the queue. Fails, and drops it, if there is no memory or no queue. Sleeps.
    pub(crate) fn spawn(&self, job: impl FnOnce() + Send + 'static) -> Result {
        let mut job = Some(job);
        let job: KBox<dyn FnMut() + Send> =
            KBox::new(move || job.take().map_or((), |job| job()), GFP_KERNEL)?;
        let work = pin_init!(Job {
            work <- new_work!("Job::work"),
            job,
        });
        let mut work = Some(KBox::pin_init(work, GFP_KERNEL)?);
        let queued = self.0.with(|queue| {
            // SAFETY: The queue is published for the whole of this closure.
            let queue = unsafe { Queue::from_raw(queue.0.as_ptr()) };
            work.take().map(|work| queue.enqueue(work))
        });
        queued.map(drop).ok_or(ENODEV)
    }

    /// Runs `work` after `delay`, unless it is pending already. Works in any context.
    pub(crate) fn run_after<W: RawDelayedWorkItem<0> + Send + 'static>(
        &self,
        work: W,
        delay: Jiffies,
    ) {
        self.0.with(|queue| {
            // SAFETY: The queue is published for the whole of this closure.
            unsafe { Queue::from_raw(queue.0.as_ptr()) }.enqueue_delayed(work, delay);
        });
    }
}

/// Runs all queued work to its end, then destroys the queue, when dropped.
///
/// As in C, the owner must have seen to it that no work still waits on a timer.
pub(crate) struct WorkQueueOwner(Publication<RawQueue>);

impl Drop for WorkQueueOwner {
    fn drop(&mut self) {
        let RawQueue(raw) = &*self.0;
        // SAFETY: The queue lives until the publication is dropped, after this.
        unsafe { bindings::drain_workqueue(raw.as_ptr()) };
    }
}

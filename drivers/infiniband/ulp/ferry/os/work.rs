// SPDX-License-Identifier: GPL-2.0

//! Private workqueues, and delayed work whose timer can be cut short.

use super::{
    time::jiffies_until,
    Publication,
    Published, //
};
use crate::sys;
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    bindings,
    container_of,
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
    workqueue::{
        impl_has_delayed_work,
        impl_has_work,
        new_work,
        DelayedWork,
        HasWork,
        Queue,
        RawWorkItem,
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

/// What a [`Worker`] runs.
pub(crate) trait WorkTarget: Send + Sync + 'static {
    /// May sleep, and is never called on two CPUs at once for one worker.
    fn run(&self);
}

/// Runs its target on a [`WorkQueue`], between [`Worker::start`] and [`Worker::stop`].
///
/// The target may hold the worker. It then lives at least until `stop`.
#[pin_data]
pub(crate) struct Worker {
    queue: &'static WorkQueue,
    #[pin]
    work: DelayedWork<Self>,
    #[pin]
    target: SpinLockIrq<Option<Arc<dyn WorkTarget>>>,
}

impl_has_delayed_work! {
    impl HasDelayedWork<Self> for Worker { self.work }
}

impl WorkItem for Worker {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let target = this.target.lock().clone();
        if let Some(target) = target {
            target.run();
        }
    }
}

impl Worker {
    /// `work` is the caller's `new_delayed_work!`, so that each kind has its own lockdep class.
    pub(crate) fn new(
        queue: &'static WorkQueue,
        work: impl PinInit<DelayedWork<Self>>,
    ) -> Result<Arc<Self>> {
        let worker = pin_init!(Self {
            queue,
            work <- work,
            target <- new_spinlock_irq!(None, "Worker::target"),
        });
        Arc::pin_init(worker, GFP_KERNEL_ACCOUNT)
    }

    pub(crate) fn start(&self, target: Arc<dyn WorkTarget>) {
        self.target.lock().get_or_insert(target);
    }

    /// Lets go of the target. A run that has begun goes on.
    pub(crate) fn stop(&self) {
        let target = self.target.lock().take();
        drop(target);
    }

    /// Waits for a run that has begun. Sleeps.
    pub(crate) fn flush(&self) {
        // SAFETY: `self` is a valid `Worker`, so the result points to its initialized work item.
        unsafe {
            sys::flush_work(Work::raw_get(Self::raw_get_work(
                ptr::from_ref(self).cast_mut(),
            )))
        };
    }

    /// Runs the target at once, and cancels the timer. Works in any context.
    pub(crate) fn wake(self: &Arc<Self>) {
        self.queue.0.with(|queue| {
            let requeue = |raw: *mut bindings::work_struct| {
                // SAFETY: `raw` is part of our `delayed_work`.
                let delayed = unsafe { container_of!(raw, bindings::delayed_work, work) };
                let any_cpu = bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int;
                // SAFETY: The queue is published, and `__enqueue` keeps `delayed` valid.
                !unsafe { bindings::mod_delayed_work_on(any_cpu, queue.0.as_ptr(), delayed, 0) }
            };
            // SAFETY: `requeue` returns true exactly if it added a run, which then owns the clone. If
            // the work was pending, that one run remains and keeps the pointer that it owns.
            drop(unsafe { self.clone().__enqueue(requeue) });
        });
    }

    /// Runs the target at `deadline`, a value of [`now_ms`], unless a run is pending already.
    pub(crate) fn wake_at(self: &Arc<Self>, deadline: u64) {
        self.queue.0.with(|queue| {
            // SAFETY: The queue is published for the whole of this closure.
            let queue = unsafe { Queue::from_raw(queue.0.as_ptr()) };
            drop(queue.enqueue_delayed(self.clone(), jiffies_until(deadline)));
        });
    }
}

// SPDX-License-Identifier: GPL-2.0

//! What the samples need and the kernel crate lacks: CRC-32, threads and the online CPUs.
//!
//! This is their only `unsafe` code, and none of it concerns RDMA.

#![allow(unsafe_code)]
#![allow(dead_code, reason = "each sample uses a part")]

use kernel::{
    bindings,
    cpu::{
        nr_cpu_ids,
        CpuId, //
    },
    cpumask::Cpumask,
    error::from_err_ptr,
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    },
    task::Task, //
};

unsafe extern "C" {
    fn crc32_le(crc: u32, data: *const c_void, len: usize) -> u32;
}

/// The CRC-32 of Ethernet and zlib, over `parts` in order.
pub(crate) fn crc32<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u32 {
    !parts.into_iter().fold(!0, |crc, part| {
        // SAFETY: It only reads the bytes of the slice.
        unsafe { crc32_le(crc, part.as_ptr().cast(), part.len()) }
    })
}

/// The CPUs that are online at this moment.
pub(crate) fn online_cpus() -> impl Iterator<Item = CpuId> {
    // SAFETY: The mask is static, and testing a bit is atomic.
    let online = unsafe { Cpumask::from_raw(&raw const bindings::__cpu_online_mask) };
    let possible = (0..nr_cpu_ids()).filter_map(CpuId::from_u32);
    possible.filter(|&cpu| online.test(cpu))
}

/// What a [`Thread`] does.
pub(crate) trait Job: Send + Sync + 'static {
    fn run(&self);
}

/// A kernel thread. Dropping it signals the thread, and waits for its job to return.
pub(crate) struct Thread<T: Job> {
    task: ARef<Task>,
    _job: Arc<T>,
}

impl<T: Job> Thread<T> {
    /// Runs `job` on `cpu`, or anywhere.
    pub(crate) fn spawn(name: &CStr, cpu: Option<CpuId>, job: Arc<T>) -> Result<Self> {
        /// # Safety
        ///
        /// `job` must be the job of the thread that this runs in.
        unsafe extern "C" fn run<T: Job>(job: *mut c_void) -> c_int {
            // SAFETY: This is `_job`, which is dropped only after the thread has been stopped.
            unsafe { &*job.cast::<T>() }.run();
            0
        }

        let data = Arc::as_ptr(&job).cast_mut().cast();
        let (node, format) = (bindings::NUMA_NO_NODE, c"%s".as_char_ptr());
        // SAFETY: The format takes one C string, and `data` is what `run` expects.
        let task = from_err_ptr(unsafe {
            bindings::kthread_create_on_node(Some(run::<T>), data, node, format, name.as_char_ptr())
        })?;
        if let Some(cpu) = cpu {
            // SAFETY: The thread is new, and has not been woken.
            unsafe { bindings::kthread_bind(task, cpu.into()) };
        }
        // SAFETY: `Task` wraps a `task_struct`, which cannot go before it has been woken.
        let task = ARef::from(unsafe { &*task.cast::<Task>() });
        task.wake_up();
        Ok(Self { task, _job: job })
    }
}

impl<T: Job> Drop for Thread<T> {
    fn drop(&mut self) {
        // SAFETY: It is a kernel thread that nobody else stops, and we hold a reference to it.
        unsafe { bindings::kthread_stop(self.task.as_ptr()) };
    }
}

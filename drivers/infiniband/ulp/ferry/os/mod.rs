// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for what the kernel crate lacks. Nothing here knows of RDMA or of Ferry.

pub(crate) mod chardev;
mod completion;
mod context;
mod memcg;
mod module;
mod net;
mod pinning;
mod process;
mod published;
mod tasklet;
mod thread;
mod wait;
mod work;

pub(crate) use completion::Completion;
pub(crate) use context::{
    give_way,
    without_io,
    without_softirqs, //
};
pub(crate) use memcg::MemoryAccount;
pub use module::ModuleRef;
pub(crate) use module::{
    module_name,
    Code,
    Going,
    ModuleId,
    ModuleName,
    ModuleWatch,
    ModuleWatcher, //
};
pub use net::NetNamespace;
pub(crate) use pinning::{
    fault_in,
    memlock_limit_exceeded, //
};
pub(crate) use process::{
    user_number,
    Process, //
};
pub(crate) use published::{
    Publication,
    Published, //
};
pub(crate) use tasklet::{
    Tasklet,
    TaskletTarget, //
};
pub(crate) use thread::Thread;
pub(crate) use wait::sleep;
pub(crate) use work::{
    WorkQueue,
    WorkQueueOwner, //
};

pub(crate) fn random_u32() -> u32 {
    // SAFETY: `get_random_u32` takes nothing and may be called in any context.
    unsafe { kernel::bindings::get_random_u32() }
}

/// Microseconds on the monotonic clock.
pub(crate) fn now_us() -> u64 {
    // SAFETY: `ktime_get` takes nothing and may be called in any context but an NMI.
    let nanoseconds = unsafe { kernel::bindings::ktime_get() };
    (nanoseconds / kernel::time::NSEC_PER_USEC).unsigned_abs()
}

/// Milliseconds on the monotonic clock.
pub(crate) fn now_ms() -> u64 {
    now_us() / 1000
}

/// The timeout that ends no earlier than `deadline`, a value of [`now_ms`].
pub(crate) fn jiffies_until(deadline: u64) -> kernel::time::Jiffies {
    let left = deadline.saturating_sub(now_ms());
    kernel::time::msecs_to_jiffies(left.try_into().unwrap_or(i32::MAX.unsigned_abs())) + 1
}

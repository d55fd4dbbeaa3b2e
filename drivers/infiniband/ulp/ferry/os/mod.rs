// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for what the kernel crate lacks. Nothing here knows of RDMA or of Ferry.

mod byte_ring;
pub(crate) mod chardev;
mod context;
mod iov;
mod memcg;
mod module;
mod net;
mod pinning;
mod poll;
mod process;
#[cfg(CONFIG_KUNIT = "y")]
pub(crate) mod property;
mod published;
mod random;
mod table;
mod tasklet;
mod thread;
mod time;
mod wait;
mod work;

pub(crate) use byte_ring::{
    byte_ring,
    Consumer,
    Producer, //
};
pub(crate) use context::{
    may_start_io,
    preemption_point,
    without_io,
    without_softirqs, //
};
pub(crate) use iov::write_up_to;
pub(crate) use memcg::MemoryCgroup;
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
    memlock_limit_exceeded,
    Rebate, //
};
pub(crate) use poll::PollQueue;
pub(crate) use process::{
    user_number,
    Process, //
};
pub(crate) use published::{
    Publication,
    Published, //
};
pub(crate) use random::{
    random_secret,
    random_u32, //
};
pub(crate) use table::{
    next_id,
    Entries,
    Table, //
};
pub(crate) use tasklet::{
    Tasklet,
    TaskletTarget, //
};
pub(crate) use thread::Thread;
pub(crate) use time::{
    deadline_in,
    now_ms,
    now_us, //
};
pub(crate) use wait::WaitQueue;
pub(crate) use work::{
    WorkQueue,
    WorkQueueOwner,
    WorkTarget,
    Worker, //
};

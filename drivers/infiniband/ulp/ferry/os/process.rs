// SPDX-License-Identifier: GPL-2.0

//! Naming a process, for longer than it lives.

use crate::sys;
use kernel::{
    prelude::*,
    task::Kuid, //
};

/// A process's number, and the name that it had when this was made.
///
/// # Invariants
///
/// `pid` is null, or a `struct pid` of which one count is ours.
pub(crate) struct Process {
    pid: *mut sys::pid,
    name: [u8; sys::TASK_COMM_LEN as usize],
}

// SAFETY: The count is atomic, and any thread may give it back.
unsafe impl Send for Process {}
// SAFETY: Shared access only reads the numbers, which never change.
unsafe impl Sync for Process {}

impl Process {
    /// The process of the calling task.
    pub(crate) fn current() -> Self {
        let mut name = [0; sys::TASK_COMM_LEN as usize];
        // SAFETY: `name` has room for that many bytes, and a group's leader is not released while
        // another of its threads runs.
        unsafe { sys::ferry_shim_process_name(name.as_mut_ptr(), name.len()) };
        // SAFETY: The running task is valid.
        // INVARIANT: The call takes our count.
        let pid = unsafe { sys::get_task_pid(current!().as_ptr(), sys::pid_type_PIDTYPE_TGID) };
        Self { pid, name }
    }

    /// Its number as the calling task sees it, or 0 if it is outside that task's PID namespace.
    pub(crate) fn number(&self) -> u32 {
        // SAFETY: By the type invariant the pointer is valid or null, which is accepted.
        unsafe { sys::pid_vnr(self.pid) }.unsigned_abs()
    }

    /// Padded with NULs.
    pub(crate) fn name(&self) -> &[u8] {
        &self.name
    }
}

impl Clone for Process {
    fn clone(&self) -> Self {
        // SAFETY: By the type invariant the pointer is valid or null, which is accepted.
        unsafe { sys::ferry_shim_get_pid(self.pid) };
        // INVARIANT: The call took the new one's count.
        Self { ..*self }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this is null or gives back a count that we own.
        unsafe { sys::put_pid(self.pid) };
    }
}

/// The user's number as the calling task sees it, or the overflow UID if it has none there.
pub(crate) fn user_number(user: Kuid) -> u32 {
    // SAFETY: The running task's credentials hold its user namespace.
    unsafe { sys::ferry_shim_user_number(user.into_raw().val) }
}

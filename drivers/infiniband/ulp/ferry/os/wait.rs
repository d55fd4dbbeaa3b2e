// SPDX-License-Identifier: GPL-2.0

//! Sleeping until a deadline.

use crate::os;
use kernel::{
    prelude::*,
    sync::{
        CondVar,
        CondVarTimeoutResult,
        SpinLockIrqGuard, //
    },
    task::MAX_SCHEDULE_TIMEOUT,
    time::Jiffies, //
};

/// Sleeps once. Fails with `ETIME` if `deadline` has passed.
pub(crate) fn sleep<T>(
    bell: &CondVar,
    guard: &mut SpinLockIrqGuard<'_, T>,
    deadline: Option<u64>,
) -> Result {
    if deadline.is_some_and(|deadline| os::now_ms() >= deadline) {
        return Err(ETIME);
    }
    let timeout = deadline.map_or(MAX_SCHEDULE_TIMEOUT as Jiffies, os::jiffies_until);
    match bell.wait_interruptible_timeout(guard, timeout) {
        CondVarTimeoutResult::Signal { .. } => Err(ERESTARTSYS),
        CondVarTimeoutResult::Timeout | CondVarTimeoutResult::Woken { .. } => Ok(()),
    }
}

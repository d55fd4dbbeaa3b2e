// SPDX-License-Identifier: GPL-2.0

//! The monotonic clock.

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

/// The deadline for a time-out, of which 0 is none.
pub(crate) fn deadline_in(timeout_ms: u32) -> Option<u64> {
    (timeout_ms != 0).then(|| now_ms() + u64::from(timeout_ms))
}

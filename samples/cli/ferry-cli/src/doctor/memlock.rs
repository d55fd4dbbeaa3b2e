// SPDX-License-Identifier: GPL-2.0

//! Whether the caller may pin the memory for its regions.

use std::fs;

use bytesize::ByteSize;
use rustix::process::{getrlimit, Resource};

use super::Report;

const CAP_IPC_LOCK: u32 = 14;

pub fn check(wanted: u64, report: &mut Report) {
    match getrlimit(Resource::Memlock).current {
        None => report.ok("memlock", "no limit"),
        Some(_) if is_exempt() => report.ok("memlock", "no limit, with CAP_IPC_LOCK"),
        Some(limit) if limit >= wanted => report.ok(
            "memlock",
            format_args!("regions may pin {}", ByteSize(limit)),
        ),
        Some(limit) => report.problem(
            "memlock",
            format_args!(
                "regions may pin {}, and not {}; messages need none",
                ByteSize(limit),
                ByteSize(wanted)
            ),
            format_args!(
                "run `ulimit -l {}`; if that is refused, add `@rdma - memlock unlimited` to \
                 /etc/security/limits.conf and log in again, or give a service \
                 LimitMEMLOCK=infinity",
                wanted.div_ceil(1024)
            ),
        ),
    }
}

/// The capability counts only in the initial user namespace, which maps every user.
fn is_exempt() -> bool {
    let read = |name: &str| fs::read_to_string(format!("/proc/self/{name}"));
    let initial = read("uid_map").map_or(true, |map| {
        map.split_whitespace().eq(["0", "0", "4294967295"])
    });
    let status = read("status").unwrap_or_default();
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = effective.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok());
    initial && effective.is_some_and(|bits| bits & (1 << CAP_IPC_LOCK) != 0)
}

// SPDX-License-Identifier: GPL-2.0

//! The last test of every guest.

use std::fs;
use std::path::Path;

use crate::fixture::*;

tests![rmmod_leaves_nothing on All];

const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";
const TAINT_BAD_PAGE: u64 = 1 << 5;

/// The objects of a kind on any device, as `rdma resource` lists them, that `owner` made.
fn objects_of(kind: &str, owner: &str) -> usize {
    let objects = run_json(&format!("rdma -j resource show {kind}"));
    let objects = objects.as_array().unwrap().iter();
    objects.filter(|object| object["comm"] == owner).count()
}

fn rmmod_leaves_nothing() {
    let (a, b) = pair();
    exchange(&a, &b);
    assert_eq!(objects_of("qp", "ferry"), 2);
    Ended::of(start("rmmod ferry")).failed_saying(&["in use"]);
    drop((a, b));

    unload_module();
    let unloaded = Instant::now();
    assert!(!Path::new("/dev/ferry").exists());
    // What stays is ib_core's own: on RoCE, the management queue pair with its CQ and PD.
    for device in run_json("rdma -j resource show").as_array().unwrap() {
        let own = u64::from(device["ifname"] == "rxe0");
        for (kind, count) in [
            ("pd", own),
            ("cq", own),
            ("qp", own),
            ("mr", 0),
            ("cm_id", 0),
        ] {
            assert_eq!(device[kind], count, "{kind} in {device}");
        }
    }
    if on_debug_kernel() {
        no_memory_is_leaked(unloaded);
        let lockdep = fs::read_to_string("/proc/lockdep_stats").unwrap();
        let is_on = |line: &str| line.split_whitespace().eq(["debug_locks:", "1"]);
        // A report from KASAN turns it off, which the judge sees and says.
        let taints = fs::read_to_string("/proc/sys/kernel/tainted").unwrap();
        let has_bad_page = taints.trim().parse::<u64>().unwrap() & TAINT_BAD_PAGE != 0;
        let is_on = lockdep.lines().any(is_on);
        assert!(is_on || has_bad_page, "lockdep has turned itself off");
    }
}

/// kmemleak reports an object once it is 5 s old and two scans have found it unchanged.
fn no_memory_is_leaked(unloaded: Instant) {
    fs::write(KMEMLEAK, "scan").unwrap();
    thread::sleep(Duration::from_millis(5500).saturating_sub(unloaded.elapsed()));
    fs::write(KMEMLEAK, "scan").unwrap();
    let leaks = fs::read_to_string(KMEMLEAK).unwrap();
    assert!(leaks.is_empty(), "{leaks}");
}

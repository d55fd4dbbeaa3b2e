// SPDX-License-Identifier: GPL-2.0

//! The largest regions of a kernel module.

use std::fs;

use crate::fixture::*;

tests![
    they_reach_a_gibibyte per Provider on Stock,
    an_adapter_reaches_the_limit_that_it_reports on Stock,
    in_fragmented_memory_smaller_chunks_serve,
    their_memory_is_charged_to_the_cgroup on Stock,
];

const MIB: usize = 1 << 20;

/// Has the C API's test module make a region of up to `mib`, and returns the size that worked.
fn largest(device: &str, ip: &str, mib: usize) -> usize {
    let insmod =
        format!("insmod /job/modules/ferry_capi_test.ko only=large_region large_mib={mib}");
    let ended = Ended::of(start(&format!("{insmod} device={device} address={ip}")));
    let log = run("dmesg --notime");
    let ours = Vec::from_iter(
        log.lines()
            .filter(|line| line.starts_with("ferry_capi_test")),
    );
    assert_eq!(ended.code, Some(0), "{ours:#?}");
    run("rmmod ferry_capi_test");
    let sizes = ours
        .iter()
        .filter_map(|line| line.split_once("bytes in the region: "));
    sizes.last().unwrap().1.parse().unwrap()
}

/// Earlier tests have left the page cache all over the guest's memory.
fn free_large_chunks() {
    fs::write("/proc/sys/vm/drop_caches", "3").unwrap();
    fs::write("/proc/sys/vm/compact_memory", "1").unwrap();
}

fn they_reach_a_gibibyte(provider: Provider) {
    let device = format!("{}0", provider.name());
    assert_eq!(
        Ferry::open().port(&device).max_region_pages as usize * PAGE,
        1024 * MIB
    );
    free_large_chunks();
    assert_eq!(largest(&device, provider.ip(), 1024), 1024 * MIB);
}

/// The module connects by address, which the simulator has only on iWARP.
fn an_adapter_reaches_the_limit_that_it_reports() {
    on_adapters(&[Adapter::Cxgb4, Adapter::Erdma], |adapter| {
        let most = if adapter == Adapter::Cxgb4 {
            512 * MIB
        } else {
            2 * MIB
        };
        assert_eq!(adapter.port().max_region_pages as usize * PAGE, most);
        free_large_chunks();
        assert_eq!(largest(&adapter.device(), adapter.ip(), 1024), most);
    });
}

/// siw lists 256 chunks of 32 KiB, or more if some of them adjoin.
fn in_fragmented_memory_smaller_chunks_serve() {
    fragment_memory();
    let size = largest("siw0", SIW_ADDRESS, 32);
    assert!((8 * MIB..=32 * MIB).contains(&size), "{size}");
}

fn their_memory_is_charged_to_the_cgroup() {
    const GROUP: &str = "/sys/fs/cgroup/ferry-large";
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
    fs::create_dir_all(GROUP).unwrap();
    fs::write(format!("{GROUP}/cgroup.procs"), "0").unwrap();
    let charged = || {
        let statistics = fs::read_to_string(format!("{GROUP}/memory.stat")).unwrap();
        let bytes = statistics
            .lines()
            .find_map(|line| line.strip_prefix("kernel "));
        bytes.unwrap().parse::<usize>().unwrap() / MIB
    };
    run("insmod /job/modules/ferry_hold_memory.ko mib=64");
    // For each of rxe0 and siw0.
    wait_until("it is charged", || charged() >= 128);
    run("rmmod ferry_hold_memory");
    wait_until("it is given back", || charged() < 16);
}

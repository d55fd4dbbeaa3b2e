// SPDX-License-Identifier: GPL-2.0

//! Ferry on an RDMA core that was built out of tree: see `scripts/env/vendor.sh`.

use std::fs;
use std::path::Path;

use crate::fixture::*;

tests![
    traffic_passes per Provider long on Vendor,
    a_ferry_for_the_kernels_core_is_refused long on Vendor,
    a_ferry_for_another_build_is_refused long on Vendor,
    a_ferry_for_a_core_that_is_gone_is_refused long on Stock,
];

const OURS: &str = "/job/modules/ferry.ko";
/// What was built for the stack that this guest does not have.
const OTHER: &str = "/job/other/ferry.ko";

/// `ferry doctor` on a host where that `ferry.ko` is installed, beside the guest's `ib_core`.
fn doctor_with(ferry: &str) -> Ended {
    let script = format!(
        "dir=$(mktemp -d); updates=$dir/$(uname -r)/updates; mkdir -p $updates
         cp {ferry} $(modinfo -n ib_core) $updates/
         busybox mount --bind $dir /usr/lib/modules; depmod; ferry doctor"
    );
    let mut shell = command("unshare --mount bash -ec");
    Ended::of(shell.arg(script).spawn().unwrap())
}

/// The module must say `reason`, and the doctor's first line have each of `phrases`.
#[track_caller]
fn expect_refusal(ferry: &str, reason: &str, phrases: &[&str]) {
    unload_module();
    Ended::of(start(&format!("insmod {ferry}"))).failed_saying(&["Invalid module format"]);
    assert!(!Path::new("/sys/module/ferry").exists());
    assert!(run("dmesg").contains(&format!("ferry: built for {reason} is loaded")));

    let doctor = doctor_with(ferry);
    let mut lines = doctor.output.lines();
    let (finding, cure) = (lines.next().unwrap_or(""), lines.next().unwrap_or(""));
    assert!(
        finding.starts_with("FAIL  stack: ferry was built for")
            && phrases.iter().all(|phrase| finding.contains(phrase))
            && cure.contains("build Ferry again"),
        "{doctor:#?}"
    );
}

fn wanted_core(ferry: &str) -> String {
    run(&format!("modinfo -F ib_core {ferry}")).trim().into()
}

fn traffic_passes(provider: Provider) {
    let (a, b) = provider.paced_pair();
    exchange(&a, &b);

    let report = doctor_with(OURS).succeeded().output;
    let core = format!("an out-of-tree ib_core (build {:.12})", wanted_core(OURS));
    let finding = format!("ok    stack: ferry runs on {core}");
    assert!(report.starts_with(&finding), "{report}");
}

fn a_ferry_for_the_kernels_core_is_refused() {
    expect_refusal(
        OTHER,
        "the kernel's ib_core, but an out-of-tree one",
        &["for the kernel's own ib_core, but an out-of-tree ib_core"],
    );
}

/// As after an upgrade of the stack.
fn a_ferry_for_another_build_is_refused() {
    let id = wanted_core(OURS);
    let earlier: String = id.chars().rev().collect();
    enter_scratch_directory();
    fs::copy(OURS, "ferry.ko").unwrap();
    run(&format!("perl -pi -e s/{id}/{earlier}/g ferry.ko"));
    expect_refusal(
        "ferry.ko",
        "one out-of-tree ib_core, but another",
        &[
            &format!("(build {earlier:.12}), but"),
            &format!("(build {id:.12}) is installed"),
        ],
    );
}

fn a_ferry_for_a_core_that_is_gone_is_refused() {
    expect_refusal(
        OTHER,
        "an out-of-tree ib_core, but the kernel's",
        &["but the kernel's own ib_core is installed"],
    );
}

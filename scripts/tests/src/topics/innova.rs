// SPDX-License-Identifier: GPL-2.0

//! `ferry_mlx5.ko` beside the real mlx5_core, with no adapter. KUnit has the rest.

use std::fs;
use std::path::Path;

use crate::fixture::*;

tests![it_links_against_mlx5_core_and_ignores_other_devices on Stock];

fn holds(holder: &str, module: &str) -> bool {
    Path::new(&format!("/sys/module/{module}/holders/{holder}")).exists()
}

fn logged_by(module: &str) -> Vec<String> {
    let (log, prefix) = (run("dmesg --notime"), format!("{module}: "));
    let lines = log.lines().filter_map(|line| line.strip_prefix(&prefix));
    lines.map(str::to_owned).collect()
}

fn it_links_against_mlx5_core_and_ignores_other_devices() {
    run("modprobe ferry_mlx5");
    assert!(holds("ferry_mlx5", "mlx5_core") && holds("ferry_mlx5", "ferry"));
    let module = fs::read("/job/modules/ferry_mlx5.ko").unwrap();
    assert!(module.windows(15).any(|name| name == b"\0mlx5_cmd_exec\0"));

    // Devices that come and go, besides rxe0 and siw0.
    add_spare_link();
    run("modprobe ferry_innova_status");
    assert!(holds("ferry_innova_status", "ferry_mlx5"));
    assert_eq!(logged_by("ferry_innova_status"), ["0 FPGAs"]);
    run("rdma link delete spare0");
    let (a, b) = pair();
    exchange(&a, &b);

    run("rmmod ferry_innova_status ferry_mlx5");
    assert_eq!(logged_by("ferry_mlx5"), [""; 0]);
}

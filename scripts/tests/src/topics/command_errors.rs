// SPDX-License-Identifier: GPL-2.0

//! The command says what went wrong, and what to do.

use std::io::Write;
use std::os::unix::process::CommandExt;

use crate::fixture::*;

tests![
    module_not_loaded on Stock,
    no_permission on Stock,
    a_source_that_cannot_be_used on Stock,
    a_value_past_its_limit on Stock,
    a_setup_script_that_fails on Stock,
    a_silent_peer on Stock,
];

fn ferry(arguments: &str) -> Ended {
    Ended::of(start(&format!("ferry {arguments}")))
}

/// On the stock kernel, where loading the module again does not run KUnit.
fn module_not_loaded() {
    unload_module();
    ferry("devices").failed_saying(&["not loaded", "modprobe ferry"]);
    run("modprobe ferry");
    ferry("devices").succeeded();
}

fn no_permission() {
    let child = command("ferry devices").uid(NOBODY).gid(NOBODY).spawn();
    Ended::of(child.unwrap()).failed_saying(&["/dev/ferry", "no permission", "group"]);
}

fn a_source_that_cannot_be_used() {
    ferry("qp --local 192.0.2.99").failed_saying(&[
        "192.0.2.99",
        "no RDMA device",
        "ferry devices",
    ]);
    ferry(&format!("qp --local {SIW_ADDRESS}")).failed_saying(&["iWARP", "use RoCE"]);
}

fn a_value_past_its_limit() {
    let limit = Ferry::open().port("rxe0").max_depth;
    ferry(&format!(
        "qp --local {RXE_ADDRESS} --send-depth {}",
        limit + 1
    ))
    .failed_saying(&["send depth", &limit.to_string()]);
}

fn a_setup_script_that_fails() {
    ferry(&format!("qp --local {RXE_ADDRESS} --size 64 --setup false"))
        .failed_saying(&["--setup command failed"]);
}

fn a_silent_peer() {
    let mut child = start(&format!(
        "ferry qp --local {RXE_ADDRESS} --size 64 --ack-timeout 14 --retry-count 1 \
         --peer-gid 192.0.2.99 --peer-qpn 17 --peer-send-psn 0"
    ));
    child.stdin.take().unwrap().write_all(b"anyone?").unwrap();
    Ended::of(child).failed_saying(&["does not answer", "GID, QPN and PSN"]);
}

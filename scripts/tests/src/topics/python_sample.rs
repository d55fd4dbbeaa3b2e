// SPDX-License-Identifier: GPL-2.0

//! The module in `samples/python`, as pip has installed it, and its examples.

use std::fs;
use std::process::Child;

use serde_json::json;

use super::service_class::{check_program, DIALLERS, LISTENERS, PORT};
use crate::fixture::*;

tests![
    the_modules_own_tests_pass on Stock,
    the_tests_of_remote_memory_pass on Stock,
    the_tests_of_byte_streams_pass on Stock,
    the_tests_of_sessions_pass on Stock,
    a_traffic_class_reaches_the_packets on Stock,
    the_fpga_example_takes_a_devices_frames on Stock,
    the_frames_example_reads_what_the_command_captured on Stock,
    four_modules_go_to_one_hdf5_file on Stock,
];

const SIZE: usize = 9000;
const COUNT: u32 = 50;

fn python(arguments: &str) -> Child {
    // Without `site`, whose search of the root file system is much of a start in the guest.
    let mut python = command(&format!("python3 -BS /src/samples/python/{arguments}"));
    let path = "/job/python:/usr/lib/python3/dist-packages";
    python.env("PYTHONPATH", path).spawn().unwrap()
}

fn detector() -> Detector {
    Detector::start(RXE_ADDRESS, "rc", 1024, &SIZE.to_string())
}

/// What either example prints for the detector's first frames.
fn listing(count: u32) -> String {
    let crc = |number| crc32fast::hash(&detector_frame(number, SIZE));
    let lines = (0..count).map(|number| format!("{number} {SIZE} {}\n", crc(number)));
    lines.collect::<Vec<_>>().concat()
}

/// Joins the detector to a program that prints its record, reads the peer's, and then says `ready`.
fn send_frames_to(child: &mut Child, ready: &str) {
    let mut device = detector();
    feed(child, format!("{}\n", device.record).as_bytes());
    let said = [(); 2].map(|()| next_error_line(child));
    assert!(said[1].starts_with(ready), "{said:?}");
    device.connect(&serde_json::from_str(&said[0]).unwrap());
    device.send(0, COUNT);
}

/// Runs a file of `samples/python/tests`.
pub fn pass_unittest(file: &str) {
    let report = Ended::of(python(&format!("tests/{file}")))
        .succeeded()
        .errors;
    // A warning, or what asyncio logs, comes among the dots.
    let has_only_dots = |line: &str| line.bytes().all(|byte| byte == b'.');
    assert!(
        report.ends_with("\nOK\n") && report.lines().next().is_some_and(has_only_dots),
        "{report}"
    );
}

fn the_modules_own_tests_pass() {
    pass_unittest("in_guest.py");
}

fn the_tests_of_remote_memory_pass() {
    pass_unittest("in_guest_memory.py");
}

fn the_tests_of_byte_streams_pass() {
    pass_unittest("in_guest_stream.py");
}

fn the_tests_of_sessions_pass() {
    add_spare_link();
    pass_unittest("in_guest_sessions.py");
}

fn a_traffic_class_reaches_the_packets() {
    let arguments = format!("{SPARE_ADDRESS} {FAR_ADDRESS} {PORT} {DIALLERS:#x} {LISTENERS}");
    check_program(2, || python(&format!("tests/traffic_class.py {arguments}")));
}

fn the_fpga_example_takes_a_devices_frames() {
    let mut example = python(&format!("examples/fpga.py {RXE_ADDRESS} {COUNT}"));
    send_frames_to(&mut example, "connected");
    assert_eq!(Ended::of(example).succeeded().output, listing(COUNT));
}

fn the_frames_example_reads_what_the_command_captured() {
    const FILE: &str = "/tmp/python.cap";
    let mut capture = start(&format!(
        "ferry capture --local {RXE_ADDRESS} --size {SIZE} --depth 64 --count {COUNT} -o {FILE}"
    ));
    send_frames_to(&mut capture, "capturing");
    Ended::of(capture).succeeded();

    // As a full disk would leave it.
    let file = CaptureFile::at(FILE);
    let last =
        file.of_kind("frame").pop().unwrap().payload.as_ptr() as usize - file.0.as_ptr() as usize;
    fs::write(FILE, &file.0[..last + SIZE - 1]).unwrap();
    let ended = Ended::of(python(&format!("examples/frames.py {FILE}")));
    assert_eq!(ended.output, listing(COUNT - 1));
    ended.failed_saying(&[&format!("cut short, and whole up to byte {}", last - 40)]);
}

fn four_modules_go_to_one_hdf5_file() {
    let wire = WirePeer::new();
    fs::create_dir("/tmp/run").unwrap();
    std::env::set_current_dir("/tmp/run").unwrap();
    let setup = format!("jq -r .name >>log; echo '{}'", Fpga::RECORD);
    for (name, text) in [("setup", &*setup), ("trigger", "echo $1 >>log")] {
        fs::write(name, format!("#!/bin/sh\n{text}\n")).unwrap();
        run(&format!("chmod +x {name}"));
    }
    let line = "ferry capture --config /src/samples/python/examples/modules.toml --count 30 --rotate-frames 20";
    let capture = Capture::start(&mut command(line));
    wait_until("it is triggered", || {
        fs::read_to_string("log").unwrap().ends_with("on\n")
    });
    let mut modules = Vec::from_iter(
        capture
            .records
            .iter()
            .map(|record| Fpga::new(&wire, record, true)),
    );
    for number in 0..30 {
        for (index, fpga) in (0..).zip(&mut modules) {
            if (index, number) != (1, 0) && (index, number) != (3, 22) {
                fpga.send(&detector_frame(100 * index + number, 1024), Some(number));
            }
        }
    }
    let ended = capture
        .ended()
        .expect(1, "west: 1 of 30", json!({"frames": 118, "lost": 2}));
    assert_eq!(ended.summary["modules"]["north"]["frames"], 29);
    assert_eq!(
        fs::read_to_string("log").unwrap(),
        "east\nnorth\nsouth\nwest\non\noff\n"
    );

    let files = run("find . -name run7-*.cap");
    let ended = Ended::of(python(&format!("examples/to_hdf5.py run7.h5 {files}")));
    assert_eq!(
        ended.output, "run7.h5 has 30 events\nevent 0 lacks north\nevent 22 lacks west\n",
        "{ended:?}"
    );
    ended.failed_saying(&["2 of 30 events"]);
}

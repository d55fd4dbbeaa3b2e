// SPDX-License-Identifier: GPL-2.0

//! The module in `samples/python`, as pip has installed it, and its examples.

use std::fs;
use std::process::Child;

use crate::fixture::*;

tests![
    the_modules_own_tests_pass on Stock,
    the_fpga_example_takes_a_devices_frames on Stock,
    the_frames_example_reads_what_the_command_captured on Stock,
];

const SIZE: usize = 9000;
const COUNT: u32 = 50;

fn python(arguments: &str) -> Child {
    // Without `site`, whose search of the root file system is much of a start in the guest.
    let mut python = command(&format!("python3 -BS /src/samples/python/{arguments}"));
    python.env("PYTHONPATH", "/job/python").spawn().unwrap()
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

fn the_modules_own_tests_pass() {
    let report = Ended::of(python("tests/in_guest.py")).succeeded().errors;
    assert!(
        report.ends_with("\nOK\n") && !report.contains("Warning"),
        "{report}"
    );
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
    let bytes = fs::read(FILE).unwrap();
    fs::write(FILE, &bytes[..bytes.len() - 1]).unwrap();
    let ended = Ended::of(python(&format!("examples/frames.py {FILE}"))).succeeded();
    assert_eq!(ended.output, listing(COUNT - 1));
    let whole = bytes.len() - SIZE - 32;
    let warning = format!("warning: '{FILE}' is cut short, and whole up to byte {whole}\n");
    assert_eq!(ended.errors, warning);
}

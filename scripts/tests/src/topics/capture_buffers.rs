// SPDX-License-Identifier: GPL-2.0

//! Where `ferry capture` keeps the frames that a device SENDs.

use std::fs;
use std::ops::Range;

use ferry::{ConnectOptions, Connection, Detail, Peer, Source};
use rustix::process::Signal;
use serde_json::json;

use super::removal::delete_spare_device;
use crate::fixture::*;

tests![
    frames_wait_in_pinned_buffers_and_the_queue_stays_full on Stock,
    short_frames_fill_the_buffer_and_pin_little on Stock,
    a_low_memlock_limit_costs_a_copy_and_no_depth on Stock,
    with_and_without_regions_on_the_simulator on Stock,
    keep_posts_every_receive_again on Stock,
    a_removed_device_leaves_only_right_frames on Both,
];

const MIB: usize = 1 << 20;
const NUMBERED: &str = "--sequence-bits 31:0";
const COPIES: &str = "takes a copy";

fn pinned(capture: &Capture) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", capture.process.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmPin:"));
    let kib = line.unwrap().split_whitespace().nth(1).unwrap();
    1024 * kib.parse::<usize>().unwrap()
}

#[track_caller]
fn wait_for_queue(arrived: u32, posted: u32) {
    wait_until("its queue is full", || {
        let entry = ferry::survey(Detail::FromFerry).unwrap().pop().unwrap();
        (entry.received_messages, entry.receives_posted) == (arrived.into(), posted)
    });
}

/// A UC capture to a pipe that nobody reads before the end.
fn stalled<'w>(wire: &'w WirePeer, prefix: &str, options: &str) -> (Capture, Fpga<'w>) {
    let peer = Fpga::OPTIONS;
    let line = format!("{prefix} ferry capture {peer} --uc {NUMBERED} {options}");
    let capture = Capture::start(&mut command(&line));
    let fpga = Fpga::new(wire, &capture.records[0], false);
    (capture, fpga)
}

/// Each burst needs the whole queue.
fn send_in_bursts(fpga: &mut Fpga, numbers: Range<u32>, size: usize, depth: u32) {
    for first in numbers.step_by(depth as usize) {
        fpga.send_numbered(first..first + depth, size);
        wait_for_queue(first + depth, depth);
    }
}

fn frames_wait_in_pinned_buffers_and_the_queue_stays_full() {
    const SIZE: usize = 65536;
    let mut detector = Detector::start(RXE_ADDRESS, "rc", 4096, "65536");
    let options = format!("{NUMBERED} --drop --depth 16 --buffer 10M --count 200");
    let capture = Capture::of_detector(&mut detector, RXE_ADDRESS, &options);
    assert_eq!(pinned(&capture), 16 * SIZE);
    detector.send(0, 180);
    wait_for_queue(180, 16);
    assert_eq!(pinned(&capture), 16 * SIZE + 11 * MIB);
    detector.send(180, 20);
    wait_until("it has counted them", || {
        let entry = ferry::survey(Detail::FromFerry).unwrap().pop();
        entry.is_none_or(|entry| entry.received_messages == 200)
    });
    let ended = capture.ended().expect(1, "overrun", json!({"lost": 0}));
    let saved = ended.file.numbered(SIZE);
    assert!(saved.starts_with(&Vec::from_iter(0..159)), "{saved:?}");
    assert_eq!(saved.len() as u64 + ended.count("overruns"), 200);
    assert!(!ended.said.contains(COPIES));
}

fn short_frames_fill_the_buffer_and_pin_little() {
    let wire = WirePeer::new();
    let (capture, mut fpga) = stalled(&wire, "", "--depth 32 --buffer 8M");
    send_in_bursts(&mut fpga, 0..640, 1000, 32);
    assert_eq!(pinned(&capture), 2 * MIB + 4 * MIB);
    let ended = capture.end_after(&fpga).expect(0, "", json!({"lost": 0}));
    assert!(ended.file.numbered(1000).into_iter().eq(0..640));
}

/// The limit is too low for the queue, and then only for the frames that wait.
fn a_low_memlock_limit_costs_a_copy_and_no_depth() {
    let_everybody_open();
    let wire = WirePeer::new();
    let limited = format!(
        "prlimit --memlock={} setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups",
        8 * MIB
    );
    let (capture, mut fpga) = stalled(&wire, &limited, "");
    fpga.send_numbered(0..100, 1000);
    wait_for_queue(100, 1024);
    assert_eq!(pinned(&capture), 0);
    let ended = capture.end_after(&fpga).expect(0, "ulimit -l", json!({}));
    assert!(ended.file.numbered(1000).into_iter().eq(0..100));

    let (capture, mut fpga) = stalled(&wire, &limited, "--depth 100");
    send_in_bursts(&mut fpga, 0..300, 1000, 100);
    assert_eq!(pinned(&capture), 100 << 16);
    let ended = capture.end_after(&fpga).expect(0, "", json!({"lost": 0}));
    assert!(ended.file.numbered(1000).into_iter().eq(0..300));
}

fn with_and_without_regions_on_the_simulator() {
    on_adapters(&[Adapter::Mlx5, Adapter::Mthca], |adapter| {
        let ip = adapter.ip();
        let source = Source::ip(ip.parse().unwrap());
        let device = Connection::create_fixed(&source, &Default::default()).unwrap();
        let theirs = device.endpoint().unwrap().as_peer();
        let capture = Capture::start(&mut command(&format!(
            "ferry capture --local {ip} --peer-gid {ip} --peer-qpn {} --peer-send-psn {} \
             {NUMBERED} --size 9000 --depth 16 --count 50 -o {CAPTURE_FILE}",
            theirs.qpn, theirs.send_psn
        )));
        let field = |name: &str| capture.records[0][name].as_u64().unwrap() as u32;
        let ours = Peer {
            qpn: field("qpn"),
            send_psn: field("send_psn"),
            ..theirs
        };
        let options = ConnectOptions::default();
        device.connect_fixed(&ours, &options).unwrap();
        for number in 0..50 {
            let frame = detector_frame(number, 9000);
            device.send_with_immediate(&frame, number).unwrap();
        }
        let ended = capture.ended().expect(0, "", json!({"lost": 0}));
        assert!(ended.file.numbered(9000).into_iter().eq(0..50));
        let can_pin = adapter.can(FERRY_CAN_REGISTER);
        assert_eq!(can_pin, adapter == Adapter::Mlx5);
        assert_eq!(ended.said.contains(COPIES), !can_pin, "{ended:?}");
    });
}

fn keep_posts_every_receive_again() {
    let wire = WirePeer::new();
    let options = format!("--uc {NUMBERED} --keep --depth 300");
    let (mut capture, mut fpga) = Capture::of_fpga(&wire, &options);
    fpga.send_numbered(0..20, 256);
    fpga.settle();
    // Longer than a buffer, which fails the connection.
    fpga.packet(SEND_FIRST, &[0; 1024]);
    fpga.packet(SEND_LAST, &[0; 1024]);
    capture.wait_to_say("capturing again");
    capture.freeze();
    let mut fpga = Fpga::new(&wire, &capture.records[0], false);
    fpga.send_numbered(20..320, 256);
    fpga.settle();
    capture.signal(Signal::CONT);
    let counts = json!({"breaks": 1, "lost_at_least": 0});
    let ended = capture.end_after(&fpga).expect(1, "", counts);
    assert!(ended.file.numbered(256).into_iter().eq(0..320));
}

fn a_removed_device_leaves_only_right_frames() {
    let wire = WirePeer::new();
    let (capture, mut fpga) = Capture::of_fpga(&wire, &format!("{NUMBERED} --depth 64"));
    fpga.send_numbered(0..10, 1000);
    wait_for_queue(10, 64);
    capture.freeze();
    fpga.send_numbered(10..40, 1000);
    fpga.settle();
    delete_spare_device();
    capture.signal(Signal::CONT);
    let ended = capture.ended().expect(1, "removed", json!({"lost": null}));
    assert!(ended.file.numbered(1000).into_iter().eq(0..40));
}

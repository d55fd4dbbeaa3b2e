// SPDX-License-Identifier: GPL-2.0

//! `ferry capture`, fed by a libibverbs program that plays a detector.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::Signal;
use serde_json::json;

use crate::fixture::*;

tests![
    sent_frames_over_rc_at_mtu_1024 on Stock long on Debug,
    sent_frames_over_rc_at_mtu_4096 on Both,
    written_frames_over_uc_through_a_sequence_wrap on Both,
    written_frames_over_rc_in_a_small_ring on Stock,
    with_loss_each_frame_is_right_or_counted on Stock long on Debug,
    a_stalled_output_holds_an_rc_device_back on Stock long on Debug,
    a_stalled_output_is_an_overrun_on_request on Stock,
    a_ring_that_is_overwritten_is_an_overrun on Stock,
    a_signal_loses_no_acknowledged_frame on Stock long on Debug,
    a_full_disk_leaves_a_readable_file_and_right_sums on Stock,
];

const FILE: &str = CAPTURE_FILE;
const FRAME: usize = 9000;
const NUMBERED: &str = "--size 9000 --sequence-bits 0-31 --first-sequence 0";
const IN_SLOTS: &str = "--slots 256 --slot-bits 0-7 --sequence-bits 31:8";

/// Checks that each frame has `size` bytes as the detector made them, and returns their numbers.
/// The capture's frame 0 is the detector's `first`.
#[track_caller]
fn checked_frames(
    file: &CaptureFile,
    size: usize,
    first: u32,
    immediate: fn(u32) -> u32,
) -> Vec<u32> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let mut earliest = (now - Duration::from_secs(600)).as_nanos() as u64;
    let check = |frame: Saved| {
        let number = frame.number as u32;
        assert_eq!(frame.immediate, Some(immediate(first + number)));
        assert!((earliest..now.as_nanos() as u64).contains(&frame.time_ns));
        earliest = frame.time_ns;
        let is_right = frame.payload == detector_frame(first + number, size);
        assert!(is_right, "the payload of frame {number}");
        number
    };
    let numbers: Vec<_> = file.of_kind("frame").into_iter().map(check).collect();
    assert!(numbers.is_sorted_by(|a, b| a < b));
    numbers
}

fn number_and_slot(number: u32) -> u32 {
    (number << 8) | (number % 256)
}

/// The frames that the capture's adapter has acknowledged, and the receives that it has left.
fn arrivals_and_receives() -> (u64, u32) {
    let entry = ferry::survey(ferry::Detail::FromFerry)
        .unwrap()
        .pop()
        .unwrap();
    (entry.received_messages, entry.receives_posted)
}

fn sent_frames_over_rc(mtu: u32) {
    let count = by_kernel(10_000, 150);
    let mut detector = Detector::start(RXE_ADDRESS, "rc", mtu, "9000");
    let options = format!("{NUMBERED} --depth 64 --count {count} -o {FILE}");
    let capture = Capture::of_detector(&mut detector, RXE_ADDRESS, &options);
    detector.send(0, count);
    let ended = capture
        .ended()
        .expect(0, "", json!({"frames": count, "lost": 0}));
    assert!(checked_frames(&ended.file, FRAME, 0, |number| number)
        .into_iter()
        .eq(0..count));
}

fn sent_frames_over_rc_at_mtu_1024() {
    sent_frames_over_rc(1024);
}

fn sent_frames_over_rc_at_mtu_4096() {
    sent_frames_over_rc(4096);
}

/// 256 slots of 256 KiB are 64 MiB, and a frame is 4 WRITEs of several packets.
fn written_frames_over_uc_through_a_sequence_wrap() {
    const BURST: u32 = 50;
    let (size, count) = by_kernel((262_144, 300), (20_000, 50));
    let first = (1 << 24) - count / 2;
    let mut detector = Detector::start(RXE_ADDRESS, "uc", 4096, &format!("{size} 256 262144 8 4"));
    detector.record["qpn"] = 0.into();
    let options = format!(
        "--uc {IN_SLOTS} --stride 262144 --size {size} --first-sequence {first} --depth 512 \
         --count {count} -o {FILE}"
    );
    let capture = Capture::of_detector(&mut detector, RXE_ADDRESS, &options);
    // UC has nothing to hold the detector back, and no test may count on the capture's speed.
    for sent in (0..count).step_by(BURST as usize) {
        detector.send(first + sent, BURST);
        wait_until("it keeps up", || {
            fs::metadata(FILE).unwrap().len() >= u64::from(sent) * size as u64
        });
    }
    let ended = capture
        .ended()
        .expect(0, "", json!({"frames": count, "lost": 0}));
    assert!(checked_frames(&ended.file, size, first, number_and_slot)
        .into_iter()
        .eq(0..count));
}

/// Its base lies inside a page, as 0x1000 does on a host with pages of 64 KiB.
fn written_frames_over_rc_in_a_small_ring() {
    let mut detector = Detector::start(RXE_ADDRESS, "rc", 1024, "3000 4 3001 2 2");
    let options = format!(
        "--slots 4 --stride 3001 --size 3000 --slot-bits 0-1 --sequence-bits 2-31 --count 60 \
         --base 0x7f1234 --payload-only -o {FILE}"
    );
    let capture = Capture::of_detector(&mut detector, RXE_ADDRESS, &options);
    detector.send(0, 60);
    let ended = capture.ended().expect(0, "", json!({"frames": 60}));
    let frames = (0..60).flat_map(|number| detector_frame(number, 3000));
    assert!(ended.file.0.into_iter().eq(frames));
}

fn with_loss_each_frame_is_right_or_counted() {
    const SIZE: usize = 1000;
    const BURST: u32 = 50;
    let count = by_kernel(3000, 300);
    add_spare_link();
    let far = Namespace::at_far_end();
    let mut detector = far.enter(|| Detector::start(FAR_ADDRESS, "uc", 1024, "1000 256 1024 8 2"));
    let options = format!(
        "--uc {IN_SLOTS} --stride 1024 --size {SIZE} --first-sequence 0 --depth 512 -o {FILE}"
    );
    let capture = Capture::of_detector(&mut detector, SPARE_ADDRESS, &options);
    far.enter(|| run("tc qdisc add dev far root netem loss 10%"));
    let newest = || {
        CaptureFile::at(FILE)
            .of_kind("frame")
            .last()
            .map(|frame| frame.number as u32)
    };
    for sent in (0..count).step_by(BURST as usize) {
        detector.send(sent, BURST);
        wait_until("it keeps up", || newest() >= Some(sent));
    }
    // One frame that cannot be lost, so that all before it must be accounted for.
    let shown = far.enter(|| run_json("tc -s -j qdisc show dev far"));
    far.enter(|| run("tc qdisc delete dev far root"));
    detector.send(count, 1);
    wait_until("the last is saved", || newest() == Some(count));
    capture.signal(Signal::INT);

    let ended = capture
        .ended()
        .expect(1, "gap", json!({"overruns": 0, "invalid": 0}));
    let [frames, lost, partial] = ["frames", "lost", "partial"].map(|name| ended.count(name));
    assert_eq!(
        checked_frames(&ended.file, SIZE, 0, number_and_slot).len() as u64,
        frames
    );
    assert_eq!(frames + lost + partial, u64::from(count) + 1);
    // The link's count also has the odd packet of neighbour discovery.
    let dropped = shown[0]["drops"].as_u64().unwrap();
    assert!(
        lost > 0 && partial > 0 && lost + partial <= dropped,
        "{ended:?}"
    );
    for frame in ended.file.of_kind("partial") {
        let mut half = detector_frame(frame.number as u32, SIZE);
        half[..SIZE / 2].fill(0);
        // A byte next to the hole may look like more of it.
        assert!(frame.payload[..SIZE / 2] == half[..SIZE / 2]);
        assert!(frame.payload[SIZE / 2 + 4..SIZE - 4] == half[SIZE / 2 + 4..SIZE - 4]);
    }
}

/// Nobody reads the pipe until the device has been held up, for longer than `--quit-after`.
fn a_stalled_output_holds_an_rc_device_back() {
    const COUNT: u32 = 150;
    for (shape, ring) in [("9000", ""), ("9000 32 9000 0 3", "--slots 32")] {
        let mut detector = Detector::start(RXE_ADDRESS, "rc", 4096, shape);
        let options = format!("{NUMBERED} {ring} --depth 15 --buffer 50000 --quit-after 4");
        let capture = Capture::of_detector(&mut detector, RXE_ADDRESS, &options);
        detector.start_sending(0, COUNT);
        wait_until("it is held", || arrivals_and_receives().1 == 0);
        sleep_ms(4500);
        assert!(arrivals_and_receives().0 < COUNT.into());
        let ended = capture
            .ended()
            .expect(0, "", json!({"frames": COUNT, "lost": 0}));
        assert!(ended.file.numbered(FRAME).into_iter().eq(0..COUNT));
    }
}

fn a_stalled_output_is_an_overrun_on_request() {
    const COUNT: u64 = 150;
    let mut detector = Detector::start(RXE_ADDRESS, "rc", 4096, "9000");
    let options = format!("{NUMBERED} --drop --depth 16 --buffer 50000 --count {COUNT}");
    let capture = Capture::of_detector(&mut detector, RXE_ADDRESS, &options);
    // Nobody reads the pipe until the detector is done, which it can only be if it is not held.
    detector.send(0, COUNT as u32);
    let ended = capture
        .ended()
        .expect(1, "overrun: the output", json!({"lost": 0}));
    let (frames, overruns) = (ended.count("frames"), ended.count("overruns"));
    assert!(frames > 0 && overruns > 0 && frames + overruns == COUNT);
    assert_eq!(ended.file.numbered(FRAME).len() as u64, frames);
    let marked = ended
        .file
        .notes("gap")
        .into_iter()
        .map(|(_, gap)| gap["overruns"].as_u64().unwrap());
    assert_eq!(marked.sum::<u64>(), overruns);
}

fn a_ring_that_is_overwritten_is_an_overrun() {
    let mut detector = Detector::start(RXE_ADDRESS, "uc", 1024, "100 256 100 8 1");
    let options = format!("--uc {IN_SLOTS} --size 100 --depth 512 --count 400 -o {FILE}");
    let capture = Capture::of_detector(&mut detector, RXE_ADDRESS, &options);
    capture.freeze();
    detector.send(0, 400);
    wait_until("all have landed", || arrivals_and_receives().0 == 400);
    capture.signal(Signal::CONT);
    let counts = json!({"frames": 255, "overruns": 145, "lost": 0});
    let ended = capture.ended().expect(1, "overrun: the device", counts);
    assert!(checked_frames(&ended.file, 100, 0, number_and_slot)
        .into_iter()
        .eq(145..400));
}

/// The signal comes twice, as from `timeout`, while the buffer and the receives are full.
fn a_signal_loses_no_acknowledged_frame() {
    for signal in [Signal::TERM, Signal::HUP] {
        let mut detector = Detector::start(RXE_ADDRESS, "rc", 4096, "9000");
        let options = format!("{NUMBERED} --depth 300 --buffer 50000");
        let capture = Capture::of_detector(&mut detector, RXE_ADDRESS, &options);
        detector.start_sending(0, 100_000);
        wait_until("it is held", || arrivals_and_receives().1 == 0);
        let acknowledged = arrivals_and_receives().0;
        capture.signal(signal);
        capture.signal(signal);
        let ended = capture
            .ended()
            .expect(0, "", json!({"lost": 0, "overruns": 0}));
        let frames = ended.count("frames");
        assert!(
            frames >= acknowledged && ended.file.numbered(FRAME).into_iter().eq(0..frames as u32)
        );
        assert_eq!(ended.file.notes("trailer")[0].1["totals"]["frames"], frames);
    }
}

fn a_full_disk_leaves_a_readable_file_and_right_sums() {
    const SENT: u32 = 400;
    fs::create_dir("/tmp/disk").unwrap();
    run("busybox mount -t tmpfs -o size=100k tmpfs /tmp/disk");
    let mut detector = Detector::start(RXE_ADDRESS, "rc", 4096, "9000");
    let options = format!("{NUMBERED} --depth 512 -o /tmp/disk/cut");
    let capture = Capture::of_detector(&mut detector, RXE_ADDRESS, &options);
    capture.freeze();
    detector.send(0, SENT);
    capture.signal(Signal::CONT);
    let counts = json!({"frames": 11, "overruns": SENT - 11, "lost": 0});
    capture.ended().expect(1, "No space left on device", counts);

    assert!(CaptureFile::at("/tmp/disk/cut")
        .numbered(FRAME)
        .into_iter()
        .eq(0..11));
    let listed = Ended::of(start("ferry dump /tmp/disk/cut")).succeeded();
    assert_eq!(listed.output.lines().count(), 11);
    assert!(listed.errors.contains("cut short"), "{listed:?}");
    run("busybox umount /tmp/disk");
}

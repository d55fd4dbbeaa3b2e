// SPDX-License-Identifier: GPL-2.0

//! `ferry capture`, fed by a libibverbs program that plays a detector. The files are read here
//! from their specification, not with the library that writes them.

use std::fs;
use std::process::Child;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::{kill_process, Pid, Signal};
use serde_json::Value;

use crate::fixture::*;

tests![
    sent_frames_over_rc_at_mtu_1024 on Stock long on Debug,
    sent_frames_over_rc_at_mtu_4096 on Both,
    written_frames_over_uc_through_a_sequence_wrap on Both,
    written_frames_over_rc_in_a_small_ring on Stock,
    with_loss_each_frame_is_right_or_counted on Stock long on Debug,
    a_stalled_output_is_an_overrun on Stock long on Debug,
    a_ring_that_is_overwritten_is_an_overrun on Stock,
    a_full_disk_leaves_a_readable_file on Stock,
];

const FILE: &str = "/tmp/frames.cap";
const FILE_HEADER: &[u8] = b"FERRYCAP\x01\0\0\0\x10\0\x20\0";
const RECORD_HEADER: usize = 32;
const FRAME: usize = 9000;
const NUMBERED: &str = "--size 9000 --sequence-bits 0-31 --first-sequence 0";
const IN_SLOTS: &str = "--slots 256 --slot-bits 0-7 --sequence-bits 8-31";

struct Capture(Child);

impl Capture {
    /// Starts it at `ip`, and joins it and the detector.
    fn of(detector: &mut Detector, ip: &str, options: &str) -> Self {
        let setup = format!("cat >/tmp/registers; echo '{}'", detector.record);
        let mut command = command(&format!("ferry capture --local {ip} --json {options}"));
        let mut child = command.args(["--setup", &setup]).spawn().unwrap();
        let said = [(); 2].map(|()| next_error_line(&mut child));
        assert_eq!(said[1], "capturing\n", "{said:?}");
        let registers: Value =
            serde_json::from_slice(&fs::read("/tmp/registers").unwrap()).unwrap();
        assert!(registers["base"].is_null() || registers["base"] == 0);
        detector.connect(&registers);
        Self(child)
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Checks its exit status and its words. Returns its output, and how many frames it says were
    /// saved, lost and overrun.
    #[track_caller]
    fn ends(self, code: i32, phrase: &str) -> (Vec<u8>, [usize; 3]) {
        let ended = self.0.wait_with_output().unwrap();
        let errors = String::from_utf8_lossy(&ended.stderr);
        assert_eq!(ended.status.code(), Some(code), "{errors}");
        assert!(errors.contains(phrase), "{errors}");
        let line = errors.lines().find(|line| line.starts_with('{'));
        let summary: Value = serde_json::from_str(line.expect(&errors)).unwrap();
        println!("        {summary}");
        assert_eq!(summary["invalid"], 0);
        let counts = ["frames", "lost", "overruns"].map(|name| summary[name].as_u64().unwrap());
        (ended.stdout, counts.map(|count| count as usize))
    }
}

fn take_file() -> Vec<u8> {
    let bytes = fs::read(FILE).unwrap();
    fs::remove_file(FILE).unwrap();
    bytes
}

fn frames_in_file(size: usize) -> usize {
    (fs::metadata(FILE).unwrap().len() as usize - FILE_HEADER.len()) / (RECORD_HEADER + size)
}

/// Checks that each whole record is a frame of `size` bytes as the detector made it, and returns
/// their numbers. The capture's frame 0 is the detector's `first`.
#[track_caller]
fn checked_frames(file: &[u8], size: usize, first: u32, immediate: fn(u32) -> u32) -> Vec<u32> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let mut earliest = (now - Duration::from_secs(600)).as_nanos() as u64;
    let records = file.strip_prefix(FILE_HEADER).expect("the file's header");
    let check = |record: &[u8]| {
        let word = |at: usize| u32::from_le_bytes(record[at..at + 4].try_into().unwrap());
        let (number, time) = (word(8), (u64::from(word(20)) << 32) | u64::from(word(16)));
        let sum = crc32fast::hash(&record[4..]);
        let expected = [sum, size as u32, 0, immediate(first + number), 1];
        assert_eq!([0, 4, 12, 24, 28].map(word), expected, "frame {number}");
        assert!((earliest..now.as_nanos() as u64).contains(&time));
        earliest = time;
        let is_right = record[RECORD_HEADER..] == detector_frame(first + number, size);
        assert!(is_right, "the payload of frame {number}");
        number
    };
    let numbers: Vec<_> = records
        .chunks_exact(RECORD_HEADER + size)
        .map(check)
        .collect();
    assert!(numbers.is_sorted_by(|a, b| a < b));
    numbers
}

fn just_the_number(number: u32) -> u32 {
    number
}

fn number_and_slot(number: u32) -> u32 {
    (number << 8) | (number % 256)
}

fn sent_frames_over_rc(mtu: u32) {
    let count = by_kernel(10_000, 150);
    let mut detector = Detector::start(RXE_ADDRESS, "rc", mtu, "9000");
    // With room to queue them all, so that nothing hangs on the writer's speed.
    let options = format!("{NUMBERED} --depth 64 --buffer 100000000 --count {count} -o {FILE}");
    let capture = Capture::of(&mut detector, RXE_ADDRESS, &options);
    detector.send(0, count);
    assert_eq!(capture.ends(0, "").1, [count as usize, 0, 0]);
    let file = take_file();
    assert_eq!(file.len(), 16 + count as usize * (RECORD_HEADER + FRAME));
    let numbers = checked_frames(&file, FRAME, 0, just_the_number);
    assert!(numbers.into_iter().eq(0..count));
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
    let capture = Capture::of(&mut detector, RXE_ADDRESS, &options);
    // UC has nothing to hold the detector back, and no test may count on the capture's speed.
    for sent in (0..count).step_by(BURST as usize) {
        detector.send(first + sent, BURST);
        wait_until("it keeps up", || frames_in_file(size) >= sent as usize);
    }
    assert_eq!(capture.ends(0, "").1, [count as usize, 0, 0]);
    let numbers = checked_frames(&take_file(), size, first, number_and_slot);
    assert!(numbers.into_iter().eq(0..count));
}

fn written_frames_over_rc_in_a_small_ring() {
    let mut detector = Detector::start(RXE_ADDRESS, "rc", 1024, "3000 4 3001 2 2");
    let options = format!(
        "--slots 4 --stride 3001 --size 3000 --slot-bits 0-1 --sequence-bits 2-31 --count 60 \
         --payload-only -o {FILE}"
    );
    let capture = Capture::of(&mut detector, RXE_ADDRESS, &options);
    detector.send(0, 60);
    assert_eq!(capture.ends(0, "").1, [60, 0, 0]);
    let frames = (0..60).flat_map(|number| detector_frame(number, 3000));
    assert!(take_file().into_iter().eq(frames));
}

fn with_loss_each_frame_is_right_or_counted() {
    const SIZE: usize = 1000;
    const BURST: u32 = 50;
    let count = by_kernel(3000, 300);
    add_spare_link();
    let far = Namespace::at_far_end();
    let mut detector = far.enter(|| Detector::start(FAR_ADDRESS, "uc", 1024, "1000 256 1024 8 1"));
    let options = format!(
        "--uc {IN_SLOTS} --stride 1024 --size {SIZE} --first-sequence 0 --depth 512 -o {FILE}"
    );
    let capture = Capture::of(&mut detector, SPARE_ADDRESS, &options);
    far.enter(|| run("tc qdisc add dev far root netem loss 10%"));
    let saved = || checked_frames(&fs::read(FILE).unwrap(), SIZE, 0, number_and_slot);
    let newest = || {
        let (count, file) = (frames_in_file(SIZE), fs::read(FILE).unwrap());
        let at = FILE_HEADER.len() + count.checked_sub(1)? * (RECORD_HEADER + SIZE) + 8;
        Some(u32::from_le_bytes(file[at..at + 4].try_into().unwrap()))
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

    let (_, [frames, lost, overruns]) = capture.ends(1, "gap");
    assert_eq!((saved().len(), overruns), (frames, 0));
    assert_eq!(frames + lost, count as usize + 1);
    // The link's count also has the odd packet of neighbour discovery.
    let dropped = shown[0]["drops"].as_u64().unwrap() as usize;
    assert!((1..=dropped).contains(&lost), "{lost} of {dropped}");
}

fn a_stalled_output_is_an_overrun() {
    const COUNT: usize = 150;
    let mut detector = Detector::start(RXE_ADDRESS, "rc", 4096, "9000");
    let options = format!("{NUMBERED} --depth 16 --buffer 50000 --count {COUNT}");
    let capture = Capture::of(&mut detector, RXE_ADDRESS, &options);
    // Nobody reads the pipe until the detector is done, which it can only be if it is not held.
    detector.send(0, COUNT as u32);
    let (output, [frames, lost, overruns]) = capture.ends(1, "overrun: the output");
    assert!(frames > 0 && overruns > 0);
    assert_eq!((frames + overruns, lost), (COUNT, 0));
    assert_eq!(
        checked_frames(&output, FRAME, 0, just_the_number).len(),
        frames
    );
}

fn a_ring_that_is_overwritten_is_an_overrun() {
    let mut detector = Detector::start(RXE_ADDRESS, "uc", 1024, "100 256 100 8 1");
    let options = format!("--uc {IN_SLOTS} --size 100 --depth 512 --count 400 -o {FILE}");
    let capture = Capture::of(&mut detector, RXE_ADDRESS, &options);
    capture.signal(Signal::STOP);
    let directory = format!("/proc/{}", capture.0.id());
    wait_until("it has stopped", || state_of(&directory) == Some('T'));
    detector.send(0, 400);
    // The detector is done when its packets have left, and some may not have landed yet.
    sleep_ms(500);
    capture.signal(Signal::CONT);
    let (_, [frames, lost, overruns]) = capture.ends(1, "overrun: the device");
    assert_eq!((frames + overruns, lost), (400, 0));
    let numbers = checked_frames(&take_file(), 100, 0, number_and_slot);
    assert_eq!((numbers.len(), numbers.last()), (frames, Some(&399)));
}

fn a_full_disk_leaves_a_readable_file() {
    const ROOM: usize = 25 * PAGE;
    fs::create_dir("/tmp/disk").unwrap();
    run(&format!(
        "busybox mount -t tmpfs -o size={ROOM} tmpfs /tmp/disk"
    ));
    let mut detector = Detector::start(RXE_ADDRESS, "rc", 4096, "9000");
    let options = format!("{NUMBERED} --depth 16 -o /tmp/disk/cut");
    let capture = Capture::of(&mut detector, RXE_ADDRESS, &options);
    detector.start_sending(0, 30);
    let (_, [frames, ..]) = capture.ends(1, "No space left on device");
    assert_eq!(frames, ROOM / (RECORD_HEADER + FRAME));

    let file = fs::read("/tmp/disk/cut").unwrap();
    let numbers = checked_frames(&file, FRAME, 0, just_the_number);
    assert!(numbers.into_iter().eq(0..frames as u32));
    let listed = Ended::of(start("ferry dump /tmp/disk/cut")).succeeded();
    assert_eq!(listed.output.lines().count(), frames);
    assert!(listed.errors.contains("warning"), "{listed:?}");
    run("busybox umount /tmp/disk");
}

// SPDX-License-Identifier: GPL-2.0

//! What `ferry capture` says when a hand-made device or its link misbehaves.

use std::fs;
use std::ops::Range;

use rustix::process::Signal;
use serde_json::json;

use crate::fixture::*;

tests![
    an_rc_device_that_reboots_breaks_the_run on Stock long on Debug,
    a_packet_that_is_never_resent_is_a_stall on Stock long on Debug,
    a_restart_just_before_the_count_is_a_break on Stock,
    a_frame_that_spans_a_restart_is_partial on Stock,
    a_burst_that_ignores_a_refusal_is_a_stall on Stock,
    what_is_resent_is_no_fault on Stock,
    a_neighbours_faults_fail_only_its_own_run on Stock,
    uc_with_no_sequence_has_an_unknown_loss on Stock,
    a_missing_field_is_refused_at_the_first_frame on Stock,
    a_step_back_is_a_restart_and_a_repeat_a_duplicate on Stock,
    silence_and_plain_writes_fail_with_a_hint on Stock,
    a_frame_that_never_ends_fails_the_run on Stock,
    an_existing_file_is_kept_without_force on Stock,
    no_old_byte_of_a_slot_is_saved on Stock long on Debug,
    a_wrong_mtu_is_named on Stock,
];

const SIZE: usize = 256;
const NUMBERED: &str = "--sequence-bits 31:0";
const RING: &str = "--sequence-bits 31:0 --slots 4 --size 256 --stride 4096";

/// The second life's first 100 frames are dropped, and its counter carries on with no gap.
fn an_rc_device_that_reboots_breaks_the_run() {
    let wire = WirePeer::new();
    for (second_life, saved) in [(250, 250), (30, 100)] {
        let (capture, mut fpga) = Capture::of_fpga(&wire, NUMBERED);
        fpga.send_numbered(0..100, SIZE);
        fpga.reboot();
        fpga.send_numbered(0..second_life, SIZE);
        let counts = json!({"frames": saved, "lost": null, "breaks": 1});
        let ended = capture.end_after(&fpga).expect(1, "restarted", counts);
        let breaks = ended.file.notes("break");
        assert_eq!(
            (breaks[0].0, &breaks[0].1["cause"]),
            (100, &json!("restart"))
        );
        assert_eq!(
            ended.summary["counters"]["port_duplicates"],
            second_life.min(100)
        );
    }
}

fn a_packet_that_is_never_resent_is_a_stall() {
    let wire = WirePeer::new();
    let (mut capture, mut fpga) = Capture::of_fpga(&wire, NUMBERED);
    fpga.send_numbered(0..5, SIZE);
    fpga.lose();
    fpga.send_numbered(6..50, SIZE);
    capture.wait_to_say("out of sequence and stalled");
    let ended = capture
        .end_after(&fpga)
        .expect(1, "PSN 5", json!({"frames": 5, "lost": null}));
    assert_eq!(ended.file.notes("trailer")[0].1["complete"], false);
}

/// The frames reach the count before the port's counters are read.
fn a_restart_just_before_the_count_is_a_break() {
    let wire = WirePeer::new();
    let (capture, mut fpga) = Capture::of_fpga(&wire, &format!("{NUMBERED} --count 21"));
    fpga.send_numbered(0..20, SIZE);
    fpga.reboot();
    fpga.send_numbered(0..21, SIZE);
    let counts = json!({"frames": 21, "lost": null, "breaks": 1});
    let ended = capture.ended().expect(1, "restarted", counts);
    assert_eq!(ended.file.notes("break")[0].0, 20);
}

/// The adapter joins the start of the first life's frame 2 to the end of the second life's.
fn a_frame_that_spans_a_restart_is_partial() {
    let wire = WirePeer::new();
    // Several times, since the port's counts are at times too old to show so short a replay.
    for ring in ["", "--slots 32"].repeat(3) {
        let (capture, mut fpga) =
            Capture::of_fpga(&wire, &format!("{NUMBERED} --mtu 256 --size 512 {ring}"));
        let send_halves = |fpga: &mut Fpga, halves: Range<u32>, life: u8| {
            for (number, is_last) in halves.map(|half| (half / 2, half % 2 == 1)) {
                let (data, value) = ([life; 256], is_last.then_some(number));
                let address = 512 * number as usize + 256 * usize::from(is_last);
                match (ring, is_last) {
                    ("", false) => fpga.packet(SEND_FIRST, &data),
                    ("", true) => fpga.packet(
                        SEND_LAST_WITH_VALUE,
                        &[&number.to_be_bytes()[..], &data].concat(),
                    ),
                    _ => fpga.write(address, &data, value),
                }
            }
        };
        send_halves(&mut fpga, 0..5, 1);
        fpga.reboot();
        send_halves(&mut fpga, 0..6, 2);
        fpga.settle();
        send_halves(&mut fpga, 6..12, 2);
        let counts = json!({"lost": null, "breaks": 1});
        let ended = capture.end_after(&fpga).expect(1, "restarted", counts);
        let numbers = |kind| Vec::from_iter(ended.file.of_kind(kind).iter().map(|it| it.number));
        // Frame 3 is in doubt too if the restart is found only after frame 2 has come.
        let kinds = [numbers("partial"), numbers("frame")];
        assert!(
            kinds == [vec![2], vec![0, 1, 3, 4, 5]] || kinds == [vec![2, 3], vec![0, 1, 4, 5]],
            "{kinds:?} {ended:?}"
        );
        for frame in ended.file.of_kind("frame") {
            assert_eq!(frame.payload, [1 + u8::from(frame.number > 2); 512]);
        }
    }
}

fn a_burst_that_ignores_a_refusal_is_a_stall() {
    let wire = WirePeer::new();
    let (capture, mut fpga) = Capture::of_fpga(&wire, &format!("{NUMBERED} --depth 4"));
    capture.freeze();
    fpga.send_numbered(0..10, SIZE);
    fpga.expected_psn = 4;
    fpga.settle();
    capture.signal(Signal::CONT);
    let counts = json!({"frames": 4, "lost": null});
    capture.end_after(&fpga).expect(1, "stalled", counts);
}

fn what_is_resent_is_no_fault() {
    let wire = WirePeer::new();
    let (capture, mut fpga) = Capture::of_fpga(&wire, NUMBERED);
    fpga.send_numbered(0..30, SIZE);
    fpga.lose();
    fpga.send_numbered(31..35, SIZE);
    fpga.settle();
    fpga.psn = 27;
    fpga.send_numbered(27..50, SIZE);
    let ended = capture
        .end_after(&fpga)
        .expect(0, "", json!({"frames": 50, "lost": 0}));
    assert_eq!(ended.file.notes("trailer")[0].1["complete"], true);
}

fn a_neighbours_faults_fail_only_its_own_run() {
    let wire = WirePeer::new();
    let (clean, mut fpga) =
        Capture::of_fpga(&wire, &format!("{NUMBERED} -o /tmp/clean.cap --force"));
    let (noisy, mut neighbour) = Capture::of_fpga(&wire, NUMBERED);
    fpga.send_numbered(0..25, SIZE);
    neighbour.send_numbered(0..100, SIZE);
    neighbour.reboot();
    neighbour.send_numbered(0..120, SIZE);
    neighbour.settle();
    fpga.send_numbered(25..50, SIZE);
    fpga.settle();
    neighbour.lose();
    neighbour.send_numbered(121..130, SIZE);
    clean
        .end_after(&fpga)
        .expect(0, "another user", json!({"frames": 50, "lost": 0}));
    noisy
        .end_after(&neighbour)
        .expect(1, "restarted", json!({"lost": null}));
}

fn uc_with_no_sequence_has_an_unknown_loss() {
    let wire = WirePeer::new();
    let (capture, mut fpga) = Capture::of_fpga(&wire, "--uc");
    for _ in 0..25 {
        fpga.lose();
        fpga.send(b"frame", None);
    }
    let counts = json!({"frames": 25, "lost": null, "counters": {"missing_packets": 25}});
    capture.end_after(&fpga).expect(1, "unknown", counts);
}

fn a_missing_field_is_refused_at_the_first_frame() {
    let wire = WirePeer::new();
    let in_payload = "--sequence-offset 5 --sequence-width 1";
    for (options, phrase) in [
        (NUMBERED, "--sequence-bits"),
        ("--length-bits 15:0", "--length-bits"),
        (in_payload, "--sequence-offset"),
    ] {
        let (capture, mut fpga) = Capture::of_fpga(&wire, options);
        fpga.send(b"frame", None);
        let ended = capture
            .ended()
            .expect(1, phrase, json!({"frames": 0, "invalid": 1}));
        assert!(
            ended.said.contains("the first frame is refused"),
            "{ended:?}"
        );
    }
}

fn a_step_back_is_a_restart_and_a_repeat_a_duplicate() {
    let wire = WirePeer::new();
    let (capture, mut fpga) = Capture::of_fpga(&wire, &format!("--uc {NUMBERED} --count 40"));
    fpga.send_numbered((0..20).chain(0..20), SIZE);
    let counts = json!({"frames": 40, "lost": null, "lost_at_least": 0, "breaks": 1});
    let ended = capture.ended().expect(1, "restarted", counts);
    assert_eq!(
        ended.file.notes("origin")[1],
        (20, json!({"sequence": 0, "restarts": 1}))
    );

    let (capture, mut fpga) =
        Capture::of_fpga(&wire, &format!("--uc {NUMBERED} --count 20 --settle 60"));
    fpga.send_numbered((0..=7).chain([7, 9, 8]).chain(10..20), SIZE);
    let ended = capture
        .ended()
        .expect(0, "", json!({"lost": 0, "duplicates": 1}));
    assert!(ended.file.numbered(SIZE).into_iter().eq(0..20));
}

fn silence_and_plain_writes_fail_with_a_hint() {
    let wire = WirePeer::new();
    let (capture, _) = Capture::of_fpga(&wire, "--quit-after 0.2");
    capture.ended().expect(
        1,
        "no frame came; check that the device is started",
        json!({"frames": 0}),
    );

    let (mut capture, mut fpga) = Capture::of_fpga(&wire, &format!("{RING} --idle-timeout 0.3"));
    (0..3).for_each(|slot| fpga.write(slot * 4096, &[1; SIZE], None));
    capture.wait_to_say("3 packets came, but no WRITE with an immediate value");
    capture
        .end_after(&fpga)
        .expect(1, "no frame came; 3 packets", json!({"frames": 0}));
}

fn a_frame_that_never_ends_fails_the_run() {
    let wire = WirePeer::new();
    let counts = || json!({"frames": 1, "lost": null});
    let (capture, mut fpga) = Capture::of_fpga(&wire, &format!("--uc {NUMBERED} --size 4096"));
    fpga.send_numbered([0], SIZE);
    fpga.packet(SEND_FIRST, &[1; 1024]);
    capture.end_after(&fpga).expect(1, "in no frame", counts());

    let (capture, mut fpga) = Capture::of_fpga(&wire, &format!("--uc {RING}"));
    fpga.write(0, &[1; SIZE], Some(0));
    fpga.write(4096, &[1; SIZE / 2], None);
    capture.end_after(&fpga).expect(1, "in no frame", counts());
}

fn an_existing_file_is_kept_without_force() {
    let _wire = WirePeer::new();
    let capture =
        |options: &str| Ended::of(start(&format!("ferry capture --quit-after 0.1 {options}")));
    let (peer, failing) = (Fpga::OPTIONS, "--local 203.0.113.1 --setup false");
    for path in ["/tmp/old.cap", "/tmp/parts-000001.cap"] {
        fs::write(path, "beam time").unwrap();
    }
    capture(&format!("{peer} -o /tmp/old.cap")).failed_saying(&["old.cap exists", "--force"]);
    capture(&format!("{failing} -o /tmp/old.cap --force")).failed_saying(&["--setup"]);
    capture(&format!("{peer} -o /tmp/parts.cap --rotate-frames 9"))
        .failed_saying(&["000001.cap exists"]);
    capture(&format!(
        "{failing} -o /tmp/parts.cap --rotate-frames 9 --force"
    ))
    .failed_saying(&["--setup"]);
    for path in ["/tmp/old.cap", "/tmp/parts-000001.cap"] {
        assert_eq!(fs::read(path).unwrap(), b"beam time");
    }
    assert!(!fs::exists("/tmp/parts-000000.cap").unwrap());

    fs::write("/tmp/parts-250607.cap", "beam time").unwrap();
    capture(&format!(
        "{peer} -o /tmp/parts.cap --rotate-frames 9 --force"
    ))
    .failed_saying(&["no frame came"]);
    let left = ["/tmp/parts-000001.cap", "/tmp/parts-250607.cap"].map(fs::exists);
    assert_eq!(left.map(Result::unwrap), [false, true]);

    capture(&format!("{peer} -o /tmp/old.cap --force")).failed_saying(&["no frame came"]);
    assert_eq!(CaptureFile::at("/tmp/old.cap").notes("trailer").len(), 1);
    let running = Capture::start(&mut command(&format!(
        "ferry capture {peer} -o {CAPTURE_FILE}"
    )));
    capture(&format!("{peer} -o {CAPTURE_FILE} --force")).failed_saying(&["another capture"]);
    running.signal(Signal::TERM);
    running.ended();
}

fn no_old_byte_of_a_slot_is_saved() {
    let wire = WirePeer::new();
    let payloads = |ended: &Captured, kind| {
        Vec::from_iter(
            ended
                .file
                .of_kind(kind)
                .iter()
                .map(|frame| frame.payload.to_vec()),
        )
    };
    let first_lap = |fpga: &mut Fpga| {
        for number in 0..4 {
            fpga.write(number * 4096, &[b'O'; SIZE], Some(number as u32));
            fpga.settle();
        }
    };
    let (capture, mut fpga) = Capture::of_fpga(&wire, RING);
    first_lap(&mut fpga);
    fpga.write(0, &[b'n'; 64], Some(4));
    let ended = capture.end_after(&fpga).expect(0, "", json!({"frames": 5}));
    assert_eq!(payloads(&ended, "frame")[4], [b'n'; 64]);

    // Frame 4 lacks its first half. Frame 5 has only that, and frame 9 in its slot only the second.
    let (capture, mut fpga) = Capture::of_fpga(&wire, &format!("--uc {RING}"));
    first_lap(&mut fpga);
    fpga.write(128, &[b'n'; 128], Some(4));
    fpga.write(4096, &[b'O'; 128], None);
    for number in 6..9 {
        fpga.settle();
        fpga.write(number % 4 * 4096, &[b'w'; SIZE], Some(number as u32));
    }
    fpga.write(4096 + 128, &[b'n'; 128], Some(9));
    let ended = capture.end_after(&fpga).expect(
        1,
        "partial",
        json!({"frames": 7, "lost": 1, "partial": 2}),
    );
    for payload in payloads(&ended, "partial") {
        assert!(
            payload[..128] == [0; 128] && payload[132..252] == [b'n'; 120],
            "{payload:?}"
        );
    }
}

fn a_wrong_mtu_is_named() {
    let wire = WirePeer::new();
    let (capture, mut fpga) = Capture::of_fpga(&wire, "--mtu 1024 --size 4096");
    fpga.packet(SEND_FIRST, &[0; 512]);
    capture
        .ended()
        .expect(1, "the MTU here is 1024", json!({"lost": null}));

    let (capture, mut fpga) = Capture::of_fpga(&wire, "--mtu 256 --slots 4 --slot-bits 1:0");
    fpga.write(0, &[0; 1024], Some(0));
    capture
        .ended()
        .expect(1, "the MTU here is 256", json!({"lost": null}));

    let (capture, mut fpga) = Capture::of_fpga(&wire, "--uc --mtu 256 --quit-after 1");
    fpga.send(&[0; 1024], None);
    capture
        .ended()
        .expect(1, "MTU, which is 256 here", json!({"frames": 0}));
}

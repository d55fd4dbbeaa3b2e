// SPDX-License-Identifier: GPL-2.0

//! What a long run of `ferry capture` needs: reboots, hooks, rotation and the devices' layouts.

use std::fs::{self, File};
use std::io::Read;

use rustix::process::Signal;
use serde_json::{json, Value};

use crate::fixture::*;

tests![
    keep_sets_a_device_up_again_after_each_kind_of_break on Stock long on Debug,
    start_and_stop_run_while_it_records on Stock,
    a_hang_up_is_ignored_under_nohup_and_a_second_signal_insists on Stock,
    one_modules_failure_ends_the_run on Stock,
    rotation_loses_nothing on Stock,
    a_file_explains_itself_and_can_be_salvaged on Stock,
    a_counter_in_the_payload_and_a_length_in_the_value on Stock,
    a_progress_line_on_a_terminal on Stock,
];

const SIZE: usize = 256;

fn lines_of(path: &str) -> Vec<String> {
    fs::read_to_string(path)
        .unwrap_or_default()
        .lines()
        .map(Into::into)
        .collect()
}

/// The set-up script fails once, as while a device boots.
fn keep_sets_a_device_up_again_after_each_kind_of_break() {
    let wire = WirePeer::new();
    let setup = format!(
        "cat >>/tmp/setups; [ $(wc -l </tmp/setups) != 2 ] && echo '{}'",
        Fpga::RECORD
    );
    let line = format!(
        "ferry capture --local {SPARE_ADDRESS} --keep --idle-timeout 6 --sequence-bits 31:0 \
         --slots 64 --size {SIZE} -o {CAPTURE_FILE} --start echo>>/tmp/starts"
    );
    let mut capture = Capture::start(command(&line).args(["--setup", &setup]));
    let record = capture.records[0].clone();
    let write = |fpga: &mut Fpga, count| {
        for number in 0..count {
            fpga.write(
                number as usize * SIZE,
                &detector_frame(number, SIZE),
                Some(number),
            );
        }
    };
    let mut fpga = Fpga::new(&wire, &record, true);
    for (index, cause) in ["restart", "stall", "failure", "silence"]
        .into_iter()
        .enumerate()
    {
        write(&mut fpga, 20);
        fpga.settle();
        match cause {
            "restart" => fpga.psn = 0,
            "stall" => fpga.lose(),
            "failure" => fpga.write(1 << 20, b"outside", None),
            _ => {}
        }
        write(&mut fpga, if index < 2 { 18 } else { 0 });
        capture.wait_to_say("capturing again");
        wait_until("it is started again", || {
            lines_of("/tmp/starts").len() == index + 2
        });
        fpga = Fpga::new(&wire, &record, true);
    }
    write(&mut fpga, 20);
    let counts = json!({"frames": 100, "breaks": 4, "lost": null, "lost_at_least": 0});
    let ended = capture.end_after(&fpga).expect(1, "trying again", counts);
    assert!(ended
        .file
        .numbered(SIZE)
        .into_iter()
        .eq((0..100).map(|number| number % 20)));
    let breaks = ended
        .file
        .notes("break")
        .into_iter()
        .map(|(at, why)| json!([at, why["cause"]]));
    let expected = json!([
        [20, "restart"],
        [40, "stall"],
        [60, "failure"],
        [80, "silence"]
    ]);
    assert_eq!(Value::from_iter(breaks), expected);
    for line in lines_of("/tmp/setups") {
        let again: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(
            [&again["qpn"], &again["rkey"]],
            [&record["qpn"], &record["rkey"]]
        );
    }
}

fn start_and_stop_run_while_it_records() {
    let wire = WirePeer::new();
    let with_hooks = |start: &str, stop: &str| {
        let line = format!(
            "ferry capture {} --size 1024 --sequence-bits 31:0",
            Fpga::OPTIONS
        );
        Capture::start(command(&line).args(["--start", start, "--stop", stop]))
    };
    let stop = "echo stopping; until [ -e /tmp/stopped ]; do sleep 0.1; done";
    let mut capture = with_hooks("echo started", stop);
    let mut fpga = Fpga::new(&wire, &capture.records[0], true);
    capture.wait_to_say("started");
    fpga.send_numbered(0..10, SIZE);
    capture.signal(Signal::INT);
    capture.wait_to_say("stopping");
    fpga.send_numbered(10..20, SIZE);
    fpga.settle();
    fs::write("/tmp/stopped", "").unwrap();
    // The capture went to standard output, and the commands' words did not.
    let ended = capture.ended().expect(0, "", json!({"frames": 20}));
    assert!(ended.file.numbered(SIZE).into_iter().eq(0..20));

    let ended = with_hooks("exit 3", "exit 4").ended();
    let ended = ended.expect(1, "--start command failed (exit status: 3)", json!({}));
    ended.expect(1, "--stop command failed (exit status: 4)", json!({}));
}

fn a_hang_up_is_ignored_under_nohup_and_a_second_signal_insists() {
    let wire = WirePeer::new();
    let line = format!(
        "nohup ferry capture {} --size 1024 -o {CAPTURE_FILE}",
        Fpga::OPTIONS
    );
    let stop = "echo stopping; exec sleep 600 >&- 2>&-";
    let mut capture = Capture::start(command(&line).args(["--stop", stop]));
    capture.signal(Signal::HUP);
    let mut fpga = Fpga::new(&wire, &capture.records[0], true);
    fpga.send_numbered(0..3, SIZE);
    fpga.settle();
    while rustix::io::ioctl_fionread(capture.process.stderr.as_ref().unwrap()) != Ok(0) {
        let line = next_error_line(&mut capture.process);
        assert!(line.contains("no frame has come yet"), "{line}");
    }
    capture.signal(Signal::TERM);
    capture.wait_to_say("stopping");
    sleep_ms(1100);
    capture.signal(Signal::TERM);
    capture
        .ended()
        .expect(1, "a second signal", json!({"frames": 3}));
}

fn one_modules_failure_ends_the_run() {
    let wire = WirePeer::new();
    fs::write("/tmp/two.toml", "[module.east]\n[module.west]\n").unwrap();
    let line = format!(
        "ferry capture --config /tmp/two.toml {} --size 1024 --sequence-bits 31:0 -o /tmp/two.cap",
        Fpga::OPTIONS
    );
    let capture = Capture::start(&mut command(&line));
    Fpga::new(&wire, &capture.records[1], true).send(b"no value", None);
    let phrase = "west: the first frame is refused";
    capture.ended().expect(1, phrase, json!({"invalid": 1}));
}

fn rotation_loses_nothing() {
    let wire = WirePeer::new();
    let name = |part| format!("/tmp/part-{part:06}.cap");
    for (option, counts) in [
        ("--rotate-frames 40", &[40, 40, 20][..]),
        ("--rotate-size 20k", &[]),
        ("--rotate-time 0.05", &[]),
    ] {
        let options = format!("--sequence-bits 31:0 --count 100 -o /tmp/part.cap --force {option}");
        let (capture, mut fpga) = Capture::of_fpga(&wire, &options);
        fpga.send_numbered(0..50, SIZE);
        if option.contains("time") {
            wait_until("an idle file is ended", || {
                !CaptureFile::at(&name(0)).notes("trailer").is_empty()
            });
        }
        fpga.send_numbered(50..100, SIZE);
        capture.ended().expect(0, "", json!({"frames": 100}));

        let names: Vec<_> = (0..100)
            .map(name)
            .filter(|name| fs::exists(name).unwrap())
            .collect();
        let files: Vec<_> = names.iter().map(|name| CaptureFile::at(name)).collect();
        let frames: Vec<_> = files.iter().map(|file| file.numbered(SIZE)).collect();
        assert!(files.len() > 1 && frames.concat().into_iter().eq(0..100));
        assert!(counts.is_empty() || frames.iter().map(Vec::len).eq(counts.iter().copied()));
        for (part, file) in files.iter().enumerate() {
            let (description, trailer) =
                (&file.notes("description")[0].1, &file.notes("trailer")[0].1);
            let facts = json!([description["part"], trailer["frames"], trailer["last"]]);
            assert_eq!(
                facts,
                json!([part, frames[part].len(), part + 1 == files.len()])
            );
            assert!(!option.contains("size") || file.0.len() <= 20 << 10);
        }

        let listed = Ended::of(start(&format!("ferry dump {}", names.join(" ")))).succeeded();
        assert_eq!((listed.output.lines().count(), &*listed.errors), (100, ""));
        let mut joined = start("ferry dump");
        feed(
            &mut joined,
            &files
                .iter()
                .flat_map(|file| file.0.clone())
                .collect::<Vec<_>>(),
        );
        assert_eq!(Ended::of(joined).succeeded().output, listed.output);
        let rest = Ended::of(start(&format!("ferry dump {}", names[1]))).succeeded();
        assert!(rest.errors.contains("missing before part 1"), "{rest:?}");
    }
}

fn a_file_explains_itself_and_can_be_salvaged() {
    let wire = WirePeer::new();
    let options = "--uc --sequence-bits [31:0] --count 10 --meta note=a=\u{1b}[2J --meta Beam=7";
    let (capture, mut fpga) = Capture::of_fpga(&wire, options);
    let qpn = capture.records[0]["qpn"].clone();
    fpga.send_numbered((0..4).chain(6..10), SIZE);
    let mut file = capture
        .ended()
        .expect(1, "", json!({"lost": 2, "gaps": 1}))
        .file;
    let kinds: Vec<_> = file.records().iter().map(|record| record.kind).collect();
    assert_eq!(
        kinds,
        [
            &["description", "origin"][..],
            &["frame"; 4],
            &["gap"],
            &["frame"; 4],
            &["trailer"]
        ]
        .concat()
    );
    assert_eq!(
        file.notes("gap"),
        [(4, json!({"lost": 2, "overruns": 0, "invalid": 0}))]
    );
    let about = &file.notes("description")[0].1;
    assert_eq!(about["meta"], json!({"note": "a=\u{1b}[2J", "Beam": "7"}));
    let facts = json!([
        about["settings"]["sequence_bits"],
        about["host"]["qpn"],
        about["device"]["ip"]
    ]);
    assert_eq!(facts, json!(["31:0", qpn, FAR_ADDRESS]));
    assert!(about["start_ns"].as_u64().unwrap() < file.of_kind("frame")[0].time_ns);

    let dump = |bytes: &[u8], options: &str| {
        fs::write(CAPTURE_FILE, bytes).unwrap();
        Ended::of(start(&format!("ferry dump {CAPTURE_FILE} {options}")))
    };
    let all = dump(&file.0, "--all").succeeded().output;
    assert!(
        all.lines().count() == kinds.len() && !all.contains('\u{1b}'),
        "{all}"
    );
    assert!(dump(&file.0, "")
        .succeeded()
        .errors
        .contains("frames are missing"));
    let old = dump(
        &fs::read("/src/samples/python/tests/version-1.cap").unwrap(),
        "",
    )
    .succeeded();
    assert_eq!(old.output.lines().count(), 9);
    assert!(old.errors.contains("frames are missing"), "{old:?}");
    let offset_of = |index: usize| {
        file.records()[index].payload.as_ptr() as usize - file.0.as_ptr() as usize - 40
    };
    let (second_frame, trailer) = (offset_of(3), offset_of(kinds.len() - 1));
    assert!(dump(&file.0[..trailer], "")
        .succeeded()
        .errors
        .contains("cut short"));

    file.0[second_frame + 13] ^= 1;
    dump(&file.0, "").failed_saying(&["damaged", "--salvage"]);
    let salvaged = dump(&file.0, "--salvage");
    assert_eq!(salvaged.output.lines().count(), 7);
    salvaged.failed_saying(&[&format!(
        "skipped 296 damaged bytes from byte {second_frame} on"
    )]);
}

fn a_counter_in_the_payload_and_a_length_in_the_value() {
    let wire = WirePeer::new();
    for (order, ring) in [("big", ""), ("LE", "--slots 16 --slot-bits 3:0")] {
        let options = format!(
            "--uc --sequence-offset 2 --sequence-width 3 --sequence-order {order} --sequence-bits 19:0 \
             --length-bits 31:16 --count 6 {ring}"
        );
        let (capture, mut fpga) = Capture::of_fpga(&wire, &options);
        let mut sent = Vec::new();
        for number in [0, 1, 2, 4, 5] {
            let mut frame = vec![number as u8; 21 + 50 * number];
            let counter = ((0xffffe + number as u32) & 0xfffff) | 0xa00000;
            frame[2..5].copy_from_slice(&counter.to_be_bytes()[1..]);
            if order == "LE" {
                frame[2..5].reverse();
            }
            let value = Some(((frame.len() << 16) | number) as u32);
            sent.push((number as u64, frame.clone()));
            frame.resize(frame.len().next_multiple_of(64), 0xee);
            match ring {
                "" => fpga.send(&frame, value),
                _ => fpga.write(number * 1024, &frame, value),
            }
        }
        let ended = capture
            .ended()
            .expect(1, "from frame 3", json!({"frames": 5, "lost": 1}));
        let saved = ended
            .file
            .of_kind("frame")
            .into_iter()
            .map(|frame| (frame.number, frame.payload.to_vec()));
        assert!(saved.eq(sent));
    }
}

fn a_progress_line_on_a_terminal() {
    let wire = WirePeer::new();
    let (mut screen, terminal) = pseudo_terminal();
    let line = format!(
        "ferry capture {} --size 1024 --sequence-bits 31:0 -o /tmp/shown.cap",
        Fpga::OPTIONS
    );
    let mut child = command(&line)
        .stderr(terminal)
        .env("TERM", "xterm")
        .spawn()
        .unwrap();
    let mut shown = String::new();
    let mut wait_for = |screen: &mut File, phrase: &str| {
        while !shown.contains(phrase) {
            let mut bytes = [0; 4096];
            let length = screen.read(&mut bytes).expect(&shown);
            shown += &String::from_utf8_lossy(&bytes[..length]);
        }
        shown.clone()
    };
    let record = wait_for(&mut screen, "capturing");
    let record = serde_json::from_str(record.lines().next().unwrap()).unwrap();
    Fpga::new(&wire, &record, true).send_numbered([0, 1, 5], SIZE);
    wait_for(&mut screen, "B/s, 3 frames, 3 missing, buffer 0%, ");
    wait_for(&mut screen, "iB free");
    child.kill().unwrap();
    child.wait().unwrap();
}

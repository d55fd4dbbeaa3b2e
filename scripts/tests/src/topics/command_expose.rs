// SPDX-License-Identifier: GPL-2.0

//! `ferry qp --expose`.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command};

use rustix::process::{kill_process, Pid, Signal};
use serde_json::{json, Value};

use crate::fixture::*;

tests![
    a_verbs_program_fills_it on Stock,
    a_signal_or_a_failure_saves_it on Stock,
    quit_after_waits_for_plain_writes on Stock,
    its_record_is_all_that_read_and_write_need on Stock,
    what_cannot_be_saved_is_refused_first on Stock,
];

const SAVED: &str = "region";

/// Starts it, and returns it with its record once the peer may begin.
fn exposing(command: &mut Command) -> (Child, Value) {
    let mut child = command.args(["--save", SAVED]).spawn().unwrap();
    let line = next_error_line(&mut child);
    let record = serde_json::from_str(&line).expect(&line);
    assert_eq!(next_error_line(&mut child), "exposing\n");
    (child, record)
}

fn to_fpga(options: &str) -> (Child, Value) {
    exposing(&mut command(&format!(
        "ferry qp {} {options}",
        Fpga::OPTIONS
    )))
}

fn take_saved() -> Vec<u8> {
    let bytes = fs::read(SAVED).unwrap();
    fs::remove_file(SAVED).unwrap();
    bytes
}

fn a_verbs_program_fills_it() {
    enter_scratch_directory();
    // --quit-after counts from the end of the input, so it cannot come early.
    for (transport, options, access) in [
        ("rc", "--quit-after 0.1 --base 0x12345", "read,write,atomic"),
        ("uc", "--count 4 --uc", "write"),
    ] {
        let mut detector = Detector::start(RXE_ADDRESS, transport, 1024, "4096 4 4096 2 3");
        let setup = format!("echo '{}'", detector.record);
        let line = format!("ferry qp --local {RXE_ADDRESS} --expose 16k {options} --setup");
        let (child, record) = exposing(command(&line).arg(setup));
        let offer = json!([record["length"], record["access"]]);
        assert_eq!(offer, json!([16384, access]));
        detector.connect(&record);
        detector.send(0, 4);
        Ended::of(child).succeeded();
        let frames = [0, 1, 2, 3].map(|number| detector_frame(number, 4096));
        assert!(take_saved() == frames.concat());
    }
}

fn a_signal_or_a_failure_saves_it() {
    enter_scratch_directory();
    let wire = WirePeer::new();
    fs::write("first", "abcdefgh").unwrap();
    for (signal, options, code, phrase) in [
        (Some(Signal::INT), "", 0, "saved 10 bytes"),
        (Some(Signal::TERM), "--force", 0, "saved 10 bytes"),
        (Some(Signal::HUP), "--recv-only", 0, "saved 10 bytes"),
        (Some(Signal::TERM), "--count 1", 1, "only 0 of 1"),
        (None, "", 1, "not granted"),
    ] {
        if options == "--force" {
            fs::write(SAVED, [1; 100]).unwrap();
        }
        let (child, record) = to_fpga(&format!("--expose 10 --load first {options}"));
        let mut fpga = Fpga::new(&wire, &record, true);
        fpga.write(2, b"1234", None);
        assert_eq!(wire.next().body[0], ACK);
        match signal {
            Some(signal) => kill_process(Pid::from_child(&child), signal).unwrap(),
            None => fpga.write(8, b"past", None),
        }
        let ended = Ended::of(child);
        assert!(
            ended.code == Some(code) && ended.errors.contains(phrase),
            "{ended:?}"
        );
        assert_eq!(take_saved(), b"ab1234gh\0\0");
    }

    let (child, _) = to_fpga("--expose 8 --load first --quit-after 0.1");
    Ended::of(child).failed_saying(&["nothing came"]);
    assert_eq!(take_saved(), b"abcdefgh");
}

fn quit_after_waits_for_plain_writes() {
    enter_scratch_directory();
    const QUIET: Duration = Duration::from_secs(1);
    const WORDS: u32 = 50;
    let wire = WirePeer::new();
    for transport in ["", "--uc"] {
        let (mut child, record) = to_fpga(&format!("--expose 200 --quit-after 1 {transport}"));
        let mut fpga = Fpga::new(&wire, &record, transport.is_empty());
        let (mut last, mut longest_pause) = (Instant::now(), Duration::ZERO);
        for word in 0..WORDS {
            let before = Instant::now();
            fpga.write(4 * word as usize, &word.to_le_bytes(), None);
            longest_pause = longest_pause.max(last.elapsed());
            last = before;
            drop(child.stdin.take());
            sleep_ms(40);
        }
        Ended::of(child).succeeded();
        let all: Vec<_> = (0..WORDS).flat_map(u32::to_le_bytes).collect();
        // On a loaded machine the device may really fall silent for that long.
        assert!(take_saved() == all || longest_pause > QUIET / 2);
    }
}

/// Joins `ferry WORDS` to a new region, each by the line that the other prints.
fn against_region(options: &str, words: &str, input: &[u8]) -> (Ended, Child) {
    let mut server = start(&format!(
        "ferry qp --local {RXE_ADDRESS} --save {SAVED} --force {options}"
    ));
    let mut client = start(&format!("ferry {words} --local {RXE_ADDRESS}"));
    let offer = next_error_line(&mut server);
    // Its input stays open, so that it outlives the client's wait for the last acknowledgement.
    let input_of_server = server.stdin.as_mut().unwrap();
    write!(input_of_server, "{}", next_error_line(&mut client)).unwrap();
    assert_eq!(next_error_line(&mut server), "exposing\n");
    feed(&mut client, &[offer.as_bytes(), input].concat());
    (Ended::of(client), server)
}

fn its_record_is_all_that_read_and_write_need() {
    enter_scratch_directory();
    let stop = |server: Child| {
        kill_process(Pid::from_child(&server), Signal::TERM).unwrap();
        Ended::of(server)
    };
    // The last piece is a whole one, and must carry the value.
    let data = pattern(4, 128 << 10);
    let region = "--expose 128k --base 0x7000000000000100";
    let (client, server) =
        against_region(&format!("{region} --count 1"), "write --immediate 9", &data);
    client.succeeded();
    let errors = Ended::of(server).succeeded().errors;
    assert!(errors.contains("immediate value 0x9"), "{errors}");
    assert!(fs::read(SAVED).unwrap() == data);

    let region = format!("{region} --load {SAVED}");
    let (client, server) = against_region(&region, "read --addr +8 -o rest", b"");
    client.succeeded();
    stop(server).succeeded();
    assert!(fs::read("rest").unwrap() == data[8..]);

    fs::write("past", "write +0 1\nwrite +131070 1\n").unwrap();
    for (options, words, phrase) in [
        ("", "write --script past", "line 2: cannot WRITE"),
        ("", "read --addr 0", "131072 bytes from 0x7000000000000100"),
        ("--access READ,atomic", "write --value 1", "does not allow"),
    ] {
        let (client, server) = against_region(&format!("{region} {options}"), words, b"");
        client.failed_saying(&[phrase]);
        stop(server).failed_saying(&["nothing came"]);
        assert!(fs::read(SAVED).unwrap() == data);
    }
}

fn what_cannot_be_saved_is_refused_first() {
    enter_scratch_directory();
    fs::write("kept", "precious").unwrap();
    fs::create_dir("small").unwrap();
    run("busybox mount -t tmpfs -o size=64k none small");
    let expose = |options: &str| {
        let mut ferry = command(&format!(
            "ferry qp --local {RXE_ADDRESS} --expose {options}"
        ));
        Ended::of(ferry.args(["--setup", ">set-up; false"]).spawn().unwrap())
    };
    let without_room = expose("1M --save small/region");
    run("busybox umount small");
    without_room.failed_saying(&["no room"]);
    for (options, phrase) in [
        ("4k", "give --save"),
        ("4k --save kept", "--force"),
        ("4k --save nothing/region", "cannot create"),
        ("2G --save /dev/null", "1 GiB"),
        ("7 --save /dev/null --load kept", "more than the 7 bytes"),
        (
            "4k --save /dev/null --uc --access read,write",
            "UC has no READ",
        ),
        ("4k --save /dev/null --base 0xffffffffffffff00", "2^64"),
    ] {
        expose(options).failed_saying(&[phrase]);
    }
    assert!(!Path::new("set-up").exists());
    expose("4k --save kept --force").failed_saying(&["--setup"]);
    assert_eq!(fs::read("kept").unwrap(), b"precious");
}

// SPDX-License-Identifier: GPL-2.0

//! `ferry read` and `ferry write`.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Stdio};

use ferry::{Listener, Rights};
use serde_json::Value;

use crate::fixture::*;

tests![
    perftest_is_read_written_and_added_to on Stock,
    each_word_is_one_operation_of_its_size on Stock,
    a_failure_says_how_far_it_came on Stock,
    uc_only_writes on Stock,
    a_script_by_address per Provider on Stock,
    a_wrong_key_by_address_is_a_failure per Provider on Stock,
    what_is_bound_to_fail_touches_no_device on Stock,
    an_older_file_outlives_a_failed_setup on Stock,
];

const READ_REQUEST: u8 = 0x0c;
const UC: u8 = 0x20;

fn record_of(child: &mut Child) -> Value {
    let line = next_error_line(child);
    serde_json::from_str(&line).expect(&line)
}

/// Runs `ferry WORDS` against `program`, whose memory starts as `before`.
fn with_perftest(
    program: &str,
    before: &[u8],
    words: &str,
    input: &[u8],
) -> (PerftestTarget, Ended) {
    let mut target = PerftestTarget::start(program);
    let mut child = start(&format!("ferry {words} --local {RXE_ADDRESS}"));
    let record = target.connect(&record_of(&mut child));
    target.set(0, before);
    feed(
        &mut child,
        &[format!("{record}\n").as_bytes(), input].concat(),
    );
    (target, Ended::of(child))
}

fn perftest_is_read_written_and_added_to() {
    enter_scratch_directory();
    // More than one window, and no multiple of a piece.
    const LENGTH: usize = (3 << 20) + 5;
    let data = pattern(1, LENGTH);
    let words = format!("read --addr +3 --length {} -o copy", LENGTH - 3);
    let (_, ended) = with_perftest("ib_read_bw -s 4194304", &data, &words, b"");
    ended.succeeded();
    assert!(fs::read("copy").unwrap() == data[3..]);

    let before = vec![7; LENGTH];
    let words = "write --addr +1 --size 50000";
    let (target, ended) = with_perftest("ib_write_bw -s 4194304", &before, words, &data[3..]);
    ended.succeeded();
    assert!(target.get(0, LENGTH) == [&[7], &data[3..], &[7, 7]].concat());
    drop(target);

    let script = b"fetch-add +0 5\nfetch-add +0 -2\ncompare-swap +0 43 0x1_0000_0000\n\
                   compare-swap +0 43 1\nfetch-add +0 1\n";
    let before = 40u64.to_ne_bytes();
    let (target, ended) = with_perftest("ib_atomic_bw", &before, "write --script -", script);
    let shown = [40, 45, 43, 1u64 << 32].map(|word| format!("{:#x}: {word:#018x}\n", target.base));
    assert_eq!(ended.output, shown.concat());
    ended.failed_saying(&["standard input, line 4", "stored nothing"]);
    assert_eq!(target.get(0, 8), (1u64 << 32).to_ne_bytes());
}

/// A command whose peer is the `WirePeer`, and its queue pair number.
fn facing_the_wire(words: &str) -> (Child, u32) {
    let peer = Fpga::OPTIONS;
    let mut child = start(&format!(
        "ferry {words} {peer} --local-send-psn 0 --ack-timeout 0 --rkey 0x77"
    ));
    let qpn = record_of(&mut child)["qpn"].as_u64().unwrap();
    (child, qpn as u32)
}

/// What follows the transport header of a READ or a WRITE.
fn request(address: u64, length: u32, data: &[u8]) -> Vec<u8> {
    let (rkey, length) = (0x77u32.to_be_bytes(), length.to_be_bytes());
    [&address.to_be_bytes()[..], &rkey, &length, data].concat()
}

fn each_word_is_one_operation_of_its_size() {
    enter_scratch_directory();
    let device = WirePeer::new();
    let script = "\u{feff}# A comment\r\n\r\nWRITE 0x10 0xDEADBEEF 1\r\nread +4 2 # two\r\n\
                  bits 16\r\nendian big\r\nwrite 0x22 0x1234\r\nread 0x22\r\n\
                  bits 8\r\nwrite 0x31 0xab";
    fs::write("script", script).unwrap();
    let (child, qpn) = facing_the_wire("write --script script --addr 0x100");
    let expected: [(u8, u64, &[u8]); 7] = [
        (WRITE_ONLY, 0x10, &[0xef, 0xbe, 0xad, 0xde]),
        (WRITE_ONLY, 0x14, &[1, 0, 0, 0]),
        (READ_REQUEST, 0x104, &[1, 2, 3, 4]),
        (READ_REQUEST, 0x108, &[5, 0, 0, 0]),
        (WRITE_ONLY, 0x22, &[0x12, 0x34]),
        (READ_REQUEST, 0x22, &[0, 6]),
        (WRITE_ONLY, 0x31, &[0xab]),
    ];
    for ((opcode, address, data), psn) in expected.into_iter().zip(0..) {
        let (answer, written, read) = match opcode {
            WRITE_ONLY => (ACKNOWLEDGE, data, &[][..]),
            _ => (READ_RESPONSE_ONLY, &[][..], data),
        };
        let (packet, body) = (device.next(), request(address, data.len() as u32, written));
        assert_eq!(
            (packet.opcode, packet.psn, packet.body),
            (opcode, psn, body)
        );
        assert_eq!(device.next_within(Duration::from_millis(20)), None);
        device.send_to(qpn, answer, psn, &[&[ACK, 0, 0, 1], read].concat());
    }
    assert_eq!(
        Ended::of(child).succeeded().output,
        "0x00000104: 0x04030201\n0x00000108: 0x00000005\n0x00000022: 0x0006\n"
    );
}

fn a_failure_says_how_far_it_came() {
    enter_scratch_directory();
    let device = WirePeer::new();
    let data = pattern(2, 1000);
    fs::write("data", &data).unwrap();
    for (words, name) in [
        ("write -i data", "WRITE"),
        ("read --length 1000 -o part", "READ"),
    ] {
        let (child, qpn) = facing_the_wire(&format!("{words} --addr 0x1000 --size 256"));
        // All are under way before the first is answered.
        for psn in 0..4 {
            assert_eq!(device.next().psn, psn);
        }
        for (piece, psn) in data.chunks(256).zip(0..2) {
            match name {
                "WRITE" => device.send_to(qpn, ACKNOWLEDGE, psn, &[ACK, 0, 0, 1]),
                _ => device.send_to(
                    qpn,
                    READ_RESPONSE_ONLY,
                    psn,
                    &[&[ACK, 0, 0, 1], piece].concat(),
                ),
            }
        }
        device.send_to(qpn, ACKNOWLEDGE, 2, &[NAK_ACCESS, 0, 0, 1]);
        let failure = format!("{name} at 0x1200 with rkey 0x77 failed after 512 of 1000 bytes");
        Ended::of(child).failed_saying(&[&failure, "not granted"]);
    }
    assert_eq!(fs::read("part").unwrap(), data[..512]);
}

fn uc_only_writes() {
    let device = WirePeer::new();
    let (child, _) = facing_the_wire("write --uc --addr 8 --value 0x0a0b0c0d");
    let packet = device.next();
    assert_eq!(packet.opcode, UC | WRITE_ONLY);
    assert_eq!(packet.body, request(8, 4, &[13, 12, 11, 10]));
    let errors = Ended::of(child).succeeded().errors;
    assert!(errors.contains("UC does not tell"), "{errors}");
}

/// Runs `ferry write --script -` against a listener's region, and returns what that then holds.
fn by_address(
    provider: Provider,
    options: &str,
    script: impl FnOnce(u32) -> String,
) -> (Ended, Vec<u8>) {
    const SIZE: usize = 2 << 20;
    let listener = Listener::bind((provider.ip(), 0)).unwrap();
    let at = listener.local_addr().unwrap();
    let memory = ferry::Memory::new(SIZE).unwrap();
    // On iWARP that is the only base.
    let base = memory.address();
    let mut child = start(&format!(
        "ferry write {at} --script - --addr {base} {options}"
    ));
    let (connection, _) = listener.accept().unwrap();
    let rights = Rights::REMOTE_READ | Rights::REMOTE_WRITE;
    let region = connection
        .register(&memory, .., rights, Some(base))
        .unwrap();
    let rkey = region.remote().rkey;
    feed(
        &mut child,
        format!("rkey {rkey}\n{}", script(rkey)).as_bytes(),
    );
    let ended = Ended::of(child);
    if ended.code == Some(0) {
        assert_eq!(connection.recv(&mut [0]).unwrap(), 0, "an orderly end");
    }
    let mut bytes = vec![0; SIZE];
    region.read(0, &mut bytes);
    (ended, bytes)
}

fn a_script_by_address(provider: Provider) {
    enter_scratch_directory();
    let mut data = pattern(3, 1_500_001);
    fs::write("the data", &data).unwrap();
    let script = "load +0 'the data'\nwrite +4 0x64636261\nsleep 1ms\n\
                  save +0 1500001 back\nread +4\n";
    data[4..8].copy_from_slice(b"abcd");
    let local = format!("--local dummy-{} --raw --force", provider.name());
    for options in ["--force", &local] {
        let (ended, region) = by_address(provider, options, |_| script.into());
        assert!(ended.succeeded().output.ends_with("4: 0x64636261\n"));
        assert!(region[..data.len()] == data && fs::read("back").unwrap() == data);
    }
}

/// On iWARP the WRITE itself completes with success.
fn a_wrong_key_by_address_is_a_failure(provider: Provider) {
    enter_scratch_directory();
    fs::write("short", "data").unwrap();
    for (options, line) in [("", "write +4 2"), ("--raw", "load +4 short")] {
        let script = |rkey| {
            format!(
                "write +0 1\nrkey {}\n{line}\nrkey {rkey}\nwrite +8 3\n",
                rkey ^ 1
            )
        };
        let (ended, region) = by_address(provider, options, script);
        ended.failed_saying(&["standard input, line 4: WRITE at 0x", "of 4 bytes"]);
        assert_eq!(region[..12], [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    }
}

fn what_is_bound_to_fail_touches_no_device() {
    enter_scratch_directory();
    let scripts = [
        ("typo", "write 0 1\n\nwrit 0 2\n"),
        ("wide", "write 0 1\nbits 8\nwrite 0 0x100\n"),
        ("absent", "read 0\nload 0 nothing\n"),
        ("twice", "save 0 4 new\nload 0 new\nsave 0 4 ./new\n"),
    ];
    for (name, text) in scripts {
        fs::write(name, text).unwrap();
    }
    for (words, phrase) in [
        ("read --uc", "UC has no READ"),
        ("write --uc --fetch-add 1", "UC has no READ and no atomics"),
        ("write --addr 4 --compare-swap 0 1", "multiple of 8"),
        ("read --addr 0xfffffffffffffff8 --words 3", "address space"),
        ("write --addr 0xfffffffffffffff8 -i typo", "address space"),
        ("write --value 1 0x100000000", "does not fit in 32 bits"),
        ("write -i /tmp", "directory"),
        ("read --size 1M -o new", "--length"),
        ("read -o typo", "--force"),
        ("read -o nothing/new", "cannot create"),
        ("write --script typo", "typo, line 3: `writ`"),
        ("write --script -", "standard input, line 3: `writ`"),
        ("write --script wide", "line 3: cannot WRITE: 0x100"),
        ("write --script absent", "line 2: cannot read nothing"),
        ("write --script twice", "line 3: an earlier line"),
        ("read --script wide", "line 1: `ferry read` changes nothing"),
    ] {
        let mut ferry = command(&format!("ferry {words} --local {RXE_ADDRESS} --setup"));
        ferry.arg(">touched").stdin(File::open("typo").unwrap());
        Ended::of(ferry.spawn().unwrap()).failed_saying(&[phrase]);
        assert!(!Path::new("touched").exists(), "{words}");
    }
    assert!(!Path::new("new").exists());
    // Nobody listens there, so these come before the dial.
    let read = |options| Ended::of(start(&format!("ferry read {RXE_ADDRESS}:7 {options}")));
    read("--addr 0").failed_saying(&["--rkey"]);
    read("--rkey 1").failed_saying(&["--addr"]);
}

fn an_older_file_outlives_a_failed_setup() {
    enter_scratch_directory();
    fs::write("older", "precious").unwrap();
    let nobody = format!(r#"echo '{{"ip": "{RXE_ADDRESS}", "qpn": 9999, "send_psn": 0}}'"#);
    for (setup, phrase) in [("exit 3", "--setup"), (&*nobody, "after 0 of 64 bytes")] {
        for name in ["older", "unborn"] {
            let mut ferry = command(&format!(
                "ferry read --local {RXE_ADDRESS} --rkey 1 --addr 0 --length 64 --force \
                 -o {name} --ack-timeout 10 --retry-count 0 --setup"
            ));
            let child = ferry.arg(setup).stdin(Stdio::null()).spawn().unwrap();
            Ended::of(child).failed_saying(&[phrase]);
        }
        assert_eq!(fs::read("older").unwrap(), b"precious");
        assert!(!Path::new("unborn").exists());
    }
}

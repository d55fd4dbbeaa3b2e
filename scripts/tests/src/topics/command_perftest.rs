// SPDX-License-Identifier: GPL-2.0

//! `ferry bench --perftest` against the unmodified `ib_send_bw`, `ib_write_bw` and `ib_read_bw`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Child;

use serde_json::Value;

use super::command_pingpong::is_listening;
use crate::fixture::*;

tests![
    each_program_as_client on Stock,
    each_program_as_server on Stock,
    a_client_with_other_options on Stock,
    a_server_with_other_options on Stock,
    a_peer_that_dies on Stock,
    a_kept_server_outlasts_strangers on Stock,
    options_that_cannot_work on Stock,
];

const PORT: u16 = 18515;
/// A test, Ferry's options and perftest's, and the size and iterations that they come to.
const RUNS: [(&str, &str, &str, u32, u32); 5] = [
    ("send", "--iters 70", "-n 70", 65536, 70),
    ("write", "--size 2", "-s 2", 2, 5000),
    ("read", "--size 3000", "-s 3000 -m 512", 3000, 1000),
    (
        "send",
        "--size 3000 --uc --mtu 1024",
        "-s 3000 -c UC",
        3000,
        1000,
    ),
    ("write", "--iters 33 --uc", "-n 33 -c UC", 65536, 33),
];

fn ferry(options: &str) -> String {
    format!("ferry bench --perftest --local {RXE_ADDRESS} {options}")
}

/// Without `-F` it fails if it cannot time the processor, as happens on a busy host.
fn perftest(test: &str, options: &str) -> String {
    format!("ib_{test}_bw -d rxe0 -F {options}")
}

fn could_not_time(perftest: &Ended) -> bool {
    perftest.errors.contains("Correlation coefficient")
}

fn ferry_server(options: &str) -> Child {
    let line = ferry(&format!("--listen {RXE_ADDRESS}:{PORT} {options}"));
    start_listener(&mut command(&line)).0
}

fn ferry_client(options: &str) -> Child {
    start(&ferry(&format!("--connect {RXE_ADDRESS}:{PORT} {options}")))
}

fn perftest_server(test: &str, options: &str) -> Child {
    let server = start(&perftest(test, options));
    wait_until("it listens", || is_listening(PORT));
    server
}

fn perftest_client(test: &str, options: &str) -> Child {
    start(&perftest(test, &format!("{options} {RXE_ADDRESS}")))
}

fn stop(mut child: Child) -> Ended {
    child.kill().unwrap();
    Ended::of(child)
}

/// Checks both reports, and returns the operations a second by Ferry's and by perftest's.
#[track_caller]
fn rates(ours: Ended, theirs: Ended, size: u32, iters: u32, basis: &str) -> (f64, f64) {
    let (ours, theirs) = (ours.succeeded(), theirs.succeeded());
    let report: Value = serde_json::from_str(&ours.output).unwrap();
    assert_eq!(report["basis"], basis);
    let [count, seconds, rate] =
        ["count", "seconds", "per_second"].map(|name| report[name].as_f64().unwrap());
    assert!(
        report["size"] == size && count == f64::from(iters),
        "{report}"
    );
    assert!((rate * seconds - count).abs() < 0.01, "{report}");

    let (_, table) = theirs.output.split_once("MsgRate[Mpps]").unwrap();
    let row = table.split_whitespace().take(5);
    let row: Vec<f64> = row.map(|cell| cell.parse().unwrap()).collect();
    assert_eq!(row[..2], [size.into(), count], "{table}");
    let (mib, their_rate) = (row[3], row[4] * 1e6);
    assert!(their_rate > 0.0 || could_not_time(&theirs), "{theirs:#?}");
    // It prints the rate to the nearest 1, and the bandwidth to the nearest 0.01.
    let mib_each = f64::from(size) / f64::from(1 << 20);
    assert!(
        (mib - their_rate * mib_each).abs() < mib_each + 0.01,
        "{table}"
    );
    (rate, their_rate)
}

fn each_program_as_client() {
    for (test, ours, theirs, size, iters) in RUNS {
        let server = ferry_server(&format!("{test} {ours} --json"));
        let client = Ended::of(perftest_client(test, theirs));
        let server = Ended::of(server);
        if test == "send" {
            rates(server, client, size, iters, "seen");
        } else if could_not_time(&client) {
            server.failed_saying(&["a rate of 0"]);
        } else {
            let (ours, theirs) = rates(server, client, size, iters, "reported");
            assert!((ours - theirs).abs() < 1.0, "{ours} {theirs}");
        }
    }
}

fn each_program_as_server() {
    for (test, ours, theirs, size, iters) in RUNS {
        let server = perftest_server(test, theirs);
        let client = Ended::of(ferry_client(&format!("{test} {ours} --json"))).succeeded();
        let basis = if ours.contains("--uc") {
            "sent"
        } else {
            "seen"
        };
        let (ours, theirs) = rates(client, Ended::of(server), size, iters, basis);
        assert!(
            test == "send" || (ours - theirs).abs() < 1.0,
            "{ours} {theirs}"
        );
    }
}

#[track_caller]
fn refused(ferry: Child, phrase: &str) {
    let ended = Ended::of(ferry);
    assert_eq!(ended.output, "");
    ended.failed_saying(&[phrase, "the peer must be `ib_"]);
}

fn a_client_with_other_options() {
    for (ours, test, theirs, phrase) in [
        ("send", "send", "-s 63 -n 20", "63 bytes, not 64"),
        ("send", "send", "-s 65 -n 20", "more than 64 bytes"),
        ("send", "send", "-s 64 -n 19", "19 of 20 messages arrived"),
        ("send", "send", "-s 64 -n 21", "more than 20 messages"),
        (
            "send",
            "send",
            "-s 64 -n 20 -q 2",
            "more than one queue pair",
        ),
        ("send", "send", "-a -n 20", "2 bytes, not 64"),
        ("send", "read", "-s 64 -n 20", "a test of READs"),
        ("read", "send", "-s 64 -n 20", "none of its requests"),
        ("read", "read", "-s 64 -n 20 -b", "none of its requests"),
        ("read", "read", "-s 8192 -n 20", "had not granted"),
        ("read", "read", "-s 32 -n 21", "21 iterations of 32 bytes"),
    ] {
        let server = ferry_server(&format!("{ours} --size 64 --iters 20"));
        let client = perftest_client(test, theirs);
        refused(server, phrase);
        stop(client);
    }
}

fn a_server_with_other_options() {
    for (ours, test, theirs, phrase) in [
        ("send", "send", "-s 63 -n 20", "refused a message"),
        ("send --timeout 8", "send", "-s 64 -n 10 -e", "timed out"),
        (
            "send --timeout 3",
            "send",
            "-s 64 -n 30 -e",
            "silent on TCP",
        ),
        (
            "send --iters 5000",
            "send",
            "-s 64 -n 5000 -b",
            "out of turn",
        ),
        ("send", "send", "-s 64 -n 20 -c UC -e", "does not answer"),
        ("write", "send", "-s 64 -n 20", "had not granted"),
        ("write", "read", "-s 64 -n 20", "a test of READs"),
        (
            "read",
            "read",
            "-s 64 -n 20 -q 2",
            "more than one queue pair",
        ),
    ] {
        let server = perftest_server(test, theirs);
        refused(
            ferry_client(&format!("--size 64 --iters 20 {ours}")),
            phrase,
        );
        stop(server);
    }
}

fn a_peer_that_dies() {
    let (ours, theirs) = ("--size 64 --iters 100000000", "-s 64 -D 300");
    let kill_in_mid_test = |mut ferry: Child, perftest: Child| {
        while !next_error_line(&mut ferry).contains("peer: LID") {
            assert!(ferry.try_wait().unwrap().is_none());
        }
        let psns = || {
            let stat = run_json("ferry stat --json");
            ["expected_psn", "send_psn"].map(|name| stat["connections"][0][name].as_u64())
        };
        wait_until("it is connected", || psns()[0].is_some());
        let before = psns();
        wait_until("packets flow", || psns() != before);
        stop(perftest);
        refused(ferry, "hung up");
    };
    let server = ferry_server(&format!("read {ours}"));
    kill_in_mid_test(server, perftest_client("read", theirs));
    // On UC nothing but TCP tells the sender.
    let server = perftest_server("send", &format!("{theirs} -c UC"));
    kill_in_mid_test(ferry_client(&format!("send --uc {ours}")), server);
}

fn a_kept_server_outlasts_strangers() {
    let options = "write --size 64 --iters 20";
    let mut server = ferry_server(&format!("{options} --keep"));
    let mut complains_of = |bytes: &[u8], phrase: &str| {
        let mut stream = TcpStream::connect((RXE_ADDRESS, PORT)).unwrap();
        stream.write_all(bytes).unwrap();
        // The server may have reset the connection already.
        let _ = stream.shutdown(std::net::Shutdown::Write);
        let mut line = next_error_line(&mut server);
        if line.contains("; MTU ") {
            line = next_error_line(&mut server);
        }
        assert!(line.contains(phrase), "{line}");
    };
    let version = |text: &str| format!("{text:\0<16}").into_bytes();
    complains_of(b"", "hung up");
    complains_of(b"\x1b[2J and other nonsense", r"\x1b[2J and other");
    complains_of(&version("5.60"), "perftest 5.60, and only 5.70");
    complains_of(&[version("6.30"), vec![0xff; 4]].concat(), "a page size");
    let greeting = [&version("6.30")[..], b"\0\0\x10\0\0\0\0\x405\0"].concat();
    complains_of(&[greeting, vec![b'0'; 108]].concat(), "record of a queue");

    // With -R it looks for a listener of rdma_cm's.
    assert_ne!(Ended::of(perftest_client("write", "-R")).code, Some(0));

    Ended::of(ferry_client(options)).succeeded();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let line = lines.next().unwrap().unwrap();
    assert!(line.ends_with("MiB/s, as the client reports"), "{line}");
    stop(server);
}

fn options_that_cannot_work() {
    for (options, phrase) in [
        ("latency", "send, write or read"),
        ("write read", "one test"),
        ("read --uc", "UC has no READs"),
        ("send --size 2Mi", "1048576"),
        ("write --size 2Gi", "1 GiB"),
        ("send --mtu 1500", "--mtu must be"),
        ("send", "ib_send_bw must be running without -R"),
    ] {
        Ended::of(ferry_client(options)).failed_saying(&[phrase]);
    }
}

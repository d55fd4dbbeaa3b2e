// SPDX-License-Identifier: GPL-2.0

//! `--exec`, and the programs that it hands a byte stream to.

use std::fs::{self, File};
use std::process::{Child, Command};

use super::command_transfer::{expect_output, file_with};
use crate::fixture::*;

tests![
    programs_take_the_descriptor per Provider on Stock,
    a_filter_serves_the_plain_command per Provider on Stock,
    a_command_ends_its_output_to_get_an_answer on Stock,
    a_failure_fails_both_ends per Provider on Stock,
    unread_input_fails_both_ends on Stock,
    keep_runs_a_command_for_each_client on Stock,
    the_raw_wire per Provider on Stock,
    wrong_usage on Stock,
];

const SIZE: usize = (300 << 10) + 7;

fn with_script(line: &str, script: &str) -> Command {
    let mut command = command(line);
    command.args(["--exec", script]);
    command
}

fn listen(provider: Provider, options: &str, script: &str) -> (Child, String) {
    let line = format!("ferry listen {}:0 {options}", provider.ip());
    start_listener(&mut with_script(&line, script))
}

fn connect(address_and_options: &str, script: &str) -> Child {
    let line = format!("ferry connect {address_and_options}");
    with_script(&line, script).spawn().unwrap()
}

fn relay(address: &str, input: File) -> Child {
    let mut client = command(&format!("ferry connect {address}"));
    client.stdin(input).spawn().unwrap()
}

/// The listener's end, and the client's.
fn converse(provider: Provider, options: &str, server: &str, client: &str) -> [Ended; 2] {
    let (server, at) = listen(provider, options, server);
    let client = Ended::of(connect(&format!("{at} {options}"), client));
    [Ended::of(server), client]
}

fn make_original() -> Vec<u8> {
    enter_scratch_directory();
    fs::write("original", pattern(1, SIZE)).unwrap();
    pattern(1, SIZE)
}

fn programs_take_the_descriptor(provider: Provider) {
    let data = make_original();
    let lines = "read size; head -c $size >copy; read last; test $last = done";
    for (source, sink) in [
        ("cat original", "cat >copy"),
        ("dd if=original bs=200k", "dd of=copy bs=777"),
        ("tar c original", "tar xO >copy"),
        ("tar cz original", "tar xzO >copy"),
        // This `cat` uses sendfile.
        ("busybox cat original", "busybox cat | cat >copy"),
        (
            "exec 5>&1 >/dev/null; cat original >&5",
            "cat 4<&0 <&4 >copy",
        ),
        ("wc -c <original; cat original; echo done", lines),
    ] {
        // The two ends have different kinds of file, so each takes each part on one provider.
        let ends = match provider {
            Provider::Rxe => converse(provider, "", sink, source),
            Provider::Siw => converse(provider, "", source, sink),
        };
        drop(ends.map(Ended::succeeded));
        assert!(fs::read("copy").unwrap() == data, "{source} into {sink}");
        fs::remove_file("copy").unwrap();
    }
}

fn a_filter_serves_the_plain_command(provider: Provider) {
    let ((server, at), data) = (listen(provider, "--verbose", "cat"), pattern(1, SIZE));
    expect_output(relay(&at, file_with(&data)), &data);
    let report = Ended::of(server).succeeded().errors;
    let counts = report.matches(&format!("({SIZE} bytes)")).count();
    assert_eq!(counts, 2, "{report}");
}

fn a_command_ends_its_output_to_get_an_answer() {
    let client = "printf 'b\\nµ\\na\\n' && ferry shutdown && cat >&2";
    let [_, client] = converse(Provider::Rxe, "", "LC_ALL=C sort", client).map(Ended::succeeded);
    assert_eq!((&*client.output, &*client.errors), ("", "a\nb\nµ\n"));
}

fn a_failure_fails_both_ends(provider: Provider) {
    let data = make_original();
    for (source, sink, why) in [
        ("cat original missing", "cat >copy", "exit status: 1"),
        ("cat original; kill -9 $$", "cat >copy", "SIGKILL"),
        ("no-such-program", "cat >copy", "exit status: 127"),
        // The command's success must not hide the cut from its own end.
        ("cat original; exit 3", "cat >copy; true", "exit status: 3"),
    ] {
        let [sink, source] = converse(provider, "", sink, source);
        source.failed_saying(&["the --exec command failed", why]);
        sink.failed_saying(&["the transfer was cut"]);
    }
    // It fails only after it has read the end.
    let script = "cat >copy; exit 4";
    let [sink, source] = converse(provider, "", script, "cat original");
    sink.failed_saying(&["exit status: 4"]);
    source.failed_saying(&["the transfer was cut"]);
    let (server, at) = listen(provider, "", script);
    Ended::of(relay(&at, file_with(&data))).failed_saying(&["the transfer was cut"]);
    Ended::of(server).failed_saying(&["exit status: 4"]);
}

fn unread_input_fails_both_ends() {
    let [sink, source] = converse(Provider::Rxe, "", "read line", "printf 'one\\ntwo\\n'");
    sink.failed_saying(&["input unread"]);
    source.failed_saying(&["the transfer was cut"]);
}

fn keep_runs_a_command_for_each_client() {
    let script = "read word && test $word != bad && echo got $word";
    let (mut server, at) = listen(Provider::Rxe, "--keep", script);
    let mut slow = start(&format!("ferry connect {at}"));
    Ended::of(relay(&at, file_with(b"bad\n"))).failed_saying(&["the transfer was cut"]);
    assert!(next_error_line(&mut server).contains("exit status: 1"));
    expect_output(relay(&at, file_with(b"quick\n")), b"got quick\n");
    feed(&mut slow, b"slow\n");
    expect_output(slow, b"got slow\n");
    assert!(server.try_wait().unwrap().is_none());
}

fn the_raw_wire(provider: Provider) {
    let data = make_original();
    drop(converse(provider, "--raw", "cat >copy", "cat original").map(Ended::succeeded));
    assert!(fs::read("copy").unwrap() == data);
    let [_, source] = converse(provider, "--raw", "cat >copy", "ferry shutdown");
    source.failed_saying(&["no half-close"]);
}

fn wrong_usage() {
    for option in ["--echo", "--count 1", "--idle-timeout 1"] {
        let ended = Ended::of(start(&format!(
            "ferry listen {RXE_ADDRESS}:0 --exec cat {option}"
        )));
        assert_eq!(ended.code, Some(2), "{ended:?}");
    }
    Ended::of(start("ferry shutdown")).failed_saying(&["not a connection"]);
}

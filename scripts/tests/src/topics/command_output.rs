// SPDX-License-Identifier: GPL-2.0

//! The command's exit status tells whether the data is out, and no message passes untold.

use std::fs::File;
use std::net::SocketAddr;
use std::process::Child;

use crate::fixture::*;

tests![
    a_closed_output_is_a_failure on Stock,
    the_sender_hears_of_an_output_that_fails_last on Stock,
    messages_with_no_bytes_are_counted_and_echoed on Stock,
    quit_after_works_on_the_paced_wire on Stock,
    all_parts_have_one_version on Stock,
];

fn without_output(line: &str) -> Child {
    let mut shell = command("sh -c");
    shell.arg(format!("exec {line} >&-")).spawn().unwrap()
}

fn listen(options: &str) -> std::process::Command {
    command(&format!("ferry listen {RXE_ADDRESS}:0 {options}"))
}

fn dial(at: &str) -> Ferry {
    let port = at.parse::<SocketAddr>().unwrap().port();
    Ferry::dialing(dial_at(address(RXE_ADDRESS, port)))
}

fn a_closed_output_is_a_failure() {
    let listen_line = format!("ferry listen {RXE_ADDRESS}:0");
    for line in [
        &listen_line,
        &format!("{listen_line} --keep <&-"),
        "ferry devices",
        "ferry stat",
    ] {
        let ended = Ended::of(without_output(line));
        assert!(!ended.errors.contains("listening"), "{ended:?}");
        ended.failed_saying(&["standard output is closed"]);
    }
    // One that only sends needs none.
    for (answer, code) in [(&b""[..], 0), (b"lost", 1)] {
        let (mut server, at) = start_listener(&mut listen(""));
        feed(&mut server, answer);
        let mut client = without_output(&format!("ferry connect {at}"));
        feed(&mut client, b"data");
        let codes = [client, server].map(|child| Ended::of(child).code);
        assert_eq!(codes, [Some(code); 2]);
    }
}

fn the_sender_hears_of_an_output_that_fails_last() {
    // That is tmpfs's `fsync`.
    run("modprobe ferry_false_failure functions=noop_fsync");
    for options in ["--recv-only", "--keep"] {
        let (server, at) =
            start_listener(listen(options).stdout(File::create("/tmp/copy").unwrap()));
        let mut client = start(&format!("ferry connect {at}"));
        feed(&mut client, b"data");
        Ended::of(server).failed_saying(&["cannot write to standard output"]);
        Ended::of(client).failed_saying(&["cut"]);
    }
}

fn messages_with_no_bytes_are_counted_and_echoed() {
    for raw in ["", "--raw"] {
        let (server, at) = start_listener(&mut listen(&format!("--echo --verbose {raw}")));
        let client = dial(&at);
        client.perform(&[
            send_op(copied(b"")).with_immediate(7),
            send_op(copied(b"after")),
        ]);
        assert_eq!(client.arrival(), Arrival::Message(vec![], None));
        assert_eq!(client.read().unwrap(), b"after");
        if raw.is_empty() {
            client.shutdown(FERRY_UNTIL_READ).unwrap();
            client.read_end();
        }
        drop(client);
        let errors = Ended::of(server).succeeded().errors;
        for words in [
            "no bytes but the immediate value 0x7",
            "received 2 messages (5 bytes)",
        ] {
            assert!(errors.contains(words), "{errors}");
        }
    }
}

fn quit_after_works_on_the_paced_wire() {
    // Its input stays open.
    let (mut server, at) = start_listener(&mut listen(""));
    let _input = server.stdin.take();
    let mut client = start(&format!("ferry connect {at} --quit-after 0.2"));
    feed(&mut client, b"data");
    let errors = Ended::of(client).succeeded().errors;
    assert!(
        errors.contains("before the peer's input has ended"),
        "{errors}"
    );
    let server = Ended::of(server);
    assert_eq!(server.output, "data");
    server.failed_saying(&["cut"]);
}

fn all_parts_have_one_version() {
    let module = std::fs::read_to_string("/sys/module/ferry/version").unwrap();
    assert_eq!(module.trim(), ferry::VERSION);
    assert_eq!(run("ferry --version"), format!("ferry {module}"));
}

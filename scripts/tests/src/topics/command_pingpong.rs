// SPDX-License-Identifier: GPL-2.0

//! `ferry pingpong` against the unmodified `ibv_rc_pingpong` and `ibv_uc_pingpong`.

use std::fs;

use crate::fixture::*;

tests![
    as_client on Both,
    as_server on Stock long on Debug,
    uc_in_both_roles on Stock,
    sizes_that_differ on Stock,
    transports_that_differ on Stock,
];

const ROUNDS: u32 = 100;

fn ferry(size: u32) -> String {
    format!("ferry pingpong --local {RXE_ADDRESS} --size {size} --iters {ROUNDS} --depth 8")
}

/// With `-c` it checks the data, and with `-e` it leaves the processors to rxe.
fn peer(size: u32) -> String {
    let index = wait_for_gid(RXE_ADDRESS).index;
    format!("ibv_rc_pingpong -d rxe0 -g {index} -c -e -r 8 -s {size} -n {ROUNDS}")
}

fn uc_peer(size: u32) -> String {
    peer(size).replace("_rc_", "_uc_")
}

pub fn is_listening(port: u16) -> bool {
    // No remote address, and the state LISTEN.
    let port = format!(":{port:04X} ");
    let listens = |line: &str| line.contains(&port) && line.contains(":0000 0A ");
    ["/proc/net/tcp", "/proc/net/tcp6"]
        .iter()
        .any(|table| fs::read_to_string(table).unwrap().lines().any(listens))
}

fn start_server(line: &str) -> std::process::Child {
    let mut server = start(line);
    wait_until("it listens", || {
        is_listening(18515) || server.try_wait().unwrap().is_some()
    });
    server
}

fn client_of(line: &str) -> Ended {
    Ended::of(start(&format!("{line} {RXE_ADDRESS}")))
}

#[track_caller]
fn both_finished(ours: Ended, theirs: Ended, size: u32) {
    let (ours, theirs) = (ours.succeeded().output, theirs.succeeded().output);
    assert!(
        ours.starts_with(&format!("{ROUNDS} round trips of {size} bytes")),
        "{ours}"
    );
    assert!(
        theirs.contains(&format!("{} bytes in", 2 * ROUNDS * size)),
        "{theirs}"
    );
    assert!(!theirs.contains("invalid data"), "{theirs}");
}

fn as_client() {
    let server = start_server(&peer(4096));
    both_finished(client_of(&ferry(4096)), Ended::of(server), 4096);
}

fn as_server() {
    let server = start_server(&ferry(64));
    let client = client_of(&peer(64));
    both_finished(Ended::of(server), client, 64);
}

/// With one receive, a message that came before it was posted again would be lost.
fn uc_in_both_roles() {
    let ours = ferry(4096).replace("--depth 8", "--depth 1 --uc");
    let server = start_server(&uc_peer(4096));
    both_finished(client_of(&ours), Ended::of(server), 4096);
    let server = start_server(&ours);
    let client = client_of(&uc_peer(4096));
    both_finished(Ended::of(server), client, 4096);
}

fn transports_that_differ() {
    let mut server = start_server(&uc_peer(64));
    client_of(&ferry(64)).failed_saying(&["round 1 of", "on RC", "does not answer"]);
    server.kill().unwrap();
    server.wait().unwrap();
}

fn sizes_that_differ() {
    let server = start_server(&ferry(64));
    assert_eq!(client_of(&peer(65)).code, Some(1));
    Ended::of(server).failed_saying(&["more than 64 bytes", "raise the message size"]);
}

// SPDX-License-Identifier: GPL-2.0

//! The command and the unmodified programs of rdma-core, called as the manual shows. Those check
//! neither lengths nor errors, so the counts are ours.

use std::net::SocketAddr;
use std::process::Child;

use crate::fixture::*;

tests![
    rdma_server per Provider on Both,
    rdma_client per Provider on Both,
    a_client_may_leave_without_its_last_echo on Stock,
    ucmatose_as_the_server on Stock long on Debug,
    ucmatose_as_the_client on Stock long on Debug,
];

/// Starts a program that listens on port 7471 and does not say when.
pub fn start_server(provider: Provider, line: &str) -> Child {
    let child = raw_server(provider, line).spawn().unwrap();
    wait_until("it listens", || {
        let handles = run("rdma resource show cm_id");
        handles
            .lines()
            .any(|handle| handle.contains("LISTEN") && handle.contains(":7471"))
    });
    child
}

/// Checks that the command succeeded on the raw wire, with that many messages in each direction.
#[track_caller]
fn expect_messages(ferry: Ended, count: usize, size: usize) -> String {
    let Ended { output, errors, .. } = ferry.succeeded();
    let each_way = format!("{count} messages ({} bytes)", count * size);
    let counts = format!("sent {each_way}, received {each_way}");
    assert!(
        errors.contains("raw wire") && errors.contains(&counts),
        "{errors}"
    );
    output
}

/// Starts a server that disconnects as soon as it has the last message. rxe may then not acknowledge
/// that, and the command must doubt its delivery. So on rxe the disconnect is held back.
fn start_hasty_server(provider: Provider, line: &str) -> Child {
    let prefix = match provider {
        Provider::Rxe => "env LD_PRELOAD=/run/bin/late_disconnect.so",
        Provider::Siw => "",
    };
    start_server(provider, &format!("{prefix} {line}"))
}

fn rdma_server(provider: Provider) {
    let ip = provider.ip();
    let server = start_hasty_server(provider, &format!("rdma_server -s {ip}"));
    let mut ferry = start(&format!("ferry connect {ip}:7471 --count 1 --verbose"));
    feed(&mut ferry, &[0; 16]);
    let printed = Ended::of(server).succeeded().output;
    assert!(printed.contains("rdma_server: end 0"), "{printed}");
    assert_eq!(expect_messages(Ended::of(ferry), 1, 16).as_bytes(), [0; 16]);
}

fn rdma_client(provider: Provider) {
    let ip = provider.ip();
    let line = format!("ferry listen {ip}:7471 --echo --verbose");
    let (ferry, _) = start_listener(&mut raw_server(provider, &line));
    assert!(run(&format!("rdma_client -s {ip}")).contains("rdma_client: end 0"));
    expect_messages(Ended::of(ferry), 1, 16);
}

fn a_client_may_leave_without_its_last_echo() {
    let line = format!("ferry listen {RXE_ADDRESS}:0 --echo --raw --verbose");
    let (ferry, at) = start_listener(&mut command(&line));
    let port = at.parse::<SocketAddr>().unwrap().port();
    let client = Ferry::dialing(dial_at(address(RXE_ADDRESS, port)));
    // It reads none, so it has no buffer for the last.
    client.write_numbered(0..DEPTH + 1);
    let has_all = |entry: &ferry_survey_entry| {
        entry.received_messages == u64::from(DEPTH + 1)
            && entry.sent_messages + u64::from(entry.sends_in_flight) == u64::from(DEPTH + 1)
    };
    wait_until("all are echoed", || {
        let mut others = client.survey().into_iter();
        others.any(|entry| entry.pid != std::process::id() && has_all(&entry))
    });
    drop(client);
    expect_messages(Ended::of(ferry), DEPTH as usize + 1, 64);
}

const AS_UCMATOSE: &str = "--size 100 --fill --count 10 --verbose";

fn ucmatose_as_the_server() {
    let server = start_hasty_server(Provider::Rxe, &format!("ucmatose -b {RXE_ADDRESS}"));
    let mut ferry = start(&format!(
        "ferry connect {RXE_ADDRESS}:7471 --peer-first {AS_UCMATOSE}"
    ));
    feed(&mut ferry, &[0; 1000]);
    let printed = Ended::of(server).succeeded().output;
    assert!(printed.contains("data transfers complete"), "{printed}");
    assert_eq!(expect_messages(Ended::of(ferry), 10, 100).len(), 1000);
}

fn ucmatose_as_the_client() {
    let (mut ferry, _) = start_listener(&mut command(&format!(
        "ferry listen {RXE_ADDRESS}:7471 {AS_UCMATOSE}"
    )));
    feed(&mut ferry, &[0; 1000]);
    assert!(run(&format!("ucmatose -s {RXE_ADDRESS}")).contains("data transfers complete"));
    assert_eq!(expect_messages(Ended::of(ferry), 10, 100).len(), 1000);
}

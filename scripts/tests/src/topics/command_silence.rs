// SPDX-License-Identifier: GPL-2.0

//! What the commands say when nothing arrives, or the peer does not answer.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Child;

use serde_json::Value;

use crate::fixture::*;

tests![
    qp_and_capture_speak_up_unasked on Stock,
    a_warning_and_a_failure_name_the_counters on Stock,
    pingpong_explains_a_peer_that_never_answers on Stock,
    a_next_hop_on_rxe_gives_the_command_to_run on Stock,
];

const POINTER: &str = "`ferry doctor --packets near`";

/// Returns the command once it is connected, and its QPN.
fn start_fixed(words: &str) -> (Child, u32) {
    let peer = format!("--peer-ip {FAR_ADDRESS} --peer-qpn 7 --peer-send-psn 0");
    let mut child = start(&format!("ferry {words} --local {SPARE_ADDRESS} {peer}"));
    let record: Value = serde_json::from_str(&next_error_line(&mut child)).unwrap();
    let qpn = record["qpn"].as_u64().unwrap() as u32;
    (child, qpn)
}

/// Sends bad packets until the command says `words`, and returns that line.
fn line_with(child: &mut Child, words: &str, send: impl Fn() + Sync) -> String {
    thread::scope(|scope| {
        let reader = scope.spawn(|| loop {
            let line = next_error_line(child);
            assert!(!line.is_empty(), "it never said {words:?}");
            if line.contains(words) {
                return line;
            }
        });
        wait_until(words, || {
            send();
            reader.is_finished()
        });
        reader.join().unwrap()
    })
}

fn qp_and_capture_speak_up_unasked() {
    let peer = WirePeer::new();
    let commands = ["qp --recv-only", "qp --uc", "capture -o /dev/null"];
    let mut children = commands.map(|words| start_fixed(words).0);
    // That it has left shows nothing on UC.
    feed(&mut children[1], b"start");
    for mut child in children {
        let line = line_with(&mut child, "come yet", || {
            peer.send_to(0x7777, SEND_ONLY, 0, b"lost")
        });
        assert!(
            line.contains("to near, and none to a queue pair") && line.contains(POINTER),
            "{line}"
        );
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

fn a_warning_and_a_failure_name_the_counters() {
    let peer = WirePeer::new();
    let (mut child, qpn) = start_fixed("qp --idle-timeout 0.1 --ack-timeout 12");
    let line = line_with(&mut child, "out_of_seq_request rose", || {
        peer.send_to(qpn, SEND_ONLY, 9, b"early")
    });
    assert!(
        line.contains("the peer's PSN is ahead") && line.contains(POINTER),
        "{line}"
    );
    feed(&mut child, b"unheard");
    Ended::of(child).failed_saying(&["retry_exceeded_err rose by 1", "does not acknowledge"]);
}

fn pingpong_explains_a_peer_that_never_answers() {
    let _peer = WirePeer::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let client = start(&format!(
        "ferry pingpong --local {SPARE_ADDRESS} 127.0.0.1:{port}"
    ));
    let mut stream = server.accept().unwrap().0;
    stream.read_exact(&mut [0; 52]).unwrap();
    stream
        .write_all(b"0000:000007:000000:00000000000000000000ffffcb007102\0")
        .unwrap();
    Ended::of(client).failed_saying(&["does not acknowledge our packets", POINTER]);
}

fn a_next_hop_on_rxe_gives_the_command_to_run() {
    add_spare_link();
    let peer = WirePeer::watching(c"far");
    let words = "qp --count 0 --local-send-psn 0 --next-hop-mac 02:00:00:00:00:02";
    let refusal = Ended::of(start_fixed(words).0);
    let cure = refusal
        .errors
        .rsplit('`')
        .nth(1)
        .unwrap_or_default()
        .to_string();
    refusal.failed_saying(&["neighbour table"]);
    assert_eq!(
        cure,
        "ip neighbour replace 203.0.113.2 lladdr 02:00:00:00:00:02 dev near"
    );
    run(&cure);

    let (mut child, qpn) = start_fixed(&format!("{words} --ack-timeout 0"));
    feed(&mut child, b"through");
    assert_eq!(peer.next().body, b"through");
    peer.send_to(qpn, ACKNOWLEDGE, 0, &[ACK, 0, 0, 1]);
    Ended::of(child).succeeded();
}

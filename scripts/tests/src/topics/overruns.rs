// SPDX-License-Identifier: GPL-2.0

//! iWARP has no RNR: a message that finds no receive ends the connection.

use std::os::fd::AsFd;

use rustix::process::{kill_process, Pid, Signal};

use super::command_peers::start_server;
use crate::fixture::*;

tests![
    never_happen_between_two_ferrys on Both,
    a_raw_dial_keeps_its_private_data,
    by_a_stranger_are_named on Both,
    a_stranger_within_the_depth_ends_cleanly on Both,
    of_a_stranger_fail_the_command on Stock,
];

fn siw_strangers() -> (Ferry, Ferry) {
    strangers(
        &raw_listener(SIW_ADDRESS, LINGERING),
        Ferry::open(),
        LINGERING,
    )
}

fn never_happen_between_two_ferrys() {
    const COUNT: u32 = 10 * DEPTH;
    for (dial_flags, listen_flags) in [
        (FERRY_RAW, 0),
        (0, FERRY_RAW),
        (FERRY_RAW, FERRY_RAW),
        (FERRY_RAW, FERRY_SHARED),
    ] {
        let listener = Ferry::listening(short_listen(SIW_ADDRESS, LINGERING, listen_flags));
        let (a, b) = listener.pair(ferry_dial {
            flags: dial_flags,
            ..dial_to(&listener)
        });
        // The side that accepted is the first to send.
        for (writer, reader) in [(&b, &a), (&a, &b)] {
            thread::scope(|scope| {
                scope.spawn(|| {
                    (0..COUNT)
                        .for_each(|number| writer.write(&numbered(0, number, UNPACKED)).unwrap())
                });
                writer.status_when(|status| status.backlog == 2 * DEPTH);
                reader.read_numbered(0..COUNT);
            });
        }
        drop(a);
        b.read_end();
    }
}

fn a_raw_dial_keeps_its_private_data() {
    let listener = raw_listener(SIW_ADDRESS, LINGERING);
    let (asked, answered) = (
        pattern(1, FERRY_MAX_DIAL_DATA as usize),
        pattern(2, FERRY_MAX_ACCEPT_DATA as usize),
    );
    let client = Ferry::dialing(dial_by_hand(&listener, &asked));
    let server = listener.accept_with(answer(0, &answered)).unwrap();
    exchange(&client, &server);
    assert_eq!(
        (server.peers_data(), client.peers_data()),
        (asked, answered)
    );
}

fn by_a_stranger_are_named() {
    let (a, b) = siw_strangers();
    exchange(&a, &b);
    // What the peer has sent before is no reply.
    for _ in 0..2 * (DEPTH + SPARE_RECEIVES) {
        b.write_numbered(0..1);
        a.read_numbered(0..1);
    }
    a.write_numbered(0..DEPTH + SPARE_RECEIVES + 1);
    assert_eq!(a.fsync(), Err(Errno::PIPE));
    assert_ne!(a.status().ends & FERRY_OUTPUT_IN_DOUBT, 0);
    b.read_numbered(0..DEPTH + SPARE_RECEIVES);
    assert_eq!(expect_failure(&b, Errno::NOBUFS).cause, FERRY_CAUSE_OVERRUN);
    let library = ferry::Connection::from(b.as_fd().try_clone_to_owned().unwrap());
    let words = library.recv(&mut [0]).unwrap_err().to_string();
    assert!(words.contains("overrun: the peer sent more"), "{words}");
}

fn a_stranger_within_the_depth_ends_cleanly() {
    let (a, b) = siw_strangers();
    for _ in 0..5 {
        a.write_numbered(0..DEPTH);
        a.fsync().unwrap();
        b.read_numbered(0..DEPTH);
    }
    a.write_numbered(0..DEPTH);
    drop(a);
    b.status_when(|status| status.state == FERRY_STATE_FAILED);
    b.read_numbered(0..DEPTH);
    b.read_end();
}

/// `rdma_server` posts one receive.
fn of_a_stranger_fail_the_command() {
    for messages in [10, 4000] {
        let mut server = start_server(Provider::Siw, &format!("rdma_server -s {SIW_ADDRESS}"));
        let mut ferry = start(&format!(
            "ferry connect {SIW_ADDRESS}:7471 --size 16 --fill --verbose"
        ));
        // Else it might answer the first message and leave before there is a second.
        assert!(next_error_line(&mut ferry).contains("raw wire"));
        kill_process(Pid::from_child(&server), Signal::STOP).unwrap();
        feed(&mut ferry, &vec![0; 16 * messages]);
        Ended::of(ferry).failed_saying(&["overrun"]);
        server.kill().unwrap();
        server.wait().unwrap();
    }
}

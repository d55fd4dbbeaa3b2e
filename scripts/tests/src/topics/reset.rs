// SPDX-License-Identifier: GPL-2.0

//! `FERRY_RESET`, for peers that restart.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::fixture::*;

tests![
    keeps_the_qpn_and_unread_messages,
    cancels_sends_and_wakes_waiters,
    mends_a_failed_connection,
    one_file_survives_100_restarts_of_its_peer on Both,
];

fn keeps_the_qpn_and_unread_messages() {
    // With some buffers unread, and with all of them.
    for unread in [2, DEPTH] {
        let (file, old_peer) = pair();
        let before = file.endpoint();
        old_peer.write_numbered(0..unread);
        old_peer.fsync().unwrap();
        file.reset().unwrap();

        let status = file.status();
        let seen = (
            status.state,
            status.error,
            status.unread_messages,
            status.resets,
        );
        assert_eq!(seen, (FERRY_STATE_IDLE, 0, unread, 1));
        let after = file.endpoint();
        assert_eq!((after.qpn, after.source), (before.qpn, before.source));
        assert_ne!(after.send_psn, before.send_psn);
        file.read_numbered(0..1);

        let new_peer = Ferry::created(on_rxe());
        join(&file, &new_peer);
        new_peer.write_numbered(unread..CAPACITY);
        file.read_numbered(1..CAPACITY);
        assert_eq!(file.status().receives_posted, DEPTH);
    }
}

fn cancels_sends_and_wakes_waiters() {
    let (a, b) = shared(pair());
    fill(a);
    let reader = Blocked::on(|| a.read());
    let writer = Blocked::on(|| a.write(b"waits"));
    let poller = Blocked::on(|| a.wait_for(PollFlags::IN));
    a.reset().unwrap();
    assert_eq!(reader.result(), Err(Errno::NOTCONN));
    assert_eq!(writer.result(), Err(Errno::NOTCONN));
    assert_eq!(poller.result(), Ok(PollFlags::HUP));
    let status = a.status();
    assert_eq!(
        (status.sent_messages, status.failed_sends),
        (DEPTH.into(), (2 * DEPTH).into())
    );
    assert_eq!((status.sends_in_flight, status.backlog), (0, 0));

    // Nothing that was cancelled reaches the next peer.
    b.reset().unwrap();
    b.read_numbered(0..DEPTH);
    join(a, b);
    exchange(a, b);
}

fn mends_a_failed_connection() {
    let (a, b) = (Ferry::created(on_rxe()), Ferry::created(on_rxe()));
    a.connect(impatient(towards(&b))).unwrap();
    a.write(b"lost").unwrap();
    expect_failure(&a, Errno::TIMEDOUT);
    a.reset().unwrap();
    assert_eq!(a.write(b"early"), Err(Errno::NOTCONN));
    join(&a, &b);
    let status = a.status();
    assert_eq!((status.error, status.cause), (0, FERRY_CAUSE_NONE));
    exchange(&a, &b);
}

const RESTARTS: u32 = 100;

/// Lets a thread of the survivor sit out the time between two peers.
fn await_next_peer(errno: Errno) {
    assert!(matches!(errno, Errno::NOTCONN | Errno::TIMEDOUT), "{errno}");
    sleep_ms(2);
}

/// Returns how many messages were accepted.
fn write_until_stopped(file: &Ferry, stop: &AtomicBool) -> u64 {
    let mut number = 0;
    while !stop.load(SeqCst) {
        match file.write(&numbered(0, number, mixed_size(number, 4096))) {
            Ok(()) => number += 1,
            Err(errno) => await_next_peer(errno),
        }
    }
    number.into()
}

/// Each peer's messages must come without a gap from its first. Returns how many came from each.
fn read_until_stopped(file: &Ferry, stop: &AtomicBool) -> Vec<u32> {
    let mut counts = Vec::new();
    loop {
        let stopping = stop.load(SeqCst);
        match file.read().map(|message| verify(&message)) {
            Ok((peer, number)) => {
                if peer as usize == counts.len() {
                    counts.push(0);
                }
                assert_eq!(peer as usize + 1, counts.len(), "a peer out of turn");
                assert_eq!(number, counts[peer as usize], "from peer {peer}");
                counts[peer as usize] += 1;
            }
            Err(_) if stopping => return counts,
            Err(errno) => await_next_peer(errno),
        }
    }
}

fn one_file_survives_100_restarts_of_its_peer() {
    let (file, stop) = shared((Ferry::created(on_rxe()), AtomicBool::new(false)));
    let qpn = file.endpoint().qpn;
    let writer = thread::spawn(|| write_until_stopped(file, stop));
    let reader = thread::spawn(|| read_until_stopped(file, stop));

    let mut acknowledged = Vec::new();
    let mut last_seen = None;
    for life in 0..=RESTARTS {
        let peer = Ferry::created(on_rxe());
        join(&peer, file);
        for round in 0..2 + life % 5 {
            peer.write(&numbered(life, round, mixed_size(round, 4096)))
                .unwrap();
            let number = verify(&peer.read().unwrap()).1;
            match round {
                0 => assert!(Some(number) > last_seen, "{number} came again"),
                _ => assert_eq!(Some(number - 1), last_seen),
            }
            last_seen = Some(number);
        }
        // The power goes, with sends under way in both directions.
        peer.status_when(|status| status.sent_messages > 0);
        peer.write(&numbered(life, 2 + life % 5, 4096)).unwrap();
        peer.reset().unwrap();
        acknowledged.push(peer.status().sent_messages);
        if life == RESTARTS / 2 {
            file.status_when(|status| status.state == FERRY_STATE_FAILED);
        }
        file.reset().unwrap();
    }

    stop.store(true, SeqCst);
    let (accepted, counts) = (writer.join().unwrap(), reader.join().unwrap());
    assert_eq!(counts.len(), acknowledged.len());
    for (read, acknowledged) in counts.into_iter().zip(acknowledged) {
        assert!(
            u64::from(read) >= acknowledged,
            "an acknowledged message was lost"
        );
    }
    let status = file.status();
    assert_eq!(status.sent_messages + status.failed_sends, accepted);
    assert!(status.failed_sends > 0, "no restart was in mid-traffic");
    assert_eq!(
        (file.endpoint().qpn, status.resets),
        (qpn, u64::from(RESTARTS) + 1)
    );
}

// SPDX-License-Identifier: GPL-2.0

//! What ends a connection: each fault has its errno and its cause, and none is a hang.

use crate::fixture::*;

tests![
    silent_peer_with_the_defaults on Both,
    wrong_gid_qpn_or_psn,
    the_retry_count_is_kept,
    a_psn_that_is_behind_shows_only_at_the_receiver,
    no_receive_posted,
    a_message_too_large_for_the_receiver,
    the_peer_refuses_a_request,
    the_peer_writes_to_memory_that_was_not_granted,
    the_device_stops_the_queue_pair,
    what_arrived_before_a_failure_can_be_read,
];

// From `enum ibv_wc_status`.
const REMOTE_INVALID_REQUEST: u32 = 9;
const REMOTE_ACCESS_ERROR: u32 = 10;
const REMOTE_OPERATION_ERROR: u32 = 11;
const RETRIES_EXCEEDED: u32 = 12;
const RNR_RETRIES_EXCEEDED: u32 = 13;
const FATAL_ERROR: u32 = 19;

#[track_caller]
fn expect_send_failure(file: &Ferry, errno: Errno, completion_status: u32) -> ferry_status {
    let status = expect_failure(file, errno);
    assert_eq!(
        (status.cause, status.cause_code),
        (FERRY_CAUSE_SEND, completion_status)
    );
    assert_eq!(file.fsync(), Err(errno));
    status
}

fn silent_peer_with_the_defaults() {
    let (a, b) = shared(pair());
    b.reset().unwrap();
    let reader = Blocked::on(|| a.read());
    a.write_numbered(0..2 * DEPTH);
    let writer = Blocked::on(|| a.write(b"waits"));
    let status = expect_send_failure(a, Errno::TIMEDOUT, RETRIES_EXCEEDED);
    assert_eq!(
        (status.sent_messages, status.failed_sends),
        (0, (2 * DEPTH).into())
    );
    assert_eq!(reader.result(), Err(Errno::TIMEDOUT));
    assert_eq!(writer.result(), Err(Errno::TIMEDOUT));
    assert_eq!(a.connect(towards(b)), Err(Errno::ISCONN));
}

fn wrong_gid_qpn_or_psn() {
    let mistakes: [fn(&mut ferry_connect, u32); 3] = [
        |r, _| r.peer_gid = gid("192.0.2.99"),
        |r, _| r.peer_qpn ^= 0x8_0000,
        |r, psn| (r.flags, r.send_psn) = (r.flags | FERRY_SET_SEND_PSN, (psn + 100) & 0xff_ffff),
    ];
    for mistake in mistakes {
        let (a, b) = (Ferry::created(on_rxe()), Ferry::created(on_rxe()));
        b.connect(towards(&a)).unwrap();
        let mut request = impatient(towards(&b));
        mistake(&mut request, a.endpoint().send_psn);
        a.connect(request).unwrap();
        a.write(b"astray").unwrap();
        expect_send_failure(&a, Errno::TIMEDOUT, RETRIES_EXCEEDED);
        let status = b.status();
        assert_eq!(
            (status.state, status.received_messages),
            (FERRY_STATE_CONNECTED, 0)
        );
    }
}

fn the_retry_count_is_kept() {
    let peer = WirePeer::new();
    for retry_count in [0, 3] {
        let file = peer.connection(ferry_connect {
            retry_count,
            ..impatient(WirePeer::request())
        });
        file.write(b"again").unwrap();
        expect_send_failure(&file, Errno::TIMEDOUT, RETRIES_EXCEEDED);
        let packets = std::iter::from_fn(|| peer.next_within(Duration::ZERO));
        assert_eq!(packets.count(), 1 + usize::from(retry_count));
    }
}

fn a_psn_that_is_behind_shows_only_at_the_receiver() {
    let (a, b) = (Ferry::created(on_rxe()), Ferry::created(on_rxe()));
    let mut request = towards(&a);
    // Until it has received something, rxe acknowledges a duplicate with the highest PSN there is.
    request.recv_psn = 0xff_ff64;
    b.connect(request).unwrap();
    let behind = ferry_connect {
        flags: FERRY_SET_SEND_PSN,
        send_psn: 0xff_ff00,
        ..towards(&b)
    };
    a.connect(behind).unwrap();
    sleep_ms(200);
    let before = b.status().idle_ms;
    a.write(b"taken for a duplicate").unwrap();
    assert_eq!(a.fsync(), Ok(()));
    let status = b.status_when(|status| status.idle_ms > before);
    assert!(before >= 150);
    assert_eq!(
        (status.received_messages, status.receives_posted),
        (0, DEPTH)
    );
}

fn no_receive_posted() {
    let (a, b) = (Ferry::created(on_rxe()), Ferry::created(on_rxe()));
    b.connect(towards(&a)).unwrap();
    let request = ferry_connect {
        flags: FERRY_SET_RNR_RETRY,
        rnr_retry: 2,
        ..towards(&b)
    };
    a.connect(request).unwrap();
    a.write_numbered(0..DEPTH + 1);
    let status = expect_send_failure(&a, Errno::NOBUFS, RNR_RETRIES_EXCEEDED);
    assert_eq!(
        (status.sent_messages, status.failed_sends),
        (DEPTH.into(), 1)
    );
    b.read_numbered(0..DEPTH);
}

fn a_message_too_large_for_the_receiver() {
    let with_size = |max_message| {
        Ferry::created(from_ip(
            RXE_ADDRESS,
            ferry_config {
                max_message,
                ..SMALL
            },
        ))
    };
    // The buffer ends in the only packet, in the last of several, and in an earlier one.
    for (room, size) in [(1001, 1002), (5001, 5002), (5001, 20000)] {
        let (a, b) = (with_size(size), with_size(room));
        join(&a, &b);
        a.write(&vec![0; size as usize]).unwrap();
        let status = expect_failure(&b, Errno::OVERFLOW);
        assert_eq!(
            (status.cause, status.received_messages),
            (FERRY_CAUSE_RECEIVE, 0)
        );
        assert_eq!(expect_failure(&a, Errno::REMOTEIO).cause, FERRY_CAUSE_SEND);
    }
}

fn the_peer_refuses_a_request() {
    let peer = WirePeer::new();
    for (opcode, syndrome, errno, completion_status) in [
        (
            ACKNOWLEDGE,
            NAK_INVALID_REQUEST,
            Errno::REMOTEIO,
            REMOTE_INVALID_REQUEST,
        ),
        (
            ACKNOWLEDGE,
            NAK_OPERATION,
            Errno::REMOTEIO,
            REMOTE_OPERATION_ERROR,
        ),
        (
            ACKNOWLEDGE,
            NAK_ACCESS,
            Errno::KEYREJECTED,
            REMOTE_ACCESS_ERROR,
        ),
        // No answer to a SEND at all.
        (READ_RESPONSE_ONLY, ACK, Errno::IO, FATAL_ERROR),
    ] {
        let file = peer.connection(WirePeer::request());
        file.write(b"refused").unwrap();
        peer.send(&file, opcode, peer.next().psn, &[syndrome, 0, 0, 1]);
        expect_send_failure(&file, errno, completion_status);
    }
}

fn the_peer_writes_to_memory_that_was_not_granted() {
    let peer = WirePeer::new();
    let file = peer.connection(WirePeer::request());
    let (address, key, length) = (0x1000u64.to_be_bytes(), [0, 0, 0x12, 0x34], [0, 0, 0, 4]);
    peer.send(
        &file,
        WRITE_ONLY,
        0,
        &[&address[..], &key, &length, b"data"].concat(),
    );
    assert!(matches!(
        peer.next().body[0],
        NAK_ACCESS | NAK_INVALID_REQUEST
    ));
    assert_eq!(
        expect_failure(&file, Errno::KEYREJECTED).cause,
        FERRY_CAUSE_EVENT
    );
    // No send failed.
    assert_eq!(file.fsync(), Ok(()));
}

/// rxe does so, with no event, when a message has no beginning.
fn the_device_stops_the_queue_pair() {
    let peer = WirePeer::new();
    let file = peer.connection(WirePeer::request());
    peer.send(&file, SEND_LAST, 0, b"the end");
    assert_eq!(peer.next().body[0], NAK_INVALID_REQUEST);
    assert_eq!(
        expect_failure(&file, Errno::CONNABORTED).received_messages,
        0
    );
}

fn what_arrived_before_a_failure_can_be_read() {
    let (a, b) = (Ferry::created(on_rxe()), Ferry::created(on_rxe()));
    a.connect(impatient(towards(&b))).unwrap();
    b.connect(towards(&a)).unwrap();
    b.write_numbered(0..3);
    b.fsync().unwrap();
    b.reset().unwrap();
    a.write(b"lost").unwrap();
    a.status_when(|status| status.state == FERRY_STATE_FAILED);
    assert_eq!(a.write(b"late"), Err(Errno::TIMEDOUT));
    a.read_numbered(0..3);
    expect_failure(&a, Errno::TIMEDOUT);
}

// SPDX-License-Identifier: GPL-2.0

//! A peer that breaks the paced wire's rules ends its own connection, and no other.

use crate::fixture::*;

tests![
    a_bad_hello_is_rejected per Provider,
    a_bad_hello_in_the_acceptance per Provider,
    bad_frames_from_the_dialer per Provider,
    bad_frames_from_the_listener per Provider,
];

fn with_byte(mut bytes: Vec<u8>, place: usize, value: u8) -> Vec<u8> {
    bytes[place] = value;
    bytes
}

fn bad_hellos() -> Vec<(ferry_violation, Vec<u8>)> {
    let malformed = [
        sound_hello()[..5].to_vec(),
        with_byte(sound_hello(), 5, 23),
        // Each of these lengths reaches past the private data.
        with_byte(sound_hello(), 5, 255),
        with_byte(sound_hello(), 6, 255),
        hello(0, 120, 1),
        hello(100, 119, 1),
        hello(u32::MAX, u32::MAX, 1),
        hello(100, 120, 0),
        hello(100, 120, 65537),
    ];
    let versions = [0, 2].map(|version| {
        (
            FERRY_VIOLATION_VERSION,
            with_byte(sound_hello(), 4, version),
        )
    });
    let malformed = malformed.map(|hello| (FERRY_VIOLATION_HELLO, hello));
    malformed.into_iter().chain(versions).collect()
}

#[track_caller]
fn expect_violation(file: &Ferry, violation: ferry_violation) {
    let status = expect_failure(file, Errno::PROTO);
    assert_eq!(
        (status.cause, status.cause_code),
        (FERRY_CAUSE_PROTOCOL, violation)
    );
}

fn a_bad_hello_is_rejected(provider: Provider) {
    let listener = provider.listener();
    let bystanders = listener.pair(dial_to(&listener));
    for (violation, hello) in bad_hellos() {
        let peer = Ferry::open();
        assert_eq!(
            peer.dial(dial_by_hand(&listener, &hello)),
            Err(Errno::PERM),
            "{hello:?}"
        );
        let reason = String::from_utf8(peer.peers_data()).unwrap();
        let word = if violation == FERRY_VIOLATION_VERSION {
            "version"
        } else {
            "malformed"
        };
        assert!(reason.contains(word), "{reason:?} for {hello:?}");
    }
    let status = listener.status_when(|status| status.turned_away == bad_hellos().len() as u64);
    assert_eq!(status.queued_requests, 0);
    for (client, server) in [bystanders, listener.pair(dial_to(&listener))] {
        exchange(&client, &server);
    }
}

fn a_bad_hello_in_the_acceptance(provider: Provider) {
    let (listener, bystanders) = (listen_by_hand(provider.ip()), provider.paced_pair());
    for (violation, hello) in bad_hellos() {
        let client = Ferry::dialing(dial_to(&listener));
        let peer = listener.accept_with(answer(0, &hello)).unwrap();
        expect_violation(&client, violation);
        peer.status_when(|status| status.state == FERRY_STATE_FAILED);
    }
    exchange(&bystanders.0, &bystanders.1);
}

/// The counters of a peer that has seen nothing.
const FRESH: [u32; 3] = [PEER_CREDITS, 0, 0];

/// Each list follows one sound data frame, and only its last frame must be refused.
fn bad_frames() -> Vec<(ferry_violation, Vec<Vec<u8>>)> {
    let (control, data) = (frame(0, FRESH, &[]), frame(0, FRESH, &[b"sound"]));
    let counting = |counters| frame(0, counters, &[b"unsound"]);
    let alone = [
        (FERRY_VIOLATION_HEADER, control[..15].to_vec()),
        (FERRY_VIOLATION_HEADER, frame(8, FRESH, &[])),
        (FERRY_VIOLATION_HEADER, with_byte(control.clone(), 1, 1)),
        (FERRY_VIOLATION_HEADER, frame(0, FRESH, &[&b"x"[..]; 257])),
        (FERRY_VIOLATION_RECORD, [&control[..], b"x"].concat()),
        (FERRY_VIOLATION_RECORD, data[..data.len() - 1].to_vec()),
        (FERRY_VIOLATION_RECORD, with_byte(data.clone(), 2, 2)),
        (FERRY_VIOLATION_RECORD, with_byte(data.clone(), 19, 0xff)),
        (
            FERRY_VIOLATION_RECORD,
            frame(0, FRESH, &[&[0; PEER_MESSAGE as usize + 1]]),
        ),
        (FERRY_VIOLATION_CREDITS, counting([PEER_CREDITS - 1, 0, 0])),
        (FERRY_VIOLATION_CREDITS, counting([65537, 0, 0])),
        (FERRY_VIOLATION_CREDITS, counting([PEER_CREDITS, 1, 0])),
        (FERRY_VIOLATION_CREDITS, counting([PEER_CREDITS, 0, 4])),
        (FERRY_VIOLATION_ORDER, frame(READ, FRESH, &[])),
    ];
    let mut cases = Vec::from(alone.map(|(violation, frame)| (violation, vec![frame])));
    cases.push((FERRY_VIOLATION_OVERRUN, vec![data.clone(); DEPTH as usize]));
    cases
}

/// `connect` returns a hand-made peer that may send, and Ferry's end.
fn send_bad_frames(connect: impl Fn() -> (Ferry, Ferry)) {
    let sound = frame(0, FRESH, &[b"sound"]);
    for (violation, frames) in bad_frames() {
        let (peer, ferry) = connect();
        [&sound]
            .into_iter()
            .chain(&frames)
            .for_each(|frame| peer.write(frame).unwrap());
        ferry.status_when(|status| status.state == FERRY_STATE_FAILED);
        for _ in 0..frames.len() {
            assert_eq!(ferry.read().unwrap(), b"sound");
        }
        expect_violation(&ferry, violation);
        peer.status_when(|status| status.state == FERRY_STATE_FAILED);
    }

    let (peer, ferry) = connect();
    peer.write(&frame(END, FRESH, &[])).unwrap();
    peer.write(&sound).unwrap();
    let status = ferry.status_when(|status| status.state == FERRY_STATE_FAILED);
    let seen = (status.cause, status.cause_code, status.received_messages);
    assert_eq!(seen, (FERRY_CAUSE_PROTOCOL, FERRY_VIOLATION_ORDER, 0));

    // Control frames that never acknowledge Ferry's, slowly enough to find a buffer each.
    let (peer, ferry) = connect();
    wait_until("it is cut off", || {
        sleep_ms(20);
        peer.write(&frame(0, FRESH, &[])).is_err()
    });
    expect_violation(&ferry, FERRY_VIOLATION_OVERRUN);
}

fn bad_frames_from_the_dialer(provider: Provider) {
    let listener = provider.listener();
    let (client, server) = listener.pair(dial_to(&listener));
    send_bad_frames(|| listener.pair(dial_by_hand(&listener, &sound_hello())));
    exchange(&client, &server);
}

fn bad_frames_from_the_listener(provider: Provider) {
    let (listener, bystanders) = (listen_by_hand(provider.ip()), provider.paced_pair());
    send_bad_frames(|| {
        let ferry = Ferry::dialing(dial_to(&listener));
        let peer = listener.accept_with(answer(0, &sound_hello())).unwrap();
        let flags = if provider == Provider::Siw { PROBE } else { 0 };
        assert_eq!(peer.read().unwrap(), frame(flags, [DEPTH, 0, 0], &[]));
        (peer, ferry)
    });
    exchange(&bystanders.0, &bystanders.1);
}

// SPDX-License-Identifier: GPL-2.0

//! The packets themselves, as a simple device at the other end of a cable sees them.

use crate::fixture::*;

tests![
    a_message_is_one_send_with_no_byte_added on Both,
    attributes_reach_the_packets,
    a_device_with_qpn_0_sends_from_psn_0,
    the_rnr_timer_reaches_the_peer,
    an_empty_message_stays_for_a_reap,
];

fn a_message_is_one_send_with_no_byte_added() {
    let peer = WirePeer::new();
    let file = peer.connection(WirePeer::request());
    for (psn, size) in (0..).zip([1, 5, 1024]) {
        let body = pattern(psn.into(), size);
        file.write(&body).unwrap();
        let expected = Packet {
            hop_limit: 64,
            traffic_class: 0,
            opcode: SEND_ONLY,
            pkey: 0xffff,
            qpn: 0,
            psn,
            body,
        };
        assert_eq!(peer.next(), expected);
        // Accepted is not delivered.
        assert_eq!(file.status().sent_messages, u64::from(psn));
        peer.answer(&file, psn, ACK);
        assert_eq!(file.fsync(), Ok(()));
    }
    drop(file);
    assert_eq!(peer.next_within(Duration::from_millis(200)), None);
}

fn attributes_reach_the_packets() {
    let peer = WirePeer::new();
    let request = WirePeer::request();
    let file = peer.connection(ferry_connect {
        flags: request.flags | FERRY_SET_PATH_MTU | FERRY_SET_HOP_LIMIT | FERRY_SET_PKEY,
        peer_qpn: 0xabcdef,
        send_psn: 0xff_ffff,
        path_mtu: 256,
        pkey: 0xffff,
        hop_limit: 9,
        traffic_class: 0x68,
        ..request
    });
    assert_eq!(file.endpoint().send_psn, 0xff_ffff);
    let message = pattern(3, 600);
    file.write(&message).unwrap();
    let packets = [(SEND_FIRST, 0xff_ffff), (SEND_MIDDLE, 0), (SEND_LAST, 1)];
    for ((opcode, psn), body) in packets.into_iter().zip(message.chunks(256)) {
        let expected = Packet {
            hop_limit: 9,
            traffic_class: 0x68,
            opcode,
            pkey: 0xffff,
            qpn: 0xabcdef,
            psn,
            body: body.into(),
        };
        assert_eq!(peer.next(), expected);
    }
}

fn a_device_with_qpn_0_sends_from_psn_0() {
    let peer = WirePeer::new();
    let file = peer.connection(WirePeer::request());
    assert_eq!(peer.deliver(&file, 0, b"frame").qpn, 0);
    assert_eq!(file.read().unwrap(), b"frame");
}

fn the_rnr_timer_reaches_the_peer() {
    let peer = WirePeer::new();
    for (flag, rnr_timer, code) in [(0, 0, 12), (FERRY_SET_RNR_TIMER, 20, 20)] {
        let mut request = WirePeer::request();
        (request.flags, request.rnr_timer) = (request.flags | flag, rnr_timer);
        let file = peer.connection(request);
        for psn in 0..DEPTH {
            peer.deliver(&file, psn, b"unread");
        }
        peer.send(&file, SEND_ONLY, DEPTH, b"one too many");
        assert_eq!(peer.next().body[0], RNR_NAK | code);
    }
}

fn an_empty_message_stays_for_a_reap() {
    let peer = WirePeer::new();
    let file = shared(peer.connection(WirePeer::request()));
    let reader = Blocked::on(|| file.read());
    peer.deliver(file, 0, b"");
    assert_eq!(reader.result(), Err(Errno::NOMSG));
    peer.deliver(file, 1, b"something");
    let status = file.status_when(|status| status.unread_messages == 2);
    assert_eq!(
        (status.next_message_size, file.read()),
        (0, Err(Errno::NOMSG))
    );
    assert_eq!(file.arrival(), Arrival::Message(vec![], None));
    assert_eq!(file.status().next_message_size, 9);
    assert_eq!(file.read().unwrap(), b"something");
    assert_eq!(file.events(), PollFlags::OUT);
}

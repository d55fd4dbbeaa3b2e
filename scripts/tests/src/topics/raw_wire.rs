// SPDX-License-Identifier: GPL-2.0

//! Connections by address on the raw wire.

use crate::fixture::*;

tests![
    either_side_may_insist_on_it per Provider,
    write_then_close_delivers per Provider on Both,
    a_message_too_large_for_a_listener_that_offered_pacing,
    the_rnr_timer_is_short_at_both_ends,
];

fn either_side_may_insist_on_it(provider: Provider) {
    for (dial_flags, listen_flags) in [(FERRY_RAW, 0), (0, FERRY_RAW), (FERRY_RAW, FERRY_RAW)] {
        let listener = Ferry::listening(ferry_listen {
            flags: listen_flags,
            ..listen_on(provider.ip())
        });
        let (client, server) = listener.pair(ferry_dial {
            flags: dial_flags,
            ..dial_to(&listener)
        });
        exchange(&client, &server);
        for file in [&client, &server] {
            assert_eq!(file.shutdown(FERRY_UNTIL_QUEUED), Err(Errno::NOPROTOOPT));
            let status = file.status();
            assert_eq!((status.wire, status.data_frames), (FERRY_WIRE_RAW, 1));
            // Only iWARP needs credits.
            assert_eq!(status.control_frames > 0, provider == Provider::Siw);
        }
        assert_eq!(
            client.peers_data(),
            provider.padded(b"", FERRY_MAX_ACCEPT_DATA)
        );
        if dial_flags == FERRY_RAW {
            assert_eq!(
                server.peers_data(),
                provider.padded(b"", FERRY_MAX_DIAL_DATA)
            );
        }
    }
}

fn write_then_close_delivers(provider: Provider) {
    let (a, b) = provider.pair_with(FERRY_RAW, LINGERING);
    a.write_numbered(0..CAPACITY);
    drop(a);
    b.read_numbered(0..CAPACITY);
    b.read_end();
    b.status_when(|status| status.state == FERRY_STATE_FAILED);
    assert_eq!(b.write(b"late"), Err(Errno::PIPE));
    assert_eq!(
        b.events(),
        PollFlags::IN | PollFlags::OUT | PollFlags::RDHUP | PollFlags::HUP
    );
}

fn a_message_too_large_for_a_listener_that_offered_pacing() {
    let listener = Provider::Rxe.listener();
    let (client, server) = listener.pair(dial_by_hand(&listener, b""));
    client
        .write(&vec![0; SMALL.max_message as usize + 1])
        .unwrap();
    assert_eq!(
        expect_failure(&server, Errno::OVERFLOW).received_messages,
        0
    );
}

/// rdma_cm's own default is code 0, which is 655 ms.
fn the_rnr_timer_is_short_at_both_ends() {
    const TIMER_CODE: u8 = 12;
    add_spare_link();
    let far = Namespace::at_far_end();
    for far_listens in [true, false] {
        let (here, there) = (Ferry::open(), far.enter(Ferry::open));
        let (listener, client, ip) = if far_listens {
            (there, here, FAR_ADDRESS)
        } else {
            (here, there, SPARE_ADDRESS)
        };
        listener.listen(listen_on(ip)).unwrap();
        client
            .start_dial(ferry_dial {
                flags: FERRY_RAW,
                ..dial_to(&listener)
            })
            .unwrap();
        let server = listener.accept_from(&client);
        let (writer, reader) = if far_listens {
            (client, server)
        } else {
            (server, client)
        };

        let wire = WirePeer::watching(c"near");
        writer.write_numbered(0..DEPTH + 1);
        let mut packets = std::iter::repeat_with(|| wire.next());
        let refusal =
            packets.find(|packet| packet.opcode == ACKNOWLEDGE && packet.body[0] & 0xe0 == RNR_NAK);
        assert_eq!(refusal.unwrap().body[0], RNR_NAK | TIMER_CODE);
        reader.read_numbered(0..DEPTH + 1);
        writer.fsync().unwrap();
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Messages on the paced wire.

use crate::fixture::*;

tests![
    either_side_may_send_first per Provider,
    the_smaller_size_is_agreed per Provider,
    the_largest_message per Provider,
    a_slow_reader_holds_the_writer_back per Provider,
    small_messages_are_packed_and_read_alone per Provider on Both,
    both_ways_with_one_credit per Provider on Both,
    fsync_means_that_the_peer_has_the_data per Provider,
    write_then_close_delivers per Provider on Both,
    the_bytes_are_those_of_the_specification per Provider,
    an_iwarp_connector_that_hears_nothing_probes_early,
    a_dialler_that_outruns_siws_accept_is_heard,
];

fn either_side_may_send_first(provider: Provider) {
    let (client, server) = provider.paced_pair();
    exchange(&client, &server);

    // The server does not even wait to be connected.
    let listener = provider.listener();
    let client = Ferry::dialing(dial_to(&listener));
    exchange(&listener.accept().unwrap(), &client);
}

fn the_smaller_size_is_agreed(provider: Provider) {
    let listener = provider.listener();
    for max_message in [100, 9000] {
        let config = ferry_config {
            max_message,
            recv_depth: 7,
            ..LINGERING
        };
        let (client, server) = listener.pair(ferry_dial {
            config,
            ..dial_to(&listener)
        });
        assert_eq!(
            (client.status().credits, server.status().credits),
            (DEPTH, 7)
        );
        let agreed = max_message.min(LINGERING.max_message);
        for (from, to) in [(&client, &server), (&server, &client)] {
            assert_eq!(from.status().config.max_message, agreed);
            let message = pattern(1, agreed as usize + 1);
            assert_eq!(from.write(&message), Err(Errno::MSGSIZE));
            from.write(&message[1..]).unwrap();
            assert_eq!(to.read().unwrap(), message[1..]);
        }
    }
}

fn the_largest_message(provider: Provider) {
    let max_message = Ferry::open()
        .port(&format!("{}0", provider.name()))
        .max_message;
    let (a, b) = provider.pair_with(
        0,
        ferry_config {
            max_message,
            recv_depth: 1,
            ..LINGERING
        },
    );
    let message = pattern(2, max_message as usize);
    a.write(&message).unwrap();
    assert!(b.read_up_to(message.len()).unwrap() == message);
}

fn a_slow_reader_holds_the_writer_back(provider: Provider) {
    let (a, b) = shared(provider.paced_pair());
    assert_eq!(a.events(), PollFlags::OUT);
    a.use_up_credits();
    b.status_when(|status| status.unread_messages == DEPTH);
    assert_eq!(
        (a.events(), b.events()),
        (PollFlags::empty(), PollFlags::IN | PollFlags::OUT)
    );
    // The other direction is not held up.
    b.write_numbered(0..1);
    a.read_numbered(0..1);
    let writer = Blocked::on(|| a.write_numbered(CAPACITY..CAPACITY + 1));
    b.read_numbered(0..CAPACITY + 1);
    writer.result();
}

fn small_messages_are_packed_and_read_alone(provider: Provider) {
    const COUNT: u32 = 300;
    let (a, b) = provider.pair_with(
        0,
        ferry_config {
            backlog: COUNT,
            ..LINGERING
        },
    );
    let message = |number: u32| numbered(0, number, HEADER + number as usize % 50);
    // A lone message does not wait for company.
    exchange(&a, &b);
    (0..COUNT).for_each(|number| a.write(&message(number)).unwrap());
    for number in 0..COUNT {
        let size = message(number).len();
        assert_eq!(b.read_up_to(size - 1), Err(Errno::MSGSIZE));
        assert_eq!(b.status().next_message_size, size as u32);
        assert_eq!(b.read().unwrap(), message(number));
    }
    a.fsync().unwrap();
    let (sent, received) = (a.status(), b.status());
    assert_eq!(
        [sent.sent_messages, received.received_messages],
        [u64::from(COUNT) + 1; 2]
    );
    assert_eq!(
        (sent.sent_bytes, received.unread_messages),
        (received.received_bytes, 0)
    );
    assert!(sent.data_frames < (COUNT / 4).into(), "{sent:?}");
}

fn both_ways_with_one_credit(provider: Provider) {
    let count = by_kernel(1000, 100);
    let (a, b) = provider.pair_with(
        0,
        ferry_config {
            send_depth: 1,
            recv_depth: 1,
            backlog: 1,
            ..LINGERING
        },
    );
    thread::scope(|scope| {
        for file in [&a, &b] {
            scope.spawn(move || {
                (0..count).for_each(|n| file.write(&numbered(0, n, mixed_size(n, 4096))).unwrap());
                file.shutdown(FERRY_UNTIL_READ).unwrap();
            });
            scope.spawn(move || {
                file.read_numbered(0..count);
                file.read_end();
            });
        }
    });
}

fn fsync_means_that_the_peer_has_the_data(provider: Provider) {
    let cable = Cable::of(provider);
    let listener = Ferry::listening(listen_on(cable.near_ip()));
    let config = ferry_config {
        peer_timeout_ms: 2500,
        ..LINGERING
    };
    let request = ferry_dial {
        config,
        ..dial_to(&listener)
    };
    let client = cable.at_far_end(|| Ferry::dialing(request));
    let server = listener.accept_from(&client);
    exchange(&client, &server);
    cable.silence();
    // On iWARP this send completes, since TCP takes it.
    let written = client.write(b"lost");
    assert_eq!(written.and_then(|()| client.fsync()), Err(Errno::TIMEDOUT));
}

fn write_then_close_delivers(provider: Provider) {
    let listener = provider.listener();
    for client_writes in [true, false] {
        let (client, server) = listener.pair(dial_to(&listener));
        let (writer, reader) = if client_writes {
            (client, server)
        } else {
            (server, client)
        };
        writer.use_up_credits();
        drop(writer);
        reader.read_numbered(0..CAPACITY);
        assert_eq!(
            expect_failure(&reader, Errno::CONNRESET).cause,
            FERRY_CAUSE_DISCONNECTED
        );
    }

    // A server that has closed before its client has heard that it was accepted.
    let client = Ferry::dialing(dial_to(&listener));
    listener.accept().unwrap().write_numbered(0..1);
    client.read_numbered(0..1);
    expect_failure(&client, Errno::CONNRESET);
}

fn the_bytes_are_those_of_the_specification(provider: Provider) {
    let listener = provider.listener();
    // A later revision's hello: longer, with a feature, and then the caller's own bytes.
    let mut offer = [&sound_hello()[..], b"??", b"own"].concat();
    (offer[5], offer[6], offer[7], offer[23]) = (26, 3, 0xff, 0x80);
    let (peer, ferry) = listener.pair(dial_by_hand(&listener, &offer));
    assert_eq!(ferry.peers_data(), b"own");
    let agreed = peer.peers_data();
    let max_frame = u32::from_le_bytes(agreed[12..16].try_into().unwrap());
    assert!(max_frame >= SMALL.max_message + 20);
    assert_eq!(agreed[..24], hello(SMALL.max_message, max_frame, DEPTH));

    // The listener keeps its message until the first frame has come.
    ferry.write(b"first").unwrap();
    sleep_ms(100);
    assert_eq!(peer.status().received_messages, 0);
    peer.write(&frame(0, [PEER_CREDITS, 0, 0], &[])).unwrap();
    assert_eq!(peer.read().unwrap(), frame(0, [DEPTH, 0, 1], &[b"first"]));

    peer.write(&frame(
        PROBE | END,
        [PEER_CREDITS, 1, 0],
        &[b"a", b"", b"bc"],
    ))
    .unwrap();
    assert_eq!(peer.read().unwrap(), frame(0, [DEPTH, 1, 1], &[]));
    for record in [&b"a"[..], b"", b"bc"] {
        assert_eq!(ferry.arrival(), Arrival::Message(record.into(), None));
    }
    ferry.read_end();
    assert_eq!(peer.read().unwrap(), frame(READ, [DEPTH + 1, 1, 1], &[]));
}

fn an_iwarp_connector_that_hears_nothing_probes_early() {
    // So that the accept has returned before the probe, which siw would otherwise overlook too.
    put_workers_last();
    let listener = listen_by_hand(SIW_ADDRESS);
    // The keep-alive's first probe would come long after this test has given up.
    let config = ferry_config {
        peer_timeout_ms: 600_000,
        ..SMALL
    };
    let _ferry = Ferry::dialing(ferry_dial {
        config,
        ..dial_to(&listener)
    });
    let peer = listener.accept_with(answer(0, &sound_hello())).unwrap();
    peer.status_when(|status| status.received_messages == 2);
    for _ in 0..2 {
        assert_eq!(peer.read().unwrap(), frame(PROBE, [DEPTH, 0, 0], &[]));
    }
}

/// If its messages filled TCP's window, no later frame could draw siw's attention to them.
fn a_dialler_that_outruns_siws_accept_is_heard() {
    let config = ferry_config {
        max_message: 256 << 10,
        peer_timeout_ms: 10_000,
        ..LINGERING
    };
    let listener = Ferry::listening(ferry_listen {
        config,
        ..listen_on(SIW_ADDRESS)
    });
    let request = ferry_dial {
        config,
        ..dial_to(&listener)
    };
    stay_on_first_cpu();
    let message = &pattern(1, 256 << 10);
    thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(move || {
                let client = Ferry::dialing(request);
                (0..3).for_each(|_| client.write(message).unwrap());
                client.fsync().unwrap();
            });
        }
        put_workers_first();
        for server in [(); 10].map(|()| listener.accept().unwrap()) {
            (0..3).for_each(|_| assert!(server.read_up_to(message.len()).unwrap() == *message));
        }
    });
}

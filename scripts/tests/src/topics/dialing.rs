// SPDX-License-Identifier: GPL-2.0

//! Dials that succeed: addresses, private data, and the ways of waiting.

use crate::fixture::*;

tests![
    another_dial_does_not_resume_an_interrupted_one per Provider,
    of_two_dials_on_one_file_only_one_is_heard on Both,
    both_ends_know_both_addresses per Provider on Both,
    from_a_chosen_address_and_port per Provider,
    ipv6 per Provider,
    private_data_in_each_direction per Provider,
    without_blocking per Provider,
    a_signal_ends_the_wait_and_not_the_dial per Provider,
    a_rejection_after_the_answer_is_a_disconnect on Stock,
    a_rejection_leaves_time_for_a_nak on Stock,
    closing_without_the_rtu_tells_the_peer on Stock,
];

#[track_caller]
fn expect_addresses(client: &Ferry, server: &Ferry, listening: ferry_address) {
    let (ours, theirs) = (client.addresses(), server.addresses());
    assert_eq!((ours.peer, theirs.local), (listening, listening));
    assert_eq!(ours.local, theirs.peer);
    assert_eq!(ours.local.ip, listening.ip);
    assert!(![0, listening.port].contains(&ours.local.port));
    assert_eq!([ours.wire, theirs.wire], [FERRY_WIRE_PACED; 2]);
    exchange(client, server);
}

fn both_ends_know_both_addresses(provider: Provider) {
    let listener = provider.listener();
    let ferry_addresses { local, peer, .. } = listener.addresses();
    assert_eq!((local.ip, peer), (gid(provider.ip()), Default::default()));
    assert_ne!(local.port, 0);
    let (client, server) = listener.pair(dial_to(&listener));
    expect_addresses(&client, &server, local);
}

fn from_a_chosen_address_and_port(provider: Provider) {
    let (listener, local) = (provider.listener(), address(provider.ip(), 7300));
    let request = ferry_dial {
        local,
        ..dial_to(&listener)
    };
    let (client, server) = listener.pair(request);
    assert_eq!(server.addresses().peer, local);
    expect_addresses(&client, &server, request.peer);
    assert_eq!(Ferry::open().dial(request), Err(Errno::ADDRINUSE));
}

fn ipv6(provider: Provider) {
    const GLOBAL: &str = "2001:db8::1";
    const LINK_LOCAL: &str = "fe80::1";
    provider.add_spare_link();
    ip(&format!(
        "address add {GLOBAL}/64 dev near nodad
         address add {LINK_LOCAL}/64 dev near nodad"
    ));
    let index = std::fs::read_to_string("/sys/class/net/near/ifindex").unwrap();
    for (ip, scope_id) in [(GLOBAL, 0), (LINK_LOCAL, index.trim().parse().unwrap())] {
        if provider == Provider::Rxe {
            wait_for_gid(ip);
        }
        let own = ferry_address {
            scope_id,
            ..address(ip, 0)
        };
        for local in [own, address("::", 0)] {
            let listener = Ferry::listening(listen_at(local));
            let port = listener.addresses().local.port;
            let peer = ferry_address { port, ..own };
            let (client, server) = listener.pair(dial_at(peer));
            expect_addresses(&client, &server, peer);
            // Even the wildcard is for IPv6 alone.
            let over_ipv4 = dial_at(address(SPARE_ADDRESS, port));
            let refusal = match provider {
                Provider::Rxe => Errno::PERM,
                Provider::Siw => Errno::CONNREFUSED,
            };
            assert_eq!(Ferry::open().dial(over_ipv4), Err(refusal));
            assert_eq!(listener.status().turned_away, 0);
        }
    }
}

fn private_data_in_each_direction(provider: Provider) {
    let listener = provider.listener();
    let (dial_room, accept_room) = (FERRY_MAX_DIAL_DATA, FERRY_MAX_ACCEPT_DATA);
    for (flags, asked, answered) in [
        (0, 0, 0),
        (0, 3, 5),
        (
            0,
            dial_room - FERRY_HELLO_SIZE,
            accept_room - FERRY_HELLO_SIZE,
        ),
        (FERRY_RAW, 3, 5),
        (FERRY_RAW, dial_room, accept_room),
    ] {
        let as_delivered = |bytes: &[u8], room| match flags {
            FERRY_RAW => provider.padded(bytes, room),
            _ => bytes.to_vec(),
        };
        let (question, reply) = (pattern(1, asked as usize), pattern(2, answered as usize));
        let client = Ferry::dialing(ferry_dial {
            flags,
            private_data: private(&question),
            ..dial_to(&listener)
        });
        let request = listener.next_request().unwrap();
        assert_eq!(
            bytes_of(request.private_data),
            as_delivered(&question, dial_room)
        );
        let server = listener
            .accept_with(answer(request.request, &reply))
            .unwrap();
        assert_eq!(client.outcome(), Ok(()));
        assert_eq!(client.peers_data(), as_delivered(&reply, accept_room));
        assert_eq!(server.peers_data(), as_delivered(&question, dial_room));
        assert_eq!(client.addresses().wire, request.wire);
    }
}

fn without_blocking(provider: Provider) {
    let (listener, client) = (provider.listener(), shared(Ferry::open()));
    client.set_nonblocking(true);
    assert_eq!(client.dial(dial_to(&listener)), Err(Errno::INPROGRESS));
    listener.next_request().unwrap();
    let status = client.status();
    assert_eq!(
        (status.state, status.wire),
        (FERRY_STATE_CONNECTING, FERRY_WIRE_UNDECIDED)
    );
    assert_eq!(client.events(), PollFlags::empty());
    assert_eq!(client.read(), Err(Errno::AGAIN));
    assert_eq!(client.write(b"early"), Err(Errno::AGAIN));

    client.set_nonblocking(false);
    let poller = Blocked::on(|| client.wait_for(PollFlags::OUT));
    let writer = Blocked::on(|| client.write(b"waits"));
    let server = listener.accept().unwrap();
    assert_eq!(
        (poller.result(), writer.result()),
        (Ok(PollFlags::OUT), Ok(()))
    );
    assert_eq!(server.read().unwrap(), b"waits");
}

fn a_signal_ends_the_wait_and_not_the_dial(provider: Provider) {
    let (listener, client) = (provider.listener(), shared(Ferry::open()));
    let request = dial_to(&listener);
    let dial = || Blocked::on(move || client.dial(request));
    for _ in 0..2 {
        assert_eq!(dial().interrupt(), Err(Errno::INTR));
    }
    let last = dial();
    let server = listener.accept().unwrap();
    assert_eq!(last.result(), Ok(()));
    exchange(client, &server);
    assert_eq!(listener.status().queued_requests, 0);
}

fn another_dial_does_not_resume_an_interrupted_one(provider: Provider) {
    let (first, second) = (provider.listener(), provider.listener());
    let (client, request) = (shared(Ferry::open()), dial_to(&first));
    let interrupted = Blocked::on(move || client.dial(request)).interrupt();
    assert_eq!(interrupted, Err(Errno::INTR));
    let server = first.accept_from(client);
    for other in [
        dial_to(&second),
        ferry_dial {
            flags: FERRY_RAW,
            ..request
        },
        ferry_dial {
            private_data: private(b"other"),
            ..request
        },
    ] {
        assert_eq!(client.dial(other), Err(Errno::EXIST));
    }
    assert_eq!(second.status().queued_requests, 0);
    assert_eq!(client.dial(request), Ok(()));
    exchange(client, &server);
}

/// Each connection and listener takes the next number, even one that is given up at once.
fn of_two_dials_on_one_file_only_one_is_heard() {
    let listener = Provider::Rxe.listener();
    let (request, rounds) = (dial_to(&listener), by_kernel(60, 6));
    let newest = || listener.survey().last().unwrap().id;
    let mut numbers_used = Vec::new();
    for round in 0..rounds {
        let (file, line) = (Ferry::open(), std::sync::Barrier::new(2));
        file.set_nonblocking(true);
        let before = (Provider::Rxe.listener(), newest()).1;
        let dial = || {
            line.wait();
            file.dial(request).unwrap_err()
        };
        let results = thread::scope(|scope| {
            [scope.spawn(dial), scope.spawn(dial)].map(|thread| thread.join().unwrap())
        });
        assert!(
            results.contains(&Errno::EXIST) && results.contains(&Errno::INPROGRESS),
            "round {round}: {results:?}"
        );
        let _server = listener.accept_from(&file);
        numbers_used.push((Provider::Rxe.listener(), newest()).1 - before);
    }
    // Either end, the domain of each, and the second listener.
    assert_eq!(numbers_used, vec![5; rounds]);
}

fn a_rejection_after_the_answer_is_a_disconnect() {
    let cable = Cable::of(Provider::Rxe);
    let (client, server) = pair_without_rtu(&cable, &sound_hello());
    client.write(b"no frame").unwrap();
    expect_failure(&server, Errno::PROTO);
    let status = client.status_when(|status| status.state == FERRY_STATE_FAILED);
    assert_eq!(status.cause, FERRY_CAUSE_DISCONNECTED, "{status:?}");
}

fn a_rejection_leaves_time_for_a_nak() {
    let cable = Cable::of(Provider::Rxe);
    let (client, server) = pair_without_rtu(&cable, &sound_hello());
    let (region, start) = (server.offer(8, FERRY_REMOTE_READ).1, Instant::now());
    expect_denial(Way::RxePaced, &client, write_op(copied(&[1; 8]), &region));
    expect_failure(&server, Errno::KEYREJECTED);
    assert!(start.elapsed() >= Duration::from_millis(240));
}

fn closing_without_the_rtu_tells_the_peer() {
    let cable = Cable::of(Provider::Rxe);
    let (client, server) = pair_without_rtu(&cable, &[]);
    client.write(b"bye").unwrap();
    assert_eq!(server.read().unwrap(), b"bye");
    let start = Instant::now();
    drop(server);
    // A peer that is not told goes on sending, until its retries run out.
    wait_until("the client hears", || client.write(b"more").is_err());
    let status = client.status_when(|status| status.state == FERRY_STATE_FAILED);
    assert_eq!(status.cause, FERRY_CAUSE_DISCONNECTED, "{status:?}");
    assert!(start.elapsed() >= Duration::from_millis(240));
}

// SPDX-License-Identifier: GPL-2.0

//! A listener and its queue of requests.

use rustix::fs::{fcntl_getfl, OFlags};
use rustix::io::{fcntl_getfd, FdFlags};

use crate::fixture::*;

tests![
    poll_follows_the_queue per Provider,
    a_request_is_answered_by_its_number per Provider,
    the_flags_of_the_new_file per Provider,
    a_signal_interrupts_every_wait per Provider,
    a_full_queue_rejects per Provider,
    closing_rejects_the_queue_and_spares_connections per Provider,
    a_wildcard_serves_every_device on Both,
];

fn poll_follows_the_queue(provider: Provider) {
    let listener = shared(provider.listener());
    listener.set_nonblocking(true);
    assert_eq!(listener.events(), PollFlags::empty());
    let errors = [
        listener.next_request().err(),
        listener.accept().err(),
        listener.reject(answer(0, b"")).err(),
    ];
    assert_eq!(errors, [Some(Errno::AGAIN); 3]);

    let poller = Blocked::on(|| listener.wait_for(PollFlags::IN));
    let _client = Ferry::dialing(dial_to(listener));
    assert_eq!(poller.result(), Ok(PollFlags::IN));
    assert_eq!(
        listener.next_request().unwrap(),
        listener.next_request().unwrap()
    );
    assert_eq!(listener.events(), PollFlags::IN);
    listener.accept().unwrap();
    assert_eq!(listener.events(), PollFlags::empty());
}

fn a_request_is_answered_by_its_number(provider: Provider) {
    let listener = provider.listener();
    let [first, second] = [1, 2].map(|count| {
        let private_data = private(&[count]);
        let client = Ferry::dialing(ferry_dial {
            private_data,
            ..dial_to(&listener)
        });
        listener.status_when(|status| status.queued_requests == u32::from(count));
        client
    });
    let oldest = listener.next_request().unwrap();
    assert_eq!(
        (bytes_of(oldest.private_data), oldest.local),
        (vec![1], listener.addresses().local)
    );
    listener.reject(answer(oldest.request, b"")).unwrap();
    assert_eq!(
        listener.accept_with(answer(oldest.request, b"")).err(),
        Some(Errno::NOENT)
    );
    assert_eq!(first.outcome(), Err(Errno::PERM));

    let next = listener.next_request().unwrap();
    assert!(![0, oldest.request].contains(&next.request));
    let server = listener.accept_with(answer(next.request, b"")).unwrap();
    exchange(&second, &server);
    assert_eq!(next.peer, second.addresses().local);
}

fn the_flags_of_the_new_file(provider: Provider) {
    let listener = provider.listener();
    for flags in [0, FERRY_ACCEPT_NONBLOCK] {
        let _client = Ferry::dialing(dial_to(&listener));
        let server = listener
            .accept_with(ferry_answer {
                flags,
                ..answer(0, b"")
            })
            .unwrap();
        assert_eq!(fcntl_getfd(&server), Ok(FdFlags::CLOEXEC));
        assert_eq!(
            fcntl_getfl(&server).unwrap().contains(OFlags::NONBLOCK),
            flags != 0
        );
    }
}

fn a_signal_interrupts_every_wait(provider: Provider) {
    let listener = shared(provider.listener());
    let calls: [fn(&Ferry) -> Option<Errno>; 3] = [
        |file| file.next_request().err(),
        |file| file.accept().err(),
        |file| file.reject(answer(0, b"")).err(),
    ];
    for call in calls {
        assert_eq!(
            Blocked::on(move || call(listener)).interrupt(),
            Some(Errno::INTR)
        );
    }
    // Two threads that wait get one request each.
    let servers = [(); 2].map(|()| Blocked::on(|| listener.accept().unwrap()));
    let clients = [(); 2].map(|()| Ferry::dialing(dial_to(listener)));
    let servers = servers.map(Blocked::result);
    assert_ne!(servers[0].addresses().peer, servers[1].addresses().peer);
    assert_eq!(clients.map(|client| client.outcome()), [Ok(()); 2]);
}

fn a_full_queue_rejects(provider: Provider) {
    let listener = Ferry::listening(ferry_listen {
        queue_length: 1,
        ..listen_on(provider.ip())
    });
    let (first, second) = (Ferry::dialing(dial_to(&listener)), Ferry::open());
    listener.next_request().unwrap();
    assert_eq!(second.dial(dial_to(&listener)), Err(Errno::PERM));
    assert!(second
        .peers_data()
        .starts_with(b"the listener's queue is full"));
    listener.status_when(|status| (status.queued_requests, status.turned_away) == (1, 1));
    exchange(&first, &listener.accept_from(&first));
    let (client, server) = listener.pair(dial_to(&listener));
    exchange(&client, &server);
}

fn closing_rejects_the_queue_and_spares_connections(provider: Provider) {
    let listener = provider.listener();
    let (client, server) = listener.pair(dial_to(&listener));
    let waiting = Ferry::dialing(dial_to(&listener));
    listener.next_request().unwrap();
    drop(listener);
    expect_failure(&waiting, Errno::PERM);
    assert!(waiting.peers_data().starts_with(b"the listener has closed"));
    exchange(&client, &server);
}

fn a_wildcard_serves_every_device() {
    let listener = Ferry::listening(listen_on("0.0.0.0"));
    let local = listener.addresses().local;
    assert_eq!(local.ip, gid("0.0.0.0"));
    for provider in Provider::ALL {
        let peer = address(provider.ip(), local.port);
        let (client, server) = listener.pair(dial_at(peer));
        assert_eq!(server.addresses().local, peer);
        exchange(&client, &server);
    }
}

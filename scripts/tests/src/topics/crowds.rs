// SPDX-License-Identifier: GPL-2.0

//! One listener and very many clients.

use std::net::SocketAddr;

use crate::fixture::*;

tests![
    at_once_and_in_a_row per Provider long on Both,
    a_flood_of_requests_takes_bounded_memory per Provider on Both,
];

/// All of `clients` dial before any is served, and all are connected at the same time.
fn echo_to(clients: std::ops::Range<u32>, request: ferry_dial) {
    let files: Vec<_> = clients
        .map(|number| (number, Ferry::dialing(request)))
        .collect();
    for (number, file) in &files {
        file.write_numbered(*number..number + 1);
    }
    for (number, file) in &files {
        file.read_numbered(*number..number + 1);
    }
    for (_, file) in &files {
        file.shutdown(FERRY_UNTIL_QUEUED).unwrap();
        file.read_end();
    }
}

fn at_once_and_in_a_row(provider: Provider) {
    let (at_once, in_a_row) = by_kernel((128, 2000), (8, 8));
    let line = format!(
        "ferry listen {}:0 --keep --echo --size 4096 --depth 4",
        provider.ip()
    );
    let (mut server, at) = start_listener(&mut command(&line));
    let port = at.parse::<SocketAddr>().unwrap().port();
    let (request, objects) = (dial_at(address(provider.ip(), port)), rdma_objects());

    // The first crowd always leaves the kernel larger.
    echo_to(0..at_once, request);
    expect_rdma_objects(objects);
    expect_no_leak(|| {
        echo_to(0..at_once, request);
        (0..in_a_row).for_each(|number| echo_to(number..number + 1, request));
        expect_rdma_objects(objects);
    });

    assert!(server.try_wait().unwrap().is_none());
    server.kill().unwrap();
    assert_eq!(Ended::of(server).errors, "");
}

fn a_flood_of_requests_takes_bounded_memory(provider: Provider) {
    const QUEUE: u32 = 8;
    let (fillings, waves) = by_kernel((4, 10), (4, 1));
    let listener = Ferry::listening(ferry_listen {
        queue_length: QUEUE,
        ..listen_on(provider.ip())
    });
    let wave = || Vec::from_iter((0..QUEUE).map(|_| Ferry::dialing(dial_to(&listener))));
    let (objects, mut turned_away) = (rdma_objects(), 0);
    // siw gives a dial up after 10 s, so the same requests cannot fill the queue throughout.
    let mut fill_and_flood = || {
        let waiting = wave();
        listener.status_when(|status| status.queued_requests == QUEUE);
        let when_full = rdma_objects();
        for client in (0..waves).flat_map(|_| wave()) {
            assert_eq!(client.outcome(), Err(Errno::PERM), "{:?}", client.status());
        }
        turned_away += u64::from(waves * QUEUE);
        let status = listener.status_when(|status| status.turned_away == turned_away);
        assert_eq!(status.queued_requests, QUEUE);
        expect_rdma_objects(when_full);
        let _servers = Vec::from_iter(waiting.iter().map(|_| listener.accept().unwrap()));
        assert!(waiting.iter().all(|client| client.outcome() == Ok(())));
    };
    expect_no_leak(|| {
        for _ in 0..fillings {
            fill_and_flood();
            expect_rdma_objects(objects);
        }
    });
}

// SPDX-License-Identifier: GPL-2.0

//! Connections start small, and grow within their owner's quota as the traffic needs.

use crate::fixture::*;

tests![
    a_reader_that_pauses_gets_its_whole_depth per Provider,
    a_listener_that_speaks_first_gets_the_whole_depth per Provider,
    requests_and_replies_add_nothing,
    two_default_connections_fit_in_each_mib on Stock,
    a_writer_with_no_quota_left_goes_on_with_its_own_buffers on Stock,
    a_refused_accept_waits_for_quota on Stock,
    closing_a_failed_connection_refunds_it_at_once on Stock,
];

/// The default `recv_depth`, and what a paced connection posts at first.
const FULL_DEPTH: u32 = 64;
const FIRST_RECEIVES: u32 = 6;

fn default_listener() -> Ferry {
    Ferry::listening(ferry_listen {
        config: ferry_config::default(),
        ..listen_on(RXE_ADDRESS)
    })
}

fn write_unpacked(file: &Ferry, numbers: std::ops::Range<u32>) {
    for number in numbers {
        file.write(&numbered(0, number, UNPACKED)).unwrap();
    }
}

fn a_reader_that_pauses_gets_its_whole_depth(provider: Provider) {
    let (client, server) = provider.pair_with(0, ferry_config::default());
    server.status_when(|status| status.receives_posted == FIRST_RECEIVES);
    write_unpacked(&client, 0..FULL_DEPTH + 2);
    server.status_when(|status| status.unread_messages == FULL_DEPTH);
    client.status_when(|status| (status.credits, status.backlog) == (0, 2));
    server.read_numbered(0..FULL_DEPTH + 2);
}

/// With no keep-alive, which would bring the credits too.
fn a_listener_that_speaks_first_gets_the_whole_depth(provider: Provider) {
    // So that the accept has returned before the dialler's frames, which siw would overlook.
    put_workers_last();
    let config = ferry_config {
        peer_timeout_ms: 600_000,
        ..Default::default()
    };
    let (client, server) = provider.pair_with(0, config);
    write_unpacked(&server, 0..FULL_DEPTH);
    server.status_when(|status| status.backlog == 0);
    client.read_numbered(0..FULL_DEPTH);
}

fn requests_and_replies_add_nothing() {
    let (client, server) = Provider::Rxe.pair_with(0, ferry_config::default());
    (0..50).for_each(|_| exchange(&client, &server));
    assert!(server.status().receives_posted <= FIRST_RECEIVES);
}

fn two_default_connections_fit_in_each_mib() {
    reload_module("max_user_buffer_mib=40");
    let listener = default_listener();
    let request = ferry_dial {
        config: ferry_config::default(),
        ..dial_to(&listener)
    };
    // The listener takes 1 MiB, and each end a little over a half.
    let pairs = Vec::from_iter((0..34).map(|_| listener.pair(request)));
    pairs.iter().for_each(|(a, b)| exchange(a, b));
}

fn a_writer_with_no_quota_left_goes_on_with_its_own_buffers() {
    reload_module("max_user_buffer_mib=3");
    let listener = default_listener();
    let (client, server) = shared(listener.pair(ferry_dial {
        config: ferry_config::default(),
        ..dial_to(&listener)
    }));
    client.set_nonblocking(true);
    let is_taken = |&number: &u32| client.write(&numbered(0, number, UNPACKED)).is_ok();
    let mut taken = 0;
    wait_until("it is stuck", || {
        taken += (taken..).take_while(is_taken).count() as u32;
        let status = client.status();
        (status.credits, status.sends_in_flight) == (0, 0)
            && !client.events().contains(PollFlags::OUT)
    });
    assert!(taken < 16, "{taken} buffers in 3 MiB");
    client.set_nonblocking(false);
    let writer = Blocked::on(move || write_unpacked(client, taken..500));
    server.read_numbered(0..500);
    writer.result();
}

fn a_refused_accept_waits_for_quota() {
    reload_module("max_user_connections=3");
    let listener = shared(Provider::Rxe.listener());
    let (client, third) = (Ferry::dialing(dial_to(listener)), Provider::Rxe.listener());
    listener.wait_for(PollFlags::IN).unwrap();
    assert_eq!(listener.accept().err(), Some(Errno::DQUOT));
    assert_eq!(listener.events(), PollFlags::empty());

    // With nothing given back, a repeat is refused only after its wait.
    let start = Instant::now();
    assert_eq!(listener.accept().err(), Some(Errno::DQUOT));
    assert!(start.elapsed() > Duration::from_millis(900));

    let poller = Blocked::on(|| listener.wait_for(PollFlags::IN));
    drop(third);
    assert_eq!(poller.result(), Ok(PollFlags::IN));
    exchange(&client, &listener.accept_from(&client));
}

fn closing_a_failed_connection_refunds_it_at_once() {
    reload_module("max_user_connections=1");
    let mut file = Ferry::open();
    for _ in 0..8 {
        assert_eq!(
            file.dial(dial_at(address(RXE_ADDRESS, 9))),
            Err(Errno::CONNREFUSED)
        );
        wait_until("its domain is freed", || {
            !run("rdma resource show pd").contains("ferry")
        });
        sleep_ms(200);
        file = Ferry::open();
    }
}

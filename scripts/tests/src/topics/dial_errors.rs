// SPDX-License-Identifier: GPL-2.0

//! Each way in which a dial or a listen fails has its own errno.

use std::net::TcpListener;

use crate::fixture::*;

tests![
    nobody_listens per Provider,
    no_route,
    an_address_without_an_rdma_device,
    a_port_in_use per Provider,
    a_tcp_port_is_in_use_for_iwarp_alone,
    a_rejection_carries_its_reason per Provider,
    a_host_that_is_not_there per Provider,
    a_listener_that_never_answers per Provider,
    a_silent_host per Provider on Both,
    a_tcp_server_that_is_not_iwarp on Both,
    the_dialer_gives_up_before_the_answer per Provider,
    dials_that_are_given_up_at_once on Stock,
];

/// Dials in vain, and returns the failed connection that the file then holds.
#[track_caller]
fn dial_fails(request: ferry_dial, errno: Errno) -> Ferry {
    let file = Ferry::open();
    assert_eq!(file.dial(request), Err(errno), "{:?}", file.status());
    expect_failure(&file, errno);
    assert_eq!(file.addresses().peer, request.peer);
    file
}

#[track_caller]
fn dial_times_out(peer: ferry_address) {
    let (timeout_ms, start) = (400, Instant::now());
    let file = dial_fails(
        ferry_dial {
            timeout_ms,
            ..dial_at(peer)
        },
        Errno::TIMEDOUT,
    );
    let time = start.elapsed();
    assert_eq!(file.status().cause, FERRY_CAUSE_TIMEOUT);
    // The upper bound is below the time-outs of the providers, and Ferry's default.
    assert!(
        (360..by_kernel(2000, 5000)).contains(&time.as_millis()),
        "{time:?}"
    );
}

fn nobody_listens(provider: Provider) {
    // The listener is closed at once.
    let request = dial_to(&provider.listener());
    let file = dial_fails(request, Errno::CONNREFUSED);
    assert_eq!(file.status().cause, FERRY_CAUSE_MANAGER);
    assert_eq!(Ferry::dialing(request).outcome(), Err(Errno::CONNREFUSED));
}

fn no_route() {
    for ip in [FAR_ADDRESS, "2001:db8::2"] {
        assert_eq!(
            Ferry::open().dial(dial_at(address(ip, 7471))),
            Err(Errno::NETUNREACH),
            "{ip}"
        );
    }
}

fn an_address_without_an_rdma_device() {
    add_spare_interfaces();
    add_silent_host();
    assert_eq!(
        Ferry::open().listen(listen_on(SPARE_ADDRESS)),
        Err(Errno::ADDRNOTAVAIL)
    );
    for ip in [SPARE_ADDRESS, FAR_ADDRESS] {
        assert_eq!(
            Ferry::open().dial(dial_at(address(ip, 7471))),
            Err(Errno::ADDRNOTAVAIL),
            "{ip}"
        );
    }
}

fn a_port_in_use(provider: Provider) {
    let (first, second) = (provider.listener(), Ferry::open());
    let local = first.addresses().local;
    for taken in [local, address("0.0.0.0", local.port)] {
        assert_eq!(second.listen(listen_at(taken)), Err(Errno::ADDRINUSE));
    }
    drop(first);
    let wildcard = Ferry::listening(listen_at(address("0.0.0.0", local.port)));
    assert_eq!(second.listen(listen_at(local)), Err(Errno::ADDRINUSE));
    drop(wildcard);
    assert_eq!(second.listen(listen_at(local)), Ok(()));
}

fn a_tcp_port_is_in_use_for_iwarp_alone() {
    let socket = TcpListener::bind("0.0.0.0:0").unwrap();
    let port = socket.local_addr().unwrap().port();
    let listen = |ip| Ferry::open().listen(listen_at(address(ip, port)));
    assert_eq!(listen(SIW_ADDRESS), Err(Errno::ADDRINUSE));
    assert_eq!(listen(RXE_ADDRESS), Ok(()));
}

fn a_rejection_carries_its_reason(provider: Provider) {
    let listener = provider.listener();
    for length in [0, 7, FERRY_MAX_REJECT_DATA] {
        let (client, reason) = (
            Ferry::dialing(dial_to(&listener)),
            pattern(3, length as usize),
        );
        listener.reject(answer(0, &reason)).unwrap();
        expect_failure(&client, Errno::PERM);
        assert_eq!(
            client.peers_data(),
            provider.padded(&reason, FERRY_MAX_REJECT_DATA)
        );
    }
    assert_eq!(listener.status().turned_away, 0);
}

fn a_host_that_is_not_there(provider: Provider) {
    provider.add_spare_link();
    std::fs::write("/proc/sys/net/ipv4/neigh/near/retrans_time_ms", "50").unwrap();
    dial_fails(dial_at(address(FAR_ADDRESS, 7471)), Errno::HOSTUNREACH);
}

fn a_listener_that_never_answers(provider: Provider) {
    let listener = provider.listener();
    dial_times_out(listener.addresses().local);
}

/// siw waits for TCP's handshake, which would go on for minutes.
fn a_silent_host(provider: Provider) {
    provider.add_spare_link();
    add_silent_host();
    let objects = rdma_objects();
    dial_times_out(address(FAR_ADDRESS, 7471));
    drop(Ferry::dialing(dial_at(address(FAR_ADDRESS, 7471))));
    expect_rdma_objects(objects);
}

fn a_tcp_server_that_is_not_iwarp() {
    let socket = TcpListener::bind((SIW_ADDRESS, 0)).unwrap();
    let peer = address(SIW_ADDRESS, socket.local_addr().unwrap().port());
    let client = Ferry::dialing(dial_at(peer));
    drop(socket.accept().unwrap());
    // siw reports a rejection with no reason in the same way.
    expect_failure(&client, Errno::PERM);
    assert_eq!(client.peers_data(), b"");
    // One that takes the call and says nothing.
    let silent = thread::spawn(move || socket.accept().unwrap());
    dial_times_out(peer);
    silent.join().unwrap();
}

/// RoCE withdraws the request. iWARP cannot, so there the accepted connection fails.
fn the_dialer_gives_up_before_the_answer(provider: Provider) {
    let listener = provider.listener();
    let client = Ferry::dialing(dial_to(&listener));
    let number = listener.next_request().unwrap().request;
    drop(client);
    if provider == Provider::Rxe {
        listener.status_when(|status| status.queued_requests == 0);
        assert_eq!(
            listener.accept_with(answer(number, b"")).err(),
            Some(Errno::NOENT)
        );
    } else {
        expect_failure(
            &listener.accept_with(answer(number, b"")).unwrap(),
            Errno::CONNRESET,
        );
    }
    let (client, server) = listener.pair(dial_to(&listener));
    exchange(&client, &server);
}

/// A siw listener does not survive a TCP connection that is closed before it has accepted it.
fn dials_that_are_given_up_at_once() {
    let listener = Provider::Siw.listener();
    let request = dial_to(&listener);
    listener.set_nonblocking(true);
    for _ in 0..150 {
        let file = Ferry::dialing(request);
        // The handshake begins just after this.
        while file.status().receives_posted == 0 && file.status().error == 0 {}
        drop(file);
        while listener.reject(answer(0, b"late")).is_ok() {}
    }
    let client = listener.caller(request).unwrap();
    wait_until("the listener answers", || {
        _ = listener.reject(answer(0, b"alive"));
        client.status().error == libc::EPERM as u32
    });
}

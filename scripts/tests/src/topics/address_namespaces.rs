// SPDX-License-Identifier: GPL-2.0

//! Connecting by address stays in the file's network namespace.

use std::fs;

use crate::fixture::*;

tests![
    roce_works_inside,
    another_namespaces_listeners_are_out_of_reach per Provider,
    iwarp_is_refused_inside,
    a_caller_inside_cannot_take_an_iwarp_socket_along,
];

/// The TCP sockets of this thread's namespace, but for those that wait out a close.
fn tcp_sockets() -> usize {
    const TIME_WAIT: &str = "06";
    let table = fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
    let sockets = table.lines().skip(1);
    sockets
        .filter(|line| line.split_whitespace().nth(3) != Some(TIME_WAIT))
        .count()
}

fn roce_works_inside() {
    add_spare_link();
    let far = Namespace::at_far_end();
    // Each namespace has its own ports.
    let wildcard = listen_at(address("0.0.0.0", 7301));
    let (outside, inside) = (
        Ferry::listening(wildcard),
        far.enter(|| Ferry::listening(wildcard)),
    );
    for (client, listener, ip) in [
        (Ferry::open(), &inside, FAR_ADDRESS),
        (far.enter(Ferry::open), &inside, FAR_ADDRESS),
        (far.enter(Ferry::open), &outside, SPARE_ADDRESS),
    ] {
        client.start_dial(dial_at(address(ip, 7301))).unwrap();
        exchange(&client, &listener.accept_from(&client));
    }
}

fn another_namespaces_listeners_are_out_of_reach(provider: Provider) {
    let listener = provider.listener();
    // Opened there and used from here, so the caller's namespace would allow both.
    let file = Namespace::new().enter(Ferry::open);
    assert_eq!(
        file.listen(listen_on(provider.ip())),
        Err(Errno::ADDRNOTAVAIL)
    );
    assert_eq!(file.dial(dial_to(&listener)), Err(Errno::NETUNREACH));
    assert_eq!(listener.status().queued_requests, 0);
}

fn iwarp_is_refused_inside() {
    let inside = Namespace::new();
    inside.enter(|| {
        ip("link set lo up");
        Provider::Siw.add_spare_link();
        add_silent_host();
    });
    let outside = tcp_sockets();
    let listener = inside.enter(|| {
        assert_eq!(
            Ferry::open().listen(listen_on(SPARE_ADDRESS)),
            Err(Errno::XDEV)
        );
        for ip in [SPARE_ADDRESS, FAR_ADDRESS] {
            assert_eq!(
                Ferry::open().dial(dial_at(address(ip, 7471))),
                Err(Errno::XDEV),
                "{ip}"
            );
        }
        Ended::of(start(&format!("ferry listen {SPARE_ADDRESS}:0")))
            .failed_saying(&["iWARP", "namespace"]);
        Ferry::listening(listen_on("0.0.0.0"))
    });
    // A device that comes later is added to a wildcard by the task that adds it.
    ip("link add late type dummy");
    run("rdma link add late0 type siw netdev late");
    assert!(tcp_sockets() <= outside);
    assert_eq!(inside.enter(tcp_sockets), 0);
    let escaped = address(SIW_ADDRESS, listener.addresses().local.port);
    assert_eq!(
        Ferry::open().dial(dial_at(escaped)),
        Err(Errno::CONNREFUSED)
    );
}

fn a_caller_inside_cannot_take_an_iwarp_socket_along() {
    let (listener, wildcard, client) = (Provider::Siw.listener(), Ferry::open(), Ferry::open());
    Namespace::new().enter(|| {
        assert_eq!(wildcard.listen(listen_on(SIW_ADDRESS)), Err(Errno::XDEV));
        wildcard.listen(listen_on("0.0.0.0")).unwrap();
        client.start_dial(dial_to(&listener)).unwrap();
        exchange(&client, &listener.accept_from(&client));
        assert_eq!(tcp_sockets(), 0);
    });
    let (client, server) = wildcard.pair(dial_at(address(
        RXE_ADDRESS,
        wildcard.addresses().local.port,
    )));
    exchange(&client, &server);
}

// SPDX-License-Identifier: GPL-2.0

//! `ferry listen` and `ferry connect` say what went wrong, and what to do.

use std::os::unix::process::CommandExt;
use std::process::Child;

use crate::fixture::*;

tests![
    wrong_usage on Stock,
    addresses_that_cannot_be_used on Stock,
    ports_that_cannot_be_used per Provider on Stock,
    a_listener_that_rejects_or_ignores per Provider on Stock,
    a_bad_client_does_not_stop_the_server per Provider on Stock,
];

fn ferry(arguments: &str) -> Child {
    start(&format!("ferry {arguments} --depth 2"))
}

fn host_and_port(provider: Provider, listener: &Ferry) -> String {
    format!("{}:{}", provider.ip(), listener.addresses().local.port)
}

fn wrong_usage() {
    for arguments in [
        "connect 192.0.2.1",
        "listen 192.0.2.1:65536",
        "listen 192.0.2.1:0 --echo --fill",
    ] {
        assert_eq!(Ended::of(ferry(arguments)).code, Some(2), "{arguments}");
    }
}

fn addresses_that_cannot_be_used() {
    for (arguments, phrases) in [
        ("connect 203.0.113.2:7471", ["203.0.113.2", "no route"]),
        ("connect 127.0.0.1:7471", ["loopback", "ferry devices"]),
        ("connect 192.0.2.1:0", ["peer", "a port other than 0"]),
        ("listen 192.0.2.99:7471", ["192.0.2.99", "no RDMA device"]),
    ] {
        Ended::of(ferry(arguments)).failed_saying(&phrases);
    }
}

fn ports_that_cannot_be_used(provider: Provider) {
    let listener = provider.listener();
    let at = host_and_port(provider, &listener);
    Ended::of(ferry(&format!("listen {at}"))).failed_saying(&[&at, "in use"]);
    drop(listener);
    Ended::of(ferry(&format!("connect {at}"))).failed_saying(&[&at, "nobody is listening"]);

    let_everybody_open();
    let low = command(&format!("ferry listen {}:80", provider.ip()))
        .uid(NOBODY)
        .spawn();
    Ended::of(low.unwrap()).failed_saying(&["CAP_NET_BIND_SERVICE"]);
}

fn a_listener_that_rejects_or_ignores(provider: Provider) {
    let listener = provider.listener();
    let at = host_and_port(provider, &listener);
    let client = ferry(&format!("connect {at}"));
    listener.reject(answer(0, b"not today")).unwrap();
    Ended::of(client).failed_saying(&["rejected", "\"not today\""]);
    Ended::of(ferry(&format!("connect {at} --timeout 0.3"))).failed_saying(&["timed out"]);
}

fn a_bad_client_does_not_stop_the_server(provider: Provider) {
    let line = format!("ferry listen {}:0 --keep --echo --depth 2", provider.ip());
    let (mut server, at) = start_listener(&mut raw_server(provider, &line));
    let request = dial_at(address(
        provider.ip(),
        at.rsplit_once(':').unwrap().1.parse().unwrap(),
    ));
    let good = Ferry::dialing(request);
    let bad = Ferry::dialing(ferry_dial {
        flags: FERRY_RAW,
        private_data: private(&sound_hello()),
        ..request
    });
    bad.write(&frame(0, [u32::MAX, 0, 0], &[])).unwrap();
    let complaint = next_error_line(&mut server);
    assert!(complaint.contains("impossible credits"), "{complaint}");
    for client in [good, Ferry::dialing(request)] {
        exchange(&client, &client);
    }
    server.kill().unwrap();
    server.wait().unwrap();
}

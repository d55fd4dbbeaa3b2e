// SPDX-License-Identifier: GPL-2.0

//! A local address or link that goes, and comes back.

use crate::fixture::*;

tests![
    a_connection_fails_with_its_gid on Both,
    a_raw_listener_ends_after_its_peers_link_flaps on Stock,
];

fn a_connection_fails_with_its_gid() {
    const OTHER: &str = "203.0.113.9";
    add_spare_link();
    ip(&format!("address add {OTHER}/32 dev near"));
    wait_for_gid(OTHER);
    let (a, b) = pair_from(from_ip(OTHER, SMALL));
    let by_address = pair_at(
        OTHER,
        0,
        ferry_config {
            peer_timeout_ms: 600_000,
            ..SMALL
        },
    );
    let bystanders = pair_from(on_spare());
    a.write_numbered(0..1);
    a.fsync().unwrap();

    ip(&format!(
        "address delete {OTHER}/32 dev near\naddress add {OTHER}/32 dev near"
    ));
    b.read_numbered(0..1);
    for file in [&a, &b, &by_address.0, &by_address.1] {
        assert_eq!(
            expect_failure(file, Errno::ADDRNOTAVAIL).cause,
            FERRY_CAUSE_SOURCE_GONE
        );
    }
    exchange(&bystanders.0, &bystanders.1);

    wait_for_gid(OTHER);
    assert_eq!((a.reset(), b.reset()), (Ok(()), Ok(())));
    join(&a, &b);
    exchange(&a, &b);
}

fn a_raw_listener_ends_after_its_peers_link_flaps() {
    add_spare_link();
    let far = Namespace::at_far_end();
    let line = format!("ferry listen {SPARE_ADDRESS}:0 --raw --recv-only --peer-timeout 3");
    let (listener, at) = start_listener(&mut command(&line));
    let mut sender = far.enter(|| start(&format!("ferry connect {at} --raw --verbose")));
    let _input = sender.stdin.take();
    assert!(next_error_line(&mut sender).contains("raw wire"));
    far.enter(|| {
        ip("link set far down");
        Ended::of(sender).failed_saying(&[]);
        ip("link set far up");
    });
    Ended::of(listener).failed_saying(&["link"]);
}

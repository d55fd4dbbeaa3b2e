// SPDX-License-Identifier: GPL-2.0

//! Choosing the source, and finding the peer.

use crate::fixture::*;

tests![
    source_by_ipv4_address on Both,
    source_by_ipv6_address,
    source_is_link_local,
    source_by_index,
    source_on_a_vlan,
    no_route,
    an_unanswered_address_needs_its_mac,
    the_mtu_is_bounded_by_the_link,
    a_port_that_is_down,
];

/// Checks that `request` chooses `source`, and that messages pass from there.
#[track_caller]
fn chooses(request: ferry_create, source: ferry_gid) {
    let (a, b) = pair_from(request);
    assert_eq!(a.endpoint().source, source);
    exchange(&a, &b);
}

fn from_device(device: &str, source: ferry_source, gid_index: u32) -> ferry_create {
    ferry_create {
        device: device_name(device),
        source,
        gid_index,
        ip: [0; 16],
        ..on_rxe()
    }
}

fn source_by_ipv4_address() {
    chooses(on_rxe(), wait_for_gid(RXE_ADDRESS));
    let endpoint = Ferry::created(on_rxe()).endpoint();
    assert_eq!(
        (endpoint.mtu, endpoint.lid, endpoint.reserved),
        (4096, 0, 0)
    );
    assert!(endpoint.send_psn < 1 << 24);
}

fn source_by_ipv6_address() {
    add_spare_link();
    ip("address add 2001:db8::1/64 dev near nodad");
    let source = wait_for_gid("2001:db8::1");
    chooses(from_ip("2001:db8::1", SMALL), source);
}

fn source_is_link_local() {
    let mut gids = Ferry::open().gids().into_iter();
    let source = gids.find(|entry| entry.gid[..2] == [0xfe, 0x80]).unwrap();
    chooses(from_device("rxe0", FERRY_SOURCE_LINK_LOCAL, 0), source);
    // "The first that fits" passes over siw0.
    chooses(from_device("", FERRY_SOURCE_LINK_LOCAL, 0), source);
}

fn source_by_index() {
    let source = wait_for_gid(RXE_ADDRESS);
    let request = from_device("rxe0", FERRY_SOURCE_INDEX, source.index);
    chooses(ferry_create { port: 1, ..request }, source);
}

fn source_on_a_vlan() {
    ip("link add link dummy-rxe name tagged type vlan id 42
        address add 203.0.113.1/24 dev tagged
        link set tagged up");
    let source = wait_for_gid("203.0.113.1");
    assert_eq!((source.device, source.vlan), (device_name("rxe0"), 42));
    chooses(from_ip("203.0.113.1", SMALL), source);
}

fn no_route() {
    add_spare_link();
    ip("address add 2001:db8::1/64 dev near nodad");
    wait_for_gid("2001:db8::1");
    // IPv6, because IPv4 takes any address to be on the link once the interface is given.
    let file = Ferry::created(from_ip("2001:db8::1", SMALL));
    let request = ferry_connect {
        peer_gid: gid("2001:db8:1::1"),
        ..towards(&file)
    };
    assert_eq!(file.connect(request), Err(Errno::NETUNREACH));
    assert_eq!(file.status().state, FERRY_STATE_IDLE);
}

fn an_unanswered_address_needs_its_mac() {
    add_spare_link();
    let file = Ferry::created(on_spare());
    let mut request = WirePeer::request();
    let start = Instant::now();
    assert_eq!(file.connect(request), Err(Errno::HOSTUNREACH));
    assert!(
        start.elapsed() > Duration::from_millis(2500),
        "it gave up early"
    );
    assert_eq!(file.status().state, FERRY_STATE_IDLE);

    request.flags |= FERRY_SET_PEER_MAC;
    request.peer_mac = FAR_MAC;
    // It sends nothing, so it needs no neighbour.
    let mute = Ferry::created(ferry_create {
        flags: FERRY_UNRELIABLE | FERRY_RECEIVE_ONLY,
        ..on_spare()
    });
    let flags = FERRY_SET_PEER_MAC;
    assert_eq!(mute.connect(ferry_connect { flags, ..request }), Ok(()));
    // rxe would send to the table's address, and not to ours.
    ip(&format!(
        "neighbour replace {FAR_ADDRESS} lladdr 02:00:00:00:00:03 dev near"
    ));
    assert_eq!(file.connect(request), Err(Errno::HOSTUNREACH));
    assert_eq!(file.status().refused_field, FERRY_FIELD_PEER_MAC);
    ip(&format!(
        "neighbour replace {FAR_ADDRESS} lladdr 02:00:00:00:00:02 dev near"
    ));
    assert_eq!(file.connect(request), Ok(()));
    assert_eq!(file.status().state, FERRY_STATE_CONNECTED);
}

fn the_mtu_is_bounded_by_the_link() {
    add_spare_link();
    let file = Ferry::created(on_spare());
    assert_eq!((file.port("spare0").mtu, file.endpoint().mtu), (1024, 1024));
    let with_mtu = |path_mtu| ferry_connect {
        flags: FERRY_SET_PATH_MTU,
        path_mtu,
        ..towards(&file)
    };
    assert_eq!(file.connect(with_mtu(2048)), Err(Errno::RANGE));
    let status = file.status();
    let reason = (status.refused_field, status.limit_owner, status.limit);
    assert_eq!(reason, (FERRY_FIELD_PATH_MTU, FERRY_LIMIT_DEVICE, 1024));
    assert_eq!(file.connect(with_mtu(512)), Ok(()));
    assert_eq!(file.endpoint().mtu, 512);
}

fn a_port_that_is_down() {
    add_spare_link();
    let file = Ferry::created(on_spare());
    let active = || file.port("spare0").flags & FERRY_PORT_ACTIVE != 0;
    ip("link set far down");
    wait_until("the port is down", || !active());
    assert_eq!(file.connect(towards(&file)), Err(Errno::NETDOWN));
    ip("link set far up");
    wait_until("the port is up", active);
    assert_eq!(file.connect(towards(&file)), Ok(()));
    exchange(&file, &file);
}

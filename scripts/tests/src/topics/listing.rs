// SPDX-License-Identifier: GPL-2.0

//! `FERRY_LIST`.

use std::fs;

use crate::fixture::*;

tests![
    ports_have_their_transport_and_limits on Both,
    gids_match_the_kernels_table,
    the_count_may_exceed_the_capacity,
    entries_are_padded_to_their_size,
    bad_requests,
];

fn ports_have_their_transport_and_limits() {
    let file = Ferry::open();
    assert_eq!(file.ports().len(), 2);
    let rxe = file.port("rxe0");
    let expected = ferry_port {
        port: 1,
        transport: FERRY_TRANSPORT_ROCE,
        flags: FERRY_PORT_ACTIVE,
        mtu: 4096,
        lid: 0,
        max_message: FERRY_MAX_MESSAGE,
        max_read_depth: 128,
        ..rxe
    };
    assert_eq!(rxe, expected);
    assert!((1024..=FERRY_MAX_DEPTH).contains(&rxe.max_depth), "{rxe:?}");
    assert_eq!(file.port("siw0").transport, FERRY_TRANSPORT_IWARP);
}

fn gids_match_the_kernels_table() {
    let read = |path: &str| fs::read_to_string(path).unwrap().trim().to_owned();
    let mut gids = Ferry::open().gids();
    let (rxe, others): (Vec<_>, Vec<_>) = gids
        .drain(..)
        .partition(|entry| entry.device == device_name("rxe0"));
    assert!(rxe.iter().any(|entry| entry.gid == gid(RXE_ADDRESS)));
    for entry in rxe {
        let path = format!("/sys/class/infiniband/rxe0/ports/1/gids/{}", entry.index);
        assert_eq!(entry.gid, gid(&read(&path)));
        let mac = entry.mac.map(|byte| format!("{byte:02x}")).join(":");
        assert_eq!(mac, read("/sys/class/net/dummy-rxe/address"));
        let ifindex = read("/sys/class/net/dummy-rxe/ifindex");
        assert_eq!(entry.ifindex.to_string(), ifindex);
        assert_eq!((entry.port, entry.gid_type), (1, FERRY_GID_ROCE_V2));
        assert_eq!(u32::from(entry.vlan), FERRY_NO_VLAN);
    }
    let others: Vec<_> = others.iter().map(|e| (e.device, e.gid_type)).collect();
    assert_eq!(others, [(device_name("siw0"), FERRY_GID_IWARP)]);
}

const PORT_SIZE: usize = size_of::<ferry_port>();

fn the_count_may_exceed_the_capacity() {
    let file = Ferry::open();
    let array = Memory::with(&[0xaa; 2 * PORT_SIZE]);
    let mut request = list_request(FERRY_LIST_PORTS, &array, PORT_SIZE);
    request.capacity = 1;
    assert_eq!(file.list(request), Ok(2));
    let expected = [file.ports()[0].bytes(), &[0xaa; PORT_SIZE]].concat();
    assert_eq!(array.bytes(), expected);

    (request.entries, request.capacity) = (0, 0);
    assert_eq!(file.list(request), Ok(2));
}

fn entries_are_padded_to_their_size() {
    let file = Ferry::open();
    let ports = file.ports();
    for size in [PORT_SIZE + 1, FERRY_MAX_STRUCT_SIZE as usize] {
        let array = Memory::with(&vec![0xaa; 2 * size]);
        let request = list_request(FERRY_LIST_PORTS, &array, size);
        assert_eq!(file.list(request), Ok(2));
        let zeros = vec![0; size - PORT_SIZE];
        let expected = [ports[0].bytes(), &zeros, ports[1].bytes(), &zeros];
        assert_eq!(array.bytes(), expected.concat());
    }
}

fn bad_requests() {
    let file = Ferry::open();
    let array = Memory::with(&[0; 4 * PAGE]);
    let short = Memory::cut_short(&[0; 2 * PORT_SIZE], 2 * PORT_SIZE - 1);
    let with = |change: &dyn Fn(&mut ferry_list)| {
        let mut request = list_request(FERRY_LIST_PORTS, &array, PORT_SIZE);
        request.capacity = 2;
        change(&mut request);
        file.list(request)
    };
    assert_eq!(with(&|_| ()), Ok(2));
    assert_eq!(with(&|r| r.kind = 0), Err(Errno::OPNOTSUPP));
    assert_eq!(with(&|r| r.kind = 99), Err(Errno::OPNOTSUPP));
    // The size of the structure's first version, and less.
    assert_eq!(with(&|r| r.entry_size = 112), Ok(2));
    assert_eq!(with(&|r| r.entry_size = 111), Err(Errno::BADMSG));
    assert_eq!(with(&|r| r.entry_size = 4097), Err(Errno::BADMSG));
    for entries in [0, short.address() as u64, u64::MAX - 8] {
        assert_eq!(with(&|r| r.entries = entries), Err(Errno::FAULT));
    }
}

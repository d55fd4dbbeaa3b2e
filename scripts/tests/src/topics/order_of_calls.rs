// SPDX-License-Identifier: GPL-2.0

//! What each state of a file allows.

use crate::fixture::*;

tests![
    an_empty_file,
    an_idle_connection,
    a_connected_one,
    defaults_are_filled_in
];

fn an_empty_file() {
    let (file, peer) = (Ferry::open(), Ferry::created(on_rxe()));
    assert_eq!(file.try_endpoint(), Err(Errno::BADFD));
    assert_eq!(file.connect(towards(&peer)), Err(Errno::BADFD));
    assert_eq!(file.reset(), Err(Errno::BADFD));
    assert_eq!(file.write(b"early"), Err(Errno::BADFD));
    assert_eq!(file.read(), Err(Errno::BADFD));
    assert_eq!(file.fsync(), Err(Errno::BADFD));
    assert_eq!(file.status(), ferry_status::sized());
    assert_eq!(file.events(), PollFlags::OUT | PollFlags::HUP);
}

fn an_idle_connection() {
    let file = Ferry::created(on_rxe());
    let endpoint = file.endpoint();
    assert_eq!(file.create(on_rxe()), Err(Errno::EXIST));
    assert_eq!(file.write(b"early"), Err(Errno::NOTCONN));
    assert_eq!(file.read(), Err(Errno::NOTCONN));
    assert_eq!(file.events(), PollFlags::OUT | PollFlags::HUP);
    assert_eq!(file.endpoint(), endpoint);
    let status = file.status();
    assert_eq!((status.state, status.error), (FERRY_STATE_IDLE, 0));
    assert_eq!(file.ports().len(), 2);
}

fn a_connected_one() {
    let (a, b) = pair();
    assert_eq!(a.create(on_rxe()), Err(Errno::EXIST));
    assert_eq!(a.connect(towards(&a)), Err(Errno::ISCONN));
    let unknown_flag = ferry_reset {
        flags: 1 << 31,
        ..Plain::sized()
    };
    let reset = a.ioctl_at(
        ioctl_number(FERRY_CMD_RESET),
        &Memory::with(unknown_flag.bytes()),
    );
    assert_eq!(reset, Err(Errno::OPNOTSUPP));
    let status = a.status();
    let seen = (status.state, status.receives_posted, status.resets);
    assert_eq!(seen, (FERRY_STATE_CONNECTED, DEPTH, 0));
    assert_eq!(a.ports().len(), 2);
    exchange(&a, &b);
}

fn defaults_are_filled_in() {
    for (asked, max_message, depth) in [(0, 65536, 64), (1024, 1024, 128), (1 << 20, 1 << 20, 4)] {
        let config = ferry_config {
            max_message: asked,
            ..Default::default()
        };
        let expected = ferry_config {
            max_message,
            send_depth: depth,
            recv_depth: depth,
            backlog: depth,
            poll_budget: 64,
            max_segments: 4,
            ..Default::default()
        };
        let file = Ferry::created(from_ip(RXE_ADDRESS, config));
        assert_eq!(file.status().config, expected);
    }
}

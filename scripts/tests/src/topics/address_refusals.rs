// SPDX-License-Identifier: GPL-2.0

//! Values and moments that the ioctls for connecting by address refuse.

use super::refusals::{invalid, past, Refusal, Subject, NOT_ZERO, UNKNOWN};
use crate::fixture::*;

tests![
    dial per Provider,
    listen per Provider,
    accept_and_reject per Provider,
    the_wrong_kind_of_file per Provider,
];

fn unavailable(field: ferry_field) -> Refusal {
    Refusal(Errno::ADDRNOTAVAIL, Some((field, FERRY_LIMIT_NONE, 0)))
}

fn too_much_data(room: u32) -> Refusal {
    past(FERRY_FIELD_PRIVATE_DATA, FERRY_LIMIT_PROTOCOL, room)
}

fn more_than(room: u32) -> ferry_private {
    private(&vec![1; room as usize + 1])
}

fn dial(provider: Provider) {
    let listener = provider.listener();
    let dial = Subject {
        file: Ferry::open(),
        valid: dial_to(&listener),
        call: Ferry::start_dial,
    };
    dial.refuses(UNKNOWN, |r| r.flags = 2);
    dial.refuses(NOT_ZERO, |r| r.reserved[2] = 1);
    dial.refuses(NOT_ZERO, |r| r.traffic_class = 1);
    dial.refuses(NOT_ZERO, |r| r.config.reserved[2] = 1);
    dial.refuses(NOT_ZERO, |r| r.peer.reserved = 1);
    dial.refuses(NOT_ZERO, |r| r.peer.scope_id = 1);
    dial.refuses(NOT_ZERO, |r| r.private_data.reserved = 1);
    dial.refuses(NOT_ZERO, |r| r.private_data.data[255] = 1);

    let room = FERRY_MAX_DIAL_DATA - FERRY_HELLO_SIZE;
    dial.refuses(too_much_data(room), |r| r.private_data = more_than(room));
    dial.refuses(too_much_data(room), |r| r.private_data.length = u32::MAX);
    dial.refuses(too_much_data(FERRY_MAX_DIAL_DATA), |r| {
        (r.flags, r.private_data) = (FERRY_RAW, more_than(FERRY_MAX_DIAL_DATA))
    });
    dial.refuses(
        past(
            FERRY_FIELD_MAX_MESSAGE,
            FERRY_LIMIT_FERRY,
            FERRY_MAX_MESSAGE,
        ),
        |r| r.config.max_message = FERRY_MAX_MESSAGE + 1,
    );
    dial.refuses(invalid(FERRY_FIELD_PEER_TIMEOUT), |r| {
        r.config.peer_timeout_ms = FERRY_MIN_PEER_TIMEOUT_MS - 1
    });

    dial.refuses(invalid(FERRY_FIELD_PEER_ADDRESS), |r| r.peer.port = 0);
    for ip in ["0.0.0.0", "::", "224.0.0.1", "ff02::1", "fe80::1"] {
        dial.refuses(invalid(FERRY_FIELD_PEER_ADDRESS), |r| r.peer.ip = gid(ip));
    }
    for ip in ["127.0.0.1", "::1"] {
        dial.refuses(unavailable(FERRY_FIELD_PEER_ADDRESS), |r| {
            r.peer.ip = gid(ip)
        });
    }
    dial.refuses(invalid(FERRY_FIELD_LOCAL_ADDRESS), |r| {
        r.local = address("2001:db8::1", 0)
    });
    dial.refuses(unavailable(FERRY_FIELD_LOCAL_ADDRESS), |r| {
        r.local = address("192.0.2.99", 0)
    });

    let client = dial.accepts_the_valid_request();
    exchange(&client, &listener.accept_from(&client));
}

fn listen(provider: Provider) {
    let listen = Subject {
        file: Ferry::open(),
        valid: listen_on(provider.ip()),
        call: Ferry::listen,
    };
    listen.refuses(UNKNOWN, |r| r.flags = 1 << 31);
    listen.refuses(NOT_ZERO, |r| r.reserved[2] = 1);
    listen.refuses(NOT_ZERO, |r| r.traffic_class = 1);
    listen.refuses(NOT_ZERO, |r| r.local.reserved = 1);
    listen.refuses(
        past(
            FERRY_FIELD_QUEUE_LENGTH,
            FERRY_LIMIT_FERRY,
            FERRY_MAX_QUEUE_LENGTH,
        ),
        |r| r.queue_length = FERRY_MAX_QUEUE_LENGTH + 1,
    );
    listen.refuses(invalid(FERRY_FIELD_LOCAL_ADDRESS), |r| {
        r.local.ip = gid("fe80::1")
    });
    for ip in ["127.0.0.1", "::1", "192.0.2.99"] {
        listen.refuses(unavailable(FERRY_FIELD_LOCAL_ADDRESS), |r| {
            r.local.ip = gid(ip)
        });
    }
    let listener = listen.accepts_the_valid_request();
    assert_eq!(listener.status().state, FERRY_STATE_LISTENING);
}

/// The status that each refusal must leave as it was counts the request that waits.
fn accept_and_reject(provider: Provider) {
    let file = provider.listener();
    let clients = [1, 2].map(|count| {
        let client = Ferry::dialing(dial_to(&file));
        file.status_when(|status| status.queued_requests == count);
        client
    });
    let valid = answer(0, b"");
    let unknown_request = || Refusal(Errno::NOENT, None);

    let reject = Subject {
        file,
        valid,
        call: Ferry::reject,
    };
    reject.refuses(UNKNOWN, |r| r.flags = FERRY_ACCEPT_NONBLOCK);
    reject.refuses(NOT_ZERO, |r| r.private_data.data[0] = 1);
    reject.refuses(unknown_request(), |r| r.request = u64::MAX);
    reject.refuses(too_much_data(FERRY_MAX_REJECT_DATA), |r| {
        r.private_data = more_than(FERRY_MAX_REJECT_DATA)
    });
    let file = reject.accepts_the_valid_request();
    assert_eq!(clients[0].outcome(), Err(Errno::PERM));

    let call = |file: &Ferry, answer| file.accept_with(answer).map(|new| _ = shared(new));
    let accept = Subject { file, valid, call };
    let room = FERRY_MAX_ACCEPT_DATA - FERRY_HELLO_SIZE;
    accept.refuses(UNKNOWN, |r| r.flags = 2);
    accept.refuses(NOT_ZERO, |r| r.private_data.reserved = 1);
    accept.refuses(unknown_request(), |r| r.request = u64::MAX);
    accept.refuses(too_much_data(room), |r| r.private_data = more_than(room));
    let _listener = accept.accepts_the_valid_request();
    assert_eq!(clients[1].outcome(), Ok(()));
}

fn the_wrong_kind_of_file(provider: Provider) {
    let (empty, listener) = (Ferry::open(), provider.listener());
    let ((client, server), (fixed, _its_peer)) = (listener.pair(dial_to(&listener)), pair());
    let wrong = Some(Errno::BADFD);
    for file in [&listener, &client, &server, &fixed] {
        assert_eq!(file.dial(dial_to(&listener)), Err(Errno::EXIST));
        assert_eq!(file.listen(listen_on(provider.ip())), Err(Errno::EXIST));
        assert_eq!(file.create(on_rxe()), Err(Errno::EXIST));
    }
    for file in [&empty, &client, &fixed] {
        let errors = [
            file.next_request().err(),
            file.accept().err(),
            file.reject(answer(0, b"")).err(),
        ];
        assert_eq!(errors, [wrong; 3]);
    }
    for file in [&empty, &listener] {
        let shutdown = file.shutdown(FERRY_UNTIL_QUEUED);
        let errors = [
            file.read().err(),
            file.write(b"x").err(),
            file.fsync().err(),
            shutdown.err(),
        ];
        assert_eq!(errors, [wrong; 4]);
    }
    for file in [&listener, &client, &server] {
        let connect = file.connect(towards(&fixed));
        assert_eq!(
            [file.try_endpoint().err(), connect.err(), file.reset().err()],
            [wrong; 3]
        );
    }
    assert_eq!(
        [empty.try_addresses().err(), fixed.try_addresses().err()],
        [wrong; 2]
    );
    assert_eq!(fixed.shutdown(FERRY_UNTIL_QUEUED), Err(Errno::NOPROTOOPT));
    assert_eq!(client.shutdown(3), Err(Errno::OPNOTSUPP));
    exchange(&client, &server);
}

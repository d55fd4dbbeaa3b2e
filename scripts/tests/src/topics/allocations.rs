// SPDX-License-Identifier: GPL-2.0

//! Each allocation fails in turn, in the calls that `resources` and `address_resources` leave.

use std::fs::File;

use crate::fixture::*;

tests![
    in_open_and_list long on Debug,
    in_register long on Debug,
    in_a_paced_write per Provider long on Debug,
    in_submit long on Debug,
    in_an_accept_on_a_shared_queue long on Debug,
    in_close per Provider long on Debug,
];

fn in_open_and_list() {
    let (shortage, array) = (Shortage::in_this_thread(), Memory::with(&[0; PAGE]));
    let request = list_request(FERRY_LIST_GIDS, &array, size_of::<ferry_gid>());
    let count = Ferry::open().gids().len();
    fail_each(|nth| {
        shortage.during(nth, || {
            let opened =
                File::open("/dev/ferry").map_err(|error| Errno::from_io_error(&error).unwrap());
            let listed = Ferry::from(opened?).call(FERRY_CMD_LIST, &mut { request })?;
            assert_eq!(listed, count, "allocation {nth}");
            Ok(())
        })
    });
}

/// Not on siw, which keeps the pages pinned if its last allocation fails.
fn in_register() {
    let ((a, b), shortage) = (Provider::Rxe.paced_pair(), Shortage::in_this_thread());
    let buffer = Buffer::zeroed(3 * PAGE);
    let request = region_request(buffer, FERRY_LOCAL_WRITE | FERRY_REMOTE_READ);
    let source = b.register(Buffer::with(&pattern(1, buffer.size)), FERRY_REMOTE_READ);
    let pinned = bytes_charged_as_pinned();
    fail_each(|nth| {
        let (result, struck) = shortage.during(nth, || a.try_register(request));
        if let Ok(region) = result {
            buffer.put(&vec![0; buffer.size]);
            a.perform(&[read_op(whole(&region), &source)]);
            assert!(buffer.bytes() == pattern(1, buffer.size));
            a.revoke(region.handle).unwrap();
        }
        assert_eq!(a.status().regions, 0);
        wait_until("nothing more is pinned", || {
            bytes_charged_as_pinned() == pinned
        });
        (result.map(drop), struck)
    });
}

/// `send` is repeated if it fails, and its message must arrive once. A new pair has no buffer yet.
#[track_caller]
fn sweep_sends(
    pair: impl Fn() -> (Ferry, Ferry),
    send: impl Fn(&Ferry, u32) -> (Result<(), Errno>, bool),
) {
    fail_at_least(1, |nth| {
        let (a, b) = pair();
        let (result, struck) = send(&a, nth);
        assert_eq!(result.or_else(|_| send(&a, 0).0), Ok(()));
        b.read_numbered(0..1);
        exchange(&a, &b);
        (result, struck)
    });
}

fn in_a_paced_write(provider: Provider) {
    let (shortage, message) = (Shortage::in_this_thread(), numbered(0, 0, UNPACKED));
    sweep_sends(
        || provider.paced_pair(),
        |file, nth| shortage.during(nth, || file.write(&message)),
    );
}

fn in_submit() {
    let (shortage, message) = (
        Shortage::in_this_thread(),
        Buffer::with(&numbered(0, 0, 64)),
    );
    sweep_sends(pair, |file, nth| {
        let region = file.register(message, 0);
        let op = send_op(segment(&region, 0, 8)).with_more(&[segment(&region, 8, 56)]);
        let mut request = submit_request(&[op.flagged(FERRY_QUIET)]);
        shortage.during(nth, || file.call(FERRY_CMD_SUBMIT, &mut request).map(drop))
    });
}

/// Only up to the making of the queue: `address_resources` has the rest. On rxe alone, as there.
fn in_an_accept_on_a_shared_queue() {
    let shortage = Shortage::in_this_thread();
    let request = ferry_listen {
        shared_connections: 1,
        shared_buffers: 1,
        ..short_listen(RXE_ADDRESS, LINGERING, FERRY_SHARED)
    };
    let called = || {
        let listener = Ferry::listening(request);
        (listener.caller(dial_to(&listener)).unwrap(), listener)
    };
    let (mut client, mut listener) = called();
    for nth in 1.. {
        let (accepted, struck) = shortage.during(nth, || listener.accept());
        assert!(struck, "no failure took the request from the queue");
        let Err(errno) = accepted else {
            (client, listener) = called();
            continue;
        };
        assert_eq!(errno, Errno::NOMEM, "allocation {nth}");
        if listener.status().queued_requests == 0 {
            assert!(nth > 10, "it stopped short of the buffers");
            return assert!(client.outcome().is_err());
        }
    }
}

/// Closing cannot fail. The workers of the provider are struck too, so the device is a spare one.
fn in_close(provider: Provider) {
    provider.add_spare_link();
    let listener = Ferry::listening(listen_on(SPARE_ADDRESS));
    let objects = rdma_objects();
    let pairs = Vec::from_iter((0..8).map(|_| listener.pair(dial_to(&listener))));
    let shortages = [Shortage::in_this_thread(), Shortage::in_workers()];
    let mut failed = 0;
    for (nth, (client, server)) in (1..).zip(pairs) {
        client.offer(PAGE, READ_WRITE);
        client.write_numbered(0..2);
        client.fsync().unwrap();
        let ((_, in_workers), in_close) = shortages[0].during(nth, || {
            shortages[1].during(nth, || {
                drop(client);
                // The peer may never hear of it.
                let deadline = Instant::now() + Duration::from_millis(200);
                becomes_true(|| server.status().error != 0 || Instant::now() > deadline)
            })
        });
        failed += u32::from(in_workers || in_close);
        server.read_numbered(0..2);
    }
    assert!(failed > 0, "no allocation failed");
    assert_eq!(bytes_charged_as_pinned(), 0);
    expect_rdma_objects(objects);
}

// SPDX-License-Identifier: GPL-2.0

//! `read` and `write`, one message at a time.

use std::io::{IoSlice, IoSliceMut};

use crate::fixture::*;

tests![
    every_size_up_to_1_mib on Both,
    vectors_are_one_message,
    an_empty_write_sends_nothing,
    a_message_that_is_too_large_is_not_sent,
    a_failed_read_leaves_the_message,
    a_write_from_bad_memory_sends_nothing,
    nonblocking_calls,
    the_counters,
];

fn every_size_up_to_1_mib() {
    let largest = FERRY_MAX_MESSAGE as usize;
    let (a, b) = pair_with(ferry_config {
        max_message: FERRY_MAX_MESSAGE,
        ..SMALL
    });
    // Around each edge: inline data, the MTU and the page, and the chunks of a large buffer.
    let edges = [2, 64, 256, 512, 4096, 65536, 262144, 524288];
    let sizes = edges
        .into_iter()
        .flat_map(|edge| [edge - 1, edge, edge + 1]);
    for size in sizes.chain([largest - 1, largest]) {
        let message = pattern(size as u64, size);
        a.write(&message).unwrap();
        assert!(b.read_up_to(largest).unwrap() == message, "size {size}");
    }
}

fn vectors_are_one_message() {
    let (a, b) = pair();
    let message = pattern(1, 3000);
    let parts = [&message[..7], &[], &message[7..2000], &message[2000..]];
    assert_eq!(rustix::io::writev(&a, &parts.map(IoSlice::new)), Ok(3000));
    a.write(b"next").unwrap();
    a.fsync().unwrap();

    let (mut head, mut tail) = ([0; 100], [0; 4000]);
    let mut parts = [&mut head[..], &mut tail[..]].map(IoSliceMut::new);
    assert_eq!(rustix::io::readv(&b, &mut parts), Ok(3000));
    assert_eq!([&head[..], &tail[..2900]].concat(), message);
    assert_eq!(b.read().unwrap(), b"next");
}

fn an_empty_write_sends_nothing() {
    let (a, b) = pair();
    assert_eq!(a.write(&[]), Ok(()));
    exchange(&a, &b);
    assert_eq!(a.status().sent_messages, 1);
    assert_eq!(b.status().received_messages, 1);
}

fn a_message_that_is_too_large_is_not_sent() {
    // Not a multiple of anything that a buffer might be rounded up to.
    let (a, b) = pair_with(ferry_config {
        max_message: 1001,
        ..SMALL
    });
    assert_eq!(a.write(&[1; 1002]), Err(Errno::MSGSIZE));
    let parts = [IoSlice::new(&[1; 501]); 2];
    assert_eq!(rustix::io::writev(&a, &parts), Err(Errno::MSGSIZE));
    a.write(&[2; 1001]).unwrap();
    assert_eq!(b.read().unwrap(), [2; 1001]);
}

fn a_failed_read_leaves_the_message() {
    let (a, b) = pair();
    let message = pattern(2, 1000);
    a.write(&message).unwrap();
    assert_eq!(b.read_up_to(999), Err(Errno::MSGSIZE));
    assert_eq!(b.read_up_to(0), Ok(vec![]));
    assert_eq!(
        b.read_into(&Memory::read_only(&[0; 1000])),
        Err(Errno::FAULT)
    );
    for accessible in [0, 999] {
        let buffer = Memory::cut_short(&[0; 1000], accessible);
        assert_eq!(b.read_into(&buffer), Err(Errno::FAULT));
    }
    let status = b.status();
    assert_eq!(
        (status.unread_messages, status.next_message_size),
        (1, 1000)
    );
    assert_eq!(b.read_up_to(1000), Ok(message));
    // With nothing to read, too.
    assert_eq!(b.read_up_to(0), Ok(vec![]));
}

fn a_write_from_bad_memory_sends_nothing() {
    let (a, b) = pair();
    // More often than there are slots, in case each failure kept one.
    for _ in 0..CAPACITY {
        for (size, accessible) in [(8, 0), (8, 7), (4096, 4095)] {
            let message = Memory::cut_short(&vec![1; size], accessible);
            assert_eq!(a.write_from(&message), Err(Errno::FAULT));
        }
    }
    fill(&a);
    b.read_numbered(0..CAPACITY);
}

fn nonblocking_calls() {
    let (a, b) = pair();
    fill(&a);
    a.set_nonblocking(true);
    assert_eq!(a.read(), Err(Errno::AGAIN));
    assert_eq!(a.write(b"refused"), Err(Errno::AGAIN));
    b.read_numbered(0..CAPACITY);
    a.fsync().unwrap();
    assert_eq!(b.status().received_messages, u64::from(CAPACITY));
}

fn the_counters() {
    let (a, b) = pair();
    fill(&a);
    let held = b.status_when(|status| status.unread_messages == DEPTH);
    assert_eq!((held.receives_posted, held.next_message_size), (0, 64));
    b.read_numbered(0..CAPACITY);
    a.write(&[0; 4096]).unwrap();
    b.read().unwrap();
    a.fsync().unwrap();

    let (messages, bytes) = (u64::from(CAPACITY) + 1, u64::from(CAPACITY) * 64 + 4096);
    let sent = a.status();
    assert_eq!(
        (sent.sent_messages, sent.sent_bytes, sent.failed_sends),
        (messages, bytes, 0)
    );
    assert_eq!(
        (sent.sends_in_flight, sent.backlog, sent.backlog_peak),
        (0, 0, DEPTH)
    );
    assert_eq!(sent.inline_sends, u64::from(CAPACITY));
    assert!((1..=messages).contains(&sent.doorbells), "{sent:?}");
    assert!(sent.poll_runs > 0 && sent.budget_reached == 0, "{sent:?}");
    let received = b.status();
    assert_eq!(
        (received.received_messages, received.received_bytes),
        (messages, bytes)
    );
    assert_eq!(
        (received.unread_messages, received.next_message_size),
        (0, 0)
    );
    assert_eq!(received.receives_posted, DEPTH);
}

// SPDX-License-Identifier: GPL-2.0

//! What each operation does, on each provider and wire.

use super::command_packets::play_with_scapy;
use crate::fixture::*;

tests![
    write_then_read_on_every_wire on Both,
    an_empty_read_follows_all_before_it on Both,
    one_order_for_operations_and_write,
    immediate_values on Both,
    writes_with_a_value_wait_for_a_slow_reader,
    fetch_add_and_compare_swap,
    four_clients_add_to_one_counter on Both,
    a_fence_waits_for_earlier_reads,
    a_fenced_send_that_is_resent_does_not_wait_for_a_later_read on Stock,
    scatter_and_gather_up_to_the_devices_limit,
    a_read_that_rxe_cuts_short_fails on Stock,
    a_read_is_scattered_around_its_last_packet on Both,
    more_reads_than_the_read_depth,
    what_siw_lacks_is_refused_and_the_connection_lives,
    a_users_region_cannot_be_invalidated,
];

const RNR_COUNTER: &str = "/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_rnr_err";

fn write_then_read_on_every_wire() {
    // Far more than `max_message`, which bounds only what is copied or received.
    let size = by_kernel(3_000_001, 100_001);
    let data = pattern(1, size);
    for way in Way::ALL {
        let (a, b) = way.pair();
        let (theirs, remote) = b.offer(size, READ_WRITE);
        let source = a.register(Buffer::with(&data), 0);
        let (copy, sink) = a.offer(size, FERRY_LOCAL_WRITE);
        let ops = [
            write_op(whole(&source), &remote),
            write_op(copied(b"copied"), &remote).at(5),
            write_op(copied(b""), &remote),
            read_op(segment(&sink, 0, 0), &remote),
            read_op(whole(&sink), &remote),
        ];
        assert_eq!(a.submit(&ops), Ok(5));
        let ends = a.outcomes(5).into_iter();
        let ends: Vec<_> = ends.map(|end| (end.error, end.length as usize)).collect();
        let status = a.status();
        assert_eq!(
            ends,
            [size, 6, 0, 0, size].map(|n| (0, n)),
            "{way:?} {status:?}"
        );

        let expected = [&data[..5], b"copied", &data[11..]].concat();
        assert!(theirs.bytes() == expected && copy.bytes() == expected);
        let counted = (status.remote_operations, status.remote_bytes as usize);
        assert_eq!((counted, status.sent_messages), ((5, 2 * size + 6), 0));
        assert_eq!(b.reap(FERRY_DONT_WAIT, 1, 0), Err(Errno::AGAIN));
    }
}

/// It comes while the peer is sending, which siw cannot take.
fn an_empty_read_follows_all_before_it() {
    let size = by_kernel(1_000_000, 100_000);
    for way in Way::ALL {
        let (a, b) = way.pair();
        let (theirs, remote) = b.offer(size, READ_WRITE);
        let (_, sink) = a.offer(size, FERRY_REMOTE_WRITE);
        let empty = read_op(segment(&sink, 0, 0), &remote);
        let (_, zeros) = b.offer(size, 0);
        assert_eq!(b.submit(&[write_op(whole(&zeros), &sink); 4]), Ok(4));
        a.perform(&[empty]);
        assert!(b.outcomes(4).iter().all(|end| end.error == 0), "{way:?}");
        a.perform(&[read_op(whole(&sink), &remote), empty, empty]);

        let data = pattern(1, size);
        let source = a.register(Buffer::with(&data), 0);
        a.perform(&[write_op(whole(&source), &remote), empty]);
        assert!(theirs.bytes() == data, "{way:?}");
    }
}

fn one_order_for_operations_and_write() {
    const ROUNDS: u32 = 40;
    // Raw iWARP cannot hold a sender back.
    for way in Way::ON_RXE.into_iter().chain([Way::SiwPaced]) {
        let (a, b) = way.pair();
        let (buffer, region) = b.offer(64 * ROUNDS as usize, FERRY_REMOTE_WRITE);
        let sender = || {
            for round in 0..ROUNDS {
                let write = write_op(copied(&numbered(1, round, 64)), &region);
                let send = send_op(copied(&numbered(0, 2 * round + 1, 64)));
                let write = write.at(64 * i64::from(round)).flagged(FERRY_QUIET);
                assert_eq!(a.submit(&[write]), Ok(1));
                a.write_numbered(2 * round..2 * round + 1);
                assert_eq!(a.submit(&[send.flagged(FERRY_QUIET)]), Ok(1));
            }
        };
        thread::scope(|scope| {
            scope.spawn(sender);
            // With the backlog in use, where an operation could overtake.
            a.status_when(|status| status.backlog > 0);
            for round in 0..ROUNDS {
                b.read_numbered(2 * round..2 * round + 1);
                let written = buffer.part(64 * round as usize, 64).bytes();
                assert_eq!(verify(&written), (1, round), "{way:?}");
                b.read_numbered(2 * round + 1..2 * round + 2);
            }
        });
    }
}

fn immediate_values() {
    for way in Way::ON_RXE {
        let (a, b) = way.pair();
        let (buffer, region) = b.offer(10_000, FERRY_REMOTE_WRITE);
        let data = pattern(2, 10_000);
        let source = a.register(Buffer::with(&data), 0);
        let message = |bytes: &[u8], value| Arrival::Message(bytes.into(), value);
        let written = |length, value| Arrival::Written { length, value };
        for (op, arrival) in [
            (
                send_op(copied(b"small")).with_immediate(0x0102_0304),
                message(b"small", Some(0x0102_0304)),
            ),
            (
                send_op(segment(&source, 1, 4096)).with_immediate(0),
                message(&data[1..4097], Some(0)),
            ),
            (
                send_op(copied(b"")).with_immediate(u32::MAX),
                message(b"", Some(u32::MAX)),
            ),
            (
                write_op(whole(&source), &region).with_immediate(0x8070_6050),
                written(10_000, 0x8070_6050),
            ),
            (
                write_op(copied(b""), &region).with_immediate(1),
                written(0, 1),
            ),
            (send_op(copied(b"none")), message(b"none", None)),
        ] {
            a.perform(&[op, op.flagged(FERRY_SOLICITED)]);
            for _ in 0..2 {
                assert_eq!(b.arrival(), arrival, "{way:?}");
            }
        }
        assert!(buffer.bytes() == data);
        assert_eq!(b.status().received_messages, 12);
    }
}

/// Each uses up a receive, and on the paced wire a credit. Messages around them get packed.
fn writes_with_a_value_wait_for_a_slow_reader() {
    for way in Way::ON_RXE {
        let (a, b) = way.pair();
        let (_, region) = b.offer(8, FERRY_REMOTE_WRITE);
        let op = |value| match value % 5 {
            0 | 1 => write_op(copied(&[1; 8]), &region).with_immediate(value),
            2 => send_op(copied(&[value as u8])).with_immediate(value),
            _ => send_op(copied(&[value as u8])),
        };
        let ops: Vec<_> = (0..60).map(op).collect();
        thread::scope(|scope| {
            scope.spawn(|| a.perform(&ops));
            b.status_when(|status| status.unread_messages >= DEPTH);
            for value in 0..60 {
                let expected = match value % 5 {
                    0 | 1 => Arrival::Written { length: 8, value },
                    rest => Arrival::Message(vec![value as u8], (rest == 2).then_some(value)),
                };
                assert_eq!(b.arrival(), expected, "{way:?}");
            }
        });
        exchange(&b, &a);
    }
}

fn fetch_add_and_compare_swap() {
    const LARGE: u64 = 0x0102_0304_0506_0708;
    for way in Way::ON_RXE {
        let (a, b) = way.pair();
        let (words, remote) = b.offer(24, FERRY_REMOTE_ATOMIC);
        let (earlier, local) = a.offer(40, FERRY_LOCAL_WRITE);
        let add = |slot: usize, operand| add_op(segment(&local, 8 * slot, 8), &remote, operand);
        let swap = |slot, expected, new| {
            add(slot, expected).but(|op| (op.opcode, op.swap) = (FERRY_OP_COMPARE_SWAP, new))
        };
        let ops = [
            add(0, LARGE),
            add(1, u64::MAX),
            swap(2, LARGE, 5),
            swap(3, LARGE - 1, 6),
            add(4, 1),
        ];
        a.perform(&ops.map(|op| op.at(8)));
        let seen = [0, 1, 2, 3, 4].map(|slot| earlier.word(slot));
        assert_eq!(seen, [0, LARGE, LARGE - 1, LARGE - 1, 6]);
        assert_eq!([0, 1, 2].map(|index| words.word(index)), [0, 7, 0]);
    }
}

fn four_clients_add_to_one_counter() {
    let each = by_kernel(1000, 100);
    let counter = Buffer::zeroed(8);
    let clients = [(); 4].map(|()| {
        let (client, server) = Way::RxePaced.pair();
        let remote = server.register(counter, FERRY_REMOTE_ATOMIC);
        (client, server, remote)
    });
    let earlier = Buffer::zeroed(4 * 8 * each);
    thread::scope(|scope| {
        for (index, (client, _, remote)) in clients.iter().enumerate() {
            let local = client.register(earlier, FERRY_LOCAL_WRITE);
            let slots = index * each..(index + 1) * each;
            let ops = slots.map(move |slot| add_op(segment(&local, 8 * slot, 8), remote, 1));
            scope.spawn(|| client.perform(&ops.collect::<Vec<_>>()));
        }
    });
    assert_eq!(counter.word(0), 4 * each as u64);
    let mut seen: Vec<_> = (0..4 * each).map(|slot| earlier.word(slot)).collect();
    seen.sort();
    assert!(
        seen.into_iter().eq(0..4 * each as u64),
        "a value came twice"
    );
}

fn a_fence_waits_for_earlier_reads() {
    const SIZE: usize = 100_000;
    for way in [Way::Fixed, Way::RxePaced, Way::SiwPaced] {
        let (a, b) = way.pair();
        let data = pattern(3, SIZE);
        let from = b.register(Buffer::with(&data), FERRY_REMOTE_READ);
        let (moved, to) = b.offer(1000, READ_WRITE);
        let (_, local) = a.offer(SIZE, FERRY_LOCAL_WRITE);
        // Without the fence these would leave long before the READ has got to their bytes.
        for (length, is_send) in [(1000, false), (20, true)] {
            let (_, fresh) = a.offer(SIZE, FERRY_LOCAL_WRITE);
            let end = segment(&fresh, SIZE - length, length);
            let onward = [write_op(end, &to), send_op(end)][usize::from(is_send)];
            a.perform(&[read_op(whole(&fresh), &from), onward.flagged(FERRY_FENCE)]);
        }
        assert_eq!(b.read().unwrap(), data[SIZE - 20..], "{way:?}");
        assert!(moved.bytes() == data[SIZE - 1000..], "{way:?}");

        // siw cannot fence a READ, so there too Ferry keeps the fence itself.
        a.perform(&[read_op(segment(&local, 0, 8), &to).flagged(FERRY_FENCE)]);
        exchange(&a, &b);
    }
}

/// With the flag on the request, rxe would wait for ever.
fn a_fenced_send_that_is_resent_does_not_wait_for_a_later_read() {
    let (a, b) = pair();
    let (_, from) = b.offer(8, FERRY_REMOTE_READ);
    let (_, to) = a.offer(8, FERRY_LOCAL_WRITE);
    a.write_numbered(0..DEPTH);
    a.fsync().unwrap();

    let refusals = || std::fs::read_to_string(RNR_COUNTER).unwrap();
    let (before, message) = (refusals(), numbered(0, DEPTH, 64));
    let send = send_op(copied(&message)).flagged(FERRY_FENCE);
    assert_eq!(a.submit(&[send, read_op(whole(&to), &from)]), Ok(2));
    wait_until("the peer has refused the send", || refusals() != before);
    b.read_numbered(0..DEPTH);
    a.status_when(|status| status.sends_in_flight == 0);
    assert!(a.outcomes(2).iter().all(|event| event.error == 0));
    b.read_numbered(DEPTH..DEPTH + 1);
}

fn scatter_and_gather_up_to_the_devices_limit() {
    for way in [Way::Fixed, Way::RxePaced, Way::SiwPaced] {
        let port = Ferry::open().port(if way.is_iwarp() { "siw0" } else { "rxe0" });
        let (a, b) = way.pair_with(ferry_config {
            max_segments: port.max_segments,
            ..SMALL
        });
        let data = pattern(4, 8192);
        let sources = [(); 2].map(|()| a.register(Buffer::with(&data), 0));
        let (scattered, sink) = a.offer(8192, FERRY_LOCAL_WRITE);
        let (gathered, remote) = b.offer(4096, READ_WRITE);
        // Backwards, with gaps, and of unlike lengths.
        let places = |count: u32| (0..count as usize).map(|n| (8000 - 200 * n, 70 + n));
        let over = |op: ferry_op, count, regions: &[ferry_region]| {
            let parts = places(count).zip(regions.iter().cycle());
            let parts: Vec<_> = parts.map(|((at, n), of)| segment(of, at, n)).collect();
            op.but(|op| op.local = parts[0]).with_more(&parts[1..])
        };
        let joined = |bytes: &[u8], count| {
            let parts = places(count).flat_map(|(at, length)| bytes[at..at + length].to_vec());
            parts.collect::<Vec<_>>()
        };

        let (most, most_read) = (port.max_segments, port.max_read_segments);
        // The paced wire's header takes one of the device's segments.
        let most_sent = most - u32::from(way != Way::Fixed);
        let none = ferry_segment::default();
        let (write, read) = (write_op(none, &remote), read_op(none, &remote));
        a.perform(&[
            over(write, most, &sources),
            over(read, most_read, &[sink]),
            over(send_op(none), most_sent, &sources),
            send_op(copied(b"co")).with_more(&[copied(b""), copied(b"pied")]),
        ]);
        let expected = joined(&data, most);
        assert_eq!(b.read().unwrap(), joined(&data, most_sent), "{way:?}");
        assert_eq!(b.read().unwrap(), b"copied");
        assert_eq!(gathered.part(0, expected.len()).bytes(), expected);
        let read_back = joined(&scattered.bytes(), most_read);
        assert_eq!(read_back, joined(&data, most_read), "{way:?}");

        for too_many in [
            over(write, most + 1, &sources),
            over(send_op(none), most_sent + 1, &sources),
            over(read, most_read + 1, &[sink]),
        ] {
            assert_eq!(a.submit(&[too_many]), Err(Errno::RANGE), "{way:?}");
        }
    }
}

fn a_read_that_rxe_cuts_short_fails() {
    add_spare_link();
    add_silent_host();
    play_with_scapy("reads.py");
}

/// On rxe that packet has a request of its own, for which even a depth of 1 must have room.
fn a_read_is_scattered_around_its_last_packet() {
    for (way, send_depth) in [(Way::Fixed, 1), (Way::RxePaced, 2), (Way::Fixed, 8)] {
        let (a, b) = way.pair_with(ferry_config {
            send_depth,
            backlog: 8,
            ..SMALL
        });
        // Every MTU divides 8192.
        let (data, room) = (pattern(5, 8200), 9000);
        let source = b.register(Buffer::with(&data), FERRY_REMOTE_READ);
        for first in [1, 8191, 8192, 8193, 8198] {
            let parts = [(0, first), (room, 1), (2 * room, data.len() - first - 1)];
            let sinks = [(); 3].map(|()| a.offer(3 * room, FERRY_LOCAL_WRITE));
            a.perform(&sinks.each_ref().map(|(_, sink)| {
                let [front, more @ ..] = parts.map(|(at, length)| segment(sink, at, length));
                read_op(front, &source).with_more(&more)
            }));
            let (mut expected, mut rest) = (vec![0; 3 * room], &data[..]);
            for (at, length) in parts {
                expected[at..at + length].copy_from_slice(&rest[..length]);
                rest = &rest[length..];
            }
            let is_right = |(buffer, _): &(Buffer, _)| buffer.bytes() == expected;
            assert!(sinks.iter().all(is_right), "{way:?}, {first} first");
        }
        assert_eq!(a.status().sends_in_flight, 0);
    }
}

/// siw ends a WRITE before an earlier READ, but events come in the order of submission.
fn more_reads_than_the_read_depth() {
    for way in [Way::Fixed, Way::SiwPaced] {
        let (a, b) = way.pair_with(ferry_config {
            send_depth: 64,
            ..SMALL
        });
        let data = pattern(5, 200 * 64);
        let from = b.register(Buffer::with(&data), FERRY_REMOTE_READ);
        let (_, to) = b.offer(1, FERRY_REMOTE_WRITE);
        let (copy, sink) = a.offer(data.len(), FERRY_LOCAL_WRITE);
        let mut ops = vec![];
        for at in (0..data.len()).step_by(64) {
            ops.push(read_op(segment(&sink, at, 64), &from).at(at as i64));
            if at % 640 == 0 {
                ops.push(write_op(copied(b"x"), &to));
            }
        }
        a.perform(&ops);
        assert!(copy.bytes() == data);
    }
}

fn what_siw_lacks_is_refused_and_the_connection_lives() {
    let lacking = FERRY_CAN_IMMEDIATE
        | FERRY_CAN_ATOMIC
        | FERRY_CAN_SERVE_ATOMIC
        | FERRY_CAN_CHOOSE_BASE
        | FERRY_CAN_UNRELIABLE;
    let features = |device| Ferry::open().port(device).features & lacking;
    assert_eq!((features("rxe0"), features("siw0")), (lacking, 0));

    for way in [Way::SiwRaw, Way::SiwPaced] {
        let (a, b) = way.pair();
        let (buffer, remote) = b.offer(8, READ_WRITE);
        let request = region_request(buffer, FERRY_REMOTE_ATOMIC);
        assert_eq!(b.try_register(request), Err(Errno::OPNOTSUPP));
        let local = whole(&a.offer(8, FERRY_LOCAL_WRITE).1);
        for op in [
            send_op(local).with_immediate(1),
            write_op(local, &remote).with_immediate(1),
            add_op(local, &remote, 1),
            remote_op(FERRY_OP_COMPARE_SWAP, local, &remote),
        ] {
            assert_eq!(a.submit(&[op]), Err(Errno::OPNOTSUPP), "{op:?}");
        }
        exchange(&a, &b);
        buffer.check_untouched();
    }
}

/// Only a kernel's fast-registered region can be, so the receiver must refuse the message.
fn a_users_region_cannot_be_invalidated() {
    let (a, b) = pair();
    let (_, region) = b.offer(8, READ_WRITE);
    let op = send_op(copied(b"done")).flagged(FERRY_WITH_INVALIDATE);
    assert_eq!(a.submit(&[op.but(|op| op.rkey = region.rkey)]), Ok(1));
    b.status_when(|status| status.state == FERRY_STATE_FAILED);
    // rxe calls it an invalid request, as it does a message that is too large.
    assert_eq!(b.read(), Err(Errno::OVERFLOW));
    assert_eq!(b.revoke(region.handle), Ok(()));
}

// SPDX-License-Identifier: GPL-2.0

//! UC queue pairs, and connections that only receive.

use crate::fixture::*;

tests![
    sends_and_writes_but_no_reads_or_atomics on Both,
    a_bad_key_writes_nothing_and_the_connection_lives,
    a_message_with_a_lost_packet_is_dropped,
    receive_only_stops_at_rtr,
];

/// What UC adds to the opcodes of RC.
const UC: u8 = 0x20;

fn with_flags(flags: ferry_create_flags) -> ferry_create {
    ferry_create { flags, ..on_rxe() }
}

fn sends_and_writes_but_no_reads_or_atomics() {
    let (a, b) = pair_from(with_flags(FERRY_UNRELIABLE));
    let (buffer, remote) = b.offer(10_000, READ_WRITE);
    let data = pattern(1, 10_000);
    let local = a.register(Buffer::with(&data), FERRY_LOCAL_WRITE);
    let word = segment(&local, 0, 8);
    for op in [read_op(word, &remote), add_op(word, &remote, 1)] {
        assert_eq!(a.submit(&[op]), Err(Errno::OPNOTSUPP));
    }
    for _ in 0..2 {
        buffer.put(&[0; 10_000]);
        a.perform(&[write_op(whole(&local), &remote).with_immediate(3)]);
        let (length, value) = (10_000, 3);
        assert_eq!(b.arrival(), Arrival::Written { length, value });
        assert!(buffer.bytes() == data);
        exchange(&a, &b);
        a.reset().unwrap();
        b.reset().unwrap();
        join(&a, &b);
    }
}

fn a_bad_key_writes_nothing_and_the_connection_lives() {
    let (a, b) = pair_from(with_flags(FERRY_UNRELIABLE));
    let buffer = Buffer::at_offset(100, 8);
    let remote = b.register(buffer, FERRY_REMOTE_WRITE);
    let write = write_op(copied(&[1; 8]), &remote);
    a.perform(&[write.but(|op| op.rkey ^= 1), write.at(1), write.at(-1)]);
    exchange(&a, &b);
    buffer.check_untouched();
}

fn a_message_with_a_lost_packet_is_dropped() {
    let device = WirePeer::new();
    let file = Ferry::created(ferry_create {
        flags: FERRY_UNRELIABLE | FERRY_RECEIVE_ONLY,
        ..on_spare()
    });
    let request = ferry_connect {
        flags: 0,
        ..WirePeer::request()
    };
    file.connect(request).unwrap();
    device.send(&file, UC | SEND_ONLY, 0, b"before");
    device.send(&file, UC | SEND_FIRST, 1, &[1; 1024]);
    device.send(&file, UC | SEND_LAST, 3, b"its middle is lost");
    // rxe may drop one more while it finds the start of a message again.
    for psn in [4, 5] {
        device.send(&file, UC | SEND_ONLY, psn, b"after");
    }
    assert_eq!(file.read().unwrap(), b"before");
    assert_eq!(file.read().unwrap(), b"after");
    assert_eq!(device.next_within(Duration::from_millis(100)), None);
}

fn receive_only_stops_at_rtr() {
    for (kind, name) in [(0, "RC"), (FERRY_UNRELIABLE, "UC")] {
        let device = Ferry::created(with_flags(kind));
        let host = Ferry::created(with_flags(kind | FERRY_RECEIVE_ONLY));
        let (buffer, ring) = host.offer(8, FERRY_REMOTE_WRITE);
        join(&device, &host);
        device.perform(&[write_op(copied(&[1; 8]), &ring)]);
        device.settle(&host);
        assert_eq!(buffer.bytes(), [1; 8]);

        assert_eq!(host.write(b"no"), Err(Errno::OPNOTSUPP));
        assert_eq!(host.submit(&[send_op(whole(&ring))]), Err(Errno::OPNOTSUPP));
        let qpn = host.endpoint().qpn;
        let shown = run_json(&format!("rdma -j resource show qp link rxe0/1 lqpn {qpn}"));
        assert_eq!([&shown[0]["type"], &shown[0]["state"]], [name, "RTR"]);
        host.reset().unwrap();
    }
}

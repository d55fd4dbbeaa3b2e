// SPDX-License-Identifier: GPL-2.0

//! Small SENDs on the paced wire, which share frames. Each must still behave as an operation of its
//! own.

use crate::fixture::*;

tests![
    each_message_keeps_its_order_tag_and_length per Provider on Both,
    a_batch_stops_at_the_first_refusal,
    each_message_takes_a_place,
    a_failure_ends_each_message_once,
    a_stalled_copy_holds_no_place,
    writes_share_frames_with_default_settings per Provider,
];

const ROOM: usize = 2 * DEPTH as usize;

fn send(number: u32, size: usize) -> ferry_op {
    send_op(copied(&numbered(0, number, size))).tagged(number.into())
}

fn sends(numbers: std::ops::Range<u32>) -> Vec<ferry_op> {
    numbers.map(|number| send(number, 64)).collect()
}

fn each_message_keeps_its_order_tag_and_length(provider: Provider) {
    const COUNT: u32 = 700;
    let config = ferry_config {
        max_message: 8192,
        backlog: COUNT,
        ..SMALL
    };
    let (a, b) = provider.pair_with(0, config);
    // First more than one frame may hold, and then sizes on both sides of every limit.
    let size = |number| match number {
        0..300 => HEADER,
        _ => mixed_size(number, 8192),
    };
    let ops: Vec<_> = (0..COUNT).map(|at| send(at, size(at))).collect();
    assert_eq!(a.submit(&ops[..303]), Ok(303));
    // With the credits used up these wait, and are packed with each other.
    for few in ops[303..].chunks(7) {
        assert_eq!(a.submit(few), Ok(few.len()));
    }
    for number in 0..COUNT {
        let message = b.read_up_to(8192).unwrap();
        assert_eq!(message, numbered(0, number, size(number)));
    }
    for (event, number) in a.outcomes(COUNT as usize).iter().zip(0..) {
        let expected = (number.into(), 0, size(number) as u32);
        assert_eq!((event.tag, event.error, event.length), expected);
    }
    let status = a.status();
    let bytes = (0..COUNT).map(size).sum::<usize>() as u64;
    assert_eq!((status.sent_messages, status.sent_bytes), (700, bytes));
    assert!(status.data_frames < 350, "{status:?}");
}

fn a_batch_stops_at_the_first_refusal() {
    let (a, b) = Provider::Rxe.paced_pair();
    let torn = Memory::cut_short(&[0; 64], 10);
    let unreadable = send(9, 64).but(|op| op.local.offset = torn.address() as u64);
    let stray_key = send(9, 64).but(|op| op.rkey = 1);
    for (bad, errno) in [(unreadable, Errno::FAULT), (stray_key, Errno::TOOBIG)] {
        let ops = [send(0, 64), send(1, 64), bad, send(2, 64)];
        assert_eq!(a.submit(&ops), Ok(2));
        assert_eq!(a.submit(&ops[2..]), Err(errno));
        assert_eq!(a.submit(&ops[3..]), Ok(1));
        assert!(a.outcomes(3).iter().map(|event| event.tag).eq(0..3));
        b.read_numbered(0..3);
    }
    assert_eq!(a.submit(&sends(0..20)), Ok(ROOM));
}

fn each_message_takes_a_place() {
    let (a, b) = Provider::Rxe.paced_pair();
    let ops = sends(0..20);
    assert_eq!(a.submit(&ops), Ok(ROOM));
    a.fsync().unwrap();
    assert_eq!(a.status().data_frames, 1);
    assert_eq!(a.submit(&ops[ROOM..]), Err(Errno::AGAIN));
    a.outcomes(3);
    assert_eq!(a.submit(&ops[ROOM..]), Ok(3));
    b.read_numbered(0..ROOM as u32 + 3);
}

fn a_failure_ends_each_message_once() {
    let (a, b) = Provider::Rxe.paced_pair();
    for number in 0..DEPTH {
        a.write(&numbered(0, number, UNPACKED)).unwrap();
    }
    a.fsync().unwrap();
    let mut ops = sends(0..6);
    ops[2] = ops[2].flagged(FERRY_QUIET);
    assert_eq!(a.submit(&ops), Ok(6));
    drop(b);
    let events = a.outcomes(6);
    assert!(events.iter().map(|event| event.tag).eq(0..6));
    let status = a.status_when(|status| status.state == FERRY_STATE_FAILED);
    assert!(events.iter().all(|event| event.error == status.error));
    assert_eq!(status.failed_sends, 6);
}

/// Others take the rest meanwhile, so the stalled call must give up what it has copied besides.
fn a_stalled_copy_holds_no_place() {
    let (a, b) = shared(Provider::Rxe.paced_pair());
    let (memory, handler) = Memory::stalling();
    let address = memory.address() as u64;
    let stalling = send(9, 64).but(|op| op.local.offset = address);
    let first = ROOM as u32 - 2;
    let ops = [send(first, 64), send(first + 1, 64), stalling, send(9, 64)];
    let stalled = Blocked::on(move || a.submit(&ops));
    assert_eq!(a.submit(&sends(0..first)), Ok(first as usize));
    drop(handler);
    assert_eq!(stalled.result(), Ok(2));
    b.read_numbered(0..ROOM as u32);
    let tags = a.outcomes(ROOM).into_iter().map(|event| event.tag);
    assert!(tags.eq(0..ROOM as u64));
    b.set_nonblocking(true);
    assert_eq!(b.read(), Err(Errno::AGAIN));
}

/// The reader starts late, so the send ring fills with messages of every size that is copied.
fn writes_share_frames_with_default_settings(provider: Provider) {
    let (a, b) = shared(provider.pair_with(0, ferry_config::default()));
    let (count, size) = (by_kernel(20_000, 3000), |number| {
        HEADER + number as usize * 7 % 1100
    });
    let writer = std::thread::spawn(move || {
        (0..count).try_for_each(|number| a.write(&numbered(0, number, size(number))))
    });
    wait_until("the ring is full", || !a.events().contains(PollFlags::OUT));
    for number in 0..count {
        assert_eq!(b.read(), Ok(numbered(0, number, size(number))));
    }
    assert_eq!((writer.join().unwrap(), a.fsync()), (Ok(()), Ok(())));
    let status = a.status();
    assert_eq!(status.sent_messages, u64::from(count));
    assert!(status.data_frames < status.sent_messages, "{status:?}");
}

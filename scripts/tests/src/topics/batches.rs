// SPDX-License-Identifier: GPL-2.0

//! `FERRY_SUBMIT` and `FERRY_REAP` as such: how many they take and give, and when they wait.

use crate::fixture::*;

tests![
    quiet_batches_that_are_packed_do_not_stall,
    the_largest_batch_in_one_call_each_way on Stock,
    a_batch_stops_at_the_first_refusal,
    an_operation_keeps_its_place_until_it_is_reaped,
    only_the_first_operation_is_waited_for,
    quiet_operations_show_only_when_they_fail,
    after_fsync_all_can_be_reaped on Both,
    a_reset_cancels_each_operation_once,
    messages_are_reaped_many_at_once,
    a_message_that_does_not_fit_stays,
    read_stops_at_what_only_reap_can_show,
    reap_waits_as_read_does,
    threads_that_reap_one_file_never_get_nothing on Stock,
    bad_arguments_lose_nothing,
];

/// Operations that a `SMALL` connection holds at once.
const ROOM: usize = 2 * DEPTH as usize;

fn tags_and_errors(events: &[ferry_event]) -> Vec<(u64, i32)> {
    let pairs = events.iter().map(|event| (event.tag, event.error as i32));
    pairs.collect()
}

/// A pair, and a WRITE of one byte from the first to the second.
fn pair_and_write() -> (Ferry, Ferry, ferry_op) {
    let (a, b) = pair();
    let write = write_op(copied(b"x"), &b.offer(1, FERRY_REMOTE_WRITE).1);
    (a, b, write)
}

fn the_largest_batch_in_one_call_each_way() {
    const MOST: usize = FERRY_MAX_BATCH as usize;
    let (a, b) = pair_with(ferry_config {
        max_message: 64,
        send_depth: 128,
        backlog: FERRY_MAX_BATCH,
        ..SMALL
    });
    let data = pattern(1, MOST);
    let source = a.register(Buffer::with(&data), 0);
    let (buffer, remote) = b.offer(MOST, FERRY_REMOTE_WRITE);
    let tag = |at: usize| (at as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let op = |at| write_op(segment(&source, at, 1), &remote).at(at as i64);
    let ops: Vec<_> = (0..MOST).map(|at| op(at).tagged(tag(at))).collect();
    assert_eq!(a.submit(&ops), Ok(MOST));
    a.fsync().unwrap();
    assert_eq!(buffer.bytes(), data);
    assert!(a.status().doorbells < MOST as u64);

    let events = a.reap(0, MOST, 0).unwrap();
    let tags = events.iter().map(|(event, _)| event.tag);
    assert!(tags.eq((0..MOST).map(tag)));
}

fn a_batch_stops_at_the_first_refusal() {
    let (a, b) = pair();
    let send = |number| send_op(copied(&numbered(0, number, 64))).tagged(number.into());
    let bad = send(9).but(|op| op.local.region = 77);
    let ops = [send(0), send(1), bad, send(2)];
    assert_eq!(a.submit(&ops), Ok(2));
    assert_eq!(a.submit(&ops[2..]), Err(Errno::NOENT));
    assert_eq!(a.submit(&ops[3..]), Ok(1));
    assert_eq!(a.submit(&[]), Ok(0));
    assert_eq!(tags_and_errors(&a.outcomes(3)), [(0, 0), (1, 0), (2, 0)]);
    b.read_numbered(0..3);
    exchange(&a, &b);
}

fn an_operation_keeps_its_place_until_it_is_reaped() {
    let (a, _b, write) = pair_and_write();
    assert_eq!(a.submit(&[write; ROOM + 5]), Ok(ROOM));
    a.fsync().unwrap();
    assert_eq!(a.status().unreaped as usize, ROOM);
    assert_eq!(a.events(), PollFlags::IN);
    // Waiting would never end, although the file blocks.
    assert_eq!(a.submit(&[write]), Err(Errno::AGAIN));
    a.outcomes(3);
    assert_eq!(a.events(), PollFlags::IN | PollFlags::OUT);
    assert_eq!(a.submit(&[write; ROOM]), Ok(3));
    a.outcomes(ROOM);
    assert_eq!(a.events(), PollFlags::OUT);
}

fn only_the_first_operation_is_waited_for() {
    let (a, b) = shared(pair());
    fill(a);
    let send = send_op(copied(&numbered(0, CAPACITY, 64)));
    let mut impatient = submit_request(&[send]);
    impatient.flags = FERRY_DONT_WAIT;
    assert_eq!(a.call(FERRY_CMD_SUBMIT, &mut impatient), Err(Errno::AGAIN));
    let interrupted = Blocked::on(move || a.submit(&[send])).interrupt();
    assert_eq!(interrupted, Err(Errno::INTR));

    let waiting = Blocked::on(move || a.submit(&[send; ROOM]));
    b.read_numbered(0..1);
    assert_eq!(waiting.result(), Ok(1));
    b.read_numbered(1..CAPACITY + 1);
}

fn quiet_operations_show_only_when_they_fail() {
    let (a, _b, write) = pair_and_write();
    let quiet = write.flagged(FERRY_QUIET);
    for _ in 0..3 * ROOM {
        assert_eq!(a.submit(&[quiet]), Ok(1));
    }
    a.fsync().unwrap();
    assert_eq!(a.reap(FERRY_DONT_WAIT, 1, 0), Err(Errno::AGAIN));

    let ops = [quiet, write, quiet.at(1), quiet, write, write];
    let ops: Vec<_> = ops.iter().zip(0..).map(|(op, n)| op.tagged(n)).collect();
    assert_eq!(a.submit(&ops), Ok(6));
    let failed = [2, 3, 4, 5].map(|tag| (tag, libc::EKEYREJECTED));
    let expected = [&[(1, 0)], &failed[..]].concat();
    assert_eq!(tags_and_errors(&a.outcomes(5)), expected);
    assert_eq!(expect_failure(&a, Errno::KEYREJECTED).failed_sends, 4);
    assert_eq!(a.reap(0, 1, 0), Err(Errno::KEYREJECTED));
    assert_eq!(a.submit(&[write]), Err(Errno::KEYREJECTED));
}

/// The counters move before the tasklet hands the operations back, so this calls in between.
fn after_fsync_all_can_be_reaped() {
    let (a, _b, write) = pair_and_write();
    for round in 1..=by_kernel(500, 40) {
        assert_eq!(a.submit(&[write; ROOM]), Ok(ROOM));
        while a.status().remote_operations < round * ROOM as u64 {}
        a.fsync().unwrap();
        let events = a.reap(FERRY_DONT_WAIT, ROOM, 0);
        assert_eq!(events.map(|events| events.len()), Ok(ROOM));
    }
}

fn a_reset_cancels_each_operation_once() {
    let (a, _b) = pair();
    a.write_numbered(0..DEPTH);
    a.fsync().unwrap();
    let tags = 0..ROOM as u64;
    let ops = tags.clone().map(|tag| send_op(copied(b"x")).tagged(tag));
    assert_eq!(a.submit(&ops.collect::<Vec<_>>()), Ok(ROOM));
    a.reset().unwrap();
    let cancelled: Vec<_> = tags.map(|tag| (tag, libc::ECANCELED)).collect();
    assert_eq!(tags_and_errors(&a.outcomes(ROOM)), cancelled);
    assert_eq!(a.reap(0, 1, 0), Err(Errno::NOTCONN));
}

fn messages_are_reaped_many_at_once() {
    for way in Way::ALL {
        let (a, b) = way.pair_with(ferry_config {
            recv_depth: 8,
            ..SMALL
        });
        let messages = [3, 0, 4096, 0, 9, 8].map(|size| pattern(size as u64, size));
        a.perform(&messages.each_ref().map(|message| send_op(copied(message))));
        b.status_when(|status| status.unread_messages == 6);
        assert_eq!(b.submit(&[send_op(copied(b"ours")).tagged(7)]), Ok(1));
        b.fsync().unwrap();

        let mut events = b.reap(0, 16, 2 * PAGE).unwrap().into_iter();
        let (first, _) = events.next().unwrap();
        assert_eq!(
            (first.kind, first.tag, first.length),
            (FERRY_EVENT_DONE, 7, 4)
        );
        let expected = messages.map(|message| Arrival::Message(message, None));
        assert!(events.map(Arrival::of).eq(expected), "{way:?}");
    }
}

fn a_message_that_does_not_fit_stays() {
    let (a, b) = pair();
    a.write_numbered(0..3);
    a.fsync().unwrap();
    b.status_when(|status| status.unread_messages == 3);
    assert_eq!(b.reap(0, 4, 63), Err(Errno::MSGSIZE));
    let only_ours = FERRY_NO_MESSAGES | FERRY_DONT_WAIT;
    assert_eq!(b.reap(only_ours, 4, PAGE), Err(Errno::AGAIN));
    for (number, capacity, room) in [(0, 4, 127), (1, 1, PAGE)] {
        let events = b.reap(0, capacity, room).unwrap();
        assert_eq!((events.len(), verify(&events[0].1)), (1, (0, number)));
    }
    b.read_numbered(2..3);
}

fn read_stops_at_what_only_reap_can_show() {
    let (a, b, write) = pair_and_write();
    a.perform(&[send_op(copied(b"")), write.with_immediate(1)]);
    a.perform(&[send_op(copied(b"text")).with_immediate(2)]);
    for _ in 0..2 {
        assert_eq!(b.read(), Err(Errno::NOMSG));
        assert_eq!(b.reap(0, 1, PAGE).unwrap().len(), 1);
    }
    assert_eq!(b.read().unwrap(), b"text");
    assert_eq!(b.reap(FERRY_DONT_WAIT, 4, PAGE), Err(Errno::AGAIN));
    b.status_when(|status| status.receives_posted == DEPTH);
}

fn reap_waits_as_read_does() {
    let (a, b) = shared(Way::RxePaced.pair());
    let interrupted = Blocked::on(|| b.reap(0, 1, PAGE)).interrupt();
    assert_eq!(interrupted, Err(Errno::INTR));
    let waiting = Blocked::on(|| b.arrival());
    a.write(b"last").unwrap();
    assert_eq!(waiting.result(), Arrival::Message(b"last".into(), None));

    let waiting = Blocked::on(|| b.arrival());
    a.shutdown(FERRY_UNTIL_READ).unwrap();
    assert_eq!(waiting.result(), Arrival::End);
    assert_eq!(a.submit(&[send_op(copied(b"late"))]), Err(Errno::PIPE));

    let (_a, b) = pair_with(ferry_config {
        idle_timeout_ms: 20,
        ..SMALL
    });
    assert_eq!(b.reap(0, 1, 0), Err(Errno::TIME));
    b.set_nonblocking(true);
    assert_eq!(b.reap(0, 1, 0), Err(Errno::AGAIN));
}

fn threads_that_reap_one_file_never_get_nothing() {
    const COUNT: usize = 1500;
    let (a, b) = pair();
    let (_buffer, region) = b.offer(PAGE, FERRY_REMOTE_WRITE | FERRY_LOCAL_WRITE);
    a.set_nonblocking(true);
    let write_and_reap = || {
        let (op, mut reaped) = (write_op(copied(b"word"), &region), 0);
        while reaped < COUNT {
            assert!(matches!(a.submit(&[op]), Ok(1) | Err(Errno::AGAIN)));
            match a.reap(FERRY_NO_MESSAGES, 8, 0).map(|events| events.len()) {
                Ok(count @ 1..) => reaped += count,
                other => assert_eq!(other, Err(Errno::AGAIN)),
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(write_and_reap);
        write_and_reap();
    });
}

fn bad_arguments_lose_nothing() {
    let file = Ferry::created(on_rxe());
    file.connect(towards(&file)).unwrap();
    let send = send_op(copied(b"once")).tagged(5);
    let submit = |change: &dyn Fn(&mut ferry_submit)| {
        let mut request = submit_request(&[send]);
        change(&mut request);
        file.call(FERRY_CMD_SUBMIT, &mut request)
    };
    assert_eq!(submit(&|r| r.size -= 1), Err(Errno::BADMSG));
    assert_eq!(submit(&|r| r.op_size -= 1), Err(Errno::BADMSG));
    assert_eq!(submit(&|r| r.flags = 1 << 31), Err(Errno::OPNOTSUPP));
    assert_eq!(submit(&|r| r.count += FERRY_MAX_BATCH), Err(Errno::RANGE));
    assert_eq!(submit(&|r| r.ops = 8), Err(Errno::FAULT));
    // Elements may grow, by bytes that are zero.
    for (tail, result) in [(1, Err(Errno::TOOBIG)), (0, Ok(1))] {
        let longer = Buffer::with(&[send.bytes(), &[tail; 8]].concat());
        let grown = |r: &mut ferry_submit| (r.ops, r.op_size) = (longer.address, r.op_size + 8);
        assert_eq!(submit(&grown), result);
    }
    file.status_when(|status| (status.unreaped, status.unread_messages) == (1, 1));

    let (events, data) = (Buffer::zeroed(size_of::<ferry_event>()), Buffer::zeroed(4));
    let reap = |change: &dyn Fn(&mut ferry_reap)| {
        let mut request = reap_request(events, data);
        change(&mut request);
        file.call(FERRY_CMD_REAP, &mut request)
    };
    assert_eq!(reap(&|r| r.event_size -= 1), Err(Errno::BADMSG));
    assert_eq!(reap(&|r| r.flags = 1 << 31), Err(Errno::OPNOTSUPP));
    assert_eq!(reap(&|r| r.reserved = 1), Err(Errno::TOOBIG));
    assert_eq!(reap(&|r| r.capacity = 0), Err(Errno::INVAL));
    assert_eq!(reap(&|r| r.capacity += FERRY_MAX_BATCH), Err(Errno::RANGE));
    assert_eq!(reap(&|r| r.events = 8), Err(Errno::FAULT));
    assert_eq!(reap(&|_| ()), Ok(1));
    assert_eq!(ferry_event::from_bytes(&events.bytes()).tag, 5);
    assert_eq!(reap(&|r| r.events = 8), Err(Errno::FAULT));
    assert_eq!(reap(&|r| r.data = 8), Err(Errno::FAULT));
    assert_eq!((reap(&|_| ()), data.bytes()), (Ok(1), b"once".into()));
    events.check_guards();
    data.check_guards();
}

/// A few frames carry the whole backlog, and the peer has no reason to answer them.
fn quiet_batches_that_are_packed_do_not_stall() {
    let config = ferry_config {
        max_message: 4096,
        peer_timeout_ms: u32::MAX,
        ..Default::default()
    };
    let listener = Ferry::listening(ferry_listen {
        config,
        ..listen_on(RXE_ADDRESS)
    });
    let (a, _b) = listener.pair(ferry_dial {
        config,
        ..dial_to(&listener)
    });
    let quiet = ferry_op {
        flags: FERRY_QUIET,
        ..send_op(copied(b"x"))
    };
    let ops = [quiet; 256];
    for _ in 0..3 {
        assert!(a.submit(&ops).unwrap() > 0);
    }
}

// SPDX-License-Identifier: GPL-2.0

//! A session answers the calls of a connection. `session_faults` takes its paths away.

use rustix::event::epoll::EventFlags;
use rustix::io::ioctl_fionread;

use super::byte_stream::await_bytes;
use super::byte_stream_splice::echo_a_file;
use super::io_uring::stream_both_ways;
use super::poll::Edges;
use crate::fixture::*;

tests![
    from_the_dial_to_the_end per Provider,
    a_plain_peer_gets_a_plain_connection per Provider,
    a_dial_that_fails_leaves_a_failed_connection,
    calls_wait_for_the_peers_answer,
    an_offer_that_is_closed_leaves_nothing,
    set_up_is_refused_by_name,
    a_message_that_is_not_taken_stays,
    a_full_window_pushes_back,
    edges_alone_drive_a_transfer,
    threads_share_both_ends,
    a_stalled_copy_holds_up_no_signal,
    io_uring_needs_no_worker,
    a_byte_stream_is_spliced,
    a_send_ends_with_its_confirmation,
    a_send_to_a_closed_peer_ends,
    a_message_follows_one_sided_operations per Provider on Both,
    operations_are_refused_by_name,
    the_survey_has_sessions_and_paths on Stock,
];

const READY: PollFlags = PollFlags::IN.union(PollFlags::OUT);

fn session() -> (Ferry, Ferry) {
    session_at(RXE_ADDRESS, SESSION)
}

fn from_the_dial_to_the_end(provider: Provider) {
    let listener = session_listener(provider.ip(), SESSION);
    let request = ferry_dial {
        private_data: private(b"question"),
        ..session_dial(&listener, SESSION)
    };
    let a = shared(Ferry::open());
    let dial = Blocked::on(move || a.dial(request));
    let asked = listener.next_request().unwrap();
    assert_eq!(bytes_of(asked.private_data), b"question");
    assert_eq!(
        [asked.wire, listener.status().wire],
        [FERRY_WIRE_SESSION; 2]
    );

    let room = FERRY_MAX_ACCEPT_DATA - FERRY_HELLO_SIZE - FERRY_TOKEN_SIZE;
    let reply = pattern(1, room as usize + 1);
    let too_long = listener.accept_with(answer(0, &reply)).err();
    assert_eq!(
        (too_long, listener.status().limit),
        (Some(Errno::RANGE), room.into())
    );
    let b = listener.accept_with(answer(0, &reply[1..])).unwrap();
    assert_eq!(dial.result(), Ok(()));
    assert_eq!(a.peers_data(), reply[1..]);
    assert_eq!(b.peers_data(), b"question");
    assert_eq!(
        (a.addresses().wire, a.addresses().peer),
        (FERRY_WIRE_SESSION, request.peer)
    );

    exchange(a, &b);
    let status = a.status();
    assert_eq!(
        (status.state, status.paths, status.paths_up),
        (FERRY_STATE_CONNECTED, 1, 1)
    );
    assert_eq!(
        (status.config.window, status.config.outage_ms),
        (WINDOW, 600_000)
    );
    let counts = [
        status.sent_messages,
        status.confirmed_messages,
        status.received_messages,
    ];
    assert_eq!(
        (counts, status.confirmed_bytes, status.unconfirmed_messages),
        ([1; 3], 64, 0)
    );
    assert_eq!(a.events(), PollFlags::OUT);

    a.write_numbered(0..3);
    assert_eq!(a.shutdown(FERRY_UNTIL_ARRIVED), Ok(()));
    assert_eq!(
        (a.write(b"late"), a.write(b"")),
        (Err(Errno::PIPE), Err(Errno::PIPE))
    );
    let until_read = Blocked::on(|| a.shutdown(FERRY_UNTIL_READ));
    b.read_numbered(0..3);
    assert_eq!(b.events(), READY | PollFlags::RDHUP);
    assert!(until_read.still_waits());
    b.read_end();
    assert_eq!(until_read.result(), Ok(()));

    b.write_numbered(0..2);
    assert_eq!(b.shutdown(FERRY_UNTIL_QUEUED), Ok(()));
    drop(b);
    a.read_numbered(0..2);
    a.read_end();
    a.status_when(|status| status.state == FERRY_STATE_FAILED);
    assert_eq!(a.events(), READY | PollFlags::RDHUP | PollFlags::HUP);
}

fn is_of_a_session(entry: &ferry_survey_entry) -> bool {
    entry.flags & (FERRY_ENTRY_SESSION | FERRY_ENTRY_PATH) != 0
}

fn a_plain_peer_gets_a_plain_connection(provider: Provider) {
    for (listens, dials, wire) in [
        (0, FERRY_SESSION, FERRY_WIRE_PACED),
        (FERRY_SESSION, 0, FERRY_WIRE_PACED),
        (FERRY_RAW, FERRY_SESSION, FERRY_WIRE_RAW),
        (FERRY_SESSION, FERRY_RAW, FERRY_WIRE_RAW),
    ] {
        let listener = Ferry::listening(short_listen(provider.ip(), LINGERING, listens));
        let a = Ferry::dialing(ferry_dial {
            flags: dials,
            ..dial_to(&listener)
        });
        assert_eq!(listener.next_request().unwrap().wire, wire);
        let b = listener.accept_from(&a);
        exchange(&a, &b);
        for status in [a.status(), b.status()] {
            assert_eq!((status.wire, status.paths), (wire, 0));
            assert_eq!((status.config.max_message, status.config.window), (4096, 0));
        }
        assert!(!a.survey().iter().any(is_of_a_session));
        let another = path_request(Default::default(), a.addresses().peer);
        assert_eq!(a.add_path(another), Err(Errno::NOPROTOOPT));

        // A session would refuse this.
        let region = a.register(Buffer::with(&numbered(0, 0, 64)), 0);
        a.perform(&[send_op(whole(&region))]);
        b.read_numbered(0..1);
        drop(a);
        b.status_when(|status| status.state == FERRY_STATE_FAILED);
    }
}

fn a_dial_that_fails_leaves_a_failed_connection() {
    let listener = session_listener(RXE_ADDRESS, SESSION);
    let request = session_dial(&listener, SESSION);
    let rejected = Ferry::dialing(request);
    listener.reject(answer(0, b"busy")).unwrap();
    assert_eq!(
        expect_failure(&rejected, Errno::PERM).cause,
        FERRY_CAUSE_MANAGER
    );
    assert!(rejected.peers_data().starts_with(b"busy"));

    let (file, peer) = (Ferry::open(), address(RXE_ADDRESS, 9));
    assert_eq!(
        file.dial(ferry_dial { peer, ..request }),
        Err(Errno::CONNREFUSED)
    );
    expect_failure(&file, Errno::CONNREFUSED);
    assert_eq!(file.dial(request), Err(Errno::EXIST));
}

/// The answer and the close race, so either may be the first that the session sees.
fn an_offer_that_is_closed_leaves_nothing() {
    let listener = Ferry::listening(short_listen(RXE_ADDRESS, LINGERING, 0));
    let request = session_dial(&listener, SESSION);
    let peer = address(RXE_ADDRESS, 9);
    for _ in 0..10 {
        let dialler = Ferry::dialing(request);
        drop((listener.accept().unwrap(), dialler));
        drop(Ferry::dialing(ferry_dial { peer, ..request }));
    }
    drop(listener);
    let is_ours = |entry: &ferry_survey_entry| entry.pid == std::process::id();
    wait_until("nothing is left", || {
        !Ferry::open().survey().iter().any(is_ours)
    });
}

fn calls_wait_for_the_peers_answer() {
    for listens in [FERRY_SESSION, 0] {
        let listener = Ferry::listening(short_listen(RXE_ADDRESS, LINGERING, listens));
        let (a, request) = (shared(Ferry::open()), session_dial(&listener, SESSION));
        assert_eq!(
            Blocked::on(move || a.dial(request)).interrupt(),
            Err(Errno::INTR)
        );
        let status = a.status();
        assert_eq!(
            (status.state, status.wire),
            (FERRY_STATE_CONNECTING, FERRY_WIRE_UNDECIDED)
        );
        assert_eq!(
            (a.events(), a.addresses().peer),
            (PollFlags::empty(), request.peer)
        );
        assert_eq!((a.fsync(), ioctl_fionread(a)), (Ok(()), Ok(0)));
        assert_eq!(a.listen(listen_on(RXE_ADDRESS)), Err(Errno::EXIST));
        a.set_nonblocking(true);
        assert_eq!(
            (a.write(b"x"), a.read()),
            (Err(Errno::AGAIN), Err(Errno::AGAIN))
        );
        a.set_nonblocking(false);

        let dial = Blocked::on(move || a.dial(request));
        let poll = Blocked::on(|| a.wait_for(PollFlags::OUT));
        let (write, read) = (Blocked::on(|| a.write(b"early")), Blocked::on(|| a.read()));
        let b = listener.accept().unwrap();
        assert_eq!(b.read().unwrap(), b"early");
        b.write(b"reply").unwrap();
        assert_eq!((dial.result(), write.result()), (Ok(()), Ok(())));
        assert_eq!(
            (poll.result(), read.result()),
            (Ok(PollFlags::OUT), Ok(b"reply".into()))
        );

        // Closed before the answer, and after it with no call in between.
        drop(listener.caller(request).unwrap());
        wait_until("the request goes", || listener.events().is_empty());
        let untouched = listener.caller(request).unwrap();
        let peer = listener.accept().unwrap();
        peer.write(b"x").and(peer.fsync()).unwrap();
        drop(untouched);
        expect_failure(&peer, Errno::CONNRESET);
    }
}

fn set_up_is_refused_by_name() {
    let (listener, file) = (session_listener(RXE_ADDRESS, SESSION), Ferry::open());
    let named =
        |file: &Ferry, result: Result<(), Errno>| (result.err(), file.status().refused_field);
    type Change = fn(&mut u32, &mut ferry_config);
    let cases: [(Change, _, _); 5] = [
        (|flags, _| *flags = 0, Errno::TOOBIG, FERRY_FIELD_NONE),
        (
            |flags, _| *flags |= FERRY_RAW,
            Errno::INVAL,
            FERRY_FIELD_NONE,
        ),
        (
            |_, c| c.io_mode = FERRY_IO_ZERO_COPY,
            Errno::INVAL,
            FERRY_FIELD_IO_MODE,
        ),
        (
            |_, c| c.window = FERRY_MAX_WINDOW + 1,
            Errno::RANGE,
            FERRY_FIELD_WINDOW,
        ),
        (
            |_, c| c.max_message = FERRY_MIN_SESSION_MESSAGE - 1,
            Errno::INVAL,
            FERRY_FIELD_MAX_MESSAGE,
        ),
    ];
    let any_port = address(RXE_ADDRESS, 0);
    for (change, errno, field) in cases {
        let (mut dial, mut listen) = (
            session_dial(&listener, SESSION),
            session_listen(any_port, SESSION),
        );
        change(&mut dial.flags, &mut dial.config);
        change(&mut listen.flags, &mut listen.config);
        assert_eq!(named(&file, file.dial(dial)), (Some(errno), field));
        assert_eq!(named(&file, file.listen(listen)), (Some(errno), field));
    }
    let pooled = file.listen(short_listen(
        RXE_ADDRESS,
        SESSION,
        FERRY_SESSION | FERRY_SHARED,
    ));
    assert_eq!(
        named(&file, pooled),
        (Some(Errno::INVAL), FERRY_FIELD_SHARED_BUFFERS)
    );

    let (a, b) = listener.pair(session_dial(&listener, SESSION));
    let none = Default::default();
    let again = path_request(none, a.addresses().peer);
    assert_eq!(file.add_path(again), Err(Errno::BADFD));
    assert_eq!(
        (a.reset(), a.try_endpoint().err()),
        (Err(Errno::BADFD), Some(Errno::BADFD))
    );
    assert_eq!(b.add_path(again), Err(Errno::OPNOTSUPP));
    assert_eq!(listener.add_path(again), Err(Errno::TOOBIG));
    let nowhere = a.add_path(path_request(none, none));
    assert_eq!(
        named(&a, nowhere),
        (Some(Errno::INVAL), FERRY_FIELD_PEER_ADDRESS)
    );
    (1..FERRY_MAX_PATHS).for_each(|_| a.add_path(again).unwrap());
    assert_eq!(
        named(&a, a.add_path(again)),
        (Some(Errno::RANGE), FERRY_FIELD_PATHS)
    );
    b.await_paths(FERRY_MAX_PATHS);
    exchange(&a, &b);
}

fn a_message_that_is_not_taken_stays() {
    let config = ferry_config {
        idle_timeout_ms: 50,
        ..SESSION
    };
    let (a, b) = session_at(RXE_ADDRESS, config);
    assert_eq!(
        (b.read(), b.reap(0, 1, 0).err()),
        (Err(Errno::TIME), Some(Errno::TIME))
    );
    let message = numbered(0, 0, 4096);
    assert_eq!(a.write(&[0; 4097]), Err(Errno::MSGSIZE));
    assert_eq!(
        a.write_from(&Memory::cut_short(&message, 4000)),
        Err(Errno::FAULT)
    );
    assert_eq!(a.write(b"").and(a.write(&message)), Ok(()));
    a.perform(&[send_op(copied(b"")).with_immediate(7)]);

    await_bytes(&b, message.len());
    let status = b.status();
    assert_eq!(
        (status.unread_messages, status.next_message_size),
        (2, 4096)
    );
    assert_eq!(b.read_up_to(4095), Err(Errno::MSGSIZE));
    assert_eq!(b.reap(0, 1, 4095).err(), Some(Errno::MSGSIZE));
    assert_eq!(
        b.read_into(&Memory::cut_short(&message, 4000)),
        Err(Errno::FAULT)
    );
    assert_eq!((b.read(), b.read()), (Ok(message), Err(Errno::NOMSG)));
    assert_eq!(b.arrival(), Arrival::Message(vec![], Some(7)));
    assert_eq!(b.events(), PollFlags::OUT);
    assert_eq!(rustix::fs::sendfile(&a, &b, None, 1), Err(Errno::INVAL));
}

fn a_full_window_pushes_back() {
    let (a, b) = shared(session());
    a.set_nonblocking(true);
    let mut count = 0;
    // The reader's window fills first, and then the writer's.
    wait_until("both windows are full", || {
        while a.write(&numbered(0, count, 4096)).is_ok() {
            count += 1;
        }
        count * 4096 > 2 * WINDOW - 4 * 4096
    });
    assert!(count * 4096 <= 2 * WINDOW, "{count} were taken");
    a.set_nonblocking(false);
    let writer =
        Blocked::on(move || (count..count + 4).try_for_each(|n| a.write(&numbered(0, n, 4096))));
    let status = a.status_when(|_| a.events().is_empty());
    assert!(status.unconfirmed_bytes <= WINDOW.into(), "{status:?}");
    assert_eq!(
        Blocked::on(|| a.write(&[0; 4096])).interrupt(),
        Err(Errno::INTR)
    );
    let flush = Blocked::on(|| a.fsync());
    b.read_numbered(0..count + 4);
    assert_eq!((writer.result(), flush.result()), (Ok(()), Ok(())));
}

fn edges_alone_drive_a_transfer() {
    const COUNT: u32 = 300;
    let (a, b) = shared(session());
    a.set_nonblocking(true);
    b.set_nonblocking(true);
    let writer = thread::spawn(|| {
        let edges = Edges::of(&[a], EventFlags::OUT);
        for number in 0..COUNT {
            while let Err(errno) = a.write(&numbered(0, number, 3000)) {
                assert_eq!((errno, edges.next()), (Errno::AGAIN, EventFlags::OUT));
            }
        }
    });
    let edges = Edges::of(&[b], EventFlags::IN);
    a.status_when(|_| a.events().is_empty());
    for number in 0..COUNT {
        let message = loop {
            match b.read() {
                Ok(message) => break message,
                Err(errno) => assert_eq!((errno, edges.next()), (Errno::AGAIN, EventFlags::IN)),
            }
        };
        assert_eq!(verify(&message), (0, number));
    }
    writer.join().unwrap();
}

fn threads_share_both_ends() {
    const COUNT: u32 = 200;
    let (a, b) = &session();
    let read_all = || {
        let messages = std::iter::repeat_with(|| b.read().unwrap());
        let names = messages.take_while(|bytes| !bytes.is_empty());
        Vec::from_iter(names.map(|bytes| verify(&bytes)))
    };
    let mut names = thread::scope(|scope| {
        let readers = [(); 3].map(|()| scope.spawn(read_all));
        let writers = [0, 1, 2].map(|stream| {
            let write = move |n| a.write(&numbered(stream, n, mixed_size(n, 4096))).unwrap();
            scope.spawn(move || (0..COUNT).for_each(write))
        });
        writers.map(|writer| writer.join().unwrap());
        a.shutdown(FERRY_UNTIL_QUEUED).unwrap();
        readers.map(|reader| reader.join().unwrap()).concat()
    });
    names.sort();
    assert!(names
        .into_iter()
        .eq((0..3).flat_map(|stream| (0..COUNT).map(move |n| (stream, n)))));
}

/// A copy has the sole right to its direction, so the next call waits. It must wake when that ends.
fn a_stalled_copy_holds_up_no_signal() {
    let (a, b) = shared(session());
    let (memory, stall) = Memory::stalling();
    let stalled = thread::spawn(move || a.write_from(&memory));
    Ferry::from(std::fs::File::from(stall.try_clone().unwrap()))
        .wait_for(PollFlags::IN)
        .unwrap();
    assert_eq!(
        Blocked::on(|| a.write(b"never")).interrupt(),
        Err(Errno::INTR)
    );
    let (next, poll) = (
        Blocked::on(|| a.write(b"next")),
        Blocked::on(|| a.wait_for(PollFlags::OUT)),
    );
    b.write(b"back").and(b.fsync()).unwrap();
    assert_eq!(a.read().unwrap(), b"back");
    drop(stall);
    assert_eq!((stalled.join().unwrap(), next.result()), (Ok(PAGE), Ok(())));
    assert_eq!(poll.result(), Ok(PollFlags::OUT));
    assert_eq!(
        (b.read().unwrap().len(), b.read().unwrap()),
        (PAGE, b"next".into())
    );
}

fn io_uring_needs_no_worker() {
    let narrow = ferry_config {
        window: 1,
        ..SESSION
    };
    stream_both_ways(session_at(RXE_ADDRESS, narrow), SLOTS);
}

fn a_byte_stream_is_spliced() {
    let config = ferry_config {
        io_mode: FERRY_IO_STREAM,
        ..SESSION
    };
    let pair = session_at(RXE_ADDRESS, config);
    echo_a_file(&pair);
    let (a, b) = pair;
    a.perform(&[b"one", &b"two"[..], b"", b"three"].map(|bytes| send_op(copied(bytes))));
    await_bytes(&b, 11);
    assert_eq!(b.read_up_to(4).unwrap(), b"onet");
    assert_eq!(ioctl_fionread(&b), Ok(7));
    let rest = [b.read(), b.read(), b.read()];
    assert_eq!(
        rest,
        [Ok(b"wo".into()), Err(Errno::NOMSG), Ok(b"three".into())]
    );
}

fn a_send_ends_with_its_confirmation() {
    let (a, b) = session();
    let parts = send_op(copied(b"in ")).with_more(&[copied(b""), copied(b"parts")]);
    let ops = [
        parts.flagged(FERRY_QUIET),
        send_op(copied(b"valued")).with_immediate(9).tagged(5),
    ];
    assert_eq!(a.submit(&ops), Ok(2));
    assert_eq!(a.wait_for(PollFlags::IN), Ok(PollFlags::IN));
    assert_eq!((a.status().unreaped, b.status().unread_messages), (1, 2));
    let [done] = a.outcomes(1)[..] else { panic!() };
    assert_eq!((done.tag, done.error, done.length), (5, 0, 6));
    let arrivals = Vec::from_iter(b.reap(0, 8, 64).unwrap().into_iter().map(Arrival::of));
    let expected = [(&b"in parts"[..], None), (b"valued", Some(9))];
    assert_eq!(
        arrivals,
        expected.map(|(bytes, value)| Arrival::Message(bytes.into(), value))
    );

    // An operation keeps its place until it is reaped, and a quiet one gives it up by itself.
    let places = 2 * DEPTH as usize;
    assert_eq!(
        a.submit(&vec![send_op(copied(b"x")); places + 1]),
        Ok(places)
    );
    assert_eq!(a.submit(&ops), Err(Errno::AGAIN));
    assert_eq!(a.events(), PollFlags::IN);
    a.outcomes(places);
    (0..3 * places).for_each(|_| assert_eq!(a.submit(&ops[..1]), Ok(1)));
    a.shutdown(FERRY_UNTIL_ARRIVED).unwrap();
    assert_eq!(b.reap(0, 100, PAGE).unwrap().len(), 4 * places);
    assert_eq!((b.arrival(), a.events()), (Arrival::End, PollFlags::OUT));
}

/// The peer cannot finish until we read, and must not keep our SEND's event until then.
fn a_send_to_a_closed_peer_ends() {
    let (a, b) = session();
    let count = WINDOW / 4096 + 2;
    for number in 0..count {
        a.write(&numbered(0, number, 4096)).unwrap();
        b.write(&numbered(0, number, 4096)).unwrap();
    }
    assert_eq!(a.submit(&[send_op(copied(b"in vain"))]), Ok(1));
    drop(b);
    assert_eq!(a.outcomes(1)[0].error, libc::EPIPE as u32);
    assert_eq!((a.fsync(), a.status().error), (Err(Errno::PIPE), 0));
    a.read_numbered(0..count);
}

/// With a second path the message could overtake. Beside one, a slow path would pass for silent.
fn a_message_follows_one_sided_operations(provider: Provider) {
    const SIZE: usize = 256 << 10;
    let (a, b) = match provider {
        Provider::Rxe if !on_debug_kernel() => two_paths([RXE_ADDRESS, SIW_ADDRESS], SESSION),
        _ => session_at(provider.ip(), SESSION),
    };
    let ((target, remote), (source, local)) =
        (b.offer(SIZE, READ_WRITE), a.offer(SIZE, FERRY_LOCAL_WRITE));
    for round in 0..4 {
        source.put(&pattern(round, SIZE));
        let ops = [
            write_op(whole(&local), &remote).flagged(FERRY_QUIET),
            send_op(copied(b"there")),
        ];
        let reader = thread::scope(|scope| {
            let reader = scope.spawn(|| b.read().map(|_| target.bytes()));
            assert_eq!(a.submit(&ops), Ok(2));
            reader.join().unwrap()
        });
        assert!(reader.unwrap() == pattern(round, SIZE));
        assert_eq!(a.outcomes(1)[0].length, 5);
    }
    a.perform(&[
        write_op(copied(b"plain"), &remote),
        read_op(segment(&local, 8, 5), &remote),
    ]);
    assert_eq!(source.part(8, 5).bytes(), b"plain");
    a.perform(&[write_op(copied(&[7; 4096]), &remote); 20]);
    assert_eq!(target.part(0, 4096).bytes(), [7; 4096]);
    let status = a.status();
    assert_eq!(
        (status.remote_operations, status.regions, a.paths()[0].joins),
        (26, 1, 1)
    );

    assert_eq!(
        (b.revoke(remote.handle), b.revoke(remote.handle)),
        (Ok(()), Err(Errno::NOENT))
    );
    drop(a);
    assert_eq!(bytes_charged_as_pinned(), 0);
}

fn operations_are_refused_by_name() {
    let (a, b) = session();
    let ((_, remote), (_, local)) = (b.offer(PAGE, READ_WRITE), a.offer(PAGE, FERRY_LOCAL_WRITE));
    let bytes = copied(b"12345678");
    for (op, errno) in [
        (send_op(whole(&local)), Errno::OPNOTSUPP),
        (
            send_op(bytes).flagged(FERRY_WITH_INVALIDATE),
            Errno::OPNOTSUPP,
        ),
        (write_op(bytes, &remote).with_immediate(1), Errno::OPNOTSUPP),
        (receive_op(whole(&local)), Errno::OPNOTSUPP),
        (send_op(copied(&[0; 4097])), Errno::MSGSIZE),
        (write_op(copied(&[0; 4097]), &remote), Errno::MSGSIZE),
        (send_op(bytes).but(|op| op.local.offset = 8), Errno::FAULT),
        (read_op(bytes, &remote), Errno::INVAL),
        (add_op(segment(&local, 0, 4), &remote, 1), Errno::INVAL),
        (read_op(segment(&local, 1, PAGE), &remote), Errno::RANGE),
    ] {
        assert_eq!(a.submit(&[op]), Err(errno), "{op:?}");
    }
    exchange(&a, &b);
    assert_eq!((a.status().sent_messages, a.events()), (1, PollFlags::OUT));
}

fn the_survey_has_sessions_and_paths() {
    let (a, b) = two_paths([RXE_ADDRESS, SIW_ADDRESS], SESSION);
    let unheard = address(RXE_ADDRESS, 9);
    a.add_path(path_request(Default::default(), unheard))
        .unwrap();
    exchange(&a, &b);
    wait_until("a dial fails", || a.paths()[2].error != 0);
    let [first, second, down] = a.paths()[..] else {
        panic!()
    };
    assert_eq!([first.state, second.state], [FERRY_STATE_CONNECTED; 2]);
    assert_eq!(
        (down.state, down.peer, down.joins),
        (FERRY_STATE_RECONNECTING, unheard, 0)
    );
    assert_eq!(
        (down.error, down.cause),
        (libc::ECONNREFUSED as u32, FERRY_CAUSE_MANAGER)
    );

    let id = a.path_entry(0).session;
    for (index, device) in [(0, "rxe0"), (1, "siw0")] {
        let path = a.path_entry(index);
        assert_eq!((path.session, path.path_index), (id, index as u32));
        assert_eq!(
            (path.flags & FERRY_ENTRY_PATH, path.device),
            (FERRY_ENTRY_PATH, device_name(device))
        );
    }
    let entry = a.survey().into_iter().find(|entry| entry.id == id).unwrap();
    assert_eq!(
        (entry.flags, entry.wire, entry.pid),
        (FERRY_ENTRY_SESSION, FERRY_WIRE_SESSION, std::process::id())
    );
    assert_eq!(
        (
            entry.paths,
            entry.paths_up,
            entry.sent_messages,
            entry.window
        ),
        (3, 2, 1, WINDOW)
    );
    assert_eq!(entry.peer, first.peer);

    assert_eq!(b.paths_of(id, 3).map(|paths| paths.len()), Ok(3));
    assert_eq!(
        (b.paths_of(id, 2), b.paths_of(first.connection, 8)),
        (Err(Errno::RANGE), Err(Errno::NOENT))
    );
    assert_eq!(
        (b.abort(id), b.abort(first.connection)),
        (Err(Errno::BUSY), Err(Errno::BUSY))
    );
    as_user(NOBODY, || {
        assert_eq!(
            (b.survey().len(), b.paths_of(id, 8)),
            (0, Err(Errno::NOENT))
        );
        assert_eq!(a.paths().len(), 3);
    });
}

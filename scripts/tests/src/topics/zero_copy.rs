// SPDX-License-Identifier: GPL-2.0

//! Receives into a program's regions.

use super::command_peers::start_server;
use crate::fixture::*;

tests![
    messages_land_whole_and_in_order,
    on_each_simulated_adapter on Stock,
    a_copying_peer_is_served_both_ways per Provider,
    what_comes_with_a_message,
    a_message_is_scattered,
    the_peer_waits_for_a_receive,
    probes_use_up_no_receive per Provider,
    receives_may_come_before_the_connection,
    bad_receives_are_refused,
    bad_settings_are_refused,
    a_message_that_is_too_long_is_not_delivered,
    the_end_cancels_what_is_left,
    revoking_ends_the_connection,
    close_still_delivers,
    two_closed_ends_do_not_wait_for_each_other,
    a_closed_end_discards_and_goes_on_sending,
    the_wire_is_that_of_the_specification per Provider,
    data_before_the_first_credit_is_a_violation,
    a_stranger_on_iwarp_is_rejected,
    each_allocation_fails_in_turn long on Debug,
    each_verb_fails_in_turn long on Stock,
];

/// Bursts of small messages are what a paced sender would pack.
fn stream_into(inbox: &Inbox, sender: &Ferry, count: u32) {
    let size = |number| mixed_size(number, Inbox::ROOM);
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..count).for_each(|at| sender.write(&numbered(0, at, size(at))).unwrap());
        });
        inbox.take_numbered(0..count);
    });
    inbox.buffer.check_guards();
}

fn messages_land_whole_and_in_order() {
    for way in Way::ALL {
        let deep = ferry_config {
            send_depth: 16,
            backlog: 16,
            ..ZERO_COPY
        };
        let (a, b) = way.pair_with(deep);
        for (from, to) in [(&a, &b), (&b, &a)] {
            stream_into(&Inbox::open(to), from, 100);
            let status = to.status();
            assert_eq!((status.received_messages, status.unread_messages), (100, 0));
        }
    }
}

fn on_each_simulated_adapter() {
    on_each_adapter(|adapter| {
        let (a, b) = adapter.pair_with(0, ZERO_COPY);
        let inbox = Inbox::open(&b);
        stream_into(&inbox, &a, 50);
        assert_eq!(b.revoke(inbox.region.handle), Ok(()));
        assert_eq!(inbox.expect_end(Some(Errno::CANCELED)), 0);
    });
}

fn a_copying_peer_is_served_both_ways(provider: Provider) {
    for (listening, dialling) in [(ZERO_COPY, LINGERING), (LINGERING, ZERO_COPY)] {
        // A raw listener declines the wire that the dialler has offered.
        for flags in [0, FERRY_RAW] {
            let listener = Ferry::listening(short_listen(provider.ip(), listening, flags));
            let (mut ours, mut theirs) = listener.pair(ferry_dial {
                config: dialling,
                ..dial_to(&listener)
            });
            if listening == ZERO_COPY {
                (ours, theirs) = (theirs, ours);
            }
            ours.write_numbered(0..3);
            theirs.read_numbered(0..3);
            stream_into(&Inbox::open(&ours), &theirs, 20);
        }
    }
}

fn what_comes_with_a_message() {
    for way in Way::ON_RXE {
        let (a, b) = way.pair_with(ZERO_COPY);
        let (inbox, (_, target)) = (Inbox::open(&b), b.offer(PAGE, READ_WRITE));
        a.perform(&[
            send_op(copied(b"abc")).with_immediate(7),
            write_op(copied(b"defg"), &target).with_immediate(8),
            send_op(Default::default()),
        ]);
        b.status_when(|status| status.unread_messages == 3 && status.next_message_size == 3);
        assert!(b.events().contains(PollFlags::IN));
        let expected = [
            (
                FERRY_EVENT_RECEIVED,
                FERRY_WITH_IMMEDIATE,
                7,
                3,
                &b"abc"[..],
            ),
            (FERRY_EVENT_WRITTEN, FERRY_WITH_IMMEDIATE, 8, 4, b""),
            (FERRY_EVENT_RECEIVED, 0, 0, 0, b""),
        ];
        for expected in expected {
            let (event, bytes) = inbox.take();
            let got = (event.kind, event.flags, event.value, event.length, &*bytes);
            assert_eq!(got, expected, "{way:?}");
        }
        assert!(!b.events().contains(PollFlags::IN));
    }
}

fn a_message_is_scattered() {
    for way in Way::ALL {
        let (a, b) = way.pair_with(ZERO_COPY);
        let (inbox, (heads, region)) = (Inbox::closed(&b), b.offer(PAGE, FERRY_LOCAL_WRITE));
        for place in 0..Inbox::PLACES {
            let head = receive_op(segment(&region, 10 * place as usize, 10)).tagged(place);
            assert_eq!(b.submit(&[head.with_more(&[inbox.op(place).local])]), Ok(1));
        }
        let message = pattern(1, 3000);
        a.write(&message).unwrap();
        let (event, rest) = inbox.try_take().unwrap();
        assert_eq!(event.length, 3000);
        assert_eq!(
            heads.part(10 * event.tag as usize, 10).bytes(),
            message[..10]
        );
        assert!(rest[..2990] == message[10..] && rest[2990..] == [0; 10]);
    }
}

fn the_peer_waits_for_a_receive() {
    for way in Way::ALL {
        let (a, b) = way.pair_with(ZERO_COPY);
        let inbox = Inbox::closed(&b);
        let spare = match way {
            Way::Fixed | Way::RxeRaw => 0,
            _ => u64::from(FERRY_SPARE_RECEIVES),
        };
        a.write_numbered(0..2);
        for place in 0..=spare {
            sleep_ms(30);
            assert_eq!(b.status().received_messages, 0, "{way:?}");
            assert_eq!(b.submit(&[inbox.op(place)]), Ok(1));
        }
        let (event, first) = inbox.try_take().unwrap();
        // Until it is submitted again, it is the program's.
        sleep_ms(30);
        assert_eq!((verify(&first), b.status().received_messages), ((0, 0), 1));
        assert_eq!(b.submit(&[inbox.op(event.tag)]), Ok(1));
        inbox.take_numbered(1..2);
    }
}

fn probes_use_up_no_receive(provider: Provider) {
    let watchful = ferry_config {
        peer_timeout_ms: 2000,
        ..ZERO_COPY
    };
    let (a, b) = provider.pair_with(0, watchful);
    let inbox = Inbox::open(&b);
    // `b` needs 3 to get rid of its own receives, and `a` has none of its program's.
    a.status_when(|status| status.control_frames > 3 + Inbox::PLACES);
    inbox.buffer.check_untouched();
    assert_eq!(a.status().credits, DEPTH);
    stream_into(&inbox, &a, 20);
}

fn receives_may_come_before_the_connection() {
    let [a, b] = [SMALL, ZERO_COPY].map(|config| Ferry::created(from_ip(RXE_ADDRESS, config)));
    let inbox = Inbox::closed(&b);
    for _ in 0..2 {
        inbox.submit_all();
        b.connect(towards(&a)).unwrap();
        assert_eq!(u64::from(b.status().receives_posted), Inbox::PLACES);
        a.connect(towards(&b)).unwrap();
        a.write_numbered(0..2);
        a.fsync().unwrap();
        assert_eq!((a.reset(), b.reset()), (Ok(()), Ok(())));
        assert_eq!(inbox.expect_end(Some(Errno::NOTCONN)), 2);
        assert_eq!(verify(&inbox.buffer.part(Inbox::ROOM, 64).bytes()), (0, 1));
    }
    inbox.submit_all();
    b.revoke(inbox.region.handle).unwrap();
    assert_eq!(inbox.expect_end(Some(Errno::NOTCONN)), 0);
    join(&a, &b);

    // So they may by address, in all the segments that the wire leaves.
    let mut single = ZERO_COPY;
    single.max_segments = 1;
    for flags in [0, FERRY_RAW] {
        let listener = Provider::Rxe.listener();
        let request = ferry_dial {
            config: single,
            flags,
            ..dial_to(&listener)
        };
        let client = listener.caller(request).unwrap();
        let inbox = Inbox::open(&client);
        stream_into(&inbox, &listener.accept_from(&client), 10);
    }
}

fn bad_receives_are_refused() {
    for way in [Way::Fixed, Way::SiwPaced] {
        let (a, b) = way.pair_with(ZERO_COPY);
        let (inbox, (_, source)) = (Inbox::closed(&b), b.offer(PAGE, 0));
        let good = inbox.op(0);
        for (op, errno) in [
            (good.but(|op| op.local.length -= 1), Errno::MSGSIZE),
            (good.but(|op| op.local.offset = 1 << 40), Errno::RANGE),
            (good.but(|op| op.local.region = 99), Errno::NOENT),
            (good.with_more(&[good.local; 4]), Errno::RANGE),
            (receive_op(whole(&source)), Errno::ACCESS),
            (receive_op(copied(&[0; PAGE])), Errno::INVAL),
            (good.flagged(FERRY_QUIET), Errno::INVAL),
            (good.flagged(1 << 20), Errno::OPNOTSUPP),
            (good.but(|op| op.rkey = 1), Errno::TOOBIG),
            (good.but(|op| op.swap = 1), Errno::TOOBIG),
        ] {
            assert_eq!(b.submit(&[op]), Err(errno), "{op:?}");
        }
        assert_eq!(b.read(), Err(Errno::OPNOTSUPP));
        inbox.submit_all();
        // One that has ended keeps its place until it is reaped.
        a.write_numbered(0..1);
        b.status_when(|status| status.unread_messages == 1);
        assert_eq!(b.submit(&[good]), Err(Errno::AGAIN));
        assert_eq!(
            b.reap(FERRY_NO_MESSAGES | FERRY_DONT_WAIT, 1, 0),
            Err(Errno::AGAIN)
        );
        inbox.take_numbered(0..1);
    }
    let (copying, _peer) = pair();
    let op = Inbox::closed(&copying).op(0);
    assert_eq!(copying.submit(&[op]), Err(Errno::OPNOTSUPP));
}

fn bad_settings_are_refused() {
    let (file, mut shallow, mut unknown) = (Ferry::open(), ZERO_COPY, ZERO_COPY);
    (shallow.recv_depth, unknown.io_mode) = (FERRY_SPARE_RECEIVES, 3);
    for (config, flags, errno, field) in [
        (shallow, 0, Errno::INVAL, FERRY_FIELD_RECV_DEPTH),
        (ZERO_COPY, FERRY_SHARED, Errno::INVAL, FERRY_FIELD_IO_MODE),
        (unknown, 0, Errno::OPNOTSUPP, FERRY_FIELD_NONE),
    ] {
        let refused = file.listen(short_listen(RXE_ADDRESS, config, flags));
        assert_eq!((refused, file.status().refused_field), (Err(errno), field));
    }
    file.create(from_ip(RXE_ADDRESS, shallow)).unwrap();
    assert_eq!(file.status().config.io_mode, FERRY_IO_ZERO_COPY);
}

fn a_message_that_is_too_long_is_not_delivered() {
    let mut narrow = ZERO_COPY;
    narrow.max_message = 100;
    let [a, b] = [SMALL, narrow].map(|config| Ferry::created(from_ip(RXE_ADDRESS, config)));
    let inbox = Inbox::open(&b);
    join(&a, &b);
    for size in [100, 101, 100] {
        // The last may find the connection ended.
        _ = a.write(&pattern(0, size));
    }
    assert_eq!(inbox.expect_end(Some(Errno::OVERFLOW)), 1);
}

fn the_end_cancels_what_is_left() {
    for way in [Way::RxeRaw, Way::RxePaced, Way::SiwRaw, Way::SiwPaced] {
        let (a, b) = way.pair_with(ZERO_COPY);
        let inbox = Inbox::open(&b);
        a.write_numbered(0..2);
        drop(a);
        let is_paced = matches!(way, Way::RxePaced | Way::SiwPaced);
        assert_eq!(inbox.expect_end(is_paced.then_some(Errno::CONNRESET)), 2);
        assert!(b.submit(&[inbox.op(0)]).is_err());
    }
}

fn revoking_ends_the_connection() {
    for way in Way::ALL {
        let (a, b) = way.pair_with(ZERO_COPY);
        let (inbox, (_, other)) = (Inbox::open(&b), b.offer(PAGE, FERRY_LOCAL_WRITE));
        b.revoke(other.handle).unwrap();
        a.write_numbered(0..1);
        b.status_when(|status| status.unread_messages == 1);
        b.revoke(inbox.region.handle).unwrap();
        assert_eq!(b.status().receives_posted, 0);
        assert_eq!(inbox.expect_end(Some(Errno::CANCELED)), 1);
    }
}

/// On the paced wire that takes credits, which come in frames that need receives.
fn close_still_delivers() {
    for way in Way::ALL {
        let (a, b) = way.pair_with(ZERO_COPY);
        let _revoked_by_close = Inbox::open(&a);
        a.write_numbered(0..2 * DEPTH);
        drop(a);
        let inbox = Inbox::open(&b);
        for number in 0..2 * DEPTH {
            let (event, message) = inbox.try_take().unwrap();
            assert_eq!(verify(&message), (0, number), "{way:?}");
            // It fails once the peer has disconnected.
            _ = b.submit(&[inbox.op(event.tag)]);
        }
    }
}

fn two_closed_ends_do_not_wait_for_each_other() {
    for way in Way::ALL {
        let (a, b) = way.pair_with(ZERO_COPY);
        a.write_numbered(0..2);
        b.write_numbered(0..2);
        drop((a, b));
        assert!(module_becomes_unused(), "{way:?}");
    }
}

/// The peer reads only once its own send has ended.
fn a_closed_end_discards_and_goes_on_sending() {
    for provider in Provider::ALL {
        let listener = provider.listener();
        let (ours, theirs) = listener.pair(ferry_dial {
            config: ZERO_COPY,
            ..dial_to(&listener)
        });
        assert_eq!(ours.submit(&[Inbox::closed(&ours).op(0)]), Ok(1));
        theirs.write_numbered(0..3);
        ours.use_up_credits();
        drop(ours);
        assert_eq!(theirs.fsync(), Err(Errno::PIPE));
        theirs.read_numbered(0..CAPACITY);
    }
}

fn the_wire_is_that_of_the_specification(provider: Provider) {
    let listener = Ferry::listening(short_listen(provider.ip(), ZERO_COPY, 0));
    let peer = Ferry::dialing(dial_by_hand(&listener, &sound_hello()));
    let file = listener.accept_from(&peer);
    // No credits, and the feature `UNPACKED`.
    assert_eq!(peer.peers_data()[16..24], [0, 0, 0, 0, 4, 0, 0, 0]);
    let (inbox, mut seen) = (Inbox::open(&file), 0);
    let credits = loop {
        peer.write(&frame(0, [PEER_CREDITS, 0, seen], &[])).unwrap();
        let header = peer.read().unwrap();
        seen += 1;
        match header[4] {
            0 => assert!(header[0] == PROBE && seen < 3, "{header:?}"),
            credits => break credits,
        }
    };
    assert_eq!(u32::from(credits), DEPTH);
    for records in [&[&b"one"[..]][..], &[b"", b"packed"]] {
        peer.write(&frame(0, [PEER_CREDITS, 0, seen], records))
            .unwrap();
    }
    assert_eq!(inbox.expect_end(Some(Errno::PROTO)), 1);
    assert_eq!(file.status().cause_code, FERRY_VIOLATION_RECORD);
}

fn data_before_the_first_credit_is_a_violation() {
    let listener = Ferry::listening(short_listen(RXE_ADDRESS, ZERO_COPY, 0));
    let (peer, file) = listener.pair(dial_by_hand(&listener, &sound_hello()));
    peer.write(&frame(0, [PEER_CREDITS, 0, 0], &[b"early"]))
        .unwrap();
    let status = file.status_when(|status| status.state == FERRY_STATE_FAILED);
    let cause = (status.cause, status.cause_code);
    assert_eq!(cause, (FERRY_CAUSE_PROTOCOL, FERRY_VIOLATION_OVERRUN));
}

fn a_stranger_on_iwarp_is_rejected() {
    let listener = Ferry::listening(short_listen(SIW_ADDRESS, ZERO_COPY, FERRY_RAW));
    // Private data that only starts as a hello does keeps the dialler from adding its own.
    let request = dial_by_hand(&listener, &sound_hello()[..4]);
    let stranger = Ferry::open();
    assert_eq!(stranger.dial(request), Err(Errno::PERM));
    assert!(String::from_utf8_lossy(&stranger.peers_data()).contains("zero-copy"));

    let mut server = start_server(Provider::Siw, &format!("rdma_server -s {SIW_ADDRESS}"));
    let client = Ferry::dialing(ferry_dial {
        config: ZERO_COPY,
        ..dial_at(address(SIW_ADDRESS, 7471))
    });
    let status = client.status_when(|status| status.state == FERRY_STATE_FAILED);
    let refusal = (status.error, status.refused_field);
    assert_eq!(refusal, (libc::EOPNOTSUPP as u32, FERRY_FIELD_IO_MODE));
    server.kill().unwrap();
    server.wait().unwrap();
}

fn each_allocation_fails_in_turn() {
    let shortage = Shortage::in_this_thread();
    let listener = Ferry::listening(short_listen(RXE_ADDRESS, ZERO_COPY, 0));
    fail_each(|nth| {
        let client = listener.caller(dial_to(&listener)).unwrap();
        let (accepted, struck) = shortage.during(nth, || listener.accept());
        match &accepted {
            Ok(server) if client.outcome().and(server.outcome()).is_ok() => {
                stream_into(&Inbox::open(server), &client, 3)
            }
            _ if listener.status().queued_requests > 0 => listener.reject(answer(0, b"")).unwrap(),
            _ => assert!(struck),
        }
        (accepted.map(drop), struck)
    });
    let (a, b) = pair_with(ZERO_COPY);
    let inbox = Inbox::closed(&b);
    let op = inbox.op(0).with_more(&[inbox.op(1).local]);
    let mut request = submit_request(&[op]);
    fail_at_least(1, |nth| {
        shortage.during(nth, || b.call(FERRY_CMD_SUBMIT, &mut request).map(drop))
    });
    a.write_numbered(0..1);
    inbox.take_numbered(0..1);
}

/// Whichever fails, each receive that was taken ends once.
fn each_verb_fails_in_turn() {
    on_each_adapter(|adapter| {
        let mut failed = vec![];
        for nth in 1.. {
            let (a, b) = adapter.pair_with(0, ZERO_COPY);
            let inbox = Inbox::closed(&b);
            adapter.set("fail_verb", nth);
            let ops = Vec::from_iter((0..Inbox::PLACES).map(|place| inbox.op(place)));
            let taken = b.submit(&ops).unwrap_or(0);
            _ = a.write(b"one");
            wait_until("it arrives or fails", || {
                a.status().error != 0 || b.events().contains(PollFlags::IN)
            });
            b.revoke(inbox.region.handle).unwrap();
            b.status_when(|status| status.state == FERRY_STATE_FAILED);
            let events = b.reap(0, 64, 0).unwrap_or_default();
            let ended = (events.iter()).filter(|(event, _)| event.kind == FERRY_EVENT_RECEIVED);
            assert_eq!(ended.count(), taken, "{adapter:?}, verb {nth}");
            drop((a, b));
            adapter.expect_idle();
            if adapter.count("fail_verb") > 0 {
                break;
            }
            failed.push(adapter.get("failed_verb"));
        }
        adapter.set("fail_verb", 0);
        assert!(failed.iter().any(|verb| verb == "post_recv"), "{failed:?}");
    });
}

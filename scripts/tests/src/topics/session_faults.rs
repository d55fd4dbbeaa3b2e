// SPDX-License-Identifier: GPL-2.0

//! A session's messages arrive once and in order whatever befalls its paths, or it fails by name.

use super::port_events::{raise, Event};
use super::removal::delete_spare_device;
use crate::fixture::*;

tests![
    errors_of_queue_pairs per Provider,
    fatal_events_under_traffic_in_both_directions on Stock long on Debug,
    a_silent_link per Provider on Stock long on Debug,
    the_device_goes_and_returns per Provider,
    the_device_of_one_end_goes_and_returns on Stock long on Debug,
    a_failover_needs_no_dial on Stock,
    a_large_message_takes_every_path on Stock,
    a_restarted_peer_has_forgotten_the_session on Stock long on Debug,
    the_outage_limit_names_what_is_unconfirmed on Stock long on Debug,
    a_cut_atomic_is_not_run_again on Stock long on Debug,
    a_closed_session_delivers_after_an_outage on Stock long on Debug,
    a_closed_session_can_be_aborted,
    a_killed_peer_is_no_outage per Provider,
    quotas on Stock,
    others_cannot_take_the_quota_of_a_lost_path on Stock,
    redials_leak_nothing per Provider long on Both,
    out_of_memory_in_listen long on Debug,
    out_of_memory_in_dial long on Debug,
    out_of_memory_in_accept long on Debug,
    out_of_memory_in_a_redial long on Debug,
];

fn errors_of_queue_pairs(provider: Provider) {
    for dialler_writes in [true, false] {
        let (a, b) = shared(session_at(provider.ip(), SESSION));
        let (from, to) = if dialler_writes { (a, b) } else { (b, a) };
        let (flow, breaks) = (Flow::start(from, to), by_tier(3, 20));
        for _ in 0..breaks {
            to.break_path();
            flow.goes_on();
        }
        flow.finish();
        assert_eq!(from.status().paths_lost, breaks);
    }
}

fn fatal_events_under_traffic_in_both_directions() {
    add_spare_link();
    let (a, b) = shared(session_at(SPARE_ADDRESS, SESSION));
    let flows = [Flow::start(a, b), Flow::start(b, a)];
    for (round, end) in (1..).zip([a, b, a, b]) {
        raise(Event::QpFatal, end.path_entry(0).qpn);
        end.status_when(|status| status.paths_lost == round);
        flows.iter().for_each(Flow::goes_on);
    }
    flows.map(Flow::finish);
    assert!(a.status().resent_bytes + b.status().resent_bytes > 0);
}

fn a_silent_link(provider: Provider) {
    let cable = Cable::of(provider);
    let (a, b) = shared(session_over(&cable, WATCHFUL));
    let flows = [Flow::start(a, b), Flow::start(b, a)];
    cable.silence();
    for end in [a, b] {
        let status = end.await_paths(0);
        assert_eq!((status.state, status.paths), (FERRY_STATE_RECONNECTING, 1));
        assert!(status.unconfirmed_messages > 0, "{status:?}");
        assert!(!end.events().intersects(PollFlags::ERR | PollFlags::HUP));
    }
    a.status_when(|status| status.down_ms > 0);
    cable.restore();
    flows.iter().for_each(Flow::goes_on);
    flows.map(Flow::finish);
}

/// Both ends are on it. The listener's file has long been closed.
fn the_device_goes_and_returns(provider: Provider) {
    provider.add_spare_link();
    let (a, b) = shared(session_at(SPARE_ADDRESS, SESSION));
    let flow = Flow::start(a, b);
    for _ in 0..by_tier(1, 10) {
        let (_, old) = b.offer(PAGE, FERRY_LOCAL_WRITE);
        delete_spare_device();
        b.await_paths(0);
        let refused = b.try_register(region_request(Buffer::zeroed(8), 0));
        assert_eq!(refused, Err(Errno::NOTCONN));
        provider.add_device("near", SPARE_ADDRESS);
        flow.goes_on();
        // A region goes with its device.
        assert_eq!(b.submit(&[read_op(whole(&old), &old)]), Err(Errno::INVAL));
        assert_eq!(
            (bytes_charged_as_pinned(), b.revoke(old.handle)),
            (0, Ok(()))
        );
    }
    flow.finish();
}

fn the_device_of_one_end_goes_and_returns() {
    let cable = Cable::of(Provider::Rxe);
    let (a, b) = shared(session_over(&cable, WATCHFUL));
    let flows = [Flow::start(a, b), Flow::start(b, a)];
    delete_spare_device();
    b.await_paths(0);
    add_spare_device();
    flows.iter().for_each(Flow::goes_on);

    cable.at_far_end(|| run("rdma link delete far0"));
    a.await_paths(0);
    cable.at_far_end(|| add_rxe("far0", "far", FAR_ADDRESS));
    flows.iter().for_each(Flow::goes_on);
    flows.map(Flow::finish);
}

fn a_failover_needs_no_dial() {
    add_spare_link();
    let (a, b) = shared(two_paths([SPARE_ADDRESS, SIW_ADDRESS], SESSION));
    let flows = [Flow::start(a, b), Flow::start(b, a)];
    let on_siw = a.paths()[1].connection;
    delete_spare_device();
    assert_eq!(a.await_paths(1).state, FERRY_STATE_CONNECTED);
    flows.iter().for_each(Flow::goes_on);
    assert_eq!(a.paths()[1].connection, on_siw);
    let nowhere = Default::default();
    assert_eq!(
        a.submit(&[write_op(copied(b"x"), &nowhere)]),
        Err(Errno::NOTCONN)
    );

    // The other path goes silent, which only the first can show.
    add_spare_device();
    a.await_paths(2);
    let (on_rxe, cable) = (a.paths()[0].connection, Cable::of(Provider::Siw));
    cable.silence();
    a.await_paths(1);
    flows.iter().for_each(Flow::goes_on);
    assert_eq!(a.paths()[0].connection, on_rxe);
    cable.restore();
    a.await_paths(2);
    flows.map(Flow::finish);
}

fn a_large_message_takes_every_path() {
    let config = ferry_config {
        max_message: FERRY_MAX_MESSAGE,
        ..SESSION
    };
    let (a, b) = two_paths([RXE_ADDRESS, SIW_ADDRESS], config);
    let message = numbered(0, 0, FERRY_MAX_MESSAGE as usize);
    a.write(&message).and(a.fsync()).unwrap();
    assert!(b.read_up_to(message.len()).unwrap() == message);
    for index in 0..2 {
        let carried = b.path_entry(index).received_bytes;
        assert!(carried > 64 << 10, "path {index} carried {carried}");
    }
}

/// Has 3 messages confirmed, and then 4 that the silent `cable` swallows, the last 2 from a batch.
fn send_into_silence(cable: &Cable, file: &Ferry) {
    file.write_numbered(0..3);
    file.fsync().unwrap();
    cable.silence();
    file.write_numbered(3..5);
    let op = |number: u32| send_op(copied(&numbered(0, number, 64))).tagged(number.into());
    assert_eq!(file.submit(&[op(5).flagged(FERRY_QUIET), op(6)]), Ok(2));
}

/// Checks what `send_into_silence` has left in a session that fails.
#[track_caller]
fn expect_unconfirmed(file: &Ferry, errno: Errno, cause: ferry_cause) {
    let ends = Vec::from_iter(
        file.outcomes(2)
            .iter()
            .map(|end| (end.tag, end.error as i32)),
    );
    assert_eq!(ends, [5, 6].map(|tag| (tag, errno.raw_os_error())));
    let status = expect_failure(file, errno);
    assert_eq!((status.cause, status.confirmed_messages), (cause, 3));
    assert_eq!(
        (status.unconfirmed_messages, status.unconfirmed_bytes),
        (4, 4 * 64)
    );
    assert_eq!(
        (file.fsync(), file.reap(0, 1, 0).err()),
        (Err(errno), Some(errno))
    );
}

/// Closes a session that cannot deliver, and ends it with no word to its peer.
#[track_caller]
fn abandon(file: Ferry, id: u64) {
    file.write(b"never").unwrap();
    drop(file);
    let onlooker = Ferry::open();
    let entry = || onlooker.survey().into_iter().find(|entry| entry.id == id);
    let closed = entry().expect("the session lingers");
    assert_eq!(
        (
            closed.flags & FERRY_ENTRY_CLOSED,
            closed.unconfirmed_messages
        ),
        (FERRY_ENTRY_CLOSED, 1)
    );
    assert_eq!(onlooker.abort(id), Ok(()));
    wait_until("the session is gone", || entry().is_none());
}

fn a_restarted_peer_has_forgotten_the_session() {
    let cable = Cable::of(Provider::Rxe);
    let (a, b) = session_over(&cable, WATCHFUL);
    let (id, again) = (
        b.path_entry(0).session,
        session_listen(a.addresses().peer, SESSION),
    );
    send_into_silence(&cable, &a);
    abandon(b, id);
    let listener = Ferry::open();
    wait_until("the port is free", || listener.listen(again).is_ok());
    a.await_paths(0);
    cable.restore();
    expect_unconfirmed(&a, Errno::STALE, FERRY_CAUSE_FORGOTTEN);
    assert_eq!(listener.events(), PollFlags::empty());
}

fn the_outage_limit_names_what_is_unconfirmed() {
    let cable = Cable::of(Provider::Rxe);
    let config = ferry_config {
        outage_ms: 1500,
        ..WATCHFUL
    };
    let (a, b) = shared(session_over(&cable, config));
    send_into_silence(&cable, a);
    let (flush, read) = (Blocked::on(|| a.fsync()), Blocked::on(|| a.read()));
    assert_eq!(
        (flush.result(), read.result()),
        (Err(Errno::TIMEDOUT), Err(Errno::TIMEDOUT))
    );
    expect_unconfirmed(a, Errno::TIMEDOUT, FERRY_CAUSE_OUTAGE);
    b.status_when(|status| status.error != 0);
    b.read_numbered(0..3);
    assert_eq!(expect_failure(b, Errno::TIMEDOUT).cause, FERRY_CAUSE_OUTAGE);
}

fn a_cut_atomic_is_not_run_again() {
    let cable = Cable::of(Provider::Rxe);
    let (a, b) = shared(session_over(&cable, WATCHFUL));
    let (counter, remote) = b.offer(8, FERRY_REMOTE_ATOMIC);
    let (earlier, local) = a.offer(8, FERRY_LOCAL_WRITE);
    let add = add_op(whole(&local), &remote, 1);
    // Only the answer is lost.
    run("tc qdisc replace dev near root netem loss 100%");
    let batch =
        Blocked::on(move || a.submit(&[add.flagged(FERRY_QUIET), send_op(copied(b"added"))]));
    wait_until("the atomic has run", || counter.word(0) == 1);
    assert_eq!(batch.result(), Ok(1));

    let untold = [
        a.write(b"added"),
        a.fsync(),
        a.shutdown(FERRY_UNTIL_QUEUED),
        a.submit(&[add]).map(drop),
    ];
    assert_eq!(
        (untold, a.events()),
        ([Err(Errno::NOLINK); 4], PollFlags::IN | PollFlags::OUT)
    );
    assert_eq!(a.outcomes(1)[0].error, libc::ENOLINK as u32);

    // The next one waits for the path, and finds both regions as they were.
    let next = Blocked::on(move || a.perform(&[add]));
    cable.restore();
    next.result();
    assert_eq!((earlier.word(0), counter.word(0)), (1, 2));
    exchange(a, b);
}

fn a_closed_session_delivers_after_an_outage() {
    let cable = Cable::of(Provider::Rxe);
    let (a, b) = session_over(&cable, WATCHFUL);
    send_into_silence(&cable, &a);
    a.await_paths(0);
    a.shutdown(FERRY_UNTIL_QUEUED).unwrap();
    drop(a);
    cable.restore();
    b.read_numbered(0..7);
    b.read_end();
}

fn a_closed_session_can_be_aborted() {
    let objects = rdma_objects();
    add_spare_link();
    let (a, b) = session_at(SPARE_ADDRESS, SESSION);
    let ids = [&a, &b].map(|file| file.path_entry(0).session);
    delete_spare_device();
    for (file, id) in [a, b].into_iter().zip(ids) {
        file.await_paths(0);
        abandon(file, id);
    }
    expect_rdma_objects(objects);
}

fn a_killed_peer_is_no_outage(provider: Provider) {
    let listener = session_listener(provider.ip(), SESSION);
    let child = Forked::run(|| {
        let file = Ferry::dialing(session_dial(&listener, SESSION));
        file.write_numbered(0..u32::MAX);
    });
    let b = listener.accept().unwrap();
    // It has more than our window takes.
    let is_stuck = |entry: &ferry_survey_entry| entry.unconfirmed_bytes > u64::from(WINDOW) / 2;
    wait_until("the writer waits", || {
        b.status().received_bytes > u64::from(WINDOW) / 2
            && b.survey().iter().any(is_stuck)
            && sleeps_in_call(&child.directory())
    });
    child.kill();
    let is_closed =
        |entry: &ferry_survey_entry| entry.flags == FERRY_ENTRY_SESSION | FERRY_ENTRY_CLOSED;
    let left = b.survey().into_iter().find(is_closed).unwrap();
    b.read_numbered(0..(left.sent_messages + left.unconfirmed_messages) as u32);
    expect_failure(&b, Errno::CONNRESET);
}

/// On the stock kernel, where loading the module again does not run KUnit.
fn quotas() {
    reload_module("max_user_connections=5 max_user_buffer_mib=16");
    let over = |file: &Ferry, errno, field| {
        let status = file.status();
        let seen = (errno, status.refused_field, status.limit_owner);
        assert_eq!(seen, (Some(Errno::DQUOT), field, FERRY_LIMIT_USER));
    };
    add_spare_link();
    let with_mib = |mib: u32| ferry_config {
        window: mib << 20,
        ..SESSION
    };
    let (listener, file) = (session_listener(SPARE_ADDRESS, with_mib(4)), Ferry::open());
    let refused = file.dial(session_dial(&listener, with_mib(8))).err();
    over(&file, refused, FERRY_FIELD_BUFFER_BYTES);

    // The request waits until its dialler's windows, which are the same user's, would leave room.
    let greedy = listener
        .caller(session_dial(&listener, with_mib(4)))
        .unwrap();
    over(&listener, listener.accept().err(), FERRY_FIELD_BUFFER_BYTES);
    assert_eq!(listener.status().queued_requests, 1);
    drop(greedy);
    wait_until("it is gone", || {
        file.survey().len() == 1 && listener.status().queued_requests == 0
    });

    // A session counts as a connection, and so does each path but the one that it has in reserve.
    let (a, b) = listener.pair(session_dial(&listener, SESSION));
    over(&file, file.create(on_rxe()).err(), FERRY_FIELD_CONNECTIONS);
    for _ in 0..2 {
        let route = path_request(Default::default(), a.addresses().peer);
        a.add_path(route).unwrap();
    }
    let is_refused = |path: &ferry_path_entry| path.error == libc::EDQUOT as u32;
    wait_until("a dial fails", || a.paths().iter().any(is_refused));
    a.await_paths(2);
    exchange(&a, &b);

    // A closed session keeps its charge for as long as it lingers.
    let id = b.path_entry(0).session;
    delete_spare_device();
    b.await_paths(0);
    b.write(b"never").unwrap();
    drop((b, listener));
    let large = session_listen(address(RXE_ADDRESS, 0), SESSION);
    let listener = Ferry::listening(large);
    let request = session_dial(&listener, with_mib(4));
    over(
        &file,
        file.start_dial(request).err(),
        FERRY_FIELD_BUFFER_BYTES,
    );
    assert_eq!(file.abort(id), Ok(()));
    wait_until("the charge comes back", || file.start_dial(request).is_ok());
    let id = a
        .survey()
        .into_iter()
        .find(|entry| entry.paths == 3)
        .unwrap()
        .id;
    abandon(a, id);
}

fn others_cannot_take_the_quota_of_a_lost_path() {
    reload_module("max_user_buffer_mib=16");
    add_spare_link();
    let (a, b) = shared(session_at(SPARE_ADDRESS, SESSION));
    let flow = Flow::start(a, b);
    delete_spare_device();
    wait_until("the paths are freed", || a.survey().len() == 3);
    let mut others = vec![Ferry::open()];
    while others.last().unwrap().create(on_rxe()).is_ok() {
        others.push(Ferry::open());
    }
    let refused = others.last().unwrap().status().refused_field;
    assert_eq!(refused, FERRY_FIELD_BUFFER_BYTES);
    add_spare_device();
    flow.goes_on();
    flow.finish();
}

/// A path that is lost again at once is dialled ever later.
fn outlast_back_off() {
    sleep_ms(250);
}

fn redials_leak_nothing(provider: Provider) {
    let before = rdma_objects();
    let (a, b) = session_at(provider.ip(), SESSION);
    exchange(&a, &b);
    let objects = rdma_objects();
    expect_no_leak(|| {
        for round in 0..by_kernel(100, 30) {
            [&a, &b][round % 2].break_path();
            exchange(&a, &b);
            outlast_back_off();
        }
        expect_rdma_objects(objects);
    });
    drop((a, b));
    expect_rdma_objects(before);
}

/// Not on siw, since TCP takes a failed allocation for a port in use.
fn out_of_memory_in_listen() {
    add_spare_link();
    let (shortage, objects) = (Shortage::in_this_thread(), rdma_objects());
    let listen = short_listen(RXE_ADDRESS, SESSION, FERRY_SESSION);
    let second = path_request(address(SPARE_ADDRESS, 0), Default::default());
    fail_each(|nth| {
        let file = Ferry::open();
        shortage.during(nth, || {
            file.listen(listen).and_then(|()| file.add_path(second))
        })
    });
    expect_rdma_objects(objects);
}

fn out_of_memory_in_dial() {
    let (shortage, objects) = (Shortage::in_this_thread(), rdma_objects());
    let listener = session_listener(RXE_ADDRESS, SESSION);
    let dial = session_dial(&listener, SESSION);
    fail_each(|nth| {
        let a = Ferry::open();
        let (result, struck) = shortage.during(nth, || a.start_dial(dial));
        if result.is_ok() {
            exchange(&a, &listener.accept_from(&a));
        }
        (result, struck)
    });
    drop(listener);
    expect_rdma_objects(objects);
}

fn out_of_memory_in_accept() {
    let (shortage, objects) = (Shortage::in_this_thread(), rdma_objects());
    let listener = session_listener(RXE_ADDRESS, SESSION);
    let dial = session_dial(&listener, SESSION);
    fail_each(|nth| {
        let a = listener.caller(dial).unwrap();
        let (accepted, struck) = shortage.during(nth, || listener.accept());
        match &accepted {
            Ok(b) if a.outcome().is_ok() => exchange(&a, b),
            Ok(_) => {}
            Err(_) if listener.status().queued_requests == 1 => {
                exchange(&a, &listener.accept_from(&a))
            }
            Err(_) => assert!(a.outcome().is_err()),
        }
        (accepted.map(drop), struck)
    });
    drop(listener);
    expect_rdma_objects(objects);
}

/// The workers of the provider are struck too, so the device is a spare one.
fn out_of_memory_in_a_redial() {
    add_spare_link();
    let (a, b) = session_at(SPARE_ADDRESS, WATCHFUL);
    // rxe gives up its management queue pair for good if it gets no memory for a packet.
    let cannot_dial = || run("rdma res show qp link spare0/1").contains("GSI state ERR");
    let is_up = || [&a, &b].iter().all(|end| end.status().paths_up == 1);
    let mut failed = 0;
    for nth in 1..60 {
        let ((), struck) = Shortage::in_workers().during(nth, || {
            b.break_path();
            wait_until("it has dialled", || is_up() || cannot_dial());
        });
        if cannot_dial() {
            delete_spare_device();
            add_spare_device();
        }
        exchange(&a, &b);
        failed += u32::from(struck);
        outlast_back_off();
    }
    assert!(failed > 10, "only {failed} allocations failed");
}

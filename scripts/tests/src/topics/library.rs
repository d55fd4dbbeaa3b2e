// SPDX-License-Identifier: GPL-2.0

//! The parts of the Rust library that the `ferry` command does not use.

use ferry::{
    Config, ConnectOptions, Connection, DialOptions, Event, Events, ListenOptions, Listener, Op,
    Reap, Remote, Rights, Segment, Source,
};

use crate::fixture::*;

tests![
    operations_and_private_data on Stock,
    rping_gets_its_text_back on Stock,
    plain_methods_leave_messages_and_events_alone per Provider on Stock,
    threads_each_get_their_own_result on Stock,
    a_signal_does_not_lose_an_atomics_result on Stock,
    a_failure_has_the_completion_status_and_leaves_only_the_callers_events on Stock,
    a_rejection_has_its_reason_and_code per Provider on Stock,
    plain_methods_go_on_after_a_sessions_path_is_cut per Provider on Stock,
];

fn small() -> Config {
    Config {
        max_message: 4096,
        send_depth: 8,
        recv_depth: 8,
        backlog: 8,
        ..Config::default()
    }
}

fn small_listener(provider: Provider) -> Listener {
    let at = (provider.ip(), 0);
    ListenOptions::new().config(small()).bind(at).unwrap()
}

fn start_dial(listener: &Listener) -> Connection {
    let at = listener.local_addr().unwrap();
    let mut options = DialOptions::new();
    options.nonblocking(true).connect(at).unwrap()
}

fn connect_both(a: &Connection, b: &Connection) {
    for (near, far) in [(a, b), (b, a)] {
        let peer = far.endpoint().unwrap().as_peer();
        near.connect_fixed(&peer, &ConnectOptions::default())
            .unwrap();
    }
}

fn fixed_pair() -> &'static [Connection; 2] {
    let source = Source::ip(RXE_ADDRESS.parse().unwrap());
    let ends = [(); 2].map(|()| Connection::create_fixed(&source, &small()).unwrap());
    connect_both(&ends[0], &ends[1]);
    shared(ends)
}

fn done(tag: u64, result: Result<u32, Errno>) -> Event<'static> {
    Event::Done { tag, result }
}

fn rping_gets_its_text_back() {
    let listener = small_listener(Provider::Rxe);
    let port = listener.local_addr().unwrap().port();
    let rping = start(&format!(
        "rping -c -a {RXE_ADDRESS} -p {port} -S 65535 -C 1 -v -V"
    ));
    let (link, _) = listener.accept().unwrap();
    let next_buffer = || {
        let mut bytes = [0; 16];
        assert_eq!(link.recv(&mut bytes).unwrap(), 16);
        let fields = u128::from_be_bytes(bytes);
        Remote {
            address: (fields >> 64) as u64,
            rkey: (fields >> 32) as u32,
        }
    };
    let mut text = vec![0; 65535];
    link.read(next_buffer(), &mut text).unwrap();
    link.send(&[0; 16]).unwrap();
    link.write(next_buffer(), &text).unwrap();
    link.send(&[0; 16]).unwrap();
    let text = String::from_utf8_lossy(&text[..65534]);
    assert!(Ended::of(rping).succeeded().output == format!("ping data: {text}\n"));
}

fn plain_methods_leave_messages_and_events_alone(provider: Provider) {
    let listener = small_listener(provider);
    // Not blocking, and perhaps still connecting when it first writes.
    let a = start_dial(&listener);
    let (b, _) = listener.accept().unwrap();
    let rights = Rights::REMOTE_READ | Rights::REMOTE_WRITE;
    let region = b.allocate(256 << 10, rights).unwrap();
    let place = region.remote().at(3);
    for (tag, length) in (0..).zip([0, 1, 4096, 4097, 65536, 140_001]) {
        let data = Vec::from_iter((0..length).map(|index| (index % 251 + tag) as u8));
        a.write(place, &data).unwrap();
        b.send(&[tag as u8]).unwrap();
        a.submit(&[Op::send(Segment::copied(b"own")).tag(tag)])
            .unwrap();
        let (mut stored, mut fetched) = (vec![1; data.len() + 1], vec![1; data.len()]);
        region.read(3, &mut stored);
        a.read(place, &mut fetched).unwrap();
        assert!(stored.pop() == Some(0) && stored == data && fetched == data);
    }
    a.flush().unwrap();
    wait_until("all have arrived", || {
        a.status().unwrap().unread_messages == 6
    });
    let mut buffer = [0; 8];
    for tag in 0..6 {
        assert_eq!(a.recv_event(&mut buffer).unwrap(), done(tag, Ok(3)));
    }
    for tag in 0..6 {
        assert_eq!((a.recv(&mut buffer).unwrap(), buffer[0]), (1, tag));
    }
    let last = Remote {
        address: u64::MAX - 4999,
        ..place
    };
    assert_eq!(a.write(last, &[0; 5001]).unwrap_err().errno(), Errno::RANGE);
    a.read(place, &mut buffer).unwrap();
}

fn threads_each_get_their_own_result() {
    let [a, b] = fixed_pair();
    let region = b
        .allocate(8192, Rights::REMOTE_ATOMIC | Rights::REMOTE_WRITE)
        .unwrap();
    let word = region.remote();
    let receiver = Blocked::on(|| {
        a.recv_event(&mut []).unwrap()
            == Event::Message {
                data: b"",
                immediate: Some(7),
                invalidated: None,
            }
    });
    let take = move || [(); 50].map(|()| a.fetch_add(word, 1).unwrap());
    let threads = [(); 4].map(|()| thread::spawn(take));
    let mut tickets = threads.map(|thread| thread.join().unwrap()).concat();
    tickets.sort_unstable();
    assert_eq!(tickets, Vec::from_iter(0..200));
    assert_eq!(a.compare_swap(word, 200, 9).unwrap(), 200);
    assert_eq!(a.compare_swap(word, 200, 1).unwrap(), 9);
    b.send_with_immediate(b"", 7).unwrap();
    assert!(receiver.result());

    a.write_with_immediate(word, &[1; 5000], 8).unwrap();
    let written = Event::Written {
        length: 5000 - 4096,
        immediate: 8,
    };
    assert_eq!(b.recv_event(&mut []).unwrap(), written);
}

fn a_signal_does_not_lose_an_atomics_result() {
    let [a, b] = fixed_pair();
    let region = b.allocate(8, Rights::REMOTE_ATOMIC).unwrap();
    region.write(0, &5u64.to_ne_bytes());
    // The last finds no receive, and holds up what follows.
    (0..9).for_each(|_| a.send(b"x").unwrap());
    catch_signal(libc::SIGUSR1, 0);
    let task = std::fs::canonicalize("/proc/thread-self").unwrap();
    // SAFETY: It has no preconditions.
    let caller = unsafe { libc::pthread_self() };
    let peer = thread::spawn(move || {
        let waits = || waits_in(task.to_str().unwrap()) == Some(libc::SYS_fsync);
        wait_until("it waits", waits);
        // SAFETY: That thread outlives this one.
        assert_eq!(unsafe { libc::pthread_kill(caller, libc::SIGUSR1) }, 0);
        wait_until("it waits again", waits);
        b.recv(&mut [0]).unwrap();
    });
    assert_eq!(a.fetch_add(region.remote(), 1).unwrap(), 5);
    peer.join().unwrap();
    assert_eq!(a.fetch_add(region.remote(), 0).unwrap(), 6);
}

fn a_failure_has_the_completion_status_and_leaves_only_the_callers_events() {
    let [a, b] = fixed_pair();
    let region = b.allocate(1 << 20, Rights::REMOTE_READ).unwrap();
    let mut events = Events::new(64, 0);
    for reaps_first in [true, false] {
        a.submit(&[Op::send(Segment::copied(b"own")).tag(1)])
            .unwrap();
        let error = a.write(region.remote(), &vec![0; 1 << 20]).unwrap_err();
        assert_eq!(
            (error.errno(), error.completion_status()),
            (Errno::KEYREJECTED, Some(10))
        );
        assert!(
            error.to_string().contains("access error at the peer"),
            "{error}"
        );
        if reaps_first {
            a.reap(&mut events).unwrap();
        }
        a.reset().unwrap();
        b.reset().unwrap();
        connect_both(a, b);
        assert_eq!(a.status().unwrap().unreaped, 0);
        if !reaps_first {
            a.reap(&mut events).unwrap();
        }
        assert_eq!(Vec::from_iter(events.iter()), [done(1, Ok(3))]);
        a.read(region.remote(), &mut [0; 8]).unwrap();
        let nothing = a.reap_with(&mut events, Reap::DONT_WAIT).unwrap_err();
        assert_eq!(nothing.errno(), Errno::AGAIN);
    }
}

fn a_rejection_has_its_reason_and_code(provider: Provider) {
    let listener = small_listener(provider);
    let connection = start_dial(&listener);
    listener.reject_request(0, b"busy").unwrap();
    let outcome = || connection.finish_connect().unwrap_err();
    wait_until("it has ended", || outcome().errno() != Errno::AGAIN);
    let error = outcome();
    assert_eq!(error.rejection_reason(), Some(&b"busy"[..]));
    assert_eq!(
        error.reject_code(),
        (provider == Provider::Rxe).then_some(28)
    );
    assert_eq!(error.completion_status(), None);
}

fn operations_and_private_data() {
    let listener = Listener::bind((RXE_ADDRESS, 0)).unwrap();
    let at = listener.local_addr().unwrap();
    let dial = move || DialOptions::new().private_data(b"hi").connect(at);
    let dialing = std::thread::spawn(dial);
    let (b, _) = listener.accept().unwrap();
    let a: Connection = dialing.join().unwrap().unwrap();
    assert!(b.peer_private_data().unwrap().starts_with(b"hi"));

    let local = a.allocate(32, Rights::LOCAL_WRITE).unwrap();
    local.memory().write(8, b"one, two");
    let word = b.allocate(8, Rights::REMOTE_ATOMIC).unwrap();
    word.memory().write(0, &5u64.to_ne_bytes());
    let rest = [local.segment(8, 3)];
    let gathered = Op::send(local.segment(13, 3)).more(&rest);
    let ops = [
        Op::compare_swap(local.segment(0, 8), word.remote(), 5, 6).quiet(),
        gathered.immediate(7).fence().solicited().quiet(),
    ];
    assert_eq!(a.try_submit(&ops).unwrap(), 2);

    let mut events = Events::new(4, 64);
    assert_eq!(b.reap(&mut events).unwrap(), 1);
    let message = Event::Message {
        data: b"twoone",
        immediate: Some(7),
        invalidated: None,
    };
    assert_eq!(events.iter().next(), Some(message));
    a.flush().unwrap();
    let words = [&local, &word].map(|region| {
        let mut bytes = [0; 8];
        region.memory().read(0, &mut bytes);
        u64::from_ne_bytes(bytes)
    });
    assert_eq!(words, [5, 6]);

    // Only a kernel's region can be invalidated, so this reaches the peer as an offence.
    let op = Op::send(Segment::copied(b"x")).invalidate(word.remote().rkey);
    assert_eq!(a.submit(&[op]).unwrap(), 1);
    assert!(b.reap(&mut events).is_err(), "the message arrived");
}

fn plain_methods_go_on_after_a_sessions_path_is_cut(provider: Provider) {
    provider.add_spare_link();
    let listener = ListenOptions::new()
        .config(small())
        .session(true)
        .bind((SPARE_ADDRESS, 0))
        .unwrap();
    let at = listener.local_addr().unwrap();
    let (client, server) = thread::scope(|scope| {
        let server = scope.spawn(|| listener.accept().unwrap().0);
        let client = DialOptions::new().config(small()).session(true).connect(at);
        (client.unwrap(), server.join().unwrap())
    });
    let there_and_back = |joins: u64| {
        let is_up = |end: &Connection| matches!(&end.paths().unwrap()[..], [path] if path.is_up && path.joins >= joins);
        wait_until("the path is up", || is_up(&client) && is_up(&server));
        let region = server
            .allocate(4096, Rights::REMOTE_READ | Rights::REMOTE_WRITE)
            .unwrap();
        let (data, mut back) = (pattern(joins, 100), [0; 100]);
        client.write(region.remote(), &data).unwrap();
        client.read(region.remote(), &mut back).unwrap();
        assert_eq!(back[..], data);
    };
    there_and_back(1);

    let nowhere = Remote {
        address: 0,
        rkey: 0x00de_ad00,
    };
    let error = client.write(nowhere, &[0; 20_000]).unwrap_err();
    assert_eq!(error.errno(), Errno::NOLINK, "{error}");
    client.send(b"message").unwrap();
    assert_eq!(server.recv(&mut [0; 8]).unwrap(), 7);
    there_and_back(2);

    run("rdma link delete spare0");
    provider.add_device("near", SPARE_ADDRESS);
    there_and_back(3);

    let error = server.add_path(at, None).unwrap_err();
    assert!(
        error.to_string().contains("only the end that dialled"),
        "{error}"
    );
}

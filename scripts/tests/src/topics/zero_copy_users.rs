// SPDX-License-Identifier: GPL-2.0

//! Receives into registered memory, as the libraries and `ferry bench` offer them.

use std::collections::VecDeque;

use ferry::{
    Config, ConnectOptions, Connection, Delivery, DialOptions, Event, Events, Inbox, IoMode,
    ListenOptions, Message, Op, Reap, Rights, Source, Until,
};

use super::python_sample::pass_unittest;
use super::removal::delete_spare_device;
use crate::fixture::*;

tests![
    a_lent_message_stays_while_others_come per Provider on Both,
    the_same_on_the_simulator on Stock,
    holding_every_buffer_is_an_error_until_it_grows per Provider on Stock,
    a_dropped_inbox_cuts_nothing_off per Provider on Stock,
    an_inbox_passes_on_other_events_and_outlives_a_reset on Stock,
    plain_methods_refuse_to_receive_and_take_no_event on Stock,
    no_operation_of_the_callers_can_touch_what_is_lent on Stock,
    lent_messages_outlive_their_device on Both,
    the_bench_streams_in_place per Provider on Stock,
    pythons_tests_pass on Stock,
];

const SIZE: usize = 4096;
const DEPTH: u32 = 8;

fn config() -> Config {
    Config {
        max_message: SIZE as u32,
        send_depth: DEPTH,
        recv_depth: DEPTH,
        backlog: DEPTH,
        io_mode: IoMode::ZeroCopy,
        ..Config::default()
    }
}

fn plain() -> Config {
    Config {
        io_mode: IoMode::Messages,
        ..config()
    }
}

fn connect_both(a: &Connection, b: &Connection) {
    for (near, far) in [(a, b), (b, a)] {
        let peer = far.endpoint().unwrap().as_peer();
        near.connect_fixed(&peer, &ConnectOptions::default())
            .unwrap();
    }
}

/// A plain sender, and a receiver that has nothing posted.
fn fixed(ip: &str) -> (&'static Connection, &'static Connection) {
    let source = Source::ip(ip.parse().unwrap());
    let [a, b] = [plain(), config()].map(|it| Connection::create_fixed(&source, &it).unwrap());
    connect_both(&a, &b);
    (shared(a), shared(b))
}

/// The same on the paced wire.
fn paced(ip: &str) -> (Connection, Connection) {
    let listener = ListenOptions::new().config(config()).bind((ip, 0)).unwrap();
    let at = listener.local_addr().unwrap();
    let dial = thread::spawn(move || DialOptions::new().config(plain()).connect(at).unwrap());
    let receiver = listener.accept().unwrap().0;
    (dial.join().unwrap(), receiver)
}

fn next(inbox: &mut Inbox) -> ferry::Result<Delivery> {
    let mut one = Vec::new();
    inbox.reap(1, Reap::empty(), &mut one)?;
    assert_eq!(one.len(), 1);
    Ok(one.remove(0))
}

#[track_caller]
fn next_message(inbox: &mut Inbox) -> Message {
    match next(inbox).unwrap() {
        Delivery::Message(message) => message,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn next_event(inbox: &mut Inbox) -> Event<'static> {
    match next(inbox).unwrap() {
        Delivery::Other(event) => event,
        message => panic!("{message:?}"),
    }
}

#[track_caller]
fn fails<T: std::fmt::Debug>(result: ferry::Result<T>, errno: Errno, phrase: &str) {
    let error = result.unwrap_err();
    let is_right = error.errno() == errno && error.to_string().contains(phrase);
    assert!(is_right, "{error}");
}

fn nth(number: u32) -> Vec<u8> {
    numbered(0, number, mixed_size(number, SIZE))
}

/// The first message is held throughout, and each other one for a while.
fn stream(sender: &Connection, inbox: &mut Inbox) {
    let count = by_kernel(300, 60);
    thread::scope(|scope| {
        scope.spawn(|| (0..count).for_each(|number| sender.send(&nth(number)).unwrap()));
        let (first, mut held) = (next_message(inbox), VecDeque::new());
        for number in 1..count {
            held.push_back((number, next_message(inbox)));
            if held.len() > 2 {
                let (number, oldest) = held.pop_front().unwrap();
                assert!(oldest[..] == nth(number), "message {number}");
            }
        }
        scope.spawn(move || assert!(first[..] == nth(0)));
    });
}

fn a_lent_message_stays_while_others_come(provider: Provider) {
    let (sender, receiver) = paced(provider.ip());
    let mut inbox = Inbox::new(&receiver).unwrap();
    stream(&sender, &mut inbox);
    sender.shutdown(Until::Queued).unwrap();
    assert_eq!(next_event(&mut inbox), Event::End);
    sender.shutdown(Until::Read).unwrap();
}

fn the_same_on_the_simulator() {
    on_each_adapter(|adapter| {
        let source = Source::ip(adapter.ip().parse().unwrap());
        let create = |config| Connection::create_fixed(&source, &config).unwrap();
        let (sender, receiver) = match adapter.is_iwarp() {
            true => paced(adapter.ip()),
            false => (create(plain()), create(config())),
        };
        let mut inbox = Inbox::new(&receiver).unwrap();
        if !adapter.is_iwarp() {
            connect_both(&sender, &receiver);
        }
        stream(&sender, &mut inbox);
    });
}

fn holding_every_buffer_is_an_error_until_it_grows(provider: Provider) {
    let (sender, receiver) = paced(provider.ip());
    let mut inbox = Inbox::new(&receiver).unwrap();
    let usable = DEPTH - FERRY_SPARE_RECEIVES;
    let mut held = Vec::new();
    for number in 0..usable {
        sender.send(&nth(number)).unwrap();
        held.push(next_message(&mut inbox));
    }
    assert!(inbox.is_short());
    fails(next(&mut inbox), Errno::DEADLK, "grow");
    inbox.grow(usable as usize).unwrap();
    assert!(!inbox.is_short());
    sender.send(&nth(usable)).unwrap();
    held.push(next_message(&mut inbox));
    drop(inbox);
    drop(receiver);
    assert!((0..).zip(held).all(|(number, it)| it[..] == nth(number)));
}

fn a_dropped_inbox_cuts_nothing_off(provider: Provider) {
    let (reader, writer) = paced(provider.ip());
    let inbox = Inbox::new(&writer).unwrap();
    let full = |number| numbered(0, number, SIZE);
    (0..DEPTH + 4).for_each(|number| writer.send(&full(number)).unwrap());
    writer.shutdown(Until::Queued).unwrap();
    drop(inbox);
    drop(writer);
    let mut buffer = [0; SIZE];
    for number in 0..DEPTH + 4 {
        assert_eq!(reader.recv(&mut buffer).unwrap(), SIZE);
        assert!(buffer[..] == full(number));
    }
    assert_eq!(reader.recv(&mut buffer).unwrap(), 0);
}

fn an_inbox_passes_on_other_events_and_outlives_a_reset() {
    let (a, b) = fixed(RXE_ADDRESS);
    let mut inbox = Inbox::new(b).unwrap();
    let region = b.allocate(8, Rights::REMOTE_WRITE).unwrap();
    b.submit(&[Op::send(region.whole()).tag(5)]).unwrap();
    let result = Ok(8);
    assert_eq!(next_event(&mut inbox), Event::Done { tag: 5, result });
    // Each uses up a receive.
    for immediate in 0..2 * DEPTH {
        a.write_with_immediate(region.remote(), b"abc", immediate)
            .unwrap();
        let length = 3;
        assert_eq!(next_event(&mut inbox), Event::Written { length, immediate });
    }

    a.send_with_immediate(b"", 7).unwrap();
    a.flush().unwrap();
    [a, b].iter().for_each(|end| end.reset().unwrap());
    let empty = next_message(&mut inbox);
    assert_eq!((empty.len(), empty.immediate()), (0, Some(7)));
    drop(empty);
    assert!(inbox.reap(1, Reap::DONT_WAIT, &mut Vec::new()).is_err());
    connect_both(a, b);
    assert_eq!(b.status().unwrap().receives_posted, DEPTH);
    stream(a, &mut inbox);
}

fn plain_methods_refuse_to_receive_and_take_no_event() {
    let (a, b) = fixed(RXE_ADDRESS);
    fails(Inbox::new(a), Errno::OPNOTSUPP, "IoMode::ZeroCopy");
    let region = b.allocate(3 * SIZE, Rights::REMOTE_WRITE).unwrap();
    let receive = |index| Op::receive(region.segment(index * SIZE as u64, SIZE as u32)).tag(index);
    let too_small = Op::receive(region.segment(0, 100));
    fails(b.submit(&[too_small]), Errno::MSGSIZE, "4096");
    assert_eq!(b.submit(&[0, 1, 2].map(receive)).unwrap(), 3);
    a.send_with_immediate(b"first", 9).unwrap();
    a.write_with_immediate(region.remote().at(5), b"!", 4)
        .unwrap();

    fails(b.recv(&mut [0; SIZE]), Errno::OPNOTSUPP, "Inbox");
    fails(b.recv_event(&mut [0; SIZE]), Errno::OPNOTSUPP, "Inbox");
    let word = a.allocate(8, Rights::REMOTE_ATOMIC).unwrap();
    b.send_with_immediate(b"back", 1).unwrap();
    assert_eq!(b.fetch_add(word.remote(), 1).unwrap(), 0);
    [a, b].iter().for_each(|end| end.reset().unwrap());
    connect_both(a, b);

    let mut events = Events::new(8, 0);
    b.reap(&mut events).unwrap();
    let received = |tag, result, immediate| Event::Received {
        tag,
        result,
        immediate,
        invalidated: None,
    };
    let (length, immediate) = (1, 4);
    let expected = [
        (0, received(0, Ok(5), Some(9))),
        (1, Event::Written { length, immediate }),
        (2, received(2, Err(Errno::CANCELED), None)),
    ];
    assert_eq!(Vec::from_iter(events.tagged()), expected);
    let mut bytes = [0; 6];
    region.read(0, &mut bytes);
    assert_eq!(&bytes, b"first!");
}

fn no_operation_of_the_callers_can_touch_what_is_lent() {
    let (a, b) = fixed(RXE_ADDRESS);
    let mut inbox = Inbox::new(b).unwrap();
    // Each file's first region has the same handle.
    let rights = Rights::REMOTE_READ | Rights::LOCAL_WRITE;
    let foreign = a.allocate(SIZE * DEPTH as usize, rights).unwrap();
    let own = b.allocate(SIZE, rights).unwrap();
    a.send(&nth(0)).unwrap();
    let lent = next_message(&mut inbox);

    let (all, there) = ([foreign.whole()], foreign.remote());
    let twin = std::os::fd::AsFd::as_fd(b).try_clone_to_owned().unwrap();
    for end in [b, &Connection::from(twin)] {
        for op in [
            Op::read(all[0], there),
            Op::read(own.segment(0, 8), there).more(&all),
            Op::receive(all[0]),
        ] {
            fails(end.submit(&[op]), Errno::NOENT, "another connection");
        }
    }
    let forged = Op::receive(own.whole()).tag((0xffb0 << 48) | (1 << 16));
    assert_eq!(b.submit(&[forged]).unwrap_err().errno(), Errno::INVAL);
    let reads = [own.whole(), all[0]].map(|into| Op::read(into, there));
    assert_eq!(b.submit(&reads).unwrap(), 1);
    b.flush().unwrap();
    assert!(lent[..] == nth(0));
}

fn lent_messages_outlive_their_device() {
    add_spare_link();
    let (sender, receiver) = fixed(SPARE_ADDRESS);
    let mut inbox = Inbox::new(receiver).unwrap();
    let flood = thread::spawn(|| (0..).find_map(|number| sender.send(&nth(number)).err()));
    let first = next_message(&mut inbox);
    let removal = thread::spawn(delete_spare_device);
    let error = (1..).find_map(|number| match next(&mut inbox) {
        Ok(Delivery::Message(message)) if message[..] == nth(number) => None,
        Ok(other) => panic!("{other:?} in place of message {number}"),
        Err(error) => Some(error),
    });
    assert_eq!(error.unwrap().errno(), Errno::NODEV);
    removal.join().unwrap();
    flood.join().unwrap();
    assert!(first[..] == nth(0));
}

fn the_bench_streams_in_place(provider: Provider) {
    let listen = format!("ferry bench --listen {}:0 --keep", provider.ip());
    let (mut server, address) = start_listener(&mut command(&listen));
    for way in ["--raw --batch 1", "--batch 200", "--connections 3"] {
        let report = run_json(&format!(
            "ferry bench --connect {address} bandwidth --zero-copy --size 5001 --seconds 0.1 \
             --verify --json {way}"
        ));
        assert!(report["zero_copy"] == true && report["count"].as_u64() > Some(0));
    }
    server.kill().unwrap();
    server.wait().unwrap();
}

fn pythons_tests_pass() {
    pass_unittest("in_guest_inbox.py");
}

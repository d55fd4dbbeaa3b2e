// SPDX-License-Identifier: GPL-2.0

//! The parts of the Rust library that the `ferry` command does not use.

use ferry::{Connection, Event, Events, Listener, Op, Rights, Segment};

use crate::fixture::*;

tests![operations_and_private_data on Stock];

fn operations_and_private_data() {
    let listener = Listener::bind((RXE_ADDRESS, 0)).unwrap();
    let at = listener.local_addr().unwrap();
    let dial = move || ferry::DialOptions::new().private_data(b"hi").connect(at);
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

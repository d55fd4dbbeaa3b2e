// SPDX-License-Identifier: GPL-2.0

//! What ends a wait early: signals, and the idle timeout.

use rustix::process::Signal;

use crate::fixture::*;

tests![
    a_signal_interrupts_every_wait,
    a_signal_interrupts_address_resolution,
    a_stopped_reader_carries_on,
    the_idle_timeout_is_not_fatal,
];

fn a_signal_interrupts_every_wait() {
    let (a, b) = shared(pair());
    fill(a);
    // Twice each, so that one waits behind the other, and is interrupted first.
    let calls: [fn(&Ferry) -> Option<Errno>; 4] = [
        |file| file.read().err(),
        |file| file.write(b"interrupted").err(),
        |file| file.fsync().err(),
        |file| file.wait_for(PollFlags::IN).err(),
    ];
    for call in calls {
        let [first, second] = [(); 2].map(|()| Blocked::on(move || call(a)));
        assert_eq!(second.interrupt(), Some(Errno::INTR));
        assert_eq!(first.interrupt(), Some(Errno::INTR));
    }
    b.read_numbered(0..CAPACITY);
    exchange(a, b);
}

fn a_signal_interrupts_address_resolution() {
    add_spare_link();
    let file = shared(Ferry::created(on_spare()));
    let connect = Blocked::on(|| file.connect(WirePeer::request()));
    assert_eq!(connect.interrupt(), Err(Errno::INTR));
    file.connect(towards(file)).unwrap();
    exchange(file, file);
}

fn a_stopped_reader_carries_on() {
    let (a, b) = pair();
    let reader = Forked::run(|| b.read_numbered(0..1));
    let task = reader.directory();
    wait_until("it reads", || sleeps_in_call(&task));
    reader.signal(Signal::STOP);
    wait_until("it stops", || state_of(&task) == Some('T'));
    reader.signal(Signal::CONT);
    a.write_numbered(0..1);
    reader.succeeds();
}

fn the_idle_timeout_is_not_fatal() {
    let timeout = Duration::from_millis(300);
    let (a, b) = (
        Ferry::created(on_rxe()),
        Ferry::created(from_ip(
            RXE_ADDRESS,
            ferry_config {
                idle_timeout_ms: 300,
                ..SMALL
            },
        )),
    );
    join(&a, &b);
    // Each read gets the whole time, however long the silence has lasted. A tick may be lost.
    for _ in 0..2 {
        let start = Instant::now();
        assert_eq!(b.read(), Err(Errno::TIME));
        assert!(start.elapsed() >= timeout.mul_f32(0.9));
    }
    let status = b.status();
    let seen = (status.state, status.error, status.receives_posted);
    assert_eq!(seen, (FERRY_STATE_CONNECTED, 0, DEPTH));
    assert!(status.idle_ms >= 500, "{status:?}");

    let start = Instant::now();
    a.write_numbered(0..1);
    b.wait_for(PollFlags::IN).unwrap();
    b.read_numbered(0..1);
    let idle = Duration::from_millis(b.status().idle_ms);
    assert!(idle <= start.elapsed() + timeout / 10, "idle for {idle:?}");
}

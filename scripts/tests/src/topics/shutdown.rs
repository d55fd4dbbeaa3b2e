// SPDX-License-Identifier: GPL-2.0

//! The orderly end of each direction of the paced wire.

use crate::fixture::*;

tests![
    three_ways_to_wait per Provider,
    one_direction_ends_and_then_the_other per Provider on Both,
    a_signal_ends_the_wait_and_not_the_shutdown per Provider,
    shutdown_then_close_delivers_the_end per Provider,
    a_peer_that_closes_without_reading per Provider,
];

fn three_ways_to_wait(provider: Provider) {
    let (a, b) = shared(provider.paced_pair());
    a.use_up_credits();
    a.set_nonblocking(true);
    assert_eq!(a.shutdown(FERRY_UNTIL_QUEUED), Ok(()));
    assert_eq!(a.status().ends, FERRY_OUTPUT_ENDED);
    assert_eq!(a.write(b"late"), Err(Errno::PIPE));
    let arrived = Blocked::on(|| a.shutdown(FERRY_UNTIL_ARRIVED));
    let read = Blocked::on(|| a.shutdown(FERRY_UNTIL_READ));
    assert_eq!(b.status().ends, 0);

    b.read_numbered(0..CAPACITY - 1);
    assert_eq!(arrived.result(), Ok(()));
    b.status_when(|status| status.ends == FERRY_INPUT_ENDED);
    b.read_numbered(CAPACITY - 1..CAPACITY);
    sleep_ms(200);
    assert!(read.still_waits());
    b.read_end();
    assert_eq!(read.result(), Ok(()));
    assert_eq!(a.status().ends, FERRY_OUTPUT_ENDED | FERRY_OUTPUT_READ);
}

fn one_direction_ends_and_then_the_other(provider: Provider) {
    let ended = PollFlags::IN | PollFlags::OUT | PollFlags::RDHUP;
    let (a, b) = provider.paced_pair();
    let a = shared(a);
    let poller = Blocked::on(|| a.wait_for(PollFlags::RDHUP));
    b.shutdown(FERRY_UNTIL_ARRIVED).unwrap();
    assert_eq!(poller.result(), Ok(PollFlags::RDHUP));
    a.read_end();
    assert_eq!((a.events(), b.events()), (ended, PollFlags::OUT));

    a.write_numbered(0..3);
    a.shutdown(FERRY_UNTIL_ARRIVED).unwrap();
    b.read_numbered(0..3);
    b.read_end();
    assert_eq!([a.events(), b.events()], [ended | PollFlags::HUP; 2]);

    drop(b);
    a.status_when(|status| status.cause == FERRY_CAUSE_DISCONNECTED);
    assert_eq!(a.events(), ended | PollFlags::HUP);
    assert_eq!((a.shutdown(FERRY_UNTIL_READ), a.fsync()), (Ok(()), Ok(())));
    a.read_end();
}

fn a_signal_ends_the_wait_and_not_the_shutdown(provider: Provider) {
    let (a, b) = shared(provider.paced_pair());
    a.use_up_credits();
    for until in [FERRY_UNTIL_ARRIVED, FERRY_UNTIL_READ] {
        assert_eq!(
            Blocked::on(move || a.shutdown(until)).interrupt(),
            Err(Errno::INTR)
        );
    }
    b.read_numbered(0..CAPACITY);
    b.read_end();
    assert_eq!(a.shutdown(FERRY_UNTIL_READ), Ok(()));
}

fn shutdown_then_close_delivers_the_end(provider: Provider) {
    let (a, b) = provider.paced_pair();
    a.use_up_credits();
    a.shutdown(FERRY_UNTIL_QUEUED).unwrap();
    drop(a);
    b.read_numbered(0..CAPACITY);
    b.status_when(|status| status.cause == FERRY_CAUSE_DISCONNECTED);
    b.read_end();
    assert_eq!(b.write(b"late"), Err(Errno::PIPE));
    assert!(!b.events().contains(PollFlags::ERR));
}

fn a_peer_that_closes_without_reading(provider: Provider) {
    let (a, b) = provider.paced_pair();
    let a = shared(a);
    a.write_numbered(0..1);
    a.shutdown(FERRY_UNTIL_ARRIVED).unwrap();
    let read = Blocked::on(|| a.shutdown(FERRY_UNTIL_READ));
    drop(b);
    assert_eq!(read.result(), Err(Errno::CONNRESET));
    assert_eq!(a.status().ends, FERRY_OUTPUT_ENDED);
}

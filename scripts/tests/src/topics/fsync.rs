// SPDX-License-Identifier: GPL-2.0

//! `fsync`.

use crate::fixture::*;

tests![
    waits_for_earlier_sends_even_when_nonblocking,
    does_not_wait_for_later_sends,
    reports_a_failed_send_until_connected_again,
    reports_what_a_reset_cancelled,
];

fn waits_for_earlier_sends_even_when_nonblocking() {
    let (a, b) = shared(pair());
    assert_eq!(a.fsync(), Ok(()));
    fill(a);
    a.set_nonblocking(true);
    let sync = Blocked::on(|| (a.fsync(), a.status().sent_messages));
    b.read_numbered(0..CAPACITY - DEPTH - 1);
    a.status_when(|status| status.sends_in_flight + status.backlog == 1);
    assert!(sync.still_waits());
    b.read_numbered(CAPACITY - DEPTH - 1..CAPACITY - DEPTH);
    assert_eq!(sync.result(), (Ok(()), CAPACITY.into()));
}

fn does_not_wait_for_later_sends() {
    let (a, b) = shared(pair());
    a.write_numbered(0..DEPTH + 1);
    let sync = Blocked::on(|| a.fsync());
    a.write_numbered(DEPTH + 1..DEPTH + 3);
    b.read_numbered(0..1);
    assert_eq!(sync.result(), Ok(()));
    assert_eq!(a.status().sent_messages, u64::from(DEPTH) + 1);
}

fn reports_a_failed_send_until_connected_again() {
    let (a, b) = (Ferry::created(on_rxe()), Ferry::created(on_rxe()));
    a.connect(impatient(towards(&b))).unwrap();
    a.write(b"lost").unwrap();
    assert_eq!(a.fsync(), Err(Errno::TIMEDOUT));
    assert_eq!(a.fsync(), Err(Errno::TIMEDOUT));
    a.reset().unwrap();
    join(&a, &b);
    assert_eq!(a.fsync(), Ok(()));
    exchange(&a, &b);
}

fn reports_what_a_reset_cancelled() {
    let (a, _b) = shared(pair());
    fill(a);
    let sync = Blocked::on(|| a.fsync());
    a.reset().unwrap();
    assert_eq!(sync.result(), Err(Errno::CANCELED));
    assert_eq!(a.fsync(), Err(Errno::CANCELED));
}

// SPDX-License-Identifier: GPL-2.0

//! One file in several threads and processes.

use std::sync::Barrier;

use crate::fixture::*;

tests![
    readers_share_the_messages,
    processes_share_a_file,
    one_of_many_racing_set_ups_wins,
    resets_race_with_traffic,
];

/// Runs `call` in four threads at once, and returns the results.
fn race<T: Send>(call: impl Fn() -> T + Sync) -> [T; 4] {
    let barrier = Barrier::new(4);
    let together = || {
        barrier.wait();
        call()
    };
    thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(together))
            .map(|t| t.join().unwrap())
    })
}

fn readers_share_the_messages() {
    const EACH: u32 = 100;
    let (a, b) = shared(pair());
    let writer = thread::spawn(|| a.write_numbered(0..4 * EACH));
    let taken = race(|| Vec::from_iter((0..EACH).map(|_| verify(&b.read().unwrap()).1)));
    writer.join().unwrap();
    assert!(taken.iter().all(|numbers| numbers.is_sorted()));
    let mut all = taken.concat();
    all.sort();
    assert_eq!(all, Vec::from_iter(0..4 * EACH));
}

fn processes_share_a_file() {
    const EACH: u32 = 100;
    let (a, b) = pair();
    let writers = [0, 1].map(|stream| {
        Forked::run(|| (0..EACH).for_each(|n| a.write(&numbered(stream, n, 700)).unwrap()))
    });
    b.read_streams(2, EACH, drop);
    writers.into_iter().for_each(Forked::succeeds);
    // Their exits closed the file, but not for the last time.
    exchange(&a, &b);
}

fn one_of_many_racing_set_ups_wins() {
    let one_wins = |results: [Result<(), Errno>; 4], errno| {
        let losers: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        assert_eq!(losers, [errno; 3]);
    };
    for _ in 0..5 {
        let file = Ferry::open();
        one_wins(race(|| file.create(on_rxe())), Errno::EXIST);
        let request = towards(&file);
        one_wins(race(|| file.connect(request)), Errno::ISCONN);
        exchange(&file, &file);
    }
}

fn resets_race_with_traffic() {
    let file = Ferry::created(on_rxe());
    file.set_nonblocking(true);
    let allowed = [Errno::AGAIN, Errno::NOTCONN, Errno::ISCONN];
    let accepted = race(|| {
        let mut accepted = 0;
        for number in 0..15 {
            let connected = file.connect(ferry_connect {
                flags: FERRY_SET_SEND_PSN,
                recv_psn: 0,
                ..towards(&file)
            });
            let written = file.write(&numbered(0, number, 700));
            accepted += u64::from(written.is_ok());
            let read = file.read().map(|message| verify(&message));
            for errno in [connected.err(), written.err(), read.err()]
                .into_iter()
                .flatten()
            {
                assert!(allowed.contains(&errno), "{errno}");
            }
            assert_eq!(file.reset(), Ok(()));
        }
        accepted
    });
    let status = file.status();
    assert_eq!(status.state, FERRY_STATE_IDLE);
    let accepted: u64 = accepted.iter().sum();
    assert!(accepted > 0);
    assert_eq!(status.sent_messages + status.failed_sends, accepted);
}

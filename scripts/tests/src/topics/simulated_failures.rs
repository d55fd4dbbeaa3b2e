// SPDX-License-Identifier: GPL-2.0

//! Adapters that die, stall, fail a request or are unplugged.

use crate::fixture::*;

tests![
    a_fatal_error,
    a_failed_completion,
    a_stalled_queue,
    a_submit_with_room_waits_for_the_end_of_a_drain,
    unplugging_under_traffic on Both,
    bad_controls_are_refused,
];

/// `IB_WC_GENERAL_ERR`, which an injected failure has.
const GENERAL_ERROR: u32 = 21;

/// Keeps messages flowing from the first end to the second while `disturb` runs, and until both
/// have failed. Returns the writer's error and the reader's.
fn under_traffic((source, sink): &(Ferry, Ferry), disturb: impl FnOnce()) -> [Errno; 2] {
    thread::scope(|scope| {
        let write = |number| source.write(&numbered(0, number, UNPACKED)).err();
        let read = |number| {
            sink.read()
                .map(|message| assert_eq!(verify(&message), (0, number)))
                .err()
        };
        let writer = scope.spawn(move || (0..).find_map(write));
        let reader = scope.spawn(move || (0..).find_map(read));
        sink.status_when(|status| status.received_messages > 20);
        disturb();
        [writer, reader].map(|thread| thread.join().unwrap().unwrap())
    })
}

/// Checks that the connection has failed, and has every request back.
#[track_caller]
fn expect_drained(file: &Ferry) -> ferry_status {
    let status = file.status_when(|status| status.state == FERRY_STATE_FAILED);
    let held = (
        status.sends_in_flight,
        status.backlog,
        status.receives_posted,
    );
    assert_eq!(held, (0, 0, 0), "{status:?}");
    status
}

/// Two raw ends that have no request of their own at the device, so a test can count its own.
fn silent_pair(adapter: Adapter) -> (Ferry, Ferry) {
    if !adapter.is_iwarp() {
        return adapter.pair();
    }
    let config = ferry_config {
        peer_timeout_ms: 600_000,
        ..SMALL
    };
    let (a, b) = adapter.pair_with(FERRY_RAW, config);
    // The dialler's early probe and its answer are the last frames for minutes.
    for end in [&b, &a] {
        end.status_when(|status| status.control_frames > 0 && status.sends_in_flight == 0);
    }
    (a, b)
}

fn a_fatal_error() {
    on_each_adapter(|adapter| {
        let (busy, idle, (full, _unread)) = (adapter.pair(), adapter.pair(), adapter.pair());
        adapter.fill(&full);
        let errors = under_traffic(&busy, || adapter.set("fatal", 1));
        // A busy end polls by itself, so it can find the flush before the event's interrupt comes.
        let of_flush = match adapter.is_iwarp() {
            true => Errno::CONNRESET,
            false => Errno::CONNABORTED,
        };
        let is_right = |errno| errno == Errno::IO || errno == of_flush;
        assert!(errors.into_iter().all(is_right), "{adapter:?}: {errors:?}");
        expect_drained(&busy.0);
        expect_drained(&busy.1);
        for file in [&idle.0, &idle.1, &full] {
            let status = expect_drained(file);
            // mlx5 tells its queue pairs nothing, and the device's event can come after the flush.
            assert!(
                status.cause == FERRY_CAUSE_EVENT || adapter == Adapter::Mlx5,
                "{status:?}"
            );
        }
        if !adapter.is_iwarp() {
            assert_eq!(
                Ferry::open().create(from_ip(adapter.ip(), SMALL)),
                Err(Errno::IO)
            );
        }
        adapter.replug();
        let (a, b) = adapter.pair();
        exchange(&a, &b);
    });
}

fn a_failed_completion() {
    on_each_adapter(|adapter| {
        // A message makes two completions: its send's, and its receive's.
        for (nth, cause) in [(5, FERRY_CAUSE_SEND), (6, FERRY_CAUSE_RECEIVE)] {
            let (a, b) = silent_pair(adapter);
            adapter.set("fail_completion", nth);
            a.write_numbered(0..3);
            b.read_numbered(0..2);
            let status = expect_failure(if cause == FERRY_CAUSE_SEND { &a } else { &b }, Errno::IO);
            assert_eq!((status.cause, status.cause_code), (cause, GENERAL_ERROR));
            assert_eq!(b.status().received_messages, 2);
        }
    });
}

fn a_stalled_queue() {
    on_each_adapter(|adapter| {
        let (a, b) = silent_pair(adapter);
        adapter.set("stall", "all");
        a.write_numbered(0..DEPTH);
        let fsync = thread::scope(|scope| {
            let fsync = scope.spawn(|| a.fsync());
            a.status_when(|status| status.sends_in_flight == DEPTH);
            assert_eq!(b.status().received_messages, 0);
            adapter.set("stall", "none");
            fsync.join().unwrap()
        });
        assert_eq!(fsync, Ok(()));
        b.read_numbered(0..DEPTH);

        // It does not even flush, so closing must take the requests by force.
        if adapter.is_iwarp() {
            adapter.set("stall", "all");
        } else {
            adapter.set("stall", a.endpoint().qpn);
            b.write_numbered(0..1);
            a.read_numbered(0..1);
        }
        a.write_numbered(0..2 * DEPTH);
        drop(a);
        wait_until("the queue pair is destroyed", || adapter.count("qp") < 2);
        assert_eq!(b.status().received_messages, u64::from(DEPTH));
    });
}

/// Only a full backlog makes it the caller's turn to reap.
fn a_submit_with_room_waits_for_the_end_of_a_drain() {
    on_adapters(&[Adapter::Mlx5], |adapter| {
        let (a, _b) = silent_pair(adapter);
        let send = || a.submit(&[send_op(copied(b"hello"))]);
        assert_eq!(send(), Ok(1));
        a.status_when(|status| status.unreaped == 1);
        // A send that is never flushed draws the drain out.
        adapter.set("stall", a.endpoint().qpn);
        assert_eq!(send(), Ok(1));
        thread::scope(|scope| {
            scope.spawn(|| a.reset().unwrap());
            a.status_when(|status| status.state != FERRY_STATE_CONNECTED);
            assert_eq!(send(), Err(Errno::NOTCONN));
        });
        adapter.set("stall", "none");
    });
}

fn unplugging_under_traffic() {
    on_each_adapter(|adapter| {
        for _ in 0..by_kernel(5, 1) {
            let (busy, (full, unread)) = (adapter.pair(), adapter.pair());
            adapter.fill(&full);
            let errors = under_traffic(&busy, || adapter.set("plugged", 0));
            // On iWARP one end's removal may reach the other as a disconnect first.
            let is_right =
                |errno| errno == Errno::NODEV || adapter.is_iwarp() && errno == Errno::CONNRESET;
            assert!(errors.into_iter().all(is_right), "{errors:?}");
            // The files are still open.
            adapter.expect_idle();
            unread.read_numbered(0..DEPTH);
            for file in [&busy.0, &busy.1, &full, &unread] {
                expect_drained(file);
            }
            adapter.replug();
        }
    });
    let pair = Adapter::Mlx5.pair();
    assert_eq!(under_traffic(&pair, unload_simulator), [Errno::NODEV; 2]);
}

fn bad_controls_are_refused() {
    on_adapters(&[Adapter::Qedr], |adapter| {
        let refusal =
            |control, value| Errno::from_io_error(&adapter.try_set(control, value).unwrap_err());
        for control in ["fail_verb", "fail_completion", "stall", "fatal", "plugged"] {
            for value in ["-1", "x", "4294967296", "11111111111111111"] {
                assert_eq!(
                    refusal(control, value),
                    Some(Errno::INVAL),
                    "{control} {value}"
                );
            }
        }
        let (a, b) = adapter.pair();
        exchange(&a, &b);
        adapter.set("plugged", 0);
        assert_eq!(refusal("fatal", "1"), Some(Errno::NODEV));
    });
}

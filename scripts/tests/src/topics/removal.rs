// SPDX-License-Identifier: GPL-2.0

//! Devices that go away while they are in use.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use rustix::event::{poll, PollFd};

use crate::fixture::*;

tests![
    with_traffic_and_blocked_callers on Both,
    during_address_resolution,
    while_connections_are_being_made,
    during_a_stalled_copy on Both,
];

/// The bound holds for the stock kernel; the debug kernel is many times slower.
#[track_caller]
pub fn delete_spare_device() {
    let start = Instant::now();
    run("rdma link delete spare0");
    let time = start.elapsed();
    assert!(
        on_debug_kernel() || time < Duration::from_secs(2),
        "it took {time:?}"
    );
}

fn with_traffic_and_blocked_callers() {
    add_spare_link();
    let bystanders = pair();
    let idle = Ferry::created(on_spare());

    let (source, sink) = shared(pair_from(on_spare()));
    let flooding = thread::spawn(|| (0..).find_map(|n| source.write(&numbered(0, n, 2000)).err()));
    let draining = thread::spawn(|| {
        (0..).find_map(|n| sink.read().map(|m| assert_eq!(verify(&m), (0, n))).err())
    });

    let (full, unread) = shared(pair_from(on_spare()));
    fill(full);
    let blocked = [
        Blocked::on(|| full.read().err()),
        Blocked::on(|| full.write(b"waits").err()),
        Blocked::on(|| full.fsync().err()),
    ];
    let poller = Blocked::on(|| full.wait_for(PollFlags::IN | PollFlags::OUT));

    let lasting = ferry_config {
        linger_ms: FERRY_MAX_LINGER_MS,
        ..SMALL
    };
    let (closed, _its_peer) = pair_from(from_ip(SPARE_ADDRESS, lasting));
    fill(&closed);
    drop(closed);

    sink.status_when(|status| status.received_messages > 100);
    delete_spare_device();

    for thread in [flooding, draining] {
        assert_eq!(thread.join().unwrap(), Some(Errno::NODEV));
    }
    for call in blocked {
        assert_eq!(call.result(), Some(Errno::NODEV));
    }
    assert_eq!(poller.result(), Ok(FAILED_EVENTS));
    unread.read_numbered(0..DEPTH);
    for file in [&idle, source, sink, full, unread] {
        assert_eq!(
            expect_failure(file, Errno::NODEV).cause,
            FERRY_CAUSE_DEVICE_REMOVED
        );
    }
    assert_eq!(Ferry::open().create(on_spare()), Err(Errno::ADDRNOTAVAIL));
    exchange(&bystanders.0, &bystanders.1);

    add_spare_device();
    let (a, b) = pair_from(on_spare());
    exchange(&a, &b);
    // A new device of the same name is not the old one.
    assert_eq!(full.reset(), Err(Errno::NODEV));
    assert_eq!(idle.connect(towards(&a)), Err(Errno::NODEV));
}

fn during_address_resolution() {
    add_spare_link();
    let file = shared(Ferry::created(on_spare()));
    // Started first, so that its start-up does not outlast the 3 s of resolution.
    let mut rdma = start("rdma -b -");
    let task = format!("/proc/{}", rdma.id());
    wait_until("rdma reads", || sleeps_in_call(&task));
    let connect = Blocked::on(|| file.connect(WirePeer::request()));
    std::io::Write::write_all(rdma.stdin.as_mut().unwrap(), b"link delete spare0\n").unwrap();
    Ended::of(rdma).succeeded();
    assert_eq!(connect.result(), Err(Errno::NODEV));
}

fn while_connections_are_being_made() {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let make_one = || {
        let file = Ferry::open();
        file.create(on_spare())?;
        let endpoint = file.try_endpoint()?;
        file.connect(ferry_connect {
            peer_gid: endpoint.source.gid,
            peer_qpn: endpoint.qpn,
            recv_psn: endpoint.send_psn,
            ..Plain::sized()
        })?;
        file.write(b"to itself")?;
        file.reset()
    };
    add_spare_link();
    for round in 0..3 {
        if round > 0 {
            add_spare_device();
        }
        MADE.store(0, SeqCst);
        let makers = [(); 2].map(|()| {
            thread::spawn(move || loop {
                match make_one() {
                    Ok(()) => MADE.fetch_add(1, SeqCst),
                    Err(errno) => return errno,
                };
            })
        });
        wait_until("some have been made", || MADE.load(SeqCst) >= 4);
        delete_spare_device();
        for errno in makers.map(|maker| maker.join().unwrap()) {
            assert!(
                matches!(errno, Errno::NODEV | Errno::ADDRNOTAVAIL),
                "{errno}"
            );
        }
    }
}

fn during_a_stalled_copy() {
    add_spare_link();
    let (a, b) = shared(pair_from(on_spare()));
    let message = pattern(6, PAGE);
    b.write(&message).unwrap();
    b.fsync().unwrap();
    assert_eq!(read_while_the_device_goes(a), message);
}

/// Deletes it while a write and a read of a page are stalled in their copies. Returns what was read.
pub fn read_while_the_device_goes(a: &'static Ferry) -> Vec<u8> {
    let ((from, write_stall), (into, read_stall)) = (Memory::stalling(), Memory::stalling());
    let into = shared(into);
    let writer = thread::spawn(move || a.write_from(&from));
    let reader = thread::spawn(|| a.read_into(into));
    for stall in [&write_stall, &read_stall] {
        poll(&mut [PollFd::new(stall, PollFlags::IN)], None).unwrap();
    }
    delete_spare_device();
    assert!(!writer.is_finished() && !reader.is_finished());

    drop((write_stall, read_stall));
    assert_eq!(writer.join().unwrap(), Err(Errno::NODEV));
    assert_eq!(reader.join().unwrap(), Ok(PAGE));
    into.bytes()
}

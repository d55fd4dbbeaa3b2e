// SPDX-License-Identifier: GPL-2.0

//! Devices that go away under listeners and connections by address.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use super::removal::delete_spare_device;
use crate::fixture::*;

tests![
    clients_that_go_in_mid_accept on Both,
    a_wildcard_outlives_a_device_that_goes_in_mid_accept on Both,
    with_listeners_half_made_connections_and_traffic per Provider on Both,
    while_clients_come_and_go per Provider on Both,
    removal_waits_for_a_stalled_handle per Provider on Stock,
    removal_waits_for_a_route_query on Stock,
];

/// Both ends are on the device, so the one that is told second may see its peer go first.
#[track_caller]
fn expect_removal(file: &Ferry) {
    let status = file.status_when(|status| status.state == FERRY_STATE_FAILED);
    let errno = Errno::from_raw_os_error(status.error as i32);
    assert!(is_removal(errno), "{status:?}");
    expect_failure(file, errno);
}

fn is_removal(errno: Errno) -> bool {
    matches!(errno, Errno::NODEV | Errno::CONNRESET)
}

fn with_listeners_half_made_connections_and_traffic(provider: Provider) {
    let bystanders = provider.paced_pair();
    let wildcard = Ferry::listening(listen_on("0.0.0.0"));
    let objects = rdma_objects();
    provider.add_spare_link();
    add_silent_host();
    let to_wildcard = dial_at(address(SPARE_ADDRESS, wildcard.addresses().local.port));
    let [idle, busy] = shared([(); 2].map(|()| Ferry::listening(listen_on(SPARE_ADDRESS))));
    let acceptor = Blocked::on(|| idle.accept().err());
    let poller = Blocked::on(|| idle.wait_for(PollFlags::IN));

    let (full, unread) = shared(busy.pair(dial_to(busy)));
    full.use_up_credits();
    let blocked = [
        Blocked::on(|| full.read().err()),
        Blocked::on(|| full.write(b"waits").err()),
        Blocked::on(|| full.fsync().err()),
    ];
    let config = ferry_config {
        linger_ms: FERRY_MAX_LINGER_MS,
        ..SMALL
    };
    let (closed, _its_peer) = busy.pair(ferry_dial {
        config,
        ..dial_to(busy)
    });
    closed.use_up_credits();
    drop(closed);

    let (source, sink) = shared(wildcard.pair(to_wildcard));
    let half_made = [
        dial_to(busy),
        to_wildcard,
        dial_at(address(FAR_ADDRESS, 7471)),
    ]
    .map(Ferry::dialing);
    busy.next_request().unwrap();
    wildcard.next_request().unwrap();
    half_made[2].status_when(|status| status.receives_posted > 0);

    let flooding =
        thread::spawn(|| (0..).find_map(|n| source.write(&numbered(0, n, UNPACKED)).err()));
    let draining = thread::spawn(|| {
        (0..).find_map(|n| sink.read().map(|m| assert_eq!(verify(&m), (0, n))).err())
    });
    sink.status_when(|status| status.received_messages > 50);
    delete_spare_device();

    assert_eq!(acceptor.result(), Some(Errno::NODEV));
    assert_eq!(
        poller.result(),
        Ok(PollFlags::IN | PollFlags::ERR | PollFlags::HUP)
    );
    assert_eq!(busy.next_request().err(), Some(Errno::NODEV));
    assert_eq!(busy.status().cause, FERRY_CAUSE_DEVICE_REMOVED);
    let errors = [flooding, draining].map(|thread| thread.join().unwrap());
    for errno in errors.into_iter().chain(blocked.map(Blocked::result)) {
        assert!(errno.is_some_and(is_removal), "{errno:?}");
    }
    unread.read_numbered(0..DEPTH);
    [source, sink, full, unread]
        .into_iter()
        .chain(&half_made)
        .for_each(expect_removal);
    wildcard.status_when(|status| status.queued_requests == 0);
    expect_rdma_objects(objects);
    exchange(&bystanders.0, &bystanders.1);

    provider.add_device("near", SPARE_ADDRESS);
    let (client, server) = wildcard.pair(to_wildcard);
    exchange(&client, &server);
    assert_eq!(idle.accept().err(), Some(Errno::NODEV));
}

/// On RoCE, where rdma_cm makes no queue pair for a request that has been withdrawn.
fn clients_that_go_in_mid_accept() {
    let listener = Ferry::listening(listen_on(RXE_ADDRESS));
    listener.set_nonblocking(true);
    let is_accepted_after = |delay_us: u64| {
        let client = Ferry::dialing(dial_to(&listener));
        listener.wait_for(PollFlags::IN).unwrap();
        thread::scope(|scope| {
            scope.spawn(move || drop(client));
            thread::sleep(Duration::from_micros(delay_us));
            let outcome = listener.accept().map(|file| file.read());
            // A client that was connected just in time closes in good order.
            let expected = matches!(
                outcome.as_ref().map(|read| read.as_deref()),
                Ok(Ok([]) | Err(&Errno::CONNRESET)) | Err(&Errno::AGAIN)
            );
            assert!(expected, "{outcome:?} after {delay_us} us");
            outcome.is_ok()
        })
    };
    // The race lies between no delay and one that lets the client win.
    let mut delays = (8..24).map(|power| 1 << power);
    let too_late = delays.find(|&delay| !is_accepted_after(delay));
    let (too_late, rounds) = (too_late.expect("a withdrawn request"), by_kernel(200, 10));
    let delays = (0..rounds).map(|round| too_late * round * round / (rounds * rounds));
    let accepted = delays.filter(|&delay| is_accepted_after(delay)).count();
    assert!(accepted > 0, "the client always won");
}

fn a_wildcard_outlives_a_device_that_goes_in_mid_accept() {
    add_spare_interfaces();
    let listener = Ferry::listening(listen_on("0.0.0.0"));
    let port = listener.addresses().local.port;
    for _ in 0..by_kernel(10, 1) {
        Provider::Rxe.add_device("near", SPARE_ADDRESS);
        let (served, stop) = (AtomicU32::new(0), AtomicBool::new(false));
        let visit = |ip| Ferry::open().dial(dial_at(address(ip, port)));
        thread::scope(|scope| {
            let server = scope.spawn(|| {
                while !stop.load(SeqCst) {
                    listener.accept().expect("the listener lives");
                    served.fetch_add(1, SeqCst);
                }
            });
            let gone = AtomicBool::new(false);
            thread::scope(|clients| {
                for _ in 0..3 {
                    clients.spawn(|| {
                        while !gone.load(SeqCst) {
                            // Any outcome will do: the device may go at any step.
                            let _ = visit(SPARE_ADDRESS);
                        }
                    });
                }
                wait_until("some have been served", || served.load(SeqCst) >= 4);
                delete_spare_device();
                gone.store(true, SeqCst);
            });
            stop.store(true, SeqCst);
            // One more client ends the server's wait.
            let _last = Ferry::dialing(dial_at(address(RXE_ADDRESS, port)));
            server.join().unwrap();
        });
    }
}

fn while_clients_come_and_go(provider: Provider) {
    static SERVED: AtomicU32 = AtomicU32::new(0);
    let objects = rdma_objects();
    add_spare_interfaces();
    for _ in 0..2 {
        provider.add_device("near", SPARE_ADDRESS);
        SERVED.store(0, SeqCst);
        let listener = Ferry::listening(listen_on(SPARE_ADDRESS));
        let request = dial_to(&listener);
        let visit = || {
            let file = Ferry::open();
            file.dial(request)?;
            file.read().map(|message| assert_eq!(message, b"welcome"))
        };
        thread::scope(|scope| {
            let server = scope.spawn(|| loop {
                match listener.accept() {
                    Ok(file) => SERVED.fetch_add(file.write(b"welcome").is_ok().into(), SeqCst),
                    Err(errno) => return errno,
                };
            });
            let clients = [(); 2]
                .map(|()| scope.spawn(|| std::iter::repeat_with(visit).find_map(Result::err)));
            wait_until("some have been served", || SERVED.load(SeqCst) >= 4);
            delete_spare_device();
            assert_eq!(server.join().unwrap(), Errno::NODEV);
            for errno in clients.map(|client| client.join().unwrap().unwrap()) {
                // By how far it had got, a dial finds no device or no listener, or is turned away.
                let refused = matches!(
                    errno,
                    Errno::ADDRNOTAVAIL | Errno::CONNREFUSED | Errno::PERM
                );
                assert!(is_removal(errno) || refused, "{errno}");
            }
        });
    }
    expect_rdma_objects(objects);
}

/// rdma_cm lets the removal go on just before it gives back a handle's GID entry. If the device is
/// gone by then, the kernel crashes in `free_gid_work()`. The debug kernel has no kprobes.
fn removal_waits_for_a_stalled_handle(provider: Provider) {
    let count = |name: &str| -> u32 {
        let text = module_parameter("ferry_gid_stall", name);
        text.trim().parse().unwrap()
    };
    add_spare_interfaces();
    for _ in 0..3 {
        provider.add_device("near", SPARE_ADDRESS);
        let listener = Ferry::listening(listen_on(SPARE_ADDRESS));
        run("modprobe ferry_gid_stall");
        run("rdma link delete spare0");
        assert_eq!(listener.accept().err(), Some(Errno::NODEV));
        // Closing waits for the handle's end.
        drop(listener);
        let (stalled, too_late) = (count("stalled"), count("too_late"));
        run("rmmod ferry_gid_stall");
        assert!(stalled > 0);
        assert_eq!(too_late, 0);
    }
}

/// rdma_cm cancels the query after it has told of the removal, and crashes if the handle has gone.
fn removal_waits_for_a_route_query() {
    let parameter = |name| module_parameter("ferry_route_stall", name);
    add_spare_link();
    run("modprobe ferry_route_stall");
    let file = Ferry::dialing(dial_at(address(SPARE_ADDRESS, 7471)));
    wait_until("the query is stalled", || parameter("stalling") == "Y\n");
    run("rdma link delete spare0");
    assert_eq!(parameter("too_early"), "0\n");
    assert_eq!(file.outcome(), Err(Errno::NODEV));
}

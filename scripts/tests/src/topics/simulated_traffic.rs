// SPDX-License-Identifier: GPL-2.0

//! Ferry's data path on the simulated adapters.

use crate::fixture::*;

tests![
    reads_and_writes on Both,
    the_kernel_suites,
    the_wrong_address_or_sequence_number_reaches_nobody,
    iwarp_terminates_shares_and_rejects,
    uc_loses_what_finds_no_receive on Stock,
];

const LARGEST: usize = 600_000;

fn reads_and_writes() {
    on_each_adapter(|adapter| {
        // Inline and not, around a page, and in several segments.
        let config = ferry_config {
            max_message: LARGEST as u32,
            recv_depth: 2,
            ..SMALL
        };
        let (a, b) = adapter.pair_with(FERRY_RAW, config);
        assert!(bounce_slots() != Some(0), "the buffers do not bounce");
        for size in [1, 128, 129, 4095, 4097, 65536, LARGEST] {
            for (seed, (from, to)) in [(&a, &b), (&b, &a)].into_iter().enumerate() {
                let message = pattern((2 * size + seed) as u64, size);
                from.write(&message).unwrap();
                assert!(
                    to.read_up_to(LARGEST).unwrap() == message,
                    "{adapter:?} corrupts {size} bytes"
                );
            }
        }
        // On iWARP a header goes in front.
        assert_eq!(a.status().inline_sends, 2 - u64::from(adapter.is_iwarp()));

        let (a, b) = adapter.pair();
        adapter.fill(&a);
        thread::scope(|scope| {
            scope.spawn(|| a.fsync().unwrap());
            b.read_numbered(0..CAPACITY);
        });

        let count = by_kernel(1000, 100);
        thread::scope(|scope| {
            for (from, to) in [(&a, &b), (&b, &a)] {
                for stream in 0..2 {
                    let message = move |number| numbered(stream, number, mixed_size(number, 4096));
                    scope.spawn(move || {
                        (0..count).for_each(|number| from.write(&message(number)).unwrap())
                    });
                }
                scope.spawn(move || to.read_streams(2, count, |_| ()));
            }
        });
    });
}

fn the_kernel_suites() {
    on_each_adapter(|adapter| {
        // The suites run on each adapter that has its address, so once is enough for all.
        if adapter != Adapter::Cxgb4 {
            return;
        }
        for (suite, counter) in [
            ("ferry_loopback", "executed"),
            ("ferry_memory", "registrations"),
        ] {
            assert_eq!(Adapter::ALL.map(|each| each.count(counter)), [0; 3]);
            run_kunit_suite(suite);
            assert!(
                !Adapter::ALL.map(|each| each.count(counter)).contains(&0),
                "{suite}"
            );
        }
        Adapter::ALL.into_iter().for_each(Adapter::expect_idle);
    });
}

fn the_wrong_address_or_sequence_number_reaches_nobody() {
    let mistakes: [fn(&mut ferry_connect); 3] = [
        |request| (request.flags, request.peer_mac) = (request.flags | FERRY_SET_PEER_MAC, FAR_MAC),
        |request| request.peer_qpn += 100,
        |request| (request.flags, request.send_psn) = (request.flags | FERRY_SET_SEND_PSN, 0),
    ];
    on_adapters(&[Adapter::Mlx5], |adapter| {
        let [a, b] = [(); 2].map(|()| Ferry::created(from_ip(adapter.ip(), SMALL)));
        for mistake in mistakes {
            b.connect(towards(&a)).unwrap();
            let mut request = impatient(towards(&b));
            mistake(&mut request);
            a.connect(request).unwrap();
            a.write(b"lost").unwrap();
            expect_failure(&a, Errno::TIMEDOUT);
            assert_eq!(b.status().received_messages, 0);
            assert_eq!([a.reset(), b.reset()], [Ok(()); 2]);
        }
        join(&a, &b);
        exchange(&a, &b);
    });
}

fn uc_loses_what_finds_no_receive() {
    on_adapters(&[Adapter::Mlx5, Adapter::Mlx4, Adapter::Mthca], |adapter| {
        let (a, b) = pair_from(ferry_create {
            flags: FERRY_UNRELIABLE,
            ..from_ip(adapter.ip(), SMALL)
        });
        a.write_numbered(0..DEPTH + 1);
        a.fsync().unwrap();
        b.read_numbered(0..DEPTH);
        exchange(&a, &b);
    });
}

fn iwarp_terminates_shares_and_rejects() {
    on_adapters(&[Adapter::Cxgb4], |adapter| {
        // The raw wire has no credits, and iWARP no RNR: DDP, untagged buffer, none available.
        let (a, b) = strangers(&raw_listener(adapter.ip(), SMALL), Ferry::open(), SMALL);
        a.write_numbered(0..DEPTH + SPARE_RECEIVES + 1);
        b.status_when(|status| status.cause == FERRY_CAUSE_OVERRUN);
        b.read_numbered(0..DEPTH + SPARE_RECEIVES);
        expect_failure(&b, Errno::NOBUFS);
        let sender = a.status_when(|status| status.state == FERRY_STATE_FAILED);
        assert_ne!(sender.ends & FERRY_OUTPUT_IN_DOUBT, 0, "{sender:?}");
        assert_eq!(adapter.get("terminate"), "1 2 2");

        let listener = Ferry::listening(ferry_listen {
            flags: FERRY_SHARED,
            shared_connections: 2,
            shared_buffers: 4,
            ..listen_on(adapter.ip())
        });
        for _ in 0..2 {
            wait_until("the domains are gone", || adapter.count("pd") == 0);
            let pairs = [(); 2].map(|()| listener.pair(dial_to(&listener)));
            assert_eq!(adapter.count("pd"), 4);
            for (client, server) in pairs {
                (0..DEPTH).for_each(|_| exchange(&client, &server));
                client.shutdown(FERRY_UNTIL_ARRIVED).unwrap();
                server.read_end();
            }
            wait_until("the connections are gone", || adapter.count("qp") == 0);
        }

        let (client, request) = (Ferry::dialing(dial_to(&listener)), dial_to(&listener));
        listener.reject(answer(0, b"no")).unwrap();
        assert_eq!(
            (client.outcome(), client.peers_data()),
            (Err(Errno::PERM), b"no".into())
        );
        drop(listener);
        wait_until("nobody listens", || adapter.count("listeners") == 0);
        assert_eq!(Ferry::open().dial(request), Err(Errno::CONNREFUSED));
    });
}

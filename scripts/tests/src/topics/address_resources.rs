// SPDX-License-Identifier: GPL-2.0

//! What connecting by address needs: a capability, quota, descriptors and memory.

use rustix::process::{getrlimit, setrlimit, Resource, Rlimit};

use crate::fixture::*;

tests![
    a_low_port_needs_the_callers_capability per Provider,
    quotas on Stock,
    a_request_waits_for_a_descriptor per Provider,
    out_of_memory_in_listen per Provider long on Debug,
    out_of_memory_in_dial per Provider long on Debug,
    out_of_memory_in_the_dials_worker per Provider long on Debug,
    out_of_memory_in_accept long on Debug,
];

fn a_low_port_needs_the_callers_capability(provider: Provider) {
    let (low, opened_by_root) = (address(provider.ip(), 1023), Ferry::open());
    let_everybody_open();
    Forked::run_as(NOBODY, || {
        let listener = Ferry::listening(listen_at(address(provider.ip(), 1024)));
        for file in [&Ferry::open(), &opened_by_root] {
            assert_eq!(file.listen(listen_at(low)), Err(Errno::ACCESS));
            assert_eq!(
                file.listen(listen_at(address("0.0.0.0", low.port))),
                Err(Errno::ACCESS)
            );
            assert_eq!(
                file.dial(ferry_dial {
                    local: low,
                    ..dial_to(&listener)
                }),
                Err(Errno::ACCESS)
            );
        }
        let (client, server) = listener.pair(dial_to(&listener));
        exchange(&client, &server);
    })
    .succeeds();
    assert_eq!(opened_by_root.listen(listen_at(low)), Ok(()));
}

/// On the stock kernel, where loading the module again does not run KUnit.
fn quotas() {
    reload_module("max_user_connections=3 max_user_buffer_mib=16");
    let over = |file: &Ferry, errno, field| {
        let status = file.status();
        assert_eq!(
            (errno, status.refused_field, status.limit_owner),
            (Some(Errno::DQUOT), field, FERRY_LIMIT_USER)
        );
    };
    for provider in Provider::ALL {
        let (file, listen) = (Ferry::open(), listen_on(provider.ip()));
        let long_queue = ferry_listen {
            queue_length: FERRY_MAX_QUEUE_LENGTH,
            ..listen
        };
        over(
            &file,
            file.listen(long_queue).err(),
            FERRY_FIELD_BUFFER_BYTES,
        );
        let listener = Ferry::listening(listen);
        let config = ferry_config {
            backlog: FERRY_MAX_BACKLOG,
            ..LINGERING
        };
        over(
            &file,
            file.dial(ferry_dial {
                config,
                ..dial_to(&listener)
            })
            .err(),
            FERRY_FIELD_BUFFER_BYTES,
        );

        let (client, third) = (Ferry::dialing(dial_to(&listener)), provider.listener());
        over(&file, file.listen(listen).err(), FERRY_FIELD_CONNECTIONS);
        over(
            &file,
            file.dial(dial_to(&listener)).err(),
            FERRY_FIELD_CONNECTIONS,
        );
        over(&listener, listener.accept().err(), FERRY_FIELD_CONNECTIONS);
        drop(third);
        exchange(&client, &listener.accept_from(&client));

        drop((listener, client));
        wait_until("all of the quota is back", || {
            let files = [(); 3].map(|()| Ferry::open());
            files.iter().all(|file| file.listen(listen).is_ok())
        });
    }
}

fn a_request_waits_for_a_descriptor(provider: Provider) {
    let listener = provider.listener();
    let (client, limit) = (
        Ferry::dialing(dial_to(&listener)),
        getrlimit(Resource::Nofile),
    );
    listener.next_request().unwrap();
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(1),
            ..limit
        },
    )
    .unwrap();
    assert_eq!(listener.accept().err(), Some(Errno::MFILE));
    setrlimit(Resource::Nofile, limit).unwrap();
    exchange(&client, &listener.accept_from(&client));
}

fn out_of_memory_in_listen(provider: Provider) {
    // iWARP allocates for each place in the queue.
    let request = ferry_listen {
        queue_length: 1,
        ..listen_on(provider.ip())
    };
    let shortage = Shortage::in_this_thread();
    fail_each(|nth| {
        let file = Ferry::open();
        let (result, struck) = shortage.during(nth, || file.listen(request));
        assert_eq!(result.or_else(|_| file.listen(request)), Ok(()));
        (result, struck)
    });
}

/// A call that fails must have sent nothing. With the workers first, a dial that has begun reaches
/// the listener before the call can take it back.
fn out_of_memory_in_dial(provider: Provider) {
    let (shortage, listener) = (Shortage::in_this_thread(), provider.listener());
    let request = dial_to(&listener);
    put_workers_first();
    fail_each(|nth| {
        let file = Ferry::open();
        let (result, struck) = shortage.during(nth, || file.start_dial(request));
        assert_eq!(result.or_else(|_| file.start_dial(request)), Ok(()));
        listener.hear_from(&file);
        let requests = listener.next_request().unwrap().request;
        assert_eq!(requests, u64::from(nth), "one request for each attempt");
        exchange(&file, &listener.accept_from(&file));
        (result, struck)
    });
}

/// The steps from resolving the address to sending the request. The provider's own workers are
/// struck too, which can stop its management queue pair for good: so the device is a spare one,
/// and the dial needs no answer.
fn out_of_memory_in_the_dials_worker(provider: Provider) {
    provider.add_spare_link();
    add_silent_host();
    let (request, objects) = (dial_at(address(FAR_ADDRESS, 7471)), rdma_objects());
    let get_through = |file: &Ferry| {
        file.start_dial(request).unwrap();
        file.status_when(|status| status.error != 0 || status.receives_posted > 0);
        // Nothing shows that the request has left.
        sleep_ms(20);
        match file.status().error as i32 {
            0 | libc::ETIMEDOUT => Ok(()),
            errno => Err(Errno::from_raw_os_error(errno)),
        }
    };
    // So that the workers exist.
    assert_eq!(get_through(&Ferry::open()), Ok(()));
    let mut shortage = Shortage::in_workers();
    let failures = fail_each(|nth| {
        for _ in 0..4 {
            let file = Ferry::open();
            let (result, struck) = shortage.during(nth, || get_through(&file));
            if let Err(errno) = result {
                expect_failure(&file, errno);
            }
            if struck || result.is_err() {
                return (result, struck);
            }
            // The work may have gone to a new worker, or to several.
            shortage = Shortage::in_workers();
        }
        (Ok(()), false)
    });
    assert!(failures > 2 * DEPTH, "it stopped short of the buffers");
    expect_rdma_objects(objects);
}

/// A request that is taken from the queue and then lost must not leave its dialer waiting, or let
/// it connect.
/// Not on siw, whose `siw_qp_readq_init` frees its first queue twice if it cannot get the second.
fn out_of_memory_in_accept() {
    // Too long for a time-out to be what tells the dialer.
    let config = ferry_config {
        peer_timeout_ms: 600_000,
        send_depth: 1,
        recv_depth: 1,
        ..LINGERING
    };
    let listener = Ferry::listening(ferry_listen {
        config,
        ..listen_on(RXE_ADDRESS)
    });
    let shortage = Shortage::in_this_thread();
    fail_each(|nth| {
        let client = Ferry::dialing(dial_to(&listener));
        listener.next_request().unwrap();
        let (accepted, struck) = shortage.during(nth, || listener.accept());
        let refused = accepted.is_err();
        let result =
            accepted.and_then(|server| server.outcome().map(|()| exchange(&client, &server)));
        if listener.status().queued_requests == 1 {
            exchange(&client, &listener.accept_from(&client));
        } else if result.is_err() {
            let status = client.status_when(|status| status.state == FERRY_STATE_FAILED);
            assert_ne!(status.cause, FERRY_CAUSE_TIMEOUT, "allocation {nth}");
            let connected = client.addresses().wire == FERRY_WIRE_PACED;
            assert!(!(refused && connected), "allocation {nth}");
        }
        (result, struck)
    });
}

// SPDX-License-Identifier: GPL-2.0

//! Changes of a port under a connection, and a queue pair's own events. `lost_addresses` has the GIDs.

use std::fs;

use crate::fixture::*;

tests![
    a_connection_fails_with_its_lid on Stock,
    a_connection_fails_with_its_partition_key on Both,
    so_does_one_by_address on Stock,
    a_link_flap_is_traced_and_survived on Stock,
    a_first_packet_stands_in_for_the_rtu on Stock,
    our_disconnect_does_not_overtake_that on Stock,
];

/// Of `enum ib_event_type`.
#[derive(Clone, Copy)]
pub enum Event {
    QpFatal = 1,
    CommEst = 4,
    LidChange = 11,
    PkeyChange = 12,
}

/// On a queue pair of `spare0`, or for 0 on its port.
pub fn raise(event: Event, qpn: u32) {
    run("modprobe ferry_raise_event");
    let parameter = "/sys/module/ferry_raise_event/parameters/event";
    fs::write(parameter, format!("near {qpn} {}", event as u32)).unwrap();
}

fn accepted_qpn(server: &Ferry) -> u32 {
    let waits = |entry: &ferry_survey_entry| entry.state == FERRY_STATE_CONNECTING;
    server.survey().into_iter().find(waits).unwrap().qpn
}

#[track_caller]
fn expect_source_gone(file: &Ferry) {
    let status = expect_failure(file, Errno::ADDRNOTAVAIL);
    assert_eq!(status.cause, FERRY_CAUSE_SOURCE_GONE);
}

fn a_connection_fails_with_its_lid() {
    add_spare_link();
    let ((a, b), bystanders) = (pair_from(on_spare()), pair());
    raise(Event::LidChange, 0);
    expect_source_gone(&a);
    expect_source_gone(&b);
    exchange(&bystanders.0, &bystanders.1);

    assert_eq!((a.reset(), b.reset()), (Ok(()), Ok(())));
    join(&a, &b);
    exchange(&a, &b);
}

fn a_connection_fails_with_its_partition_key() {
    on_adapters(&[Adapter::Mlx5], |adapter| {
        let ends = [(); 2].map(|()| Ferry::created(from_ip(adapter.ip(), SMALL)));
        let [a, b] = &ends;
        let join_in = |pkey| {
            for (end, peer) in [(a, b), (b, a)] {
                let request = ferry_connect {
                    flags: FERRY_SET_PKEY,
                    pkey,
                    ..towards(peer)
                };
                wait_until("the core has the key", || end.connect(request).is_ok());
            }
            exchange(a, b);
        };
        adapter.set_pkey(1, 0x8001);
        join_in(0x8001);
        let bystanders = adapter.pair();

        adapter.set_pkey(1, 0x8002);
        ends.iter().for_each(expect_source_gone);
        exchange(&bystanders.0, &bystanders.1);

        assert_eq!((a.reset(), b.reset()), (Ok(()), Ok(())));
        join_in(0x8002);
        // To become a limited member is to stay in the partition. The second change shows that the
        // first has been seen.
        adapter.set_pkey(0, 0x7fff);
        adapter.set_pkey(1, 0);
        ends.iter().for_each(expect_source_gone);
        adapter.set_pkey(0, 0xffff);
        exchange(&bystanders.0, &bystanders.1);
    });
}

/// rxe's table cannot change, so this makes it look empty.
fn so_does_one_by_address() {
    add_spare_link();
    let (a, b) = pair_at(SPARE_ADDRESS, 0, SMALL);
    run("modprobe ferry_false_failure functions=ib_get_cached_pkey");
    raise(Event::PkeyChange, 0);
    // The first to fail disconnects the other.
    let causes = [a, b].map(|end| {
        end.status_when(|status| status.state == FERRY_STATE_FAILED)
            .cause
    });
    assert!(causes.contains(&FERRY_CAUSE_SOURCE_GONE), "{causes:?}");
}

fn a_link_flap_is_traced_and_survived() {
    on_adapters(&[Adapter::Mlx5], |adapter| {
        let trace = Trace::start();
        let (a, b) = adapter.pair();
        let id = a.id();
        for (up, event) in [(false, "event=PORT_ERR"), (true, "event=PORT_ACTIVE")] {
            adapter.set_port(up);
            wait_until(event, || trace.events("event", id).contains(&event.into()));
        }
        exchange(&a, &b);
    });
}

fn a_first_packet_stands_in_for_the_rtu() {
    let cable = Cable::of(Provider::Rxe);
    let (client, server) = pair_without_rtu(&cable, &[]);
    assert_eq!(server.status().state, FERRY_STATE_CONNECTING);
    raise(Event::CommEst, accepted_qpn(&server));
    server.status_when(|status| status.state == FERRY_STATE_CONNECTED);
    exchange(&client, &server);
    drop(server);
    let status = client.status_when(|status| status.state == FERRY_STATE_FAILED);
    assert_eq!(status.cause, FERRY_CAUSE_DISCONNECTED, "{status:?}");
}

/// ib_cm would then resend its answer for a minute, and keep the device for as long.
fn our_disconnect_does_not_overtake_that() {
    let parameter = |name| module_parameter("ferry_notify_stall", name);
    let cable = Cable::of(Provider::Rxe);
    let (_client, server) = pair_without_rtu(&cable, &[]);
    run("modprobe ferry_notify_stall");
    let qpn = accepted_qpn(&server);
    raise(Event::CommEst, qpn);
    wait_until("ib_cm is stalled", || parameter("stalling") == "Y\n");
    raise(Event::QpFatal, qpn);
    expect_failure(&server, Errno::IO);
    assert_eq!(parameter("too_early"), "0\n");
}

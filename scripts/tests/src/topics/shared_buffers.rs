// SPDX-License-Identifier: GPL-2.0

//! A listener whose paced connections borrow their receive buffers from one pool.

use crate::fixture::*;

tests![
    many_connections_at_once on Both,
    stalled_readers_neither_starve_nor_kill_the_others on Both,
    ended_connections_give_their_buffers_back,
    the_limit_on_connections,
    a_key_works_only_on_its_own_connection,
    a_raw_peer_has_buffers_of_its_own,
    writes_with_a_value_use_its_credits,
    device_removal on Both,
    sizes_that_are_refused,
];

const ADDRESSES: [&str; 2] = [RXE_ADDRESS, SIW_ADDRESS];
/// Buffers to lend: fewer than one connection may borrow.
const LENT: u32 = 6;
const CONFIG: ferry_config = ferry_config {
    recv_depth: 16,
    ..SMALL
};

fn request(address: &str, shared_connections: u32) -> ferry_listen {
    ferry_listen {
        flags: FERRY_SHARED,
        shared_connections,
        shared_buffers: LENT,
        config: CONFIG,
        ..listen_on(address)
    }
}

fn sharing(address: &str, connections: u32) -> Ferry {
    Ferry::listening(request(address, connections))
}

/// The dialler and the accepted end.
fn client_of(listener: &Ferry) -> (Ferry, Ferry) {
    listener.pair(dial(listener.addresses().local))
}

/// Unlike `dial_at`, it does not linger.
fn dial(peer: ferry_address) -> ferry_dial {
    ferry_dial {
        config: SMALL,
        ..dial_at(peer)
    }
}

fn send_unpacked(client: &Ferry, numbers: std::ops::Range<u32>) {
    numbers.for_each(|number| client.write(&numbered(0, number, UNPACKED)).unwrap());
}

#[track_caller]
fn stream((client, server): &(Ferry, Ferry), count: u32) {
    thread::scope(|scope| {
        scope.spawn(|| send_unpacked(client, 0..count));
        server.read_numbered(0..count);
    });
}

/// Sends, after a busy spell, until every credit is used. Returns how many it sent.
fn stall(pair: &(Ferry, Ferry)) -> u32 {
    stream(pair, 20);
    let (client, mut sent) = (&pair.0, 0);
    client.set_nonblocking(true);
    wait_until("the client is held", || {
        while client.write(&numbered(0, sent, UNPACKED)).is_ok() {
            sent += 1;
        }
        sleep_ms(100);
        client.status().credits == 0 && !client.events().contains(PollFlags::OUT)
    });
    sent
}

fn many_connections_at_once() {
    const ROUNDS: u32 = 4;
    let count = by_kernel(50, 8);
    for address in ADDRESSES {
        let listener = sharing(address, count);
        let pairs: Vec<_> = (0..count).map(|_| client_of(&listener)).collect();
        // The pool outlives its listener.
        drop(listener);
        for ((client, _), stream) in pairs.iter().zip(0..) {
            for number in 0..ROUNDS {
                let size = [UNPACKED, HEADER, 4096, 100][number as usize];
                client.write(&numbered(stream, number, size)).unwrap();
            }
        }
        for number in 0..ROUNDS {
            for ((client, server), stream) in pairs.iter().zip(0..count).rev() {
                server.write(&server.read().unwrap()).unwrap();
                assert_eq!(verify(&client.read().unwrap()), (stream, number));
            }
        }
    }
}

fn stalled_readers_neither_starve_nor_kill_the_others() {
    let count = by_kernel(200, 30);
    for address in ADDRESSES {
        let listener = sharing(address, 5);
        let stalled = [(); 3].map(|()| client_of(&listener));
        let early = client_of(&listener);
        let sent = stalled.each_ref().map(stall);
        let unread = stalled.iter().map(|pair| pair.1.status().unread_messages);
        let held: u32 = unread.sum();
        // Each has one of its own, and they have borrowed.
        assert!((4..=3 + LENT).contains(&held), "they hold {held} buffers");

        let late = client_of(&listener);
        thread::scope(|scope| {
            scope.spawn(|| stream(&early, count));
            stream(&late, count);
        });
        for ((client, server), sent) in stalled.iter().zip(sent) {
            server.read_numbered(0..sent);
            client.set_nonblocking(false);
            exchange(client, server);
        }
    }
}

fn ended_connections_give_their_buffers_back() {
    for address in ADDRESSES {
        let listener = sharing(address, 2);
        wait_until("nothing else is listed", || listener.survey().len() == 1);
        let lasting = client_of(&listener);
        for _ in 0..4 {
            let others = listener.survey().len();
            let pair = client_of(&listener);
            stall(&pair);
            let held = pair.1.status().unread_messages;
            assert!(held > 1, "nothing was left to borrow on {address}");
            drop(pair);
            wait_until("both ends are gone", || listener.survey().len() == others);
        }
        stream(&lasting, 20);
    }
}

fn the_limit_on_connections() {
    for address in ADDRESSES {
        let listener = sharing(address, 2);
        let (first, second) = (client_of(&listener), client_of(&listener));
        let third = Ferry::dialing(dial_to(&listener));
        assert_eq!(listener.accept().err(), Some(Errno::RANGE));
        let status = listener.status();
        let named = (status.refused_field, status.limit, status.queued_requests);
        assert_eq!(named, (FERRY_FIELD_SHARED_CONNECTIONS, 2, 1));

        drop(first);
        let mut accepted = None;
        wait_until("there is room", || {
            accepted = listener.accept().ok();
            accepted.is_some()
        });
        exchange(&third, &accepted.unwrap());
        exchange(&second.0, &second.1);
    }
}

fn a_key_works_only_on_its_own_connection() {
    for (address, way) in ADDRESSES.into_iter().zip([Way::RxePaced, Way::SiwPaced]) {
        let listener = sharing(address, 2);
        let ((peer, owner), (other, _server)) = (client_of(&listener), client_of(&listener));
        let (buffer, region) = owner.offer(8, FERRY_REMOTE_WRITE);
        peer.perform(&[write_op(copied(&[1; 8]), &region)]);
        peer.settle(&owner);
        expect_denial(way, &other, write_op(copied(&[2; 8]), &region));
        assert_eq!(buffer.bytes(), [1; 8]);
    }
}

fn a_raw_peer_has_buffers_of_its_own() {
    let listener = sharing(RXE_ADDRESS, 1);
    let paced = client_of(&listener);
    let (raw, server) = listener.pair(ferry_dial {
        flags: FERRY_RAW,
        ..dial_to(&listener)
    });
    assert_eq!(server.status().receives_posted, CONFIG.recv_depth);
    exchange(&raw, &server);
    stream(&paced, 20);
}

fn writes_with_a_value_use_its_credits() {
    let listener = sharing(RXE_ADDRESS, 2);
    let ((client, server), other) = (client_of(&listener), client_of(&listener));
    let write = write_op(copied(b"x"), &server.offer(1, FERRY_REMOTE_WRITE).1);
    let ops: Vec<_> = (0..50).map(|value| write.with_immediate(value)).collect();
    thread::scope(|scope| {
        scope.spawn(|| client.perform(&ops));
        client.status_when(|status| status.credits == 0 && status.backlog > 0);
        stream(&other, 20);
        for value in 0..50 {
            assert_eq!(server.arrival(), Arrival::Written { length: 1, value });
        }
    });
}

fn device_removal() {
    add_spare_interfaces();
    for provider in Provider::ALL {
        provider.add_device("near", SPARE_ADDRESS);
        let listener = sharing("0.0.0.0", 4);
        let reach = |ip| listener.pair(dial(address(ip, listener.addresses().local.port)));
        let (bystander, stalled) = (reach(RXE_ADDRESS), reach(SPARE_ADDRESS));
        let (client, server) = shared(reach(SPARE_ADDRESS));
        stall(&stalled);
        let unread = stalled.1.status().unread_messages;
        let flooding = thread::spawn(|| while client.write(&[0; UNPACKED]).is_ok() {});
        let draining = thread::spawn(|| while server.read().is_ok() {});
        server.status_when(|status| status.received_messages > 10);
        run("rdma link delete spare0");

        for thread in [flooding, draining] {
            thread.join().unwrap();
        }
        // What had arrived is in buffers of a device that is gone.
        stalled.1.read_numbered(0..unread);
        let late = stalled.1.status().unread_messages;
        stalled.1.read_numbered(unread..unread + late);
        // Its peer is on the same device, and may be seen to go first.
        let error = stalled.1.read();
        assert!(
            matches!(error, Err(Errno::NODEV | Errno::CONNRESET)),
            "{error:?}"
        );
        stream(&bystander, 20);
    }
}

fn sizes_that_are_refused() {
    let file = Ferry::open();
    let refuses = |errno, spoil: &dyn Fn(&mut ferry_listen)| {
        let mut request = request(RXE_ADDRESS, 2);
        spoil(&mut request);
        assert_eq!(file.listen(request), Err(errno));
        file.status().refused_field
    };
    refuses(Errno::TOOBIG, &|r| r.flags = 0);
    refuses(Errno::INVAL, &|r| r.flags |= FERRY_RAW);
    let field = refuses(Errno::RANGE, &|r| r.shared_connections = u32::MAX);
    assert_eq!(field, FERRY_FIELD_SHARED_CONNECTIONS);
    let field = refuses(Errno::RANGE, &|r| r.shared_buffers = u32::MAX);
    assert_eq!(field, FERRY_FIELD_SHARED_BUFFERS);
    assert_eq!(file.listen(request(RXE_ADDRESS, 2)), Ok(()));
}

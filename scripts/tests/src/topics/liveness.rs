// SPDX-License-Identifier: GPL-2.0

//! Telling a dead peer and a silent link from a slow peer.

use std::io::{Read, Write};

use crate::fixture::*;

tests![
    a_silent_raw_link_is_noticed per Provider on Both,
    a_diallers_endless_retries_are_not_ours on Both,
    a_slow_raw_iwarp_link_is_not_silent on Stock,
    a_raw_siw_peer_that_sends_is_not_knocked_on on Stock,
    an_unasked_raw_siw_peer_gets_its_time_to_answer on Stock,
    slow_and_idle_raw_peers_are_not_dead per Provider,
    a_fixed_connection_is_probed_only_on_request,
    a_killed_peer_is_noticed_after_its_data per Provider on Both,
    a_silent_link_is_noticed_in_time per Provider on Both,
    slow_and_idle_peers_are_not_dead per Provider,
];

fn a_killed_peer_is_noticed_after_its_data(provider: Provider) {
    // Too long for the keep-alive to be what notices.
    let config = ferry_config {
        peer_timeout_ms: 600_000,
        ..LINGERING
    };
    let listener = Ferry::listening(ferry_listen {
        config,
        ..listen_on(provider.ip())
    });
    let child = Forked::run(|| {
        let file = Ferry::open();
        file.dial(dial_to(&listener)).unwrap();
        file.use_up_credits();
        file.read().unwrap();
    });
    let (server, task) = (listener.accept().unwrap(), child.directory());
    wait_until("it reads", || waits_in(&task) == Some(libc::SYS_read));
    child.kill();
    server.read_numbered(0..CAPACITY);
    assert_eq!(
        expect_failure(&server, Errno::CONNRESET).cause,
        FERRY_CAUSE_DISCONNECTED
    );
}

/// An idle pair, a pair whose reader has stalled, and two commands in mid-transfer. The stock
/// kernel has the default time-out.
fn a_silent_link_is_noticed_in_time(provider: Provider) {
    let (peer_timeout_ms, option) = by_kernel((0, ""), (5000, "--peer-timeout 5"));
    let cable = Cable::of(provider);
    // Messages so small rule out a session.
    let options = format!("--size 64 --depth 2 {option}");
    let (mut receiver, at) = start_listener(&mut command(&format!(
        "ferry listen {}:0 --recv-only {options}",
        cable.near_ip()
    )));
    let mut sender = cable.at_far_end(|| start(&format!("ferry connect {at} {options}")));
    let mut input = sender.stdin.take().unwrap();
    input.write_all(b"x").unwrap();
    receiver
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0])
        .unwrap();

    let config = ferry_config {
        peer_timeout_ms,
        ..LINGERING
    };
    let listener = Ferry::listening(ferry_listen {
        config,
        ..listen_on(cable.near_ip())
    });
    let request = ferry_dial {
        config,
        ..dial_to(&listener)
    };
    let [idle, stalled] = [(); 2].map(|()| {
        let client = cable.at_far_end(|| Ferry::dialing(request));
        [listener.accept_from(&client), client]
    });
    stalled[0].use_up_credits();

    cable.silence();
    let start = Instant::now();
    for file in idle.iter().chain(&stalled) {
        let status = file.status_when(|status| status.state == FERRY_STATE_FAILED);
        assert_eq!(
            (status.error, status.config.peer_timeout_ms),
            (libc::ETIMEDOUT as u32, by_kernel(15_000, 5000)),
            "{status:?}"
        );
    }
    let time = start.elapsed();
    println!("        noticed after {time:.1?}");
    assert!(on_debug_kernel() || time <= Duration::from_secs(15));
    stalled[1].read_numbered(0..DEPTH);
    assert_eq!(stalled[0].fsync(), Err(Errno::TIMEDOUT));
    for file in idle.iter().chain(&stalled) {
        expect_failure(file, Errno::TIMEDOUT);
    }
    for command in [receiver, sender] {
        Ended::of(command).failed_saying(&["link"]);
    }
}

fn slow_and_idle_peers_are_not_dead(provider: Provider) {
    let config = ferry_config {
        peer_timeout_ms: 2000,
        ..LINGERING
    };
    let [idle, stalled, half_closed] = [(); 3].map(|()| provider.pair_with(0, config));
    stalled.0.use_up_credits();
    stalled.1.use_up_credits();
    half_closed.0.shutdown(FERRY_UNTIL_ARRIVED).unwrap();
    sleep_ms(4500);
    exchange(&idle.0, &idle.1);
    stalled.0.read_numbered(0..CAPACITY);
    stalled.1.read_numbered(0..CAPACITY);
    half_closed.1.write_numbered(0..1);
    half_closed.0.read_numbered(0..1);
    // Probes come to rest: each side sends a few for each quarter of the time-out.
    let frames = idle.0.status().control_frames;
    assert!((2..200).contains(&frames), "{frames}");
}

fn timing_out(peer_timeout_ms: u32) -> ferry_config {
    ferry_config {
        peer_timeout_ms,
        ..LINGERING
    }
}

/// How many messages a stranger that does not read may be sent. iWARP cannot hold a sender back.
fn most_unread(provider: Provider) -> u32 {
    match provider {
        Provider::Rxe => CAPACITY,
        Provider::Siw => DEPTH,
    }
}

fn a_silent_raw_link_is_noticed(provider: Provider) {
    let (config, cable) = (timing_out(4000), Cable::of(provider));
    let listener = raw_listener(cable.near_ip(), config);
    let [idle, stalled] =
        [(); 2].map(|()| strangers(&listener, cable.at_far_end(Ferry::open), config));
    exchange(&idle.0, &idle.1);
    let count = most_unread(provider);
    stalled.0.write_numbered(0..count);
    stalled
        .1
        .status_when(|status| status.unread_messages == DEPTH);

    cable.silence();
    let start = Instant::now();
    for file in [&idle.0, &idle.1, &stalled.0, &stalled.1] {
        let status = file.status_when(|status| status.state == FERRY_STATE_FAILED);
        assert_eq!(status.error, libc::ETIMEDOUT as u32, "{status:?}");
    }
    println!("        noticed after {:.1?}", start.elapsed());
}

/// `rdma_client` asks for 7 retries, sends 16 bytes, and waits for an answer.
fn a_diallers_endless_retries_are_not_ours() {
    let cable = Cable::of(Provider::Rxe);
    let listener = raw_listener(cable.near_ip(), timing_out(4000));
    let line = format!(
        "rdma_client -s {} -p {}",
        cable.near_ip(),
        listener.addresses().local.port
    );
    let mut client = cable.at_far_end(|| start(&line));
    let server = listener.accept().unwrap();
    let message = server.read().unwrap();
    cable.silence();
    server.write(&message).unwrap();
    let status = server.status_when(|status| status.state == FERRY_STATE_FAILED);
    assert_eq!(status.error, libc::ETIMEDOUT as u32, "{status:?}");
    client.kill().unwrap();
    client.wait().unwrap();
}

fn a_slow_raw_iwarp_link_is_not_silent() {
    // The device's slots alone hold twice the time-out's worth.
    let config = ferry_config {
        max_message: 65536,
        send_depth: 64,
        recv_depth: 128,
        ..timing_out(4000)
    };
    slow_down_loopback("4mbit");
    // The reader must not knock in a pause, since the writer's siw is still sending then.
    let patient = ferry_config {
        peer_timeout_ms: 600_000,
        ..config
    };
    let (writer, reader) = strangers(&raw_listener(SIW_ADDRESS, patient), Ferry::open(), config);
    (0..96).for_each(|number| writer.write(&numbered(0, number, 65536)).unwrap());
    assert_eq!(writer.fsync(), Ok(()));
    reader.read_numbered(0..96);
}

/// siw would break the connection. The READs and the WRITEs each take several times as long as a
/// knock waits, and the side that has the region sees none of them.
fn a_raw_siw_peer_that_sends_is_not_knocked_on() {
    const SIZE: usize = 65536;
    let config = timing_out(4000);
    slow_down_loopback("4mbit");
    let (a, b) = strangers(&raw_listener(SIW_ADDRESS, config), Ferry::open(), config);
    exchange(&a, &b);
    let (_, remote) = b.offer(SIZE, READ_WRITE);
    let (_, local) = a.offer(SIZE, FERRY_LOCAL_WRITE);
    a.perform(&[read_op(whole(&local), &remote); 24]);
    // With a region of its own, this side too has no time-out for TCP's buffer to outlast.
    let (_, local) = a.offer(SIZE, FERRY_REMOTE_READ);
    let doorbells = b.status().doorbells;
    a.perform(&[write_op(whole(&local), &remote); 24]);
    // TCP must still get something to send, or it would never find a dead link.
    b.status_when(|status| status.doorbells > doorbells);
    exchange(&a, &b);
}

fn an_unasked_raw_siw_peer_gets_its_time_to_answer() {
    const SIZE: usize = 65536;
    let config = timing_out(6000);
    let listener = raw_listener(SIW_ADDRESS, timing_out(600_000));
    let (a, b) = strangers(&listener, Ferry::open(), config);
    let ((_, local), (_, remote)) = (a.offer(SIZE, READ_WRITE), b.offer(SIZE, READ_WRITE));
    exchange(&a, &b);
    // For a whole time-out, only nudges go out.
    let doorbells = a.status().doorbells;
    a.status_when(|status| status.doorbells >= doorbells + 4);
    // The knock then waits behind this for longer than from one look at the link to the next.
    slow_down_loopback("300kbit");
    a.perform(&[write_op(whole(&local), &remote)]);
    assert_eq!(a.fsync(), Ok(()));
}

fn slow_and_idle_raw_peers_are_not_dead(provider: Provider) {
    let config = timing_out(3000);
    let listener = raw_listener(provider.ip(), config);
    let [idle, stalled] = [(); 2].map(|()| strangers(&listener, Ferry::open(), config));
    let count = most_unread(provider);
    stalled.0.write_numbered(0..count);
    sleep_ms(5000);
    assert_eq!(
        (idle.0.events(), idle.1.events()),
        (PollFlags::OUT, PollFlags::OUT)
    );
    exchange(&idle.0, &idle.1);
    stalled.1.read_numbered(0..count);
    assert_eq!(stalled.0.fsync(), Ok(()));
}

fn a_fixed_connection_is_probed_only_on_request() {
    let peer = WirePeer::new();
    let unprobed = peer.connection(WirePeer::request());
    assert_eq!(unprobed.status().config.peer_timeout_ms, 0);

    let request = from_ip(SPARE_ADDRESS, timing_out(400));
    let probed = Ferry::created(request);
    probed.connect(WirePeer::request()).unwrap();
    let knock = peer.next();
    assert_eq!(
        (knock.opcode, &knock.body[..16]),
        (WRITE_ONLY, &[0; 16][..])
    );
    assert_eq!(
        expect_failure(&probed, Errno::TIMEDOUT).cause,
        FERRY_CAUSE_SILENCE
    );
    assert_eq!(unprobed.status().state, FERRY_STATE_CONNECTED);

    for flags in [FERRY_UNRELIABLE, FERRY_RECEIVE_ONLY] {
        let file = Ferry::open();
        assert_eq!(
            file.create(ferry_create { flags, ..request }),
            Err(Errno::INVAL)
        );
        assert_eq!(file.status().refused_field, FERRY_FIELD_PEER_TIMEOUT);
    }
}

// SPDX-License-Identifier: GPL-2.0

//! What a closed connection has left to send, when its owner has set no limit.

use crate::fixture::*;

tests![
    lasts_while_the_reader_pauses on Stock,
    ends_when_the_peer_is_dead per Provider,
    ends_when_both_sides_have_closed on Both,
    gets_past_a_peer_that_answers_before_it_reads on Both,
    tells_a_peer_that_only_sends on Both,
    tells_only_a_peer_that_has_offered_it,
    fails_an_fsync_of_what_it_has_discarded per Provider,
    reaches_the_output_of_a_command_that_cannot_send on Stock,
    keeps_the_regions_that_it_sends_from,
    is_ended_by_its_owner_or_root_alone,
    shows_in_the_command on Stock,
    what_is_given_up_is_no_clean_end,
];

fn write_all(file: &Ferry, count: u32) {
    (0..count).for_each(|number| file.write(&numbered(0, number, UNPACKED)).unwrap());
}

/// Closes a writer whose reader has no room for the rest.
fn stalled(way: Way, config: ferry_config) -> Ferry {
    let (writer, reader) = way.pair_with(config);
    write_all(&writer, CAPACITY);
    reader.status_when(|status| status.unread_messages == DEPTH);
    reader
}

fn closed_ids(file: &Ferry) -> Vec<u64> {
    let closed = file
        .survey()
        .into_iter()
        .filter(|entry| entry.flags & FERRY_ENTRY_CLOSED != 0);
    closed.map(|entry| entry.id).collect()
}

fn lasts_while_the_reader_pauses() {
    // The pause is many time-outs long, so the reader has to show again and again that it lives.
    let config = ferry_config {
        peer_timeout_ms: 3000,
        ..LINGERING
    };
    let readers = Way::ALL.map(|way| stalled(way, config));
    assert_eq!(readers[0].status().config.linger_ms, 0);
    sleep_ms(12_000);
    for reader in &readers {
        reader.read_numbered(0..CAPACITY);
    }
    wait_until("the writers are gone", || {
        closed_ids(&readers[0]).is_empty()
    });
}

fn ends_when_the_peer_is_dead(provider: Provider) {
    let config = ferry_config {
        peer_timeout_ms: 4000,
        ..LINGERING
    };
    let cable = Cable::of(provider);
    let readers = [0, FERRY_RAW].map(|flags| {
        let listener = Ferry::listening(ferry_listen {
            flags,
            config,
            ..listen_on(cable.near_ip())
        });
        let request = ferry_dial {
            flags,
            config,
            ..dial_to(&listener)
        };
        let reader = cable.at_far_end(|| Ferry::dialing(request));
        write_all(&listener.accept_from(&reader), CAPACITY);
        reader
    });
    let observer = Ferry::open();
    assert_eq!(closed_ids(&observer).len(), readers.len());
    cable.silence();
    wait_until("the writers are gone", || closed_ids(&observer).is_empty());
}

fn ends_when_both_sides_have_closed() {
    for way in Way::ALL {
        let (a, b) = way.pair_with(LINGERING);
        for (writer, reader) in [(&a, &b), (&b, &a)] {
            write_all(writer, CAPACITY);
            reader.status_when(|status| status.unread_messages == DEPTH);
        }
    }
    assert!(module_becomes_unused());
}

fn gets_past_a_peer_that_answers_before_it_reads() {
    for way in Way::ALL {
        let echo = stalled(way, LINGERING);
        for number in 0..CAPACITY {
            echo.read_numbered(number..number + 1);
            // More than it has room for. They fail once the writer has delivered all and gone.
            for _ in 0..CAPACITY {
                echo.write(&[0; UNPACKED]).ok();
            }
        }
    }
}

fn tells_a_peer_that_only_sends() {
    for way in [Way::RxePaced, Way::SiwPaced, Way::SiwRaw] {
        let peer = stalled(way, LINGERING);
        let refusal = (0..4 * CAPACITY).find_map(|_| peer.write(&[0; UNPACKED]).err());
        assert_eq!(refusal, Some(Errno::PIPE));
        peer.read_numbered(0..CAPACITY);
    }
}

fn tells_only_a_peer_that_has_offered_it() {
    let listener = Ferry::listening(short_listen(RXE_ADDRESS, LINGERING, 0));
    for (feature, flags) in [(0, 0), (2, CLOSED)] {
        let mut offer = hello(PEER_MESSAGE, PEER_MESSAGE + 20, 1);
        offer[20] = feature;
        let (peer, ferry) = listener.pair(dial_by_hand(&listener, &offer));
        assert_eq!(peer.peers_data()[20], feature);
        // A listener keeps these until the first frame has come.
        (0..2).for_each(|_| ferry.write(&[7; 1000]).unwrap());
        drop(ferry);
        peer.write(&frame(0, [1, 0, 0], &[])).unwrap();
        assert_eq!(
            peer.read().unwrap(),
            frame(flags, [DEPTH, 0, 1], &[&[7; 1000]])
        );
    }
}

fn fails_an_fsync_of_what_it_has_discarded(provider: Provider) {
    let listener = Ferry::listening(short_listen(provider.ip(), LINGERING, 0));
    for (seen_before_closing, result) in [(1, Ok(())), (0, Err(Errno::PIPE))] {
        let mut offer = sound_hello();
        offer[20] = 2;
        let (peer, ferry) = listener.pair(dial_by_hand(&listener, &offer));
        peer.write(&frame(0, [PEER_CREDITS, 0, 0], &[])).unwrap();
        ferry.write(b"only").unwrap();
        peer.read().unwrap();
        for seen in [seen_before_closing, 1] {
            peer.write(&frame(CLOSED, [PEER_CREDITS, seen, 0], &[b"left"]))
                .unwrap();
            assert_eq!(ferry.read().unwrap(), b"left");
        }
        assert_eq!(
            (ferry.fsync(), ferry.write(b"more")),
            (result, Err(Errno::PIPE))
        );
    }
}

fn reaches_the_output_of_a_command_that_cannot_send() {
    const SIZE: usize = 1 << 20;
    let mut line = command(&format!("ferry listen {RXE_ADDRESS}:0 --depth 4"));
    let (server, at) = start_listener(line.stdin(std::fs::File::open("/dev/zero").unwrap()));
    let port = at.parse::<std::net::SocketAddr>().unwrap().port();
    let client = Ferry::open();
    let config = ferry_config {
        backlog: 1024,
        ..LINGERING
    };
    client
        .dial(ferry_dial {
            config,
            ..dial_at(address(RXE_ADDRESS, port))
        })
        .unwrap();
    // More than the pipe of its output holds.
    (0..SIZE / 4096).for_each(|_| client.write(&[b'x'; 4096]).unwrap());
    drop(client);
    let observer = Ferry::open();
    wait_until("the command has been told", || {
        let sent = || {
            observer
                .survey()
                .iter()
                .map(|entry| entry.sent_messages)
                .sum::<u64>()
        };
        let before = sent();
        sleep_ms(300);
        sent() == before
    });
    let ended = Ended::of(server);
    assert_eq!((ended.output.len(), ended.code), (SIZE, Some(1)));
}

fn keeps_the_regions_that_it_sends_from() {
    let pins = pinned_pages();
    let (writer, reader) = Way::RxePaced.pair_with(LINGERING);
    let regions = (0..CAPACITY)
        .map(|number| writer.register(Buffer::with(&numbered(0, number, UNPACKED)), 0));
    for region in regions.collect::<Vec<_>>() {
        let op = send_op(whole(&region)).flagged(FERRY_QUIET);
        assert_eq!(writer.submit(&[op]), Ok(1));
    }
    let sources = pinned_pages();
    writer.offer(1, FERRY_REMOTE_READ);
    writer.offer(1, FERRY_LOCAL_WRITE);
    drop(writer);
    assert_eq!(pinned_pages(), sources);
    reader.read_numbered(0..CAPACITY);
    wait_until("the pages are unpinned", || pinned_pages() == pins);
}

fn is_ended_by_its_owner_or_root_alone() {
    let_everybody_open();
    let readers = [(); 2].map(|()| as_user(NOBODY, || stalled(Way::Fixed, LINGERING)));
    let file = &readers[0];
    let [first, second] = closed_ids(file)[..] else {
        panic!("{:?}", file.survey())
    };
    assert_eq!(as_user(NOBODY - 1, || file.abort(first)), Err(Errno::NOENT));
    let elsewhere = Namespace::new().enter(Ferry::open);
    assert_eq!(elsewhere.abort(first), Err(Errno::NOENT));
    assert_eq!(file.abort(file.id()), Err(Errno::BUSY));
    assert_eq!(file.abort(u64::MAX), Err(Errno::NOENT));
    assert_eq!(closed_ids(file), [first, second]);

    assert_eq!(as_user(NOBODY, || file.abort(first)), Ok(()));
    wait_until("it is gone", || closed_ids(file) == [second]);
    assert_eq!(file.abort(second), Ok(()));
    wait_until("it is gone", || closed_ids(file).is_empty());
}

fn shows_in_the_command() {
    let reader = stalled(Way::RxePaced, LINGERING);
    let (id, unsent) = (closed_ids(&reader)[0], CAPACITY - DEPTH);
    let line = format!("draining: {unsent} sends wait for the peer; `ferry abort {id}`");
    wait_until("it is listed", || run("ferry stat").contains(&line));
    run(&format!("ferry abort {id}"));
    wait_until("it is gone", || closed_ids(&reader).is_empty());
    Ended::of(start(&format!("ferry abort {id}"))).failed_saying(&["has ended, or is not yours"]);
}

fn what_is_given_up_is_no_clean_end() {
    for way in [Way::RxePaced, Way::SiwPaced, Way::SiwRaw] {
        let reader = stalled(way, LINGERING);
        reader.abort(closed_ids(&reader)[0]).unwrap();
        wait_until("it is gone", || closed_ids(&reader).is_empty());
        reader.read_numbered(0..DEPTH);
        expect_failure(&reader, Errno::CONNRESET);
    }
}

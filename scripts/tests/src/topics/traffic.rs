// SPDX-License-Identifier: GPL-2.0

//! Many messages: all arrive, whole and in each sender's order.

use crate::fixture::*;

tests![
    four_threads_through_depth_4_to_a_slow_reader on Both,
    the_same_across_a_link_with_2_percent_loss on Both,
    a_burst_then_silence on Both,
    both_directions_at_depth_1,
];

const THREADS: u32 = 4;
const LARGEST: usize = 16384;

const TIGHT: ferry_config = ferry_config {
    max_message: LARGEST as u32,
    send_depth: 4,
    recv_depth: 16,
    backlog: 16,
    // On rxe a run seldom finds more than a completion or two.
    poll_budget: 2,
    ..SMALL
};

fn crowd_to_slow_reader(sender: &Ferry, receiver: &Ferry, total: u32) {
    let each = total / THREADS;
    thread::scope(|scope| {
        for stream in 0..THREADS {
            scope.spawn(move || {
                for number in 0..each {
                    let size = mixed_size(number * THREADS + stream, LARGEST);
                    sender.write(&numbered(stream, number, size)).unwrap();
                }
            });
        }
        receiver.read_streams(THREADS, each, |taken| {
            // Now and then the reader stalls until it has pushed all the way back.
            if taken % (total / 20) == 0 && total - taken > 100 {
                sender.status_when(|status| status.backlog == TIGHT.backlog);
                receiver.status_when(|status| status.receives_posted == 0);
            }
        });
    });
    sender.fsync().unwrap();

    let (sent, received) = (sender.status(), receiver.status());
    assert_eq!((sent.sent_messages, sent.failed_sends), (total.into(), 0));
    assert_eq!(
        (received.received_messages, received.unread_messages),
        (total.into(), 0)
    );
    assert_eq!(received.received_bytes, sent.sent_bytes);
    assert_eq!(sent.backlog_peak, TIGHT.backlog);
    assert!(
        sent.budget_reached + received.budget_reached > 0,
        "{sent:?} {received:?}"
    );
    assert!(
        (1..sent.sent_messages).contains(&sent.inline_sends),
        "{sent:?}"
    );
    assert!(sent.doorbells < sent.sent_messages, "no chain: {sent:?}");
}

fn four_threads_through_depth_4_to_a_slow_reader() {
    let (a, b) = pair_with(TIGHT);
    crowd_to_slow_reader(
        &a,
        &b,
        by_kernel(by_tier(20_000, 100_000), by_tier(2_000, 4_000)),
    );
}

fn the_same_across_a_link_with_2_percent_loss() {
    add_spare_link();
    let namespace = Namespace::at_far_end();
    let far = namespace.enter(|| Ferry::created(from_ip(FAR_ADDRESS, TIGHT)));
    let near = Ferry::created(from_ip(SPARE_ADDRESS, TIGHT));
    for (file, peer) in [(&near, &far), (&far, &near)] {
        // A shorter wait than the default, for the losses that only a timeout reveals.
        let request = ferry_connect {
            flags: FERRY_SET_ACK_TIMEOUT,
            ack_timeout: 15,
            ..towards(peer)
        };
        file.connect(request).unwrap();
    }
    run("tc qdisc add dev near root netem loss 2%");
    namespace.enter(|| run("tc qdisc add dev far root netem loss 2%"));

    crowd_to_slow_reader(&near, &far, if on_debug_kernel() { 600 } else { 4_000 });
    let drops = run_json("tc -s -j qdisc show dev near")[0]["drops"].as_u64();
    assert!(drops > Some(0), "nothing was lost");
}

/// The danger is a completion that lands between the last poll and the re-arming, and that
/// nothing comes after to shake loose.
fn a_burst_then_silence() {
    const ROOM: u32 = 130;
    for poll_budget in [1, 4, 64] {
        let (a, b) = pair_with(ferry_config {
            max_message: 64,
            send_depth: 16,
            recv_depth: ROOM,
            backlog: ROOM,
            poll_budget,
            ..SMALL
        });
        let bursts: Vec<u32> = match on_debug_kernel() {
            true => (1..=9).chain([15, 16, 17, 63, 64, 65]).collect(),
            false => (1..=66).chain([127, 128, 129]).collect(),
        };
        for burst in bursts {
            a.write_numbered(0..burst);
            a.fsync().unwrap();
            for number in 0..burst {
                // A status call, or a read that waits, would poll in the tasklet's place.
                b.wait_for(PollFlags::IN).unwrap();
                b.read_numbered(number..number + 1);
            }
        }
        assert!(poll_budget > 1 || b.status().budget_reached > 0);
    }
}

fn both_directions_at_depth_1() {
    let (a, b) = pair_with(ferry_config {
        send_depth: 1,
        recv_depth: 1,
        backlog: 1,
        poll_budget: 1,
        ..SMALL
    });
    thread::scope(|scope| {
        for file in [&a, &b] {
            scope.spawn(|| file.write_numbered(0..100));
            scope.spawn(|| file.read_numbered(0..100));
        }
    });
}

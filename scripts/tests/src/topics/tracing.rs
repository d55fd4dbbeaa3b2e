// SPDX-License-Identifier: GPL-2.0

//! The tracepoints.

use crate::fixture::*;

tests![
    a_raw_connection_from_start_to_failure on Stock,
    the_paced_wire_and_remote_operations on Stock,
    arrivals_leave_the_cq_while_nobody_reads on Stock,
];

fn a_raw_connection_from_start_to_failure() {
    let trace = Trace::start();
    let (a, b) = pair();
    let (sender, receiver) = (a.id(), b.id());
    a.write_numbered(0..1);
    a.fsync().unwrap();
    assert_eq!(trace.events("backlog", sender), [""; 0]);
    b.read_numbered(0..1);
    fill(&a);
    b.read_numbered(0..CAPACITY);
    a.fsync().unwrap();

    let each = |rest: &str| -> Vec<_> {
        (0..=CAPACITY)
            .map(|n| format!("sequence={n} count=1 {rest}"))
            .collect()
    };
    assert_eq!(trace.events("post", sender), each("opcode=SEND length=64"));
    let mut done = trace.events("send_done", sender);
    // A completion also stands for the unsignalled requests before it, and gives the latest first.
    done.sort_by_key(|event| (event.len(), event.clone()));
    assert_eq!(done, each("status=SUCCESS vendor_error=0x0"));
    assert_eq!(
        trace.events("receive_done", receiver),
        ["length=64 status=SUCCESS vendor_error=0x0"; CAPACITY as usize + 1]
    );
    let backlog = trace.events("backlog", sender);
    assert!(
        backlog.contains(&"waiting=4 in_flight=4 full=1".into()),
        "{backlog:?}"
    );

    let lonely = Ferry::created(on_rxe());
    let silent = Ferry::created(on_rxe());
    lonely.connect(impatient(towards(&silent))).unwrap();
    lonely.write(b"anybody?").unwrap();
    expect_failure(&lonely, Errno::TIMEDOUT);
    lonely.reset().unwrap();
    let id = lonely.id();
    assert_eq!(
        trace.events("send_done", id),
        ["sequence=0 count=1 status=RETRY_EXC_ERR vendor_error=0x0"]
    );
    let states = trace.events("state", id);
    // The flush of a receive may be seen before the send's failure.
    assert!(
        states[2].starts_with("from=connected to=flushing"),
        "{states:?}"
    );
    assert_eq!(
        [&states[..2], &states[states.len() - 3..]].concat(),
        [
            "from=idle to=connecting error=0",
            "from=connecting to=connected error=0",
            "from=flushing to=settling error=-110",
            "from=settling to=failed error=-110",
            "from=failed to=idle error=0",
        ]
    );
}

fn the_paced_wire_and_remote_operations() {
    let trace = Trace::start();
    let (a, b) = Provider::Rxe.paced_pair();
    let dialled = |entry: &ferry_survey_entry| entry.flags == FERRY_ENTRY_ASKED;
    let id = a.survey().into_iter().rfind(dialled).unwrap().id;
    let (_, region) = b.offer(4096, FERRY_REMOTE_WRITE);
    a.perform(&[write_op(copied(b"remote"), &region)]);
    a.write_numbered(0..1);
    b.read_numbered(0..1);

    let mut posts = trace.events("post", id);
    posts.retain(|event| !event.contains("count=0"));
    // The frame has a header of 16 bytes, and 4 for the message's length.
    let expected = [
        "sequence=0 count=1 opcode=WRITE length=6",
        "sequence=1 count=1 opcode=SEND length=84",
    ];
    assert_eq!(posts, expected);
    assert_eq!(
        trace.events("state", id),
        [
            "from=idle to=connecting error=0",
            "from=connecting to=connected error=0"
        ]
    );
}

/// Only the trace can show it, since a status call polls.
fn arrivals_leave_the_cq_while_nobody_reads() {
    const COUNT: usize = 100;
    let trace = Trace::start();
    let (a, b) = pair_with(ferry_config {
        recv_depth: 128,
        ..SMALL
    });
    let receiver = b.id();
    for numbers in [0..1, 1..COUNT as u32] {
        let total = numbers.end as usize;
        a.write_numbered(numbers);
        wait_until("they are taken from the CQ", || {
            trace.events("receive_done", receiver).len() == total
        });
    }
    let events = b.reap(FERRY_DONT_WAIT, 128, 128 * PAGE).unwrap();
    assert_eq!(events.len(), COUNT);
}

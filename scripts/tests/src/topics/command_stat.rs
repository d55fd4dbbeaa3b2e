// SPDX-License-Identifier: GPL-2.0

//! `ferry stat`, and the call behind it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use rustix::event::{poll, PollFd};
use serde_json::{json, Value};

use super::removal::delete_spare_device;
use crate::fixture::*;

tests![
    a_fixed_connection_shows_its_queues_and_its_psn on Stock,
    connections_by_address_show_both_ends per Provider on Stock,
    the_last_error_stays_until_close on Stock,
    who_sees_what on Stock,
    names_are_escaped on Stock,
    watching_gives_rates_until_the_reader_leaves on Stock,
    pages_and_bad_requests on Stock,
    listing_while_connections_and_devices_come_and_go on Both,
    rdma_resource_shows_ferry_as_the_owner on Stock,
];

const ENTRY_SIZE: usize = size_of::<ferry_survey_entry>();

/// What earlier tests closed may linger for a moment.
fn wait_until_nothing_is_listed() {
    let file = Ferry::open();
    wait_until("nothing is listed", || file.survey().is_empty());
}

pub fn stat() -> Vec<Value> {
    let report = run_json("ferry stat --json");
    report["connections"].as_array().unwrap().clone()
}

#[track_caller]
pub fn expect_fields(entry: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(entry.get(name), Some(value), "{name} in {entry:#}");
    }
}

#[track_caller]
pub fn expect_text(phrases: &[&str]) {
    let text = run("ferry stat");
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in\n{text}");
    }
}

fn a_fixed_connection_shows_its_queues_and_its_psn() {
    wait_until_nothing_is_listed();
    let (a, b) = pair();
    let (ours, theirs) = (a.endpoint(), b.endpoint());
    fill(&a);

    let report = run_json("ferry stat --json");
    let name = fs::read_to_string("/proc/self/comm").unwrap();
    expect_fields(
        &report["connections"][0],
        json!({
            "kind": "fixed", "state": "connected", "wire": "raw", "device": "rxe0", "port": 1,
            "owner": { "name": name.trim_end(), "uid": 0, "pid": std::process::id() },
            "peer": { "ip": RXE_ADDRESS, "port": null },
            "qpn": ours.qpn, "peer_qpn": theirs.qpn, "path_mtu": 4096,
            "send_depth": DEPTH, "sends_in_flight": DEPTH,
            "max_backlog": DEPTH, "backlog": DEPTH,
            "sent_messages": DEPTH, "sent_bytes": 64 * DEPTH, "last_error": null,
        }),
    );
    let expected_psn = (ours.send_psn + DEPTH) & 0xff_ffff;
    expect_fields(
        &report["connections"][1],
        json!({
            "expected_psn": expected_psn, "recv_depth": DEPTH, "receives_posted": 0,
            "received_messages": DEPTH, "received_bytes": 64 * DEPTH,
        }),
    );
    // The receiver has no buffer left, and says so again and again.
    wait_until("the port has counted a refusal", || {
        let port = &run_json("ferry stat --json")["ports"][0];
        port["device"] == "rxe0" && port["drops"]["send_rnr_err"].as_u64() > Some(0)
    });
    expect_text(&[
        &format!("expected PSN {expected_psn:#08x}"),
        "drops on rxe0/1: ",
    ]);

    b.read_numbered(0..CAPACITY);
    a.fsync().unwrap();
    let peak = a.status().backlog_peak;
    expect_text(&[&format!("backlog 0/4 (peak {peak})"), "sent 12 (768 B)"]);
}

fn connections_by_address_show_both_ends(provider: Provider) {
    wait_until_nothing_is_listed();
    let listener = provider.listener();
    let (client, server) = listener.pair(dial_to(&listener));
    exchange(&client, &server);

    let end = |file: &Ferry| json!({ "ip": provider.ip(), "port": file.addresses().local.port });
    let device = format!("{}0", provider.name());
    let [listening, dialled, accepted] = &stat()[..] else {
        panic!("{:#?}", stat());
    };
    expect_fields(
        listening,
        json!({
            "kind": "listener", "state": "listening", "device": device, "local": end(&listener),
            "peer": null, "queue_length": 128,
        }),
    );
    expect_fields(
        dialled,
        json!({
            "kind": "dialled", "wire": "paced", "device": device, "port": 1,
            "local": end(&client), "peer": end(&listener), "sent_messages": 1,
        }),
    );
    expect_fields(
        accepted,
        json!({ "kind": "accepted", "peer": end(&client) }),
    );
    match provider {
        Provider::Rxe => expect_fields(accepted, json!({ "peer_qpn": dialled["qpn"] })),
        Provider::Siw => expect_fields(accepted, json!({ "expected_psn": null })),
    }
}

fn the_last_error_stays_until_close() {
    wait_until_nothing_is_listed();
    let (fixed, silent) = (Ferry::created(on_rxe()), Ferry::created(on_rxe()));
    fixed.connect(impatient(towards(&silent))).unwrap();
    fixed.write(b"anybody?").unwrap();
    expect_failure(&fixed, Errno::TIMEDOUT);
    fixed.reset().unwrap();

    let objects = rdma_objects();
    let refused = Ferry::open();
    let dialled = refused.dial(dial_at(address(RXE_ADDRESS, 9)));
    assert_eq!(dialled, Err(Errno::CONNREFUSED));
    expect_rdma_objects(objects);

    let listed = stat();
    expect_fields(
        &listed[0],
        json!({ "state": "idle", "peer": null, "resets": 1 }),
    );
    expect_fields(
        &listed[0]["last_error"],
        json!({ "errno": libc::ETIMEDOUT }),
    );
    expect_fields(&listed[2], json!({ "state": "failed" }));
    expect_text(&[
        "last error: the peer does not answer",
        "last error: nobody is listening there",
    ]);
    drop((fixed, silent, refused));
    wait_until_nothing_is_listed();
}

fn who_sees_what() {
    wait_until_nothing_is_listed();
    let_everybody_open();
    add_spare_link();
    let elsewhere = Namespace::at_far_end();
    run(&insmod("ferry_echo"));
    let roots = Ferry::created(on_rxe());
    let _mine = as_user(NOBODY, || Provider::Rxe.listener());
    let _others = as_user(NOBODY - 1, || Ferry::created(on_rxe()));
    let far = elsewhere.enter(|| as_user(NOBODY, || Ferry::created(from_ip(FAR_ADDRESS, SMALL))));

    let users = |file: &Ferry| -> Vec<u32> {
        let of_program = |entry: &ferry_survey_entry| entry.flags & FERRY_ENTRY_KERNEL == 0;
        let entries = file.survey().into_iter();
        entries
            .map(|entry| {
                if of_program(&entry) {
                    entry.uid
                } else {
                    u32::MAX
                }
            })
            .collect()
    };
    let mut all = users(&roots);
    all.dedup();
    assert_eq!(all, [u32::MAX, 0, NOBODY, NOBODY - 1]);
    // Root's file gives its user no more than their own.
    assert_eq!(as_user(NOBODY, || users(&roots)), [NOBODY]);
    assert_eq!(as_user(NOBODY - 2, || users(&roots)), [0; 0]);
    assert_eq!(users(&far), [NOBODY]);
    assert_eq!(as_user(NOBODY - 1, || users(&far)), [0; 0]);
    assert_eq!(
        as_user(NOBODY, || far.survey())[0].device,
        device_name("far0")
    );
    expect_text(&["[ferry_echo]"]);

    let listed_by = |wrapper: &str| {
        let report = run_json(&format!("{wrapper} ferry stat --json"));
        let entries = report["connections"].as_array().unwrap().iter();
        entries
            .map(|entry| entry["owner"].clone())
            .collect::<Vec<_>>()
    };
    // It is the capability that counts, and only over this namespace.
    let without = listed_by("setpriv --bounding-set -net_admin");
    assert_eq!((without.len(), &without[0]["uid"]), (1, &json!(0)));
    let contained = listed_by("unshare --user --map-root-user --pid --fork");
    assert_eq!((contained.len(), &contained[0]["pid"]), (1, &Value::Null));
}

fn names_are_escaped() {
    const NAME: &str = "a b\n\x1b[2J\u{9b}\u{202e}";
    wait_until_nothing_is_listed();
    add_spare_link();
    fs::write("/proc/self/comm", NAME).unwrap();
    let _file = Ferry::created(on_spare());
    run("rdma dev set spare0 name x\x1b[1m`");

    let (text, json) = (run("ferry stat"), run("ferry stat --json"));
    let printable = |byte| matches!(byte, b' '..=b'~' | b'\n');
    assert!(
        text.bytes().chain(json.bytes()).all(printable),
        "{text:?} {json:?}"
    );
    expect_text(&[
        r"$'a\x20b\x0a\x1b\x5b2J\xc2\x9b\xe2\x80\xae' pid=",
        r"$'x\x1b\x5b1m\x60'/1",
    ]);
    let entry = &stat()[0];
    assert_eq!(
        json!([entry["owner"]["name"], entry["device"]]),
        json!([NAME, "x\x1b[1m`"])
    );
}

fn watching_gives_rates_until_the_reader_leaves() {
    wait_until_nothing_is_listed();
    let (a, b) = pair();
    let mut watcher = start("ferry stat --json --watch --interval 0.05");
    let lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    let mut receivers = lines.map(|line| {
        let report: Value = serde_json::from_str(&line.unwrap()).unwrap();
        report["connections"][1].clone()
    });
    assert_eq!(receivers.next().unwrap()["rates"], Value::Null);
    a.write_numbered(0..1);
    b.read_numbered(0..1);

    let rate = |entry: &Value, name: &str| entry["rates"][name].as_f64().unwrap();
    let busy = receivers
        .find(|entry| entry["received_messages"] == 1)
        .unwrap();
    let size = rate(&busy, "received_bytes") / rate(&busy, "received_messages");
    assert_eq!((size.round(), rate(&busy, "sent_messages")), (64.0, 0.0));
    assert_eq!(rate(&receivers.next().unwrap(), "received_messages"), 0.0);
    drop(receivers);
    Ended::of(watcher).succeeded();

    let text = run("ferry stat --watch --interval 0.01 --count 2");
    assert_eq!(text.matches("STATE").count(), 2, "{text}");
    assert_eq!(text.matches("sending 0/s (0 B/s)").count(), 2, "{text}");
}

fn pages_and_bad_requests() {
    wait_until_nothing_is_listed();
    // More than one page of the library's.
    let files: Vec<_> = (0..130)
        .map(|_| Ferry::listening(short_listen(RXE_ADDRESS, SMALL, 0)))
        .collect();
    let file = &files[0];
    let ids: Vec<_> = file.survey().iter().map(|entry| entry.id).collect();
    assert!(
        ids.len() == files.len() && ids.is_sorted_by(|a, b| a < b),
        "{ids:?}"
    );
    let from_library = ferry::survey(ferry::Detail::FromFerry).unwrap();
    assert!(from_library.iter().map(|entry| entry.id).eq(ids.clone()));

    // A newer program's longer entry is padded with zeros.
    let array = Memory::with(&[0xff; 2 * ENTRY_SIZE]);
    let good = survey_request(&array);
    let longer = ferry_survey {
        start: ids[7],
        entry_size: ENTRY_SIZE as u32 + 8,
        capacity: 1,
        ..good
    };
    assert_eq!(file.survey_page(longer), Ok(1));
    assert_eq!(ferry_survey_entry::from_bytes(&array.bytes()).id, ids[7]);
    assert_eq!(
        array.bytes()[ENTRY_SIZE..][..9],
        [0, 0, 0, 0, 0, 0, 0, 0, 0xff]
    );

    for (request, expected) in [
        (
            ferry_survey {
                capacity: 0,
                ..good
            },
            Ok(0),
        ),
        (
            ferry_survey {
                start: u64::MAX,
                ..good
            },
            Ok(0),
        ),
        (ferry_survey { flags: 8, ..good }, Err(Errno::OPNOTSUPP)),
        (ferry_survey { size: 31, ..good }, Err(Errno::BADMSG)),
        (
            ferry_survey {
                entry_size: std::mem::offset_of!(ferry_survey_entry, session) as u32 - 1,
                ..good
            },
            Err(Errno::BADMSG),
        ),
        (
            ferry_survey {
                capacity: FERRY_MAX_BATCH + 1,
                ..good
            },
            Err(Errno::RANGE),
        ),
        (ferry_survey { entries: 0, ..good }, Err(Errno::FAULT)),
    ] {
        assert_eq!(file.survey_page(request), expected, "{request:?}");
    }
}

fn listing_while_connections_and_devices_come_and_go() {
    wait_until_nothing_is_listed();
    add_spare_link();
    let (a, b) = pair_from(on_spare());
    let bystanders = pair();
    let steady = [a.id(), b.id(), bystanders.0.id(), bystanders.1.id()];

    // This one is stuck in its copy for the whole of the removal.
    let (memory, handler) = Memory::stalling();
    let request = ferry_survey {
        capacity: 1,
        ..survey_request(&memory)
    };
    let stalled = thread::spawn(move || Ferry::open().survey_page(request));
    poll(&mut [PollFd::new(&handler, PollFlags::IN)], None).unwrap();

    let (stop, rounds) = (shared(AtomicBool::new(false)), shared(AtomicU32::new(0)));
    let lister = thread::spawn(move || {
        let file = Ferry::open();
        while !stop.load(SeqCst) {
            let ids: Vec<_> = file.survey().iter().map(|entry| entry.id).collect();
            assert!(
                ids.starts_with(&steady) && ids.is_sorted_by(|a, b| a < b),
                "{ids:?}"
            );
            rounds.fetch_add(1, SeqCst);
            sleep_ms(1);
        }
    });
    wait_until("the listing has begun", || rounds.load(SeqCst) > 0);
    for _ in 0..by_kernel(10, 2) {
        let (fixed, paced) = (pair_from(on_spare()), pair_at(SPARE_ADDRESS, 0, SMALL));
        for (a, b) in [&fixed, &paced, &bystanders] {
            exchange(a, b);
        }
    }
    delete_spare_device();
    expect_failure(&a, Errno::NODEV);
    stop.store(true, SeqCst);
    lister.join().unwrap();

    let entry = a.survey()[0];
    let seen = (entry.state, entry.cause, entry.device);
    assert_eq!(
        seen,
        (
            FERRY_STATE_FAILED,
            FERRY_CAUSE_DEVICE_REMOVED,
            device_name("")
        )
    );
    assert!(!stalled.is_finished());
    drop(handler);
    assert_eq!(stalled.join().unwrap(), Ok(1));
}

fn rdma_resource_shows_ferry_as_the_owner() {
    let (client, _server) = Provider::Rxe.paced_pair();
    client.offer(4096, FERRY_REMOTE_READ);
    for kind in ["pd", "cq", "qp", "mr", "cm_id"] {
        let objects = run_json(&format!("rdma -j resource show {kind}"));
        let mut objects = objects.as_array().unwrap().iter();
        let ours = |object: &Value| object["ifname"] == "rxe0" && object["comm"] == "ferry";
        assert!(
            objects.any(ours),
            "{}",
            run(&format!("rdma -j resource show {kind}"))
        );
    }
}

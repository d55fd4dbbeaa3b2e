// SPDX-License-Identifier: GPL-2.0

//! One user at a limit, and another who must not notice.

use std::fs;

use crate::fixture::*;

tests![
    each_limit_stops_one_user_alone on Stock,
    connections_by_address_are_charged_to_the_cgroup per Provider on Stock,
];

const MIB: usize = 1 << 20;

fn large(recv_depth: u32) -> ferry_config {
    ferry_config {
        max_message: MIB as u32,
        send_depth: 1,
        backlog: 1,
        recv_depth,
        ..SMALL
    }
}

/// Takes more of something, and returns the file that holds it, or that was refused.
type Take = fn() -> (Ferry, Result<(), Errno>);

fn created(config: ferry_config) -> (Ferry, Result<(), Errno>) {
    let file = Ferry::open();
    let result = file.create(from_ip(RXE_ADDRESS, config));
    (file, result)
}

fn registered(size: usize) -> (Ferry, Result<(), Errno>) {
    let file = Ferry::created(on_rxe());
    let result = file.try_register(region_request(Buffer::zeroed(size), READ_WRITE));
    (file, result.map(drop))
}

/// The files can wait, and nothing is given back meanwhile: a refusal that waited would hang.
fn each_limit_stops_one_user_alone() {
    reload_module(
        "max_user_connections=8 max_user_buffer_mib=10 max_user_regions=3 max_user_pinned_mib=2",
    );
    let_everybody_open();
    let limits: [(ferry_field, usize, usize, Take); 4] = [
        (FERRY_FIELD_CONNECTIONS, 8, 6, || created(SMALL)),
        (FERRY_FIELD_BUFFER_BYTES, 10 * MIB, 2, || created(large(3))),
        (FERRY_FIELD_REGIONS, 3, 3, || registered(1)),
        (FERRY_FIELD_PINNED_BYTES, 2 * MIB, 2, || registered(MIB)),
    ];
    for ((field, limit, granted, take), user) in limits.into_iter().zip((1000..).step_by(2)) {
        let exhaust = || {
            let (a, b) = pair();
            let held = Vec::from_iter((0..granted).map(|_| take()));
            assert!(
                held.iter().all(|(_, result)| result.is_ok()),
                "field {field}"
            );
            let (file, result) = take();
            let status = file.status();
            let refusal = (
                result,
                status.refused_field,
                status.limit_owner,
                status.limit,
            );
            assert_eq!(
                refusal,
                (Err(Errno::DQUOT), field, FERRY_LIMIT_USER, limit as u64)
            );
            exchange(&a, &b);
            (a, b, held)
        };
        let (a, b, _held) = as_user(user, exhaust);
        as_user(user + 1, exhaust);
        exchange(&a, &b);
    }
}

/// A dial's buffers, and those that traffic adds, are allocated by a worker, and a shared pool's belong to no one connection.
fn connections_by_address_are_charged_to_the_cgroup(provider: Provider) {
    let group = format!("/sys/fs/cgroup/ferry-{}", provider.name());
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
    fs::create_dir_all(&group).unwrap();
    fs::write(format!("{group}/cgroup.procs"), "0").unwrap();
    let charged = || {
        let bytes = fs::read_to_string(format!("{group}/memory.current")).unwrap();
        bytes.trim().parse::<usize>().unwrap() / MIB
    };
    let start = charged();
    for flags in [0, FERRY_SHARED] {
        let listener = Ferry::listening(short_listen(provider.ip(), large(16), flags));
        let request = ferry_dial {
            config: large(16),
            ..dial_to(&listener)
        };
        let client = listener.caller(request).unwrap();
        let dialled = charged();
        let server = listener.accept_from(&client);
        let accepted = charged();
        assert!(
            dialled >= start + 5 && accepted >= dialled + 4,
            "{start}, {dialled}, {accepted} MiB"
        );
        // Messages that nobody reads make the worker add the rest.
        for number in 0..16 {
            server.write(&numbered(0, number, UNPACKED)).unwrap();
        }
        server.fsync().unwrap();
        let grown = charged() - (accepted - dialled);
        assert!(grown >= start + 16 + 3, "{start}, {grown} MiB");
        drop((listener, client, server));
        wait_until("the charge is gone", || charged() < start + 3);
    }
}

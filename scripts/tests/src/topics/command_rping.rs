// SPDX-License-Identifier: GPL-2.0

//! `ferry rping` against the unmodified `rping`.

use crate::fixture::*;

tests![
    as_client per Provider on Both,
    as_server per Provider on Both,
    a_text_that_is_too_large_for_the_server on Stock,
];

const SIZES: [usize; 2] = [64, 65535];

fn rounds() -> usize {
    by_kernel(100, 5)
}

/// It can exit with 0 after an early disconnect, so its lines are counted.
#[track_caller]
fn check_texts(printed: &str, prefix: &str, size: usize) {
    let texts = printed.lines().filter_map(|line| line.strip_prefix(prefix));
    let texts: Vec<_> = texts.collect();
    assert_eq!(texts.len(), rounds(), "{printed:.500}");
    for (round, text) in texts.into_iter().enumerate() {
        assert!(text.starts_with(&format!("rdma-ping-{round}: ")), "{text}");
        assert_eq!(text.len(), size - 1);
    }
}

fn as_client(provider: Provider) {
    let (ip, rounds) = (provider.ip(), rounds());
    for (size, port) in SIZES.into_iter().zip(7174..) {
        let server = start(&format!("rping -s -a {ip} -p {port} -S {size} -v -V"));
        let server = thread::spawn(|| Ended::of(server));
        wait_until("it listens", || {
            let handles = run("rdma resource show cm_id");
            let is_it = |line: &str| line.contains("LISTEN") && line.contains(&format!(":{port}"));
            handles.lines().any(is_it)
        });
        let line = format!("ferry rping --connect {ip}:{port} --size {size} --count {rounds}");
        assert_eq!(run(&line), format!("{rounds} rounds verified\n"));
        check_texts(&server.join().unwrap().output, "server ping data: ", size);
    }
}

/// The server, and rping's options for reaching it.
fn listening(provider: Provider, options: &str) -> (std::process::Child, String) {
    let ip = provider.ip();
    let line = format!("ferry rping --listen {ip}:0 {options}");
    let (server, address) = start_listener(&mut raw_server(provider, &line));
    (server, format!("-a {}", address.replace(':', " -p ")))
}

fn as_server(provider: Provider) {
    let rounds = rounds();
    for size in SIZES {
        let (server, place) = listening(provider, &format!("--count {rounds}"));
        let printed = run(&format!("rping -c {place} -S {size} -C {rounds} -v -V"));
        check_texts(&printed, "ping data: ", size);
        let ours = Ended::of(server).succeeded().output;
        assert_eq!(ours, format!("{rounds} rounds verified\n"));
    }
}

fn a_text_that_is_too_large_for_the_server() {
    let (server, place) = listening(Provider::Rxe, "--size 64");
    let mut client = start(&format!("rping -c {place} -S 65 -C 1 -V"));
    Ended::of(server).failed_saying(&["65", "--size"]);
    client.kill().unwrap();
    client.wait().unwrap();
}

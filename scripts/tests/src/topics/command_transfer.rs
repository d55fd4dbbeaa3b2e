// SPDX-License-Identifier: GPL-2.0

//! `ferry connect` into `ferry listen`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::{Child, Command};

use crate::fixture::*;

tests![
    files_of_each_size per Provider on Both,
    a_reader_that_stalls per Provider on Stock,
    both_ways_at_depth_2 per Provider on Stock long on Debug,
    whoever_is_left_after_a_kill_fails per Provider on Stock,
    an_output_that_fails_fails_both_ends per Provider on Stock,
    the_raw_wire per Provider on Stock,
    a_host_name on Stock,
    a_progress_line_on_a_terminal on Stock,
];

fn large() -> usize {
    by_kernel(64 << 20, 1 << 20)
}

/// Buffers of the default size take the debug kernel long to allocate.
fn default_sizes() -> &'static str {
    by_kernel("", "--depth 8")
}

fn listen(provider: Provider, options: &str) -> Command {
    command(&format!("ferry listen {}:0 {options}", provider.ip()))
}

fn connect(address: &str, options: &str) -> Command {
    command(&format!("ferry connect {address} {options}"))
}

/// An open file that holds `bytes`, and goes when it is closed.
pub fn file_with(bytes: &[u8]) -> File {
    fs::write("/tmp/input", bytes).unwrap();
    let file = File::open("/tmp/input").unwrap();
    fs::remove_file("/tmp/input").unwrap();
    file
}

/// Checks that the command writes exactly `expected`, says nothing and succeeds.
#[track_caller]
pub fn expect_output(child: Child, expected: &[u8]) {
    let ended = child.wait_with_output().unwrap();
    let errors = String::from_utf8_lossy(&ended.stderr);
    assert_eq!((ended.status.code(), &*errors), (Some(0), ""));
    assert_eq!(ended.stdout.len(), expected.len());
    assert!(ended.stdout == expected, "the copy differs");
}

fn transfer(provider: Provider, options: &str, there: &[u8], back: &[u8]) {
    let (server, at) = start_listener(listen(provider, options).stdin(file_with(back)));
    let client = connect(&at, options)
        .stdin(file_with(there))
        .spawn()
        .unwrap();
    thread::scope(|scope| {
        scope.spawn(|| expect_output(client, back));
        expect_output(server, there);
    });
}

fn files_of_each_size(provider: Provider) {
    for size in [0, 1, large()] {
        transfer(provider, default_sizes(), &pattern(1, size), b"");
    }
}

/// The stall is longer than the time in which a silent link must be noticed.
fn a_reader_that_stalls(provider: Provider) {
    let (data, options) = (pattern(2, large()), "--peer-timeout 2");
    let (server, at) = start_listener(listen(provider, options).stdin(file_with(b"")));
    let mut client = connect(&at, options)
        .stdin(file_with(&data))
        .spawn()
        .unwrap();
    sleep_ms(4500);
    let waits = client.try_wait().unwrap().is_none();
    assert!(waits, "{:#?}", Ended::of(client));
    expect_output(server, &data);
    expect_output(client, b"");
}

fn both_ways_at_depth_2(provider: Provider) {
    transfer(
        provider,
        "--depth 2",
        &pattern(3, large()),
        &pattern(4, large()),
    );
}

/// Each end is killed once while data streams, and once while the sender waits for input.
fn whoever_is_left_after_a_kill_fails(provider: Provider) {
    for (streaming, kill_sender) in [(true, true), (true, false), (false, true), (false, false)] {
        let (mut receiver, at) = start_listener(&mut listen(provider, "--recv-only --depth 4"));
        let mut sender = connect(&at, "--depth 4");
        if streaming {
            sender.stdin(File::open("/dev/zero").unwrap());
        }
        let mut sender = sender.spawn().unwrap();
        let mut input = sender.stdin.take();
        input
            .iter_mut()
            .for_each(|pipe| pipe.write_all(b"x").unwrap());
        receiver
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();

        let (mut victim, survivor) = if kill_sender {
            (sender, receiver)
        } else {
            (receiver, sender)
        };
        victim.kill().unwrap();
        victim.wait().unwrap();
        Ended::of(survivor).failed_saying(&["peer"]);
    }
}

fn an_output_that_fails_fails_both_ends(provider: Provider) {
    let full = File::create("/dev/full").unwrap();
    let (server, at) = start_listener(listen(provider, "--recv-only --depth 4").stdout(full));
    let client = connect(&at, "--depth 4")
        .stdin(file_with(b"x"))
        .spawn()
        .unwrap();
    Ended::of(server).failed_saying(&["standard output"]);
    Ended::of(client).failed_saying(&["peer"]);
}

fn the_raw_wire(provider: Provider) {
    let data = pattern(5, 100_000);
    let line = format!(
        "ferry listen {}:0 --echo --verbose --depth 4",
        provider.ip()
    );
    let (server, at) = start_listener(&mut raw_server(provider, &line));
    let client = connect(&at, "--raw --count 2 --depth 4")
        .stdin(file_with(&data))
        .spawn();
    expect_output(client.unwrap(), &data);
    let report = Ended::of(server).succeeded().errors;
    assert!(
        report.contains("raw wire") && report.contains("received 2 messages (100000 bytes)"),
        "{report}"
    );
}

fn a_host_name() {
    // The client must try both addresses, in whichever order it gets them.
    use_hosts_file(&format!(
        "{RXE_ADDRESS} both roce\n{SIW_ADDRESS} both iwarp\n"
    ));
    for (name, ip) in [("roce", RXE_ADDRESS), ("iwarp", SIW_ADDRESS)] {
        let (server, at) = start_listener(&mut command(&format!(
            "ferry listen {name}:0 --echo --depth 4"
        )));
        let port = at.strip_prefix(ip).unwrap();
        let client = connect(&format!("both{port}"), "--depth 4")
            .stdin(file_with(b"named"))
            .spawn();
        expect_output(client.unwrap(), b"named");
        expect_output(server, b"");
    }
    Ended::of(start("ferry connect neither:7471")).failed_saying(&["cannot resolve"]);
}

fn a_progress_line_on_a_terminal() {
    let (mut screen, terminal) = pseudo_terminal();
    let data = pattern(6, 3 << 10);
    let (server, at) = start_listener(&mut listen(Provider::Rxe, "--recv-only --depth 4"));
    let client = connect(&at, "--depth 4")
        .stdin(file_with(&data))
        .stderr(terminal.try_clone().unwrap())
        .env("TERM", "xterm")
        .spawn();
    expect_output(server, &data);
    expect_output(client.unwrap(), b"");
    let mut shown = [0; 4096];
    rustix::io::ioctl_fionbio(&screen, true).unwrap();
    let length = screen.read(&mut shown).unwrap();
    let shown = String::from_utf8_lossy(&shown[..length]);
    assert!(shown.contains("sent 3.0 KiB, received 0 B"), "{shown:?}");
}

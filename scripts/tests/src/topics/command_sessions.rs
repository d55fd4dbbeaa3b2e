// SPDX-License-Identifier: GPL-2.0

//! `ferry connect` into `ferry listen`, across failures of the link.

use std::io::{Read, Write};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::JoinHandle;

use rustix::event::{poll, PollFd};
use serde_json::{json, Value};

use super::command_stat::{expect_fields, expect_text, stat};
use super::command_transfer::{expect_output, file_with};
use crate::fixture::*;

tests![
    a_copy_outlives_a_second_of_outage per Provider on Stock,
    a_copy_outlives_its_path per Provider on Stock long on Debug,
    a_copy_outlives_a_minute_of_outage per Provider long on Stock,
    a_copy_outlives_the_device per Provider on Stock long on Debug,
    a_copy_goes_on_over_the_other_path per Provider on Stock,
    a_path_that_does_not_come_up_is_named on Stock,
    a_peer_that_has_restarted_is_named per Provider on Stock,
    the_outage_limit_is_named on Stock,
    an_outage_is_not_a_quiet_peer on Stock,
    a_server_and_its_clients_outlive_the_device on Stock,
    either_end_can_make_it_plain on Stock,
    the_port_is_free_when_the_listener_has_exited per Provider on Stock,
];

/// A session whose silent path is given up soon.
const ALERT: &str = "--peer-timeout 2 --outage 600";
const CHUNK: usize = 50_000;
/// More chunks than both ends, their windows and their pipes can hold.
const PLENTY: u64 = 10 + (1 << 20) / CHUNK as u64;
const SMALL_WINDOW: &str = "--window 256k --depth 8";

fn listen(arguments: &str) -> (Child, String) {
    start_listener(command(&format!("ferry listen {arguments}")).stdin(Stdio::null()))
}

/// Reads standard error up to the first line that has `phrase`, and returns that.
#[track_caller]
fn await_note(child: &mut Child, phrase: &str) -> String {
    let mut said = String::new();
    loop {
        let has_news = becomes_true(|| {
            let mut files = [PollFd::new(child.stderr.as_ref().unwrap(), PollFlags::IN)];
            poll(&mut files, Some(&Default::default())) == Ok(1)
        });
        assert!(has_news, "no {phrase:?} has come after\n{said}");
        let line = next_error_line(child);
        assert!(!line.is_empty(), "it ended with no {phrase:?} in\n{said}");
        if line.contains(phrase) {
            return line;
        }
        said += &line;
    }
}

/// The sessions of this namespace that are of that kind.
fn sessions(kind: &str) -> Vec<Value> {
    let mut entries = stat();
    entries.retain(|entry| entry["session"].is_object() && entry["kind"] == kind);
    entries
}

/// Reads to the end, and returns the count of whole chunks.
fn check_chunks(mut output: impl Read, arrived: &AtomicU64) -> u64 {
    loop {
        let (number, mut chunk) = (arrived.load(SeqCst), Vec::new());
        let mut next = (&mut output).take(CHUNK as u64);
        next.read_to_end(&mut chunk).unwrap();
        assert!(pattern(number, CHUNK).starts_with(&chunk), "chunk {number}");
        if chunk.len() < CHUNK {
            return number;
        }
        arrived.fetch_add(1, SeqCst);
    }
}

/// A transfer that flows until it is told to end, and whose every byte is checked.
struct Transfer {
    receiver: Child,
    sender: Child,
    at: String,
    /// Each returns its count of whole chunks.
    threads: [JoinHandle<u64>; 2],
    arrived: &'static AtomicU64,
    should_end: &'static AtomicBool,
}

impl Transfer {
    fn over(cable: &Cable, options: &str) -> Self {
        let listener = listen(&format!("{}:0 {options} {SMALL_WINDOW}", cable.near_ip()));
        cable.at_far_end(|| Self::to(listener, options))
    }

    fn to((mut receiver, at): (Child, String), options: &str) -> Self {
        let mut sender = start(&format!("ferry connect {at} {options} {SMALL_WINDOW}"));
        let (mut input, output) = (
            sender.stdin.take().unwrap(),
            receiver.stdout.take().unwrap(),
        );
        let (arrived, should_end) = (shared(AtomicU64::new(0)), shared(AtomicBool::new(false)));
        let feed = move || {
            let mut write = |number| input.write_all(&pattern(number, CHUNK)).is_ok();
            let written = (0..).take_while(|&number| !should_end.load(SeqCst) && write(number));
            written.count() as u64
        };
        let check = move || check_chunks(output, arrived);
        let copy = Self {
            threads: [thread::spawn(feed), thread::spawn(check)],
            receiver,
            sender,
            at,
            arrived,
            should_end,
        };
        copy.await_progress();
        copy
    }

    #[track_caller]
    fn await_progress(&self) {
        let goal = self.arrived.load(SeqCst) + PLENTY;
        wait_until("the data flows", || self.arrived.load(SeqCst) >= goal);
    }

    #[track_caller]
    fn both_say(&mut self, phrase: &str) {
        await_note(&mut self.sender, phrase);
        await_note(&mut self.receiver, phrase);
    }

    #[track_caller]
    fn succeeds(self) {
        self.await_progress();
        self.should_end.store(true, SeqCst);
        let [written, read] = self.threads.map(|thread| thread.join().unwrap());
        Ended::of(self.sender).succeeded();
        Ended::of(self.receiver).succeeded();
        assert_eq!(written, read);
    }
}

fn across_an_outage(provider: Provider, seconds: u64) -> Transfer {
    let cable = shared(Cable::of(provider));
    let copy = Transfer::over(cable, "");
    cable.silence();
    sleep_ms(seconds * 1000);
    cable.restore();
    copy
}

fn a_copy_outlives_a_second_of_outage(provider: Provider) {
    across_an_outage(provider, 1).succeeds();
}

fn a_copy_outlives_a_minute_of_outage(provider: Provider) {
    let mut copy = across_an_outage(provider, 60);
    copy.both_say("the link is lost, and has 600 s to come back");
    copy.both_say("the link is back");
    copy.succeeds();
}

fn a_copy_outlives_its_path(provider: Provider) {
    let cable = Cable::of(provider);
    let mut copy = Transfer::over(&cable, ALERT);
    cable.silence();
    copy.both_say("the link is lost");

    let accepted = &sessions("accepted")[0];
    expect_fields(
        accepted,
        json!({ "state": "reconnecting", "wire": "session" }),
    );
    expect_fields(
        &accepted["session"]["paths"][0],
        json!({ "index": 0, "up": false }),
    );
    expect_text(&["reconnecting", "down for", "path 0 down", "last error"]);

    cable.restore();
    copy.both_say("the link is back");
    copy.succeeds();
}

fn a_copy_outlives_the_device(provider: Provider) {
    // On rxe each end has a device of its own.
    let cable = Cable::of(provider);
    if provider == Provider::Siw {
        provider.add_spare_link();
    }
    for ip in [SPARE_ADDRESS, "0.0.0.0"] {
        let (listener, at) = listen(&format!("{ip}:0 {ALERT} {SMALL_WINDOW}"));
        let at = at.replace(ip, SPARE_ADDRESS);
        let mut copy = cable.at_far_end(|| Transfer::to((listener, at), ALERT));
        run("rdma link delete spare0");
        copy.both_say("the link is lost");
        provider.add_device("near", SPARE_ADDRESS);
        copy.both_say("the link is back");
        if provider == Provider::Rxe && ip == SPARE_ADDRESS {
            copy.await_progress();
            cable.at_far_end(|| run("rdma link delete far0"));
            await_note(&mut copy.sender, "the link is lost");
            cable.at_far_end(|| add_rxe("far0", "far", FAR_ADDRESS));
            await_note(&mut copy.sender, "the link is back");
        }
        copy.succeeds();
    }
}

/// The first path is the provider's, and is cut. The other provider has the second.
fn a_copy_goes_on_over_the_other_path(provider: Provider) {
    let cable = Cable::of(Provider::Siw);
    let (first, second) = match provider {
        Provider::Rxe => {
            add_spare_link();
            (SPARE_ADDRESS, SIW_ADDRESS)
        }
        Provider::Siw => (SIW_ADDRESS, RXE_ADDRESS),
    };
    let listener = listen(&format!("{first}:0 --path {second} {SMALL_WINDOW}"));
    let mut copy = Transfer::to(listener, &format!("--path {second}@{second}"));
    let paths = || sessions("dialled")[0]["session"]["paths"].clone();
    wait_until("the second path has carried data", || {
        let id = &paths()[1]["connection"];
        let carries =
            |entry: &Value| entry["id"] == *id && entry["sent_bytes"].as_u64() > Some(1 << 16);
        stat().iter().any(carries)
    });

    match provider {
        Provider::Rxe => drop(run("rdma link delete spare0")),
        Provider::Siw => cable.silence(),
    }
    await_note(&mut copy.sender, &format!("path 0 to {first} is lost"));
    copy.await_progress();
    let (paths, port) = (
        paths(),
        copy.at.parse::<std::net::SocketAddr>().unwrap().port(),
    );
    expect_fields(
        &paths[0],
        json!({ "up": false, "peer": { "ip": first, "port": port } }),
    );
    expect_fields(
        &paths[1],
        json!({ "up": true, "peer": { "ip": second, "port": port } }),
    );
    expect_text(&["path 0 down", "path 1 up", "path of session"]);

    match provider {
        Provider::Rxe => add_spare_device(),
        Provider::Siw => cable.restore(),
    }
    await_note(&mut copy.sender, &format!("path 0 to {first} is back"));
    copy.succeeds();
}

fn a_path_that_does_not_come_up_is_named() {
    let listener = listen(&format!("{RXE_ADDRESS}:0 {SMALL_WINDOW}"));
    let mut copy = Transfer::to(listener, &format!("--path {SIW_ADDRESS}"));
    let note = await_note(&mut copy.sender, "does not come up");
    assert!(
        note.contains(SIW_ADDRESS) && note.contains("nobody is listening"),
        "{note}"
    );
    copy.succeeds();

    let eight = [SIW_ADDRESS; 8].join(",");
    let line = format!("ferry connect {RXE_ADDRESS}:7471 --path {eight}");
    Ended::of(start(&line)).failed_saying(&["--path", "the limit is 7"]);
    let line = format!("ferry listen {RXE_ADDRESS}:0 --path 192.0.2.99");
    Ended::of(start(&line)).failed_saying(&["192.0.2.99", "no RDMA device"]);
}

/// The listener's host loses its memory of the session while the link is down.
fn a_peer_that_has_restarted_is_named(provider: Provider) {
    let cable = Cable::of(provider);
    let line = format!("ferry listen {}:0 {ALERT} {SMALL_WINDOW}", cable.near_ip());
    let listener = start_listener(&mut command(&line));
    let mut copy = cable.at_far_end(|| Transfer::to(listener, ALERT));
    cable.silence();
    copy.both_say("the link is lost");
    // A closed session stays only while it has something to deliver.
    feed(&mut copy.receiver, b"undelivered");
    wait_until("it has taken that", || {
        sessions("accepted")[0]["session"]["unconfirmed_messages"] == 1
    });
    copy.receiver.kill().unwrap();
    copy.receiver.wait().unwrap();

    let id = sessions("accepted")[0]["id"].clone();
    let cure = format!("`ferry abort {id}`");
    expect_text(&["reconnecting,closed", &cure]);
    let (mut successor, _) = listen(&copy.at);
    run(&format!("ferry abort {id}"));
    wait_until("it has ended", || sessions("accepted").is_empty());

    cable.restore();
    Ended::of(copy.sender).failed_saying(&["forgotten the session", "bytes) were not"]);
    successor.kill().unwrap();
    assert_eq!(Ended::of(successor).output, "");
}

fn the_outage_limit_is_named() {
    let cable = Cable::of(Provider::Rxe);
    let copy = Transfer::over(&cable, "--peer-timeout 2 --outage 1.5");
    cable.silence();
    let limit = "did not come back within the outage limit of 1.5 s";
    Ended::of(copy.receiver).failed_saying(&[limit]);
    let sender = Ended::of(copy.sender);

    let (_, counts) = sender
        .errors
        .split_once("the first ")
        .expect(&sender.errors);
    let mut bytes = counts
        .split('(')
        .filter_map(|part| part.split_once(" bytes)"));
    let [confirmed, unconfirmed] =
        [(); 2].map(|()| bytes.next().unwrap().0.parse::<u64>().unwrap());
    let [_, read] = copy.threads.map(|thread| thread.join().unwrap());
    // What was confirmed has come out, and nothing has that was not at least accepted.
    let chunks = confirmed / CHUNK as u64..=(confirmed + unconfirmed) / CHUNK as u64;
    assert!(
        unconfirmed > 0 && chunks.contains(&read),
        "{read} and {sender:#?}"
    );
    sender.failed_saying(&[limit]);
}

/// Has a first byte come through, and then "rest" and the end wait for 5 s with no device.
fn write_across_a_removal(mut input: impl Write, receiver: &mut Child) {
    input.write_all(b"a").unwrap();
    let output = receiver.stdout.as_mut().unwrap();
    output.read_exact(&mut [0]).unwrap();
    run("rdma link delete spare0");
    input.write_all(b"rest").unwrap();
    drop(input);
    sleep_ms(5000);
    add_spare_device();
}

fn an_outage_is_not_a_quiet_peer() {
    add_spare_link();
    let (mut sender, at) = start_listener(&mut command(&format!("ferry listen {SPARE_ADDRESS}:0")));
    let mut receiver = start(&format!("ferry connect {at} --quit-after 4 --recv-only"));
    write_across_a_removal(sender.stdin.take().unwrap(), &mut receiver);
    assert_eq!(Ended::of(receiver).succeeded().output, "rest");
    Ended::of(sender).succeeded();
}

/// The device is away for longer than the server waits for a quiet client.
fn a_server_and_its_clients_outlive_the_device() {
    add_spare_link();
    let (mut server, at) = listen(&format!("{SPARE_ADDRESS}:0 --keep --echo --quit-after 4"));
    let mut client = start(&format!("ferry connect {at}"));
    write_across_a_removal(client.stdin.take().unwrap(), &mut client);
    await_note(&mut server, "device has gone");
    assert_eq!(Ended::of(client).succeeded().output, "rest");

    let mut later = command(&format!("ferry connect {at}"));
    expect_output(later.stdin(file_with(b"new")).spawn().unwrap(), b"new");
    server.kill().unwrap();
    server.wait().unwrap();
}

fn either_end_can_make_it_plain() {
    let path = &format!("--path {SIW_ADDRESS}")[..];
    for (listens, connects, is_session) in [
        ("", "", true),
        ("--no-session", path, false),
        (path, "--no-session", false),
        ("--shared", "", false),
        ("--size 255", "", false),
        ("--size 256", "--size 1M", true),
        ("", "--peer-timeout 20", false),
    ] {
        let (server, at) = listen(&format!("{RXE_ADDRESS}:0 --verbose --depth 4 {listens}"));
        let mut client = start(&format!(
            "ferry connect {at} --verbose --depth 4 {connects}"
        ));
        feed(&mut client, b"data");
        let [client, server] = [client, server].map(|end| Ended::of(end).succeeded());
        assert_eq!(server.output, "data");
        for (end, options) in [(server, listens), (client, connects)] {
            let says = |phrase| end.errors.contains(phrase);
            assert_eq!(
                (says(": session on the paced wire"), says(": paced wire")),
                (is_session, !is_session),
                "{listens} and {connects}: {end:#?}"
            );
            assert_eq!(
                says("takes no session, so --path"),
                options == path,
                "{end:#?}"
            );
        }
    }
}

fn the_port_is_free_when_the_listener_has_exited(provider: Provider) {
    let mut at = format!("{}:0", provider.ip());
    for round in 0..4 {
        let server;
        (server, at) = listen(&format!("{at} --depth 4"));
        let mut client = command(&format!("ferry connect {at} --depth 4"));
        let data = pattern(round, 1000);
        let client = client.stdin(file_with(&data)).spawn().unwrap();
        expect_output(server, &data);
        // With no time for a program to start.
        drop(ferry::Listener::bind(&at).unwrap());
        expect_output(client, b"");
    }

    // So it is after a kill.
    let mut copy = Transfer::to(listen(&at), "");
    copy.receiver.kill().unwrap();
    copy.receiver.wait().unwrap();
    let (mut successor, _) = listen(&at);
    Ended::of(copy.sender).failed_saying(&["peer"]);
    successor.kill().unwrap();
    successor.wait().unwrap();
}

// SPDX-License-Identifier: GPL-2.0

//! Programs on io_uring: the liburing sample, and fio.

use std::fs;
use std::os::fd::AsFd;
use std::process::Child;

use serde_json::Value;

use crate::fixture::*;

tests![
    the_sample_needs_no_worker per Provider on Stock,
    with_sqpoll_the_sample_makes_no_call on Stock,
    the_sample_notices_a_wrong_message on Stock,
    fio_verifies_what_fio_writes per Provider on Stock,
];

/// Every request that io_uring gives to a worker, in any process.
fn trace_workers() -> Trace {
    Trace::of("io_uring/io_uring_queue_async_work", "0")
}

fn count(trace: &Trace) -> usize {
    let text = trace.text();
    text.lines().filter(|line| !line.starts_with('#')).count()
}

fn start_receiver(provider: Provider, words: &str) -> (Child, String) {
    let line = format!("uring_stream receive {} 0 {words}", provider.ip());
    let (receiver, at) = start_listener(&mut command(&line));
    (receiver, at.replace(':', " "))
}

fn stream(provider: Provider, words: &str, wire: &str) {
    let (receiver, at) = start_receiver(provider, words);
    run(&format!("uring_stream send {at} {words} {wire}"));
    Ended::of(receiver).succeeded();
}

fn the_sample_needs_no_worker(provider: Provider) {
    let trace = trace_workers();
    stream(provider, "5000", "");
    stream(provider, "1000 sqpoll", "");
    // Raw iWARP has no back-pressure.
    if provider == Provider::Rxe {
        stream(provider, "2000", "raw");
    }
    assert_eq!(count(&trace), 0, "{}", trace.text());
}

/// Each end may have to wake its polling thread at the start, and after a second with no work.
fn with_sqpoll_the_sample_makes_no_call() {
    let filter = format!("id == {}", libc::SYS_io_uring_enter);
    let trace = Trace::of("raw_syscalls/sys_enter", &filter);
    stream(Provider::Rxe, "3200 sqpoll", "");
    let calls = count(&trace);
    assert!(calls < 10, "{}", trace.text());
    stream(Provider::Rxe, "3200", "");
    assert!(count(&trace) >= calls + 100);
}

fn the_sample_notices_a_wrong_message() {
    let (receiver, at) = start_receiver(Provider::Rxe, "1");
    let (ip, port) = at.split_once(' ').unwrap();
    let sender = Ferry::dialing(dial_at(address(ip, port.parse().unwrap())));
    sender.write(&[1; 64]).unwrap();
    Ended::of(receiver).failed_saying(&["message 0 is wrong"]);
}

const BLOCKS: u64 = 400;

/// To open `/proc/self/fd/N` would give fio a new file with no connection. Its `-` is a `dup` of the
/// standard input or output.
fn start_fio(file: &Ferry, direction: &str, options: &str) -> Child {
    let mut fio = command(&format!(
        "fio --output={direction}.json --output-format=json --name=ferry --filename=- \
         --ioengine=io_uring --fixedbufs --registerfiles --bs=4k --size={} --rw={direction} \
         --verify_state_save=0 {options}",
        BLOCKS * 4096
    ));
    let file = file.as_fd().try_clone_to_owned().unwrap();
    match direction {
        "read" => fio.stdin(file),
        _ => fio.stdout(file).arg("--do_verify=0"),
    };
    fio.spawn().unwrap()
}

fn fio_verifies_what_fio_writes(provider: Provider) {
    enter_scratch_directory();
    // fio takes `-` for a pipe, which it refuses for want of a size, unless that name shows otherwise.
    std::os::unix::fs::symlink("/dev/ferry", "-").unwrap();
    let (trace, (a, b)) = (trace_workers(), provider.paced_pair());
    // A checksum's header has the block's place, so it needs the order that a depth of 1 keeps.
    let (ordered, deep) = (
        "--iodepth=1 --verify=crc32c",
        "--iodepth=32 --verify=pattern --verify_pattern=0x0123456789abcdef",
    );
    for options in [ordered, &format!("{deep} --sqthread_poll=1")] {
        let ends = [(&b, "read"), (&a, "write")];
        for (fio, direction) in ends.map(|(file, to)| (start_fio(file, to, options), to)) {
            let ended = Ended::of(fio);
            let report = fs::read_to_string(format!("{direction}.json")).unwrap();
            assert_eq!(ended.code, Some(0), "{options}: {ended:?} {report:.2000}");
            let report: Value = serde_json::from_str(&report).expect(&report);
            assert_eq!(report["jobs"][0][direction]["total_ios"], BLOCKS);
        }
    }
    assert_eq!(b.status().received_messages, 2 * BLOCKS);
    assert_eq!(count(&trace), 0, "{}", trace.text());

    // The reader does look at the bytes.
    let fio = start_fio(&b, "read", &format!("{ordered} --verify_fatal=1"));
    a.write(&pattern(1, 4096)).unwrap();
    Ended::of(fio).failed_saying(&["verify"]);
}

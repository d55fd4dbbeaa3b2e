// SPDX-License-Identifier: GPL-2.0

//! The echo server in `samples/modules`.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::command_transfer::{expect_output, file_with};
use super::removal::delete_spare_device;
use crate::fixture::*;

tests![
    it_is_short_and_safe on Stock,
    the_command_gets_its_data_back per Provider on Both,
    a_client_that_does_not_read_is_held_back per Provider on Stock,
    unloading_under_traffic per Provider on Both,
    deleting_the_device_under_traffic per Provider on Both,
];

const PORT: u16 = 7;

fn load() {
    run("insmod /job/modules/ferry_echo.ko");
}

#[track_caller]
fn client_at(ip: &str) -> &'static Ferry {
    let file = Ferry::open();
    file.dial(dial_at(address(ip, PORT))).expect("dial");
    shared(file)
}

/// Runs `cut` while messages go there and back, and returns how the writer and the reader ended.
fn cut_traffic(file: &Ferry, cut: impl FnOnce()) -> [Errno; 2] {
    let echoed = AtomicU32::new(0);
    let write = |n| file.write(&numbered(0, n, mixed_size(n, UNPACKED))).err();
    let read = |n| match file.read() {
        Ok(message) => {
            assert_eq!(verify(&message), (0, n));
            echoed.store(n, SeqCst);
            None
        }
        Err(errno) => Some(errno),
    };
    thread::scope(|scope| {
        let writer = scope.spawn(|| (0..).find_map(write));
        let reader = scope.spawn(|| (0..).find_map(read));
        wait_until("messages come back", || echoed.load(SeqCst) > 50);
        cut();
        [writer, reader].map(|thread| thread.join().unwrap().unwrap())
    })
}

fn it_is_short_and_safe() {
    let source = std::fs::read_to_string("/src/samples/modules/ferry_echo.rs").unwrap();
    assert!(source.lines().count() < 100);
    assert_is_whole_and_safe(&source);
}

fn the_command_gets_its_data_back(provider: Provider) {
    load();
    let objects = rdma_objects();
    let sizes = by_kernel(&[0, 1, 16 << 20][..], &[300_000]);
    for &size in sizes {
        let bytes = pattern(1, size);
        let mut connect = command(&format!("ferry connect {}:{PORT} --depth 8", provider.ip()));
        expect_output(connect.stdin(file_with(&bytes)).spawn().unwrap(), &bytes);
    }
    expect_rdma_objects(objects);
}

/// Small messages, so that many share a receive buffer. The end must come after the last.
fn a_client_that_does_not_read_is_held_back(provider: Provider) {
    load();
    let file = client_at(provider.ip());
    file.set_nonblocking(true);
    let mut written = 0;
    let mut fill = || {
        let before = written;
        let errno = loop {
            match file.write(&numbered(0, written, 64)) {
                Ok(_) => written += 1,
                Err(errno) => break errno,
            }
        };
        assert_eq!(errno, Errno::AGAIN);
        written - before
    };
    wait_until("the server takes no more", || {
        sleep_ms(100);
        fill() == 0
    });
    file.set_nonblocking(false);
    let ending = Blocked::on(|| file.shutdown(FERRY_UNTIL_READ));
    file.read_numbered(0..written);
    file.read_end();
    assert_eq!(ending.result(), Ok(()));
}

fn unloading_under_traffic(provider: Provider) {
    let objects = rdma_objects();
    load();
    let file = client_at(provider.ip());
    let [writer, reader] = cut_traffic(file, || drop(run("rmmod ferry_echo")));
    assert_eq!(reader, Errno::CONNRESET, "{:?}", file.status());
    // The first comes while the server still has answers to send.
    assert!(matches!(writer, Errno::PIPE | Errno::CONNRESET), "{writer}");
    let late = Ferry::open().dial(dial_at(address(provider.ip(), PORT)));
    assert_eq!(late, Err(Errno::CONNREFUSED));
    expect_rdma_objects(objects);
}

fn deleting_the_device_under_traffic(provider: Provider) {
    load();
    let objects = rdma_objects();
    provider.add_spare_link();
    for errno in cut_traffic(client_at(SPARE_ADDRESS), delete_spare_device) {
        assert!(matches!(errno, Errno::NODEV | Errno::CONNRESET), "{errno}");
    }
    expect_rdma_objects(objects);

    provider.add_device("near", SPARE_ADDRESS);
    let file = client_at(SPARE_ADDRESS);
    file.write_numbered(0..1);
    file.read_numbered(0..1);
}

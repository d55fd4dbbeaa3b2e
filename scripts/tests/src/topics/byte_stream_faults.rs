// SPDX-License-Identifier: GPL-2.0

//! A byte stream with bad pages, short of memory, and while its device or its process goes.

use std::os::fd::AsFd;

use rustix::io::{ioctl_fionread, Result};
use rustix::pipe::{pipe, splice, SpliceFlags};

use super::byte_stream::{await_bytes, read_exactly, MESSAGE, STREAM, TOO_MUCH};
use super::command_transfer::file_with;
use super::removal::{delete_spare_device, read_while_the_device_goes};
use crate::fixture::*;

tests![
    a_bad_page_loses_and_repeats_nothing on Both,
    each_allocation_fails per Provider long on Debug,
    each_verb_fails long on Debug,
    the_device_goes_in_mid_transfer per Provider on Both,
    the_device_goes_in_mid_copy on Both,
    a_process_is_killed_in_mid_transfer per Provider on Both,
];

fn a_bad_page_loses_and_repeats_nothing() {
    let data = pattern(1, 3 * MESSAGE);
    for way in [Way::Fixed, Way::SiwPaced] {
        let (a, b) = way.pair_with(STREAM);
        for good in [0, 100, MESSAGE, MESSAGE + 100, 3 * MESSAGE - 1] {
            // Whole messages leave, up to the one with the fault.
            let whole = good / MESSAGE * MESSAGE;
            let written = a.write_from(&Memory::cut_short(&data, good));
            assert_eq!(written, (whole > 0).then_some(whole).ok_or(Errno::FAULT));
            a.write(&data[whole..]).unwrap();
            await_bytes(&b, data.len());

            let room = Memory::cut_short(&[0; 3 * MESSAGE], good);
            let count = b.read_into(&room);
            assert_eq!(count, (good > 0).then_some(good).ok_or(Errno::FAULT));
            let taken = Buffer {
                address: room.address() as u64,
                size: good,
            };
            assert!([taken.bytes(), b.read().unwrap()].concat() == data);
        }
    }
}

/// What a call reports is what it has moved, whichever allocation fails.
fn each_allocation_fails(provider: Provider) {
    let (shortage, data) = (Shortage::in_this_thread(), pattern(1, 3 * MESSAGE));
    let file = file_with(&data);
    let sweep = |send: &dyn Fn(&Ferry) -> Result<usize>| {
        fail_at_least(1, |nth| {
            // A new pair has no buffer to send from yet.
            let (a, b) = provider.pair_with(0, STREAM);
            let (result, struck) = shortage.during(nth, || send(&a));
            assert!(struck || result == Ok(data.len()));
            a.write(&data[result.unwrap_or(0)..]).unwrap();
            a.shutdown(FERRY_UNTIL_QUEUED).unwrap();
            assert!(read_exactly(&b, data.len()) == data);
            b.read_end();
            (result.map(drop), struck)
        });
    };
    sweep(&|to| rustix::io::write(to, &data));
    sweep(&|to| rustix::fs::sendfile(to, &file, Some(&mut 0), data.len()));

    let ((a, b), (output, input)) = (provider.pair_with(0, STREAM), pipe().unwrap());
    fail_at_least(1, |nth| {
        a.write(&data).unwrap();
        await_bytes(&b, data.len());
        let (result, struck) = shortage.during(nth, || splice_some(&b, &input));
        let mut bytes = vec![0; result.unwrap_or(0)];
        assert_eq!(rustix::io::read(&output, &mut bytes), Ok(bytes.len()));
        bytes.extend(read_exactly(&b, data.len() - bytes.len()));
        assert!(bytes == data && ioctl_fionread(&b) == Ok(0));
        (result.map(drop), struck)
    });
}

fn splice_some(from: impl AsFd, to: impl AsFd) -> Result<usize> {
    splice(from, None, to, None, 5 * PAGE + 1, SpliceFlags::empty())
}

/// The reader gets all, or else a start of it and one of the two ends has an error.
fn each_verb_fails() {
    let data = pattern(1, 3 * MESSAGE + 1);
    on_each_adapter(|adapter| {
        for nth in 1.. {
            let (a, b) = adapter.pair_with(0, STREAM);
            adapter.set("fail_verb", nth);
            let sent = rustix::io::write(&a, &data).and_then(|count| a.fsync().map(|()| count));
            b.set_nonblocking(true);
            let mut bytes = vec![];
            wait_until("all arrives, or an end fails", || {
                let failed = [&a, &b].iter().any(|end| end.status().error != 0);
                bytes.extend(b.read().unwrap_or_default());
                failed || bytes.len() >= data.len()
            });
            assert!(data.starts_with(&bytes), "{adapter:?}, verb {nth}");
            let struck = adapter.count("fail_verb") == 0;
            adapter.set("fail_verb", 0);
            drop((a, b));
            adapter.expect_idle();
            if !struck {
                assert!(nth > 3 && sent == Ok(data.len()) && bytes == data);
                break;
            }
        }
    });
}

/// Writes `data` again and again, and returns what ends that.
fn flood(file: &Ferry, data: &[u8]) -> Errno {
    let mut at = 0;
    loop {
        match rustix::io::write(file, &data[at..]) {
            Ok(count) => at = (at + count) % data.len(),
            Err(errno) => return errno,
        }
    }
}

/// Checks a flood until an error ends it, by reads and splices in turn that leave messages half read.
fn drain(file: &Ferry, data: &[u8]) -> Errno {
    let ((output, input), twice, mut at) = (pipe().unwrap(), data.repeat(2), 0);
    let by_splice = || {
        let mut bytes = vec![0; splice_some(file, &input)?];
        rustix::io::read(&output, &mut bytes).map(|_| bytes)
    };
    let mut check = |bytes: Vec<u8>| {
        assert!(!bytes.is_empty() && twice[at..].starts_with(&bytes));
        at = (at + bytes.len()) % data.len();
    };
    loop {
        let read = file.read_up_to(3001).map(&mut check);
        if let Err(errno) = read.and_then(|()| by_splice().map(&mut check)) {
            return errno;
        }
    }
}

fn the_device_goes_in_mid_transfer(provider: Provider) {
    provider.add_spare_link();
    let data = shared(pattern(1, TOO_MUCH));
    let (a, b) = shared(pair_at(SPARE_ADDRESS, 0, STREAM));
    let ends = [
        thread::spawn(|| flood(a, data)),
        thread::spawn(|| drain(b, data)),
    ];
    let (c, half_read) = shared(pair_at(SPARE_ADDRESS, 0, STREAM));
    c.write(&data[..MESSAGE]).unwrap();
    let start = half_read.read_up_to(10).unwrap();
    let (_output, input) = shared(pipe().unwrap());
    let waiting = Blocked::on(move || splice_some(c, input));
    b.status_when(|status| status.received_messages > 50);
    delete_spare_device();

    // One end may see the other go first.
    let is_cut = |errno| matches!(errno, Errno::NODEV | Errno::CONNRESET);
    assert!(ends.into_iter().all(|end| is_cut(end.join().unwrap())));
    assert!(waiting.result().is_err_and(is_cut));
    assert!([start, half_read.read().unwrap()].concat() == data[..MESSAGE]);
    assert!(half_read.read().is_err_and(is_cut));
}

fn the_device_goes_in_mid_copy() {
    add_spare_link();
    let config = ferry_config {
        max_message: 3000,
        ..STREAM
    };
    let ((a, b), data) = (
        shared(pair_from(from_ip(SPARE_ADDRESS, config))),
        pattern(1, 6000),
    );
    b.write(&data).unwrap();
    await_bytes(a, data.len());
    assert!([read_while_the_device_goes(a), a.read().unwrap()].concat() == data);
    assert_eq!(a.read(), Err(Errno::NODEV));
}

fn a_process_is_killed_in_mid_transfer(provider: Provider) {
    type Work = fn(&Ferry, &[u8]) -> Errno;
    let (data, objects) = (pattern(1, TOO_MUCH), rdma_objects());
    for (doomed, survivor) in [(flood as Work, drain as Work), (drain, flood)] {
        let (a, b) = provider.pair_with(0, STREAM);
        let child = Forked::run(|| _ = doomed(&a, &data));
        drop(a);
        thread::scope(|scope| {
            let left = scope.spawn(|| survivor(&b, &data));
            b.status_when(|status| status.sent_messages + status.received_messages > 50);
            child.kill();
            assert_eq!(left.join().unwrap(), Errno::CONNRESET);
        });
    }
    expect_rdma_objects(objects);
}

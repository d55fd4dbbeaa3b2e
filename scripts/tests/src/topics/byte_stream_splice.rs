// SPDX-License-Identifier: GPL-2.0

//! `splice` and `sendfile` on a byte stream.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::sendfile;
use rustix::io::{ioctl_fionread, Result};
use rustix::pipe::{fcntl_setpipe_size, pipe, SpliceFlags};

use super::byte_stream::{await_bytes, read_exactly, MESSAGE, STREAM, TOO_MUCH};
use super::command_transfer::file_with;
use crate::fixture::*;

tests![
    a_file_goes_there_and_back_through_a_pipe per Provider on Both,
    on_the_simulator_too on Stock,
    a_call_that_may_not_wait_loses_nothing on Both,
    a_waiting_splice_leaves_its_pipe_usable on Both,
    the_end_and_errors_come_through on Stock,
    messages_are_not_spliced on Stock,
];

fn splice(from: impl AsFd, to: impl AsFd, most: usize) -> Result<usize> {
    rustix::pipe::splice(from, None, to, None, most, SpliceFlags::empty())
}

fn hurried_splice(from: impl AsFd, to: impl AsFd, most: usize) -> Result<usize> {
    rustix::pipe::splice(from, None, to, None, most, SpliceFlags::NONBLOCK)
}

fn take(pipe: &OwnedFd) -> Vec<u8> {
    let mut bytes = vec![0; 16 * PAGE];
    let count = rustix::io::read(pipe, &mut bytes).unwrap();
    bytes[..count].to_vec()
}

/// `b` echoes by splicing, in lengths that suit neither pages nor messages.
pub fn echo_a_file((a, b): &(Ferry, Ferry)) {
    let (data, (output, input)) = (pattern(1, TOO_MUCH), pipe().unwrap());
    let (file, size) = (file_with(&data), TOO_MUCH - 3);
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(sendfile(a, &file, Some(&mut 3), TOO_MUCH), Ok(size)));
        scope.spawn(|| {
            let mut left = size;
            while left > 0 {
                let count = splice(b, &input, 1 + left % 10_007).unwrap();
                assert_eq!(splice(&output, b, count), Ok(count));
                left -= count;
            }
        });
        assert!(read_exactly(a, size) == data[3..]);
    });
}

fn a_file_goes_there_and_back_through_a_pipe(provider: Provider) {
    echo_a_file(&provider.pair_with(0, STREAM));
}

fn on_the_simulator_too() {
    on_each_adapter(|adapter| echo_a_file(&adapter.pair_with(0, STREAM)));
}

fn a_call_that_may_not_wait_loses_nothing() {
    let ((a, b), (output, input)) = (pair_with(STREAM), pipe().unwrap());
    assert_eq!(hurried_splice(&b, &input, 10), Err(Errno::AGAIN));
    assert_eq!(hurried_splice(&output, &a, 10), Err(Errno::AGAIN));
    b.set_nonblocking(true);
    assert_eq!(splice(&b, &input, 10), Err(Errno::AGAIN));
    b.set_nonblocking(false);

    let data = pattern(1, TOO_MUCH);
    let file = file_with(&data);
    a.set_nonblocking(true);
    let mut sent = 0;
    wait_until("the stream is full", || {
        match sendfile(&a, &file, None, TOO_MUCH) {
            Ok(count) => sent += count,
            Err(errno) => assert_eq!(errno, Errno::AGAIN),
        }
        sent == CAPACITY as usize * MESSAGE
    });
    rustix::io::write(&input, b"kept").unwrap();
    assert_eq!(splice(&output, &a, 10), Err(Errno::AGAIN));
    assert_eq!(take(&output), b"kept");

    fcntl_setpipe_size(&input, PAGE).unwrap();
    assert_eq!(sendfile(&input, &b, None, TOO_MUCH), Ok(PAGE));
    assert_eq!(hurried_splice(&b, &input, 10), Err(Errno::AGAIN));
    assert!([take(&output), read_exactly(&b, sent - PAGE)].concat() == data[..sent]);
    assert_eq!(rustix::fs::tell(&file), Ok(sent as u64));
}

fn a_waiting_splice_leaves_its_pipe_usable() {
    let ((a, b), (output, input)) = (shared(pair_with(STREAM)), shared(pipe().unwrap()));
    let waiting = || Blocked::on(move || splice(b, input, 100));
    assert_eq!(waiting().interrupt(), Err(Errno::INTR));

    rustix::io::write(input, b"earlier").unwrap();
    let call = waiting();
    assert_eq!(take(output), b"earlier");

    // It finds its room taken when the bytes come, and waits for more.
    let filling = pattern(1, 16 * PAGE);
    assert_eq!(rustix::io::write(input, &filling), Ok(filling.len()));
    a.write(b"later").unwrap();
    await_bytes(b, 5);
    sleep_ms(100);
    assert!(call.still_waits() && take(output) == filling);
    assert_eq!((call.result(), take(output)), (Ok(5), b"later".into()));
}

fn the_end_and_errors_come_through() {
    let ((a, b), (output, input)) = (Provider::Rxe.pair_with(0, STREAM), pipe().unwrap());
    a.perform(&[send_op(copied(b""))]);
    a.write(b"all").unwrap();
    a.shutdown(FERRY_UNTIL_ARRIVED).unwrap();
    let results = [(); 3].map(|()| splice(&b, &input, 100));
    assert_eq!(results, [Err(Errno::NOMSG), Ok(3), Ok(0)]);
    a.shutdown(FERRY_UNTIL_READ).unwrap();
    assert_eq!(splice(&output, &a, 100), Err(Errno::PIPE));
    assert_eq!(take(&output), b"all");
    drop(b);
    assert_eq!(splice(&a, &input, 100), Err(Errno::CONNRESET));
}

fn messages_are_not_spliced() {
    let ((a, b), (output, input)) = (pair(), pipe().unwrap());
    a.write(b"whole").unwrap();
    await_bytes(&b, 5);
    rustix::io::write(&input, b"bytes").unwrap();
    assert_eq!(splice(&b, &input, 100), Err(Errno::INVAL));
    assert_eq!(splice(&output, &a, 100), Err(Errno::INVAL));
    assert_eq!(sendfile(&a, file_with(b"x"), None, 1), Err(Errno::INVAL));
    assert_eq!(splice(Ferry::open(), &input, 100), Err(Errno::BADFD));
    assert_eq!(ioctl_fionread(&output), Ok(5));
    assert_eq!(b.read().unwrap(), b"whole");
    exchange(&a, &b);
}

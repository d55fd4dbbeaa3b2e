// SPDX-License-Identifier: GPL-2.0

//! `FERRY_IO_STREAM`: what `read`, `write` and `FIONREAD` do.

use std::io::{BufRead, BufReader, ErrorKind, IoSlice, IoSliceMut, Read, Write};

use fastrand::Rng;
use ferry::{Config, Connection, DialOptions, IoMode, ListenOptions, Stream, Until};
use rustix::io::{ioctl_fionread, pwritev2, ReadWriteFlags};

use crate::fixture::*;
use crate::fuzz::seeded;

tests![
    random_sizes_keep_every_byte on Both,
    random_sizes_on_the_simulator on Both,
    reads_join_and_cut_messages on Both,
    each_end_chooses_for_itself on Stock,
    a_write_before_the_connection_is_up_suits_the_peer per Provider on Stock,
    a_write_that_may_not_wait_takes_what_fits per Provider on Stock,
    a_signal_or_a_failure_makes_a_write_short per Provider on Stock,
    only_a_shutdown_is_an_end per Provider on Stock,
    an_arrival_with_no_bytes_is_told_once on Both,
    the_batch_calls_share_the_stream on Stock,
    writers_keep_their_order_and_their_records per Provider on Stock,
    what_would_leave_holes_is_refused on Stock,
    the_rust_library on Stock,
];

pub const STREAM: ferry_config = ferry_config {
    io_mode: FERRY_IO_STREAM,
    ..LINGERING
};

/// The largest message of a `STREAM`.
pub const MESSAGE: usize = STREAM.max_message as usize;

/// More than a `STREAM` pair holds while nobody reads.
pub const TOO_MUCH: usize = 40 * MESSAGE + 1;

#[track_caller]
pub fn read_exactly(file: &Ferry, size: usize) -> Vec<u8> {
    let mut bytes = vec![];
    while bytes.len() < size {
        let part = file.read_up_to(size - bytes.len()).expect("read");
        assert!(!part.is_empty(), "the end came after {}", bytes.len());
        bytes.extend(part);
    }
    bytes
}

#[track_caller]
pub fn await_bytes(file: &Ferry, count: usize) {
    wait_until("FIONREAD has the count", || {
        ioctl_fionread(file) == Ok(count as u64)
    });
}

/// Each power of two up to `most` is as likely as any other, and so are the sizes next to it.
fn random_size(random: &mut Rng, most: usize) -> usize {
    let power = 1usize << random.u32(..=most.ilog2());
    let size = match random.bool() {
        true => power + random.usize(..3) - 1,
        false => random.usize(power..2 * power),
    };
    size.clamp(1, most)
}

/// Sends in both directions at once, with vectors of random sizes.
fn transfer_at_random(random: &mut Rng, (a, b): &(Ferry, Ferry), total: usize, largest: usize) {
    let seed = random.u64(..u64::MAX);
    let write = |file: &Ferry, seed: u64| {
        let (mut random, data) = (Rng::with_seed(seed), pattern(seed, total));
        let mut rest = &data[..];
        while !rest.is_empty() {
            let size = random_size(&mut random, largest).min(rest.len());
            let (head, tail) = rest[..size].split_at(random.usize(..=size));
            let parts = [head, tail].map(IoSlice::new);
            assert_eq!(rustix::io::writev(file, &parts), Ok(size));
            rest = &rest[size..];
        }
    };
    let read = |file: &Ferry, seed: u64| {
        let (mut random, data) = (Rng::with_seed(!seed), pattern(seed, total));
        let (mut buffer, mut at) = (vec![0; largest], 0);
        while at < total {
            let size = random_size(&mut random, largest);
            let waiting = ioctl_fionread(file).unwrap() as usize;
            let (head, tail) = buffer[..size].split_at_mut(random.usize(..=size));
            let count = rustix::io::readv(file, &mut [head, tail].map(IoSliceMut::new)).unwrap();
            assert!(count >= waiting.clamp(1, size), "short at {at}");
            assert!(data[at..].starts_with(&buffer[..count]), "wrong at {at}");
            at += count;
        }
        assert_eq!(ioctl_fionread(file), Ok(0));
    };
    thread::scope(|scope| {
        scope.spawn(|| write(a, seed));
        scope.spawn(|| write(b, seed + 1));
        scope.spawn(|| read(a, seed + 1));
        read(b, seed);
    });
}

fn random_sizes_keep_every_byte() {
    let (random, total) = (&mut seeded(), by_kernel(1 << 20, 128 << 10));
    for way in Way::ALL {
        transfer_at_random(random, &way.pair_with(STREAM), total, 8 * MESSAGE);
    }
    // Below the size of a small copy, and then in buffers of several chunks.
    for (max_message, total) in [(7, 4000), (300_000, 4 * total)] {
        let config = ferry_config {
            max_message,
            ..STREAM
        };
        let pair = Way::RxePaced.pair_with(config);
        transfer_at_random(random, &pair, total, 4 * max_message as usize);
    }
}

fn random_sizes_on_the_simulator() {
    let (random, total) = (seeded(), by_kernel(1 << 20, 128 << 10));
    on_each_adapter(|adapter| {
        transfer_at_random(
            &mut random.clone(),
            &adapter.pair_with(0, STREAM),
            total,
            8 * MESSAGE,
        );
    });
}

fn reads_join_and_cut_messages() {
    for way in Way::ALL {
        let (a, b) = way.pair_with(STREAM);
        b.set_nonblocking(true);
        assert_eq!((ioctl_fionread(&b), b.read()), (Ok(0), Err(Errno::AGAIN)));
        for part in ["one ", "", "two ", "three"] {
            a.write(part.as_bytes()).unwrap();
        }
        await_bytes(&b, 13);
        assert_eq!(b.read_up_to(0).unwrap(), b"");
        assert_eq!(b.read_up_to(6).unwrap(), b"one tw");
        assert_eq!(ioctl_fionread(&b), Ok(7));
        assert_eq!(b.events(), PollFlags::IN | PollFlags::OUT);
        assert_eq!(b.read().unwrap(), b"o three");
        assert_eq!((b.events(), b.read()), (PollFlags::OUT, Err(Errno::AGAIN)));
    }
}

fn each_end_chooses_for_itself() {
    let listener = Provider::Rxe.listener();
    let (stream, messages) = listener.pair(ferry_dial {
        config: STREAM,
        ..dial_to(&listener)
    });
    let modes = [&stream, &messages].map(|file| file.status().config.io_mode);
    assert_eq!(modes, [FERRY_IO_STREAM, FERRY_IO_MESSAGES]);
    let data = pattern(1, 2 * MESSAGE + 5);
    assert_eq!(messages.write(&data), Err(Errno::MSGSIZE));
    stream.write(&data).unwrap();
    messages.status_when(|status| status.unread_messages == 3);
    for message in data.chunks(MESSAGE) {
        assert_eq!(ioctl_fionread(&messages), Ok(message.len() as u64));
        assert!(messages.read().unwrap() == message);
    }
    assert_eq!(ioctl_fionread(&messages), Ok(0));
    assert_eq!(ioctl_fionread(&listener), Err(Errno::BADFD));
}

fn a_write_before_the_connection_is_up_suits_the_peer(provider: Provider) {
    let config = ferry_config {
        max_message: 100,
        ..STREAM
    };
    let listener = Ferry::listening(ferry_listen {
        config,
        ..listen_on(provider.ip())
    });
    for size in [500, 3 * MESSAGE] {
        let request = ferry_dial {
            config: STREAM,
            ..dial_to(&listener)
        };
        let client = shared(listener.caller(request).unwrap());
        let write = Blocked::on(move || client.write(&pattern(1, size)));
        assert!(read_exactly(&listener.accept().unwrap(), size) == pattern(1, size));
        assert_eq!(write.result(), Ok(()));
    }
}

fn a_write_that_may_not_wait_takes_what_fits(provider: Provider) {
    let data = pattern(1, TOO_MUCH);
    for flags in [ReadWriteFlags::empty(), ReadWriteFlags::NOWAIT] {
        let (a, b) = provider.pair_with(0, STREAM);
        a.set_nonblocking(flags.is_empty());
        let write = |at: usize| pwritev2(&a, &[IoSlice::new(&data[at..])], u64::MAX, flags);
        let (mut written, mut read, mut refusals) = (0, 0, 0);
        while written < data.len() {
            match write(written) {
                Ok(count) => written += count,
                Err(errno) => {
                    assert_eq!(errno, Errno::AGAIN);
                    assert!(read_exactly(&b, written - read) == data[read..written]);
                    (read, refusals) = (written, refusals + 1);
                    a.wait_for(PollFlags::OUT).unwrap();
                }
            }
        }
        assert!(refusals > 0 && read_exactly(&b, written - read) == data[read..]);
        let hurried = rustix::io::preadv2(
            &b,
            &mut [IoSliceMut::new(&mut [0])],
            u64::MAX,
            ReadWriteFlags::NOWAIT,
        );
        assert_eq!(hurried, Err(Errno::AGAIN));
    }
}

fn a_signal_or_a_failure_makes_a_write_short(provider: Provider) {
    let ((a, b), data) = (provider.pair_with(0, STREAM), shared(pattern(1, TOO_MUCH)));
    let a = shared(a);
    let start_write = || {
        let write = Blocked::on(move || rustix::io::write(a, data));
        await_bytes(&b, DEPTH as usize * MESSAGE);
        write
    };
    let count = start_write().interrupt().unwrap();
    assert!(count < TOO_MUCH && read_exactly(&b, count) == data[..count]);
    a.fsync().unwrap();
    a.write(b"next").unwrap();
    assert_eq!(b.read().unwrap(), b"next");

    let write = start_write();
    drop(b);
    assert!((1..TOO_MUCH).contains(&write.result().unwrap()));
    assert_eq!(a.write(data), Err(Errno::CONNRESET));
}

fn only_a_shutdown_is_an_end(provider: Provider) {
    let data = pattern(1, 2 * MESSAGE + 9);
    for in_order in [true, false] {
        let (a, b) = provider.pair_with(0, STREAM);
        a.write(&data).unwrap();
        if in_order {
            a.shutdown(FERRY_UNTIL_ARRIVED).unwrap();
            assert_eq!(a.write(&data), Err(Errno::PIPE));
        }
        drop(a);
        b.status_when(|status| status.state == FERRY_STATE_FAILED);
        assert!(b.read_up_to(5).unwrap() == data[..5]);
        assert_eq!(ioctl_fionread(&b), Ok(data.len() as u64 - 5));
        assert!(b.read().unwrap() == data[5..]);
        match in_order {
            true => b.read_end(),
            false => assert_eq!(b.read(), Err(Errno::CONNRESET)),
        }
    }
}

fn an_arrival_with_no_bytes_is_told_once() {
    for way in Way::ALL {
        let (a, b) = way.pair_with(STREAM);
        let empty = send_op(copied(b""));
        b.set_nonblocking(true);
        a.write(b"before").unwrap();
        a.perform(&[empty, empty]);
        a.write(b"after").unwrap();
        await_bytes(&b, 11);
        assert_eq!(b.read().unwrap(), b"before");
        assert_eq!([b.read(), b.read()], [Err(Errno::NOMSG), Err(Errno::NOMSG)]);
        assert_eq!(b.read().unwrap(), b"after");

        // One that only reads comes to rest.
        a.perform(&[empty]);
        b.wait_for(PollFlags::IN).unwrap();
        assert_eq!([b.read(), b.read()], [Err(Errno::NOMSG), Err(Errno::AGAIN)]);
        assert_eq!(b.events(), PollFlags::OUT);
        if way.is_iwarp() {
            continue;
        }

        // One that reaps gets the value, and is told of the next as well.
        let (_, region) = b.offer(PAGE, FERRY_REMOTE_WRITE);
        let write = write_op(copied(b"12345"), &region);
        a.perform(&[write.with_immediate(7), write.with_immediate(8)]);
        a.write(b"last").unwrap();
        await_bytes(&b, 4);
        for value in [7, 8] {
            assert_eq!(b.read(), Err(Errno::NOMSG));
            assert_eq!(b.arrival(), Arrival::Written { length: 5, value });
        }
        assert_eq!(b.read().unwrap(), b"last");
    }
}

fn the_batch_calls_share_the_stream() {
    for way in Way::ON_RXE {
        let (a, b) = way.pair_with(STREAM);
        a.write(b"first ").unwrap();
        a.perform(&[send_op(copied(b"second ")).with_immediate(9)]);
        a.write(b"third").unwrap();
        let too_long = send_op(copied(&[0; MESSAGE + 1]));
        assert_eq!(a.submit(&[too_long]), Err(Errno::MSGSIZE));
        await_bytes(&b, 18);
        assert_eq!(b.read_up_to(9).unwrap(), b"first sec");
        assert_eq!(b.status().next_message_size, 4);
        assert_eq!(b.arrival(), Arrival::Message(b"ond ".into(), Some(9)));
        assert_eq!(ioctl_fionread(&b), Ok(5));
        assert_eq!(b.read().unwrap(), b"third");
    }
}

/// A write of up to `max_message` is never cut by another's, and a longer one only at multiples of it.
fn writers_keep_their_order_and_their_records(provider: Provider) {
    const COUNT: u32 = 60;
    let (a, b) = provider.pair_with(0, STREAM);
    let write = |writer: u32| match writer {
        0 => {
            let records = (0..COUNT).flat_map(|number| numbered(0, number, MESSAGE));
            a.write(&Vec::from_iter(records)).unwrap();
        }
        _ => (0..COUNT).for_each(|number| {
            let size = mixed_size(number, MESSAGE);
            a.write(&numbered(writer, number, size)).unwrap();
        }),
    };
    thread::scope(|scope| {
        (0..4).for_each(|writer| _ = scope.spawn(move || write(writer)));
        let mut next = [0; 4];
        for _ in 0..4 * COUNT {
            let mut record = read_exactly(&b, HEADER);
            let size = u32::from_le_bytes(record[12..].try_into().unwrap()) as usize;
            assert!((HEADER..=MESSAGE).contains(&size), "a record is cut");
            record.extend(read_exactly(&b, size - HEADER));
            let (writer, number) = verify(&record);
            assert_eq!(number, next[writer as usize]);
            next[writer as usize] += 1;
        }
    });
}

fn what_would_leave_holes_is_refused() {
    let file = Ferry::open();
    let request = ferry_create {
        flags: FERRY_UNRELIABLE,
        ..from_ip(RXE_ADDRESS, STREAM)
    };
    assert_eq!(file.create(request), Err(Errno::INVAL));
    assert_eq!(file.status().refused_field, FERRY_FIELD_IO_MODE);
    assert_eq!(file.create(from_ip(RXE_ADDRESS, STREAM)), Ok(()));
    assert_eq!(file.reset(), Ok(()));
    file.connect(towards(&file)).unwrap();
    assert_eq!(file.reset(), Err(Errno::OPNOTSUPP));
}

fn library_pair(io_mode: IoMode) -> (Connection, Connection) {
    let config = Config {
        io_mode,
        ..STREAM.into()
    };
    let listener = ListenOptions::new().config(config).bind((RXE_ADDRESS, 0));
    let listener = listener.unwrap();
    let address = listener.local_addr().unwrap();
    let client = thread::spawn(move || DialOptions::new().config(config).connect(address));
    let (server, _) = listener.accept().unwrap();
    (client.join().unwrap().unwrap(), server)
}

fn the_rust_library() {
    let refused = Stream::new(library_pair(IoMode::Messages).0).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidInput);

    let ((client, server), data) = (library_pair(IoMode::Stream), shared(pattern(1, TOO_MUCH)));
    let [mut client, server] = [client, server].map(|end| Stream::new(end).unwrap());
    writeln!(client, "{} bytes", 2 * TOO_MUCH).unwrap();
    let sender = Blocked::on(move || {
        // This must not lose what the first write leaves.
        client.connection().set_nonblocking(true).unwrap();
        client.connection().send(data).unwrap();
        client.connection().set_nonblocking(false).unwrap();
        client.write_all(data).unwrap();
        client.shutdown(Until::Read).unwrap();
    });
    let (mut reader, mut line, mut rest) = (BufReader::new(&server), String::new(), vec![]);
    reader.read_line(&mut line).unwrap();
    assert_eq!(line, format!("{} bytes\n", 2 * TOO_MUCH));
    reader.read_to_end(&mut rest).unwrap();
    assert!(rest == data.repeat(2));
    sender.result();
}

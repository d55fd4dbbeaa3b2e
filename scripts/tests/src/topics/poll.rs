// SPDX-License-Identifier: GPL-2.0

//! `poll` and `epoll`. `expect_failure` checks what a failed connection shows.

use std::os::fd::OwnedFd;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::Timespec;

use crate::fixture::*;

tests![
    input_with_no_bytes_ends_a_read,
    a_request_that_may_not_wait_does_not,
    level_follows_the_queues,
    a_sleeping_poll_is_woken,
    each_arrival_is_an_edge,
    edges_alone_drive_a_transfer on Both,
    epoll_may_watch_from_before_the_connection,
];

pub struct Edges(OwnedFd);

impl Edges {
    pub fn of(files: &[&Ferry], events: EventFlags) -> Self {
        let set = epoll::create(CreateFlags::CLOEXEC).unwrap();
        for file in files {
            epoll::add(&set, file, EventData::new_u64(0), events | EventFlags::ET).unwrap();
        }
        Self(set)
    }

    fn within(&self, tv_sec: i64) -> EventFlags {
        let mut events = Vec::with_capacity(2);
        let buffer = rustix::buffer::spare_capacity(&mut events);
        epoll::wait(&self.0, buffer, Some(&Timespec { tv_sec, tv_nsec: 0 })).unwrap();
        events.iter().map(|event| event.flags).collect()
    }

    #[track_caller]
    pub fn next(&self) -> EventFlags {
        let events = self.within(40);
        assert!(!events.is_empty(), "no edge came");
        events
    }
}

fn level_follows_the_queues() {
    let (a, b) = pair();
    assert_eq!(a.events(), PollFlags::OUT);
    fill(&a);
    b.status_when(|status| status.unread_messages == DEPTH);
    for _ in 0..2 {
        assert_eq!(a.events(), PollFlags::empty());
        assert_eq!(b.events(), PollFlags::IN | PollFlags::OUT);
    }
    b.read_numbered(0..CAPACITY);
    a.fsync().unwrap();
    assert_eq!((a.events(), b.events()), (PollFlags::OUT, PollFlags::OUT));
}

fn a_sleeping_poll_is_woken() {
    let (a, b) = shared(pair());
    let reader = Blocked::on(|| b.wait_for(PollFlags::IN));
    fill(a);
    assert_eq!(reader.result(), Ok(PollFlags::IN));

    let writer = Blocked::on(|| a.wait_for(PollFlags::OUT));
    b.read_numbered(0..1);
    assert_eq!(writer.result(), Ok(PollFlags::OUT));
    a.set_nonblocking(true);
    assert_eq!(a.write(b"fits"), Ok(()));
}

fn each_arrival_is_an_edge() {
    let (a, b) = pair();
    let edges = Edges::of(&[&b], EventFlags::IN);
    assert_eq!(edges.within(0), EventFlags::empty());
    // The earlier messages stay unread.
    for number in 0..DEPTH {
        a.write_numbered(number..number + 1);
        assert_eq!(edges.next(), EventFlags::IN);
    }
}

fn edges_alone_drive_a_transfer() {
    const COUNT: u32 = 500;
    let (a, b) = shared(pair());
    a.set_nonblocking(true);
    b.set_nonblocking(true);
    let writer = thread::spawn(|| {
        let edges = Edges::of(&[a], EventFlags::OUT);
        for number in 0..COUNT {
            while let Err(errno) = a.write(&numbered(0, number, 64)) {
                assert_eq!((errno, edges.next()), (Errno::AGAIN, EventFlags::OUT));
            }
        }
    });
    let edges = Edges::of(&[b], EventFlags::IN);
    a.status_when(|status| status.backlog == DEPTH);
    let mut next = 0;
    while next < COUNT {
        match b.read() {
            Ok(message) => {
                assert_eq!(verify(&message), (0, next));
                next += 1;
            }
            Err(errno) => assert_eq!((errno, edges.next()), (Errno::AGAIN, EventFlags::IN)),
        }
    }
    writer.join().unwrap();
}

fn epoll_may_watch_from_before_the_connection() {
    let (file, peer) = (Ferry::open(), Ferry::created(on_rxe()));
    let edges = Edges::of(&[&file], EventFlags::IN);
    assert_eq!(edges.next(), EventFlags::HUP);
    file.create(on_rxe()).unwrap();
    file.connect(impatient(towards(&peer))).unwrap();
    peer.connect(towards(&file)).unwrap();

    peer.write_numbered(0..1);
    assert_eq!(edges.next(), EventFlags::IN);
    file.read_numbered(0..1);

    peer.reset().unwrap();
    file.write_numbered(0..1);
    assert_eq!(
        edges.next(),
        EventFlags::IN | EventFlags::ERR | EventFlags::HUP
    );
}

fn input_with_no_bytes_ends_a_read() {
    for way in Way::ON_RXE {
        let (a, b) = way.pair();
        let write = write_op(copied(b"x"), &b.offer(1, FERRY_REMOTE_WRITE).1);
        a.perform(&[
            send_op(copied(b"")).with_immediate(1),
            write.with_immediate(2),
        ]);
        for arrival in [
            Arrival::Message(vec![], Some(1)),
            Arrival::Written {
                length: 1,
                value: 2,
            },
        ] {
            assert_eq!(b.wait_for(PollFlags::IN), Ok(PollFlags::IN));
            assert_eq!(b.read(), Err(Errno::NOMSG));
            assert_eq!(b.arrival(), arrival);
        }
    }
}

/// io_uring asks in the same way, with `IOCB_NOWAIT`.
fn a_request_that_may_not_wait_does_not() {
    use rustix::io::{preadv2, pwritev2, ReadWriteFlags};
    use std::io::{IoSlice, IoSliceMut};

    let (a, b) = Provider::Rxe.pair_with(0, SMALL);
    let flags = ReadWriteFlags::NOWAIT;
    let read = |file: &Ferry| preadv2(file, &mut [IoSliceMut::new(&mut [0; 8])], u64::MAX, flags);
    let write = |file: &Ferry| pwritev2(file, &[IoSlice::new(b"now")], u64::MAX, flags);
    for (writer, reader) in [(&a, &b), (&b, &a)] {
        assert_eq!(read(reader), Err(Errno::AGAIN));
        assert_eq!(write(writer), Ok(3));
        reader.wait_for(PollFlags::IN).unwrap();
        assert_eq!(read(reader), Ok(3));
    }
    wait_until("the backlog is full", || {
        (0..1000).any(|_| write(&a) == Err(Errno::AGAIN))
    });
}

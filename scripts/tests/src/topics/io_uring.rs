// SPDX-License-Identifier: GPL-2.0

//! Reads and writes through io_uring, none of which may need a worker thread.

use std::ptr;

use ::io_uring::opcode::{AsyncCancel, Fsync, PollAdd};
use ::io_uring::types::Fixed;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use super::removal::delete_spare_device;
use crate::fixture::*;

tests![
    an_fsync_does_take_a_worker on Stock,
    links_and_a_multishot_read_keep_the_order on Both,
    on_the_simulator on Stock,
    a_byte_stream_is_cut_only_by_a_full_backlog on Both,
    a_multishot_read_ignores_what_waits_for_a_reap on Stock,
    a_waiting_write_sleeps_through_arrivals on Stock,
    a_waiting_read_sleeps_through_room on Stock,
    waiting_reads_are_served_oldest_first on Both,
    many_writes_wait_at_once on Stock,
    a_read_that_fails_or_is_cancelled_takes_nothing on Stock,
    the_end_reaches_every_waiting_read per Provider on Stock,
    a_listener_can_be_polled on Stock,
    epoll_may_change_what_it_asks_about on Stock,
    the_device_goes_under_a_transfer per Provider on Both,
    the_process_is_killed_under_a_transfer per Provider on Both,
    each_allocation_of_a_write_fails per Provider long on Debug,
];

/// More than the wake-ups in vain after which io_uring gives a request to a worker.
const MANY: u32 = 300;

/// So the other tests' look for one can fail.
fn an_fsync_does_take_a_worker() {
    let (a, _b) = pair();
    let mut ring = Uring::new(&[&a]);
    assert!(!has_uring_worker());
    ring.submit(&[Fsync::new(Fixed(0)).build()]);
    assert_eq!(ring.result().1, Ok(0));
    assert!(has_uring_worker());
}

/// Both ways, since an accepted file has another kind of inode. The queues are `SMALL`, so most
/// writes of a long chain have to wait.
pub fn stream_both_ways((a, b): (Ferry, Ferry), chain: u32) {
    for (ends, sqpoll) in [((0, 1), false), ((1, 0), true)] {
        let mut ring = Uring::with(&[&a, &b], sqpoll, Buffer::zeroed(URING_MEMORY));
        for round in 0..by_kernel(4, 1) {
            let numbers = round * chain..(round + 1) * chain;
            assert_eq!(ring.transfer(ends, numbers), Ok(()));
        }
        ring.memory.check_guards();
        assert!(!has_uring_worker());
    }
}

fn links_and_a_multishot_read_keep_the_order() {
    for way in Way::ALL {
        // Raw iWARP has no back-pressure.
        let chain = if way == Way::SiwRaw { DEPTH } else { SLOTS };
        stream_both_ways(way.pair(), chain);
    }
}

fn on_the_simulator() {
    on_each_adapter(|adapter| stream_both_ways(adapter.pair(), SLOTS));
}

/// The write wakes the read, and io_uring tells its task of that as of a signal.
fn a_byte_stream_is_cut_only_by_a_full_backlog() {
    let narrow = ferry_config {
        max_message: 16,
        backlog: 256,
        ..super::byte_stream::STREAM
    };
    let ((a, b), data) = (Provider::Rxe.pair_with(0, narrow), pattern(1, PAGE));
    let mut ring = Uring::new(&[&a, &b]);
    ring.submit(&[ring.read(1, 1, 10), ring.write(0, 0, &data)]);
    let mut results = [ring.result(), ring.result()];
    results.sort_by_key(|(tag, _)| *tag);
    assert_eq!(results, [(0, Ok(PAGE)), (1, Ok(10))]);
    let rest = super::byte_stream::read_exactly(&b, PAGE - 10);
    assert!([ring.message(1, 10), rest].concat() == data && !has_uring_worker());
}

/// That shows as `POLLIN` too, and would send a plain read to a worker.
fn a_multishot_read_ignores_what_waits_for_a_reap() {
    let (a, b) = pair();
    assert_eq!(b.submit(&[send_op(copied(b"unreaped"))]), Ok(1));
    b.wait_for(PollFlags::IN).unwrap();
    let mut ring = Uring::new(&[&a, &b]);
    for number in 0..MANY {
        assert_eq!(ring.transfer((0, 1), number..number + 1), Ok(()));
    }
    assert!(!has_uring_worker());
}

fn a_waiting_write_sleeps_through_arrivals() {
    let (a, b) = pair();
    let mut ring = Uring::new(&[&a]);
    fill(&a);
    ring.submit(&[ring.write(0, 0, &numbered(0, CAPACITY, 64))]);
    for number in 0..MANY {
        b.write_numbered(number..number + 1);
        a.read_numbered(number..number + 1);
    }
    assert!(!ring.has_result());
    b.read_numbered(0..CAPACITY + 1);
    assert_eq!(ring.result(), (0, Ok(64)));
    assert!(!has_uring_worker());
}

fn a_waiting_read_sleeps_through_room() {
    let (a, b) = Provider::Rxe.paced_pair();
    let mut ring = Uring::new(&[&a]);
    ring.submit(&[ring.read(0, 0, PAGE)]);
    a.use_up_credits();
    for number in 0..MANY {
        b.read_numbered(number..number + 1);
        a.wait_for(PollFlags::OUT).unwrap();
        a.write(&numbered(0, CAPACITY + number, UNPACKED)).unwrap();
    }
    b.write(b"at last").unwrap();
    assert_eq!(ring.result(), (0, Ok(7)));
    assert!(!has_uring_worker());
}

/// Each read is submitted again at once, and must not get ahead of the others.
fn waiting_reads_are_served_oldest_first() {
    // Beside a wake-up on another CPU, it could be back before the last of them has been woken.
    put_workers_last();
    let (a, b) = pair();
    let mut ring = Uring::new(&[&b]);
    ring.submit(&Vec::from_iter(
        (0..SLOTS).map(|slot| ring.read(0, slot, 64)),
    ));
    for number in 0..MANY {
        let slot = number % SLOTS;
        a.write_numbered(number..number + 1);
        let (tag, result) = ring.result();
        assert_eq!((tag, result), (slot.into(), Ok(64)));
        assert_eq!(verify(&ring.message(slot, 64)), (0, number));
        ring.submit(&[ring.read(0, slot, 64)]);
    }
    assert!(!has_uring_worker());
}

/// Room that comes while the writes try again can change their order, so this asks only that each
/// message arrives once, and that none has waited for a worker.
fn many_writes_wait_at_once() {
    let (a, b) = Provider::Rxe.paced_pair();
    let mut ring = Uring::new(&[&a]);
    a.use_up_credits();
    let write = |ring: &mut Uring, slot, number| {
        ring.submit(&[ring.write(0, slot, &numbered(0, number, UNPACKED))]);
    };
    (0..SLOTS).for_each(|slot| write(&mut ring, slot, CAPACITY + slot));
    let (mut sent, mut received) = (CAPACITY + SLOTS, Vec::new());
    while received.len() < sent as usize {
        received.push(verify(&b.read().unwrap()).1);
        while sent < 2 * MANY && ring.has_result() {
            let (slot, result) = ring.result();
            assert_eq!(result, Ok(UNPACKED));
            write(&mut ring, slot as u32, sent);
            sent += 1;
        }
    }
    received.sort();
    assert!(received.into_iter().eq(0..2 * MANY));
    assert!(!has_uring_worker());
}

fn a_read_that_fails_or_is_cancelled_takes_nothing() {
    let (a, b) = pair();
    let mut ring = Uring::new(&[&b]);
    ring.submit(&[ring.read(0, 0, 64), ring.read(0, 1, 63)]);
    ring.submit(&[AsyncCancel::new(0).build().user_data(9)]);
    let mut results = [ring.result(), ring.result()];
    results.sort_by_key(|result| result.0);
    assert_eq!(results, [(0, Err(Errno::CANCELED)), (9, Ok(0))]);
    a.write_numbered(0..1);
    assert_eq!(ring.result(), (1, Err(Errno::MSGSIZE)));
    b.read_numbered(0..1);
    ring.memory.check_untouched();
    assert!(!has_uring_worker());
}

fn the_end_reaches_every_waiting_read(provider: Provider) {
    for expected in [Ok(0), Err(Errno::CONNRESET)] {
        let (a, b) = provider.paced_pair();
        let mut ring = Uring::new(&[&b]);
        ring.submit(&[ring.read(0, 0, 64), ring.read(0, 1, 64)]);
        match expected {
            Ok(_) => a.shutdown(FERRY_UNTIL_ARRIVED).unwrap(),
            Err(_) => drop(a),
        }
        assert_eq!([ring.result().1, ring.result().1], [expected; 2]);
    }
    assert!(!has_uring_worker());
}

/// io_uring refuses a file that has it wait in more than two places.
fn a_listener_can_be_polled() {
    let listener = Provider::Rxe.listener();
    let mut ring = Uring::new(&[&listener]);
    ring.submit(&[PollAdd::new(Fixed(0), libc::POLLIN as u32).build()]);
    assert!(!ring.has_result());
    let client = Ferry::dialing(dial_to(&listener));
    assert_eq!(ring.result().1, Ok(libc::POLLIN as usize));
    exchange(&client, &listener.accept_from(&client));
}

/// The driver looks only at the direction that a poller asks about.
fn epoll_may_change_what_it_asks_about() {
    let (a, b) = pair();
    let (set, data) = (
        epoll::create(CreateFlags::CLOEXEC).unwrap(),
        EventData::new_u64(0),
    );
    epoll::add(&set, &a, data, EventFlags::IN).unwrap();
    fill(&a);
    epoll::modify(&set, &a, data, EventFlags::OUT | EventFlags::ET).unwrap();
    let set = Ferry::from(std::fs::File::from(set));
    assert_eq!(set.events(), PollFlags::empty());
    b.read_numbered(0..CAPACITY);
    assert_eq!(set.wait_for(PollFlags::IN), Ok(PollFlags::IN));
}

/// Runs chains from the first file to the second until one fails.
fn transfer_until_failure(ring: &mut Uring) -> Errno {
    let chain = |round: u32| ring.transfer((0, 1), round * SLOTS..(round + 1) * SLOTS);
    (0..).map(chain).find_map(Result::err).unwrap()
}

/// Takes `memory` back, and checks that nothing writes to it during `meanwhile`.
#[track_caller]
fn check_given_back(memory: Buffer, meanwhile: impl FnOnce()) {
    let poison = pattern(9, memory.size);
    memory.put(&poison);
    meanwhile();
    assert!(memory.bytes() == poison, "a byte has landed there");
}

fn the_device_goes_under_a_transfer(provider: Provider) {
    provider.add_spare_link();
    let running = [false, true].map(|sqpoll| {
        let (a, b) = shared(pair_at(SPARE_ADDRESS, 0, SMALL));
        let thread = thread::spawn(move || {
            let mut ring = Uring::with(&[a, b], sqpoll, Buffer::zeroed(URING_MEMORY));
            (transfer_until_failure(&mut ring), ring)
        });
        b.status_when(|status| status.received_messages > 100);
        (thread, a, b)
    });
    delete_spare_device();
    for (thread, a, b) in running {
        let (errno, ring) = thread.join().unwrap();
        // One end may see its peer go first.
        assert!(
            [Errno::NODEV, Errno::CONNRESET].contains(&errno),
            "{errno:?}"
        );
        check_given_back(ring.memory, || {
            for file in [a, b] {
                file.status_when(|status| status.state == FERRY_STATE_FAILED);
                while file.read().is_ok() {}
            }
        });
        ring.memory.check_guards();
    }
}

/// The files and the memory outlive the child, so messages go on arriving where its read waited.
fn the_process_is_killed_under_a_transfer(provider: Provider) {
    let (protection, flags) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_SHARED | libc::MAP_ANONYMOUS,
    );
    // SAFETY: The mapping is a new one.
    let address = unsafe { libc::mmap(ptr::null_mut(), URING_MEMORY, protection, flags, -1, 0) };
    assert_ne!(address, libc::MAP_FAILED);
    let memory = Buffer {
        address: address as u64,
        size: URING_MEMORY,
    };
    let pinned = pinned_pages();
    for sqpoll in [false, true] {
        let (a, b) = provider.paced_pair();
        let child = Forked::run(|| {
            transfer_until_failure(&mut Uring::with(&[&a, &b], sqpoll, memory));
        });
        b.status_when(|status| status.received_messages > 100);
        child.kill();
        check_given_back(memory, || {
            let last = numbered(1, 0, 64);
            let mut numbers = Vec::new();
            thread::scope(|scope| {
                scope.spawn(|| a.write(&last).unwrap());
                while let (0, number) = verify(&b.read().unwrap()) {
                    numbers.push(number);
                }
            });
            assert!(numbers.windows(2).all(|two| two[1] == two[0] + 1));
            exchange(&a, &b);
        });
    }
    wait_until("nothing more is pinned", || pinned_pages() == pinned);
}

/// A new pair has no buffer to send from. io_uring's own want of a request is `EAGAIN`.
fn each_allocation_of_a_write_fails(provider: Provider) {
    let (shortage, message) = (Shortage::in_this_thread(), numbered(0, 0, UNPACKED));
    fail_at_least(2, |nth| {
        let (a, b) = provider.paced_pair();
        let mut ring = Uring::new(&[&a]);
        let write = [ring.write(0, 0, &message)];
        let (submitted, struck) = shortage.during(nth, || ring.try_submit(&write));
        assert!(matches!(
            submitted,
            Ok(()) | Err(Errno::AGAIN | Errno::NOMEM)
        ));
        // This also submits what could not be.
        let result = ring.result().1.map(drop);
        if result.is_err() {
            ring.submit(&write);
            assert_eq!(ring.result().1, Ok(UNPACKED));
        }
        b.read_numbered(0..1);
        exchange(&a, &b);
        (result, struck)
    });
}

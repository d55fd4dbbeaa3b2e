// SPDX-License-Identifier: GPL-2.0

//! Regions from a dma-buf.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;

use rustix::process::{setrlimit, Resource, Rlimit};

use crate::fixture::{Adapter::*, *};

tests![
    every_operation_on_rxe on Both,
    messages_land_in_it on Stock,
    each_adapter_maps_it_or_refuses on Stock,
    contiguous_memory_makes_a_larger_region on Stock,
    a_whole_gibibyte_on_rxe long on Stock,
    a_buffer_keeps_the_mode_of_its_file on Stock,
    what_cannot_be_registered_is_named on Stock,
    the_first_structure_still_registers on Stock,
    all_of_it_is_charged_to_the_user on Stock,
    nothing_lands_after_revoking on Both,
    nothing_lands_after_sigkill on Both,
    nothing_lands_after_removal on Both,
    nothing_lands_after_unplugging on Stock,
    each_verb_fails_in_turn on Stock,
    each_allocation_fails_in_turn long on Debug,
];

const MIB: usize = 1 << 20;
const SIZE: usize = 16 * PAGE;

#[track_caller]
fn import(file: &Ferry, dmabuf: &impl AsFd, range: Range<usize>, flags: u32) -> ferry_region {
    let request = dmabuf_request(dmabuf, range, flags);
    file.try_register(request).expect("register")
}

/// Returns the limit that the status names, and whose it is.
#[track_caller]
fn is_refused(file: &Ferry, request: ferry_region, errno: Errno, field: ferry_field) -> (u32, u64) {
    let before = file.status();
    assert_eq!(file.try_register(request).err(), Some(errno));
    let status = file.status();
    assert_eq!(status.refused_field, field);
    assert_eq!(status.pinned_bytes, before.pinned_bytes);
    (status.limit_owner, status.limit)
}

/// `a` writes all of `region`, which is `range` of `exported`, and reads that into a dma-buf of its own.
#[track_caller]
fn write_and_read(a: &Ferry, region: &ferry_region, exported: &Exported, range: Range<usize>) {
    let (size, mut expected) = (range.len(), exported.bytes());
    let data = pattern(region.handle.into(), size.next_multiple_of(PAGE));
    let (source, copy) = (Exported::with(&data), Exported::zeroed(data.len()));
    let from = import(a, &source.fd, 0..size, 0);
    let into = import(a, &copy.fd, 0..size, FERRY_LOCAL_WRITE);
    a.perform(&[
        write_op(whole(&from), region),
        read_op(whole(&into), region),
    ]);
    expected[range].copy_from_slice(&data[..size]);
    assert!(exported.bytes() == expected, "it writes other bytes");
    assert!(copy.bytes()[..size] == data[..size], "it reads other bytes");
    a.revoke(from.handle).unwrap();
    a.revoke(into.handle).unwrap();
}

fn every_operation_on_rxe() {
    for way in Way::ON_RXE {
        let ((a, b), exported) = (way.pair(), Exported::zeroed(SIZE));
        let range = PAGE + 8..SIZE - 3;
        let region = import(
            &b,
            &exported.fd,
            range.clone(),
            READ_WRITE | FERRY_REMOTE_ATOMIC,
        );
        assert_eq!(region.base, 8);
        write_and_read(&a, &region, &exported, range.clone());

        // The region holds the buffer by itself.
        let Exported { memory, .. } = { exported };
        assert_eq!(dmabufs(), 1);
        let message = numbered(0, 0, 100);
        memory.write(2 * PAGE - 50, &message);
        b.perform(&[send_op(segment(&region, PAGE - 58, 100))]);
        assert_eq!(a.read(), Ok(message));

        let mut word = 5_u64.to_ne_bytes();
        memory.write(range.start, &word);
        let (earlier, landing) = a.offer(8, FERRY_LOCAL_WRITE);
        a.perform(&[add_op(whole(&landing), &region, 2)]);
        memory.read(range.start, &mut word);
        assert_eq!([earlier.word(0), u64::from_ne_bytes(word)], [5, 7]);

        let (before, mut past) = (contents(&memory), write_op(whole(&landing), &region));
        past.remote_address += region.length - 7;
        expect_denial(way, &a, past);
        assert!(contents(&memory) == before);
        drop(b);
        wait_until("it is let go", || dmabufs() == 0);
    }
}

fn messages_land_in_it() {
    let check = |(a, b): (Ferry, Ferry)| {
        let (exported, message) = (Exported::zeroed(Inbox::SIZE), numbered(0, 0, UNPACKED));
        let region = import(&b, &exported.fd, 0..Inbox::SIZE, FERRY_LOCAL_WRITE);
        let receive = |place: u64| {
            let room = segment(&region, place as usize * Inbox::ROOM, Inbox::ROOM);
            receive_op(room).tagged(place)
        };
        let receives = Vec::from_iter((0..Inbox::PLACES).map(receive));
        assert_eq!(b.submit(&receives), Ok(receives.len()));
        a.write(&message).unwrap();
        let (event, _) = b.reap(0, 1, 0).unwrap().remove(0);
        assert_eq!((event.kind, event.error), (FERRY_EVENT_RECEIVED, 0));
        let place = &exported.bytes()[event.tag as usize * Inbox::ROOM..];
        assert!(place[..event.length as usize] == message);
    };
    check(Way::Fixed.pair_with(ZERO_COPY));
    check(Way::RxePaced.pair_with(ZERO_COPY));
    on_adapters(&[Mlx5], |adapter| check(adapter.pair_with(0, ZERO_COPY)));
}

fn each_adapter_maps_it_or_refuses() {
    on_adapters(&Adapter::USABLE, |adapter| {
        let ((a, b), exported) = (adapter.pair(), Exported::zeroed(4 * PAGE));
        let range = PAGE + 128..4 * PAGE - 5;
        let request = dmabuf_request(&exported.fd, range.clone(), READ_WRITE);
        let cannot = [Cxgb4, Erdma, Ocrdma, Mthca, Unknown, SmallPages].contains(&adapter);
        assert_eq!(adapter.can(FERRY_CAN_DMABUF), !cannot, "{adapter:?}");
        if cannot {
            is_refused(&b, request, Errno::OPNOTSUPP, FERRY_FIELD_DEVICE);
            return exchange(&a, &b);
        }
        let chosen = ferry_region {
            flags: request.flags | FERRY_SET_BASE,
            base: 0x7000_0000 + 128,
            ..request
        };
        for (request, base) in [(request, 128), (chosen, chosen.base)] {
            let region = b.try_register(request).unwrap();
            assert_eq!(region.base, base);
            write_and_read(&a, &region, &exported, range.clone());
        }
    });
    wait_until("all are let go", || dmabufs() == 0);
}

/// Writes a few bytes at each of `places` in `region`, which starts `start` bytes into `memory`.
#[track_caller]
fn sample(
    a: &Ferry,
    region: &ferry_region,
    memory: &ferry::Memory,
    start: usize,
    places: &[usize],
) {
    let data = |place: usize| pattern((place as u64) ^ u64::from(region.rkey), 64);
    for &place in places {
        let bytes = data(place);
        let mut op = write_op(copied(&bytes), region);
        op.remote_address += place as u64;
        a.perform(&[op]);
    }
    for &place in places {
        let mut seen = [0; 64];
        memory.read(start + place, &mut seen);
        assert!(seen[..] == data(place), "at {place}");
    }
}

fn contiguous_memory_makes_a_larger_region() {
    let (huge, scattered) = (Exported::of_huge_pages(20), Exported::scattered(1024));
    on_adapters(&[Mlx5, Qedr, Mlx4, BnxtRe, Irdma], |adapter| {
        let (a, b) = adapter.pair();
        let range = MIB + 128..40 * MIB;
        let plain = dmabuf_request(&huge.fd, range.clone(), READ_WRITE);
        let aligned = ferry_region {
            flags: plain.flags | FERRY_SET_BASE,
            base: plain.address,
            ..plain
        };
        // Each refusal names a length that works.
        let only = |request: ferry_region, most: usize| {
            let limit = is_refused(&b, request, Errno::RANGE, FERRY_FIELD_LENGTH);
            assert_eq!(limit, (FERRY_LIMIT_DEVICE, most as u64), "{adapter:?}");
            let length = limit.1;
            b.try_register(ferry_region { length, ..request }).unwrap();
        };
        let entries = match adapter {
            Qedr => 8192,
            Mlx4 => 511,
            _ => 512,
        };
        if adapter == Irdma {
            return only(aligned, entries * PAGE - 128);
        }
        let base = aligned.base + PAGE as u64;
        only(ferry_region { base, ..aligned }, entries * PAGE - 128);
        if entries < 1024 {
            only(dmabuf_request(&scattered, 0..4 * MIB, 0), entries * PAGE);
        }
        let seams = (1..20).map(|page| page * HUGE_PAGE - range.start - 32);
        let places = Vec::from_iter(seams.chain([0, 70_000, range.len() - 64]));
        for request in [aligned, plain] {
            let region = b.try_register(request).unwrap();
            sample(&a, &region, &huge.memory, range.start, &places);
        }
    });
}

fn a_whole_gibibyte_on_rxe() {
    const GIB: usize = FERRY_MAX_REGION as usize;
    let ((a, b), exported) = (pair(), Exported::zeroed(GIB + PAGE));
    let region = import(&b, &exported.fd, PAGE..GIB + PAGE, READ_WRITE);
    let places = [0, 2 * MIB - 32, GIB / 2 - 32, GIB - 64];
    sample(&a, &region, &exported.memory, PAGE, &places);
    for (range, limit) in [
        (0..GIB + 1, (FERRY_LIMIT_FERRY, GIB as u64)),
        (1..GIB + 1, (FERRY_LIMIT_DEVICE, GIB as u64 - 1)),
    ] {
        let request = dmabuf_request(&exported.fd, range, 0);
        assert_eq!(
            is_refused(&b, request, Errno::RANGE, FERRY_FIELD_LENGTH),
            limit
        );
    }
}

fn a_buffer_keeps_the_mode_of_its_file() {
    on_adapters(&[Qedr], |adapter| {
        let (a, b) = adapter.pair();
        let [readable, writable] = [libc::O_RDONLY, libc::O_WRONLY].map(|it| from_heap(SIZE, it));
        for (dmabuf, flags) in [
            (&readable, FERRY_LOCAL_WRITE),
            (&readable, FERRY_REMOTE_WRITE),
            (&readable, FERRY_REMOTE_ATOMIC),
            (&writable, 0),
        ] {
            let request = dmabuf_request(dmabuf, 0..SIZE, flags);
            is_refused(&b, request, Errno::ACCESS, FERRY_FIELD_DMABUF);
        }
        let region = import(&b, &readable, 0..SIZE, FERRY_REMOTE_READ);
        let copy = Buffer::with(&pattern(1, SIZE));
        let landing = a.register(copy, FERRY_LOCAL_WRITE);
        a.perform(&[read_op(whole(&landing), &region)]);
        copy.check_untouched();
        assert_eq!(
            b.submit(&[read_op(whole(&region), &landing)]),
            Err(Errno::ACCESS)
        );
        expect_denial(Way::Fixed, &a, write_op(whole(&landing), &region));
    });
}

fn what_cannot_be_registered_is_named() {
    let ((a, b), exported) = (pair(), Exported::zeroed(SIZE));
    let (good, other) = (
        dmabuf_request(&exported.fd, 0..SIZE, 0),
        File::open("/").unwrap(),
    );
    let changed = |change: &dyn Fn(&mut ferry_region)| {
        let mut request = good;
        change(&mut request);
        request
    };
    let heap = from_heap(SIZE, libc::O_RDWR);
    for (request, errno, field) in [
        (
            dmabuf_request(&other, 0..1, 0),
            Errno::INVAL,
            FERRY_FIELD_DMABUF,
        ),
        (
            changed(&|it| it.dmabuf = 999),
            Errno::INVAL,
            FERRY_FIELD_DMABUF,
        ),
        (
            changed(&|it| it.dmabuf = u32::MAX),
            Errno::INVAL,
            FERRY_FIELD_DMABUF,
        ),
        (
            changed(&|it| it.address = 1),
            Errno::RANGE,
            FERRY_FIELD_DMABUF,
        ),
        (
            changed(&|it| it.address = u64::MAX),
            Errno::RANGE,
            FERRY_FIELD_DMABUF,
        ),
        (
            changed(&|it| it.length = u64::MAX),
            Errno::RANGE,
            FERRY_FIELD_DMABUF,
        ),
        (
            changed(&|it| it.length = 0),
            Errno::INVAL,
            FERRY_FIELD_LENGTH,
        ),
        (
            changed(&|it| (it.flags, it.base) = (it.flags | FERRY_SET_BASE, 1)),
            Errno::INVAL,
            FERRY_FIELD_BASE,
        ),
        (
            changed(&|it| it.reserved = 1),
            Errno::TOOBIG,
            FERRY_FIELD_NONE,
        ),
        (changed(&|it| it.flags = 0), Errno::TOOBIG, FERRY_FIELD_NONE),
        (
            dmabuf_request(&heap, 0..SIZE, 0),
            Errno::OPNOTSUPP,
            FERRY_FIELD_DMABUF,
        ),
    ] {
        is_refused(&a, request, errno, field);
    }
    exchange(&a, &b);

    let (a, b) = Way::SiwPaced.pair();
    assert_eq!(a.port("siw0").features & FERRY_CAN_DMABUF, 0);
    is_refused(&a, good, Errno::OPNOTSUPP, FERRY_FIELD_DEVICE);
    exchange(&a, &b);
    drop((exported, heap));
    assert_eq!(dmabufs(), 0);
}

fn the_first_structure_still_registers() {
    let ((a, b), buffer) = (pair(), Buffer::zeroed(PAGE));
    let short = ferry_region {
        size: 40,
        dmabuf: 7,
        reserved: 9,
        ..region_request(buffer, READ_WRITE)
    };
    let region = b.try_register(short).unwrap();
    assert_eq!((region.size, region.dmabuf, region.reserved), (40, 7, 9));
    a.perform(&[write_op(copied(b"old"), &region)]);
    assert_eq!(buffer.part(0, 3).bytes(), b"old");
}

fn all_of_it_is_charged_to_the_user() {
    reload_module("max_user_pinned_mib=3");
    let_everybody_open();
    let exported = Exported::zeroed(MIB);
    let user = Forked::run_as(NOBODY, || {
        let (current, maximum) = (Some(0), Some(0));
        setrlimit(Resource::Memlock, Rlimit { current, maximum }).unwrap();
        let (a, b) = pair();
        let [first, ..] = [&a, &a, &b].map(|file| import(file, &exported.fd, 0..1, 0));
        assert_eq!(a.status().pinned_bytes, 2 * MIB as u64);
        let request = dmabuf_request(&exported.fd, 0..1, 0);
        let limit = is_refused(&b, request, Errno::DQUOT, FERRY_FIELD_PINNED_BYTES);
        assert_eq!(limit, (FERRY_LIMIT_USER, 3 * MIB as u64));
        a.revoke(first.handle).unwrap();
        b.try_register(request).unwrap();
    });
    user.succeeds();
}

/// The peer WRITEs into the owner's dma-buf, and the owner READs into it, without end.
struct Storm {
    memory: ferry::Memory,
    region: ferry_region,
    write: ferry_op,
    read: ferry_op,
}

impl Storm {
    fn between(peer: &Ferry, owner: &Ferry) -> Self {
        let Exported { fd, memory } = Exported::zeroed(SIZE);
        let region = import(owner, &fd, 0..SIZE, READ_WRITE);
        let source = peer.register(Buffer::with(&pattern(1, SIZE)), FERRY_REMOTE_READ);
        Self {
            memory,
            region,
            write: write_op(whole(&source), &region),
            read: read_op(whole(&region), &source),
        }
    }

    /// Returns once an operation has failed.
    fn blow(file: &Ferry, op: ferry_op) {
        let succeeds = |events: Vec<(ferry_event, _)>| events.iter().all(|it| it.0.error == 0);
        while file
            .submit(&[op; 4])
            .and_then(|_| file.reap(0, 8, 0))
            .is_ok_and(succeeds)
        {}
    }

    /// Runs `end` in the midst of it. From its return on, the memory is the test's again.
    fn ended_by(&self, peer: &Ferry, owner: Option<&Ferry>, end: impl FnOnce()) {
        let mine = pattern(2, SIZE);
        thread::scope(|threads| {
            threads.spawn(|| Self::blow(peer, self.write));
            if let Some(owner) = owner {
                threads.spawn(|| Self::blow(owner, self.read));
                owner.status_when(|status| status.remote_operations > 8);
            }
            peer.status_when(|status| status.remote_operations > 8);
            assert!(contents(&self.memory) == pattern(1, SIZE));
            end();
            self.memory.write(0, &mine);
        });
        wait_until("the dma-buf is let go", || dmabufs() == 0);
        assert!(contents(&self.memory) == mine, "a byte has landed");
    }
}

fn nothing_lands_after_revoking() {
    for way in Way::ON_RXE {
        let (peer, owner) = way.pair();
        let storm = Storm::between(&peer, &owner);
        storm.ended_by(&peer, Some(&owner), || {
            owner.revoke(storm.region.handle).unwrap();
        });
    }
}

fn nothing_lands_after_sigkill() {
    for way in [Way::Fixed, Way::RxePaced] {
        let (peer, owner) = way.pair();
        let storm = Storm::between(&peer, &owner);
        let victim = Forked::run(|| Storm::blow(&owner, storm.read));
        owner.status_when(|status| status.remote_operations > 8);
        drop(owner);
        storm.ended_by(&peer, None, || victim.kill());
    }
}

fn nothing_lands_after_removal() {
    add_spare_link();
    let (peer, owner) = pair_from(on_spare());
    let storm = Storm::between(&peer, &owner);
    storm.ended_by(&peer, Some(&owner), || {
        run("rdma link delete spare0");
    });
    let late = Exported::zeroed(PAGE);
    assert_eq!(
        owner.try_register(dmabuf_request(&late.fd, 0..1, 0)),
        Err(Errno::NODEV)
    );
    assert_eq!(owner.revoke(storm.region.handle), Ok(()));
}

fn nothing_lands_after_unplugging() {
    on_adapters(&[Mlx5], |adapter| {
        let (peer, owner) = adapter.pair();
        let storm = Storm::between(&peer, &owner);
        storm.ended_by(&peer, Some(&owner), || adapter.replug());
    });
}

/// A failed attempt leaves nothing, and the next one works.
#[track_caller]
fn check_attempt(result: Result<ferry_region, Errno>, (a, b): (Ferry, Ferry), exported: &Exported) {
    assert_eq!(b.status().regions, u32::from(result.is_ok()));
    let region = result.unwrap_or_else(|_| import(&b, &exported.fd, 0..SIZE, READ_WRITE));
    sample(&a, &region, &exported.memory, 0, &[SIZE - 64]);
}

/// On the stock kernel, since the debug one bounces the adapter's DMA.
fn each_verb_fails_in_turn() {
    on_adapters(&[Mlx5], |adapter| {
        let (exported, mut failed) = (Exported::zeroed(SIZE), Vec::new());
        for nth in 1.. {
            let pair = adapter.pair();
            // A new connection's own polls must not be the ones that fail.
            exchange(&pair.0, &pair.1);
            sleep_ms(20);
            adapter.set("fail_verb", nth);
            let result = (pair.1).try_register(dmabuf_request(&exported.fd, 0..SIZE, READ_WRITE));
            let struck = adapter.count("fail_verb") == 0;
            adapter.set("fail_verb", 0);
            assert!(
                matches!(result, Ok(_) | Err(Errno::NOMEM | Errno::IO)),
                "{result:?}"
            );
            check_attempt(result, pair, &exported);
            adapter.expect_idle();
            if !struck {
                break;
            }
            failed.push(adapter.get("failed_verb"));
        }
        for verb in ["alloc_mr", "map_mr_sg", "create_qp", "post_send"] {
            assert!(
                failed.iter().any(|it| it == verb),
                "no {verb} in {failed:?}"
            );
        }
    });
    wait_until("it is let go", || dmabufs() == 0);
}

fn each_allocation_fails_in_turn() {
    let (exported, shortage) = (Exported::zeroed(SIZE), Shortage::in_this_thread());
    // The kernel warns if it cannot map a dma-buf, which it does only for the first region.
    let holder = Ferry::created(on_rxe());
    import(&holder, &exported.fd, 0..1, 0);
    let request = dmabuf_request(&exported.fd, 0..SIZE, READ_WRITE);
    fail_each(|nth| {
        let pair = pair();
        let (result, struck) = shortage.during(nth, || pair.1.try_register(request));
        check_attempt(result, pair, &exported);
        (result.map(drop), struck)
    });
    drop((holder, exported));
    wait_until("it is let go", || dmabufs() == 0);
}

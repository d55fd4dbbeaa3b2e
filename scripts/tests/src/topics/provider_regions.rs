// SPDX-License-Identifier: GPL-2.0

//! Regions, on simulated adapters that have each provider's rules.

use rustix::process::{setrlimit, Resource, Rlimit};

use crate::fixture::{Adapter::*, *};

tests![
    a_region_is_the_memory_that_was_named on Stock,
    atomics_are_offered_where_they_work on Stock,
    a_region_that_ferry_pins_has_a_limit on Stock,
    a_region_starts_where_its_device_allows on Stock,
    a_small_region_never_gets_a_revoked_key on Stock,
    a_large_region_never_gets_a_revoked_key on Stock,
    holding_keys_back_costs_no_locked_memory on Stock,
    no_region_is_offered_where_dma_bounces,
    the_kernel_suite,
];

/// More pages than qedr, whose limit is the highest, can fast-register.
const LARGE: usize = 8193 * PAGE;

/// Writes to all of `buffer` through the peer's `region`, from its start, and reads that back.
#[track_caller]
fn write_and_read(adapter: Adapter, a: &Ferry, region: &ferry_region, buffer: Buffer) {
    let data = pattern(region.handle.into(), buffer.size);
    let copy = Buffer::at_offset(PAGE - 128, buffer.size);
    let (source, sink) = (
        a.register(Buffer::with(&data), 0),
        a.register(copy, FERRY_LOCAL_WRITE),
    );
    a.perform(&[
        write_op(whole(&source), region),
        read_op(whole(&sink), region),
    ]);
    assert!(buffer.bytes() == data, "{adapter:?} writes other bytes");
    assert!(copy.bytes() == data, "{adapter:?} reads other bytes");
    copy.check_guards();
}

fn a_region_is_the_memory_that_was_named() {
    on_adapters(&Adapter::USABLE, |adapter| {
        let (a, b) = adapter.pair();
        let fresh = || Buffer::at_offset(128, 3 * PAGE);
        // Ferry may do without on a provider that it does not know.
        if adapter == Mthca || adapter == Unknown && !adapter.can(FERRY_CAN_REGISTER) {
            let refused = b.try_register(region_request(fresh(), READ_WRITE));
            assert_eq!(refused.err(), Some(Errno::OPNOTSUPP));
            return assert!(!adapter.can(FERRY_CAN_REGISTER));
        }
        // After the first revocation Ferry may register in another way.
        for base in [None, Some(0x7000_0000 + 128), None] {
            let buffer = fresh();
            let flags = READ_WRITE | base.map_or(0, |_| FERRY_SET_BASE);
            let request = ferry_region {
                base: base.unwrap_or(0),
                ..region_request(buffer, flags)
            };
            let registered = b.try_register(request);
            if base.is_some() && !adapter.can(FERRY_CAN_CHOOSE_BASE) {
                assert_eq!(registered.err(), Some(Errno::INVAL), "{adapter:?}");
                continue;
            }
            let region = registered.unwrap_or_else(|errno| panic!("{adapter:?}: {errno}"));
            assert!(base.is_none_or(|base| base == region.base));
            write_and_read(adapter, &a, &region, buffer);
            buffer.check_guards();
            b.revoke(region.handle).unwrap();
        }
        assert!(adapter.can(FERRY_CAN_REGISTER));
    });
}

fn atomics_are_offered_where_they_work() {
    on_adapters(&[Qedr, Hns, Irdma, BnxtRe, Ionic], |adapter| {
        let ((a, b), word) = (adapter.pair(), Buffer::zeroed(8));
        let granted = b.try_register(region_request(word, FERRY_REMOTE_ATOMIC));
        assert_eq!(adapter.can(FERRY_CAN_SERVE_ATOMIC), adapter != Irdma);
        if adapter == Irdma {
            return assert_eq!(granted.err(), Some(Errno::OPNOTSUPP));
        }
        let (_, old) = a.offer(8, FERRY_LOCAL_WRITE);
        let add = add_op(whole(&old), &granted.unwrap(), 5);
        if !adapter.can(FERRY_CAN_ATOMIC) && matches!(adapter, BnxtRe | Ionic) {
            return assert_eq!(a.submit(&[add]), Err(Errno::OPNOTSUPP));
        }
        a.perform(&[add]);
        assert_eq!(word.word(0), 5, "{adapter:?}");
    });
}

fn a_region_that_ferry_pins_has_a_limit() {
    const MOST: usize = 512 * PAGE;
    on_adapters(&[Irdma, Hns], |adapter| {
        let ((a, b), buffer) = (adapter.pair(), Buffer::zeroed(MOST + 1));
        let refused = b.try_register(region_request(buffer, READ_WRITE));
        assert_eq!(refused.err(), Some(Errno::RANGE), "{adapter:?}");
        let status = b.status();
        assert_eq!(
            (status.refused_field, status.limit_owner, status.limit),
            (FERRY_FIELD_LENGTH, FERRY_LIMIT_DEVICE, MOST as u64)
        );

        let (pinned, largest) = (pinned_pages(), buffer.part(0, MOST));
        let region = b.register(largest, READ_WRITE);
        assert_eq!(
            (pinned_pages() - pinned, bytes_charged_as_pinned()),
            (512, MOST)
        );
        b.revoke(region.handle).unwrap();
        assert_eq!((pinned_pages(), bytes_charged_as_pinned()), (pinned, 0));
        // What it is read back into is not aligned, and has the same limit.
        let most = largest.part(0, MOST - PAGE);
        write_and_read(adapter, &a, &b.register(largest, READ_WRITE), most);
    });
}

fn a_region_starts_where_its_device_allows() {
    on_adapters(&[Hns, Irdma], |adapter| {
        let ((a, b), buffer) = (adapter.pair(), Buffer::at_offset(127, PAGE));
        let registered = b.try_register(region_request(buffer, READ_WRITE));
        let alignment = adapter.port().region_alignment;
        if adapter == Hns {
            assert_eq!((registered.err(), alignment), (Some(Errno::INVAL), 128));
            assert_eq!(b.status().refused_field, FERRY_FIELD_BASE);
        } else {
            assert_eq!(alignment, 1);
            write_and_read(adapter, &a, &registered.unwrap(), buffer);
        }
    });
}

/// Revokes a region `rounds` times, and then has the peer write with the last of those keys.
fn revoke_and_write_late(adapter: Adapter, size: usize, rounds: usize) {
    let ((a, b), old) = (adapter.pair(), Buffer::zeroed(size));
    let mut revoked = vec![];
    for _ in 0..rounds {
        revoked.push(b.register(old, READ_WRITE));
        b.revoke(revoked.last().unwrap().handle).unwrap();
    }
    let (new, region) = b.offer(size, READ_WRITE);
    let start = new.part(0, 8);
    write_and_read(adapter, &a, &region, start);
    start.put(&[0; 8]);

    // Where the base is the address, the key alone must keep the WRITE out.
    let rkey = revoked.last().unwrap().rkey;
    let late = write_op(copied(b"too late"), &ferry_region { rkey, ..region });
    expect_denial(Way::Fixed, &a, late);
    assert_eq!(start.bytes(), [0; 8], "{adapter:?}");
    assert!(revoked.iter().all(|old| old.rkey != region.rkey));
    assert_eq!(adapter.count("reused_keys"), 0, "{adapter:?}");
}

fn a_small_region_never_gets_a_revoked_key() {
    on_adapters(&[Mlx5, Qedr, BnxtRe, Hns, Ionic, Pvrdma], |adapter| {
        revoke_and_write_late(adapter, 2 * PAGE, 250);
    });
}

fn a_large_region_never_gets_a_revoked_key() {
    on_adapters(&[Mlx5, Qedr, Ocrdma, SmallPages], |adapter| {
        // The others can fast-register no memory of a program's, so any size is too large.
        let size = if matches!(adapter, Mlx5 | Qedr) {
            LARGE
        } else {
            PAGE
        };
        revoke_and_write_late(adapter, size, 3);
    });
}

/// Regions that grant atomics are never fast-registered here, so each old key takes a trial.
fn holding_keys_back_costs_no_locked_memory() {
    const SIZE: usize = 4 * PAGE;
    let_everybody_open();
    on_adapters(&[Mlx5, Qedr], |adapter| {
        let user = Forked::run_as(NOBODY, || {
            let (current, maximum) = (Some(SIZE as u64), Some(SIZE as u64));
            setrlimit(Resource::Memlock, Rlimit { current, maximum }).unwrap();
            let ((_a, b), buffer) = (adapter.pair(), Buffer::zeroed(SIZE));
            let mut keys = vec![];
            for _ in 0..12 {
                let region = b.register(buffer, FERRY_REMOTE_ATOMIC);
                assert_eq!(bytes_charged_as_pinned(), SIZE, "{adapter:?}");
                assert!(!keys.iter().rev().take(8).any(|&old| old == region.rkey));
                keys.push(region.rkey);
                b.revoke(region.handle).unwrap();
            }
            assert_eq!(bytes_charged_as_pinned(), 0);
        });
        user.succeeds();
    });
}

fn no_region_is_offered_where_dma_bounces() {
    on_adapters(&[Mlx5, Cxgb4, Irdma], |adapter| {
        assert!(!adapter.can(FERRY_CAN_REGISTER), "{adapter:?}");
        let (a, _b) = adapter.pair();
        let refused = a.try_register(region_request(Buffer::zeroed(PAGE), READ_WRITE));
        assert_eq!(refused.err(), Some(Errno::OPNOTSUPP));
    });
}

fn the_kernel_suite() {
    on_adapters(&Adapter::USABLE, |adapter| {
        // It runs on each adapter that has its address, so once is enough for all.
        if Some(&adapter) != Adapter::USABLE.last() {
            return;
        }
        run_kunit_suite("ferry_providers");
        for each in Adapter::USABLE.into_iter().filter(|&each| each != ManyGids) {
            assert_ne!(each.count("executed"), 0, "{each:?} was left out");
            each.expect_idle();
        }
    });
}

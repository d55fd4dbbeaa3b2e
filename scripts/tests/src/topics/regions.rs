// SPDX-License-Identifier: GPL-2.0

//! `FERRY_REGISTER` and `FERRY_REVOKE`: what can be a region, and by which address it is known.

use crate::fixture::*;

tests![
    any_size_at_any_alignment_between_guard_bytes on Both,
    a_whole_gibibyte on Stock,
    the_base_is_the_callers_choice,
    on_iwarp_the_base_is_the_address,
    bad_requests_pin_nothing,
    read_only_memory_can_only_be_read,
    a_handle_is_never_used_twice,
    registered_before_connecting_and_kept_across_a_reset,
];

/// Fills `buffer` through the peer's `region`, from `offset` on, and reads it back.
#[track_caller]
fn write_and_read(a: &Ferry, region: &ferry_region, offset: usize, buffer: Buffer) {
    let data = pattern(region.handle.into(), buffer.size);
    let source = a.register(Buffer::with(&data), 0);
    let copy = Buffer::at_offset(PAGE - 3, buffer.size);
    let sink = a.register(copy, FERRY_LOCAL_WRITE);
    a.perform(&[
        write_op(whole(&source), region).at(offset as i64),
        read_op(whole(&sink), region).at(offset as i64),
    ]);
    assert!(buffer.bytes() == data, "written to {region:?}");
    assert!(copy.bytes() == data, "read from {region:?}");
    copy.check_guards();
}

fn with_base(buffer: Buffer, base: u64) -> ferry_region {
    ferry_region {
        base,
        ..region_request(buffer, READ_WRITE | FERRY_SET_BASE)
    }
}

fn any_size_at_any_alignment_between_guard_bytes() {
    for way in [Way::Fixed, Way::SiwPaced] {
        let (a, b) = way.pair();
        let shapes = [(0, 1), (4095, 1), (4095, 2), (1, 4095), (100, 4096)];
        for (offset, size) in shapes.into_iter().chain([(0, 8192), (7, 70_001)]) {
            let buffer = Buffer::at_offset(offset, size);
            let region = b.register(buffer, READ_WRITE);
            // The upper half of the address space is the kernel's.
            assert!(region.base < 1 << 63 && region.base as usize % PAGE == offset);
            write_and_read(&a, &region, 0, buffer);
            buffer.check_guards();
            let status = b.status();
            let held = (status.regions, status.pinned_bytes as usize);
            assert_eq!(held, (1, buffer.span()));
            b.revoke(region.handle).unwrap();
        }
    }
}

fn a_whole_gibibyte() {
    const SIZE: usize = FERRY_MAX_REGION as usize;
    let all = Buffer::zeroed(SIZE + 100);
    let (aligned, unaligned) = (all.part(0, SIZE), all.part(100, SIZE));
    // rxe has no room for the one page more.
    let file = Ferry::created(on_rxe());
    let request = region_request(unaligned, READ_WRITE);
    assert_eq!(file.try_register(request), Err(Errno::RANGE));
    let status = file.status();
    let named = (status.limit_owner, status.limit as usize);
    assert_eq!(named, (FERRY_LIMIT_DEVICE, SIZE - 100));

    for (way, buffer) in [(Way::Fixed, aligned), (Way::SiwPaced, unaligned)] {
        let (a, b) = way.pair();
        let region = b.register(buffer, READ_WRITE);
        for offset in [0, SIZE / 2 - 2500, SIZE - 5000] {
            buffer.part(offset, 5000).put(&[0; 5000]);
            write_and_read(&a, &region, offset, buffer.part(offset, 5000));
        }
        assert_eq!(b.status().pinned_bytes as usize, buffer.span());
    }
    all.check_guards();
}

fn the_base_is_the_callers_choice() {
    let (a, b) = pair();
    for base in [0, 100, 0xfedc_ba98_7654_3210] {
        let buffer = Buffer::at_offset(base as usize % PAGE, 10_000);
        let region = b.try_register(with_base(buffer, base)).unwrap();
        assert_eq!(region.base, base);
        write_and_read(&a, &region, 0, buffer);
        buffer.check_guards();
    }
    for (offset, base) in [(100, 0), (0, 100), (100, 4096 + 101)] {
        let request = with_base(Buffer::at_offset(offset, 10), base);
        assert_eq!(b.try_register(request), Err(Errno::INVAL));
        assert_eq!(b.status().refused_field, FERRY_FIELD_BASE);
    }
    let wrapping = with_base(Buffer::zeroed(2 * PAGE), (PAGE as u64).wrapping_neg());
    assert_eq!(b.try_register(wrapping), Err(Errno::INVAL));
    assert_eq!(b.status().regions, 3);
}

fn on_iwarp_the_base_is_the_address() {
    let (a, b) = Way::SiwPaced.pair();
    let buffer = Buffer::zeroed(100);
    assert_eq!(b.try_register(with_base(buffer, 0)), Err(Errno::INVAL));
    assert_eq!(b.status().refused_field, FERRY_FIELD_BASE);
    assert_eq!(b.register(buffer, READ_WRITE).base, buffer.address);
    let region = b.try_register(with_base(buffer, buffer.address)).unwrap();
    write_and_read(&a, &region, 0, buffer);
}

fn bad_requests_pin_nothing() {
    let valid = region_request(Buffer::zeroed(PAGE), READ_WRITE);
    assert_eq!(Ferry::open().try_register(valid), Err(Errno::BADFD));
    let file = Ferry::created(on_rxe());
    let refuses = |errno, spoil: &dyn Fn(&mut ferry_region)| {
        let mut request = valid;
        spoil(&mut request);
        assert_eq!(file.try_register(request), Err(errno), "{request:?}");
        file.status()
    };
    refuses(Errno::OPNOTSUPP, &|r| r.flags |= 1 << 31);
    refuses(Errno::TOOBIG, &|r| r.base = PAGE as u64);
    refuses(Errno::TOOBIG, &|r| r.handle = 1);
    refuses(Errno::TOOBIG, &|r| r.rkey = 1);
    let status = refuses(Errno::INVAL, &|r| r.length = 0);
    assert_eq!(status.refused_field, FERRY_FIELD_LENGTH);
    let most = u64::from(FERRY_MAX_REGION);
    for length in [most + 1, (1 << 32) + 1, u64::MAX] {
        let status = refuses(Errno::RANGE, &|r| r.length = length);
        let named = (status.refused_field, status.limit_owner, status.limit);
        assert_eq!(named, (FERRY_FIELD_LENGTH, FERRY_LIMIT_FERRY, most));
    }
    let half_mapped = Memory::cut_short(&[0; PAGE], PAGE / 2).address() as u64;
    for address in [0, half_mapped, 0xffff_8880_0000_0000, u64::MAX - 10] {
        refuses(Errno::FAULT, &|r| r.address = address);
    }
    // The handle cannot be returned, so nobody could revoke the region.
    let number = ioctl_number(FERRY_CMD_REGISTER);
    let answer = file.ioctl_at(number, &Memory::read_only(valid.bytes()));
    assert_eq!(answer, Err(Errno::FAULT));

    let status = file.status();
    assert_eq!((status.regions, status.pinned_bytes), (0, 0));
    assert_eq!((pinned_pages(), bytes_charged_as_pinned()), (0, 0));
    file.try_register(valid).unwrap();
}

fn read_only_memory_can_only_be_read() {
    for way in [Way::Fixed, Way::SiwPaced] {
        let (a, b) = way.pair();
        let data = pattern(1, 100);
        let address = Memory::read_only(&data).address() as u64;
        let constant = Buffer { address, size: 100 };
        for right in [FERRY_LOCAL_WRITE, FERRY_REMOTE_WRITE] {
            let request = region_request(constant, right);
            assert_eq!(b.try_register(request), Err(Errno::FAULT));
        }
        let region = b.register(constant, FERRY_REMOTE_READ);
        let (copy, sink) = a.offer(100, FERRY_LOCAL_WRITE);
        a.perform(&[read_op(whole(&sink), &region)]);
        assert_eq!(copy.bytes(), data);
    }
}

fn a_handle_is_never_used_twice() {
    let (file, other) = pair();
    let buffer = Buffer::zeroed(1);
    let mut used = vec![0];
    for _ in 0..20 {
        let handle = file.register(buffer, 0).handle;
        assert!(!used.contains(&handle), "{handle} after {used:?}");
        for &old in &used {
            assert_eq!(file.revoke(old), Err(Errno::NOENT));
        }
        assert_eq!(other.revoke(handle), Err(Errno::NOENT));
        assert_eq!(file.revoke(handle), Ok(()));
        used.push(handle);
    }
}

fn registered_before_connecting_and_kept_across_a_reset() {
    let host = Ferry::created(on_rxe());
    let (buffer, region) = host.offer(5000, READ_WRITE);
    for _ in 0..2 {
        let device = Ferry::created(on_rxe());
        join(&host, &device);
        buffer.put(&[0; 5000]);
        write_and_read(&device, &region, 0, buffer);
        // The handle still serves our own operations, too.
        host.perform(&[send_op(segment(&region, 10, 100))]);
        assert_eq!(device.read().unwrap(), buffer.part(10, 100).bytes());

        expect_denial(
            Way::Fixed,
            &device,
            write_op(copied(b"x"), &region).at(5000),
        );
        expect_failure(&host, Errno::KEYREJECTED);
        host.reset().unwrap();
    }
}

// SPDX-License-Identifier: GPL-2.0

//! The peer reaches only what was granted to it.

use crate::fixture::*;

tests![
    the_key_of_another_domain on Both,
    a_revoked_key on Both,
    one_byte_past_either_end_of_an_unaligned_region on Both,
    each_right_stands_alone,
    a_part_is_granted_as_a_region_of_its_own,
    close_revokes_before_it_returns,
    nothing_lands_once_revoke_has_returned on Both,
];

const WAYS: [Way; 3] = [Way::Fixed, Way::RxePaced, Way::SiwPaced];

/// Checks that the side that was reached for has ended, and says why if its provider tells.
#[track_caller]
fn has_ended(way: Way, target: &Ferry, key_is_known: bool) {
    let status = target.status_when(|status| status.state == FERRY_STATE_FAILED);
    if key_is_known || !way.is_iwarp() {
        assert_eq!(
            status.error,
            libc::EKEYREJECTED as u32,
            "{way:?} {status:?}"
        );
    }
}

fn the_key_of_another_domain() {
    for way in WAYS {
        let (friend, owner) = way.pair();
        let (buffer, region) = owner.offer(100, READ_WRITE);
        let (stranger, target) = way.pair();
        expect_denial(way, &stranger, write_op(copied(&[1; 100]), &region));
        has_ended(way, &target, false);
        buffer.check_untouched();

        friend.perform(&[write_op(copied(&[2; 100]), &region)]);
        friend.settle(&owner);
        assert_eq!(buffer.bytes(), [2; 100]);

        let (stranger, _target) = way.pair();
        let (loot, sink) = stranger.offer(100, FERRY_LOCAL_WRITE);
        expect_denial(way, &stranger, read_op(whole(&sink), &region));
        loot.check_untouched();
    }
}

fn a_revoked_key() {
    for way in WAYS {
        let (a, b) = way.pair();
        let (buffer, region) = b.offer(100, READ_WRITE);
        a.perform(&[write_op(copied(&[1; 100]), &region)]);
        a.settle(&b);
        b.revoke(region.handle).unwrap();
        // The same memory again must not bring the old key back.
        assert_ne!(b.register(buffer, READ_WRITE).rkey, region.rkey);
        expect_denial(way, &a, write_op(copied(&[2; 100]), &region));
        has_ended(way, &b, false);
        assert_eq!(buffer.bytes(), [1; 100]);
    }
}

fn one_byte_past_either_end_of_an_unaligned_region() {
    for way in WAYS {
        for (offset, length) in [(-1, 2), (0, 1001), (1000, 1)] {
            let (a, b) = way.pair();
            let buffer = Buffer::at_offset(PAGE - 501, 1000);
            let region = b.register(buffer, READ_WRITE);
            let op = write_op(copied(&vec![1; length]), &region).at(offset);
            expect_denial(way, &a, op);
            has_ended(way, &b, true);
            buffer.check_untouched();
        }
    }
}

fn each_right_stands_alone() {
    for way in [Way::Fixed, Way::SiwPaced] {
        let atomic = FERRY_REMOTE_ATOMIC * u32::from(!way.is_iwarp());
        for (opcode, right) in [
            (FERRY_OP_WRITE, FERRY_REMOTE_WRITE),
            (FERRY_OP_READ, FERRY_REMOTE_READ),
            (FERRY_OP_FETCH_ADD, atomic),
        ] {
            if right == 0 {
                continue;
            }
            let all_others = (FERRY_LOCAL_WRITE | READ_WRITE | atomic) & !right;
            for lacking in [0, all_others] {
                let (a, b) = way.pair();
                let ours = Buffer::with(&[7; 8]);
                let local = whole(&a.register(ours, FERRY_LOCAL_WRITE));
                a.perform(&[remote_op(opcode, local, &b.offer(8, right).1)]);

                ours.put(&[7; 8]);
                let (theirs, region) = b.offer(8, lacking);
                expect_denial(way, &a, remote_op(opcode, local, &region));
                has_ended(way, &b, opcode == FERRY_OP_WRITE && region.rkey != 0);
                theirs.check_untouched();
                assert_eq!(ours.bytes(), [7; 8]);
            }
        }
    }
}

fn a_part_is_granted_as_a_region_of_its_own() {
    for way in [Way::Fixed, Way::SiwPaced] {
        let (a, b) = way.pair();
        let (buffer, all) = b.offer(3000, 0);
        let part = b.register(buffer.part(1000, 1000), FERRY_REMOTE_WRITE);
        let expected = [[0; 1000], [1; 1000], [0; 1000]].concat();
        a.perform(&[write_op(copied(&[1; 1000]), &part)]);
        a.settle(&b);
        b.perform(&[send_op(whole(&all))]);
        assert_eq!(a.read().unwrap(), expected);

        b.revoke(all.handle).unwrap();
        a.perform(&[write_op(copied(&[1]), &part)]);
        exchange(&a, &b);
        expect_denial(way, &a, write_op(copied(&[2]), &part).at(1000));
        has_ended(way, &b, true);
        assert_eq!(buffer.bytes(), expected);
    }
}

fn close_revokes_before_it_returns() {
    let (a, b) = pair_with(ferry_config {
        linger_ms: FERRY_MAX_LINGER_MS,
        ..SMALL
    });
    let (buffer, region) = b.offer(100, READ_WRITE);
    // Unsent messages keep the queue pair alive after close.
    fill(&b);
    drop(b);
    assert_eq!(bytes_charged_as_pinned(), 0);
    assert_eq!(a.submit(&[write_op(copied(&[1; 100]), &region)]), Ok(1));
    assert_eq!(a.outcomes(1)[0].error, libc::EKEYREJECTED as u32);
    buffer.check_untouched();
}

fn nothing_lands_once_revoke_has_returned() {
    for way in [Way::Fixed, Way::SiwPaced] {
        let (a, b) = way.pair();
        let buffer = Buffer::zeroed(8);
        let region = b.register_dirty(buffer, FERRY_REMOTE_WRITE);
        let op = write_op(copied(&[1; 8]), &region).flagged(FERRY_QUIET);
        thread::scope(|scope| {
            scope.spawn(|| while a.submit(&[op; 4]).is_ok() {});
            wait_until("the WRITEs land", || buffer.word(0) != 0);
            b.revoke(region.handle).unwrap();
            // One that had begun may still end.
            sleep_ms(50);
            buffer.put(&[0; 8]);
        });
        has_ended(way, &b, false);
        buffer.check_untouched();
    }
}

// SPDX-License-Identifier: GPL-2.0

//! A device that does not destroy what it is told to. The debug kernel has no kprobes, and would
//! report the leaks.

use super::removal::delete_spare_device;
use crate::fixture::*;

tests![
    a_queue_pair_keeps_its_buffers on Stock,
    a_region_that_stays_ends_its_connection on Stock,
    a_queue_or_domain_keeps_the_module_until_its_device_goes on Stock,
];

pub(super) fn failing<T>(functions: &str, step: impl FnOnce() -> T) -> T {
    run(&format!(
        "modprobe ferry_false_failure functions={functions}"
    ));
    let result = step();
    run("rmmod ferry_false_failure");
    result
}

#[track_caller]
fn expect_leaks(objects: u64, bytes: u32) {
    let leaks = || {
        let port = Ferry::open().port("spare0");
        (port.leaked_objects, port.leaked_bytes)
    };
    becomes_true(|| leaks() == (objects, bytes.into()));
    assert_eq!(leaks(), (objects, bytes.into()));
}

fn a_queue_pair_keeps_its_buffers() {
    add_spare_link();
    let fixed = || pair_from(on_spare());
    let by_address = || pair_at(SPARE_ADDRESS, FERRY_RAW, SMALL);
    for (make, round) in [(&fixed as &dyn Fn() -> _, 1), (&by_address, 2)] {
        let (a, b) = make();
        // With no completion, the device has not given the buffers back either.
        failing("ib_destroy_qp_user,ferry_shim_poll_cq", || {
            a.write(b"waits").unwrap();
            drop((a, b));
            expect_leaks(
                2 * round,
                round as u32 * (2 * DEPTH + 1) * SMALL.max_message,
            );
        });
    }
    assert!(run("ferry devices").contains("leaked: 4 objects"));
    assert_eq!(Ferry::open().port("rxe0").leaked_objects, 0);
    delete_spare_device();
}

fn a_region_that_stays_ends_its_connection() {
    add_spare_link();
    let (a, _b) = pair_from(on_spare());
    let (_, region) = a.offer(100, FERRY_REMOTE_WRITE);
    let revoked = failing("ib_dereg_mr_user", || a.revoke(region.handle));
    assert_eq!(revoked, Err(Errno::IO));
    assert_eq!(expect_failure(&a, Errno::IO).cause, FERRY_CAUSE_VERB);
    expect_leaks(1, 100);

    // With no limit on draining, only the failure ends this one.
    let (c, d) = pair_from(from_ip(SPARE_ADDRESS, LINGERING));
    let id = c.id();
    c.offer(20, FERRY_REMOTE_WRITE);
    fill(&c);
    failing("ib_dereg_mr_user", || drop(c));
    wait_until("it is gone", || {
        d.survey().iter().all(|entry| entry.id != id)
    });
    expect_leaks(2, 120);
    delete_spare_device();
}

fn a_queue_or_domain_keeps_the_module_until_its_device_goes() {
    add_spare_link();
    let file = Ferry::created(on_spare());
    failing("ib_destroy_cq_user,ib_dealloc_pd_user", || {
        drop(file);
        expect_leaks(3, 0);
    });
    wait_until("each has a count", || module_users() == 3);
    delete_spare_device();
    assert_eq!(module_users(), 0);
}

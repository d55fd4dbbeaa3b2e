// SPDX-License-Identifier: GPL-2.0

//! Pinned pages: their limits, and that they are let go whatever happens to their owner.

use std::fs;

use rustix::process::{setrlimit, Resource, Rlimit};

use crate::fixture::*;

tests![
    rlimit_memlock,
    the_users_quotas on Stock,
    sigkill_with_operations_in_flight on Both,
    unmapping_with_operations_in_flight,
    forking_with_operations_in_flight,
    device_removal_with_operations_in_flight on Both,
];

const MIB: usize = 1 << 20;
const SIZE: usize = 16 * PAGE;

#[track_caller]
fn is_over(file: &Ferry, size: usize, field: ferry_field, limit: usize) {
    let request = region_request(Buffer::zeroed(size), READ_WRITE);
    assert_eq!(file.try_register(request), Err(Errno::DQUOT));
    let status = file.status();
    let named = (status.refused_field, status.limit_owner, status.limit);
    assert_eq!(named, (field, FERRY_LIMIT_USER, limit as u64));
}

fn rlimit_memlock() {
    let_everybody_open();
    let user = Forked::run_as(NOBODY, || {
        let (current, maximum) = (Some(SIZE as u64), Some(SIZE as u64));
        setrlimit(Resource::Memlock, Rlimit { current, maximum }).unwrap();
        for way in [Way::Fixed, Way::SiwPaced] {
            let (a, b) = way.pair();
            is_over(&a, SIZE + 1, FERRY_FIELD_MEMLOCK, SIZE);
            let (_, region) = a.offer(SIZE, FERRY_REMOTE_READ);
            assert_eq!(bytes_charged_as_pinned(), SIZE);
            is_over(&b, 1, FERRY_FIELD_MEMLOCK, SIZE);
            a.revoke(region.handle).unwrap();
            b.offer(SIZE, FERRY_REMOTE_WRITE);
        }
    });
    user.succeeds();
}

/// On the stock kernel, where loading the module does not run KUnit again.
fn the_users_quotas() {
    reload_module("max_user_regions=3 max_user_pinned_mib=1");
    let_everybody_open();
    let use_all = || {
        let (a, b) = pair();
        let (_, large) = a.offer(MIB - PAGE, READ_WRITE);
        is_over(&b, PAGE + 1, FERRY_FIELD_PINNED_BYTES, MIB);
        b.offer(PAGE, 0);
        a.revoke(large.handle).unwrap();
        a.offer(1, 0);
        a.offer(MIB / 2, 0);
        is_over(&b, 1, FERRY_FIELD_REGIONS, 3);
        (a, b)
    };
    let _roots_own = use_all();
    // RLIMIT_MEMLOCK counts for one process, and the quota for all of a user's.
    let holder = Forked::run_as(NOBODY, || {
        let _files = use_all();
        fs::write("/tmp/quota-used", "").unwrap();
        thread::park();
    });
    wait_until("it is used", || fs::exists("/tmp/quota-used").unwrap());
    let refused = || is_over(&pair().0, 1, FERRY_FIELD_REGIONS, 3);
    Forked::run_as(NOBODY, refused).succeeds();
    holder.kill();
    Forked::run_as(NOBODY, || drop(use_all())).succeeds();
}

/// All that `Traffic` starts can wait in the backlog.
const ROOMY: ferry_config = ferry_config {
    backlog: 8,
    ..SMALL
};

/// Endless READs and WRITEs between two buffers that hold the same bytes.
struct Traffic {
    a: Ferry,
    b: Ferry,
    buffers: [Buffer; 2],
    ops: [ferry_op; 2],
}

impl Traffic {
    fn between((a, b): (Ferry, Ferry)) -> Self {
        let buffers = [(); 2].map(|()| Buffer::with(&pattern(1, SIZE)));
        let local = whole(&a.register_dirty(buffers[0], FERRY_LOCAL_WRITE));
        let remote = b.register_dirty(buffers[1], READ_WRITE);
        let ops = [write_op(local, &remote), read_op(local, &remote)];
        Self { a, b, buffers, ops }
    }

    fn start(&self) {
        assert_eq!(self.a.submit(&self.ops.repeat(3)), Ok(6));
    }

    /// Starts behind a message for which the peer has no buffer, so that nothing ends before
    /// `release`.
    fn start_held(&self) {
        for number in 0..=DEPTH {
            self.a.write(&numbered(0, number, UNPACKED)).unwrap();
        }
        self.a
            .status_when(|status| status.sent_messages == u64::from(DEPTH));
        self.start();
    }

    #[track_caller]
    fn release(&self) {
        assert_eq!(self.a.status().unreaped, 0, "an operation has ended");
        self.b.read_numbered(0..DEPTH + 1);
    }

    #[track_caller]
    fn finish(&self) {
        assert!(self.a.outcomes(6).iter().all(|event| event.error == 0));
    }

    fn run_until_it_fails(&self) -> Errno {
        loop {
            let submitted = self.a.submit(&self.ops.repeat(4));
            if let Err(errno) = submitted.and(self.a.reap(0, 8, 0)) {
                return errno;
            }
        }
    }
}

fn sigkill_with_operations_in_flight() {
    assert_eq!(pinned_pages(), 0);
    for way in [Way::Fixed, Way::RxePaced, Way::SiwPaced] {
        let running = format!("/tmp/running-{way:?}");
        let victim = Forked::run(|| {
            let traffic = Traffic::between(way.pair());
            traffic.start();
            traffic.finish();
            fs::write(&running, "").unwrap();
            panic!("{}", traffic.run_until_it_fails());
        });
        wait_until("it runs", || fs::exists(&running).unwrap());
        assert_eq!(pinned_pages() as usize, 2 * SIZE / PAGE);
        victim.kill();
        wait_until("no page is pinned", || pinned_pages() == 0);
    }
}

fn unmapping_with_operations_in_flight() {
    for way in [Way::Fixed, Way::SiwPaced] {
        let traffic = Traffic::between(way.pair_with(ROOMY));
        traffic.start_held();
        traffic.buffers.map(Buffer::replace_pages);
        traffic.release();
        traffic.finish();

        // The regions are still the old pages.
        let (copy, sink) = traffic.a.offer(SIZE, FERRY_LOCAL_WRITE);
        let read = traffic.ops[1].but(|op| op.local = whole(&sink));
        traffic.a.perform(&[traffic.ops[0], read]);
        assert!(copy.bytes() == pattern(1, SIZE));
        traffic.buffers.map(Buffer::check_untouched);
    }
    wait_until("no page is pinned", || pinned_pages() == 0);
}

fn forking_with_operations_in_flight() {
    for way in [Way::Fixed, Way::SiwPaced] {
        let traffic = Traffic::between(way.pair_with(ROOMY));
        let [ours, theirs] = traffic.buffers;
        traffic.start_held();
        let child = Forked::run(|| {
            traffic.buffers.map(|buffer| buffer.put(&[9; SIZE]));
            traffic.release();
            traffic.finish();
        });
        child.succeeds();
        assert!(theirs.bytes() == pattern(1, SIZE));

        // Neither a copy on write nor the child's exit has parted the regions from our pages.
        ours.put(&pattern(2, SIZE));
        traffic.a.perform(&traffic.ops[..1]);
        traffic.a.settle(&traffic.b);
        assert!(theirs.bytes() == pattern(2, SIZE));
    }
}

fn device_removal_with_operations_in_flight() {
    add_spare_link();
    let idle = Ferry::created(on_spare());
    let (buffer, region) = idle.offer(SIZE, READ_WRITE);
    let traffic = shared(Traffic::between(pair_from(on_spare())));
    let running = thread::spawn(|| traffic.run_until_it_fails());
    traffic.a.status_when(|status| status.remote_operations > 8);
    run("rdma link delete spare0");

    // The files are all still open.
    assert_eq!(bytes_charged_as_pinned(), 0);
    wait_until("no page is pinned", || pinned_pages() == 0);
    assert_eq!(running.join().unwrap(), Errno::NODEV);
    let request = region_request(buffer, 0);
    assert_eq!(idle.try_register(request), Err(Errno::NODEV));
    assert_eq!(idle.revoke(region.handle), Ok(()));
}

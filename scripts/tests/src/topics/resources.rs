// SPDX-License-Identifier: GPL-2.0

//! Who may use the device, and how much.

use std::fs::{self, File};

use crate::fixture::*;

tests![
    an_unprivileged_user,
    quotas,
    buffers_are_charged_to_the_cgroup,
    out_of_memory_changes_nothing long on Debug,
];

const MIB: u32 = 1 << 20;

fn an_unprivileged_user() {
    let open = || File::options().read(true).write(true).open("/dev/ferry");
    let refused = || assert_eq!(open().unwrap_err().raw_os_error(), Some(libc::EACCES));
    Forked::run_as(NOBODY, refused).succeeds();

    let_everybody_open();
    Forked::run_as(NOBODY, || {
        let (a, b) = pair();
        exchange(&a, &b);
        // Past the default quota of 1024 MiB.
        assert_eq!(try_create(with_mib(1100)).1, over(FERRY_FIELD_BUFFER_BYTES));
    })
    .succeeds();
}

/// Asks for about `mib` MiB of buffers, one of them to send from.
fn with_mib(mib: u32) -> ferry_config {
    ferry_config {
        max_message: MIB,
        send_depth: 1,
        recv_depth: mib - 1,
        backlog: 1,
        ..SMALL
    }
}

type Outcome = Result<(), (Errno, ferry_field, ferry_limit_owner)>;

fn over(field: ferry_field) -> Outcome {
    Err((Errno::DQUOT, field, FERRY_LIMIT_USER))
}

fn create_in(file: &Ferry, config: ferry_config) -> Outcome {
    file.create(from_ip(RXE_ADDRESS, config)).map_err(|errno| {
        let status = file.status();
        assert_eq!(status.state, FERRY_STATE_EMPTY);
        (errno, status.refused_field, status.limit_owner)
    })
}

fn try_create(config: ferry_config) -> (Ferry, Outcome) {
    let file = Ferry::open();
    let outcome = create_in(&file, config);
    (file, outcome)
}

/// One test, since loading the module runs all of KUnit again.
fn quotas() {
    reload_module("max_user_connections=2 max_user_buffer_mib=16");
    let_everybody_open();
    Forked::run_as(NOBODY, connection_quota).succeeds();
    assert!(module_becomes_unused());
    Forked::run_as(NOBODY, buffer_quota).succeeds();
    assert!(module_becomes_unused());
    quota_is_the_openers();
}

fn connection_quota() {
    let (a, b) = pair_with(ferry_config {
        linger_ms: FERRY_MAX_LINGER_MS,
        ..SMALL
    });
    let (third, outcome) = try_create(SMALL);
    assert_eq!(outcome, over(FERRY_FIELD_CONNECTIONS));
    assert_eq!(third.status().limit, 2);

    fill(&a);
    drop(a);
    assert_eq!(create_in(&third, SMALL), over(FERRY_FIELD_CONNECTIONS));
    b.read_numbered(0..CAPACITY);
    wait_until("lingering ends", || create_in(&third, SMALL).is_ok());
}

fn buffer_quota() {
    let (first, outcome) = try_create(with_mib(10));
    assert_eq!(outcome, Ok(()));
    let (second, outcome) = try_create(with_mib(10));
    assert_eq!(outcome, over(FERRY_FIELD_BUFFER_BYTES));
    let limit = second.status().limit;
    assert!((1..=u64::from(16 * MIB)).contains(&limit), "{limit}");
    drop(first);
    wait_until("it is returned", || {
        create_in(&second, with_mib(10)).is_ok()
    });
}

fn quota_is_the_openers() {
    let _all_of_roots = pair();
    let opened_by_root = Ferry::open();
    Forked::run_as(NOBODY, || {
        assert_eq!(
            create_in(&opened_by_root, SMALL),
            over(FERRY_FIELD_CONNECTIONS)
        );
        assert_eq!(try_create(SMALL).1, Ok(()));
    })
    .succeeds();
}

fn buffers_are_charged_to_the_cgroup() {
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
    fs::create_dir_all("/sys/fs/cgroup/ferry").unwrap();
    fs::write("/sys/fs/cgroup/ferry/cgroup.procs", "0").unwrap();
    let charged = || {
        let bytes = fs::read_to_string("/sys/fs/cgroup/ferry/memory.current").unwrap();
        bytes.trim().parse::<u32>().unwrap() / MIB
    };
    let before = charged();
    let (a, b) = pair_with(ferry_config {
        recv_depth: 8,
        ..with_mib(200)
    });
    let created = charged();
    // The receive buffers, and none of the 400 MiB for sending.
    assert!(
        (15..40).contains(&(created - before)),
        "{before} then {created}"
    );

    let message = pattern(4, MIB as usize);
    for _ in 0..12 {
        a.write(&message).unwrap();
        a.fsync().unwrap();
        assert_eq!(b.read_up_to(MIB as usize).unwrap().len(), message.len());
    }
    // Send buffers are reused; this process's own copies count too.
    assert!(charged() < created + 8, "{created} then {}", charged());
    drop((a, b, message));
    wait_until("the charge is gone", || charged() < before + 6);
}

/// Makes the first allocation in `call` fail, then the second, and so on, each time on a new
/// file. A failure must be `ENOMEM` and change nothing, so that the same call then succeeds.
/// Returns how many failures there were.
#[track_caller]
fn fail_each_allocation(
    prepare: impl Fn() -> Ferry,
    call: impl Fn(&Ferry) -> Result<(), Errno>,
    check: impl Fn(&Ferry),
) -> u32 {
    const CONTROL: &str = "/proc/thread-self/fail-nth";
    let control = File::options()
        .read(true)
        .write(true)
        .open(CONTROL)
        .unwrap();
    let mut failures = 0;
    for nth in 1.. {
        let (file, nth, mut countdown) = (prepare(), format!("{nth}"), [0; 16]);
        let state = file.status().state;
        rustix::io::write(&control, nth.as_bytes()).unwrap();
        let result = call(&file);
        rustix::io::pread(&control, &mut countdown, 0).unwrap();
        rustix::io::write(&control, b"0").unwrap();
        // The kernel can do without some allocations, so the call may still succeed.
        if result.is_err() {
            let seen = (result, file.status().state);
            assert_eq!(seen, (Err(Errno::NOMEM), state), "allocation {nth}");
            assert_eq!(call(&file), Ok(()), "after allocation {nth}");
            failures += 1;
        }
        check(&file);
        if !countdown.starts_with(b"0\n") {
            break;
        }
    }
    failures
}

fn out_of_memory_changes_nothing() {
    allow_failed_allocations();
    let idle = || Ferry::created(on_rxe());
    let connect = |file: &Ferry| file.connect(towards(file));
    let connected = || {
        let file = idle();
        connect(&file).unwrap();
        file
    };
    let works = |file: &Ferry| exchange(file, file);

    let request = on_rxe();
    let create = |file: &Ferry| file.create(request);
    let can_connect = |file: &Ferry| connect(file).map(|()| works(file)).unwrap();
    assert!(fail_each_allocation(Ferry::open, create, can_connect) > DEPTH);
    assert!(fail_each_allocation(idle, connect, works) > 0);

    let message = pattern(5, 4096);
    let arrives_once = |file: &Ferry| {
        assert_eq!(file.read().unwrap(), message);
        works(file);
    };
    assert!(fail_each_allocation(connected, |file| file.write(&message), arrives_once) > 0);
}

// SPDX-License-Identifier: GPL-2.0

//! `close`, lingering, and owners that are killed.

use std::fs;

use rustix::process::Signal;

use crate::fixture::*;

tests![
    write_then_close_delivers on Both,
    a_full_reader_that_closes_takes_no_more on Both,
    lingering_lasts_while_sends_complete,
    lingering_ends_without_progress,
    sigkill_with_a_full_backlog_and_a_stopped_peer on Both,
];

fn lingering_pair(linger_ms: u32) -> (Ferry, Ferry) {
    pair_with(ferry_config { linger_ms, ..SMALL })
}

fn write_then_close_delivers() {
    // A close that waited for this long would count as a hang.
    let (a, b) = lingering_pair(FERRY_MAX_LINGER_MS);
    fill(&a);
    drop(a);
    assert!(module_users() >= 2, "the backlog does not hold the module");
    b.read_numbered(0..CAPACITY);
    wait_until("only the reader holds the module", || module_users() == 1);
}

fn a_full_reader_that_closes_takes_no_more() {
    for way in [Way::Fixed, Way::RxePaced, Way::SiwPaced] {
        let (a, b) = way.pair();
        for number in 0..CAPACITY {
            a.write(&numbered(0, number, UNPACKED)).unwrap();
        }
        b.status_when(|status| status.unread_messages == DEPTH);
        drop(b);
        assert!(a.fsync().is_err(), "{way:?}");
        assert_eq!(a.status().sent_messages, u64::from(DEPTH), "{way:?}");
    }
}

fn lingering_lasts_while_sends_complete() {
    let (a, b) = lingering_pair(1500);
    fill(&a);
    drop(a);
    for number in 0..CAPACITY - DEPTH {
        sleep_ms(300);
        b.read_numbered(number..number + 1);
    }
    b.read_numbered(CAPACITY - DEPTH..CAPACITY);
}

fn lingering_ends_without_progress() {
    let (a, b) = lingering_pair(500);
    let start = Instant::now();
    fill(&a);
    drop(a);
    wait_until("only the reader holds the module", || module_users() == 1);
    assert!(start.elapsed() >= Duration::from_millis(450));
    b.read_numbered(0..DEPTH);
    sleep_ms(100);
    assert_eq!(b.status().received_messages, u64::from(DEPTH));
}

fn tasks_in_state_d() -> Vec<String> {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let tasks = processes.flat_map(|entry| fs::read_dir(entry.path().join("task")));
    let tasks = tasks
        .flatten()
        .flatten()
        .map(|task| task.path().display().to_string());
    tasks.filter(|task| state_of(task) == Some('D')).collect()
}

fn sigkill_with_a_full_backlog_and_a_stopped_peer() {
    // It lingers throughout, so whatever waited for the backlog would still be waiting.
    let (a, b) = lingering_pair(FERRY_MAX_LINGER_MS);
    let a_alone = move || {
        let a = shared(a);
        fill(a);
        let _waiting = (Blocked::on(|| a.read()), Blocked::on(|| a.fsync()));
        a.write(b"waits").unwrap();
    };
    // The closure, and with it `a`, is dropped in this process.
    let victim = Forked::run(a_alone);
    let peer = Forked::run(move || {
        rustix::process::kill_process(rustix::process::getpid(), Signal::STOP).unwrap();
        b.read_numbered(0..CAPACITY);
    });
    let (victim_task, peer_task) = (victim.directory(), peer.directory());
    wait_until("the peer has stopped", || state_of(&peer_task) == Some('T'));
    wait_until("the victim's three threads wait", || {
        let tasks = fs::read_dir(format!("{victim_task}/task"))
            .unwrap()
            .flatten();
        let calls = tasks.filter(|task| sleeps_in_call(task.path().to_str().unwrap()));
        calls.count() == 3 && waits_in(&victim_task) == Some(libc::SYS_write)
    });

    victim.kill();
    let settled = becomes_true(|| tasks_in_state_d().is_empty());
    assert!(settled, "{:?}", tasks_in_state_d());
    assert!(module_users() >= 2, "the backlog is gone");
    peer.signal(Signal::CONT);
    peer.succeeds();
}

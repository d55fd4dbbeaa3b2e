// SPDX-License-Identifier: GPL-2.0

//! The sample disk under `fio --verify`, while its paths are cut and its devices removed.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::Value;

use super::disk::write;
use crate::fixture::{Break::*, *};
use crate::fuzz::seeded;

tests![
    direct_io_sees_no_fault,
    ext4_sees_no_fault on Stock,
    ext4_sees_none_of_200_faults long on Stock,
    requests_fail_when_the_outage_is_too_long,
    a_request_fails_if_only_small_packets_get_through on Stock,
];

fn disk_over(paths: &TwoPaths, size: usize, parameters: &str) -> Disk {
    enter_scratch_directory();
    let parameters = format!("server={} {parameters}", paths.routes());
    let disk = Disk::load(sparse_file("store", size), &parameters);
    wait_until("both paths are up", || disk.session().paths_up == 2);
    disk
}

/// Two jobs, which write at random and read it all back: one direct and deep, and one through the
/// page cache with syncs. Each seed has its own blocks, so one from an earlier round is wrong.
fn start_fio(files: [&str; 2], seed: u32, options: &str) -> Child {
    let [direct, cached] = files;
    start(&format!(
        "fio --output-format=json --thread --rw=randwrite --randseed={seed} --verify=crc32c \
         --verify_header_seed=1 --verify_fatal=1 --verify_state_save=0 \
         --bssplit=4k/50:12k/10:20k/10:128k/25:260k/5 \
         {options} --name=direct --filename={direct} --size=16m --direct=1 \
         --ioengine=io_uring --iodepth=16 \
         --name=cached --filename={cached} --size=2m --fsync=8"
    ))
}

/// How many bytes it wrote, and how many it read back and found right.
#[track_caller]
fn bytes_moved(fio: Child) -> [u64; 2] {
    let output = Ended::of(fio).succeeded().output;
    let report: Value = serde_json::from_str(&output[output.find('{').unwrap()..]).unwrap();
    ["write", "read"].map(|direction| {
        let jobs = report["jobs"].as_array().unwrap().iter();
        jobs.map(|job| job[direction]["io_bytes"].as_u64().unwrap())
            .sum()
    })
}

/// Runs fio round after round for as long as `faults` takes, and returns the last round's seed.
fn under_fio(files: [&str; 2], options: &str, faults: impl FnOnce()) -> u32 {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let rounds = scope.spawn(|| {
            let (mut seed, mut verified) = (0, 0);
            while seed == 0 || !is_done.load(SeqCst) {
                seed += 1;
                let [written, read] = bytes_moved(start_fio(files, seed, options));
                assert!(written > 0 && read == written);
                verified += read;
            }
            println!(
                "        {seed} rounds of fio verified {} MiB",
                verified >> 20
            );
            seed
        });
        faults();
        is_done.store(true, SeqCst);
        rounds.join().unwrap()
    })
}

/// Strikes each of `faults` in turn, and mends them all, after `outage_ms` if they leave no path.
/// Returns those that count: the path was up and requests were in flight, and then the path ended.
fn break_and_mend(disk: &Disk, paths: &TwoPaths, faults: &[Break], outage_ms: u64) -> Vec<Break> {
    let wait_for_requests = || wait_until("requests are in flight", || disk.in_flight() > 0);
    let wait_for_progress = || {
        let before = disk.ended();
        wait_until("requests end", || disk.ended() > before + 4);
    };
    let mut counted = vec![];
    for &fault in faults {
        let is_up = || disk.paths()[fault.path()].state == FERRY_STATE_CONNECTED;
        wait_for_requests();
        if is_up() && disk.in_flight() > 0 {
            counted.push(fault);
        }
        paths.strike(fault);
        wait_until(&format!("{fault:?} ends its path"), || !is_up());
    }
    if let [_] = faults {
        wait_for_progress();
    } else {
        wait_for_requests();
        sleep_ms(outage_ms);
        assert!(disk.session().paths_up == 0 && disk.in_flight() > 0);
    }
    faults.iter().for_each(|&fault| paths.mend(fault));
    wait_until("both paths are up", || disk.session().paths_up == 2);
    counted
}

/// Each kind once, and once with no path left.
fn break_every_way(disk: &Disk, paths: &TwoPaths) {
    for faults in [
        &[SilenceRxe][..],
        &[RemoveListenersRxe],
        &[SilenceSiw, RemoveDiallersRxe],
        &[RemoveSiw],
    ] {
        while break_and_mend(disk, paths, faults, 300) != faults {}
    }
}

/// Writes at `place` and reads that back, by turns within a message and by a grant.
fn rewrite(disk: &Disk, place: u64, is_done: &AtomicBool) {
    let (file, mut room) = (disk.open(0), vec![0; 68 << 10]);
    let start = room.as_ptr().align_offset(4096);
    for round in (0..).take_while(|&round| round < 2 || !is_done.load(SeqCst)) {
        let bytes = pattern(place + round, [4 << 10, 64 << 10][round as usize % 2]);
        let aligned = &mut room[start..][..bytes.len()];
        aligned.copy_from_slice(&bytes);
        file.write_all_at(aligned, place).unwrap();
        aligned.fill(0);
        file.read_exact_at(aligned, place).unwrap();
        assert!(*aligned == bytes, "round {round} at {place}");
    }
}

/// With no fio, since the debug kernel lacks the shared memory that that needs.
fn direct_io_sees_no_fault() {
    let (paths, is_done) = (TwoPaths::new(), &AtomicBool::new(false));
    let disk = disk_over(&paths, 4 << 20, "");
    thread::scope(|scope| {
        for place in [0, 1 << 20, 2 << 20] {
            let disk = &disk;
            scope.spawn(move || rewrite(disk, place, is_done));
        }
        break_every_way(&disk, &paths);
        is_done.store(true, SeqCst);
    });
    disk.unload();
}

fn check_ext4(faults: impl FnOnce(&Disk, &TwoPaths)) {
    let paths = TwoPaths::new();
    let disk = disk_over(&paths, 64 << 20, "");
    fs::write("/dev/kmsg", "test: the file system is made\n").unwrap();
    mount_new_ext4(DISK, "mount");
    let files = ["mount/direct", "mount/cached"];
    // New files in each round keep the allocator and the journal busy.
    let fresh = "--unlink=1";
    let seed = 1 + under_fio(files, fresh, || faults(&disk, &paths));
    let [written, _] = bytes_moved(start_fio(files, seed, ""));
    run("busybox umount mount");
    println!(
        "        the session lost {} paths",
        disk.session().paths_lost
    );
    disk.unload();

    let log = run("dmesg --notime");
    let log = log.rsplit("the file system is made").next().unwrap();
    // rxe tells of the queue pairs that lose their link.
    let is_fault = |line: &&str| line.contains("error") && !line.contains(": qp#");
    assert_eq!(log.lines().find(is_fault), None);
    run("e2fsck -fn store");
    // The store itself has the last round, and fio can tell that from another.
    run("modprobe loop");
    mount_privately("-t ext4 -o loop store", "mount");
    let verify = |seed| start_fio(files, seed, "--verify_only");
    assert_eq!(bytes_moved(verify(seed))[1], written);
    assert!(Ended::of(verify(seed + 1)).errors.contains("verify"));
}

fn ext4_sees_no_fault() {
    check_ext4(break_every_way);
}

fn ext4_sees_none_of_200_faults() {
    const SILENCES: [Break; 2] = [SilenceRxe, SilenceSiw];
    const REMOVALS: [Break; 3] = [RemoveDiallersRxe, RemoveListenersRxe, RemoveSiw];
    let (mut rng, start) = (seeded(), Instant::now());
    check_ext4(|disk, paths| {
        let (mut counts, mut outages) = (BTreeMap::new(), 0);
        while counts.values().sum::<u32>() < 200 {
            let mut faults = vec![*rng.choice(&[&SILENCES[..], &REMOVALS].concat()).unwrap()];
            // The last path is given 15 s of silence, so that one's device goes instead.
            if rng.u32(..4) == 0 {
                let others = REMOVALS.iter().filter(|it| it.path() != faults[0].path());
                faults.push(*rng.choice(Vec::from_iter(others)).unwrap());
                outages += 1;
            }
            // The first outlasts the block layer's time-out of 30 s.
            let outage_ms = if outages == 1 { 35_000 } else { 300 };
            for fault in break_and_mend(disk, paths, &faults, outage_ms) {
                *counts.entry(fault).or_insert(0) += 1;
                let count: u32 = counts.values().sum();
                if count % 20 == 0 {
                    println!("        {count} faults after {:.0?}", start.elapsed());
                }
            }
        }
        let time = start.elapsed();
        println!("        {counts:?} in {time:.0?}, and {outages} times no path was up");
    });
}

fn requests_fail_when_the_outage_is_too_long() {
    let paths = TwoPaths::new();
    let disk = disk_over(&paths, 1 << 20, "outage_ms=3000");
    let cached = fs::File::options().write(true).open(DISK).unwrap();
    cached.write_all_at(&pattern(1, 1 << 20), 0).unwrap();
    paths.strike(RemoveSiw);
    paths.strike(RemoveDiallersRxe);
    assert_eq!(rustix::fs::fsync(&cached), Err(Errno::IO));
    assert_eq!(disk.in_flight(), 0);
    drop(cached);
    // The server still waits for this client.
    disk.unload();
}

/// The path comes back after each try, so the session sees no long outage.
fn a_request_fails_if_only_small_packets_get_through() {
    let _paths = TwoPaths::new();
    enter_scratch_directory();
    let store = format!("{} outage_ms=3000", sparse_file("store", 1 << 20));
    let disk = Disk::load(&store, &format!("server={FAR_ADDRESS}@{SPARE_ADDRESS}"));
    run("tc qdisc add dev far clsact");
    run("tc filter add dev far ingress protocol ip u32 match u16 0x1000 0x1000 at 2 action drop");
    let (direct, size) = (disk.open(0), 128 << 10);
    assert_eq!(write(&direct, 0, size), Err(Errno::IO));
    assert!(disk.session().paths_lost >= 2);
    run("tc qdisc delete dev far clsact");
    assert_eq!(write(&direct, 0, size), Ok(size));
    drop(direct);
    disk.unload();
}

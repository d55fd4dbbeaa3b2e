// SPDX-License-Identifier: GPL-2.0

//! The sample disk, while its path is sound: its data, its flushes, its errors and its end.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::fixture::*;

tests![
    memory_of_any_shape_goes_there_and_back per Provider,
    the_stores_errors_reach_the_program,
    the_server_refuses_bad_requests,
    requests_fail_once_the_server_has_gone,
    loading_says_what_is_wrong on Stock,
    flushes_and_fua_reach_a_block_device on Stock,
    flushes_fua_and_writeback_reach_a_file on Stock,
    no_flush_succeeds_once_writes_are_lost on Stock,
    no_flush_succeeds_once_writes_are_lost_under_an_overlay on Stock,
    the_sample_has_under_800_lines on Stock,
];

const SIZE: usize = 4 << 20;
const SECTOR: usize = 512;

fn disk_on(store: &str) -> Disk {
    Disk::load(store, &format!("server={RXE_ADDRESS}"))
}

fn transfer(disk: &File, write: bool, at: usize, parts: &[Buffer]) -> Result<usize, Errno> {
    let vector = Vec::from_iter(parts.iter().map(|part| libc::iovec {
        iov_base: part.address as *mut _,
        iov_len: part.size,
    }));
    let call = if write { libc::pwritev } else { libc::preadv };
    let (fd, count) = (disk.as_raw_fd(), vector.len() as i32);
    // SAFETY: The buffers are mapped for ever, and no reference points into them.
    checked(unsafe { call(fd, vector.as_ptr(), count, at as i64) } as i64)
}

pub fn write(disk: &File, at: usize, size: usize) -> Result<usize, Errno> {
    transfer(disk, true, at, &[Buffer::with(&pattern(at as u64, size))])
}

fn read(disk: &File, at: usize, size: usize) -> Result<usize, Errno> {
    transfer(disk, false, at, &[Buffer::zeroed(size)])
}

fn memory_of_any_shape_goes_there_and_back(provider: Provider) {
    enter_scratch_directory();
    // The part of a block at the end is left out.
    let store = sparse_file("store", SIZE + 100);
    let disk = Disk::load(store, &format!("server={}:7480 depth=2", provider.ip()));
    assert_eq!(disk.attribute("size"), [(SIZE / SECTOR) as u64]);
    let (file, store) = (disk.open(0), File::open(store).unwrap());
    // In the request or reply, granted, several requests, several calls for one, and gaps.
    let shapes: [&[(usize, usize)]; 6] = [
        &[(0, SECTOR)],
        &[(0, PAGE)],
        &[(0, 32 * PAGE)],
        &[(0, 200 * PAGE)],
        &[(SECTOR, 20 * PAGE)],
        &[(SECTOR, 9 * PAGE), (0, SECTOR), (SECTOR, PAGE)],
    ];
    for (seed, shape) in (1..).zip(shapes) {
        let memory = || Vec::from_iter(shape.iter().map(|&(at, size)| Buffer::at_offset(at, size)));
        let (from, into) = (memory(), memory());
        for (part, number) in from.iter().zip(0..) {
            part.put(&pattern(10 * seed + number, part.size));
        }
        let bytes = Vec::from_iter(from.iter().flat_map(|part| part.bytes()));
        let (at, mut stored) = (SIZE - bytes.len(), vec![0; bytes.len()]);
        assert_eq!(transfer(&file, true, at, &from), Ok(bytes.len()));
        store.read_exact_at(&mut stored, at as u64).unwrap();
        assert!(stored == bytes, "{shape:?}");
        assert_eq!(transfer(&file, false, at, &into), Ok(bytes.len()));
        for (from, into) in from.iter().zip(&into) {
            assert!(from.bytes() == into.bytes(), "{shape:?}");
            into.check_guards();
        }
    }
    Ended::of(start(&format!("rmmod {DISK_CLIENT}"))).failed_saying(&["in use"]);
    drop(file);
    disk.unload();
}

fn the_stores_errors_reach_the_program() {
    enter_scratch_directory();
    mount_privately("-t tmpfs -o size=64k tmpfs", "small");
    let disk = disk_on(sparse_file("small/store", SIZE));
    let file = disk.open(0);
    // Half of the first fits.
    for (at, size) in [(0, 32 * PAGE), (SIZE / 2, PAGE)] {
        assert_eq!(write(&file, at, size), Err(Errno::NOSPC));
    }
    sparse_file("small/store", 16 * PAGE);
    for (at, size) in [(0, 32 * PAGE), (SIZE / 2, PAGE)] {
        assert_eq!(read(&file, at, size), Err(Errno::IO));
    }
    assert_eq!(write(&file, 0, 16 * PAGE), Ok(16 * PAGE));
    assert_eq!(read(&file, 0, 16 * PAGE), Ok(16 * PAGE));
    drop(file);
    disk.unload();
}

fn the_server_refuses_bad_requests() {
    enter_scratch_directory();
    let store = sparse_file("store", SIZE);
    run(&format!("{} path={store}", insmod(DISK_SERVER)));
    let (probe, address) = (insmod("ferry_disk_probe"), address_parameter(RXE_ADDRESS));
    run(&format!("{probe} {address} size={SIZE}"));
    let stored = fs::metadata(store).unwrap();
    assert_eq!((stored.len(), stored.blocks()), (SIZE as u64, 0));
}

fn requests_fail_once_the_server_has_gone() {
    enter_scratch_directory();
    let disk = disk_on(sparse_file("store", SIZE));
    let file = disk.open(0);
    thread::scope(|scope| {
        let file = &file;
        let until_error = |is_write, size| {
            let memory = [Buffer::zeroed(size)];
            scope.spawn(move || (0..).find_map(|_| transfer(file, is_write, 0, &memory).err()))
        };
        let (granted, before) = (8 * PAGE, disk.ended());
        let threads = [
            (true, PAGE),
            (true, granted),
            (false, PAGE),
            (false, granted),
        ];
        let threads = threads.map(|(is_write, size)| until_error(is_write, size));
        wait_until("requests are moving", || disk.ended() > before + 8);
        run(&format!("rmmod {DISK_SERVER}"));
        for thread in threads {
            assert_eq!(thread.join().unwrap(), Some(Errno::IO));
        }
    });
    assert_eq!(rustix::fs::fsync(&file), Err(Errno::IO));
    drop(file);
    run(&format!("rmmod {DISK_CLIENT}"));
}

fn loading_says_what_is_wrong() {
    enter_scratch_directory();
    sparse_file("store", SIZE);
    sparse_file("empty", 0);
    let refused = |module: &str, parameters: &str, why: &str| {
        fs::write("/dev/kmsg", "test: the next refusal\n").unwrap();
        Ended::of(start(&format!("{} {parameters}", insmod(module)))).failed_saying(&[]);
        let log = run("dmesg --notime");
        let log = log.rsplit("the next refusal").next().unwrap();
        assert!(log.contains(&format!("{module}: {why}")), "{log}");
    };
    refused(DISK_SERVER, "", "path=FILE is missing");
    refused(DISK_SERVER, "path=nothing", "nothing: ENOENT");
    refused(DISK_SERVER, "path=/dev/null", "/dev/null: ENOTBLK");
    refused(DISK_SERVER, "path=empty", "empty is smaller than a block");
    refused(DISK_SERVER, "path=store listen=here", "listen is no IP");
    refused(DISK_CLIENT, "", "server=ADDR is missing");
    let ip = RXE_ADDRESS;
    refused(DISK_CLIENT, &format!("server={ip} depth=1025"), "depth");
    let server = insmod(DISK_SERVER);
    run(&format!("{server} path=store listen={ip} port=7481"));
    refused(DISK_CLIENT, &format!("server={ip}:7481,x"), "server: 'x'");
    let nobody = format!("{} server={ip}", insmod(DISK_CLIENT));
    Ended::of(start(&nobody)).failed_saying(&["Connection refused"]);
    run(&format!("{nobody}:7481"));
    Disk.unload();
}

fn flushes_and_fua_reach_a_block_device() {
    run("modprobe null_blk gb=1 bs=4096 memory_backed=1 cache_size=8 fua=1");
    let disk = disk_on("/dev/nullb0");
    assert_eq!(disk.attribute("queue/logical_block_size"), [4096]);
    assert_eq!(disk.attribute("size"), [(1 << 30) / SECTOR as u64]);
    let (plain, through) = (disk.open(0), disk.open(libc::O_DSYNC));
    let store = fs::metadata("/dev/nullb0").unwrap().rdev();
    let number = (libc::major(store) << 20) | libc::minor(store);
    let trace = Trace::of("block/block_rq_issue", &format!("dev == {number}"));
    assert_eq!(write(&plain, PAGE, PAGE), Ok(PAGE));
    plain.sync_data().unwrap();
    assert_eq!(write(&through, 2 * PAGE, 16 * PAGE), Ok(16 * PAGE));
    assert_eq!(read(&plain, PAGE, PAGE), Ok(PAGE));
    let text = trace.text();
    let issued = text.lines().filter_map(|line| {
        let words = Vec::from_iter(line.split_once("block_rq_issue: ")?.1.split(' '));
        Some((words[1], words[2]))
    });
    // A leading F is a flush, and one after the W is FUA.
    let expected = [
        ("WS", "4096"),
        ("FF", "0"),
        ("WFS", "65536"),
        ("RS", "4096"),
    ];
    let mut issued = Vec::from_iter(issued);
    // Linux 7.2 flushes after a direct write with FUA all the same.
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    while release.starts_with("7.2.") && issued.get(3) == Some(&("FF", "0")) {
        issued.remove(3);
    }
    assert_eq!(issued, expected);
    // The server has claimed it.
    Ended::of(start("mkfs.ext4 -q /dev/nullb0")).failed_saying(&["in use"]);
    drop((plain, through, trace));
    disk.unload();
    run("rmmod null_blk");
}

/// Its pages that are not on its device yet.
fn unwritten_pages(file: &File) -> u64 {
    const SYS_CACHESTAT: i64 = 451;
    let (whole, mut pages) = ([0u64; 2], [0u64; 5]);
    // SAFETY: The arrays have the layouts of `cachestat_range` and `cachestat`.
    checked(unsafe { libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), &whole, &mut pages, 0) })
        .unwrap();
    pages[1] + pages[2]
}

fn flushes_fua_and_writeback_reach_a_file() {
    enter_scratch_directory();
    run("modprobe null_blk gb=1 memory_backed=1");
    mount_new_ext4("/dev/nullb0", "lower");
    let disk = disk_on(sparse_file("lower/store", 16 * SIZE));
    let (plain, through) = (disk.open(0), disk.open(libc::O_DSYNC));
    let store = File::open("lower/store").unwrap();
    assert_eq!(write(&plain, 0, PAGE), Ok(PAGE));
    assert!(unwritten_pages(&store) > 0);
    plain.sync_data().unwrap();
    assert_eq!(unwritten_pages(&store), 0);
    assert_eq!(write(&through, SIZE, PAGE), Ok(PAGE));
    assert_eq!(unwritten_pages(&store), 0);

    // The client's dirty pages use up the limit, and only the server's writes can clean them.
    let ratio = fs::read("/proc/sys/vm/dirty_ratio").unwrap();
    fs::write("/proc/sys/vm/dirty_bytes", "2000000").unwrap();
    let bytes = pattern(1, 4 * SIZE);
    let cached = File::options().write(true).open(DISK).unwrap();
    let written = cached.write_all_at(&bytes, 0).and(cached.sync_data());
    fs::write("/proc/sys/vm/dirty_ratio", ratio).unwrap();
    written.unwrap();
    assert!(fs::read("lower/store").unwrap().starts_with(&bytes));
    drop((plain, through, cached, store));
    disk.unload();
    run("busybox umount lower");
    run("rmmod null_blk");
}

fn no_flush_succeeds_once_writes_are_lost() {
    lose_writes(|| "lower/store");
}

fn no_flush_succeeds_once_writes_are_lost_under_an_overlay() {
    lose_writes(|| {
        run("modprobe overlay");
        run("mkdir empty lower/upper lower/work");
        let layers = "lowerdir=empty,upperdir=lower/upper,workdir=lower/work";
        mount_privately(&format!("-t overlay -o {layers} overlay"), "merged");
        "merged/store"
    });
}

/// `place` returns the store's path, on top of the file system at `lower`.
fn lose_writes(place: fn() -> &'static str) {
    enter_scratch_directory();
    // A file system on a thin volume, which takes writes that it then has no room for.
    mount_privately("-t tmpfs -o size=2m tmpfs", "thin");
    sparse_file("thin/volume", 4 * SIZE);
    run("modprobe -a ext4 loop");
    run("mkfs.ext4 -q -O ^has_journal -E lazy_itable_init=0 thin/volume");
    mount_privately("-t ext4 -o loop thin/volume", "lower");
    let path = place();
    let disk = disk_on(sparse_file(path, SIZE));
    let (plain, through) = (disk.open(0), disk.open(libc::O_DSYNC));
    assert_eq!(write(&plain, 0, SIZE), Ok(SIZE));
    assert!(plain.sync_data().is_err());
    run("busybox mount -o remount,size=32m thin");
    // The store itself has told of the loss by now, and works again.
    let store = File::options().write(true).open(path).unwrap();
    store.write_all_at(&[1; PAGE], 0).unwrap();
    store.sync_data().unwrap();
    assert!(plain.sync_data().is_err() && write(&through, 0, PAGE).is_err());
    drop((plain, through));
    disk.unload();
}

fn the_sample_has_under_800_lines() {
    let files = fs::read_dir("/src/samples/modules/disk").unwrap();
    let texts = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let texts = Vec::from_iter(texts);
    // No file from elsewhere escapes the count.
    assert!(!texts.iter().any(|text| text.contains("#[path")));
    let lines: usize = texts.iter().map(|text| text.lines().count()).sum();
    println!("        {lines} lines");
    assert!((1..800).contains(&lines));
}

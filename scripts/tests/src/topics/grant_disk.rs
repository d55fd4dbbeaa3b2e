// SPDX-License-Identifier: GPL-2.0

//! Block requests, granted by a module in Rust to a program that moves their bytes.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::fixture::*;

tests![
    requests_with_gaps_go_there_and_back per Provider on Both,
    a_request_ends_when_the_peer_is_killed per Provider,
    a_request_ends_when_the_device_goes per Provider,
];

const MODULE: &str = "ferry_grant_disk";
const SIZE: usize = 16 * PAGE;
const SECTOR: usize = 512;

/// Carries out commands on `tape` until the connection ends. Every other reply invalidates.
fn serve(peer: &Ferry, tape: Buffer, served: &AtomicUsize) -> Result<(), Errno> {
    let region = peer.register_dirty(tape, FERRY_LOCAL_WRITE);
    let run_op = |op| peer.submit(&[op]).map(|_| peer.outcomes(1));
    loop {
        let command = peer.read()?;
        let word = |index: usize| u64::from_le_bytes(command[8 * index..][..8].try_into().unwrap());
        let local = segment(&region, word(2) as usize, word(3) as usize);
        let granted = ferry_region {
            base: word(0),
            rkey: word(1) as u32,
            ..region
        };
        let transfer = if word(4) == 1 { read_op } else { write_op };
        run_op(transfer(local, &granted))?;
        let mut reply = send_op(copied(b"done"));
        if served.fetch_add(1, SeqCst) % 2 == 0 {
            (reply.flags, reply.rkey) = (FERRY_WITH_INVALIDATE, granted.rkey);
        }
        run_op(reply)?;
    }
}

/// The kernel reads the partition table as the module loads, so somebody must serve already.
fn load(ip: &str, listener: &Ferry) -> File {
    let (address, port) = (address_parameter(ip), listener.addresses().local.port);
    run(&format!("{} {address} port={port}", insmod(MODULE)));
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_DIRECT);
    options.open("/dev/grantdisk").unwrap()
}

fn served_disk(ip: &str, tape: Buffer) -> (File, &'static AtomicUsize) {
    let (listener, served) = (
        shared(Ferry::listening(listen_on(ip))),
        shared(AtomicUsize::new(0)),
    );
    thread::spawn(move || serve(&listener.accept().unwrap(), tape, served));
    (load(ip, listener), served)
}

/// One request, whose memory is `parts`.
fn transfer(disk: &File, write: bool, parts: &[Buffer]) -> Result<usize, Errno> {
    let vector = Vec::from_iter(parts.iter().map(|part| libc::iovec {
        iov_base: part.address as *mut _,
        iov_len: part.size,
    }));
    let call = if write { libc::pwritev } else { libc::preadv };
    // SAFETY: The buffers are mapped for ever, and no reference points into them.
    checked(unsafe { call(disk.as_raw_fd(), vector.as_ptr(), vector.len() as i32, 0) } as i64)
}

fn requests_with_gaps_go_there_and_back(provider: Provider) {
    let tape = Buffer::zeroed(SIZE);
    let (disk, served) = served_disk(provider.ip(), tape);
    // Each with how many grants of four pages it takes.
    let shapes: [(&[(usize, usize)], usize); 3] = [
        (&[(0, PAGE)], 1),
        (&[(0, SIZE)], 4),
        (&[(SECTOR, 4 * PAGE), (0, SECTOR), (SECTOR, PAGE)], 4),
    ];
    for (seed, (shape, grants)) in (1..).zip(shapes) {
        let memory = || Vec::from_iter(shape.iter().map(|&(at, size)| Buffer::at_offset(at, size)));
        let (from, into, before) = (memory(), memory(), served.load(SeqCst));
        from.iter()
            .for_each(|part| part.put(&pattern(seed, part.size)));
        let bytes = from
            .iter()
            .flat_map(|part| part.bytes())
            .collect::<Vec<_>>();
        assert_eq!(transfer(&disk, true, &from), Ok(bytes.len()));
        assert!(tape.part(0, bytes.len()).bytes() == bytes);
        assert_eq!(transfer(&disk, false, &into), Ok(bytes.len()));
        for (from, into) in from.iter().zip(&into) {
            assert!(from.bytes() == into.bytes());
            into.check_guards();
        }
        assert_eq!(served.load(SeqCst) - before, 2 * grants);
    }
}

/// Reads again and again, while `strike` ends the connection. Each request must end, and nothing may
/// land in its memory afterwards.
fn read_through(disk: File, strike: impl FnOnce()) {
    let rounds = shared(AtomicUsize::new(0));
    let reader = thread::spawn(move || {
        let mut used = vec![];
        loop {
            let memory = if used.len() < 64 {
                Buffer::zeroed(SIZE)
            } else {
                used.remove(0)
            };
            memory.check_untouched();
            let result = transfer(&disk, false, &[memory]);
            memory.put(&[0; SIZE]);
            used.push(memory);
            rounds.fetch_add(1, SeqCst);
            if let Err(errno) = result {
                return (errno, used);
            }
        }
    });
    wait_until("requests are moving", || rounds.load(SeqCst) > 3);
    strike();
    let (errno, used) = reader.join().unwrap();
    assert_eq!(errno, Errno::IO);
    run(&format!("rmmod {MODULE}"));
    used.into_iter().for_each(Buffer::check_untouched);
}

fn a_request_ends_when_the_peer_is_killed(provider: Provider) {
    let listener = provider.listener();
    let peer = Forked::run(|| {
        let tape = Buffer::with(&pattern(1, SIZE));
        _ = serve(&listener.accept().unwrap(), tape, &AtomicUsize::new(0));
    });
    read_through(load(provider.ip(), &listener), || peer.kill());
}

fn a_request_ends_when_the_device_goes(provider: Provider) {
    provider.add_spare_link();
    let (disk, _) = served_disk(SPARE_ADDRESS, Buffer::with(&pattern(1, SIZE)));
    read_through(disk, || _ = run("rdma link delete spare0"));
}

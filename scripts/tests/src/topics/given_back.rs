// SPDX-License-Identifier: GPL-2.0

//! Memory is taken from the device while transfers run on it, and no byte may land there afterwards.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::fixture::*;

tests![
    by_revoking per Provider on Both,
    by_killing_the_process per Provider on Both,
    by_removing_the_device per Provider on Both,
];

/// What is done to the memory, again and again.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Transfer {
    Receive,
    Send,
    Read,
    PeersWrite,
}

const TRANSFERS: [Transfer; 4] = [
    Transfer::Receive,
    Transfer::Send,
    Transfer::Read,
    Transfer::PeersWrite,
];

/// Several packets on either provider, so that one can be half done.
const SIZE: usize = 128 << 10;
const CONFIG: ferry_config = ferry_config {
    max_message: SIZE as u32,
    ..ZERO_COPY
};
/// Every byte of the peer's memory.
const SENT: u8 = 0x11;
const GIVEN_BACK: u8 = 0xee;

/// Keeps `ops` submitted until the connection fails, or `stop` is set.
fn repeat(file: &Ferry, op: Option<ferry_op>, stop: &AtomicBool) {
    let Some(op) = op else { return };
    let mut request = shared(submit_request(&[op; 8])).to_owned();
    request.flags = FERRY_DONT_WAIT;
    while !stop.load(SeqCst) {
        let submitted = file.call(FERRY_CMD_SUBMIT, &mut request).map(drop);
        let reaped = file.reap(FERRY_DONT_WAIT, 8, 0).map(drop);
        match (submitted, reaped) {
            (Ok(()) | Err(Errno::AGAIN), Ok(())) => {}
            (Ok(()) | Err(Errno::AGAIN), Err(Errno::AGAIN)) => sleep_ms(1),
            _ => return,
        }
    }
}

/// One end: its operation on `ours`, where the other end has `theirs`.
fn operation(
    (transfer, is_owner): (Transfer, bool),
    ours: &ferry_region,
    theirs: &ferry_region,
) -> Option<ferry_op> {
    match (transfer, is_owner) {
        (Transfer::Receive, true) | (Transfer::Send, false) => Some(receive_op(whole(ours))),
        (Transfer::Receive, false) | (Transfer::Send, true) => Some(send_op(whole(ours))),
        (Transfer::Read, true) => Some(read_op(whole(ours), theirs)),
        (Transfer::PeersWrite, false) => Some(write_op(whole(ours), theirs)),
        _ => None,
    }
}

/// The owner's memory, and the peer's.
struct Scene {
    transfer: Transfer,
    memory: Buffer,
    peers: Buffer,
    stop: AtomicBool,
}

impl Scene {
    fn new(transfer: Transfer) -> Self {
        let [memory, peers] = [(); 2].map(|()| Buffer::across_fork(SIZE));
        let this = Self {
            transfer,
            memory,
            peers,
            stop: false.into(),
        };
        this.source().put(&[SENT; SIZE]);
        this
    }

    fn source(&self) -> Buffer {
        [self.peers, self.memory][usize::from(self.transfer == Transfer::Send)]
    }

    /// Waits until whole transfers land, again and again.
    fn await_traffic(&self) {
        let sink = [self.memory, self.peers][usize::from(self.transfer == Transfer::Send)];
        let last = sink.part(SIZE - 1, 1);
        for _ in 0..2 {
            last.put(&[0]);
            wait_until("a transfer lands", || last.bytes() == [SENT]);
        }
    }

    fn run(&self, file: &Ferry, is_owner: bool, [ours, theirs]: [&ferry_region; 2]) {
        let op = operation((self.transfer, is_owner), ours, theirs);
        repeat(file, op, &self.stop);
    }

    /// The owner uses its memory for something else, while the peer goes on for a while.
    #[track_caller]
    fn check(&self) {
        self.memory.put(&[GIVEN_BACK; SIZE]);
        sleep_ms(100);
        self.stop.store(true, SeqCst);
        let is_intact = self.memory.bytes() == [GIVEN_BACK; SIZE];
        assert!(is_intact, "{:?} has landed late", self.transfer);
        self.memory.check_guards();
    }

    /// Runs both ends in this process, and calls `take_back` with the owner's file and region.
    fn play(&self, (owner, peer): (Ferry, Ferry), take_back: impl FnOnce(&Ferry, u32)) {
        let ours = owner.register_dirty(self.memory, READ_WRITE);
        let theirs = peer.register_dirty(self.peers, READ_WRITE);
        thread::scope(|scope| {
            scope.spawn(|| self.run(&owner, true, [&ours, &theirs]));
            scope.spawn(|| self.run(&peer, false, [&theirs, &ours]));
            self.await_traffic();
            take_back(&owner, ours.handle);
            self.check();
        });
    }
}

fn by_revoking(provider: Provider) {
    for transfer in TRANSFERS {
        for flags in [0, FERRY_RAW] {
            let revoke = |owner: &Ferry, handle| owner.revoke(handle).unwrap();
            Scene::new(transfer).play(provider.pair_with(flags, CONFIG), revoke);
        }
    }
    wait_until("no page is pinned", || pinned_pages() == 0);
}

fn by_killing_the_process(provider: Provider) {
    for transfer in TRANSFERS {
        let (scene, (owner, peer)) = (Scene::new(transfer), provider.pair_with(0, CONFIG));
        let ours = owner.register_dirty(scene.memory, READ_WRITE);
        let theirs = peer.register_dirty(scene.peers, READ_WRITE);
        let victim = Forked::run(|| {
            scene.run(&owner, true, [&ours, &theirs]);
            loop {
                thread::park();
            }
        });
        drop(owner);
        thread::scope(|scope| {
            scope.spawn(|| scene.run(&peer, false, [&theirs, &ours]));
            scene.await_traffic();
            victim.kill();
            scene.check();
        });
    }
    wait_until("no page is pinned", || pinned_pages() == 0);
}

fn by_removing_the_device(provider: Provider) {
    add_spare_interfaces();
    for transfer in TRANSFERS {
        provider.add_device("near", SPARE_ADDRESS);
        Scene::new(transfer).play(pair_at(SPARE_ADDRESS, 0, CONFIG), |_, _| {
            run("rdma link delete spare0");
            assert_eq!(bytes_charged_as_pinned(), 0);
        });
    }
}

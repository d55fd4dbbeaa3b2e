// SPDX-License-Identifier: GPL-2.0

//! What a client module hears, and until when. `modules/ferry_witness.rs` logs it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use super::removal::delete_spare_device;
use crate::fixture::*;

tests![
    handlers_end_with_their_module_under_anothers_registration on Stock,
    devices_that_come_and_go on Both,
    a_forgotten_registration_ends_with_its_module per Provider on Stock,
];

const PORT: u16 = 9;

/// The module, and the kernel's log since it was loaded.
struct Witness(File);

impl Witness {
    fn load(parameters: &str) -> Self {
        let mut options = File::options();
        let options = options.read(true).custom_flags(libc::O_NONBLOCK);
        let mut log = options.open("/dev/kmsg").unwrap();
        log.seek(SeekFrom::End(0)).unwrap();
        run(&format!(
            "insmod /job/modules/ferry_witness.ko {parameters}"
        ));
        Self(log)
    }

    /// What it has logged since the last call, sorted.
    fn news(&mut self) -> Vec<String> {
        let (mut events, mut record) = (Vec::new(), [0; 2048]);
        while let Ok(length) = self.0.read(&mut record) {
            let text = String::from_utf8_lossy(&record[..length]);
            let event = text.split_once(";ferry_witness: ");
            events.extend(event.map(|(_, event)| event.trim_end().to_owned()));
        }
        events.sort();
        events
    }
}

fn devices_that_come_and_go() {
    let mut witness = Witness::load("");
    assert_eq!(witness.news(), ["added rxe0", "added siw0"]);
    add_spare_link();
    assert_eq!(witness.news(), ["added spare0"]);
    delete_spare_device();
    assert_eq!(witness.news(), ["removed spare0"]);
    run("rmmod ferry_witness");
    assert_eq!(
        witness.news(),
        ["dropped server", "removed rxe0", "removed siw0"]
    );
}

/// A call into the module after `rmmod` would be an oops, since its code is unmapped. What is
/// forgotten is a leak, which the debug kernel would report.
fn a_forgotten_registration_ends_with_its_module(provider: Provider) {
    let objects = rdma_objects();
    let mut witness = Witness::load("forget=1");
    assert_eq!(witness.news(), ["added rxe0", "added siw0"]);
    let request = dial_at(address(provider.ip(), PORT));
    let files = [(); 2].map(|()| Ferry::dialing(request));
    thread::scope(|scope| {
        for file in &files {
            assert_eq!(file.outcome(), Ok(()));
            scope.spawn(|| while file.write(b"discarded").is_ok() {});
            scope.spawn(|| {
                while let Ok(message) = file.read() {
                    assert_eq!(message, b"chatter");
                }
            });
            file.status_when(|status| status.received_messages.min(status.sent_messages) > 20);
        }
        assert_eq!(witness.news(), [""; 0]);
        run("rmmod ferry_witness");
        let last_words = [
            "dropped handler",
            "dropped handler",
            "dropped server",
            "removed rxe0",
            "removed siw0",
        ];
        assert_eq!(witness.news(), last_words);
    });
    for file in &files {
        assert_eq!(file.read(), Err(Errno::CONNRESET));
    }

    // Each of these would have been a call.
    assert_eq!(Ferry::open().dial(request), Err(Errno::CONNREFUSED));
    provider.add_spare_link();
    delete_spare_device();
    assert_eq!(witness.news(), [""; 0]);
    expect_rdma_objects(objects);
}

fn handlers_end_with_their_module_under_anothers_registration() {
    let mut witness = Witness::load("forget=1 borrow=1");
    let request = dial_at(address(RXE_ADDRESS, PORT));
    let file = Ferry::dialing(request);
    assert_eq!(file.read().unwrap(), b"chatter");
    run("rmmod ferry_witness");
    assert_eq!(witness.news(), ["dropped handler", "dropped server"]);
    while file.read().is_ok() {}
    assert_eq!(file.read(), Err(Errno::CONNRESET));
    assert_eq!(Ferry::open().dial(request), Err(Errno::CONNREFUSED));
}

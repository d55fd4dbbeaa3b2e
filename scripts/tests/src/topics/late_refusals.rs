// SPDX-License-Identifier: GPL-2.0

//! Requests through siw that were turned away, and whose rejection is still to come.
//!
//! The callers are plain TCP sockets, since Ferry's own would keep the module loaded. A slow guest
//! may have rejected them all before the step under test, so each test prints how many it caught.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::fixture::*;

tests![
    outlive_their_listener on Both,
    are_sent_before_the_module_goes on Both,
    are_sent_before_the_device_goes on Both,
];

const CALLERS: u32 = 8;
const ROUNDS: u32 = 3;

/// MPA's frames, as in RFC 5044: a key, the flags, the revision and the private data's length.
const REQUEST_KEY: &[u8] = b"MPA ID Req Frame";
const REPLY_KEY: &[u8] = b"MPA ID Rep Frame";
const REVISION: u8 = 1;
const REJECTED: u8 = 0x20;

/// Sends a hello that is cut short.
fn call(ip: &str, port: u16) -> TcpStream {
    let hello = &sound_hello()[..5];
    let frame = [REQUEST_KEY, &[0, REVISION, 0, hello.len() as u8], hello].concat();
    let mut caller = TcpStream::connect((ip, port)).unwrap();
    caller.write_all(&frame).unwrap();
    caller
}

fn has_no_reply_yet(caller: &TcpStream) -> bool {
    rustix::io::ioctl_fionread(caller).unwrap() == 0
}

fn expect_the_reason(mut caller: TcpStream) {
    let mut header = [0; 20];
    caller.read_exact(&mut header).expect("a reply");
    assert_eq!(&header[..16], REPLY_KEY);
    assert_eq!(header[16] & REJECTED, REJECTED);
    let mut reason = vec![0; u16::from_be_bytes([header[18], header[19]]).into()];
    caller.read_exact(&mut reason).unwrap();
    assert_eq!(String::from_utf8_lossy(&reason), "malformed hello");
}

/// Runs `step` as soon as a listener at `ip` has turned its callers away.
fn turn_away_and(ip: &str, step: impl FnOnce(Ferry)) {
    let listener = Ferry::listening(ferry_listen {
        queue_length: CALLERS,
        ..listen_on(ip)
    });
    let port = listener.addresses().local.port;
    let callers = Vec::from_iter((0..CALLERS).map(|_| call(ip, port)));
    // A pause between looks would outlast the rejections' wait.
    while listener.status().turned_away < CALLERS.into() {
        thread::yield_now();
    }
    let waiting = callers.iter().filter(|c| has_no_reply_yet(c)).count();
    step(listener);
    println!("{waiting} of {CALLERS} were waiting");
    callers.into_iter().for_each(expect_the_reason);
}

fn outlive_their_listener() {
    let objects = rdma_objects();
    for _ in 0..ROUNDS {
        turn_away_and(SIW_ADDRESS, drop);
    }
    expect_rdma_objects(objects);
}

fn are_sent_before_the_module_goes() {
    turn_away_and(SIW_ADDRESS, |listener| {
        drop(listener);
        unload_module_at_once();
    });
}

fn are_sent_before_the_device_goes() {
    let objects = rdma_objects();
    add_spare_interfaces();
    for _ in 0..ROUNDS {
        Provider::Siw.add_device("near", SPARE_ADDRESS);
        turn_away_and(SPARE_ADDRESS, |_listener| netlink::delete_device("spare0"));
    }
    expect_rdma_objects(objects);
}

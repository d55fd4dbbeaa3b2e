// SPDX-License-Identifier: GPL-2.0

//! Requests through siw that were turned away, and whose rejection is still to come.
//!
//! The callers are plain TCP sockets, since Ferry's own would keep the module loaded.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::fixture::*;

tests![
    come_no_sooner_than_siw_lets_go on Stock,
    outlive_their_listener on Both,
    are_sent_before_the_module_goes on Both,
    are_sent_before_the_device_goes on Both,
];

const CALLERS: u32 = 8;
/// Only a stalled host makes a round miss the rejections' wait.
const MOST_ROUNDS: u32 = 30;
/// What `providers.rst` promises.
const SETTLING: Duration = Duration::from_millis(10);

/// MPA's frames, as in RFC 5044: a key, the flags, the revision and the private data's length.
const REQUEST_KEY: &[u8] = b"MPA ID Req Frame";
const REPLY_KEY: &[u8] = b"MPA ID Rep Frame";
const REVISION: u8 = 1;
const REJECTED: u8 = 0x20;

/// Returns the caller, and when it began to send its request.
fn call_with(hello: &[u8], ip: &str, port: u16) -> (TcpStream, Instant) {
    let frame = [REQUEST_KEY, &[0, REVISION, 0, hello.len() as u8], hello].concat();
    let mut caller = TcpStream::connect((ip, port)).unwrap();
    let start = Instant::now();
    caller.write_all(&frame).unwrap();
    (caller, start)
}

/// Sends a hello that is cut short.
fn call(ip: &str, port: u16) -> TcpStream {
    call_with(&sound_hello()[..5], ip, port).0
}

fn has_no_reply_yet(caller: &TcpStream) -> bool {
    rustix::io::ioctl_fionread(caller).unwrap() == 0
}

fn reason_of(mut caller: TcpStream) -> String {
    let mut header = [0; 20];
    caller.read_exact(&mut header).expect("a reply");
    assert_eq!(&header[..16], REPLY_KEY);
    assert_eq!(header[16] & REJECTED, REJECTED);
    let mut reason = vec![0; u16::from_be_bytes([header[18], header[19]]).into()];
    caller.read_exact(&mut reason).unwrap();
    String::from_utf8(reason).unwrap()
}

/// Without the wait a rejection takes a millisecond or two, so the quickest of many would show it.
fn come_no_sooner_than_siw_lets_go() {
    type Refusal = fn(Ferry) -> Option<Ferry>;
    let hello = sound_hello();
    let ways: [(&[u8], Refusal); 3] = [
        (&hello[..5], Some),
        (&hello, |listener| {
            listener.reject(answer(0, b"no")).unwrap();
            Some(listener)
        }),
        (&hello, |listener| {
            listener.next_request().unwrap();
            None
        }),
    ];
    for (way, (hello, refuse)) in ways.into_iter().enumerate() {
        for _ in 0..10 {
            let listener = Provider::Siw.listener();
            let (caller, start) = call_with(hello, SIW_ADDRESS, listener.addresses().local.port);
            let _listener = refuse(listener);
            reason_of(caller);
            let time = start.elapsed();
            assert!(time >= SETTLING, "way {way} took {time:?}");
        }
    }
}

/// Runs `step` as soon as a listener at `ip` has turned its callers away. Returns whether any
/// rejection was still to come.
fn turn_away_and(ip: &str, step: impl FnOnce(Ferry)) -> bool {
    let listener = Ferry::listening(ferry_listen {
        queue_length: CALLERS,
        ..listen_on(ip)
    });
    let port = listener.addresses().local.port;
    let callers = Vec::from_iter((0..CALLERS).map(|_| call(ip, port)));
    // A longer pause between looks would outlast the rejections' wait.
    while listener.status().turned_away < CALLERS.into() {
        sleep_ms(1);
    }
    let is_any_waiting = callers.iter().any(has_no_reply_yet);
    step(listener);
    for caller in callers {
        assert_eq!(reason_of(caller), "malformed hello");
    }
    is_any_waiting
}

/// Every round must be right, and they go on until `wanted` have caught a rejection waiting. With
/// the workers last, it still waits when the step begins.
fn catch(wanted: usize, round: impl Fn() -> bool) {
    put_workers_last();
    let caught = (0..MOST_ROUNDS).filter(|_| round()).take(wanted).count();
    assert_eq!(caught, wanted, "rounds in which a rejection was waiting");
}

fn outlive_their_listener() {
    let objects = rdma_objects();
    catch(3, || turn_away_and(SIW_ADDRESS, drop));
    expect_rdma_objects(objects);
}

fn are_sent_before_the_module_goes() {
    catch(1, || {
        reload_module("");
        turn_away_and(SIW_ADDRESS, |listener| {
            drop(listener);
            unload_module_at_once();
        })
    });
}

fn are_sent_before_the_device_goes() {
    let objects = rdma_objects();
    add_spare_interfaces();
    catch(2, || {
        Provider::Siw.add_device("near", SPARE_ADDRESS);
        // It starts ahead of time, since that takes longer than the wait.
        let mut rdma = start("rdma -b -");
        let task = format!("/proc/{}", rdma.id());
        wait_until("it reads", || waits_in(&task) == Some(libc::SYS_read));
        turn_away_and(SPARE_ADDRESS, |_listener| {
            feed(&mut rdma, b"link delete spare0\n");
            Ended::of(rdma).succeeded();
        })
    });
    expect_rdma_objects(objects);
}

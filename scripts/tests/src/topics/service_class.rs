// SPDX-License-Identifier: GPL-2.0

//! The traffic class of connections by address, as the packets on a veth pair show it.

use std::fs;
use std::process::Child;

use ferry::{DialOptions, ListenOptions};

use crate::fixture::*;

tests![
    each_direction_has_its_class on Both,
    no_class_is_the_ports_default_and_0_is_not on Stock,
    siw_refuses_a_class on Both,
    through_the_rust_kernel_api on Stock,
    through_the_c_kernel_api on Stock,
    through_the_rust_library on Stock,
    through_the_command on Stock,
    the_command_explains_its_refusals on Stock,
];

pub const DIALLERS: u8 = 0x68;
pub const LISTENERS: u8 = 0x48;
pub const PORT: u16 = 7471;
const READ_REQUEST: u8 = 0x0c;

/// Two rxe devices, with the far one in a namespace so that packets cross the pair.
fn far_end() -> Namespace {
    add_spare_link();
    Namespace::at_far_end()
}

/// What the near end sends from now on.
fn from_near(far: &Namespace) -> WirePeer {
    far.enter(|| WirePeer::watching(c"far"))
}

fn from_far() -> WirePeer {
    WirePeer::watching(c"near")
}

fn class_of_first(tap: &WirePeer, wanted: impl Fn(&Packet) -> bool) -> u8 {
    let mut packets = std::iter::repeat_with(|| tap.next());
    packets.find(wanted).unwrap().traffic_class
}

fn class_of(tap: &WirePeer, message: &str) -> u8 {
    class_of_first(tap, |packet| packet.body.ends_with(message.as_bytes()))
}

fn flag_for(class: Option<u8>) -> ferry_wire_flags {
    class.map_or(0, |_| FERRY_SET_TRAFFIC_CLASS)
}

fn dial_in(class: Option<u8>, peer: ferry_address) -> ferry_dial {
    ferry_dial {
        flags: flag_for(class),
        traffic_class: class.unwrap_or(0),
        ..dial_at(peer)
    }
}

fn listen_in(class: Option<u8>, ip: &str) -> ferry_listen {
    ferry_listen {
        flags: flag_for(class),
        traffic_class: class.unwrap_or(0),
        ..listen_on(ip)
    }
}

fn far_listener(far: &Namespace) -> Ferry {
    far.enter(|| Ferry::listening(listen_at(address(FAR_ADDRESS, PORT))))
}

fn dial_from_far(far: &Namespace, port: u16) -> Ferry {
    far.enter(|| Ferry::dialing(dial_at(address(SPARE_ADDRESS, port))))
}

/// Dials the far end, and returns the classes of a message there and of one back.
fn classes_seen(far: &Namespace, dialler: Option<u8>, listen: ferry_listen) -> [u8; 2] {
    let listener = far.enter(|| Ferry::listening(listen));
    let peer = address(FAR_ADDRESS, listener.addresses().local.port);
    let (client, server) = listener.pair(dial_in(dialler, peer));
    [(&client, from_near(far)), (&server, from_far())].map(|(sender, tap)| {
        sender.write(b"marked").unwrap();
        class_of(&tap, "marked")
    })
}

fn each_direction_has_its_class() {
    let far = far_end();
    for (dialler, listener, ip, expected) in [
        (None, None, FAR_ADDRESS, [0, 0]),
        (Some(DIALLERS), None, FAR_ADDRESS, [DIALLERS, DIALLERS]),
        (None, Some(LISTENERS), FAR_ADDRESS, [0, LISTENERS]),
        (Some(DIALLERS), Some(0), FAR_ADDRESS, [DIALLERS, 0]),
        (Some(0xff), Some(LISTENERS), "0.0.0.0", [0xff, LISTENERS]),
    ] {
        let seen = classes_seen(&far, dialler, listen_in(listener, ip));
        assert_eq!(seen, expected, "{dialler:?} to {listener:?}");
    }
}

fn no_class_is_the_ports_default_and_0_is_not() {
    const DEFAULT: u8 = 0x28;
    let far = far_end();
    // SAFETY: It changes only this process's view of the mounts.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
    run("busybox mount -t configfs none /sys/kernel/config");
    let device = "/sys/kernel/config/rdma_cm/spare0";
    fs::create_dir(device).unwrap();
    let setting = format!("{device}/ports/1/default_roce_tos");
    fs::write(setting, DEFAULT.to_string()).unwrap();
    // The value stays with the device.
    fs::remove_dir(device).unwrap();

    let listen = listen_on(FAR_ADDRESS);
    assert_eq!(classes_seen(&far, None, listen), [DEFAULT; 2]);
    assert_eq!(classes_seen(&far, Some(0), listen), [0; 2]);
}

fn siw_refuses_a_class() {
    let class = Some(DIALLERS);
    let (listener, file) = (Provider::Siw.listener(), Ferry::open());
    let refused = file.listen(listen_in(class, SIW_ADDRESS));
    assert_eq!(refused, Err(Errno::OPNOTSUPP));
    assert_eq!(file.status().refused_field, FERRY_FIELD_TRAFFIC_CLASS);

    let file = Ferry::dialing(dial_in(class, listener.addresses().local));
    assert_eq!(file.outcome(), Err(Errno::OPNOTSUPP));
    assert_eq!(file.status().refused_field, FERRY_FIELD_TRAFFIC_CLASS);

    let wildcard = Ferry::listening(listen_in(class, "0.0.0.0"));
    let at = |ip| dial_at(address(ip, wildcard.addresses().local.port));
    let file = Ferry::dialing(at(SIW_ADDRESS));
    assert_eq!(file.outcome(), Err(Errno::PERM));
    let reason = String::from_utf8(file.peers_data()).unwrap();
    assert!(reason.contains("traffic class"), "{reason}");
    let (client, server) = wildcard.pair(at(RXE_ADDRESS));
    exchange(&client, &server);
}

fn through_the_rust_kernel_api() {
    const DISCARD_PORT: u16 = 9;
    let far = far_end();
    let tap = from_near(&far);
    let load = insmod("ferry_witness");
    run(&format!("{load} traffic_class={LISTENERS}"));
    let _client = dial_from_far(&far, DISCARD_PORT);
    assert_eq!(class_of(&tap, "chatter"), LISTENERS);
    run("rmmod ferry_witness");
}

/// Is the far end of a program that listens on `PORT` and sends "dialled" on each of its `dials`,
/// and then "accepted" to its client.
pub fn check_program(dials: usize, start: impl FnOnce() -> Child) {
    let far = &far_end();
    let (listener, tap) = (far_listener(far), from_near(far));
    let mut program = start();
    let mut files = Vec::new();
    for _ in 0..dials {
        let has_request = || listener.events() == PollFlags::IN;
        wait_until("the program dials or ends", || {
            has_request() || program.try_wait().unwrap().is_some()
        });
        assert!(has_request(), "{:#?}", Ended::of(program));
        files.push(listener.accept().unwrap());
        assert_eq!(class_of(&tap, "dialled"), DIALLERS);
    }
    files.push(dial_from_far(far, PORT));
    assert_eq!(class_of(&tap, "accepted"), LISTENERS);
    Ended::of(program).succeeded();
}

fn through_the_c_kernel_api() {
    let load = insmod("ferry_capi_test");
    let line = format!("{load} device=spare0 address={SPARE_ADDRESS} only=traffic_class");
    check_program(1, || start(&line));
    run("rmmod ferry_capi_test");
}

fn through_the_rust_library() {
    let far = far_end();
    let listener = far.enter(|| {
        let mut options = ListenOptions::new();
        options.traffic_class(Some(LISTENERS)).raw(false);
        options.bind((FAR_ADDRESS, PORT)).unwrap()
    });
    let mut options = DialOptions::new();
    options.traffic_class(Some(DIALLERS)).raw(false);
    let (client, server) = thread::scope(|scope| {
        let accepted = scope.spawn(|| listener.accept().unwrap().0);
        let client = options.connect((FAR_ADDRESS, PORT)).unwrap();
        (client, accepted.join().unwrap())
    });
    for (sender, tap, class) in [
        (&client, from_near(&far), DIALLERS),
        (&server, from_far(), LISTENERS),
    ] {
        sender.send(b"marked").unwrap();
        assert_eq!(class_of(&tap, "marked"), class);
    }
}

fn through_the_command() {
    let far = far_end();
    // Returns how the client ended, and what went each way.
    let converse = |server: &str, client: &str| {
        let taps = (from_near(&far), from_far());
        let server = format!("ferry {server} {FAR_ADDRESS}:0");
        let (server, at) = far.enter(|| start_listener(&mut command(&server)));
        let (name, options) = client.split_once(' ').unwrap_or((client, ""));
        let mut client = start(&format!("ferry {name} {at} {options} --traffic-class 0x68"));
        // Of a length that a session does not pad.
        feed(&mut client, b"is class");
        let ended = Ended::of(client);
        Ended::of(server);
        (ended, taps.0, taps.1)
    };
    let has = |opcode| move |packet: &Packet| packet.opcode == opcode;
    // A knock is a WRITE with only its header.
    let writes_data = |packet: &Packet| packet.opcode == WRITE_ONLY && packet.body.len() > 16;

    let (ended, there, back) = converse("listen --echo --traffic-class 72", "connect");
    ended.succeeded();
    assert_eq!(class_of(&there, "is class"), DIALLERS);
    assert_eq!(class_of(&back, "is class"), LISTENERS);

    let (ended, there, back) = converse(
        "rping --listen --traffic-class 72",
        "rping --connect --count 1",
    );
    ended.succeeded();
    assert_eq!(class_of_first(&there, has(SEND_ONLY)), DIALLERS);
    assert_eq!(class_of_first(&back, has(READ_REQUEST)), LISTENERS);

    let (ended, there, _) = converse(
        "bench --listen",
        "bench write --connect --size 64 --batch 1 --seconds 10ms",
    );
    ended.succeeded();
    assert_eq!(class_of_first(&there, writes_data), DIALLERS);

    // The listener has no region, so the WRITE gets no further than the wire.
    let (ended, there, _) = converse("listen --echo", "write --rkey 1 --addr 0 --value 1");
    ended.failed_saying(&["granted"]);
    assert_eq!(class_of_first(&there, writes_data), DIALLERS);
}

fn the_command_explains_its_refusals() {
    for name in ["listen", "connect"] {
        let line = format!("ferry {name} {SIW_ADDRESS}:{PORT} --traffic-class 8");
        Ended::of(start(&line)).failed_saying(&["would ignore the traffic class"]);
    }
    for (line, wrong) in [
        ("connect --traffic-class 256", "--traffic-class"),
        (
            "read --rkey 1 --addr 0 --service-level 3",
            "--service-level",
        ),
    ] {
        let ended = Ended::of(start(&format!("ferry {line} {RXE_ADDRESS}:{PORT}")));
        assert!(
            ended.code == Some(2) && ended.errors.contains(wrong),
            "{ended:#?}"
        );
    }
}

// SPDX-License-Identifier: GPL-2.0

//! `ferry qp`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::Child;

use serde_json::{json, Value};

use crate::fixture::*;

tests![
    two_of_them_joined_by_setup_scripts on Stock long on Debug,
    a_setup_script_programs_a_device on Stock,
    the_peer_on_the_first_line_of_input on Stock,
    an_idle_timeout_warns_and_carries_on on Stock,
];

/// The line of JSON with which the command starts its standard error.
fn its_endpoint(child: &mut Child) -> Value {
    let mut line = String::new();
    let errors = child.stderr.as_mut().unwrap();
    BufReader::with_capacity(1, errors)
        .read_line(&mut line)
        .unwrap();
    serde_json::from_str(&line).expect(&line)
}

fn two_of_them_joined_by_setup_scripts() {
    const SIZE: usize = 10_000;
    const COUNT: usize = 30;
    run("mkfifo /tmp/to-0 /tmp/to-1");
    let data = [0, 1].map(|side| pattern(side, SIZE * COUNT - 1));
    let scripts = [
        "cat >/tmp/to-1; cat /tmp/to-0",
        "read -r peer </tmp/to-1; cat >/tmp/to-0; echo $peer",
    ];
    let children = [0, 1].map(|side| {
        fs::write(format!("/tmp/in-{side}"), &data[side]).unwrap();
        let options = format!("--size {SIZE} --depth 2 --fill --count {COUNT}");
        command(&format!("ferry qp --local {RXE_ADDRESS} {options} --setup"))
            .arg(scripts[side])
            .stdin(File::open(format!("/tmp/in-{side}")).unwrap())
            .stdout(File::create(format!("/tmp/out-{side}")).unwrap())
            .spawn()
            .unwrap()
    });
    for (side, child) in children.into_iter().enumerate() {
        Ended::of(child).succeeded();
        assert!(fs::read(format!("/tmp/out-{side}")).unwrap() == data[1 - side]);
    }
}

fn a_setup_script_programs_a_device() {
    let device = WirePeer::new();
    let its_end =
        json!({"ip": FAR_ADDRESS, "qpn": 0, "send_psn": 0, "expected_psn": 1, "mtu": 256});
    let mut child = command(&format!(
        "ferry qp --local {SPARE_ADDRESS} --ack-timeout 0 --count 1"
    ))
    .args(["--setup", &format!("cat >/tmp/registers; echo '{its_end}'")])
    .spawn()
    .unwrap();
    child.stdin.take().unwrap().write_all(b"start").unwrap();
    let packet = device.next();
    assert_eq!(
        (packet.qpn, packet.psn, &packet.body[..]),
        (0, 1, &b"start"[..])
    );

    let registers: Value = serde_json::from_slice(&fs::read("/tmp/registers").unwrap()).unwrap();
    assert_eq!(registers, its_endpoint(&mut child));
    let seen = json!([registers["ip"], registers["mac"], registers["max_mtu"]]);
    assert_eq!(seen, json!([SPARE_ADDRESS, "02:00:00:00:00:01", 1024]));
    let qpn = registers["qpn"].as_u64().unwrap() as u32;
    device.send_to(qpn, ACKNOWLEDGE, 1, &[ACK, 0, 0, 1]);
    device.send_to(qpn, SEND_ONLY, 0, b"frame");
    assert_eq!(Ended::of(child).succeeded().output, "frame");
}

/// Connects a new file to the command whose standard error is yet unread.
fn connect_to(child: &mut Child, file: &Ferry) {
    let endpoint = its_endpoint(child);
    let number = |name| endpoint[name].as_u64().unwrap() as u32;
    let request = ferry_connect {
        peer_qpn: number("qpn"),
        recv_psn: number("send_psn"),
        ..towards(file)
    };
    file.connect(request).unwrap();
}

fn the_peer_on_the_first_line_of_input() {
    let file = Ferry::created(on_rxe());
    let mut child = start(&format!(
        "ferry qp --local {RXE_ADDRESS} --size 64 --count 2"
    ));
    connect_to(&mut child, &file);
    let ferry_endpoint { qpn, send_psn, .. } = file.endpoint();
    let record = json!({"ip": RXE_ADDRESS, "qpn": qpn, "send_psn": send_psn});
    let input = format!("{record}\nping");
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    assert_eq!(file.read().unwrap(), b"ping");
    file.write(b"po").unwrap();
    file.write(b"ng").unwrap();
    assert_eq!(Ended::of(child).succeeded().output, "pong");
}

fn an_idle_timeout_warns_and_carries_on() {
    let file = Ferry::created(on_rxe());
    let ferry_endpoint { qpn, send_psn, .. } = file.endpoint();
    let mut child = start(&format!(
        "ferry qp --local {RXE_ADDRESS} --size 64 --depth 3 --recv-only --count 1 \
         --idle-timeout 0.2 --peer-gid {RXE_ADDRESS} --peer-qpn {qpn} --peer-send-psn {send_psn}"
    ));
    connect_to(&mut child, &file);
    let mut warning = next_error_line(&mut child);
    if warning.contains("nothing has come yet") {
        warning = next_error_line(&mut child);
    }
    assert!(
        warning.contains("no message for") && warning.contains("3 receives"),
        "{warning}"
    );
    file.write(b"at last").unwrap();
    assert_eq!(Ended::of(child).succeeded().output, "at last");
}

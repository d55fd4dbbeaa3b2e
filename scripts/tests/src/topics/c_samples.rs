// SPDX-License-Identifier: GPL-2.0

//! The programs in `samples/c`.

use std::process::Child;

use serde_json::Value;

use crate::fixture::*;

tests![
    the_echo_pair_and_the_command_serve_each_other per Provider on Stock,
    fixed_echoes_to_a_queue_pair on Stock,
    ring_saves_what_a_device_writes on Stock,
];

fn its_record(child: &mut Child) -> Value {
    let line = next_error_line(child);
    serde_json::from_str(&line).expect(&line)
}

fn the_echo_pair_and_the_command_serve_each_other(provider: Provider) {
    let ip = provider.ip();
    let client = |at: &str| start(&format!("echo_client {} one two", at.replace(':', " ")));

    let (mut server, at) = start_listener(&mut command(&format!("echo_server {ip} 0")));
    assert_eq!(Ended::of(client(&at)).succeeded().output, "one\ntwo\n");
    let mut ferry = start(&format!("ferry connect {at} --depth 2"));
    feed(&mut ferry, b"three");
    assert_eq!(Ended::of(ferry).succeeded().output, "three");
    server.kill().unwrap();
    assert_eq!(Ended::of(server).errors, "");

    // The command exits 0 only if the client has ended in order.
    let listen = format!("ferry listen {ip}:0 --echo --depth 2");
    let (server, at) = start_listener(&mut command(&listen));
    assert_eq!(Ended::of(client(&at)).succeeded().output, "one\ntwo\n");
    Ended::of(server).succeeded();

    Ended::of(client(&format!("{ip}:9"))).failed_saying(&["FERRY_DIAL", "refused"]);
}

fn fixed_echoes_to_a_queue_pair() {
    let device = Ferry::created(on_rxe());
    let ferry_endpoint { qpn, send_psn, .. } = device.endpoint();
    let program = format!("fixed {RXE_ADDRESS} {RXE_ADDRESS}");
    let mut child = start(&format!("{program} {qpn:#x} {send_psn}"));
    let record = its_record(&mut child);
    let number = |name| record[name].as_u64().unwrap() as u32;
    let request = ferry_connect {
        flags: FERRY_SET_PATH_MTU,
        peer_qpn: number("qpn"),
        recv_psn: number("send_psn"),
        path_mtu: number("mtu"),
        ..towards(&device)
    };
    device.connect(request).unwrap();
    for size in [1, 4096] {
        device.write(&pattern(7, size)).unwrap();
        assert_eq!(device.read().unwrap(), pattern(7, size));
    }
    child.kill().unwrap();
    assert_eq!(Ended::of(child).errors, "");

    let refused = Ended::of(start(&format!("{program} 000011 0")));
    assert!(refused.code == Some(2) && refused.errors.contains("PEER_QPN"));
}

fn ring_saves_what_a_device_writes() {
    const SIZE: usize = 4000;
    // Six laps of the ring.
    const COUNT: u32 = 200;
    let mut device = Detector::start(RXE_ADDRESS, "rc", 1024, &format!("{SIZE} 32 4096 5 1"));
    let qpn = &device.record["qpn"];
    let mut child = start(&format!("ring {RXE_ADDRESS} {RXE_ADDRESS} {qpn} 0 {COUNT}"));
    let mut record = its_record(&mut child);
    record["ip"] = RXE_ADDRESS.into();
    device.connect(&record);
    device.start_sending(0, COUNT);

    let ended = child.wait_with_output().unwrap();
    assert_eq!(String::from_utf8_lossy(&ended.stderr), "");
    assert!(ended.status.success());
    let frames = (0..COUNT).flat_map(|number| detector_frame(number, SIZE));
    assert!(ended.stdout.into_iter().eq(frames));
}

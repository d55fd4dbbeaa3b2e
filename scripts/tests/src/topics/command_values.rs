// SPDX-License-Identifier: GPL-2.0

//! The command takes numbers and endpoints as people and other tools write them.

use std::fs;

use serde_json::Value;

use crate::fixture::*;

tests![
    each_form_of_an_endpoint_connects on Stock,
    what_is_ambiguous_is_named on Stock,
];

const GID_DIGITS: &str = "00000000000000000000FFFFC0000201";

/// Runs `ferry qp` against a file of ours. `describe` makes its options, and the start of its
/// input, from the file's QPN and PSN. A message of several packets shows that the MTUs agree.
#[track_caller]
fn connects(describe: impl Fn(u32, u32) -> (String, String)) {
    let file = Ferry::created(on_rxe());
    let ferry_endpoint { qpn, send_psn, .. } = file.endpoint();
    let (options, record) = describe(qpn, send_psn);
    let mut child = start(&format!(
        "ferry qp --local {GID_DIGITS} --size 3K --depth 0x4 --fill --count 0X1 {options}"
    ));
    let line = next_error_line(&mut child);
    let its_end: Value = serde_json::from_str(&line).expect(&line);
    let number = |name| its_end[name].as_u64().unwrap() as u32;
    let request = ferry_connect {
        flags: FERRY_SET_PATH_MTU,
        peer_qpn: number("qpn"),
        recv_psn: number("send_psn"),
        path_mtu: 1024,
        ..towards(&file)
    };
    file.connect(request).unwrap();

    let data = pattern(1, 3073);
    feed(&mut child, &[record.as_bytes(), &data].concat());
    assert_eq!(file.read().unwrap(), data[..3072]);
    assert_eq!(file.read().unwrap(), data[3072..]);
    file.write(b"answer").unwrap();
    assert_eq!(Ended::of(child).succeeded().output, "answer");
}

fn each_form_of_an_endpoint_connects() {
    let windows_file = |qpn: u32, psn: u32| {
        format!(
            "\u{feff}{{\r\n  \"IP\": \"{RXE_ADDRESS}\",\r\n  \"QPN\": \"{qpn:#X}\",\r\n  \
             \"send_psn\": {psn},\r\n  \"mtu\": \"1k\"\r\n}}\r\n"
        )
    };
    connects(|qpn, psn| (String::new(), windows_file(qpn, psn)));
    connects(|qpn, psn| {
        fs::write("/tmp/peer.json", windows_file(qpn, psn)).unwrap();
        ("--setup cat</tmp/peer.json".into(), String::new())
    });
    connects(|qpn, psn| {
        let record = format!("0000:{qpn:06x}:{psn:06x}:{GID_DIGITS}\0");
        (String::new(), record)
    });
    connects(|qpn, psn| {
        let numbers = format!("LID 0x0000, QPN {qpn:#08x}, PSN {psn:#08x}");
        let line = format!("  local address:  {numbers}, GID ::ffff:{RXE_ADDRESS}\n");
        (String::new(), line)
    });
    connects(|qpn, psn| {
        let peer = format!("--peer-gid {RXE_ADDRESS} --peer-qpn {qpn:#X} --peer-send-psn {psn}");
        (format!("{peer} --mtu 1KiB --linger 500ms"), String::new())
    });
}

fn what_is_ambiguous_is_named() {
    let qp = format!("ferry qp --local {RXE_ADDRESS}");
    for (options, words) in [
        ("--count 10k", ["--count", "10000 or 10240"]),
        ("--size 64kB", ["--size", "64000 or 65536"]),
        (
            "--local-send-psn 000100",
            ["--local-send-psn", "100 or 0x100"],
        ),
    ] {
        let ended = Ended::of(start(&format!("{qp} {options}")));
        let is_named = words.iter().all(|word| ended.errors.contains(word));
        assert!(ended.code == Some(2) && is_named, "{ended:#?}");
    }

    let mut child = start(&format!("{qp} --size 64"));
    feed(&mut child, br#"{"lid": 3, "qpn": "00001a", "send_psn": 0}"#);
    Ended::of(child).failed_saying(&["qpn: if it is hexadecimal, write 0x00001a"]);
}

// SPDX-License-Identifier: GPL-2.0

//! The cases of test_records.json, which the Python module's tests read too.

use ferry::{ConnectOptions, Rights};
use serde_json::{json, Value};

use super::*;

fn cases(kind: &str) -> Vec<(String, Value)> {
    let mut cases: Value = serde_json::from_str(include_str!("../test_records.json")).unwrap();
    serde_json::from_value(cases[kind].take()).unwrap()
}

fn outcome(bytes: &[u8]) -> Result<Value> {
    let mut options = ConnectOptions::default();
    let peer = parse(bytes)?.apply(4096, &mut options)?;
    Ok(json!([
        peer.gid.to_ip(),
        peer.lid,
        peer.qpn,
        peer.send_psn,
        options.path_mtu,
        options.local_send_psn,
        options.next_hop_mac,
    ]))
}

#[test]
fn each_form_gives_its_values_in_each_encoding() {
    for (text, expected) in cases("taken") {
        let marked = format!("\u{feff}{text}");
        for bytes in [
            text.clone().into(),
            text.replace('\n', "\r").into(),
            [b"# caf\xe9\n", text.as_bytes()].concat(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            assert_eq!(outcome(&bytes).expect(&text), expected, "{text}");
        }
    }
}

#[test]
fn a_record_may_say_more_than_a_connection_needs() {
    for (text, expected) in cases("described") {
        let record = parse(text.as_bytes()).expect(&text);
        let rights = [
            (Rights::REMOTE_READ, "read"),
            (Rights::REMOTE_WRITE, "write"),
            (Rights::REMOTE_ATOMIC, "atomic"),
        ];
        let access = record.access.map(|access| {
            let granted = rights.iter().filter(|(right, _)| access.contains(*right));
            Vec::from_iter(granted.map(|(_, name)| *name)).join(",")
        });
        let transport = record.unreliable.map(|uc| if uc { "uc" } else { "rc" });
        let region = (record.rkey, record.base, record.length, access);
        let seen = json!([transport, record.pkey, record.usual_mtu, region]);
        assert_eq!(seen, expected, "{text}");
    }
}

#[test]
fn a_refusal_names_the_field() {
    for (text, words) in cases("refused") {
        let message = format!("{:#}", outcome(text.as_bytes()).expect_err(&text));
        assert!(
            message.contains(words.as_str().unwrap()),
            "{text}: {message}"
        );
    }
}

#[test]
fn the_mtu_option_overrides_the_pingpong_default() {
    let mut options = ConnectOptions {
        path_mtu: Some(2048),
        ..Default::default()
    };
    let record = parse(b"LID 3, QPN 17, PSN 0, GID ::").unwrap();
    record.apply(4096, &mut options).unwrap();
    assert_eq!(options.path_mtu, Some(2048));
}

/// It stops short of the values, where a damaged address could go to a name server.
#[test]
fn no_damage_makes_the_scanner_panic_or_lose_count() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = [
        "{", "}", "\"", "'", "\\", "/*", "*/", ":", " ", "\n", "µ", "\x1b[", "İ",
    ];
    for (text, _) in [cases("taken"), cases("refused")].concat() {
        for _ in 0..30 {
            let mut bytes = text.clone().into_bytes();
            for _ in 0..4 {
                let start = random.usize(..=bytes.len());
                let end = bytes.len().min(start + random.usize(..3));
                bytes.splice(start..end, random.choice(pieces).unwrap().bytes());
            }
            let mut scanner = Scanner::default();
            let lines = bytes.iter().filter(|&&byte| scanner.push(byte)).count();
            scanner.end_line();
            assert_eq!(scanner.line, lines + 1);
        }
    }
}

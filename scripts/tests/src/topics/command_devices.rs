// SPDX-License-Identifier: GPL-2.0

//! `ferry devices`.

use serde_json::json;

use crate::fixture::*;

tests![
    as_text on Stock,
    as_json on Stock,
];

fn as_text() {
    let text = run("ferry devices");
    for phrase in [
        "rxe0 port 1: RoCE, up, MTU 4096",
        "IP 192.0.2.1, on dummy-rxe",
        "siw0 port 1: iWARP, up",
        "provider: rxe",
        "inline 64 bytes, region 1073741824 bytes (262144 pages for a kernel module)",
    ] {
        assert!(text.contains(phrase), "no {phrase:?} in {text}");
    }
}

fn as_json() {
    let ports = run_json("ferry devices --json");
    let ports = ports.as_array().unwrap();
    assert_eq!(ports.len(), 2);
    let rxe = ports.iter().find(|port| port["device"] == "rxe0").unwrap();
    let max_depth = Ferry::open().port("rxe0").max_depth;
    let seen = json!([
        rxe["transport"],
        rxe["active"],
        rxe["mtu"],
        rxe["max_depth"],
        rxe["provider"],
        rxe["max_inline"]
    ]);
    assert_eq!(seen, json!(["RoCE", true, 4096, max_depth, "rxe", 128]));

    let mut gids = rxe["gids"].as_array().unwrap().iter();
    let entry = gids.find(|entry| entry["ip"] == RXE_ADDRESS).unwrap();
    let seen = json!([entry["index"], entry["type"], entry["interface"]]);
    assert_eq!(
        seen,
        json!([wait_for_gid(RXE_ADDRESS).index, "RoCE v2", "dummy-rxe"])
    );
}

// SPDX-License-Identifier: GPL-2.0

//! `ferry bench`: that its figures hang together, whatever they are.

use std::process::Child;

use serde_json::Value;

use crate::fixture::*;

tests![
    every_test_moves_the_right_bytes per Provider on Stock,
    the_raw_wire_and_many_connections on Stock,
    a_refused_plan_leaves_the_server_for_the_next_client on Stock,
    a_server_that_dies_or_is_another_program on Stock,
];

const SHORT: &str = "--seconds 0.1 --verify";

fn listening(ip: &str, options: &str) -> (Child, String) {
    start_listener(&mut command(&format!(
        "ferry bench --listen {ip}:0 {options}"
    )))
}

fn client(address: &str, options: &str) -> Child {
    start(&format!(
        "ferry bench --connect {address} {SHORT} {options}"
    ))
}

fn reports(ip: &str, options: &str) -> Vec<Value> {
    let (server, address) = listening(ip, "");
    let client = Ended::of(client(&address, &format!("--json {options}"))).succeeded();
    Ended::of(server).succeeded();
    let lines = client.output.lines();
    lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn every_test_moves_the_right_bytes(provider: Provider) {
    let tests = ["latency", "rate", "bandwidth", "write", "read", "connect"];
    let options = format!("{} --size 1001 --connections 3", tests.join(" "));
    let reports = reports(provider.ip(), &options);
    assert_eq!(reports.len(), tests.len());
    for (report, test) in reports.iter().zip(tests) {
        assert_eq!(report["test"], test);
        assert_eq!(report["wire"], "paced");
        let [count, total, seconds, rate] =
            ["count", "total", "seconds", "per_second"].map(|name| number(&report[name]));
        assert!(0.0 < count && count <= total, "{report}");
        assert!((rate * seconds - count).abs() < 0.01, "{report}");
    }

    // The driver's own count: a frame for each round trip, and one that ends the test.
    let latency = &reports[0];
    let frames = ["client", "server"].map(|end| number(&latency[end]["data_frames"]));
    let round_trips = number(&latency["total"]);
    assert_eq!(frames, [round_trips + 1.0, round_trips]);
    let ranks = ["min", "p50", "p90", "p99", "p999", "max"];
    let times = ranks.map(|rank| number(&latency["round_trip_us"][rank]));
    let mean = 1e6 / number(&latency["per_second"]);
    assert!(times.is_sorted() && times[0] <= mean, "{latency}");
    assert_eq!(reports[5]["count"], 3);
}

fn the_raw_wire_and_many_connections() {
    // A batch that is larger than both queues is never taken whole.
    let small = "--raw --size 8 --send-depth 4 --backlog 4";
    for way in [
        "--batch 1",
        "--batch 20 --busy-poll 100",
        "--batch 1 --connections 60",
    ] {
        let reports = reports(RXE_ADDRESS, &format!("rate read {small} {way}"));
        for report in &reports {
            assert_eq!(report["wire"], "raw");
            assert!(number(&report["count"]) > 0.0, "{report}");
        }
    }
}

fn a_refused_plan_leaves_the_server_for_the_next_client() {
    let (mut server, address) = listening(RXE_ADDRESS, "--keep");
    for (options, phrases) in [
        ("--size 7", ["--size", "8"]),
        ("rate --size 1048576", ["--batch", "64 MiB"]),
        ("--max-message 63", ["--max-message", "64"]),
        ("--busy-poll 10001", ["busy-poll", "10000"]),
        ("--recv-depth 99999", ["the peer failed", "16384"]),
    ] {
        Ended::of(client(&address, options)).failed_saying(&phrases);
    }
    let printed = Ended::of(client(&address, "--size 100")).succeeded().output;
    let lines: Vec<_> = printed.lines().collect();
    assert_eq!(lines.len(), 3, "{printed}");
    for (line, phrase) in lines.iter().zip(["99%", "a second", "MiB/s"]) {
        assert!(
            line.contains("100 bytes") && line.contains(phrase),
            "{line}"
        );
    }
    server.kill().unwrap();
    server.wait().unwrap();
}

fn a_server_that_dies_or_is_another_program() {
    let (mut server, address) = listening(RXE_ADDRESS, "");
    let running = client(&address, "latency --seconds 100");
    wait_until("the test has its connection", || {
        run("rdma resource show qp type RC state RTS")
            .lines()
            .count()
            == 4
    });
    server.kill().unwrap();
    server.wait().unwrap();
    Ended::of(running).failed_saying(&["the latency test"]);

    let mut listen = command(&format!("ferry listen {RXE_ADDRESS}:0"));
    let (mut server, address) = start_listener(&mut listen);
    feed(&mut server, b"hello");
    Ended::of(client(&address, "")).failed_saying(&["is not `ferry bench --listen`"]);
    server.wait().unwrap();
}

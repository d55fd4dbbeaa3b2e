// SPDX-License-Identifier: GPL-2.0

//! The command takes numbers, addresses and endpoints as people and other tools write them.

use std::fs;

use serde_json::{json, Value};

use crate::fixture::*;

tests![
    each_form_of_an_endpoint_connects on Stock,
    a_record_may_stand_among_other_text on Stock,
    the_saved_output_of_verbs_programs_is_a_record on Stock,
    what_is_ambiguous_is_named on Stock,
    the_source_by_any_of_its_names on Stock,
    a_source_that_is_unclear_or_at_odds_is_named on Stock,
    listen_and_connect_by_any_name on Stock,
    a_plan_takes_the_same_values on Stock,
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

fn a_record_may_stand_among_other_text() {
    use_names();
    connects(|qpn, psn| {
        let fields = format!("'ip': 'both', // fixed\nqpn: {qpn:#x}, send_psn: {psn}, mtu: 1k,");
        (String::new(), format!("Board 7\n```\n{{{fields}}}\n```\n"))
    });
    connects(|qpn, psn| {
        let fields = format!("IP={RXE_ADDRESS}/24\nQPN={qpn}\nSEND_PSN={psn}\nMTU=1024");
        let script = format!("echo \"got $(cat)\"; echo '{fields}'; echo done");
        fs::write("/tmp/setup", script).unwrap();
        ("--setup .${IFS}/tmp/setup".into(), String::new())
    });
    connects(|qpn, psn| {
        let peer = format!("--peer-ip both --peer-qpn {qpn} --peer-send-psn {psn}");
        (format!("{peer} --mtu 1k"), String::new())
    });
}

/// `ferry capture` keeps what it understood of the peer in its file.
fn the_saved_output_of_verbs_programs_is_a_record() {
    put_workers_first();
    let index = wait_for_gid(RXE_ADDRESS).index;
    for (program, mtu) in [
        (format!("ib_read_bw -x {index} -m 512 -n 5 -s 64 -F"), 512),
        (format!("ibv_rc_pingpong -g {index} -n 2 -r 8 -e"), 1024),
    ] {
        let mut server = start(&format!("{program} -d rxe0"));
        // The port 18515, no remote address, and the state LISTEN.
        let listens = |line: &str| line.contains(":4853 ") && line.contains(":0000 0A ");
        wait_until("it listens", || {
            let tables =
                ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")));
            tables
                .iter()
                .flatten()
                .any(|table| table.lines().any(listens))
                || server.try_wait().unwrap().is_some()
        });
        let saved = Ended::of(start(&format!("{program} -d rxe0 {RXE_ADDRESS}"))).output;
        // It may wait for ever for the last acknowledgement.
        server.kill().unwrap();
        server.wait().unwrap();

        let number = |label| {
            let digits = saved.split(label).nth(1).expect(&saved);
            u32::from_str_radix(digits.split([' ', ',']).next().unwrap(), 16).unwrap()
        };
        let expected = json!([RXE_ADDRESS, number("QPN 0x"), number("PSN 0x"), mtu]);
        fs::write("/tmp/saved", &saved).unwrap();
        assert_eq!(
            understood("--local rxe0 --setup cat</tmp/saved -o /tmp/one.cap"),
            expected
        );
    }
}

/// The peer's address, QPN and PSN, and the path MTU, after a capture into /tmp/one.cap.
fn understood(options: &str) -> Value {
    let capture = start(&format!(
        "ferry capture --size 64 --force --quit-after 0.01 {options}"
    ));
    let ended = Ended::of(capture);
    assert!(ended.errors.contains("capturing"), "{ended:#?}");
    let (_, description) = &CaptureFile::at("/tmp/one.cap").notes("description")[0];
    let (ours, peer) = (&description["host"], &description["device"]);
    json!([peer["ip"], peer["qpn"], peer["send_psn"], ours["mtu"]])
}

fn use_names() {
    use_hosts_file(&format!(
        "{RXE_ADDRESS} near both twins\n10.0.0.1 both\n192.0.2.2 twins\n"
    ));
}

/// The command prints its own end, and then fails for want of the peer's.
fn without_peer(options: &str) -> Ended {
    Ended::of(start(&format!("ferry qp --size 64 {options}")))
}

/// Adds `spare0` on `near`, and `twin0` on `twin`, with the same link-local address.
fn add_twin_link_local() {
    add_spare_link();
    ip("link add twin up type dummy
        address add 10.7.0.1/24 dev twin
        address add fe80::7/64 dev twin nodad
        address add fe80::7/64 dev near nodad");
    add_rxe("twin0", "twin", "10.7.0.1");
    let file = Ferry::open();
    wait_until("both have the GID", || {
        file.gids()
            .iter()
            .filter(|entry| entry.gid == gid("fe80::7"))
            .count()
            == 2
    });
}

fn the_source_by_any_of_its_names() {
    use_names();
    add_twin_link_local();
    for (options, ip, is_spare) in [
        ("--local 192.0.2.1/24 -d rxe0", RXE_ADDRESS, false),
        (
            "--local 00:00:00:00:00:00:00:00:00:00:255:255:192:00:02:01",
            RXE_ADDRESS,
            false,
        ),
        ("--local twins", RXE_ADDRESS, false),
        ("--local dummy-rxe --device rxe0/1", RXE_ADDRESS, false),
        // An interface goes before a host of the same name.
        ("--local near", SPARE_ADDRESS, true),
        ("--local spare0", SPARE_ADDRESS, true),
        ("--local fe80::7%twin", "fe80::7", false),
        ("--local fe80::7%near", "fe80::7", true),
        ("--local fe80::7 -d near", "fe80::7", true),
        ("--link-local -d near", "fe80::ff:fe00:1", true),
    ] {
        let errors = without_peer(options).errors;
        let line = errors.lines().next().unwrap();
        let its_end: Value = serde_json::from_str(line).expect(&errors);
        assert_eq!(its_end["ip"], ip, "{options}");
        assert_eq!(its_end["mac"] == "02:00:00:00:00:01", is_spare, "{options}");
    }
}

fn a_source_that_is_unclear_or_at_odds_is_named() {
    use_names();
    add_twin_link_local();
    ip("address add 203.0.113.9/24 dev near");
    let peer = "--peer-qpn 1 --peer-send-psn 0 --peer-mac 02:00:00:00:00:02 --peer-ip";
    for (options, words) in [
        (
            "--local 192.0.2.1 -d spare0",
            "belongs to rxe0/1 on dummy-rxe, but --device is spare0",
        ),
        (
            "--local 198.51.100.1 -d near",
            "siw0/1 on dummy-siw, but --device is spare0/1 on near",
        ),
        (
            "--local fe80::7%near -d twin0",
            "belongs to spare0/1 on near, but --device is twin0",
        ),
        ("--local 192.0.2.1%near", "is on dummy-rxe, not on near"),
        ("--local near", "203.0.113.1 and 203.0.113.9; write which"),
        (
            "--local nowhere",
            "no such interface, and we cannot resolve nowhere",
        ),
        (
            "--link-local -d far",
            "rdma link add NAME type rxe netdev far",
        ),
        ("--link-local -d near --device-port 2", "--device-port is 2"),
        ("--link-local -d nothing0", "no such RDMA device"),
        (
            &format!("--local rxe0 {peer} twins"),
            "192.0.2.1 and 192.0.2.2; write which",
        ),
        (
            &format!("--link-local -d rxe0 {peer} fe80::2%near"),
            "give --device near",
        ),
    ] {
        let ended = without_peer(options);
        assert!(
            ended.code > Some(0) && ended.errors.contains(words),
            "{options}: {ended:#?}"
        );
    }
}

fn listen_and_connect_by_any_name() {
    add_spare_link();
    ip("address add fe80::7/64 dev near nodad");
    wait_for_gid("fe80::7");
    for (listen, peer, local, client_address) in [
        ("dummy-rxe", "192.0.2.1/24", RXE_ADDRESS, "192.0.2.1:"),
        ("rxe0", RXE_ADDRESS, "dummy-rxe:7099", "192.0.2.1:7099:"),
        ("fe80::7%near", "[fe80::7%near]", "fe80::7", "[fe80::7%"),
    ] {
        let line = format!("ferry listen {listen}:0 --echo --depth 2 --verbose");
        let (server, at) = start_listener(&mut command(&line));
        let port = at.rsplit(':').next().unwrap();
        let mut client = start(&format!(
            "ferry connect {peer}:{port} --local {local} --depth 2"
        ));
        feed(&mut client, b"named");
        assert_eq!(Ended::of(client).succeeded().output, "named");
        let errors = Ended::of(server).succeeded().errors;
        assert!(errors.contains(client_address), "{errors}");
    }
}

fn a_plan_takes_the_same_values() {
    use_names();
    let plan = "local = 'dummy-rxe'\ndevice = 'dummy-rxe'\npeer_gid = '192.0.2.9/24'\n\
        [module.one]\npeer_ip = 'both'\npeer_qpn = 0x11\npeer_send_psn = 5\nmtu = '1k'\n\
        output = '/tmp/one.cap'";
    fs::write("/tmp/plan.toml", plan).unwrap();
    assert_eq!(
        understood("--config /tmp/plan.toml"),
        json!([RXE_ADDRESS, 17, 5, 1024])
    );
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

// SPDX-License-Identifier: GPL-2.0

//! `ferry doctor --packets`, on the frames of scapy and of rdma-core's programs.

use std::fs;
use std::process::Child;

use rustix::process::{kill_process, Pid, Signal};
use serde_json::Value;

use crate::fixture::*;

tests![
    each_bad_packet_is_named_live_and_from_a_file on Stock,
    the_usual_programs_have_no_finding on Stock,
    a_tagged_link_has_no_finding on Stock,
    connections_come_and_go on Stock,
    a_connection_that_is_not_up on Stock,
    hardware_hides_its_packets on Stock,
    what_cannot_be_read_is_refused on Stock,
    grants_are_listed_for_an_administrator on Both,
];

const NEAR_IPV6: &str = "2001:db8::1";
const FAR_IPV6: &str = "2001:db8::2";

/// Starts a program, and waits until it says on its standard error that it sees the packets.
fn start_watching(line: &str, sign: &str) -> Child {
    let mut child = start(line);
    loop {
        let said = next_error_line(&mut child);
        if said.contains(sign) {
            return child;
        }
        assert!(!said.is_empty(), "{:#?}", Ended::of(child));
    }
}

fn watch(interface: &str) -> Child {
    let line = format!("ferry doctor --json --seconds 0 --packets {interface}");
    start_watching(&line, "watching")
}

fn interrupt(child: Child) -> Ended {
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    Ended::of(child)
}

/// Checks that no finding names a field, but for those of flow control, and returns all messages.
#[track_caller]
fn expect_clean(ended: Ended) -> String {
    let report: Value = serde_json::from_str(&ended.succeeded().output).unwrap();
    let findings = report["findings"].as_array().unwrap();
    let messages: Vec<_> = findings
        .iter()
        .map(|found| found["message"].to_string())
        .collect();
    let is_harmless =
        |found: &Value| found["field"].is_null() || found["seen"].to_string().contains("not ready");
    assert!(findings.iter().all(is_harmless), "{report:#}");
    assert!(
        messages.last().unwrap().contains("none has a wrong field"),
        "{report:#}"
    );
    messages.concat()
}

fn each_bad_packet_is_named_live_and_from_a_file() {
    add_spare_link();
    add_silent_host();
    ip(&format!(
        "address add {NEAR_IPV6}/64 dev near nodad
         neighbour add {FAR_IPV6} lladdr 02:00:00:00:00:02 dev near"
    ));
    wait_for_gid(NEAR_IPV6);
    assert!(play_with_scapy("run.py").ends_with(" cases, 0 wrong\n"));
}

/// Runs that script of `scripts/tests/packets`, which must succeed, and returns its output.
#[track_caller]
pub fn play_with_scapy(script: &str) -> String {
    let mut python = command(&format!("python3 -BS /src/scripts/tests/packets/{script}"));
    python.env(
        "PYTHONPATH",
        "/src/samples/python/src:/usr/lib/python3/dist-packages",
    );
    let ended = Ended::of(python.spawn().unwrap());
    assert_eq!(ended.code, Some(0), "{}{}", ended.output, ended.errors);
    ended.output
}

fn waits_on_tcp_port() -> bool {
    !run("ss -Htln sport = :18515").is_empty()
}

fn the_usual_programs_have_no_finding() {
    add_spare_link();
    let far = Namespace::at_far_end();
    ip(&format!("address add {NEAR_IPV6}/64 dev near nodad"));
    let far_ipv6 = far.enter(|| {
        ip(&format!("address add {FAR_IPV6}/64 dev far nodad"));
        wait_for_gid(FAR_IPV6).index
    });
    let ipv4 = (
        wait_for_gid(SPARE_ADDRESS).index,
        far.enter(|| wait_for_gid(FAR_ADDRESS).index),
    );
    let ipv6 = (wait_for_gid(NEAR_IPV6).index, far_ipv6);

    // Their packets must not be taken for its peer's.
    let bystander = Ferry::created(on_spare());
    bystander.connect(WirePeer::request()).unwrap();
    let doctor = watch("near");
    let dumps = [
        "near -w /tmp/near.pcap",
        "any -w /tmp/any.pcap",
        "near -s 96 -w /tmp/short.pcap",
    ];
    let dumps = dumps.map(|rest| {
        start_watching(
            &format!("tcpdump -Z root -B 65536 --immediate-mode -i {rest}"),
            "listening on",
        )
    });
    let mut printed = Vec::new();
    for (program, (near_gid, far_gid)) in [
        ("ibv_rc_pingpong -e -n 20 -g", ipv4),
        ("ibv_rc_pingpong -e -n 20 -s 1001 -m 256 -g", ipv6),
        ("ibv_uc_pingpong -e -n 20 -g", ipv4),
        ("ib_send_bw -e -F -n 20 -s 5001 -x", ipv4),
        ("ib_write_bw -F -n 20 -s 5001 -x", ipv4),
        ("ib_read_bw -e -F -n 20 -s 5001 -x", ipv4),
        ("ib_atomic_bw -e -F -n 20 -x", ipv4),
    ] {
        let server = start(&format!("{program} {near_gid} -d spare0"));
        wait_until("the server listens", waits_on_tcp_port);
        let client = far.enter(|| run(&format!("{program} {far_gid} -d far0 {SPARE_ADDRESS}")));
        printed.extend([Ended::of(server).succeeded().output, client]);
    }
    expect_clean(interrupt(doctor));
    dumps
        .into_iter()
        .for_each(|dump| drop(interrupt(dump).succeeded()));

    let mut records = String::new();
    for (number, text) in printed.iter().enumerate() {
        fs::write(format!("/tmp/end{number}"), text).unwrap();
        records += &format!(" /tmp/end{number}");
    }
    let of_file = |rest: &str| {
        expect_clean(Ended::of(start(&format!(
            "ferry doctor --json --packets {rest}"
        ))))
    };
    let with_records = of_file(&format!("/tmp/near.pcap --record {records}"));
    assert!(
        !with_records.contains("no known connection"),
        "{with_records}"
    );
    of_file("/tmp/any.pcap");
    fs::write("/tmp/stranger", "ip=192.0.2.9 qpn=9 send_psn=0").unwrap();
    for (options, words) in [
        ("--record /tmp/stranger", "has a record's address"),
        ("--mtu 512", "is 1024; the path MTU is 512"),
    ] {
        let ended = Ended::of(start(&format!(
            "ferry doctor --packets /tmp/near.pcap {options}"
        )));
        assert!(
            ended.code == Some(1) && ended.output.contains(words),
            "{ended:#?}"
        );
    }
    assert!(of_file("/tmp/short.pcap").contains("ICRC is not checked"));
    drop(bystander);
    of_file("/tmp/near.pcap");
}

fn a_tagged_link_has_no_finding() {
    const TAGGED: &str = "198.18.0.1";
    add_spare_link();
    let far = Namespace::at_far_end();
    let add_vlan = |link: &str, address: &str| {
        ip(&format!(
            "link add link {link} name tagged up type vlan id 7
             address add {address}/24 dev tagged"
        ));
        wait_for_gid(address);
    };
    add_vlan("near", TAGGED);
    far.enter(|| add_vlan("far", "198.18.0.2"));
    let doctors = ["near", "tagged"].map(watch);
    let (listener, address) =
        start_listener(&mut command(&format!("ferry rping --listen {TAGGED}:0")));
    far.enter(|| {
        run(&format!(
            "ferry rping --connect {address} --size 3000 --count 50"
        ))
    });
    Ended::of(listener).succeeded();
    doctors
        .into_iter()
        .for_each(|doctor| drop(expect_clean(interrupt(doctor))));
}

/// The device keeps its QPN, and both ends start from PSN 0 each time.
fn connections_come_and_go() {
    let peer = WirePeer::new();
    let doctor = watch("near");
    let converse = |host: &Ferry, text: &str| {
        for psn in 0..3 {
            peer.deliver(host, psn, text.as_bytes());
            host.read().unwrap();
            host.write(text.as_bytes()).unwrap();
            peer.answer(host, peer.next().psn, ACK);
            host.fsync().unwrap();
        }
    };
    // Some live long enough for the doctor to see them first, and some do not.
    for (run, pause_ms) in [300, 0, 0, 300, 0, 300].into_iter().enumerate() {
        let host = peer.connection(WirePeer::request());
        sleep_ms(pause_ms);
        converse(&host, &format!("run {run}"));
    }
    let host = peer.connection(WirePeer::request());
    for life in ["before a reset", "after it"] {
        converse(&host, life);
        host.reset().unwrap();
        host.connect(WirePeer::request()).unwrap();
    }
    expect_clean(interrupt(doctor));
}

fn a_connection_that_is_not_up() {
    let peer = WirePeer::new();
    let (idle, doctor) = (
        Ferry::created(on_spare()),
        start_watching("ferry doctor --packets spare0", "watching near"),
    );
    let arrivals = WirePeer::watching(c"near");
    peer.send(&idle, SEND_ONLY, 0, b"early");
    arrivals.next();
    let ended = interrupt(doctor);
    let lines: Vec<_> = ended.output.lines().collect();
    assert_eq!(lines.len(), 3, "{ended:#?}");
    assert_eq!(
        lines[0],
        "FAIL  packets: QP state is idle; it should be connected"
    );
    assert!(
        lines[1].starts_with("      seen: once from 203.0.113.2 to 203.0.113.1, first in frame")
    );
    ended.failed_saying(&["found 1 problem"]);

    let silence = Ended::of(start("ferry doctor --packets near --seconds 0.01"));
    assert!(silence.output.contains("frames is RoCE"), "{silence:#?}");
    silence.failed_saying(&["found 1 problem"]);
}

fn hardware_hides_its_packets() {
    on_adapters(&[Adapter::Mlx5], |adapter| {
        let report = run(&format!(
            "ferry doctor --seconds 0.01 --packets sim_{}",
            adapter.name()
        ));
        for words in ["hides those packets", "mirror port", "note  counters"] {
            assert!(report.contains(words), "{report}");
        }
    });
}

fn what_cannot_be_read_is_refused() {
    let refusal = |rest: &str, words: &str| {
        let mut doctor = command(rest);
        Ended::of(doctor.current_dir("/tmp").spawn().unwrap()).failed_saying(&[words]);
    };
    fs::write("/tmp/lo", "").unwrap();
    refusal("ferry doctor --packets lo", "both an interface and a file");
    refusal(
        "ferry doctor --packets ./lo",
        "cannot read ./lo: it is empty",
    );
    fs::remove_file("/tmp/lo").unwrap();
    refusal(
        "ferry doctor --packets lo:1.pcap",
        "neither an interface nor a file",
    );
    refusal(
        "ferry doctor --packets /etc/passwd",
        "not a pcap or pcapng file",
    );
    refusal(
        "ferry doctor --packets lo --record /etc/passwd",
        "the record in /etc/passwd",
    );
    refusal(
        "setpriv --reuid 65534 ferry doctor --packets lo",
        "CAP_NET_RAW",
    );
}

fn grants_are_listed_for_an_administrator() {
    use ferry::{Config, Connection, GidChoice, Rights, Source};

    let_everybody_open();
    let source = Source {
        gid: GidChoice::Ip(RXE_ADDRESS.parse().unwrap()),
        device: None,
        port: None,
    };
    let connection = Connection::create_fixed(&source, &Config::default()).unwrap();
    let id = Ferry::open().survey().last().unwrap().id;
    let listed = || {
        let grants = ferry::grants(id).unwrap().into_iter();
        Vec::from_iter(grants.map(|grant| (grant.rkey, grant.base, grant.length, grant.rights)))
    };
    let _private = connection.allocate(64, Rights::LOCAL_WRITE).unwrap();
    assert_eq!(listed(), []);
    let rights = Rights::REMOTE_READ | Rights::REMOTE_ATOMIC;
    let memory = ferry::Memory::new(100).unwrap();
    let region = connection
        .register(&memory, .., rights, Some(0x7000))
        .unwrap();
    assert_eq!(listed(), [(region.remote().rkey, 0x7000, 100, rights)]);

    let errno = |id| ferry::grants(id).unwrap_err().errno();
    assert_eq!(as_user(NOBODY, || errno(id)), Errno::PERM);
    assert_eq!(Namespace::new().enter(|| errno(id)), Errno::NOENT);
    assert_eq!(errno(id + 1000), Errno::NOENT);
    let array = Memory::with(&[0; 24]);
    let no_room = ferry_survey {
        flags: FERRY_ASK_GRANTS,
        start: id,
        entry_size: 24,
        capacity: 0,
        ..survey_request(&array)
    };
    assert_eq!(Ferry::open().survey_page(no_room), Err(Errno::RANGE));
    drop(region);
    assert_eq!(listed(), []);
}

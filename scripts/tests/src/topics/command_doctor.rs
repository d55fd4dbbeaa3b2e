// SPDX-License-Identifier: GPL-2.0

//! `ferry doctor`. Each cause is planted, and then cured with the command that the doctor prints.

use std::fs;

use crate::fixture::*;

tests![
    a_sound_machine_passes_and_nothing_is_sent on Stock,
    the_module_and_its_node on Stock,
    permission_and_memlock on Stock,
    a_port_that_is_down on Stock,
    an_address_with_no_gid on Stock,
    a_small_mtu_here_and_on_the_way on Stock,
    a_peer_out_of_reach on Stock,
    values_as_people_have_them_and_json on Stock,
];

/// Runs what follows with no rights but those of `NOBODY`.
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

#[track_caller]
fn expect_sound(line: &str, phrase: &str) {
    let report = run(line);
    assert!(
        report.contains(phrase) && !report.contains("FAIL"),
        "no {phrase:?} in\n{report}"
    );
}

/// Checks that the first problem starts with `finding`, and returns its cure.
#[track_caller]
fn expect_problem(line: &str, finding: &str) -> String {
    let ended = Ended::of(start(line));
    let mut lines = ended
        .output
        .lines()
        .skip_while(|line| !line.starts_with("FAIL"));
    let found = lines
        .next()
        .is_some_and(|line| line.starts_with(&format!("FAIL  {finding}")));
    assert!(
        found && ended.code == Some(1),
        "no {finding:?} in {ended:#?}"
    );
    lines
        .next()
        .unwrap()
        .trim()
        .strip_prefix("cure: ")
        .unwrap()
        .into()
}

/// The last command in a cure.
fn command_in(cure: &str) -> &str {
    cure.rsplit('`').nth(1).expect(cure)
}

#[track_caller]
fn in_shell(script: &str) {
    Ended::of(command("bash -c").arg(script).spawn().unwrap()).succeeded();
}

/// Ports and GIDs follow their interface with a delay.
fn wait_for_spare_port(active: bool) {
    let file = Ferry::open();
    wait_until("the port follows", || {
        (file.port("spare0").flags & FERRY_PORT_ACTIVE != 0) == active
    });
}

fn a_sound_machine_passes_and_nothing_is_sent() {
    let datagrams = || {
        let counters = fs::read_to_string("/proc/net/snmp").unwrap();
        let line = counters
            .lines()
            .rfind(|line| line.starts_with("Udp:"))
            .unwrap();
        line.split(' ').nth(4).unwrap().parse::<u64>().unwrap()
    };
    let before = datagrams();
    expect_sound("ferry doctor", "ok    port: siw0/1 is up (iWARP)");
    expect_sound(
        &format!("ferry doctor --local {SIW_ADDRESS}"),
        "siw0/1 serves",
    );
    expect_sound(&format!("ferry doctor {RXE_ADDRESS}"), "is this host");
    assert_eq!(datagrams(), before);

    add_spare_link();
    let _far = Namespace::at_far_end();
    expect_sound(
        &format!("ferry doctor {FAR_ADDRESS}"),
        "packets of 1088 bytes reach",
    );
    assert!(datagrams() > before);
}

fn the_module_and_its_node() {
    unload_module();
    let cure = expect_problem("ferry doctor", "module: ferry is not loaded");
    in_shell(command_in(&cure));
    expect_sound("ferry doctor", "ok    module");

    // In a mount namespace, so that the guest keeps its own node.
    let empty_dev = "busybox mount -t tmpfs none /dev && mknod /dev/null c 1 3";
    let doctor_after = |script: &str| {
        let script = format!("{empty_dev} && {script} && ferry doctor");
        Ended::of(
            command("unshare --mount bash -c")
                .arg(script)
                .spawn()
                .unwrap(),
        )
    };
    let report = doctor_after("true").output;
    assert!(
        report.starts_with("FAIL  module: ferry is loaded, but"),
        "{report}"
    );
    doctor_after(command_in(&report)).succeeded();
}

fn permission_and_memlock() {
    let doctor = format!("{AS_NOBODY} ferry doctor");
    let cure = expect_problem(&doctor, "permission: you may not open /dev/ferry");
    assert_eq!(
        command_in(&cure),
        "chgrp rdma /dev/ferry && chmod 660 /dev/ferry"
    );

    // A node of its own, since the runner puts back only the mode. Every Debian has this group.
    let with_node = |groups: &str| {
        let script = format!(
            "cp -a /dev/ferry /dev/shm/node && chgrp staff /dev/shm/node && chmod 660 /dev/shm/node
             busybox mount --bind /dev/shm/node /dev/ferry && rm /dev/shm/node
             setpriv --reuid 65534 --regid 65534 {groups} ferry doctor"
        );
        Ended::of(
            command("unshare --mount bash -ec")
                .arg(script)
                .spawn()
                .unwrap(),
        )
    };
    let report = with_node("--clear-groups").output;
    assert!(report.contains("`usermod -aG staff USER`"), "{report}");
    with_node("--groups staff").succeeded();

    let_everybody_open();
    let limited = |kib: u32| {
        format!(
            "prlimit --memlock={}: {doctor} --memory 2097152",
            kib * 1024
        )
    };
    let cure = expect_problem(&limited(2047), "memlock: regions may pin 2.0 MiB");
    assert!(cure.starts_with("run `ulimit -l 2048`"), "{cure}");
    expect_sound(&limited(2048), "ok    memlock");
    expect_sound("prlimit --memlock=0 ferry doctor", "CAP_IPC_LOCK");
    expect_problem(
        "prlimit --memlock=0 unshare --map-root-user ferry doctor",
        "memlock",
    );
}

fn a_port_that_is_down() {
    add_spare_link();
    // The cure must name the interface so that a shell takes it as one word.
    ip("link set near down");
    run("ip link set near name n;\x1b$x");
    wait_for_spare_port(false);
    let cure = expect_problem("ferry doctor", "port: spare0/1 is down");
    assert_eq!(command_in(&cure), r"ip link set dev $'n\x3b\x1b\x24x' up");
    expect_sound("ferry doctor --device rxe0", "ok    port");
    in_shell(command_in(&cure));
    wait_for_spare_port(true);
    // Only since Linux 7.3 does rxe fail its queue pairs as the interface goes down.
    if !run("uname -r").starts_with("7.2.") {
        let cure = expect_problem(
            "ferry doctor",
            "CM: the GSI queue pair of spare0/1 is in ERR",
        );
        in_shell(command_in(&cure));
        wait_for_gid(SPARE_ADDRESS);
        wait_for_spare_port(true);
    }
    expect_sound("ferry doctor", "spare0/1 is up");

    ip("link set far down");
    wait_for_spare_port(false);
    let cure = expect_problem("ferry doctor --device spare0", "port: spare0/1 is down");
    assert!(cure.contains("has no carrier"), "{cure}");
    run("ip link delete far");
    expect_problem(
        "ferry doctor --device none",
        "device: there is no RDMA device none",
    );
    Namespace::new().enter(|| expect_problem("ferry doctor", "device: this network namespace"));
}

fn an_address_with_no_gid() {
    let doctor = format!("ferry doctor --local {SPARE_ADDRESS}");
    expect_problem(&doctor, "GID: no interface has the address");
    add_spare_interfaces();
    let cure = expect_problem(&doctor, "GID: 203.0.113.1 is on near, which has no");
    in_shell(&command_in(&cure).replace("NAME", "spare0"));
    wait_for_gid(SPARE_ADDRESS);
    wait_for_spare_port(true);
    expect_sound(&doctor, "ok    GID: spare0/1 serves");
    expect_problem("ferry doctor --local 127.0.0.1", "GID: 127.0.0.1 is on lo");
}

fn a_small_mtu_here_and_on_the_way() {
    add_spare_link();
    let far = Namespace::at_far_end();
    let doctor = format!("ferry doctor --mtu 4096 {FAR_ADDRESS}");
    let cure = expect_problem(
        &doctor,
        "MTU: near has MTU 1500, and a path MTU of 4096 needs 4192",
    );
    in_shell(command_in(&cure));
    let file = Ferry::open();
    wait_until("the port follows", || file.port("spare0").mtu == 4096);

    expect_problem(
        &doctor,
        "MTU: small packets reach 203.0.113.2, and those of 4160 bytes do not",
    );
    far.enter(|| ip("link set far mtu 4160"));
    expect_sound(&doctor, "packets of 4160 bytes reach");

    ip(&format!("route add {FAR_ADDRESS} dev near mtu 4159"));
    expect_problem(&doctor, "MTU: the route to 203.0.113.2 does not take");
}

fn a_peer_out_of_reach() {
    let doctor = format!("ferry doctor {FAR_ADDRESS}");
    expect_problem(&doctor, "route: there is no route");
    add_spare_link();
    expect_problem(
        &format!("{doctor} --local {RXE_ADDRESS}"),
        "route: the route to 203.0.113.2 leaves by near",
    );
    expect_problem(
        "ferry doctor 203.0.113.255",
        "route: the route to 203.0.113.255 is of the type broadcast",
    );

    // Three unanswered requests would take 3 s.
    fs::write("/proc/sys/net/ipv4/neigh/near/retrans_time_ms", "50").unwrap();
    let cure = expect_problem(&doctor, "neighbour: 203.0.113.2 does not answer");
    let _far = Namespace::at_far_end();
    expect_sound(&doctor, "ok    neighbour: 203.0.113.2 answers");
    in_shell(&command_in(&cure).replace("MAC", "02:00:00:00:00:02"));
    expect_sound(&doctor, "note  neighbour: near does not ask");
}

fn values_as_people_have_them_and_json() {
    let report = run_json(&format!(
        "ferry doctor --json --memory 64M --mtu 4k -d dummy-rxe --local dummy-rxe {RXE_ADDRESS}/24"
    ));
    let findings = report["findings"].as_array().unwrap();
    let of_gid = findings.iter().find(|found| found["topic"] == "GID");
    let wanted = serde_json::json!({
        "level": "ok", "topic": "GID", "message": "rxe0/1 serves 192.0.2.1", "cure": null
    });
    assert_eq!((&report["problems"], of_gid), (&0.into(), Some(&wanted)));
    Ended::of(start(&format!(
        "ferry doctor -d siw0 --local {RXE_ADDRESS}"
    )))
    .failed_saying(&["belongs to rxe0", "--device is siw0"]);
}

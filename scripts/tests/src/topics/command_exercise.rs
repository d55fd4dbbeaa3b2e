// SPDX-License-Identifier: GPL-2.0

//! `ferry doctor --exercise`.

use std::fs;

use rustix::process::{kill_process, Pid, Signal};
use serde_json::Value;

use crate::fixture::*;

tests![
    all_passes_and_nothing_leaves_the_host per Provider on Stock,
    an_ordinary_user_gets_a_table on Stock,
    simulated_adapters_pass_1_of_4 on Stock,
    simulated_adapters_pass_2_of_4 on Stock,
    simulated_adapters_pass_3_of_4 on Stock,
    simulated_adapters_pass_4_of_4 on Stock,
    damaged_data_fails_its_checks on Stock,
    a_check_that_hangs_holds_up_no_other on Stock,
    with_nothing_to_run_it_fails on Stock,
];

/// An emulated guest on a busy host can need far more than the default time.
const EXERCISE: &str = "ferry doctor --timeout 120 --exercise";
const HUGE_PAGES: &str = "/proc/sys/vm/nr_hugepages";

struct Report {
    ended: Ended,
    port: Value,
}

impl Report {
    #[track_caller]
    fn of(child: std::process::Child) -> Self {
        let ended = Ended::of(child);
        let report: Value = serde_json::from_str(&ended.output).expect(&ended.errors);
        assert_eq!(report["version"], ferry::VERSION);
        assert_eq!(report["ports"].as_array().unwrap().len(), 1);
        let port = report["ports"][0].clone();
        Self { ended, port }
    }

    #[track_caller]
    fn on(device: &str) -> Self {
        Self::of(start(&format!("{EXERCISE} {device} --json")))
    }

    /// Each check that has this result, as `CHECK/WAY: WHY`.
    fn with(&self, result: &str) -> Vec<String> {
        let checks = self.port["checks"].as_array().unwrap().iter();
        let line = |check: &Value| {
            let [name, way, why] = ["check", "way", "why"].map(|key| check[key].as_str());
            format!("{}/{}: {}", name.unwrap(), way.unwrap(), why.unwrap_or(""))
        };
        checks
            .filter(|it| it["result"] == result)
            .map(line)
            .collect()
    }

    #[track_caller]
    fn expect(&self, result: &str, start: &str) {
        let lines = self.with(result);
        let found = lines.iter().any(|line| line.starts_with(start));
        assert!(found, "no {start:?} has {result}: {lines:#?}");
    }
}

/// The siw of Linux 7.2 fails two checks, and rightly so.
fn is_known_fault(line: &str) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let faults = ["of 20 bytes", "of 2 bytes", "READ without the right"];
    release.starts_with("7.2.") && faults.iter().any(|fault| line.contains(fault))
}

fn all_passes_and_nothing_leaves_the_host(provider: Provider) {
    let ipv6 = "/proc/sys/net/ipv6/conf/default/disable_ipv6";
    // IPv6 would send of its own accord.
    fs::write(ipv6, "1").unwrap();
    provider.add_spare_link();
    fs::write(ipv6, "0").unwrap();
    fs::write(HUGE_PAGES, "2").unwrap();
    let report = Report::on("spare0");
    fs::write(HUGE_PAGES, "0").unwrap();

    let mut failed = report.with("failed");
    assert_eq!(report.ended.code, Some(i32::from(!failed.is_empty())));
    failed.retain(|line| provider != Provider::Siw || !is_known_fault(line));
    assert_eq!([failed, report.with("skipped")], [[""; 0]; 2]);
    for check in [
        "messages/raw",
        "READ/paced",
        "huge pages/shared",
        "receive into a region/paced",
    ] {
        report.expect("passed", check);
    }
    for check in [
        "atomics/fixed",
        "reset/uc",
        "chosen base/raw",
        "dma-buf/paced",
        "dma-buf, huge pages/uc",
    ] {
        report.expect(["passed", "not_offered"][provider as usize], check);
    }
    let sent = fs::read_to_string("/sys/class/net/near/statistics/tx_packets");
    assert_eq!(sent.unwrap(), "0\n");
}

/// iWARP needs the most locked memory.
fn an_ordinary_user_gets_a_table() {
    let_everybody_open();
    let as_user = "prlimit --memlock=8388608 setpriv --reuid 65534 --regid 65534 --clear-groups";
    let ended = Ended::of(start(&format!("{as_user} {EXERCISE} siw0")));
    let table = Vec::from_iter(ended.output.split_whitespace()).join(" ");
    for phrase in [
        &format!("ferry {0}, module {0}, Linux 7.", ferry::VERSION),
        "siw0/1: provider siw, iWARP",
        "check fixed uc raw paced shared connect not offered not offered passed passed passed",
        "offered large region not offered not offered passed passed passed",
        "very large region not offered not offered skipped skipped skipped \
         raw, paced, shared: the locked memory in bytes is past the limit of 8388608",
        "raw, paced, shared: it needs 2 free huge pages",
        "6 skipped",
    ] {
        assert!(table.contains(phrase), "no {phrase:?} in {ended:#?}");
    }
    assert!(
        ended.code == Some(0) || is_known_fault(&table),
        "{ended:#?}"
    );
}

/// They are shared out, since all together could outlast a test's deadline.
fn simulated_adapters_pass(quarter: usize) {
    let mut shares = Adapter::USABLE.chunks(Adapter::USABLE.len().div_ceil(4));
    on_adapters(shares.nth(quarter).unwrap(), |adapter| {
        let report = Report::on(&adapter.device());
        assert_eq!(report.with("failed"), [""; 0], "{adapter:?}");
        if adapter.is_iwarp() {
            report.expect("passed", "messages/shared");
        } else {
            report.expect("passed", "messages/fixed");
            report.expect("skipped", "connect/raw: the port has no connection manager");
        }
        report.ended.succeeded();
    });
}

fn simulated_adapters_pass_1_of_4() {
    simulated_adapters_pass(0);
}

fn simulated_adapters_pass_2_of_4() {
    simulated_adapters_pass(1);
}

fn simulated_adapters_pass_3_of_4() {
    simulated_adapters_pass(2);
}

fn simulated_adapters_pass_4_of_4() {
    simulated_adapters_pass(3);
}

fn damaged_data_fails_its_checks() {
    on_adapters(&[Adapter::Qedr], |adapter| {
        adapter.corrupt(true);
        let report = Report::on("sim_qedr");
        report.expect("failed", "messages/fixed: a message of 1 bytes: byte 0 is");
        report.expect(
            "failed",
            "WRITE/fixed: 1 bytes from a region: at the far end",
        );
        report.expect("failed", "READ/fixed: 1 bytes: at the near end");
        // Only those that move no bytes of their own may be blind to it.
        let blind = ["connect", "wrong key", "range and rights"];
        assert_eq!(
            report.with("passed"),
            blind.map(|it| format!("{it}/fixed: "))
        );
        report.ended.failed_saying(&["checks failed"]);
    });
}

fn a_check_that_hangs_holds_up_no_other() {
    on_adapters(&[Adapter::Cxgb4], |adapter| {
        adapter.set("stall", "all");
        let doctor = start("ferry doctor --exercise sim_cxgb4 --timeout 2 --json");
        // The first connection is that of the first check, whose process then stands still.
        let mut owner = None;
        wait_until("a check connects", || {
            let entries = ferry::survey(ferry::Detail::FromFerry).unwrap();
            owner = entries.first().and_then(|entry| entry.owner.pid);
            owner.is_some()
        });
        kill_process(Pid::from_raw(owner.unwrap() as i32).unwrap(), Signal::STOP).unwrap();
        let report = Report::of(doctor);
        adapter.set("stall", "none");

        let failed = report.with("failed");
        let count = |phrase| failed.iter().filter(|line| line.contains(phrase)).count();
        assert!(
            count("was killed") > 0 && count("timed out") > 0,
            "{failed:#?}"
        );
        report.expect("failed", "connect/shared");
        report.expect("skipped", "messages/raw: it cannot connect");
        report.ended.failed_saying(&["3 checks failed"]);
    });
}

fn with_nothing_to_run_it_fails() {
    let expect_only_skips = |device, why| {
        let report = Report::on(device);
        report.expect("skipped", why);
        report.ended.failed_saying(&["no check could be run"]);
    };
    Ended::of(start(&format!("{EXERCISE} rxe7"))).failed_saying(&["no RDMA device rxe7"]);
    for misuse in ["--exercise rxe0 192.0.2.1", "--timeout 1"] {
        assert_eq!(
            Ended::of(start(&format!("ferry doctor {misuse}"))).code,
            Some(2)
        );
    }

    unload_module();
    run("insmod /job/modules/ferry.ko");
    expect_only_skips("siw0", "connect/paced: the device is siw");

    add_spare_link();
    ip("link set near down");
    let file = Ferry::open();
    wait_until("the port is down", || {
        file.port("spare0").flags & FERRY_PORT_ACTIVE == 0
    });
    expect_only_skips("spare0", "connect/fixed: the port is down");
}

// SPDX-License-Identifier: GPL-2.0

//! The C API, through its test module and its sample.

use std::collections::BTreeSet;
use std::fs;
use std::process::Child;

use crate::fixture::*;

tests![
    the_test_module_calls_every_function on Stock,
    every_case_passes per Provider on Both,
    pages_come_back_from_a_deleted_device per Provider,
    the_sample_gets_its_echoes per Provider on Both,
    the_sample_survives_unloading_and_removal per Provider,
];

pub(super) const TESTS_IN_C: &str = "ferry_capi_test";
const SAMPLE: &str = "ferry_c_client";

/// A module that is being loaded, and what it has logged since.
pub(super) struct Loaded {
    name: &'static str,
    earlier_lines: usize,
    insmod: Option<Child>,
}

fn log_of(module: &str) -> Vec<String> {
    let prefix = format!("{module}: ");
    let log = run("dmesg --notime");
    let lines = log.lines().filter_map(|line| line.strip_prefix(&prefix));
    lines.map(String::from).collect()
}

impl Loaded {
    pub(super) fn start(name: &'static str, parameters: &str) -> Self {
        Self {
            name,
            earlier_lines: log_of(name).len(),
            insmod: Some(start(&format!(
                "insmod /job/modules/{name}.ko {parameters}"
            ))),
        }
    }

    fn log(&self) -> String {
        log_of(self.name)[self.earlier_lines..].join("\n")
    }

    #[track_caller]
    pub(super) fn initialized(mut self) -> Self {
        let ended = Ended::of(self.insmod.take().unwrap());
        assert_eq!(ended.code, Some(0), "{}{}", ended.errors, self.log());
        self
    }

    pub(super) fn unload(self) -> String {
        run(&format!("rmmod {}", self.name));
        self.log()
    }
}

fn the_test_module_calls_every_function() {
    let names = |text: &str, prefix: &str| -> BTreeSet<String> {
        let words = text
            .split_whitespace()
            .filter_map(|word| word.strip_prefix(prefix));
        let ours = |name: &&str| name.contains("ferry_") && !name.contains("ferry_shim_");
        words
            .filter(ours)
            .filter(|name| !name.starts_with("_R"))
            .map(String::from)
            .collect()
    };
    let exported = names(&run("nm /job/modules/ferry.ko"), "__ksymtab_");
    let called = names(&run(&format!("nm -u /job/modules/{TESTS_IN_C}.ko")), "");
    assert!(exported.contains("ferry_post"));
    assert_eq!(exported, called);
}

fn every_case_passes(provider: Provider) {
    let objects = rdma_objects();
    let parameters = format!("device={}0 address={}", provider.name(), provider.ip());
    let log = Loaded::start(TESTS_IN_C, &parameters)
        .initialized()
        .unload();
    assert!(log.contains("passed programmed"), "{log}");
    expect_rdma_objects(objects);
}

fn pages_come_back_from_a_deleted_device(provider: Provider) {
    provider.add_spare_link();
    let parameters = format!("device=spare0 address={SPARE_ADDRESS} only=removal");
    let module = Loaded::start(TESTS_IN_C, &parameters);
    wait_until("pages are moving", || {
        let rounds = fs::read_to_string(format!("/sys/module/{TESTS_IN_C}/parameters/rounds"));
        rounds.is_ok_and(|rounds| rounds.trim().parse::<u32>().unwrap() > 20)
    });
    run("rdma link delete spare0");
    assert!(module.initialized().unload().contains("passed removal"));
}

fn start_sample(address: &str, count: u64) -> Loaded {
    let (ip, port) = address.rsplit_once(':').unwrap();
    Loaded::start(SAMPLE, &format!("address={ip} port={port} count={count}"))
}

fn echo_server(ip: &str, options: &str) -> (Child, String) {
    start_listener(&mut command(&format!(
        "ferry listen {ip}:0 --echo {options}"
    )))
}

fn the_sample_gets_its_echoes(provider: Provider) {
    let count = by_kernel(10_000, 200);
    let (server, address) = echo_server(provider.ip(), "");
    let sample = start_sample(&address, count).initialized();
    Ended::of(server).succeeded();
    let log = sample.unload();
    assert!(
        log.ends_with(&format!("{count} of {count} messages came back")),
        "{log}"
    );

    let nobody_listens = start_sample(&address, count).insmod.unwrap();
    Ended::of(nobody_listens).failed_saying(&["Connection refused"]);
}

/// Starts an endless stream, and returns when this side has echoed some of it.
fn stream(listener: &Ferry) -> (Loaded, thread::JoinHandle<()>) {
    let address = format!("{SPARE_ADDRESS}:{}", listener.addresses().local.port);
    let sample = start_sample(&address, u64::MAX);
    let server = shared(listener.accept().unwrap());
    let echo =
        thread::spawn(|| while server.read().and_then(|data| server.write(&data)).is_ok() {});
    server.status_when(|status| status.sent_messages > 100);
    (sample.initialized(), echo)
}

#[track_caller]
fn expect_some_echoes(log: &str) {
    let echoes = log.lines().last().and_then(|line| line.split_once(" of "));
    let some = echoes.is_some_and(|(count, _)| count != "0");
    assert!(some && !log.contains("wrong"), "{log}");
}

fn the_sample_survives_unloading_and_removal(provider: Provider) {
    provider.add_spare_link();
    let listener = Ferry::listening(listen_on(SPARE_ADDRESS));

    let (sample, echo) = stream(&listener);
    expect_some_echoes(&sample.unload());
    echo.join().unwrap();

    let (sample, echo) = stream(&listener);
    run("rdma link delete spare0");
    echo.join().unwrap();
    wait_until("the sample has heard of it", || {
        sample.log().contains("came back")
    });
    let log = sample.unload();
    assert!(log.contains("connection ended"), "{log}");
    expect_some_echoes(&log);
}
